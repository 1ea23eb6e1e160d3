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
    """The multi-resolution STFT loss, `mrstft`. Each of the `resolutions` is `(n_fft, hop, window)`."""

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
    """The STFT loss of neural codecs, `stft_distance`."""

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
    """The mel loss of neural codecs, `mel_distance`."""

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
    """The error of compressed spectra, `compressed_mse`."""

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
    """The log-spectral distance, `lsd`."""

    def __init__(
        self,
        sample_rate: int,
        *,
        n_fft: int | None = None,
        hop_length: int | None = None,
        rescale: bool = True,
        log10: bool = False,
        floor: float = 1e-8,
        reduction: Reduction = "mean",
    ) -> None:
        super().__init__(spectral.log_spectral(sample_rate, n_fft, hop_length, rescale, log10, floor), reduction)
