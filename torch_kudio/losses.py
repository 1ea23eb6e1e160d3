"""The metrics as losses: lower is better.

Each is an `nn.Module` without state, called as `loss(estimate, reference, lengths=None)`. Items that cannot be scored
are left out, with zero gradient; an item that holds NaN or inf makes the loss NaN. `reduction` is "mean", "sum" or
"none", which gives 0 for an item left out. `max_db` is a soft cap on a ratio, so that easy items stop dominating.

>>> from torch_kudio.samples import noisy_pair
>>> noisy, clean = noisy_pair(snr_db=10)
>>> SNRLoss()(noisy, clean).round(decimals=2)
tensor(-10.)
"""

import math
from collections.abc import Callable

from torch import Tensor, nn

from .catalog import entry_of
from .convention import Lengths, PairLengths, Signal, as_batch, as_sample_rate, positive_int
from .errors import InputError
from .functional.bss import MAX_UNKNOWNS, sdr
from .functional.delay import align
from .functional.frames import grid_for
from .functional.intelligibility import as_stoi_rate, estoi, stoi
from .functional.permutation import Criterion, criterion_of, matched
from .functional.ratios import pooled_ratio_of, ratio_of, segmental_snr
from .functional.silence import as_level, pes, smooth_eps
from .kernels.interface import Ratio
from .primitives.numerics import soft_cap
from .rule import Reduction, Scores, detailed

__all__ = [
    "AlignedLoss", "EPSLoss", "ESTOILoss", "Loss", "PESLoss", "PITLoss", "SASDRLoss", "SDILoss", "SDRLoss",
    "SISDRLoss", "SNRLoss", "STOILoss", "SegmentalSNRLoss",
]  # fmt: skip


