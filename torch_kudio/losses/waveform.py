"""The losses on the waveform: ratios, intelligibility and silence."""

import math

from torch import Tensor

from ..convention import Lengths, Signal, as_batch, positive_int
from ..formulas import scores_of
from ..functional.bss import MAX_UNKNOWNS, sdr
from ..functional.frames import grid_for
from ..functional.intelligibility import as_stoi_rate, estoi, least_samples, stoi
from ..functional.ratios import pooled_ratio_of, ratio_of, segmental_snr
from ..functional.search import Criterion
from ..functional.silence import as_level, pes, smooth_eps
from ..functional.waveform import l1, mse
from ..kernels.interface import Ratio
from ..primitives.numerics import soft_cap
from ..scores import Reduction, Scores
from ..sources import as_source_axis
from .base import Loss
from .terms import Term, Use


class _RatioLoss(Loss):
    """A whole-item ratio, with its formula and reduction fused into the kernels."""

    def forward(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Tensor:
        return ratio_of(as_batch(estimate, reference, lengths), self._spec(self.reduction)).value

    def scores(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Scores:
        return ratio_of(as_batch(estimate, reference, lengths), self._spec(reduction=None))

    def criterion(self, reduction: Reduction | None = None) -> Criterion:
        return Criterion(self.scores, maximize=False, ratio=self._spec(reduction))

    def _spec(self, reduction: Reduction | None) -> Ratio:
        raise NotImplementedError


class SNRLoss(_RatioLoss):
    """The negative of `torch_kudio.snr`, in dB. It makes the output match the reference's level and polarity too.

    Call it as `loss(estimate, reference, lengths=None)` on `(..., time)` signals. It returns a scalar, or `(...)` if
    the reduction is "none". An item whose reference is silent is skipped.

    Args:
        zero_mean: Remove each signal's mean first.
        max_db: A soft cap on the ratio in dB, which keeps items that are already good from dominating the gradient.
        reduction: "mean" or "sum" over the items that are not skipped, or "none" for the loss of each item.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=2, seconds=1, snr_db=10)
        >>> tk.losses.SNRLoss()(noisy, clean).round()
        tensor(-10.)
    """

    def __init__(self, *, zero_mean: bool = False, max_db: float | None = None, reduction: Reduction = "mean") -> None:
        super().__init__(reduction)
        self.zero_mean = zero_mean
        self.max_db = _checked_cap(max_db)

    def _spec(self, reduction: Reduction | None) -> Ratio:
        return Ratio("snr", self.zero_mean, sign=-1.0, max_db=_cap(self.max_db), reduction=reduction)


class SISDRLoss(_RatioLoss):
    """The negative of `torch_kudio.si_sdr` (Le Roux et al. 2019), in dB. It leaves the output's level free.

    Call it as `loss(estimate, reference, lengths=None)` on `(..., time)` signals. It returns a scalar, or `(...)` if
    the reduction is "none". An item whose reference is silent is skipped.

    Args:
        zero_mean: Remove each signal's mean first.
        max_db: A soft cap on the ratio in dB, which keeps items that are already good from dominating the gradient.
        reduction: "mean" or "sum" over the items that are not skipped, or "none" for the loss of each item.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=2, seconds=1, snr_db=10)
        >>> estimate = noisy.requires_grad_()
        >>> loss = tk.losses.SISDRLoss()(estimate, clean)
        >>> loss.backward()
        >>> round(loss.item()), estimate.grad.shape
        (-10, torch.Size([2, 16000]))
    """

    def __init__(self, *, zero_mean: bool = True, max_db: float | None = None, reduction: Reduction = "mean") -> None:
        super().__init__(reduction)
        self.zero_mean = zero_mean
        self.max_db = _checked_cap(max_db)

    def _spec(self, reduction: Reduction | None) -> Ratio:
        return Ratio("si_sdr", self.zero_mean, sign=-1.0, max_db=_cap(self.max_db), reduction=reduction)


class SDILoss(_RatioLoss):
    """The speech distortion index `torch_kudio.sdi`: the energy of the error over that of the reference.

    Call it as `loss(estimate, reference, lengths=None)` on `(..., time)` signals. It returns a scalar, or `(...)` if
    the reduction is "none". An item whose reference is silent is skipped.

    Args:
        reduction: "mean" or "sum" over the items that are not skipped, or "none" for the loss of each item.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=2, seconds=1, snr_db=10)
        >>> print(f"{tk.losses.SDILoss()(noisy, clean):.2f}")
        0.10
    """

    def __init__(self, *, reduction: Reduction = "mean") -> None:
        super().__init__(reduction)

    def _spec(self, reduction: Reduction | None) -> Ratio:
        return Ratio("sdi", reduction=reduction)


class L1Loss(Loss):
    """The mean absolute error `torch_kudio.l1`, which leaves out each item's padding.

    Call it as `loss(estimate, reference, lengths=None)` on `(..., time)` signals. It returns a scalar, or `(...)` if
    the reduction is "none". Every item weighs the same however long it is, and a silent reference is scored.

    Args:
        reduction: "mean" or "sum" over the items that are not skipped, or "none" for the loss of each item.

    Example:
        >>> import torch
        >>> import torch_kudio as tk
        >>> tk.losses.L1Loss()(torch.tensor([[1.0, 3.0], [4.0, 9.0]]), torch.zeros(2, 2), lengths=[2, 1])
        tensor(3.)
    """

    def __init__(self, *, reduction: Reduction = "mean") -> None:
        super().__init__(reduction)

    def scores(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Scores:
        return scores_of(l1, estimate, reference, lengths=lengths)


class MSELoss(Loss):
    """The mean squared error `torch_kudio.mse`, which leaves out each item's padding.

    Call it as `loss(estimate, reference, lengths=None)` on `(..., time)` signals. It returns a scalar, or `(...)` if
    the reduction is "none". Every item weighs the same however long it is, and a silent reference is scored.

    Args:
        reduction: "mean" or "sum" over the items that are not skipped, or "none" for the loss of each item.

    Example:
        >>> import torch
        >>> import torch_kudio as tk
        >>> tk.losses.MSELoss()(torch.tensor([[1.0, 3.0], [3.0, 9.0]]), torch.zeros(2, 2), lengths=[2, 1])
        tensor(7.)
    """

    def __init__(self, *, reduction: Reduction = "mean") -> None:
        super().__init__(reduction)

    def scores(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Scores:
        return scores_of(mse, estimate, reference, lengths=lengths)


class SASDRLoss(Loss):
    """The negative of the source-aggregated SDR `torch_kudio.sa_sdr`, in dB. It trains on silent sources too.

    Call it as `loss(estimate, reference, lengths=None)` on `(..., sources, time)` signals. It returns a scalar, or
    `(...)` if the reduction is "none". An item is a whole mixture, and is skipped if all its references are silent.

    Args:
        max_db: A soft cap on the ratio in dB, which keeps items that are already good from dominating the gradient.
        source_axis: The axis of the sources: -2, the default, or -3 for `(..., sources, channels, time)`.
            Each channel is then an item of its own.
        reduction: "mean" or "sum" over the items that are not skipped, or "none" for the loss of each item.

    Example:
        >>> import torch
        >>> import torch_kudio as tk
        >>> sources = torch.stack([torch.ones(1000), torch.zeros(1000)])
        >>> separated = torch.stack([torch.ones(1000), torch.full((1000,), 0.1)])
        >>> tk.losses.SASDRLoss()(separated, sources).round()
        tensor(-20.)
    """

    source_axis: int | None = None  # A pickle of an earlier release lacks the attribute.

    def __init__(
        self, *, max_db: float | None = None, source_axis: int | None = None, reduction: Reduction = "mean"
    ) -> None:
        super().__init__(reduction)
        self.max_db = _checked_cap(max_db)
        self.source_axis = source_axis

    def forward(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Tensor:
        batch = as_batch(estimate, reference, lengths)
        return pooled_ratio_of(batch, self._spec(self.reduction), self.source_axis).value

    def scores(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Scores:
        return pooled_ratio_of(as_batch(estimate, reference, lengths), self._spec(None), self.source_axis)

    def criterion(self, reduction: Reduction | None = None) -> Criterion:
        measure = self.scores if self.source_axis is None else self._of_mixtures
        return Criterion(measure, maximize=False, pooled=True, source_axis=self.source_axis)

    def _terms(self, estimate: Signal, reference: Signal, lengths: Lengths, use: Use) -> dict[str, Term]:
        if type(self).scores is not SASDRLoss.scores:  # A user's subclass has changed them.
            return super()._terms(estimate, reference, lengths, use)
        batch = as_batch(estimate, reference, lengths)
        axis = use.source_axis or as_source_axis(self.source_axis, len(batch.shape) + 1)
        return {type(self).__name__: Term(pooled_ratio_of(batch, self._spec(None), axis), pooled_axis=axis + 1)}

    def _of_mixtures(self, estimate: Signal, reference: Signal, lengths: Lengths) -> Scores:
        """`scores` for the search, which has moved the sources to the second-last axis."""
        return pooled_ratio_of(as_batch(estimate, reference, lengths), self._spec(None), -2)

    def _spec(self, reduction: Reduction | None) -> Ratio:
        return Ratio("snr", sign=-1.0, max_db=_cap(self.max_db), reduction=reduction)


class SegmentalSNRLoss(Loss):
    """The negative of `torch_kudio.segmental_snr`, in dB. Frames that are clipped at -10 or 35 dB give no gradient.

    Call it as `loss(estimate, reference, lengths=None)` on `(..., time)` signals. It returns a scalar, or `(...)` if
    the reduction is "none". An item is skipped if it is shorter than a frame, or if its reference is silent.

    Args:
        frame_length: The samples in a frame.
        hop_length: The samples from one frame to the next.
        skip_silence: Leave out the frames in which the reference is all zeros.
        max_db: A soft cap on the ratio in dB, which keeps items that are already good from dominating the gradient.
        reduction: "mean" or "sum" over the items that are not skipped, or "none" for the loss of each item.

    Example:
        >>> import torch_kudio as tk
        >>> _, clean = tk.samples.noisy_pair(clips=2, seconds=1)
        >>> tk.losses.SegmentalSNRLoss()(1.1 * clean, clean).round()
        tensor(-20.)
    """

    def __init__(
        self,
        *,
        frame_length: int = 512,
        hop_length: int = 256,
        skip_silence: bool = False,
        max_db: float | None = None,
        reduction: Reduction = "mean",
    ) -> None:
        super().__init__(reduction)
        self.frame_length, self.hop_length, _ = grid_for(frame_length, hop_length)
        self.skip_silence = skip_silence
        self.max_db = _checked_cap(max_db)

    def scores(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Scores:
        scores = scores_of(
            segmental_snr,
            estimate,
            reference,
            lengths=lengths,
            frame_length=self.frame_length,
            hop_length=self.hop_length,
            skip_silence=self.skip_silence,
        )
        self._warn_if_too_short(estimate, self.frame_length)
        return _negated(scores, self.max_db)


class SDRLoss(Loss):
    """The negative of BSS-eval's SDR `torch_kudio.sdr`, in dB. It does not penalise a short filter on the output.

    Call it as `loss(estimate, reference, lengths=None)` on `(..., time)` signals. It returns a scalar, or `(...)` if
    the reduction is "none". An item whose reference is silent is skipped.

    Args:
        filter_length: The taps of the filter on the reference, at most 8192.
        max_db: A soft cap on the ratio in dB, which keeps items that are already good from dominating the gradient.
        reduction: "mean" or "sum" over the items that are not skipped, or "none" for the loss of each item.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=2, seconds=1, snr_db=10)
        >>> tk.losses.SDRLoss()(noisy, clean).round()
        tensor(-10.)
    """

    def __init__(self, *, filter_length: int = 512, max_db: float | None = None, reduction: Reduction = "mean") -> None:
        super().__init__(reduction)
        self.filter_length = positive_int(filter_length, "filter_length", MAX_UNKNOWNS)
        self.max_db = _checked_cap(max_db)

    def scores(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Scores:
        scores = scores_of(sdr, estimate, reference, lengths=lengths, filter_length=self.filter_length)
        return _negated(scores, self.max_db)


class _IntelligibilityLoss(Loss):
    def __init__(self, sample_rate: int, *, reduction: Reduction = "mean") -> None:
        super().__init__(reduction)
        self.sample_rate = as_stoi_rate(sample_rate)


class STOILoss(_IntelligibilityLoss):
    """1 minus `torch_kudio.stoi`. It ignores phase and all sound above 4.3 kHz, so add it to a waveform loss.

    Call it as `loss(estimate, reference, lengths=None)` on `(..., time)` signals. It returns a scalar, or `(...)` if
    the reduction is "none". An item is skipped if its reference has less than about 0.4 s of speech.

    Args:
        sample_rate: In Hz, from 1000 up. The signals are converted to 10 kHz.
        reduction: "mean" or "sum" over the items that are not skipped, or "none" for the loss of each item.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=1, seconds=2, snr_db=10)
        >>> print(f"{tk.losses.STOILoss(16000)(noisy, clean):.2f}")
        0.04
    """

    def scores(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Scores:
        value, skipped = scores_of(stoi, estimate, reference, self.sample_rate, lengths=lengths)
        self._warn_if_too_short(estimate, least_samples(self.sample_rate))
        return Scores(1 - value, skipped)


class ESTOILoss(_IntelligibilityLoss):
    """1 minus `torch_kudio.estoi`. It ignores phase and all sound above 4.3 kHz, so add it to a waveform loss.

    Call it as `loss(estimate, reference, lengths=None)` on `(..., time)` signals. It returns a scalar, or `(...)` if
    the reduction is "none". An item is skipped if its reference has less than about 0.4 s of speech.

    Args:
        sample_rate: In Hz, from 1000 up. The signals are converted to 10 kHz.
        reduction: "mean" or "sum" over the items that are not skipped, or "none" for the loss of each item.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=1, seconds=2, snr_db=10)
        >>> print(f"{tk.losses.ESTOILoss(16000)(noisy, clean):.2f}")
        0.15
    """

    def scores(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Scores:
        value, skipped = scores_of(estoi, estimate, reference, self.sample_rate, lengths=lengths)
        self._warn_if_too_short(estimate, least_samples(self.sample_rate))
        return Scores(1 - value, skipped)


class PESLoss(Loss):
    """`torch_kudio.pes` as a loss: the estimate's mean energy in dB over the frames where the reference is silent.

    Call it as `loss(estimate, reference, lengths=None)` on `(..., time)` signals. It returns a scalar, or `(...)` if
    the reduction is "none". An item is skipped if its reference has no silent frame.

    Args:
        frame_length: The samples in a frame.
        hop_length: The samples from one frame to the next. The default is `frame_length`.
        silence_db: A frame is silent if its mean power is below this level, in dB full scale. By default only a frame
            of exact zeros is.
        partial_frame: Add a shorter last frame for the samples that are left over.
        reduction: "mean" or "sum" over the items that are not skipped, or "none" for the loss of each item.

    Example:
        >>> import torch
        >>> import torch_kudio as tk
        >>> reference = torch.tensor([0.0, 0.0, 1.0, 3.0])
        >>> estimate = torch.tensor([0.1, 0.0, 0.0, 0.0])
        >>> tk.losses.PESLoss(frame_length=2)(estimate, reference).round()
        tensor(-20.)
    """

    def __init__(
        self,
        frame_length: int,
        *,
        hop_length: int | None = None,
        silence_db: float | None = None,
        partial_frame: bool = False,
        reduction: Reduction = "mean",
    ) -> None:
        super().__init__(reduction)
        self.frame_length, self.hop_length, self.partial_frame = grid_for(frame_length, hop_length, partial_frame)
        self.silence_db = None if silence_db is None else as_level(silence_db, "silence_db")

    def scores(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Scores:
        scores = scores_of(
            pes,
            estimate,
            reference,
            lengths=lengths,
            frame_length=self.frame_length,
            hop_length=self.hop_length,
            silence_db=self.silence_db,
            partial_frame=self.partial_frame,
        )
        if not self.partial_frame:
            self._warn_if_too_short(estimate, self.frame_length)
        return scores


class EPSLoss(Loss):
    """A smooth form of `torch_kudio.eps`, which raises the frames that the model has wrongly made almost silent.

    For each frame it is the dB by which the reference exceeds `silence_db`, times a sigmoid that falls from 1 to 0 as
    the estimate rises through that level. The mean is over the frames whose reference exceeds it, so the value is not
    the one that `eps` reports.

    Call it as `loss(estimate, reference, lengths=None)` on `(..., time)` signals. It returns a scalar, or `(...)` if
    the reduction is "none". An item is skipped if it has no such frame.

    Args:
        frame_length: The samples in a frame.
        hop_length: The samples from one frame to the next. The default is `frame_length`.
        silence_db: The mean power below which a frame is silent, in dB full scale.
        partial_frame: Add a shorter last frame for the samples that are left over.
        reduction: "mean" or "sum" over the items that are not skipped, or "none" for the loss of each item.

    Example:
        >>> import torch
        >>> import torch_kudio as tk
        >>> reference = torch.ones(1000)  # Its level is 0 dB, which is 60 dB above silence.
        >>> loss = tk.losses.EPSLoss(frame_length=500)
        >>> loss(torch.zeros(1000), reference).round(), loss(reference, reference).round()
        (tensor(60.), tensor(0.))
    """

    def __init__(
        self,
        frame_length: int,
        *,
        hop_length: int | None = None,
        silence_db: float = -60.0,
        partial_frame: bool = False,
        reduction: Reduction = "mean",
    ) -> None:
        super().__init__(reduction)
        self.frame_length, self.hop_length, self.partial_frame = grid_for(frame_length, hop_length, partial_frame)
        self.silence_db = as_level(silence_db, "silence_db")

    def scores(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Scores:
        grid = grid_for(self.frame_length, self.hop_length, self.partial_frame)
        scores = smooth_eps(as_batch(estimate, reference, lengths), grid, self.silence_db)
        if not self.partial_frame:
            self._warn_if_too_short(estimate, self.frame_length)
        return scores


def _checked_cap(max_db: float | None) -> float | None:
    return None if max_db is None else as_level(max_db, "max_db")


def _cap(max_db: float | None) -> float:
    return math.inf if max_db is None else max_db


def _negated(scores: Scores, max_db: float | None) -> Scores:
    """A ratio in dB as a loss: softly capped at `max_db`, and with the opposite sign."""
    value, skipped = scores
    if max_db is not None:  # A skipped item's NaN must not reach the cap's gradient.
        value = soft_cap(value.masked_fill(skipped, 0), max_db).masked_fill(skipped, math.nan)
    return Scores(-value, skipped)
