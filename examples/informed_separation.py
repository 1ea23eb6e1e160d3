"""Train a small InformedSeparatorWithAttention to pick one voice of a duet by its activity, with and without PESLoss.

    python examples/informed_separation.py [--songs SONG [SONG ...]] [--vocals NAME] [--held-out SONG [SONG ...]]

A song is a folder with one file per stem. Without --held-out, every fourth excerpt of 4 s is held out.
"""

import argparse
import copy
import json
import random
from pathlib import Path

import songs
import torch
from audio_files import make_folder, positive, weight, write
from framewise_music import score_frames
from matplotlib.figure import Figure
from songs import RATE, SILENCE_DB, Excerpts, Remixer, vocal_activity
from torch import Tensor, nn
from torchaudio import transforms

import torch_kudio as tk
from torch_kudio.losses import PESLoss
from torch_kudio.models import InformedSeparatorWithAttention

N_FFT, HOP = 1024, 512
BATCH = 8
LEARNING_RATE = 3e-3
CLOCKS = 8  # features that tell each frame its place in the excerpt


class VocalSeparator(nn.Module):
    """The separator between an STFT and its inverse."""

    def __init__(self, size: int = 64, *, clock: bool = True) -> None:
        super().__init__()
        self.clock = clock
        self.stft = transforms.Spectrogram(N_FFT, hop_length=HOP, power=None)
        self.istft = transforms.InverseSpectrogram(N_FFT, hop_length=HOP)
        self.separator = InformedSeparatorWithAttention(
            mix_features=N_FFT // 2 + 1 + CLOCKS,
            mix_encoding_size=size,
            mix_encoder_layers=1,
            side_info_features=1 + CLOCKS * clock,
            side_info_encoding_size=size // 2,
            side_info_encoder_layers=1,
            connector_output_size=2 * size,
            target_decoding_hidden_size=size,
            target_decoding_features=N_FFT // 2 + 1,
            target_decoder_layers=1,
        )
        nn.init.constant_(self.separator.output.bias, 0.5)  # a bin whose ReLU starts at zero would never learn

    def forward(self, magnitudes: Tensor, activity: Tensor) -> tuple[Tensor, Tensor]:
        """Gains on the mixture's magnitudes, both `(batch, bins, frames)`, and the attention.

        The paper's model predicts the vocals' magnitudes outright, where this small one only has to pick them out.
        """
        levels = (1 + magnitudes).log()
        clocks = (torch.arange(1, CLOCKS + 1)[:, None] * torch.linspace(0, torch.pi, levels.shape[-1])).cos()
        features = torch.cat([levels, 3 * clocks.expand(len(levels), -1, -1)], 1)
        if self.clock:  # the same features for each step, counted from the first that is no padding
            phase = ((activity != 0).cumsum(1) - 0.5) / (songs.EXCERPT // songs.STEP) * torch.pi
            activity = torch.cat([activity, (phase * torch.arange(1, CLOCKS + 1)).cos() * (activity != 0)], -1)
        gains, attention = self.separator(features.transpose(1, 2), activity)
        return gains.transpose(1, 2), attention

    @torch.no_grad()
    def separate(self, mixture: Tensor, activity: Tensor) -> tuple[Tensor, Tensor]:
        """The vocals' waveform and the attention, a few excerpts at a time."""
        vocals, attention = [], []
        for audio, side_info in zip(mixture.split(BATCH), activity.split(BATCH), strict=True):
            spectrum = self.stft(audio)
            gains, weights = self(magnitude(spectrum), side_info)
            vocals.append(self.istft(gains * spectrum, audio.shape[-1]))
            attention.append(weights)
        return torch.cat(vocals), torch.cat(attention)


def magnitude(spectrum: Tensor) -> Tensor:
    return (spectrum.real.square() + spectrum.imag.square()).sqrt()


def train(model: VocalSeparator, data: Remixer, steps: int, *, seed: int, pes_weight: float = 0, decay: bool) -> None:
    """Lower the RMS error of the magnitudes plus `pes_weight` times PES. The same seed gives the same batches."""
    random.seed(seed)
    torch.manual_seed(seed)
    optimizer = torch.optim.Adam(model.parameters(), LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0 if decay else 1, steps)
    pes_loss = PESLoss(frame_length=RATE // 2, silence_db=SILENCE_DB)
    for step in range(1, steps + 1):
        batch = data.batch(BATCH)
        spectrum = model.stft(batch.mixture)
        magnitudes = magnitude(spectrum)
        gains, _ = model(magnitudes, vocal_activity(batch.vocals)[0])
        residual = gains * magnitudes - magnitude(model.stft(batch.vocals))
        # Under the absolute error an unsure model would fall silent, where its ReLU has no gradient.
        loss = error = residual.square().mean().sqrt()
        if pes_weight:
            loss = loss + pes_weight * pes_loss(model.istft(gains * spectrum, songs.EXCERPT), batch.vocals)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.2)
        optimizer.step()
        schedule.step()
        if step % 200 == 0 or step == steps:
            print(f"  step {step}/{steps}: RMS error {error.item():.3f}", flush=True)


def summarise(estimate: Tensor, vocals: Tensor) -> dict[str, dict]:
    """The SDR of all excerpts together and, over frames of 1 s, the median SDR and the mean PES and EPS."""
    summary = {"uSDR": {"db": tk.usdr(estimate[None], vocals[None]).item()}}
    for name, frames in score_frames(estimate, vocals, RATE, SILENCE_DB).items():
        value = frames.nanquantile(0.5) if name == "SDR" else frames.nanmean()
        count = int((~frames.isnan()).sum())
        summary[name] = {"db": value.item() if count else None, "frames": count}
    return summary


def plot_attention(vocals: Tensor, activity: Tensor, start: int, attention: dict[str, Tensor], path: Path) -> None:
    """One excerpt: its vocals above, its side information on the left, and each model's attention between them."""
    seconds, steps = len(vocals) / RATE, len(activity)
    figure = Figure(figsize=(11, 5.5), layout="constrained")
    top, bottom = figure.subplots(2, 3, width_ratios=[1, 5, 5], height_ratios=[1, 4], sharex="col", sharey="row")
    top[0].set_axis_off()
    bottom[0].stairs(activity[:, 0].numpy(), range(steps + 1), orientation="horizontal", fill=True, color="0.45")
    bottom[0].set(xlabel="vocal activity", ylabel="step of the side information", xlim=(-1.3, 1.3), ylim=(0, steps))
    bottom[0].set_xticks([-1, 1], ["rest", "voice"])
    peak = max(weights.max().item() for weights in attention.values())
    for above, axes, (name, weights) in zip(top[1:], bottom[1:], attention.items(), strict=True):
        above.plot(torch.arange(len(vocals)) / RATE, vocals, color="0.45", linewidth=0.4)
        above.set(title=name, yticks=[], ylabel="true vocals")
        extent = (0, seconds, 0, steps)
        image = axes.imshow(
            weights.T.numpy(), cmap="Blues", vmin=0, vmax=peak, origin="lower", aspect="auto", extent=extent
        )
        axes.plot([0, seconds], [start, start + len(vocals) / songs.STEP], "--", color="C1", label="true alignment")
        axes.set(xlabel="time in the mixture (s)")
    figure.legend(*axes.get_legend_handles_labels(), loc="upper left", frameon=False)
    figure.colorbar(image, ax=bottom[1:], label="attention weight")
    figure.savefig(path, dpi=100)


def load(args: argparse.Namespace) -> tuple[Excerpts, Excerpts]:
    training, held_out = (songs.from_folders(args.songs, args.vocals), None) if args.songs else songs.bundled()
    if args.held_out:
        return training, songs.from_folders(args.held_out, args.vocals)
    if held_out is not None:
        return training, held_out
    fourth = torch.arange(len(training.vocals)) % 4 == 0
    if fourth.all():
        raise SystemExit("One excerpt is too few to hold one out. Give at least 8 s of music, or --held-out.")
    return training.select(~fourth), training.select(fourth)


def main(argv: list[str] | None = None) -> dict[str, dict]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--songs", type=Path, nargs="+", help="default: the bundled speech over synthetic music")
    parser.add_argument("--held-out", type=Path, nargs="+", help="songs to score on")
    parser.add_argument("--vocals", default="vocals", help="the target stem's file name, without its extension")
    parser.add_argument("--steps", type=positive, default=750, help="batches that each model sees")
    parser.add_argument("--pes-weight", type=weight, default=1e-4, help="of PESLoss, per dB")
    parser.add_argument("--no-clock", dest="clock", action="store_false", help="do not tell the steps their time")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("out/informed_separation"))
    args = parser.parse_args(argv)

    training, held_out = load(args)
    data = Remixer(training)
    make_folder(args.out)
    torch.manual_seed(args.seed)
    # The models share their first steps and see the same batches after, so that only the loss differs.
    shared, shared_steps = VocalSeparator(clock=args.clock), args.steps * 2 // 3
    print("Both models")
    train(shared, data, shared_steps, seed=args.seed, decay=False)
    models = {}
    for name, pes_weight in {"without PESLoss": 0, "with PESLoss": args.pes_weight}.items():
        print(f"Then {name}")
        models[name] = copy.deepcopy(shared)
        train(models[name], data, args.steps - shared_steps, seed=args.seed + 1, pes_weight=pes_weight, decay=True)

    random.seed(0)
    held_out = songs.take_turns(held_out)
    activity, starts = vocal_activity(held_out.vocals)
    estimates, attention = {"mixture": held_out.mixture}, {}
    for name, model in models.items():
        estimates[name], attention[name] = model.separate(held_out.mixture, activity)
    for name, wrong in {"inverted activity": -activity, "another excerpt's activity": activity.roll(1, 0)}.items():
        estimates[name] = models["without PESLoss"].separate(held_out.mixture, wrong)[0]
    results = {name: summarise(estimate, held_out.vocals) for name, estimate in estimates.items()}

    headings = ("uSDR", "median SDR (frames)", "mean PES (frames)", "mean EPS (frames)")
    print(f"\n{'held out':27}" + "".join(f"{heading:>21}" for heading in headings))
    for name, (whole, *framed) in ((name, summary.values()) for name, summary in results.items()):
        cells = [f"{cell['db']:.1f} dB ({cell['frames']})" if cell["frames"] else "-" for cell in framed]
        print(f"{name:27}" + "".join(f"{cell:>21}" for cell in (f"{whole['db']:.1f} dB", *cells)))
    (args.out / "scores.json").write_text(json.dumps(results, indent=2))
    shown = int(activity.sum((1, 2)).abs().argmin())  # the excerpt nearest to half voice, half rest
    weights = {name: weights[shown] for name, weights in attention.items()}
    plot_attention(held_out.vocals[shown], activity[shown], starts[shown], weights, args.out / "attention.png")
    for name, audio in {"vocals": held_out.vocals, **{name: estimates[name] for name in ("mixture", *models)}}.items():
        write(args.out / f"{name.lower().replace(' ', '_')}.wav", audio.flatten(), RATE)
    print(f"\nThe scores, the attention plot and the held-out audio are in {args.out}.")
    return results


if __name__ == "__main__":
    main()
