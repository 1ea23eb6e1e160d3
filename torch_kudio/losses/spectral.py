"""The losses on short-time spectra. Each is its function of the same name, with the options checked at once."""

from collections.abc import Sequence

from ..convention import Lengths, Signal
from ..functional import spectral
from ..scores import Reduction, Scores
from .base import Loss


class _SpectralLoss(Loss):
    def __init__(self, distance: spectral.Distance, reduction: Reduction) -> None:
        super().__init__(reduction)
        self._distance = distance

    def scores(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Scores:
        scores = self._distance.scores(estimate, reference, lengths)
        self._warn_if_too_short(estimate, self._distance.least_samples)
        return scores

    def extra_repr(self) -> str:
        return f"n_fft={[spec.n_fft for spec in self._distance.spectra]}, {super().extra_repr()}"


class MRSTFTLoss(_SpectralLoss):
    """The multi-resolution STFT loss `torch_kudio.mrstft` (Yamamoto et al. 2020). It ignores phase.

    Call it as `loss(estimate, reference, lengths=None)` on `(..., time)` signals. It returns a scalar, or `(...)` if
    the reduction is "none". A silent reference is scored. An item is skipped if it is no longer than half of the
    largest `n_fft`.

    Args:
        resolutions: The `(n_fft, hop, window)` of each spectrogram, in samples.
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
        resolutions: Sequence[Sequence[int]] = spectral.RESOLUTIONS,
        convergence_weight: float = 1.0,
        log_weight: float = 1.0,
        linear_weight: float = 0.0,
        reduction: Reduction = "mean",
    ) -> None:
        distance = spectral.multi_resolution(resolutions, convergence_weight, log_weight, linear_weight)
        super().__init__(distance, reduction)


class STFTDistanceLoss(_SpectralLoss):
    """The STFT loss of neural codecs, `torch_kudio.stft_distance` (Kumar et al. 2023).

    Call it as `loss(estimate, reference, lengths=None)` on `(..., time)` signals. It returns a scalar, or `(...)` if
    the reduction is "none". A silent reference is scored. An item is skipped if it is no longer than half of the
    largest window.

    Args:
        windows: The window length of each spectrogram, in samples. Its hop is a quarter of that.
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
        power: float = 2.0,
        linear_weight: float = 1.0,
        reduction: Reduction = "mean",
    ) -> None:
        super().__init__(spectral.multi_scale(windows, power, linear_weight), reduction)


class MelLoss(_SpectralLoss):
    """The mel loss of neural codecs, `torch_kudio.mel_distance` (Kumar et al. 2023).

    Call it as `loss(estimate, reference, lengths=None)` on `(..., time)` signals. It returns a scalar, or `(...)` if
    the reduction is "none". A silent reference is scored. An item is skipped if it is no longer than half of the
    largest window.

    Args:
        sample_rate: In Hz.
        windows: The window length of each spectrogram, in samples. Its hop is a quarter of that.
        bands: The number of mel bands for each window.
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
        bands: Sequence[int] = (150, 80),
        power: float = 2.0,
        linear_weight: float = 1.0,
        reduction: Reduction = "mean",
    ) -> None:
        super().__init__(spectral.multi_scale(windows, power, linear_weight, (bands, sample_rate)), reduction)


class CompressedMSELoss(_SpectralLoss):
    """The error of compressed spectra, `torch_kudio.compressed_mse` (Braun and Tashev 2021). It counts phase too.

    Call it as `loss(estimate, reference, lengths=None)` on `(..., time)` signals. It returns a scalar, or `(...)` if
    the reduction is "none". A silent reference is scored. An item is skipped if it is no longer than half of `n_fft`.

    Args:
        n_fft: The samples in a window.
        hop_length: The samples from one window to the next.
        power: The exponent of the magnitudes, above 0 and at most 2.
        complex_weight: The weight of the complex bins' error, from 0 to 1. The magnitudes' error gets the rest.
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
        power: float = 0.3,
        complex_weight: float = 0.3,
        reduction: Reduction = "mean",
    ) -> None:
        super().__init__(spectral.compressed(n_fft, hop_length, power, complex_weight), reduction)


class LSDLoss(_SpectralLoss):
    """The log-spectral distance `torch_kudio.lsd`, which is common in bandwidth extension.

    Call it as `loss(estimate, reference, lengths=None)` on `(..., time)` signals. It returns a scalar, or `(...)` if
    the reduction is "none". An item is skipped if it is no longer than half of a frame, or if its reference is silent.

    Args:
        sample_rate: In Hz. It sets the default frames.
        n_fft: The samples in a frame. The default is 32 ms.
        hop_length: The samples from one frame to the next. The default is 16 ms, or half of `n_fft` if that is given.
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
        rescale: bool = True,
        log10: bool = False,
        floor: float = 1e-8,
        clamp: bool = False,
        reduction: Reduction = "mean",
    ) -> None:
        distance = spectral.log_spectral(sample_rate, n_fft, hop_length, rescale, log10, floor, clamp)
        super().__init__(distance, reduction)
