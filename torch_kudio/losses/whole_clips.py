"""The search of `PITLoss` and `MixITLoss` for a loss that needs all the sources of a clip together.

Such a loss has no value for a single pair, from which the usual search works. So every way is tried on whole clips.
"""

import itertools
from collections.abc import Iterable

import torch
from torch import Tensor

from ..convention import moved
from ..errors import warn
from ..kernels.internals import at_trace_time
from .base import Loss
from .terms import Use

MOST_WAYS = 256


def needs_whole_clips(loss: Loss, reference: Tensor, axis: int) -> bool:
    """Whether a loss needs this search. `axis` is that of the sources."""
    return loss._needs_whole_clips(_with_one_batch_axis(reference, -axis))


def can_try_all(ways: int) -> bool:
    """Whether there are few enough ways. If not, it warns."""
    if ways > MOST_WAYS:
        _warn_of_pairs()
    return ways <= MOST_WAYS


@at_trace_time
def all_orders(estimates: int, references: int) -> tuple[tuple[int, ...], ...]:
    """Every way to give each reference an estimate of its own."""
    return tuple(itertools.permutations(range(estimates), references))


@at_trace_time
def all_assignments(outputs: int, mixtures: int) -> tuple[tuple[int, ...], ...]:
    """Every way to give each output a mixture."""
    return tuple(itertools.product(range(mixtures), repeat=outputs))


@torch.no_grad()
def cheapest(
    loss: Loss,
    ways: list[tuple[int, ...]],
    estimates: Iterable[Tensor],
    reference: Tensor,
    lengths: Tensor | None,
    axis: int,
) -> tuple[Tensor, Tensor]:
    """Each clip's best way, and whether any way has failed for it. `estimates` gives the estimate of each way."""
    reference = _with_one_batch_axis(reference, -axis)
    if lengths is not None:
        lengths = _with_one_batch_axis(lengths, -axis - 1)
    by_way = []
    for estimate in estimates:
        terms = loss._terms(_with_one_batch_axis(estimate, -axis), reference, lengths, Use("none", axis, is_trial=True))
        of_terms = [term.with_all_axes().reduce("none").flatten(1).mean(1) for term in terms.values()]
        by_way.append(torch.stack(of_terms).sum(0))
    costs = torch.stack(by_way, -1)
    table = moved(torch.tensor(ways, device="cpu"), costs.device)
    return table[costs.argmin(-1)], costs.isnan().any(-1)


def _with_one_batch_axis(tensor: Tensor, other_axes: int) -> Tensor:
    return tensor.unsqueeze(0).flatten(0, -other_axes - 1)


@at_trace_time
def _warn_of_pairs() -> None:
    warn(
        f"The loss needs all the sources of a clip together, and there are more than {MOST_WAYS} ways to match them. "
        "They are matched by the loss of each source alone, which may miss the best match."
    )
