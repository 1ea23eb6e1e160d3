"""Distances between short-time spectra, `(..., time) -> (...)`. Lower is better.

A spectrum is that of `torch.stft` with a periodic Hann window, of each item reflected at its own ends. An item no
longer than half the largest FFT is skipped. A silent reference is scored, except by `lsd`.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..convention import Batch, Lengths, Signal, as_batch, as_sample_rate, lengths_or_full, positive_int
from ..errors import InputError
from ..formulas import metric
from ..kernels.interface import LSD_KINDS, Spectra, frame_counts
from ..kernels.opaque import opaque
from ..primitives.moments import energies
from ..primitives.numerics import divide, root, widest
from ..primitives.spectra import spectral_sums
from ..scores import Scores, judge
from .gain import rescaled, warn_if_gain_collapses

RESOLUTIONS = ((1024, 120, 600), (2048, 240, 1200), (512, 50, 240))
MAX_FFT = 2**17
_MAX_BANDS = 4096
_LSD_FRAME_MS, _LSD_HOP_MS = 32, 16


class Distance(NamedTuple):
    """A spectral distance with its options checked. It adds up the weighted means of each spectrum's four sums."""

    spectra: tuple[Spectra, ...]
    weights: tuple[float, float, float, float]  # One for each of the sums that `Spectra` lists.
    convergence: float = 0.0  # The weight of the root of the first sum over the second.
    rescale: bool = False

    @property
    def least_samples(self) -> int:
        """The shortest item that is scored."""
        return max([spec.n_fft for spec in self.spectra]) // 2 + 1

    def scores(self, estimate: Signal, reference: Signal, lengths: Lengths) -> Scores:
        """The distance of each item of `(..., time)` signals."""
        return self.of_batch(as_batch(estimate, reference, lengths))

    def of_batch(self, batch: Batch) -> Scores:
        """The same for signals that have been checked."""
        options = (self.spectra, self.weights, self.convergence, self.rescale)
        return opaque(_distance, "functional.spectral:_distance", batch, *options).shaped(batch.shape, batch.dtype)


@metric
def mrstft(
    estimate: Signal,
    reference: Signal,
    *,
    lengths: Lengths = None,
    resolutions: Sequence[Sequence[int]] = RESOLUTIONS,
    convergence_weight: float = 1.0,
    log_weight: float = 1.0,
    linear_weight: float = 0.0,
) -> Scores:
    """The multi-resolution STFT distance (Yamamoto et al. 2020), as auraloss gives it for one item. Lower is better.

    With E and R the magnitude spectrograms of the estimate and the reference, its terms are the spectral convergence |R
    - E| / |R|, the mean of |ln E - ln R| and the mean of |E - R|. Magnitudes are at least 1e-4. The weighted sum of the
    terms is averaged over the resolutions.

    Args:
        estimate: The signal to score, as `(..., time)`.
        reference: The clean signal, as `(..., time)`.
        lengths: For a padded batch, each item's length in samples, such as `(batch,)` integers.
        resolutions: The `(n_fft, hop, window)` of each spectrogram, in samples.
        convergence_weight: The weight of the spectral convergence.
        log_weight: The weight of the error of the log magnitudes.
        linear_weight: The weight of the error of the magnitudes.

    Returns:
        The distance as `(...)`. A silent reference is scored without the convergence. An item gets NaN if it is no
        longer than half of the largest `n_fft`.

    Example:
        >>> import torch
        >>> import torch_kudio as tk
        >>> noise = torch.randn(8000, generator=torch.Generator().manual_seed(0))
        >>> print(f"{tk.mrstft(2 * noise, noise):.2f}")  # The convergence is 1, and the logarithms differ by ln 2.
        1.69
    """
    distance = multi_resolution(resolutions, convergence_weight, log_weight, linear_weight)
    return distance.scores(estimate, reference, lengths)


