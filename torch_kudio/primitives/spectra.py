"""Sums over the bins of two short-time spectra, which is all that the spectral distances need."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import pad

from .. import kernels
from ..convention import masked, within
from ..kernels.interface import LSD_KINDS, Spectra, frame_counts
from .numerics import constant, root, widest

CPU_BUDGET, DEVICE_BUDGET = 2**18, 2**24  # Samples of frames at once: what a cache holds, or what fills a GPU.
_LARGEST_ON_CPU = 2**13
_LARGEST_MATRIX = 2**22  # Up to so many bins times bands, a matrix product is the fastest way to the mel bands.


def spectral_sums(e: Tensor, r: Tensor, lengths: Tensor, spec: Spectra) -> Tensor:
    """The `(items, 4)` sums of `spec` over each row's own frames. A length is 0, or more than half an FFT."""
    window = constant(_hann, e, e.dtype, spec.window)
    filters = constant(_triangles, e, e.dtype, spec.n_fft, spec.bands, spec.sample_rate)
    options = (lengths, spec, window, filters)
    if kernels.find("spectra.sums", e, r) and _has_kernel_for(spec.n_fft, e):
        return kernels.fused("spectra.sums", _sums, (e, r), *options)
    return kernels.lean(_in_blocks, _in_blocks_backward, _sums, (e, r), *options)


def _has_kernel_for(n_fft: int, signal: Tensor) -> bool:
    """cuFFT takes any size. The CPU kernel's own FFT takes small, even sizes without a prime factor above 5."""
    return not signal.is_cpu or (n_fft <= _LARGEST_ON_CPU and n_fft % 2 == 0 and 30**13 % n_fft == 0)


def mel_filters(device: torch.device, n_fft: int, bands: int, sample_rate: int) -> Tensor:
    """Slaney's triangles as `(bins, bands)`."""
    return _matrix(_triangles(device, n_fft, bands, sample_rate), bands)


def _hann(device: torch.device, size: int) -> Tensor:
    return torch.hann_window(size, dtype=torch.float64, device=device)


