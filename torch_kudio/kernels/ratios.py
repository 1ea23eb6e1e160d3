"""The whole-item primitives, which each backend builds from the same two launches."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ..convention import result_dtype
from .interface import Match, Ratio


class Ratios(NamedTuple):
    """`pair_sums` gives `(pairs, tiles, 6)`: the sums of e, r, e², r² and e·r, and the count of samples.

    `finished` applies a formula to them. It gives the values, which are skipped, and the gradient's coefficients.
    """

    pair_sums: Callable[[Tensor, Tensor, Tensor | None, int, int], Tensor]
    finished: Callable[[Tensor, int, Ratio, Match | None, torch.dtype], tuple[Tensor, ...]]

    def totals(self, e: Tensor, r: Tensor, lengths: Tensor | None) -> Tensor:
        return self.pair_sums(e, r, lengths, 1, 1).sum(1)[:, :5]

    def pair_costs(
        self, e: Tensor, r: Tensor, lengths: Tensor | None, spec: Ratio, estimates: int, references: int
    ) -> tuple[Tensor, Tensor]:
        sums = self.pair_sums(e, r, lengths, estimates, references)
        return self.finished(sums, sums.shape[0], spec, None, torch.float64)[0].view(-1, references, estimates), sums

    def ratio(self, e: Tensor, r: Tensor, lengths: Tensor | None, spec: Ratio, match: Match | None) -> tuple:
        sources = (1, 1) if match is None else (match.estimates, match.permutation.shape[1])
        sums = self.pair_sums(e, r, lengths, *sources) if match is None or match.sums is None else match.sums
        values, skipped, table = self.finished(sums, r.shape[0] // spec.pool, spec, match, result_dtype(e, r))
        return (values, skipped), (skipped, table)
