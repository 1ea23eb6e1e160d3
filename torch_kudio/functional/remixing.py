"""Mixture-invariant training (Wisdom et al. 2020): each output goes to the one mixture where it does most good.

A mixture's loss depends only on the subset of outputs that it gets. So the 2^M subsets are scored, for the SNR family
from one Gram matrix, and each of the N^M assignments is a sum of N of those scores.
"""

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
from .permutation import Criterion

MAX_ASSIGNMENTS = 2**16
_PROHIBITIVE_COST = 1e30


class Remix(NamedTuple):
    """The best assignment of M outputs to N mixtures, and the signals on which to take the loss."""

    estimate: Tensor  # (..., N, time): for each mixture, the sum of the outputs that it gets.
    reference: Tensor  # (..., N, time): the mixtures.
    lengths: Tensor | None  # (..., N)
    assignment: Tensor  # (..., M): for each output, the index of its mixture.


def remixed(criterion: Criterion, outputs: Signal, mixtures: Signal, lengths: Lengths) -> Remix:
    """Assign each output to a mixture, in the way that makes the criterion least."""
    e, r = as_signals(outputs, mixtures)
    if e.ndim < 2 or not (e.shape[-2] and 1 < r.shape[-2] ** e.shape[-2] <= MAX_ASSIGNMENTS):
        raise InputError(
            f"{shapes_of(e, r)} must be (..., M outputs, time) and (..., N mixtures, time), with N at least 2 and "
            f"N^M at most {MAX_ASSIGNMENTS}."
        )
    shape = broadcast_axes(e, r, trailing=2)
    mixture_count = r.shape[-2]
    mixture_lengths = as_lengths(lengths, (*shape, mixture_count), max(e.shape[-1], r.shape[-1]), e.device)
    e, r = cut_to_shorter(e, r)
    e, r = e.expand(*shape, -1, -1), r.expand(*shape, -1, -1)
    if mixture_lengths is not None:
        mixture_lengths = mixture_lengths.reshape(*shape, mixture_count).clamp(max=r.shape[-1])
        e = masked(e, mixture_lengths.amax(-1, keepdim=True))
    e = e.to(torch.promote_types(e.dtype, torch.float32))

    with torch.no_grad():
        assignment = _best_assignment(criterion, e, r, mixture_lengths)
    remixes = [_summed(e, assignment == mixture) for mixture in range(mixture_count)]
    return Remix(torch.stack(remixes, -2), r, mixture_lengths, assignment)


def _best_assignment(criterion: Criterion, e: Tensor, r: Tensor, lengths: Tensor | None) -> Tensor:
    """The mixture of each output, as `(..., outputs)`."""
    outputs, mixtures = e.shape[-2], r.shape[-2]
    # Subset s holds the outputs whose bits are set in s. The digits of a, in base N, are the mixtures of assignment a.
    places = torch.arange(outputs, device=e.device)
    bits = 2**places
    subsets = (torch.arange(2**outputs, device=e.device).unsqueeze(-1) & bits) != 0
    assignments = torch.arange(mixtures**outputs, device=e.device).unsqueeze(-1) // mixtures**places % mixtures

    spec = Ratio("error") if criterion.pooled else criterion.ratio
    if spec is not None and widest(e) == torch.float64:
        losses = _losses_from_gram(spec, e.detach(), r.detach(), lengths, subsets)
    else:
        losses = _losses_from_signals(criterion, e, r, lengths, subsets)
    # A mixture that is left out of the loss must not become a place to be rid of outputs.
    costs = torch.where(losses.skipped, _PROHIBITIVE_COST * subsets.any(-1), losses.value)

    by_mixture = []
    for mixture in range(mixtures):
        subset_in_each_assignment = ((assignments == mixture) * bits).sum(-1)
        by_mixture.append(costs[..., mixture, :].index_select(-1, subset_in_each_assignment))
    best = sum(by_mixture[1:], by_mixture[0]).argmin(-1)
    return assignments.index_select(0, best.flatten()).reshape(e.shape[:-1])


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
