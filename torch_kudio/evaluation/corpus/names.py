"""Pairing by name."""

import os
import re
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

from ...errors import InputError
from .listing import Files, Listing

Key: TypeAlias = Callable[[str], str]


def system_names(paths: Sequence[str]) -> list[str]:
    """The last part of each path, with as many folders before it as tell it from the others."""
    whole = [Path(os.path.abspath(path)) for path in paths]
    parts = [(path.with_suffix("") if path.is_file() else path).parts for path in whole]
    names = []
    for path, own in zip(paths, parts, strict=True):
        tails = (own[-count:] for count in range(1, len(own)))
        unique = (tail for tail in tails if sum(other[-len(tail) :] == tail for other in parts) == 1)
        names.append("/".join(next(unique, (os.path.normpath(path),))))
    return names


def origin(files: Files | None) -> str | None:
    """The path that files were given by, if they were."""
    return os.fspath(files) if isinstance(files, (str, os.PathLike)) else None


def name_key(match: str | None, strip: Sequence[str]) -> Key:
    """What must be equal in the names of a pair."""
    try:
        pattern = re.compile(match, re.IGNORECASE) if match else None
    except re.error as error:
        raise InputError(f"The pattern to match, {match!r}, is not a regular expression: {error}.") from error
    affixes = [unicodedata.normalize("NFC", affix).casefold() for affix in strip]

    def key(name: str) -> str:
        name = unicodedata.normalize("NFC", name)  # macOS stores accents apart from their letters.
        if pattern and (found := pattern.search(name)):
            name = "/".join(found.groups("")) if pattern.groups else found[0]
        folder, slash, name = name.casefold().rpartition("/")
        for affix in affixes:
            name = name.removeprefix(affix).removesuffix(affix)
        return folder + slash + name

    return key


def indexed(listing: Listing, key: Key) -> dict[str, tuple[str, str]]:
    """The entries by their keys, which must differ."""
    index: dict[str, tuple[str, str]] = {}
    for name, path in listing:
        own = key(name)
        if own in index:
            raise InputError(
                f"{index[own][1]} and {path} both go by the name {own!r}, so it is not clear which to "
                "pair. Remove or rename one."
            )
        index[own] = name, path
    return index
