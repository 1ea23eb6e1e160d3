"""Which estimate belongs to which reference."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...errors import InputError
from ..spreadsheet import column_key
from ..text import listed, natural
from . import stems as music
from .items import Corpus, Item
from .listing import Files, Held, Listing, is_array, kind_of, list_files, names_of, source_folders
from .manifest import Manifest, read_manifest
from .names import Key, indexed, name_key, origin, system_names
from .texts import Texts, add_texts


def pair(
    reference: Files | None,
    systems: Mapping[str, Files] | Files | None,
    *,
    baseline: Files | None = None,
    baseline_label: str | None = None,
    match: str | None = None,
    strip: str | Sequence[str] = (),
    permute: bool = False,
    stems: bool = False,
    text: Texts | None = None,
    sample_rate: int | None = None,
    manifest_path: str | None = None,
) -> Corpus:
    """Pair files by name, without opening any audio. See `evaluate`; `baseline_label` renames the baseline.

    `manifest_path` names a manifest whose references, if it has any, are not wanted.
    """
    if permute and stems:
        raise InputError("Stems are paired by their names, so permute does not go with them.")
    if reference is None and (permute or stems):
        raise InputError("Matching sources and scoring stems take a reference.")
    if reference is None and manifest_path is None and origin(systems) and kind_of(str(systems)) == "manifest":
        manifest_path, systems = str(systems), None
    strip = [strip] if isinstance(strip, str) else list(strip)
    if reference is not None and kind_of(reference) == "manifest":
        manifest_path = origin(reference)
    manifest = read_manifest(manifest_path, references=reference is not None) if manifest_path else None
    named = _as_systems(systems, reference)
    if manifest and (not named or manifest.source_columns):
        named, baseline = (
            named or dict(manifest.estimate_columns),
            manifest.baseline_column if baseline is None else baseline,
        )
    baseline_name, named = _with_baseline(named, baseline, baseline_label)
    if not named:
        raise InputError(
            f"{manifest.path} has no column named estimate or estimate_<system>. Rename one, or give the columns "
            f"to score after the manifest; it has {', '.join(manifest.headings.values())}."
            if manifest
            else "There is nothing to score: give the estimates after the references."
        )

    corpus = Corpus([], baseline_name, origin(reference), {"match": match, "strip": strip})
    corpus.systems = {name: origin(files) for name, files in named.items()}
    key = name_key(match, strip)
    if stems and reference is not None:
        music.pair_stems(corpus, reference, named, key, sample_rate)
    else:
        _Pairing(corpus, reference, manifest, key, sample_rate, permute).fill(named)
    add_texts(corpus, text, manifest, key)
    return corpus


@dataclass
class _Pairing:
    """Fills a corpus in which each file, or each set of sources, has its name."""

    corpus: Corpus
    reference: Files | None
    manifest: Manifest | None
    key: Key
    sample_rate: int | None
    permute: bool

    def fill(self, systems: dict[str, Files]) -> None:
        corpus, manifest = self.corpus, self.manifest
        columns = {name: column for name, files in systems.items() if (column := self._column(files))}
        corpus.items = self._items(systems, list(columns.values()))
        if self.reference is not None:
            _require_some_reference(corpus.items, self.reference)
        if self.reference is not None and not self.permute:
            music.hint_at_stems([item.id for item in corpus.items])
        for name, files in systems.items():
            if manifest and name in columns:
                sources = [manifest.paths(columns[name])] * max(len(corpus.sources), 1)
            elif manifest and isinstance(files, str) and not os.path.exists(files):
                raise InputError(
                    f"There is no file or folder {files!r}, and no such column in {manifest.path}, "
                    f"which has {', '.join(manifest.headings.values())}."
                )
            else:
                paired = [self._paired(listing, files, name) for listing in self._sides(files, name == corpus.baseline)]
                sources = [paths for paths, _ in paired]
                if spare := list(dict.fromkeys(spare for _, names in paired for spare in names)):
                    corpus.unmatched[name] = spare
            for item, paths in zip(corpus.items, zip(*sources, strict=True), strict=True):
                item.estimates[name] = paths

    def _column(self, files: Files) -> str | None:
        if not (self.manifest and isinstance(files, str)):
            return None
        return next(
            (key for key in (column_key(files), f"{column_key(files)}_path") if key in self.manifest.headings), None
        )

    def _items(self, systems: dict[str, Files], scored: list[str]) -> list[Item]:
        if self.manifest:
            return self._manifest_items(self.manifest, scored)
        if self.reference is None:  # Every name that some system has.
            listings = [list_files(files, self.sample_rate) for files in systems.values()]
            names = {own: name for listing in listings[::-1] for own, (name, _) in indexed(listing, self.key).items()}
            lone = all(kind_of(files) == "file" for files in systems.values())
            return [Item(name, ()) for name in ([listings[0][0][0]] if lone else sorted(names.values(), key=natural))]
        if self.permute:
            indexes = [indexed(listing, self.key) for listing in self._sources(self.reference)]
            if not indexes:
                raise InputError(
                    f"To permute sources, {self.corpus.reference or 'the reference'} must hold folders s1, s2, ..."
                )
            self.corpus.sources = tuple(f"s{number}" for number in range(1, len(indexes) + 1))
            names = {own: name for index in indexes for own, (name, _) in index.items()}
            return [Item(name, tuple(index.get(own, ("", ""))[1] for index in indexes)) for own, name in names.items()]
        listing = list_files(self.reference, self.sample_rate)
        ids = [name for name, _ in listing]
        if kind_of(self.reference) != "list":
            indexed(listing, str)
        elif len(set(ids)) < len(ids):  # One reference serves several rows of a list.
            ids = [f"{name}#{position}" for position, name in enumerate(ids, 1)]
        return [Item(name, (path,)) for name, (_, path) in zip(ids, listing, strict=True)]

    def _manifest_items(self, manifest: Manifest, scored: list[str]) -> list[Item]:
        sources = manifest.source_columns if manifest.reference_column in manifest.source_columns else []
        if self.reference is not None and self.permute != bool(sources) and (self.permute or len(sources) > 1):
            raise InputError(
                f"{manifest.path} has sources, so give --permute." if sources
                else f"To permute sources, {manifest.path} must have columns source_1_path, source_2_path, ..."
            )  # fmt: skip
        references = [] if self.reference is None else sources or [str(manifest.reference_column)]
        self.corpus.sources = tuple(f"s{number}" for number in range(1, len(sources) + 1)) if self.permute else ()
        files = [*references[:1], *sorted(scored)]
        taken = {manifest.id_column, *files, *sources, *manifest.estimate_columns.values(), manifest.baseline_column}
        labels = manifest.labels([column for column in manifest.headings if column not in taken])
        paths = [manifest.paths(column) for column in references]
        return [
            Item(name, tuple(own), groups=groups)
            for name, groups, *own in zip(manifest.ids(files), labels, *paths, strict=True)
        ]

    def _sources(self, files: Files) -> list[Listing]:
        """The listing of each source: of the folders s1, s2, ..., or of the rows of arrays."""
        if origin(files):
            return [list_files(folder) for folder in source_folders(files)]
        listing: list[tuple[str, Any]] = list_files(files, self.sample_rate)
        if not all(isinstance(path, Held) and path.signal.ndim > 1 for _, path in listing):
            return []
        if len(counts := {len(held.signal) for _, held in listing}) != 1:
            raise InputError(f"The arrays must all hold as many sources on their first axis, not {sorted(counts)}.")
        return [[(name, Held(name, held.signal[k], held.rate)) for name, held in listing] for k in range(counts.pop())]

    def _sides(self, files: Files, is_baseline: bool) -> list[Listing]:
        """A system's files for each source. A baseline with no folders for them is the mixture, and stands for all."""
        kind_of(files)
        wanted, listings = len(self.corpus.sources), self._sources(files) if self.permute else []
        if not self.permute or (is_baseline and len(listings) < 2):
            return (listings or [list_files(files, self.sample_rate)]) * max(wanted, 1)
        if len(listings) < wanted:
            raise InputError(
                f"{origin(files) or 'A system'} must hold folders s1 to s{wanted}, one for each reference source; "
                f"it has {len(listings)}."
            )
        return listings

    def _paired(self, listing: Listing, files: Files, system: str) -> tuple[list[str], list[str]]:
        """One path or an empty string for each item, and the names that were left over."""
        items, where = self.corpus.items, origin(files) or system
        if not listing:
            raise InputError(f"There are no audio files in {where}.")
        own, other = kind_of(files), kind_of(files if self.reference is None else self.reference)
        keys = {self.key(name) for name, _ in listing}
        names = self._names(keys, own, other, where)
        if "arrays" in (own, other) or keys.isdisjoint(map(self.key, names)):
            if {own, other} <= {"file", "list", "arrays"} and len(listing) == len(items):
                return [path for _, path in listing], []
            raise InputError(
                f"Arrays in a list are paired by position, so {where} and the other side must be lists of one length. "
                "To pair by name, give dicts." if "arrays" in (own, other)
                else f"No name in {where} ({listed([name for name, _ in listing])}) matches a reference "
                f"({listed(names)}). If the names differ by a prefix or suffix, use --strip or --match."
            )  # fmt: skip
        indexed([(name, (*item.reference, name)[0]) for name, item in zip(names, items, strict=True)], self.key)
        index = indexed(listing, self.key)
        found = [index.pop(self.key(name), ("", ""))[1] for name in names]
        return found, [name for name, _ in index.values()]

    def _names(self, keys: set[str], own: str, other: str, where: str) -> list[str]:
        """What the items go by in a system: their ids, or their references' names, where the ids are others."""
        items = self.corpus.items
        ids = [item.id for item in items]
        if (
            other not in ("manifest", "scp", "mapping")
            or any(isinstance(item.reference[0], Held) for item in items if item.reference)
            or self.reference is None
        ):
            return ids
        files = names_of([item.reference[0] for item in items])
        by_id, by_file = ([own if own in keys else None for own in map(self.key, names)] for names in (ids, files))
        if not any(by_id):
            return files if any(by_file) else ids
        if own in ("scp", "mapping") or all(b in (None, a) for a, b in zip(by_id, by_file, strict=True)):
            return ids
        if all(a in (None, b) for a, b in zip(by_id, by_file, strict=True)):
            return files
        index = next(i for i, (a, b) in enumerate(zip(by_id, by_file, strict=True)) if a != b)
        raise InputError(
            f"It is ambiguous how to pair {where}: its files go by the ids and by the references' names, which "
            f"disagree (the id {ids[index]!r} has the reference {files[index]!r}). List its files in a column of the "
            "manifest or in a Kaldi list, or leave the ids out."
        )


