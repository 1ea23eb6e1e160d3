"""The files to listen to first: the worst, and those that lose most against the baseline."""

from collections.abc import Sequence
from typing import NamedTuple

from ...errors import InputError
from ...measures import Output
from ..rows import SOURCE, Row
from .layout import Entry, Table
from .notes import name_of
from .summary import Summary


class Pick(NamedTuple):
    """A file, by the row of the system that does worst on it."""

    row: Row
    value: float
    difference: float | None  # From the baseline.


class Worst(NamedTuple):
    """By one metric."""

    output: Output
    lists: dict[str, list[Pick]]  # By their titles.
    scored: set[int]  # The identities of the rows that hold this kind of score.

    def of(self, row: Row) -> str:
        """A row's score, if it has one."""
        return self.shown(row[self.output.name]) if id(row) in self.scored else ""

    def shown(self, value: float | None, sign: str = "") -> str:
        """A score as tables print it."""
        if value is None:
            return "n/a"
        precision = ".4g" if self.output.decimals is None else f".{self.output.decimals}f"
        return f"{value * (100 if self.output.summary == 'pooled' else 1):{sign}{precision}}"

    def tables(self, baseline: str | None) -> list[Table]:
        """One for each list that has files."""
        tables = []
        for title, picks in ((title, picks) for title, picks in self.lists.items() if picks):
            header = [Entry(title), Entry("system"), Entry(self.output.label, maximize=self.output.maximize)]
            lines = [[Entry(name_of(p.row)), Entry(p.row["system"]), Entry(self.shown(p.value), True)] for p in picks]
            for line, pick in zip(lines, picks, strict=True) if baseline is not None else ():
                line.append(Entry(self.shown(pick.difference, "+"), pick.difference is not None))
            tables.append(Table([*header, *[Entry(f"vs {baseline}")] * (baseline is not None)], [lines], 2, ""))
        return tables


def chosen_key(known: Sequence[str], by: str | None) -> str | None:
    """The column that ranks the files. The name of a metric with several stands for its first."""
    if by is None:
        return next(iter(known), None)
    name = by if by in known else by.strip().lower().replace("-", "_")
    if found := [name] * (name in known) or [key for key in known if key.startswith(f"{name}_")]:
        return found[0]
    raise InputError(
        f"The worst files cannot be chosen by {by!r}. The metrics with a direction: {', '.join(known) or 'none'}."
    )


def find(summary: Summary, count: int, by: str | None) -> Worst | None:
    """So many of each, by the first metric unless one is named. None if no metric says which way is better."""
    if isinstance(count, bool) or not isinstance(count, int) or count < 0:
        raise InputError(f"The number of worst files must be a whole number, not {count!r}.")
    known = [key for key, x in summary.columns.items() if x.output.maximize is not None and x.output.summary != "sum"]
    key = chosen_key(known, by)
    if key is None:
        return None
    (output, _, rows), baseline = summary.columns[key], summary.baseline
    sign = 1 if output.maximize else -1

    def file_of(row: Row) -> tuple[str, str | None]:
        return row["id"], row.get(SOURCE) if summary.per_source else None

    def first(picks: Sequence[Pick]) -> list[Pick]:
        files: dict[tuple[str, str | None], Pick] = {}
        for pick in picks:
            files.setdefault(file_of(pick.row), pick)
        return list(files.values())[:count]

    base = {file_of(row): row[output.name] for row in rows if row["system"] == baseline}
    picks = [
        Pick(row, row[output.name], row[output.name] - base[file_of(row)] if file_of(row) in base else None)
        for row in rows
        if row["system"] != baseline or len(summary.systems) == 1
    ]
    lists = {"worst files": first(sorted(picks, key=lambda pick: sign * pick.value))}
    if baseline is not None:
        losses = (pick for pick in picks if sign * (pick.difference or 0) < 0)
        lists["largest losses"] = first(sorted(losses, key=lambda pick: sign * (pick.difference or 0)))
    return Worst(output, lists, {id(row) for row in rows})
