"""Text files, and tables in them, as people and their programs save them. Manifests and results share this reader."""

import csv
import io
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError


class Sheet(NamedTuple):
    """The rows of a table from its header on, each with its line number. Empty rows are left out."""

    rows: list[tuple[int, list[str]]]
    delimiter: str


def column_key(heading: str) -> str:
    """A heading without the letter case and spacing that do not tell columns apart."""
    return "_".join(heading.casefold().split())


def read_text(path: str) -> str:
    """A file as text, with plain line ends and without the byte-order marks of the files that it was joined from."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet: CSV UTF-8).") from error
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text: it holds zero bytes. Save it as UTF-8.")
    return text.replace("\n\ufeff", "\n")


def read_sheet(text: str, path: str, is_header: Callable[[list[str]], bool]) -> Sheet:
    """The table under the first row whose keys pass for a header, by the separator that gives it most columns."""
    sheets = [Sheet(_rows(text, delimiter, path, is_header), delimiter) for delimiter in ",;\t|"]
    sheet = max(sheets, key=lambda sheet: sum(map(bool, sheet.rows[0][1])) if sheet.rows else 0)
    columns = len(sheet.rows[0][1]) if sheet.rows else 0
    for line, cells in sheet.rows:
        if any(part.count(sheet.delimiter) >= columns - 1 for cell in cells for part in cell.split("\n")[1:]):
            raise InputError(f"{path}, line {line}: a quote is not closed, and its cell swallows the rows below.")
    return sheet


def _rows(text: str, delimiter: str, path: str, is_header: Callable[[list[str]], bool]) -> list[tuple[int, list[str]]]:
    if delimiter != "," and delimiter not in text:
        return []
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows: list[tuple[int, list[str]]] = []
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)) and (rows or is_header([column_key(cell) for cell in cells])):
                rows.append((line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}. Look for a quote that is not closed.") from error
    return rows
