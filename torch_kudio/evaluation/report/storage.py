"""The CSV and JSON forms of a report. Every later release must read what these write: add, and never change."""

import csv
import io
import json
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from ...errors import InputError
from ..corpus.listing import read_text
from ..settings import DETAIL_COLUMNS, LEADING_COLUMNS, Row
from ..text import from_cell, to_cell

FORMAT = "torch-kudio-report"
FORMAT_VERSION = 1

_Placed: TypeAlias = dict[str, Row]  # Rows as they are in the file, by where they are: "line 2".

_STATUSES = ("ok", "skipped", "failed")
_KINDS = {"str": "text", "Int64": "a whole number", "float64": "a finite number", "boolean": "True or False"}


def as_csv(rows: Sequence[Row], columns: Sequence[str]) -> bytes:
    """A line for each row, with numbers in full."""
    output = io.StringIO()
    writer = csv.writer(output)
    for cells in (columns, *([row.get(column, "") for column in columns] for row in rows)):
        writer.writerow([to_cell(cell) if isinstance(cell, str) else cell for cell in cells])
    return output.getvalue().encode("utf-8", "backslashreplace")


def as_json(content: dict[str, Any]) -> bytes:
    """Strict JSON, under the format's name and version."""
    document = {"format": FORMAT, "format_version": FORMAT_VERSION, **content}
    return (json.dumps(document, indent=1, allow_nan=False) + "\n").encode()


def read(path: str) -> tuple[list[Row], dict[str, Any]]:
    """The rows and the other arguments of the `Report` that a file of either form holds."""
    text = read_text(path)
    try:
        placed, arguments = _from_json(text, path) if text.lstrip().startswith("{") else _from_csv(text)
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


def _from_csv(text: str) -> tuple[_Placed, dict[str, Any]]:
    reader = csv.reader(io.StringIO(text))
    header = [from_cell(cell) for cell in next(reader, [])]
    if tuple(header[: len(LEADING_COLUMNS)]) != LEADING_COLUMNS or "note" not in header:
        raise ValueError(f"its first line does not run from {','.join(LEADING_COLUMNS)} to note, with commas")
    end = header.index("note") + 1
    metrics = [name for name in header[len(LEADING_COLUMNS) : end] if name not in DETAIL_COLUMNS]
    rows = {}
    for cells in reader:
        if any(cell.strip() for cell in cells) and cells != header:  # Results that were joined repeat the header.
            if len(cells) != len(header):
                raise ValueError(f"line {reader.line_num} has {len(cells)} cells under {len(header)} headings")
            rows[f"line {reader.line_num}"] = dict(zip(header, map(from_cell, cells), strict=True))
    return rows, {"metrics": metrics, "groups": [name for name in header[end:] if name]}


def _checked(placed: _Placed, metrics: Sequence[str], groups: Sequence[str]) -> list[Row]:
    """The rows with each value in its column's type. A spreadsheet or pandas may have saved them since."""
    kinds = DETAIL_COLUMNS | dict.fromkeys(metrics, "float64") | dict.fromkeys((*LEADING_COLUMNS, *groups), "str")
    rows: dict[tuple[str, str], tuple[str, Row]] = {}
    for place, stored in placed.items():
        row = {name: value for name, value in stored.items() if value not in (None, "")}
        for name in row.keys() & kinds.keys():
            try:
                row[name] = _typed(row[name], kinds[name])
            except (KeyError, TypeError, ValueError):
                raise ValueError(f"in {place}, {name} is {row[name]!r} and not {_KINDS[kinds[name]]}") from None
        if "system" not in row or "id" not in row or row.get("status") not in _STATUSES:
            raise ValueError(f"{place} needs a system, an id and a status ({', '.join(_STATUSES)})")
        first, kept = rows.setdefault((row["system"], row["id"]), (place, row))
        if kept != row:  # Results that were joined may repeat their baseline.
            raise ValueError(f"{first} and {place} both score {row['id']} of {row['system']}, and differ")
    return [row for _, row in rows.values()]


def _typed(value: Any, kind: str) -> Any:
    if kind == "str":
        return str(value)
    if kind == "boolean":
        return {"true": True, "false": False}[str(value).lower()]
    number = float(value)
    if not math.isfinite(number) or (kind == "Int64" and not number.is_integer()):
        raise ValueError(value)
    return int(number) if kind == "Int64" else number
