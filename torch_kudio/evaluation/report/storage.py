"""A report as a CSV or JSON file. Every later release must read what this writes: add to it, and never change it."""

import csv
import io
import json
import math
from collections.abc import Sequence
from typing import Any

from ...errors import InputError
from ..row_format import BY_SOURCE_SUFFIX, SUFFIXES, Cells, column_types, stored_output
from ..spreadsheet import means_no_value, read_text
from ..text import to_cell
from .csv_reading import read_csv
from .merging import LinesByPlace, StoredReport, merge_lines

FORMAT = "torch-kudio-report"
FORMAT_VERSION = 2

_STATUSES = ("ok", "skipped", "failed")
_TYPES_IN_WORDS = {"str": "text", "Int64": "a whole number", "float64": "a finite number", "boolean": "True or False"}


def as_csv(lines: Sequence[Cells], columns: Sequence[str]) -> bytes:
    """A header and the lines, with numbers in full."""
    output = io.StringIO()
    writer = csv.writer(output)
    writer.writerow([to_cell(column) for column in columns])
    for cells in lines:
        values = [cells.get(column, "") for column in columns]
        writer.writerow([to_cell(value) if isinstance(value, str) else value for value in values])
    return output.getvalue().encode("utf-8", "backslashreplace")


def as_json(content: dict[str, Any], version: int) -> bytes:
    """Strict JSON, under the format's name and version."""
    document = {"format": FORMAT, "format_version": version, **content}
    return (json.dumps(document, indent=1, allow_nan=False) + "\n").encode()


def read(path: str) -> StoredReport:
    """What a file of either form holds, checked."""
    text = read_text(path)
    try:
        lines, facts = _read_json(text, path) if text.lstrip().startswith("{") else read_csv(text, path)
        if not (lines and facts["metrics"]):
            raise ValueError("it holds no scores")
        lines = _checked(lines, facts["metrics"], facts["groups"])
        return StoredReport(merge_lines(lines, facts["groups"]), facts)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, csv.Error) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is not a result as --csv or --json writes it: {cause}.") from error


def _read_json(text: str, path: str) -> tuple[LinesByPlace, dict[str, Any]]:
    document = json.loads(text)
    if document["format"] != FORMAT:
        raise ValueError(f"its format is {document['format']!r}")
    version = document["format_version"]
    if not str(version).replace(".", "", 1).isdecimal():
        raise ValueError(f"its format_version is {version!r} and not a number")
    if float(version) > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
            "Open it with a newer release of torch_kudio."
        )
    lines = {f"row {number}": cells for number, cells in enumerate(document["per_file"], 1)}
    keys = ("metrics", "groups", "baseline", "unmatched", "hints", "settings", "versions")
    return lines, {key: document[key] for key in keys}


def _checked(as_read: LinesByPlace, metrics: Sequence[str], groups: Sequence[str]) -> LinesByPlace:
    """The lines without empty cells, and with each value in its column's type. A spreadsheet may have saved them."""
    lines = {}
    for place, cells in as_read.items():
        lines[place] = {name: value for name, value in cells.items() if value not in (None, "")}

    types = column_types(list(lines.values()), metrics, groups)
    never_nan = {"reason", "note", "permutation", "stem_group", "estimate_path", "reference_path"}
    never_nan |= {name + suffix for name in types for suffix in SUFFIXES}
    never_nan -= {*groups}
    for place, cells in lines.items():
        if "status" in cells:
            cells["status"] = str(cells["status"]).strip().lower()
        for name in cells.keys() & types.keys():
            holds_any_text = types[name] == "str" and name not in never_nan
            if not holds_any_text and means_no_value(str(cells[name])):
                del cells[name]
                continue
            try:
                cells[name] = _as_type(cells[name], types[name])
            except (KeyError, TypeError, ValueError):
                expected = _TYPES_IN_WORDS[types[name]]
                raise ValueError(f"in {place}, {name} is {cells[name]!r} and not {expected}") from None
        for name in cells:
            if name.endswith(BY_SOURCE_SUFFIX):
                cells[name] = [None if value is None else _as_type(value, "float64") for value in cells[name]]
        if "system" not in cells or "id" not in cells or cells.get("status") not in _STATUSES:
            raise ValueError(f"{place} needs a system, an id and a status ({', '.join(_STATUSES)})")

    for name in metrics:
        parts = stored_output(name, list(lines.values()), groups).parts
        for place, cells in lines.items():
            if name in cells and not all(part in cells for part in parts):
                raise ValueError(f"{place} has {name} without {' and '.join(parts)}, which it is pooled from")
    return lines


def _as_type(value: Any, dtype: str) -> Any:
    if dtype == "str":
        return str(value)
    if dtype == "boolean":
        return {"true": True, "false": False}[str(value).strip().lower()]
    number = float(value)
    if not math.isfinite(number) or (dtype == "Int64" and not number.is_integer()):
        raise ValueError(value)
    return int(number) if dtype == "Int64" else number
