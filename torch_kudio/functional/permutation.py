"""Permutation-invariant scoring: match estimates to references, then score the matched pairs."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..catalog.selection import built_in_entries
from ..catalog.signatures import has_formula, is_function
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
from ..formulas import scores_of
from ..kernels.interface import Match, Ratio
from ..kernels.opaque import opaque
from ..primitives.assignment import assign
from ..primitives.ratio import pair_costs, ratio
from ..scores import Scores
from .ratios import fused_form

MAX_SOURCES = 20

_ONE_DIRECTION = "SA-SDR and its loss are always matched for the least error: leave maximize out."


class PITResult(NamedTuple):
    """What `pit` returns: the scores of the best match, and that match.

    Attributes:
        scores: The score of each reference's estimate, as `(..., references)`. It is `(..., references, channels)` with
            `source_axis=-3`. For `sa_sdr` it lacks the references' axis.
        permutation: The index of each reference's estimate, as `(..., references)` in int64. `reorder` takes it.

    Example:
        >>> import torch_kudio as tk
        >>> _, sources = tk.samples.noisy_pair(clips=3, seconds=1)
        >>> separated = 1.1 * sources[[2, 0, 1]]
        >>> scores, permutation = tk.pit(tk.snr, separated, sources)
        >>> permutation
        tensor([1, 2, 0])
    """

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
        """How many consecutive mixtures are the channels of one, and so get one match."""
        _, channel_axes = _split_at_sources(self.shape, self.axis)
        return math.prod(channel_axes)

    def unflattened(self) -> tuple[Tensor, Tensor, Tensor | None]:
        """The signals as `(mixtures, sources, time)`, and the lengths."""
        count = math.prod(self.shape)
        time = self.r.shape[1]
        lengths = None if self.lengths is None else self.lengths.reshape(count, self.references)
        return self.e.reshape(count, self.estimates, time), self.r.reshape(count, self.references, time), lengths

    def chosen(self, match: Match) -> tuple[Tensor, Tensor, Tensor | None]:
        """Like `unflattened`, with the estimates matched. NaN in an estimate that is left over fails its mixture."""
        e, r, lengths = self.unflattened()
        nan_if_failed = torch.ones_like(match.failed, dtype=self.e.dtype).masked_fill(match.failed, math.nan)
        return masked(reorder(e, match.permutation), lengths) * nan_if_failed[:, None, None], r, lengths

    def shaped(self, scores: Scores, pooled: bool) -> Scores:
        """The scores of the pairs, or of the mixtures if `pooled`, in the caller's shape."""
        shape = self.shape if pooled else (*self.shape, self.references)
        value, skipped = scores.shaped(shape, result_dtype(self.e, self.r))
        if pooled or self.axis == -2:
            return Scores(value, skipped)
        return Scores(value.movedim(-1, self.axis + 1), skipped.movedim(-1, self.axis + 1))

    def without_channels(self, field: Tensor) -> Tensor:
        """A field of a `Match`, once for all channels, in the caller's shape."""
        batch_axes, _ = _split_at_sources(self.shape, self.axis)
        of_first_channels = field[:: max(self.channels, 1)]
        return of_first_channels.reshape((*batch_axes, *field.shape[1:]))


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
    """Match estimated sources to their references in the order that suits a metric best, and score the pairs.

    This is the search of permutation-invariant training. The scores have a gradient if the metric has one.

    Args:
        metric: One of the package's metrics or losses, or a function that gives one value for each item of
            `(items, time)` signals.
        estimate: The separated sources, as `(..., estimates, time)`. There may be more of them than references, up to
            20.
        reference: The true sources, as `(..., references, time)`.
        lengths: For a padded batch, the lengths in samples, such as `(batch,)` or `(batch, references)` integers.
        maximize: Whether higher is better. The package's metrics and losses know this, and any other function needs it.
        source_axis: The axis of the sources: -2, or -3 for `(..., sources, channels, time)`.
        options: Keyword arguments for the metric, such as `sample_rate` for `stoi`.

    Returns:
        A `PITResult`, whose `scores` and `permutation` are `(..., references)`. With `source_axis=-3`, all channels of
        a source get one match, and `scores` is `(..., references, channels)`. `sa_sdr` pools the sources, so its
        scores lack their axis. A reference that the metric skips scores NaN, and is given a leftover estimate.

    Example:
        >>> import torch_kudio as tk
        >>> _, sources = tk.samples.noisy_pair(clips=3, seconds=1)
        >>> separated = 1.1 * sources[[2, 0, 1]]
        >>> tk.pit(tk.snr, separated, sources).scores.round()
        tensor([20., 20., 20.])
    """
    mixtures = arranged(estimate, reference, lengths, source_axis)
    scores, permutation = best_scores(criterion_of(metric, maximize, options), mixtures)
    return PITResult(scores.value, mixtures.without_channels(permutation))


