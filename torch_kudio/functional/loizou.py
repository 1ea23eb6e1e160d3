"""The frame measures behind Hu and Loizou's composite scores: segmental SNR, log-likelihood ratio and spectral slope.

All share one grid of 30 ms frames, at 8 or 16 kHz. Frames are gathered from the whole batch a block at a time, so
padding costs nothing and memory does not grow with the clip. There is no gradient.
"""

import functools
import math
from collections.abc import Callable

import torch
from torch import Tensor

from ..convention import within
from ..primitives import toeplitz

# Klatt's critical bands, in Hz.
_CENTRES = (
    50, 120, 190, 260, 330, 400, 470, 540, 617.372, 703.378, 798.717, 904.128, 1020.38, 1148.30, 1288.72, 1442.54,
    1610.70, 1794.16, 1993.93, 2211.08, 2446.71, 2701.97, 2978.04, 3276.17, 3597.63,
)  # fmt: skip
_WIDTHS = (
    70, 70, 70, 70, 70, 70, 70, 77.3724, 86.0056, 95.3398, 105.411, 116.256, 127.914, 140.423, 153.823, 168.154,
    183.457, 199.776, 217.153, 235.631, 255.255, 276.072, 298.126, 321.465, 346.136,
)  # fmt: skip
_BANDS = len(_CENTRES)
_EPSILON = 2.0**-52
_LOADING = 1e-12  # Keeps the predictor of a pure tone or of band-limited audio finite.
# How many frames are taken at a time.
_CPU_SPECTRA = 128  # So few spectra stay in the cache.
_CPU_BLOCK = 4096  # The many small steps after the spectra are shared by more frames.
_DEVICE_BLOCK = 16384


