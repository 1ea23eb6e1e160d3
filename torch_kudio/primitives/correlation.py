"""Cross-correlation over a range of lags, by block FFT."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from .. import kernels
from ..convention import masked
from ..kernels.interface import Lags
from .numerics import fft_size

# Samples transformed at once: what a cache holds, or what fills a GPU.
CPU_BUDGET, DEVICE_BUDGET = 2**19, 2**23
CPU_FUSED_LAGS, DEVICE_FUSED_LAGS = 2**20, 2**13  # Past these, the plain version's large FFTs are the faster way.
_LONG_BLOCK = 2**14


def correlate(x: Tensor, y: Tensor, lengths: Tensor | None, lags: Lags, *, with_auto: bool = False) -> Tensor:
    """The sum over t of x[t] y[t + lag] for `(items, time)` signals that are zero past `lengths`: `(1, items, lags)`.

    `with_auto` adds the same for x against itself as a second entry.
    """
    if lags.size > (CPU_FUSED_LAGS if x.is_cpu else DEVICE_FUSED_LAGS):
        return _correlate(x, y, lengths, lags, with_auto)
    return kernels.fused("correlation.correlate", _correlate, (x, y), lengths, lags, with_auto, backward=_backward)


def correlate_centred(x: Tensor, y: Tensor, x_lengths: Tensor, y_lengths: Tensor, means: Tensor, lags: Lags) -> Tensor:
    """`correlate` on the host of rows less their `means`, as `(items, lags)`. No copy is made, nor a gradient."""
    if lags.size <= CPU_FUSED_LAGS:
        return kernels.run("correlation.centred", _centred, (x, y), x_lengths, y_lengths, means, lags)
    rows = zip(x.detach(), y.detach(), x_lengths.tolist(), y_lengths.tolist(), means.unbind(1), strict=True)
    parts = [_all_lags(a[:m], b[:n], own, lags).unsqueeze(0) for a, b, m, n, own in rows]
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def _centred(x: Tensor, y: Tensor, x_lengths: Tensor, y_lengths: Tensor, means: Tensor, lags: Lags) -> Tensor:
    a, b = masked(x - means[0].unsqueeze(-1), x_lengths), masked(y - means[1].unsqueeze(-1), y_lengths)
    return _correlate(a, b, None, lags, False)[0]


def _all_lags(x: Tensor, y: Tensor, means: Tensor, lags: Lags) -> Tensor:
    """Of one long pair, in place in a buffer twice the size of both.

    It holds the spectra of x's blocks and of y's windows of two blocks. In each bin the two are correlated along the
    blocks, which gives the spectrum of each block of lags.
    """
    size = _LONG_BLOCK
    before, after = -(-max(len(x), -lags.first) // size), -(-max(len(y), lags.first + lags.size) // size)
    spectra, step = (
        torch.empty(before + after + 1, size + 1, dtype=lags.dtype.to_complex(), device="cpu"),
        CPU_BUDGET // size,
    )

    def excerpt(side: int, first: int, blocks: int) -> Tensor:
        piece = (x, y)[side][max(first, 0) * size : (first + blocks) * size].to(lags.dtype) - means[side]
        return pad(piece, (-min(first, 0) * size, (blocks + min(first, 0)) * size - len(piece)))

    for first in range(0, before, step):
        out = spectra[first : min(first + step, before)]
        out[:] = torch.fft.rfft(excerpt(0, first, len(out)).unflatten(0, (-1, size)), 2 * size)
    for first in range(0, after + 1, step):
        out = spectra[before + first : before + first + step]
        out[:] = torch.fft.rfft(excerpt(1, first - 1, len(out) + 1).unfold(0, 2 * size, size))
    circle = fft_size(len(spectra))
    for bins in spectra.split(max(CPU_BUDGET // circle, 16), 1):
        a, b = bins[:before].T.flip(-1).conj(), bins[before:].T
        bins[:-1] = torch.fft.ifft(torch.fft.fft(a, circle).mul_(torch.fft.fft(b, circle)))[:, : len(bins) - 1].T
    products = torch.view_as_real(spectra).flatten()  # Each block of lags goes to room that has been read.
    for first in range(0, before + after, step):
        blocks = torch.fft.irfft(spectra[first : min(first + step, before + after)])[:, :size]
        products[first * size : (first + len(blocks)) * size].view_as(blocks).copy_(blocks)
    return products[before * size + lags.first :][: lags.size]


def _correlate(x: Tensor, y: Tensor, lengths: Tensor | None, lags: Lags, with_auto: bool) -> Tensor:
    items, time = x.shape
    targets = (y, x) if with_auto else (y,)
    if items == 0:
        return x.sum(-1, keepdim=True).to(lags.dtype).expand(len(targets), 0, lags.size)
    size, block = _blocks(time, lags.size)
    circle = fft_size(max(time + lags.first + lags.size - 1, y.shape[-1] - lags.first, lags.size))
    if lags.first < 0 < lags.first + lags.size and circle < size and not with_auto:
        return _around_circle(masked(x, lengths), masked(y, lengths), lags, circle).unsqueeze(0)
    # Autograd keeps every piece anyway, and a trace would unroll the loops.
    at_once = torch.compiler.is_compiling() or (torch.is_grad_enabled() and (x.requires_grad or y.requires_grad))
    blocks = max(-(-time // block), 1)
    budget = items * blocks if at_once else max(_budget(x) // size, 1)
    row_step, block_step = max(budget // blocks, 1), min(budget, blocks)

    parts = []
    for row in range(0, items, row_step):
        rows = slice(row, row + row_step)
        within = None if lengths is None else lengths[rows]
        spectra: list = [0] * len(targets)
        for index in range(0, blocks, block_step):
            start, span = index * block, min(block_step, blocks - index) * block
            pieces = _excerpt(x[rows], within, start, span, lags.dtype).unflatten(-1, (-1, block))
            source = torch.fft.rfft(pieces, size).conj()
            for which, target in enumerate(targets):
                reach = _excerpt(target[rows], within, start + lags.first, span + size - block, lags.dtype)
                spectra[which] = spectra[which] + (source * torch.fft.rfft(reach.unfold(-1, size, block))).sum(-2)
        parts.append(torch.fft.irfft(torch.stack(spectra), size)[..., : lags.size])
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


def _around_circle(x: Tensor, y: Tensor, lags: Lags, size: int) -> Tensor:
    """Lags on both sides of zero from one circular correlation, in which they share the zero padding."""
    step = max(x.shape[0] if torch.compiler.is_compiling() else _budget(x) // size, 1)
    out = []
    for a, b in zip(x.to(lags.dtype).split(step), y.to(lags.dtype).split(step), strict=True):
        circle = torch.fft.irfft(torch.fft.rfft(a, size).conj() * torch.fft.rfft(b, size), size)
        out.append(torch.cat([circle[:, lags.first :], circle[:, : lags.first + lags.size]], -1))
    return out[0] if len(out) == 1 else torch.cat(out)


def _budget(x: Tensor) -> int:
    return CPU_BUDGET if x.device.type == "cpu" else DEVICE_BUDGET


def _backward(
    grad: Tensor,
    needs: tuple[bool, ...],
    state: tuple[Tensor, ...],
    x: Tensor,
    y: Tensor,
    lengths: Tensor | None,
    lags: Lags,
    with_auto: bool,
) -> tuple[Tensor | None, Tensor | None]:
    def ahead(signal: Tensor, taps: Tensor, time: int) -> Tensor:
        return fir(signal, lengths, taps, lags.first, time)

    def behind(signal: Tensor, taps: Tensor, time: int) -> Tensor:
        return fir(signal, lengths, taps.flip(-1), 1 - lags.first - lags.size, time)

    grad_x = grad_y = None
    if needs[0]:
        grad_x = ahead(y, grad[0], x.shape[-1])
        if with_auto:
            grad_x += ahead(x, grad[1], x.shape[-1]) + behind(x, grad[1], x.shape[-1])
        grad_x = masked(grad_x.to(x.dtype), lengths)
    if needs[1]:
        grad_y = masked(behind(x, grad[0], y.shape[-1]).to(y.dtype), lengths)
    return grad_x, grad_y


def fir(signal: Tensor, lengths: Tensor | None, taps: Tensor, first: int, time: int) -> Tensor:
    """The sum over k of taps[k] signal[t + first + k] for t below `time`, with each row's own taps, in their dtype."""
    size, block = _blocks(time, taps.shape[-1])
    reach = _excerpt(signal, lengths, first, max(-(-time // block), 1) * block + size - block, taps.dtype)
    spectrum = torch.fft.rfft(reach.unfold(-1, size, block)) * torch.fft.rfft(taps, size).conj().unsqueeze(-2)
    return torch.fft.irfft(spectrum, size)[..., :block].flatten(-2)[..., :time]


def _blocks(time: int, lags: int) -> tuple[int, int]:
    """The FFT size, and how many samples of x one transform serves."""
    size = fft_size(min(max(time, 1) + lags - 1, max(8 * lags, 2048)))
    return size, size - lags + 1


def _excerpt(signal: Tensor, lengths: Tensor | None, start: int, size: int, dtype: torch.dtype) -> Tensor:
    """`size` samples from `start` on, of a signal that is zero before its start and past its length."""
    first = max(start, 0)
    piece = masked(signal[:, first : max(start + size, 0)], None if lengths is None else lengths - first).to(dtype)
    before = min(first - start, size)
    return pad(piece, (before, size - before - piece.shape[-1]))
