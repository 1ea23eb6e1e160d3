"""What is said in each item: from a manifest's `text` column, a Kaldi `text` file, a folder of `.txt` or a dict."""

import os
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import TypeAlias

from ...errors import InputError
from ..spreadsheet import read_text
from ..text import listed
from .items import Corpus
from .listing import AUDIO_SUFFIXES, PathLike
from .manifest import Manifest
from .names import Key

Texts: TypeAlias = PathLike | Mapping[str, str]


def add_texts(corpus: Corpus, texts: Texts | None, manifest: Manifest | None, key: Key) -> None:
    """Give each item the text of its id or, failing that, the one text whose name ends as the id does."""
    if texts is None:
        if manifest and "text" in manifest.headings:
            for item, row in zip(corpus.items, manifest.rows.values(), strict=True):
                item.text = row["text"]
        return
    if not isinstance(texts, (Mapping, str, os.PathLike)):
        raise InputError(f"text must be a path or a dict from ids to texts, not {type(texts).__name__}.")
    entries = [(str(name), text) for name, text in texts.items()] if isinstance(texts, Mapping) else _read(Path(texts))
    by_name: dict[str, str] = {}
    for name, text in entries:
        if not isinstance(text, str):
            raise InputError(f"The text of {name} must be a string, not {type(text).__name__}.")
        if by_name.setdefault(key(name), text) != text:
            raise InputError(f"There are two different texts for {name!r}. Remove one.")
    short = {name: PurePosixPath(name).name for name in by_name}
    short = {
        name: os.path.splitext(last)[0] if last.endswith(tuple(AUDIO_SUFFIXES)) else last
        for name, last in short.items()
    }
    counts = Counter(short.values())
    by_last = {last: by_name[name] for name, last in short.items() if counts[last] == 1}
    lasts = Counter(key(item.id.rpartition("/")[2]) for item in corpus.items)
    for item in corpus.items:
        last = key(item.id.rpartition("/")[2])
        item.text = by_name.get(key(item.id), by_name.get(last, by_last.get(last) if lasts[last] == 1 else None))
    if not corpus.has_text:
        ids = listed([item.id for item in corpus.items])
        raise InputError(f"No name among the texts ({listed([name for name, _ in entries])}) matches a file ({ids}).")


def _read(path: Path) -> list[tuple[str, str]]:
    if not path.is_dir():
        lines = (line.split(maxsplit=1) for line in read_text(str(path)).split("\n"))
        return [(fields[0], "".join(fields[1:]).strip()) for fields in lines if fields]
    entries = []
    for file in sorted(file for file in path.rglob("*.[tT][xX][tT]") if not file.name.startswith(".")):
        if file.name.endswith(".trans.txt"):  # LibriSpeech has a Kaldi file for each chapter.
            entries += _read(file)
        else:
            entries.append((file.relative_to(path).with_suffix("").as_posix(), read_text(str(file)).strip()))
    if all(re.match(r"0 \d{4,} ", text) for _, text in entries):  # TIMIT's start with the first and last sample.
        return [(name, text.split(" ", 2)[2]) for name, text in entries]
    return entries
