"""What stands where in a table, whatever it is printed in."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ...measures import Output
from .statistics import Estimate, holm_limit
from .summary import Block, Cell


class Entry(NamedTuple):
    """One cell: a user's text, or a number."""

    text: str = ""
    is_number: bool = False
    half: str = ""  # Of a symmetric interval.
    bounds: str = ""  # Of any other.
    best: bool = False
    significant: bool = False
    maximize: bool | None = None  # For a metric's heading.


class Table(NamedTuple):
    """The first `labels` entries of each line say what it is."""

    header: list[Entry]
    sections: list[list[list[Entry]]]
    labels: int
    footnote: str


def lay_out(
    blocks: Mapping[tuple[str, ...], Block],
    outputs: Mapping[str, Output],
    by: Sequence[str],
    baseline: str | None,
    *,
    per_source: bool,
    shares: bool = False,
    intervals: bool = True,
) -> Table:
    """For each group its systems, their differences from the baseline, and the count of files.

    The columns are the metrics or, `per_source`, the sources, with a section for each metric.
    """
    cells = [(key, cell) for block in blocks.values() for own in block.values() for key, cell in own.items()]
    tests = [cell.p for _, cell in cells if not math.isnan(cell.p)]
    decimals = {key: _decimals(output, [cell for own, cell in cells if own == key]) for key, output in outputs.items()}
    headings = {key: Entry(output.label, maximize=output.maximize) for key, output in outputs.items()}
    lines = _Lines(outputs, decimals, baseline, holm_limit(tests), shares, intervals)

    sections, sources = [], list(dict.fromkeys(group[-1] for group in blocks)) if per_source else []
    for group in dict.fromkeys(group[: len(by)] for group in blocks):
        first = [Entry(value or "(empty)") for value in group]
        if per_source:
            parts = [
                ([*first, headings[key]], [(blocks[(*group, source)], key) for source in sources]) for key in outputs
            ]
        else:
            parts = [(first, [(blocks[group], key) for key in outputs])]
        for lead, columns in parts:
            sections.append(
                [
                    [*(lead if not index else [Entry()] * len(lead)), *line]
                    for index, line in enumerate(lines.of(columns))
                ]
            )
    header = [*map(Entry, [*by, *["metric"] * per_source, "system"])]
    footnote = f"* Significant at 5% by a paired test, after Holm's correction for this table's {len(tests)} tests."
    footnote = (
        footnote if len(tests) > 1 else "* Significant at 5% by a paired test (Holm's correction leaves one as it is)."
    )
    return Table(
        [*header, *(map(Entry, sources) if per_source else headings.values())],
        sections,
        len(header),
        footnote if tests else "",
    )


class _Lines(NamedTuple):
    outputs: Mapping[str, Output]
    decimals: Mapping[str, int]
    baseline: str | None
    limit: float  # The largest p-value that is significant.
    shares: bool
    intervals: bool

    def of(self, columns: list[tuple[Block, str]]) -> Iterator[list[Entry]]:
        systems = list(columns[0][0])
        means = [
            self._with_best([self._number(block[s][key].mean, key) for s in systems], key) for block, key in columns
        ]
        for system, line in zip(systems, zip(*means, strict=True), strict=True):
            yield [Entry(system), *line]
        if all(self.outputs[key].summary == "sum" for _, key in columns):
            return
        others = [system for system in systems if self.baseline not in (None, system)]
        for system in others:
            own = [(block[system][key], key) for block, key in columns]
            changes = (self._number(c.difference, key, "+")._replace(significant=c.p <= self.limit) for c, key in own)
            yield [Entry(f"{system} vs {self.baseline}"), *changes]
        for system in others if self.shares else ():
            shares = (block[system][key].improved for block, key in columns)
            yield [Entry(f"{system} better on"), *(Entry("n/a" if math.isnan(x) else f"{x:.0%}") for x in shares)]
        yield [
            Entry("files"),
            *(Entry(str(max(cells[key].files for cells in block.values()))) for block, key in columns),
        ]

    def _number(self, estimate: Estimate | None, key: str, sign: str = "") -> Entry:
        if estimate is None or math.isnan(estimate.value):
            return Entry("n/a")
        output, decimals = self.outputs[key], self.decimals[key]
        value, low, high = (x * (100 if output.summary == "pooled" else 1) for x in estimate)

        def shown(number: float, sign: str = "") -> str:
            return f"{round(number, decimals) + 0.0:{sign}.{decimals}f}"  # Adding 0.0 removes the sign of -0.0.

        entry = Entry(shown(value, sign), is_number=True)
        if math.isnan(high) or not self.intervals:
            return entry
        if output.summary == "mean" and math.isclose(high - value, value - low, abs_tol=1e-9):
            return entry._replace(half=shown(high - value))
        return entry._replace(bounds=f"[{shown(low)}, {shown(high)}]")

    def _with_best(self, entries: list[Entry], key: str) -> list[Entry]:
        """Values that print alike are equally good."""
        output, values = self.outputs[key], [float(entry.text) for entry in entries if entry.is_number]
        if len(values) < 2 or output.maximize is None or output.summary == "sum":
            return entries
        best = max(values) if output.maximize else min(values)
        return [entry._replace(best=entry.is_number and float(entry.text) == best) for entry in entries]


def _decimals(output: Output, cells: list[Cell]) -> int:
    """Unless the metric says, three, or enough for three digits of the smallest mean."""
    sizes = [abs(cell.mean.value) for cell in cells if abs(cell.mean.value) > 0]
    return (
        output.decimals
        if output.decimals is not None
        else min(max(3, 2 - math.floor(math.log10(min(sizes, default=1)))), 15)
    )
