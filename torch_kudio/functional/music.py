"""Music separation as its papers report it. Signals are `(..., stems, channels, time)`, and channels are pooled.

A frame in which any reference or estimate is silent is dropped for every stem, as in museval. Unlike there, a stem
whose reference is silent throughout is skipped, one whose estimate is muted throughout is scored, and neither takes
frames from the others. With `drop_per_stem`, no stem takes frames from another.
"""

from __future__ import annotations

import math
import numbers
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..convention import Batch, Lengths, Signal, as_batch, as_sample_rate, lengths_or_full, masked, positive_int, within
from ..errors import InputError, ItemWarning, warn
from ..formulas import FormulaResult, metric, metric_with_outputs, shared
from ..measures import MAIN
from ..primitives import images
from ..primitives.moments import energies
from ..primitives.numerics import decibels, share_in_decibels, widest
from ..scores import Scores, judge
from .bss import MAX_UNKNOWNS
from .frames import FrameEnergies, Grid, frame_energies

_UNDETERMINED = (
    "The references of {} leave BSS-eval's filters undetermined, as low-passed or panned float signals do. "
    "ISR, SIR and SAR then depend on rounding, by many dB; SDR does not."
)
_PER_STEM_LABEL = "{} (drop per stem)"
_USDR_GUARD = 1e-7  # The Music Demixing challenge adds this to both energies.


class BSSEvalV4(NamedTuple):
    """What `bss_eval_v4` returns: four ratios in dB, each as `(..., stems, frames)`. Higher is better.

    Attributes:
        sdr: The signal-to-distortion ratio, which counts all error.
        isr: The image-to-spatial-distortion ratio, which counts a wrong gain, filter or panning of the stem itself.
        sir: The signal-to-interference ratio, which counts what leaks in from the other stems.
        sar: The signal-to-artifact ratio, which counts what no stem explains.

    Example:
        >>> import torch
        >>> import torch_kudio as tk
        >>> stems = torch.randn(4, 2, 3 * 8000, generator=torch.Generator().manual_seed(0))  # 3 s of stereo at 8 kHz.
        >>> separated = stems + 0.1 * stems.roll(1, 0)  # Another stem leaks into each, 20 dB down.
        >>> sdr, isr, sir, sar = tk.bss_eval_v4(separated, stems, 8000, filter_length=16)
        >>> sir.shape
        torch.Size([4, 3])
    """

    sdr: Tensor
    isr: Tensor
    sir: Tensor
    sar: Tensor


class Frames(NamedTuple):
    """The frames of `(tracks, stems)`, and which of them count."""

    batch: Batch
    grid: Grid
    energies: FrameEnergies  # Its items are (tracks, stems).
    gaps: Tensor  # (tracks, stems, frames): where a stem's own reference or estimate is silent.
    kept: Tensor  # (tracks, stems, frames)

    def sdr(self) -> Tensor:
        """Each frame's SDR, which in BSS-eval v4 is its SNR."""
        values = share_in_decibels(self.energies.reference, self.energies.error)
        return self.with_nan_where_unscored(values, self.energies.witness)

    def with_nan_where_unscored(self, values: Tensor, witness: Tensor) -> Tensor:
        """The values with NaN for the frames that are dropped, and for the stems that are skipped or have failed."""
        nan_if_failed = 0 * witness.unsqueeze(-1)
        return torch.where(self.counted(), values + nan_if_failed, math.nan)

    def each(self, values: Tensor) -> Scores:
        """The frames' values in the caller's shape, `(..., stems, frames)`. A frame that does not count is skipped."""
        shape = (*self.batch.shape[:-1], self.kept.shape[-1])
        return Scores(values, ~self.counted()).shaped(shape, self.batch.dtype)

    def median(self, values: Tensor) -> Scores:
        """The median of each stem's frames that count. If there are two middle values, it is their mean."""
        count = self.kept.sum(-1, keepdim=True)
        middle_two = torch.cat([(count - 1).clamp(min=0), count], -1) // 2
        median = values.sort(-1).values.gather(-1, middle_two).mean(-1)  # The NaN of dropped frames sorts last.
        unscorable = ~self.energies.audible | (count[..., 0] == 0)
        return self._shaped(judge(median, unscorable, self.energies.witness))

    def dropped(self) -> Scores:
        """How many of each stem's frames do not count."""
        count = (self.energies.exists & ~self.kept).sum(-1)
        return self._shaped(judge(count.to(self.energies.witness.dtype), ~self.energies.audible, self.energies.witness))

    def median_with_interference(self, values: Tensor) -> Scores:
        """The median of only those frames in which another stem's reference sounds. In the others, nothing can leak."""
        sounds = self.energies.reference != 0
        another_sounds = sounds.sum(1, keepdim=True) > sounds.int()
        fewer = self._replace(kept=self.kept & another_sounds)
        return fewer.median(values.masked_fill(~another_sounds, math.nan))

    def counted(self) -> Tensor:
        """A mask of `(tracks, stems, frames)` that is true for the kept frames of the stems that are not skipped."""
        return self.kept & self.energies.audible.unsqueeze(-1)

    def _shaped(self, scores: Scores) -> Scores:
        return scores.shaped(self.batch.shape[:-1], self.batch.dtype)


