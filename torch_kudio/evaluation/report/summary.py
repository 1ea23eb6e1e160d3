"""Each system's summaries and its paired differences from the baseline, over the files that all systems share."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from ...measures import Output
from ..corpus.breakdowns import Breakdown
from ..corpus.stems import left_out, mixture_for
from ..rows import Row, output_in
from .comparing import key_of_kind, obstacle, rows_by_kind
from .groups import Group, groups_of
from .statistics import Interval, p_value, summarise

AVERAGE = "average"  # In tables, it stands among the sources.


class SystemScore(NamedTuple):
    """One system's result in one column of a table."""

    files: int
    summary: Interval
    difference: Interval | None = None  # From the baseline, file by file. None for the baseline, or if there is none.
    p: float = math.nan
    improved: float = math.nan  # The share of files that are better than the baseline's.


Block: TypeAlias = dict[str, dict[str, SystemScore]]  # The results of some files: by system, then by table column.


class TableColumn(NamedTuple):
    """The scores of one metric that are of one kind, such as "PESQ (wb, LQO)". `comparing.py` defines the kinds."""

    output: Output  # Its label is the whole heading, with the unit.
    values: dict[str, np.ndarray]  # Of the output and its parts, as `(systems, sources, files)` with NaN for gaps.
    rows: list[Row]  # Those that hold a score of this kind.
    differences: dict[Row, float]  # From the baseline, for each row that can be compared with it.
    obstacles: dict[Row, str]  # Why a row cannot, though the baseline has a score for its file.
    is_compared: np.ndarray  # Where in `values` the rows with a difference are.

    @property
    def scores(self) -> np.ndarray:
        """The values of the output itself."""
        return self.values[self.output.name]


class Distribution(NamedTuple):
    """The scores behind one column of the summary, on the scale on which they are shown."""

    metric: str  # The key of its `TableColumn`.
    output: Output
    test_set: str
    source: str
    scores: np.ndarray  # (systems, files), with NaN for gaps.

    @property
    def condition(self) -> str:
        """The test set and the source, as far as there are any."""
        return f"{self.test_set} {self.source}".strip()


