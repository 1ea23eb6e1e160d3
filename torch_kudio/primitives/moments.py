"""Sums of products of a pair of signals: per item, per pair of sources, or per tile of the time axis."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from .. import kernels
from ..convention import lengths_or_full, masked
from ..kernels.interface import GUARD
from .numerics import divide, widest

TILE_BUDGET = 2**22  # Samples that the plain tile energies widen to float64 at once.


class Moments(NamedTuple):
    """|e|², |r|² and e·r, and the energy of the error that a metric measures."""

    ee: Tensor
    rr: Tensor
    er: Tensor
    error: Tensor
    witness: Tensor  # Non-finite exactly when the item is.


class Totals(NamedTuple):
    """The sums of e, r, e², r² and e·r. The last is non-finite exactly when the item is."""

    e: Tensor
    r: Tensor
    ee: Tensor
    rr: Tensor
    er: Tensor


def moments(e: Tensor, r: Tensor, lengths: Tensor | None, *, zero_mean: bool, project: bool) -> Moments:
    """The moments of each row. The error is e - r, or with `project` what the best multiple of r leaves of e."""
    count = lengths_or_full(e, lengths).clamp(min=1)
    e, r = masked(e, lengths).to(widest(e)), masked(r, lengths).to(widest(r))
    ee, rr = (e * e).sum(-1), (r * r).sum(-1)
    if e.dtype == torch.float64:
        sums = (e.sum(-1), r.sum(-1), count) if zero_mean else None
        return from_sums(ee, rr, (e * r).sum(-1), sums, project)

    # float32 cannot find a small error as a difference of large sums, so the error signal is formed.
    witness = ee + rr
    if zero_mean:
        e, r = (masked(x - (x.sum(-1) / count).unsqueeze(-1), lengths) for x in (e, r))
        ee, rr = above_rounding((e * e).sum(-1), ee), above_rounding((r * r).sum(-1), rr)
    er = (e * r).sum(-1)
    error = e - divide(er, rr).unsqueeze(-1) * r if project else e - r
    return Moments(ee, rr, er, torch.where(project & (ee == 0), 0, (error * error).sum(-1)), witness)


def pairwise_moments(e: Tensor, r: Tensor, lengths: Tensor | None, *, zero_mean: bool, project: bool) -> Moments:
    """The moments of all pairs of `(mixtures, sources, time)`, as `(mixtures, references, estimates)`.

    `lengths` is `(mixtures, references)`. Each reference meets all estimates at once, so nothing of size
    sources x sources x time is made.
    """
    mixtures, estimates, time = e.shape
    rows = [
        moments(
            e.reshape(mixtures * estimates, time),
            r[:, index].repeat_interleave(estimates, 0),
            None if lengths is None else lengths[:, index].repeat_interleave(estimates),
            zero_mean=zero_mean,
            project=project,
        )
        for index in range(r.shape[1])
    ]
    fields = [torch.stack([row[field].reshape(mixtures, estimates) for row in rows], 1) for field in range(5)]
    return Moments(*fields)


def totals(e: Tensor, r: Tensor, lengths: Tensor | None) -> Totals:
    """The sums over each row, without gradient."""
    return Totals(*kernels.run("moments.totals", _totals, (e, r), lengths).unbind(-1))


def tile_energies(e: Tensor, r: Tensor, lengths: Tensor | None, hop: int, cut: int) -> Tensor:
    """|e|², |r|² and |e - r|² on every `hop` samples, as `(3, items, hops, pieces)`.

    A `cut` above zero splits each hop there into two pieces. Any frame on the hop grid is then a sum of pieces.
    """
    return kernels.fused("tiles.energies", _tile_energies, (e, r), lengths, hop, cut)


def energies(e: Tensor, r: Tensor, lengths: Tensor | None) -> tuple[Tensor, ...]:
    """|e|², |r|² and |e - r|² of each row."""
    return tile_energies(e, r, lengths, min(16384, e.shape[-1] + 1), 0).sum((-2, -1)).unbind()


def _totals(e: Tensor, r: Tensor, lengths: Tensor | None) -> Tensor:
    e, r = masked(e, lengths).to(widest(e)), masked(r, lengths).to(widest(r))
    return torch.stack([e.sum(-1), r.sum(-1), (e * e).sum(-1), (r * r).sum(-1), (e * r).sum(-1)], -1)


def _tile_energies(e: Tensor, r: Tensor, lengths: Tensor | None, hop: int, cut: int) -> Tensor:
    if torch.compiler.is_compiling() or e.numel() <= TILE_BUDGET:
        return _tiles(e, r, lengths, hop, cut)
    step = max(TILE_BUDGET // (e.shape[0] * hop), 1) * hop
    parts = [
        _tiles(x, y, None if lengths is None else lengths - index * step, hop, cut)
        for index, (x, y) in enumerate(zip(e.split(step, -1), r.split(step, -1), strict=True))
    ]
    return torch.cat(parts, 2)


def _tiles(e: Tensor, r: Tensor, lengths: Tensor | None, hop: int, cut: int) -> Tensor:
    items, time = e.shape
    hops = -(-time // hop)
    e, r = (pad(masked(x, lengths), (0, hops * hop - time)).to(widest(x)).reshape(items, hops, hop) for x in (e, r))
    pieces = [cut, hop - cut] if cut else [hop]
    return torch.stack([torch.stack([(p * p).sum(-1) for p in x.split(pieces, -1)], -1) for x in (e, r, e - r)])


def from_sums(ee: Tensor, rr: Tensor, er: Tensor, sums: tuple | None, project: bool) -> Moments:
    """The moments from float64 sums of products and, to remove the means, `sums`: those of e and r, and the count."""
    witness = ee + rr
    if sums is not None:
        e, r, count = sums
        ee, rr = above_rounding(ee - e * e / count, ee), above_rounding(rr - r * r / count, rr)
        er = er - e * r / count
    error = ee - divide(er, rr) * er if project else ee - 2 * er + rr
    return Moments(ee, rr, er, error.clamp(min=0), witness)


def above_rounding(centred: Tensor, raw: Tensor) -> Tensor:
    """A constant signal is silent once its mean is gone, whatever rounding leaves of it."""
    return torch.where(centred > GUARD * raw, centred, 0)
