"""Reading results from a CSV file, which a spreadsheet or pandas may have saved since, or `cat` joined with others.

Unlike the JSON, a CSV file does not list its metrics and the user's labels. They are told from the header.
"""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, Literal

from ...catalog import OUTPUTS
from ..row_format import DETAIL_COLUMNS, HEADING_SUFFIX, LEADING_COLUMNS, RULE_SUFFIX, SOURCE, stored_output
from ..spreadsheet import column_key, read_sheet
from ..text import from_cell
from .merging import LinesByPlace

# Format 1 had no paths and only these metrics. A user's label could have any other name, even that of a later metric.
_TAKEN_IN_FORMAT_1 = {
    *("snr", "si_sdr", "segsnr", "sdi", "pesq", "stoi", "estoi", "sdr", "sa_sdr", "pes", "eps", "csig", "cbak", "covl"),
    *("ssnr", "pesq_label", *DETAIL_COLUMNS.keys() - {"estimate_path", "reference_path"}),
}


def read_csv(text: str, path: str) -> tuple[LinesByPlace, dict[str, Any]]:
    """The lines, whose values are still text, and the names of the `metrics` and the `groups`."""
    sheet = read_sheet(text, path, _is_header)
    if not sheet.rows:
        raise ValueError("it has no header with system, id and status, separated by commas, semicolons or tabs")
    lines_by_width = Counter(len(values) for _, values in sheet.rows)

    lines: LinesByPlace = {}
    outputs: dict[str, None] = {}
    groups: dict[str, None] = {}
    header: list[str] = []
    is_padded = False  # Whether spaces were added to line the columns up.
    for number, values in sheet.rows:
        if _is_header(map(column_key, values)):  # Files that were joined have several headers.
            header = _column_names([from_cell(heading.strip()) for heading in values])
            is_padded = any(heading != heading.strip() for heading in values if heading.strip())
            roles = {name: _role(name, header) for name in header if name}
            outputs |= {name: None for name, role in roles.items() if role == "output"}
            groups |= {name: None for name, role in roles.items() if role == "label"}
            continue
        if not _fits(values, header, lines_by_width):
            raise ValueError(f"line {number} has {len(values)} cells under {len(header)} headings")
        texts = [from_cell(value.strip() if is_padded else value) for value in values]
        lines[f"line {number}"] = {
            name: cell for name, cell in zip(header, texts, strict=False) if name and cell.strip()
        }

    if _has_a_line_for_each_source(lines):
        groups.pop(SOURCE, None)
    metrics = [name for name in outputs if stored_output(name, list(lines.values())).summarised]
    if sheet.delimiter != ",":  # Such a spreadsheet may write decimal commas.
        for cells in lines.values():
            for name in cells.keys() & {*metrics, "delay_ms", "correlation", "seconds"}:
                cells[name] = cells[name].replace(",", ".")
    return lines, {"metrics": metrics, "groups": list(groups)}


def _is_header(keys: Iterable[str]) -> bool:
    return {"system", "id", "status"} <= set(keys)


def _fits(values: list[str], header: list[str], lines_by_width: Counter[int]) -> bool:
    """Whether a line's values are under the right headings."""
    has_values_without_heading = any(value.strip() for value in values[len(header) :])
    lacks_a_column = any(header[len(values) :])
    # Empty cells at the end are harmless if most lines have them. In one line, a decimal comma has pushed them there.
    is_oddly_long = len(values) > len(header) and lines_by_width[len(values)] < lines_by_width[len(header)]
    return not (has_values_without_heading or lacks_a_column or is_oddly_long)


def _has_a_line_for_each_source(lines: LinesByPlace) -> bool:
    """Whether the column `source` tells lines apart. If it does not, it may be a label from the user's manifest."""
    files = {(cells.get("system"), cells.get("id")) for cells in lines.values()}
    sources = {(cells.get("system"), cells.get("id"), cells.get(SOURCE)) for cells in lines.values()}
    return len(sources) > len(files)


def _column_names(headings: list[str]) -> list[str]:
    """The name of each column, in lower case. Only a user's metric keeps its own case. An index of pandas gets ""."""
    keys = [column_key(heading) for heading in headings]
    keys = ["" if re.fullmatch(r"unnamed:_\d+(\.\d+)?", key) else key for key in keys]

    # A user's metric is known by the column that holds its rule.
    spellings = {}
    for key, heading in zip(keys, headings, strict=True):
        if key + RULE_SUFFIX in keys and heading + RULE_SUFFIX in headings:
            for suffix in ("", HEADING_SUFFIX, RULE_SUFFIX):
                spellings[key + suffix] = heading + suffix

    names = []
    for key, heading in zip(keys, headings, strict=True):
        names.append(heading if heading in spellings.values() else spellings.get(key, key))
    for name in names:
        if name and names.count(name) > 1:
            raise ValueError(f"more than one column is named {name}")
    return names


def _role(name: str, header: list[str]) -> Literal["output", "label", "detail"]:
    """Whether a column holds a metric's output, a user's label, or one of the details that every result has.

    Where the name leaves that open, its place decides: as they are written, the labels are the columns after `note`.
    """
    columns = [column for column in header if column]
    is_in_order = columns[:2] == ["system", "id"] and set(LEADING_COLUMNS) <= set(columns[:5]) and "note" in columns
    is_after_note = is_in_order and columns.index(name) > columns.index("note")
    has_paths = "estimate_path" in header  # Then it is not of format 1, and a label with a name of ours has a prefix.

    if name + RULE_SUFFIX in header:
        return "output"
    if name in OUTPUTS and (name in _TAKEN_IN_FORMAT_1 or has_paths or not is_after_note):
        return "output"

    described = name.removesuffix(HEADING_SUFFIX).removesuffix(RULE_SUFFIX)
    describes_an_output = described != name and (described in OUTPUTS or described + RULE_SUFFIX in header)
    if describes_an_output or name in LEADING_COLUMNS or name in _TAKEN_IN_FORMAT_1:
        return "detail"
    if name in DETAIL_COLUMNS:
        return "detail" if has_paths else "label"
    if is_after_note or not is_in_order:
        return "label"
    return "detail" if name == SOURCE else "output"
