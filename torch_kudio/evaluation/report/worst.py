"""The files to listen to first: the worst, and those that lose most against the baseline."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ...errors import InputError
from ...measures import PERFECT_DB, Output
from ..rows import Row
from .layout import Entry, Table
from .summary import ScoreArrays


class RankedFile(NamedTuple):
    """A file, by the row of the system that does worst on it."""

    row: Row
    value: float
    difference: float | None  # From the baseline.


class Ranking(NamedTuple):
    """The worst files by one metric."""

    output: Output
    lists: dict[str, list[RankedFile]]  # By their titles.
    scored_rows: set[Row]  # The rows that hold this kind of score.

    def score_of(self, row: Row | None) -> str:
        """A row's score as text, which is empty if it has none."""
        if row is None or row not in self.scored_rows:
            return ""
        return self.printed(row.scores[self.output.name])

    def printed(self, value: float | None, sign: str = "") -> str:
        """A score as tables print it."""
        if value is None:
            return "n/a"
        precision = ".4g" if self.output.decimals is None else f".{self.output.decimals}f"
        return f"{value * self.output.scale:{sign}{precision}}"

    def tables(self, baseline: str | None) -> list[Table]:
        """A table for each list that has files."""
        return [self._table(title, files, baseline) for title, files in self.lists.items() if files]

    def _table(self, title: str, files: list[RankedFile], baseline: str | None) -> Table:
        header = [Entry(title), Entry("system"), Entry(self.output.label, maximize=self.output.maximize)]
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
    output, _, rows = arrays.columns[key]
    sign = 1 if output.maximize else -1  # It makes the worst the smallest.

    baseline_scores = {row.file_and_source: row.scores[output.name] for row in rows if row.system == arrays.baseline}
    if output.is_ratio:
        baseline_scores = {file: score for file, score in baseline_scores.items() if score < PERFECT_DB}
    files = []
    for row in rows:
        if row.system == arrays.baseline and len(arrays.systems) > 1:
            continue
        value = row.scores[output.name]
        difference = value - baseline_scores[row.file_and_source] if row.file_and_source in baseline_scores else None
        files.append(RankedFile(row, value, difference))

    def gain(file: RankedFile) -> float:
        return sign * (file.difference or 0)

    lists = {"worst files": _once_each(sorted(files, key=lambda file: sign * file.value))[:count]}
    if arrays.baseline is not None:
        losses = [file for file in files if gain(file) < 0]
        lists["largest losses"] = _once_each(sorted(losses, key=gain))[:count]
    return Ranking(output, lists, set(rows))


def _once_each(files: Iterable[RankedFile]) -> list[RankedFile]:
    """Of the systems' rows for one file, only the first."""
    firsts: dict[tuple[str, str | None], RankedFile] = {}
    for file in files:
        firsts.setdefault(file.row.file_and_source, file)
    return list(firsts.values())
