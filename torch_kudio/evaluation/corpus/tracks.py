"""Pairs music: a folder for each track and a file for each stem, as MUSDB18-HQ, Demucs and Open-Unmix write them."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from ...errors import InputError
from ..text import listed
from .listing import Files, kind_of, list_files
from .names import Key, index_by_key, last_part, origin
from .recordings import Corpus, Recording
from .stems import ACCOMPANIMENT, MIXTURE, in_table_order, left_out

_MIXTURE_NAMES = {MIXTURE, "linear_mixture"}  # Such files lie among the stems, but are not stems.
_ACCOMPANIMENT_ALIASES = ("no_vocals", "instrumental")


class _TrackFiles(NamedTuple):
    """The files that the reference, or one system, has for a track."""

    name: str
    paths: dict[str, str]  # By stem.


_Tracks: TypeAlias = dict[str, _TrackFiles]  # By the key of each track's name.


def pair_tracks(corpus: Corpus, reference: Files, systems: dict[str, Files], key: Key, sample_rate: int | None) -> None:
    """Fill a corpus in which a recording is a track, and its sources are the track's stems."""
    reference_tracks = _list_tracks(reference, key, sample_rate)
    corpus.sources = _reference_stems(reference_tracks)
    if not corpus.sources:
        raise InputError(f"{corpus.reference or 'The reference'} must hold a folder for each track, with its stems.")
    for track in reference_tracks.values():
        paths = tuple(track.paths.get(stem, "") for stem in corpus.sources)
        corpus.recordings.append(Recording(track.name, paths))

    finder = _StemFinder(corpus, reference, reference_tracks, key, sample_rate)
    for system, files in systems.items():
        if system != corpus.baseline:
            finder.add_system(system, files)
    if corpus.baseline is not None:  # It is added last, because a mixture is scored on the stems of the other systems.
        finder.add_baseline(corpus.baseline, systems[corpus.baseline])
    for recording in corpus.recordings:  # Restore the order of the systems, in which the baseline is first.
        recording.estimates = {system: recording.estimates[system] for system in systems}


@dataclass
class _StemFinder:
    """Adds systems to a corpus that already has a recording for each of the reference's tracks."""

    corpus: Corpus
    reference: Files
    reference_tracks: _Tracks
    key: Key
    sample_rate: int | None

    def add_system(self, system: str, files: Files) -> None:
        tracks = _list_tracks(files, self.key, self.sample_rate)
        stems = self._scorable_stems(tracks.values())
        if not stems:
            raise InputError(
                f"No file in {origin(files) or system} is named like a stem ({listed(self.corpus.sources, 8)})."
            )
        self._add(system, files, tracks, in_table_order(stems))

    def add_baseline(self, system: str, files: Files) -> None:
        """Add the baseline. If it has no stems of its own, it is the mixture."""
        if _means_reference_mixture(files, self.reference):
            self._add_mixture(system, files, self.reference_tracks)
            return
        tracks = _list_tracks(files, self.key, self.sample_rate)
        stems = self._scorable_stems(tracks.values())
        if stems:
            self._add(system, files, tracks, in_table_order(stems))
        elif _stems_in(tracks.values()) & _MIXTURE_NAMES:
            self._add_mixture(system, files, tracks)
        else:
            self._add_mixture(system, files, _list_mixtures(files, self.key, self.sample_rate))

    def _add_mixture(self, system: str, files: Files, tracks: _Tracks) -> None:
        """Add the mixture as the estimate of every stem that another system has, or else of the reference's stems."""
        estimated: set[str] = set()
        for system_stems in self.corpus.stems_by_system.values():
            estimated.update(system_stems)
        stems = in_table_order(estimated) if estimated else self.corpus.sources
        self._add(system, files, tracks, stems, is_mixture=True)

    def _add(
        self, system: str, files: Files, tracks: _Tracks, stems: tuple[str, ...], *, is_mixture: bool = False
    ) -> None:
        """Give each recording the system's file for each of `stems`, and record the files that will not be scored."""
        tracks = self._under_reference_keys(system, files, tracks)
        self.corpus.stems_by_system[system] = stems
        file_names = [MIXTURE] * len(stems) if is_mixture else stems
        for recording, track_key in zip(self.corpus.recordings, self.reference_tracks, strict=True):
            paths = tracks[track_key].paths if track_key in tracks else {}
            recording.estimates[system] = tuple(paths.get(name, "") for name in file_names)
        unmatched = self._unmatched(tracks)
        if unmatched:
            self.corpus.unmatched[system] = unmatched

    def _under_reference_keys(self, system: str, files: Files, tracks: _Tracks) -> _Tracks:
        """A system's tracks, each under the key of the reference's track that it belongs to, if there is one."""
        if not self.reference_tracks.keys().isdisjoint(tracks):
            return tracks
        renamed = _match_without_folders(tracks, self.reference_tracks)
        if renamed is not None:
            return renamed

        where = origin(files) or system
        # One song may be given as two folders that hold its stems directly. Their names then need not match.
        if len(tracks) == len(self.reference_tracks) == 1 and kind_of(files) == kind_of(self.reference) == "folder":
            (track,) = tracks.values()
            (reference_key,) = self.reference_tracks
            if all(os.path.samefile(os.path.dirname(path), where) for path in track.paths.values()):
                return {reference_key: track}

        names = listed([track.name for track in tracks.values()])
        reference_names = listed([track.name for track in self.reference_tracks.values()])
        raise InputError(
            f"No track in {where} ({names}) matches a reference ({reference_names}). Try --strip or --match."
        )

    def _scorable_stems(self, tracks: Iterable[_TrackFiles]) -> set[str]:
        """The stems of these tracks that the reference has, or that are the sum of all its stems but one."""
        sources = self.corpus.sources
        stems = set()
        for stem in _stems_in(tracks):
            is_sum_of_sources = len(sources) > 1 and left_out(stem) in sources
            if stem in sources or is_sum_of_sources:
                stems.add(stem)
        return stems

    def _unmatched(self, tracks: _Tracks) -> list[str]:
        """The names of a system's tracks that have no reference, and then `*/name` for each stem that has none."""
        matched_tracks = []
        unmatched_names = []
        for track_key, track in tracks.items():
            if track_key in self.reference_tracks:
                matched_tracks.append(track)
            else:
                unmatched_names.append(track.name)
        unknown_stems = _stems_in(matched_tracks) - self._scorable_stems(matched_tracks) - _MIXTURE_NAMES
        return unmatched_names + [f"*/{stem}" for stem in in_table_order(unknown_stems)]


