"""The code that runs inside a worker process. Nothing here may import torch.

A scorer takes one finite `(estimate, reference)` whose reference is not silent. It returns the score, or None if the
reference cannot be scored.
"""

import math
import os
import pickle
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ..catalog.roles import Roles

Scorer: TypeAlias = Callable[[np.ndarray, np.ndarray], float | None]

MUTED_PESQ = 1.0  # The score of an estimate in which PESQ finds nothing of the reference's speech.
SDR_LIMIT = 120.0

_scorer: Scorer


def start(parent: int) -> None:
    """Prepare a new worker, so that it leaves Ctrl-C to its parent and exits if the parent is killed."""

    def exit_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    from joblib.externals.loky import process_executor

    # Where psutil is installed, loky takes a scorer's imports for a leak, and replaces its process after each item.
    vars(process_executor)["_MAX_MEMORY_LEAK_SIZE"] = math.inf
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=exit_with_parent, daemon=True).start()


def call(pid: int, function: Callable[..., Any], *arguments: Any) -> Any:
    """Run a function in the worker with this `pid`.

    If loky has replaced that worker, the new one exits instead: it has no scorer, and the parent could not kill it.
    """
    if os.getpid() != pid:
        os._exit(1)
    return function(*arguments)


def load(pickled: bytes, path: list[str], folder: str) -> None:
    """Unpickle the scorer for the items that follow, so that its imports and its state are loaded only once."""
    global _scorer
    sys.path[:] = path  # The parent may have changed these since this process started.
    os.chdir(folder)
    _scorer = pickle.loads(pickled)


def run(estimate: np.ndarray, reference: np.ndarray) -> float | None:
    """Score one item with the loaded scorer."""
    return _scorer(estimate, reference)


def pesq(estimate: np.ndarray, reference: np.ndarray, *, sample_rate: int, mode: str) -> float | None:
    """The pesq package's MOS-LQO. The pair must fit the package's fixed tables, which `long_clips` ensures."""
    import pesq as package

    def measure(degraded: np.ndarray) -> float:
        return package.pesq(sample_rate, reference, degraded, mode, on_error=package.PesqError.RETURN_VALUES)

    shortest = sample_rate / 4  # The package needs a quarter of a second.
    if len(reference) < shortest:
        return None
    no_speech = package.PesqError.NO_UTTERANCES_DETECTED
    if len(estimate) >= shortest and estimate.any():
        value = measure(_near_level_of(reference, estimate))
        if value > 0:
            return value
        if value < 0 and value != no_speech:
            raise RuntimeError(f"the pesq package returned error code {value}")
    # The package also reports no speech if the estimate misses all of it. That must count as a bad score, so an item is
    # skipped only if the reference has no speech when it is measured against itself.
    return None if measure(reference) == no_speech else MUTED_PESQ


def stoi(estimate: np.ndarray, reference: np.ndarray, *, sample_rate: int, extended: bool) -> float | None:
    """pystoi's score, made repeatable by a fixed seed. Too little speech gives None, not pystoi's stand-in value."""
    import pystoi

    if len(reference) < 0.4 * sample_rate:  # That is under 31 frames, on which pystoi may raise.
        return None
    state = np.random.get_state()
    np.random.seed(0)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Not enough STFT frames")
            value = pystoi.stoi(reference.astype(float), estimate.astype(float), sample_rate, extended)
    except RuntimeWarning:
        return None
    finally:
        np.random.set_state(state)
    return float(value) if estimate.any() else 0.0


def sdr(estimate: np.ndarray, reference: np.ndarray) -> float:
    """mir_eval's SDR of one source, clipped to `SDR_LIMIT` dB on either side of zero."""
    from mir_eval.separation import bss_eval_sources

    if not estimate.any():
        return -SDR_LIMIT
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        value = bss_eval_sources(reference.astype(float), estimate.astype(float), compute_permutation=False)[0]
    return float(value.clip(-SDR_LIMIT, SDR_LIMIT)[0])


def custom(
    estimate: np.ndarray,
    reference: np.ndarray,
    *,
    fn: Callable[..., float],
    roles: Roles,
    sample_rate: int | None,
    muted: float | None,
) -> float:
    """Call a user's scorer on float64 copies of the signals. If `muted` is given, a silent estimate scores that."""
    if muted is not None and not estimate.any():
        return float(muted)
    values = {"estimate": estimate.astype(float), "reference": reference.astype(float), "sample_rate": sample_rate}
    arguments, keywords = roles.arguments(values | {"lengths": len(estimate)})
    value = float(fn(*arguments, **keywords))
    if math.isnan(value):
        raise ValueError("the scorer returned NaN")
    return value


def _near_level_of(reference: np.ndarray, estimate: np.ndarray) -> np.ndarray:
    """The estimate, scaled by a power of two if its level is very far from the reference's.

    PESQ ignores level, but it squares both signals in float32 on one scale, where the fainter one may underflow.
    """
    _, reference_exponent = math.frexp(np.abs(reference).max())
    _, estimate_exponent = math.frexp(np.abs(estimate).max())
    gap = reference_exponent - estimate_exponent
    if abs(gap) < 24:
        return estimate
    return np.ldexp(estimate.astype(float), gap)
