"""A plain function, or another package's loss, as a `Loss` that the wrappers can hold."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from ..catalog.selection import built_in_entries
from ..catalog.signatures import has_formula, is_function, name_of
from ..convention import Lengths, Signal
from ..custom import BatchLoss, CustomLoss
from ..custom.trial import Habits
from ..errors import InputError, warn
from ..functional.permutation import criterion_of
from ..functional.search import Criterion
from ..kernels.internals import at_trace_time
from ..scores import Reduction, Scores
from .base import Loss
from .terms import Term, Use


class FunctionLoss(Loss):
    """A callable as a loss. It is no submodule, since its wrapper already holds it as one.

    Checkpoints hold this class and its attributes by their names.
    """

    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self._name = name_of(function)
        # These two are for a user's function. The first gives it the channels of a clip together.
        self._with_channels: CustomLoss | None = None
        self._on_batch: BatchLoss | None = None
        if has_formula(_without_partial(function)):
            self._criterion = criterion_of(function, maximize=False, options={})
        else:
            self._with_channels = CustomLoss(function, axes=1)
            self._on_batch = BatchLoss(function)
            self._criterion = Criterion(CustomLoss(function).scores, maximize=False)

    def scores(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Scores:
        return self._criterion.measure(estimate, reference, lengths)  # type: ignore[arg-type]

    def parts(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> dict[str, Scores]:
        return {self._name: self.scores(estimate, reference, lengths)}

    def criterion(self, reduction: Reduction | None = None) -> Criterion:
        return self._criterion

    def _terms(self, estimate: Signal, reference: Signal, lengths: Lengths, use: Use) -> dict[str, Term]:
        if self._on_batch is None or self._with_channels is None or use.reduction is None:
            return super()._terms(estimate, reference, lengths, use)
        axes = getattr(estimate, "ndim", 0)
        if not use.by_clip and axes >= 3:
            self._warn_of_two_meanings(self._on_batch.habits(estimate), use)
        if use.reduction == "mean":
            scores = self._on_batch.mean(estimate, reference, lengths)
            if scores is not None:
                return {self._name: Term(scores)}
        if use.by_clip and axes >= 3:
            return {
                self._name: self._in_bare_sum(self._on_batch, self._with_channels, estimate, reference, lengths, use)
            }
        if self._on_batch.needs_whole_clips(estimate):
            return {self._name: Term(self._on_batch.by_clip(estimate, reference, lengths))}
        return {self._name: Term(self.scores(estimate, reference, lengths))}

    def _in_bare_sum(
        self, on_batch: BatchLoss, with_channels: CustomLoss, e: Signal, r: Signal, lengths: Lengths, use: Use
    ) -> Term:
        """In a `SumLoss` that no other wrapper holds, the channels of a clip have one value."""
        if use.reduction == "mean":
            habits = on_batch.habits(e)
            if habits.takes_clips and habits.is_mean_of_items:  # Then no channel's NaN or padding reaches another's.
                return Term(self.scores(e, r, lengths))
        if e.ndim > 3 and on_batch.needs_whole_clips(e):
            value, skipped = on_batch.by_clip(e, r, lengths)
            return Term(Scores(value[..., 0], skipped[..., 0]), pooled_axis=-1)
        return Term(with_channels.scores(e, r, lengths), pooled_axis=-1)

    def _warn_of_two_meanings(self, habits: Habits, use: Use) -> None:
        """The function takes both single waveforms and whole clips, and means something else on each."""
        if use.is_trial or not (habits.takes_clips and habits.takes_items) or habits.splits_into_items():
            return
        if habits.gives_each_item:
            reading = "It gets them one by one. To get the whole batch with its axes, make it return one number."
        elif habits.counts_axes_from_front:
            reading = (
                "It gets them together, so its axis 1 is not time. Count its axes from the end: time is -1, and the "
                "sources or channels are -2."
            )
        elif use.reduction != "mean":
            reading = "Each item has the value of its whole clip. For its own value, return one for each item."
        else:
            return
        _warn(f"{self._name} gives other values for a clip's waveforms one by one than for all together. {reading}")

    def _needs_whole_clips(self, estimate: Signal) -> bool:
        return self._on_batch is not None and self._on_batch.needs_whole_clips(estimate)

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        """Unpickle. Release 0.2 had no `_on_batch`."""
        super().__setstate__(attributes)
        if "_on_batch" not in attributes:
            self._on_batch = None if self._with_channels is None else BatchLoss(self._with_channels.function)


@at_trace_time
def _warn(message: str) -> None:
    warn(message)


def as_loss(loss: Callable[..., Tensor], wrapper: str) -> Loss:
    """What a wrapper was given, as a `Loss`. `wrapper` is its name, for the error."""
    if isinstance(loss, Loss):
        return loss
    entries = built_in_entries(_without_partial(loss))
    higher_is_better = bool(entries) and entries[0].outputs[0].maximize  # Minimising such a metric would make it worse.
    if not is_function(loss) or higher_is_better:
        raise InputError(
            f"{wrapper} wraps a loss such as SISDRLoss(), not {loss!r}. For a metric, use pit() or align()."
        )
    return FunctionLoss(loss)


def _without_partial(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The function inside a `functools.partial`. Any other is returned as it is."""
    return getattr(function, "func", function)
