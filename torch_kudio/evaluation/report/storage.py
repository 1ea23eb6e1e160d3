"""The CSV and JSON forms of a report. Every later release must read what these write: add, and never change."""

import csv
import io
import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from ...catalog import OUTPUTS
from ...errors import InputError
from ..corpus.names import system_names
from ..rows import DETAIL_COLUMNS, LABEL, LEADING_COLUMNS, SOURCE, SUMMARY, Row, described
from ..spreadsheet import column_key, read_sheet, read_text
from ..text import from_cell, to_cell

FORMAT = "torch-kudio-report"
FORMAT_VERSION = 2

_Placed: TypeAlias = dict[str, Row]  # Rows as they are in the file, by where they are: "line 2".

_STATUSES = ("ok", "skipped", "failed")
_KINDS = {"str": "text", "Int64": "a whole number", "float64": "a finite number", "boolean": "True or False"}
# In format 1 a manifest's column could have any other name, such as that of a later metric.
_TAKEN_IN_FORMAT_1 = {
    *("snr", "si_sdr", "segsnr", "sdi", "pesq", "stoi", "estoi", "sdr", "sa_sdr", "pes", "eps", "csig", "cbak", "covl"),
    *("ssnr", "pesq_label", *DETAIL_COLUMNS.keys() - {"estimate_path", "reference_path"}),
}


def kinds_of(rows: Sequence[Row], metrics: Sequence[str], groups: Sequence[str]) -> dict[str, str]:
    """The columns that some rows have, in the order in which they are written, with their dtypes."""
    used = dict.fromkeys(name for row in rows for name in row if name not in groups)
    own = [*metrics, *(name for name in used if name not in metrics and (name in OUTPUTS or name + SUMMARY in used))]
    summaries = {name: described(name, rows).summary for name in own}
    kinds = dict.fromkeys(("system", "id", *[SOURCE] * (SOURCE in used), "status", "reason"), "str")
    kinds |= {name: {"text": "str", "count": "Int64"}.get(summary, "float64") for name, summary in summaries.items()}
    kinds |= {name + end: "str" for name in own for end in (LABEL, SUMMARY) if name + end in used}
    always = ("sample_rate", "seconds", "note")
    details = {
        name: kind for name, kind in DETAIL_COLUMNS.items() if name in (*used, *always) and name not in (*own, *groups)
    }
    return kinds | details | dict.fromkeys(groups, "str")


def as_csv(rows: Sequence[Row], columns: Sequence[str]) -> bytes:
    """A line for each row, with numbers in full."""
    output = io.StringIO()
    writer = csv.writer(output)
    for cells in (columns, *([row.get(column, "") for column in columns] for row in rows)):
        writer.writerow([to_cell(cell) if isinstance(cell, str) else cell for cell in cells])
    return output.getvalue().encode("utf-8", "backslashreplace")


def as_json(content: dict[str, Any], version: int) -> bytes:
    """Strict JSON, under the format's name and version."""
    document = {"format": FORMAT, "format_version": version, **content}
    return (json.dumps(document, indent=1, allow_nan=False) + "\n").encode()


def read_all(paths: Sequence[str]) -> tuple[list[Row], dict[str, Any]]:
    """The same for several files together. The first to name a baseline decides it."""
    results = [read(path) for path in paths]
    if len(results) == 1:
        return results[0]
    joined: dict[str, Any] = {
        key: list(dict.fromkeys(entry for _, arguments in results for entry in arguments.get(key, ())))
        for key in ("metrics", "groups", "hints")
    }
    if len({SOURCE in rows[0] and SOURCE not in arguments["groups"] for rows, arguments in results}) > 1:
        raise InputError("Results with a row for each source cannot be shown beside results with a row for each file.")
    systems: dict[str, dict[str, _Placed]] = {}
    for name, (rows, _) in zip(system_names(paths), results, strict=True):
        for number, row in enumerate(rows):
            systems.setdefault(row["system"], {}).setdefault(name, {})[f"{name} {number}"] = row
    rows, renamed = [], {}
    for system, files in systems.items():
        try:
            rows += merged({place: row for own in files.values() for place, row in own.items()}, joined["groups"])
        except ValueError:
            rows += [row | {"system": f"{name}/{system}"} for name, own in files.items() for row in own.values()]
            renamed[system] = f"{next(iter(files))}/{system}"
    baseline = next((arguments["baseline"] for _, arguments in results if arguments.get("baseline")), None)
    unmatched = {system: names for _, own in results for system, names in own.get("unmatched", {}).items()}
    made = {name: own for name, (_, own) in zip(system_names(paths), results, strict=True)}
    models = {
        f"{name}/{key}": x for name, own in made.items() for key, x in own.get("settings", {}).get("models", {}).items()
    }
    joined["settings"] = {"models": models, "parts": {name: own.get("settings", {}) for name, own in made.items()}}
    found = [own.get("versions", {}) for own in made.values()]
    joined["versions"] = {
        key: " and ".join(dict.fromkeys(x[key] for x in found if key in x)) for own in found for key in own
    }
    return rows, joined | {"baseline": renamed.get(baseline or "", baseline), "unmatched": unmatched}


