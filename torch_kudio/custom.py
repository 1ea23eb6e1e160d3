"""A function from elsewhere under the package's convention and its rule for bad items."""

import math
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .convention import Lengths, Signal, as_batch, as_rows, lengths_or_full, masked, moved
from .errors import InputError
from .kernels.internals import is_concrete
from .measures import name_of, parameters_of, reference_keyword, takes_reference
from .scores import Scores, judge


class Foreign:
    """Calls `function(estimate[, reference], **options)` on `(items, time)` signals of float32 or float64.

    It also gets `sample_rate` and `lengths` if it names them, and without `lengths` the items of one length at a
    time. It returns a value for each item, or a dict of them. Its NaN marks an item as skipped.
    """

    def __init__(
        self, function: Callable[..., Any], name: str | None = None, options: Mapping[str, Any] = {}, axes: int = 0
    ) -> None:
        self.function, self.name, self.options, self.axes = function, name or name_of(function), options, axes
        self.parameters = tuple(parameters_of(function))
        self.signals = 2 if takes_reference(function, options) else 1
        self.keyword = reference_keyword(function, options)

    def __call__(
        self, e: Signal, r: Signal, lengths: Lengths = None, sample_rate: int | None = None
    ) -> dict[str, Scores]:
        """Scores of `(..., time)` signals by key, which is "" for a result that is no dict."""
        batch = as_batch(e, r, lengths)
        if len(batch.shape) < self.axes:
            raise InputError(f"{self.name} needs {self.axes} axes before time, and the signals have {batch.shape}.")
        outer, inner = (batch.shape[: len(batch.shape) - self.axes], batch.shape[len(batch.shape) - self.axes :])
        rows = (math.prod(outer), *inner)
        # Copies, which it may change in place.
        signals = [masked(x, batch.lengths).to(batch.dtype, copy=True) for x in (batch.estimate, batch.reference)]
        signals = [x.reshape(*rows, x.shape[-1]) for x in signals[: self.signals]]
        witness = torch.stack([(0 * x).sum(-1) for x in signals]).sum(0)
        counts = None if batch.lengths is None else lengths_or_full(batch.estimate, batch.lengths).reshape(rows)
        values = self._without_nan_gradients(signals, counts, sample_rate)
        scores = {}
        for key, value in values.items():
            own = witness if value.ndim == witness.ndim else witness.flatten(1).sum(1)
            judged = judge(value.masked_fill(value.isnan(), 0), value.isnan(), own)
            scores[key] = judged.shaped((*outer, *value.shape[1:]), batch.dtype)
        return scores

    def scores(self, e: Signal, r: Signal, lengths: Lengths = None) -> Scores:
        """The same, of a function that must give one value for each item."""
        if list(scores := self(e, r, lengths)) != [""]:
            raise InputError(f"{self.name} must return one value per item, but returned {', '.join(scores)}.")
        return scores[""]

    def evaluate(self, *signals: Tensor, **named: Any) -> Any:
        """The function's own result."""
        return (
            self.function(signals[0], **{self.keyword: signals[1]}, **named)
            if self.keyword
            else self.function(*signals, **named)
        )

    def _without_nan_gradients(
        self, signals: list[Tensor], lengths: Tensor | None, rate: int | None
    ) -> dict[str, Tensor]:
        """Where a formula gives NaN, so does its gradient, which must not reach the signals."""

        def skipped(values: dict[str, Tensor]) -> Tensor:
            masks = [value.isnan().unsqueeze(-1).flatten(1).any(1) for value in values.values()]
            return torch.stack(masks).any(0).reshape(-1, *(1,) * (self.axes + 1))

        if not (torch.is_grad_enabled() and any(x.requires_grad for x in signals)):
            return self._by_length(signals, lengths, rate)
        if not is_concrete(*signals):  # A trace takes no hooks, so it looks ahead.
            mask = skipped(self._by_length([x.detach().clone() for x in signals], lengths, rate))
            return self._by_length([torch.where(mask, x.detach(), x) for x in signals], lengths, rate)
        values = self._by_length([x.clone() for x in signals], lengths, rate)
        mask = skipped(values)
        for signal in (x for x in signals if x.requires_grad):
            signal.register_hook(lambda grad: None if grad is None else torch.where(mask & ~grad.isfinite(), 0, grad))
        return values

    def _by_length(self, signals: list[Tensor], lengths: Tensor | None, rate: int | None) -> dict[str, Tensor]:
        estimate, named = signals[0], dict(self.options)
        if "sample_rate" in self.parameters and rate is not None:
            named.setdefault("sample_rate", rate)
        if "lengths" in self.parameters:
            full = lengths_or_full(as_rows(estimate, tuple(estimate.shape[:-1])), None).reshape(estimate.shape[:-1])
            named["lengths"] = full if lengths is None else lengths
        if not estimate.numel():
            return {"": estimate.new_full(estimate.shape[:1], math.nan)}
        if lengths is None or "lengths" in self.parameters:
            return self._checked(signals, named)

        groups: dict[int, list[int]] = {}
        for row, length in enumerate(lengths.reshape(len(lengths), -1).amax(1).tolist()):
            groups.setdefault(length, []).append(row)
        groups.pop(0, None)
        values: dict[str, Tensor] = {}
        for length, members in groups.items():
            index = moved(torch.tensor(members, device="cpu"), estimate.device)
            for key, part in self._checked([x[index, ..., :length] for x in signals], named).items():
                whole = values.get(key, part.new_full((len(estimate), *part.shape[1:]), math.nan))
                values[key] = whole.index_copy(0, index, part)
        return values or {"": estimate.new_full(estimate.shape[:1], math.nan)}

    def _checked(self, signals: list[Tensor], named: dict[str, Any]) -> dict[str, Tensor]:
        estimate = signals[0]
        try:
            with torch.autocast(estimate.device.type if not estimate.is_meta else "cpu", enabled=False):
                result = self.evaluate(*signals, **named)
        except (Exception, SystemExit) as error:
            raise InputError(f"{self.name} raised {type(error).__name__}: {error}") from error
        result = result._asdict() if hasattr(result, "_asdict") else result
        values = {}
        for key, value in (result if isinstance(result, Mapping) and result else {"": result}).items():
            if isinstance(value, (np.ndarray, list, tuple)):
                try:
                    value = torch.stack([torch.as_tensor(entry, dtype=estimate.dtype) for entry in value])
                except (TypeError, ValueError, RuntimeError):
                    value = type(value).__name__
            if (
                not isinstance(value, Tensor)
                or value.is_complex()
                or value.shape not in (estimate.shape[:1], estimate.shape[:-1])
            ):
                got = (
                    f"{value.dtype} of shape {tuple(value.shape)}"
                    if isinstance(value, Tensor)
                    else type(value).__name__
                )
                raise InputError(
                    f"{self.name} must return one value per item of (items, time) signals, but returned {got}"
                    f"{f' for {key!r}' if key else ''}. Make it reduce over time and nothing else."
                )
            values[str(key)] = moved(value.to(estimate.dtype), estimate.device)
        return values


