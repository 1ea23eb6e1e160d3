"""A weight for each source, for any loss."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..convention import Lengths, Signal, as_lengths
from ..errors import InputError
from ..functional.search import Criterion
from ..functional.stft_options import listed, number_within
from ..primitives.numerics import constant, divide, table_of
from ..scores import Reduction, Scores
from ..spectrograms import as_tensors, broadcast_shapes, leading_shape, source_axis_in
from .terms import Term, Use
from .wrappers import Wrapper


class SourceWeightedLoss(Wrapper):
    """A loss with a weight for each source, as Demucs has one for each stem.

    The result is the weighted mean over the items that are not skipped. For the reductions "sum" and "none", the
    weights are scaled to a mean of 1. They belong to the references. Inside `PITLoss` or `MixITLoss`, they count in the
    search for the match too.

    Call it as `loss(estimate, reference, lengths=None)` on `(..., sources, time)` signals. It returns a scalar, or
    `(..., sources)` if the reduction is "none". That shape is `(..., sources, channels)` with `source_axis=-3`.

    Args:
        loss: A `Loss`, another package's loss, or a function `loss(estimate, reference)`. The last two get one source
            of one clip at a time.
        weights: A number for each source that is not negative.
        source_axis: The axis of the sources: -2, the default, or -3 for `(..., sources, channels, time)`.
            With a spectrogram, count it from the front.
        reduction: "mean", "sum" or "none". The default is that of the wrapped `Loss`, and otherwise "mean".

    Example:
        >>> import torch
        >>> import torch_kudio as tk
        >>> errors = torch.tensor([[1.0, 1.0], [5.0, 5.0]])  # (sources, time)
        >>> tk.losses.SourceWeightedLoss(tk.losses.L1Loss(), weights=[3, 1])(errors, torch.zeros(2, 2))
        tensor(2.)
    """

    def __init__(
        self,
        loss: Callable[..., Tensor],
        weights: Sequence[float] | Tensor,
        *,
        source_axis: int | None = None,
        reduction: Reduction | None = None,
    ) -> None:
        super().__init__(loss, reduction)
        self.weights = [number_within(weight, "Each weight", 0, 1e30) for weight in listed(weights, "weights")]
        if not any(self.weights):
            raise InputError("With all weights at 0 there is nothing to measure.")
        self.source_axis = source_axis

    def criterion(self, reduction: Reduction | None = None) -> Criterion:
        axis = self.inner.criterion().source_axis if self.source_axis is None else self.source_axis
        return Criterion(self._of_mixtures, maximize=False, source_axis=axis, takes_index=True)

    def _own_terms(self, estimate: Signal, reference: Signal, lengths: Lengths, use: Use) -> dict[str, Term]:
        # A wrapper round this one has checked the axis. `PITLoss` and `MixITLoss` inside it have their own.
        given = [self.source_axis, getattr(self.inner, "source_axis", None), self.inner.criterion().source_axis]
        e, r = as_tensors(estimate, reference)
        axis = use.source_axis or source_axis_in(e, r, given)
        if len(leading_shape(r)) < -axis - 1:
            raise InputError(f"SourceWeightedLoss takes (..., sources, time), not {tuple(r.shape)}.")

        if not e.is_complex() and axis < -2 and self.inner._needs_whole_clips(e.select(axis, 0)):
            terms = self._terms_by_source(e, r, lengths, axis)
        else:
            terms = self.inner._terms(e, r, lengths, Use(source_axis=axis, reference_index=use.reference_index))
        return {name: self._weighted(name, term, axis, use) for name, term in terms.items()}

    def _needs_whole_clips(self, estimate: Signal) -> bool:
        return self.inner._needs_whole_clips(estimate)

    def _terms_by_source(self, e: Tensor, r: Tensor, lengths: Lengths, axis: int) -> dict[str, Term]:
        """For a function that needs the channels of a source together."""
        shape = broadcast_shapes(leading_shape(e), leading_shape(r))
        of_items = as_lengths(lengths, shape, max(e.shape[-1], r.shape[-1]), e.device)
        e, r = e.expand(*shape, -1), r.expand(*shape, -1)
        by_source = []
        for source in range(e.shape[axis]):
            own_lengths = None if of_items is None else of_items.reshape(shape).select(axis + 1, source)
            own_signals = e.select(axis, source), r.select(axis, source)
            by_source.append(self.inner._terms(*own_signals, own_lengths, Use("none", by_clip=True)))
        terms = {}
        for name in by_source[0]:
            scores = [of_source[name].with_all_axes() for of_source in by_source]
            value = torch.stack([own.value for own in scores], axis + 1)
            terms[name] = Term(Scores(value, torch.stack([own.skipped for own in scores], axis + 1)))
        return terms

    def _weighted(self, name: str, term: Term, axis: int, use: Use) -> Term:
        if term.pooled_axis == axis + 1:
            raise InputError(f"{name} gives one value for all the sources of a clip, so they cannot be weighted.")
        value, skipped = term.with_all_axes()
        count = len(self.weights)
        shares = tuple([weight * count / sum(self.weights) for weight in self.weights])  # Their mean is 1.
        if use.reference_index is not None:
            if use.reference_index >= count:
                raise InputError(f"There are {count} weights, but more sources. Check the weights and source_axis.")
            return Term(Scores(value * shares[use.reference_index], skipped))

        sources = value.shape[axis + 1]
        if sources != count:
            raise InputError(f"There are {count} weights, but {sources} sources. Check the weights and source_axis.")
        factors = constant(table_of, value, value.dtype, shares).reshape(count, *[1] * (-2 - axis))
        if use.reduction == "mean":  # The mean leaves out the skipped items, so it must leave out their weights too.
            scored = ~skipped
            factors = factors * divide(scored.sum().to(value.dtype), (factors * scored).sum())
        return Term(Scores(value * factors, skipped))
