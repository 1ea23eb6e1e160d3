"""The result of pairing: a corpus of recordings, each with its reference and its estimates."""

from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from .listing import files_in

# One file for each source. An empty string stands for one that is missing, a `listing.Held` for an array, and a
# `listing.Summed` for a sum.
Paths: TypeAlias = tuple[str, ...]


class Segment(NamedTuple):
    """The stretch of its files that a manifest's row selects, in seconds."""

    offset: float | None  # None if the row gives a duration alone.
    duration: float | None  # None reaches to the end.


@dataclass(slots=True)
class Recording:
    """One utterance or track: its reference, and each system's estimate of it."""

    id: str
    reference: Paths  # Empty in a run without references.
    estimates: dict[str, Paths] = field(default_factory=dict)  # By the system's name.
    groups: dict[str, str] = field(default_factory=dict)  # Its labels: a manifest's further columns, or fields.
    text: str | None = None  # The transcript.
    segment: Segment | None = None
    fault: str | None = None  # Why its row of the manifest cannot be scored.
    # These are for music, and go by the name of the stem.
    further_references: dict[str, str] = field(default_factory=dict)  # The mixture, and sums such as the accompaniment.
    unscored: dict[str, dict[str, str]] = field(default_factory=dict)  # Each system's stems that have no reference.

    def files(self, system: str) -> list[str]:
        """Every file and array that a system's scores may depend on."""
        return files_in((*self.reference, *self.further_references.values(), *self.estimates[system]))


@dataclass
class Corpus:
    """Everything that a run scores."""

    recordings: list[Recording]
    baseline: str | None  # The name of the system that the others are compared with.
    reference: str | None  # The path that the references were given by, if any.
    naming: dict[str, object]  # The options such as `match` and `strip`, by which the files were paired.
    systems: dict[str, str | None] = field(default_factory=dict)  # Each system's path, if any. The baseline is first.
    unmatched: dict[str, list[str]] = field(default_factory=dict)  # Each system's names that have no reference.
    sources: tuple[str, ...] = ()  # The names of each recording's references: its stems, or s1, s2, ...
    stems_by_system: dict[str, tuple[str, ...]] = field(default_factory=dict)  # Those that each one estimates.
    summed_stems: tuple[str, ...] = ()  # Each stem whose reference `--stem` makes a sum, as in "other=guitar+other".
    hints: list[str] = field(default_factory=list)  # What a reader of the results should know about the pairing.

    @property
    def groups(self) -> list[str]:
        """The labels by which results can be grouped."""
        return list(self.recordings[0].groups)

    @property
    def has_reference(self) -> bool:
        """Whether there is audio to measure against."""
        return bool(self.recordings[0].reference)

    @property
    def has_text(self) -> bool:
        """Whether transcripts are given, so that the words of the references need not be recognised."""
        return any(recording.text is not None for recording in self.recordings)
