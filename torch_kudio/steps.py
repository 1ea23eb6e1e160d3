"""Lining an estimate up with its reference before it is scored: which source is which, and how late it comes."""

import functools
import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from .convention import Batch, TimeIsLast, WholePair, masked
from .functional import permutation
from .functional.alignment import shift
from .functional.delay import MIN_CORRELATION, find_delay, search
from .functional.ratios import si_sdr
from .primitives.moments import totals
from .primitives.numerics import share_in_decibels
from .scores import Scores

_EXPLAINED = 0.05  # Of a reference: what a delay may take from it without a remark.


class Steps(NamedTuple):
    """What is done to the signals before they are measured; see `score`."""

    align: bool = False
    max_delay: float | None = None
    permute: bool = False
    source_axis: int | None = None
    stems: bool = False


class Delays(NamedTuple):
    """What `aligned` has found, in the signals' leading shape."""

    delay: Tensor  # Zero where it is not clear.
    correlation: Tensor
    clear: Tensor


def matched(
    e: Tensor, r: Tensor, e_lengths: Tensor | None, r_lengths: Tensor | None, axis: int, steps: Steps, sample_rate: int
) -> tuple[Tensor, Tensor | None, Tensor]:
    """The estimates and their lengths in the order of the references that they match best by SI-SDR, and that order.

    The lengths have the signals' leading shapes. Where NaN or inf leaves the match undecided, even from an estimate
    that is left over, all of them are made to fail.
    """
    sources, targets = e.detach(), r.detach()
    criterion, time = permutation.criterion_of(si_sdr, None, {}), min(e.shape[-1], r.shape[-1])
    if steps.align:  # SI-SDR cannot recognise a source that is still delayed.
        criterion = permutation.Criterion(functools.partial(_after_delay, sample_rate, steps.max_delay), maximize=True)
        time = max(e.shape[-1], r.shape[-1])
    if e_lengths is not None and r_lengths is not None:
        sources, targets = masked(sources, e_lengths), masked(targets, r_lengths)
        r_lengths = (torch.maximum if steps.align else torch.minimum)(r_lengths, e_lengths.amax(axis + 1, keepdim=True))
    sources, targets = (x if x.shape[-1] == time else pad(x, (0, time - x.shape[-1])) for x in (sources, targets))
    with TimeIsLast():
        mixtures = permutation.arranged(
            sources, targets, r_lengths if r_lengths is None else r_lengths.clamp(max=time), axis
        )
        order, failed = map(mixtures.without_channels, permutation.best_order(criterion, mixtures)[:2])
    chosen = permutation.reorder(e, order, source_axis=axis)  # A copy.
    chosen[..., :1].masked_fill_(failed.reshape((*failed.shape, *(1,) * -axis)), math.nan)
    if e_lengths is not None:
        e_lengths = permutation.reorder(e_lengths.unsqueeze(-1), order, source_axis=axis).squeeze(-1)
    return chosen, e_lengths, order


def aligned(pair: WholePair, axis: int, sample_rate: int, max_delay: float | None) -> tuple[WholePair, Batch, Delays]:
    """A pair without each source's delay, which is that of its clearest channel, so that they stay in step.

    A source stays as it is unless it correlates with at least half of its reference. The batch holds what the signals
    share. The whole pair has all of the reference, so that what the estimate lacks still counts.
    """
    found, channels = search(pair, sample_rate, max_delay), max(math.prod(pair.shape[len(pair.shape) + axis + 2 :]), 1)
    best = found.strength.reshape(-1, channels).nan_to_num(-1).argmax(-1, keepdim=True)
    delay, correlation, overlap = (
        field.reshape(-1, channels).gather(1, best).expand(-1, channels).flatten()
        for field in (found.delay, found.correlation, found.overlap)
    )
    clear = (correlation.abs() >= MIN_CORRELATION) & (2 * overlap >= pair.own_lengths()[1])
    delay = torch.where(clear, delay, 0)
    e, r, shared = shift(pair, delay)
    whole, _, own = shift(pair, delay.clamp(min=0))
    return (
        WholePair(found.poisoned(whole), pair.reference, own, pair.reference_lengths, pair.shape),
        Batch(found.poisoned(e), r, shared, pair.shape),
        Delays(*(field.reshape(pair.shape) for field in (delay, correlation, clear))),
    )


def in_step(pair: WholePair, axis: int, delays: Delays) -> Batch:
    """The aligned pair for measures that take sources together, whose references must keep one time axis.

    So all sources of a mixture lose the start that its earliest estimate lacks.
    """
    delay, rows = delays.delay.flatten(), max(math.prod(pair.shape[len(pair.shape) + axis + 1 :]), 1)
    start = (-delay).clamp(min=0).reshape(-1, rows).amax(1).repeat_interleave(rows)
    r, _, own = shift(
        WholePair(pair.reference, pair.reference, pair.reference_lengths, pair.reference_lengths, pair.shape), start
    )
    e, r, shared = shift(WholePair(pair.estimate, r, pair.estimate_lengths, own, pair.shape), delay + start)
    return Batch(_poisoned(e, delays), r, shared, pair.shape)


def padded(pair: WholePair, delays: Delays) -> Batch:
    """The aligned estimates of stems, with zeros for whatever they lack of their whole references."""
    e, r = pad(pair.estimate, (0, 1)), pair.reference
    places, rows = (
        torch.arange(r.shape[-1], device=r.device),
        zip(e, delays.delay.flatten(), pair.own_lengths()[0], strict=True),
    )
    shifted = [
        row[torch.where((places + delay >= 0) & (places + delay < length), places + delay, -1)]
        for row, delay, length in rows
    ]
    whole = torch.stack(shifted) if shifted else e.new_zeros(r.shape)
    return Batch(_poisoned(whole, delays), r, pair.reference_lengths, pair.shape)


def uneven(pair: WholePair, delays: Delays | None) -> Tensor:
    """Where the signals differ in length by more than a small delay explains. Converting a rate may add a sample."""
    e, r = pair.own_lengths()
    delay = torch.zeros_like(e) if delays is None else delays.delay.flatten()
    missing = r - torch.minimum(e - delay.clamp(min=0), r + delay.clamp(max=0))
    return (((e - delay - r).abs() > delay.abs() + 1) | (missing > _EXPLAINED * r + 1)).reshape(pair.shape)


def _poisoned(rows: Tensor, delays: Delays) -> Tensor:
    return rows * (0 * delays.correlation.reshape(-1, 1) + 1).to(rows.dtype)


def _after_delay(sample_rate: int, max_delay: float | None, e: Tensor, r: Tensor, lengths: Tensor | None) -> Scores:
    """The SI-SDR of each estimate of a mixture against one reference, at its best delay."""
    share = find_delay(e, r, sample_rate, max_seconds=max_delay, lengths=lengths).correlation.square()
    silent = totals(r[:, 0], r[:, 0], lengths).rr == 0
    return Scores(share_in_decibels(share, 1 - share), silent.unsqueeze(-1) & ~share.isnan())
