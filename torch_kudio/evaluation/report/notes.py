"""What a reader of the table should know about the files behind it."""

import statistics
from collections.abc import Iterator, Mapping, Sequence

from ..rows import SOURCE, Row
from ..text import counted, listed

_MOST_NAMES = 20


def describe(rows: Sequence[Row], unmatched: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """One line for each failure, and one for each remark with the files that it concerns."""
    systems: dict[str, list[Row]] = {}
    for row in rows:
        systems.setdefault(row["system"], []).append(row)
    for system, own in systems.items():
        for line in _describe_system(own, unmatched.get(system, ())):
            yield f"{system}: {line}"
    for column in ("reference_path", *{name for row in rows for name in row if name.endswith("_text")}):
        against: dict[str, set[str]] = {}
        for row in (row for row in rows if column in row and row["status"] != "failed"):
            against.setdefault(name_of(row), set()).add(row[column])
        if differing := [name for name, own in against.items() if len(own) > 1]:
            yield f"The systems differ in their {column}, so their scores may not compare ({listed(differing)})."
    scored = [own for own in systems.values() if any(row["status"] == "ok" for row in own)]
    if len(scored) > 1 and any(row["status"] == "failed" for own in scored for row in own):
        yield "A file that failed for one system is left out of every system's mean."


def name_of(row: Row) -> str:
    """A row's file, or its track and stem."""
    return f"{row['id']}/{row[SOURCE]}" if row.get(SOURCE) else row["id"]


def _describe_system(rows: list[Row], unmatched: Sequence[str]) -> Iterator[str]:
    failures: dict[str, list[str]] = {}
    remarks: dict[str, list[str]] = {}
    for row in rows:
        if "reason" in row:
            (failures if row["status"] == "failed" else remarks).setdefault(row["reason"], []).append(name_of(row))
        for note in row["note"].split("; ") if "note" in row else ():
            remarks.setdefault(note, []).append(name_of(row))
    for reason, ids in list(failures.items())[:_MOST_NAMES]:
        yield f"{listed(ids, _MOST_NAMES)} failed, {reason}"
    if more := sum(map(len, list(failures.values())[_MOST_NAMES:])):
        yield f"{more} more failed; --csv gives every reason"
    if unmatched:
        yield f"no reference for {counted(len(unmatched), 'file')} ({listed(unmatched, _MOST_NAMES)})"
    for remark, ids in remarks.items():
        yield f"{remark} ({counted(len(ids), 'file')}: {listed(ids)})"
    if aligned := [row for row in rows if "delay_ms" in row]:
        delays = [row["delay_ms"] for row in aligned]
        yield (
            f"median delay {statistics.median(delays):.1f} ms ({min(delays):.1f} to {max(delays):.1f}), "
            f"median correlation {statistics.median(row['correlation'] for row in aligned):.3f}"
        )
