"""PESQ (ITU-T P.862 and P.862.2), computed by the `pesq` package."""

from __future__ import annotations

import functools
from typing import Literal, TypeAlias

import torch

from ..convention import PairLengths, Signal, WholePair, as_sample_rate, as_whole_pair
from ..errors import InputError, ItemWarning, require, warn
from ..formulas import Fields, FormulaResult, Pending, metric, shared
from ..measures import MAIN
from ..scores import Scores
from . import rates, worker
from .context import Context, PesqMemory
from .dispatch import PoolBatch, Samples, clips, digest
from .long_clips import safe_pieces
from .pool import worker_count

Band: TypeAlias = Literal["nb", "wb"]

MUTED_RAW = -0.5
TIMEOUT_SECONDS = 120.0  # The longest piece takes a few seconds.
_SPLIT = (
    "PESQ could overrun its table of 50 utterances on {}. "
    "Such a clip is split at pauses, and its score is the mean of the pieces by duration."
)


@metric
def pesq(
    estimate: Signal,
    reference: Signal,
    sample_rate: int,
    *,
    lengths: PairLengths = None,
    mode: str = "auto",
    scale: str = "lqo",
    workers: int | None = None,
    context: Context | None = None,
) -> FormulaResult:
    """Perceptual evaluation of speech quality (ITU-T P.862), computed by the `pesq` package in worker processes.

    Higher is better, and there is no gradient. Both signals are taken whole. A clip that could overrun PESQ's table of
    50 utterances is split at pauses and averaged by duration, with a warning.

    Args:
        estimate: The signal to score, as `(..., time)`.
        reference: The clean signal, as `(..., time)`. Its time axis may differ from the estimate's.
        sample_rate: In Hz, from 4000 up. Rates above 16 kHz are converted to 16 kHz, and rates below it to 8 kHz.
        lengths: For a padded batch, each item's length in samples, such as `(batch,)` integers. If the two signals
            have different lengths, give `(estimate_lengths, reference_lengths)`.
        mode: "nb" (P.862), "wb" (P.862.2), or "auto", which is wideband from 16 kHz up unless the scale is "raw".
        scale: "lqo" for MOS-LQO, or "raw" for the narrowband score before the mapping of P.862.1.
        workers: How many processes to use. The default is one for each core, divided among the ranks of a
            distributed run. With 0, the calling process does the work.

    Returns:
        The score as `(...)`, from 1.0 for an all-zero estimate to 4.64 (wideband) or 4.55 (narrowband). The raw scale
        runs from -0.5 to 4.5. An item gets NaN if its reference is under 0.25 s or holds no speech.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=1, seconds=2, snr_db=20)
        >>> print(f"{tk.pesq(noisy, clean, 16000, workers=0).item():.1f}")
        1.6
    """
    band = band_of(sample_rate, mode, scale)
    pair = as_whole_pair(estimate, reference, lengths)
    memory = None if context is None else context.pesq_memory
    in_pool = submit_pesq(pair, sample_rate, band, workers, memory)
    label = pesq_label(sample_rate, mode, scale).replace("PESQ", "{}")
    return FormulaResult(in_pool.then(lambda lqo: {MAIN: on_scale(lqo, scale)}), label)


@metric
def pesq_pooled(
    estimate: Signal,
    reference: Signal,
    sample_rate: int,
    *,
    lengths: PairLengths = None,
    workers: int | None = None,
    context: Context | None = None,
) -> Fields | Pending:
    """PESQ as the URGENT challenge averages it: narrowband below 16 kHz and wideband from there up, as one kind.

    The scores are those of `pesq` with its defaults. Only the label differs, which here is the same at every rate.
    """
    formula = pesq.formula  # type: ignore[attr-defined]
    result: FormulaResult = formula(estimate, reference, sample_rate, lengths=lengths, workers=workers, context=context)
    return result.fields


