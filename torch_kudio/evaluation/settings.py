"""The choices that decide a run's scores, and the check that they go together."""

import json
import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from ..catalog.signatures import name_of
from ..errors import InputError
from ..measures import Measure
from ..scoring.preparation import check_without_reference
from .corpus.recordings import Corpus
from .row_format import ALIGN_COLUMNS, DETAIL_COLUMNS, LEADING_COLUMNS, SOURCE, check_names


@dataclass(frozen=True)
class Settings:
    """The measures, and the options of `evaluate` that have these names."""

    measures: tuple[Measure, ...]
    align: bool = False
    max_delay: float | None = None
    mono: bool = False
    permute: bool = False
    per_source: bool = False
    stems: bool = False

    @property
    def reads_text(self) -> bool:
        """Whether some metric compares a transcript with what was said."""
        return any(measure.against == "text" for measure in self.measures)

    def check(self, corpus: Corpus, *, text_given: bool, museval_json: bool) -> None:
        """Refuse options that do not go with each other, with the metrics or with the corpus.

        The last two arguments say whether `evaluate` was given `text` and `museval_json`.
        """
        if text_given and not self.reads_text:
            raise InputError("The texts are for wer or cer. Name one of them among the metrics.")
        if self.max_delay is not None and not (self.align and 0 <= self.max_delay < math.inf):
            raise InputError("max_delay is a number of seconds, not negative, and goes with align.")
        has_sources = self.permute or self.stems
        if self.per_source and not has_sources:
            raise InputError("--per-source (per_source=True) needs --permute (permute=True).")
        for measure in self.measures:
            if measure.axes == 2 and not self.stems:
                raise InputError(f"{measure.name} is for the stems of music: give --stems (stems=True).")
            if measure.axes == 1 and not has_sources:
                raise InputError(f"{measure.name} takes several sources: give --permute (permute=True).")
            if measure.against == "text" and corpus.has_text and corpus.sources:
                raise InputError(
                    f"One text cannot stand for several sources. Without it, {measure.name} takes the references."
                )
        self.check_columns([output.name for measure in self.measures for output in measure.outputs])
        if not corpus.has_reference:
            check_without_reference(
                self.measures, has_text=corpus.has_text, align=self.align, permute=self.permute, stems=self.stems
            )
        if museval_json and not self.stems:
            raise InputError("museval's files are for the stems of music: give --stems (stems=True).")

    def check_columns(self, names: Collection[str]) -> None:
        """Refuse a metric's column if saved results need its name for something else."""
        taken = {*LEADING_COLUMNS, SOURCE, *DETAIL_COLUMNS}
        if not self.align:
            taken -= ALIGN_COLUMNS.keys()
        for name in taken.intersection(names):
            raise InputError(f'Results have their own column {name!r}. Rename the metric: tk.measure(metric, "name").')
        check_names(names)

    def sources_of(self, corpus: Corpus, system: str) -> tuple[str | None, ...]:
        """The source of each row that a system has for one recording. None stands for a row that covers all sources."""
        if self.stems:
            return corpus.stems_by_system[system]
        return corpus.sources if self.per_source else (None,)

    def as_json(self) -> dict[str, Any]:
        """The settings as results record them. A function among a metric's options stands by its name."""
        options = {measure.name: measure.settings for measure in self.measures if measure.settings}
        return {
            "metrics": [measure.name for measure in self.measures],
            "options": json.loads(json.dumps(options, default=name_of)),
            "align": self.align,
            "max_delay": self.max_delay,
            "mono": self.mono,
            "permute": self.permute,
            "per_source": self.per_source,
            "stems": self.stems,
        }
