"""Manifests: a row for each reference, with its estimates and any further columns that describe it."""

import itertools
import json
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ...errors import InputError
from ..spreadsheet import NumberedRow, cells_by_column, column_key, read_sheet, read_text
from ..text import listed
from .listing import JSON_SUFFIXES, REFERENCE_COLUMNS, local_path, names_with_repeats

BASELINE_COLUMNS = ("baseline", "noisy", "mixture", "mixture_path", "noisy_filepath")
_NEMO_ESTIMATE = "audio_filepath"
_ESTIMATE_COLUMN = re.compile(r"(?:estimate|enhanced)(?:[_ :-]+(?P<system>.+))?", re.IGNORECASE)
_NUMBERED_COLUMN = re.compile(r"(?P<signal>.+?)_(?:s|spk|source_?)?(?P<number>\d+)(?:_path)?")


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
        """The references of several sources: LibriMix's `source_1_path`, `source_2_path`, ..., or `reference_1`, ..."""
        if "source_1_path" in self.headings:
            return [column for column in self.numbered_columns("source") if column.endswith("_path")]
        return self.numbered_columns("reference")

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
        if not systems and _NEMO_ESTIMATE in self.headings:
            return {"estimate": _NEMO_ESTIMATE}
        counts = Counter(systems.values())
        columns = {}
        for column, system in systems.items():
            name = system if counts[system] == 1 else column
            columns[name] = column
        return columns

    @property
    def estimates_of_sources(self) -> dict[str, str]:
        """`estimate_columns` for a separation, where `estimate_1`, `estimate_2`, ... are the one system `estimate`."""
        systems = {}
        for system, column in self.estimate_columns.items():
            match = _NUMBERED_COLUMN.fullmatch(column)
            if match and column in self.numbered_columns(match["signal"]):
                column = match["signal"]
                system = column.partition("_")[2] or column
            systems[system] = column
        return systems

    def numbered_columns(self, signal: object) -> list[str]:
        """The columns `<signal>_1`, `<signal>_2`, ... in the order of their numbers, which start at 0 or 1."""
        if not isinstance(signal, str):
            return []
        numbered = []
        for column in self.headings:
            match = _NUMBERED_COLUMN.fullmatch(column)
            if match and match["signal"] == column_key(signal):
                numbered.append((int(match["number"]), column))
        numbered.sort()
        return [column for _, column in numbered] if numbered and numbered[0][0] <= 1 else []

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

    def ids(self, file_columns: list[str], choices_of_endings: list[list[str]]) -> list[str]:
        """The id of each row. Without an id column, the first of `file_columns` whose names all differ gives them.

        A segment's name gets an ending, such as `@12.5`. Each choice has an ending for every row, and the first choice
        that makes the names differ is taken.
        """
        if self.id_column is not None:
            return self._written_ids(self.id_column)
        for endings, column in itertools.product(choices_of_endings, file_columns):
            paths = self.paths(column)
            if not all(paths):
                continue
            names = [name + ending for name, ending in zip(names_with_repeats(paths), endings, strict=True)]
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
    is_json = path.lower().endswith(JSON_SUFFIXES)
    table = _read_json_lines(path, references) if is_json else _read_table(path, references)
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
        row = cells_by_column(columns, cells, f"{path}, line {line}")
        if required_column and not row[required_column]:
            raise InputError(f"{path}, line {line}: the {required_column} cell is empty.")
        manifest.rows[line] = row
    if not manifest.rows:
        raise InputError(f"{path} has no rows below its header.")
    return manifest


def _is_header(columns: list[str], references: bool) -> bool:
    """Whether some columns hold references. If none are needed, a column of estimates will do."""
    if any(column in REFERENCE_COLUMNS for column in columns):
        return True
    return not references and any(_ESTIMATE_COLUMN.fullmatch(column) or column == _NEMO_ESTIMATE for column in columns)


def _read_table(path: str, references: bool) -> list[NumberedRow]:
    """The header and the rows below it, without spaces around their cells."""
    sheet = read_sheet(read_text(path), path, lambda columns: _is_header(columns, references))
    if not sheet.rows:
        content = "reference" if references else "audio"
        wanted = " or ".join(REFERENCE_COLUMNS[:4]) if references else "estimate"
        raise InputError(
            f"{path} has no header row with a column of {content} files. Name that column {wanted}, and separate "
            "columns by commas, semicolons or tabs."
        )
    return [(line, [cell.strip() for cell in cells]) for line, cells in sheet.rows]


def _read_json_lines(path: str, references: bool) -> list[NumberedRow]:
    """JSON lines as a table, whose header holds the keys of all lines."""
    objects = {}
    for line, text in enumerate(read_text(path).split("\n"), 1):
        if not text.strip():
            continue
        advice = "A manifest in JSON has one whole object on each line."
        try:
            objects[line] = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}, line {line}: {getattr(error, 'msg', 'it is too deep')}. {advice}") from error
        if not isinstance(objects[line], dict):
            raise InputError(f"{path}, line {line} is not an object. {advice}")

    header = list(dict.fromkeys(key for entry in objects.values() for key in entry))
    if not _is_header([column_key(key) for key in header], references):
        wanted = "reference or target_filepath, or give --no-reference" if references else _NEMO_ESTIMATE
        raise InputError(f"{path} has the keys {listed(header, 8) or 'of no file'}. Add {wanted}.")
    rows = [(line, [_as_cell(entry.get(key)) for key in header]) for line, entry in objects.items()]
    return [(1, header), *rows]


def _as_cell(value: object) -> str:
    if value is None:
        return ""
    return value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _normalized(label: str) -> str:
    return unicodedata.normalize("NFC", " ".join(label.split()))
