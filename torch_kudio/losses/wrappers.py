"""Losses made of other losses. Each also takes a plain function, or another package's loss."""

import math
import numbers
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from ..convention import Lengths, PairLengths, Signal, as_sample_rate, moved
from ..errors import InputError, warn
from ..functional.delay import align
from ..functional.remixing import Outputs, as_outputs, best_assignment
from ..functional.search import Criterion, Mixtures, arranged, best_order, best_scores, least_loss
from ..kernels.interface import Match
from ..scores import Reduction, Scores
from ..sources import as_source_axis
from ..spectrograms import has_spectrogram, leading_shape
from .base import Loss
from .function import FunctionLoss, as_loss
from .spectrogram_search import best_mixtures, in_best_order, remixed, with_sources
from .terms import Term, Use, added, reduced
from .whole_clips import all_assignments, all_orders, can_try_all, cheapest, needs_whole_clips

_Function = FunctionLoss  # Its name in checkpoints of release 0.2.


class _OfTerms(Loss):
    """A loss that defines `_own_terms`. Each term is reduced over its own items."""

    def forward(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Tensor:
        terms = self._terms(estimate, reference, lengths, Use(self.reduction, by_clip=True))
        return reduced(terms.values(), self.reduction)

    def scores(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Scores:
        return added(self._terms(estimate, reference, lengths, Use()).values())

    def parts(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> dict[str, Scores]:
        return {name: term.scores for name, term in self._own_terms(estimate, reference, lengths, Use()).items()}

    def _of_mixtures(self, estimate: Signal, reference: Signal, lengths: Lengths, index: int | None = None) -> Scores:
        """`scores` for the search, which has moved the sources to the second-last axis."""
        return added(self._terms(estimate, reference, lengths, Use(source_axis=-2, reference_index=index)).values())

    def _terms(self, estimate: Signal, reference: Signal, lengths: Lengths, use: Use) -> dict[str, Term]:
        kind = type(self)
        if kind.parts is not _OfTerms.parts or kind.whole_parts not in (Loss.whole_parts, SumLoss.whole_parts):
            return super()._terms(estimate, reference, lengths, use)  # A user's subclass has changed the terms.
        return self._own_terms(estimate, reference, lengths, use)

    def _own_terms(self, estimate: Signal, reference: Signal, lengths: Lengths, use: Use) -> dict[str, Term]:
        raise NotImplementedError


class Wrapper(_OfTerms):
    """A loss round one other, whose reduction is the default."""

    # If `loss` is a plain callable, this holds its `FunctionLoss`. The tuple keeps that from becoming a submodule.
    _adapted: tuple[Loss, ...] = ()

    def __init__(self, loss: Callable[..., Tensor], reduction: Reduction | None) -> None:
        inner = as_loss(loss, type(self).__name__)
        super().__init__(reduction or inner.reduction)
        self.loss = loss
        self._adapted = () if inner is loss else (inner,)

    @property
    def inner(self) -> Loss:
        """The wrapped loss or function, as a `Loss`."""
        return self._adapted[0] if self._adapted else as_loss(self.loss, type(self).__name__)

    def _source_axes(self, estimate: Signal, use: Use) -> list[int | None]:
        """Where this wrapper and its loss say that the sources are. If neither does, a wrapper round them may."""
        given = [getattr(self, "source_axis", None), self.inner.criterion().source_axis]
        if given == [None, None] and use.source_axis is not None:
            return [len(leading_shape(estimate)) + 1 + use.source_axis]  # From the front, it holds for a spectrogram.
        return given


class SumLoss(_OfTerms):
    """The weighted sum of several losses. Its method `terms` gives them apart, for logging.

    Each term is reduced over the items that it can score. Inside `PITLoss` or `AlignedLoss`, all terms get one match
    and one delay.

    Call it as `loss(estimate, reference, lengths=None)` on `(..., time)` signals. It returns a scalar, or `(...)` if
    the reduction is "none".

    Args:
        losses: Each is a `Loss`, another package's loss, or a function `loss(estimate, reference)`. One that returns a
            single number is given the whole batch with its axes or, if the clips differ in length, one clip at a time.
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
        inner = tuple(as_loss(loss, "SumLoss") for loss in losses)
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

    def whole_parts(self, estimate: Signal, reference: Signal, lengths: Lengths) -> dict[str, Scores]:
        terms = self._own_terms(estimate, reference, lengths, Use("none", by_clip=True))
        return {name: term.scores for name, term in terms.items()}

    def criterion(self, reduction: Reduction | None = None) -> Criterion:
        criteria = [loss.criterion() for loss in self._inner]
        pooled = any(criterion.pooled for criterion in criteria)
        axes = [criterion.source_axis for criterion in criteria if criterion.source_axis is not None]
        if any(criterion.pools_channels for criterion in criteria) or len(set(axes)) > 1:
            raise InputError("Sources cannot be matched by a sum whose terms pool channels or differ in source_axis.")
        axis = axes[0] if axes else None
        return Criterion(self._of_mixtures, maximize=False, pooled=pooled, source_axis=axis, takes_index=True)

    def _own_terms(self, estimate: Signal, reference: Signal, lengths: Lengths, use: Use) -> dict[str, Term]:
        """The terms of all losses in one dict, each times its loss's weight. A name that is taken gets a number."""
        terms: dict[str, Term] = {}
        for index, loss in enumerate(self._inner):
            of_loss = loss._terms(estimate, reference, lengths, use)
            for name, (scores, pooled_axis) in of_loss.items():
                if self.names:
                    name = self.names[index] if len(of_loss) == 1 else f"{self.names[index]}/{name}"
                while name in terms:
                    name = f"{name}_{len(terms) + 1}"
                terms[name] = Term(Scores(self.weights[index] * scores.value, scores.skipped), pooled_axis)
        return terms

    def _needs_whole_clips(self, estimate: Signal) -> bool:
        return any(loss._needs_whole_clips(estimate) for loss in self._inner)


class PITLoss(Wrapper):
    """Permutation-invariant training: a loss with the estimated sources in the order that makes it least.

    There may be more estimates than references, up to 20. To combine losses, wrap a `SumLoss`. If that holds
    `SASDRLoss`, the order is the best one for that term.

    Call it as `loss(estimate, reference, lengths=None)` on `(..., sources, time)` signals. It returns a scalar, or
    `(..., references)` if the reduction is "none". That shape is `(..., references, channels)` with `source_axis=-3`,
    and lacks the references' axis for `SASDRLoss` alone.

    Args:
        loss: A `Loss`, another package's loss, or a function `loss(estimate, reference)`, as for `SumLoss`.
        source_axis: The axis of the sources: -2, or -3 for `(..., sources, channels, time)`. With a spectrogram, count
            it from the front. The default is the axis that a loss inside or round this one names, and otherwise -2.
        reduction: "mean", "sum" or "none". The default is that of the wrapped `Loss`, and otherwise "mean".

    Example:
        >>> import torch_kudio as tk
        >>> _, sources = tk.samples.noisy_pair(clips=3, seconds=1)
        >>> separated = 1.1 * sources[[2, 0, 1]]
        >>> tk.losses.PITLoss(tk.losses.SNRLoss())(separated, sources).round()
        tensor(-20.)
    """

    source_axis: int | None = -2  # A pickle of an earlier release may lack the attribute.

    def __init__(
        self, loss: Callable[..., Tensor], *, source_axis: int | None = None, reduction: Reduction | None = None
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

    def _own_terms(self, estimate: Signal, reference: Signal, lengths: Lengths, use: Use) -> dict[str, Term]:
        criterion = self.inner.criterion()
        if has_spectrogram(estimate, reference):
            given = with_sources(estimate, reference, lengths, *self._source_axes(estimate, use))
            in_order = in_best_order(self.inner, given)
            return self.inner._terms(in_order, given.r, given.lengths, Use(use.reduction, given.axis))
        mixtures = arranged(estimate, reference, lengths, *self._source_axes(estimate, use))
        match = self._best_match(criterion, mixtures)
        matched = mixtures.in_callers_layout(*mixtures.chosen(match))
        return self.inner._terms(*matched, Use(use.reduction, mixtures.axis))

    def _best_match(self, criterion: Criterion, mixtures: Mixtures) -> Match:
        e, r, lengths = mixtures.in_callers_layout(*mixtures.unflattened())
        if not needs_whole_clips(self.inner, r, mixtures.axis):
            return best_order(criterion, mixtures)
        sources = e.unbind(mixtures.axis)
        estimates, references = len(sources), len(r.unbind(mixtures.axis))  # Under torch.compile these are no symbols.
        if not can_try_all(math.perm(estimates, references)):
            return best_order(criterion, mixtures)
        orders = list(all_orders(estimates, references))
        candidates = (torch.stack([sources[index] for index in order], mixtures.axis) for order in orders)
        best, failed = cheapest(self.inner, orders, candidates, r, lengths, mixtures.axis)
        channels = mixtures.channels
        return Match(best.repeat_interleave(channels, 0), failed.repeat_interleave(channels), mixtures.estimates, None)


class MixITLoss(Wrapper):
    """Mixture-invariant training (Wisdom et al. 2020), which needs no isolated sources.

    The model hears the sum of N mixtures, and gives M outputs. Each output is assigned to one mixture, and the loss
    compares each mixture with the sum of its outputs. Of the N^M assignments, at most 65536, the best one counts.

    Call it as `loss(outputs, mixtures, lengths=None)` on `(..., M, time)` and `(..., N, time)` signals. It returns a
    scalar or, if the reduction is "none", `(..., N)`. With `SASDRLoss` that shape is `(...)`.

    Args:
        loss: A `Loss`, another package's loss, or a function `loss(estimate, reference)`, as for `SumLoss`.
        source_axis: The axis of M and N: -2, or -3 if they have channels, which then get one assignment. Its default,
            and its meaning for a spectrogram, are as for `PITLoss`.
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

    source_axis: int | None = None  # A pickle of an earlier release lacks the attribute.

    def __init__(
        self, loss: Callable[..., Tensor], *, source_axis: int | None = None, reduction: Reduction | None = None
    ) -> None:
        super().__init__(loss, reduction)
        self.source_axis = source_axis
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
        axes = self._source_axes(estimate, Use())
        if has_spectrogram(estimate, reference):
            return best_mixtures(self.inner, with_sources(estimate, reference, lengths, *axes))
        return self._best_assignment(as_outputs(estimate, reference, lengths, *axes))

    def _own_terms(self, estimate: Signal, reference: Signal, lengths: Lengths, use: Use) -> dict[str, Term]:
        if has_spectrogram(estimate, reference):
            given = with_sources(estimate, reference, lengths, *self._source_axes(estimate, use))
            sums = remixed(given, best_mixtures(self.inner, given))
            return self.inner._terms(sums, given.r, given.lengths, Use(use.reduction, given.axis))
        outputs = as_outputs(estimate, reference, lengths, *self._source_axes(estimate, use))
        remix = outputs.remixed(self._best_assignment(outputs))
        return self.inner._terms(remix.estimate, remix.reference, remix.lengths, Use(use.reduction, outputs.axis))

    def _best_assignment(self, outputs: Outputs) -> Tensor:
        r = outputs.r.movedim(-2, outputs.axis)
        if not needs_whole_clips(self.inner, r, outputs.axis):
            return best_assignment(self.inner.criterion(), outputs)
        output_count, mixture_count = len(outputs.e.unbind(-2)), len(outputs.r.unbind(-2))
        if not can_try_all(mixture_count**output_count):
            return best_assignment(self.inner.criterion(), outputs)
        ways = list(all_assignments(output_count, mixture_count))
        lengths = None if outputs.lengths is None else outputs.lengths.movedim(-1, outputs.axis + 1)
        candidates = (outputs.remixed(moved(torch.tensor(way, device="cpu"), r.device)).estimate for way in ways)
        best, _ = cheapest(self.inner, ways, candidates, r, lengths, outputs.axis)
        return best.reshape(*r.shape[: outputs.axis], output_count)


class AlignedLoss(Wrapper):
    """A loss after each item's delay is removed, as by `torch_kudio.align`. The gradient flows through the shift.

    Call it as `loss(estimate, reference, lengths=None)` on `(..., time)` signals. It returns a scalar, or `(...)` if
    the reduction is "none". The two time axes may differ, and `lengths` may be `(estimate_lengths, reference_lengths)`.

    Args:
        loss: A `Loss`, another package's loss, or a function `loss(estimate, reference)`, as for `SumLoss`.
        sample_rate: In Hz.
        max_seconds: The largest delay to search for, in either direction. A small one saves time and memory. None
            searches all.
        fractional: Also remove the part of the delay that is less than a sample, by interpolation.
        min_correlation: An item whose absolute correlation is below this is scored without a shift.
        source_axis: -3 if the sources have channels, which then share one delay. By default each item has its own.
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

    source_axis: int | None = None  # A pickle of an earlier release lacks the attribute.

    def __init__(
        self,
        loss: Callable[..., Tensor],
        sample_rate: int,
        *,
        max_seconds: float | None = None,
        fractional: bool = False,
        min_correlation: float = 0.5,
        source_axis: int | None = None,
        reduction: Reduction | None = None,
    ) -> None:
        super().__init__(loss, reduction)
        self.sample_rate = as_sample_rate(sample_rate)
        self.max_seconds = max_seconds
        self.fractional = fractional
        self.min_correlation = min_correlation
        self.source_axis = source_axis
        if isinstance(loss, (PITLoss, MixITLoss)):
            name = type(loss).__name__
            warn(
                f"AlignedLoss({name}(...)) aligns each output with the reference in its own place, before they are "
                f"matched. Write {name}(AlignedLoss(...)), which finds the delay of each pair."
            )

    def _own_terms(self, estimate: Signal, reference: Signal, lengths: PairLengths, use: Use) -> dict[str, Term]:
        if has_spectrogram(estimate, reference):
            raise InputError("AlignedLoss shifts samples, so it takes only waveforms. Pass the spectrogram's inverse.")
        source_axis = use.source_axis or self.source_axis
        aligned = align(
            estimate,
            reference,
            self.sample_rate,
            max_seconds=self.max_seconds,
            fractional=self.fractional,
            min_correlation=self.min_correlation,
            on_mismatch="keep",
            lengths=lengths,
            source_axis=source_axis,
        )
        if source_axis is not None:
            source_axis = as_source_axis(source_axis, aligned[0].ndim)
        inner_use = Use(use.reduction, source_axis, is_trial=use.is_trial, reference_index=use.reference_index)
        return self.inner._terms(*aligned, inner_use)

    def _needs_whole_clips(self, estimate: Signal) -> bool:
        return self.inner._needs_whole_clips(estimate)

    def criterion(self, reduction: Reduction | None = None) -> Criterion:
        if self.inner.criterion().pooled:
            raise InputError("Sources cannot be both aligned and matched under a pooled loss; wrap SNRLoss instead.")
        axis = self.inner.criterion().source_axis if self.source_axis is None else self.source_axis
        return Criterion(self._of_mixtures, maximize=False, source_axis=axis, takes_index=True)


def _checked_weights(weights: Sequence[float] | Tensor | None, count: int) -> list[float]:
    """The weights of a sum of `count` losses."""
    if weights is None:
        return [1.0] * count
    listed = weights.tolist() if isinstance(weights, Tensor) else list(weights)
    if len(listed) != count or not all(isinstance(weight, numbers.Real) and math.isfinite(weight) for weight in listed):
        raise InputError(f"weights must be {count} finite numbers, one for each loss, not {listed!r}.")
    return [float(weight) for weight in listed]
