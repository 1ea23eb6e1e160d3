"""Joining saved results: those of several files, and lines that one file holds twice."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from ...errors import InputError
from ..corpus.names import system_names
from ..row_format import BY_SOURCE_SUFFIX, DETAIL_COLUMNS, GROUP_PREFIX, SOURCE, SUFFIXES, Cells
from ..rows import AFTER_TEST_SET, TEST_SET, named_test_set
from ..text import counted

LinesByPlace: TypeAlias = dict[str, Cells]  # By where they are in their file, for messages: "line 2".

_MAY_DIFFER = {"estimate_path", "reference_path", "note", "reason", "status"}  # Between two lines for one file.
_STATUSES_BY_WEIGHT = ("skipped", "ok", "failed")  # A merged line gets the weightier status of the two.


class StoredReport(NamedTuple):
    """What saved results hold."""

    lines: list[Cells]
    facts: dict[str, Any]  # The keyword arguments of `Report`. A CSV file gives only `metrics` and `groups`.

    @property
    def per_source(self) -> bool:
        return SOURCE in self.lines[0] and SOURCE not in self.facts["groups"]

    @property
    def has_test_sets(self) -> bool:
        return any(named_test_set(cells["id"], cells) for cells in self.lines)


def merge_reports(paths: Sequence[str], reports: Sequence[StoredReport]) -> StoredReport:
    """The results of several files as one. The first file that names a baseline decides it.

    A system that two files score differently becomes two, each with its file's name before its own.
    """
    if len(reports) == 1:
        return reports[0]
    if len({report.has_test_sets for report in reports}) > 1:
        unnamed = next(path for path, report in zip(paths, reports, strict=True) if not report.has_test_sets)
        raise InputError(
            f"Other results hold named test sets, and it is not clear which {unnamed} belongs to. Save it under a name "
            f"first: torch-kudio show NAME={unnamed} --json named.json"
        )
    reports = _made_joinable(reports)
    by_file = dict(zip(system_names(paths), reports, strict=True))
    facts = _merged_facts({file: report.facts for file, report in by_file.items()})

    lines_by_system: dict[str, dict[str, list[Cells]]] = {}  # And then by file.
    for file, report in by_file.items():
        for cells in report.lines:
            lines_by_system.setdefault(cells["system"], {}).setdefault(file, []).append(cells)

    lines = []
    baseline = facts["baseline"]
    for system, lines_by_file in lines_by_system.items():
        all_lines = [cells for of_file in lines_by_file.values() for cells in of_file]
        try:
            lines += merge_lines({str(number): cells for number, cells in enumerate(all_lines)}, facts["groups"])
            facts["hints"] += _about_joined_files(system, lines_by_file)
        except ValueError:  # The files disagree about this system.
            for file, of_file in lines_by_file.items():
                lines += [cells | {"system": f"{file}/{system}"} for cells in of_file]
            if system == baseline:
                facts["baseline"] = f"{next(iter(lines_by_file))}/{system}"
    return StoredReport(lines, facts)


def merge_test_sets(reports_by_name: Mapping[str, StoredReport]) -> StoredReport:
    """The results of several test sets as one, in which each line has its test set as a label and before its id."""
    for name, report in reports_by_name.items():
        if not name.strip() or name != name.strip():
            raise InputError(f"The name of a test set cannot be empty or have spaces at its ends, as {name!r} has.")
        if report.has_test_sets:
            raise InputError(f"The results for {name} hold named test sets already. Show them without a name.")
        if TEST_SET in report.facts["metrics"]:
            raise InputError(f"The results for {name} have a metric {TEST_SET}, and that column must name the set.")
    reports = _made_joinable(list(reports_by_name.values()), reserved=[TEST_SET])

    lines = []
    facts_by_name = {}
    unmatched: dict[str, list[str]] = {}
    for name, report in zip(reports_by_name, reports, strict=True):
        prefix = name + AFTER_TEST_SET
        lines += [cells | {"id": prefix + cells["id"], TEST_SET: name} for cells in report.lines]
        facts_by_name[name] = report.facts | {"hints": [prefix + hint for hint in report.facts.get("hints", ())]}
        for system, files in report.facts.get("unmatched", {}).items():
            unmatched.setdefault(system, []).extend(prefix + file for file in files)
    facts = _merged_facts(facts_by_name)
    return StoredReport(lines, facts | {"groups": [TEST_SET, *facts["groups"]], "unmatched": unmatched})


def _made_joinable(reports: Sequence[StoredReport], reserved: Sequence[str] = ()) -> list[StoredReport]:
    """Refuse results that cannot be joined, and keep the labels of the others from clashing.

    A label gets a prefix if its name is `reserved`, or if other results use that name for a column of their own.
    """
    if len({report.per_source for report in reports}) > 1:
        raise InputError("Results with a row for each source cannot be shown beside results with a row for each file.")
    taken = {name + suffix for report in reports for name in report.facts["metrics"] for suffix in ("", *SUFFIXES)}
    taken.update(reserved)
    for lines, facts in reports:
        taken |= {name for cells in lines for name in cells} - {*facts["groups"]}
    apart = []
    for lines, facts in reports:
        renamed = {label: GROUP_PREFIX + label for label in facts["groups"] if label in taken}
        lines = [{renamed.get(name, name): value for name, value in cells.items()} for cells in lines]
        groups = [renamed.get(label, label) for label in facts["groups"]]
        apart.append(StoredReport(lines, facts | {"groups": groups}))
    return apart


def _about_joined_files(system: str, lines_by_file: Mapping[str, Sequence[Cells]]) -> list[str]:
    """A hint if none of the results has all of a system's files. They may be parts of one test set, or several sets."""
    ids_by_file = {file: {cells["id"] for cells in lines} for file, lines in lines_by_file.items()}
    if set().union(*ids_by_file.values()) in ids_by_file.values():
        return []
    parts = " and ".join(f"{counted(len(ids), 'file')} of {file}" for file, ids in ids_by_file.items())
    return [f"{system} pools {parts}. If those are different test sets, show each by itself."]


