"""Delay search by cross-correlation."""

from __future__ import annotations

import math
import numbers
from typing import Literal

import torch
from torch import Tensor

from .. import kernels
from ..convention import (
    PairLengths,
    Signal,
    WholePair,
    as_sample_rate,
    as_whole_pair,
    masked,
)
from ..errors import InputError, item_name
from ..primitives.correlation import Lags, correlate, correlate_centred
from ..primitives.moments import totals
from ..primitives.numerics import divide, kaiser_sinc, widest
from ..primitives.peaks import centred, overlap_correlation, strongest_lag
from ..sources import as_source_axis
from .alignment import Alignment, of_best_channels, shaped, shared_samples, shift, with_nan_where_failed

MIN_CORRELATION = 0.5  # Signals that correlate less are not taken for the same recording.
MIN_OVERLAP = 256  # Fewer shared samples correlate by chance.
PEAK_REACH = 64  # A fractional peak is interpolated from so many lags on either side.
PEAK_STEPS = 32  # It is interpolated at so many points per sample.
_PEAK_BETA = 12.0  # The shape of that interpolation's Kaiser window.
_MOST_ITEMS_NAMED = 10  # An error only counts the items after these.


def find_delay(
    estimate: Signal,
    reference: Signal,
    sample_rate: int,
    *,
    max_seconds: float | None = None,
    fractional: bool = False,
    lengths: PairLengths = None,
) -> Alignment:
    """Measure each estimate's delay: the lag of its largest absolute cross-correlation with the reference.

    The means are removed first. Lags at which the signals share fewer than 256 samples are not searched, unless a
    signal is shorter than that.

    Args:
        estimate: The signal to score, as `(..., time)`.
        reference: The clean signal, as `(..., time)`. Its time axis may differ from the estimate's.
        sample_rate: In Hz.
        max_seconds: The largest delay to search for, in either direction. A small one saves time and memory. None
            searches all.
        fractional: Also find the part of the delay that is less than a sample.
        lengths: For a padded batch, each item's length in samples, such as `(batch,)` integers. If the two signals
            have different lengths, give `(estimate_lengths, reference_lengths)`.

    Returns:
        An `Alignment`, whose tensors are `(...)`. Unrelated signals get a delay too, so check its `confident()`. A
        silent signal has a delay of 0.

    Example:
        >>> import torch
        >>> import torch_kudio as tk
        >>> sentence = tk.samples.speech()[0]
        >>> late = torch.cat([torch.zeros(128), sentence])
        >>> alignment = tk.find_delay(late, sentence, 16000)
        >>> alignment.delay
        tensor(128)
        >>> print(alignment)
        lags by 128 samples (8.0 ms), correlation 1.000
    """
    return search(as_whole_pair(estimate, reference, lengths), as_sample_rate(sample_rate), max_seconds, fractional)


