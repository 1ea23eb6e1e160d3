"""A measured delay, and the shift that takes it out."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ..convention import PairLengths, Signal, WholePair, as_whole_pair, within
from ..errors import InputError, item_name
from ..primitives.correlation import fir
from ..primitives.numerics import kaiser_sinc

SHIFT_REACH = 1024  # Taps on either side of a fractional shift: enough for signals that reach the Nyquist frequency.
_SHIFT_BETA = 6.0  # The shape of the Kaiser window on those taps.


@dataclass(frozen=True, eq=False)
class Alignment:
    """What `find_delay` returns: where each estimate lies against its reference.

    Its tensors, and those of its properties, are `(...)` for `(..., time)` signals. Printing it describes each item.

    Attributes:
        delay: In samples, positive when the estimate lags. It is int64 unless it was measured with `fractional`.
        correlation: From -1 to 1, over the samples that the signals share at that delay. It is NaN for an item that
            holds NaN or inf.
        overlap: The number of those samples.
        sample_rate: In Hz.

    Example:
        >>> import torch
        >>> import torch_kudio as tk
        >>> sentence = tk.samples.speech()[0]
        >>> late = torch.cat([torch.zeros(128), sentence])
        >>> alignment = tk.find_delay(-late, sentence, 16000)
        >>> alignment.milliseconds, alignment.inverted, alignment.confident()
        (tensor(8.), tensor(True), tensor(True))
    """

    delay: Tensor
    correlation: Tensor
    overlap: Tensor
    sample_rate: int

    @property
    def seconds(self) -> Tensor:
        """The delay in seconds."""
        return self.delay.to(self.correlation.dtype) / self.sample_rate

    @property
    def milliseconds(self) -> Tensor:
        """The delay in milliseconds."""
        return self.delay.to(self.correlation.dtype) * 1000 / self.sample_rate

    @property
    def strength(self) -> Tensor:
        """The absolute correlation: how alike the signals are, whatever their polarity."""
        return self.correlation.abs()

    @property
    def inverted(self) -> Tensor:
        """Whether the estimate has the opposite polarity. It is reported, never corrected."""
        return self.correlation < 0

    def confident(self, minimum: float = 0.5) -> Tensor:
        """Whether the signals are alike enough to be the same recording.

        Args:
            minimum: The least `strength` that counts, from 0 to 1.

        Returns:
            A mask of shape `(...)`.
        """
        return self.strength >= minimum

    def apply(
        self, estimate: Signal, reference: Signal, *, lengths: PairLengths = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Remove the measured delay from a pair of signals. Gradients flow through the shift.

        Args:
            estimate: The signal that has the delay, as `(..., time)`. It may have more axes before time than were
                measured, such as channels, which then share their item's delay.
            reference: The clean signal, as `(..., time)`. Its time axis may differ from the estimate's.
            lengths: Each item's length in samples, or `(estimate_lengths, reference_lengths)`. By default each
                item keeps the samples that were shared when it was measured, so give this for longer signals.

        Returns:
            `(estimate, reference, lengths)`, ready for any metric. The signals are `(..., time)`, with the shorter of
            the two time axes. Each item starts with the samples that its signals share, and ends in zeros. `lengths`
            counts those samples, as `(...)`.
        """
        pair = as_whole_pair(estimate, reference, lengths)
        delay = _for_each_row(self.delay, pair)
        overlap = _for_each_row(self.overlap, pair)
        if lengths is None:  # Take the lengths that were measured, as far as the overlap tells them.
            whole_delay = _nearest(delay)
            estimate_lengths = overlap + whole_delay.clamp(min=0)
            reference_lengths = overlap - whole_delay.clamp(max=0)
            pair = WholePair(pair.estimate, pair.reference, estimate_lengths, reference_lengths, pair.shape)
        return shaped(shift(pair, delay), pair.shape)

    def poisoned(self, rows: Tensor) -> Tensor:
        """`rows`, which are shifted `(items, time)` signals, with NaN in the items that held NaN or inf."""
        return with_nan_where_failed(rows, self.correlation)

    def __str__(self) -> str:
        columns = [field.flatten().tolist() for field in (self.delay, self.milliseconds, self.correlation)]
        lines = [_describe(*item) for item in zip(*columns, strict=True)]
        if len(lines) == 1:
            return lines[0]
        return "\n".join(f"item {item_name(index, self.delay.shape)}: {line}" for index, line in enumerate(lines))


