"""Music: a folder for each track and a file for each stem, as MUSDB18-HQ, Demucs and Open-Unmix write them."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from ...errors import InputError, warn
from ..text import listed
from .items import Corpus, Item
from .listing import Files, kind_of, list_files
from .names import Key, indexed, origin

ACCOMPANIMENT = "accompaniment"
_MIXTURES = ("mixture", "linear_mixture")
_USUAL = ("vocals", "drums", "bass", "other")  # In the order of the field's tables.


class Problem(NamedTuple):
    """Stems that are measured together: the references that each is the sum of, and the stems that get a row."""

    stems: dict[str, tuple[str, ...]]
    scored: tuple[str, ...]


def left_out(stem: str) -> str | None:
    """The stem that another is all but: `vocals` of the accompaniment, `drums` of `no_drums`."""
    return "vocals" if stem == ACCOMPANIMENT else stem.removeprefix("no_") if stem.startswith("no_") else None


def problems(references: Sequence[str], given: Sequence[str]) -> list[Problem]:
    """How a system's stems are grouped, which decides their interference and the frames that are dropped.

    As in museval, a stem and the sum of the others are a problem of their own, which gives both their scores. A stem
    that comes alone is measured as if that sum had come too.
    """
    own = [stem for stem in given if stem in references]
    pairs = {str(left_out(stem)): stem for stem in given if stem not in references}
    if len(own) == 1 < len(references):
        pairs.setdefault(own[0], f"no_{own[0]}")
    found = [
        Problem(
            {stem: (stem,), rest: tuple(x for x in references if x != stem)},
            tuple(x for x in (stem, rest) if x in given),
        )
        for stem, rest in pairs.items()
    ]
    if scored := tuple(stem for stem in own if stem not in pairs):
        found.append(Problem({stem: (stem,) for stem in own}, scored))
    return found


def pair_stems(corpus: Corpus, reference: Files, systems: dict[str, Files], key: Key, sample_rate: int | None) -> None:
    """Fill a corpus. A baseline that has no stems of its own is the mixture, and stands for every stem."""
    tracks = _tracks(reference, key, sample_rate)
    found = {stem for _, stems in tracks.values() for stem in stems if stem not in _MIXTURES}
    sums = {stem for stem in found if left_out(stem) in found}
    corpus.sources = _in_order(
        found if len(found - sums) == 1 else found - sums
    )  # A sum counts only without its parts.
    if not corpus.sources:
        raise InputError(f"{corpus.reference or 'The reference'} must hold a folder for each track, with its stems.")
    corpus.items = [
        Item(name, tuple(stems.get(stem, "") for stem in corpus.sources)) for name, stems in tracks.values()
    ]

    def known(stem: str) -> bool:
        return stem in corpus.sources or (left_out(stem) in corpus.sources and len(corpus.sources) > 1)

    for system, files in sorted(systems.items(), key=lambda entry: entry[0] == corpus.baseline):
        is_baseline = system == corpus.baseline
        is_mixture = is_baseline and (files is reference or origin(files) == "mixture" or _same(files, reference))
        own = tracks if is_mixture else _tracks(files, key, sample_rate)
        given = _in_order({stem for _, stems in own.values() for stem in stems if known(stem)})
        if is_baseline and not given and not any(stem in _MIXTURES for _, stems in own.values() for stem in stems):
            listing = indexed(list_files(files, sample_rate), key)  # A file for each track.
            own = {name_key: (name, {"mixture": path}) for name_key, (name, path) in listing.items()}
        is_mixture = is_mixture or (is_baseline and not given)
        if is_mixture:
            given = _in_order({stem for stems in corpus.stems.values() for stem in stems}) or corpus.sources
        elif not given:
            raise InputError(
                f"No file in {origin(files) or system} is named like a stem ({listed(corpus.sources, 8)})."
            )
        corpus.stems[system] = given
        folders = own is not tracks and kind_of(files) == kind_of(reference) == "folder"
        paired = _by_track(tracks, own, origin(files) or system, folders)
        for item, stems in zip(corpus.items, paired, strict=True):
            item.estimates[system] = tuple(stems.get("mixture" if is_mixture else stem, "") for stem in given)
        spare = [name for name, stems in own.values() if not any(stems is used for used in paired)]
        spare += [
            f"*/{stem}"
            for stem in _in_order({x for stems in paired for x in stems if not known(x) and x not in _MIXTURES})
        ]
        if spare:
            corpus.unmatched[system] = spare
    for item in corpus.items:
        item.estimates = {system: item.estimates[system] for system in systems}


def hint_at_stems(names: Sequence[str]) -> None:
    """Advise `--stems` if these files look like tracks with their stems."""
    if len({name.rpartition("/")[2].casefold() for name in names} & {*_USUAL, "mixture", ACCOMPANIMENT}) > 1:
        warn("These files look like the stems of music. --stems (stems=True) scores them as that field's tables do.")


def _tracks(files: Files, key: Key, sample_rate: int | None) -> dict[str, tuple[str, dict[str, str]]]:
    """Each track's name and its files by stem, under its key. A folder that holds stems itself is one track."""
    tracks: dict[str, tuple[str, dict[str, str]]] = {}
    for name, path in list_files(files, sample_rate):
        track, _, stem = name.rpartition("/")
        track = track or os.path.basename(os.path.abspath(origin(files) or "track"))
        stem = ACCOMPANIMENT if key(stem) in ("no_vocals", "instrumental") else key(stem)
        first, stems = tracks.setdefault(key(track), (track, {}))
        if first != track or (stem in stems and stem != ACCOMPANIMENT):
            raise InputError(f"{stems.get(stem, first)} and {path} go by one name. Remove or rename one.")
        stems.setdefault(stem, path)
    return tracks


def _by_track(
    tracks: dict[str, tuple[str, dict[str, str]]], own: dict[str, tuple[str, dict[str, str]]], where: str, folders: bool
) -> list[dict[str, str]]:
    """A system's stems for each track. The folders above the tracks, such as `test/` or a model's name, may differ."""
    if tracks.keys().isdisjoint(own):
        short, wanted = ([name.rpartition("/")[2] for name in side] for side in (own, tracks))
        if len(set(short)) == len(short) and len(set(wanted)) == len(wanted) and not set(short).isdisjoint(wanted):
            return _by_track(
                dict(zip(wanted, tracks.values(), strict=True)),
                dict(zip(short, own.values(), strict=True)),
                where,
                folders,
            )
        lone = [stems for _, stems in own.values()]
        if (
            len(tracks) == len(own) == 1
            and folders
            and all(os.path.samefile(os.path.dirname(path), where) for path in lone[0].values())
        ):
            return lone
        names = [listed([name for name, _ in side.values()]) for side in (own, tracks)]
        raise InputError(f"No track in {where} ({names[0]}) matches a reference ({names[1]}). Try --strip or --match.")
    return [own.get(track, ("", {}))[1] for track in tracks]


def _same(files: Files, other: Files) -> bool:
    return bool(origin(files) and origin(other)) and os.path.abspath(str(origin(files))) == os.path.abspath(
        str(origin(other))
    )


def _in_order(stems: set[str]) -> tuple[str, ...]:
    return tuple(sorted(stems, key=lambda x: (left_out(x) is not None, (*_USUAL, x).index(x), x)))
