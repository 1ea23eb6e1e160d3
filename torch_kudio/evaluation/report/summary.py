"""Each system's summaries and paired differences, over the files that all systems share."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...measures import Output
from ..corpus.stems import left_out
from ..rows import LABEL, SOURCE, Row
from ..text import natural
from .statistics import Estimate, estimate, p_value

AVERAGE = "average"  # Stands among the sources.


class Cell(NamedTuple):
    """One system's result on one metric."""

    files: int
    mean: Estimate  # Or whatever else its summary is.
    difference: Estimate | None = None  # From the baseline, file by file. None for the baseline, or without one.
    p: float = math.nan
    improved: float = math.nan  # The share of files.


Block = dict[str, dict[str, Cell]]  # By system, then by column.


class Shown(NamedTuple):
    """A column of tables: one kind of one metric. Its output's label is the whole heading."""

    output: Output
    values: dict[str, np.ndarray]  # Of the output and its parts, as `(systems, sources, files)` with NaN for gaps.
    rows: list[Row]  # Those that hold a score of this kind.

    @property
    def scores(self) -> np.ndarray:
        """The output's own values."""
        return self.values[self.output.name]


class Summary:
    """The scores of a report as arrays."""

    def __init__(self, rows: Sequence[Row], outputs: Sequence[Output], baseline: str | None, per_source: bool) -> None:
        self.rows, self.baseline = rows, baseline
        keys = [(row["system"], row.get(SOURCE, "") if per_source else "", row["id"]) for row in rows]
        self.systems, sources, self.ids = ([*dict.fromkeys(key[axis] for key in keys)] for axis in range(3))
        self.sources, self.ids = sorted(sources, key=lambda source: left_out(source) is not None), sorted(self.ids)
        indexes = [
            {name: index for index, name in enumerate(names)} for names in (self.systems, self.sources, self.ids)
        ]
        self.places = tuple(np.array([index[key[axis]] for key in keys]) for axis, index in enumerate(indexes))
        self.per_source = per_source
        self.columns = {key: shown for output in outputs for key, shown in self._kinds(output).items()}
        headings = [shown.output.label for shown in self.columns.values()]
        for key, shown in self.columns.items():  # Two variants of a metric must not look alike.
            if headings.count(shown.output.label) > 1:
                self.columns[key] = shown._replace(output=replace(shown.output, label=f"{key}: {shown.output.label}"))

    def blocks(self, by: Sequence[str] = ()) -> dict[tuple[str, ...], Block]:
        """A block for each combination of values in the columns `by`, and within that for each source."""
        groups = [tuple(str(row.get(column, "")) for column in by) for row in self.rows]
        members = {
            group: np.zeros((len(self.systems), len(self.sources), len(self.ids)), bool) for group in set(groups)
        }
        for group, *place in zip(groups, *self.places, strict=True):
            members[group][tuple(place)] = True
        chosen = {(source,) if self.per_source else (): [index] for index, source in enumerate(self.sources)}
        if len(self.sources) > 1:  # A sum of stems, such as the accompaniment, counts only beside a single one.
            parts = [index for index, source in enumerate(self.sources) if left_out(source) is None]
            chosen[AVERAGE,] = parts if len(parts) > 1 else list(range(len(self.sources)))
        blocks: dict[tuple[str, ...], Block] = {}
        for group in sorted(members, key=lambda group: [natural(value) for value in group]):
            for source, indexes in chosen.items():
                cells = {key: self._cells(shown, members[group], indexes) for key, shown in self.columns.items()}
                blocks[(*group, *source)] = {
                    system: {key: own[index] for key, own in cells.items()} for index, system in enumerate(self.systems)
                }
        return blocks

    def _kinds(self, output: Output) -> dict[str, Shown]:
        """Scores of different kinds, such as wideband and raw PESQ, are never pooled. The first keeps the name."""
        labels = [row.get(output.name + LABEL, output.heading) if output.name in row else None for row in self.rows]
        methods = [row.get(f"{output.name}_method") for row in self.rows]
        if len(set(methods) - {None}) > 1:  # Another recogniser or normaliser makes another kind.
            labels = [label and f"{label} by {method}" for label, method in zip(labels, methods, strict=True)]
        kinds = [label for label in dict.fromkeys(labels) if label is not None]
        unscored = next((row[output.name + LABEL] for row in self.rows if output.name + LABEL in row), output.heading)
        shown: dict[str, Shown] = {}
        for kind in kinds or [unscored]:
            values = {}
            for name in (output.name, *output.parts):
                values[name] = np.full((len(self.systems), len(self.sources), len(self.ids)), math.nan)
                own = [
                    row.get(name, math.nan) if label == kind else math.nan
                    for row, label in zip(self.rows, labels, strict=True)
                ]
                values[name][self.places] = own
            if not output.absent_is_best:  # A system with no score at all takes no file from the others.
                absent = np.isnan(values[output.name])
                values[output.name][:, (absent & ~absent.all(-1, keepdims=True)).any(0)] = math.nan
            rows = [row for row, label in zip(self.rows, labels, strict=True) if label == kind]
            words = "".join(char if char.isalnum() else " " for char in kind.casefold()).split()
            key = "_".join([output.name, *(word for word in words if word != output.name)]) if shown else output.name
            shown[key] = Shown(replace(output, label=kind, unit=""), values, rows)
        return shown

    def _cells(self, shown: Shown, members: np.ndarray, sources: list[int]) -> list[Cell]:
        output, live = shown.output, (members & ~np.isnan(shown.scores))[:, sources]
        if not output.absent_is_best:  # An average over fewer stems would not compare.
            live &= (live.any(-1) == live.any((0, -1))).all(-1)[:, None, None]

        def picked(system: int, mask: np.ndarray) -> dict[str, np.ndarray]:
            kept = np.ix_(mask.any(1), mask.any(0))
            return {
                name: np.where(mask, values[system, sources], math.nan)[kept] for name, values in shown.values.items()
            }

        cells, base = [], self.systems.index(self.baseline) if self.baseline in self.systems else None
        for system, mask in enumerate(live):
            cell = Cell(int(mask.any(0).sum()), estimate(output, picked(system, mask)))
            if base not in (None, system):
                own, other = (picked(index, mask & live[base]) for index in (system, base))  # type: ignore[arg-type]
                cell = Cell(cell.files, cell.mean, *_compared(output, own, other))
            cells.append(cell)
        return cells


def _compared(
    output: Output, own: dict[str, np.ndarray], other: dict[str, np.ndarray]
) -> tuple[Estimate, float, float]:
    """The difference, its p-value and the share of files that improved. What is pooled is tested by its numerator."""
    tested = (*output.parts, output.name)[0]
    differences = own | {name: own[name] - other[name] for name in (output.name, tested)}
    if not own[tested].size or output.summary == "sum":
        return estimate(output, differences), math.nan, math.nan
    each = np.nanmean(differences[tested], 0)
    improved = math.nan if output.maximize is None else float((each > 0 if output.maximize else each < 0).mean())
    return estimate(output, differences), p_value(output, each), improved
