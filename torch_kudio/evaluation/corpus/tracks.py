"""Pairs music: each track of the reference with each system's stems for it."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field

from ...errors import InputError
from ..text import listed
from .lister import Lister
from .listing import Files, files_in, kind_of, sum_of
from .names import last_part, origin
from .recordings import Corpus, Recording
from .stem_rules import StemRules
from .stems import MIXTURE, in_table_order, left_out, mixture_for
from .track_listing import TrackFiles, Tracks, list_mixtures, list_tracks, stems_in


def pair_tracks(corpus: Corpus, reference: Files, systems: dict[str, Files], lister: Lister, rules: StemRules) -> None:
    """Fill a corpus in which a recording is a track, and its sources are the track's stems."""
    as_listed = list_tracks(reference, lister)
    tracks = {key: TrackFiles(name, rules.of_reference(paths)) for key, (name, paths) in as_listed.items()}
    corpus.sources = _reference_stems(tracks)
    if not corpus.sources:
        raise InputError(f"{corpus.reference or 'The reference'} must hold a folder for each track, with its stems.")
    for track in tracks.values():
        paths = tuple(track.paths.get(stem, "") for stem in corpus.sources)
        further = {stem: path for stem, path in track.paths.items() if stem not in corpus.sources}
        corpus.recordings.append(Recording(track.name, paths, further_references=further))

    finder = _StemFinder(corpus, reference, tracks, lister, rules)
    for system, files in systems.items():
        if system != corpus.baseline:
            finder.add_system(system, files)
    if corpus.baseline is not None:  # It is added last, because a mixture is scored on the stems of the other systems.
        finder.add_baseline(corpus.baseline, systems[corpus.baseline])
    corpus.hints += rules.check(stems_in(as_listed.values()), finder.listed_stems)
    corpus.hints += rules.about_partial_sums({track.name: track.paths for track in as_listed.values()})
    corpus.summed_stems = rules.summed_stems


