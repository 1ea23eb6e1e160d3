"""kudio's metrics of one pair of signals. `ref` and `deg` are mono, `(time,)`, as floats or integer PCM."""

import functools
import math
from collections.abc import Sequence

from numpy.typing import ArrayLike

from .. import compat
from ..errors import InputError
from ..functional import ratios
from ._jobs import PESQ_RATES, PairScores, TolerantPairScores, log, pesq_installed
from ._signals import as_pair, as_squeezed_pair


def snr(ref: ArrayLike, deg: ArrayLike) -> float:
    """Signal-to-noise ratio in dB; NaN if `ref` is silent."""
    return float(ratios.snr(*as_pair(ref, deg).cut()))


def si_sdr(ref: ArrayLike, deg: ArrayLike) -> float:
    """Scale-invariant SDR in dB, with both means removed; -120 if `deg` is silent and NaN if `ref` is."""
    return float(ratios.si_sdr(*as_pair(ref, deg).cut()))


def segmental_snr(ref: ArrayLike, deg: ArrayLike, frame_length: int = 512, hop_length: int = 256) -> float:
    """The mean SNR of whole frames, each clipped to [-10, 35] dB; NaN if there is none, or `ref` is silent."""
    return float(ratios.segmental_snr(*as_pair(ref, deg).cut(), frame_length=frame_length, hop_length=hop_length))


def sdi(ref: ArrayLike, deg: ArrayLike) -> float:
    """Speech distortion index, the energy of the error over that of `ref`; NaN if `ref` is silent."""
    return float(ratios.sdi(*as_pair(ref, deg).cut()))


def pesq(ref: ArrayLike, deg: ArrayLike, sr: int, *, mode: str = "auto", scale: str = "lqo") -> float:
    """PESQ of both signals whole, at 8 or 16 kHz; NaN with a warning if `ref` is too short or holds no speech.

    `mode` is `"nb"`, `"wb"` or `"auto"`, and `scale` is `"lqo"` or `"raw"`, as in `torch_kudio.pesq`.
    """
    (scores,) = PairScores([as_squeezed_pair(ref, deg)], int(sr), ["pesq"], mode, scale).results()
    return scores["pesq"]


def score(
    ref: ArrayLike,
    deg: ArrayLike,
    sr: int,
    metrics: Sequence[str] | None = None,
    *,
    pesq_mode: str = "auto",
    pesq_scale: str = "lqo",
) -> dict[str, float]:
    """`{name: value}` for one or several names from `METRICS`.

    The default is all of them, less PESQ where it is not installed or the rate is not 8 or 16 kHz. A name that was
    asked for and cannot run raises.
    """
    if metrics is None:
        names = _runnable(compat.METRICS, int(sr))
    else:
        names = [metrics] if isinstance(metrics, str) else list(dict.fromkeys(metrics))
        for name in names:
            if name not in compat.METRICS:
                raise InputError(f"There is no metric called {name!r}. The names are {', '.join(compat.METRICS)}.")
    (scores,) = PairScores([as_squeezed_pair(ref, deg)], int(sr), names, pesq_mode, pesq_scale).results()
    return scores


def eval_metrics(
    rate: int, ref: ArrayLike, deg: ArrayLike, *, pesq_mode: str = "auto", pesq_scale: str = "lqo"
) -> tuple[float | None, float | None, float | None]:
    """`(pesq, stoi, sdr)`, with None for each that is not installed or cannot score this pair."""
    check_metrics_install()  # This logs a missing PESQ.
    pair = as_squeezed_pair(ref, deg)
    names = _runnable(("pesq", "stoi", "sdr"), int(rate))
    (scores,) = TolerantPairScores([pair], int(rate), names, pesq_mode, pesq_scale).results()
    values = {name: value for name, value in scores.items() if not math.isnan(value)}
    return values.get("pesq"), values.get("stoi"), values.get("sdr")


def check_metrics_install() -> tuple[bool, bool, bool]:
    """Whether PESQ, STOI and SDR can run. The last two are built in; a missing PESQ is logged once."""
    installed = pesq_installed()
    if not installed:
        _log_missing_pesq()
    return installed, True, True


@functools.cache
def _log_missing_pesq() -> None:
    log.warning('PESQ is left out, since the pesq package is missing. Install it with: pip install "torch-kudio[pesq]"')


def _runnable(names: Sequence[str], sr: int) -> list[str]:
    """The names, less PESQ if it is not installed or does not take this sample rate."""
    return [name for name in names if name != "pesq" or (sr in PESQ_RATES and pesq_installed())]
