"""The files to listen to first: the worst, and those that lose most against the baseline."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...errors import InputError
from ...measures import Output
from ..rows import Row
from ..text import number_as_text
from .layout import Entry, Table
from .summary import ScoreArrays, TableColumn

DEFAULT_COUNT = 5  # Of the files in each list.


class RankedFile(NamedTuple):
    """A file, by the row of the system that does worst on it."""

    row: Row
    value: float
    difference: float | None  # From the baseline.
    heading: str  # That of its kind of score.


class Ranking(NamedTuple):
    """The worst files by one metric. Each kind of its scores, and each test set, has its own lists."""

    output: Output
    lists: dict[str, list[RankedFile]]  # By their titles.
    scored_rows: set[Row]  # The rows that hold such a score.
    has_losses: bool  # Whether some file is worse than its baseline.

    def printed(self, value: float | None, sign: str = "") -> str:
        """A score as tables print it. A loss that rounds to zero gets neither sign."""
        if value is None:
            return "n/a"
        text = number_as_text(value * self.output.scale, self.output.decimals)
        return text if value < 0 else sign + text

    def tables(self, baseline: str | None) -> list[Table]:
        """A table for each list that has files."""
        return [self._table(title, files, baseline) for title, files in self.lists.items() if files]

    def _table(self, title: str, files: list[RankedFile], baseline: str | None) -> Table:
        header = [Entry(title), Entry("system"), Entry(files[0].heading, maximize=self.output.maximize)]
        if baseline is not None:
            header.append(Entry(f"vs {baseline}"))
        lines = []
        for file in files:
            line = [Entry(file.row.name), Entry(file.row.system), Entry(self.printed(file.value), is_number=True)]
            if baseline is not None:
                line.append(Entry(self.printed(file.difference, "+"), is_number=file.difference is not None))
            lines.append(line)
        return Table(header, [lines], label_count=2, footnote="")


def columns_named(name: str, columns: Sequence[str]) -> list[str]:
    """The columns that a user means by a name: that one, however it is spelt, or else all `<name>_...`."""
    if name in columns:
        return [name]
    name = name.strip().lower().replace("-", "_")
    if name in columns:
        return [name]
    return [column for column in columns if column.startswith(f"{name}_")]


def ranking_column(with_direction: Sequence[str], by: str | None) -> str | None:
    """The column that ranks the files: the first that `by` names or, without `by`, the first of all."""
    if by is None:
        return with_direction[0] if with_direction else None
    named = columns_named(by, with_direction)
    if not named:
        known = ", ".join(with_direction) or "none"
        raise InputError(f"The worst files cannot be chosen by {by!r}. The metrics with a direction: {known}.")
    return named[0]


def find_worst(arrays: ScoreArrays, count: int, by: str | None) -> Ranking | None:
    """So many files for each list, by the first metric unless one is named. None if no metric has a direction."""
    if isinstance(count, bool) or not isinstance(count, int) or count < 0:
        raise InputError(f"The number of worst files must be a whole number, not {count!r}.")
    with_direction = [key for key, column in arrays.columns.items() if column.output.can_rank]
    key = ranking_column(with_direction, by)
    if key is None:
        return None
    output = arrays.columns[key].output
    # The metric's own name stands for all of its kinds.
    kinds = [column for other, column in arrays.columns.items() if key in (other, column.output.name)]

    lists = {}
    has_losses = False
    for column in kinds:
        of_kind = f" by {column.output.label}" if len(kinds) > 1 else ""
        for test_set in arrays.test_sets:
            of_test_set = f" of {test_set}" if test_set else ""
            worst, losses = _ranked(column, arrays, test_set)
            lists[f"worst files{of_test_set}{of_kind}"] = worst[:count]
            if arrays.baseline is not None:
                lists[f"largest losses{of_test_set}{of_kind}"] = losses[:count]
                has_losses = has_losses or bool(losses)
    output = replace(output, label=" and ".join(column.output.label for column in kinds))
    return Ranking(output, lists, {row for column in kinds for row in column.rows}, has_losses)


def _ranked(column: TableColumn, arrays: ScoreArrays, test_set: str) -> tuple[list[RankedFile], list[RankedFile]]:
    """A test set's files from the worst on, and those that are below their baseline from the largest loss on."""
    output = column.output
    sign = 1 if output.maximize else -1  # It makes the worst the smallest.
    files = []
    for row in column.rows:
        is_ranked = row.system in arrays.baseline_of or not arrays.baseline_of
        if is_ranked and row.test_set == test_set:
            files.append(RankedFile(row, row.scores[output.name], column.differences.get(row), output.label))
    files.sort(key=lambda file: file.row.name)  # This settles ties.

    def gain(file: RankedFile) -> float:
        return sign * (file.difference or 0)

    worst = sorted(files, key=lambda file: sign * file.value)
    losses = sorted([file for file in files if gain(file) < 0], key=gain)
    return _once_each(worst), _once_each(losses)


def _once_each(files: Iterable[RankedFile]) -> list[RankedFile]:
    """Of the systems' rows for one file, only the first."""
    firsts: dict[tuple[str, str | None], RankedFile] = {}
    for file in files:
        firsts.setdefault(file.row.file_and_source, file)
    return list(firsts.values())
