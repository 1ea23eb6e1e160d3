"""The losses on the short-time spectra. Their options are checked when they are made."""

from collections.abc import Sequence

from ..convention import Lengths, Signal, as_batch
from ..functional import distances
from ..functional.fitted_l1 import fitted_l1, magnitude_error
from ..functional.spectral import RESOLUTIONS, compressed_scores
from ..functional.stft_options import Sizes, Window, Windows, number_within, one_stft
from ..kernels.interface import Distance, Spectra, least_samples
from ..primitives.stft import WINDOW_NAMES
from ..scores import Reduction, Scores
from ..spectrograms import is_spectrogram
from .base import Loss

ROFORMER = ((4096, 147, 4096), (2048, 147, 2048), (2048, 147, 1024), (2048, 147, 512), (2048, 147, 256))
URGENT = ((256, 128, 256), (512, 256, 512), (768, 384, 768), (1024, 512, 1024))


class SpectralLoss(Loss):
    """A loss that a `Distance` describes."""

    def __init__(self, distance: Distance, reduction: Reduction) -> None:
        super().__init__(reduction)
        self._distance = distance

    def scores(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Scores:
        scores = distances.distance_of(as_batch(estimate, reference, lengths), self._distance)
        self._warn_if_too_short(estimate, least_samples(self._distance))
        return scores

    def extra_repr(self) -> str:
        return f"{describe(self._distance.spectra)}, {super().extra_repr()}"


class MRSTFTLoss(SpectralLoss):
    """The multi-resolution STFT loss `torch_kudio.mrstft` (Yamamoto et al. 2020). It ignores phase.

    Call it as `loss(estimate, reference, lengths=None)` on `(..., time)` signals. It returns a scalar, or `(...)` if
    the reduction is "none". A silent reference is scored. An item is skipped if it is no longer than half of the
    largest `n_fft`.

    Args:
        resolutions: The `(n_fft, hop_length, win_length)` of each spectrogram, in samples.
        window: "hann", "hamming", "sqrt_hann", "rectangular" or a tensor, or a list with one for each spectrogram.
        normalized: Divide each spectrum by the root of its FFT size, as `torch.stft` does.
        convergence_weight: The weight of the spectral convergence.
        log_weight: The weight of the error of the log magnitudes.
        linear_weight: The weight of the error of the magnitudes.
        reduction: "mean" or "sum" over the items that are not skipped, or "none" for the loss of each item.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=1, seconds=1, snr_db=10)
        >>> print(f"{tk.losses.MRSTFTLoss()(noisy, clean):.1f}")
        2.8
    """

    def __init__(
        self,
        *,
        resolutions: Sequence[Sequence[int]] = RESOLUTIONS,
        window: Windows = "hann",
        normalized: bool = False,
        convergence_weight: float = 1.0,
        log_weight: float = 1.0,
        linear_weight: float = 0.0,
        reduction: Reduction = "mean",
    ) -> None:
        distance = distances.multi_resolution(
            resolutions, window, normalized, convergence_weight, log_weight, linear_weight
        )
        super().__init__(distance, reduction)


class STFTDistanceLoss(SpectralLoss):
    """The STFT loss of neural codecs, `torch_kudio.stft_distance` (Kumar et al. 2023).

    Call it as `loss(estimate, reference, lengths=None)` on `(..., time)` signals. It returns a scalar, or `(...)` if
    the reduction is "none". A silent reference is scored. An item is skipped if it is no longer than half of the
    largest FFT.

    Args:
        windows: The FFT size of each spectrogram, which is by default also its window's length.
        hop_length: The samples from one window to the next, or a list of those. The default is `win_length // 4`.
        win_length: The samples in a window if it is shorter than its FFT, or a list of those.
        window: "hann", "hamming", "sqrt_hann", "rectangular" or a tensor, or a list with one for each spectrogram.
        normalized: Divide each spectrum by the root of its FFT size, as `torch.stft` does.
        power: The weight of the logarithmic term. 2 makes it the error of the log power.
        linear_weight: The weight of the error of the magnitudes.
        reduction: "mean" or "sum" over the items that are not skipped, or "none" for the loss of each item.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=1, seconds=1, snr_db=10)
        >>> print(f"{tk.losses.STFTDistanceLoss()(noisy, clean):.1f}")
        4.7
    """

    def __init__(
        self,
        *,
        windows: Sequence[int] = (2048, 512),
        hop_length: Sizes = None,
        win_length: Sizes = None,
        window: Windows = "hann",
        normalized: bool = False,
        power: float = 2.0,
        linear_weight: float = 1.0,
        reduction: Reduction = "mean",
    ) -> None:
        distance = distances.multi_scale(windows, hop_length, win_length, window, normalized, power, linear_weight)
        super().__init__(distance, reduction)


class MelLoss(SpectralLoss):
    """The mel loss of neural codecs, `torch_kudio.mel_distance` (Kumar et al. 2023).

    Call it as `loss(estimate, reference, lengths=None)` on `(..., time)` signals. It returns a scalar, or `(...)` if
    the reduction is "none". A silent reference is scored. An item is skipped if it is no longer than half of the
    largest FFT.

    Args:
        sample_rate: In Hz.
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
        reduction: "mean" or "sum" over the items that are not skipped, or "none" for the loss of each item.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=1, seconds=1, snr_db=10)
        >>> print(f"{tk.losses.MelLoss(16000)(noisy, clean):.1f}")
        2.8
    """

    def __init__(
        self,
        sample_rate: int,
        *,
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
        reduction: Reduction = "mean",
    ) -> None:
        mel = distances.MelBands(bands, sample_rate, fmin, fmax)
        distance = distances.multi_scale(windows, hop_length, win_length, window, normalized, power, linear_weight, mel)
        super().__init__(distance, reduction)


class CompressedMSELoss(SpectralLoss):
    """The error of compressed spectra, `torch_kudio.compressed_mse` (Braun and Tashev 2021). It counts phase too.

    Call it as `loss(estimate, reference, lengths=None)`. Each signal is a waveform `(..., time)`, or a complex
    spectrogram `(..., bins, frames)` as `torch.stft` gives it for these options. `lengths` is in samples for both. It
    returns a scalar, or `(...)` if the reduction is "none".

    A silent reference is scored. An item is skipped if it is no longer than half of `n_fft`.

    Args:
        n_fft: The size of the FFT.
        hop_length: The samples from one window to the next.
        win_length: The samples in a window. The default is `n_fft`, or the length of a tensor in `window`.
        window: "hann", "hamming", "sqrt_hann", "rectangular" or a tensor.
        normalized: Divide the spectra by the root of `n_fft`, as `torch.stft` does.
        power: The exponent of the magnitudes, above 0 and at most 2.
        complex_weight: The weight of the complex bins' error, from 0 to 1. The magnitudes' error gets the rest.
        floor: What is added to each bin's squared magnitude before it is compressed, from 1e-24 to 1.
        reduction: "mean" or "sum" over the items that are not skipped, or "none" for the loss of each item.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=1, seconds=1, snr_db=10)
        >>> print(f"{tk.losses.CompressedMSELoss()(noisy, clean):.2f}")
        0.19
    """

    def __init__(
        self,
        *,
        n_fft: int = 400,
        hop_length: int = 100,
        win_length: int | None = None,
        window: Window = "hann",
        normalized: bool = False,
        power: float = 0.3,
        complex_weight: float = 0.3,
        floor: float = 1e-9,
        reduction: Reduction = "mean",
    ) -> None:
        spec = one_stft("compressed", n_fft, hop_length, win_length, window, normalized)
        super().__init__(distances.compressed(spec, power, complex_weight, floor), reduction)

    def scores(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Scores:
        scores = compressed_scores(estimate, reference, lengths, self._distance)
        warn_of_short_waveform(self, estimate, reference, self._distance.spectra[0])
        return scores


class LSDLoss(SpectralLoss):
    """The log-spectral distance `torch_kudio.lsd`, which is common in bandwidth extension.

    Call it as `loss(estimate, reference, lengths=None)` on `(..., time)` signals. It returns a scalar, or `(...)` if
    the reduction is "none". An item is skipped if it is no longer than half of a frame, or if its reference is silent.

    Args:
        sample_rate: In Hz. It sets the default frames.
        n_fft: The samples in a frame. The default is 32 ms.
        hop_length: The samples from one frame to the next. The default is half of a window.
        win_length: The samples in a window. The default is `n_fft`, or the length of a tensor in `window`.
        window: "hann", "hamming", "sqrt_hann", "rectangular" or a tensor.
        normalized: Divide the spectra by the root of `n_fft`, as `torch.stft` does.
        rescale: First scale the estimate to fit the reference's waveform. Turn this off if the estimate has a phase of
            its own, as a vocoder's output does. Unlike `lsd`, the loss does not warn of such an output.
        log10: Take the logarithm to base 10 instead of the natural one.
        floor: The constant that keeps the logarithm finite, from 1e-15 to 1.
        clamp: Clamp both powers to at least `floor`, instead of adding it.
        reduction: "mean" or "sum" over the items that are not skipped, or "none" for the loss of each item.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=1, seconds=1, snr_db=10)
        >>> print(f"{tk.losses.LSDLoss(16000)(noisy, clean):.1f}")
        5.7
    """

    def __init__(
        self,
        sample_rate: int,
        *,
        n_fft: int | None = None,
        hop_length: int | None = None,
        win_length: int | None = None,
        window: Window = "hann",
        normalized: bool = False,
        rescale: bool = True,
        log10: bool = False,
        floor: float = 1e-8,
        clamp: bool = False,
        reduction: Reduction = "mean",
    ) -> None:
        spec = distances.lsd_stft(sample_rate, n_fft, hop_length, win_length, window, normalized, clamp)
        super().__init__(distances.log_spectral(spec, rescale, log10, floor), reduction)


class ComplexL1Loss(SpectralLoss):
    """The mean modulus of the complex error of the bins, summed over the resolutions. It counts phase too.

    By default it is the spectral term of BS-RoFormer and Mel-RoFormer (Lu et al. 2023).

    Call it as `loss(estimate, reference, lengths=None)` on `(..., time)` signals. It returns a scalar, or `(...)` if
    the reduction is "none". A silent reference is scored. An item is skipped if it is no longer than half of the
    largest `n_fft`.

    Args:
        resolutions: The `(n_fft, hop_length, win_length)` of each spectrogram, in samples.
        window: "hann", "hamming", "sqrt_hann", "rectangular" or a tensor, or a list with one for each spectrogram.
        normalized: Divide each spectrum by the root of its FFT size, as `torch.stft` does.
        reduction: "mean" or "sum" over the items that are not skipped, or "none" for the loss of each item.

    Example:
        >>> import torch
        >>> import torch_kudio as tk
        >>> loss = tk.losses.ComplexL1Loss(resolutions=[(4, 4, 4)], window="rectangular")
        >>> print(f"{loss(torch.full((100,), 3.0), torch.zeros(100)):.1f}")  # One of the three bins is 12.
        4.0
    """

    def __init__(
        self,
        *,
        resolutions: Sequence[Sequence[int]] = ROFORMER,
        window: Windows = "hann",
        normalized: bool = False,
        reduction: Reduction = "mean",
    ) -> None:
        super().__init__(distances.complex_error(resolutions, window, normalized), reduction)


class GainFittedL1Loss(SpectralLoss):
    """ESPnet's `MultiResL1SpecLoss` (Lu et al. 2022), which leaves the output's level free.

    The estimate is first scaled to fit the reference. The loss is then a weighted mean of two sums of absolute errors:
    that of the samples, and that of the magnitudes, which is averaged over the resolutions. The default resolutions are
    those of the URGENT challenge's baseline.

    Call it as `loss(estimate, reference, lengths=None)` on `(..., time)` signals. It returns a scalar, or `(...)` if
    the reduction is "none". An item is skipped if it is no longer than half of the largest `n_fft`, or if its reference
    is silent.

    Args:
        resolutions: The `(n_fft, hop_length, win_length)` of each spectrogram, in samples.
        window: "hann", "hamming", "sqrt_hann", "rectangular" or a tensor, or a list with one for each spectrogram.
        normalized: Divide each spectrum by the root of its FFT size, as `torch.stft` does.
        waveform_weight: The weight of the samples' error, from 0 to 1. The magnitudes' error gets the rest.
        normalize_variance: First divide each signal by its standard deviation. A constant reference is then skipped.
        averaged: Take an item's mean errors instead of their sums, as ESPnet does with its `reduction="mean"`.
        reduction: "mean" or "sum" over the items that are not skipped, or "none" for the loss of each item.

    Example:
        >>> import torch_kudio as tk
        >>> _, clean = tk.samples.noisy_pair(clips=1, seconds=1)
        >>> print(f"{tk.losses.GainFittedL1Loss()(0.5 * clean, clean):.1f}")  # A wrong gain is no error.
        0.0
    """

    def __init__(
        self,
        *,
        resolutions: Sequence[Sequence[int]] = URGENT,
        window: Windows = "rectangular",
        normalized: bool = False,
        waveform_weight: float = 0.5,
        normalize_variance: bool = False,
        averaged: bool = False,
        reduction: Reduction = "mean",
    ) -> None:
        waveform_weight = number_within(waveform_weight, "waveform_weight", 0, 1)
        super().__init__(magnitude_error(resolutions, window, normalized, 1 - waveform_weight, averaged), reduction)
        self._waveform_weight = waveform_weight
        self._normalize_variance = bool(normalize_variance)

    def scores(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Scores:
        batch = as_batch(estimate, reference, lengths)
        self._warn_if_too_short(estimate, least_samples(self._distance))
        return fitted_l1(batch, self._distance, self._waveform_weight, self._normalize_variance)


def describe(spectra: Sequence[Spectra]) -> str:
    """The STFTs of a loss, for its `repr`."""
    windows = [spec.taper if spec.taper in WINDOW_NAMES else "a tensor" for spec in spectra]
    first = spectra[0]
    words = [f"resolutions={[(spec.n_fft, spec.hop, spec.window) for spec in spectra]}"]
    words.append(f"window={windows[0] if len(set(windows)) == 1 else windows!r}")
    if first.normalized:
        words.append("normalized=True")
    if first.bands:
        words.append(f"bands={[spec.bands for spec in spectra]}, fmin={first.fmin}, fmax={first.fmax}")
    return ", ".join(words)


def warn_of_short_waveform(loss: Loss, estimate: Signal, reference: Signal, spec: Spectra) -> None:
    """For a loss that also takes spectrograms: warn if the signal that is a waveform is too short."""
    least = spec.n_fft // 2 + 1
    if not is_spectrogram(estimate):
        loss._warn_if_too_short(estimate, least)
    elif not is_spectrogram(reference):
        loss._warn_if_too_short(reference, least)