@dataclass
class _StemFinder:
    """Adds systems to a corpus that already has a recording for each of the reference's tracks."""

    corpus: Corpus
    reference: Files
    reference_tracks: Tracks
    lister: Lister
    rules: StemRules
    listed_stems: set[str] = field(default_factory=set)  # Those of all systems, before the rules regroup them.

    def add_system(self, system: str, files: Files) -> None:
        tracks = self._list(files)
        stems = self._scorable_stems(tracks.values())
        if not stems:
            found = listed(sorted(stems_in(tracks.values()))) or "nothing"
            raise InputError(
                f"No file in {origin(files) or system} is named like a stem ({listed(self.corpus.sources, 8)}). "
                f"Its stems were read as: {found}. "
                "For names such as song_vocals.wav, give --pattern '{id}_{source}'. For stems of other names, give "
                "--stem ESTIMATE=REFERENCE."
            )
        self._add(system, files, tracks, in_table_order(stems))

    def add_baseline(self, system: str, files: Files) -> None:
        """Add the baseline. If it has no stems of its own, it is the mixture."""
        if _means_reference_mixture(files, self.reference):
            self._add_mixture(system, files, self._reference_mixtures())
            return
        tracks = self._list(files)
        stems = self._scorable_stems(tracks.values())
        if stems:
            self._add(system, files, tracks, in_table_order(stems))
        elif MIXTURE in stems_in(tracks.values()):
            self._add_mixture(system, files, tracks)
        else:
            self._add_mixture(system, files, list_mixtures(files, self.lister))

    def _list(self, files: Files) -> Tracks:
        tracks = list_tracks(files, self.lister)
        stems = stems_in(tracks.values())
        self.listed_stems |= stems
        return {key: TrackFiles(name, self.rules.of_system(paths, stems)) for key, (name, paths) in tracks.items()}

    def _reference_mixtures(self) -> Tracks:
        """The reference's own mixtures. If it has none, as MoisesDB does not, they are the sums of its stems."""
        if MIXTURE in stems_in(self.reference_tracks.values()):
            return self.reference_tracks
        mixtures = {}
        for track_key, track in self.reference_tracks.items():
            parts = [track.paths[stem] for stem in self.corpus.sources if stem in track.paths]
            mixtures[track_key] = TrackFiles(track.name, {MIXTURE: sum_of(parts)} if parts else {})
        return mixtures

    def _add_mixture(self, system: str, files: Files, tracks: Tracks) -> None:
        """Add the mixture as the estimate of the other systems' stems, or else of the reference's.

        Some scores depend on which stems are scored together. So if the systems give different stems, the mixture is
        scored once for each set of them. The largest set has the baseline's own name.
        """
        stem_sets = sorted(set(self.corpus.stems_by_system.values()), key=lambda stems: (-len(stems), stems))
        largest, *others = stem_sets or [self.corpus.sources]
        stems_by_name = {system: largest} | {mixture_for(system, stems): stems for stems in others}
        for name, stems in stems_by_name.items():
            self._add(name, files, tracks, stems, is_mixture=True)
        self.corpus.systems = dict.fromkeys(stems_by_name, self.corpus.systems[system]) | self.corpus.systems

    def _add(
        self, system: str, files: Files, tracks: Tracks, stems: tuple[str, ...], *, is_mixture: bool = False
    ) -> None:
        """Give each recording the system's file for each of `stems`, and record the files that will not be scored."""
        tracks = self._under_reference_keys(system, files, tracks)
        self.corpus.stems_by_system[system] = stems
        file_names = [MIXTURE] * len(stems) if is_mixture else stems
        for recording, track_key in zip(self.corpus.recordings, self.reference_tracks, strict=True):
            paths = tracks[track_key].paths if track_key in tracks else {}
            recording.estimates[system] = tuple(paths.get(name, "") for name in file_names)
            if not is_mixture:
                recording.unscored[system] = {stem: paths[stem] for stem in paths if stem not in (*stems, MIXTURE)}
        unmatched = self._unmatched(tracks)
        if unmatched:
            self.corpus.unmatched[system] = unmatched

    def _under_reference_keys(self, system: str, files: Files, tracks: Tracks) -> Tracks:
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
            if all(os.path.samefile(os.path.dirname(path), where) for path in files_in(track.paths.values()) if path):
                return {reference_key: track}

        names = listed([track.name for track in tracks.values()])
        reference_names = listed([track.name for track in self.reference_tracks.values()])
        raise InputError(
            f"No track in {where} ({names}) matches a reference ({reference_names}). Try --strip or --pattern."
        )

    def _scorable_stems(self, tracks: Iterable[TrackFiles]) -> set[str]:
        """The stems of these tracks that the reference has, or that are the sum of all its stems but one."""
        sources = self.corpus.sources
        stems = set()
        for stem in stems_in(tracks):
            is_sum_of_sources = len(sources) > 1 and left_out(stem) in sources
            if stem in sources or is_sum_of_sources:
                stems.add(stem)
        return stems

    def _unmatched(self, tracks: Tracks) -> list[str]:
        """The names of a system's tracks that have no reference, and then `*/name` for each stem that has none."""
        matched_tracks = []
        unmatched_names = []
        for track_key, track in tracks.items():
            if track_key in self.reference_tracks:
                matched_tracks.append(track)
            else:
                unmatched_names.append(track.name)
        unknown_stems = stems_in(matched_tracks) - self._scorable_stems(matched_tracks) - {MIXTURE}
        return unmatched_names + [f"*/{stem}" for stem in in_table_order(unknown_stems)]


def _reference_stems(tracks: Tracks) -> tuple[str, ...]:
    """The stems to measure against.

    A sum such as the accompaniment is left out, because it overlaps with the parts. It is kept only if the reference
    has a single part, as with vocals and accompaniment.
    """
    stems = stems_in(tracks.values()) - {MIXTURE}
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


def _match_without_folders(tracks: Tracks, reference_tracks: Tracks) -> Tracks | None:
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
