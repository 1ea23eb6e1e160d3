"""A user's loss that works on a whole batch with all its axes, such as one that weighs the stems or adds them up."""

import uuid
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from ..convention import Lengths, Signal, as_cut_pair, as_signal, can_read
from ..errors import InputError, warn
from ..kernels.internals import at_trace_time, is_concrete
from ..scores import Scores, judge
from .loss import CustomLoss
from .metric import SignalLengths, is_out_of_memory
from .trial import Habits, habits_of

# The compiler of torch 2.6 can hand `_habits` a text, but not an object.
_by_key: WeakValueDictionary[str, "BatchLoss"] = WeakValueDictionary()


class BatchLoss:
    """Calls a function as its author would: on the whole batch or, where that cannot be, on one whole clip at a time.

    A clip is an entry of the first axis. All scores have the shape of the signals' leading axes: each item holds the
    value of the call that it was in.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._plain = CustomLoss(function)
        self._adds_up = getattr(function, "reduction", None) == "sum"  # As torch's own losses say it.
        self._for_clips: dict[int, CustomLoss] = {}  # By a clip's number of axes before time.
        # What has been learnt so far, by the sizes of those axes.
        self._gives_one_number: dict[tuple[int, ...], bool] = {}
        self._habits: dict[tuple[int, ...], Habits] = {}
        self._has_had_a_whole_batch = False
        self._key = uuid.uuid4().hex
        _by_key[self._key] = self

    def habits(self, estimate: Signal) -> Habits:
        """What the function does with clips of this shape. It is tried once on noise."""
        estimate = as_signal(estimate, "estimate")
        return Habits(*_habits(self._key, estimate if estimate.ndim > 1 else estimate.unsqueeze(0)))

    def needs_whole_clips(self, estimate: Signal) -> bool:
        """Whether the function gives something else for a clip of this shape than for its waveforms one by one."""
        if getattr(estimate, "ndim", 0) < 3:
            return False
        habits = self.habits(estimate)
        return habits.takes_clips and not habits.splits_into_items() and not habits.gives_each_item

    def mean(self, estimate: Signal, reference: Signal, lengths: Lengths) -> Scores | None:
        """Scores whose mean is the function's one number for the batch, or None if it has to go item by item."""
        pair = as_cut_pair(estimate, reference, lengths)
        if self._plain.nan_means == "skip" or pair.estimate.numel() == 0:
            return None
        self._plain.roles.check_rate(None)
        shape = pair.shape or (1,)
        if not self._may_take_batch(pair.estimate.reshape(*shape, -1)):
            return None
        signals, own_lengths = self._plain.as_items(pair, shape)
        witness = torch.stack([(0 * signal).sum(-1) for signal in signals]).sum(0)
        calls = self._calls(_guarded(signals), own_lengths)

        values = []
        for call_signals, call_lengths in calls:
            value = self._one_number(call_signals, call_lengths)
            if value is None:
                return None
            values.append(value.to(pair.dtype).to(witness.device))
        if not values:
            return None
        of_calls = torch.stack(values) * (len(values) if self._adds_up else 1)
        if self._plain.nan_means is None and can_read(of_calls) and of_calls.isnan().any():
            return None  # The items that cause the NaN are then left out, and the others count.
        if not torch.compiler.is_compiling():
            self._warn_if_padding_changes_it(signals[0], was_split=len(calls) > 1)
        of_items = of_calls.reshape(-1, *[1] * (len(shape) - 1)).expand(shape)
        return judge(of_items, torch.zeros_like(witness, dtype=torch.bool), witness).shaped(pair.shape, pair.dtype)

    def by_clip(self, estimate: Signal, reference: Signal, lengths: Lengths) -> Scores:
        """The function's value for each clip."""
        axes = estimate.ndim - 2
        if axes not in self._for_clips:
            self._for_clips[axes] = CustomLoss(self.function, axes)
        value, skipped = self._for_clips[axes].scores(estimate, reference, lengths)
        sizes = [max(m, n) for m, n in zip(estimate.shape[1:-1], reference.shape[1:-1], strict=True)]
        new_axes = (..., *[None] * axes)
        return Scores(value[new_axes].expand(-1, *sizes), skipped[new_axes].expand(-1, *sizes))

    def _calls(self, signals: list[Tensor], lengths: SignalLengths) -> list[tuple[list[Tensor], SignalLengths]]:
        """The arguments of one call for the batch, or of one for each clip. Padding may forbid both."""
        if not lengths or "lengths" in self._plain.roles.parameters:
            return [(signals, lengths)]
        lengths_in_clips = lengths[0].reshape(len(signals[0]), -1).tolist()
        longest = [max(in_clip) for in_clip in lengths_in_clips]
        has_padding_within_a_clip = any(min(in_clip) < max(in_clip) for in_clip in lengths_in_clips)
        if min(longest) == 0 or (has_padding_within_a_clip and not self._adds_up):
            return []
        if min(longest) == max(longest):
            return [([signal[..., : longest[0]] for signal in signals], [])]
        calls: list[tuple[list[Tensor], SignalLengths]] = []
        for length, *clip in zip(longest, *[signal.split(1) for signal in signals], strict=True):
            calls.append(([signal[..., :length].clone() for signal in clip], []))
        return calls

    def _may_take_batch(self, estimate: Tensor) -> bool:
        if not torch.compiler.is_compiling():
            return self._gives_one_number.get(tuple(estimate.shape[1:-1]), True)
        # Compiled code can neither catch the function's error nor look for NaN. Item by item it needs neither, so it
        # goes that way wherever the value is the same.
        habits = self.habits(estimate)
        is_same_by_item = habits.is_mean_of_items and habits.is_mean_of_clips
        return habits.takes_clips and (self._plain.nan_fails or not is_same_by_item)

    def _one_number(self, signals: list[Tensor], lengths: SignalLengths) -> Tensor | None:
        """The function's value for one call, or None if it gives no single number for such signals."""
        if torch.compiler.is_compiling():
            value = self._plain.call(signals, lengths)
            return value if _is_one_number(value) else None
        sizes = tuple(signals[0].shape[1:-1])
        try:
            value = self._plain.call(signals, lengths)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            if sizes in self._gives_one_number:
                raise InputError(f"{self._plain.name} raised {type(error).__name__}: {error}") from error
            return None  # It may take fewer axes, or need one for the channels.
        self._gives_one_number[sizes] = _is_one_number(value)
        return value if _is_one_number(value) else None

    def _warn_if_padding_changes_it(self, estimate: Tensor, *, was_split: bool) -> None:
        """A run that has both padded and unpadded batches must not train on two different losses."""
        if not was_split:
            self._has_had_a_whole_batch |= len(estimate) > 1
        elif self._has_had_a_whole_batch and not self._adds_up and not self.habits(estimate).is_mean_of_clips:
            warn(
                f"{self._plain.name} gets an unpadded batch whole, and a padded one a clip at a time. Its value for a "
                "batch is not the mean of those for the clips, so the two do not compare. Make it return a value for "
                "each item, or give it a parameter lengths."
            )

    def __getstate__(self) -> dict[str, Any]:
        return {"function": self.function}

    def __setstate__(self, state: dict[str, Any]) -> None:
        BatchLoss.__init__(self, state["function"])


