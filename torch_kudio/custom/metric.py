"""A user's function, wrapped so that it can be called like one of the package's formulas.

The wrapper keeps padding, half precision and autocast away from the function, and applies the rule for bad items to
what it returns.
"""

import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..catalog.roles import roles_of
from ..catalog.signatures import name_of
from ..convention import PairLengths, Signal, WholePair, as_cut_pair, as_whole_pair, masked, moved
from ..errors import InputError, warn
from ..kernels.internals import is_concrete
from ..measures import MAIN
from ..scores import Scores, judge

# Each signal's lengths, in the shape of its leading axes. The list is empty if nothing is padded.
SignalLengths = list[Tensor]


class CustomMetric:
    """Calls `function` with the estimate, and any reference, as `(items, time)` signals of float32 or float64.

    `roles_of` says which parameter gets what. If the function has none for `lengths`, it is called once for each length
    in the batch, and so never sees padding. It returns a value for each item, or a dict of such values. A NaN marks an
    item as skipped.

    With `axes`, each item keeps so many axes before time, as in `(items, sources, time)`. With `whole`, the signals are
    not cut to one length, and `lengths` is a pair.

    A call passes through these methods in turn. `_values_with_finite_gradients` guards the gradient, `_values` removes
    padding, `_checked_call` checks what comes back, and `_call` calls the function.
    """

    nan_fails = False  # Whether a NaN from the function makes its item fail, instead of skipping it.

    def __init__(
        self,
        function: Callable[..., Any],
        name: str | None = None,
        options: Mapping[str, Any] = {},
        axes: int = 0,
        whole: bool = False,
    ) -> None:
        self.function = function
        self.name = name or name_of(function)
        self.options = options
        self.axes = axes
        self.roles = roles_of(function, options)
        self.whole = whole and self.roles.takes_reference
        if self.roles.doubt and not torch.compiler.is_compiling():
            warn(self.roles.doubt)

    def __call__(
        self, estimate: Signal, reference: Signal, lengths: PairLengths = None, sample_rate: int | None = None
    ) -> dict[str, Scores]:
        """The scores of `(..., time)` signals by key. The key is `MAIN` if the function returns no dict."""
        pair = as_whole_pair(estimate, reference, lengths) if self.whole else as_cut_pair(estimate, reference, lengths)
        if len(pair.shape) < self.axes:
            raise InputError(f"{self.name} needs {self.axes} axes before time, and the signals have {pair.shape}.")
        self.roles.check_rate(sample_rate)
        outer_shape = pair.shape[: len(pair.shape) - self.axes]
        signals, own_lengths = self.as_items(pair, (math.prod(outer_shape), *pair.shape[len(outer_shape) :]))
        witness = torch.stack([(0 * signal).sum(-1) for signal in signals]).sum(0)  # NaN where a signal is not finite.

        scores = {}
        for key, value in self._values_with_finite_gradients(signals, own_lengths, sample_rate, witness).items():
            pools_the_sources = value.ndim < witness.ndim
            item_witness = witness.flatten(1).sum(1) if pools_the_sources else witness
            if self.nan_fails and signals[0].shape[-1] > 0:
                has_failed = value.isnan()
                if own_lengths:  # An item without samples never reaches the function, and is skipped.
                    has_samples = own_lengths[0] > 0
                    has_failed = has_failed & (has_samples.flatten(1).any(1) if pools_the_sources else has_samples)
                item_witness = item_witness + torch.where(has_failed, math.nan, 0)
            judged = judge(value.masked_fill(value.isnan(), 0), value.isnan(), item_witness)
            scores[key] = judged.shaped((*outer_shape, *value.shape[1:]), pair.dtype)
        return scores

    def scores(self, estimate: Signal, reference: Signal, lengths: PairLengths = None) -> Scores:
        """The scores of a function that must have a single output, as a loss must."""
        scores = self(estimate, reference, lengths)
        if list(scores) != [MAIN]:
            raise InputError(f"{self.name} must return one value per item, but returned {', '.join(scores)}.")
        return scores[MAIN]

    def as_items(self, pair: WholePair, shape: tuple[int, ...]) -> tuple[list[Tensor], SignalLengths]:
        """The signals that the function takes, with these leading axes and zeros for padding, and their lengths."""
        wanted = [(pair.estimate, pair.estimate_lengths)]
        if self.roles.takes_reference:
            wanted.append((pair.reference, pair.reference_lengths))
        signals = []
        for rows, lengths in wanted:
            copy = masked(rows, lengths).to(pair.dtype, copy=True)  # The function may change it in place.
            signals.append(copy.reshape(*shape, copy.shape[-1]))
        if pair.estimate_lengths is None and pair.reference_lengths is None:
            return signals, []
        return signals, [lengths.reshape(shape) for lengths in pair.own_lengths()[: len(signals)]]

    def call(self, signals: list[Tensor], lengths: SignalLengths, sample_rate: int | None = None) -> Any:
        """Call the function itself, outside autocast, and give whatever it returns."""
        values: dict[str, Any] = {"estimate": signals[0], "reference": signals[-1], "sample_rate": sample_rate}
        if "lengths" in self.roles.parameters:
            if not lengths:
                lengths = [torch.full(x.shape[:-1], x.shape[-1], dtype=torch.int64, device=x.device) for x in signals]
            values["lengths"] = tuple(lengths) if self.whole else lengths[0]
        arguments, keywords = self.roles.arguments(values)
        with torch.autocast("cpu" if signals[0].is_meta else signals[0].device.type, enabled=False):
            return self.function(*arguments, **keywords, **self.options)

    def _values_with_finite_gradients(
        self, signals: list[Tensor], lengths: SignalLengths, sample_rate: int | None, witness: Tensor
    ) -> dict[str, Tensor]:
        """Where the function skips an item by returning NaN, its gradient is NaN too. Keep that from the signals."""
        if self.nan_fails or not (torch.is_grad_enabled() and any(signal.requires_grad for signal in signals)):
            return self._values(signals, lengths, sample_rate)

        if not is_concrete(*signals):
            # torch.compile cannot trace a hook. So find the skipped items in a first call, and detach them.
            trial = self._values([signal.detach().clone() for signal in signals], lengths, sample_rate)
            skipped = self._skipped_items(trial, witness)
            guarded = [torch.where(skipped, signal.detach(), signal) for signal in signals]
            return self._values(guarded, lengths, sample_rate)

        values = self._values([signal.clone() for signal in signals], lengths, sample_rate)
        skipped = self._skipped_items(values, witness)

        def zero_where_skipped(gradient: Tensor | None) -> Tensor | None:
            return None if gradient is None else torch.where(skipped & ~gradient.isfinite(), 0, gradient)

        for signal in signals:
            if signal.requires_grad:
                signal.register_hook(zero_where_skipped)
        return values

    def _skipped_items(self, values: dict[str, Tensor], witness: Tensor) -> Tensor:
        """A mask of the finite items for which any output is NaN, in a shape that broadcasts against the signals."""
        masks = [value.isnan().unsqueeze(-1).flatten(1).any(1) for value in values.values()]
        is_finite = witness.isfinite().unsqueeze(-1).flatten(1).all(1)
        return (torch.stack(masks).any(0) & is_finite).reshape(-1, *[1] * (self.axes + 1))

    def _values(self, signals: list[Tensor], lengths: SignalLengths, sample_rate: int | None) -> dict[str, Tensor]:
        estimate = signals[0]
        if signals[-1].numel() == 0:
            return _no_values(estimate)
        if not lengths or "lengths" in self.roles.parameters:
            return self._checked_call(signals, lengths, sample_rate)

        # Call the function on the items of each length in turn, without their padding.
        longest_of_each_signal = [own.reshape(len(own), -1).amax(1).tolist() for own in lengths]
        items_by_lengths: dict[tuple[int, ...], list[int]] = {}
        for item, item_lengths in enumerate(zip(*longest_of_each_signal, strict=True)):
            if item_lengths[-1] > 0:  # An item without a reference's samples gets NaN.
                items_by_lengths.setdefault(item_lengths, []).append(item)

        values: dict[str, Tensor] = {}
        for item_lengths, items in items_by_lengths.items():
            index = moved(torch.tensor(items, device="cpu"), estimate.device)
            unpadded = [signal[index, ..., :length] for signal, length in zip(signals, item_lengths, strict=True)]
            for key, part in self._checked_call(unpadded, [], sample_rate).items():
                if key not in values:
                    values[key] = part.new_full((len(estimate), *part.shape[1:]), math.nan)
                values[key] = values[key].index_copy(0, index, part)
        return values or _no_values(estimate)

    def _checked_call(
        self, signals: list[Tensor], lengths: SignalLengths, sample_rate: int | None
    ) -> dict[str, Tensor]:
        """Call the function, and bring what it returns into the form of a dict of tensors."""
        try:
            returned = self._call(signals, lengths, sample_rate)
        except (Exception, SystemExit) as error:
            if is_out_of_memory(error):  # The caller may try a smaller batch.
                raise
            raise InputError(f"{self.name} raised {type(error).__name__}: {error}") from error
        if hasattr(returned, "_asdict"):  # A named tuple.
            returned = returned._asdict()
        if not isinstance(returned, Mapping) or not returned:
            returned = {MAIN: returned}
        return {str(key): self._checked_value(value, key, signals[0]) for key, value in returned.items()}

    def _checked_value(self, value: Any, key: Any, estimate: Tensor) -> Tensor:
        """One output as a tensor beside the estimate. It must hold a value for each item, or for each source."""
        if isinstance(value, numbers.Number) or getattr(value, "ndim", None) == 0:
            cure = "Make it reduce over time and nothing else, or pass a function of one clip to tk.callbacks.wrap."
            raise self._wrong_value("one number for the whole batch", key, cure)
        if isinstance(value, (np.ndarray, list, tuple)):
            try:
                value = torch.stack([torch.as_tensor(entry, dtype=estimate.dtype) for entry in value])
            except (TypeError, ValueError, RuntimeError):
                description = f"a {type(value).__name__} that holds something else"
                raise self._wrong_value(description, key, "Each value must be a number.") from None
        if not isinstance(value, Tensor):
            raise self._wrong_value(type(value).__name__, key, "Return a tensor, an array or a list of numbers.")
        fits = value.ndim in (1, estimate.ndim - 1) and value.shape == estimate.shape[: value.ndim]
        if value.is_complex() or not fits:
            description = f"{value.dtype} of shape {tuple(value.shape)}"
            raise self._wrong_value(description, key, "Make it reduce over time and nothing else.")
        return moved(value.to(estimate.dtype), estimate.device)

    def _wrong_value(self, description: str, key: Any, cure: str) -> InputError:
        if key:
            description += f" for {key!r}"
        return InputError(
            f"{self.name} must return one value per item of (items, time) signals, but returned {description}. {cure}"
        )

    def _call(self, signals: list[Tensor], lengths: SignalLengths, sample_rate: int | None) -> Any:
        return self.call(signals, lengths, sample_rate)


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA's allocator has an error class for this. The CPU's, MPS's, cuFFT and cuBLAS say it in words."""
    words = ("out of memory", "can't allocate memory", "ALLOC_FAILED")
    says_so = isinstance(error, RuntimeError) and any(word in str(error) for word in words)
    return says_so or isinstance(error, (MemoryError, torch.OutOfMemoryError))


def _no_values(estimate: Tensor) -> dict[str, Tensor]:
    return {MAIN: estimate.new_full(estimate.shape[:1], math.nan)}
