"""Permutation-invariant scoring: match estimates to references, then score the matched pairs."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..catalog.selection import built_in_entries
from ..catalog.signatures import has_formula, is_function, parameters_of
from ..convention import (
    Lengths,
    Signal,
    shared_tensor,
)
from ..custom import CustomMetric
from ..errors import InputError
from ..formulas import scores_of
from ..scores import Scores
from ..sources import as_source_axis
from .ratios import fused_form
from .search import Criterion, arranged, best_scores, gathered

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


def pit(
    metric: Callable[..., Tensor],
    estimate: Signal,
    reference: Signal,
    *,
    lengths: Lengths = None,
    maximize: bool | None = None,
    source_axis: int | None = None,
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
        source_axis: The axis of the sources: -2, the default, or -3 for `(..., sources, channels, time)`.
        options: Keyword arguments for the metric, such as `sample_rate` for `stoi`.

    Returns:
        A `PITResult`, whose `scores` and `permutation` are `(..., references)`. With `source_axis=-3`, all channels of
        a source get one match, and `scores` is `(..., references, channels)`. `sa_sdr` pools the sources, so its
        scores lack their axis, and `usdr` and `csdr` pool the channels. A reference that the metric skips scores NaN,
        and is given a leftover estimate.

    Example:
        >>> import torch_kudio as tk
        >>> _, sources = tk.samples.noisy_pair(clips=3, seconds=1)
        >>> separated = 1.1 * sources[[2, 0, 1]]
        >>> tk.pit(tk.snr, separated, sources).scores.round()
        tensor([20., 20., 20.])
    """
    criterion = criterion_of(metric, maximize, options)
    mixtures = arranged(estimate, reference, lengths, source_axis, criterion.source_axis)
    scores, permutation = best_scores(criterion, mixtures)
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
    return gathered(rows, chosen).reshape(*shape, references, time)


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
        return Criterion(loss.measure, bool(maximize), loss.ratio, loss.pooled, source_axis=loss.source_axis)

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
    pooled = entries[0].axes == 1
    pools_channels = entries[0].axes == 2 or bool(options.get("pool_channels"))
    source_axis = -3 if pools_channels else options.get("source_axis")
    options = {name: value for name, value in options.items() if name != "source_axis"}  # The search moves the sources.
    if maximize is None:
        maximize = output.maximize
    elif pooled and not maximize:
        raise InputError(_ONE_DIRECTION)
    measure = functools.partial(_own_scores, metric, options)
    ratio = fused_form(metric, options)
    fits_gain = "rescale" in parameters_of(metric) and bool(options.get("rescale", True))
    return Criterion(
        measure, bool(maximize), ratio, pooled, output.absent_is_best, source_axis, pools_channels, fits_gain
    )


def _own_scores(
    function: Callable[..., Tensor], options: dict[str, Any], e: Tensor, r: Tensor, lengths: Tensor | None
) -> Scores:
    """The `Scores` of one of the package's metrics. Pickled losses refer to this function by its name."""
    return scores_of(function, e, r, lengths=lengths, **options)
