"""The search for the best match of estimates and references, behind `pit`, `PITLoss` and `permute=True`."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ..convention import (
    Batch,
    Lengths,
    Signal,
    as_lengths,
    as_rows,
    as_signals,
    broadcast_axes,
    cut_to_shorter,
    masked,
    result_dtype,
    shapes_of,
)
from ..errors import InputError
from ..kernels.interface import Match, Ratio
from ..kernels.opaque import opaque
from ..primitives.assignment import assign
from ..primitives.ratio import pair_costs, ratio
from ..scores import Scores
from ..sources import agreed_source_axis, with_sources_back
from .gain import TryingPairs

MAX_SOURCES = 20


class Criterion(NamedTuple):
    """A metric or loss as the matching needs it."""

    measure: Callable[..., Scores]  # Of the estimate, the reference and the lengths.
    maximize: bool
    ratio: Ratio | None = None  # Its fused form, which gets all pairs from one pass.
    pooled: bool = False
    unscored_is_best: bool = False  # True of EPS, which has no value for an estimate that mutes nothing.
    source_axis: int | None = None  # Where it has been told that the sources are.
    pools_channels: bool = False  # True of uSDR, which takes `(..., stems, channels, time)` and scores each stem.
    fits_gain: bool = False  # True of LSD and MCD, which warn of a pair that is too unlike.
    takes_index: bool = False  # Whether `measure` is also told which reference all the estimates are tried against.


@dataclass(eq=False)
class Mixtures:
    """Signals as rows that hold each mixture's sources one after another. Each channel is a mixture of its own."""

    e: Tensor
    r: Tensor
    lengths: Tensor | None  # Of the references.
    shape: tuple[int, ...]  # The leading axes but the sources', which end with the channels'.
    estimates: int
    references: int
    axis: int  # Where the caller has the sources.

    @property
    def channels(self) -> int:
        """How many consecutive mixtures are the channels of one, and so get one match."""
        _, channel_axes = _split_at_sources(self.shape, self.axis)
        return math.prod(channel_axes)

    def unflattened(self) -> tuple[Tensor, Tensor, Tensor | None]:
        """The signals as `(mixtures, sources, time)`, and the lengths."""
        count = math.prod(self.shape)
        time = self.r.shape[1]
        lengths = None if self.lengths is None else self.lengths.reshape(count, self.references)
        return self.e.reshape(count, self.estimates, time), self.r.reshape(count, self.references, time), lengths

    def in_callers_layout(self, e: Tensor, r: Tensor, lengths: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None]:
        """Undo `unflattened`."""
        e = e.reshape(*self.shape, *e.shape[1:]).movedim(-2, self.axis)
        r = r.reshape(*self.shape, *r.shape[1:]).movedim(-2, self.axis)
        if lengths is not None:
            lengths = lengths.reshape(*self.shape, self.references).movedim(-1, self.axis + 1)
        return e, r, lengths

    def chosen(self, match: Match) -> tuple[Tensor, Tensor, Tensor | None]:
        """Like `unflattened`, with the estimates matched. NaN in an estimate that is left over fails its mixture."""
        e, r, lengths = self.unflattened()
        nan_if_failed = torch.ones_like(match.failed, dtype=self.e.dtype).masked_fill(match.failed, math.nan)
        return masked(gathered(e, match.permutation), lengths) * nan_if_failed[:, None, None], r, lengths

    def shaped(self, scores: Scores, pooled: bool) -> Scores:
        """The scores of the pairs, or of the mixtures if `pooled`, in the caller's shape."""
        shape = self.shape if pooled else (*self.shape, self.references)
        scores = scores.shaped(shape, result_dtype(self.e, self.r))
        return scores if pooled else with_sources_back(scores, self.axis)

    def without_channels(self, field: Tensor) -> Tensor:
        """A field of a `Match`, once for all channels, in the caller's shape."""
        batch_axes, _ = _split_at_sources(self.shape, self.axis)
        of_first_channels = field[:: max(self.channels, 1)]
        return of_first_channels.reshape((*batch_axes, *field.shape[1:]))


def gathered(estimates: Tensor, permutation: Tensor) -> Tensor:
    """Of `(mixtures, estimates, time)`, those that `(mixtures, references)` indices choose."""
    each_mixture = torch.arange(estimates.shape[0], device=estimates.device).unsqueeze(-1)
    return estimates[each_mixture, permutation]


