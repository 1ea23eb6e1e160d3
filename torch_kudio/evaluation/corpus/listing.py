"""The named audio files of one side of a comparison: a folder, a Kaldi list, one file or a Python collection."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from ...errors import InputError
from ..spreadsheet import column_key, read_text
from ..text import natural

PathLike: TypeAlias = str | os.PathLike[str]
Files: TypeAlias = PathLike | Iterable[Any] | Mapping[str, Any]  # The entries are paths, arrays or tensors.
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
REFERENCE_COLUMNS = ("reference", "clean", "ref", "target", "source_1_path")  # The last is LibriMix's.
_LIST_SUFFIXES = (".scp", ".txt", ".lst", ".list")


class Held(str):
    """Stands where a path would, for audio that is in memory."""

    signal: Any
    rate: int

    def __new__(cls, name: str, signal: Any, rate: int) -> "Held":
        held = super().__new__(cls, f"the array {name}")
        held.signal, held.rate = signal, rate
        return held


def kind_of(files: Files) -> str:
    """One of folder, scp, manifest, file, mapping, list, and arrays, which is a list that has no names."""
    if not isinstance(files, (str, os.PathLike)):
        unnamed = is_array(files) or (isinstance(files, Sequence) and any(map(is_array, files)))
        return "mapping" if isinstance(files, Mapping) else "arrays" if unnamed else "list"
    if os.path.isdir(files):
        return "folder"
    if not os.path.exists(files):
        raise InputError(f"There is no file or folder {os.fspath(files)!r}.")
    suffix = Path(files).suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{os.fspath(files)} is a workbook. Save the manifest as CSV UTF-8.")
    if suffix in _LIST_SUFFIXES and suffix != ".scp":  # A spreadsheet saves tab-separated text under such a name too.
        first = re.split("[,;\t]", read_text(os.fspath(files)).lstrip().partition("\n")[0])
        return "manifest" if any(column_key(cell.strip('"')) in REFERENCE_COLUMNS for cell in first) else "scp"
    return "scp" if suffix == ".scp" else "manifest" if suffix in MANIFEST_SUFFIXES else "file"


def list_files(files: Files, sample_rate: int | None = None) -> Listing:
    """The files with their names, which have no extension. Arrays in a list go by their positions."""
    kind = kind_of(files)
    if isinstance(files, Mapping):
        return list(_entries(files, "", sample_rate))
    if not isinstance(files, (str, os.PathLike)):
        entries = (
            files if isinstance(files, Iterable) and getattr(files, "ndim", 2) + (kind != "arrays") > 1 else [files]
        )
        paths = [_path(str(index), entry, sample_rate) for index, entry in enumerate(entries)]
        return list(zip(map(str, range(len(paths))) if kind == "arrays" else names_of(paths), paths, strict=True))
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


def local_path(path: str, folder: str = "") -> str:
    """A path from a list, which may have been written on Windows."""
    given = os.path.join(folder, path)
    return os.path.join(folder, path.replace("\\", "/")) if "\\" in path and not os.path.exists(given) else given


def is_array(value: object) -> bool:
    """Whether it is a tensor or a NumPy array, told without importing either."""
    return hasattr(value, "ndim") and hasattr(value, "dtype") and not hasattr(value, "iloc")


def _path(name: str, value: Any, sample_rate: int | None) -> str:
    if is_array(value):
        if sample_rate is None:
            raise InputError("Arrays and tensors need sample_rate=.")
        return Held(name, value, sample_rate)
    if not isinstance(value, (str, os.PathLike)):
        raise InputError(f"Expected the path of an audio file, an array or a tensor, not {type(value).__name__}.")
    return os.fspath(value)


def _entries(files: Mapping[Any, Any], prefix: str, sample_rate: int | None) -> Iterator[tuple[str, str]]:
    """A dict within a dict stands for a subfolder."""
    for key, value in files.items():
        if isinstance(value, Mapping):
            yield from _entries(value, f"{prefix}{key}/", sample_rate)
        else:
            yield f"{prefix}{key}", _path(f"{prefix}{key}", value, sample_rate)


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
        listing.append((name, local_path(file)))
    return listing