@metric_with_outputs(BSSEvalV4, keys=("sdr_frames", "isr_frames", "sir_frames", "sar_frames"))
def bss_eval_v4(
    estimate: Signal,
    reference: Signal,
    sample_rate: int,
    *,
    lengths: Lengths = None,
    window_seconds: float = 1.0,
    hop_seconds: float = 1.0,
    filter_length: int = 512,
    drop_per_stem: bool = False,
) -> FormulaResult:
    """BSS-eval v4's SDR, ISR, SIR and SAR of each frame (Stöter et al. 2018), as museval computes them.

    The distortion filters are fitted once for each track. There is no gradient.

    As in museval, a frame in which any reference or estimate is silent is dropped for all stems. A signal that is
    silent throughout drops no frames. A last partial frame is left out, and a track shorter than a frame is one frame.

    Args:
        estimate: The separated stems, as `(..., stems, channels, time)`.
        reference: The true stems, as `(..., stems, channels, time)`.
        sample_rate: In Hz.
        lengths: For a padded batch, each track's length in samples, such as `(batch,)` integers.
        window_seconds: The length of a frame.
        hop_seconds: The time from one frame to the next.
        filter_length: The taps of each filter. Stems times channels times taps can be at most 8192.
        drop_per_stem: Drop a frame only for the stems whose own reference or estimate is silent in it. Such scores do
            not compare with museval's for all stems together.

    Returns:
        A `BSSEvalV4` whose four fields are each `(..., stems, frames)`, within +-120 dB. They are NaN for a dropped
        frame, and for a stem whose reference is silent throughout.

    Example:
        >>> import torch
        >>> import torch_kudio as tk
        >>> stems = torch.randn(4, 2, 3 * 8000, generator=torch.Generator().manual_seed(0))  # 3 s of stereo at 8 kHz.
        >>> separated = stems + 0.1 * stems.roll(1, 0)  # Another stem leaks into each, 20 dB down.
        >>> tk.bss_eval_v4(separated, stems, 8000, filter_length=16).sir[0].round()  # The first stem's frames.
        tensor([20., 20., 20.])
    """
    frames = framed(estimate, reference, sample_rate, lengths, window_seconds, hop_seconds)
    if drop_per_stem:
        frames = _dropped_per_stem(frames)
    outputs = {}
    for name, values in ratios(frames, filter_length)._asdict().items():
        outputs[f"{name}_frames"] = frames.each(values)  # The function returns these.
        median = frames.median_with_interference if name == "sir" else frames.median
        outputs[name] = median(values)  # `score` and the command report these.
    return FormulaResult(outputs, _PER_STEM_LABEL if drop_per_stem else None)


@metric
def csdr(
    estimate: Signal,
    reference: Signal,
    sample_rate: int,
    *,
    lengths: Lengths = None,
    window_seconds: float = 1.0,
    hop_seconds: float = 1.0,
    drop_per_stem: bool = False,
) -> FormulaResult:
    """museval's SDR in dB, as papers on MUSDB18 report it: the median over a track's frames of each stem's SNR.

    The channels' energies are added up. It needs none of `bss_eval_v4`'s filters, and there is no gradient.

    As in museval, a frame in which any reference or estimate is silent is dropped for all stems. A signal that is
    silent throughout drops no frames. A last partial frame is left out, and a track shorter than a frame is one frame.

    Args:
        estimate: The separated stems, as `(..., stems, channels, time)`.
        reference: The true stems, as `(..., stems, channels, time)`.
        sample_rate: In Hz.
        lengths: For a padded batch, each track's length in samples, such as `(batch,)` integers.
        window_seconds: The length of a frame.
        hop_seconds: The time from one frame to the next.
        drop_per_stem: Drop a frame only for the stems whose own reference or estimate is silent in it. Such scores do
            not compare with museval's for all stems together.

    Returns:
        The median as `(..., stems)`, within +-120 dB. A stem gets NaN if its reference is silent throughout, or if all
        of its frames are dropped.

    Example:
        >>> import torch
        >>> import torch_kudio as tk
        >>> stems = torch.randn(4, 2, 3 * 8000, generator=torch.Generator().manual_seed(0))  # 3 s of stereo at 8 kHz.
        >>> separated = stems + 0.1 * stems.roll(1, 0)  # Another stem leaks into each, 20 dB down.
        >>> tk.csdr(separated, stems, 8000).round()
        tensor([20., 20., 20., 20.])
    """
    frames = framed(estimate, reference, sample_rate, lengths, window_seconds, hop_seconds)
    if drop_per_stem:
        frames = _dropped_per_stem(frames)
    outputs = {MAIN: frames.median(frames.sdr()), "dropped": frames.dropped()}
    return FormulaResult(outputs, _PER_STEM_LABEL if drop_per_stem else None)


