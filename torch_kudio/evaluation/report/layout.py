"""What stands where in a table, whichever format it is printed in."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ...measures import Output
from ..text import fixed
from .statistics import Interval, holm_limit
from .summary import Block, SystemScore

_LEGENDS = {
    "mean": ("mean", "± 95% interval"),
    "median": ("median", "[95% interval]"),
    "pooled": ("pooled rate", "[95% interval]"),
}


class Entry(NamedTuple):
    """One cell of a table: a user's text, or a number."""

    text: str = ""
    is_number: bool = False
    half_width: str = ""  # Half the width of the number's interval, if that is symmetric.
    bounds: str = ""  # Otherwise its two ends, in brackets.
    best: bool = False
    significant: bool = False
    maximize: bool | None = None  # For a metric's heading, which gets an arrow.
    after_arrow: str = ""  # The rest of such a heading, as in " by snr".


class Span(NamedTuple):
    """A heading over several columns of numbers."""

    heading: Entry
    columns: int


class Table(NamedTuple):
    """A header, and sections of lines. The first `label_count` entries of each line say what the line is."""

    header: list[Entry]
    sections: list[list[list[Entry]]]
    label_count: int
    footnote: str
    spans: Sequence[Span] = ()  # If there are any, they stand above the header and cover all columns of numbers.
    is_wide: bool = False  # Whether it is meant for a paper, and so should be set tightly.


class ColumnResults(NamedTuple):
    """What one column shows for one group of files."""

    by_system: dict[str, SystemScore]
    output: Output
    decimals: int

    @property
    def files(self) -> int:
        return max(result.files for result in self.by_system.values())


class TableNumbers:
    """Turns results into entries. The whole table decides each metric's decimals, and which differences get a star."""

    def __init__(self, blocks: Mapping[tuple[str, ...], Block], outputs: Mapping[str, Output], intervals: bool) -> None:
        self._outputs = outputs
        self._intervals = intervals
        self._decimals = {}
        p_values = []
        for metric, output in outputs.items():
            results = [by_metric[metric] for block in blocks.values() for by_metric in block.values()]
            self._decimals[metric] = _decimals(output, results)
            p_values += [result.p for result in results if not math.isnan(result.p)]
        self.tests = len(p_values)
        self._largest_significant_p = holm_limit(p_values)

    def column(self, block: Block, metric: str) -> ColumnResults:
        by_system = {system: results[metric] for system, results in block.items()}
        return ColumnResults(by_system, self._outputs[metric], self._decimals[metric])

    def summaries(self, column: ColumnResults) -> dict[str, Entry]:
        """Each system's summary, with the best marked. Values that print alike are equally good."""
        entries = {system: self._number(result.summary, column) for system, result in column.by_system.items()}
        printed = {system: float(entry.text) for system, entry in entries.items() if entry.is_number}
        if len(printed) < 2 or column.output.maximize is None or not column.output.is_score:
            return entries
        best = max(printed.values()) if column.output.maximize else min(printed.values())
        return {system: entry._replace(best=printed.get(system) == best) for system, entry in entries.items()}

    def difference(self, column: ColumnResults, system: str) -> Entry:
        """A system's difference from the baseline."""
        entry = self._number(column.by_system[system].difference, column, sign="+")
        return entry._replace(significant=self.is_significant(column, system))

    def is_significant(self, column: ColumnResults, system: str) -> bool:
        """Whether a system differs from the baseline by more than noise."""
        return column.by_system[system].p <= self._largest_significant_p

    def _number(self, interval: Interval | None, column: ColumnResults, sign: str = "") -> Entry:
        if interval is None or math.isnan(interval.value):
            return Entry("n/a")
        value, low, high = (number * column.output.scale for number in interval)

        entry = Entry(fixed(value, column.decimals, sign), is_number=True)
        if math.isnan(high) or not self._intervals:
            return entry
        if column.output.summary == "mean" and math.isclose(high - value, value - low, abs_tol=1e-9):
            return entry._replace(half_width=fixed(high - value, column.decimals))
        return entry._replace(bounds=f"[{fixed(low, column.decimals)}, {fixed(high, column.decimals)}]")


