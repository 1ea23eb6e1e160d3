"""`align=True`: finding each source's delay, and the ways in which metrics need it taken out."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..convention import Batch, WholePair
from ..errors import InputError
from ..functional.alignment import of_best_channels, shift, with_nan_where_failed
from ..functional.delay import MIN_CORRELATION, search

AGREEING_SAMPLES = 8  # Two delays agree if they are no further apart.
_MOST_LOST = 0.05  # The share of a reference that a shift may leave unscored without a remark.


class DelaySearch(NamedTuple):
    """How `find_delays` settles on a delay."""

    max_delay: float | None = None  # In seconds.
    min_correlation: float = MIN_CORRELATION
    usual: int | Tensor | None = None  # A delay that agrees with this one is clear, however weak its correlation.
    known: int | None = None  # This delay is taken, and there is no search.


class Delays(NamedTuple):
    """What `find_delays` has found. Each tensor has the signals' shape without time."""

    found: Tensor  # The delay at which the signals correlate best: in samples, and positive when the estimate lags.
    correlation: Tensor
    clear: Tensor  # Whether that delay is trusted.
    of_each_channel: Tensor  # Its own correlation, which is NaN if it holds NaN or inf.

    @property
    def delay(self) -> Tensor:
        """The delay that is taken out, which is zero where none is clear."""
        return torch.where(self.clear, self.found, 0)

    @property
    def unshifted(self) -> Tensor:
        """Where a signal seems to be delayed, but is left as it is."""
        return ~self.clear & (self.found != 0)

    @property
    def shift(self) -> "Shift":
        return Shift(self.delay, self.unshifted)


class Shift(NamedTuple):
    """What aligning has done to some signals. Both tensors have the shape of their scores."""

    delay: Tensor  # The one that was taken out, in samples.
    unshifted: Tensor  # Whether one was found, but left in.

    def unlike(self, other: "Shift") -> Tensor:
        """Where one side was moved and the other is unshifted. Their scores differ by the shift, and do not compare."""
        return (self.unshifted & (other.delay != 0)) | (other.unshifted & (self.delay != 0))

    def pooled(self, axis: int) -> "Shift":
        """For one score of all signals along an axis: their largest delay, and whether any is unshifted."""
        largest = self.delay.abs().argmax(axis, keepdim=True)
        return Shift(self.delay.gather(axis, largest).squeeze(axis), self.unshifted.any(axis))


def required_rate(sample_rate: int | None) -> int:
    """The sample rate, for a step that cannot do without it."""
    if sample_rate is None:
        raise InputError("Aligning needs a sample_rate.")
    return sample_rate


def find_delays(pair: WholePair, source_axis: int, sample_rate: int | None, how: DelaySearch) -> Delays:
    """Each source's delay. All its channels get the delay of the one that correlates best, so that they stay in step.

    A delay is clear if the signals correlate well at it or it is the usual one, and they overlap in at least half of
    the reference.
    """
    if how.known is not None:
        known = torch.full(pair.shape, how.known, device=pair.estimate.device)
        not_measured = torch.ones_like(known, dtype=pair.dtype)
        return Delays(known, not_measured, torch.ones_like(known, dtype=torch.bool), not_measured)

    alignment = search(pair, required_rate(sample_rate), how.max_delay)
    best = of_best_channels(alignment, source_axis)
    is_trusted = best.strength >= how.min_correlation
    if how.usual is not None:
        is_trusted |= (best.delay - how.usual).abs() <= AGREEING_SAMPLES
    reference_lengths = pair.own_lengths()[1].reshape(pair.shape)
    clear = is_trusted & (2 * best.overlap >= reference_lengths)
    return Delays(best.delay, best.correlation, clear, of_each_channel=alignment.correlation)


def shifted_and_cut(pair: WholePair, delays: Delays) -> Batch:
    """The samples that each estimate and its reference share at their delay."""
    estimate, reference, lengths = shift(pair, delays.delay.flatten())
    estimate = with_nan_where_failed(estimate, delays.of_each_channel)
    return Batch(estimate, reference, lengths, pair.shape)


