"""The public functions of Loizou's frame measures, and the ratings CSIG, CBAK and COVL (Hu and Loizou 2008)."""

from __future__ import annotations

import math
from collections.abc import Callable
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
    """What `composite` returns: four scores, each as `(...)`. Higher is better.

    Attributes:
        csig: The predicted rating of the speech's distortion, from 1 to 5.
        cbak: The predicted rating of the background's intrusiveness, from 1 to 5.
        covl: The predicted rating of the overall quality, from 1 to 5.
        ssnr: Loizou's segmental SNR, from -10 to 35 dB. It is not the number that `segmental_snr` gives.

    Example:
        >>> import torch_kudio as tk
        >>> _, clean = tk.samples.noisy_pair(clips=1, seconds=1)
        >>> csig, cbak, covl, ssnr = tk.composite(clean, clean, 16000, workers=0)
        >>> covl, ssnr
        (tensor([5.]), tensor([35.]))
    """

    csig: Tensor
    cbak: Tensor
    covl: Tensor
    ssnr: Tensor


class FrameMeasures(NamedTuple):
    """All that the ratings need beside PESQ, one per flattened item."""

    ssnr: Scores
    llr: Scores
    wss: Scores
    muted: Tensor


class _FramedPair(NamedTuple):
    """A batch as the frame measures take it: at 8 or 16 kHz, and on a device that has float64."""

    estimate: Tensor
    reference: Tensor
    frame_counts: Tensor  # An item that is skipped or has failed has no frames.
    skipped: Tensor  # This mask and the next are on the caller's device.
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
    """CSIG, CBAK and COVL, the predictions of listeners' ratings by Hu and Loizou (2008), and their segmental SNR.

    Each rating is a linear function of PESQ and two of `llr`, `wss` and `ssnr`, clipped to [1, 5]. That PESQ is
    wideband MOS-LQO at 16 kHz, and raw narrowband at 8 kHz. It needs the `pesq` package, and there is no gradient.

    Args:
        estimate: The signal to score, as `(..., time)` in [-1, 1].
        reference: The clean signal, as `(..., time)` in [-1, 1].
        sample_rate: In Hz, from 4000 up. Rates above 16 kHz are converted to 16 kHz, and rates below it to 8 kHz.
        lengths: For a padded batch, each item's length in samples, such as `(batch,)` integers.
        workers: How many processes compute PESQ. The default is one for each core, divided among the ranks of a
            distributed run. With 0, the calling process does the work.

    Returns:
        A `Composite` whose `csig`, `cbak`, `covl` and `ssnr` are each `(...)`. The ratings are NaN where PESQ or `llr`
        is, and 1 for an all-zero estimate.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=1, seconds=2, snr_db=20)
        >>> print(f"{tk.composite(noisy, clean, 16000, workers=0).covl.item():.1f}")
        2.1
    """
    sample_rate = as_sample_rate(sample_rate)
    band: Band = "wb" if rates.telephone_rate(sample_rate) == 16_000 else "nb"
    batch = as_batch(estimate, reference, lengths)
    if context is None:
        pair = as_whole_pair(estimate, reference, lengths)
        memory = None
    else:  # `score` has cut and shifted the signals for the frame measures, and PESQ needs them whole.
        pair = as_whole_pair(*context.whole)
        memory = context.pesq_memory
    in_pool = submit_pesq(pair, sample_rate, band, workers, memory)
    try:
        parts = distances(batch, sample_rate)
    except BaseException:
        in_pool.cancel()
        raise
    segmental = parts.ssnr.shaped(batch.shape, batch.dtype)
    return in_pool.then(lambda lqo: ratings(parts, lqo, band) | {"ssnr": segmental})


@metric
def ssnr(estimate: Signal, reference: Signal, sample_rate: int, *, lengths: Lengths = None) -> Scores:
    """Loizou's segmental SNR in dB, the "SSNR" of VoiceBank-DEMAND tables. There is no gradient.

    It is the mean SNR of Hann-windowed frames of 30 ms, each clipped to [-10, 35] dB. `composite` gives it too, but
    this function needs no PESQ.

    Args:
        estimate: The signal to score, as `(..., time)` in [-1, 1].
        reference: The clean signal, as `(..., time)` in [-1, 1].
        sample_rate: In Hz, from 4000 up. Rates above 16 kHz are converted to 16 kHz, and rates below it to 8 kHz.
        lengths: For a padded batch, each item's length in samples, such as `(batch,)` integers.

    Returns:
        The mean as `(...)`. An item gets NaN if it is shorter than 37.5 ms, or if its reference is silent.

    Example:
        >>> import torch_kudio as tk
        >>> _, clean = tk.samples.noisy_pair(clips=2, seconds=1)
        >>> tk.ssnr(1.1 * clean, clean, 16000).round()
        tensor([20., 20.])
    """
    return _score_by(loizou.ssnr, as_batch(estimate, reference, lengths), sample_rate)


