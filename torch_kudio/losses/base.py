"""What all losses share."""

from typing import Literal

from torch import Tensor, nn

from ..convention import Lengths, Signal
from ..custom import EachLoss
from ..errors import InputError, warn
from ..functional.search import Criterion
from ..kernels.internals import at_trace_time
from ..scores import Reduction, Scores
from ..spectrograms import leading_shape
from .terms import Term, Use


class Loss(nn.Module):
    """The base class of the losses. To write your own, subclass it and define `each`.

    Call it as `loss(estimate, reference, lengths=None)` on `(..., time)` signals. It returns a scalar, or `(...)` if
    the reduction is "none". An item that cannot be scored is skipped: it gets zero gradient, and a loss of 0 under
    "none". An item that holds NaN or inf makes the loss NaN. A subclass also works inside `SumLoss`, `PITLoss`,
    `MixITLoss` and `AlignedLoss`.

    The class attribute `nan_means` says what a NaN from `each` stands for. With "skip" the item is left out, and with
    "fail" the loss becomes NaN. The default, None, leaves the item out, and warns unless its reference is silent. That
    check makes the CPU wait for a GPU, and is not made under `torch.compile`.

    Args:
        reduction: "mean" or "sum" over the items that are not skipped, or "none" for the loss of each item.

    Example:
        >>> import torch
        >>> import torch_kudio as tk
        >>> class PeakLoss(tk.losses.Loss):
        ...     def each(self, estimate, reference):
        ...         return (estimate - reference).abs().amax(-1)
        >>> PeakLoss()(torch.tensor([[1.0, 3.0], [2.0, 9.0]]), torch.ones(2, 2), lengths=[2, 1])
        tensor(1.5000)
    """

    nan_means: Literal["skip", "fail"] | None = None

    def __init__(self, reduction: Reduction = "mean") -> None:
        super().__init__()
        if reduction not in ("mean", "sum", "none"):
            raise InputError(f'reduction must be "mean", "sum" or "none", not {reduction!r}.')
        self.reduction = reduction

    def forward(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Tensor:
        """Compute the loss. The class's docstring says if the signals need more axes, such as sources.

        Args:
            estimate: The model's output, as `(..., time)`.
            reference: The clean signal, as `(..., time)`.
            lengths: For a padded batch, each item's length in samples, such as `(batch,)` integers.

        Returns:
            A scalar, which is 0 if all items are skipped. If the reduction is "none", the loss of each item as `(...)`.
        """
        return self.scores(estimate, reference, lengths).reduce(self.reduction)

    def each(self, estimate: Tensor, reference: Tensor) -> Tensor:
        """The formula of a subclass. The built-in losses do not define it.

        It never sees padding, unless it also has a parameter `lengths`. It then gets the whole batch, with zeros for
        padding.

        Args:
            estimate: The model's output, as `(items, time)` in float32 or float64.
            reference: The clean signal, in the same shape and dtype.

        Returns:
            The loss of each item as `(items,)`, with NaN for an item to skip.
        """
        raise NotImplementedError("a subclass of Loss defines each(self, estimate, reference)")

    def terms(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> dict[str, Tensor]:
        """The loss's weighted terms, for logging. A loss that is no sum has one term.

        Args:
            estimate: The model's output, as `(..., time)`.
            reference: The clean signal, as `(..., time)`.
            lengths: For a padded batch, each item's length in samples, such as `(batch,)` integers.

        Returns:
            A dict from each term's name to its value, reduced as the loss is. The values add up to the loss.
        """
        terms = self._terms(estimate, reference, lengths, Use(self.reduction, by_clip=True))
        return {name: term.scores.reduce(self.reduction) for name, term in terms.items()}

    def scores(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Scores:
        """The loss of each item before the reduction. The wrappers and `pit` work from this.

        Args:
            estimate: The model's output, as `(..., time)`.
            reference: The clean signal, as `(..., time)`.
            lengths: For a padded batch, each item's length in samples, such as `(batch,)` integers.

        Returns:
            `Scores` with two tensors of shape `(...)`: `value`, which is NaN for a skipped item, and the mask
            `skipped`.
        """
        return EachLoss(self.each, type(self).__name__, nan_means=self.nan_means).scores(estimate, reference, lengths)

    def parts(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> dict[str, Scores]:
        """Like `scores`, for each term of a sum.

        Args:
            estimate: The model's output, as `(..., time)`.
            reference: The clean signal, as `(..., time)`.
            lengths: For a padded batch, each item's length in samples, such as `(batch,)` integers.

        Returns:
            A dict from each term's name to its weighted `Scores`, of shape `(...)`.
        """
        return {type(self).__name__: self.scores(estimate, reference, lengths)}

    def whole_parts(self, estimate: Signal, reference: Signal, lengths: Lengths) -> dict[str, Scores]:
        """Like `parts`, for signals that no wrapper has rearranged.

        The two differ only for a function or another package's loss in a sum. If the signals have three axes or more,
        that gets the channels of each clip together here, as `(items, channels, time)`.

        Args:
            estimate: The model's output, as `(..., time)`.
            reference: The clean signal, as `(..., time)`.
            lengths: For a padded batch, each item's length in samples, such as `(batch,)` integers.

        Returns:
            A dict from each term's name to its weighted `Scores`. They are `(...)`, or lack the channels' axis if the
            term gives one value for a clip.
        """
        return self.parts(estimate, reference, lengths)

    def criterion(self, reduction: Reduction | None = None) -> Criterion:
        """The loss in the form by which `pit`, `PITLoss` and `MixITLoss` search for the best match.

        Args:
            reduction: The reduction that a fused kernel should apply itself. With None it gives each item's loss.

        Returns:
            A `Criterion`, which holds `scores` and says whether the loss pools the sources or has a fused kernel.
        """
        return Criterion(self.scores, maximize=False)

    def extra_repr(self) -> str:
        options = {name: value for name, value in vars(self).items() if name[0] != "_" and name != "training"}
        return ", ".join(f"{name}={value!r}" for name, value in options.items())

    def _terms(self, estimate: Signal, reference: Signal, lengths: Lengths, use: Use) -> dict[str, Term]:
        """`parts`, for a caller that says how it will use them. The signals have the layout that the user gave."""
        terms = {}
        parts = self.whole_parts if use.by_clip else self.parts
        for name, scores in parts(estimate, reference, lengths).items():
            pools_the_last_axis = scores.value.ndim < len(leading_shape(estimate))
            terms[name] = Term(scores, pooled_axis=-1 if pools_the_last_axis else None)
        return terms

    def _needs_whole_clips(self, estimate: Signal) -> bool:
        """Whether the loss needs all the sources of a clip of this shape together, and has no value for one."""
        return False

    def _warn_if_too_short(self, estimate: Signal, least: int) -> None:
        """Warn if the shape alone shows that no item can count, which would go unseen for a whole training run."""
        if 0 < estimate.shape[-1] < least:
            _warn_of_crops(type(self).__name__, least)


@at_trace_time
def _warn_of_crops(name: str, least: int) -> None:
    warn(f"{name} needs clips of at least {least} samples. These are shorter, so it is 0 and teaches nothing.")
