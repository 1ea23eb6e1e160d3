"""The losses on the phase of a network's own spectrogram, before its inverse STFT."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..convention import Lengths, Signal
from ..errors import InputError, warn
from ..functional import distances
from ..functional.phase import inconsistency, phase_error
from ..functional.stft_options import Window, one_stft, term_weights
from ..kernels.interface import Spectra
from ..kernels.internals import at_trace_time
from ..primitives.stft import window_values
from ..scores import Reduction, Scores
from ..spectrograms import as_spectral_pair, is_spectrogram
from .base import Loss
from .spectral import SpectralLoss, describe, warn_of_short_waveform

_LEAST_OVERLAP = 1e-11  # Of the squared windows that cover a sample. `torch.istft` asks for as much.


class PhaseLoss(Loss):
    """The three anti-wrapping phase losses (Ai and Ling 2023), as MP-SENet adds them up.

    With d the difference of the phases, and a(x) the distance of x from a multiple of 2π, they are the means of a(d),
    of a(d's difference over frequency) and of a(d's difference over time). The differences are `torch.diff`'s, so they
    have one bin or one frame less. A bin whose magnitude is under 1e-10 has the phase 0, and gets no gradient.

    Call it as `loss(estimate, reference, lengths=None)`. Each signal is a waveform `(..., time)`, or a complex
    spectrogram `(..., bins, frames)` as `torch.stft` gives it for these options. `lengths` is in samples for both. It
    returns a scalar, or `(...)` if the reduction is "none".

    An item is skipped if it is no longer than half of `n_fft`, or if its reference is silent.

    Args:
        n_fft: The size of the FFT.
        hop_length: The samples from one window to the next.
        win_length: The samples in a window. The default is `n_fft`, or the length of a tensor in `window`.
        window: "hann", "hamming", "sqrt_hann", "rectangular" or a tensor.
        normalized: Divide the spectra by the root of `n_fft`, as `torch.stft` does.
        phase_weight: The weight of the error of the instantaneous phase.
        group_delay_weight: The weight of the error of the differences over frequency.
        frequency_weight: The weight of the error of the differences over time, the instantaneous frequency.
        reduction: "mean" or "sum" over the items that are not skipped, or "none" for the loss of each item.

    Example:
        >>> import torch
        >>> import torch_kudio as tk
        >>> reference = torch.ones(201, 50, dtype=torch.complex64)  # (bins, frames)
        >>> print(f"{tk.losses.PhaseLoss()(1j * reference, reference):.2f}")  # A quarter turn in the first term alone.
        1.57
    """

    def __init__(
        self,
        *,
        n_fft: int = 400,
        hop_length: int = 100,
        win_length: int | None = None,
        window: Window = "hann",
        normalized: bool = False,
        phase_weight: float = 1.0,
        group_delay_weight: float = 1.0,
        frequency_weight: float = 1.0,
        reduction: Reduction = "mean",
    ) -> None:
        super().__init__(reduction)
        self._stft = one_stft("magnitudes", n_fft, hop_length, win_length, window, normalized)
        self._weights = term_weights(
            {
                "phase_weight": phase_weight,
                "group_delay_weight": group_delay_weight,
                "frequency_weight": frequency_weight,
            }
        )

    def scores(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Scores:
        pair = as_spectral_pair(estimate, reference, lengths, self._stft)
        warn_of_short_waveform(self, estimate, reference, self._stft)
        return phase_error(pair, self._stft, self._weights)

    def extra_repr(self) -> str:
        return f"{describe([self._stft])}, {super().extra_repr()}"


class ConsistencyLoss(SpectralLoss):
    """How far a network's spectrogram is from being that of any waveform, as MP-SENet measures it.

    It is the mean squared error between the compressed bins of the spectrogram, and those of the STFT of its own
    inverse. The gradient flows through both. For a waveform it is 0, which gets a warning.

    Call it as `loss(estimate, reference=None, lengths=None)` on a complex `(..., bins, frames)` estimate, as
    `torch.stft` gives it for these options. It returns a scalar, or `(...)` if the reduction is "none". An item is
    skipped if it is no longer than half of `n_fft`.

    The inverse has `lengths` samples, or as many as a reference that is a waveform. Without either it ends at the
    centre of the last frame, as that of `torch.istft` does. The reference's values are not used.

    Args:
        n_fft: The size of the FFT.
        hop_length: The samples from one window to the next.
        win_length: The samples in a window. The default is `n_fft`, or the length of a tensor in `window`.
        window: "hann", "hamming", "sqrt_hann", "rectangular" or a tensor.
        normalized: Divide the spectra by the root of `n_fft`, as `torch.stft` does.
        power: The exponent of the magnitudes, above 0 and at most 2.
        floor: What is added to each bin's squared magnitude before it is compressed, from 1e-24 to 1.
        reduction: "mean" or "sum" over the items that are not skipped, or "none" for the loss of each item.

    Example:
        >>> import torch
        >>> import torch_kudio as tk
        >>> noisy, _ = tk.samples.noisy_pair(clips=1, seconds=1)
        >>> spectrogram = torch.stft(noisy, 400, 100, window=torch.hann_window(400), return_complex=True)
        >>> loss = tk.losses.ConsistencyLoss()
        >>> print(f"{loss(spectrogram):.3f}", loss(spectrogram.conj()).item() > 0.1)
        0.000 True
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
        floor: float = 1e-9,
        reduction: Reduction = "mean",
    ) -> None:
        spec = one_stft("compressed", n_fft, hop_length, win_length, window, normalized)
        _check_invertible(spec)
        super().__init__(distances.compressed(spec, power, complex_weight=1.0, floor=floor), reduction)

    def forward(self, estimate: Signal, reference: Signal | None = None, lengths: Lengths = None) -> Tensor:
        """Compute the loss.

        Args:
            estimate: The network's spectrogram, as complex `(..., bins, frames)`.
            reference: The clean waveform or spectrogram, of which only the shape is used.
            lengths: For a padded batch, each item's length in samples, such as `(batch,)` integers.

        Returns:
            A scalar or, if the reduction is "none", the loss of each item as `(...)`.
        """
        return self.scores(estimate, reference, lengths).reduce(self.reduction)

    def scores(self, estimate: Signal, reference: Signal | None = None, lengths: Lengths = None) -> Scores:
        if reference is None:
            reference = estimate
        elif is_spectrogram(estimate) and getattr(reference, "ndim", 0) < estimate.ndim - 1:
            raise InputError(
                "The second argument is the reference, which needs the same number of leading axes as the estimate. "
                "Are these the lengths? Pass lengths=."
            )
        (spec,) = self._distance.spectra
        pair = as_spectral_pair(estimate, reference, lengths, spec)
        if not is_spectrogram(estimate):
            _warn_of_waveform()
        warn_of_short_waveform(self, estimate, reference, spec)
        return inconsistency(pair, self._distance)


def _check_invertible(spec: Spectra) -> None:
    squares = window_values(torch.device("cpu"), spec.taper, spec.window).square()
    overlap = pad(squares, (0, -spec.window % spec.hop)).reshape(-1, spec.hop).sum(0)
    if overlap.min() < _LEAST_OVERLAP:
        raise InputError(f"This STFT has no inverse: at a hop of {spec.hop}, its windows are zero on some samples.")


@at_trace_time
def _warn_of_waveform() -> None:
    warn("ConsistencyLoss is 0 for any waveform, and teaches nothing. Give it the network's complex spectrogram.")
