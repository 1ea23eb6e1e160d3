"""Finds each system's estimates for the recordings of a corpus: in a manifest's column, by name or by position."""

import os
from dataclasses import dataclass
from typing import NamedTuple

from ...errors import InputError
from ..text import listed
from .lister import Lister
from .listing import Files, FilesKind, Held, Listing, NamedFile, kind_of, names_with_repeats
from .manifest import Manifest
from .names import Key, index_by_key, origin
from .recordings import Corpus, Paths, Recording, Segment
from .references import without_empty_end

_ORDERED_KINDS = ("file", "list", "arrays")  # The user chose their order, so they can be paired by position.
_KINDS_WITH_IDS = ("manifest", "scp", "mapping")  # Their ids may differ from the names of their files.


class _SourceEstimates(NamedTuple):
    """One system's estimates of one source. In a run without sources, these are all of its estimates."""

    paths: list[str]  # One for each recording. It is empty where the system has no file for the recording.
    unmatched: list[str]  # The names of the files that belong to no recording.


@dataclass
class EstimateFinder:
    """Adds systems to a corpus that already has its recordings and, if they are to be permuted, its sources."""

    corpus: Corpus
    reference: Files | None
    manifest: Manifest | None
    lister: Lister

    @property
    def key(self) -> Key:
        return self.lister.key

    def add_system(self, system: str, files: Files) -> None:
        """Give each recording this system's estimates, and record the system's files that belong to no recording."""
        sources = self._find(system, files)
        for position, recording in enumerate(self.corpus.recordings):
            paths = tuple([source.paths[position] for source in sources])
            recording.estimates[system] = _for_each_source(paths, recording)
        unmatched = []
        for source in sources:
            unmatched += source.unmatched
        if unmatched:
            self.corpus.unmatched[system] = list(dict.fromkeys(unmatched))

    def _find(self, system: str, files: Files) -> list[_SourceEstimates]:
        """A system's estimates of each source. If they are of only one, those are mixtures and stand for all."""
        if self.manifest:
            column = self.manifest.column_for(files)
            numbered = self.manifest.numbered_columns(files) if self.corpus.sources else []
            columns = numbered if column is None else [column]
            if columns:
                if len(columns) == 1 < len(self.corpus.sources) and system != self.corpus.baseline:
                    self.corpus.hints.append(
                        f"{system} has one file for each row, which is scored against every source. Give separated "
                        "sources in numbered columns, such as estimate_1 and estimate_2."
                    )
                return [_SourceEstimates(self.manifest.paths(column), unmatched=[]) for column in columns]
            if isinstance(files, str) and not os.path.exists(files):
                raise InputError(
                    f"There is no file or folder {files!r}, and no such column in {self.manifest.path}, "
                    f"which has {', '.join(self.manifest.headings.values())}."
                )
        kind = kind_of(files)
        where = origin(files) or system
        return [self._pair_listing(listing, kind, where) for listing in self._list_each_source(system, files)]

    def _list_each_source(self, system: str, files: Files) -> list[Listing]:
        """A system's files for each source. A baseline without several sources is the mixture, and stands for all."""
        if not self.corpus.sources:
            return [self.lister.single_files(files)]
        is_baseline = system == self.corpus.baseline
        if is_baseline and self._is_named_like_the_recordings(files):
            return [self.lister.as_named(files)]
        listings = self.lister.sources(files)
        if is_baseline and len(listings) < 2:
            return listings or [self.lister.single_files(files)]
        fewest = min(len(recording.reference) for recording in self.corpus.recordings)
        if len(listings) < max(fewest, min(len(self.corpus.sources), 2)):
            raise InputError(
                f"{origin(files) or 'A system'} must hold folders s1 to s{len(self.corpus.sources)}, one for each "
                f"reference source; it has {len(listings)}. For another layout, give --pattern."
            )
        return listings

    def _is_named_like_the_recordings(self, files: Files) -> bool:
        """Whether a folder holds mixtures. A pattern such as {id}_{source} must then not split their names."""
        if not self.lister.patterns or kind_of(files) != "folder":
            return False
        recording_keys = {self.key(recording.id) for recording in self.corpus.recordings}
        return any(self.key(file.name) in recording_keys for file in self.lister.as_named(files))

    def _pair_listing(self, listing: Listing, kind: FilesKind, where: str) -> _SourceEstimates:
        """Pair files with the recordings by name if any name matches, or else by position.

        `kind` is the form in which the system was given, and `where` is what messages call it.
        """
        if not listing:
            raise InputError(f"There are no audio files in {where}.")
        reference_kind = kind if self.reference is None else kind_of(self.reference)
        estimate_keys = {self.key(file.name) for file in listing}
        recording_names = self._recording_names(estimate_keys, kind, reference_kind, where)

        has_names = "arrays" not in (kind, reference_kind)
        if has_names and any(self.key(name) in estimate_keys for name in recording_names):
            return self._pair_by_name(listing, recording_names)
        is_ordered = kind in _ORDERED_KINDS and reference_kind in _ORDERED_KINDS
        if is_ordered and len(listing) == len(self.corpus.recordings):
            return _SourceEstimates([file.path for file in listing], unmatched=[])

        if not has_names:
            raise InputError(
                f"Arrays in a list are paired by position, so {where} and the other side must be lists of one length. "
                "To pair by name, give dicts."
            )
        raise InputError(
            f"No name in {where} ({listed([file.name for file in listing])}) matches a reference "
            f"({listed(recording_names)}). If the names differ by a prefix or suffix, use --strip. "
            "For other names, use --pattern or --match."
        )

    def _pair_by_name(self, listing: Listing, recording_names: list[str]) -> _SourceEstimates:
        """Give each recording the file whose key equals its own. A key that repeats on either side is refused."""
        recording_keys = index_by_key(self._references_to_pair(recording_names), self.key).keys()
        estimates = index_by_key(listing, self.key)
        found = [estimates.get(self.key(name)) for name in recording_names]
        paths = ["" if file is None else file.path for file in found]
        unmatched = [file.name for file_key, file in estimates.items() if file_key not in recording_keys]
        return _SourceEstimates(paths, unmatched)

    def _references_to_pair(self, recording_names: list[str]) -> Listing:
        """The recordings' references. Different segments of one reference share an estimate, so they count once."""
        references = []
        segments_so_far: dict[tuple[str, str], set[Segment | None]] = {}  # By the name and the path.
        for name, recording in zip(recording_names, self.corpus.recordings, strict=True):
            path = recording.reference[0] if recording.reference else name
            # A duration without an offset may only state the length of the row's estimate.
            segment = recording.segment if recording.segment and recording.segment.offset is not None else None
            earlier_segments = segments_so_far.setdefault((name, path), set())
            if not earlier_segments or segment in earlier_segments:
                references.append(NamedFile(name, path))
            earlier_segments.add(segment)
        return references

    def _recording_names(
        self, estimate_keys: set[str], kind: FilesKind, reference_kind: FilesKind, where: str
    ) -> list[str]:
        """The names under which a system has the recordings: their ids, or the names of their reference files.

        The two can differ if the references come with ids. The names that find more of the system's files are then
        taken, provided that the other names do not pair any recording differently.
        """
        recordings = self.corpus.recordings
        ids = [recording.id for recording in recordings]
        if self.reference is None or reference_kind not in _KINDS_WITH_IDS:
            return ids
        reference_paths = [recording.reference[0] for recording in recordings]
        if any(isinstance(path, Held) for path in reference_paths):  # An array has no file name.
            return ids

        file_names = names_with_repeats(reference_paths)
        found_by_id = self._look_up(ids, estimate_keys)
        found_by_file_name = self._look_up(file_names, estimate_keys)
        if not any(found_by_id):
            return file_names if any(found_by_file_name) else ids
        if kind in _KINDS_WITH_IDS or _includes(found_by_id, found_by_file_name):
            return ids
        if _includes(found_by_file_name, found_by_id):
            return file_names
        conflict = next(index for index in range(len(recordings)) if found_by_id[index] != found_by_file_name[index])
        raise InputError(
            f"It is ambiguous how to pair {where}: its files go by the ids and by the references' names, which "
            f"disagree (the id {ids[conflict]!r} has the reference {file_names[conflict]!r}). List its files in a "
            "column of the manifest or in a Kaldi list, or leave the ids out."
        )

    def _look_up(self, names: list[str], estimate_keys: set[str]) -> list[str | None]:
        """For each name, the key of the estimate that it finds, or None."""
        keys = [self.key(name) for name in names]
        return [key if key in estimate_keys else None for key in keys]


def _for_each_source(paths: Paths, recording: Recording) -> Paths:
    """A system's files for one recording: at least as many as that has sources, which may be fewer than others have."""
    source_count = max(len(recording.reference), 1)
    if len(paths) == 1:
        return paths * source_count
    missing = ("",) * (source_count - len(paths))
    return without_empty_end(paths + missing, least=source_count)


def _includes(found: list[str | None], other_found: list[str | None]) -> bool:
    """Whether one look-up finds every estimate that the other does, and for the same recording."""
    return all(other is None or other == key for key, other in zip(found, other_found, strict=True))
