"""The description of a metric: its function, its options and its columns.

Nothing here imports torch, so that saved results can be shown without it.
"""

import functools
import math
import pkgutil
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

# How the scores of many items become one number:
#   mean, median, sum   of the scores
#   pooled              the sum of one count over the sum of another, as WER is errors over words
#   average             the mean of other summaries, such as those of a song's stems
#   count, text         not at all. Saved results hold it for each item, and no summary table or log shows it
Aggregation: TypeAlias = Literal["mean", "median", "sum", "pooled", "average", "count", "text"]

MAIN = ""  # The key of a function's main or only output.

# A ratio this high is infinite but for rounding, as is the SDR of a mixture of one source, or the SAR of any mixture.
# An improvement over such a baseline means nothing.
PERFECT_DB = 80
_RATIO = re.compile(r"(?<![a-z])([cu]?sdr|snr|sir|sar|isr)(?![a-z])", re.IGNORECASE)

_import_function = functools.cache(pkgutil.resolve_name)


@functools.lru_cache(maxsize=256)  # A report asks for each file.
def _names_a_ratio(name: str, heading: str) -> bool:
    return heading.endswith(("(dB)", ", dB)")) and _RATIO.search(f"{name} {heading}") is not None


@dataclass(frozen=True)
class Output:
    """One column of results. The names of these fields are stored in `metrics.Score`'s state, so they cannot change.

    Attributes:
        name: The column's name, such as "si_sdr".
        label: Its name as papers print it, such as "SI-SDR".
        unit: Such as "dB".
        maximize: Whether higher is better, or None if that is not known.
        decimals: How many decimals tables show, or None for as many as the values need.
        summary: How the scores of many items become one number.
        parts: The names of related outputs. A pooled rate has its numerator and denominator, an average the stems
            that it averages, and a text the score that it explains.
        absent_is_best: Whether having no score is the best result, as with EPS of an estimate that mutes nothing.
        key: Which of its function's outputs it holds: a key of the dict that the function returns, or `MAIN`.
    """

    name: str
    label: str
    unit: str = ""
    maximize: bool | None = True
    decimals: int | None = 2
    summary: Aggregation = "mean"
    parts: tuple[str, ...] = ()
    absent_is_best: bool = False
    key: str = MAIN

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Output":
        """Undo `vars(output)` after it has been through JSON, which makes a list of `parts`."""
        return cls(**{**fields, "parts": tuple(fields["parts"])})

    @property
    def heading(self) -> str:
        """The label with its unit: "SNR (dB)", or "SIR (v4, dB)" if the label has brackets already."""
        if not self.unit:
            return self.label
        return f"{self.label} ({self.unit})".replace(") (", ", ")

    @property
    def summarised(self) -> bool:
        """Whether tables and logs show it."""
        return self.summary not in ("count", "text")

    @property
    def is_score(self) -> bool:
        """Whether it measures quality. Tables also show sums, such as the number of dropped frames, which do not."""
        return self.summarised and self.summary != "sum"

    @property
    def can_rank(self) -> bool:
        """Whether it can say which files are the worst."""
        return self.is_score and self.maximize is not None

    @property
    def is_ratio(self) -> bool:
        """Whether it is a ratio in dB of a signal to an error. Saved results tell that only by its heading and name."""
        return bool(self.maximize) and _names_a_ratio(self.name, self.heading)

    def is_perfect(self, scores: Any) -> Any:
        """Which scores leave nothing to improve, so that no gain is taken over them. They are a number or an array."""
        return scores >= (PERFECT_DB if self.is_ratio else math.inf)

    @property
    def scale(self) -> int:
        """The factor from stored values to shown ones. A pooled rate is stored as a fraction and shown in per cent."""
        return 100 if self.summary == "pooled" else 1

    def explains(self, score: str) -> bool:
        """Whether it is a text about this score, as a transcript is about WER."""
        return self.summary == "text" and self.parts == (score,)

    def renamed(self, rename: Callable[[str], str]) -> "Output":
        """The same output with `rename` applied to its name and to the names of its parts."""
        return replace(self, name=rename(self.name), parts=tuple(map(rename, self.parts)))

    def aggregate(self, columns: Mapping[str, Any], *, skip_nan: bool = False) -> Any:
        """The summary over the last axis, as a NumPy array. `columns` holds its own values and its parts' by name.

        The summary of no items is NaN. A NaN among the values is a failure and shows in the result, unless `skip_nan`.
        """
        import numpy as np  # The command checks its arguments before it loads anything slow.

        total = np.nansum if skip_nan else np.sum
        values = np.asarray(columns[self.name], np.float64)
        if values.shape[-1] == 0:
            return np.full(values.shape[:-1], math.nan)
        if self.summary == "pooled":
            numerator, denominator = (total(np.asarray(columns[part], np.float64), -1) for part in self.parts)
            return numerator / np.maximum(denominator, 1)
        if self.summary == "median":
            return np.nanmedian(values, -1) if skip_nan else np.median(values, -1)
        if self.summary in ("mean", "average"):
            return np.nanmean(values, -1) if skip_nan else np.mean(values, -1)
        return total(values, -1)


