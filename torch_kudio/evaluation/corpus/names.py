"""The names of systems, and the keys by which the names of files are compared."""

import functools
import os
import re
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

from ...errors import InputError
from .listing import Files, Listing, NamedFile

Key: TypeAlias = Callable[[str], str]  # Turns a name into its key. Files with equal keys are paired.


def system_names(paths: Sequence[str]) -> list[str]:
    """A name for each path: its last part, with as many folders before it as set it apart from the other paths."""
    all_parts = [_parts(path) for path in paths]
    names = []
    for path, parts in zip(paths, all_parts, strict=True):
        ending = _shortest_unique_ending(parts, all_parts)
        names.append("/".join(ending) if ending else os.path.normpath(path))
    return names


def origin(files: Files | None) -> str | None:
    """The path by which files were given, or None if they came as a Python collection."""
    return os.fspath(files) if isinstance(files, (str, os.PathLike)) else None


def name_key(match: str | None, strip: Sequence[str]) -> Key:
    """The function that turns a name into its key, for the options `match` and `strip`. Letter case is ignored."""
    try:
        pattern = re.compile(match, re.IGNORECASE) if match else None
    except re.error as error:
        raise InputError(f"The pattern to match, {match!r}, is not a regular expression: {error}.") from error
    affixes = [unicodedata.normalize("NFC", affix).casefold() for affix in strip]

    @functools.cache  # The same names come up for the references and for every system.
    def key(name: str) -> str:
        name = unicodedata.normalize("NFC", name)  # macOS stores accents apart from their letters.
        if pattern:
            name = _matched_part(pattern, name)
        folder, slash, file_name = name.casefold().rpartition("/")
        for affix in affixes:
            file_name = file_name.removeprefix(affix).removesuffix(affix)
        return folder + slash + file_name

    return key


def index_by_key(listing: Listing, key: Key) -> dict[str, NamedFile]:
    """The files by the keys of their names. Two files with the same key are refused."""
    index: dict[str, NamedFile] = {}
    for file in listing:
        file_key = key(file.name)
        if file_key in index:
            raise InputError(
                f"{index[file_key].path} and {file.path} both go by the name {file_key!r}, so it is not clear which to "
                "pair. Remove or rename one."
            )
        index[file_key] = file
    return index


def last_part(name: str) -> str:
    """A name without its folders."""
    return name.rpartition("/")[2]


def _parts(path: str) -> tuple[str, ...]:
    """The parts of the absolute path. A file loses its extension, and a folder keeps its whole name."""
    absolute = Path(os.path.abspath(path))
    if absolute.is_file():
        absolute = absolute.with_suffix("")
    return absolute.parts


def _shortest_unique_ending(parts: tuple[str, ...], all_parts: list[tuple[str, ...]]) -> tuple[str, ...] | None:
    """The fewest last parts that no other path ends with, or None if only the whole path would do."""
    for length in range(1, len(parts)):
        ending = parts[-length:]
        if sum(other[-length:] == ending for other in all_parts) == 1:
            return ending
    return None


def _matched_part(pattern: re.Pattern[str], name: str) -> str:
    """The pattern's groups in a name, or its whole match if it has none. A name that does not match stays whole."""
    match = pattern.search(name)
    if match is None:
        return name
    return "/".join(match.groups("")) if pattern.groups else match[0]
