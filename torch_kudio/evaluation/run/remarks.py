"""What a batch's rows say beside their scores: delays, matched sources, silence, unequal lengths and warnings."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from ...errors import ItemWarning, KudioWarning, warn
from ...scoring.aligning import lengths_differ
from ...scoring.signals import Signals
from ..audio.clips import Clip, joined_paths
from ..rows import Row
from ..settings import Settings
from ..text import listed

REFERENCE_NOT_FOUND = "too long: over twice the length of its reference, which was not found in it"


def describe_signals(clips: Sequence[Clip], signals: Signals, settings: Settings) -> None:
    """Say in each row what was done to its audio. `signals` holds the clips as `(clips, sources, channels, time)`.

    A row fails here if `align` has not found its reference in a much longer estimate.
    """
    if not clips[0].references:
        for clip in clips:
            if _is_silent(clip.estimates[0]):
                clip.rows[None].add_note("the estimate is silent")
        return

    uneven = lengths_differ(signals.pair, signals.delays).cpu().numpy()
    comparing = [measure for measure in settings.measures if measure.against == "reference"]
    if all(measure.whole for measure in comparing):
        remedy = "but both are scored whole"
    else:
        remedy = "so the estimate is cut or padded with zeros" if settings.stems else "so the longer is cut"
    for index, clip in enumerate(clips):
        permutation = range(len(clip.estimates)) if signals.permutation is None else signals.permutation[index].tolist()
        for row_source, row in clip.rows.items():
            sources = list(range(len(clip.references))) if row_source is None else [row_source]
            matches = [permutation[source] for source in sources]  # The index of each one's estimate.
            estimates = [clip.estimates[match] for match in matches]
            references = [clip.references[source] for source in sources]

            if signals.delays is not None:
                delays = signals.delays.delay[index, sources, 0].tolist()  # All channels of a source have one delay.
                correlations = signals.delays.correlation[index, sources, 0].tolist()
                clear = signals.delays.clear[index, sources, 0].tolist()
                for place in range(len(sources)):
                    _note_alignment(row, estimates[place], references[place], correlations[place], clear[place])
                _record_largest_delay(row, delays, correlations, clip.sample_rate)
            if comparing and uneven[index, sources].any():
                row.add_note(f"lengths differ, {remedy}")
            _note_silence(row, estimates, references)
            if settings.permute:
                row.permutation = " ".join(f"s{match + 1}" for match in matches)
                row.estimate_path = joined_paths(tuple(clip.estimate_paths[match] for match in matches))


@contextmanager
def naming_files(rows_of_clips: Sequence[Mapping[int | None, Row]]) -> Iterator[None]:
    """Make a warning about some items of a batch name their files instead, and keep it as a note in their rows."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", KudioWarning)
        yield
    for record in caught:
        warning = record.message
        if not isinstance(warning, ItemWarning):
            warn(warning)
            continue
        items_per_clip = math.prod(warning.shape[1:])
        rows = [row for item in warning.items for row in rows_of_clips[item // items_per_clip].values()]
        note = warning.template.replace("{}", "this file", 1).rstrip(".")
        for row in rows:
            row.add_note(note.replace("; ", ", "))  # In saved results, "; " separates one note from the next.

        files = listed(list(dict.fromkeys(f"{row.id} of {row.system}" for row in rows)), 8)
        message = warning.template.replace("{}", files, 1)
        warn(ItemWarning(message.replace("{}", "{ }")))  # Braces in a file's name must not pass for the placeholder.


def _note_alignment(row: Row, estimate: np.ndarray, reference: np.ndarray, correlation: float, clear: bool) -> None:
    if clear:
        if correlation < 0:
            row.add_note("inverted polarity, left as it is")
    elif estimate.shape[-1] > 2 * reference.shape[-1] > 0:
        row.fail(REFERENCE_NOT_FOUND)
    elif not (_is_silent(estimate) or _is_silent(reference)):
        row.add_note("no clear delay, so scored without a shift")


def _record_largest_delay(row: Row, delays: list[int], correlations: list[float], sample_rate: int) -> None:
    source = max(range(len(delays)), key=lambda source: abs(delays[source]))
    row.delay = delays[source]
    row.delay_ms = 1000 * delays[source] / sample_rate
    row.correlation = correlations[source]
    row.inverted = correlations[source] < 0


def _note_silence(row: Row, estimates: list[np.ndarray], references: list[np.ndarray]) -> None:
    silent_channels = [_is_silent(channel) for reference in references for channel in reference]
    if all(silent_channels):
        row.add_reason("the reference is silent")
        return
    if any(silent_channels):
        row.add_note("a silent source or channel of the reference is left out of the file's mean")
    if all(_is_silent(estimate) for estimate in estimates):
        row.add_note("the estimate is silent")


def _is_silent(samples: np.ndarray) -> bool:
    return not (samples[..., ::64].any() or samples.any())  # A look at every 64th sample settles nearly every file.
