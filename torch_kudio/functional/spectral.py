"""Distances between short-time spectra, `(..., time) -> (...)`. Lower is better.

A spectrum is that of `torch.stft`, of each item reflected at its own ends. An item no longer than half the largest FFT
is skipped. A silent reference is scored, except by `lsd`.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..convention import Lengths, Signal, as_batch
from ..formulas import metric
from ..kernels.interface import Distance  # Checkpoints of release 0.2 look for it in this module.
from ..scores import Scores
from ..spectrograms import as_spectral_pair, check_real_signals, has_spectrogram
from .distances import MelBands, compressed, distance_of, log_spectral, lsd_stft, multi_resolution, multi_scale
from .gain import warn_if_gain_collapses
from .phase import compressed_error
from .stft_options import Sizes, Window, Windows, one_stft

RESOLUTIONS = ((1024, 120, 600), (2048, 240, 1200), (512, 50, 240))


@metric
def mrstft(
    estimate: Signal,
    reference: Signal,
    *,
    lengths: Lengths = None,
    resolutions: Sequence[Sequence[int]] = RESOLUTIONS,
    window: Windows = "hann",
    normalized: bool = False,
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
        resolutions: The `(n_fft, hop_length, win_length)` of each spectrogram, in samples.
        window: "hann", "hamming", "sqrt_hann", "rectangular" or a tensor, or a list with one for each spectrogram.
        normalized: Divide each spectrum by the root of its FFT size, as `torch.stft` does.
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
    distance = multi_resolution(resolutions, window, normalized, convergence_weight, log_weight, linear_weight)
    return distance_of(as_batch(estimate, reference, lengths), distance)


@metric
def stft_distance(
    estimate: Signal,
    reference: Signal,
    *,
    lengths: Lengths = None,
    windows: Sequence[int] = (2048, 512),
    hop_length: Sizes = None,
    win_length: Sizes = None,
    window: Windows = "hann",
    normalized: bool = False,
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
        windows: The FFT size of each spectrogram, which is by default also its window's length.
        hop_length: The samples from one window to the next, or a list of those. The default is `win_length // 4`.
        win_length: The samples in a window if it is shorter than its FFT, or a list of those.
        window: "hann", "hamming", "sqrt_hann", "rectangular" or a tensor, or a list with one for each spectrogram.
        normalized: Divide each spectrum by the root of its FFT size, as `torch.stft` does.
        power: The weight of the logarithmic term. 2 makes it the error of the log power.
        linear_weight: The weight of the error of the magnitudes.

    Returns:
        The distance as `(...)`. A silent reference is scored. An item gets NaN if it is no longer than half of the
        largest FFT.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=1, seconds=1, snr_db=10)
        >>> print(f"{tk.stft_distance(noisy, clean).item():.1f}")
        4.7
    """
    distance = multi_scale(windows, hop_length, win_length, window, normalized, power, linear_weight)
    return distance_of(as_batch(estimate, reference, lengths), distance)


