"""Loizou's frame measures: the three behind the composite scores, fwSegSNR and the cepstral distance.

All share one grid of 30 ms frames, at 8 or 16 kHz. Frames are gathered from the whole batch a block at a time, so
padding costs nothing and memory does not grow with the clip. There is no gradient.
"""

import functools
import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from ..convention import within
from ..primitives import toeplitz
from ..primitives.numerics import divide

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


def fw_segsnr(estimate: Tensor, reference: Tensor, counts: Tensor, rate: int) -> Tensor:
    """The mean over frames of the frequency-weighted SNR. Frames in which the reference is zero are left out."""
    (frames,) = _per_frame(lambda pair: _weighted_snr(pair, rate)[None], estimate, reference, counts, rate, outputs=1)
    return frames.nanmean(-1)


def cepstral_distance(estimate: Tensor, reference: Tensor, counts: Tensor, rate: int) -> Tensor:
    """The mean over the best 95% of frames of the distance between LPC cepstra, without the reference's zero frames."""

    def measure(pair: Tensor) -> Tensor:
        _, lags = _bands_and_lags(pair, rate)
        return _cepstral_distance(lags)[None]

    (frames,) = _per_frame(measure, estimate, reference, counts, rate, outputs=1)
    return _mean_of_lowest(frames)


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


def _weighted_snr(pair: Tensor, rate: int) -> Tensor:
    """Each frame's clipped, weighted mean of the SNRs of its critical bands. NaN where the reference is zero."""
    filters = _basis(rate)[:-1, :_BANDS].to(pair.device)
    parts = []
    for powers in _power_spectra(pair, rate):
        magnitudes = powers[..., :-1].sqrt()
        parts.append(divide(magnitudes @ filters, magnitudes.sum(-1, keepdim=True)))
    estimate, reference = torch.cat(parts, dim=1)
    weights = reference**0.2
    snrs = 10 * torch.log10(reference.square() / (reference - estimate).square().clamp(min=_EPSILON))
    return (torch.where(weights > 0, weights * snrs, 0).sum(-1) / weights.sum(-1)).clamp(-10, 35)


def _bands_and_lags(pair: Tensor, rate: int) -> tuple[Tensor, Tensor]:
    """Critical-band energies and autocorrelations. Both are linear in the power spectrum, so one product gives them."""
    basis = _basis(rate).to(pair.device)
    both = torch.cat([powers @ basis for powers in _power_spectra(pair, rate)], dim=1)
    return both[..., :_BANDS], both[..., _BANDS:]


def _power_spectra(pair: Tensor, rate: int) -> Iterator[Tensor]:
    """`(2, frames, bins)` for a few frames at a time."""
    step = _CPU_SPECTRA if pair.is_cpu else _DEVICE_BLOCK
    padded = pair.new_zeros(2, min(step, pair.shape[1]), _fft_size(rate))
    for frames in pair.split(step, dim=1):
        padded[:, : frames.shape[1], : frames.shape[2]] = frames
        real, imaginary = torch.view_as_real(torch.fft.rfft(padded[:, : frames.shape[1]])).square_().unbind(-1)
        yield real + imaginary


def _fft_size(rate: int) -> int:
    """The least power of two that holds two frames."""
    return 1 << (2 * _frame_length(rate) - 1).bit_length()


@functools.cache
def _basis(rate: int) -> Tensor:
    """`(bins, 25 + order + 1)`: the band filters, then the cosines of the inverse transform up to the LPC order."""
    size = _fft_size(rate)
    bins = torch.arange(size // 2 + 1, dtype=torch.float64, device="cpu")[:, None]
    centres, widths = bins.new_tensor(_CENTRES), bins.new_tensor(_WIDTHS)
    filters = 70 / widths * torch.exp(-11 * ((bins - (centres * size / rate).floor()) / (widths * size / rate)) ** 2)
    filters[filters <= math.exp(-30 / 4.606)] = 0
    filters[-1] = 0
    order = 16 if rate >= 10_000 else 10
    cosines = torch.cos(2 * math.pi / size * bins * bins[: order + 1, 0])
    cosines[1:-1] *= 2
    return torch.cat([filters, cosines], dim=1)


def _predictors(lags: Tensor) -> tuple[Tensor, Tensor]:
    """The weights of each frame's linear predictor, and the normalised autocorrelations that they solve."""
    power = lags[..., :1]
    lags = lags / power.masked_fill(power == 0, 1)  # A zero frame becomes white, so its predictor is flat.
    lags[..., 0] = 1 + _LOADING
    order = lags.shape[-1] - 1
    weights = toeplitz.solve(lags[..., :-1].reshape(-1, order), lags[..., 1:].reshape(-1, order))
    return weights.reshape(2, -1, order), lags


def _cepstral_distance(lags: Tensor) -> Tensor:
    """The distance in dB between the cepstra of the two predictors, at most 10. NaN where the reference is zero."""
    weights, _ = _predictors(lags)
    # The usual recursion is c[k] = w[k] + the sum over i < k of i c[i] w[k - i] / k, counting from 1.
    indices = torch.arange(1, weights.shape[-1] + 1, device=lags.device)
    cepstra = weights.clone()
    for known in range(1, weights.shape[-1]):
        earlier = indices[:known] * cepstra[..., :known] * weights[..., :known].flip(-1)
        cepstra[..., known] += earlier.sum(-1) / (known + 1)
    distance = 10 * math.sqrt(2) / math.log(10) * torch.linalg.vector_norm(cepstra[0] - cepstra[1], dim=-1)
    is_muted, is_silent = lags[..., 0] == 0
    return distance.clamp(max=10).masked_fill(is_muted, 10).masked_fill(is_silent, math.nan)


def _log_likelihood_ratio(lags: Tensor) -> Tensor:
    """How much worse the estimate's predictor fits the reference than its own does. NaN where the reference is zero."""
    is_silent = lags[1, :, 0] == 0
    weights, lags = _predictors(lags)
    # With R the reference's matrix, the estimate's predictor leaves the least error plus d' R d for the difference d.
    least = lags[1, :, 0] - (weights[1] * lags[1, :, 1:]).sum(-1)
    difference = weights[0] - weights[1]
    taps = torch.arange(weights.shape[-1], device=lags.device)
    matrix = lags[1][:, (taps[:, None] - taps).abs()]
    excess = ((matrix * difference[:, None]).sum(-1) * difference).sum(-1)
    return torch.log1p(excess.clamp(min=0) / least.clamp(min=_LOADING)).masked_fill(is_silent, math.nan)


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
