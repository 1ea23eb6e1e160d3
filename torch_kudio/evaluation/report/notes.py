"""What a reader of the table should know about the files behind it."""

import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence

from .. import scored_with
from ..rows import Row
from ..text import counted, listed
from .layout import group_name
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
        has_partial_rows = any(row.status == "failed" and row.scores for row in rows)
        exception = ", except in the metrics that could still score it" if has_partial_rows else ""
        yield f"A file that failed for one system is left out of every system's mean{exception}."


def about_rates(rows: Sequence[Row]) -> Iterator[str]:
    """One line if a system's summary pools files at several sample rates, which changes LSD, CSIG and others."""
    rates_by_kind: dict[tuple[str, ...], set[int]] = {}
    for row in rows:
        for name, options in row.scored_with.items():
            if row.sample_rate is not None:
                kind = (row.system, row.test_set, name, row.output(name).label, options)
                rates_by_kind.setdefault(kind, set()).add(row.sample_rate)
    pooled = sorted({rate for rates in rates_by_kind.values() if len(rates) > 1 for rate in rates})
    if pooled:
        yield (
            f"The table pools files that were scored at {listed([str(rate) for rate in pooled], 9)} Hz. "
            "--by sample_rate shows each rate by itself, and --sample-rate scores all files at one."
        )


def about_kinds(arrays: ScoreArrays) -> Iterator[str]:
    """One line for each metric that has several columns, because its scores are of different kinds."""
    kinds_by_metric: dict[str, list[str]] = {}
    for key, column in arrays.columns.items():
        kinds_by_metric.setdefault(column.output.name, []).append(f"{column.output.label} as {key}")
    for name, kinds in kinds_by_metric.items():
        if len(kinds) > 1:
            yield f"{name} holds scores of different kinds, which are not compared: {listed(kinds, 9)}."


def about_obstacles(arrays: ScoreArrays) -> Iterator[str]:
    """One line for each reason why some files of a system have no difference from the baseline."""
    labels: dict[tuple[str, str, tuple[str, ...]], list[str]] = {}  # By the system, the reason and the files.
    for column in arrays.columns.values():
        files_by_cause: dict[tuple[str, str], list[str]] = {}
        for row, reason in column.obstacles.items():
            files_by_cause.setdefault((row.system, reason), []).append(row.name)
        for (system, reason), files in files_by_cause.items():
            if column.output.is_score:
                labels.setdefault((system, reason, tuple(files)), []).append(column.output.label)
    for (system, reason, names), columns in labels.items():
        where = f"{counted(len(names), 'file')}: {listed(names)}"
        yield f"{system}: no difference is taken in {', '.join(columns)}, as {reason} ({where})"


def about_stem_groups(arrays: ScoreArrays) -> Iterator[str]:
    """One line for each stem that the systems have scored beside different stems."""
    dependent = []
    for output, _, rows, *_ in arrays.columns.values():
        options = scored_with.words_of(rows[0].scored_with.get(output.name)) if rows else []
        if output.is_score and scored_with.STEMS_TOGETHER in options:
            dependent.append(output.label)

    systems_by_group: dict[str | None, dict[str, dict[str, None]]] = {}  # By the stem first.
    for row in arrays.rows:
        if row.stem_group is not None and row.scores:
            systems_by_group.setdefault(row.source, {}).setdefault(row.stem_group, {})[row.system] = None
    for stem, groups in systems_by_group.items():
        if dependent and len(groups) > 1:
            ways = [f"in {group} for {', '.join(systems)}" for group, systems in groups.items()]
            yield (
                f"{stem} is scored {' and '.join(ways)}. The stems beside it change {', '.join(dependent)}, so compare "
                "only systems that have the same stems."
            )


def about_coverage(arrays: ScoreArrays) -> Iterator[str]:
    """In joined results, one line for each system that was not run on all files. A failed file has its own note."""
    shown = {column.output.name for column in arrays.columns.values() if not column.output.absent_is_best}
    for test_set in arrays.test_sets:
        rows = [row for row in arrays.rows if row.test_set == test_set]
        present = {row.system for row in rows}
        absent = [system for system in arrays.systems if system not in present]
        if absent:
            yield f"The test set {group_name(test_set)} has no results of {listed(absent, _MOST_NAMES)}."
        if arrays.baseline in absent:
            yield (
                f"Without the baseline {arrays.baseline}, nothing in {group_name(test_set)} is compared or tested. "
                "Give the baseline one name in all test sets, by scoring with --baseline NAME=PATH."
            )
        yield from _about_coverage_of_one_set(rows, shown)


def _about_coverage_of_one_set(rows: Sequence[Row], shown: set[str]) -> Iterator[str]:
    ids = sorted({row.id for row in rows})
    ids_by_system: dict[str, set[str]] = {row.system: set() for row in rows}
    metrics_by_system: dict[str, set[str]] = {row.system: set() for row in rows}
    for row in rows:
        metrics_by_system[row.system].update(row.scores)
    for row in rows:
        has_all_scores = shown & metrics_by_system[row.system] <= row.scores.keys()
        if has_all_scores or row.reasons or row.status != "ok":
            ids_by_system[row.system].add(row.id)

    if len(ids_by_system) > 1 and not set.intersection(*ids_by_system.values()):
        yield "The systems have no file in common, so there is nothing to compare. Show each test set by itself."
    for system, own_ids in ids_by_system.items():
        lacking = [file for file in ids if file not in own_ids]
        if lacking:
            yield (
                f"{system} lacks results for {len(lacking)} of the {len(ids)} files ({listed(lacking)}). Each "
                "column covers only the files that every system has."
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
