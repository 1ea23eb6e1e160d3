"""What filtered references explain of estimates: BSS-eval v4's filters for one track, and the energies per frame.

All of it is in float64 and in blocks, so that no whole track is ever widened or transformed.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..convention import masked
from .numerics import fft_size

CPU_BUDGET, DEVICE_BUDGET = 2**17, 2**21  # Samples of each row that are transformed at once.
_LEAST_EIGENVALUE = 1e-11  # Of the scaled correlations. The noise of 16-bit samples keeps them far above it.


class Rows(NamedTuple):
    """The channels of all stems, one stem after another."""

    signal: Tensor
    lengths: Tensor
    shortest: int  # The least of the lengths, which is read from the device only once.
    device: torch.device  # On which to compute.

    def excerpt(self, start: int, size: int) -> Tensor:
        """So many samples, with zeros past each row's length."""
        piece = self.signal[:, start : start + size]
        piece = piece if start + size <= self.shortest else masked(piece, self.lengths - start)
        return pad(piece.to(self.device), (0, size - piece.shape[-1])).double()

    @property
    def budget(self) -> int:
        return CPU_BUDGET if self.device.type == "cpu" else DEVICE_BUDGET


class Filters(NamedTuple):
    """As `(references, estimates, taps)`: from all references, and for each stem from its own."""

    every: Tensor
    own: Tensor
    determined: bool


def fit(e: Rows, r: Rows, stems: int, taps: int) -> Filters:
    """The least-squares filters over the whole track."""
    rows, channels = len(r.signal), len(r.signal) // stems
    auto, cross = _correlations(e, r, taps).split(rows, 1)
    power = auto[..., 0].diagonal()
    scale = torch.where(power > 0, power.rsqrt(), 0)
    auto, cross = auto * (scale[:, None] * scale)[..., None], cross * scale[:, None, None]
    auto[..., 0].diagonal().fill_(1)  # A silent channel then gets a filter of zeros.
    every, determined = _solve(auto, cross)
    own = [
        _solve(auto[part, part], cross[part, part])[0] * scale[part, None, None]
        for part in (slice(k, k + channels) for k in range(0, rows, channels))
    ]
    return Filters(every * scale[:, None, None], torch.stack(own), determined)