def pesq_label(sample_rate: int, mode: str = "auto", scale: str = "lqo") -> str:
    """A column heading that says which PESQ these options give.

    Args:
        sample_rate: In Hz.
        mode: The `mode` of `pesq`: "auto", "wb" or "nb".
        scale: The `scale` of `pesq`: "lqo" or "raw".

    Returns:
        The heading, with the band and the scale.

    Example:
        >>> import torch_kudio as tk
        >>> tk.callbacks.pesq_label(48000), tk.callbacks.pesq_label(16000, scale="raw")
        ('PESQ (wb, LQO)', 'PESQ (nb, raw)')
    """
    band = band_of(sample_rate, mode, scale)
    scale_name = "LQO" if scale == "lqo" else "raw"
    return f"PESQ ({band}, {scale_name})"


def check_pesq_options(mode: str, scale: str) -> None:
    """Refuse options that are wrong at any sample rate."""
    if mode not in ("auto", "nb", "wb"):
        raise InputError(f"PESQ's mode must be 'auto', 'nb' or 'wb', not {mode!r}.")
    if scale not in ("lqo", "raw"):
        raise InputError(f"PESQ's scale must be 'lqo' or 'raw', not {scale!r}.")
    if mode == "wb" and scale == "raw":
        raise InputError("Wideband PESQ has no raw scale. Use the scale 'lqo', or the mode 'nb'.")


def band_of(sample_rate: int, mode: str, scale: str) -> Band:
    """The mode that these options stand for."""
    check_pesq_options(mode, scale)
    wide = rates.telephone_rate(sample_rate) == 16_000
    if mode == "wb" and not wide:
        raise InputError(f"Wideband PESQ needs a sample_rate of at least 16000 Hz, not {sample_rate}. Use mode 'nb'.")
    return "wb" if wide and mode != "nb" and scale == "lqo" else "nb"


@shared
def submit_pesq(
    pair: WholePair, sample_rate: int, band: Band, workers: int | None, memory: PesqMemory | None
) -> PoolBatch:
    """Hand a batch to the worker processes, except for the clips whose score is in `memory`. It scores MOS-LQO."""
    workers = worker_count(workers)
    sample_rate = as_sample_rate(sample_rate)
    require("pesq", "PESQ")
    rates.require_converter(sample_rate)
    pesq_rate = rates.telephone_rate(sample_rate)

    items: list[list[Samples] | float | None] = []
    digests = []
    split_items = []
    for index, clip in enumerate(clips(pair)):
        clip_digest = b"" if memory is None or clip is None else digest(*clip, sample_rate, band)
        digests.append(clip_digest)
        if clip is None:
            items.append(None)
        elif memory is not None and clip_digest in memory:
            items.append(memory[clip_digest])
        else:
            pieces = safe_pieces(*_converted(clip, sample_rate), pesq_rate, band)
            items.append(pieces.clips)
            if pieces.split:
                split_items.append(index)
    if split_items:
        warn(ItemWarning(_SPLIT, split_items, pair.shape))

    scorer = functools.partial(worker.pesq, sample_rate=pesq_rate, mode=band)
    keep = None if memory is None else functools.partial(memory.keep, digests)
    return PoolBatch("PESQ", scorer, items, pair, workers, TIMEOUT_SECONDS, keep)


def on_scale(lqo: Scores, scale: str) -> Scores:
    """MOS-LQO as it is, or narrowband MOS-LQO taken back through P.862.1 to the raw range of -0.5 to 4.5."""
    if scale == "lqo":
        return lqo
    host = lqo.value.cpu().double()
    raw = ((4.6607 - torch.log(4 / (host - 0.999) - 1)) / 1.4945).clamp(min=MUTED_RAW)
    return Scores(raw.to(lqo.value.dtype).to(lqo.value.device), lqo.skipped)


def _converted(clip: Samples, sample_rate: int) -> Samples:
    """A clip at the sample rate at which PESQ scores it."""
    if sample_rate in (8000, 16_000):
        return clip
    estimate, reference = (rates.convert(torch.from_numpy(signal), sample_rate).numpy() for signal in clip)
    return estimate, reference


Memory = PesqMemory  # Its name in a `ScoreCallback` that release 0.2 has pickled.