class ForeignLoss(Foreign):
    """Also takes a loss that reduces its batch, or needs `(batch, channels, time)`: it then gets an item at a time."""

    _takes_rows = False
    _item_axes: tuple[None, ...] | None = None  # Found in the first call.

    def evaluate(self, *signals: Tensor, **named: Any) -> Any:
        items = len(signals[0])
        if self._item_axes is None:
            try:
                value = super().evaluate(*signals, **named)
            except Exception:
                if self._takes_rows:
                    raise
                return self._singly((None, None), signals, named)
            if isinstance(value, Tensor) and value.shape[:1] != (items,):
                return self._singly((None,), signals, named)
            self._takes_rows = True
            return value.reshape(items, -1).mean(-1) if isinstance(value, Tensor) else value
        return self._singly(self._item_axes, signals, named)

    def _singly(self, axes: tuple[None, ...], signals: tuple[Tensor, ...], named: dict[str, Any]) -> Tensor:
        values = []
        for index, item in enumerate(zip(*(x.unbind() for x in signals), strict=True)):
            own = named | {"lengths": named["lengths"][index : index + 1]} if "lengths" in named else named
            values.append(Foreign.evaluate(self, *(x[axes] for x in item), **own).mean())
        self._item_axes = axes
        return torch.stack(values)


sys.modules["torch_kudio.foreign"] = sys.modules[__name__]  # Pickled losses name this module.
