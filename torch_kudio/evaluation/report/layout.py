"""What stands where in a table, whichever format it is printed in."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...measures import Output
from .statistics import Interval, holm_limit
from .summary import Block, SystemScore


class Entry(NamedTuple):
    """One cell of a table: a user's text, or a number."""

    text: str = ""
    is_number: bool = False
    half_width: str = ""  # Half the width of the number's interval, if that is symmetric.
    bounds: str = ""  # Otherwise its two ends, in brackets.
    best: bool = False
    significant: bool = False
    maximize: bool | None = None  # For a metric's heading, which gets an arrow.


class Table(NamedTuple):
    """A header, and sections of lines. The first `label_count` entries of each line say what the line is."""

    header: list[Entry]
    sections: list[list[list[Entry]]]
    label_count: int
    footnote: str


class _Results(NamedTuple):
    """What one column of one section shows."""

    by_system: dict[str, SystemScore]
    output: Output
    decimals: int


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
    lines = [by_metric for block in blocks.values() for by_metric in block.values()]
    results_by_metric = {metric: [by_metric[metric] for by_metric in lines] for metric in outputs}
    p_values = [result.p for results in results_by_metric.values() for result in results if not math.isnan(result.p)]
    decimals = {metric: _decimals(output, results_by_metric[metric]) for metric, output in outputs.items()}
    headings = {metric: Entry(output.label, maximize=output.maximize) for metric, output in outputs.items()}
    writer = _SectionWriter(baseline, holm_limit(p_values), show_improved, intervals)

    def column(block: Block, metric: str) -> _Results:
        return _Results(
            {system: results[metric] for system, results in block.items()}, outputs[metric], decimals[metric]
        )

    groups = dict.fromkeys(block_key[: len(by)] for block_key in blocks)
    sources = list(dict.fromkeys(block_key[-1] for block_key in blocks)) if per_source else []
    sections = []
    for group in groups:
        group_labels = [Entry(value or "(empty)") for value in group]
        if per_source:
            for metric in outputs:
                columns = [column(blocks[(*group, source)], metric) for source in sources]
                sections.append(writer.section([*group_labels, headings[metric]], columns))
        else:
            sections.append(writer.section(group_labels, [column(blocks[group], metric) for metric in outputs]))

    labels = [*by, "metric", "system"] if per_source else [*by, "system"]
    columns_header = [Entry(source) for source in sources] if per_source else list(headings.values())
    return Table([*map(Entry, labels), *columns_header], sections, len(labels), _footnote(len(p_values)))


@dataclass
class _SectionWriter:
    baseline: str | None
    significant_up_to: float  # The largest p-value that gets a star.
    show_improved: bool
    intervals: bool

    def section(self, labels: list[Entry], columns: list[_Results]) -> list[list[Entry]]:
        """The lines of a section. Only the first shows the `labels`."""
        first, *others = self._lines(columns)
        blanks = [Entry()] * len(labels)
        return [labels + first, *(blanks + line for line in others)]

    def _lines(self, columns: list[_Results]) -> list[list[Entry]]:
        systems = list(columns[0].by_system)
        summaries = [self._summaries(column) for column in columns]
        lines = [[Entry(system), *(entries[system] for entries in summaries)] for system in systems]
        if not any(column.output.is_score for column in columns):  # Counts of dropped frames are not compared.
            return lines

        compared = [system for system in systems if columns[0].by_system[system].difference is not None]
        for system in compared:
            differences = [self._difference(column, system) for column in columns]
            lines.append([Entry(f"{system} vs {self.baseline}"), *differences])
        if self.show_improved:
            for system in compared:
                shares = [_share(column.by_system[system].improved) for column in columns]
                lines.append([Entry(f"{system} better on"), *shares])
        counts = [max(result.files for result in column.by_system.values()) for column in columns]
        lines.append([Entry("files"), *(Entry(str(count)) for count in counts)])
        return lines

    def _summaries(self, column: _Results) -> dict[str, Entry]:
        """Each system's summary, with the best marked. Values that print alike are equally good."""
        entries = {system: self._number(result.summary, column) for system, result in column.by_system.items()}
        printed = {system: float(entry.text) for system, entry in entries.items() if entry.is_number}
        if len(printed) < 2 or column.output.maximize is None or not column.output.is_score:
            return entries
        best = max(printed.values()) if column.output.maximize else min(printed.values())
        return {system: entry._replace(best=printed.get(system) == best) for system, entry in entries.items()}

    def _difference(self, column: _Results, system: str) -> Entry:
        result = column.by_system[system]
        entry = self._number(result.difference, column, sign="+")
        return entry._replace(significant=result.p <= self.significant_up_to)

    def _number(self, interval: Interval | None, column: _Results, sign: str = "") -> Entry:
        if interval is None or math.isnan(interval.value):
            return Entry("n/a")
        value, low, high = (number * column.output.scale for number in interval)

        def printed(number: float, sign: str = "") -> str:
            rounded = round(number, column.decimals) + 0.0  # Adding 0.0 removes the sign of -0.0.
            return f"{rounded:{sign}.{column.decimals}f}"

        entry = Entry(printed(value, sign), is_number=True)
        if math.isnan(high) or not self.intervals:
            return entry
        if column.output.summary == "mean" and math.isclose(high - value, value - low, abs_tol=1e-9):
            return entry._replace(half_width=printed(high - value))
        return entry._replace(bounds=f"[{printed(low)}, {printed(high)}]")


def _share(fraction: float) -> Entry:
    return Entry("n/a" if math.isnan(fraction) else f"{fraction:.0%}")


def _decimals(output: Output, results: list[SystemScore]) -> int:
    """As many as the metric says. If it does not, three, or enough for three digits of the smallest summary."""
    if output.decimals is not None:
        return output.decimals
    sizes = [abs(result.summary.value) for result in results if abs(result.summary.value) > 0]
    for_three_digits = 2 - math.floor(math.log10(min(sizes, default=1)))
    return min(max(3, for_three_digits), 15)


def _footnote(tests: int) -> str:
    if tests == 0:
        return ""
    if tests == 1:
        return "* Significant at 5% by a paired test."
    return f"* Significant at 5% by a paired test, after Holm's correction for this table's {tests} tests."
