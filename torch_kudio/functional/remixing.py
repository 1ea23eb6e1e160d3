"""Mixture-invariant training (Wisdom et al. 2020): each output goes to the one mixture where it does most good.

A mixture's loss depends only on the subset of outputs that it gets. So the 2^M subsets are scored, for the SNR family
from one Gram matrix, and each of the N^M assignments is a sum of N of those scores.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ..convention import Lengths, Signal, as_lengths, as_signals, broadcast_axes, cut_to_shorter, masked, shapes_of
from ..errors import InputError
from ..kernels.interface import Ratio
from ..primitives.moments import from_sums
from ..primitives.numerics import widest
from ..primitives.ratio import formula
from ..scores import Scores
from ..sources import agreed_source_axis
from .search import Criterion

MAX_ASSIGNMENTS = 2**16
_PROHIBITIVE_COST = 1e30


class Remix(NamedTuple):
    """The best assignment of M outputs to N mixtures, and the signals for the loss in the caller's layout."""

    estimate: Tensor  # (..., N, time): for each mixture, the sum of the outputs that it gets.
    reference: Tensor  # (..., N, time): the mixtures.
    lengths: Tensor | None  # (..., N)
    assignment: Tensor  # (..., M): for each output, the index of its mixture. All channels share it.


@dataclass(eq=False)
class Outputs:
    """The checked signals as `(..., channels, M or N, time)`. `axis` is where the caller has M and N."""

    e: Tensor
    r: Tensor
    lengths: Tensor | None
    axis: int

    def remixed(self, assignment: Tensor) -> Remix:
        """The signals under a `(..., M)` assignment."""
        of_channels = assignment.reshape(*assignment.shape[:-1], *[1] * (-2 - self.axis), assignment.shape[-1])
        remixes = [_summed(self.e, of_channels == mixture) for mixture in range(self.r.shape[-2])]
        lengths = None if self.lengths is None else self.lengths.movedim(-1, self.axis + 1)
        return Remix(torch.stack(remixes, self.axis), self.r.movedim(-2, self.axis), lengths, assignment)


def as_outputs(outputs: Signal, mixtures: Signal, lengths: Lengths, *source_axes: int | None) -> Outputs:
    """Check a model's outputs and the mixtures that it has heard. A wrapper and its loss each have a source axis."""
    e, r = as_signals(outputs, mixtures)
    axis = agreed_source_axis(list(source_axes), e.ndim)
    if e.ndim < 2 or not (e.shape[axis] and 1 < r.shape[axis] ** e.shape[axis] <= MAX_ASSIGNMENTS):
        raise InputError(
            f"{shapes_of(e, r)} must be (..., M outputs, time) and (..., N mixtures, time), with N at least 2 and "
            f"N^M at most {MAX_ASSIGNMENTS}."
        )
    time = max(e.shape[-1], r.shape[-1])
    e, r = cut_to_shorter(e, r)
    e, r = e.movedim(axis, -2), r.movedim(axis, -2)
    shape = broadcast_axes(e, r, trailing=2)
    e, r = e.expand(*shape, -1, -1), r.expand(*shape, -1, -1)

    callers_shape = tuple(r.movedim(-2, axis).shape[:-1])
    mixture_lengths = as_lengths(lengths, callers_shape, time, e.device)
    if mixture_lengths is not None:
        mixture_lengths = mixture_lengths.reshape(callers_shape).movedim(axis + 1, -1).clamp(max=r.shape[-1])
        e = masked(e, mixture_lengths.amax(-1, keepdim=True))
    return Outputs(e.to(torch.promote_types(e.dtype, torch.float32)), r, mixture_lengths, axis)


