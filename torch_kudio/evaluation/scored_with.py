"""How each score was made, as results record it: a text such as "n_fft=512; mono; aligned".

Scores are pooled or subtracted only if these texts are equal. Every later release must word the same options alike.
"""

import hashlib
import json
import os
from collections.abc import Sequence
from typing import Any

from ..catalog import CATALOG
from ..catalog.signatures import name_of, parameters_of
from ..measures import Measure, Output
from .rows import Row

DEFAULTS = "defaults"
SEPARATOR = "; "
MONO = "mono"
PERMUTED = "permuted"
CHANNEL = "channel "  # Its number follows.
# These two also say that a score depends on a detail of its row, which two rows must share to be subtracted.
ALIGNED = "aligned"  # On whether the file was shifted.
STEMS_TOGETHER = "stems together"  # On the `stem_group`.

# A built-in metric tells these options in its heading or its method, or they change no score.
_TOLD_ELSEWHERE = ("recognizer", "language", "normalizer", "weights", "model", "workers")
_TOLD_BY_PESQ = ("mode", "scale")
_LONGEST_NUMBERS = 200  # In characters.
_TAKES_EACH_STEM_ALONE = tuple(CATALOG[name].source for name in ("usdr", "pes", "eps"))


def record(
    rows: Sequence[Row], measures: Sequence[Measure], *, reading: Sequence[str], aligning: Sequence[str], stems: bool
) -> None:
    """Write into each row how its scores were made. A row keeps its `stem_group` only if a score depends on it.

    Args:
        reading: The run's options that change the signals of every metric, such as "mono".
        aligning: Those that change only what is compared with a reference, starting with `ALIGNED`.
        stems: Whether the signals are the stems of music.
    """
    texts = {}
    for measure in measures:
        words = [*_changed_options(measure), *reading]
        if measure.against == "reference":
            words += aligning
        if stems and depends_on_other_stems(measure):
            words.append(STEMS_TOGETHER)
        texts[measure] = SEPARATOR.join(words) or DEFAULTS

    if not any(map(depends_on_other_stems, measures)):
        for row in rows:
            row.stem_group = None

    text_by_column: dict[str, str | None] = {}  # None for a count.
    for row in rows:
        for name in row.scores:
            if name not in text_by_column:
                output = row.output(name)
                own = [text for measure, text in texts.items() if fills(measure, output)]
                text_by_column[name] = own[0] if own and output.summarised else None
            text = text_by_column[name]
            if text is not None:
                row.scored_with[name] = text


def words_of(text: str | None) -> list[str]:
    """The options in a recorded text. There are none for the defaults, or in older results."""
    return [] if text in (None, DEFAULTS) else str(text).split(SEPARATOR)


def channel_of(row: Row) -> int | None:
    """The one channel that a row was scored on, if one was chosen."""
    for text in row.scored_with.values():
        for word in words_of(text):
            if word.startswith(CHANNEL) and word.removeprefix(CHANNEL).isdecimal():
                return int(word.removeprefix(CHANNEL))
    return None


def fills(measure: Measure, output: Output) -> bool:
    """Whether a column is one of a measure's. A user's function has one for each key that it returns."""
    if any(output.name == own.name for own in measure.outputs):
        return True
    return not measure.built_in and output.name == measure.columns([output.key])[0].name


def depends_on_other_stems(measure: Measure) -> bool:
    """Whether a stem's score changes with the stems beside it, through interference or the frames that are dropped."""
    if measure.source == CATALOG["csdr"].source and measure.options.get("drop_per_stem"):
        return False
    return measure.axes > 0 and measure.source not in _TAKES_EACH_STEM_ALONE


def _changed_options(measure: Measure) -> list[str]:
    """The options that differ from their defaults, in the order of their names."""
    parameters = parameters_of(measure.function)
    ignored = [*_TOLD_ELSEWHERE] if measure.built_in else []
    if measure.extra == "pesq" and measure.whole:
        ignored += _TOLD_BY_PESQ
    words = []
    for name, value in sorted(measure.settings.items()):
        is_default = name in parameters and _as_text(value) == _as_text(parameters[name].default)
        if name not in ignored and not is_default:
            words.append(f"{name}={_as_text(value)}")
    return words


def _as_text(value: Any) -> str:
    """A value as it is typed. -60 and -60.0 are one value, and so are a list and a tuple."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return repr(json.loads(json.dumps(value, default=_as_plain_value, skipkeys=True)))


def _as_plain_value(value: Any) -> Any:
    """A path stands by its text, a tensor or an array by its numbers or their digest, and any other object by name."""
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if not hasattr(value, "tolist"):
        return name_of(value)
    numbers = value.tolist()
    text = str(numbers)
    if len(text) <= _LONGEST_NUMBERS:
        return numbers
    return f"array {hashlib.blake2b(text.encode(), digest_size=4).hexdigest()}"
