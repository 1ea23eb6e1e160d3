"""From a batch of tensors to tasks for the pool, and from their answers back to `Scores`."""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from ..convention import WholePair
from ..errors import ItemWarning, warn
from ..formulas import Fields, Pending
from ..scores import Scores
from . import pool
from .worker import Scorer

Samples: TypeAlias = tuple[np.ndarray, np.ndarray]  # An estimate and its reference.

TIMEOUT_SECONDS = 600.0
_MOST_WARNINGS = 5  # A batch warns of so many different causes of failure.


def clips(pair: WholePair) -> Iterator[Samples | None]:
    """Each item's samples on the host, without padding, or None if they hold NaN or inf."""
    estimates = _rows(pair.estimate, pair.estimate_lengths)
    references = _rows(pair.reference, pair.reference_lengths)
    for estimate, reference in zip(estimates, references, strict=True):
        is_finite = np.isfinite(estimate).all() and np.isfinite(reference).all()
        yield (estimate, reference) if is_finite else None


def digest(*parts: object) -> bytes:
    """A name for some arrays and options, by their content."""
    content = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            content.update(repr((part.shape, part.dtype)).encode())
            content.update(np.ascontiguousarray(part).data)
        else:
            content.update(repr(part).encode())
    return content.digest()


class _Piece(NamedTuple):
    """A clip, or a part of a long one, that the pool scores."""

    length: int  # The samples of its reference.
    task: pool.Task


class PoolBatch:
    """A batch that the worker processes are scoring. They start when it is made.

    Args:
        name: The metric's name, for warnings.
        scorer: The function that scores one piece.
        items: For each item, its pieces, whose scores are averaged by duration. The item is skipped if none of them can
            be scored. In place of the pieces, a float is a score that is known already, and None marks a failed item.
        like: The pair whose shape, dtype and device the scores take.
        workers: How many processes may work on the batch. With 0, this one does.
        timeout: The seconds that one piece may take.
        keep: A function that gets the scores of all items once they have come, with None for a skipped item.
        scores_silence: Whether a silent reference is scored, as it is if the estimate stands in for a missing one.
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
        scores_silence: bool = False,
    ) -> None:
        self._name = name
        self._shape = like.shape
        self._dtype = like.dtype
        self._device = like.estimate.device
        self._keep = keep
        self._scores: Scores | None = None

        self._known_values = [item if isinstance(item, float) else math.nan for item in items]
        self._pieces_by_item: dict[int, list[_Piece]] = {}
        all_pieces = []
        for index, item in enumerate(items):
            if isinstance(item, Sequence):
                pieces = [
                    _Piece(len(r), pool.Task(e, r)) for e, r in item if (len(r) > 0 if scores_silence else r.any())
                ]
                self._pieces_by_item[index] = pieces
                all_pieces += pieces
        # The longest pieces go first, so that the workers finish together.
        all_pieces.sort(key=lambda piece: piece.length, reverse=True)
        self._tasks = [piece.task for piece in all_pieces]
        pool.submit(scorer, self._tasks, workers, timeout)

    def done(self) -> bool:
        """Whether `result` would return without waiting."""
        return all(task.finished.is_set() for task in reversed(self._tasks))

    def cancel(self) -> None:
        """Give up what has not finished, which then counts as failed."""
        for task in self._tasks:
            task.cancelled = True

    def result(self) -> Scores:
        """Wait for the scores, in the input's shape and on its device."""
        if self._scores is not None:
            return self._scores
        try:
            for task in reversed(self._tasks):
                task.finished.wait()
        except BaseException:
            self.cancel()
            raise

        values: list[float | None] = list(self._known_values)
        for index, pieces in self._pieces_by_item.items():
            values[index] = _mean_by_duration(pieces)
        if self._keep is not None:
            self._keep(values)
        numbers = [math.nan if value is None else value for value in values]
        skipped = [value is None for value in values]
        self._scores = Scores(
            torch.tensor(numbers, dtype=self._dtype, device=self._device),
            torch.tensor(skipped, dtype=torch.bool, device=self._device),
        ).shaped(self._shape, self._dtype)
        self._warn_of_failures()
        return self._scores

    def then(self, convert: Callable[[Scores], Fields]) -> Pending:
        """What a formula returns for outputs that `convert` makes of these scores, once they have come."""
        return Pending(self.done, self.cancel, lambda: convert(self.result()))

    def _warn_of_failures(self) -> None:
        items_by_cause: dict[str, list[int]] = {}
        for index, pieces in self._pieces_by_item.items():
            causes = {piece.task.failure for piece in pieces if piece.task.failure}
            for cause in causes:
                items_by_cause.setdefault(cause, []).append(index)
        for cause, items in list(items_by_cause.items())[:_MOST_WARNINGS]:
            warn(ItemWarning(f"{self._name} is NaN for {{}} because it failed: {cause}", items, self._shape))


def _rows(signal: Tensor, lengths: Tensor | None) -> Iterator[np.ndarray]:
    """The rows without their padding. They are copies, since the caller may reuse its tensor while they are queued."""
    rows = signal.detach().cpu().to(torch.promote_types(signal.dtype, torch.float32)).numpy()
    counts = [signal.shape[-1]] * len(rows) if lengths is None else lengths.clamp(min=0).tolist()
    return (row[:count].copy() for row, count in zip(rows, counts, strict=True))


def _mean_by_duration(pieces: Sequence[_Piece]) -> float | None:
    """An item's score from those of its pieces, or None if none of them has one."""
    scored = [(piece.length, piece.task.value) for piece in pieces if piece.task.value is not None]
    if not scored:
        return None
    if len(scored) == 1:  # Weighting a single score could change its last digit.
        return scored[0][1]
    return sum(length * value for length, value in scored) / sum(length for length, _ in scored)
