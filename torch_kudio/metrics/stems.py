"""The option `stems` of `Score` and the callback, which keep each stem of a song apart."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from ..errors import InputError, warn
from ..measures import Output
from ..scores import Scores
from ..scoring.columns import Column

Stems: TypeAlias = bool | Sequence[str]  # Whether the signals are stems, or the stems' names.


def checked_stems(stems: Stems) -> bool | list[str]:
    """The option, checked."""
    if isinstance(stems, bool):
        return stems
    are_names = not isinstance(stems, str) and all(isinstance(name, str) for name in stems)
    if not are_names or len(stems) == 0 or len(set(stems)) < len(stems):
        raise InputError(f"stems must be True or a list of different names, not {stems!r}.")
    return list(stems)


def stem_names(stems: Stems, count: int) -> list[str]:
    """The names of so many stems: those given, or else their numbers."""
    if isinstance(stems, bool):
        return [str(index) for index in range(count)]
    if len(stems) != count:
        raise InputError(f"stems names {len(stems)} stems, but (..., stems, channels, time) holds {count}.")
    return list(stems)


def check_single_song(shape: tuple[int, ...], stems: Stems) -> None:
    """Signals with two leading axes are one song's `(stems, channels)`. They might be `(songs, stems)` in mono."""
    if len(shape) != 2:
        return
    _, channels = shape
    names_fit_the_channels = not isinstance(stems, bool) and len(stems) == channels > 1
    cure = "For mono songs, add an axis for the channels with unsqueeze(-2). For one song, use unsqueeze(0)."
    if names_fit_the_channels and channels > 2:
        raise InputError(f"Stems are (batch, stems, channels, time), but the leading axes are {shape}. {cure}")
    if names_fit_the_channels or channels > 2:
        warn(f"The leading axes {shape} are read as the (stems, channels) of one song. {cure}")


def split_by_stem(columns: Mapping[str, Column], stems: Stems) -> dict[Output, Scores | None]:
    """The outputs that an epoch keeps of a batch, with their scores. Texts are not kept.

    With `stems`, each stem gets an output `<name>/<stem>`. `<name>` becomes their average. That is computed from
    the stems' summaries, so it has None for its scores.
    """
    outputs: dict[Output, Scores | None] = {}
    for column in columns.values():
        if column.texts is not None:
            continue
        if stems and column.sources_at is not None:
            outputs |= _outputs_of_stems(column, stems)
        else:
            outputs[column.output] = column.scores
    return outputs


def _outputs_of_stems(column: Column, stems: Stems) -> dict[Output, Scores | None]:
    output, scores = column.output, column.scores
    if column.sources_at == -2:  # The metric has scored each channel.
        scores = _over_channels(scores, add=output.summary == "count")
    names = stem_names(stems, scores.value.shape[-1])

    outputs: dict[Output, Scores | None] = {}
    if output.summarised:
        average = replace(output, summary="average", parts=tuple(_of_stem(output, stem).name for stem in names))
        outputs[average] = None
    for index, stem in enumerate(names):
        outputs[_of_stem(output, stem)] = Scores(scores.value[..., index], scores.skipped[..., index])
    return outputs


def _of_stem(output: Output, stem: str) -> Output:
    return output.renamed(lambda name: f"{name}/{stem}")


def _over_channels(scores: Scores, *, add: bool) -> Scores:
    """The mean, or the sum, of the channels that were not skipped."""
    channels = (~scores.skipped).sum(-1)
    total = scores.reduce("none").sum(-1)
    value = total if add else total / channels.clamp(min=1)
    return Scores(value.masked_fill(channels == 0, math.nan), channels == 0)
