"""Comparing each matched pair of patches, and pooling the pairs into the features that the mappings take.

Google's program passes times around in seconds, and then truncates them to samples or rounds them up to frames. So
rounding decides a sample or a frame here and there, and this module repeats the same steps in float64.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ...convention import within
from .matching import Matches, Patches
from .modes import Mode
from .spectrograms import Spectrogram, similarities, spectrograms
from .waveforms import Waveforms, find_delays

_CPU_PAIRS = 64  # So many pairs are realigned at a time.
_DEVICE_PAIRS = 64  # On a device, so many for each item.


class Features(NamedTuple):
    """Each is `(items, bands)`. The comments give Google's names."""

    mean: Tensor  # fvnsim: the mean NSIM of the patches.
    worst_tenth: Tensor  # fvnsim10: that of the worst tenth of them.
    deviation: Tensor  # fstdnsim: the deviation of the NSIM over all their frames.
    level: Tensor  # fvdegenergy: the mean level of the estimate's patches.


class Comparisons(NamedTuple):
    """Statistics over the frames of each pair of patches. The first three are `(..., bands)`, the last `(...)`."""

    mean: Tensor  # Of the NSIM.
    deviation: Tensor
    level: Tensor  # The estimate's.
    seconds: Tensor  # The duration of the reference's patch.


def compare_patches(
    patches: Patches, matches: Matches, estimate: Spectrogram, reference: Spectrogram, mode: Mode
) -> Comparisons:
    """The pairs as they lie in the spectrograms, as `(items, patches, ...)`. An unmatched one has an NSIM of 0."""
    size = mode.patch_frames
    items = torch.arange(len(patches.starts), device=patches.starts.device).unsqueeze(-1)
    counts = patches.counts.new_full((patches.starts.numel(),), size)
    of_estimate = Spectrogram(estimate.patches(items, matches.offsets, size).flatten(0, 1), counts)
    of_reference = Spectrogram(reference.patches(items, patches.starts, size).flatten(0, 1), counts)
    start, end = _times(patches.starts.flatten(), mode)
    pairs = _compare(of_estimate, of_reference, end - start)
    pairs = Comparisons(*(field.unflatten(0, patches.starts.shape) for field in pairs))
    return pairs._replace(mean=pairs.mean.masked_fill(~matches.matched.unsqueeze(-1), 0))


def realign(
    pairs: Comparisons, patches: Patches, matches: Matches, estimate: Waveforms, reference: Waveforms, mode: Mode
) -> None:
    """Compare each matched pair again, with its waveforms aligned to the sample. Keep that in `pairs` unless worse."""
    places = matches.matched.nonzero()
    at_once = _CPU_PAIRS if places.is_cpu else _DEVICE_PAIRS * len(matches.matched)
    for first in range(0, len(places), at_once):
        item, patch = places[first : first + at_once].unbind(-1)
        starts = patches.starts[item, patch]
        estimate_cuts = _cut(estimate, item, matches.offsets[item, patch], mode)
        again = _compare_aligned(estimate_cuts, _cut(reference, item, starts, mode), starts, mode)

        is_worse = again.mean.mean(-1) < pairs.mean[item, patch].mean(-1)
        for field, new in zip(pairs, again, strict=True):
            keeps_old = is_worse if new.ndim == 1 else is_worse.unsqueeze(-1)
            field[item, patch] = torch.where(keeps_old, field[item, patch], new)


def pool(pairs: Comparisons, counts: Tensor, mode: Mode) -> Features:
    """The features of each item's first `counts` pairs. They are 0 for an item without any."""
    mean = _mean_of_first(pairs.mean, counts)
    is_pair = within(counts, pairs.mean.shape[1]).unsqueeze(-1)
    worst_first = pairs.mean.masked_fill(~is_pair, math.inf).sort(dim=1).values
    worst_tenth = _mean_of_first(worst_first, torch.minimum((counts // 10).clamp(min=1), counts))

    frames = _exact_quotient(pairs.seconds, mode.hop / mode.sample_rate).ceil().unsqueeze(-1) * is_pair
    squares = ((frames - is_pair.double()) * pairs.deviation.square() + frames * pairs.mean.square()).sum(1)
    all_frames = frames.sum(1)
    variance = (squares - mean.square() * all_frames) / (all_frames - 1).clamp(min=1)
    return Features(mean, worst_tenth, variance.clamp(min=0).sqrt(), _mean_of_first(pairs.level, counts))


def _compare(estimate: Spectrogram, reference: Spectrogram, seconds: Tensor) -> Comparisons:
    cells = similarities(estimate, reference)
    counts = reference.counts.unsqueeze(-1)
    mean = cells.sum(-1) / counts
    squares = ((cells - mean.unsqueeze(-1)).square() * within(counts, cells.shape[-1])).sum(-1)
    return Comparisons(mean, (squares / (counts - 1)).sqrt(), estimate.levels.sum(-1) / counts, seconds)


def _compare_aligned(estimate: Waveforms, reference: Waveforms, starts: Tensor, mode: Mode) -> Comparisons:
    """Align two cuts, trim them to their overlap, and compare new spectrograms of them."""
    delays = find_delays(estimate, reference)
    seconds_early = _exact_quotient(-delays, mode.sample_rate).clamp(min=0)
    shifted_lengths = estimate.lengths - delays
    # An early estimate has got zeros in front. They are trimmed off only if they make it the longer of the two.
    trimmed = (seconds_early * mode.sample_rate).long() * (shifted_lengths > reference.lengths)
    lengths = torch.minimum(shifted_lengths, reference.lengths) - trimmed

    rows = torch.arange(len(delays), device=delays.device)
    size = reference.samples.shape[-1]
    estimate = estimate.excerpts(rows, trimmed + delays, lengths, size)
    reference = reference.excerpts(rows, trimmed, lengths, size)
    start = _times(starts, mode)[0] + seconds_early
    end = start + _exact_quotient(lengths, mode.sample_rate)
    return _compare(*spectrograms(estimate, reference, mode), end - start)


def _cut(signal: Waveforms, items: Tensor, starts: Tensor, mode: Mode) -> Waveforms:
    """The samples of the patches that start at these frames. What lies past a signal's end becomes zeros in front."""
    start, end = (time * mode.sample_rate for time in _times(starts, mode))
    whole_lengths = signal.lengths[items]
    zeros = (end - whole_lengths).clamp(min=0).long()
    lengths = zeros + torch.minimum(end.long(), whole_lengths - 1) - start.long()
    size = mode.patch_frames * mode.hop + 1
    cuts = signal.excerpts(items, start.long() - zeros, lengths, size)
    cuts.samples.masked_fill_(within(zeros, size), 0)
    return cuts


def _times(starts: Tensor, mode: Mode) -> tuple[Tensor, Tensor]:
    """When the patches that start at these frames begin and end, in seconds."""
    hop_seconds = mode.hop / mode.sample_rate
    start = starts.double() * hop_seconds
    return start, start + hop_seconds * mode.patch_frames


def _exact_quotient(numbers: Tensor, divisor: float) -> Tensor:
    """CUDA divides by a plain number through its reciprocal, which rounds differently."""
    numbers = numbers.double()
    return numbers / numbers.new_full((), divisor)


def _mean_of_first(values: Tensor, counts: Tensor) -> Tensor:
    """Of `(items, patches, bands)` values, over each item's first patches."""
    chosen = within(counts, values.shape[1]).unsqueeze(-1)
    return torch.where(chosen, values, 0).sum(1) / counts.clamp(min=1).unsqueeze(-1)
