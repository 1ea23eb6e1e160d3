"""Which estimate belongs to which reference."""

import os
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from ...errors import InputError
from ..settings import GROUP_PREFIX
from ..text import listed
from .listing import Files, Listing, kind_of, list_files, names_of, source_folders
from .manifest import Manifest, column_key, read_manifest

Paths: TypeAlias = tuple[str, ...]  # One file for each source; an empty string stands for one that is missing.


@dataclass(frozen=True, slots=True)
class Item:
    """A reference, and what each system made of it."""

    id: str
    reference: Paths
    estimates: dict[str, Paths] = field(default_factory=dict)
    groups: dict[str, str] = field(default_factory=dict)  # The manifest's further columns.


@dataclass
class Corpus:
    """Everything that a run scores."""

    items: list[Item]
    baseline: str | None
    reference: str | None  # Where the files came from, if that was a path.
    naming: dict[str, object]  # The options that paired them.
    systems: dict[str, str | None] = field(default_factory=dict)  # Where each one's files came from, baseline first.
    unmatched: dict[str, list[str]] = field(default_factory=dict)  # Each system's names that have no reference.

    @property
    def groups(self) -> list[str]:
        """The manifest's further columns."""
        return list(self.items[0].groups)


def group_columns(names: Sequence[str], available: Sequence[str]) -> list[str]:
    """The columns to group by, as a report names them."""
    columns = []
    for name in names:
        found = [column for column in (GROUP_PREFIX + column_key(name), column_key(name)) if column in available]
        if not found:
            known = ", ".join(column.removeprefix(GROUP_PREFIX) for column in available)
            raise InputError(
                f"Cannot group by {name!r}: "
                + (f"the further columns are {known}." if known else "that takes a CSV manifest with such a column.")
            )
        columns.append(found[0])
    return list(dict.fromkeys(columns))


def pair(
    reference: Files,
    systems: Mapping[str, Files],
    *,
    baseline: Files | None = None,
    baseline_label: str | None = None,
    match: str | None = None,
    strip: str | Sequence[str] = (),
    permute: bool = False,
) -> Corpus:
    """Pair files by name, without opening any audio. See `evaluate`; `baseline_label` renames the baseline."""
    if not isinstance(systems, Mapping) or not all(isinstance(name, str) for name in systems):
        raise InputError('The systems must be a dict from names to files, such as {"mine": "enhanced/"}.')
    strip = [strip] if isinstance(strip, str) else list(strip)
    key = _name_key(match, strip)
    manifest = read_manifest(str(_origin(reference))) if kind_of(reference) == "manifest" else None
    if manifest and not systems:
        systems = manifest.estimate_columns
        baseline = manifest.baseline_column if baseline is None else baseline
    baseline_name, systems = _with_baseline(systems, baseline)
    if baseline_label and baseline_label != baseline_name:
        if baseline_label in systems:
            raise InputError(f"Two systems are named {baseline_label!r}. Give the baseline another name.")
        systems = {baseline_label if name == baseline_name else name: files for name, files in systems.items()}
        baseline_name = baseline_label
    if not systems:
        raise InputError(
            f"{manifest.path} has no column named estimate or estimate_<system>. Rename one, or give the columns "
            f"to score after the manifest; it has {', '.join(manifest.headings.values())}."
            if manifest
            else "There is nothing to score: give the estimates after the references."
        )

    columns = {}
    if manifest:
        columns = {name: column_key(files) for name, files in systems.items() if isinstance(files, str)}
        columns = {name: column for name, column in columns.items() if column in manifest.headings}
    if permute:
        items = _separation_items(reference, key)
    else:
        items = _manifest_items(manifest, list(columns.values())) if manifest else _listed_items(reference)
    _require_some_reference(items, reference)

    corpus = Corpus(items, baseline_name, _origin(reference), {"match": match, "strip": strip})
    for name, files in systems.items():
        corpus.systems[name] = _origin(files)
        if manifest and name in columns:
            sources = [manifest.paths(columns[name])]
        elif manifest and isinstance(files, str) and not os.path.exists(files):
            raise InputError(
                f"There is no file or folder {files!r}, and no such column in {manifest.path}, "
                f"which has {', '.join(manifest.headings.values())}."
            )
        else:
            sides = _sides(files, len(items[0].reference), name == baseline_name) if permute else [files]
            paired = [_pair_side(items, side, key, name, kind_of(reference)) for side in sides]
            sources = [paths for paths, _ in paired]
            if spare := list(dict.fromkeys(spare for _, names in paired for spare in names)):
                corpus.unmatched[name] = spare
        for item, paths in zip(items, zip(*sources, strict=True), strict=True):
            item.estimates[name] = paths
    return corpus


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


def _origin(files: Files) -> str | None:
    return os.fspath(files) if isinstance(files, (str, os.PathLike)) else None


def _name_key(match: str | None, strip: Sequence[str]) -> Callable[[str], str]:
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


