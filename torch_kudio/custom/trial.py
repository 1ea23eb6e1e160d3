"""Trying a user's loss on noise, to learn whether it may be called on parts of a batch.

Real audio would not do: on silence, or on a perfect estimate, any two ways of calling a loss agree.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..convention import TimeIsLast
from ..errors import InputError
from .loss import CustomLoss
from .metric import is_out_of_memory


class Habits(NamedTuple):
    """What a loss does with clips of one shape. The defaults are those of a mean over all samples."""

    takes_clips: bool = True  # It gives a value for a clip with all its axes.
    takes_items: bool = True  # It gives one for a single waveform.
    gives_each_item: bool = False  # It returns a value for each item of `(items, time)`.
    is_mean_of_items: bool = True  # Its value for a clip is the mean of those for the clip's waveforms.
    is_sum_of_items: bool = False
    is_mean_of_clips: bool = True  # Its value for a batch is the mean of those for the clips.
    counts_axes_from_front: bool = False  # It gives another value for one waveform if that has one more axis.

    def splits_into_items(self) -> bool:
        return self.is_mean_of_items or self.is_sum_of_items


@torch.no_grad()
def habits_of(function: Callable[..., Any], like: Tensor) -> Habits:
    """Try a loss on two clips of noise with the shape, dtype and device of those in `like`."""
    generator = np.random.default_rng(0)
    noise = generator.standard_normal((2, 2, *like.shape[1:]), dtype=np.float32)
    levels = generator.uniform(0.02, 0.2, (*noise.shape[:-1], 1))
    dtype = torch.promote_types(like.dtype, torch.float32)
    error, reference = torch.from_numpy(noise * levels).to(dtype).to(like.device)
    estimate = reference + error
    loss = CustomLoss(function)
    loss.nan_means = "skip"  # A NaN on noise is worth no warning.

    def value_for(e: Tensor, r: Tensor) -> float | None:
        """The mean of what the loss returns, or None if it does not take these signals."""
        try:
            value = loss.call([e.clone(), r.clone()], [])
        except Exception as failure:
            if is_out_of_memory(failure):
                raise
            return None
        is_a_loss = isinstance(value, Tensor) and value.shape == e.shape[: value.ndim]
        return value.mean().item() if is_a_loss else None

    with torch.random.fork_rng(devices=[]), TimeIsLast():
        first, second = value_for(estimate[:1], reference[:1]), value_for(estimate[1:], reference[1:])
        if first is None or second is None:
            return Habits(takes_clips=False)
        is_mean_of_clips = _agree(value_for(estimate, reference), (first + second) / 2)
        try:
            of_items = loss.scores(estimate, reference).value[0]
        except InputError:
            return Habits(takes_items=False, is_mean_of_items=False, is_mean_of_clips=is_mean_of_clips)
        e, r = estimate.flatten(0, -2)[:1], reference.flatten(0, -2)[:1]
        with_two_axes, with_three = value_for(e, r), value_for(e[None], r[None])

    return Habits(
        gives_each_item=loss.scores_each_item,
        is_mean_of_items=_agree(first, of_items.mean().item()),
        is_sum_of_items=_agree(first, of_items.sum().item()),
        is_mean_of_clips=is_mean_of_clips,
        counts_axes_from_front=None not in (with_two_axes, with_three) and not _agree(with_two_axes, with_three),
    )


def _agree(one: float | None, other: float | None) -> bool:
    return one is not None and other is not None and math.isclose(one, other, rel_tol=1e-4)