def lay_out(
    blocks: Mapping[tuple[str, ...], Block],
    outputs: Mapping[str, Output],
    by: Sequence[str],
    baseline: str | None,
    *,
    per_source: bool,
    show_improved: bool = False,
    intervals: bool = True,
) -> Table:
    """A section for each group of files, with its systems, their differences from the baseline and the count of files.

    The columns are the metrics. If `per_source`, they are the sources instead, and each metric has its own section.
    `show_improved` adds the share of files that each system has improved.
    """
    numbers = TableNumbers(blocks, outputs, intervals)
    headings = {metric: Entry(output.label, maximize=output.maximize) for metric, output in outputs.items()}

    def section(labels: list[Entry], columns: list[ColumnResults]) -> list[list[Entry]]:
        """Only its first line shows the `labels`."""
        first, *others = _lines(columns, numbers, baseline, show_improved)
        blanks = [Entry()] * len(labels)
        return [labels + first, *(blanks + line for line in others)]

    groups = dict.fromkeys(block_key[: len(by)] for block_key in blocks)
    sources = list(dict.fromkeys(block_key[-1] for block_key in blocks)) if per_source else []
    sections = []
    for group in groups:
        group_labels = [Entry(group_name(value)) for value in group]
        if per_source:
            for metric in outputs:
                columns = [numbers.column(blocks[(*group, source)], metric) for source in sources]
                sections.append(section([*group_labels, headings[metric]], columns))
        else:
            sections.append(section(group_labels, [numbers.column(blocks[group], metric) for metric in outputs]))

    labels = [*by, "metric", "system"] if per_source else [*by, "system"]
    columns_header = [Entry(source) for source in sources] if per_source else list(headings.values())
    return Table([*map(Entry, labels), *columns_header], sections, len(labels), stars_footnote(numbers.tests))


def group_name(value: str) -> str:
    """A label's value as tables show it."""
    return value or "(empty)"


def legend_of(outputs: Iterable[Output], intervals: bool = True) -> str:
    """What the numbers of some metrics are, as the start of a sentence."""
    shown = {output.summary for output in outputs}
    kinds = []
    for summary, (name, interval) in _LEGENDS.items():
        if summary in shown:
            kinds.append(f"{name} {interval}" if intervals else name)
    return " or ".join(kinds).capitalize()


def stars_footnote(tests: int, meaning: str = "Significant") -> str:
    """What a star means in a table with so many tests."""
    if tests == 0:
        return ""
    if tests == 1:
        return f"* {meaning} at 5% by a paired test."
    return f"* {meaning} at 5% by a paired test, after Holm's correction for this table's {tests} tests."


def _lines(
    columns: list[ColumnResults], numbers: TableNumbers, baseline: str | None, show_improved: bool
) -> list[list[Entry]]:
    systems = list(columns[0].by_system)
    summaries = [numbers.summaries(column) for column in columns]
    lines = [[Entry(system), *(entries[system] for entries in summaries)] for system in systems]
    if not any(column.output.is_score for column in columns):  # Counts of dropped frames are not compared.
        return lines

    compared = [system for system in systems if columns[0].by_system[system].difference is not None]
    for system in compared:
        differences = [numbers.difference(column, system) for column in columns]
        lines.append([Entry(f"{system} vs {baseline}"), *differences])
    if show_improved:
        for system in compared:
            shares = [_share(column.by_system[system].improved) for column in columns]
            lines.append([Entry(f"{system} better on"), *shares])
    lines.append([Entry("files"), *(Entry(str(column.files)) for column in columns)])
    return lines


def _share(fraction: float) -> Entry:
    return Entry("n/a" if math.isnan(fraction) else f"{fraction:.0%}")


def _decimals(output: Output, results: list[SystemScore]) -> int:
    """As many as the metric says. If it does not, three, or enough for three digits of the smallest summary."""
    if output.decimals is not None:
        return output.decimals
    sizes = [abs(result.summary.value) for result in results if abs(result.summary.value) > 0]
    for_three_digits = 2 - math.floor(math.log10(min(sizes, default=1)))
    return min(max(3, for_three_digits), 15)
