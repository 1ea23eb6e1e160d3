"""A `Clip` is what is scored: a recording's references and one system's estimates, with the rows for their scores."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...scoring.aligning import DelaySearch
from ..corpus.listing import Held, files_in
from ..corpus.recordings import Paths, Recording
from ..rows import PATH_SEPARATOR, Row


class RecordingToScore(NamedTuple):
    """A recording, and the systems that have yet to be scored on it."""

    recording: Recording
    systems: Sequence[str]
    usual_delay: int | None = None  # With `align`, a delay that is taken even if the correlation is weak.


@dataclass
class Clip:
    """One system's audio for one recording, and the rows for its scores. A clip that has failed has no audio."""

    rows: dict[int | None, Row]  # By the index of the source that each is about. None stands for all sources.
    estimates: list[np.ndarray] = field(default_factory=list)  # `(channels, time)` for each source.
    references: list[np.ndarray] = field(default_factory=list)
    sample_rate: int = 0
    text: str | None = None
    estimate_paths: Paths = ()
    search: DelaySearch | None = None  # How it is aligned, if it is.
    misfit: str | None = None  # Why only the metrics that take files whole can score it.

    @property
    def layout(self) -> tuple[object, ...]:
        """What all clips of a batch must share."""
        channels = len(self.estimates[0])
        shape = (len(self.estimates), len(self.references), channels)
        return self.sample_rate, shape, self.text is None, self.misfit is None, self.search

    @property
    def waveforms(self) -> int:
        """How many channels all estimated sources have together."""
        return len(self.estimates) * len(self.estimates[0])

    @property
    def time(self) -> int:
        """The length of its longest signal, in samples."""
        return max(source.shape[-1] for source in (*self.estimates, *self.references))

    def fail(self, reason: str) -> None:
        for row in self.rows.values():
            row.fail(reason)


def joined_paths(paths: Paths) -> str | None:
    """Files as a row names them: absolute, and once each. None if there are only arrays or missing files."""
    on_disk = [os.path.abspath(path) for path in files_in(paths) if path and not isinstance(path, Held)]
    return PATH_SEPARATOR.join(dict.fromkeys(on_disk)) or None


def new_row(system: str, recording: Recording, source: str | None, estimates: Paths, references: Paths) -> Row:
    """A row that names its files, and has no scores yet."""
    row = Row(system, recording.id, source)
    row.estimate_path = joined_paths(estimates)
    row.reference_path = joined_paths(references)
    return row
