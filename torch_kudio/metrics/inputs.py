"""What `permute` and `improvement` do to a batch before it is scored."""

import math
from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor

from ..convention import Lengths, PairLengths, Signal, as_signal, as_signals, broadcast_axes, is_length_pair, moved
from ..errors import InputError
from ..functional import permutation
from ..functional.ratios import si_sdr
from ..rule import Scores


def best_match(
    estimate: Signal, reference: Signal, lengths: PairLengths, by: Callable[..., Tensor] = si_sdr
) -> tuple[Scores, Tensor]:
    """The scores of `(..., sources, time)` signals in their best order, and that order."""
    e, r = as_signals(estimate, reference)
    if e.ndim > 1 and is_length_pair(lengths, (*broadcast_axes(e, r, 2), r.shape[-2])):
        raise InputError("permute=True compares sources sample by sample, so it takes one lengths for both signals.")
    return permutation.matched(permutation.criterion_of(by, None, {}), e, r, cast("Lengths", lengths))


def matched(estimate: Signal, reference: Signal, lengths: PairLengths, by: Callable[..., Tensor] = si_sdr) -> Tensor:
    """The estimates in the order of the references that they match best `by` a metric or loss.

    Where NaN or inf leaves the match undecided, even from an estimate that is left over, all of them are made to fail.
    """
    e, r = as_signals(estimate, reference)
    with torch.no_grad():
        scores, order = best_match(e, r, lengths, by)
    chosen = permutation.reorder(e, order)  # A copy.
    chosen[..., :1].masked_fill_(scores.failed.unsqueeze(-1), math.nan)
    return chosen


def as_mixture(mixture: Signal, reference: Signal, *, sources: bool) -> Tensor:
    """The mixture with the reference's axes. Where there are known to be `sources`, it may lack their axis."""
    m, shape = as_signal(mixture, "mixture"), tuple(reference.shape)
    given = tuple(m.shape)
    if sources and 0 < m.ndim == len(shape) - 1:
        m = m.unsqueeze(-2)
    if m.ndim != len(shape) or any(a != b and 1 not in (a, b) for a, b in zip(m.shape[:-1], shape[:-1], strict=True)):
        raise InputError(
            f"The mixture {given} does not match the reference {shape}. "
            "For one mixture of several sources, pass mixture.unsqueeze(-2)."
        )
    if isinstance(reference, Tensor) and not isinstance(mixture, Tensor):
        return moved(m, reference.device)
    return m