def energies(e: Rows, r: Rows, filters: Filters, frames: int, hop: int, length: int) -> Tensor:
    """|own - r|², |own|², |all - own|², |all|² and |e - all|² of each stem's frames, as `(5, stems, frames)`.

    Each frame is filtered from rest, and its tail counts. By Parseval's theorem nothing is transformed back.
    """
    stems, channels, _, taps = filters.own.shape
    size = fft_size(length + taps - 1)
    every, own = torch.fft.rfft(filters.every, size), torch.fft.rfft(filters.own, size)
    frames_at_once = max(r.budget // max(size, hop), 1)
    parts = []
    for first in range(0, frames, frames_at_once):
        span = (min(frames_at_once, frames - first) - 1) * hop + length
        # These are `(frames, rows, bins)`.
        x, y = (torch.fft.rfft(rows.excerpt(first * hop, span).unfold(-1, length, hop), size) for rows in (e, r))
        x, y = x.transpose(0, 1), y.transpose(0, 1)
        explained = every[0] * y[:, :1]
        for row in range(1, stems * channels):
            explained.addcmul_(every[row], y[:, row : row + 1])
        image = own[:, 0] * y[:, ::channels].unsqueeze(2)
        for channel in range(1, channels):
            image.addcmul_(own[:, channel], y[:, channel::channels].unsqueeze(2))
        image = image.flatten(1, 2)
        signals = (y.sub_(image), image, explained - image, explained, x.sub_(explained))
        parts.append(torch.stack([_energy(signal) for signal in signals]))
    return torch.cat(parts, 1).unflatten(-1, (stems, channels)).sum(-1).mT / size


def _energy(spectra: Tensor) -> Tensor:
    """Over the bins of both halves of an even transform. The first and the last bin stand in it only once."""
    parts = torch.view_as_real(spectra).flatten(-2)
    real_ends = parts[..., :: parts.shape[-1] - 2]
    return 2 * torch.linalg.vector_norm(parts, dim=-1).square() - real_ends.square().sum(-1)


def _correlations(e: Rows, r: Rows, taps: int) -> Tensor:
    """The sum over t of r[i, t] y[j, t + lag] as `(i, j, lags)`, where y is the references and then the estimates."""
    size, time = fft_size(max(4 * taps, 1024)), int(r.lengths.max())
    block, rows = size - taps + 1, len(r.signal)
    step = max(r.budget // block, 1) * block
    total = torch.zeros(size // 2 + 1, rows, 2 * rows, dtype=torch.complex128, device=r.device)
    for start in range(0, time, step):
        span = min(step, math.ceil((time - start) / block) * block)
        both = torch.cat([signal.excerpt(start, span + taps - 1) for signal in (r, e)])
        x, y = (
            torch.fft.rfft(both[:rows, :span].unflatten(-1, (-1, block)), size),
            torch.fft.rfft(both.unfold(-1, size, block)),
        )
        total.baddbmm_(x.permute(2, 1, 0).contiguous().mH, y.permute(2, 1, 0).contiguous())
    return torch.fft.irfft(total.permute(1, 2, 0), size)[..., :taps]


def _solve(auto: Tensor, cross: Tensor) -> tuple[Tensor, bool]:
    """The filters, and whether rounding leaves them as they are. The diagonal is loaded only if it must be."""
    rows, _, taps = auto.shape
    both_ways = torch.cat([auto.transpose(0, 1)[..., 1:].flip(-1), auto], -1)
    for loading in (0, *(10.0**power for power in range(-14, 1))):
        if panels := _factorised(both_ways, loading):
            break
    probe = torch.arange(rows * taps, device=auto.device).double().square().sin()  # Has some of every eigenvector.
    x = torch.cat([cross.transpose(1, 2).flatten(0, 1), probe.unsqueeze(-1)], -1)
    steps = [(panel[:taps], panel[taps:], x[k * taps :][:taps], x[k * taps + taps :]) for k, panel in enumerate(panels)]
    for diagonal, below, own, rest in steps:
        rest -= below @ own.copy_(torch.linalg.solve_triangular(diagonal, own, upper=False))
    for diagonal, below, own, rest in steps[::-1]:
        own.copy_(torch.linalg.solve_triangular(diagonal.T, own - below.T @ rest, upper=True))
    determined = not loading and bool(x[:, -1].norm() * _LEAST_EIGENVALUE < probe.norm())
    return x[:, :-1].unflatten(0, (rows, taps)).transpose(1, 2), determined


def _factorised(both_ways: Tensor, loading: float) -> list[Tensor]:
    """Cholesky's factor as a panel for each reference, from the diagonal down, or none if it breaks down.

    Made by blocks, the matrix's upper half never exists, and nothing is copied to be transposed.
    """
    taps, panels = (both_ways.shape[-1] + 1) // 2, list[Tensor]()
    for column in range(len(both_ways)):
        # With its columns in reverse, each Toeplitz block is a Hankel matrix, which is a view.
        panel = both_ways[column:, column].unfold(-1, taps, 1).flip(-1).flatten(0, 1)
        panel[:taps].diagonal().fill_(1 + loading)
        for earlier in panels:
            panel.addmm_(earlier[-len(panel) :], earlier[-len(panel) :][:taps].T, alpha=-1)
        panel[:taps], broken = torch.linalg.cholesky_ex(panel[:taps])
        if broken:
            return []
        panel[taps:] = torch.linalg.solve_triangular(panel[:taps].T, panel[taps:], upper=True, left=False)
        panels.append(panel)
    return panels
