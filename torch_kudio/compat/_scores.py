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
    """Signal-to-noise ratio in dB: the energy of `ref` over that of the error.

    Args:
        ref: The clean signal, as `(time,)` floats or integer PCM. It comes first.
        deg: The signal to score, as `(time,)`. If the lengths differ, both are cut to the shorter, with a warning. A
            difference over `MAX_LENGTH_MISMATCH` is an error.

    Returns:
        The SNR, up to 120 dB for a perfect copy. It is NaN if `ref` is silent.

    Example:
        >>> import numpy as np
        >>> import torch_kudio as tk
        >>> clean = np.sin(np.arange(16000) / 10)
        >>> round(tk.compat.snr(clean, 0.9 * clean), 2)
        20.0
    """
    return float(ratios.snr(*as_pair(ref, deg).cut()))


def si_sdr(ref: ArrayLike, deg: ArrayLike) -> float:
    """Scale-invariant signal-to-distortion ratio in dB (Le Roux et al. 2019), with both means removed.

    Args:
        ref: The clean signal, as `(time,)` floats or integer PCM. It comes first.
        deg: The signal to score, as `(time,)`. If the lengths differ, both are cut to the shorter, with a warning. A
            difference over `MAX_LENGTH_MISMATCH` is an error.

    Returns:
        The SI-SDR, within +-120 dB. It is -120 if `deg` is silent or constant, and NaN if `ref` is.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=1, seconds=2, snr_db=10)
        >>> ref, deg = clean[0].numpy(), noisy[0].numpy()
        >>> round(tk.compat.si_sdr(ref, 5 * deg))
        10
    """
    return float(ratios.si_sdr(*as_pair(ref, deg).cut()))


def segmental_snr(ref: ArrayLike, deg: ArrayLike, frame_length: int = 512, hop_length: int = 256) -> float:
    """Segmental SNR in dB: the mean SNR of whole rectangular frames, each clipped to [-10, 35] dB.

    Args:
        ref: The clean signal, as `(time,)` floats or integer PCM. It comes first.
        deg: The signal to score, as `(time,)`. If the lengths differ, both are cut to the shorter, with a warning. A
            difference over `MAX_LENGTH_MISMATCH` is an error.
        frame_length: The samples in a frame.
        hop_length: The samples from one frame to the next.

    Returns:
        The mean. It is NaN if the signals are shorter than a frame, or if `ref` is silent.

    Example:
        >>> import numpy as np
        >>> import torch_kudio as tk
        >>> clean = np.sin(np.arange(16000) / 10)
        >>> round(tk.compat.segmental_snr(clean, 0.9 * clean), 2)
        20.0
    """
    return float(ratios.segmental_snr(*as_pair(ref, deg).cut(), frame_length=frame_length, hop_length=hop_length))


def sdi(ref: ArrayLike, deg: ArrayLike) -> float:
    """Speech distortion index: the energy of the error over that of `ref`. Lower is better.

    Args:
        ref: The clean signal, as `(time,)` floats or integer PCM. It comes first.
        deg: The signal to score, as `(time,)`. If the lengths differ, both are cut to the shorter, with a warning. A
            difference over `MAX_LENGTH_MISMATCH` is an error.

    Returns:
        The ratio, not in dB. It is NaN if `ref` is silent.

    Example:
        >>> import numpy as np
        >>> import torch_kudio as tk
        >>> clean = np.sin(np.arange(16000) / 10)
        >>> round(tk.compat.sdi(clean, 0.9 * clean), 4)
        0.01
    """
    return float(ratios.sdi(*as_pair(ref, deg).cut()))


