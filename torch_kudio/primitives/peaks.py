"""The passes of a delay search on either side of its cross-correlation. None has a gradient."""

import torch
from torch import Tensor

from .. import kernels
from ..convention import masked, within
from .moments import above_rounding, totals
from .numerics import divide, widest

TIES = {torch.float32: 1e-6, torch.float64: 1e-13}  # Peaks this close differ by the FFT's rounding alone.


def centred(signal: Tensor, lengths: Tensor, dtype: torch.dtype) -> Tensor:
    """Each row less its mean, and zero past its length."""
    return kernels.run("peaks.centred", _centred, (signal,), lengths, dtype)


def strongest_lag(products: Tensor, first: int, lowest: Tensor, highest: Tensor) -> Tensor:
    """Per row of products that start at lag `first`, the lag in [lowest, highest] of largest magnitude.

    Ties go to the smallest shift, and a row of zeros or NaN gives 0.
    """
    return kernels.run("peaks.strongest_lag", _strongest_lag, (products,), first, lowest, highest, TIES[products.dtype])


def overlap_correlation(e: Tensor, r: Tensor, delay: Tensor, overlap: Tensor, means: Tensor | None = None) -> Tensor:
    """The normalised product of the `overlap` samples that the rows share at `delay`; 0 where either is silent.

    Any `means`, those of r and then those of e, are taken out first.
    """
    se, sr, ee, rr, er = kernels.run("peaks.overlap_sums", _overlap_sums, (e, r), delay, overlap).unbind(-1)
    if means is not None:
        b, a = means.double().unbind()
        ee, rr = (above_rounding(xx - m * (2 * sx - m * overlap), xx) for xx, sx, m in ((ee, se, a), (rr, sr, b)))
        er = er - a * sr - b * se + a * b * overlap
    return divide(er, ee.sqrt() * rr.sqrt())


def _centred(signal: Tensor, lengths: Tensor, dtype: torch.dtype) -> Tensor:
    mean = masked(signal, lengths).sum(-1, dtype=widest(signal)) / lengths.clamp(min=1)
    return masked(signal.to(dtype) - mean.to(dtype).unsqueeze(-1), lengths)


def _strongest_lag(products: Tensor, first: int, lowest: Tensor, highest: Tensor, tie: float) -> Tensor:
    lags = torch.arange(first, first + products.shape[-1], device=products.device)
    strength = torch.where((lags >= lowest.unsqueeze(-1)) & (lags <= highest.unsqueeze(-1)), products.abs(), -1)
    peak = strength.amax(-1, keepdim=True)
    rank = torch.where(strength >= peak * (1 - tie), 2 * lags.abs() + (lags < 0), 4 * products.shape[-1]).amin(-1)
    return torch.where(peak.squeeze(-1) > 0, rank // 2 * (1 - rank % 2 * 2), 0)


def _overlap_sums(e: Tensor, r: Tensor, delay: Tensor, overlap: Tensor) -> Tensor:
    size = min(e.shape[-1], r.shape[-1])
    index = torch.arange(size, device=e.device) * within(overlap, size)
    e = e.gather(-1, (index + delay.clamp(min=0).unsqueeze(-1)).clamp(max=e.shape[-1] - 1))
    r = r.gather(-1, (index - delay.clamp(max=0).unsqueeze(-1)).clamp(max=r.shape[-1] - 1))
    return torch.stack(list(totals(e, r, overlap)), -1)
