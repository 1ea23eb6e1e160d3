"""The named audio files of one side of a comparison: a folder, a Kaldi list, one file or a Python collection."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TypeAlias

from ...errors import InputError
from ..text import natural

PathLike: TypeAlias = str | os.PathLike[str]
Files: TypeAlias = PathLike | Iterable[PathLike] | Mapping[str, PathLike]
Listing: TypeAlias = list[tuple[str, str]]  # (name, path)

# What libsndfile reads, less .mat and .htk, which in a corpus hold features.
AUDIO_SUFFIXES = frozenset({
    ".8svx", ".aif", ".aifc", ".aiff", ".au", ".avr", ".bwf", ".caf", ".flac", ".iff", ".ircam", ".mp2", ".mp3",
    ".nist", ".oga", ".ogg", ".opus", ".paf", ".pvf", ".rf64", ".sd2", ".sds", ".sf", ".snd", ".sph", ".svx", ".voc",
    ".w64", ".wav", ".wave", ".wv1", ".wve", ".xi",
})  # fmt: skip
# What only PyAV reads. Such a file gives way to one of the same name above, as a video does to its sound track.
MEDIA_SUFFIXES = frozenset({
    ".3gp", ".aac", ".ac3", ".amr", ".ape", ".awb", ".eac3", ".m4a", ".m4b", ".mka", ".mp4", ".mpc", ".shn", ".spx",
    ".tak", ".tta", ".weba", ".webm", ".wma", ".wv",
})  # fmt: skip
MANIFEST_SUFFIXES = (".csv", ".tsv")


def kind_of(files: Files) -> str:
    """One of folder, scp, manifest, file, mapping and list."""
    if not isinstance(files, (str, os.PathLike)):
        return "mapping" if isinstance(files, Mapping) else "list"
    if os.path.isdir(files):
        return "folder"
    if not os.path.exists(files):
        raise InputError(f"There is no file or folder {os.fspath(files)!r}.")
    suffix = Path(files).suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{os.fspath(files)} is a workbook. Save the manifest as CSV UTF-8.")
    return "scp" if suffix == ".scp" else "manifest" if suffix in MANIFEST_SUFFIXES else "file"


def list_files(files: Files) -> Listing:
    """The files with their names, which have no extension."""
    kind = kind_of(files)
    if isinstance(files, Mapping):
        return [(str(name), _path(path)) for name, path in files.items()]
    if not isinstance(files, (str, os.PathLike)):
        paths = [_path(path) for path in (files if isinstance(files, Iterable) else [files])]
        return list(zip(names_of(paths), paths, strict=True))
    path = os.fspath(files)
    if kind == "manifest":
        raise InputError(f"{path} is a manifest, which names the references too. Give it first, in their place.")
    if kind == "folder":
        return sorted(_walk(path, "", frozenset()), key=lambda entry: natural(entry[0]))
    return _read_scp(path) if kind == "scp" else [(Path(path).stem, path)]


def source_folders(files: Files) -> list[str]:
    """The subfolders s1, s2, ... (or spk1, source1) of a separation layout, in order."""
    if not isinstance(files, (str, os.PathLike)) or not os.path.isdir(files):
        return []
    names = [name for name in os.listdir(files) if re.fullmatch(r"(s|spk|src|source)_?\d+", name, re.IGNORECASE)]
    paths = [os.path.join(files, name) for name in sorted(names, key=natural)]
    return [path for path in paths if os.path.isdir(path)]


def names_of(paths: list[str]) -> list[str]:
    """File names without extension or, if those repeat, paths from the folder that all of them share."""
    stems = [os.path.splitext(os.path.basename(path))[0] for path in paths]
    if len(set(stems)) == len(stems):
        return stems
    whole = [os.path.abspath(path) for path in paths]
    root = os.path.commonpath([os.path.dirname(path) for path in whole])
    return [os.path.splitext(os.path.relpath(path, root))[0].replace(os.sep, "/") for path in whole]


def read_text(path: str) -> str:
    """A list or manifest as text, with plain line ends."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet: CSV UTF-8).") from error
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text: it holds zero bytes. Save it as UTF-8.")
    return text


def _path(path: object) -> str:
    if not isinstance(path, (str, os.PathLike)):
        raise InputError(f"Expected the path of an audio file, not {type(path).__name__}. For arrays, use score().")
    return os.fspath(path)


def _walk(folder: str, prefix: str, above: frozenset[str]) -> Iterator[tuple[str, str]]:
    real = os.path.realpath(folder)
    if real in above:  # A link that leads back up.
        return
    try:
        entries = list(os.scandir(folder))
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}.") from error
    parts = [os.path.splitext(entry.name) for entry in entries]
    plain = {stem for stem, suffix in parts if suffix.lower() in AUDIO_SUFFIXES}
    for entry, (stem, suffix) in zip(entries, parts, strict=True):
        if entry.name.startswith("."):
            continue
        if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
            yield from _walk(entry.path, f"{prefix}{entry.name}/", above | {real})
        elif suffix.lower() in AUDIO_SUFFIXES or (suffix.lower() in MEDIA_SUFFIXES and stem not in plain):
            yield prefix + stem, entry.path


def _read_scp(path: str) -> Listing:
    listing = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        fields = line.strip().split(maxsplit=1)
        if not fields or fields[0].startswith("#"):
            continue
        where = f"{path}, line {number}"
        if len(fields) < 2:
            raise InputError(f"{where}: expected a name and a path, found {fields[0]!r}.")
        name, file = fields
        if file.endswith("|") or file.startswith("|") or file == "-":
            raise InputError(f"{where} is a piped command, and commands are never run. List the audio files' paths.")
        if re.search(r"\.ark:\d+", file):
            raise InputError(f"{where} points into a Kaldi archive. Extract the audio and list the files' paths.")
        listing.append((name, file))
    return listing
