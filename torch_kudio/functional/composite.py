"""CSIG, CBAK, COVL and SSNR (Hu and Loizou 2008): listeners' ratings predicted from PESQ and three frame measures."""

import math
from typing import NamedTuple

from torch import Tensor

from ..callbacks import rates
from ..callbacks.context import Context
from ..callbacks.perceptual import Band, on_scale, submit_pesq
from ..convention import Batch, Lengths, Signal, as_batch, as_sample_rate, as_whole_pair, lengths_or_full
from ..formulas import Pending, metric, metric_with_outputs, shared
from ..primitives.moments import totals
from ..scores import Scores
from . import loizou


class Composite(NamedTuple):
    """One value per item in each field. Higher is better."""

    csig: Tensor  # Signal distortion, from 1 to 5.
    cbak: Tensor  # Intrusiveness of the background, from 1 to 5.
    covl: Tensor  # Overall quality, from 1 to 5.
    ssnr: Tensor  # Loizou's segmental SNR, from -10 to 35 dB. It is not the number that `segmental_snr` gives.


class Distances(NamedTuple):
    """All that the ratings need beside PESQ, one per flattened item."""

    ssnr: Scores
    llr: Scores
    wss: Scores
    muted: Tensor


@metric_with_outputs(Composite)
def composite(
    estimate: Signal,
    reference: Signal,
    sample_rate: int,
    *,
    lengths: Lengths = None,
    workers: int | None = None,
    context: Context | None = None,
) -> Pending:
    """The composite measures of speech enhancement papers, `(..., time) -> (...)` each. There is no gradient.

    Audio is in [-1, 1]. The PESQ inside is wideband MOS-LQO at 16 kHz and raw narrowband at 8 kHz; other rates are
    converted as for `pesq`. The ratings are NaN where PESQ is, and 1 for a muted estimate.

    Example:
        >>> import pytest; _ = pytest.importorskip("pesq")
        >>> from torch_kudio import samples
        >>> noisy, clean = samples.noisy_pair(clips=2)
        >>> composite(clean, clean, 16000).covl, composite(0 * clean, clean, 16000).covl
        (tensor([5., 5.]), tensor([1., 1.]))
    """
    sample_rate = as_sample_rate(sample_rate)
    band: Band = "wb" if rates.telephone_rate(sample_rate) == 16_000 else "nb"
    batch = as_batch(estimate, reference, lengths)
    if context is None:
        in_pool = submit_pesq(as_whole_pair(estimate, reference, lengths), sample_rate, band, workers, None)
    else:  # `score` has cut and shifted the signals for the frame measures, and PESQ needs them whole.
        in_pool = submit_pesq(as_whole_pair(*context.whole), sample_rate, band, workers, context.pesq_memory)
    try:
        parts = distances(batch, sample_rate)
    except BaseException:
        in_pool.cancel()
        raise
    segmental = parts.ssnr.shaped(batch.shape, batch.dtype)
    return in_pool.then(lambda lqo: ratings(parts, lqo, band) | {"ssnr": segmental})


@metric
def ssnr(estimate: Signal, reference: Signal, sample_rate: int, *, lengths: Lengths = None) -> Scores:
    """Loizou's segmental SNR in dB, as in `composite`, without PESQ. There is no gradient."""
    batch, sample_rate = as_batch(estimate, reference, lengths), as_sample_rate(sample_rate)
    e, r, counts, skipped, _ = _framed(batch, sample_rate)
    value = _beside(batch, loizou.ssnr(e, r, counts, rates.telephone_rate(sample_rate)))
    return Scores(value, skipped).shaped(batch.shape, batch.dtype)


@metric
def llr(estimate: Signal, reference: Signal, sample_rate: int, *, lengths: Lengths = None) -> Scores:
    """The log-likelihood ratio of linear predictors, as in `composite`. Lower is better; there is no gradient."""
    batch = as_batch(estimate, reference, lengths)
    return distances(batch, as_sample_rate(sample_rate)).llr.shaped(batch.shape, batch.dtype)


@metric
def wss(estimate: Signal, reference: Signal, sample_rate: int, *, lengths: Lengths = None) -> Scores:
    """The weighted spectral slope distance, as in `composite`. Lower is better; there is no gradient."""
    batch = as_batch(estimate, reference, lengths)
    return distances(batch, as_sample_rate(sample_rate)).wss.shaped(batch.shape, batch.dtype)


@shared
def distances(batch: Batch, sample_rate: int) -> Distances:
    """The frame measures of a batch."""
    e, r, counts, skipped, muted = _framed(batch, sample_rate)
    snr, llr, wss = (_beside(batch, v) for v in loizou.ssnr_llr_wss(e, r, counts, rates.telephone_rate(sample_rate)))
    no_frames = llr.isnan() & ~snr.isnan()  # The reference sounds only past its last frame.
    return Distances(Scores(snr, skipped), Scores(llr, skipped | no_frames), Scores(wss, skipped), muted)


def ratings(parts: Distances, lqo: Scores, band: Band) -> dict[str, Scores]:
    """CSIG, CBAK and COVL in the shape of `lqo`, which is the PESQ of mode `band`."""
    pesq = on_scale(lqo, "lqo" if band == "wb" else "raw").shaped((lqo.value.numel(),), lqo.value.dtype)
    (snr, _), (llr, _), (wss, _), muted = parts
    failed = pesq.failed | parts.ssnr.failed
    skipped = (pesq.skipped | parts.llr.skipped) & ~failed
    regressions = {
        "csig": 3.093 - 1.029 * llr + 0.603 * pesq.value - 0.009 * wss,
        "cbak": 1.634 + 0.478 * pesq.value - 0.007 * wss + 0.063 * snr,
        "covl": 1.594 + 0.805 * pesq.value - 0.512 * llr - 0.007 * wss,
    }
    return {
        name: Scores(value.clamp(1, 5).masked_fill(muted, 1).masked_fill(failed | skipped, math.nan), skipped).shaped(
            tuple(lqo.value.shape), lqo.value.dtype
        )
        for name, value in regressions.items()
    }


def _framed(batch: Batch, sample_rate: int) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The signals at 8 or 16 kHz, their frame counts (0 for a bad item), and which items are skipped and muted."""
    rates.require_converter(sample_rate)
    e, r, lengths = batch.estimate.detach(), batch.reference.detach(), lengths_or_full(batch.estimate, batch.lengths)
    if e.is_mps:  # It has no float64.
        e, r, lengths = e.cpu(), r.cpu(), lengths.cpu()
    _, _, e_energy, r_energy, _ = totals(e, r, lengths)
    (e, _), (r, lengths) = (rates.convert_rows(signal, lengths, sample_rate) for signal in (e, r))
    counts = loizou.frame_counts(lengths, rates.telephone_rate(sample_rate))
    finite = (e_energy + r_energy).isfinite()
    skipped = finite & ((r_energy == 0) | (counts == 0))
    device = batch.estimate.device
    return e, r, counts * (finite & ~skipped), skipped.to(device), (e_energy == 0).to(device)


def _beside(batch: Batch, value: Tensor) -> Tensor:
    return value.to(batch.dtype).to(batch.estimate.device)
