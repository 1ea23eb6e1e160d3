"""What a batch's rows say beside their scores: delays, matched sources, silence, unequal lengths and warnings."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
from torch import Tensor

from ...errors import ItemWarning, KudioWarning, warn
from ...scoring.aligning import Delays, lengths_differ
from ...scoring.signals import Signals
from ..audio.clips import Clip, joined_paths
from ..rows import NO_CLEAR_DELAY, Row
from ..settings import Settings
from ..text import listed

REFERENCE_NOT_FOUND = "too long: over twice the length of its reference, which was not found in it"


def describe_signals(clips: Sequence[Clip], signals: Signals, settings: Settings) -> None:
    """Say in each row what was done to its audio. `signals` holds the clips as `(clips, sources, channels, time)`.

    A row fails here if `align` has not found its reference in a much longer estimate, and some metric cuts the files.
    """
    if not clips[0].references:
        for clip in clips:
            if _is_silent(clip.estimates[0]):
                clip.rows[None].add_note("the estimate is silent")
        return

    uneven = lengths_differ(signals.pair, signals.delays).cpu().numpy()
    comparing = [measure for measure in settings.measures if measure.against == "reference"]
    cuts_files = not all(measure.whole for measure in comparing)
    if clips[0].misfit or not cuts_files:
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
                # All channels of a source have one delay.
                delays = Delays(*(tensor[index, sources, 0].cpu() for tensor in signals.delays))
                _record_delays(row, delays, clip)
                for place, is_clear in enumerate(delays.clear.tolist()):
                    if not is_clear:
                        _note_unclear_delay(row, estimates[place], references[place], cuts_files)
            if comparing and not settings.references_are_prompts and uneven[index, sources].any():
                row.add_note(f"lengths differ, {remedy}")
            _note_silence(row, estimates, references)
            if settings.permute:
                row.permutation = " ".join(f"s{match + 1}" for match in matches)
                row.estimate_path = joined_paths(tuple(clip.estimate_paths[match] for match in matches))


def mark_unshifted(clips: Sequence[Clip], delays: Tensor) -> None:
    """Mark each row in which a delay was left. `delays` is `(clips, sources, channels)`."""
    is_delayed = (delays != 0).any(-1).tolist()
    for clip, of_sources in zip(clips, is_delayed, strict=True):
        for source, row in clip.rows.items():
            has_a_delay = any(of_sources) if source is None else of_sources[source]
            if has_a_delay:
                row.unshifted = True


def record_misfit(clip: Clip, misfit: str, settings: Settings) -> None:
    """Fail a clip whose estimate is far too short or too long, unless every metric allows any length, as WER does.

    PESQ does not allow it: it takes the files whole, but expects them to hold the same stretch of time.
    """
    if all(measure.whole and measure.extra != "pesq" for measure in settings.measures):
        for row in clip.rows.values():
            row.add_note(f"the estimate is {misfit.partition(':')[0]} for its reference, and is scored as it is")
    else:
        clip.fail(misfit)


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


def _record_delays(row: Row, delays: Delays, clip: Clip) -> None:
    """`delays` holds one for each of the row's sources. The row's own columns describe the largest."""
    source = int(delays.delay.abs().argmax())
    row.delay = int(delays.delay[source])
    row.delay_ms = 1000 * row.delay / clip.sample_rate
    if len(delays.delay) > 1:
        row.by_source["delay_ms"] = [1000 * delay / clip.sample_rate for delay in delays.delay.tolist()]
    if clip.search is None or clip.search.known is not None:
        return

    row.correlation = float(delays.correlation[source])
    row.inverted = row.correlation < 0
    row.clear_delays = delays.found[delays.clear].tolist()
    row.weak_delays = delays.found[delays.unshifted].tolist()
    row.unshifted = True if row.weak_delays else None
    if (delays.clear & (delays.correlation < 0)).any():
        row.add_note("inverted polarity, left as it is")
    if (delays.clear & (delays.correlation.abs() < clip.search.min_correlation)).any():
        row.add_note("correlates weakly, and is shifted because its delay agrees with those of the clear files")


def _note_unclear_delay(row: Row, estimate: np.ndarray, reference: np.ndarray, cuts_files: bool) -> None:
    if cuts_files and estimate.shape[-1] > 2 * reference.shape[-1] > 0:
        row.fail(REFERENCE_NOT_FOUND)
    elif not (_is_silent(estimate) or _is_silent(reference)):
        row.add_note(NO_CLEAR_DELAY)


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
