"""Lists a run's files under the names by which they are paired."""

import re
from dataclasses import dataclass

from ...errors import warn
from ..text import natural
from .listing import SOURCE_FOLDER, Files, Listing, NamedFile, kind_of, list_files, list_sources
from .names import Key, index_by_key
from .patterns import ID, SOURCE, Patterns


@dataclass
class Lister:
    """What decides the names of a run's files: `--match` and `--strip` in `key`, and `--pattern`."""

    key: Key
    patterns: Patterns
    sample_rate: int | None  # That of arrays.

    def as_named(self, files: Files) -> Listing:
        """The files under their own names, without regard to the patterns."""
        return list_files(files, self.sample_rate)

    def with_fields(self, files: Files) -> Listing:
        """The files, of which those that match a pattern have its `{id}` as their name, and its `{source}`."""
        listing = self.as_named(files)
        if not self.patterns or kind_of(files) == "arrays":
            return listing
        renamed = []
        for file in listing:
            fields = self.patterns.read(file.name, file.path)
            renamed.append(NamedFile(fields.get(ID, file.name), file.path, fields.get(SOURCE)))
        return renamed

    def single_files(self, files: Files) -> Listing:
        """The files of a run that scores each by itself. A `{source}` is then the last part of a name."""
        listing = []
        for file in self.with_fields(files):
            listing.append(file if file.source is None else NamedFile(f"{file.name}/{file.source}", file.path))
        return listing

    def sources(self, files: Files) -> list[Listing]:
        """A listing for each source of a separation, or an empty list if the files are not divided into sources."""
        listing = self.with_fields(files) if self.patterns else []
        if all(file.source is None for file in listing):
            return list_sources(files, self.sample_rate)

        by_source: dict[str, Listing] = {}
        for file in listing:
            folder, _, name_in_folder = file.name.partition("/")
            if file.source is not None:
                by_source.setdefault(file.source.casefold(), []).append(file)
            elif name_in_folder and SOURCE_FOLDER.fullmatch(folder):
                by_source.setdefault(folder.casefold(), []).append(NamedFile(name_in_folder, file.path))

        # Beside the sources there may lie mixtures, and beside numbered sources also noise and the like.
        names = sorted(by_source, key=natural)
        numbered = [name for name in names if name.isdecimal() or SOURCE_FOLDER.fullmatch(name)]
        if _are_places_of_sources(numbered):
            return [by_source[name] for name in numbered]
        speakers = numbered or _speakers_among(names)
        return self._numbered_anew([by_source[name] for name in speakers])

    def _numbered_anew(self, speakers: list[Listing]) -> list[Listing]:
        """From a listing for each speaker to one for every recording's first speaker, one for its second, and so on."""
        sources: list[Listing] = []
        speakers_so_far: dict[str, int] = {}
        for listing in speakers:
            for recording_key, file in index_by_key(listing, self.key).items():
                place = speakers_so_far.get(recording_key, 0)
                speakers_so_far[recording_key] = place + 1
                if place == len(sources):
                    sources.append([])
                sources[place].append(file)
        return sources


def _speakers_among(names: list[str]) -> list[str]:
    """The names that are not those of a mixture or of noise. If no other is left, they are all taken."""
    speakers = [name for name in names if not name.startswith(("mix", "noise"))]
    if not speakers:
        return names
    for name in names:
        if name.startswith("noise"):
            warn(f"The files whose {{source}} is {name} are not taken for a speaker, and are not scored.")
    return speakers


def _are_places_of_sources(names: list[str]) -> bool:
    """Whether these are the places of sources, such as s1 and s2, and not the numbers of speakers, such as 84."""
    numbers = [int(re.sub(r"\D", "", name)) for name in names]
    return bool(numbers) and max(numbers) <= len(numbers)
