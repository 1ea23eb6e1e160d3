"""A table in a paper's shape: a line for each system, and under each metric a column for each group or source."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...measures import Output
from ..rows import TEST_SET
from .layout import ColumnResults, Entry, Span, Table, TableNumbers, group_name, legend_of, stars_footnote
from .summary import Block


class _WideColumn(NamedTuple):
    metric: str
    group: tuple[str, ...]  # The values of the labels that the table is broken down by.
    source: str  # Empty without rows per source.
    results: ColumnResults


def lay_out_wide(
    blocks: Mapping[tuple[str, ...], Block],
    outputs: Mapping[str, Output],
    by: Sequence[str],
    baseline: str | None,
    *,
    per_source: bool,
    intervals: bool,
    after_legend: str,
) -> Table:
    """A star marks a system's own value, and the footnote counts the files. Most arguments are those of `lay_out`.

    Counts such as that of dropped frames are left out, and so is a metric or a source in which no system has a score.
    """
    scores = {metric: output for metric, output in outputs.items() if output.is_score} or outputs
    numbers = TableNumbers(blocks, scores, intervals)
    columns = []
    for metric in scores:
        for key, block in blocks.items():
            source = key[-1] if per_source else ""
            columns.append(_WideColumn(metric, key[: len(by)], source, numbers.column(block, metric)))
    scored = [column for column in columns if column.results.files]
    if scored and per_source:
        columns = scored
    elif scored:  # A group in which all files have failed keeps its column.
        scored_metrics = {column.metric for column in scored}
        columns = [column for column in columns if column.metric in scored_metrics]

    header = [Entry("system")]
    spans: list[Span] = []
    for column in columns:
        spanning, own = _headings(column, by)
        header.append(own)
        if spanning is None:
            continue
        if spans and spans[-1].heading == spanning:
            spans[-1] = Span(spanning, spans[-1].columns + 1)
        else:
            spans.append(Span(spanning, 1))

    lines = {system: [Entry(system)] for system in columns[0].results.by_system}
    for column in columns:
        for system, entry in numbers.summaries(column.results).items():
            lines[system].append(entry._replace(significant=numbers.is_significant(column.results, system)))

    sentences = [
        f"{legend_of([column.results.output for column in columns], intervals)}{after_legend}.",
        _counts_of_files(columns),
        stars_footnote(numbers.tests, f"Differs from {baseline} significantly"),
    ]
    footnote = " ".join(sentence for sentence in sentences if sentence)
    return Table(header, [list(lines.values())], 1, footnote, spans=spans, is_wide=True)


def _headings(column: _WideColumn, by: Sequence[str]) -> tuple[Entry | None, Entry]:
    """The heading that spans a column together with its neighbours, if any, and the column's own."""
    output = column.results.output
    metric = Entry(output.label, maximize=output.maximize)
    if column.source:
        conditions = []
        for label, value in zip(by, column.group, strict=True):
            conditions.append(group_name(value) if label == TEST_SET else f"{label} {group_name(value)}")
        return metric._replace(text=", ".join([*conditions, output.label])), Entry(column.source)
    if by:
        labels = ", ".join(label for label in by if label != TEST_SET)  # The names of test sets explain themselves.
        return metric._replace(after_arrow=f" by {labels}" if labels else ""), Entry(_name_of(column.group))
    return None, metric


def _name_of(group: tuple[str, ...]) -> str:
    return ", ".join(group_name(value) for value in group)


def _counts_of_files(columns: Sequence[_WideColumn]) -> str:
    """A sentence that counts the files behind every column, as briefly as their counts allow."""
    counts_by_metric: dict[str, dict[str, int]] = {}
    for column in columns:
        condition = " ".join(filter(None, (_name_of(column.group), column.source)))
        counts_by_metric.setdefault(column.results.output.label, {})[condition] = column.results.files

    metrics_by_wording: dict[str, list[str]] = {}
    for metric, counts in counts_by_metric.items():
        metrics_by_wording.setdefault(_worded(counts), []).append(metric)
    if len(metrics_by_wording) == 1:
        return f"Files: {next(iter(metrics_by_wording))}."
    return " ".join(f"Files for {' and '.join(metrics)}: {counts}." for counts, metrics in metrics_by_wording.items())


def _worded(counts: Mapping[str, int]) -> str:
    """One metric's counts, which go by the conditions of its columns."""
    if len(set(counts.values())) > 1:
        return "; ".join(f"{count} in {condition}" for condition, count in counts.items())
    count = next(iter(counts.values()))
    return str(count) if len(counts) == 1 else f"{count} in each column"