def read(path: str) -> tuple[list[Row], dict[str, Any]]:
    """The rows and the other arguments of the `Report` that a file of either form holds."""
    text = read_text(path)
    try:
        placed, arguments = _from_json(text, path) if text.lstrip().startswith("{") else _from_csv(text, path)
        if not (placed and arguments["metrics"]):
            raise ValueError("it holds no scores")
        rows = _checked(placed, arguments["metrics"], arguments["groups"])
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, csv.Error) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is not a result as --csv or --json writes it: {cause}.") from error
    return rows, arguments


def _from_json(text: str, path: str) -> tuple[_Placed, dict[str, Any]]:
    document = json.loads(text)
    if document["format"] != FORMAT:
        raise ValueError(f"its format is {document['format']!r}")
    if document["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {document['format_version']}, and this release reads up to {FORMAT_VERSION}. "
            "Open it with a newer release of torch_kudio."
        )
    rows = {f"row {number}": row for number, row in enumerate(document["per_file"], 1)}
    keys = ("metrics", "groups", "baseline", "unmatched", "hints", "settings", "versions")
    return rows, {key: document[key] for key in keys}


def _from_csv(text: str, path: str) -> tuple[_Placed, dict[str, Any]]:
    def is_header(keys: Iterable[str]) -> bool:
        return {"system", "id", "status"} <= set(keys)

    sheet = read_sheet(text, path, is_header)
    if not sheet.rows:
        raise ValueError("it has no header with system, id and status, separated by commas, semicolons or tabs")
    metrics: dict[str, None] = {}
    groups: dict[str, None] = {}
    rows, header, padded, widths = {}, [], False, Counter(len(cells) for _, cells in sheet.rows)
    for line, cells in sheet.rows:
        if is_header(map(column_key, cells)):  # Results that were joined have several.
            header, padded = (
                _names([from_cell(cell.strip()) for cell in cells]),
                any(x != x.strip() for x in cells if x.strip()),
            )
            for name in filter(None, header):
                role = _role(name, header)
                (groups if role == "group" else metrics if role == "metric" else {})[name] = None
        elif any(map(str.strip, cells[len(header) :])) or any(header[len(cells) :]) or _is_odd(cells, header, widths):
            raise ValueError(f"line {line} has {len(cells)} cells under {len(header)} headings")
        else:
            own = (from_cell(cell.strip() if padded else cell) for cell in cells)
            rows[f"line {line}"] = {
                name: cell for name, cell in zip(header, own, strict=False) if name and cell.strip()
            }
    named = [(row.get("system"), row.get("id"), row.get(SOURCE)) for row in rows.values()]
    if len(set(named)) > len({name[:2] for name in named}):
        groups.pop(SOURCE, None)
    scores = [name for name in metrics if described(name, [*rows.values()]).summarised]
    for row in rows.values() if sheet.delimiter != "," else ():  # Such a spreadsheet may write decimal commas.
        for name in row.keys() & {*scores, "delay_ms", "correlation", "seconds"}:
            row[name] = row[name].replace(",", ".")
    return rows, {"metrics": scores, "groups": list(groups)}


def _is_odd(cells: list[str], header: list[str], widths: Counter[int]) -> bool:
    """Whether a line alone has spare cells, as when a decimal comma has pushed its values along."""
    return len(cells) > len(header) and widths[len(cells)] < widths[len(header)]


