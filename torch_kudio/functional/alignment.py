"""A measured delay, and the shift that takes it out."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ..convention import PairLengths, Signal, WholePair, as_whole_pair, within
from ..errors import InputError, item_name
from ..primitives.correlation import fir
from ..primitives.numerics import kaiser_sinc

SHIFT_REACH = 1024  # Taps on either side of a fractional shift: enough for signals that reach the Nyquist frequency.


@dataclass(frozen=True, eq=False)
class Alignment:
    """Where each estimate lies against its reference. The tensors have the signals' leading shape."""

    delay: Tensor  # In samples, positive when the estimate lags; int64 unless fractional.
    correlation: Tensor  # Normalised, over the shared samples; NaN for an item that holds NaN or inf.
    overlap: Tensor  # The number of shared samples.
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
        """How alike the signals are, whatever their polarity."""
        return self.correlation.abs()

    @property
    def inverted(self) -> Tensor:
        """Whether the estimate has the opposite polarity. It is reported, never corrected."""
        return self.correlation < 0

    def confident(self, minimum: float = 0.5) -> Tensor:
        """Whether the signals are alike enough to be the same recording."""
        return self.strength >= minimum

    def apply(
        self, estimate: Signal, reference: Signal, *, lengths: PairLengths = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """`(estimate, reference, lengths)` with the delay taken out, ready for any metric and differentiable.

        Each item keeps the samples that were shared when it was measured. To shift other, longer signals by the same
        delay, give their `lengths`.
        """
        pair = as_whole_pair(estimate, reference, lengths)
        delay, overlap = (_per_item(field, pair) for field in (self.delay, self.overlap))
        if lengths is None:  # The lengths that were measured, as far as the overlap tells them.
            whole = _nearest(delay)
            ends = (overlap + whole.clamp(min=0), overlap - whole.clamp(max=0))
            pair = WholePair(pair.estimate, pair.reference, *ends, pair.shape)
        return shaped(shift(pair, delay), pair.shape)

    def poisoned(self, rows: Tensor) -> Tensor:
        """Shifted rows with NaN in the items that held one, though it lay in the part that is cut off."""
        return rows * (self.correlation.reshape(-1, 1) * 0 + 1).to(rows.dtype)

    def __str__(self) -> str:
        fields = (self.delay, self.milliseconds, self.correlation)
        lines = [_describe(*item) for item in zip(*(field.flatten().tolist() for field in fields), strict=True)]
        if len(lines) == 1:
            return lines[0]
        return "\n".join(f"item {item_name(index, self.delay.shape)}: {line}" for index, line in enumerate(lines))


def shift(pair: WholePair, delay: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The rows' shared samples at `delay`, moved to the start and followed by zeros, and how many there are."""
    e, r, whole = pair.estimate, pair.reference, _nearest(delay)
    if delay.is_floating_point() and e.numel():
        fraction = (delay - whole).unsqueeze(-1)
        offsets = torch.arange(-SHIFT_REACH, SHIFT_REACH + 1, device=e.device) - fraction
        taps = kaiser_sinc(offsets.to(pair.dtype), SHIFT_REACH + 1, 6.0)
        filtered = fir(e, pair.estimate_lengths, taps / taps.sum(-1, keepdim=True), -SHIFT_REACH, e.shape[-1])
        e = torch.where(fraction == 0, e, filtered)  # The FFT's rounding would fill in exact zeros.
    e_start, r_start = whole.clamp(min=0), (-whole).clamp(min=0)
    overlap = shared_samples(pair, whole)
    size = min(e.shape[-1], r.shape[-1])
    live, index = within(overlap, size), torch.arange(size, device=e.device)

    def moved(signal: Tensor, start: Tensor) -> Tensor:
        return torch.where(live, signal.gather(-1, (index + start.unsqueeze(-1)).clamp(max=signal.shape[-1] - 1)), 0)

    return moved(e, e_start), moved(r, r_start), overlap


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


def _per_item(field: Tensor, pair: WholePair) -> Tensor:
    given = tuple(field.shape)
    if len(given) > len(pair.shape) or any(m != pair.shape[axis] and m != 1 for axis, m in enumerate(given)):
        raise InputError(f"This alignment is for items of shape {given}, but the signals have {pair.shape}.")
    return (
        field.reshape(given + (1,) * (len(pair.shape) - len(given)))
        .expand(pair.shape)
        .flatten()
        .to(pair.estimate.device)
    )


def _describe(delay: float, milliseconds: float, correlation: float) -> str:
    if math.isnan(correlation):
        return "no delay found: a signal holds NaN or inf"
    samples = f"{abs(delay):.2f}" if isinstance(delay, float) else str(abs(delay))
    if float(samples) == 0:
        place = "already aligned"
    else:
        unit = "sample" if samples == "1" else "samples"
        place = f"{'lags' if delay > 0 else 'leads'} by {samples} {unit} ({abs(milliseconds):.1f} ms)"
    return f"{place}, correlation {abs(correlation):.3f}{', polarity inverted' if correlation < 0 else ''}"