def of_best_channels(alignment: Alignment, source_axis: int) -> Alignment:
    """Give all channels of a source the alignment of the one that correlates best, so that they stay in step."""
    if source_axis == -2:
        return alignment
    shape = alignment.delay.shape
    channels = max(math.prod(shape[len(shape) + source_axis + 2 :]), 1)
    best = alignment.strength.reshape(-1, channels).nan_to_num(-1).argmax(-1, keepdim=True)

    def of_best(values: Tensor) -> Tensor:
        return values.reshape(-1, channels).gather(1, best).expand(-1, channels).reshape(shape)

    delay, correlation, overlap = of_best(alignment.delay), of_best(alignment.correlation), of_best(alignment.overlap)
    return Alignment(delay, correlation, overlap, alignment.sample_rate)


def shift(pair: WholePair, delay: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The rows' shared samples at `delay`, moved to the start and followed by zeros, and how many there are."""
    e, r = pair.estimate, pair.reference
    whole_delay = _nearest(delay)
    if delay.is_floating_point() and e.numel():
        fraction = (delay - whole_delay).unsqueeze(-1)
        offsets = torch.arange(-SHIFT_REACH, SHIFT_REACH + 1, device=e.device) - fraction
        taps = kaiser_sinc(offsets.to(pair.dtype), SHIFT_REACH + 1, _SHIFT_BETA)
        filtered = fir(e, pair.estimate_lengths, taps / taps.sum(-1, keepdim=True), -SHIFT_REACH, e.shape[-1])
        e = torch.where(fraction == 0, e, filtered)  # The FFT's rounding would fill in exact zeros.
    e_start, r_start = whole_delay.clamp(min=0), (-whole_delay).clamp(min=0)
    overlap = shared_samples(pair, whole_delay)
    size = min(e.shape[-1], r.shape[-1])
    is_shared = within(overlap, size)
    index = torch.arange(size, device=e.device)

    def from_start(signal: Tensor, start: Tensor) -> Tensor:
        positions = (index + start.unsqueeze(-1)).clamp(max=signal.shape[-1] - 1)
        return torch.where(is_shared, signal.gather(-1, positions), 0)

    return from_start(e, e_start), from_start(r, r_start), overlap


def with_nan_where_failed(rows: Tensor, correlation: Tensor) -> Tensor:
    """Make NaN of the shifted rows whose correlation is NaN, in case the shift has cut their NaN or inf off."""
    one_or_nan = correlation.reshape(-1, 1) * 0 + 1
    return rows * one_or_nan.to(rows.dtype)


def shared_samples(pair: WholePair, delay: Tensor) -> Tensor:
    """How many samples the rows share at a whole-sample delay."""
    e_lengths, r_lengths = pair.own_lengths()
    return torch.minimum(e_lengths - delay.clamp(min=0), r_lengths + delay.clamp(max=0)).clamp(min=0)


def shaped(rows: tuple[Tensor, Tensor, Tensor], shape: tuple[int, ...]) -> tuple[Tensor, Tensor, Tensor]:
    """The result of `shift` with the caller's leading axes."""
    e, r, overlap = rows
    return e.reshape(*shape, e.shape[-1]), r.reshape(*shape, r.shape[-1]), overlap.reshape(shape)


def _nearest(delay: Tensor) -> Tensor:
    return delay.round().long() if delay.is_floating_point() else delay


def _for_each_row(field: Tensor, pair: WholePair) -> Tensor:
    """A field of an `Alignment`, repeated over any further axes that the pair has, and flattened like its rows."""
    given = tuple(field.shape)
    if len(given) > len(pair.shape) or any(size != pair.shape[axis] and size != 1 for axis, size in enumerate(given)):
        raise InputError(f"This alignment is for items of shape {given}, but the signals have {pair.shape}.")
    with_all_axes = field.reshape(given + (1,) * (len(pair.shape) - len(given)))
    return with_all_axes.expand(pair.shape).flatten().to(pair.estimate.device)


def _describe(delay: float, milliseconds: float, correlation: float) -> str:
    if math.isnan(correlation):
        return "no delay found: a signal holds NaN or inf"
    samples = f"{abs(delay):.2f}" if isinstance(delay, float) else str(abs(delay))
    if float(samples) == 0:
        place = "already aligned"
    else:
        unit = "sample" if samples == "1" else "samples"
        verb = "lags" if delay > 0 else "leads"
        place = f"{verb} by {samples} {unit} ({abs(milliseconds):.1f} ms)"
    polarity = ", polarity inverted" if correlation < 0 else ""
    return f"{place}, correlation {abs(correlation):.3f}{polarity}"
