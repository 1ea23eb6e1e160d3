"""`permute=True`: putting the estimated sources in the order of their references."""

import functools
import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..convention import PairLengths, TimeIsLast, as_lengths, is_length_pair, lengths_or_full, masked
from ..functional.delay import find_delay
from ..functional.permutation import criterion_of, reorder
from ..functional.ratios import si_sdr
from ..functional.search import Criterion, Mixtures, arranged, best_order, leading_shapes
from ..primitives.moments import above_rounding, totals
from ..primitives.numerics import share_in_decibels
from ..scores import Scores
from .aligning import required_rate


def match_sources(
    estimate: Tensor,
    reference: Tensor,
    lengths: PairLengths,
    source_axis: int,
    *,
    align: bool,
    max_delay: float | None,
    sample_rate: int | None,
) -> tuple[Tensor, PairLengths, Tensor]:
    """Match each reference with an estimate by SI-SDR. Gives the reordered estimate, its lengths and the permutation.

    If any source of a clip holds NaN or inf, even an estimate that is left over, its match is undecided. All its
    estimates are then made to fail.
    """
    estimate_shape, reference_shape = leading_shapes(estimate, reference, source_axis)
    estimate = estimate.expand(*estimate_shape, -1)
    estimate_time, reference_time = estimate.shape[-1], reference.shape[-1]

    estimate_lengths = reference_lengths = None
    if is_length_pair(lengths, reference_shape):
        estimate_lengths = _for_each_row(lengths[0], estimate_shape, estimate_time, estimate.device)
        reference_lengths = _for_each_row(lengths[1], reference_shape, reference_time, estimate.device)
    elif lengths is not None:  # These belong to the references, whichever estimate each of them gets.
        reference_lengths = _for_each_row(lengths, reference_shape, max(estimate_time, reference_time), estimate.device)

    if align:  # SI-SDR cannot recognise a source that is still delayed, so each pair is compared at its best delay.
        criterion = Criterion(
            functools.partial(_si_sdr_at_best_delay, required_rate(sample_rate), max_delay), maximize=True
        )
        time = max(estimate_time, reference_time)
    else:
        criterion = criterion_of(si_sdr, None, {})
        time = min(estimate_time, reference_time)

    # The search needs one time axis, and one length for each reference.
    candidates, targets, compared_lengths = estimate.detach(), reference.detach(), reference_lengths
    if estimate_lengths is not None and reference_lengths is not None:
        candidates = masked(candidates, estimate_lengths)
        targets = masked(targets, reference_lengths)
        longest_estimate = estimate_lengths.amax(source_axis + 1, keepdim=True)
        combine = torch.maximum if align else torch.minimum
        compared_lengths = combine(reference_lengths, longest_estimate)
    if compared_lengths is not None:
        compared_lengths = compared_lengths.clamp(max=time)
    with TimeIsLast():
        mixtures = arranged(_resized(candidates, time), _resized(targets, time), compared_lengths, source_axis)
        match = best_order(criterion, mixtures)
    permutation = mixtures.without_channels(match.permutation)
    if mixtures.estimates > 2 or mixtures.estimates > mixtures.references:  # Otherwise no choice is left.
        permutation = _with_quietest_for_silence(permutation, mixtures)
    undecided = mixtures.without_channels(match.failed)

    reordered = reorder(estimate, permutation, source_axis=source_axis)
    # One NaN makes an item fail, so write it into the first sample. That is safe, as `reorder` has made a copy.
    first_samples = reordered[..., :1]
    first_samples.masked_fill_(undecided.reshape((*undecided.shape, *[1] * -source_axis)), math.nan)
    if estimate_lengths is not None:
        estimate_lengths = reorder(estimate_lengths.unsqueeze(-1), permutation, source_axis=source_axis).squeeze(-1)
        lengths = (estimate_lengths, reference_lengths)
    return reordered, lengths, permutation


def _with_quietest_for_silence(permutation: Tensor, mixtures: Mixtures) -> Tensor:
    """SI-SDR has no preference for a silent reference. It gets the quietest estimate that no other reference has."""
    e, r, lengths = mixtures.unflattened()
    channels = max(mixtures.channels, 1)
    estimate_lengths = None if lengths is None else lengths.amax(-1).repeat_interleave(mixtures.estimates)
    energies = totals(mixtures.e, mixtures.e, estimate_lengths).ee.reshape(-1, channels, e.shape[1]).sum(1)
    sums = totals(mixtures.r, mixtures.r, mixtures.lengths)
    samples = lengths_or_full(mixtures.r, mixtures.lengths).clamp(min=1)
    without_mean = above_rounding(sums.rr - sums.r.square() / samples, sums.rr)
    silent = (without_mean == 0).reshape(-1, channels, r.shape[1]).all(1)

    chosen = permutation.reshape(silent.shape)
    taken = torch.zeros_like(energies, dtype=torch.bool).scatter(1, chosen, ~silent)
    quietest_first = energies.nan_to_num(0).masked_fill(taken, math.inf).argsort(dim=1, stable=True)
    turn = (silent.cumsum(1) - 1).clamp(min=0)
    return torch.where(silent, quietest_first.gather(1, turn), chosen).reshape(permutation.shape)


def _for_each_row(lengths: Any, shape: tuple[int, ...], time: int, device: torch.device) -> Tensor | None:
    """Lengths as a tensor of this shape. None stands for the whole time axis."""
    flat = as_lengths(time if lengths is None else lengths, shape, time, device)
    return None if flat is None else flat.reshape(shape)


def _resized(signal: Tensor, time: int) -> Tensor:
    """The signal cut, or padded with zeros, to so many samples."""
    return signal if signal.shape[-1] == time else pad(signal, (0, time - signal.shape[-1]))


def _si_sdr_at_best_delay(
    sample_rate: int, max_delay: float | None, estimates: Tensor, reference: Tensor, lengths: Tensor | None
) -> Scores:
    """Score `(clips, estimates, time)` against one reference for each clip, which comes repeated to that shape."""
    alignment = find_delay(estimates, reference, sample_rate, max_seconds=max_delay, lengths=lengths)
    explained = alignment.correlation.square()  # The share of an estimate's energy that its reference explains.
    silent = totals(reference[:, 0], reference[:, 0], lengths).rr == 0
    return Scores(share_in_decibels(explained, 1 - explained), silent.unsqueeze(-1) & ~explained.isnan())
