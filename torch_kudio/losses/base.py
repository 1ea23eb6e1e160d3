"""What all losses share."""

from torch import Tensor, nn

from ..convention import Lengths, Signal
from ..custom import CustomMetric
from ..errors import InputError, warn
from ..functional.permutation import Criterion
from ..kernels.internals import at_trace_time
from ..scores import Reduction, Scores


class Loss(nn.Module):
    """Base of the losses. A subclass gives `each`, and so works under `PITLoss`, `AlignedLoss` and `SumLoss`.

    >>> import torch
    >>> class PeakLoss(Loss):
    ...     def each(self, estimate, reference):
    ...         return (estimate - reference).abs().amax(-1)
    >>> PeakLoss()(torch.tensor([[1.0, 3.0], [2.0, 9.0]]), torch.ones(2, 2), lengths=[2, 1])
    tensor(1.5000)
    """

    def __init__(self, reduction: Reduction = "mean") -> None:
        super().__init__()
        if reduction not in ("mean", "sum", "none"):
            raise InputError(f'reduction must be "mean", "sum" or "none", not {reduction!r}.')
        self.reduction = reduction

    def forward(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Tensor:
        """The reduced loss of `(..., time)` signals."""
        return self.scores(estimate, reference, lengths).reduce(self.reduction)

    def each(self, estimate: Tensor, reference: Tensor) -> Tensor:
        """One loss for each row of `(items, time)` signals, or NaN to leave an item out.

        It never sees padding, unless it takes `lengths` too. It then gets the whole batch, with zeros for padding.
        """
        raise NotImplementedError("a subclass of Loss defines each(self, estimate, reference)")

    def terms(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> dict[str, Tensor]:
        """The reduced and weighted terms by name, for logging. Their sum is the loss."""
        parts = self.whole_parts(estimate, reference, lengths)
        return {name: part.reduce(self.reduction) for name, part in parts.items()}

    def scores(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Scores:
        """The loss of each item, and which items are left out."""
        return CustomMetric(self.each, type(self).__name__).scores(estimate, reference, lengths)

    def parts(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> dict[str, Scores]:
        """The same for each term."""
        return {type(self).__name__: self.scores(estimate, reference, lengths)}

    def whole_parts(self, estimate: Signal, reference: Signal, lengths: Lengths) -> dict[str, Scores]:
        """`parts` of signals as the caller has them, whose channels a loss from elsewhere is to get together."""
        return self.parts(estimate, reference, lengths)

    def criterion(self, reduction: Reduction | None = None) -> Criterion:
        """The loss as `pit` needs it; a fused form may apply `reduction` itself."""
        return Criterion(self.scores, maximize=False)

    def extra_repr(self) -> str:
        options = {name: value for name, value in vars(self).items() if name[0] != "_" and name != "training"}
        return ", ".join(f"{name}={value!r}" for name, value in options.items())

    def _warn_if_too_short(self, estimate: Signal, least: int) -> None:
        """Warn if the shape alone shows that no item can count, which would go unseen for a whole training run."""
        if 0 < estimate.shape[-1] < least:
            _warn_of_crops(type(self).__name__, least)


@at_trace_time
def _warn_of_crops(name: str, least: int) -> None:
    warn(f"{name} needs clips of at least {least} samples. These are shorter, so it is 0 and teaches nothing.")