def merge_lines(lines: LinesByPlace, groups: Sequence[str]) -> list[Cells]:
    """One line for each system, file and source. Results that were joined may repeat their baseline, or add metrics.

    Raises ValueError if two lines for one file disagree.
    """
    merged: dict[tuple[Any, ...], Cells] = {}
    first_places: dict[tuple[Any, ...], str] = {}
    for place, cells in lines.items():
        key = (cells["system"], cells["id"], None if SOURCE in groups else cells.get(SOURCE))
        if key not in merged:
            merged[key] = dict(cells)
            first_places[key] = place
            continue
        earlier = merged[key]
        _check_agreement(earlier, cells, f"{first_places[key]} and {place}")
        earlier["status"] = max(earlier["status"], cells["status"], key=_STATUSES_BY_WEIGHT.index)
        for name, value in cells.items():
            earlier.setdefault(name, value)
    return list(merged.values())


def _check_agreement(first: Cells, second: Cells, places: str) -> None:
    subject = f"{second['id']} of {second['system']}"
    paths = {cells["estimate_path"] for cells in (first, second) if "estimate_path" in cells}
    first_scores, second_scores = _names_of_scores(first), _names_of_scores(second)
    # Two paths may be one file that was moved. Only a score that both lines have can show that.
    if len(paths) > 1 and first_scores and second_scores and first_scores.isdisjoint(second_scores):
        raise ValueError(f"{places} score different files as {subject}")

    for name in (first.keys() & second.keys()) - _MAY_DIFFER:
        if name.endswith(BY_SOURCE_SUFFIX):  # The row's own score, which summarises these lists, is compared.
            continue
        if isinstance(second[name], float):
            agree = math.isclose(second[name], first[name], rel_tol=1e-5, abs_tol=1e-5)
        else:
            agree = second[name] == first[name]
        if not agree:
            raise ValueError(f"{places} both score {subject}, and differ in {name}")


def _names_of_scores(cells: Cells) -> set[str]:
    return {name for name, value in cells.items() if isinstance(value, float) and name not in DETAIL_COLUMNS}


def _merged_facts(facts_by_file: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    merged: dict[str, Any] = {"baseline": None, "unmatched": {}}
    for key in ("metrics", "groups", "hints"):
        merged[key] = list(dict.fromkeys(entry for facts in facts_by_file.values() for entry in facts.get(key, ())))

    settings_by_file = {}
    models = {}
    versions: dict[str, dict[str, None]] = {}
    for file, facts in facts_by_file.items():
        merged["baseline"] = merged["baseline"] or facts.get("baseline") or None
        merged["unmatched"].update(facts.get("unmatched", {}))
        settings_by_file[file] = facts.get("settings", {})
        for metric, model in settings_by_file[file].get("models", {}).items():
            models[f"{file}/{metric}"] = model
        for package, version in facts.get("versions", {}).items():
            versions.setdefault(package, {})[version] = None

    merged["settings"] = {"models": models, "parts": settings_by_file}
    merged["versions"] = {package: " and ".join(of_package) for package, of_package in versions.items()}
    return merged
