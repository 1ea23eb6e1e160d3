"""A user's loss that works on a whole batch with all its axes, such as one that weighs the stems or adds them up."""

import math
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor

from ..convention import Lengths, Signal, TimeIsLast, as_cut_pair, as_signal, can_read
from ..errors import InputError, warn
from ..kernels.internals import at_trace_time
from ..scores import Scores, judge
from .loss import CustomLoss
from .metric import SignalLengths, is_out_of_memory

# How a loss takes signals with some number of axes:
#   never   it raises, or gives something that is no loss
#   items   it gives the mean or the sum of what it gives for each waveform alone, so it may be called on those
#   clips   it needs all the sources and channels of a clip together
Takes = Literal["never", "items", "clips"]


class BatchLoss:
    """Calls a function as its author would: on the whole batch or, where that cannot be, on one whole clip at a time.

    A clip is an entry of the first axis. All scores have the shape of the signals' leading axes: each item holds the
    value of the call that it was in.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._plain = CustomLoss(function)
        self._adds_up = getattr(function, "reduction", None) == "sum"  # As torch's own losses say it.
        # What calls have shown so far, by the signals' number of axes.
        self._gives_one_number: dict[int, bool] = {}
        self._takes: dict[int, Takes] = {}
        self._for_clips: dict[int, CustomLoss] = {}

    def mean(self, estimate: Signal, reference: Signal, lengths: Lengths) -> Scores | None:
        """Scores whose mean is the function's one number for the batch, or None if it has to go item by item."""
        pair = as_cut_pair(estimate, reference, lengths)
        shape = pair.shape or (1,)
        axes = len(shape) + 1
        must_skip_items = self._plain.nan_means == "skip"
        if must_skip_items or pair.estimate.numel() == 0 or not self._gives_one_number.get(axes, True):
            return None
        self._plain.roles.check_rate(None)
        signals, own_lengths = self._plain.as_items(pair, shape)
        if torch.compiler.is_compiling() and _takes(self, signals[0]) == "never":  # A traced error cannot be caught.
            return None
        witness = torch.stack([(0 * signal).sum(-1) for signal in signals]).sum(0)

        values = []
        for call_signals, call_lengths in self._calls(signals, own_lengths):
            value = self._one_number(call_signals, call_lengths)
            if value is None:
                return None
            values.append(value.to(pair.dtype).to(witness.device))
        if not values:
            return None
        of_calls = torch.stack(values) * (len(values) if self._adds_up else 1)
        if self._plain.nan_means is None and can_read(of_calls) and of_calls.isnan().any():
            return None  # The items that cause the NaN are then left out, and the others count.
        of_items = of_calls.reshape(-1, *[1] * (len(shape) - 1)).expand(shape)
        return judge(of_items, torch.zeros_like(witness, dtype=torch.bool), witness).shaped(pair.shape, pair.dtype)

    def needs_whole_clips(self, estimate: Signal) -> bool:
        """Whether the function gives something else for a clip of this shape than for its waveforms one by one."""
        estimate = as_signal(estimate, "estimate")
        return estimate.ndim > 2 and estimate.numel() > 0 and _takes(self, estimate) == "clips"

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

    def _one_number(self, signals: list[Tensor], lengths: SignalLengths) -> Tensor | None:
        axes = signals[0].ndim
        try:
            value = self._plain.call(signals, lengths)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            if axes in self._gives_one_number:
                raise InputError(f"{self._plain.name} raised {type(error).__name__}: {error}") from error
            return None  # It may take fewer axes, or need one for the channels.
        self._gives_one_number[axes] = isinstance(value, Tensor) and value.ndim == 0 and not value.is_complex()
        return value if self._gives_one_number[axes] else None

    def _tried_on_noise(self, like: Tensor) -> Takes:
        """Compare the function on a clip with the function on its waveforms. On real audio they may agree by chance."""
        generator = torch.Generator().manual_seed(0)
        noise = torch.randn(2, 2, *like.shape[1:], generator=generator, device="cpu")  # Two signals of two clips.
        levels = 0.02 + 0.2 * torch.rand(*noise.shape[:-1], 1, generator=generator, device="cpu")
        error, reference = (noise * levels).to(torch.promote_types(like.dtype, torch.float32)).to(like.device)
        estimate = reference + error
        try:
            of_clip = self._plain.call([estimate[:1].clone(), reference[:1].clone()], [])
        except Exception as failure:
            if is_out_of_memory(failure):
                raise
            return "never"
        if not isinstance(of_clip, Tensor) or of_clip.shape != estimate[:1].shape[: of_clip.ndim]:
            return "never"

        on_items = CustomLoss(self.function)
        on_items.nan_means = "skip"
        try:
            of_items = on_items.scores(estimate, reference).value[0]
        except InputError:
            return "clips"
        whole = of_clip.mean().item()
        if any(math.isclose(whole, total.item(), rel_tol=1e-4) for total in (of_items.mean(), of_items.sum())):
            return "items"
        if not on_items.scores_each_item:
            return "clips"
        warn(
            f"{self._plain.name} gives other values for a clip's waveforms one by one than for all of them together. "
            "It gets them one by one. To get the whole batch with its axes, make it return one number."
        )
        return "items"

    def __getstate__(self) -> dict[str, Any]:
        return {"function": self.function}

    def __setstate__(self, state: dict[str, Any]) -> None:
        BatchLoss.__init__(self, state["function"])


@at_trace_time
def _takes(loss: BatchLoss, like: Tensor) -> Takes:
    """How a loss takes signals with as many axes as these. It is tried once."""
    if like.ndim not in loss._takes:
        with torch.no_grad(), TimeIsLast():
            loss._takes[like.ndim] = loss._tried_on_noise(like)
    return loss._takes[like.ndim]
