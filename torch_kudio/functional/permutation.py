"""Permutation-invariant scoring: match estimates to references, then score the matched pairs."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..catalog.selection import built_in_entries
from ..catalog.signatures import is_function
from ..convention import (
    Batch,
    Lengths,
    Signal,
    as_lengths,
    as_rows,
    as_signals,
    as_source_axis,
    broadcast_axes,
    cut_to_shorter,
    masked,
    result_dtype,
    shapes_of,
    shared_tensor,
)
from ..custom import CustomMetric
from ..errors import InputError
from ..formulas import has_formula, scores_of
from ..kernels.interface import Match, Ratio
from ..kernels.opaque import opaque
from ..primitives.assignment import assign
from ..primitives.ratio import pair_costs, ratio
from ..scores import Scores
from .ratios import fused_form

MAX_SOURCES = 20

_ONE_DIRECTION = "SA-SDR and its loss are always matched for the least error: leave maximize out."


class PITResult(NamedTuple):
    """The matched pairs' scores, and the estimate chosen for each reference, both `(..., references)`."""

    scores: Tensor
    permutation: Tensor


class Criterion(NamedTuple):
    """A metric or loss as the matching needs it."""

    measure: Callable[[Tensor, Tensor, Tensor | None], Scores]
    maximize: bool
    ratio: Ratio | None = None  # Its fused form, which gets all pairs from one pass.
    pooled: bool = False
    unscored_is_best: bool = False  # True of EPS, which has no value for an estimate that mutes nothing.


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
        return math.prod(self.shape[len(self.shape) + self.axis + 2 :])

    def unflattened(self) -> tuple[Tensor, Tensor, Tensor | None]:
        """The signals as `(mixtures, sources, time)`, and the lengths."""
        count, time = math.prod(self.shape), self.r.shape[1]
        each = None if self.lengths is None else self.lengths.reshape(count, self.references)
        return self.e.reshape(count, self.estimates, time), self.r.reshape(count, self.references, time), each

    def chosen(self, match: Match) -> tuple[Tensor, Tensor, Tensor | None]:
        """The same, of the matched pairs. A NaN in an estimate that was left over fails its mixture too."""
        sources, targets, each = self.unflattened()
        poison = torch.ones_like(match.failed, dtype=self.e.dtype).masked_fill(match.failed, math.nan)[:, None, None]
        return masked(reorder(sources, match.permutation), each) * poison, targets, each

    def shaped(self, scores: Scores, pooled: bool) -> Scores:
        """The scores of the pairs, or of the mixtures if `pooled`, in the caller's shape."""
        value, skipped = scores.shaped(
            self.shape if pooled else (*self.shape, self.references), result_dtype(self.e, self.r)
        )
        if pooled or self.axis == -2:
            return Scores(value, skipped)
        return Scores(value.movedim(-1, self.axis + 1), skipped.movedim(-1, self.axis + 1))

    def without_channels(self, field: Tensor) -> Tensor:
        """A field of a `Match`, once for all channels, in the caller's shape."""
        return field[:: max(self.channels, 1)].reshape(
            (*self.shape[: len(self.shape) + self.axis + 2], *field.shape[1:])
        )


def pit(
    metric: Callable[..., Tensor],
    estimate: Signal,
    reference: Signal,
    *,
    lengths: Lengths = None,
    maximize: bool | None = None,
    source_axis: int = -2,
    **options: Any,
) -> PITResult:
    """Score `(..., sources, time)` signals in the order that suits the metric best.

    The package's metrics and losses know their direction. Another function needs `maximize`, and returns one value
    per item of `(items, time)` signals. `options` go to the metric.
    There may be more estimates than references. A silent reference gets NaN and an estimate that is left over.
    `sa_sdr` pools the sources, and so gives one score per mixture.

    With `source_axis=-3` the signals are `(..., sources, channels, time)`. All channels of a source get one match, and
    each its own score.

    >>> from torch_kudio import si_sdr
    >>> sources = torch.randn(3, 1000)
    >>> pit(si_sdr, sources[[2, 0, 1]], sources).permutation
    tensor([1, 2, 0])
    """
    mixtures = arranged(estimate, reference, lengths, source_axis)
    scores, permutation = best_scores(criterion_of(metric, maximize, options), mixtures)
    return PITResult(scores.value, mixtures.without_channels(permutation))