def align(
    estimate: Signal,
    reference: Signal,
    sample_rate: int,
    *,
    max_seconds: float | None = None,
    fractional: bool = False,
    min_correlation: float = MIN_CORRELATION,
    on_mismatch: Literal["raise", "keep"] = "raise",
    lengths: PairLengths = None,
    source_axis: int | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Remove each item's delay, as `find_delay` measures it. Gradients flow through the shift.

    An inverted polarity is not corrected.

    Args:
        estimate: The signal to score, as `(..., time)`.
        reference: The clean signal, as `(..., time)`. Its time axis may differ from the estimate's.
        sample_rate: In Hz.
        max_seconds: The largest delay to search for, in either direction. A small one saves time and memory. None
            searches all.
        fractional: Also remove the part of the delay that is less than a sample, by interpolation.
        min_correlation: An item whose absolute correlation is below this is a mismatch.
        on_mismatch: "raise" refuses a mismatch with an `InputError`. "keep" leaves that item unshifted, and does not
            wait for a GPU.
        lengths: For a padded batch, each item's length in samples, such as `(batch,)` integers. If the two signals
            have different lengths, give `(estimate_lengths, reference_lengths)`.
        source_axis: -3 for `(..., sources, channels, time)`. The channels of a source then share one delay.

    Returns:
        `(estimate, reference, lengths)`, ready for any metric. The signals are `(..., time)`, with the shorter of the
        two time axes. Each item starts with the samples that its signals share, and ends in zeros. `lengths` counts
        those samples, as `(...)`.

    Example:
        >>> import torch
        >>> import torch_kudio as tk
        >>> sentence = tk.samples.speech()[0]
        >>> late = torch.cat([torch.zeros(128), sentence])
        >>> estimate, reference, lengths = tk.align(1.1 * late, sentence, 16000)
        >>> tk.snr(estimate, reference, lengths=lengths).round()
        tensor(20.)
    """
    if on_mismatch not in ("raise", "keep"):
        raise InputError(f'on_mismatch must be "raise" or "keep", not {on_mismatch!r}.')
    if not isinstance(min_correlation, (int, float, numbers.Real)) or not min_correlation >= 0:
        raise InputError(f"min_correlation must be a number from 0 on, not {min_correlation!r}.")
    pair = as_whole_pair(estimate, reference, lengths)
    axis = as_source_axis(source_axis, len(pair.shape) + 1)
    of_each_channel = search(pair, as_sample_rate(sample_rate), max_seconds, fractional)
    found = of_best_channels(of_each_channel, axis)
    related = found.confident(min_correlation).flatten()
    if on_mismatch == "raise" and not related.all():
        raise _mismatch(found, (~related).nonzero().flatten().tolist(), min_correlation)
    e, r, overlap = shift(pair, torch.where(related, found.delay.flatten(), 0))
    e = masked(with_nan_where_failed(e, of_each_channel.correlation), overlap)
    return shaped((e, r, overlap), pair.shape)


def search(pair: WholePair, sample_rate: int, max_seconds: float | None, fractional: bool = False) -> Alignment:
    """`find_delay` of a checked pair."""
    limit = _limit(max_seconds, sample_rate, max(pair.estimate.shape[-1], pair.reference.shape[-1]))
    e_lengths, r_lengths = pair.own_lengths()
    e, r = pair.estimate, pair.reference
    margin = PEAK_REACH if fractional else 0
    first = -_reach(limit, r.shape[-1]) - margin
    last = _reach(limit, e.shape[-1]) + margin
    lags = Lags(first, last - first + 1, pair.dtype)
    if pair.dtype == torch.float32 and not fractional and kernels.find("peaks.overlap_sums", e, r):  # On the CPU.
        means = _means(pair, e_lengths, r_lengths)
        products = correlate_centred(r, e, r_lengths, e_lengths, means, lags)
        witness = means.sum(0)
    else:
        means = None
        e, r = _without_mean(e, e_lengths, pair.dtype), _without_mean(r, r_lengths, pair.dtype)
        products = correlate(r, e, None, lags)[0]
        witness = products[:, -first]
    least_overlap = torch.minimum(e_lengths, r_lengths).clamp(max=MIN_OVERLAP)
    lowest = (least_overlap - r_lengths).clamp(min=first + margin)
    highest = (e_lengths - least_overlap).clamp(max=last - margin)
    delay = strongest_lag(products, first, lowest, highest)

    if fractional:
        delay = (delay + _peak_offset(products, delay - first)).clamp(-limit, limit)
        e, r, overlap = shift(WholePair(e, r, e_lengths, r_lengths, pair.shape), delay)
        sums = totals(e, r, None)
        correlation = divide(sums.er, sums.ee.sqrt() * sums.rr.sqrt())
    else:
        overlap = shared_samples(pair, delay)
        correlation = overlap_correlation(e, r, delay, overlap, means)
    correlation = correlation.clamp(-1, 1).to(pair.dtype) + 0 * witness  # An item with NaN or inf gets NaN.
    shape = pair.shape
    return Alignment(delay.reshape(shape), correlation.reshape(shape), overlap.reshape(shape), sample_rate)


def _means(pair: WholePair, e_lengths: Tensor, r_lengths: Tensor) -> Tensor:
    """The means of the references and those of the estimates, as `(2, items)` in float32."""
    e, r = pair.estimate, pair.reference
    if e.shape == r.shape and pair.estimate_lengths is pair.reference_lengths:
        sums = totals(r, e, e_lengths)[:2]
    else:
        sums = totals(r, r, r_lengths).e, totals(e, e, e_lengths).e
    return (torch.stack(sums) / torch.stack([r_lengths, e_lengths]).clamp(min=1)).float()


def _without_mean(signal: Tensor, lengths: Tensor, dtype: torch.dtype) -> Tensor:
    """The signal less its mean.

    A mean that is no wider than the samples is rounded, and what it leaves of a constant would correlate. So in that
    case the mean is removed twice.
    """
    once = centred(signal, lengths, dtype)
    return centred(once, lengths, dtype) if dtype == widest(signal) else once


def _peak_offset(products: Tensor, peak: Tensor) -> Tensor:
    """How far the band-limited peak lies from the sampled one, within a sample either way."""
    near = torch.arange(-PEAK_REACH, PEAK_REACH + 1, device=products.device)
    points = torch.arange(-PEAK_STEPS, PEAK_STEPS + 1, device=products.device).to(products.dtype) / PEAK_STEPS
    taps = kaiser_sinc(points.unsqueeze(-1) - near, PEAK_REACH, _PEAK_BETA)
    around = products.gather(-1, peak.unsqueeze(-1) + near)
    centre = products.gather(-1, peak.unsqueeze(-1))
    # Relative to the centre, a broad peak keeps its curvature in float32.
    curve = (divide(around - centre, centre).unsqueeze(-2) * taps).sum(-1).nan_to_num()
    best = curve[:, 1:-1].argmax(-1, keepdim=True)
    # A parabola through the best point and its two neighbours places the peak between the points.
    left, top, right = (curve.gather(-1, best + step).squeeze(-1) for step in range(3))
    offset = best.squeeze(-1) + 1 - PEAK_STEPS + divide(right - left, 4 * top - 2 * (left + right)).clamp(-1, 1)
    return torch.where(centre.squeeze(-1).abs() > 0, offset / PEAK_STEPS, 0)


def _limit(max_seconds: float | None, sample_rate: int, time: int) -> int:
    """The largest delay to search for, in samples."""
    if max_seconds is None or max_seconds == math.inf:
        return time
    if not isinstance(max_seconds, (int, float, numbers.Real)) or not max_seconds >= 0:
        raise InputError(f"max_seconds must be None or a number of seconds from 0 on, not {max_seconds!r}.")
    return _reach(round(max_seconds * sample_rate), time + 1)


def _reach(limit: int, time: int) -> int:
    """The limit, or the last lag inside a signal. Under torch.compile, `min` would make every FFT size symbolic."""
    if limit < time:
        return limit
    return time - 1 if time > 0 else 0


def _mismatch(found: Alignment, items: list[int], minimum: float) -> InputError:
    strengths = found.strength.flatten().tolist()
    descriptions = []
    for item in items[:_MOST_ITEMS_NAMED]:
        note = "holds NaN or inf" if math.isnan(strengths[item]) else f"{strengths[item]:.3f}"
        descriptions.append(f"item {item_name(item, found.delay.shape)} ({note})")
    named = ", ".join(descriptions)
    if len(items) > _MOST_ITEMS_NAMED:
        named += f" and {len(items) - _MOST_ITEMS_NAMED} more"
    return InputError(
        f"These signals do not look like the same recording, as their correlation is below {minimum}: {named}. "
        'Check the pairing and max_seconds, lower min_correlation, or pass on_mismatch="keep" to leave them unshifted.'
    )
