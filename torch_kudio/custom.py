"""A user's function, wrapped so that it can be called like one of the package's formulas.

The wrapper keeps padding, half precision and autocast away from the function, and applies the rule for bad items to
what it returns.
"""

import math
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .catalog.signatures import name_of, parameters_of, reference_keyword, takes_reference
from .convention import Lengths, Signal, as_batch, lengths_or_full, masked, moved
from .errors import InputError
from .kernels.internals import is_concrete
from .measures import MAIN
from .scores import Scores, judge


class CustomMetric:
    """Calls `function(estimate[, reference], **options)` on `(items, time)` signals of float32 or float64.

    The function also gets `sample_rate` and `lengths` if it has parameters of those names. If it has no `lengths`, it
    is called once for each length in the batch, and so never sees padding. It returns a value for each item, or a dict
    of such values. A NaN marks an item as skipped.

    With `axes`, each item keeps so many axes before time, as in `(items, sources, time)`.

    A call passes through these methods in turn. `_values_with_finite_gradients` guards the gradient, `_values` chooses
    the keywords and removes padding, `_checked_call` checks what comes back, and `_call` calls the function.
    """

    def __init__(
        self, function: Callable[..., Any], name: str | None = None, options: Mapping[str, Any] = {}, axes: int = 0
    ) -> None:
        self.function = function
        self.name = name or name_of(function)
        self.options = options
        self.axes = axes
        self.parameters = tuple(parameters_of(function))
        self.takes_reference = takes_reference(function, options)
        self.reference_keyword = reference_keyword(function, options)

    def __call__(
        self, estimate: Signal, reference: Signal, lengths: Lengths = None, sample_rate: int | None = None
    ) -> dict[str, Scores]:
        """The scores of `(..., time)` signals by key. The key is `MAIN` if the function returns no dict."""
        batch = as_batch(estimate, reference, lengths)
        if len(batch.shape) < self.axes:
            raise InputError(f"{self.name} needs {self.axes} axes before time, and the signals have {batch.shape}.")
        outer_shape = batch.shape[: len(batch.shape) - self.axes]
        shape = (math.prod(outer_shape), *batch.shape[len(outer_shape) :])

        wanted = [batch.estimate, batch.reference] if self.takes_reference else [batch.estimate]
        signals = []
        for rows in wanted:
            copy = masked(rows, batch.lengths).to(batch.dtype, copy=True)  # The function may change it in place.
            signals.append(copy.reshape(*shape, copy.shape[-1]))
        item_lengths = None if batch.lengths is None else lengths_or_full(batch.estimate, batch.lengths).reshape(shape)
        witness = torch.stack([(0 * signal).sum(-1) for signal in signals]).sum(0)  # NaN where a signal is not finite.

        scores = {}
        for key, value in self._values_with_finite_gradients(signals, item_lengths, sample_rate).items():
            pools_the_sources = value.ndim < witness.ndim
            item_witness = witness.flatten(1).sum(1) if pools_the_sources else witness
            judged = judge(value.masked_fill(value.isnan(), 0), value.isnan(), item_witness)
            scores[key] = judged.shaped((*outer_shape, *value.shape[1:]), batch.dtype)
        return scores

    def scores(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Scores:
        """The scores of a function that must have a single output, as a loss must."""
        scores = self(estimate, reference, lengths)
        if list(scores) != [MAIN]:
            raise InputError(f"{self.name} must return one value per item, but returned {', '.join(scores)}.")
        return scores[MAIN]

    def _values_with_finite_gradients(
        self, signals: list[Tensor], lengths: Tensor | None, sample_rate: int | None
    ) -> dict[str, Tensor]:
        """Where the function skips an item by returning NaN, its gradient is NaN too. Keep that from the signals."""
        if not (torch.is_grad_enabled() and any(signal.requires_grad for signal in signals)):
            return self._values(signals, lengths, sample_rate)

        if not is_concrete(*signals):
            # torch.compile cannot trace a hook. So find the skipped items in a first call, and detach them.
            trial = self._values([signal.detach().clone() for signal in signals], lengths, sample_rate)
            skipped = self._skipped_items(trial)
            guarded = [torch.where(skipped, signal.detach(), signal) for signal in signals]
            return self._values(guarded, lengths, sample_rate)

        values = self._values([signal.clone() for signal in signals], lengths, sample_rate)
        skipped = self._skipped_items(values)

        def zero_where_skipped(gradient: Tensor | None) -> Tensor | None:
            return None if gradient is None else torch.where(skipped & ~gradient.isfinite(), 0, gradient)

        for signal in signals:
            if signal.requires_grad:
                signal.register_hook(zero_where_skipped)
        return values

    def _skipped_items(self, values: dict[str, Tensor]) -> Tensor:
        """A mask of the items for which any output is NaN, in a shape that broadcasts against the signals."""
        masks = [value.isnan().unsqueeze(-1).flatten(1).any(1) for value in values.values()]
        return torch.stack(masks).any(0).reshape(-1, *[1] * (self.axes + 1))

    def _values(self, signals: list[Tensor], lengths: Tensor | None, sample_rate: int | None) -> dict[str, Tensor]:
        estimate = signals[0]
        if estimate.numel() == 0:
            return _no_values(estimate)
        keywords = dict(self.options)
        if "sample_rate" in self.parameters and sample_rate is not None:
            keywords.setdefault("sample_rate", sample_rate)
        if "lengths" in self.parameters:
            if lengths is None:
                lengths = torch.full(estimate.shape[:-1], estimate.shape[-1], dtype=torch.int64, device=estimate.device)
            keywords["lengths"] = lengths
        elif lengths is not None:
            return self._values_by_length(signals, lengths, keywords)
        return self._checked_call(signals, keywords)

    def _values_by_length(self, signals: list[Tensor], lengths: Tensor, keywords: dict[str, Any]) -> dict[str, Tensor]:
        """Call the function on the items of each length in turn, without their padding. Empty items get NaN."""
        estimate = signals[0]
        items_by_length: dict[int, list[int]] = {}
        longest_of_each_item = lengths.reshape(len(lengths), -1).amax(1).tolist()
        for item, length in enumerate(longest_of_each_item):
            if length > 0:
                items_by_length.setdefault(length, []).append(item)

        values: dict[str, Tensor] = {}
        for length, items in items_by_length.items():
            index = moved(torch.tensor(items, device="cpu"), estimate.device)
            unpadded = [signal[index, ..., :length] for signal in signals]
            for key, part in self._checked_call(unpadded, keywords).items():
                if key not in values:
                    values[key] = part.new_full((len(estimate), *part.shape[1:]), math.nan)
                values[key] = values[key].index_copy(0, index, part)
        return values or _no_values(estimate)

    def _checked_call(self, signals: list[Tensor], keywords: dict[str, Any]) -> dict[str, Tensor]:
        """Call the function, and bring what it returns into the form of a dict of tensors."""
        estimate = signals[0]
        try:
            with torch.autocast("cpu" if estimate.is_meta else estimate.device.type, enabled=False):
                returned = self._call(signals, keywords)
        except (Exception, SystemExit) as error:
            raise InputError(f"{self.name} raised {type(error).__name__}: {error}") from error
        if hasattr(returned, "_asdict"):  # A named tuple.
            returned = returned._asdict()
        if not isinstance(returned, Mapping) or not returned:
            returned = {MAIN: returned}
        return {str(key): self._checked_value(value, key, estimate) for key, value in returned.items()}

    def _checked_value(self, value: Any, key: Any, estimate: Tensor) -> Tensor:
        """One output as a tensor beside the estimate. It must hold a value for each item, or for each source."""
        if isinstance(value, (np.ndarray, list, tuple)):
            try:
                value = torch.stack([torch.as_tensor(entry, dtype=estimate.dtype) for entry in value])
            except (TypeError, ValueError, RuntimeError):
                raise self._wrong_value(type(value).__name__, key) from None
        if not isinstance(value, Tensor):
            raise self._wrong_value(type(value).__name__, key)
        if value.is_complex() or value.shape not in (estimate.shape[:1], estimate.shape[:-1]):
            raise self._wrong_value(f"{value.dtype} of shape {tuple(value.shape)}", key)
        return moved(value.to(estimate.dtype), estimate.device)

    def _wrong_value(self, description: str, key: Any) -> InputError:
        if key:
            description += f" for {key!r}"
        return InputError(
            f"{self.name} must return one value per item of (items, time) signals, but returned {description}. "
            "Make it reduce over time and nothing else."
        )

    def _call(self, signals: list[Tensor], keywords: dict[str, Any]) -> Any:
        if self.reference_keyword:
            return self.function(signals[0], **{self.reference_keyword: signals[1]}, **keywords)
        return self.function(*signals, **keywords)


class CustomLoss(CustomMetric):
    """Also takes a loss from another package, which may average its batch or need `(batch, channels, time)`.

    The first call finds out whether the loss is of that kind. If so, it is called once for each item from then on.
    """

    _scores_each_item = False  # True once the loss has returned a value for each item of a batch.
    _added_axes = 0  # If it is called for each item: 1 for the axis of the batch, or 2 for that of channels too.

    def _call(self, signals: list[Tensor], keywords: dict[str, Any]) -> Any:
        if self._added_axes:
            return self._call_for_each_item(signals, keywords, self._added_axes)
        try:
            value = super()._call(signals, keywords)
        except Exception:
            if self._scores_each_item:
                raise
            return self._call_for_each_item(signals, keywords, added_axes=2)  # Perhaps it needs channels.

        count = len(signals[0])
        if isinstance(value, Tensor) and value.shape[:1] != (count,):  # It has reduced the batch.
            return self._call_for_each_item(signals, keywords, added_axes=1)
        self._scores_each_item = True
        return value.reshape(count, -1).mean(-1) if isinstance(value, Tensor) else value

    def _call_for_each_item(self, signals: list[Tensor], keywords: dict[str, Any], added_axes: int) -> Tensor:
        items_of_signals = [signal.unbind() for signal in signals]
        new_axes = (None,) * added_axes  # As an index, each None adds a leading axis of size 1.
        values = []
        for index in range(len(signals[0])):
            item = [items[index][new_axes] for items in items_of_signals]
            item_keywords = dict(keywords)
            if "lengths" in keywords:
                item_keywords["lengths"] = keywords["lengths"][index : index + 1]
            values.append(CustomMetric._call(self, item, item_keywords).mean())
        self._added_axes = added_axes
        return torch.stack(values)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Unpickle from the four arguments alone, which every release has stored under these names."""
        CustomMetric.__init__(self, state["function"], state["name"], state["options"], state["axes"])


def _no_values(estimate: Tensor) -> dict[str, Tensor]:
    return {MAIN: estimate.new_full(estimate.shape[:1], math.nan)}


# Checkpoints of release 0.2 that hold a wrapped loss know `CustomLoss` as `torch_kudio.foreign.ForeignLoss`.
ForeignLoss = CustomLoss
sys.modules["torch_kudio.foreign"] = sys.modules[__name__]
