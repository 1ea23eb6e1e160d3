"""The choices that decide a run's numbers."""

import math
from dataclasses import dataclass

from ..errors import InputError
from ..measures import Measure
from ..steps import Steps
from .corpus.items import Corpus
from .rows import ALIGN_COLUMNS, DETAIL_COLUMNS, LEADING_COLUMNS, SOURCE


@dataclass(frozen=True)
class Settings:
    """See `evaluate`."""

    measures: tuple[Measure, ...]
    align: bool = False
    max_delay: float | None = None
    mono: bool = False
    permute: bool = False
    per_source: bool = False
    stems: bool = False

    @property
    def steps(self) -> Steps:
        """For batches of `(clips, sources, channels, time)`."""
        return Steps(self.align, self.max_delay, self.permute, -3, self.stems)

    def check(self, corpus: Corpus) -> None:
        """Refuse what does not go together."""
        if self.max_delay is not None and not (self.align and 0 <= self.max_delay < math.inf):
            raise InputError("max_delay is a number of seconds, not negative, and goes with align.")
        if self.per_source and not (self.permute or self.stems):
            raise InputError("Rows per source take sources: give --permute (permute=True).")
        for measure in self.measures:
            if measure.axes == 2 and not self.stems:
                raise InputError(f"{measure.name} is for the stems of music: give --stems (stems=True).")
            if measure.axes == 1 and not (self.permute or self.stems):
                raise InputError(f"{measure.name} takes several sources: give --permute (permute=True).")
            if measure.against == "text" and corpus.has_text and corpus.sources:
                raise InputError(
                    f"One text cannot stand for several sources. Without it, {measure.name} takes the references."
                )
            for output in measure.outputs:
                self.check_name(output.name)

    def check_name(self, name: str) -> None:
        """Refuse a metric's column that the results need for something else."""
        if name in (*LEADING_COLUMNS, SOURCE, *DETAIL_COLUMNS) and (self.align or name not in ALIGN_COLUMNS):
            raise InputError(f'Results have their own column {name!r}. Rename the metric: tk.measure(metric, "name").')

    def sources_of(self, corpus: Corpus, system: str) -> tuple[str | None, ...]:
        """The sources of a system's rows for one item: None for a row that covers them all."""
        return corpus.stems[system] if self.stems else corpus.sources if self.per_source else (None,)
