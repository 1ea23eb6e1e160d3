"""A user's loss, item by item. `batch_loss.py` has the functions that need the whole batch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..convention import PairLengths, Signal, as_batch, can_read, masked
from ..errors import InputError, warn
from ..scores import Scores
from .metric import CustomMetric, SignalLengths, is_out_of_memory


class EachLoss(CustomMetric):
    """A loss that gives a value for each item. `nan_means` is as for `losses.Loss`."""

    def __init__(
        self, function: Callable[..., Any], name: str | None = None, axes: int = 0, nan_means: str | None = None
    ) -> None:
        super().__init__(function, name, axes=axes)
        if nan_means not in (None, "skip", "fail"):
            raise InputError(f'The nan_means of {self.name} must be "skip", "fail" or None, not {nan_means!r}.')
        self.nan_means = nan_means
        self.nan_fails = nan_means == "fail"

    def scores(self, estimate: Signal, reference: Signal, lengths: PairLengths = None) -> Scores:
        scores = super().scores(estimate, reference, lengths)
        if self.nan_means is None and can_read(scores.skipped) and scores.skipped.any():
            self._warn_unless_silent(scores.skipped, estimate, reference, lengths)
        return scores

    def _values(self, signals: list[Tensor], lengths: SignalLengths, sample_rate: int | None) -> dict[str, Tensor]:
        if self.axes and lengths and "lengths" not in self.roles.parameters and can_read(lengths[0]):
            in_items = lengths[0].flatten(1)
            if (in_items != in_items[:, :1]).any():
                warn(
                    f"{self.name} gets the sources of a clip together, but their lengths differ. So it scores the "
                    "padding of the shorter ones, as zeros. To leave that out, give it a parameter lengths."
                )
        return super()._values(signals, lengths, sample_rate)

    def _warn_unless_silent(self, skipped: Tensor, estimate: Signal, reference: Signal, lengths: Any) -> None:
        """A silent reference explains a NaN. Any other may be a bug, on which a whole run would train with 0."""
        batch = as_batch(estimate, reference, lengths)
        sounds = masked(batch.reference, batch.lengths).ne(0).any(-1).reshape(skipped.numel(), -1).any(-1)
        if (skipped.flatten() & sounds).any():
            warn(
                f"{self.name} is NaN for items whose reference is not silent. They are left out, and teach nothing. "
                'If that is meant, give the loss the attribute nan_means = "skip". With "fail", the loss becomes NaN.'
            )


class CustomLoss(EachLoss):
    """Also takes a loss from another package, which may average its batch or need `(batch, channels, time)`.

    The first call finds out whether the loss is of that kind. If so, it is called once for each item from then on.
    """

    scores_each_item = False  # True once the loss has returned a value for each item of a batch.
    _added_axes = 0  # If it is called for each item: 1 for the axis of the batch, or 2 for that of channels too.

    def __init__(self, function: Callable[..., Any], axes: int = 0) -> None:
        super().__init__(function, axes=axes, nan_means=getattr(function, "nan_means", None))

    def _call(self, signals: list[Tensor], lengths: SignalLengths, sample_rate: int | None) -> Any:
        if self._added_axes:
            return self._call_for_each_item(signals, lengths, self._added_axes)
        try:
            value = self.call(signals, lengths)
        except Exception as error:
            if self.scores_each_item or is_out_of_memory(error):
                raise
            try:
                return self._call_for_each_item(signals, lengths, added_axes=2)  # Perhaps it needs channels.
            except Exception:
                raise error from None

        count = len(signals[0])
        if isinstance(value, Tensor) and value.shape[:1] != (count,):  # It has reduced the batch.
            return self._call_for_each_item(signals, lengths, added_axes=1)
        self.scores_each_item = True
        return value.reshape(count, -1).mean(-1) if isinstance(value, Tensor) else value

    def _call_for_each_item(self, signals: list[Tensor], lengths: SignalLengths, added_axes: int) -> Tensor:
        items_of_signals = [signal.unbind() for signal in signals]
        new_axes = (None,) * added_axes  # As an index, each None adds a leading axis of size 1.
        values = []
        for index in range(len(signals[0])):
            item = [items[index][new_axes] for items in items_of_signals]
            values.append(self.call(item, [own[index : index + 1] for own in lengths]).mean())
        self._added_axes = added_axes
        return torch.stack(values)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Unpickle from the two arguments alone, which every release has stored under these names."""
        CustomLoss.__init__(self, state["function"], state["axes"])
