"""Train a small InformedSeparatorWithAttention to pick one voice of a duet by its activity, with and without PESLoss.

    python examples/informed_separation.py [--songs SONG [SONG ...]] [--vocals NAME] [--held-out SONG [SONG ...]]

A song is a folder with one file per stem. Without --held-out, every fourth excerpt of 4 s is held out.
The table also scores two baselines: the same model without the activity, and the activity without a model.
"""

import argparse
import copy
import json
import random
from pathlib import Path

import songs
import torch
from audio_files import make_folder, positive, weight, write
from framewise_music import average_frames, format_cell, score_frames
from matplotlib.figure import Figure
from songs import RATE, SILENCE_DB, Excerpts, Remixer, vocal_activity
from torch import Tensor, nn
from torchaudio import transforms

import torch_kudio as tk
from torch_kudio.losses import PESLoss
from torch_kudio.models import InformedSeparatorWithAttention

N_FFT = 1024
HOP = 512
BATCH_SIZE = 8
LEARNING_RATE = 3e-3
CLOCK_FEATURES = 8  # cosines that tell a frame, or a step of the side information, its time in the excerpt
GAIN_BATCHES = 32  # training batches on which the baseline without a model fits its gain


class VocalSeparator(nn.Module):
    """The separator between an STFT and its inverse.

    Args:
        size: The hidden size of the mixture's encoder and of the decoder.
        step_clock: Whether the steps of the side information carry a clock. The mixture's frames always do.
        informed: If False, every step reads "voice", so the side information says nothing about the target.
    """

    def __init__(self, size: int = 64, *, step_clock: bool = True, informed: bool = True) -> None:
        super().__init__()
        self.step_clock = step_clock
        self.informed = informed
        self.stft = transforms.Spectrogram(N_FFT, hop_length=HOP, power=None)
        self.istft = transforms.InverseSpectrogram(N_FFT, hop_length=HOP)
        self.separator = InformedSeparatorWithAttention(
            mix_features=N_FFT // 2 + 1 + CLOCK_FEATURES,
            mix_encoding_size=size,
            mix_encoder_layers=1,
            side_info_features=1 + CLOCK_FEATURES if step_clock else 1,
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
        batch_size, _, frames = levels.shape
        features = torch.cat([levels, clock_of_frames(frames).expand(batch_size, -1, -1)], 1)
        side_info = activity if self.informed else activity.abs()
        if self.step_clock:
            side_info = torch.cat([side_info, clock_of_steps(activity)], -1)
        gains, attention = self.separator(features.transpose(1, 2), side_info)
        return gains.transpose(1, 2), attention

    @torch.no_grad()
    def separate(self, mixture: Tensor, activity: Tensor) -> tuple[Tensor, Tensor]:
        """The vocals' waveform and the attention, a few excerpts at a time."""
        vocals = []
        attention = []
        for audio, side_info in zip(mixture.split(BATCH_SIZE), activity.split(BATCH_SIZE), strict=True):
            spectrum = self.stft(audio)
            gains, weights = self(magnitude(spectrum), side_info)
            vocals.append(self.istft(gains * spectrum, audio.shape[-1]))
            attention.append(weights)
        return torch.cat(vocals), torch.cat(attention)


def clock_of_frames(frames: int) -> Tensor:
    """Cosines of each frame's time in the excerpt, as `(CLOCK_FEATURES, frames)`."""
    phase = torch.linspace(0, torch.pi, frames)
    return 3 * (torch.arange(1, CLOCK_FEATURES + 1)[:, None] * phase).cos()


def clock_of_steps(activity: Tensor) -> Tensor:
    """The same cosines for each step, as `(batch, steps, CLOCK_FEATURES)`, and zeros on the padding.

    Time counts from the first step that is not padding, so the two clocks together give the alignment away.
    """
    in_excerpt = activity != 0
    phase = (in_excerpt.cumsum(1) - 0.5) / (songs.EXCERPT // songs.STEP) * torch.pi
    return (phase * torch.arange(1, CLOCK_FEATURES + 1)).cos() * in_excerpt


def magnitude(spectrum: Tensor) -> Tensor:
    return (spectrum.real.square() + spectrum.imag.square()).sqrt()


def train(
    model: VocalSeparator, remixer: Remixer, steps: int, *, seed: int, pes_weight: float = 0, decay: bool
) -> None:
    """Lower the RMS error of the magnitudes plus `pes_weight` times PES. The same seed gives the same batches."""
    random.seed(seed)
    torch.manual_seed(seed)
    optimizer = torch.optim.Adam(model.parameters(), LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.LinearLR(
        optimizer, start_factor=1, end_factor=0 if decay else 1, total_iters=steps
    )
    pes_loss = PESLoss(frame_length=RATE // 2, silence_db=SILENCE_DB)
    for step in range(1, steps + 1):
        batch = remixer.batch(BATCH_SIZE)
        spectrum = model.stft(batch.mixture)
        magnitudes = magnitude(spectrum)
        activity, _ = vocal_activity(batch.vocals)
        gains, _ = model(magnitudes, activity)
        residual = gains * magnitudes - magnitude(model.stft(batch.vocals))
        # Under the absolute error an unsure model would fall silent, where its ReLU has no gradient.
        error = residual.square().mean().sqrt()
        loss = error
        if pes_weight:
            estimate = model.istft(gains * spectrum, songs.EXCERPT)
            loss = error + pes_weight * pes_loss(estimate, batch.vocals)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.2)
        optimizer.step()
        schedule.step()
        if step % 200 == 0 or step == steps:
            print(f"  step {step}/{steps}: RMS error {error.item():.3f}", flush=True)


def train_models(remixer: Remixer, args: argparse.Namespace) -> dict[str, VocalSeparator]:
    """Three models that start from the same weights and see the same batches.

    The learning rate is constant for two thirds of the steps and then decays. The two informed models share the first
    part, so they differ only in the loss of the second.
    """
    first_steps = args.steps * 2 // 3
    last_steps = args.steps - first_steps

    def start(*, informed: bool) -> VocalSeparator:
        torch.manual_seed(args.seed)
        model = VocalSeparator(step_clock=args.clock, informed=informed)
        train(model, remixer, first_steps, seed=args.seed, decay=False)
        return model

    def finish(started: VocalSeparator, *, pes_weight: float) -> VocalSeparator:
        model = copy.deepcopy(started)
        train(model, remixer, last_steps, seed=args.seed + 1, pes_weight=pes_weight, decay=True)
        return model

    models = {}
    print("The uninformed model")
    models["uninformed model"] = finish(start(informed=False), pes_weight=0)
    print("Both informed models")
    shared = start(informed=True)
    print("Then without PESLoss")
    models["without PESLoss"] = finish(shared, pes_weight=0)
    print("Then with PESLoss")
    models["with PESLoss"] = finish(shared, pes_weight=args.pes_weight)
    return models


def gated_mixture(excerpts: Excerpts) -> Tensor:
    """The mixture, muted in the steps where the target rests. This takes the activity at its true alignment."""
    gate = songs.audible_steps(excerpts.vocals).repeat_interleave(songs.STEP, -1)
    return excerpts.mixture * gate


def fit_gain(remixer: Remixer, *, seed: int) -> float:
    """The least-squares gain from the gated mixture to the target, over training batches."""
    random.seed(seed)
    torch.manual_seed(seed)
    batches = [remixer.batch(BATCH_SIZE) for _ in range(GAIN_BATCHES)]
    gated = torch.cat([gated_mixture(batch) for batch in batches])
    vocals = torch.cat([batch.vocals for batch in batches])
    return ((gated * vocals).sum() / gated.square().sum()).item()


def summarise(estimate: Tensor, vocals: Tensor) -> dict[str, dict]:
    """The mean uSDR over the excerpts and, over frames of 1 s, the median SDR and the mean PES and EPS.

    Each excerpt counts as a track with one mono stem. As in `torch-kudio score --stems`, an excerpt whose target is
    silent throughout has no uSDR and is left out of the mean.
    """
    usdr = tk.usdr(estimate[:, None, None], vocals[:, None, None])  # (excerpts, stems, channels, time)
    excerpts = int((~usdr.isnan()).sum())
    summary = {"uSDR": {"db": usdr.nanmean().item() if excerpts else None, "excerpts": excerpts}}
    for metric, frames in score_frames(estimate, vocals, RATE, SILENCE_DB).items():
        db, count = average_frames(metric, frames)
        summary[metric] = {"db": db, "frames": count}
    return summary


def print_table(results: dict[str, dict]) -> None:
    headings = ("mean uSDR (excerpts)", "median SDR (frames)", "mean PES (frames)", "mean EPS (frames)")
    print(f"\n{'held out':26}" + "".join(f"{heading:>21}" for heading in headings))
    for name, summary in results.items():
        cells = [format_cell(summary["uSDR"]["db"], summary["uSDR"]["excerpts"])]
        for metric in ("SDR", "PES", "EPS"):
            cells.append(format_cell(summary[metric]["db"], summary[metric]["frames"]))
        print(f"{name:26}" + "".join(f"{cell:>21}" for cell in cells))


def plot_attention(vocals: Tensor, activity: Tensor, start: int, attention: dict[str, Tensor], path: Path) -> None:
    """One excerpt: its vocals above, its side information on the left, and each model's attention between them."""
    seconds = len(vocals) / RATE
    steps = len(activity)
    figure = Figure(figsize=(11, 5.5), layout="constrained")
    top, bottom = figure.subplots(2, 3, width_ratios=[1, 5, 5], height_ratios=[1, 4], sharex="col", sharey="row")
    top[0].set_axis_off()
    bottom[0].stairs(activity[:, 0].numpy(), range(steps + 1), orientation="horizontal", fill=True, color="0.45")
    bottom[0].set(xlabel="vocal activity", ylabel="step of the side information", xlim=(-1.3, 1.3), ylim=(0, steps))
    bottom[0].set_xticks([-1, 1], ["rest", "voice"])
    peak = max(weights.max().item() for weights in attention.values())
    for column, (name, weights) in enumerate(attention.items(), 1):
        top[column].plot(torch.arange(len(vocals)) / RATE, vocals, color="0.45", linewidth=0.4)
        top[column].set(title=name, yticks=[], ylabel="true vocals")
        axes = bottom[column]
        extent = (0, seconds, 0, steps)
        image = axes.imshow(
            weights.T.numpy(), cmap="Blues", vmin=0, vmax=peak, origin="lower", aspect="auto", extent=extent
        )
        axes.plot([0, seconds], [start, start + len(vocals) / songs.STEP], "--", color="C1", label="true alignment")
        axes.set(xlabel="time in the mixture (s)")
    figure.legend(*axes.get_legend_handles_labels(), loc="upper left", frameon=False)
    figure.colorbar(image, ax=bottom[1:], label="attention weight")
    figure.savefig(path, dpi=100)


def load_excerpts(args: argparse.Namespace) -> tuple[Excerpts, Excerpts]:
    """The training excerpts and the held-out excerpts."""
    if not args.songs:
        training, held_out = songs.bundled()
        if args.held_out:
            held_out = songs.from_folders(args.held_out, args.vocals)
        return training, held_out
    excerpts = songs.from_folders(args.songs, args.vocals)
    if args.held_out:
        return excerpts, songs.from_folders(args.held_out, args.vocals)
    is_held_out = torch.arange(len(excerpts.vocals)) % 4 == 0
    if is_held_out.all():
        raise SystemExit("One excerpt is too few to hold one out. Give at least 8 s of music, or --held-out.")
    return excerpts.select(~is_held_out), excerpts.select(is_held_out)


def main(argv: list[str] | None = None) -> dict[str, dict]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--songs", type=Path, nargs="+", help="default: the bundled speech over synthetic music")
    parser.add_argument("--held-out", type=Path, nargs="+", help="songs to score on")
    parser.add_argument("--vocals", default="vocals", help="the target stem's file name, without its extension")
    parser.add_argument("--steps", type=positive, default=750, help="batches that each model sees")
    parser.add_argument("--pes-weight", type=weight, default=1e-4, help="the weight of PESLoss, per dB")
    parser.add_argument(
        "--no-clock",
        dest="clock",
        action="store_false",
        help="remove the side information's clock; the mixture keeps its own",
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("out/informed_separation"))
    args = parser.parse_args(argv)

    training, held_out = load_excerpts(args)
    remixer = Remixer(training)
    make_folder(args.out)
    gain = fit_gain(remixer, seed=args.seed)
    models = train_models(remixer, args)

    random.seed(0)  # the held-out turns and padding are the same for every --seed
    held_out = songs.take_turns(held_out)
    activity, starts = vocal_activity(held_out.vocals)
    estimates = {"mixture": held_out.mixture, "no model": gain * gated_mixture(held_out)}
    attention = {}
    for name, model in models.items():
        estimates[name], attention[name] = model.separate(held_out.mixture, activity)
    wrong_activities = {"inverted activity": -activity, "another excerpt's activity": activity.roll(1, 0)}
    for name, wrong_activity in wrong_activities.items():
        estimates[name], _ = models["without PESLoss"].separate(held_out.mixture, wrong_activity)
    results = {name: summarise(estimate, held_out.vocals) for name, estimate in estimates.items()}

    print_table(results)
    print(f'\n"no model" is the mixture x the activity at its true alignment x {gain:.2f}, fitted on training batches.')
    (args.out / "scores.json").write_text(json.dumps(results, indent=2))
    shown = int(activity.sum((1, 2)).abs().argmin())  # the excerpt nearest to half voice, half rest
    shown_attention = {name: attention[name][shown] for name in ("without PESLoss", "with PESLoss")}
    plot_attention(held_out.vocals[shown], activity[shown], starts[shown], shown_attention, args.out / "attention.png")
    write(args.out / "vocals.wav", held_out.vocals.flatten(), RATE)
    for name in ("mixture", "no model", *models):
        file_name = name.lower().replace(" ", "_") + ".wav"
        write(args.out / file_name, estimates[name].flatten(), RATE)
    print(f"\nThe scores, the attention plot and the held-out audio are in {args.out}.")
    return results


if __name__ == "__main__":
    main()