def frame_counts(lengths: Tensor, rate: int) -> Tensor:
    """The frames of clips of these lengths. The last one that would fit is left out, as in Loizou's code."""
    size = _frame_length(rate)
    return ((lengths - size) // (size // 4)).clamp(min=0)


def ssnr(estimate: Tensor, reference: Tensor, counts: Tensor, rate: int) -> Tensor:
    """Segmental SNR over the first `counts` frames of `(items, time)` signals, in float64. NaN without frames."""
    (frames,) = _per_frame(lambda pair: _frame_snr(pair)[None], estimate, reference, counts, rate, outputs=1)
    return frames.nanmean(-1)


def ssnr_llr_wss(estimate: Tensor, reference: Tensor, counts: Tensor, rate: int) -> tuple[Tensor, Tensor, Tensor]:
    """`ssnr`, and the means over the best 95% of frames of the log-likelihood ratio and the weighted spectral slope."""

    def measure(pair: Tensor) -> Tensor:
        bands, lags = _bands_and_lags(pair, rate)
        return torch.stack([_frame_snr(pair), _log_likelihood_ratio(lags), _spectral_slope(bands)])

    snr, llr, wss = _per_frame(measure, estimate, reference, counts, rate, outputs=3)
    return snr.nanmean(-1), _mean_of_lowest(llr), _mean_of_lowest(wss)


def _frame_length(rate: int) -> int:
    return round(0.03 * rate)


def _per_frame(
    measure: Callable[[Tensor], Tensor], estimate: Tensor, reference: Tensor, counts: Tensor, rate: int, outputs: int
) -> Tensor:
    """Apply a measure to windowed `(2, frames, samples)` blocks. Gives `(outputs, items, frames)`, padded with NaN."""
    size = _frame_length(rate)
    device = estimate.device
    most_frames = int(counts.max()) if len(counts) else 0
    present = within(counts, most_frames)
    result = torch.full((outputs, *present.shape), math.nan, dtype=torch.float64, device=device)
    window = torch.hann_window(size + 2, periodic=False, dtype=torch.float64, device=device)[1:-1]
    positions = present.nonzero()
    block = _CPU_BLOCK if estimate.is_cpu else _DEVICE_BLOCK
    buffer = window.new_empty(2, min(block, len(positions)), size)
    for start in range(0, len(positions), block):
        item, frame = positions[start : start + block].unbind(-1)
        pair = buffer[:, : len(item)]
        for out, signal in zip(pair, (estimate, reference), strict=True):
            out.copy_(signal.detach().unfold(-1, size, size // 4)[item, frame]).mul_(window)
        result[:, item, frame] = measure(pair)
    return result


def _frame_snr(pair: Tensor) -> Tensor:
    """Each frame's clipped SNR in dB. This overwrites the estimate's frames with the error."""
    pair[0] -= pair[1]
    noise, signal = torch.linalg.vector_norm(pair, dim=-1).square()
    return (10 * torch.log10(signal / (noise + _EPSILON) + _EPSILON)).clamp(-10, 35)


def _bands_and_lags(pair: Tensor, rate: int) -> tuple[Tensor, Tensor]:
    """Critical-band energies and autocorrelations. Both are linear in the power spectrum, so one product gives them."""
    basis = _basis(rate).to(pair.device)
    size = 2 * (len(basis) - 1)
    step = _CPU_SPECTRA if pair.is_cpu else _DEVICE_BLOCK
    padded = pair.new_zeros(2, min(step, pair.shape[1]), size)
    parts = []
    for frames in pair.split(step, dim=1):
        padded[:, : frames.shape[1], : frames.shape[2]] = frames
        real, imaginary = torch.view_as_real(torch.fft.rfft(padded[:, : frames.shape[1]])).square_().unbind(-1)
        parts.append((real + imaginary) @ basis)
    both = torch.cat(parts, dim=1)
    return both[..., :_BANDS], both[..., _BANDS:]


@functools.cache
def _basis(rate: int) -> Tensor:
    """`(bins, 25 + order + 1)`: the band filters, then the cosines of the inverse transform up to the LPC order."""
    size = 1 << (2 * _frame_length(rate) - 1).bit_length()
    bins = torch.arange(size // 2 + 1, dtype=torch.float64, device="cpu")[:, None]
    centres, widths = bins.new_tensor(_CENTRES), bins.new_tensor(_WIDTHS)
    filters = 70 / widths * torch.exp(-11 * ((bins - (centres * size / rate).floor()) / (widths * size / rate)) ** 2)
    filters[filters <= math.exp(-30 / 4.606)] = 0
    filters[-1] = 0
    order = 16 if rate >= 10_000 else 10
    cosines = torch.cos(2 * math.pi / size * bins * bins[: order + 1, 0])
    cosines[1:-1] *= 2
    return torch.cat([filters, cosines], dim=1)


def _log_likelihood_ratio(lags: Tensor) -> Tensor:
    """How much worse the estimate's predictor fits the reference than its own does. NaN where the reference is zero."""
    silent = lags[..., :1] == 0
    lags = lags / lags[..., :1].masked_fill(silent, 1)  # A zero frame becomes white, so its predictor is flat.
    lags[..., 0] = 1 + _LOADING
    order = lags.shape[-1] - 1
    weights = toeplitz.solve(lags[..., :-1].reshape(-1, order), lags[..., 1:].reshape(-1, order)).reshape(2, -1, order)
    # With R the reference's matrix, the estimate's predictor leaves the least error plus d' R d for the difference d.
    least = lags[1, :, 0] - (weights[1] * lags[1, :, 1:]).sum(-1)
    difference = weights[0] - weights[1]
    taps = torch.arange(order, device=lags.device)
    matrix = lags[1][:, (taps[:, None] - taps).abs()]
    excess = ((matrix * difference[:, None]).sum(-1) * difference).sum(-1)
    return torch.log1p(excess.clamp(min=0) / least.clamp(min=_LOADING)).masked_fill(silent[1, :, 0], math.nan)


def _spectral_slope(bands: Tensor) -> Tensor:
    """Klatt's distance: squared differences of slope, weighted toward bands near a local and the global peak."""
    levels = 10 * torch.log10(bands.clamp(min=1e-10))
    slopes = levels.diff()
    rising = slopes > 0
    index = torch.arange(_BANDS - 1, device=bands.device)
    next_fall = torch.where(rising, _BANDS - 1, index).flip(-1).cummin(-1).values.flip(-1)
    last_rise = torch.where(rising, index, -1).cummax(-1).values
    # On a rise Loizou's code stops one band short of the peak, and published scores include that.
    peaks = levels.gather(-1, torch.where(rising, next_fall - 1, last_rise + 1))
    band_levels = levels[..., :-1]
    weights = (20 / (20 + levels.amax(-1, keepdim=True) - band_levels) / (1 + peaks - band_levels)).sum(0)
    return (weights * (slopes[0] - slopes[1]).square()).sum(-1) / weights.sum(-1)


def _mean_of_lowest(frames: Tensor) -> Tensor:
    """The mean of the lowest 95% of each row's values that are not NaN."""
    kept = (0.95 * (~frames.isnan()).sum(-1).double() + 0.5).floor()
    return torch.where(within(kept, frames.shape[-1]), frames.sort(-1).values, 0).sum(-1) / kept
