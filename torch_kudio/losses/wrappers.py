"""Losses made of other losses. Each also takes a plain function, or another package's loss."""

import math
import numbers
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor, nn

from ..catalog.selection import built_in_entries
from ..catalog.signatures import is_function, name_of
from ..convention import Lengths, PairLengths, Signal, as_sample_rate
from ..custom import CustomLoss
from ..errors import InputError
from ..formulas import has_formula
from ..functional.delay import align
from ..functional.permutation import Criterion, arranged, best_order, best_scores, criterion_of, least_loss
from ..functional.remixing import remixed
from ..scores import Reduction, Scores
from .base import Loss


class _Function(Loss):
    """A callable as a loss. It is no submodule, since its wrapper already holds it as one."""

    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        own = has_formula(getattr(function, "func", function))
        self._name = name_of(function)
        self._with_channels = None if own else CustomLoss(function, axes=1)
        self._criterion = criterion_of(function, False, {}) if own else Criterion(CustomLoss(function).scores, False)

    def scores(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Scores:
        return self._criterion.measure(estimate, reference, lengths)  # type: ignore[arg-type]

    def parts(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> dict[str, Scores]:
        return {self._name: self.scores(estimate, reference, lengths)}

    def whole_parts(self, estimate: Signal, reference: Signal, lengths: Lengths) -> dict[str, Scores]:
        if self._with_channels is None or getattr(estimate, "ndim", 0) < 3:
            return self.parts(estimate, reference, lengths)
        return {self._name: self._with_channels.scores(estimate, reference, lengths)}

    def criterion(self, reduction: Reduction | None = None) -> Criterion:
        return self._criterion


class Wrapper(Loss):
    """A loss round one other, whose reduction is the default. Each term of a sum is reduced over its own items."""

    _adapted: tuple[Loss, ...] = ()

    def __init__(self, loss: Callable[..., Tensor], reduction: Reduction | None) -> None:
        inner = _as_loss(loss, type(self).__name__)
        super().__init__(reduction or inner.reduction)
        self.loss, self._adapted = loss, () if inner is loss else (inner,)

    @property
    def inner(self) -> Loss:
        """What it wraps, as a `Loss`."""
        return self._adapted[0] if self._adapted else _as_loss(self.loss, type(self).__name__)

    def forward(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Tensor:
        return _reduced(self.parts(estimate, reference, lengths), self.reduction)

    def scores(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Scores:
        return _added(self.parts(estimate, reference, lengths).values())


class SumLoss(Loss):
    """The sum of several losses, each times its weight. `terms` gives them apart, under `names` or their classes'.

    Inside `PITLoss` or `AlignedLoss` all terms get one match and one delay.

    >>> from torch_kudio.losses import SDILoss, SNRLoss
    >>> loss = SumLoss(SNRLoss(), SDILoss(), weights=[1, 100])
    >>> {name: round(term.item()) for name, term in loss.terms(torch.full((99,), 1.1), torch.ones(99)).items()}
    {'SNRLoss': -20, 'SDILoss': 1}
    """

    def __init__(
        self,
        *losses: Callable[..., Tensor],
        weights: Sequence[float] | None = None,
        names: Sequence[str] | None = None,
        reduction: Reduction | None = None,
    ) -> None:
        inner = tuple(_as_loss(loss, "SumLoss") for loss in losses)
        if not inner or (reduction is None and len({loss.reduction for loss in inner}) > 1):
            raise InputError("SumLoss takes one or more losses. If their reductions differ, give it its own.")
        super().__init__(reduction or inner[0].reduction)
        weights = (
            [1.0] * len(inner) if weights is None else weights.tolist() if isinstance(weights, Tensor) else [*weights]
        )
        if len(weights) != len(inner) or not all(isinstance(w, numbers.Real) and math.isfinite(w) for w in weights):
            raise InputError(f"weights must be {len(inner)} finite numbers, one for each loss, not {weights!r}.")
        if names is not None and not len(names) == len(set(names)) == len(inner):
            raise InputError(f"names must be {len(inner)} different names, one for each loss, not {names!r}.")
        self.weights, self.names, self._inner = [float(weight) for weight in weights], names and list(names), inner
        self.losses = nn.ModuleList(loss for loss in losses if isinstance(loss, nn.Module))

    def forward(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Tensor:
        return _reduced(self.whole_parts(estimate, reference, lengths), self.reduction)

    def scores(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Scores:
        return _added(self.parts(estimate, reference, lengths).values())

    def parts(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> dict[str, Scores]:
        return self._named([loss.parts(estimate, reference, lengths) for loss in self._inner])

    def whole_parts(self, estimate: Signal, reference: Signal, lengths: Lengths) -> dict[str, Scores]:
        return self._named([loss.whole_parts(estimate, reference, lengths) for loss in self._inner])

    def _named(self, each: list[dict[str, Scores]]) -> dict[str, Scores]:
        parts: dict[str, Scores] = {}
        for index, own in enumerate(each):
            for name, part in own.items():
                if self.names:
                    name = self.names[index] if len(own) == 1 else f"{self.names[index]}/{name}"
                while name in parts:
                    name = f"{name}_{len(parts) + 1}"
                parts[name] = Scores(self.weights[index] * part.value, part.skipped)
        return parts

    def criterion(self, reduction: Reduction | None = None) -> Criterion:
        return Criterion(self.scores, False, None, any(loss.criterion().pooled for loss in self._inner))


class PITLoss(Wrapper):
    """A loss on `(..., sources, time)` signals, in the order of estimates that makes it least.

    With `source_axis=-3` they are `(..., sources, channels, time)`. A sum with `SASDRLoss` takes that one's order.
    """

    source_axis = -2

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
            return best_scores(criterion, mixtures)[0].value
        return least_loss(criterion.ratio, mixtures)

    def parts(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> dict[str, Scores]:
        mixtures = arranged(estimate, reference, lengths, self.source_axis)
        parts = self.inner.parts(*mixtures.chosen(best_order(self.inner.criterion(), mixtures)))
        return {name: mixtures.shaped(part, part.value.ndim == 1) for name, part in parts.items()}


class MixITLoss(Wrapper):
    """A loss without references: of `(..., M, time)` outputs, remixed to fit best the `(..., N, time)` mixtures.

    The model has heard the sum of the mixtures. Each output goes to exactly one of them, in one of at most 65536 ways.

    >>> from torch_kudio.losses import SNRLoss
    >>> outputs = torch.randn(3, 1000)
    >>> MixITLoss(SNRLoss()).assignment(outputs, torch.stack([outputs[1], outputs[0] + outputs[2]]))
    tensor([1, 0, 1])
    """

    def __init__(self, loss: Callable[..., Tensor], *, reduction: Reduction | None = None) -> None:
        super().__init__(loss, reduction)
        if isinstance(loss, SumLoss) and loss.criterion().pooled:
            raise InputError(
                "MixITLoss cannot search a sum that holds SASDRLoss. Use that alone, or SNRLoss in the sum."
            )

    def assignment(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Tensor:
        """The mixture that each output goes to, as `(..., M)`."""
        return remixed(self.inner.criterion(), estimate, reference, lengths)[3]

    def parts(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> dict[str, Scores]:
        return self.inner.parts(*remixed(self.inner.criterion(), estimate, reference, lengths)[:3])


class AlignedLoss(Wrapper):
    """A loss after each item's delay is taken out. Items that correlate less than `min_correlation` stay unshifted."""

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
        self.sample_rate, self.max_seconds = as_sample_rate(sample_rate), max_seconds
        self.fractional, self.min_correlation = fractional, min_correlation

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
    if isinstance(loss, Loss):
        return loss
    entries = built_in_entries(getattr(loss, "func", loss))
    higher_is_better = bool(entries) and entries[0].outputs[0].maximize  # Minimising such a metric would make it worse.
    if not is_function(loss) or higher_is_better:
        raise InputError(
            f"{wrapper} wraps a loss such as SISDRLoss(), not {loss!r}. For a metric, use pit() or align()."
        )
    return _Function(loss)


def _reduced(parts: dict[str, Scores], reduction: Reduction) -> Tensor:
    if reduction == "none":
        return _added(parts.values()).reduce(reduction)
    first, *others = [part.reduce(reduction) for part in parts.values()]
    return sum(others, first)


def _added(parts: Iterable[Scores]) -> Scores:
    """An item counts in the terms that can score it. A term that pools the sources counts for each of them."""
    first, *others = parts
    for other in others:
        axes = max(first.value.ndim, other.value.ndim)
        a, b = (
            x if x.value.ndim == axes else Scores(x.value.unsqueeze(-1), x.skipped.unsqueeze(-1))
            for x in (first, other)
        )
        skipped = a.skipped & b.skipped
        first = Scores(torch.where(skipped, math.nan, a.reduce("none") + b.reduce("none")), skipped)
    return first
