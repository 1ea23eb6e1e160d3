"""Reading results from a CSV file, which a spreadsheet or pandas may have saved since, or `cat` joined with others.

Unlike the JSON, a CSV file does not list its metrics and the user's labels. They are told from the header.
"""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, Literal

from ...catalog import OUTPUTS
from ..row_format import (
    DETAIL_COLUMNS,
    GROUP_PREFIX,
    LEADING_COLUMNS,
    OPTIONS_SUFFIX,
    RULE_SUFFIX,
    SOURCE,
    SUFFIXES,
    is_rule,
    stored_output,
)
from ..spreadsheet import column_key, read_sheet
from ..text import from_cell
from .merging import LinesByPlace

# Results that have no column of options lack these details too, so a user's label could have such a name.
_CAME_WITH_OPTIONS = {"unshifted", "stem_group", "segment_start"}
# Format 1 had no paths and only these metrics. A user's label could have any other name, even that of a later metric.
_TAKEN_IN_FORMAT_1 = {
    *("snr", "si_sdr", "segsnr", "sdi", "pesq", "stoi", "estoi", "sdr", "sa_sdr", "pes", "eps", "csig", "cbak", "covl"),
    *("ssnr", "pesq_label", *DETAIL_COLUMNS.keys() - {"estimate_path", "reference_path"} - _CAME_WITH_OPTIONS),
}


def read_csv(text: str, path: str) -> tuple[LinesByPlace, dict[str, Any]]:
    """The lines, whose values are still text, and the names of the `metrics` and the `groups`."""
    sheet = read_sheet(text, path, _is_header)
    if not sheet.rows:
        raise ValueError("it has no header with system, id and status, separated by commas, semicolons or tabs")
    lines_by_width = Counter(len(values) for _, values in sheet.rows)

    lines: LinesByPlace = {}
    headers = []
    header: list[str] = []
    is_padded = False  # Whether spaces were added to line the columns up.
    for number, values in sheet.rows:
        if _is_header(map(column_key, values)):  # Files that were joined have several headers.
            header = _column_names([from_cell(heading.strip()) for heading in values])
            is_padded = any(heading != heading.strip() for heading in values if heading.strip())
            headers.append(header)
            continue
        if not _fits(values, header, lines_by_width):
            raise ValueError(f"line {number} has {len(values)} cells under {len(header)} headings")
        texts = [from_cell(value.strip() if is_padded else value) for value in values]
        lines[f"line {number}"] = {
            name: cell for name, cell in zip(header, texts, strict=False) if name and cell.strip()
        }

    outputs: dict[str, None] = {}
    groups: dict[str, None] = {}
    for header in headers:
        rule_columns = _rule_columns(header, lines)
        roles = {name: _role(name, header, rule_columns) for name in header if name}
        outputs |= {name: None for name, role in roles.items() if role == "output"}
        groups |= {name: None for name, role in roles.items() if role == "label"}
    if _has_a_line_for_each_source(lines):
        groups.pop(SOURCE, None)
    metrics = [name for name in outputs if stored_output(name, list(lines.values()), groups).summarised]
    if sheet.delimiter != ",":  # Such a spreadsheet may write decimal commas.
        for cells in lines.values():
            for name in (
                cells.keys() & {*metrics, "delay_ms", "correlation", "seconds", "segment_start"} - groups.keys()
            ):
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
            for suffix in ("", *SUFFIXES):
                spellings[key + suffix] = heading + suffix

    names = []
    for key, heading in zip(keys, headings, strict=True):
        names.append(heading if heading in spellings.values() else spellings.get(key, key))
    for name in names:
        if name and names.count(name) > 1:
            raise ValueError(f"more than one column is named {name}")
    return names


def _is_in_order(header: list[str]) -> bool:
    """Whether the columns are as they were written, so that the user's labels are those after `note`."""
    columns = [column for column in header if column]
    return columns[:2] == ["system", "id"] and set(LEADING_COLUMNS) <= set(columns[:5]) and "note" in columns


def _is_after_note(name: str, header: list[str]) -> bool:
    return _is_in_order(header) and header.index(name) > header.index("note")


def _rule_columns(header: list[str], lines: LinesByPlace) -> set[str]:
    """The columns that say how an output is summarised. A user's label such as `text_summary` holds other texts."""
    columns = set()
    for name in header:
        if name.endswith(RULE_SUFFIX):
            is_before_note = _is_in_order(header) and not _is_after_note(name, header)
            holds_a_rule = any(is_rule(cells.get(name, "")) for cells in lines.values())
            if is_before_note or (holds_a_rule and not name.startswith(GROUP_PREFIX)):
                columns.add(name)
    return columns


def _role(name: str, header: list[str], rule_columns: set[str]) -> Literal["output", "label", "detail"]:
    """Whether a column holds a metric's output, a user's label, or one of the details that every result has.

    Where the name leaves that open, its place decides.
    """
    is_after_note = _is_after_note(name, header)
    has_paths = "estimate_path" in header  # Then it is not of format 1, and a label with a name of ours has a prefix.
    has_options = any(column + OPTIONS_SUFFIX in header for column in header)

    if name + RULE_SUFFIX in rule_columns:
        return "output"
    if name in OUTPUTS and (name in _TAKEN_IN_FORMAT_1 or has_paths or has_options or not is_after_note):
        return "output"

    for suffix in SUFFIXES:
        described = name.removesuffix(suffix)
        if described != name and (described in OUTPUTS or described + RULE_SUFFIX in rule_columns):
            return "label" if suffix == RULE_SUFFIX and name not in rule_columns else "detail"
    if name in LEADING_COLUMNS or name in _TAKEN_IN_FORMAT_1:
        return "detail"
    if name in _CAME_WITH_OPTIONS:
        return "detail" if has_options else "label"
    if name in DETAIL_COLUMNS:
        return "detail" if has_paths else "label"
    if is_after_note or not _is_in_order(header):
        return "label"
    return "detail" if name == SOURCE else "output"
