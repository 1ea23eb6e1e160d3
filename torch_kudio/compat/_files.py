"""Scores pairs of files in batches, reading ahead of the PESQ pool."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from ..errors import InputError, warn
from ..evaluation.audio import decoding
from ._jobs import TolerantPairScores
from ._signals import Pair, as_pair

T = TypeVar("T")

_BATCH_SAMPLES = 2**20  # Two batches are in flight, which keeps the pool busy and memory flat.


def score_files(
    pairs: Iterable[tuple[object, object]], names: Sequence[str], pesq_mode: str, pesq_scale: str
) -> Iterator[dict[str, float]]:
    """`{name: value}` for each `(reference, estimate)` pair of paths. A pair that cannot be used warns and is NaN."""
    results: dict[int, dict[str, float]] = {}
    queue: deque[tuple[list[int], TolerantPairScores]] = deque()
    waiting: dict[int, list[tuple[int, str, Pair]]] = {}

    def start(rate: int, leave: int) -> None:
        if rate in waiting:
            places, subjects, batch = zip(*waiting.pop(rate), strict=True)
            queue.append((list(places), TolerantPairScores(batch, rate, names, pesq_mode, pesq_scale, subjects)))
        while len(queue) > leave:
            done, job = queue.popleft()
            results.update(zip(done, job.results(), strict=True))

    for place, (reference, estimate) in enumerate(pairs):
        results[place] = dict.fromkeys(names, math.nan)
        try:
            pair, rate = _read_pair(str(reference), str(estimate))
        except (decoding.BadFile, InputError) as error:
            warn(f"{estimate} is not scored. {error}")
            continue
        sizes = [len(own.reference) for *_, own in waiting.get(rate, ())]
        if (len(sizes) + 1) * max(len(pair.reference), *sizes, 0) > _BATCH_SAMPLES:
            start(rate, 2)
        waiting.setdefault(rate, []).append((place, str(estimate), pair))
    for rate in [*waiting, 0]:
        start(rate, 2 if rate else 0)
    return iter(results.values())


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
    as_pair(ref, deg, (reference, estimate))  # For its checks alone: the samples keep the precision of their files.
    return Pair(deg, ref), rate


def _read(path: str) -> tuple[np.ndarray, int]:
    samples, rate, _ = decoding.read(path)
    return decoding.as_float(samples).mean(axis=0), rate
