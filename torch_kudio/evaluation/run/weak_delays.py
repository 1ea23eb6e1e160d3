"""With `align`, finds the files that correlate too weakly to be shifted, but have their system's usual delay."""

import statistics
from collections.abc import Iterable

from ...scoring.aligning import AGREEING_SAMPLES
from ..audio.clips import RecordingToScore
from ..corpus.recordings import Corpus
from ..rows import Row


def to_score_again(corpus: Corpus, rows: Iterable[Row]) -> list[RecordingToScore]:
    """Each recording and system for which a delay was left in that agrees with the median of the clear ones."""
    rows_by_system: dict[str, list[Row]] = {}
    for row in rows:
        rows_by_system.setdefault(row.system, []).append(row)

    recordings = {recording.id: recording for recording in corpus.recordings}
    again: dict[tuple[str, str], RecordingToScore] = {}
    for system, system_rows in rows_by_system.items():
        in_samples = [delay for row in system_rows for delay in row.clear_delays]
        if not in_samples:
            continue
        in_seconds = [delay / _rate_of(row) for row in system_rows for delay in row.clear_delays]
        usual_samples, usual_seconds = statistics.median_low(in_samples), statistics.median_low(in_seconds)
        for row in system_rows:
            for weak in row.weak_delays:
                # If the files differ in rate, a system's delay may be constant in either unit.
                for usual in (usual_samples, round(usual_seconds * _rate_of(row))):
                    if abs(weak - usual) <= AGREEING_SAMPLES:
                        again.setdefault((system, row.id), RecordingToScore(recordings[row.id], [system], usual))
    return list(again.values())


def _rate_of(row: Row) -> int:
    assert row.sample_rate is not None  # A row that has delays was decoded.
    return row.sample_rate