@metric
def stft_distance(
    estimate: Signal,
    reference: Signal,
    *,
    lengths: Lengths = None,
    windows: Sequence[int] = (2048, 512),
    power: float = 2.0,
    linear_weight: float = 1.0,
) -> Scores:
    """The STFT distance of neural codecs (Kumar et al. 2023). Lower is better.

    With E and R the magnitude spectrograms of the estimate and the reference, its terms are the mean of |log10 E -
    log10 R|, in which magnitudes are at least 1e-5, and the mean of |E - R|. The weighted terms are summed over the
    windows.

    Args:
        estimate: The signal to score, as `(..., time)`.
        reference: The clean signal, as `(..., time)`.
        lengths: For a padded batch, each item's length in samples, such as `(batch,)` integers.
        windows: The window length of each spectrogram, in samples. Its hop is a quarter of that.
        power: The weight of the logarithmic term. 2 makes it the error of the log power.
        linear_weight: The weight of the error of the magnitudes.

    Returns:
        The distance as `(...)`. A silent reference is scored. An item gets NaN if it is no longer than half of the
        largest window.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=1, seconds=1, snr_db=10)
        >>> print(f"{tk.stft_distance(noisy, clean).item():.1f}")
        4.7
    """
    return multi_scale(windows, power, linear_weight).scores(estimate, reference, lengths)


@metric
def mel_distance(
    estimate: Signal,
    reference: Signal,
    sample_rate: int,
    *,
    lengths: Lengths = None,
    windows: Sequence[int] = (2048, 512),
    bands: Sequence[int] = (150, 80),
    power: float = 2.0,
    linear_weight: float = 1.0,
) -> Scores:
    """The mel distance of neural codecs (Kumar et al. 2023). Lower is better.

    It is `stft_distance` on Slaney's mel bands of the magnitudes.

    Args:
        estimate: The signal to score, as `(..., time)`.
        reference: The clean signal, as `(..., time)`.
        sample_rate: In Hz.
        lengths: For a padded batch, each item's length in samples, such as `(batch,)` integers.
        windows: The window length of each spectrogram, in samples. Its hop is a quarter of that.
        bands: The number of mel bands for each window.
        power: The weight of the logarithmic term. 2 makes it the error of the log power.
        linear_weight: The weight of the error of the magnitudes.

    Returns:
        The distance as `(...)`. A silent reference is scored. An item gets NaN if it is no longer than half of the
        largest window.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=1, seconds=1, snr_db=10)
        >>> print(f"{tk.mel_distance(noisy, clean, 16000).item():.1f}")
        2.8
    """
    return multi_scale(windows, power, linear_weight, (bands, sample_rate)).scores(estimate, reference, lengths)


@metric
def compressed_mse(
    estimate: Signal,
    reference: Signal,
    *,
    lengths: Lengths = None,
    n_fft: int = 400,
    hop_length: int = 100,
    power: float = 0.3,
    complex_weight: float = 0.3,
) -> Scores:
    """The mean squared error of compressed spectra (Braun and Tashev 2021). Lower is better.

    The magnitude of each bin is raised to `power`, and its phase is kept. The result is a weighted mean of two errors:
    that of the complex bins, and that of their magnitudes.

    Args:
        estimate: The signal to score, as `(..., time)`.
        reference: The clean signal, as `(..., time)`.
        lengths: For a padded batch, each item's length in samples, such as `(batch,)` integers.
        n_fft: The samples in a window.
        hop_length: The samples from one window to the next.
        power: The exponent of the magnitudes, above 0 and at most 2.
        complex_weight: The weight of the complex bins' error, from 0 to 1. The magnitudes' error gets the rest.

    Returns:
        The error as `(...)`. A silent reference is scored. An item gets NaN if it is no longer than half of `n_fft`.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=1, seconds=1, snr_db=10)
        >>> print(f"{tk.compressed_mse(noisy, clean).item():.2f}")
        0.19
    """
    return compressed(n_fft, hop_length, power, complex_weight).scores(estimate, reference, lengths)


