"""The losses on the waveform: ratios, intelligibility and silence."""

import math

from torch import Tensor

from ..convention import Lengths, Signal, as_batch, positive_int
from ..formulas import scores_of
from ..functional.bss import MAX_UNKNOWNS, sdr
from ..functional.frames import grid_for
from ..functional.intelligibility import as_stoi_rate, estoi, least_samples, stoi
from ..functional.permutation import Criterion
from ..functional.ratios import pooled_ratio_of, ratio_of, segmental_snr
from ..functional.silence import as_level, pes, smooth_eps
from ..functional.waveform import l1, mse
from ..kernels.interface import Ratio
from ..primitives.numerics import soft_cap
from ..scores import Reduction, Scores
from .base import Loss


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
    """Minus SNR."""

    def __init__(self, *, zero_mean: bool = False, max_db: float | None = None, reduction: Reduction = "mean") -> None:
        super().__init__(reduction)
        self.zero_mean = zero_mean
        self.max_db = _checked_cap(max_db)

    def _spec(self, reduction: Reduction | None) -> Ratio:
        return Ratio("snr", self.zero_mean, sign=-1.0, max_db=_cap(self.max_db), reduction=reduction)


class SISDRLoss(_RatioLoss):
    """Minus SI-SDR."""

    def __init__(self, *, zero_mean: bool = True, max_db: float | None = None, reduction: Reduction = "mean") -> None:
        super().__init__(reduction)
        self.zero_mean = zero_mean
        self.max_db = _checked_cap(max_db)

    def _spec(self, reduction: Reduction | None) -> Ratio:
        return Ratio("si_sdr", self.zero_mean, sign=-1.0, max_db=_cap(self.max_db), reduction=reduction)


class SDILoss(_RatioLoss):
    """The speech distortion index."""

    def __init__(self, *, reduction: Reduction = "mean") -> None:
        super().__init__(reduction)

    def _spec(self, reduction: Reduction | None) -> Ratio:
        return Ratio("sdi", reduction=reduction)


class L1Loss(Loss):
    """The mean absolute error of each item's own samples."""

    def __init__(self, *, reduction: Reduction = "mean") -> None:
        super().__init__(reduction)

    def scores(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Scores:
        return scores_of(l1, estimate, reference, lengths=lengths)


class MSELoss(Loss):
    """The mean squared error of each item's own samples."""

    def __init__(self, *, reduction: Reduction = "mean") -> None:
        super().__init__(reduction)

    def scores(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Scores:
        return scores_of(mse, estimate, reference, lengths=lengths)


class SASDRLoss(Loss):
    """Minus source-aggregated SDR of `(..., sources, time)` signals, which trains through silent sources."""

    def __init__(self, *, max_db: float | None = None, reduction: Reduction = "mean") -> None:
        super().__init__(reduction)
        self.max_db = _checked_cap(max_db)

    def forward(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Tensor:
        return self._ratio(estimate, reference, lengths, self.reduction).value

    def scores(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Scores:
        return self._ratio(estimate, reference, lengths, reduction=None)

    def criterion(self, reduction: Reduction | None = None) -> Criterion:
        return Criterion(self.scores, maximize=False, pooled=True)

    def _ratio(self, estimate: Signal, reference: Signal, lengths: Lengths, reduction: Reduction | None) -> Scores:
        spec = Ratio("snr", sign=-1.0, max_db=_cap(self.max_db), reduction=reduction)
        return pooled_ratio_of(as_batch(estimate, reference, lengths), spec)


class SegmentalSNRLoss(Loss):
    """Minus segmental SNR. Frames clipped at -10 or 35 dB give no gradient."""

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
    """Minus BSS-eval SDR."""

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
    """1 minus STOI: the metric itself, not an approximation."""

    def scores(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Scores:
        value, skipped = scores_of(stoi, estimate, reference, self.sample_rate, lengths=lengths)
        self._warn_if_too_short(estimate, least_samples(self.sample_rate))
        return Scores(1 - value, skipped)


class ESTOILoss(_IntelligibilityLoss):
    """1 minus ESTOI."""

    def scores(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Scores:
        value, skipped = scores_of(estoi, estimate, reference, self.sample_rate, lengths=lengths)
        self._warn_if_too_short(estimate, least_samples(self.sample_rate))
        return Scores(1 - value, skipped)


class PESLoss(Loss):
    """PES: the estimate's energy in dB where the reference is silent."""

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
    """EPS with a smooth gate for its test of silence, so that descent raises frames that are wrongly near-silent.

    Per frame it is the dB by which the reference exceeds `silence_db`, times a sigmoid that falls from 1 to 0 as the
    estimate rises through that level. Frames whose reference is below `silence_db` do not count.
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