@metric
def mel_distance(
    estimate: Signal,
    reference: Signal,
    sample_rate: int,
    *,
    lengths: Lengths = None,
    windows: Sequence[int] = (2048, 512),
    hop_length: Sizes = None,
    win_length: Sizes = None,
    window: Windows = "hann",
    normalized: bool = False,
    bands: Sequence[int] = (150, 80),
    fmin: float = 0.0,
    fmax: float | None = None,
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
        windows: The FFT size of each spectrogram, which is by default also its window's length.
        hop_length: The samples from one window to the next, or a list of those. The default is `win_length // 4`.
        win_length: The samples in a window if it is shorter than its FFT, or a list of those.
        window: "hann", "hamming", "sqrt_hann", "rectangular" or a tensor, or a list with one for each spectrogram.
        normalized: Divide each spectrum by the root of its FFT size, as `torch.stft` does.
        bands: The number of mel bands for each window.
        fmin: Where the lowest band starts, in Hz.
        fmax: Where the highest band ends, in Hz. The default is half the sample rate.
        power: The weight of the logarithmic term. 2 makes it the error of the log power.
        linear_weight: The weight of the error of the magnitudes.

    Returns:
        The distance as `(...)`. A silent reference is scored. An item gets NaN if it is no longer than half of the
        largest FFT.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=1, seconds=1, snr_db=10)
        >>> print(f"{tk.mel_distance(noisy, clean, 16000).item():.1f}")
        2.8
    """
    mel = MelBands(bands, sample_rate, fmin, fmax)
    distance = multi_scale(windows, hop_length, win_length, window, normalized, power, linear_weight, mel)
    return distance_of(as_batch(estimate, reference, lengths), distance)


@metric
def compressed_mse(
    estimate: Signal,
    reference: Signal,
    *,
    lengths: Lengths = None,
    n_fft: int = 400,
    hop_length: int = 100,
    win_length: int | None = None,
    window: Window = "hann",
    normalized: bool = False,
    power: float = 0.3,
    complex_weight: float = 0.3,
    floor: float = 1e-9,
) -> Scores:
    """The mean squared error of compressed spectra (Braun and Tashev 2021). Lower is better.

    The magnitude of each bin is raised to `power`, and its phase is kept. The result is a weighted mean of two errors:
    that of the complex bins, and that of their magnitudes.

    Args:
        estimate: The signal to score, as `(..., time)`, or a network's own complex `(..., bins, frames)`.
        reference: The clean signal, in either form.
        lengths: For a padded batch, each item's length in samples, such as `(batch,)` integers.
        n_fft: The size of the FFT.
        hop_length: The samples from one window to the next.
        win_length: The samples in a window. The default is `n_fft`, or the length of a tensor in `window`.
        window: "hann", "hamming", "sqrt_hann", "rectangular" or a tensor.
        normalized: Divide the spectra by the root of `n_fft`, as `torch.stft` does.
        power: The exponent of the magnitudes, above 0 and at most 2.
        complex_weight: The weight of the complex bins' error, from 0 to 1. The magnitudes' error gets the rest.
        floor: What is added to each bin's squared magnitude before it is compressed, from 1e-24 to 1.

    Returns:
        The error as `(...)`. A silent reference is scored. An item gets NaN if it is no longer than half of `n_fft`.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=1, seconds=1, snr_db=10)
        >>> print(f"{tk.compressed_mse(noisy, clean).item():.2f}")
        0.19
    """
    spec = one_stft("compressed", n_fft, hop_length, win_length, window, normalized)
    return compressed_scores(estimate, reference, lengths, compressed(spec, power, complex_weight, floor))


@metric
def lsd(
    estimate: Signal,
    reference: Signal,
    sample_rate: int,
    *,
    lengths: Lengths = None,
    n_fft: int | None = None,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Window = "hann",
    normalized: bool = False,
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
        hop_length: The samples from one frame to the next. The default is half of a window.
        win_length: The samples in a window. The default is `n_fft`, or the length of a tensor in `window`.
        window: "hann", "hamming", "sqrt_hann", "rectangular" or a tensor.
        normalized: Divide the spectra by the root of `n_fft`, as `torch.stft` does.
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
    spec = lsd_stft(sample_rate, n_fft, hop_length, win_length, window, normalized, clamp)
    distance = log_spectral(spec, rescale, log10, floor)
    batch = as_batch(estimate, reference, lengths)
    if rescale:
        warn_if_gain_collapses(batch, "LSD")
    return distance_of(batch, distance)


def compressed_scores(estimate: Signal, reference: Signal, lengths: Lengths, distance: Distance) -> Scores:
    """`compressed_mse` with its options checked. Two waveforms go through the kernels."""
    (spec,) = distance.spectra
    if has_spectrogram(estimate, reference):
        return compressed_error(as_spectral_pair(estimate, reference, lengths, spec), distance)
    check_real_signals(estimate, reference, spec)
    return distance_of(as_batch(estimate, reference, lengths), distance)