@metric
def lsd(
    estimate: Signal,
    reference: Signal,
    sample_rate: int,
    *,
    lengths: Lengths = None,
    n_fft: int | None = None,
    hop_length: int | None = None,
    rescale: bool = True,
    log10: bool = False,
    floor: float = 1e-8,
    clamp: bool = False,
) -> Scores:
    """Log-spectral distance, by default as the URGENT challenge computes it. Lower is better.

    With E and R the magnitude spectrograms of the estimate and the reference, it is the mean over frames of the RMS
    over bins of ln(R² / (E + floor)² + floor). For the LSD of bandwidth extension, pass
    `n_fft=2048, hop_length=512, rescale=False, log10=True, clamp=True`.

    Args:
        estimate: The signal to score, as `(..., time)`.
        reference: The clean signal, as `(..., time)`.
        sample_rate: In Hz. It sets the default frames.
        lengths: For a padded batch, each item's length in samples, such as `(batch,)` integers.
        n_fft: The samples in a frame. The default is 32 ms.
        hop_length: The samples from one frame to the next. The default is 16 ms, or half of `n_fft` if that is given.
        rescale: First scale the estimate to fit the reference's waveform. Turn this off if the estimate has a phase of
            its own, as a vocoder's output does. Otherwise such an estimate gets a warning.
        log10: Take the logarithm to base 10 instead of the natural one.
        floor: The constant in the formula, from 1e-15 to 1.
        clamp: Take ln max(R², floor) - ln max(E², floor) instead, on `torch.stft`'s frames with their reflected ends.

    Returns:
        The distance as `(...)`. An item gets NaN if it is no longer than half of a frame, or if its reference is
        silent.

    Example:
        >>> import torch
        >>> import torch_kudio as tk
        >>> noise = torch.randn(8000, generator=torch.Generator().manual_seed(0))
        >>> print(f"{tk.lsd(0.1 * noise, noise, 16000, rescale=False, log10=True):.2f}")  # The powers differ by 10².
        2.00
    """
    distance = log_spectral(sample_rate, n_fft, hop_length, rescale, log10, floor, clamp)
    batch = as_batch(estimate, reference, lengths)
    if rescale:
        warn_if_gain_collapses(batch, "LSD")
    return distance.of_batch(batch)


def multi_resolution(resolutions: Sequence[Sequence[int]], convergence: float, log: float, linear: float) -> Distance:
    """The options of `mrstft`."""
    triples = [_listed(entry, "Each of the resolutions", count=3) for entry in _listed(resolutions, "resolutions")]
    spectra = tuple(_checked(Spectra("magnitudes", n_fft, hop, window, floor=1e-8)) for n_fft, hop, window in triples)
    given = {"convergence_weight": convergence, "log_weight": log, "linear_weight": linear}
    convergence, log, linear = (weight / len(spectra) for weight in _weights(given))
    return Distance(spectra, (0.0, 0.0, log, linear), convergence)