@torch.no_grad()
def best_assignment(criterion: Criterion, given: Outputs) -> Tensor:
    """The mixture of each output that makes the criterion least, as `(..., outputs)`."""
    e, r, lengths = given.e, given.r, given.lengths
    outputs, mixtures = e.shape[-2], r.shape[-2]
    subsets = subsets_of(outputs, e.device)
    spec = Ratio("error") if criterion.pooled else criterion.ratio
    if spec is not None and widest(e) == torch.float64:
        losses = _losses_from_gram(spec, e.detach(), r.detach(), lengths, subsets)
    else:
        losses = _losses_from_signals(criterion, e, r, lengths, subsets)
    return cheapest_assignment(losses, outputs, mixtures, given.axis)


def subsets_of(outputs: int, device: torch.device) -> Tensor:
    """Every subset as a row of `(subsets, outputs)` booleans. Subset s holds the outputs whose bits are set in s."""
    bits = 2 ** torch.arange(outputs, device=device)
    return (torch.arange(2**outputs, device=device).unsqueeze(-1) & bits) != 0


def cheapest_assignment(losses: Scores, outputs: int, mixtures: int, axis: int) -> Tensor:
    """The best `(..., outputs)` assignment, from the losses of `(..., channels, mixtures, subsets)`."""
    device = losses.value.device
    places = torch.arange(outputs, device=device)
    bits = 2**places
    # The digits of a, in base N, are the mixtures of assignment a.
    assignments = torch.arange(mixtures**outputs, device=device).unsqueeze(-1) // mixtures**places % mixtures

    costs, skipped = losses.reduce("none"), losses.skipped
    for _ in range(-2 - axis):  # The channels add up their costs.
        costs, skipped = costs.sum(-3), skipped.all(-3)
    # A mixture that is left out of the loss must not become a place to be rid of outputs.
    costs = torch.where(skipped, _PROHIBITIVE_COST * subsets_of(outputs, device).any(-1), costs)

    by_mixture = []
    for mixture in range(mixtures):
        subset_in_each_assignment = ((assignments == mixture) * bits).sum(-1)
        by_mixture.append(costs[..., mixture, :].index_select(-1, subset_in_each_assignment))
    best = sum(by_mixture[1:], by_mixture[0]).argmin(-1)
    return assignments.index_select(0, best.flatten()).reshape(*best.shape, outputs)


def _summed(e: Tensor, chosen: Tensor) -> Tensor:
    """The sum of the outputs for which `chosen` is true."""
    return (e * chosen.unsqueeze(-1)).sum(-2)


def _losses_from_signals(criterion: Criterion, e: Tensor, r: Tensor, lengths: Tensor | None, subsets: Tensor) -> Scores:
    """The losses as `(..., mixtures, subsets)`, from one call of the criterion for each subset."""
    by_subset = []
    for subset in subsets.unbind():
        remix = _summed(e, subset).unsqueeze(-2).expand_as(r)
        by_subset.append(criterion.measure(remix, r, lengths))
    value = torch.stack([scores.value for scores in by_subset], -1)
    skipped = torch.stack([scores.skipped for scores in by_subset], -1)
    return Scores(value, skipped)


def _losses_from_gram(spec: Ratio, e: Tensor, r: Tensor, lengths: Tensor | None, subsets: Tensor) -> Scores:
    """The losses as `(..., mixtures, subsets)`, from the products of the outputs with each other and the mixtures."""
    r = masked(r, lengths).double()
    e = e.unsqueeze(-3)  # Each mixture meets all the outputs, cut to its length.
    if lengths is not None:
        e = masked(e, lengths.unsqueeze(-1))
    e = e.double()
    members = subsets.double().T  # (outputs, subsets)

    ee = ((e @ e.mT @ members) * members).sum(-2)
    er = (e @ r.unsqueeze(-1)).squeeze(-1) @ members
    rr = r.square().sum(-1, keepdim=True)
    sums = None
    if spec.zero_mean:
        count = r.shape[-1] if lengths is None else lengths.clamp(1, max(r.shape[-1], 1)).unsqueeze(-1)
        sums = (e.sum(-1) @ members, r.sum(-1, keepdim=True), count)
    return formula(from_sums(ee, rr, er, sums, project=spec.kind == "si_sdr"), spec)