def _names(headings: list[str]) -> list[str]:
    """The columns' names, empty for an index that pandas has added. Only a user's metric keeps its letter case."""
    keys = ["" if re.fullmatch(r"unnamed:_\d+(\.\d+)?", key) else key for key in map(column_key, headings)]
    spelt = {
        key: heading
        for key, heading in zip(keys, headings, strict=True)
        if key + SUMMARY in keys and heading + SUMMARY in headings
    }
    spelt |= {key + end: heading + end for key, heading in spelt.items() for end in (LABEL, SUMMARY)}
    names = [
        heading if heading in spelt.values() else spelt.get(key, key)
        for key, heading in zip(keys, headings, strict=True)
    ]
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise ValueError(f"more than one column is named {repeated[0]}")
    return names


def _role(name: str, header: list[str]) -> str:
    """Whether a column is a metric's, a manifest's or a detail: by its place while the columns are in order."""
    columns = list(filter(None, header))
    in_order = columns[:2] == ["system", "id"] and {*LEADING_COLUMNS} <= {*columns[:5]} and "note" in columns
    late = in_order and columns.index(name) > columns.index("note")
    if name + SUMMARY in header or (
        name in OUTPUTS and (name in _TAKEN_IN_FORMAT_1 or not late or "estimate_path" in header)
    ):
        return "metric"
    about = name.removesuffix(LABEL).removesuffix(SUMMARY)
    if name in (*LEADING_COLUMNS, *_TAKEN_IN_FORMAT_1) or (
        about != name and (about in OUTPUTS or about + SUMMARY in header)
    ):
        return "detail"
    if name in DETAIL_COLUMNS:
        return "detail" if "estimate_path" in header else "group"
    return "group" if late or not in_order else "detail" if name == SOURCE else "metric"


def merged(placed: _Placed, groups: Sequence[str]) -> list[Row]:
    """One row for each system, file and source. Results that were joined may repeat their baseline, or add metrics."""
    rows: dict[tuple[Any, ...], tuple[str, Row]] = {}
    for place, row in placed.items():
        key = (row["system"], row["id"], None if SOURCE in groups else row.get(SOURCE))
        first, kept = rows.setdefault(key, (place, dict(row)))
        mine, theirs = (
            {name for name, x in own.items() if isinstance(x, float)} - DETAIL_COLUMNS.keys() for own in (row, kept)
        )
        paths = {own["estimate_path"] for own in (row, kept) if "estimate_path" in own}
        if len(paths) > 1 and mine and theirs and mine.isdisjoint(theirs):  # No score shows that the audio only moved.
            raise ValueError(f"{first} and {place} score different files as {row['id']} of {row['system']}")
        for name in row.keys() & kept.keys() - {"estimate_path", "reference_path", "note", "reason", "status"}:
            close = isinstance(row[name], float) and math.isclose(row[name], kept[name], rel_tol=1e-5, abs_tol=1e-5)
            if row[name] != kept[name] and not close:
                raise ValueError(f"{first} and {place} both score {row['id']} of {row['system']}, and differ in {name}")
        kept.update(row | kept | {"status": max(row["status"], kept["status"], key=("skipped", "ok", "failed").index)})
    return [row for _, row in rows.values()]


def _checked(placed: _Placed, metrics: Sequence[str], groups: Sequence[str]) -> list[Row]:
    """The rows with each value in its column's type. A spreadsheet or pandas may have saved them since."""
    rows = {place: {name: x for name, x in row.items() if x not in (None, "")} for place, row in placed.items()}
    kinds = kinds_of([*rows.values()], metrics, groups)
    for place, row in rows.items():
        for name in row.keys() & kinds.keys():
            try:
                row[name] = _typed(row[name], kinds[name])
            except (KeyError, TypeError, ValueError):
                raise ValueError(f"in {place}, {name} is {row[name]!r} and not {_KINDS[kinds[name]]}") from None
        if "system" not in row or "id" not in row or row.get("status") not in _STATUSES:
            raise ValueError(f"{place} needs a system, an id and a status ({', '.join(_STATUSES)})")
    for output in (described(name, [*rows.values()]) for name in metrics):
        for place, row in rows.items() if output.parts else ():
            if output.name in row and not row.keys() >= {*output.parts}:
                raise ValueError(
                    f"{place} has {output.name} without {' and '.join(output.parts)}, which it is pooled from"
                )
    return merged(rows, groups)


def _typed(value: Any, kind: str) -> Any:
    if kind == "str":
        return str(value)
    if kind == "boolean":
        return {"true": True, "false": False}[str(value).strip().lower()]
    number = float(value)
    if not math.isfinite(number) or (kind == "Int64" and not number.is_integer()):
        raise ValueError(value)
    return int(number) if kind == "Int64" else number
