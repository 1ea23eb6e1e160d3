"""Permutation-invariant scoring: match estimates to references, then score the matched pairs."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..catalog import entry_of
from ..convention import (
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
    shared_tensor,
)
from ..errors import InputError
from ..kernels.interface import Ratio
from ..primitives.assignment import assign
from ..primitives.moments import totals
from ..primitives.ratio import best_match, ratio
from ..rule import Scores, detailed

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


def pit(
    metric: Callable[..., Tensor],
    estimate: Signal,
    reference: Signal,
    *,
    lengths: Lengths = None,
    maximize: bool | None = None,
    **options: Any,
) -> PITResult:
    """Score `(..., sources, time)` signals in the order that suits the metric best.

    The package's metrics and losses know their direction. Another callable needs `maximize`, takes
    `(estimate, reference)`, and `lengths=` if those are given, and returns one value per item. `options` go to the
    metric. There may be more estimates than references. A silent reference gets NaN and an estimate that is left over.
    `sa_sdr` pools the sources, and so gives one score per mixture.

    >>> from torch_kudio import si_sdr
    >>> sources = torch.randn(3, 1000)
    >>> pit(si_sdr, sources[[2, 0, 1]], sources).permutation
    tensor([1, 2, 0])
    """
    scores, permutation = matched(criterion_of(metric, maximize, options), estimate, reference, lengths)
    return PITResult(scores.value, permutation)


def reorder(estimate: Signal, permutation: Tensor | np.ndarray | Sequence[Any]) -> Tensor:
    """The estimates of `(..., sources, time)` in the order of their references, as `pit` chose them."""
    if isinstance(permutation, PITResult):
        raise InputError("reorder takes the .permutation of what pit returned, not the whole result.")
    permutation = permutation if isinstance(permutation, Tensor) else torch.from_numpy(np.array(permutation))
    if permutation.is_floating_point() or permutation.dtype == torch.bool:
        raise InputError(f"The permutation must hold integers, not {permutation.dtype}: pass pit's .permutation.")
    if not isinstance(estimate, Tensor):
        estimate = shared_tensor(estimate) if isinstance(estimate, np.ndarray) else torch.as_tensor(estimate)
        estimate = estimate.to(permutation.device)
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
    # An accumulator is callable, but would keep every pair that is tried.
    if isinstance(metric, type) or not callable(metric) or hasattr(metric, "add_state"):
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

    entry = entry_of(metric)
    if maximize is None:
        if entry is None:
            raise InputError(f"pit cannot tell whether {metric!r} is better high or low: pass maximize=True or False.")
        maximize = entry.maximize
    elif entry is not None and entry.pooled and not maximize:
        raise InputError(_ONE_DIRECTION)
    measure = functools.partial(_own_scores if hasattr(metric, "measure") else _foreign_scores, metric, options)
    if entry is None:
        return Criterion(measure, maximize)
    spec = entry.ratio
    if spec is not None and options:  # Any other option is left to the function to refuse.
        spec = Ratio(spec.kind, options["zero_mean"]) if list(options) == ["zero_mean"] and spec.kind != "sdi" else None
    return Criterion(measure, maximize, spec, entry.pooled, entry.name == "eps")


def matched(criterion: Criterion, estimate: Signal, reference: Signal, lengths: Lengths) -> tuple[Scores, Tensor]:
    """The matched scores and the permutation. A fused ratio with a reduction gives the reduced loss as the value."""
    e, r = as_signals(estimate, reference)
    if e.ndim < 2 or not 1 <= r.shape[-2] <= e.shape[-2] <= MAX_SOURCES:
        raise InputError(
            f"{shapes_of(e, r)} must be (..., sources, time), with at least as many estimates as references "
            f"and at most {MAX_SOURCES}."
        )
    shape, estimates, references = broadcast_axes(e, r, 2), e.shape[-2], r.shape[-2]
    rows = as_lengths(lengths, (*shape, references), max(e.shape[-1], r.shape[-1]), e.device)
    e, r = cut_to_shorter(e, r)
    e, r, spec = as_rows(e, (*shape, estimates)), as_rows(r, (*shape, references)), criterion.ratio

    if spec is not None and not criterion.pooled:
        cost = Ratio(spec.kind, spec.zero_mean, 1, -spec.sign if criterion.maximize else spec.sign, spec.max_db)
        match = best_match(e, r, rows, cost, estimates, references)
        scores, permutation = ratio(e, r, rows, spec, match), match.permutation
        if spec.reduction in ("mean", "sum"):
            return scores, permutation.reshape(*shape, references)
    else:
        scores, permutation = _matched_apart(criterion, e, r, rows, estimates, references)
    result_shape = shape if criterion.pooled else (*shape, references)
    return scores.shaped(result_shape, result_dtype(e, r)), permutation.reshape(*shape, references)


def _matched_apart(
    criterion: Criterion, e: Tensor, r: Tensor, lengths: Tensor | None, estimates: int, references: int
) -> tuple[Scores, Tensor]:
    """Match without gradients, then score the chosen pairs alone with them."""
    mixtures, time = r.shape[0] // references, r.shape[1]
    sources, targets = e.reshape(mixtures, estimates, time), r.reshape(mixtures, references, time)
    each = None if lengths is None else lengths.reshape(mixtures, references)
    if criterion.pooled:
        permutation, failed, _, _ = best_match(e, r, lengths, Ratio("error"), estimates, references)
    else:
        with torch.no_grad():
            pairs = [
                criterion.measure(
                    sources, targets[:, j : j + 1].expand_as(sources), None if each is None else each[:, j]
                )
                for j in range(references)
            ]
        value, skipped = (torch.stack([pair[field] for pair in pairs], 1) for field in (0, 1))
        permutation, failed = assign(_costs(criterion, value, skipped))
        value, skipped = (field.gather(-1, permutation.unsqueeze(-1)).squeeze(-1) for field in (value, skipped))
        skipped = skipped & ~failed.unsqueeze(-1)
        if not (torch.is_grad_enabled() and (e.requires_grad or r.requires_grad)):
            return Scores(value.masked_fill(failed.unsqueeze(-1), math.nan), skipped), permutation

    # A NaN in an estimate that was left over fails its mixture too.
    poison = torch.ones_like(failed, dtype=e.dtype).masked_fill(failed, math.nan)[:, None, None]
    chosen = masked(reorder(sources, permutation), each) * poison
    if not criterion.pooled:  # Where a foreign formula gives NaN, so does its gradient.
        chosen, targets = (torch.where(skipped.unsqueeze(-1), x.detach(), x) for x in (chosen, targets))
    return criterion.measure(chosen, targets, each), permutation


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
    return detailed(function)(e, r, lengths=lengths, **options)


def _foreign_scores(
    function: Callable[..., Tensor], options: dict[str, Any], e: Tensor, r: Tensor, lengths: Tensor | None
) -> Scores:
    shape = tuple(e.shape[:-1])
    rows = as_lengths(lengths, shape, e.shape[-1], e.device)
    e, r = e.flatten(0, -2), r.flatten(0, -2)
    value = function(e, r, **options) if rows is None else function(e, r, lengths=rows, **options)
    if not isinstance(value, Tensor) or value.shape != e.shape[:1]:
        got = tuple(value.shape) if isinstance(value, Tensor) else type(value).__name__
        raise InputError(
            f"For signals of shape {tuple(e.shape)} the metric must return one value per item, but it returned {got}. "
            "Make it reduce over time and nothing else."
        )
    finite = totals(e, r, rows)[:, 4].isfinite()
    return Scores(torch.where(finite, value, math.nan), value.isnan() & finite).shaped(shape, value.dtype)
