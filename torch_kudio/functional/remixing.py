"""Mixture-invariant training (Wisdom et al. 2020): each output goes to the one mixture where it does most good.

A mixture's loss depends only on the subset of outputs that it gets. So the 2^M subsets are scored, for the SNR family
from one Gram matrix, and each of the N^M assignments is a sum of N of those scores.
"""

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


def remixed(
    criterion: Criterion, outputs: Signal, mixtures: Signal, lengths: Lengths
) -> tuple[Tensor, Tensor, Tensor | None, Tensor]:
    """The best remixes, the mixtures, their lengths, and for each output its mixture's number."""
    e, r = as_signals(outputs, mixtures)
    if e.ndim < 2 or not (e.shape[-2] and 1 < r.shape[-2] ** e.shape[-2] <= MAX_ASSIGNMENTS):
        raise InputError(
            f"{shapes_of(e, r)} must be (..., M outputs, time) and (..., N mixtures, time), with N at least 2 and "
            f"N^M at most {MAX_ASSIGNMENTS}."
        )
    shape, m, n = broadcast_axes(e, r, 2), e.shape[-2], r.shape[-2]
    rows = as_lengths(lengths, (*shape, n), max(e.shape[-1], r.shape[-1]), e.device)
    e, r = (x.expand(*shape, -1, -1) for x in cut_to_shorter(e, r))
    own = None if rows is None else rows.reshape(*shape, n).clamp(max=r.shape[-1])
    e = masked(e, None if own is None else own.amax(-1, keepdim=True)).to(torch.promote_types(e.dtype, torch.float32))
    bits = 2 ** torch.arange(m, device=e.device)
    subsets = (torch.arange(2**m, device=e.device).unsqueeze(-1) & bits) != 0
    ways = torch.arange(n**m, device=e.device).unsqueeze(-1) // n ** torch.arange(m, device=e.device) % n
    spec = Ratio("error") if criterion.pooled else criterion.ratio
    with torch.no_grad():
        if spec is not None and widest(e) == torch.float64:
            value, skipped = _from_gram(spec, e.detach(), r.detach(), own, subsets)
        else:
            remixes = (_summed(e, subset).unsqueeze(-2).expand_as(r) for subset in subsets.unbind())
            each = [criterion.measure(remix, r, own) for remix in remixes]
            value, skipped = (torch.stack([scores[field] for scores in each], -1) for field in (0, 1))
        # A mixture that is left out of the loss must not become a place to be rid of outputs.
        costs = torch.where(skipped, 1e30 * subsets.any(-1), value)
        totals = sum([costs[..., k, :].index_select(-1, ((ways == k) * bits).sum(-1)) for k in range(n)])
        best = ways.index_select(0, totals.argmin(-1).flatten()).reshape(*shape, m)  # type: ignore[union-attr]
    return torch.stack([_summed(e, best == k) for k in range(n)], -2), r, own, best


def _summed(e: Tensor, chosen: Tensor) -> Tensor:
    return (e * chosen.unsqueeze(-1)).sum(-2)


def _from_gram(spec: Ratio, e: Tensor, r: Tensor, lengths: Tensor | None, subsets: Tensor) -> Scores:
    """The losses as `(..., mixtures, subsets)`."""
    r, subsets = masked(r, lengths).double(), subsets.double().T
    e = (e.unsqueeze(-3) if lengths is None else masked(e.unsqueeze(-3), lengths.unsqueeze(-1))).double()
    ee, er = ((e @ e.mT @ subsets) * subsets).sum(-2), (e @ r.unsqueeze(-1)).squeeze(-1) @ subsets
    count = r.shape[-1] if lengths is None else lengths.clamp(1, max(r.shape[-1], 1)).unsqueeze(-1)
    sums = (e.sum(-1) @ subsets, r.sum(-1, keepdim=True), count) if spec.zero_mean else None
    moments = from_sums(ee, r.square().sum(-1, keepdim=True), er, sums, spec.kind == "si_sdr")
    return formula(moments, spec)
