"""Reads text files and CSV tables as people and spreadsheets save them. Manifests and results share this reader."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeAlias

from ..errors import InputError

NumberedRow: TypeAlias = tuple[int, list[str]]  # The line on which a row starts, and its cells.

_DELIMITERS = (",", ";", "\t", "|")

# In a tab-separated table, a cell that starts with a quote. It is a quoted cell only if it also ends with one, and if
# it does not hold both tabs and line breaks, as it would if it ran on into the rows below.
_TAB_CELL_WITH_QUOTE = re.compile(
    r"""
    (?<![^\t\n]) [ ]*                                           # At the start of a cell:
    (?: (?: "(?:[^"\t]|"")*" | "(?:[^"\n]|"")*" ) [ ]* (?![^\t\n])  # a quoted cell,
      | (?P<plain> "[^\t\n]* )                                  # or plain text.
    )
    """,
    re.VERBOSE,
)


class Sheet(NamedTuple):
    """The rows of a table from its header on, each with its line number. Empty rows are left out."""

    rows: list[NumberedRow]
    delimiter: str


def column_key(heading: str) -> str:
    """The name of a column: its heading in lower case, with underscores for spaces."""
    return "_".join(heading.casefold().split())


def means_no_value(cell: str) -> bool:
    """Whether a cell is what pandas, R or a spreadsheet writes for a missing number."""
    return cell.strip().lower() in ("nan", "na", "n/a", "#n/a", "<na>", "null")


def cells_by_column(columns: list[str], cells: list[str], where: str) -> dict[str, str]:
    """A row's cells, without spaces around them. A short row leaves its last columns empty."""
    cells = [cell.strip() for cell in cells]
    if any(cells[len(columns) :]):
        raise InputError(
            f"{where}: {len(cells)} cells under {len(columns)} headings. "
            "Put quotes around a cell that holds the separator."
        )
    return dict.fromkeys(columns, "") | dict(zip(columns, cells, strict=False))


def read_text(path: str) -> str:
    """The text of a UTF-8 file, with plain line ends and without byte-order marks."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet: CSV UTF-8).") from error
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text: it holds zero bytes. Save it as UTF-8.")
    return text.replace("\n\ufeff", "\n")  # A file that was joined from several has a mark where each began.


def read_sheet(text: str, path: str, is_header: Callable[[list[str]], bool]) -> Sheet:
    """Parse the table in a file's text. `path` is only for messages.

    The table starts at the first row whose column keys satisfy `is_header`, and has no rows if none does. The delimiter
    is the one that splits the header into the most headings. Tab-separated tables are often written without quoting,
    so there a quote that does not enclose its cell is part of the text.
    """
    delimiter = max(_DELIMITERS, key=lambda delimiter: _heading_count(text, delimiter, path, is_header))
    sheet = Sheet(list(_parse(text, delimiter, path, is_header)), delimiter)
    if sheet.rows and delimiter != "\t":
        _check_quotes(sheet, text, path)
    return sheet


def _parse(text: str, delimiter: str, path: str, is_header: Callable[[list[str]], bool]) -> Iterator[NumberedRow]:
    """The rows from the header on, as one delimiter splits them."""
    if delimiter != "," and delimiter not in text:  # The comma is always tried, for a table of one column.
        return
    if delimiter == "\t" and '"' in text:
        text = _TAB_CELL_WITH_QUOTE.sub(_quoted, text)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    has_header = False
    line = 1
    try:
        for cells in reader:
            has_content = any(map(str.strip, cells))
            if has_content and (has_header or is_header([column_key(cell) for cell in cells])):
                has_header = True
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if has_header:  # Otherwise this is not the table's delimiter.
            raise InputError(f"{path}, line {line}: {error}. Look for a quote that is not closed.") from error


def _quoted(cell: re.Match[str]) -> str:
    """A cell as the `csv` module needs it to keep the quotes of plain text."""
    if cell["plain"] is None:
        return cell[0]
    return '"' + cell["plain"].replace('"', '""') + '"'


def _heading_count(text: str, delimiter: str, path: str, is_header: Callable[[list[str]], bool]) -> int:
    _, header = next(_parse(text, delimiter, path, is_header), (0, []))
    return sum(1 for heading in header if heading)


def _check_quotes(sheet: Sheet, text: str, path: str) -> None:
    """Refuse a cell of several lines if its quote is never closed, or is closed only by a stray one in a later row."""
    lines = text.split("\n")
    header_line, header = sheet.rows[0]
    has_spaces_after_delimiters = f"{sheet.delimiter} " in lines[header_line - 1]
    for line, cells in sheet.rows:
        long_cells = [cell for cell in cells if "\n" in cell.rstrip()]
        if not long_cells:
            continue
        line_count = 1 + sum(cell.count("\n") for cell in cells)
        as_written = "\n".join(lines[line - 1 : line - 1 + line_count])
        is_closed = _quotes_are_closed(as_written, sheet.delimiter)
        for cell in long_cells:
            has_delimiters_for_a_row = cell.count(sheet.delimiter) >= len(header) - 1
            is_prose = len(header) > 1 and not has_spaces_after_delimiters and _is_prose(cell, sheet.delimiter)
            if not is_closed or (has_delimiters_for_a_row and not is_prose):
                raise InputError(
                    f"{path}, line {line}: a quote is not closed, and its cell swallows the rows below. "
                    "Close the quote or, if the cell is meant to have several lines, join them."
                )


def _quotes_are_closed(row: str, delimiter: str) -> bool:
    row = re.sub('" +', '"', row)  # Spaces after a closing quote are harmless.
    try:
        next(csv.reader(io.StringIO(row), delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return False
    return True


def _is_prose(cell: str, delimiter: str) -> bool:
    """Whether each delimiter in a cell is punctuation: it is followed by a space, or it is inside a number."""
    without_numbers = re.sub(r"(?<!\S)\W?\d+(,\d{3})+\b", "", cell)
    return not re.search(re.escape(delimiter) + r"[^\s\"']", without_numbers)
