"""Mel-cepstra (Fukada, Tokuda et al. 1992), and dynamic time warping between two series of them.

With v the frequency warped by an all-pass, a frame's cepstrum c minimises the mean over frequency of exp(D) - D - 1,
where D = ln P - 2 sum c[m] cos(m v). That is convex, and Newton's method needs only the means r[j] of exp(D) cos(j v):
the gradient is 2 (mean cos(m v) - r[m]), and the Hessian 2 (r[m + n] + r[|m - n|]).
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from .. import kernels
from ..convention import within
from ..kernels.interface import NEWTON_STEPS, NEWTON_TOLERANCE
from .numerics import constant

FRAME, HOP = 1024, 256
CPU_FRAMES, DEVICE_FRAMES = 2**9, 2**14  # At once.


def mel_cepstra(x: Tensor, counts: Tensor, order: int, alpha: float) -> Tensor:
    """`(items, frames, order + 1)` of the first `counts` frames of float64 rows, and zeros after them."""
    frames, tables = x.unfold(-1, FRAME, HOP), constant(_tables, x, x.dtype, order, alpha)
    window, out = constant(_hamming, x, x.dtype), x.new_zeros(*frames.shape[:2], order + 1)
    for places in within(counts, frames.shape[1]).nonzero().split(CPU_FRAMES if x.is_cpu else DEVICE_FRAMES):
        spectra = torch.fft.rfft(frames[places.unbind(-1)].mul_(window))
        power = torch.addcmul(spectra.real.square(), spectra.imag, spectra.imag).add_(1e-6)
        out[places.unbind(-1)] = kernels.run("cepstra.fit", _fit, (power, tables), order)
    return out


def warped_distance(a: Tensor, b: Tensor, a_counts: Tensor, b_counts: Tensor) -> Tensor:
    """The mean Euclidean distance on the path of least total distance between so many frames of each row.

    Each step depends on the one before, so a GPU's cepstra go to the CPU for this.
    """
    return kernels.run("cepstra.warp", _warp, (a.cpu(), b.cpu()), a_counts.cpu(), b_counts.cpu()).to(a.device)


def _hamming(device: torch.device) -> Tensor:
    window = torch.hamming_window(FRAME, periodic=False, dtype=torch.float64, device=device)
    return window / window.norm()


def _tables(device: torch.device, order: int, alpha: float) -> Tensor:
    """For each bin: cos(j v) for j up to twice the order, its weight in a mean, and that in a mean over v."""
    omega = torch.linspace(0, math.pi, FRAME // 2 + 1, dtype=torch.float64, device=device).unsqueeze(-1)
    warped = omega + 2 * torch.atan2(alpha * omega.sin(), 1 - alpha * omega.cos())
    weight = pad(torch.full_like(omega[2:], 2), (0, 0, 1, 1), value=1) / FRAME
    stretch = (1 - alpha**2) / (1 - 2 * alpha * omega.cos() + alpha**2)
    return torch.cat([(warped * torch.arange(2 * order + 1, device=device)).cos(), weight, weight * stretch], -1)


def _fit(power: Tensor, tables: Tensor, order: int) -> Tensor:
    cosines, m = tables[:, : order + 1], torch.arange(order + 1, device=power.device)
    means = tables[:, :-2] * tables[:, -2:-1]
    c = power.log() @ (cosines * tables[:, -1:])
    c[:, 0] /= 2
    active = torch.arange(len(c), device=c.device)
    for _ in range(NEWTON_STEPS):
        r = (power[active] * (-2 * c[active] @ cosines.T).exp()) @ means
        lower = torch.linalg.cholesky_ex(r[:, m + m.unsqueeze(-1)] + r[:, (m - m.unsqueeze(-1)).abs()]).L
        step = torch.cholesky_solve((r - means.sum(0))[:, : order + 1, None], lower).squeeze(-1)
        c[active] += step
        if not len(active := active[step.abs().amax(-1) > NEWTON_TOLERANCE]):
            break
    return c


def _warp(a: Tensor, b: Tensor, a_counts: Tensor, b_counts: Tensor) -> Tensor:
    """One antidiagonal at a time. A cell holds its path's total and length, one place after its frame of `a`."""
    a_frames, b_frames, result = int(a_counts.max()), int(b_counts.max()), a.new_zeros(len(a))
    a, b = a[:, :a_frames], b[:, :b_frames].flip(1)
    older, old = (a.new_full((2, len(a), a_frames + 1), math.inf) for _ in range(2))
    older[:, :, 0] = 0
    items = torch.arange(len(a), device=a.device)
    for diagonal in range(a_frames + b_frames - 1):
        low, high = max(diagonal - b_frames + 1, 0), min(diagonal, a_frames - 1) + 1
        best = older[..., low:high]
        for other in (old[..., low:high], old[..., low + 1 : high + 1]):
            best = torch.where(other[0] < best[0], other, best)
        older, old = old, torch.full_like(old, math.inf)
        shift = b_frames - 1 - diagonal
        old[0, :, low + 1 : high + 1] = best[0] + (a[:, low:high] - b[:, low + shift : high + shift]).norm(dim=-1)
        old[1, :, low + 1 : high + 1] = best[1] + 1
        total, steps = old[:, items, a_counts]
        result = torch.where(a_counts + b_counts - 2 == diagonal, total / steps, result)
    return result