def _with_baseline(systems: Mapping[str, Files], baseline: Files | None) -> tuple[str | None, dict[str, Files]]:
    """The baseline's name, and the systems with the baseline first."""
    if baseline is None:
        return None, dict(systems)
    if isinstance(baseline, str) and baseline in systems:
        return baseline, {baseline: systems[baseline], **systems}
    name = "baseline"
    if path := _origin(baseline):
        others = {name: os.path.abspath(other) for name, files in systems.items() if (other := _origin(files))}
        if same := [name for name, other in others.items() if other == os.path.abspath(path)]:
            return _with_baseline(systems, same[0])
        name = system_names([path, *others.values()])[0]
    while name in systems:
        name += " (baseline)"
    return name, {name: baseline, **systems}


def _listed_items(reference: Files) -> list[Item]:
    listing = list_files(reference)
    names = [name for name, _ in listing]
    if kind_of(reference) != "list":
        _index(listing, str)
    elif len(set(names)) < len(names):  # One reference serves several rows of a list.
        names = [f"{name}#{position}" for position, name in enumerate(names, 1)]
    return [Item(name, (path,)) for name, (_, path) in zip(names, listing, strict=True)]


def _manifest_items(manifest: Manifest, scored: list[str]) -> list[Item]:
    files = [manifest.reference_column, *sorted(scored)]
    taken = {"id", *files, *manifest.estimate_columns.values(), manifest.baseline_column}
    further = [column for column in manifest.headings if column not in taken]
    rows = zip(manifest.ids(files), manifest.paths(files[0]), manifest.labels(further), strict=True)
    return [Item(name, (path,), groups=groups) for name, path, groups in rows]


def _separation_items(reference: Files, key: Callable[[str], str]) -> list[Item]:
    folders = source_folders(reference)
    if not folders:
        raise InputError(f"To permute sources, {_origin(reference) or 'the reference'} must hold folders s1, s2, ...")
    indexes = [_index(list_files(folder), key) for folder in folders]
    names = {name_key: name for index in indexes for name_key, (name, _) in index.items()}
    return [
        Item(name, tuple(index[name_key][1] if name_key in index else "" for index in indexes))
        for name_key, name in names.items()
    ]


def _require_some_reference(items: list[Item], reference: Files) -> None:
    where = _origin(reference) or "the list of references"
    if not items:
        raise InputError(f"There are no audio files in {where}.")
    if not any(os.path.exists(path) for item in items for path in item.reference):
        start = "its folder" if kind_of(reference) == "manifest" else "the working directory"
        raise InputError(
            f"None of the files in {where} exists; the first is {items[0].reference[0]!r}. "
            f"Relative paths start from {start}."
        )


def _sides(files: Files, sources: int, is_baseline: bool) -> Sequence[Files]:
    """A system's files for each source. A baseline with no folders for them is the mixture, and stands for all."""
    kind_of(files)
    folders = source_folders(files)
    if is_baseline and not folders:
        return [files] * sources
    if len(folders) < sources:
        raise InputError(
            f"{_origin(files) or 'A system'} must hold folders s1 to s{sources}, one for each reference source; "
            f"it has {len(folders)}."
        )
    return folders


def _pair_side(
    items: list[Item], files: Files, key: Callable[[str], str], system: str, reference_kind: str
) -> tuple[list[str], list[str]]:
    """One path or an empty string for each item, and the names that were left over."""
    listing = list_files(files)
    if not listing:
        raise InputError(f"There are no audio files in {_origin(files) or system}.")
    names, paths = [item.id for item in items], [path for _, path in listing]
    keys = [key(name) for name, _ in listing]
    wanted = [key(name) for name in names]
    if reference_kind == "manifest" and set(wanted).isdisjoint(keys):  # Its ids need not be file names.
        names = names_of([item.reference[0] for item in items])
        wanted = [key(name) for name in names]
    if set(wanted).isdisjoint(keys):
        if {reference_kind, kind_of(files)} <= {"file", "list"} and len(listing) == len(items):
            return paths, []
        raise InputError(
            f"No name in {_origin(files) or system} ({listed([name for name, _ in listing])}) matches a reference "
            f"({listed(names)}). If the names differ by a prefix or suffix, use --strip or --match."
        )
    _index([(name, item.reference[0]) for name, item in zip(names, items, strict=True)], key)
    index = _index(listing, key)
    found = [index.pop(name_key, ("", ""))[1] for name_key in wanted]
    return found, [name for name, _ in index.values()]


def _index(listing: Listing, key: Callable[[str], str]) -> dict[str, tuple[str, str]]:
    index: dict[str, tuple[str, str]] = {}
    for name, path in listing:
        name_key = key(name)
        if name_key in index:
            raise InputError(
                f"{index[name_key][1]} and {path} both go by the name {name_key!r}, so it is not clear which to "
                "pair. Remove or rename one."
            )
        index[name_key] = name, path
    return index