@dataclass(frozen=True, eq=False)
class Measure:
    """A metric with its options and its columns. Make one with `torch_kudio.measure`, and pass it among `metrics`.

    Attributes:
        name: The metric's name, with which the names of its columns start.
        source: The function or, for a built-in metric, where to import it from: "module:function".
        outputs: Its columns.
        options: Keyword arguments for the function.
        against: What the estimate is compared with: "reference", "text" (else the reference's transcript) or None.
        axes: How many axes before time the function needs together: 1 for `(..., sources, time)`, and 2 for
            `(..., stems, channels, time)`.
        whole: Whether it takes signals of unequal lengths uncut, as PESQ does.
        start: Unused. It remains for callers who pass the later arguments by position.
        waits: Whether its result has to be waited for, because it runs in worker processes. It is then started first.
        rate_as: A built-in metric's argument for the sample rate. PES has `frame_length`, for frames of 1 s.
        extra: The extra of this package that must be installed for it.
        skipped: The words that explain a skipped item in results, unless its reference is silent.
        muted: What an all-zero estimate scores, if that is a constant. The tests check it; it sets no score.
        resample_to: The sample rate to which the signals are converted for it, if any.
        mixes_channels: Whether it scores the mix of each source's channels. Every channel then holds that score.
        ignores_delay: Whether a delay of the estimate leaves its score as it is, though it has a reference.
        takes_prompt: Whether its reference only shows a voice, and may say something else at any length.
        loader: For a built-in metric that is a plain function around a network, and so is called like a user's: the
            "module:function" that takes its options, loads the network, and says what results record of it.

    Example:
        >>> import torch_kudio as tk
        >>> short = tk.measure("sdr", "sdr_short", filter_length=32)
        >>> short.name, short.options, short.outputs[0].heading
        ('sdr_short', {'filter_length': 32}, 'SDR (dB)')
    """

    name: str
    source: Callable[..., Any] | str
    outputs: tuple[Output, ...]
    options: Mapping[str, Any] = field(default_factory=dict)
    against: Literal["reference", "text"] | None = "reference"
    axes: int = 0
    whole: bool = False
    start: str | None = None
    waits: bool = False
    rate_as: str = "sample_rate"
    extra: str | None = None
    skipped: str = "too little in the reference"
    muted: float | None = None
    resample_to: int | None = None
    mixes_channels: bool = False
    ignores_delay: bool = False
    takes_prompt: bool = False
    loader: str | None = None

    @property
    def function(self) -> Callable[..., Any]:
        """The function that computes the metric."""
        return _import_function(self.source) if isinstance(self.source, str) else self.source

    @property
    def built_in(self) -> bool:
        """Whether it is one of the package's metrics."""
        return isinstance(self.source, str)

    @property
    def settings(self) -> dict[str, Any]:
        """Its options as results record them, with `resample_to` and `whole` where the user has set those."""
        settings = dict(self.options)
        if self.resample_to is not None:
            settings["resample_to"] = self.resample_to
        if self.whole and self.against == "reference" and not self.built_in:
            settings["whole"] = True
        return settings

    def renamed(self, name: str) -> "Measure":
        """The same metric under another `name`, with which its columns then start."""

        def rename(column: str) -> str:
            return name + column.removeprefix(self.name)

        return replace(self, name=name, outputs=tuple(output.renamed(rename) for output in self.outputs))

    def columns(self, result: Collection[str]) -> list[Output]:
        """The outputs for the keys of a `result`. A user's function that returns a dict has one for each key."""
        if self.built_in or MAIN in result:
            return list(self.outputs)
        (output,) = self.outputs
        separator = "_" if output.label == output.name else " "  # "level_peak", but "Level peak".
        return [
            replace(output, name=f"{output.name}_{key}", label=f"{output.label}{separator}{key}", key=key)
            for key in result
        ]

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Unpickle. Release 0.2 kept WER and CER in another module, and their texts did not name their score."""
        self.__dict__.update(state)
        if self.source in ("torch_kudio.starts:wer", "torch_kudio.starts:cer"):
            self.__dict__["source"] = state["source"].replace("starts", "learned.words")
            self.__dict__["outputs"] = tuple(
                replace(output, parts=(self.name,)) if output.summary == "text" else output for output in self.outputs
            )
