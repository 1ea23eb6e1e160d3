"""Slaney's mel bands, as librosa makes them. They are sparse: a bin has a weight in at most two bands."""

import math

import torch
from torch import Tensor

from ..kernels.interface import Spectra
from .numerics import constant

# The scale is linear up to 1 kHz, and logarithmic from there on.
_KNEE_HERTZ, _KNEE_MELS = 1000, 15
_LOG_STEP = math.log(6.4) / 27


def triangles_for(spec: Spectra, like: Tensor) -> Tensor:
    """The table that the kernels take, as `(bins, 3)`.

    For each bin it has the band on whose rise it lies, its weight there, and its weight in the band before. The first
    can be one or two past the last band. Weights in bands that do not exist have no meaning.
    """
    return constant(_triangles, like, like.dtype, *_options(spec))


def in_bands(magnitudes: Tensor, spec: Spectra) -> Tensor:
    """The mel bands of `(..., bins)` magnitudes.

    A matrix product would be rounded by autocast and TF32, and `index_add` would add in any order on a GPU.
    """
    bins = constant(_bins_of_bands, magnitudes, torch.int64, *_options(spec))
    weights = constant(_weights_of_bands, magnitudes, magnitudes.dtype, *_options(spec))
    gathered = magnitudes.gather(-1, bins.flatten().expand(*magnitudes.shape[:-1], -1))
    return (gathered.unflatten(-1, bins.shape) * weights).sum(-1)


def _options(spec: Spectra) -> tuple[int, int, int, float, float]:
    return spec.n_fft, spec.bands, spec.sample_rate, spec.fmin, spec.fmax or spec.sample_rate / 2


def _mels(hertz: float) -> float:
    if hertz < _KNEE_HERTZ:
        return hertz * _KNEE_MELS / _KNEE_HERTZ
    return _KNEE_MELS + math.log(hertz / _KNEE_HERTZ) / _LOG_STEP


def _hertz(mels: Tensor) -> Tensor:
    logarithmic = _KNEE_HERTZ * ((mels - _KNEE_MELS) * _LOG_STEP).exp()
    return torch.where(mels < _KNEE_MELS, mels * _KNEE_HERTZ / _KNEE_MELS, logarithmic)


def _triangles(device: torch.device, n_fft: int, bands: int, sample_rate: int, fmin: float, fmax: float) -> Tensor:
    if not bands:
        return torch.zeros(1, 3, dtype=torch.float64, device=device)
    spacing = (_mels(fmax) - _mels(fmin)) / (bands + 1)
    # Band k rises from edge k + 1 to edge k + 2, and falls to edge k + 3. The outermost edges only keep indices valid.
    edges = _hertz(_mels(fmin) + torch.arange(-1, bands + 4, dtype=torch.float64, device=device) * spacing)
    hertz = torch.arange(n_fft // 2 + 1, dtype=torch.float64, device=device) * (sample_rate / n_fft)
    band = torch.bucketize(hertz, edges[2:-2], right=True)
    before, low, high, after = (edges.gather(0, band + shift) for shift in range(4))
    rise = ((hertz - low) / (high - low)).clamp(0, 1)
    return torch.stack([band.double(), 2 * rise / (after - low), 2 * (1 - rise) / (high - before)], -1)


def _bins_of_bands(device: torch.device, n_fft: int, bands: int, sample_rate: int, fmin: float, fmax: float) -> Tensor:
    """For each band, as many consecutive bins as the widest band can have. Its own are among them."""
    band, rise, _ = _triangles(device, n_fft, bands, sample_rate, fmin, fmax).unbind(-1)
    # Two steps on the scale span the most hertz at its top.
    spacing = (_mels(fmax) - _mels(fmin)) / (bands + 1)
    most_hertz = 2 * spacing * max(_KNEE_HERTZ / _KNEE_MELS, fmax * _LOG_STEP)
    width = min(int(most_hertz * n_fft / sample_rate) + 2, len(band))
    band = torch.where((band == 0) & (rise == 0), -1, band)  # These bins lie below `fmin`.
    first = torch.searchsorted(band, torch.arange(bands, dtype=band.dtype, device=device))
    return first.clamp(max=len(band) - width).unsqueeze(-1) + torch.arange(width, device=device)


def _weights_of_bands(
    device: torch.device, n_fft: int, bands: int, sample_rate: int, fmin: float, fmax: float
) -> Tensor:
    options = (n_fft, bands, sample_rate, fmin, fmax)
    bins = _bins_of_bands(device, *options)
    band, rise, fall = (column[bins] for column in _triangles(device, *options).unbind(-1))
    each = torch.arange(bands, device=device).unsqueeze(-1)
    return rise * (band == each) + fall * (band == each + 1)
