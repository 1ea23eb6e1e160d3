"""Reads text files and CSV tables as people and spreadsheets save them. Manifests and results share this reader."""

import csv
import io
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeAlias

from ..errors import InputError

NumberedRow: TypeAlias = tuple[int, list[str]]  # The line on which a row starts, and its cells.

_DELIMITERS = (",", ";", "\t", "|")


class Sheet(NamedTuple):
    """The rows of a table from its header on, each with its line number. Empty rows are left out."""

    rows: list[NumberedRow]
    delimiter: str


def column_key(heading: str) -> str:
    """The name of a column: its heading in lower case, with underscores for spaces."""
    return "_".join(heading.casefold().split())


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
    is the one that splits the header into the most headings.
    """
    candidates = [Sheet(_parse(text, delimiter, path, is_header), delimiter) for delimiter in _DELIMITERS]
    sheet = max(candidates, key=_heading_count)
    _check_quotes(sheet, path)
    return sheet


def _parse(text: str, delimiter: str, path: str, is_header: Callable[[list[str]], bool]) -> list[NumberedRow]:
    """The rows from the header on, as one delimiter splits them."""
    if delimiter != "," and delimiter not in text:  # The comma is always tried, for a table of one column.
        return []
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows: list[NumberedRow] = []
    line = 1
    try:
        for cells in reader:
            has_content = any(map(str.strip, cells))
            is_below_header = bool(rows)
            if has_content and (is_below_header or is_header([column_key(cell) for cell in cells])):
                rows.append((line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}. Look for a quote that is not closed.") from error
    return rows


def _heading_count(sheet: Sheet) -> int:
    if not sheet.rows:
        return 0
    _, header = sheet.rows[0]
    return sum(1 for heading in header if heading)


def _check_quotes(sheet: Sheet, path: str) -> None:
    """Refuse a cell of several lines if one of its later lines has as many delimiters as a whole row."""
    if not sheet.rows:
        return
    _, header = sheet.rows[0]
    delimiters_per_row = len(header) - 1
    for line, cells in sheet.rows:
        for cell in cells:
            for later_line in cell.split("\n")[1:]:
                if later_line.count(sheet.delimiter) >= delimiters_per_row:
                    raise InputError(
                        f"{path}, line {line}: a quote is not closed, and its cell swallows the rows below."
                    )