def _triangles(device: torch.device, n_fft: int, bands: int, sample_rate: int) -> Tensor:
    """For each bin: the band on whose rise it lies, its weight there, and its weight in the band before."""
    if not bands:
        return torch.zeros(1, 3, dtype=torch.float64, device=device)
    step, top = math.log(6.4) / 27, sample_rate / 2
    last = top * 3 / 200 if top < 1000 else 15 + math.log(top / 1000) / step
    mels = torch.arange(-1, bands + 3, dtype=torch.float64, device=device) * (last / (bands + 1))
    edges = torch.where(mels < 15, mels * 200 / 3, 1000 * ((mels - 15) * step).exp())
    hertz = torch.arange(n_fft // 2 + 1, dtype=torch.float64, device=device) * (sample_rate / n_fft)
    band = torch.bucketize(hertz, edges[2:-2], right=True)
    before, low, high, after = (edges.gather(0, band + shift) for shift in range(4))
    rise = ((hertz - low) / (high - low)).clamp(0, 1)
    return torch.stack([band.double(), 2 * rise / (after - low), 2 * (1 - rise) / (high - before)], -1)


def _matrix(filters: Tensor, bands: int) -> Tensor:
    band, rise, fall = filters.unsqueeze(-1).unbind(-2)
    each = torch.arange(bands, device=filters.device)
    return rise * (band == each) + fall * (band == each + 1)


def _in_bands(magnitudes: Tensor, filters: Tensor, bands: int) -> Tensor:
    """The mel bands, added up in float64, which neither autocast nor TF32 touches."""
    wide = magnitudes.to(widest(magnitudes))
    if len(filters) * bands <= _LARGEST_MATRIX:
        return (wide @ _matrix(filters, bands).to(wide.dtype)).to(magnitudes.dtype)
    band, rise, fall = filters.unbind(-1)
    sums = wide.new_zeros(*wide.shape[:-1], bands + 2)  # It has a spare band at each end.
    sums = sums.index_add(-1, band.long() + 1, wide * rise).index_add(-1, band.long(), wide * fall)
    return sums[..., 1:-1].to(magnitudes.dtype)


def _extended(x: Tensor, lengths: Tensor, spec: Spectra) -> Tensor:
    """From the start of the first window to the end of the last, with each row's own ends reflected or zero."""
    time, before = x.shape[-1], spec.n_fft // 2 - (spec.n_fft - spec.window) // 2
    size = (frame_counts(time, spec) - 1) * spec.hop + spec.window
    if spec.kind == "lsd":
        return pad(masked(x, lengths), (before, size - before - time))
    index, last = (torch.arange(size, device=x.device) - before).abs(), (lengths - 1).unsqueeze(-1)
    return masked(x, lengths).gather(1, (last - (last - index).abs()).clamp(min=0))


def _of_frames(e: Tensor, r: Tensor, counts: Tensor, spec: Spectra, window: Tensor, filters: Tensor) -> Tensor:
    """The sums over the first `counts` frames of extended signals."""
    x, y = (torch.fft.rfft(s.unfold(-1, spec.window, spec.hop) * window, spec.n_fft) for s in (e, r))
    x, y = torch.view_as_real(x), torch.view_as_real(y)
    p, q = (s[..., 0].square() + s[..., 1].square() for s in (x, y))
    if spec.kind == "compressed":
        p, q = p + spec.floor, q + spec.floor
        a, b = (power ** ((spec.knee - 1) / 2) for power in (p, q))
        terms = [
            (a * p.sqrt() - b * q.sqrt()).square(),
            (x * a.unsqueeze(-1) - y * b.unsqueeze(-1)).square().flatten(-2),
        ]
    elif spec.kind in LSD_KINDS:
        if spec.knee:
            p, q = p.clamp(min=spec.knee**2), q.clamp(min=spec.knee**2)
        terms = [root((q / (root(p) + spec.floor).square() + spec.floor).log().square().sum(-1, keepdim=True))]
    else:
        a, b = (power.clamp(min=spec.floor).sqrt() if spec.floor else root(power) for power in (p, q))
        if spec.bands:
            a, b = _in_bands(a, filters, spec.bands), _in_bands(b, filters, spec.bands)
        ratio = a.clamp(min=spec.knee) / b.clamp(min=spec.knee) if spec.knee else a / b
        terms = [(a - b).square(), b.square(), ratio.log().abs(), (a - b).abs()]
    each = torch.stack([term.sum(-1) for term in terms], 1).to(widest(e))
    return pad(torch.where(within(counts, each.shape[-1]).unsqueeze(1), each, 0).sum(-1), (0, 4 - len(terms)))


def _sums(e: Tensor, r: Tensor, lengths: Tensor, spec: Spectra, *tables: Tensor) -> Tensor:
    counts = frame_counts(lengths, spec) * (lengths > 0)
    return _of_frames(_extended(e, lengths, spec), _extended(r, lengths, spec), counts, spec, *tables)


def _blocks(e: Tensor, lengths: Tensor, spec: Spectra) -> Iterator[tuple[slice, list[tuple[slice, Tensor]]]]:
    """Groups of rows and, in each, stretches of the extended signals with the frames that count there."""
    frames, counts = frame_counts(e.shape[-1], spec), frame_counts(lengths, spec) * (lengths > 0)
    budget = max((CPU_BUDGET if e.is_cpu else DEVICE_BUDGET) // spec.n_fft, 1)
    height = max(budget // frames, 1)
    for rows in (slice(row, row + height) for row in range(0, len(e), height)):
        spans = ((first, (first + budget - 1) * spec.hop + spec.window) for first in range(0, frames, budget))
        yield rows, [(slice(first * spec.hop, end), counts[rows] - first) for first, end in spans]


def _in_blocks(e: Tensor, r: Tensor, lengths: Tensor, spec: Spectra, *tables: Tensor) -> tuple:
    sums = e.new_zeros(len(e), 4, dtype=widest(e))
    for rows, stretches in _blocks(e, lengths, spec):
        x, y = (_extended(signal[rows], lengths[rows], spec) for signal in (e, r))
        for span, counts in stretches:
            sums[rows] += _of_frames(x[:, span], y[:, span], counts, spec, *tables)
    return sums, ()


@torch.enable_grad()
def _in_blocks_backward(
    grad: Tensor,
    needs: tuple[bool, ...],
    _: tuple,
    e: Tensor,
    r: Tensor,
    lengths: Tensor,
    spec: Spectra,
    *tables: Tensor,
) -> tuple[Tensor | None, ...]:
    """Each block's spectra are made again, so that autograd never holds more than one block's."""
    sides = [side for side in (0, 1) if needs[side]]
    results = {side: torch.empty_like(e) for side in sides}
    for rows, stretches in _blocks(e, lengths, spec):
        leaves = [signal[rows].detach().requires_grad_(need) for signal, need in zip((e, r), needs, strict=True)]
        whole = [_extended(leaf, lengths[rows], spec) for leaf in leaves]
        totals = {side: torch.zeros_like(whole[side]) for side in sides}
        for span, counts in stretches:
            pair = [x.detach()[:, span].requires_grad_(x.requires_grad) for x in whole]
            parts = torch.autograd.grad(
                _of_frames(pair[0], pair[1], counts, spec, *tables), [pair[s] for s in sides], grad[rows]
            )
            for side, part in zip(sides, parts, strict=True):
                totals[side][:, span] += part
        for side in sides:
            (results[side][rows],) = torch.autograd.grad(whole[side], leaves[side], totals[side])
    return results.get(0), results.get(1)