def reorder(estimate: Signal, permutation: Tensor | np.ndarray | Sequence[Any], *, source_axis: int = -2) -> Tensor:
    """The estimates of `(..., sources, time)` in the order of their references, as `pit` chose them."""
    if isinstance(permutation, PITResult):
        raise InputError("reorder takes the .permutation of what pit returned, not the whole result.")
    permutation = permutation if isinstance(permutation, Tensor) else torch.from_numpy(np.array(permutation))
    if permutation.is_floating_point() or permutation.dtype == torch.bool:
        raise InputError(f"The permutation must hold integers, not {permutation.dtype}: pass pit's .permutation.")
    if not isinstance(estimate, Tensor):
        estimate = shared_tensor(estimate) if isinstance(estimate, np.ndarray) else torch.as_tensor(estimate)
        estimate = estimate.to(permutation.device)
    if (axis := as_source_axis(source_axis, estimate.ndim)) != -2:
        ordered = reorder(estimate.flatten(axis + 1), permutation)
        return ordered.reshape(*ordered.shape[:-1], *estimate.shape[axis + 1 :])
    if (
        estimate.ndim != permutation.ndim + 1
        or permutation.ndim == 0
        or any(m != n and 1 not in (m, n) for m, n in zip(estimate.shape[:-2], permutation.shape[:-1], strict=True))
    ):
        raise InputError(
            f"The estimate {tuple(estimate.shape)} and the permutation {tuple(permutation.shape)} do not match: "
            "pass (..., sources, time) and the (..., references) that pit returned."
        )
    shape = torch.broadcast_shapes(estimate.shape[:-2], permutation.shape[:-1])
    mixtures, (estimates, time), references = math.prod(shape), estimate.shape[-2:], permutation.shape[-1]
    rows = estimate.expand(*shape, -1, -1).reshape(mixtures, estimates, time)
    chosen = permutation.long().expand(*shape, -1).reshape(mixtures, references)
    return rows[torch.arange(mixtures, device=rows.device).unsqueeze(-1), chosen].reshape(*shape, references, time)


def criterion_of(metric: Callable[..., Tensor], maximize: bool | None, options: dict[str, Any]) -> Criterion:
    """Recognise the package's metrics and losses, also behind `functools.partial`."""
    if isinstance(metric, functools.partial) and not metric.args:
        return criterion_of(metric.func, maximize, {**metric.keywords, **options})
    if not is_function(metric):
        given = f"the class {metric.__name__}" if isinstance(metric, type) else f"a {type(metric).__name__}"
        raise InputError(
            f"Sources are matched by a function such as si_sdr or a loss such as SISDRLoss(), not by {given}. "
            "It comes before the signals; an accumulator takes permute=True instead."
        )
    if hasattr(metric, "criterion") and hasattr(metric, "scores"):
        if options:
            raise InputError(f"A loss takes its options when it is made, so {', '.join(options)} cannot go to pit.")
        loss = metric.criterion()
        if loss.pooled and maximize:
            raise InputError(_ONE_DIRECTION)
        return Criterion(loss.measure, bool(maximize), loss.ratio, loss.pooled)

    entries = built_in_entries(metric)
    if not entries:
        if maximize is None:
            raise InputError(f"pit cannot tell whether {metric!r} is better high or low: pass maximize=True or False.")
        if has_formula(metric):  # The result of `callbacks.wrap`.
            return Criterion(functools.partial(_own_scores, metric, options), bool(maximize))
        return Criterion(CustomMetric(metric, options=options).scores, bool(maximize))

    output = entries[0].outputs[0]
    pooled = entries[0].axes > 0
    if maximize is None:
        maximize = output.maximize
    elif pooled and not maximize:
        raise InputError(_ONE_DIRECTION)
    measure = functools.partial(_own_scores, metric, options)
    return Criterion(measure, bool(maximize), fused_form(metric, options), pooled, output.absent_is_best)