class ScoreArrays:
    """A report's scores as arrays of `(systems, sources, files)`. Without rows per source, the one source is ""."""

    def __init__(self, rows: Sequence[Row], metrics: Sequence[str], baseline: str | None) -> None:
        self.rows = rows
        self.baseline = baseline
        self.per_source = any(row.source is not None for row in rows)
        self.systems = list(dict.fromkeys(row.system for row in rows))
        self.ids = sorted({row.id for row in rows})
        self.sources = sorted(dict.fromkeys(row.source or "" for row in rows), key=_is_sum_of_stems)  # Those go last.

        self._test_set_of = {row.id: row.test_set for row in rows}
        self._sources_by_test_set: dict[str, set[str]] = {}
        for row in rows:
            self._sources_by_test_set.setdefault(row.test_set, set()).add(row.source or "")
        self.test_sets = {  # Which files each one has. Results without named test sets have one, named "".
            name: np.array([self._test_set_of[file] == name for file in self.ids]) for name in self._sources_by_test_set
        }

        self._shape = (len(self.systems), len(self.sources), len(self.ids))
        self._places = (  # Where each row is in the arrays.
            _indices([row.system for row in rows], self.systems),
            _indices([row.source or "" for row in rows], self.sources),
            _indices([row.id for row in rows], self.ids),
        )

        self.has_test_sets = any(self.test_sets)
        self.baseline_of = self._baselines()

        self.columns: dict[str, TableColumn] = {}
        for name in metrics:
            self.columns |= self._columns_of(output_in(rows, name))
        headings = [column.output.label for column in self.columns.values()]
        for key, column in self.columns.items():
            if headings.count(column.output.label) > 1:  # Two variants of a metric must not look alike.
                self.columns[key] = column._replace(
                    output=replace(column.output, label=f"{key}: {column.output.label}")
                )

    def blocks(self, by: Sequence[Breakdown] = ()) -> dict[tuple[str, ...], Block]:
        """A block for each combination of the groups of `by` and, with rows per source, for each source.

        A block's key holds the names of those groups, followed by the source.
        """
        members_of_groups: dict[tuple[Group, ...], np.ndarray] = {}
        groups = [groups_of(self.rows, breakdown) for breakdown in by]
        for index, (system, source, file) in enumerate(zip(*self._places, strict=True)):
            group = tuple(of_rows[index] for of_rows in groups)
            if group not in members_of_groups:
                members_of_groups[group] = np.zeros(self._shape, bool)
            members_of_groups[group][system, source, file] = True

        blocks: dict[tuple[str, ...], Block] = {}
        for group in sorted(members_of_groups):
            names = tuple(part.name for part in group)
            for source, indices in self._source_selections(members_of_groups[group]).items():
                block: Block = {system: {} for system in self.systems}
                for key, column in self.columns.items():
                    results = self._results(column, members_of_groups[group], indices)
                    for system, result in zip(self.systems, results, strict=True):
                        block[system][key] = result
                blocks[(*names, source) if self.per_source else names] = block
        return blocks

    def distributions(self) -> list[Distribution]:
        """What the panels of a plot show: one for each metric, test set and source."""
        distributions = []
        for key, column in self.columns.items():
            if not column.output.is_score:
                continue
            for test_set, files in self.test_sets.items():
                for index, source in enumerate(self.sources):
                    scores = column.scores[:, index, files] * column.output.scale
                    distributions.append(Distribution(key, column.output, test_set, source, scores))
        return distributions

    def _baselines(self) -> dict[str, str]:
        """The baseline of each system that is compared with one. A mixture may be there once for each set of stems."""
        if self.baseline is None or self.baseline not in self.systems:
            return {}
        sources: dict[str, set[str]] = {system: set() for system in self.systems}
        for row in self.rows:
            sources[row.system].add(row.source or "")
        baselines = {}
        for system in self.systems:
            mixture = mixture_for(self.baseline, sources[system])
            if system not in (self.baseline, mixture):
                baselines[system] = mixture if mixture in sources else self.baseline
        return baselines

    def _source_selections(self, members: np.ndarray) -> dict[str, list[int]]:
        """The sources behind each source's block, by their indices: each one alone, and then their average.

        The average is over the sources of the test set from which the `members` are.
        """
        selections = {source: [index] for index, source in enumerate(self.sources)}
        if len(self.sources) > 1:
            first_file = self.ids[members.any((0, 1)).argmax()]  # All members are of one test set.
            own_sources = self._sources_by_test_set[self._test_set_of[first_file]]
            own = [index for index, source in enumerate(self.sources) if source in own_sources]
            single_stems = [index for index in own if not _is_sum_of_stems(self.sources[index])]
            # The accompaniment counts in the average of two stems, and not in that of four.
            name = AVERAGE
            while name in selections:  # A stem may have this name.
                name += " of all"
            selections[name] = single_stems if len(single_stems) > 1 else own
        return selections

    def _columns_of(self, output: Output) -> dict[str, TableColumn]:
        """A column for each kind of a metric's scores. The first kind has the metric's name as its key."""
        columns: dict[str, TableColumn] = {}
        for heading, rows in (rows_by_kind(self.rows, output.name) or {output.heading: []}).items():
            values = {}
            for name in (output.name, *output.parts):
                values[name] = self._as_array({row: row.scores[name] for row in rows if name in row.scores})
            if not output.absent_is_best:
                self._drop_files_that_a_system_lacks(values[output.name])
            key = key_of_kind(output.name, heading) if columns else output.name
            while key in columns:  # Options such as -60 and 60 differ only in what a key leaves out.
                key += "_"
            differences, obstacles = self._compared_rows(output, rows)
            is_compared = ~np.isnan(self._as_array(differences))
            headed = replace(output, label=heading, unit="")
            columns[key] = TableColumn(headed, values, rows, differences, obstacles, is_compared)
        return columns

    def _drop_files_that_a_system_lacks(self, scores: np.ndarray) -> None:
        """Set a file's scores to NaN for all systems if one lacks it, so that none gains by failing on hard files.

        A system that has no score at all in a test set takes none of its files from the others.
        """
        for in_test_set in self.test_sets.values():
            absent = np.isnan(scores)
            has_some_score = (~absent & in_test_set).any(-1, keepdims=True)
            scores[:, (absent & has_some_score & in_test_set).any(0)] = math.nan

    def _compared_rows(self, output: Output, rows: list[Row]) -> tuple[dict[Row, float], dict[Row, str]]:
        """The `differences` and the `obstacles` of the rows of one kind."""
        by_place = {(row.system, row.id, row.source): row for row in rows}
        differences = {}
        obstacles = {}
        for row in rows:
            if row.system not in self.baseline_of:
                continue
            baseline = by_place.get((self.baseline_of[row.system], row.id, row.source))
            if baseline is None:
                continue
            reason = obstacle(output, row, baseline)
            if reason:
                obstacles[row] = reason
            else:
                differences[row] = row.scores[output.name] - baseline.scores[output.name]
        return differences, obstacles

    def _as_array(self, values: Mapping[Row, float]) -> np.ndarray:
        array = np.full(self._shape, math.nan)
        array[self._places] = [values.get(row, math.nan) for row in self.rows]
        return array

    def _results(self, column: TableColumn, members: np.ndarray, sources: list[int]) -> list[SystemScore]:
        """Each system's result over some files, which `members` marks, and some sources."""
        output = column.output
        counted = (members & ~np.isnan(column.scores))[:, sources]
        if not output.absent_is_best:  # An average over fewer stems would not compare, so such a system gets none.
            system_has_source = counted.any(axis=2)  # (systems, sources)
            some_system_has_source = system_has_source.any(axis=0)
            has_all_sources = (system_has_source == some_system_has_source).all(axis=1)
            counted &= has_all_sources[:, None, None]
        # A system that gives only one of the averaged stems has no average, even if the others have no scores.
        stems_given = members[:, sources].any(axis=2).sum(axis=1)
        if stems_given.max() > 1:
            counted[stems_given == 1] = False

        def values_of(system: int, mask: np.ndarray) -> dict[str, np.ndarray]:
            """One system's values under a `(sources, files)` mask, less the sources and files that it leaves empty."""
            not_empty = np.ix_(mask.any(1), mask.any(0))
            masked = {name: np.where(mask, array[system, sources], math.nan) for name, array in column.values.items()}
            return {name: array[not_empty] for name, array in masked.items()}

        results = []
        for system, mask in enumerate(counted):
            files = int(mask.any(0).sum())
            summary = summarise(output, values_of(system, mask))
            if self.systems[system] not in self.baseline_of:
                results.append(SystemScore(files, summary))
                continue
            baseline = self.systems.index(self.baseline_of[self.systems[system]])
            paired = mask & counted[baseline] & column.is_compared[system, sources]
            difference, p, improved = _compared(output, values_of(system, paired), values_of(baseline, paired))
            results.append(SystemScore(files, summary, difference, p, improved))
        return results