@metric
def llr(estimate: Signal, reference: Signal, sample_rate: int, *, lengths: Lengths = None) -> Scores:
    """The log-likelihood ratio in `composite` (Hu and Loizou 2008). Lower is better, and there is no gradient.

    In each frame of 30 ms, it measures how much worse the estimate's linear predictor fits the reference than the
    reference's own does. The mean is over the best 95% of the frames in which the reference is not all zeros.

    Args:
        estimate: The signal to score, as `(..., time)` in [-1, 1].
        reference: The clean signal, as `(..., time)` in [-1, 1].
        sample_rate: In Hz, from 4000 up. Rates above 16 kHz are converted to 16 kHz, and rates below it to 8 kHz.
        lengths: For a padded batch, each item's length in samples, such as `(batch,)` integers.

    Returns:
        The mean as `(...)`. An item gets NaN if it is shorter than 37.5 ms, or if its reference is silent.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=1, seconds=2, snr_db=20)
        >>> print(f"{tk.llr(noisy, clean, 16000).item():.2f}")
        1.15
    """
    batch = as_batch(estimate, reference, lengths)
    return distances(batch, as_sample_rate(sample_rate)).llr.shaped(batch.shape, batch.dtype)


@metric
def wss(estimate: Signal, reference: Signal, sample_rate: int, *, lengths: Lengths = None) -> Scores:
    """The weighted spectral slope in `composite` (Hu and Loizou 2008). Lower is better, and there is no gradient.

    In each frame of 30 ms, it compares the slopes of the two spectra over 25 critical bands, with most weight near
    their peaks. The mean is over the best 95% of the frames.

    Args:
        estimate: The signal to score, as `(..., time)` in [-1, 1].
        reference: The clean signal, as `(..., time)` in [-1, 1].
        sample_rate: In Hz, from 4000 up. Rates above 16 kHz are converted to 16 kHz, and rates below it to 8 kHz.
        lengths: For a padded batch, each item's length in samples, such as `(batch,)` integers.

    Returns:
        The mean as `(...)`. An item gets NaN if it is shorter than 37.5 ms, or if its reference is silent.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=1, seconds=2, snr_db=20)
        >>> tk.wss(noisy, clean, 16000).round()
        tensor([18.])
    """
    batch = as_batch(estimate, reference, lengths)
    return distances(batch, as_sample_rate(sample_rate)).wss.shaped(batch.shape, batch.dtype)


@metric
def fw_segsnr(estimate: Signal, reference: Signal, sample_rate: int, *, lengths: Lengths = None) -> Scores:
    """Loizou's frequency-weighted segmental SNR in dB (fwSegSNR). There is no gradient.

    In each frame of 30 ms, it averages the SNRs of the normalised magnitude spectra in 25 critical bands, with more
    weight on the reference's strong bands, and clips that to [-10, 35] dB. The mean is over the frames in which the
    reference is not all zeros. The REVERB challenge's measure of this name is another one.

    Args:
        estimate: The signal to score, as `(..., time)` in [-1, 1].
        reference: The clean signal, as `(..., time)` in [-1, 1].
        sample_rate: In Hz, from 4000 up. Rates above 16 kHz are converted to 16 kHz, and rates below it to 8 kHz.
        lengths: For a padded batch, each item's length in samples, such as `(batch,)` integers.

    Returns:
        The mean as `(...)`, which is 0 for an all-zero estimate. An item gets NaN if it is shorter than 37.5 ms, or if
        its reference is silent.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=1, seconds=2, snr_db=20)
        >>> print(f"{tk.fw_segsnr(noisy, clean, 16000).item():.1f}")
        13.0
    """
    return _score_by(loizou.fw_segsnr, as_batch(estimate, reference, lengths), sample_rate)