@at_trace_time
def _habits(key: str, like: Tensor) -> tuple[bool, ...]:
    """Under torch.compile this runs once, on real tensors, while the graph is traced."""
    loss = _by_key[key]
    holds_no_values = like.is_meta or type(like) not in (Tensor, torch.nn.Parameter) or torch.jit.is_tracing()
    sizes = tuple(int(size) for size in like.shape[1:-1])
    if sizes not in loss._habits:
        if holds_no_values or like.numel() == 0:
            return tuple(Habits())
        loss._habits[sizes] = habits_of(loss.function, like)
    return tuple(loss._habits[sizes])


def _guarded(signals: list[Tensor]) -> list[Tensor]:
    """A function may leave out an item whose reference is silent, as by `nanmean`, and still give it a NaN gradient."""
    if not is_concrete(*signals) or not any(signal.requires_grad for signal in signals):
        return signals
    is_silent = ~signals[-1].detach().ne(0).any(-1, keepdim=True)

    def zero_where_silent(gradient: Tensor | None) -> Tensor | None:
        return None if gradient is None else torch.where(is_silent & ~gradient.isfinite(), 0, gradient)

    views = [signal.view_as(signal) for signal in signals]  # The witness's gradient does not pass through these.
    for view in views:
        if view.requires_grad:
            view.register_hook(zero_where_silent)
    return [view.clone() for view in views]  # The function may change these in place.


def _is_one_number(value: Any) -> bool:
    return isinstance(value, Tensor) and value.ndim == 0 and not value.is_complex()
