"""PESQ (ITU-T P.862 and P.862.2), computed by the `pesq` package."""

import functools
import math
from collections import OrderedDict
from typing import Literal, TypeAlias

import torch

from ..convention import PairLengths, Signal, WholePair, as_sample_rate, as_whole_pair
from ..errors import InputError, ItemWarning, require, warn
from ..scores import Scores, metric
from . import rates, worker
from .dispatch import Pending, Samples, clips, digest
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
) -> Scores:
    """Perceptual evaluation of speech quality, `(..., time) -> (...)`. Higher is better; there is no gradient.

    Both signals are taken whole, so their time axes may differ. A reference under 0.25 s or without speech gives NaN,
    and a muted estimate 1.0 (raw -0.5). A clip that could overrun PESQ's table of 50 utterances is split at pauses and
    averaged by duration, with a warning.

    Args:
        sample_rate: In Hz. Rates other than 8 and 16 kHz are converted to 16 kHz (to 8 kHz from below 16).
        lengths: Samples per item, or `(estimate_lengths, reference_lengths)`.
        mode: "nb" (P.862), "wb" (P.862.2), or "auto": wideband from 16 kHz up, unless `scale="raw"`.
        scale: "lqo" for MOS-LQO, or "raw" for the narrowband score before the mapping of P.862.1.
        workers: Processes to use. None is this rank's share of the cores; 0 runs in the calling process.

    Example:
        >>> import pytest; _ = pytest.importorskip("pesq")
        >>> from torch_kudio import samples
        >>> _, clean = samples.noisy_pair(clips=2)
        >>> pesq(clean, clean, 16000).round(decimals=2)
        tensor([4.6400, 4.6400])
    """
    band = band_of(sample_rate, mode, scale)
    pair = as_whole_pair(estimate, reference, lengths)
    return on_scale(begin_pesq(pair, sample_rate, band, workers).result(), scale)


def pesq_label(sample_rate: int, mode: str = "auto", scale: str = "lqo") -> str:
    """A column heading that says which PESQ these options give.

    >>> pesq_label(48000), pesq_label(16000, scale="raw")
    ('PESQ (wb, LQO)', 'PESQ (nb, raw)')
    """
    return f"PESQ ({band_of(sample_rate, mode, scale)}, {'LQO' if scale == 'lqo' else 'raw'})"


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


class Memory(OrderedDict[bytes, float]):
    """The scores of the clips that were used last, by a digest of their samples. It holds about 25 MB at most."""

    LIMIT = 2**17

    def keep(self, keys: list[bytes], values: list[float | None]) -> None:
        """Remember what was scored. What has failed is tried again."""
        for key, value in zip(keys, values, strict=True):
            if value is not None and not math.isnan(value):
                self[key] = float(value)
                self.move_to_end(key)
        while len(self) > self.LIMIT:
            self.popitem(last=False)


def begin_pesq(
    pair: WholePair, sample_rate: int, band: Band, workers: int | None, memory: Memory | None = None
) -> Pending:
    """Hand a batch to the pool, but for the clips in `memory`. The result is in MOS-LQO."""
    workers, sample_rate = worker_count(workers), as_sample_rate(sample_rate)
    require("pesq", "PESQ")
    rates.require_converter(sample_rate)
    rate, keys, split = rates.telephone_rate(sample_rate), [], []
    items: list[list[Samples] | float | None] = []
    for index, clip in enumerate(clips(pair)):
        keys.append(b"" if memory is None or clip is None else digest(*clip, sample_rate, band))
        if clip is None or (memory and keys[-1] in memory):
            items.append(memory.get(keys[-1]) if memory else None)
            continue
        pieces = safe_pieces(*_converted(clip, sample_rate), rate, band)
        items.append(pieces.clips)
        split += [index] * pieces.split
    if split:
        warn(ItemWarning(_SPLIT, split, pair.shape))
    scorer = functools.partial(worker.pesq, sample_rate=rate, mode=band)
    keep = None if memory is None else functools.partial(memory.keep, keys)
    return Pending("PESQ", scorer, items, pair, workers, TIMEOUT_SECONDS, keep)


def on_scale(lqo: Scores, scale: str) -> Scores:
    """MOS-LQO as it is, or narrowband MOS-LQO taken back through P.862.1 to the raw range of -0.5 to 4.5."""
    if scale == "lqo":
        return lqo
    host = lqo.value.cpu().double()
    raw = ((4.6607 - torch.log(4 / (host - 0.999) - 1)) / 1.4945).clamp(min=MUTED_RAW)
    return Scores(raw.to(lqo.value.dtype).to(lqo.value.device), lqo.skipped)


def _converted(clip: Samples, sample_rate: int) -> Samples:
    if sample_rate in (8000, 16_000):
        return clip
    estimate, reference = (rates.convert(torch.from_numpy(signal), sample_rate).numpy() for signal in clip)
    return estimate, reference