def pesq(ref: ArrayLike, deg: ArrayLike, sr: int, *, mode: str = "auto", scale: str = "lqo") -> float:
    """Perceptual evaluation of speech quality (ITU-T P.862), computed by the `pesq` package in a worker process.

    Args:
        ref: The clean signal, as `(time,)` floats or integer PCM. It comes first.
        deg: The signal to score, as `(time,)`. If the lengths differ, both are scored whole, with a warning. A
            difference over `MAX_LENGTH_MISMATCH` is an error.
        sr: The sample rate in Hz: 8000 or 16000.
        mode: "nb", "wb", or "auto", which is wideband at 16 kHz unless the scale is "raw".
        scale: "lqo" for MOS-LQO, or "raw" for the narrowband score of P.862.

    Returns:
        The score. It is NaN, with a warning, if `ref` is under 0.25 s or holds no speech.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=1, seconds=2, snr_db=20)
        >>> ref, deg = clean[0].numpy(), noisy[0].numpy()
        >>> round(tk.compat.pesq(ref, deg, 16000), 1)
        1.6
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
    """Compute several metrics of one pair of signals.

    Args:
        ref: The clean signal, as `(time,)` floats or integer PCM. It comes first.
        deg: The signal to score, as `(time,)`. If the lengths differ, there is a warning, and every metric but PESQ
            cuts both to the shorter. A difference over `MAX_LENGTH_MISMATCH` is an error.
        sr: The sample rate in Hz.
        metrics: One or several names from `METRICS`. The default is all of them, less PESQ if it is not installed or
            the rate is not 8 or 16 kHz. A metric that is named here and cannot run raises an error.
        pesq_mode: "nb", "wb", or "auto", which is wideband at 16 kHz unless the scale is "raw".
        pesq_scale: "lqo" for MOS-LQO, or "raw" for the narrowband score of P.862.

    Returns:
        A dict from each name to its score, which is NaN if the metric cannot score this pair.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=1, seconds=2, snr_db=10)
        >>> ref, deg = clean[0].numpy(), noisy[0].numpy()
        >>> scores = tk.compat.score(ref, deg, 16000, ["snr", "sdi"])
        >>> {name: round(value, 2) for name, value in scores.items()}
        {'snr': 10.0, 'sdi': 0.1}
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
    """Compute PESQ, STOI and SDR of one pair of signals.

    Args:
        rate: The sample rate in Hz. PESQ is computed only at 8000 and 16000.
        ref: The clean signal, as `(time,)` floats or integer PCM. It comes first.
        deg: The signal to score, as `(time,)`. If the lengths differ, there is a warning, and every metric but PESQ
            cuts both to the shorter. A difference over `MAX_LENGTH_MISMATCH` is an error.
        pesq_mode: "nb", "wb", or "auto", which is wideband at 16 kHz unless the scale is "raw".
        pesq_scale: "lqo" for MOS-LQO, or "raw" for the narrowband score of P.862.

    Returns:
        `(pesq, stoi, sdr)`, with SDR in dB. Each is None if it is not installed or cannot score this pair.

    Example:
        >>> import numpy as np
        >>> import torch_kudio as tk
        >>> clean, noise = np.random.default_rng(0).normal(size=(2, 24000))
        >>> pesq, stoi, sdr = tk.compat.eval_metrics(24000, clean, clean + 0.1 * noise)
        >>> pesq, round(stoi, 1), round(sdr)
        (None, 1.0, 20)
    """
    check_metrics_install()  # This logs a missing PESQ.
    pair = as_squeezed_pair(ref, deg)
    names = _runnable(("pesq", "stoi", "sdr"), int(rate))
    (scores,) = TolerantPairScores([pair], int(rate), names, pesq_mode, pesq_scale).results()
    values = {name: value for name, value in scores.items() if not math.isnan(value)}
    return values.get("pesq"), values.get("stoi"), values.get("sdr")


def check_metrics_install() -> tuple[bool, bool, bool]:
    """Tell which of PESQ, STOI and SDR can run. A missing `pesq` package is logged once.

    Returns:
        `(pesq, stoi, sdr)`. The last two are built in, and so always True.

    Example:
        >>> import torch_kudio as tk
        >>> has_pesq, has_stoi, has_sdr = tk.compat.check_metrics_install()
        >>> has_stoi, has_sdr
        (True, True)
    """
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