def leading_shapes(e: Tensor, r: Tensor, axis: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Each signal's axes before time, broadcast but for the sources."""
    if e.ndim < 2 or not 1 <= r.shape[axis] <= e.shape[axis] <= MAX_SOURCES:
        raise InputError(
            f"{shapes_of(e, r)} must be (..., sources, time), with at least as many estimates as references "
            f"and at most {MAX_SOURCES}."
        )
    shape = broadcast_axes(e, r, 2) if axis == -2 else broadcast_axes(e.movedim(axis, -2), r.movedim(axis, -2), 2)
    before, after = shape[: len(shape) + axis + 2], shape[len(shape) + axis + 2 :]
    return (*before, e.shape[axis], *after), (*before, r.shape[axis], *after)


def arranged(estimate: Signal, reference: Signal, lengths: Lengths, source_axis: int) -> Mixtures:
    """Check signals with sources, and lay them out for the matching."""
    e, r = as_signals(estimate, reference)
    axis = as_source_axis(source_axis, e.ndim)
    shape = leading_shapes(e, r, axis)[1]
    rows = as_lengths(lengths, shape, max(e.shape[-1], r.shape[-1]), e.device)
    e, r = cut_to_shorter(e, r)
    if axis != -2:
        e, r = e.movedim(axis, -2), r.movedim(axis, -2)
        rows = None if rows is None else rows.reshape(shape).movedim(axis + 1, -1).flatten()
    shape, estimates, references = broadcast_axes(e, r, 2), e.shape[-2], r.shape[-2]
    e, r = as_rows(e, (*shape, estimates)), as_rows(r, (*shape, references))
    return Mixtures(e, r, rows, shape, estimates, references, axis)


def best_order(criterion: Criterion, m: Mixtures) -> Match:
    """The best estimate for each reference, without gradients. Under a pooled criterion it is that of least error."""
    spec = Ratio("error") if criterion.pooled else criterion.ratio
    if spec is None:
        return _by_pairs(criterion, m)[0]
    sign = -spec.sign if criterion.maximize and not criterion.pooled else spec.sign
    cost = Ratio(spec.kind, spec.zero_mean, 1, sign, spec.max_db)
    return _cheapest(*pair_costs(m.e, m.r, m.lengths, cost, m.estimates, m.references), m)


def best_scores(criterion: Criterion, m: Mixtures) -> tuple[Scores, Tensor]:
    """The matched scores and the permutation. A fused ratio with a reduction gives the reduced loss as the value."""
    spec = criterion.ratio
    if spec is not None and not criterion.pooled:
        match = best_order(criterion, m)
        scores = ratio(m.e, m.r, m.lengths, spec, match)
        return scores if spec.reduction in ("mean", "sum") else m.shaped(scores, False), match.permutation
    if criterion.pooled or (torch.is_grad_enabled() and (m.e.requires_grad or m.r.requires_grad)):
        match = best_order(criterion, m)  # Only the chosen pairs are scored with gradients.
        return m.shaped(criterion.measure(*m.chosen(match)), criterion.pooled), match.permutation
    match, pairs = _by_pairs(criterion, m)
    value, skipped = (field.gather(-1, match.permutation.unsqueeze(-1)).squeeze(-1) for field in pairs)
    failed = match.failed.unsqueeze(-1)
    return m.shaped(Scores(value.masked_fill(failed, math.nan), skipped & ~failed), False), match.permutation


def least_loss(spec: Ratio, m: Mixtures) -> Tensor:
    """A fused ratio's mean or sum in the best order."""
    options = (spec, m.estimates, m.references, m.channels)
    batch = Batch(m.e, m.r, m.lengths, ())
    return opaque(_least_loss, "functional.permutation:_least_loss", batch, *options, light=1).value.reshape(())


def _least_loss(batch: Batch, spec: tuple, estimates: int, references: int, channels: int) -> Scores:
    shape = (batch.reference.shape[0] // (references * max(channels, 1)), channels)
    m = Mixtures(batch.estimate, batch.reference, batch.lengths, shape, estimates, references, -3)
    return best_scores(Criterion(_own_scores, False, Ratio(*spec)), m)[0]  # type: ignore[arg-type]


def _by_pairs(criterion: Criterion, m: Mixtures) -> tuple[Match, Scores]:
    """The best match, and the scores of all pairs as `(mixtures, references, estimates)`."""
    sources, targets, each = m.unflattened()
    with torch.no_grad():
        pairs = [
            criterion.measure(sources, targets[:, j : j + 1].expand_as(sources), None if each is None else each[:, j])
            for j in range(m.references)
        ]
    value, skipped = (torch.stack([pair[field] for pair in pairs], 1) for field in (0, 1))
    return _cheapest(_costs(criterion, value, skipped), None, m), Scores(value, skipped)


def _cheapest(costs: Tensor, sums: Tensor | None, m: Mixtures) -> Match:
    if m.channels <= 1:
        return Match(*assign(costs), m.estimates, sums)
    order, failed = assign(costs.unflatten(0, (-1, m.channels)).sum(1))
    return Match(order.repeat_interleave(m.channels, 0), failed.repeat_interleave(m.channels), m.estimates, sums)


def _costs(criterion: Criterion, value: Tensor, skipped: Tensor) -> Tensor:
    """The scores of `(mixtures, references, estimates)` as finite costs, or NaN where a pair has failed.

    A reference that cannot be scored costs nothing, while an estimate that cannot is its last choice.
    """
    cost = (-value if criterion.maximize else value).to(result_dtype(value, value))
    cost = cost.masked_fill(skipped, -math.inf if criterion.unscored_is_best else math.inf)
    cost = cost.masked_fill(skipped.all(-1, keepdim=True), 0)
    # Infinity has to outweigh the other pairs, yet not round them away in a sum.
    bound = 2 * cost.nan_to_num(0, 0, 0).abs().amax(-1, keepdim=True).sum(-2, keepdim=True) + 1
    return cost.clamp(-bound, bound)


def _own_scores(
    function: Callable[..., Tensor], options: dict[str, Any], e: Tensor, r: Tensor, lengths: Tensor | None
) -> Scores:
    return scores_of(function, e, r, lengths=lengths, **options)
