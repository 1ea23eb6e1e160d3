"""What a reader of the table should know about the files behind it."""

import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ...measures import PERFECT_DB
from ..rows import Row
from ..text import counted, listed
from .summary import ScoreArrays

_MOST_NAMES = 20  # In one line. It is also the most lines of failures for one system.


def about_files(rows: Sequence[Row], unmatched: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """One line for each failure, and one for each remark with the files that it concerns."""
    rows_by_system: dict[str, list[Row]] = {}
    for row in rows:
        rows_by_system.setdefault(row.system, []).append(row)
    for system, system_rows in rows_by_system.items():
        for line in _about_system(system_rows, unmatched.get(system, ())):
            yield f"{system}: {line}"

    yield from _about_differing_references(rows)

    statuses = [{row.status for row in system_rows} for system_rows in rows_by_system.values()]
    of_scored_systems = [of_system for of_system in statuses if "ok" in of_system]
    if len(of_scored_systems) > 1 and any("failed" in of_system for of_system in of_scored_systems):
        yield "A file that failed for one system is left out of every system's mean."


def about_kinds(arrays: ScoreArrays) -> Iterator[str]:
    """One line for each metric that has several columns, because its scores are of different kinds."""
    kinds_by_metric: dict[str, list[str]] = {}
    for key, column in arrays.columns.items():
        kinds_by_metric.setdefault(column.output.name, []).append(f"{column.output.label} as {key}")
    for name, kinds in kinds_by_metric.items():
        if len(kinds) > 1:
            yield f"{name} holds scores of different kinds, which are not compared: {listed(kinds, 9)}."


def about_perfect_baseline(arrays: ScoreArrays) -> Iterator[str]:
    """One line for each ratio in which the baseline leaves nothing to improve on some files."""
    for output, _, rows in arrays.columns.values():
        if not output.is_ratio or len(arrays.systems) == 1:
            continue
        files = [row.name for row in rows if row.system == arrays.baseline and row.scores[output.name] >= PERFECT_DB]
        if files:
            yield (
                f"{arrays.baseline}: {output.label} is over {PERFECT_DB}, which leaves nothing to improve, so no "
                f"difference is taken ({counted(len(files), 'file')}: {listed(files)})"
            )


def _about_system(rows: list[Row], unmatched: Sequence[str]) -> Iterator[str]:
    files_by_failure: dict[str, list[str]] = {}
    files_by_remark: dict[str, list[str]] = {}
    for row in rows:
        if row.reason and row.status == "failed":
            files_by_failure.setdefault(row.reason, []).append(row.name)
        elif row.reason:
            files_by_remark.setdefault(row.reason, []).append(row.name)
        for note in row.notes:
            files_by_remark.setdefault(note, []).append(row.name)

    failures = list(files_by_failure.items())
    for reason, files in failures[:_MOST_NAMES]:
        yield f"{listed(files, _MOST_NAMES)} failed, {reason}"
    more = sum(len(files) for _, files in failures[_MOST_NAMES:])
    if more:
        yield f"{more} more failed; --csv gives every reason"
    if unmatched:
        yield f"no reference for {counted(len(unmatched), 'file')} ({listed(unmatched, _MOST_NAMES)})"
    for remark, files in files_by_remark.items():
        yield f"{remark} ({counted(len(files), 'file')}: {listed(files)})"

    delays = [row.delay_ms for row in rows if row.delay_ms is not None]
    correlations = [row.correlation for row in rows if row.correlation is not None]
    if delays and correlations:
        yield (
            f"median delay {statistics.median(delays):.1f} ms ({min(delays):.1f} to {max(delays):.1f}), "
            f"median correlation {statistics.median(correlations):.3f}"
        )


def _about_differing_references(rows: Iterable[Row]) -> Iterator[str]:
    """Joined results may have scored one file against different references, or against different texts."""
    references: dict[str, dict[str, set[str]]] = {"reference_path": {}}  # By column, then by file.
    for row in rows:
        if row.status == "failed":
            continue
        against = {name: text for name, text in row.texts.items() if row.output(name).key == "text"}
        if row.reference_path is not None:
            against["reference_path"] = row.reference_path
        for column, reference in against.items():
            references.setdefault(column, {}).setdefault(row.name, set()).add(reference)

    for column, of_files in references.items():
        differing = [file for file, of_file in of_files.items() if len(of_file) > 1]
        if differing:
            yield f"The systems differ in their {column}, so their scores may not compare ({listed(differing)})."
