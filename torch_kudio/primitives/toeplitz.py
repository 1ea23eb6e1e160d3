"""Symmetric positive definite Toeplitz systems."""

import torch
from torch import Tensor

from .. import kernels

MATRIX_BUDGET = 2**25  # Elements of the matrices that are factorised at once.


def solve(column: Tensor, rhs: Tensor) -> Tensor:
    """x with T x = rhs, where T has `column` first. All are `(systems, n)` in float64."""
    return kernels.fused("levinson.solve", _solve, (column, rhs), backward=_solve_backward)


def substitute(lower: Tensor, rhs: Tensor) -> Tensor:
    """Solve systems given their Cholesky factors, without the error check that would wait for the device."""
    return torch.linalg.solve_triangular(lower.mT, torch.linalg.solve_triangular(lower, rhs, upper=False), upper=True)


def _solve(column: Tensor, rhs: Tensor) -> Tensor:
    index = torch.arange(column.shape[-1], device=column.device)
    lag, step = (index - index.unsqueeze(-1)).abs(), max(MATRIX_BUDGET // column.shape[-1] ** 2, 1)
    parts = zip(column.split(step), rhs.split(step), strict=True)
    return torch.cat([substitute(torch.linalg.cholesky_ex(c[:, lag]).L, b.unsqueeze(-1)).squeeze(-1) for c, b in parts])


def _solve_backward(
    grad: Tensor, needs: tuple[bool, ...], state: tuple[Tensor, ...], column: Tensor, rhs: Tensor
) -> tuple[Tensor | None, Tensor]:
    # With y = T⁻¹ grad, the gradient of T is -y xᵀ, and entry k of the column stands on the diagonals +-k.
    y, size = solve(column, grad), column.shape[-1]
    if not needs[0]:
        return None, y
    spectrum = torch.fft.rfft(y, 2 * size) * torch.fft.rfft(state[0], 2 * size).conj()
    diagonals = torch.fft.irfft(-2 * spectrum.real, 2 * size)[:, :size]
    diagonals[:, 0] /= 2
    return diagonals, y