def _compared(
    output: Output, system: Mapping[str, np.ndarray], baseline: Mapping[str, np.ndarray]
) -> tuple[Interval, float, float]:
    """The paired difference, its p-value and the share of files that have improved.

    A pooled rate is tested by its numerator, which for WER is each file's count of errors.
    """
    tested = output.parts[0] if output.parts else output.name
    differences = dict(system)  # A pooled rate keeps its denominator.
    for name in (output.name, tested):
        differences[name] = system[name] - baseline[name]
    difference = summarise(output, differences)
    if differences[tested].size == 0 or output.summary == "sum":
        return difference, math.nan, math.nan

    of_each_file = np.nanmean(differences[tested], 0)
    improved = math.nan
    if output.maximize is not None:
        is_better = of_each_file > 0 if output.maximize else of_each_file < 0
        improved = float(is_better.mean())
    return difference, p_value(output, of_each_file), improved


def _is_sum_of_stems(source: str) -> bool:
    """Whether it is all stems but one, as the accompaniment is."""
    return left_out(source) is not None


def _indices(values: Sequence[str], names: Sequence[str]) -> np.ndarray:
    index_of = {name: index for index, name in enumerate(names)}
    return np.array([index_of[value] for value in values], int)


class _Discarded:
    """Takes the place of the summaries in a `Report` that release 0.2 has pickled. They are computed anew."""

    def __new__(cls, *fields: object) -> "_Discarded":
        return super().__new__(cls)


Summary = Cell = Shown = _Discarded  # Their names in such a pickle.