def leading_shapes(e: Tensor, r: Tensor, axis: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Each signal's axes before time, broadcast but for the sources."""
    if e.ndim < 2 or not 1 <= r.shape[axis] <= e.shape[axis] <= MAX_SOURCES:
        raise InputError(
            f"{shapes_of(e, r)} must be (..., sources, time), with at least as many estimates as references "
            f"and at most {MAX_SOURCES}."
        )
    if axis != -2:
        e, r = e.movedim(axis, -2), r.movedim(axis, -2)
    batch_axes, channel_axes = _split_at_sources(broadcast_axes(e, r, trailing=2), axis)
    return (*batch_axes, e.shape[-2], *channel_axes), (*batch_axes, r.shape[-2], *channel_axes)


def _split_at_sources(shape: tuple[int, ...], axis: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Split the axes other than sources and time into those before the sources, and the channels after them."""
    place = len(shape) + axis + 2  # `axis` counts from the end of a shape that has those two axes too.
    return shape[:place], shape[place:]


def arranged(estimate: Signal, reference: Signal, lengths: Lengths, *source_axes: int | None) -> Mixtures:
    """Check signals with sources, and lay them out for the matching. A wrapper and its loss each have an axis."""
    e, r = as_signals(estimate, reference)
    axis = agreed_source_axis(list(source_axes), e.ndim)
    _, reference_shape = leading_shapes(e, r, axis)
    row_lengths = as_lengths(lengths, reference_shape, max(e.shape[-1], r.shape[-1]), e.device)
    e, r = cut_to_shorter(e, r)
    if axis != -2:
        e, r = e.movedim(axis, -2), r.movedim(axis, -2)
        if row_lengths is not None:
            row_lengths = row_lengths.reshape(reference_shape).movedim(axis + 1, -1).flatten()
    shape = broadcast_axes(e, r, trailing=2)
    estimates, references = e.shape[-2], r.shape[-2]
    e, r = as_rows(e, (*shape, estimates)), as_rows(r, (*shape, references))
    return Mixtures(e, r, row_lengths, shape, estimates, references, axis)


def best_order(criterion: Criterion, mixtures: Mixtures) -> Match:
    """The best estimate for each reference, without gradients. Under a pooled criterion it is that of least error."""
    spec = Ratio("error") if criterion.pooled else criterion.ratio
    if spec is None:
        match, _ = _by_pairs(criterion, mixtures)
        return match
    sign = -spec.sign if criterion.maximize and not criterion.pooled else spec.sign
    cost = Ratio(spec.kind, spec.zero_mean, sign=sign, max_db=spec.max_db)
    costs, sums = pair_costs(mixtures.e, mixtures.r, mixtures.lengths, cost, mixtures.estimates, mixtures.references)
    return _cheapest(costs, mixtures, sums)


def best_scores(criterion: Criterion, mixtures: Mixtures) -> tuple[Scores, Tensor]:
    """The matched scores and the permutation. A fused ratio with a reduction gives the reduced loss as the value."""
    spec = criterion.ratio
    if spec is not None and not criterion.pooled:
        match = best_order(criterion, mixtures)
        scores = ratio(mixtures.e, mixtures.r, mixtures.lengths, spec, match)
        if spec.reduction not in ("mean", "sum"):
            scores = mixtures.shaped(scores, pooled=False)
        return scores, match.permutation

    if criterion.pools_channels:  # Stems are scored together, since they may take frames from each other.
        match = best_order(criterion, mixtures)
        return criterion.measure(*mixtures.in_callers_layout(*mixtures.chosen(match))), match.permutation

    needs_gradients = torch.is_grad_enabled() and (mixtures.e.requires_grad or mixtures.r.requires_grad)
    if criterion.pooled or criterion.fits_gain or needs_gradients:  # The chosen pairs alone are scored again.
        match = best_order(criterion, mixtures)
        scores = criterion.measure(*mixtures.chosen(match))
        return mixtures.shaped(scores, criterion.pooled), match.permutation

    match, pairs = _by_pairs(criterion, mixtures)
    chosen = match.permutation.unsqueeze(-1)
    failed = match.failed.unsqueeze(-1)
    value = pairs.value.gather(-1, chosen).squeeze(-1).masked_fill(failed, math.nan)
    skipped = pairs.skipped.gather(-1, chosen).squeeze(-1) & ~failed
    return mixtures.shaped(Scores(value, skipped), pooled=False), match.permutation


def least_loss(spec: Ratio, mixtures: Mixtures) -> Tensor:
    """A fused ratio's mean or sum in the best order."""
    options = (spec, mixtures.estimates, mixtures.references, mixtures.channels)
    batch = Batch(mixtures.e, mixtures.r, mixtures.lengths, shape=())
    return opaque(_least_loss, "functional.search:_least_loss", batch, *options, light=1).value.reshape(())


def _least_loss(batch: Batch, spec: tuple, estimates: int, references: int, channels: int) -> Scores:
    """`least_loss` in the form that `opaque` takes. Its one value is the reduced loss."""
    shape = (batch.reference.shape[0] // (references * max(channels, 1)), channels)
    mixtures = Mixtures(batch.estimate, batch.reference, batch.lengths, shape, estimates, references, axis=-3)
    # The measure of a criterion with a fused ratio is never called.
    criterion = Criterion(ratio, maximize=False, ratio=Ratio(*spec))  # type: ignore[arg-type]
    scores, _ = best_scores(criterion, mixtures)
    return scores


def _by_pairs(criterion: Criterion, mixtures: Mixtures) -> tuple[Match, Scores]:
    """The best match, and the scores of all pairs as `(mixtures, references, estimates)`."""
    e, r, lengths = mixtures.unflattened()
    by_reference = []
    with torch.no_grad(), TryingPairs():
        for index in range(mixtures.references):
            reference = r[:, index : index + 1].expand_as(e)
            reference_lengths = None if lengths is None else lengths[:, index]
            if criterion.pools_channels:
                by_reference.append(
                    _with_channels_pooled(criterion, e, reference, reference_lengths, mixtures.channels)
                )
            elif criterion.takes_index:
                by_reference.append(criterion.measure(e, reference, reference_lengths, index))
            else:
                by_reference.append(criterion.measure(e, reference, reference_lengths))
    value = torch.stack([scores.value for scores in by_reference], 1)
    skipped = torch.stack([scores.skipped for scores in by_reference], 1)
    return _cheapest(_costs(criterion, value, skipped), mixtures), Scores(value, skipped)


def _with_channels_pooled(criterion: Criterion, e: Tensor, r: Tensor, lengths: Tensor | None, channels: int) -> Scores:
    """Score each estimate as a track of one stem. Every channel of `(mixtures, estimates)` gets its stem's score."""
    tracks = e.shape[0] // max(channels, 1)
    e, r = (x.unflatten(0, (tracks, channels)).transpose(1, 2).unsqueeze(2) for x in (e, r))
    if lengths is not None:
        lengths = lengths.reshape(tracks, 1, 1, channels)
    value, skipped = criterion.measure(e, r, lengths)
    return Scores(value[..., 0].repeat_interleave(channels, 0), skipped[..., 0].repeat_interleave(channels, 0))


def _cheapest(costs: Tensor, mixtures: Mixtures, sums: Tensor | None = None) -> Match:
    """The match of least cost. The channels of a mixture add up their costs, and all get the same match."""
    channels = mixtures.channels
    if channels <= 1:
        order, failed = assign(costs)
    else:
        order, failed = assign(costs.unflatten(0, (-1, channels)).sum(1))
        order, failed = order.repeat_interleave(channels, 0), failed.repeat_interleave(channels)
    return Match(order, failed, mixtures.estimates, sums)


def _costs(criterion: Criterion, value: Tensor, skipped: Tensor) -> Tensor:
    """The scores of `(mixtures, references, estimates)` as finite costs, or NaN where a pair has failed.

    A reference that cannot be scored costs nothing, while an estimate that cannot is its last choice.
    """
    cost = (-value if criterion.maximize else value).to(result_dtype(value, value))
    cost = cost.masked_fill(skipped, -math.inf if criterion.unscored_is_best else math.inf)
    cost = cost.masked_fill(skipped.all(-1, keepdim=True), 0)
    # Infinity has to outweigh the other pairs, yet not round them away in a sum.
    finite_cost = cost.nan_to_num(nan=0, posinf=0, neginf=0)
    bound = 2 * finite_cost.abs().amax(-1, keepdim=True).sum(-2, keepdim=True) + 1
    return cost.clamp(-bound, bound)
