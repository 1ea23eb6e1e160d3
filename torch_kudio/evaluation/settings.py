"""The choices that decide a run's scores, and the check that they go together."""

import json
import math
import numbers
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..catalog.signatures import name_of
from ..errors import InputError
from ..functional.delay import MIN_CORRELATION
from ..measures import Measure
from ..scoring.aligning import DelaySearch
from ..scoring.preparation import check_without_reference
from . import scored_with
from .corpus.recordings import Corpus, Recording
from .corpus.stems import mixture_for
from .row_format import ALIGN_COLUMNS, DETAIL_COLUMNS, LEADING_COLUMNS, SOURCE, check_names
from .rows import Row

_LONGEST_DELAY = 2**40  # In samples. It is beyond any file, and within a tensor's integers.
_LOWEST_RATE = 1000  # In Hz. A lower one was meant in kHz.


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
    min_correlation: float | None = None
    delays: Mapping[str, int] = field(default_factory=dict)  # The known ones, by system.
    resample_to: int | None = None
    channel: int | None = None
    summed_stems: tuple[str, ...] = ()  # As in `Corpus`.

    @property
    def shifts(self) -> bool:
        """Whether any estimates are shifted, by a delay that is found or known."""
        return self.align or bool(self.delays)

    @property
    def reads_text(self) -> bool:
        """Whether some metric compares a transcript with what was said."""
        return any(measure.against == "text" for measure in self.measures)

    @property
    def references_are_prompts(self) -> bool:
        """Whether the references only show a voice, so that they need not fit the estimates."""
        comparing = [measure for measure in self.measures if measure.against == "reference"]
        return bool(comparing) and all(measure.takes_prompt for measure in comparing)

    def check(self, corpus: Corpus, *, text_given: bool, museval_json: bool) -> None:
        """Refuse options that do not go with each other, with the metrics or with the corpus.

        The last two arguments say whether `evaluate` was given `text` and `museval_json`.
        """
        if text_given and not self.reads_text:
            raise InputError("The texts are for wer or cer. Name one of them among the metrics.")
        if self.max_delay is not None and not (self.align and 0 <= self.max_delay < math.inf):
            raise InputError("max_delay is a number of seconds, not negative, and goes with align.")
        if self.min_correlation is not None:
            is_in_range = isinstance(self.min_correlation, numbers.Real) and 0 <= float(self.min_correlation) <= 1
            if not (self.align and is_in_range):
                raise InputError("--min-correlation (min_correlation=) is from 0 to 1, and goes with --align.")
        if self.resample_to is not None and self.resample_to < _LOWEST_RATE:
            raise InputError(f"The sample rate is in Hz, as in 16000, and {self.resample_to} is too low for audio.")
        if self.channel is not None:
            if not _is_whole_number(self.channel) or self.channel < 0:
                raise InputError(f"channel is the number of a channel, counted from 0, not {self.channel!r}.")
            if self.mono:
                raise InputError("--mono mixes the channels and --channel takes one. Give only one of them.")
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
                self.measures, has_text=corpus.has_text, align=self.shifts, permute=self.permute, stems=self.stems
            )
        if museval_json and not self.stems:
            raise InputError("museval's files are for the stems of music: give --stems (stems=True).")

    def check_columns(self, names: Collection[str]) -> None:
        """Refuse a metric's column if saved results need its name for something else."""
        taken = {*LEADING_COLUMNS, SOURCE, *DETAIL_COLUMNS}
        if not self.shifts:
            taken -= ALIGN_COLUMNS.keys()
        for name in taken.intersection(names):
            raise InputError(f'Results have their own column {name!r}. Rename the metric: tk.measure(metric, "name").')
        check_names(names)

    def sources_of(self, corpus: Corpus, system: str, recording: Recording) -> tuple[str | None, ...]:
        """The source of each row that a system has for one recording. None stands for a row that covers all sources."""
        if self.stems:
            return corpus.stems_by_system[system]
        return corpus.sources[: len(recording.reference)] if self.per_source else (None,)

    def search_for(self, system: str, usual_delay: int | None) -> DelaySearch | None:
        """How a system's files are aligned, or None if they are not."""
        if system in self.delays:
            return DelaySearch(known=self.delays[system])
        if not self.align:
            return None
        min_correlation = MIN_CORRELATION if self.min_correlation is None else self.min_correlation
        return DelaySearch(self.max_delay, min_correlation, usual_delay)

    def record_in(self, rows: Sequence[Row]) -> None:
        """Say in each row how its scores were made."""
        reading = []
        if self.mono:
            reading.append(scored_with.MONO)
        if self.channel is not None:
            reading.append(f"{scored_with.CHANNEL}{self.channel}")
        if self.resample_to is not None:
            reading.append(f"{self.resample_to} Hz")
        if self.permute:
            reading.append(scored_with.PERMUTED)
        reading += self.summed_stems

        aligning = [scored_with.ALIGNED] if self.shifts else []
        if self.max_delay is not None:
            aligning.append(f"max delay {self.max_delay:g} s")
        if self.min_correlation not in (None, MIN_CORRELATION):
            aligning.append(f"min correlation {self.min_correlation:g}")
        scored_with.record(rows, self.measures, reading=reading, aligning=aligning, stems=self.stems)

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
            "min_correlation": None if self.min_correlation is None else float(self.min_correlation),
            "delay": dict(self.delays),
            "resample_to": self.resample_to,
            "channel": None if self.channel is None else int(self.channel),
        }


def known_delays(delay: int | Mapping[str, int] | None, corpus: Corpus) -> dict[str, int]:
    """The argument `delay` of `evaluate` by system. A single number is the delay of all, the baseline included."""
    if delay is None:
        return {}
    given = dict(delay) if isinstance(delay, Mapping) else dict.fromkeys(corpus.systems, delay)
    for system, samples in given.items():
        if system not in corpus.systems:
            raise InputError(f"A delay is given for {system!r}, but the systems are {', '.join(corpus.systems)}.")
        if not _is_whole_number(samples) or abs(samples) > _LONGEST_DELAY:
            raise InputError(f"A delay is a whole number of samples within a file's length, not {samples!r}.")

    delays = {system: int(samples) for system, samples in given.items()}
    if corpus.baseline in delays:  # The mixture may be scored under several names.
        for stems in corpus.stems_by_system.values():
            if mixture_for(corpus.baseline, stems) in corpus.systems:
                delays[mixture_for(corpus.baseline, stems)] = delays[corpus.baseline]
    return delays


def _is_whole_number(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)
