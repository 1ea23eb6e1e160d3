"""Advice on what has lowered a system's scores: delays that were left in, and rates or channels that differ."""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...functional.delay import find_delay
from ..audio import batches
from ..audio.clips import Clip, RecordingToScore
from ..audio.loading import ClipLoader
from ..corpus.recordings import Corpus, Recording
from ..rows import Row
from ..settings import Settings

_FILES_TRIED = 5  # For each system. Of songs, which are long, it is one.
_SECONDS_TRIED = 20
_MAX_DELAY_SECONDS = 2.0


def hints_in_rows(rows: Sequence[Row]) -> list[str]:
    """The advice that the rows have collected, once for each system."""
    return list(dict.fromkeys(f"{row.system} {advice}" for row in rows for advice in row.advice))


def delay_hints(corpus: Corpus, settings: Settings, rows: Sequence[Row]) -> list[str]:
    """A hint for each system whose files plainly lag or lead their references, by another delay than was given."""
    if all(measure.against != "reference" or measure.ignores_delay for measure in settings.measures):
        return []
    loader = ClipLoader(corpus, settings)
    scored = {(row.system, row.id) for row in rows if row.status == "ok"}
    hints = []
    for system in corpus.systems:
        if settings.align and system not in settings.delays:
            continue
        hint = _hint(system, [recording for recording in corpus.recordings if (system, recording.id) in scored], loader)
        if hint:
            hints.append(hint)
    return hints


def _hint(system: str, recordings: Sequence[Recording], loader: ClipLoader) -> str | None:
    """Try a few recordings, spread over the corpus, and give advice if most of them are delayed."""
    stems = loader.settings.stems
    given = loader.settings.delays.get(system, 0)
    step = max(1, len(recordings) // _FILES_TRIED)
    tried = recordings[::step][: 1 if stems else _FILES_TRIED]

    delays = []
    for recording in tried:
        clip = loader.load(RecordingToScore(recording, [system]))[0]
        samples = _clear_delay(clip, stems) if clip.references else None
        if samples is not None and samples != given:
            delays.append((1000 * samples / clip.sample_rate, samples))
    if 2 * len(delays) <= len(tried):
        return None
    milliseconds, samples = statistics.median_low(delays)
    if system in loader.settings.delays:
        return (
            f"{system} was given a delay of {given} samples, but has one of {samples} in {len(delays)} of {len(tried)} "
            "files tried. Give each system its own, as in --delay SYSTEM=SAMPLES."
        )
    return (
        f"{system} {'lags' if samples > 0 else 'leads'} the reference by about {abs(milliseconds):.1f} ms "
        f"({abs(samples)} samples) in {len(delays)} of {len(tried)} files tried, which lowers its scores. "
        "Use --align to remove the delay."
    )


def _clear_delay(clip: Clip, stems: bool) -> int | None:
    """The delay of the source or channel that correlates best with its reference, or None if none does well."""
    time = _SECONDS_TRIED * clip.sample_rate
    estimates = [source[:, :time] for source in clip.estimates]
    references = [source[:, :time] for source in clip.references]
    if not stems:  # The estimates may come in any order, so all are compared with the first reference.
        references = references[:1]
    batch: Any = batches.pad([replace(clip, estimates=estimates, references=references)], pinned=False)
    alignment = find_delay(batch.estimate, batch.reference, clip.sample_rate, max_seconds=_MAX_DELAY_SECONDS)
    best = int(alignment.strength.argmax())
    return int(alignment.delay.flatten()[best]) if alignment.confident().flatten()[best] else None
