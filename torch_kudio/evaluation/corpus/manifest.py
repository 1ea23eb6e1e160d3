"""CSV manifests: a row for each reference, with its estimates and whatever describes it."""

import os
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass

from ...errors import InputError
from ..spreadsheet import column_key, read_sheet, read_text
from ..text import listed
from .listing import REFERENCE_COLUMNS, local_path, names_of

BASELINE_COLUMNS = ("baseline", "noisy", "mixture", "mixture_path")
_ESTIMATE_COLUMN = re.compile(r"(?:estimate|enhanced)(?:[_ :-]+(.+))?", re.IGNORECASE)


@dataclass(frozen=True)
class Manifest:
    """The rows of a manifest by line number, each a dict by `column_key`."""

    path: str
    headings: dict[str, str]  # As they were written.
    rows: dict[int, dict[str, str]]

    @property
    def reference_column(self) -> str | None:
        """The column of reference files, if there is one."""
        return next((name for name in REFERENCE_COLUMNS if name in self.headings), None)

    @property
    def source_columns(self) -> list[str]:
        """The columns `source_1_path`, `source_2_path`, ... of LibriMix's metadata."""
        return [name for name in (f"source_{number}_path" for number in range(1, 21)) if name in self.headings]

    @property
    def id_column(self) -> str | None:
        """The column that names the rows, if there is one."""
        return next(
            (name for name in ("id", *["mixture_id"] * bool(self.source_columns)) if name in self.headings), None
        )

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
        return [row[column] and local_path(row[column], folder) for row in self.rows.values()]

    def labels(self, columns: list[str]) -> list[dict[str, str]]:
        """Each row's values in some columns. Values that look the same, whatever their spaces, are made the same."""
        return [
            {column: unicodedata.normalize("NFC", " ".join(row[column].split())) for column in columns}
            for row in self.rows.values()
        ]

    def ids(self, file_columns: list[str]) -> list[str]:
        """The `id` column, or else the names in the first of `file_columns` that tells all rows apart."""
        if (key := self.id_column) is None:
            for column in file_columns:
                paths = self.paths(column)
                if all(paths) and len(set(names := names_of(paths))) == len(paths):
                    return names
            raise InputError(f"{self.path}: rows repeat the same files. Remove the repeats, or add an id column.")
        lines: dict[str, int] = {}
        for line, row in self.rows.items():
            if not row[key]:
                raise InputError(f"{self.path}, line {line}: the id is empty.")
            if lines.setdefault(row[key], line) != line:
                raise InputError(f"{self.path}: lines {lines[row[key]]} and {line} have the same id, {row[key]!r}.")
        return list(lines)


def read_manifest(path: str, *, references: bool = True) -> Manifest:
    """Read a manifest. Its header is the first row with a column of references or, without those, of estimates."""

    def is_header(keys: list[str]) -> bool:
        return any(key in REFERENCE_COLUMNS or (not references and _ESTIMATE_COLUMN.fullmatch(key)) for key in keys)

    table = [
        (line, [cell.strip() for cell in cells]) for line, cells in read_sheet(read_text(path), path, is_header).rows
    ]
    if not table:
        wanted = " or ".join(REFERENCE_COLUMNS[:4]) if references else "estimate"
        raise InputError(
            f"{path} has no header row with a column of {'reference' if references else 'audio'} files. Name that "
            f"column {wanted}, and separate columns by commas, semicolons or tabs."
        )
    (header_line, header), *body = table
    keys = [column_key(heading) for heading in header]
    repeated = [key for key, count in Counter(keys).items() if key and count > 1]
    if repeated:
        raise InputError(f"{path}, line {header_line}: more than one column is named {listed(repeated)}.")
    manifest = Manifest(path, {key: heading for key, heading in zip(keys, header, strict=True) if key}, {})
    for line, cells in body:
        if cells == header:
            continue
        if any(cells[len(keys) :]):
            raise InputError(
                f"{path}, line {line}: {len(cells)} cells under {len(keys)} headings. "
                "Put quotes around a cell that holds the separator."
            )
        row = dict.fromkeys(keys, "") | dict(zip(keys, cells, strict=False))
        if references and not row[str(manifest.reference_column)]:
            raise InputError(f"{path}, line {line}: the {manifest.reference_column} cell is empty.")
        manifest.rows[line] = row
    if not manifest.rows:
        raise InputError(f"{path} has no rows below its header.")
    return manifest