@metric
def usdr(estimate: Signal, reference: Signal, *, lengths: Lengths = None) -> Scores:
    """The SDR of the Music Demixing challenge in dB: the SNR of a whole stem. It has a gradient.

    With the energies summed over the channels, it is (|r|² + 1e-7) / (|r - e|² + 1e-7).

    Args:
        estimate: The separated stems, as `(..., stems, channels, time)`.
        reference: The true stems, as `(..., stems, channels, time)`.
        lengths: For a padded batch, each track's length in samples, such as `(batch,)` integers.

    Returns:
        The SDR as `(..., stems)`. A stem whose reference is silent gets NaN.

    Example:
        >>> import torch
        >>> import torch_kudio as tk
        >>> stems = torch.randn(4, 2, 3 * 8000, generator=torch.Generator().manual_seed(0))  # 3 s of stereo at 8 kHz.
        >>> separated = stems + 0.1 * stems.roll(1, 0)  # Another stem leaks into each, 20 dB down.
        >>> tk.usdr(separated, stems).round()
        tensor([20., 20., 20., 20.])
    """
    batch = as_stems(estimate, reference, lengths)
    channel_energies = energies(batch.estimate, batch.reference, batch.lengths)
    ee, rr, error = (energy.reshape(batch.shape).sum(-1) for energy in channel_energies)
    value = decibels((rr + _USDR_GUARD) / (error + _USDR_GUARD))
    return judge(value, rr == 0, ee + rr).shaped(batch.shape[:-1], batch.dtype)


def as_stems(estimate: Signal, reference: Signal, lengths: Lengths) -> Batch:
    """A pair that has axes for stems and channels."""
    batch = as_batch(estimate, reference, lengths)
    if len(batch.shape) < 2 or not all(batch.shape[-2:]):
        given = (*batch.shape, batch.estimate.shape[-1])
        raise InputError(f"Stems are (..., stems, channels, time), not {given}. For mono, add an axis: unsqueeze(-2).")
    return batch


@shared
def framed(
    estimate: Signal, reference: Signal, sample_rate: int, lengths: Lengths, window: float, hop: float
) -> Frames:
    """Cut the tracks into frames of `window` seconds that start `hop` seconds apart, and find those that count."""
    given = as_stems(estimate, reference, lengths)
    rate = as_sample_rate(sample_rate)
    for seconds in (window, hop):
        if not (isinstance(seconds, (int, float, numbers.Real)) and 1 <= seconds * rate < math.inf):
            raise InputError(f"window_seconds and hop_seconds must each hold a sample, not {window!r} and {hop!r}.")
    batch = Batch(given.estimate.detach(), given.reference.detach(), given.lengths, given.shape)
    grid = Grid(int(window * rate), int(hop * rate), partial=False)
    tracks = math.prod(batch.shape[:-2])
    stems, channels = batch.shape[-2:]

    # A track that is shorter than a frame has one frame, unless it is empty.
    most_frames = max(grid.frames_in(batch.estimate.shape[-1]), 1)
    track_lengths = lengths_or_full(batch.estimate, batch.lengths).reshape(tracks, stems, channels).amax((1, 2))
    frame_counts = torch.maximum(grid.frames_in(track_lengths), track_lengths.sign())
    exists = within(frame_counts, most_frames)

    # museval looks for silence in the sum of the channels, so it also drops a frame in which they cancel.
    stem_energies = _stem_energies(batch, grid, exists)
    downmix_energies = _stem_energies(_downmixed(batch), grid, exists) if channels > 1 else stem_energies
    gaps = _gaps(downmix_energies.estimate, exists) | _gaps(downmix_energies.reference, exists)
    gaps = gaps & stem_energies.audible.unsqueeze(-1)
    return Frames(batch, grid, stem_energies, gaps, kept=stem_energies.exists & ~gaps.any(1, keepdim=True))


@shared
def _dropped_per_stem(frames: Frames) -> Frames:
    """The same frames, of which each stem loses only its own gaps."""
    return frames._replace(kept=frames.energies.exists & ~frames.gaps)


