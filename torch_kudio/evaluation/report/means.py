"""Means, their intervals and paired differences, over the files that all systems share."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from ..settings import Row
from ..text import natural


class Mean(NamedTuple):
    """A mean with its 95% interval (Student's t). NaN where there are too few files."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan


class Cell(NamedTuple):
    """One system's result on one metric."""

    files: int
    mean: Mean
    difference: Mean | None  # From the baseline, file by file. None for the baseline, and when there is none.


Block = dict[str, dict[str, Cell]]  # By system, then by metric.


def shared_scores(rows: Sequence[Row], metric: str) -> dict[str, dict[str, float]]:
    """Each system's scores by id, on the files that all have. A system with none takes no file from the others."""
    scores: dict[str, dict[str, float]] = {row["system"]: {} for row in rows}
    for row in rows:
        if metric in row:
            scores[row["system"]][row["id"]] = row[metric]
    present = [set(own) for own in scores.values() if own]
    shared = set.intersection(*present) if present else set()
    return {system: {name: own[name] for name in own if name in shared} for system, own in scores.items()}


def summarise(
    rows: Sequence[Row], metrics: Sequence[str], baseline: str | None, by: Sequence[str] = ()
) -> dict[tuple[str, ...], Block]:
    """A block for each combination of values in the columns `by`; with no columns, the one block `()`."""
    systems = list(dict.fromkeys(row["system"] for row in rows))
    members: dict[tuple[str, ...], set[str]] = {}
    for row in rows:
        members.setdefault(tuple(row.get(column, "") for column in by), set()).add(row["id"])
    groups = sorted(members, key=lambda group: [natural(value) for value in group])
    blocks: dict[tuple[str, ...], Block] = {group: {system: {} for system in systems} for group in groups}

    for metric in metrics:
        scores = shared_scores(rows, metric)
        for group, block in blocks.items():
            ids = sorted(members[group])
            values = {system: np.array([own[name] for name in ids if name in own]) for system, own in scores.items()}
            for system, own_values in values.items():
                difference = None
                if baseline is not None and system != baseline:
                    both = len(own_values) and len(values[baseline])
                    difference = _mean(own_values - values[baseline]) if both else Mean()
                block[system][metric] = Cell(len(own_values), _mean(own_values), difference)
    return blocks


def _mean(values: np.ndarray) -> Mean:
    count = len(values)
    if count < 2:
        return Mean(*values.tolist())
    mean = float(values.mean())
    half = float(stdtrit(count - 1, 0.975) * values.std(ddof=1) / math.sqrt(count))
    return Mean(mean, mean - half, mean + half)
