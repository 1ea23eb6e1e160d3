"""The searches of `PITLoss` and `MixITLoss` where a signal is a spectrogram.

The usual searches lay the signals out as rows of samples. These leave them as they are, and let the loss broadcast.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ..convention import Lengths, Signal, as_lengths
from ..errors import InputError
from ..functional.remixing import MAX_ASSIGNMENTS, cheapest_assignment, subsets_of
from ..functional.search import MAX_SOURCES
from ..primitives.assignment import assign
from ..scores import Scores
from ..spectrograms import as_tensors, broadcast_shapes, leading_shape, source_axis_in
from .base import Loss
from .terms import Use, added

_ANY_LENGTH = 2**62  # The loss checks the lengths against its own STFT.


@dataclass(eq=False)
class WithSources:
    """Checked signals in the caller's layout."""

    e: Tensor  # Its leading axes are broadcast, but for the sources.
    r: Tensor
    lengths: Tensor | None  # In the shape of the references' items.
    axis: int  # Of the sources, counted from the end of a waveform.
    front: int  # The same axis counted from the front, which holds for spectrograms too.

    @property
    def estimates(self) -> int:
        return len(self.e.unbind(self.front))  # Unlike a size, this is a plain integer under torch.compile.

    @property
    def references(self) -> int:
        return len(self.r.unbind(self.front))

    def spread(self, of_sources: Tensor) -> Tensor:
        """A `(..., sources)` tensor with the axes that make it broadcast against the estimate."""
        return of_sources.reshape(*of_sources.shape, *[1] * (self.e.ndim - self.front - 1))


def with_sources(estimate: Signal, reference: Signal, lengths: Lengths, *source_axes: int | None) -> WithSources:
    """Check signals with sources. A wrapper and its loss each have a source axis."""
    e, r = as_tensors(estimate, reference)
    axis = source_axis_in(e, r, list(source_axes))
    e_shape, r_shape = leading_shape(e), leading_shape(r)
    front = len(e_shape) + 1 + axis
    if front < 0:
        raise InputError(f"A spectrogram with sources is (..., sources, bins, frames), not {tuple(e.shape)}.")
    before = broadcast_shapes(e_shape[:front], r_shape[:front])
    after = broadcast_shapes(e_shape[front + 1 :], r_shape[front + 1 :])
    e = e.expand(*before, e_shape[front], *after, *e.shape[len(e_shape) :])
    items = (*before, r_shape[front], *after)
    of_items = as_lengths(lengths, items, _ANY_LENGTH, e.device)
    return WithSources(e, r, None if of_items is None else of_items.reshape(items), axis, front)


def in_best_order(loss: Loss, given: WithSources) -> Tensor:
    """The estimate of each reference. NaN in an estimate that is left over fails its clip."""
    if not 1 <= given.references <= given.estimates <= MAX_SOURCES:
        raise InputError(
            f"There are {given.estimates} estimates and {given.references} references. There must be at least as many "
            f"estimates as references, and at most {MAX_SOURCES}."
        )
    clips = given.e.shape[: given.front]
    by_reference = []
    with torch.no_grad():
        for index in range(given.references):
            r = given.r.narrow(given.front, index, 1)
            lengths = None if given.lengths is None else given.lengths.narrow(given.front, index, 1)
            terms = loss._terms(given.e, r, lengths, Use(source_axis=given.axis, reference_index=index))
            costs = added(terms.values()).reduce("none")
            by_reference.append(costs.unsqueeze(-1).flatten(given.front + 1).sum(-1))  # The channels add up.
        pairs = torch.stack(by_reference, -2)
        order, failed = assign(pairs.reshape(math.prod(clips), given.references, given.estimates))

    chosen = given.e.take_along_dim(given.spread(order.reshape(*clips, given.references)), given.front)
    nan_if_failed = torch.ones_like(failed, dtype=torch.float32).masked_fill(failed, math.nan)
    return chosen * given.spread(nan_if_failed.reshape(*clips, 1))


@torch.no_grad()
def best_mixtures(loss: Loss, given: WithSources) -> Tensor:
    """The mixture of each output that makes the loss least, as `(..., outputs)`."""
    if not (given.estimates and 1 < given.references**given.estimates <= MAX_ASSIGNMENTS):
        raise InputError(
            f"There are {given.estimates} outputs and {given.references} mixtures. There must be at least 2 mixtures, "
            f"and at most {MAX_ASSIGNMENTS} ways to assign the outputs."
        )
    by_subset = []
    for subset in subsets_of(given.estimates, given.e.device).unbind():
        remix = (given.e * given.spread(subset)).sum(given.front, keepdim=True)
        by_subset.append(added(loss._terms(remix, given.r, given.lengths, Use(source_axis=given.axis)).values()))
    value = torch.stack([scores.value.movedim(given.front, -1) for scores in by_subset], -1)
    skipped = torch.stack([scores.skipped.movedim(given.front, -1) for scores in by_subset], -1)
    return cheapest_assignment(Scores(value, skipped), given.estimates, given.references, given.axis)


def remixed(given: WithSources, assignment: Tensor) -> Tensor:
    """For each mixture, the sum of the outputs that it gets."""
    sums = [(given.e * given.spread(assignment == mixture)).sum(given.front) for mixture in range(given.references)]
    return torch.stack(sums, given.front)
