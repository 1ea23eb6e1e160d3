"""pystoi, mir_eval and any other NumPy scorer as batched metrics."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable
from typing import Any

from torch import Tensor

from ..catalog.roles import roles_of
from ..catalog.signatures import name_of
from ..convention import (
    Lengths,
    PairLengths,
    Signal,
    WholePair,
    as_cut_pair,
    as_sample_rate,
    as_whole_pair,
    is_length_pair,
)
from ..errors import DependencyError, InputError, require, warn
from ..formulas import Pending, metric
from ..measures import MAIN
from . import worker
from .dispatch import TIMEOUT_SECONDS, PoolBatch, clips
from .pool import worker_count


@metric
def stoi(
    estimate: Signal, reference: Signal, sample_rate: int, *, lengths: Lengths = None, workers: int | None = None
) -> Pending:
    """STOI (Taal et al. 2011), computed by pystoi in worker processes.

    `torch_kudio.stoi` gives the same number faster, and with a gradient.

    Args:
        estimate: The signal to score, as `(..., time)`.
        reference: The clean signal, as `(..., time)`.
        sample_rate: In Hz.
        lengths: For a padded batch, each item's length in samples, such as `(batch,)` integers.
        workers: How many processes to use. The default is one for each core, divided among the ranks of a
            distributed run. With 0, the calling process does the work.

    Returns:
        The score as `(...)`. It is 0 for an all-zero estimate, and NaN if the reference has less than about 0.4 s of
        speech.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=1, seconds=2, snr_db=10)
        >>> print(f"{tk.callbacks.stoi(noisy, clean, 16000, workers=0).item():.2f}")
        0.96
    """
    require("pystoi", "callbacks.stoi")
    scorer = functools.partial(worker.stoi, sample_rate=as_sample_rate(sample_rate), extended=False)
    return _submit("STOI", scorer, as_cut_pair(estimate, reference, lengths), workers)


@metric
def estoi(
    estimate: Signal, reference: Signal, sample_rate: int, *, lengths: Lengths = None, workers: int | None = None
) -> Pending:
    """ESTOI (Jensen and Taal 2016), computed by pystoi in worker processes. The noise that pystoi adds is seeded.

    `torch_kudio.estoi` gives the same number faster, and with a gradient.

    Args:
        estimate: The signal to score, as `(..., time)`.
        reference: The clean signal, as `(..., time)`.
        sample_rate: In Hz.
        lengths: For a padded batch, each item's length in samples, such as `(batch,)` integers.
        workers: How many processes to use. The default is one for each core, divided among the ranks of a
            distributed run. With 0, the calling process does the work.

    Returns:
        The score as `(...)`. It is 0 for an all-zero estimate, and NaN if the reference has less than about 0.4 s of
        speech.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=1, seconds=2, snr_db=10)
        >>> print(f"{tk.callbacks.estoi(noisy, clean, 16000, workers=0).item():.2f}")
        0.85
    """
    require("pystoi", "callbacks.estoi")
    scorer = functools.partial(worker.stoi, sample_rate=as_sample_rate(sample_rate), extended=True)
    return _submit("ESTOI", scorer, as_cut_pair(estimate, reference, lengths), workers)


@metric
def sdr(estimate: Signal, reference: Signal, *, lengths: Lengths = None, workers: int | None = None) -> Pending:
    """BSS-eval's SDR in dB (Vincent et al. 2006), computed by mir_eval in worker processes.

    `torch_kudio.sdr` computes the same metric faster, and with a gradient.

    Args:
        estimate: The signal to score, as `(..., time)`.
        reference: The clean signal, as `(..., time)`.
        lengths: For a padded batch, each item's length in samples, such as `(batch,)` integers.
        workers: How many processes to use. The default is one for each core, divided among the ranks of a
            distributed run. With 0, the calling process does the work.

    Returns:
        The SDR as `(...)`, from -120 dB for an all-zero estimate up to 120 dB. An item whose reference is silent gets
        NaN.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=2, seconds=1, snr_db=10)
        >>> tk.callbacks.sdr(noisy, clean, workers=0).round()
        tensor([10., 10.])
    """
    install = "'mir_eval<0.9'"
    separation = require("mir_eval.separation", "callbacks.sdr", install)
    if not hasattr(separation, "bss_eval_sources"):
        raise DependencyError(f"This mir_eval has no bss_eval_sources. Use torch_kudio.sdr, or: pip install {install}")
    return _submit("SDR", worker.sdr, as_cut_pair(estimate, reference, lengths), workers)


def wrap(
    fn: Callable[..., float],
    *,
    muted: float | None = None,
    workers: int | None = None,
    timeout: float = TIMEOUT_SECONDS,
) -> Callable[..., Tensor]:
    """Make a batched metric from a function that scores one clip in NumPy. It runs in worker processes.

    If the function raises, returns NaN, crashes or hangs, that item alone is NaN, with a warning. With `workers=0`
    nothing guards against a crash or a hang.

    Args:
        fn: `fn(estimate, reference) -> float`. It may leave out the reference, and take the sample rate. Its parameters
            go by their names, as those of any metric of your own do. It gets `(time,)` float64 arrays, finite and
            without padding, and never a silent reference. Lambdas, closures and functions from a notebook work.
        muted: The score of an all-zero estimate, if `fn` should not be asked.
        workers: How many processes to use. The default is one for each core, divided among the ranks of a
            distributed run. With 0, the calling process does the work.
        timeout: The seconds that one item may take before its worker counts as hung.

    Returns:
        A function `(estimate, reference, sample_rate=None, *, lengths=None, workers=...)`, without `reference` if `fn`
        takes none. It takes `(..., time)` signals and returns `(...)`, without a gradient. An item whose reference is
        silent gets NaN. The signals are cut to one length, unless `lengths` is `(estimate_lengths, reference_lengths)`.

    Example:
        >>> import torch
        >>> import torch_kudio as tk
        >>> peak_error = tk.callbacks.wrap(lambda estimate, reference: abs(estimate - reference).max(), workers=0)
        >>> peak_error(torch.tensor([[1.0, 0.5], [1.0, 9.0]]), torch.ones(2, 2), lengths=[2, 1])
        tensor([0.5000, 0.0000])
    """
    if not callable(fn):
        raise InputError(f"wrap needs a function fn(estimate, reference) -> float, not {type(fn).__name__}.")
    if muted is not None and (not isinstance(muted, numbers.Real) or math.isnan(muted)):
        raise InputError(f"muted must be None or the number that a muted estimate scores, not {muted!r}.")
    if not isinstance(timeout, numbers.Real) or not timeout > 0:
        raise InputError(f"timeout must be a positive number of seconds, not {timeout!r}.")
    worker_count(workers)  # This only checks the option.
    name = name_of(fn)
    roles = roles_of(fn, needs_reference=True)
    if roles.doubt:
        warn(roles.doubt)

    def submit(pair: WholePair, sample_rate: int | None, workers: int | None) -> Pending:
        roles.check_rate(sample_rate)
        rate = None if sample_rate is None else as_sample_rate(sample_rate)
        scorer = functools.partial(worker.custom, fn=fn, roles=roles, sample_rate=rate, muted=muted)
        return _submit(name, scorer, pair, workers, timeout, scores_silence=not roles.takes_reference)

    def with_reference(
        estimate: Signal,
        reference: Signal,
        sample_rate: int | None = None,
        *,
        lengths: PairLengths = None,
        workers: int | None = workers,
    ) -> Pending:
        pair = as_whole_pair(estimate, reference, lengths) if isinstance(lengths, tuple) else None
        if pair is None or not is_length_pair(lengths, pair.shape):
            pair = as_cut_pair(estimate, reference, lengths)
        return submit(pair, sample_rate, workers)

    def without_reference(
        estimate: Signal, sample_rate: int | None = None, *, lengths: Lengths = None, workers: int | None = workers
    ) -> Pending:
        return submit(as_cut_pair(estimate, estimate, lengths), sample_rate, workers)

    wrapped: Callable[..., Pending] = with_reference if roles.takes_reference else without_reference
    wrapped.__name__ = name
    wrapped.__doc__ = fn.__doc__
    return metric(wrapped)


def _submit(
    name: str,
    scorer: worker.Scorer,
    pair: WholePair,
    workers: int | None,
    timeout: float = TIMEOUT_SECONDS,
    scores_silence: bool = False,
) -> Pending:
    """Hand each item whole to the pool."""
    workers = worker_count(workers)
    items = [None if clip is None else [clip] for clip in clips(pair)]
    in_pool = PoolBatch(name, scorer, items, pair, workers, timeout, scores_silence=scores_silence)
    return in_pool.then(lambda scores: {MAIN: scores})


def _run(name: str, scorer: Any, estimate: Signal, reference: Signal, lengths: Lengths, *options: Any) -> Pending:
    """A result of `wrap` that cloudpickle has stored under release 0.2 calls this."""
    scorer = functools.partial(scorer, roles=roles_of(scorer.keywords["fn"], needs_reference=True), sample_rate=None)
    return _submit(name, scorer, as_cut_pair(estimate, reference, lengths), *options)