def _stem_energies(batch: Batch, grid: Grid, exists: Tensor) -> FrameEnergies:
    """The energies of `(tracks, stems, frames)`, with the channels pooled. `exists` is `(tracks, frames)`."""
    tracks, frames = exists.shape
    stems, channels = batch.shape[-2:]
    # The partial frame is for the tracks that are shorter than a whole one.
    pooled = frame_energies(batch, Grid(grid.length, grid.hop, partial=True)).pooled(channels)

    def resized(energy: Tensor) -> Tensor:
        return pad(energy, (0, frames - energy.shape[-1])).reshape(tracks, stems, frames)

    estimate, reference, error = resized(pooled.estimate), resized(pooled.reference), resized(pooled.error)
    exists = exists.unsqueeze(1).expand_as(estimate)
    audible = ((reference != 0) & exists).any(-1)
    return FrameEnergies(estimate, reference, error, exists, audible, pooled.witness.reshape(tracks, stems))


def _downmixed(batch: Batch) -> Batch:
    """The stems with their channels summed into one."""
    stems_of_all_tracks = math.prod(batch.shape[:-1])
    channels = batch.shape[-1]
    e = masked(batch.estimate, batch.lengths).unflatten(0, (stems_of_all_tracks, channels)).sum(1)
    r = masked(batch.reference, batch.lengths).unflatten(0, (stems_of_all_tracks, channels)).sum(1)
    return Batch(e, r, lengths=None, shape=(*batch.shape[:-1], 1))


def _gaps(energy: Tensor, exists: Tensor) -> Tensor:
    """The silent frames of `(tracks, stems, frames)`, except in a stem that is silent throughout."""
    ever_sounds = ((energy != 0) & exists.unsqueeze(1)).any(-1, keepdim=True)
    return (energy == 0) & ever_sounds


@shared
def ratios(frames: Frames, filter_length: int) -> BSSEvalV4:
    """The four ratios of `(tracks, stems, frames)`."""
    batch = frames.batch
    taps = positive_int(filter_length, "filter_length")
    stems, channels = batch.shape[-2:]
    if stems * channels * taps > MAX_UNKNOWNS:
        raise InputError(
            f"stems x channels x filter_length is {stems} x {channels} x {taps}, and the limit is {MAX_UNKNOWNS}."
        )
    e_energy, r_energy, _ = energies(batch.estimate, batch.reference, batch.lengths)
    parts, undetermined = _decomposed(frames, taps, e_energy.isfinite(), r_energy.isfinite())
    if undetermined:
        warn(ItemWarning(_UNDETERMINED, undetermined, batch.shape[:-2]))

    # NaN in one reference fails only that stem's SDR and ISR, but the SIR and SAR of its whole track.
    stem_witness = frames.energies.witness
    track_witness = stem_witness + r_energy.reshape(len(parts), stems * channels).sum(-1, keepdim=True)
    spatial, image, interference, explained, artifacts = parts.to(stem_witness.dtype).to(stem_witness.device).unbind(1)
    return BSSEvalV4(
        sdr=frames.sdr(),
        isr=frames.with_nan_where_unscored(share_in_decibels(frames.energies.reference, spatial), stem_witness),
        sir=frames.with_nan_where_unscored(share_in_decibels(image, interference), track_witness),
        sar=frames.with_nan_where_unscored(share_in_decibels(explained, artifacts), track_witness),
    )


def _decomposed(frames: Frames, taps: int, e_finite: Tensor, r_finite: Tensor) -> tuple[Tensor, list[int]]:
    """Fit each track's filters, and split the estimates of its frames by them. A row with NaN counts as silent.

    Gives the five energies of `images.energies` as `(tracks, 5, stems, frames)`, and the tracks whose filters are
    undetermined.
    """
    batch = frames.batch
    kept_by_some_stem = frames.counted().any(1)
    tracks, frame_count = kept_by_some_stem.shape
    stems, channels = batch.shape[-2:]
    frame_length = min(frames.grid.length, batch.estimate.shape[-1])
    lengths = lengths_or_full(batch.estimate, batch.lengths)
    e_lengths, r_lengths = lengths * e_finite, lengths * r_finite
    device = batch.estimate.device if widest(batch.estimate) == torch.float64 else torch.device("cpu")

    parts = torch.zeros(tracks, 5, stems, frame_count, dtype=torch.float64, device=device)
    undetermined = []
    tracks_with_frames = kept_by_some_stem.any(-1).nonzero().flatten().tolist()
    for track in tracks_with_frames:
        rows = slice(track * stems * channels, (track + 1) * stems * channels)
        e = images.Rows(batch.estimate[rows], e_lengths[rows], int(e_lengths[rows].min()), device)
        r = images.Rows(batch.reference[rows], r_lengths[rows], int(r_lengths[rows].min()), device)
        filters = images.fit(e, r, stems, taps)
        if not filters.determined:
            undetermined.append(track)
        needed = int(kept_by_some_stem[track].nonzero().max()) + 1  # The frames up to the last one that is kept.
        parts[track, ..., :needed] = images.energies(e, r, filters, needed, frames.grid.hop, frame_length)
    return parts, undetermined
