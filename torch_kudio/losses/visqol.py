"""The loss from ViSQOL's similarity of gammatone spectrograms."""

from typing import Literal

from ..convention import Lengths, Signal, as_batch, as_sample_rate
from ..functional.visqol.in_step import mean_similarity
from ..functional.visqol.modes import as_mode
from ..kernels.opaque import opaque
from ..primitives import conversion
from ..scores import Reduction, Scores
from .base import Loss


class ViSQOLLoss(Loss):
    """1 minus the mean similarity (NSIM) of the gammatone spectrograms of `torch_kudio.visqol`.

    It compares the frames as they lie, with no alignment and no search, and needs no model file. It ignores the
    estimate's level, its phase and its detail within a band, so add it to a loss that sees those.

    Call it as `loss(estimate, reference, lengths=None)` on `(..., time)` signals. It returns a scalar, or `(...)` if
    the reduction is "none". An item is skipped if its reference is silent, or shorter than one frame of 80 ms.

    Args:
        sample_rate: In Hz, from 4000 up. The signals are converted to the mode's rate.
        mode: "speech" for 21 bands at 16 kHz, or "audio" for 32 bands at 48 kHz.
        reduction: "mean" or "sum" over the items that are not skipped, or "none" for the loss of each item.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=1, seconds=2, snr_db=20)
        >>> print(f"{tk.losses.ViSQOLLoss(16000)(noisy, clean):.2f}")
        0.41
    """

    def __init__(
        self, sample_rate: int, mode: Literal["speech", "audio"] = "speech", *, reduction: Reduction = "mean"
    ) -> None:
        super().__init__(reduction)
        self.sample_rate = as_sample_rate(sample_rate)
        self.mode = mode
        chosen = as_mode(mode, self.sample_rate)
        conversion.require_converter(self.sample_rate, chosen.sample_rate)
        # So many samples fill one frame once they are converted to the mode's rate.
        self._least_samples = (chosen.frame_length - 1) * self.sample_rate // chosen.sample_rate + 1

    def scores(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Scores:
        batch = as_batch(estimate, reference, lengths)
        self._warn_if_too_short(estimate, self._least_samples)
        name = "functional.visqol.in_step:mean_similarity"
        value, skipped = opaque(mean_similarity, name, batch, self.sample_rate, self.mode)
        return Scores(1 - value, skipped).shaped(batch.shape, batch.dtype)
