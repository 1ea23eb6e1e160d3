"""Scores pairs of files in order, reading ahead of the PESQ pool."""

import math
import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from ..errors import InputError, warn
from ..evaluation.run import audio
from ._jobs import TolerantJob
from ._signals import Pair, as_pair

T = TypeVar("T")

# Enough pairs in flight to keep the pool busy, and few enough that memory does not grow with the list.
_IN_FLIGHT = 2 * (os.cpu_count() or 1)


def score_files(
    pairs: Iterable[tuple[object, object]], names: Sequence[str], pesq_mode: str, pesq_scale: str
) -> Iterator[dict[str, float]]:
    """`{name: value}` for each `(reference, estimate)` pair of paths. A pair that cannot be used warns and is NaN."""
    queue: deque[TolerantJob | None] = deque()

    def oldest() -> dict[str, float]:
        job = queue.popleft()
        return dict.fromkeys(names, math.nan) if job is None else job.result()

    for reference, estimate in pairs:
        try:
            pair, rate = _read_pair(str(reference), str(estimate))
        except (audio.BadFile, InputError) as error:
            warn(f"{estimate} is not scored. {error}")
            queue.append(None)
        else:
            queue.append(TolerantJob(pair, rate, names, pesq_mode, pesq_scale, subject=str(estimate)))
        if len(queue) > _IN_FLIGHT:
            yield oldest()
    while queue:
        yield oldest()


def progress(items: Iterable[T], label: object) -> Iterable[T]:
    """The items, with a progress bar while stderr is a terminal."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import track

    console = Console(stderr=True)
    return track(list(items), escape(str(label)), console=console) if console.is_terminal else items


def _read_pair(reference: str, estimate: str) -> tuple[Pair, int]:
    (ref, rate), (deg, estimate_rate) = _read(reference), _read(estimate)
    if estimate_rate != rate:
        raise InputError(f"Its rate is {estimate_rate} Hz, and that of {reference} is {rate} Hz. Resample one of them.")
    return as_pair(ref, deg, (reference, estimate)), rate


def _read(path: str) -> tuple[np.ndarray, int]:
    samples, rate, _ = audio.read(path)
    return audio.as_float(samples).mean(axis=0), rate