@metric
def cepstral_distance(estimate: Signal, reference: Signal, sample_rate: int, *, lengths: Lengths = None) -> Scores:
    """Loizou's cepstral distance in dB (CD). Lower is better, and there is no gradient.

    In each frame of 30 ms, it is the distance between the cepstra of the two linear predictors, at most 10. The mean is
    over the best 95% of the frames in which the reference is not all zeros. The REVERB challenge's measure of this name
    is another one, and so is `mcd`.

    Args:
        estimate: The signal to score, as `(..., time)` in [-1, 1].
        reference: The clean signal, as `(..., time)` in [-1, 1].
        sample_rate: In Hz, from 4000 up. Rates above 16 kHz are converted to 16 kHz, and rates below it to 8 kHz.
        lengths: For a padded batch, each item's length in samples, such as `(batch,)` integers.

    Returns:
        The mean as `(...)`, which is 10 for an all-zero estimate. An item gets NaN if it is shorter than 37.5 ms, or if
        its reference is silent.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=1, seconds=2, snr_db=20)
        >>> print(f"{tk.cepstral_distance(noisy, clean, 16000).item():.1f}")
        5.8
    """
    return _score_by(loizou.cepstral_distance, as_batch(estimate, reference, lengths), sample_rate)


@shared
def distances(batch: Batch, sample_rate: int) -> FrameMeasures:
    """The frame measures of a batch."""
    pair = _framed(batch, sample_rate)
    values = loizou.ssnr_llr_wss(pair.estimate, pair.reference, pair.frame_counts, rates.telephone_rate(sample_rate))
    snr, llr, wss = (_like_results(value, batch) for value in values)
    no_frames = llr.isnan() & ~snr.isnan()  # The reference sounds only past its last frame.
    return FrameMeasures(
        ssnr=Scores(snr, pair.skipped),
        llr=Scores(llr, pair.skipped | no_frames),
        wss=Scores(wss, pair.skipped),
        muted=pair.muted,
    )


def ratings(parts: FrameMeasures, lqo: Scores, band: Band) -> dict[str, Scores]:
    """CSIG, CBAK and COVL in the shape of `lqo`, which is the PESQ of mode `band`."""
    pesq = on_scale(lqo, "lqo" if band == "wb" else "raw").shaped((lqo.value.numel(),), lqo.value.dtype)
    snr, llr, wss = parts.ssnr.value, parts.llr.value, parts.wss.value
    failed = pesq.failed | parts.ssnr.failed
    skipped = (pesq.skipped | parts.llr.skipped) & ~failed
    regressions = {
        "csig": 3.093 - 1.029 * llr + 0.603 * pesq.value - 0.009 * wss,
        "cbak": 1.634 + 0.478 * pesq.value - 0.007 * wss + 0.063 * snr,
        "covl": 1.594 + 0.805 * pesq.value - 0.512 * llr - 0.007 * wss,
    }
    scores = {}
    for name, value in regressions.items():
        rating = value.clamp(1, 5).masked_fill(parts.muted, 1).masked_fill(failed | skipped, math.nan)
        scores[name] = Scores(rating, skipped).shaped(tuple(lqo.value.shape), lqo.value.dtype)
    return scores


def _score_by(measure: Callable[[Tensor, Tensor, Tensor, int], Tensor], batch: Batch, sample_rate: int) -> Scores:
    """The scores of one of `loizou`'s measures."""
    sample_rate = as_sample_rate(sample_rate)
    pair = _framed(batch, sample_rate)
    value = measure(pair.estimate, pair.reference, pair.frame_counts, rates.telephone_rate(sample_rate))
    value = _like_results(value, batch)
    # An item that has frames and no value has a reference that sounds only past the last of them.
    has_frames = (pair.frame_counts > 0).to(value.device)
    return Scores(value, pair.skipped | (has_frames & value.isnan())).shaped(batch.shape, batch.dtype)


@shared
def _framed(batch: Batch, sample_rate: int) -> _FramedPair:
    """Convert a batch's sample rate, count its frames, and find its skipped and muted items."""
    rates.require_converter(sample_rate)
    e, r = batch.estimate.detach(), batch.reference.detach()
    lengths = lengths_or_full(batch.estimate, batch.lengths)
    if e.is_mps:  # That device has no float64.
        e, r, lengths = e.cpu(), r.cpu(), lengths.cpu()
    sums = totals(e, r, lengths)
    e, _ = rates.convert_rows(e, lengths, sample_rate)
    r, converted_lengths = rates.convert_rows(r, lengths, sample_rate)
    counts = loizou.frame_counts(converted_lengths, rates.telephone_rate(sample_rate))
    finite = (sums.ee + sums.rr).isfinite()
    skipped = finite & ((sums.rr == 0) | (counts == 0))
    muted = sums.ee == 0
    device = batch.estimate.device
    return _FramedPair(e, r, counts * (finite & ~skipped), skipped.to(device), muted.to(device))


def _like_results(value: Tensor, batch: Batch) -> Tensor:
    """A value in the dtype of the batch's results, and on its device."""
    return value.to(batch.dtype).to(batch.estimate.device)
