"""Scores pairs of files in batches, reading ahead of the PESQ pool."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from ..errors import InputError, warn
from ..evaluation.audio import decoding
from ._jobs import TolerantPairScores
from ._signals import Pair, as_pair

T = TypeVar("T")

_BATCH_SAMPLES = 2**20  # A batch holds at most so many samples with its padding, unless it is a single pair.
_BATCHES_IN_FLIGHT = 2  # This keeps the pool busy and memory flat.


class _LoadedPair(NamedTuple):
    """A pair of files that has been read, and waits for its batch to fill."""

    position: int  # Its index among all pairs.
    estimate_path: str
    signals: Pair


def score_files(
    pairs: Iterable[tuple[object, object]], names: Sequence[str], pesq_mode: str, pesq_scale: str
) -> Iterator[dict[str, float]]:
    """`{name: value}` for each `(reference, estimate)` pair of paths. A pair that cannot be used warns and is NaN."""
    results: list[dict[str, float]] = []
    waiting_by_rate: dict[int, list[_LoadedPair]] = {}
    in_flight: deque[tuple[list[int], TolerantPairScores]] = deque()

    def finish_oldest_batch() -> None:
        positions, job = in_flight.popleft()
        for position, scores in zip(positions, job.results(), strict=True):
            results[position] = scores

    def start_batch(rate: int) -> None:
        batch = waiting_by_rate.pop(rate)
        signals = [loaded.signals for loaded in batch]
        paths = [loaded.estimate_path for loaded in batch]
        positions = [loaded.position for loaded in batch]
        in_flight.append((positions, TolerantPairScores(signals, rate, names, pesq_mode, pesq_scale, subjects=paths)))
        if len(in_flight) > _BATCHES_IN_FLIGHT:
            finish_oldest_batch()

    for position, (reference, estimate) in enumerate(pairs):
        results.append(dict.fromkeys(names, math.nan))
        try:
            signals, rate = _read_pair(str(reference), str(estimate))
        except (decoding.BadFile, InputError) as error:
            warn(f"{estimate} is not scored. {error}")
            continue
        loaded = _LoadedPair(position, str(estimate), signals)
        if rate in waiting_by_rate and _padded_samples([*waiting_by_rate[rate], loaded]) > _BATCH_SAMPLES:
            start_batch(rate)
        waiting_by_rate.setdefault(rate, []).append(loaded)

    for rate in list(waiting_by_rate):
        start_batch(rate)
    while in_flight:
        finish_oldest_batch()
    return iter(results)


def progress(items: Iterable[T], label: object) -> Iterable[T]:
    """The items, with a progress bar while stderr is a terminal."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import track

    console = Console(stderr=True)
    if not console.is_terminal:
        return items
    return track(list(items), escape(str(label)), console=console)


def _padded_samples(batch: Sequence[_LoadedPair]) -> int:
    """How many samples a batch's references hold once they are padded to the longest."""
    return len(batch) * max(len(loaded.signals.reference) for loaded in batch)


def _read_pair(reference: str, estimate: str) -> tuple[Pair, int]:
    """The signals of two files, and the sample rate that they must share."""
    ref, rate = _read(reference)
    deg, estimate_rate = _read(estimate)
    if estimate_rate != rate:
        raise InputError(f"Its rate is {estimate_rate} Hz, and that of {reference} is {rate} Hz. Resample one of them.")
    as_pair(ref, deg, (reference, estimate))  # This only checks them, so they keep the precision of their files.
    return Pair(estimate=deg, reference=ref), rate


def _read(path: str) -> tuple[np.ndarray, int]:
    """A file's mean over its channels, and its sample rate."""
    samples, rate, _ = decoding.read(path)
    return decoding.as_float(samples).mean(axis=0), rate
