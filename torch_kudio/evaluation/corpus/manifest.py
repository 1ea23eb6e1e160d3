"""CSV manifests: a row for each reference, with its estimates and any further columns that describe it."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ...errors import InputError
from ..spreadsheet import NumberedRow, column_key, read_sheet, read_text
from ..text import listed
from .listing import REFERENCE_COLUMNS, local_path, names_of

BASELINE_COLUMNS = ("baseline", "noisy", "mixture", "mixture_path")
_SOURCE_COLUMNS = tuple(f"source_{number}_path" for number in range(1, 21))
_ESTIMATE_COLUMN = re.compile(r"(?:estimate|enhanced)(?:[_ :-]+(?P<system>.+))?", re.IGNORECASE)


@dataclass(frozen=True)
class Manifest:
    """The contents of a manifest. A column is always named by the `column_key` of its heading."""

    path: str
    headings: dict[str, str]  # Each column's heading as it was written.
    rows: dict[int, dict[str, str]]  # Each row's cells by column, under the row's line number.

    @property
    def reference_column(self) -> str | None:
        """The column of reference files, if there is one."""
        return self._first_present(REFERENCE_COLUMNS)

    @property
    def source_columns(self) -> list[str]:
        """The columns `source_1_path`, `source_2_path`, ... of LibriMix's metadata."""
        return [column for column in _SOURCE_COLUMNS if column in self.headings]

    @property
    def id_column(self) -> str | None:
        """The column that names the rows, if there is one. LibriMix's metadata calls it `mixture_id`."""
        candidates = ["id", "mixture_id"] if self.source_columns else ["id"]
        return self._first_present(candidates)

    @property
    def baseline_column(self) -> str | None:
        """The column of unprocessed files, if there is one."""
        return self._first_present(BASELINE_COLUMNS)

    @property
    def estimate_columns(self) -> dict[str, str]:
        """The columns `estimate` and `estimate_<system>`, by the name of their system.

        If two columns would give the same name, each of their systems is named after its whole column.
        """
        systems = {}
        for column, heading in self.headings.items():
            match = _ESTIMATE_COLUMN.fullmatch(heading)
            if match:
                systems[column] = match["system"] or column
        counts = Counter(systems.values())
        columns = {}
        for column, system in systems.items():
            name = system if counts[system] == 1 else column
            columns[name] = column
        return columns

    def column_for(self, files: object) -> str | None:
        """The column that a user means by giving its name in place of files, if any. `_path` may be left off."""
        if not isinstance(files, str):
            return None
        key = column_key(files)
        return self._first_present([key, f"{key}_path"])

    def paths(self, column: str) -> list[str]:
        """A column's paths, which start from the manifest's folder. An empty cell stays empty."""
        folder = os.path.dirname(self.path)
        cells = [row[column] for row in self.rows.values()]
        return [local_path(cell, folder) if cell else "" for cell in cells]

    def labels(self, columns: list[str]) -> list[dict[str, str]]:
        """Each row's values in some columns. Values that differ only in spacing or Unicode form are made equal."""
        return [{column: _normalized(row[column]) for column in columns} for row in self.rows.values()]

    def ids(self, file_columns: list[str]) -> list[str]:
        """The id of each row. Without an id column, the first of `file_columns` whose names all differ gives them."""
        if self.id_column is not None:
            return self._written_ids(self.id_column)
        for column in file_columns:
            paths = self.paths(column)
            if not all(paths):
                continue
            names = names_of(paths)
            if len(set(names)) == len(names):
                return names
        raise InputError(f"{self.path}: rows repeat the same files. Remove the repeats, or add an id column.")

    def _written_ids(self, column: str) -> list[str]:
        line_of_id: dict[str, int] = {}
        for line, row in self.rows.items():
            row_id = row[column]
            if not row_id:
                raise InputError(f"{self.path}, line {line}: the id is empty.")
            if row_id in line_of_id:
                raise InputError(f"{self.path}: lines {line_of_id[row_id]} and {line} have the same id, {row_id!r}.")
            line_of_id[row_id] = line
        return list(line_of_id)

    def _first_present(self, candidates: Sequence[str]) -> str | None:
        for column in candidates:
            if column in self.headings:
                return column
        return None


def read_manifest(path: str, *, references: bool = True) -> Manifest:
    """Read a manifest. With `references`, every row must name a reference file."""
    table = _read_table(path, references)
    header_line, header = table[0]
    columns = [column_key(heading) for heading in header]
    repeated = [column for column, count in Counter(columns).items() if column and count > 1]
    if repeated:
        raise InputError(f"{path}, line {header_line}: more than one column is named {listed(repeated)}.")

    headings = {column: heading for column, heading in zip(columns, header, strict=True) if column}
    manifest = Manifest(path, headings, rows={})
    required_column = manifest.reference_column if references else None
    for line, cells in table[1:]:
        if cells == header:  # Manifests that were joined repeat their header.
            continue
        if any(cells[len(columns) :]):
            raise InputError(
                f"{path}, line {line}: {len(cells)} cells under {len(columns)} headings. "
                "Put quotes around a cell that holds the separator."
            )
        row = dict.fromkeys(columns, "")  # A short row leaves its last columns empty.
        row.update(zip(columns, cells, strict=False))
        if required_column and not row[required_column]:
            raise InputError(f"{path}, line {line}: the {required_column} cell is empty.")
        manifest.rows[line] = row
    if not manifest.rows:
        raise InputError(f"{path} has no rows below its header.")
    return manifest


def _read_table(path: str, references: bool) -> list[NumberedRow]:
    """The header and the rows below it, without spaces around their cells.

    The header is the first row with a column of references. If none are needed, a column of estimates also marks it.
    """

    def is_header(columns: list[str]) -> bool:
        if any(column in REFERENCE_COLUMNS for column in columns):
            return True
        return not references and any(_ESTIMATE_COLUMN.fullmatch(column) for column in columns)

    sheet = read_sheet(read_text(path), path, is_header)
    if not sheet.rows:
        content = "reference" if references else "audio"
        wanted = " or ".join(REFERENCE_COLUMNS[:4]) if references else "estimate"
        raise InputError(
            f"{path} has no header row with a column of {content} files. Name that column {wanted}, and separate "
            "columns by commas, semicolons or tabs."
        )
    return [(line, [cell.strip() for cell in cells]) for line, cells in sheet.rows]


def _normalized(label: str) -> str:
    return unicodedata.normalize("NFC", " ".join(label.split()))