def _as_systems(systems: Mapping[str, Files] | Files | None, reference: Files | None) -> dict[str, Files]:
    """The systems by name. One may come without, also as a dict from ids to clips."""
    if systems is None or (isinstance(systems, (Mapping, list, tuple)) and not systems):
        return {}
    if path := origin(systems):
        return {system_names([path])[0]: systems}
    if not isinstance(systems, Mapping) or all(is_array(clip) and clip.ndim == 1 for clip in systems.values()):  # type: ignore[union-attr]
        return {"estimate": systems}
    if isinstance(reference, Mapping) and not reference.keys().isdisjoint(systems):
        return {"estimate": systems}
    if not all(isinstance(name, str) for name in systems):
        raise InputError('The systems must be a dict from names to files, such as {"mine": "enhanced/"}.')
    return dict(systems)


def _with_baseline(
    systems: dict[str, Files], baseline: Files | None, label: str | None
) -> tuple[str | None, dict[str, Files]]:
    """The baseline's name, and the systems with the baseline first."""
    if baseline is None:
        return None, systems
    name, path = "baseline", origin(baseline)
    others = {name: os.path.abspath(other) for name, files in systems.items() if (other := origin(files))}
    same = (
        [path]
        if path in systems
        else [name for name, other in others.items() if path and other == os.path.abspath(path)]
    )
    if same:
        name, baseline = str(same[0]), systems[str(same[0])]
    elif path:
        name = system_names([path, *others.values()])[0].removesuffix("_path")
    while name in systems and not same:
        name += " (baseline)"
    if label and label != name and label in systems:
        raise InputError(f"Two systems are named {label!r}. Give the baseline another name.")
    return label or name, {
        label or name: baseline,
        **{other: files for other, files in systems.items() if other != name},
    }


def _require_some_reference(items: list[Item], reference: Files) -> None:
    where = origin(reference) or "the list of references"
    if not items:
        raise InputError(f"There are no audio files in {where}.")
    if not any(isinstance(path, Held) or os.path.exists(path) for item in items for path in item.reference):
        start = "its folder" if kind_of(reference) == "manifest" else "the working directory"
        raise InputError(
            f"None of the files in {where} exists; the first is {items[0].reference[0]!r}. "
            f"Relative paths start from {start}."
        )
