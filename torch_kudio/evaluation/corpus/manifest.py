"""CSV manifests: a row for each reference, with its estimates and whatever describes it."""

import csv
import io
import os
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass

from ...errors import InputError
from ..text import listed
from .listing import names_of, read_text

REFERENCE_COLUMNS = ("reference", "clean", "ref", "target")
BASELINE_COLUMNS = ("baseline", "noisy", "mixture")
_ESTIMATE_COLUMN = re.compile(r"(?:estimate|enhanced)(?:[_ :-]+(.+))?", re.IGNORECASE)


def column_key(heading: str) -> str:
    """A heading without the letter case and spacing that do not tell columns apart."""
    return "_".join(heading.casefold().split())


@dataclass(frozen=True)
class Manifest:
    """The rows of a manifest by line number, each a dict by `column_key`."""

    path: str
    headings: dict[str, str]  # As they were written.
    rows: dict[int, dict[str, str]]

    @property
    def reference_column(self) -> str:
        """The column of reference files."""
        return next(name for name in REFERENCE_COLUMNS if name in self.headings)

    @property
    def baseline_column(self) -> str | None:
        """The column of unprocessed files, if there is one."""
        return next((name for name in BASELINE_COLUMNS if name in self.headings), None)

    @property
    def estimate_columns(self) -> dict[str, str]:
        """The columns `estimate` and `estimate_<system>`, by the name of their system."""
        matches = {key: _ESTIMATE_COLUMN.fullmatch(heading) for key, heading in self.headings.items()}
        named = [(match[1] or key, key) for key, match in matches.items() if match]
        counts = Counter(name for name, _ in named)
        return {name if counts[name] == 1 else key: key for name, key in named}

    def paths(self, column: str) -> list[str]:
        """A column's paths, which start from the manifest's folder. An empty cell stays empty."""
        folder = os.path.dirname(self.path)
        return [row[column] and os.path.join(folder, row[column]) for row in self.rows.values()]

    def labels(self, columns: list[str]) -> list[dict[str, str]]:
        """Each row's values in some columns. Values that look the same, whatever their spaces, are made the same."""
        return [
            {column: unicodedata.normalize("NFC", " ".join(row[column].split())) for column in columns}
            for row in self.rows.values()
        ]

    def ids(self, file_columns: list[str]) -> list[str]:
        """The `id` column, or else the names in the first of `file_columns` that tells all rows apart."""
        if "id" not in self.headings:
            for column in file_columns:
                paths = self.paths(column)
                if all(paths) and len(set(names := names_of(paths))) == len(paths):
                    return names
            raise InputError(f"{self.path}: rows repeat the same files. Remove the repeats, or add an id column.")
        lines: dict[str, int] = {}
        for line, row in self.rows.items():
            if not row["id"]:
                raise InputError(f"{self.path}, line {line}: the id is empty.")
            if lines.setdefault(row["id"], line) != line:
                raise InputError(f"{self.path}: lines {lines[row['id']]} and {line} have the same id, {row['id']!r}.")
        return list(lines)


def read_manifest(path: str) -> Manifest:
    """Read a manifest. Its header is the first row with a reference column; rows above it are a title."""
    text = read_text(path)
    tables = {delimiter: _table(text, delimiter, path) for delimiter in ",;\t|"}
    delimiter, table = max(tables.items(), key=lambda entry: sum(map(bool, entry[1][0][1])) if entry[1] else 0)
    if not table:
        raise InputError(
            f"{path} has no header row with a column of reference files. Name that column "
            f"{' or '.join(REFERENCE_COLUMNS)}, and separate columns by commas, semicolons or tabs."
        )
    (header_line, header), *body = table
    keys = [column_key(heading) for heading in header]
    repeated = [key for key, count in Counter(keys).items() if key and count > 1]
    if repeated:
        raise InputError(f"{path}, line {header_line}: more than one column is named {listed(repeated)}.")
    manifest = Manifest(path, {key: heading for key, heading in zip(keys, header, strict=True) if key}, {})
    for line, cells in body:
        if not any(cells) or cells == header:
            continue
        if any(part.count(delimiter) >= len(keys) - 1 for cell in cells for part in cell.split("\n")[1:]):
            raise InputError(f"{path}, line {line}: a quote is not closed, and its cell swallows the rows below.")
        if any(cells[len(keys) :]):
            raise InputError(
                f"{path}, line {line}: {len(cells)} cells under {len(keys)} headings. "
                "Put quotes around a cell that holds the separator."
            )
        row = dict.fromkeys(keys, "") | dict(zip(keys, cells, strict=False))
        if not row[manifest.reference_column]:
            raise InputError(f"{path}, line {line}: the {manifest.reference_column} cell is empty.")
        manifest.rows[line] = row
    if not manifest.rows:
        raise InputError(f"{path} has no rows below its header.")
    return manifest


def _table(text: str, delimiter: str, path: str) -> list[tuple[int, list[str]]]:
    """The rows from the header on, with their line numbers; none if this delimiter shows no header."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows: list[tuple[int, list[str]]] = []
    line = 1
    try:
        for cells in reader:
            if rows or any(column_key(cell) in REFERENCE_COLUMNS for cell in cells):
                rows.append((line, [cell.strip() for cell in cells]))
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}. Look for a quote that is not closed.") from error
    return rows
