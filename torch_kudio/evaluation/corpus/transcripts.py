"""Reads transcripts as corpora publish them: in a folder, a Kaldi `text` file, a table or a dict."""

import os
import re
from collections.abc import Mapping, Sequence
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple, TypeAlias

from ...errors import InputError
from ..spreadsheet import Sheet, cells_by_column, column_key, read_sheet, read_text
from .listing import PathLike

Texts: TypeAlias = PathLike | Mapping[str, str]

# Of each of these, a table's first is used.
_TEXT_COLUMNS = ("text", "sentence", "transcript", "transcription")
_FILE_COLUMNS = ("path", "file", "file_name", "filename", "audio", "reference", "clean", "estimate", "enhanced")

_LIBRITTS_TABLES = (".trans.tsv", ".book.tsv")
_LIBRITTS_NAME = re.compile(r"\d+_\d+_\d{6}_\d{6}")
_TIMIT_NAME = re.compile(r"s[aix]\d+", re.IGNORECASE)
_TIMIT_SAMPLE_RANGE = re.compile(r"0\s+\d{4,}\s+")  # TIMIT's texts start with their first and last sample.


class Rank(IntEnum):
    """LibriTTS has each text three times. Of the transcripts that go by one name, the one that ranks first is used."""

    PLAIN = 0
    ORIGINAL_BY_FULL_NAME = 1  # `x.original.txt` as `x.original`, which `strip` can turn into `x`.
    NORMALIZED = 2  # `x.normalized.txt` as `x`.
    CHAPTER_TABLE = 3  # A row of a `.trans.tsv`.
    ORIGINAL = 4  # `x.original.txt` as `x`.


class Transcript(NamedTuple):
    """A text, and the name of the recording that it belongs to."""

    name: str
    content: str | Path  # A file is read only once a recording needs it, so a README may be in any encoding.
    rank: Rank = Rank.PLAIN

    def read(self) -> str:
        """The text itself."""
        return read_text(str(self.content)).strip() if isinstance(self.content, Path) else self.content


def list_transcripts(texts: Texts) -> list[Transcript]:
    """The transcripts of a dict, a folder or a file."""
    if isinstance(texts, Mapping):
        for name, text in texts.items():
            if not isinstance(text, str):
                raise InputError(f"The text of {name} must be a string, not {type(text).__name__}.")
        return [Transcript(str(name), text) for name, text in texts.items()]
    if not isinstance(texts, (str, os.PathLike)):
        raise InputError(f"text must be a path or a dict from ids to texts, not {type(texts).__name__}.")
    path = Path(texts)
    return _list_folder(path) if path.is_dir() else _read_file(path)


def read_transcripts(transcripts: Sequence[Transcript]) -> dict[Transcript, str]:
    """The text of each transcript, without TIMIT's sample numbers.

    A file is taken for TIMIT's if it is named as TIMIT names them, or if all of the files start with such numbers.
    """
    texts = {transcript: transcript.read() for transcript in transcripts}
    all_have_numbers = all(_TIMIT_SAMPLE_RANGE.match(text) for text in texts.values() if text)
    for transcript, text in texts.items():
        file = transcript.content
        numbers = _TIMIT_SAMPLE_RANGE.match(text)
        if numbers and isinstance(file, Path) and (all_have_numbers or _TIMIT_NAME.fullmatch(file.stem)):
            texts[transcript] = text[numbers.end() :]
    return texts


def _list_folder(folder: Path) -> list[Transcript]:
    """The transcripts in a folder and below it. A `.txt` file holds one text, which is named after the file."""
    transcripts = []
    for file in sorted(folder.rglob("*.[tT][xXsS][tTvV]")):
        if file.name.startswith("."):
            continue
        path = file.relative_to(folder)
        if file.name.endswith(".trans.txt"):  # LibriSpeech has a Kaldi file for each chapter.
            transcripts += _read_file(file)
        elif file.name.endswith(".trans.tsv"):  # LibriTTS has a table. Its `.book.tsv` adds no text that has audio.
            for row in _read_file(file):
                transcripts.append(Transcript((path.parent / row.name).as_posix(), row.content, Rank.CHAPTER_TABLE))
        elif file.suffix.lower() == ".txt":
            transcripts += _names_of_file(path.with_suffix("").as_posix(), file)
    return transcripts


def _names_of_file(name: str, file: Path) -> list[Transcript]:
    """A file's text under each name that it goes by."""
    if name.endswith(".normalized"):
        return [Transcript(name, file), Transcript(name.removesuffix(".normalized"), file, Rank.NORMALIZED)]
    if name.endswith(".original"):
        return [
            Transcript(name, file, Rank.ORIGINAL_BY_FULL_NAME),
            Transcript(name.removesuffix(".original"), file, Rank.ORIGINAL),
        ]
    return [Transcript(name, file)]


def _read_file(path: Path) -> list[Transcript]:
    """Read a table with a header, a table of LibriTTS, or a Kaldi file."""
    text = read_text(str(path))
    sheet = read_sheet(text, str(path), _is_header)
    if sheet.rows:
        return _read_table(sheet, path)

    lines = [line.strip() for line in text.split("\n") if line.strip()]
    wide_lines = [line for line in lines if len(re.split(r"\s*\t\s*", line)) > 2]
    if len(wide_lines) <= len(lines) / 2:
        return [_read_kaldi_line(line) for line in lines]
    if path.name.endswith(_LIBRITTS_TABLES) or all(_LIBRITTS_NAME.match(line) for line in wide_lines):
        return [_read_libritts_line(line) for line in lines]
    raise InputError(
        f"{path} has more than two columns, so it is not clear which holds the texts. "
        "Add a header that names that column text, and the column of names id or path."
    )


def _read_kaldi_line(line: str) -> Transcript:
    """A line has a name and then its text, which may be empty."""
    name, *text = line.split(maxsplit=1)
    return Transcript(name, "".join(text))


def _read_libritts_line(line: str) -> Transcript:
    """A line has a name, the book's text and the normalised text. In a `.book.tsv`, numbers follow."""
    name, *cells = line.split("\t")
    text = cells[1] if len(cells) > 1 else ""
    return Transcript(name.strip(), text.strip())


def _is_header(columns: list[str]) -> bool:
    has_texts = any(column in _TEXT_COLUMNS for column in columns)
    has_names = any(column == "id" or column in _FILE_COLUMNS for column in columns)
    return has_texts and has_names


def _read_table(sheet: Sheet, path: Path) -> list[Transcript]:
    """Read a table such as Common Voice's. A row's text goes by its id and by its file."""
    header_line, header = sheet.rows[0]
    columns = [column_key(heading) for heading in header]
    text_column = next(column for column in _TEXT_COLUMNS if column in columns)
    file_column = next((column for column in _FILE_COLUMNS if column in columns), None)
    name_columns = [column for column in ("id", file_column) if column is not None and column in columns]
    for column in (text_column, *name_columns):
        if columns.count(column) > 1:
            raise InputError(f"{path}, line {header_line}: more than one column is named {column}.")

    transcripts = []
    for line, cells in sheet.rows[1:]:
        row = cells_by_column(columns, cells, f"{path}, line {line}")
        for column in name_columns:
            if row[column]:
                transcripts.append(Transcript(row[column].replace("\\", "/"), row[text_column]))
    return transcripts