def multi_scale(
    windows: Sequence[int], power: float, linear: float, mel: tuple[Sequence[int], int] | None = None
) -> Distance:
    """The options of `stft_distance` or, given the bands and the sample rate, of `mel_distance`."""
    sizes = [positive_int(size, "A window", MAX_FFT) for size in _listed(windows, "windows")]
    band_counts = [0] * len(sizes)  # With 0 bands, the bins are compared as they are.
    rate = 0
    if mel is not None:
        bands, sample_rate = mel
        given_counts = _listed(bands, "bands", count=len(sizes))
        band_counts = [positive_int(count, "A number of bands", _MAX_BANDS) for count in given_counts]
        rate = as_sample_rate(sample_rate)
    power, linear = _weights({"power": power, "linear_weight": linear})
    spectra = []
    for size, count in zip(sizes, band_counts, strict=True):
        hop = max(size // 4, 1)
        spec = Spectra("magnitudes", size, hop, window=size, floor=0.0, knee=1e-5, bands=count, sample_rate=rate)
        spectra.append(_checked(spec))
    return Distance(tuple(spectra), (0.0, 0.0, power / math.log(10), linear))


def compressed(n_fft: int, hop: int, power: float, share: float) -> Distance:
    """The options of `compressed_mse`."""
    power, share = _weights({"power": power, "complex_weight": share})
    if not (0 < power <= 2 and share <= 1):
        raise InputError(f"power must be above 0 and at most 2, and complex_weight at most 1, not {power} and {share}.")
    spec = _checked(Spectra("compressed", n_fft, hop, window=n_fft, floor=1e-9, knee=power))
    return Distance((spec,), (1 - share, share, 0.0, 0.0))


def log_spectral(
    rate: int, n_fft: int | None, hop: int | None, rescale: bool, log10: bool, floor: float, clamp: bool
) -> Distance:
    """The options of `lsd`."""
    if not (isinstance(floor, (int, float, numbers.Real)) and 1e-15 <= floor <= 1):
        raise InputError(f"floor must be a number from 1e-15 to 1, not {floor!r}.")
    rate = as_sample_rate(rate)
    if hop is None:
        hop = rate * _LSD_HOP_MS // 1000 if n_fft is None else positive_int(n_fft, "n_fft") // 2
    if n_fft is None:
        n_fft = rate * _LSD_FRAME_MS // 1000
    if clamp:
        spec = _checked(Spectra("clamped_lsd", n_fft, hop, window=n_fft, floor=0.0, knee=float(floor) ** 0.5))
    else:
        spec = _checked(Spectra("lsd", n_fft, hop, window=n_fft, floor=float(floor)))
    weight = (spec.n_fft // 2 + 1) ** 0.5 / (math.log(10) if log10 else 1)
    return Distance((spec,), (weight, 0.0, 0.0, 0.0), rescale=bool(rescale))


def _distance(batch: Batch, spectra: tuple, *options: Any) -> Scores:
    distance = Distance(tuple(Spectra(*spec) for spec in spectra), *options)
    is_lsd = distance.spectra[0].kind in LSD_KINDS
    e, r = batch.estimate.to(batch.dtype), batch.reference.to(batch.dtype)
    given_lengths = batch.lengths
    if is_lsd and widest(e) != torch.float64:  # LSD needs float64, so it moves to the CPU, as SDR and MCD do.
        e, r = e.cpu().double(), r.cpu().double()
        given_lengths = None if given_lengths is None else given_lengths.cpu()
    ee, rr, _ = energies(e, r, given_lengths)
    lengths = lengths_or_full(e, given_lengths)
    unscorable = (lengths < distance.least_samples) | ((rr == 0) & is_lsd)
    lengths = lengths.masked_fill(unscorable, 0)
    if is_lsd:  # Its floor lies far below the rounding of a float32 transform.
        e = rescaled(e, r, given_lengths) if distance.rescale else e.double()
        r = r.double()

    if e.shape[0] > 0 and e.shape[1] >= distance.least_samples:
        value = _weighted_means(e, r, lengths, distance, audible=rr != 0)
    else:
        value = torch.zeros_like(ee)
    value, skipped = judge(value, unscorable, ee + rr)
    device = batch.estimate.device
    if value.device != device:
        return Scores(value.to(batch.dtype).to(device), skipped.to(device))
    return Scores(value, skipped)


def _weighted_means(e: Tensor, r: Tensor, lengths: Tensor, distance: Distance, audible: Tensor) -> Tensor:
    """The distance of each row. All spectra go through each step together, since on a GPU each step is a launch."""
    sums = torch.stack([spectral_sums(e, r, lengths, spec) for spec in distance.spectra]).unbind(-1)
    counts = [frame_counts(lengths, spec) * (spec.bands or spec.n_fft // 2 + 1) for spec in distance.spectra]
    weighted = sum(weight * sums[term] for term, weight in enumerate(distance.weights) if weight)
    of_spectra = weighted / torch.stack(counts).clamp(min=1)
    if distance.convergence:
        of_spectra = of_spectra + distance.convergence * root(divide(sums[0], sums[1])) * audible
    return of_spectra.sum(0)


def _listed(values: Sequence, name: str, count: int | None = None) -> list:
    """An option that is a list, checked. `count` is the number of entries that it must have."""
    values = values.tolist() if isinstance(values, (Tensor, np.ndarray)) else values
    if not isinstance(values, Sequence) or isinstance(values, str) or not values or count not in (None, len(values)):
        raise InputError(f"{name} must be a list of {count or 'one or more'} entries, not {values!r}.")
    return list(values)


def _checked(spec: Spectra) -> Spectra:
    n_fft = positive_int(spec.n_fft, "n_fft", MAX_FFT)
    hop = positive_int(spec.hop, "The hop")
    window = positive_int(spec.window, "The window")
    if not (hop <= window <= n_fft and window >= 4):
        raise InputError(
            f"An FFT of {n_fft} with a hop of {hop} and a window of {window} cannot be: the window must have at least "
            "4 samples, and be no shorter than the hop and no longer than the FFT."
        )
    return Spectra(spec.kind, n_fft, hop, window, spec.floor, spec.knee, spec.bands, spec.sample_rate)


def _weights(given: dict[str, float]) -> list[float]:
    """The weights of a distance's terms, checked. They are given by the names of their options."""
    for name, weight in given.items():
        if isinstance(weight, bool) or not isinstance(weight, (int, float, numbers.Real)) or not 0 <= weight < math.inf:
            raise InputError(f"{name} must be a number that is not negative, not {weight!r}.")
    if not any(weight > 0 for weight in given.values()):
        raise InputError(f"With {' and '.join(given)} at 0 there is nothing to measure.")
    return [float(weight) for weight in given.values()]