class Loss(nn.Module):
    """Base of the losses. A subclass gives `scores`, and so works under `PITLoss` and `AlignedLoss`."""

    def __init__(self, reduction: Reduction = "mean") -> None:
        super().__init__()
        if reduction not in ("mean", "sum", "none"):
            raise InputError(f'reduction must be "mean", "sum" or "none", not {reduction!r}.')
        self.reduction = reduction

    def forward(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Tensor:
        """The reduced loss of `(..., time)` signals."""
        return self.scores(estimate, reference, lengths).reduce(self.reduction)

    def scores(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Scores:
        """The loss of each item, and which items are left out."""
        raise NotImplementedError

    def criterion(self, reduction: Reduction | None = None) -> Criterion:
        """The loss as `pit` needs it; a fused form may apply `reduction` itself."""
        return Criterion(self.scores, maximize=False)

    def extra_repr(self) -> str:
        options = {name: value for name, value in vars(self).items() if name[0] != "_" and name != "training"}
        return ", ".join(f"{name}={value!r}" for name, value in options.items())


class _RatioLoss(Loss):
    """A whole-item ratio, with its formula and reduction fused into the kernels."""

    def forward(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Tensor:
        return ratio_of(as_batch(estimate, reference, lengths), self._spec(self.reduction)).value

    def scores(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Scores:
        return ratio_of(as_batch(estimate, reference, lengths), self._spec(None))

    def criterion(self, reduction: Reduction | None = None) -> Criterion:
        return Criterion(self.scores, False, self._spec(reduction))

    def _spec(self, reduction: Reduction | None) -> Ratio:
        raise NotImplementedError


class SNRLoss(_RatioLoss):
    """Minus SNR."""

    def __init__(self, *, zero_mean: bool = False, max_db: float | None = None, reduction: Reduction = "mean") -> None:
        super().__init__(reduction)
        self.zero_mean, self.max_db = zero_mean, _checked_cap(max_db)

    def _spec(self, reduction: Reduction | None) -> Ratio:
        return Ratio("snr", self.zero_mean, 1, -1.0, _cap(self.max_db), reduction)


class SISDRLoss(_RatioLoss):
    """Minus SI-SDR."""

    def __init__(self, *, zero_mean: bool = True, max_db: float | None = None, reduction: Reduction = "mean") -> None:
        super().__init__(reduction)
        self.zero_mean, self.max_db = zero_mean, _checked_cap(max_db)

    def _spec(self, reduction: Reduction | None) -> Ratio:
        return Ratio("si_sdr", self.zero_mean, 1, -1.0, _cap(self.max_db), reduction)


class SDILoss(_RatioLoss):
    """The speech distortion index."""

    def __init__(self, *, reduction: Reduction = "mean") -> None:
        super().__init__(reduction)

    def _spec(self, reduction: Reduction | None) -> Ratio:
        return Ratio("sdi", False, 1, 1.0, math.inf, reduction)


class SASDRLoss(Loss):
    """Minus source-aggregated SDR of `(..., sources, time)` signals, which trains through silent sources."""

    def __init__(self, *, max_db: float | None = None, reduction: Reduction = "mean") -> None:
        super().__init__(reduction)
        self.max_db = _checked_cap(max_db)

    def forward(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Tensor:
        return self._ratio(estimate, reference, lengths, self.reduction).value

    def scores(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Scores:
        return self._ratio(estimate, reference, lengths, None)

    def criterion(self, reduction: Reduction | None = None) -> Criterion:
        return Criterion(self.scores, False, None, True)

    def _ratio(self, estimate: Signal, reference: Signal, lengths: Lengths, reduction: Reduction | None) -> Scores:
        spec = Ratio("snr", False, 1, -1.0, _cap(self.max_db), reduction)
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
        self.skip_silence, self.max_db = skip_silence, _checked_cap(max_db)

    def scores(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Scores:
        scores = detailed(segmental_snr)(
            estimate,
            reference,
            lengths=lengths,
            frame_length=self.frame_length,
            hop_length=self.hop_length,
            skip_silence=self.skip_silence,
        )
        return _negated(scores, self.max_db)


class SDRLoss(Loss):
    """Minus BSS-eval SDR."""

    def __init__(self, *, filter_length: int = 512, max_db: float | None = None, reduction: Reduction = "mean") -> None:
        super().__init__(reduction)
        self.filter_length = positive_int(filter_length, "filter_length", MAX_UNKNOWNS)
        self.max_db = _checked_cap(max_db)

    def scores(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Scores:
        scores = detailed(sdr)(estimate, reference, lengths=lengths, filter_length=self.filter_length)
        return _negated(scores, self.max_db)


class _IntelligibilityLoss(Loss):
    def __init__(self, sample_rate: int, *, reduction: Reduction = "mean") -> None:
        super().__init__(reduction)
        self.sample_rate = as_stoi_rate(sample_rate)


class STOILoss(_IntelligibilityLoss):
    """1 minus STOI: the metric itself, not an approximation."""

    def scores(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Scores:
        value, skipped = detailed(stoi)(estimate, reference, self.sample_rate, lengths=lengths)
        return Scores(1 - value, skipped)


class ESTOILoss(_IntelligibilityLoss):
    """1 minus ESTOI."""

    def scores(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Scores:
        value, skipped = detailed(estoi)(estimate, reference, self.sample_rate, lengths=lengths)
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
        return detailed(pes)(
            estimate,
            reference,
            lengths=lengths,
            frame_length=self.frame_length,
            hop_length=self.hop_length,
            silence_db=self.silence_db,
            partial_frame=self.partial_frame,
        )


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
        return smooth_eps(as_batch(estimate, reference, lengths), grid, self.silence_db)


class PITLoss(Loss):
    """A loss on `(..., sources, time)` signals, in the order of estimates that makes it least.

    `loss` is one of these losses, whose reduction is the default, or a callable that returns one loss per item.
    """

    def __init__(self, loss: Callable[..., Tensor], *, reduction: Reduction | None = None) -> None:
        super().__init__(reduction or (loss.reduction if isinstance(loss, Loss) else "mean"))
        if not isinstance(loss, Loss) and (not callable(loss) or isinstance(loss, type) or _is_score(loss)):
            raise InputError(f"PITLoss wraps a loss such as SISDRLoss(), not {loss!r}. For a metric, use pit().")
        self.loss = loss

    def forward(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Tensor:
        criterion = self._inner(self.reduction)
        scores = matched(criterion, estimate, reference, lengths)[0]
        reduced = criterion.ratio is not None and criterion.ratio.reduction is not None
        return scores.value if reduced else scores.reduce(self.reduction)

    def scores(self, estimate: Signal, reference: Signal, lengths: Lengths = None) -> Scores:
        return matched(self._inner(None), estimate, reference, lengths)[0]

    def _inner(self, reduction: Reduction | None) -> Criterion:
        return self.loss.criterion(reduction) if isinstance(self.loss, Loss) else criterion_of(self.loss, False, {})


class AlignedLoss(Loss):
    """A loss after each item's delay is taken out. Items that correlate less than `min_correlation` stay unshifted."""

    def __init__(
        self,
        loss: Loss,
        sample_rate: int,
        *,
        max_seconds: float | None = None,
        fractional: bool = False,
        min_correlation: float = 0.5,
        reduction: Reduction | None = None,
    ) -> None:
        if not isinstance(loss, Loss):
            raise InputError(f"AlignedLoss wraps a loss such as SISDRLoss(), not {loss!r}. For others, use align().")
        super().__init__(reduction or loss.reduction)
        self.loss, self.sample_rate, self.max_seconds = loss, as_sample_rate(sample_rate), max_seconds
        self.fractional, self.min_correlation = fractional, min_correlation

    def scores(self, estimate: Signal, reference: Signal, lengths: PairLengths = None) -> Scores:
        aligned = align(
            estimate,
            reference,
            self.sample_rate,
            max_seconds=self.max_seconds,
            fractional=self.fractional,
            min_correlation=self.min_correlation,
            on_mismatch="keep",
            lengths=lengths,
        )
        return self.loss.scores(*aligned)

    def criterion(self, reduction: Reduction | None = None) -> Criterion:
        if self.loss.criterion().pooled:
            raise InputError("Sources cannot be both aligned and matched under a pooled loss; wrap SNRLoss instead.")
        return super().criterion()


def _is_score(function: Callable[..., Tensor]) -> bool:
    """Whether it is one of the package's metrics that are better high, which minimising would make worse."""
    entry = entry_of(getattr(function, "func", function))
    return entry is not None and entry.maximize


def _checked_cap(max_db: float | None) -> float | None:
    return None if max_db is None else as_level(max_db, "max_db")


def _cap(max_db: float | None) -> float:
    return math.inf if max_db is None else max_db


def _negated(scores: Scores, max_db: float | None) -> Scores:
    value, skipped = scores
    if max_db is not None:  # A skipped item's NaN must not reach the cap's gradient.
        value = soft_cap(value.masked_fill(skipped, 0), max_db).masked_fill(skipped, math.nan)
    return Scores(-value, skipped)
