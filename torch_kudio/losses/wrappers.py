"""Losses made of other losses. Each also takes a plain function, or another package's loss."""

import math
import numbers
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor, nn

from ..catalog.selection import built_in_entries
from ..catalog.signatures import has_formula, is_function, name_of
from ..convention import Lengths, PairLengths, Signal, as_sample_rate
from ..custom import CustomLoss
from ..errors import InputError
from ..functional.delay import align
from ..functional.permutation import Criterion, arranged, best_order, best_scores, criterion_of, least_loss
from ..functional.remixing import remixed
from ..scores import Reduction, Scores
from .base import Loss


class _Function(Loss):
    """A callable as a loss. It is no submodule, since its wrapper already holds it as one.

    Checkpoints hold this class and its three attributes by their names.
    """

    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self._name = name_of(function)
        self._with_channels: CustomLoss | None = None  # It gives a user's loss the channels of a clip together.
        if has_formula(_without_partial(function)):
            self._criterion = criterion_of(function, maximize=False, options={})
        else:
            self._with_channels = CustomLoss(function, axes=1)
            self._criterion = Criterion(CustomLoss(function).scores, maximize=False)

    def scores(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Scores:
        return self._criterion.measure(estimate, reference, lengths)  # type: ignore[arg-type]

    def parts(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> dict[str, Scores]:
        return {self._name: self.scores(estimate, reference, lengths)}

    def whole_parts(self, estimate: Signal, reference: Signal, lengths: Lengths) -> dict[str, Scores]:
        has_channels = getattr(estimate, "ndim", 0) >= 3
        if self._with_channels is None or not has_channels:
            return self.parts(estimate, reference, lengths)
        return {self._name: self._with_channels.scores(estimate, reference, lengths)}

    def criterion(self, reduction: Reduction | None = None) -> Criterion:
        return self._criterion


class Wrapper(Loss):
    """A loss round one other, whose reduction is the default. Each term of a sum is reduced over its own items."""

    # If `loss` is a plain callable, this holds its `_Function`. The tuple keeps that from becoming a submodule.
    _adapted: tuple[Loss, ...] = ()

    def __init__(self, loss: Callable[..., Tensor], reduction: Reduction | None) -> None:
        inner = _as_loss(loss, type(self).__name__)
        super().__init__(reduction or inner.reduction)
        self.loss = loss
        self._adapted = () if inner is loss else (inner,)

    @property
    def inner(self) -> Loss:
        """The wrapped loss or function, as a `Loss`."""
        return self._adapted[0] if self._adapted else _as_loss(self.loss, type(self).__name__)

    def forward(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Tensor:
        return _reduced(self.parts(estimate, reference, lengths), self.reduction)

    def scores(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Scores:
        return _added(self.parts(estimate, reference, lengths).values())


class SumLoss(Loss):
    """The weighted sum of several losses. Its method `terms` gives them apart, for logging.

    Each term is reduced over the items that it can score. Inside `PITLoss` or `AlignedLoss`, all terms get one match
    and one delay.

    Call it as `loss(estimate, reference, lengths=None)` on `(..., time)` signals. It returns a scalar, or `(...)` if
    the reduction is "none".

    Args:
        losses: Each is a `Loss`, another package's loss, or a function `loss(estimate, reference)`. One that returns a
            single number for the batch is called once for each item, which is slower.
        weights: A factor for each loss. The default is 1.
        names: A name for each loss in `terms`. The default is that of its class or function.
        reduction: "mean", "sum" or "none". The default is that of the losses, which must then agree.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=2, seconds=1, snr_db=10)
        >>> loss = tk.losses.SumLoss(tk.losses.SNRLoss(), tk.losses.SDILoss(), weights=[1, 20])
        >>> loss(noisy, clean).round()
        tensor(-8.)
        >>> {name: round(term.item()) for name, term in loss.terms(noisy, clean).items()}
        {'SNRLoss': -10, 'SDILoss': 2}
    """

    def __init__(
        self,
        *losses: Callable[..., Tensor],
        weights: Sequence[float] | None = None,
        names: Sequence[str] | None = None,
        reduction: Reduction | None = None,
    ) -> None:
        inner = tuple(_as_loss(loss, "SumLoss") for loss in losses)
        reductions = {loss.reduction for loss in inner}
        if not inner or (reduction is None and len(reductions) > 1):
            raise InputError("SumLoss takes one or more losses. If their reductions differ, give it its own.")
        super().__init__(reduction or inner[0].reduction)
        self.weights = _checked_weights(weights, len(inner))
        if names is not None and not len(names) == len(set(names)) == len(inner):
            raise InputError(f"names must be {len(inner)} different names, one for each loss, not {names!r}.")
        self.names = list(names) if names else None
        self._inner = inner
        self.losses = nn.ModuleList(loss for loss in losses if isinstance(loss, nn.Module))

    def forward(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Tensor:
        return _reduced(self.whole_parts(estimate, reference, lengths), self.reduction)

    def scores(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Scores:
        return _added(self.parts(estimate, reference, lengths).values())

    def parts(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> dict[str, Scores]:
        return self._weighted_and_named([loss.parts(estimate, reference, lengths) for loss in self._inner])

    def whole_parts(self, estimate: Signal, reference: Signal, lengths: Lengths) -> dict[str, Scores]:
        return self._weighted_and_named([loss.whole_parts(estimate, reference, lengths) for loss in self._inner])

    def _weighted_and_named(self, parts_of_losses: list[dict[str, Scores]]) -> dict[str, Scores]:
        """The terms of all losses in one dict, each times its loss's weight. A name that is taken gets a number."""
        terms: dict[str, Scores] = {}
        for index, parts in enumerate(parts_of_losses):
            for name, part in parts.items():
                if self.names:
                    name = self.names[index] if len(parts) == 1 else f"{self.names[index]}/{name}"
                while name in terms:
                    name = f"{name}_{len(terms) + 1}"
                terms[name] = Scores(self.weights[index] * part.value, part.skipped)
        return terms

    def criterion(self, reduction: Reduction | None = None) -> Criterion:
        pooled = any(loss.criterion().pooled for loss in self._inner)
        return Criterion(self.scores, maximize=False, pooled=pooled)


class PITLoss(Wrapper):
    """Permutation-invariant training: a loss with the estimated sources in the order that makes it least.

    There may be more estimates than references, up to 20. To combine losses, wrap a `SumLoss`. If that holds
    `SASDRLoss`, the order is the best one for that term.

    Call it as `loss(estimate, reference, lengths=None)` on `(..., sources, time)` signals. It returns a scalar, or
    `(..., references)` if the reduction is "none". That shape is `(..., references, channels)` with `source_axis=-3`,
    and lacks the references' axis for `SASDRLoss` alone.

    Args:
        loss: A `Loss`, another package's loss, or a function `loss(estimate, reference)`. If that returns one number
            for the batch, it is called once for each item, which is slower.
        source_axis: The axis of the sources: -2, or -3 for `(..., sources, channels, time)`.
        reduction: "mean", "sum" or "none". The default is that of the wrapped `Loss`, and otherwise "mean".

    Example:
        >>> import torch_kudio as tk
        >>> _, sources = tk.samples.noisy_pair(clips=3, seconds=1)
        >>> separated = 1.1 * sources[[2, 0, 1]]
        >>> tk.losses.PITLoss(tk.losses.SNRLoss())(separated, sources).round()
        tensor(-20.)
    """

    source_axis = -2  # A pickle of an earlier release may lack the attribute.

    def __init__(
        self, loss: Callable[..., Tensor], *, source_axis: int = -2, reduction: Reduction | None = None
    ) -> None:
        super().__init__(loss, reduction)
        self.source_axis = source_axis

    def forward(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Tensor:
        criterion = self.inner.criterion(self.reduction)
        if criterion.ratio is None or criterion.ratio.reduction is None:
            return super().forward(estimate, reference, lengths)
        mixtures = arranged(estimate, reference, lengths, self.source_axis)
        if criterion.ratio.reduction == "none":
            scores, _ = best_scores(criterion, mixtures)
            return scores.value
        return least_loss(criterion.ratio, mixtures)

    def parts(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> dict[str, Scores]:
        mixtures = arranged(estimate, reference, lengths, self.source_axis)
        match = best_order(self.inner.criterion(), mixtures)
        parts = self.inner.parts(*mixtures.chosen(match))
        return {name: mixtures.shaped(part, pooled=part.value.ndim == 1) for name, part in parts.items()}


class MixITLoss(Wrapper):
    """Mixture-invariant training (Wisdom et al. 2020), which needs no isolated sources.

    The model hears the sum of N mixtures, and gives M outputs. Each output is assigned to one mixture, and the loss
    compares each mixture with the sum of its outputs. Of the N^M assignments, at most 65536, the best one counts.

    Call it as `loss(outputs, mixtures, lengths=None)` on `(..., M, time)` and `(..., N, time)` signals. It returns a
    scalar or, if the reduction is "none", `(..., N)`. With `SASDRLoss` that shape is `(...)`.

    Args:
        loss: A `Loss`, another package's loss, or a function `loss(estimate, reference)`. If that returns one number
            for the batch, it is called once for each item, which is slower.
        reduction: "mean", "sum" or "none". The default is that of the wrapped `Loss`, and otherwise "mean".

    Example:
        >>> import torch
        >>> import torch_kudio as tk
        >>> _, outputs = tk.samples.noisy_pair(clips=3, seconds=1)
        >>> mixtures = torch.stack([outputs[1], outputs[0] + outputs[2]])
        >>> loss = tk.losses.MixITLoss(tk.losses.SNRLoss())
        >>> loss(1.1 * outputs, mixtures).round(), loss.assignment(outputs, mixtures)
        (tensor(-20.), tensor([1, 0, 1]))
    """

    def __init__(self, loss: Callable[..., Tensor], *, reduction: Reduction | None = None) -> None:
        super().__init__(loss, reduction)
        if isinstance(loss, SumLoss) and loss.criterion().pooled:
            raise InputError(
                "MixITLoss cannot search a sum that holds SASDRLoss. Use that alone, or SNRLoss in the sum."
            )

    def assignment(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Tensor:
        """Find which mixture each output goes to.

        Args:
            estimate: The model's outputs, as `(..., M, time)`.
            reference: The mixtures, as `(..., N, time)`.
            lengths: For a padded batch, the lengths in samples, such as `(batch,)` or `(batch, N)` integers.

        Returns:
            The index of each output's mixture, as `(..., M)` in int64.
        """
        return remixed(self.inner.criterion(), estimate, reference, lengths).assignment

    def parts(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> dict[str, Scores]:
        remix = remixed(self.inner.criterion(), estimate, reference, lengths)
        return self.inner.parts(remix.estimate, remix.reference, remix.lengths)


class AlignedLoss(Wrapper):
    """A loss after each item's delay is removed, as by `torch_kudio.align`. The gradient flows through the shift.

    Call it as `loss(estimate, reference, lengths=None)` on `(..., time)` signals. It returns a scalar, or `(...)` if
    the reduction is "none". The two time axes may differ, and `lengths` may be `(estimate_lengths, reference_lengths)`.

    Args:
        loss: A `Loss`, another package's loss, or a function `loss(estimate, reference)`. If that returns one number
            for the batch, it is called once for each item, which is slower.
        sample_rate: In Hz.
        max_seconds: The largest delay to search for, in either direction. A small one saves time and memory. None
            searches all.
        fractional: Also remove the part of the delay that is less than a sample, by interpolation.
        min_correlation: An item whose absolute correlation is below this is scored without a shift.
        reduction: "mean", "sum" or "none". The default is that of the wrapped `Loss`, and otherwise "mean".

    Example:
        >>> import torch
        >>> import torch_kudio as tk
        >>> sentence = tk.samples.speech()[0]
        >>> late = torch.cat([torch.zeros(128), sentence])
        >>> loss = tk.losses.AlignedLoss(tk.losses.SNRLoss(), 16000, max_seconds=0.02)
        >>> loss(1.1 * late, sentence).round()
        tensor(-20.)
    """

    def __init__(
        self,
        loss: Callable[..., Tensor],
        sample_rate: int,
        *,
        max_seconds: float | None = None,
        fractional: bool = False,
        min_correlation: float = 0.5,
        reduction: Reduction | None = None,
    ) -> None:
        super().__init__(loss, reduction)
        self.sample_rate = as_sample_rate(sample_rate)
        self.max_seconds = max_seconds
        self.fractional = fractional
        self.min_correlation = min_correlation

    def parts(self, estimate: Signal, reference: Signal, lengths: PairLengths = None) -> dict[str, Scores]:
        aligned = align(
            estimate,
            reference,
            self.sample_rate,
            max_seconds=self.max_seconds,
            fractional=self.fractional,
            min_correlation=self.min_correlation,
            on_mismatch="keep",
            lengths=lengths,
        )
        return self.inner.parts(*aligned)

    def criterion(self, reduction: Reduction | None = None) -> Criterion:
        if self.inner.criterion().pooled:
            raise InputError("Sources cannot be both aligned and matched under a pooled loss; wrap SNRLoss instead.")
        return super().criterion()


def _as_loss(loss: Callable[..., Tensor], wrapper: str) -> Loss:
    """What a wrapper was given, as a `Loss`. `wrapper` is its name, for the error."""
    if isinstance(loss, Loss):
        return loss
    entries = built_in_entries(_without_partial(loss))
    higher_is_better = bool(entries) and entries[0].outputs[0].maximize  # Minimising such a metric would make it worse.
    if not is_function(loss) or higher_is_better:
        raise InputError(
            f"{wrapper} wraps a loss such as SISDRLoss(), not {loss!r}. For a metric, use pit() or align()."
        )
    return _Function(loss)


def _without_partial(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The function inside a `functools.partial`. Any other is returned as it is."""
    return getattr(function, "func", function)


def _checked_weights(weights: Sequence[float] | Tensor | None, count: int) -> list[float]:
    """The weights of a sum of `count` losses."""
    if weights is None:
        return [1.0] * count
    listed = weights.tolist() if isinstance(weights, Tensor) else list(weights)
    if len(listed) != count or not all(isinstance(weight, numbers.Real) and math.isfinite(weight) for weight in listed):
        raise InputError(f"weights must be {count} finite numbers, one for each loss, not {listed!r}.")
    return [float(weight) for weight in listed]


def _reduced(parts: dict[str, Scores], reduction: Reduction) -> Tensor:
    """The loss that some terms add up to. Each term's mean is over the items that it can score."""
    if reduction == "none":
        return _added(parts.values()).reduce(reduction)
    first, *others = [part.reduce(reduction) for part in parts.values()]
    return sum(others, first)


def _added(parts: Iterable[Scores]) -> Scores:
    """Add the terms item by item. An item counts in the terms that can score it, and is skipped only if none can."""
    total, *others = parts
    for part in others:
        axes = max(total.value.ndim, part.value.ndim)
        total, part = _with_source_axis(total, axes), _with_source_axis(part, axes)
        skipped = total.skipped & part.skipped
        total = Scores(torch.where(skipped, math.nan, total.reduce("none") + part.reduce("none")), skipped)
    return total


def _with_source_axis(scores: Scores, axes: int) -> Scores:
    """A term that pools the sources has one axis less than the others. It gets one, and so counts for each source."""
    if scores.value.ndim == axes:
        return scores
    return Scores(scores.value.unsqueeze(-1), scores.skipped.unsqueeze(-1))
