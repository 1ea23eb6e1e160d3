"""Lists the audio of the references or of one system: a folder, a Kaldi list, one file or a Python collection."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

from ...errors import InputError
from ..spreadsheet import column_key, read_text
from ..text import natural

PathLike: TypeAlias = str | os.PathLike[str]
Files: TypeAlias = PathLike | Iterable[Any] | Mapping[str, Any]  # The entries are paths, arrays or tensors.
FilesKind: TypeAlias = Literal["folder", "scp", "manifest", "file", "mapping", "list", "arrays"]

# The formats that libsndfile reads, except .mat and .htk, which in a corpus hold features.
AUDIO_SUFFIXES = frozenset({
    ".8svx", ".aif", ".aifc", ".aiff", ".au", ".avr", ".bwf", ".caf", ".flac", ".iff", ".ircam", ".mp2", ".mp3",
    ".nist", ".oga", ".ogg", ".opus", ".paf", ".pvf", ".rf64", ".sd2", ".sds", ".sf", ".snd", ".sph", ".svx", ".voc",
    ".w64", ".wav", ".wave", ".wv1", ".wve", ".xi",
})  # fmt: skip
# The formats that only PyAV reads. In a folder that has both, talk.wav is listed and talk.mp4 is ignored.
MEDIA_SUFFIXES = frozenset({
    ".3gp", ".aac", ".ac3", ".amr", ".ape", ".awb", ".eac3", ".m4a", ".m4b", ".mka", ".mp4", ".mpc", ".shn", ".spx",
    ".tak", ".tta", ".weba", ".webm", ".wma", ".wv",
})  # fmt: skip
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")  # NeMo gives its JSON lines the last of these.
MANIFEST_SUFFIXES = (".csv", ".tsv", *JSON_SUFFIXES)
REFERENCE_COLUMNS = (
    *("reference", "clean", "ref", "target"),
    *("source_1_path", "reference_1"),  # The first of several sources. LibriMix has `source_1_path`.
    *("clean_filepath", "target_filepath", "target_audio_filepath"),  # NeMo's.
)
SOURCE_FOLDER = re.compile(r"(s|spk|src|source)_?\d+", re.IGNORECASE)
_TEXT_SUFFIXES = (".txt", ".lst", ".list")  # Such a file may be a Kaldi list or a manifest.
_WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods")


@dataclass(slots=True)
class NamedFile:
    """An audio file, and the name by which it is paired."""

    name: str
    path: str
    source: str | None = None  # The stem or speaker, if a pattern has read it from the path.


Listing: TypeAlias = list[NamedFile]


class Held(str):
    """Audio that is held in memory. It is a string so that it can stand wherever a path does, as in messages."""

    signal: Any
    rate: int

    def __new__(cls, name: str, signal: Any, rate: int) -> "Held":
        held = super().__new__(cls, f"the array {name}")
        held.signal = signal
        held.rate = rate
        return held


class Summed(str):
    """Audio that is the sum of several files or arrays. Like `Held`, it stands wherever a path does."""

    parts: tuple[str, ...]

    def __new__(cls, parts: Sequence[str]) -> "Summed":
        summed = super().__new__(cls, " + ".join(parts))
        summed.parts = tuple(parts)
        return summed


def files_in(paths: Iterable[str]) -> list[str]:
    """The same paths, with each `Summed` replaced by its parts."""
    files: list[str] = []
    for path in paths:
        files += path.parts if isinstance(path, Summed) else [path]
    return files


def sum_of(paths: Iterable[str]) -> str:
    """What stands for the sum of some audio. A sum of one file is that file."""
    files = files_in(paths)
    return files[0] if len(files) == 1 else Summed(files)


def kind_of(files: Files) -> FilesKind:
    """The form in which files were given. A "list" holds paths, and "arrays" are clips that have no names.

    A path that does not exist is refused.
    """
    if isinstance(files, (str, os.PathLike)):
        return _kind_of_path(os.fspath(files))
    if isinstance(files, Mapping):
        return "mapping"
    if is_array(files) or (isinstance(files, Sequence) and any(map(is_array, files))):
        return "arrays"
    return "list"


def list_files(files: Files, sample_rate: int | None = None) -> Listing:
    """The files with their names, which have no extension. Arrays in a list are named by their positions."""
    if isinstance(files, (str, os.PathLike)):
        return _list_path(os.fspath(files))
    if isinstance(files, Mapping):
        return list(_walk_mapping(files, "", sample_rate))
    return _list_collection(files, sample_rate)


def list_sources(files: Files, sample_rate: int | None) -> list[Listing]:
    """A listing for each source of a separation, or an empty list if the files are not divided into sources.

    A folder has its sources in subfolders s1, s2, ... (or spk1, source1). Arrays have them on their first axis.
    """
    if isinstance(files, (str, os.PathLike)):
        return [list_files(folder) for folder in _source_folders(os.fspath(files))]
    return _split_arrays(list_files(files, sample_rate))


def names_of(paths: list[str]) -> list[str]:
    """File names without extension or, if those repeat, paths from the folder that all of them share."""
    names = [os.path.splitext(os.path.basename(path))[0] for path in paths]
    if len(set(names)) == len(names):
        return names
    absolute = [os.path.abspath(path) for path in paths]
    root = os.path.commonpath([os.path.dirname(path) for path in absolute])
    relative = [os.path.relpath(path, root) for path in absolute]
    return [os.path.splitext(path)[0].replace(os.sep, "/") for path in relative]


def names_with_repeats(paths: list[str]) -> list[str]:
    """`names_of` for a list that may hold a file several times, as a manifest of its segments does."""
    files = list(dict.fromkeys(paths))
    name_of_file = dict(zip(files, names_of(files), strict=True))
    return [name_of_file[path] for path in paths]


def local_path(path: str, folder: str = "") -> str:
    """A path from a list or a manifest, joined to `folder`. It may have been written on Windows, with backslashes."""
    as_written = os.path.join(folder, path)
    if "\\" in path and not os.path.exists(as_written):
        return os.path.join(folder, path.replace("\\", "/"))
    return as_written


def is_array(value: object) -> bool:
    """Whether a value is a tensor or a NumPy array, without importing either. A pandas column is neither."""
    return hasattr(value, "ndim") and hasattr(value, "dtype") and not hasattr(value, "iloc")


def _kind_of_path(path: str) -> FilesKind:
    if os.path.isdir(path):
        return "folder"
    if not os.path.exists(path):
        raise InputError(f"There is no file or folder {path!r}.")
    suffix = Path(path).suffix.lower()
    if suffix in _WORKBOOK_SUFFIXES:
        raise InputError(f"{path} is a workbook. Save the manifest as CSV UTF-8.")
    if suffix in MANIFEST_SUFFIXES:
        return "manifest"
    if suffix == ".scp":
        return "scp"
    if suffix in _TEXT_SUFFIXES:
        return "manifest" if _starts_with_manifest_header(path) else "scp"
    return "file"


def _starts_with_manifest_header(path: str) -> bool:
    """Whether the first line names a column of references. Spreadsheets save tab-separated tables as .txt."""
    first_line = read_text(path).lstrip().partition("\n")[0]
    headings = re.split("[,;\t]", first_line)
    return any(column_key(heading.strip('"')) in REFERENCE_COLUMNS for heading in headings)


def _list_path(path: str) -> Listing:
    kind = _kind_of_path(path)
    if kind == "manifest":
        raise InputError(
            f"{path} is a manifest, which names the references too. Give it first, in their place. If it has no column "
            "of references, add one or give --no-reference."
        )
    if kind == "folder":
        return sorted(_walk_folder(path, "", frozenset()), key=lambda file: natural(file.name))
    if kind == "scp":
        return _read_scp(path)
    return [NamedFile(Path(path).stem, path)]


def _walk_folder(folder: str, prefix: str, ancestors: frozenset[str]) -> Iterator[NamedFile]:
    """The audio files in a folder and below it. `prefix` starts their names, and `ancestors` are real paths."""
    real_path = os.path.realpath(folder)
    if real_path in ancestors:  # A link has led back to a folder that is being walked.
        return
    try:
        entries = list(os.scandir(folder))
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}.") from error
    split_names = [os.path.splitext(entry.name) for entry in entries]
    audio_names = {name for name, suffix in split_names if suffix.lower() in AUDIO_SUFFIXES}
    for entry, (name, suffix) in zip(entries, split_names, strict=True):
        if entry.name.startswith("."):
            continue
        if _is_folder(entry):
            yield from _walk_folder(entry.path, f"{prefix}{entry.name}/", ancestors | {real_path})
        elif suffix.lower() in AUDIO_SUFFIXES or (suffix.lower() in MEDIA_SUFFIXES and name not in audio_names):
            yield NamedFile(prefix + name, entry.path)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    if entry.is_symlink():
        return os.path.isdir(entry)  # Unlike `entry.is_dir`, this does not raise on a link that leads to itself.
    return entry.is_dir()


def _read_scp(path: str) -> Listing:
    """Read a Kaldi list, in which each line has a name and a path."""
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
        listing.append(NamedFile(name, local_path(file)))
    return listing


def _walk_mapping(files: Mapping[Any, Any], prefix: str, sample_rate: int | None) -> Iterator[NamedFile]:
    """The entries of a dict, named by their keys. A dict within a dict stands for a subfolder."""
    for key, entry in files.items():
        name = f"{prefix}{key}"
        if isinstance(entry, Mapping):
            yield from _walk_mapping(entry, f"{name}/", sample_rate)
        else:
            yield NamedFile(name, _as_path(name, entry, sample_rate))


def _list_collection(files: Iterable[Any], sample_rate: int | None) -> Listing:
    """The entries of a list or another iterable, or the rows of an array."""
    entries = [files] if _is_single_entry(files) else files
    paths = [_as_path(str(position), entry, sample_rate) for position, entry in enumerate(entries)]
    if kind_of(files) == "arrays":
        return [NamedFile(str(position), path) for position, path in enumerate(paths)]
    return [NamedFile(name, path) for name, path in zip(names_of(paths), paths, strict=True)]


def _is_single_entry(files: Any) -> bool:
    """Whether a value was given by itself, not in a collection. An array with two or more axes is a collection."""
    if is_array(files) and files.ndim < 2:
        return True
    return not isinstance(files, Iterable)


def _as_path(name: str, entry: Any, sample_rate: int | None) -> str:
    """An entry of a collection as a path or, if it is an array, as a `Held`."""
    if is_array(entry):
        if sample_rate is None:
            raise InputError("Arrays and tensors need sample_rate=.")
        return Held(name, entry, sample_rate)
    if not isinstance(entry, (str, os.PathLike)):
        raise InputError(f"Expected the path of an audio file, an array or a tensor, not {type(entry).__name__}.")
    return os.fspath(entry)


def _source_folders(folder: str) -> list[str]:
    if not os.path.isdir(folder):
        return []
    names = [name for name in os.listdir(folder) if SOURCE_FOLDER.fullmatch(name)]
    paths = [os.path.join(folder, name) for name in sorted(names, key=natural)]
    return [path for path in paths if os.path.isdir(path)]


def _split_arrays(listing: Listing) -> list[Listing]:
    """A listing for each row of the arrays, or an empty list unless every entry is an array that has rows."""
    arrays = []
    for file in listing:
        if not isinstance(file.path, Held) or file.path.signal.ndim < 2:
            return []
        arrays.append((file.name, file.path))
    counts = {len(array.signal) for _, array in arrays}
    if len(counts) != 1:
        raise InputError(f"The arrays must all hold as many sources on their first axis, not {sorted(counts)}.")
    sources = []
    for row in range(counts.pop()):
        sources.append([NamedFile(name, Held(name, array.signal[row], array.rate)) for name, array in arrays])
    return sources
