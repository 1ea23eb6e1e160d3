"""From a batch of tensors to jobs for the pool, and from their answers back to `Scores`."""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from ..convention import WholePair
from ..errors import ItemWarning, warn
from ..formulas import Fields, Pending
from ..scores import Scores
from . import pool
from .worker import Scorer

Samples: TypeAlias = tuple[np.ndarray, np.ndarray]  # Of an estimate and its reference.

TIMEOUT_SECONDS = 600.0


def clips(pair: WholePair) -> Iterator[Samples | None]:
    """Each item's own samples on the host, or None if they hold NaN or inf."""
    estimates, references = _rows(pair.estimate, pair.estimate_lengths), _rows(pair.reference, pair.reference_lengths)
    for estimate, reference in zip(estimates, references, strict=True):
        yield (estimate, reference) if np.isfinite(estimate).all() and np.isfinite(reference).all() else None


def digest(*parts: object) -> bytes:
    """A name for some arrays and options, by their content."""
    content = hashlib.sha256()
    for part in parts:
        content.update(repr((part.shape, part.dtype) if isinstance(part, np.ndarray) else part).encode())
        content.update(np.ascontiguousarray(part).data if isinstance(part, np.ndarray) else b"")
    return content.digest()


class PoolBatch:
    """A batch in the pool.

    Each item is None if it has failed already, or else the pieces whose scores are averaged by duration. It is skipped
    if none of them can be scored. A float is a score that is known already, and `keep` gets those of all items.
    """

    def __init__(
        self,
        name: str,
        scorer: Scorer,
        items: Sequence[Sequence[Samples] | float | None],
        like: WholePair,
        workers: int,
        timeout: float = TIMEOUT_SECONDS,
        keep: Callable[[list[float | None]], None] | None = None,
    ) -> None:
        self._name, self._shape, self._dtype, self._device = name, like.shape, like.dtype, like.estimate.device
        self._known = [item if isinstance(item, float) else math.nan for item in items]
        self._items = [
            [(len(r), pool.Task(e, r)) for e, r in item if r.any()] if isinstance(item, Sequence) else None
            for item in items
        ]
        self._keep = keep
        # Longest first, so that the workers finish together.
        pieces = sorted((piece for item in self._items for piece in item or ()), key=lambda piece: -piece[0])
        self._jobs = [job for _, job in pieces]
        self._scores: Scores | None = None
        pool.submit(scorer, self._jobs, workers, timeout)

    def done(self) -> bool:
        """Whether `result` would return without waiting."""
        return all(job.finished.is_set() for job in reversed(self._jobs))

    def cancel(self) -> None:
        """Give up what has not finished, which then counts as failed."""
        for job in self._jobs:
            job.cancelled = True

    def result(self) -> Scores:
        """Wait for the scores, in the input's shape and on its device."""
        if self._scores is None:
            try:
                for job in reversed(self._jobs):
                    job.finished.wait()
            except BaseException:
                self.cancel()
                raise
            values = [x if item is None else _average(item) for x, item in zip(self._known, self._items, strict=True)]
            if self._keep is not None:
                self._keep(values)
            value = torch.tensor([math.nan if v is None else v for v in values], dtype=self._dtype, device=self._device)
            skipped = torch.tensor([v is None for v in values], dtype=torch.bool, device=self._device)
            self._scores = Scores(value, skipped).shaped(self._shape, self._dtype)
            self._warn_of_failures()
        return self._scores

    def then(self, convert: Callable[[Scores], Fields]) -> Pending:
        """What a formula returns for outputs that `convert` makes of these scores, once they have come."""
        return Pending(self.done, self.cancel, lambda: convert(self.result()))

    def _warn_of_failures(self) -> None:
        failures: dict[str, list[int]] = {}
        for index, item in enumerate(self._items):
            for failure in {job.failure for _, job in item or () if job.failure}:
                failures.setdefault(failure, []).append(index)
        for failure, indices in list(failures.items())[:5]:
            warn(ItemWarning(f"{self._name} is NaN for {{}} because it failed: {failure}", indices, self._shape))


def _rows(signal: Tensor, lengths: Tensor | None) -> Iterator[np.ndarray]:
    """Copies, since the caller may reuse its tensor while they wait in the queue."""
    rows = signal.detach().cpu().to(torch.promote_types(signal.dtype, torch.float32)).numpy()
    counts = [signal.shape[-1]] * len(rows) if lengths is None else lengths.clamp(min=0).tolist()
    return (row[:count].copy() for row, count in zip(rows, counts, strict=True))


def _average(pieces: Sequence[tuple[int, pool.Task]]) -> float | None:
    scored = [(samples, job.value) for samples, job in pieces if job.value is not None]
    if len(scored) < 2:
        return scored[0][1] if scored else None
    return sum(samples * value for samples, value in scored) / sum(samples for samples, _ in scored)
