"""Show that framewise SDR, PES and EPS cover every second of a song between them.

    python examples/framewise_music.py SONG [--estimates SEPARATED]

SONG is a folder with one file per stem. SDR means nothing where a stem or its estimate is silent: PES scores the
first kind of frame and EPS the second. Without --estimates, a stand-in separator makes both kinds of mistake.
"""

import argparse
from pathlib import Path

import torch
from audio_files import read_stems
from torch import Tensor

import torch_kudio as tk


def leaky_gated_separator(stems: Tensor, frame_length: int) -> Tensor:
    """Each stem with the others 20 dB down, muted in the frames where that is below -55 dB full scale."""
    others = stems.sum(0) - stems
    frames = (stems + 0.1 * others).unflatten(-1, (-1, frame_length))
    is_loud = frames.square().mean(-1, keepdim=True) > 10 ** (-55 / 10)
    return (frames * is_loud).flatten(-2)


def score_frames(estimates: Tensor, stems: Tensor, frame_length: int, silence_db: float | None) -> dict[str, Tensor]:
    """SDR, PES and EPS as `(stems, frames)`. Each is NaN on the frames that another of them scores."""
    silent = tk.silent_frames(
        estimates, stems, frame_length=frame_length, silence_db=silence_db, include_silent_reference=False
    )
    sdr = tk.framewise(tk.sdr, estimates, stems, frame_length=frame_length)
    # A muted frame has an SDR of -120 dB whatever was lost; EPS says how much that was.
    sdr = sdr.masked_fill(silent.silent_reference | silent.silent_estimate, torch.nan)
    return {"SDR": sdr, "PES": silent.pes, "EPS": silent.eps}


def average_frames(metric: str, frames: Tensor) -> tuple[float | None, int]:
    """The median of SDR or the mean of PES or EPS, and the number of frames that it covers. None if there are none."""
    count = int((~frames.isnan()).sum())
    if count == 0:
        return None, 0
    average = frames.nanquantile(0.5) if metric == "SDR" else frames.nanmean()
    return average.item(), count


def format_cell(db: float | None, count: int) -> str:
    return f"{db:.1f} dB ({count})" if count else "-"


def report(names: list[str], scores: dict[str, Tensor]) -> None:
    """Print a row for each stem: its averages, and a letter for the metric that scores each second."""
    is_scored = torch.stack([~frames.isnan() for frames in scores.values()], -1)  # (stems, frames, metrics)
    width = max(map(len, ["stem", *names]))
    print(f"{'stem':{width}}  median SDR (frames)  mean PES (frames)  mean EPS (frames)  each second")
    for row, name in enumerate(names):
        cells = {metric: format_cell(*average_frames(metric, frames[row])) for metric, frames in scores.items()}
        letters = ""
        for by_metric in is_scored[row].tolist():
            letters += "SPE"[by_metric.index(True)] if any(by_metric) else "?"
        print(f"{name:{width}}  {cells['SDR']:>19}  {cells['PES']:>17}  {cells['EPS']:>17}  {letters}")
    sdr_count, pes_count, eps_count = is_scored.sum((0, 1)).tolist()
    scored_once = is_scored.sum(-1) == 1
    print(
        f"\nSDR {sdr_count} + PES {pes_count} + EPS {eps_count}: "
        f"{scored_once.sum()} of {scored_once.numel()} frames have exactly one score."
    )


def main(argv: list[str] | None = None) -> dict[str, Tensor]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("song", type=Path, help="a folder with one file per stem")
    parser.add_argument("--estimates", type=Path, help="a separator's output, with the same file names")
    parser.add_argument("--silence-db", type=float, help="frames below this power are silent (default: exact zeros)")
    args = parser.parse_args(argv)

    song, rate = read_stems(args.song)
    stems = torch.stack(list(song.values()))
    length = stems.shape[-1]
    stems = torch.nn.functional.pad(stems, (0, -length % rate))  # so that the last part of a second is scored too
    if args.estimates:
        separated, _ = read_stems(args.estimates, rate, at_least_two=False)
        if missing := song.keys() - separated.keys():
            raise SystemExit(f"{args.estimates} has no estimate of {', '.join(sorted(missing))}.")
        estimates = torch.stack([separated[name] for name in song])
        if abs(estimates.shape[-1] - length) > rate:
            raise SystemExit(
                f"The estimates last {estimates.shape[-1] / rate:.1f} s, and the song {length / rate:.1f} s."
            )
        estimates = torch.nn.functional.pad(estimates, (0, stems.shape[-1] - estimates.shape[-1]))
    else:
        estimates = leaky_gated_separator(stems, rate)

    try:
        scores = score_frames(estimates, stems, rate, args.silence_db)
    except tk.InputError as error:
        raise SystemExit(str(error)) from error
    report(list(song), scores)
    return scores


if __name__ == "__main__":
    main()
