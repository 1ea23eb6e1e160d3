"""The recordings' transcripts, from a manifest's `text` column, a Kaldi `text` file, a folder of `.txt` or a dict."""

import os
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple, TypeAlias

from ...errors import InputError
from ..spreadsheet import read_text
from ..text import listed
from .listing import AUDIO_SUFFIXES, PathLike
from .manifest import Manifest
from .names import Key, last_part
from .recordings import Corpus, Recording

Texts: TypeAlias = PathLike | Mapping[str, str]

_TIMIT_SAMPLE_RANGE = re.compile(r"0 \d{4,} ")  # TIMIT's texts start with the numbers of their first and last sample.


class _Transcript(NamedTuple):
    name: str
    text: str


def add_texts(corpus: Corpus, texts: Texts | None, manifest: Manifest | None, key: Key) -> None:
    """Give the recordings their transcripts: from `texts` if it is given, or else from the manifest's `text` column."""
    if texts is None:
        if manifest and "text" in manifest.headings:
            for recording, row in zip(corpus.recordings, manifest.rows.values(), strict=True):
                recording.text = row["text"]
        return
    transcripts = _read_transcripts(texts)
    _assign(corpus.recordings, _index_texts(transcripts, key), key)
    if not corpus.has_text:
        names = listed([transcript.name for transcript in transcripts])
        ids = listed([recording.id for recording in corpus.recordings])
        raise InputError(f"No name among the texts ({names}) matches a file ({ids}).")


def _read_transcripts(texts: Texts) -> list[_Transcript]:
    if isinstance(texts, Mapping):
        return [_Transcript(str(name), text) for name, text in texts.items()]
    if not isinstance(texts, (str, os.PathLike)):
        raise InputError(f"text must be a path or a dict from ids to texts, not {type(texts).__name__}.")
    path = Path(texts)
    return _read_folder(path) if path.is_dir() else _read_kaldi_text(path)


def _read_kaldi_text(path: Path) -> list[_Transcript]:
    """Read a file in which each line has a name and then its text, which may be empty."""
    transcripts = []
    for line in read_text(str(path)).split("\n"):
        fields = line.split(maxsplit=1)
        if not fields:
            continue
        text = fields[1].strip() if len(fields) > 1 else ""
        transcripts.append(_Transcript(fields[0], text))
    return transcripts


def _read_folder(folder: Path) -> list[_Transcript]:
    """Read the `.txt` files in a folder and below it. Each holds one text, which is named after the file."""
    transcripts = []
    for file in sorted(folder.rglob("*.[tT][xX][tT]")):
        if file.name.startswith("."):
            continue
        if file.name.endswith(".trans.txt"):  # LibriSpeech has a Kaldi file for each chapter.
            transcripts += _read_transcripts(file)
        else:
            name = file.relative_to(folder).with_suffix("").as_posix()
            transcripts.append(_Transcript(name, read_text(str(file)).strip()))
    if all(_TIMIT_SAMPLE_RANGE.match(transcript.text) for transcript in transcripts):
        return [_Transcript(name, text.split(" ", 2)[2]) for name, text in transcripts]
    return transcripts


def _index_texts(transcripts: list[_Transcript], key: Key) -> dict[str, str]:
    """The texts by the keys of their names. A name may repeat only with the same text."""
    texts: dict[str, str] = {}
    for name, text in transcripts:
        if not isinstance(text, str):
            raise InputError(f"The text of {name} must be a string, not {type(text).__name__}.")
        first_text = texts.setdefault(key(name), text)
        if first_text != text:
            raise InputError(f"There are two different texts for {name!r}. Remove one.")
    return texts


def _assign(recordings: list[Recording], texts: dict[str, str], key: Key) -> None:
    """Give each recording the first text that fits it, if any does.

    1. The text is named by the recording's id.
    2. The text is named by the id without its folders.
    3. The two names are equal without their folders, and no other recording or text shares that short name.
    """
    texts_by_short_name = _by_short_name(texts)
    short_ids = [key(last_part(recording.id)) for recording in recordings]
    short_id_counts = Counter(short_ids)
    for recording, short_id in zip(recordings, short_ids, strict=True):
        whole_id = key(recording.id)
        if whole_id in texts:
            recording.text = texts[whole_id]
        elif short_id in texts:
            recording.text = texts[short_id]
        elif short_id_counts[short_id] == 1:
            recording.text = texts_by_short_name.get(short_id)


def _by_short_name(texts: dict[str, str]) -> dict[str, str]:
    """The texts by their names without folders or audio extension. Those that then share a name are left out."""
    audio_suffixes = tuple(AUDIO_SUFFIXES)
    short_names = {}
    for name in texts:
        short_name = PurePosixPath(name).name
        if short_name.endswith(audio_suffixes):
            short_name = os.path.splitext(short_name)[0]
        short_names[name] = short_name
    counts = Counter(short_names.values())
    return {short_name: texts[name] for name, short_name in short_names.items() if counts[short_name] == 1}