def _list_tracks(files: Files, key: Key, sample_rate: int | None) -> _Tracks:
    """Group files into tracks by their folders. A folder that holds stems itself is one track."""
    tracks: _Tracks = {}
    for file in list_files(files, sample_rate):
        track_name, _, file_name = file.name.rpartition("/")
        if not track_name:
            track_name = os.path.basename(os.path.abspath(origin(files) or "track"))
        stem = key(file_name)
        if stem in _ACCOMPANIMENT_ALIASES:
            stem = ACCOMPANIMENT
        track = tracks.setdefault(key(track_name), _TrackFiles(track_name, {}))
        # The accompaniment may be there under several of its names. The first is used.
        repeats_stem = stem in track.paths and stem != ACCOMPANIMENT
        if repeats_stem or track.name != track_name:
            earlier = track.paths.get(stem, track.name)
            raise InputError(f"{earlier} and {file.path} go by one name. Remove or rename one.")
        track.paths.setdefault(stem, file.path)
    return tracks


def _list_mixtures(files: Files, key: Key, sample_rate: int | None) -> _Tracks:
    """Take each file as the mixture of the track that it is named after."""
    mixtures = index_by_key(list_files(files, sample_rate), key)
    return {track_key: _TrackFiles(file.name, {MIXTURE: file.path}) for track_key, file in mixtures.items()}


def _stems_in(tracks: Iterable[_TrackFiles]) -> set[str]:
    stems: set[str] = set()
    for track in tracks:
        stems.update(track.paths)
    return stems


def _reference_stems(tracks: _Tracks) -> tuple[str, ...]:
    """The stems to measure against.

    A sum such as the accompaniment is left out, because it is added up from the parts. It is kept only if the reference
    has a single part, as with vocals and accompaniment.
    """
    stems = _stems_in(tracks.values()) - _MIXTURE_NAMES
    sums = {stem for stem in stems if left_out(stem) in stems}
    parts = stems - sums
    return in_table_order(stems if len(parts) == 1 else parts)


def _means_reference_mixture(baseline: Files, reference: Files) -> bool:
    """Whether the baseline was given as the word "mixture", or as the reference itself."""
    baseline_path = origin(baseline)
    reference_path = origin(reference)
    if baseline is reference or baseline_path == MIXTURE:
        return True
    if not baseline_path or not reference_path:
        return False
    return os.path.abspath(baseline_path) == os.path.abspath(reference_path)


def _match_without_folders(tracks: _Tracks, reference_tracks: _Tracks) -> _Tracks | None:
    """Match tracks regardless of the folders above them, such as `test/` or a model's name.

    Each matched track moves to its reference's key. The result is None if no track matches, or if two tracks on either
    side differ only in their folders.
    """
    reference_keys = {last_part(track_key): track_key for track_key in reference_tracks}
    short_keys = {last_part(track_key) for track_key in tracks}
    is_ambiguous = len(reference_keys) < len(reference_tracks) or len(short_keys) < len(tracks)
    if is_ambiguous or short_keys.isdisjoint(reference_keys):
        return None
    return {reference_keys.get(last_part(track_key), track_key): track for track_key, track in tracks.items()}