def shifted_against_whole(pair: WholePair, delays: Delays, *, keep_tail: bool) -> WholePair:
    """Each late estimate moved forward, beside all of its reference. An early estimate stays: it lacks the start.

    Without `keep_tail`, the estimate ends where its reference does.
    """
    alone = WholePair(pair.estimate, pair.estimate, pair.estimate_lengths, pair.estimate_lengths, pair.shape)
    estimate, _, lengths = shift(alone if keep_tail else pair, delays.delay.flatten().clamp(min=0))
    estimate = with_nan_where_failed(estimate, delays.of_each_channel)
    return WholePair(estimate, pair.reference, lengths, pair.reference_lengths, pair.shape)


def shifted_in_step(pair: WholePair, delays: Delays, source_axis: int) -> Batch:
    """Like `shifted_and_cut`, but the references of one clip's sources keep one time axis.

    An early estimate lacks the start of its reference. So all references of its clip lose that start.
    """
    delay = delays.delay.flatten()
    rows_per_clip = _rows_after(pair.shape, source_axis - 1)
    lacking = (-delay).clamp(min=0)
    start = lacking.reshape(-1, rows_per_clip).amax(1).repeat_interleave(rows_per_clip)

    references = WholePair(pair.reference, pair.reference, pair.reference_lengths, pair.reference_lengths, pair.shape)
    from_start, _, lengths_from_start = shift(references, start)
    shortened = WholePair(pair.estimate, from_start, pair.estimate_lengths, lengths_from_start, pair.shape)
    estimate, reference, lengths = shift(shortened, delay + start)
    estimate = with_nan_where_failed(estimate, delays.of_each_channel)
    return Batch(estimate, reference, lengths, pair.shape)


def shifted_and_padded(pair: WholePair, delays: Delays) -> Batch:
    """Each estimate on the time axis of its whole reference, with zeros wherever it has no samples."""
    reference = pair.reference
    times = torch.arange(reference.shape[-1], device=reference.device)
    with_zero = pad(pair.estimate, (0, 1))  # The index -1 then gives silence.
    rows = []
    # A row at a time, since the indices of a whole song would take twice the memory of its samples.
    for row, delay, length in zip(with_zero, delays.delay.flatten(), pair.own_lengths()[0], strict=True):
        indices = times + delay
        rows.append(row[torch.where((indices >= 0) & (indices < length), indices, -1)])
    estimate = torch.stack(rows) if rows else pair.estimate.new_zeros(reference.shape)
    estimate = with_nan_where_failed(estimate, delays.of_each_channel)
    return Batch(estimate, reference, pair.reference_lengths, pair.shape)


def lengths_differ(pair: WholePair, delays: Delays | None) -> Tensor:
    """Where the signals differ in length by more than their delay explains, or a shift leaves much unscored.

    A delayed estimate may be longer by its delay, or as long as its reference. So once it is shifted, the two ends may
    lie that far apart. One sample more is always allowed, since converting the sample rate may add it.
    """
    estimate_lengths, reference_lengths = pair.own_lengths()
    delay = torch.zeros_like(estimate_lengths) if delays is None else delays.delay.flatten()
    ends_apart = (estimate_lengths - delay - reference_lengths).abs() > delay.abs() + 1
    scored = torch.minimum(estimate_lengths - delay.clamp(min=0), reference_lengths + delay.clamp(max=0))
    much_is_lost = reference_lengths - scored > _MOST_LOST * reference_lengths + 1
    return (ends_apart | much_is_lost).reshape(pair.shape)


def _rows_after(shape: tuple[int, ...], axis: int) -> int:
    """The product of the leading axes after one: for the sources of `(..., sources, channels, time)`, the channels."""
    position = len(shape) + 1 + axis  # `axis` counts from the end of the signals, which have time after `shape`.
    return max(math.prod(shape[position + 1 :]), 1)