def reorder(estimate: Signal, permutation: Tensor | np.ndarray | Sequence[Any], *, source_axis: int = -2) -> Tensor:
    """Put estimated sources in the order of their references, as `pit` has matched them.

    Args:
        estimate: The separated sources, as `(..., estimates, time)`.
        permutation: The index of each reference's estimate, as `(..., references)`: the `permutation` from `pit`.
        source_axis: The axis of the sources: -2, or -3 for `(..., sources, channels, time)`.

    Returns:
        The chosen estimates as `(..., references, time)`, or `(..., references, channels, time)`. Any that were left
        over are dropped.

    Example:
        >>> import torch_kudio as tk
        >>> _, sources = tk.samples.noisy_pair(clips=3, seconds=1)
        >>> separated = 1.1 * sources[[2, 0, 1]]
        >>> permutation = tk.pit(tk.si_sdr, separated, sources).permutation
        >>> tk.snr(tk.reorder(separated, permutation), sources).round()
        tensor([20., 20., 20.])
    """
    if isinstance(permutation, PITResult):
        raise InputError("reorder takes the .permutation of what pit returned, not the whole result.")
    permutation = permutation if isinstance(permutation, Tensor) else torch.from_numpy(np.array(permutation))
    if permutation.is_floating_point() or permutation.dtype == torch.bool:
        raise InputError(f"The permutation must hold integers, not {permutation.dtype}: pass pit's .permutation.")
    if not isinstance(estimate, Tensor):
        estimate = shared_tensor(estimate) if isinstance(estimate, np.ndarray) else torch.as_tensor(estimate)
        estimate = estimate.to(permutation.device)
    axis = as_source_axis(source_axis, estimate.ndim)
    if axis != -2:  # The channels move with their source, as if they were more of its time.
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
    mixtures = math.prod(shape)
    estimates, time = estimate.shape[-2:]
    references = permutation.shape[-1]
    rows = estimate.expand(*shape, -1, -1).reshape(mixtures, estimates, time)
    chosen = permutation.long().expand(*shape, -1).reshape(mixtures, references)
    each_mixture = torch.arange(mixtures, device=rows.device).unsqueeze(-1)
    return rows[each_mixture, chosen].reshape(*shape, references, time)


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

    if entries[0].against is None:
        raise InputError(f"{entries[0].name} takes no reference, so it cannot match sources.")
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
    if axis != -2:
        e, r = e.movedim(axis, -2), r.movedim(axis, -2)
    batch_axes, channel_axes = _split_at_sources(broadcast_axes(e, r, trailing=2), axis)
    return (*batch_axes, e.shape[-2], *channel_axes), (*batch_axes, r.shape[-2], *channel_axes)


def _split_at_sources(shape: tuple[int, ...], axis: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Split the axes other than sources and time into those before the sources, and the channels after them."""
    place = len(shape) + axis + 2  # `axis` counts from the end of a shape that has those two axes too.
    return shape[:place], shape[place:]


def arranged(estimate: Signal, reference: Signal, lengths: Lengths, source_axis: int) -> Mixtures:
    """Check signals with sources, and lay them out for the matching."""
    e, r = as_signals(estimate, reference)
    axis = as_source_axis(source_axis, e.ndim)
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

    needs_gradients = torch.is_grad_enabled() and (mixtures.e.requires_grad or mixtures.r.requires_grad)
    if criterion.pooled or needs_gradients:  # The chosen pairs are scored again, and only they get gradients.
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
    return opaque(_least_loss, "functional.permutation:_least_loss", batch, *options, light=1).value.reshape(())


def _least_loss(batch: Batch, spec: tuple, estimates: int, references: int, channels: int) -> Scores:
    """`least_loss` in the form that `opaque` takes. Its one value is the reduced loss."""
    shape = (batch.reference.shape[0] // (references * max(channels, 1)), channels)
    mixtures = Mixtures(batch.estimate, batch.reference, batch.lengths, shape, estimates, references, axis=-3)
    # The measure of a criterion with a fused ratio is never called.
    criterion = Criterion(_own_scores, maximize=False, ratio=Ratio(*spec))  # type: ignore[arg-type]
    scores, _ = best_scores(criterion, mixtures)
    return scores


def _by_pairs(criterion: Criterion, mixtures: Mixtures) -> tuple[Match, Scores]:
    """The best match, and the scores of all pairs as `(mixtures, references, estimates)`."""
    e, r, lengths = mixtures.unflattened()
    by_reference = []
    with torch.no_grad():
        for index in range(mixtures.references):
            reference = r[:, index : index + 1].expand_as(e)
            reference_lengths = None if lengths is None else lengths[:, index]
            by_reference.append(criterion.measure(e, reference, reference_lengths))
    value = torch.stack([scores.value for scores in by_reference], 1)
    skipped = torch.stack([scores.skipped for scores in by_reference], 1)
    return _cheapest(_costs(criterion, value, skipped), mixtures), Scores(value, skipped)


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


def _own_scores(
    function: Callable[..., Tensor], options: dict[str, Any], e: Tensor, r: Tensor, lengths: Tensor | None
) -> Scores:
    """The `Scores` of one of the package's metrics. Pickled losses refer to this function by its name."""
    return scores_of(function, e, r, lengths=lengths, **options)
