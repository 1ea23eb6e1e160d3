"""Scoring a corpus: each rank takes its share of the recordings, reuses what the journal holds, and scores the rest."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from typing import TypeAlias

import torch

from ... import __version__
from ...callbacks.pool import worker_count
from ...scoring.fingerprint import fingerprint
from ..audio import batches
from ..audio.clips import RecordingToScore
from ..audio.loading import ClipLoader
from ..corpus.recordings import Corpus, Recording
from ..rows import Row
from ..settings import Settings
from .batch_scorer import BatchScorer
from .journal import Journal, row_key
from .ranks import Ranks
from .weak_delays import to_score_again

RowPlace: TypeAlias = tuple[str, str, str | None]  # Which row it is: its system, its id and its source.

_MOST_DECODING_THREADS = 4  # More only wait for the GIL.


def score_files(
    corpus: Corpus,
    settings: Settings,
    models: Mapping[str, str],
    device: torch.device,
    workers: int,
    journal: Journal | None,
    ranks: Ranks,
    *,
    progress: bool,
) -> list[Row]:
    """The rows of all ranks, in the order of the systems, then of the recordings, then of the sources."""
    share = corpus.recordings[ranks.rank :: ranks.size]
    keys: dict[RowPlace, str] = {}
    kept: dict[RowPlace, Row] = {}
    if journal:
        keys = _journal_keys(share, corpus, settings, models)
        kept = _read_journal(journal, keys, ranks)
    reused, to_score = _split_off_finished(share, kept, corpus, settings)
    if journal:
        journal.reused = sum(ranks.gather(len(reused)))
        journal.keys = [key for keys_of_rank in ranks.gather(list(keys.values())) for key in keys_of_rank]

    rows = list(reused)
    total = sum(len(_places(recording, system, corpus, settings)) for recording in share for system in corpus.systems)
    with _progress_bar(len(rows), total, ranks, progress) as advance:

        def deliver(new_rows: list[Row]) -> None:
            rows.extend(new_rows)
            if journal:  # A row that has failed is tried again next time, when its cause may have passed.
                journal.append(ranks.rank, {keys[_place(row)]: row for row in new_rows if row.status != "failed"})
            advance(len(new_rows))

        current_gpu = torch.cuda.device(device) if device.type == "cuda" else nullcontext()
        with current_gpu, torch.no_grad():
            _score(to_score, corpus, settings, device, workers, deliver)
            by_place = _of_all_ranks(rows, ranks)

            # These rows depend on their system's other files, so the journal keeps them as they were before.
            again = to_score_again(corpus, by_place.values())
            shifted: list[Row] = []
            _score(again[ranks.rank :: ranks.size], corpus, settings, device, workers, shifted.extend)
            by_place |= _of_all_ranks(shifted, ranks)

    in_order = []
    for system in corpus.systems:
        for recording in corpus.recordings:
            in_order += [by_place[place] for place in _places(recording, system, corpus, settings)]
    return in_order


def _score(
    recordings: Sequence[RecordingToScore],
    corpus: Corpus,
    settings: Settings,
    device: torch.device,
    workers: int,
    deliver: Callable[[list[Row]], None],
) -> None:
    """Decode and score some recordings. Their rows go to `deliver` as soon as their batch has finished."""
    scorer = BatchScorer(settings, corpus.has_text, device, workers, deliver)
    threads = max(1, min(_MOST_DECODING_THREADS, worker_count(None) - 1))
    chunks = ClipLoader(corpus, settings).load_ahead(batches.plan(recordings, scorer.budget), threads)
    with closing(chunks), closing(scorer):
        for clips in chunks:
            scorer.add(clips)
        scorer.finish()


def _of_all_ranks(rows: list[Row], ranks: Ranks) -> dict[RowPlace, Row]:
    return {_place(row): row for rows_of_rank in ranks.gather(rows) for row in rows_of_rank}


def _place(row: Row) -> RowPlace:
    return row.system, row.id, row.source


def _places(recording: Recording, system: str, corpus: Corpus, settings: Settings) -> list[RowPlace]:
    return [(system, recording.id, source) for source in settings.sources_of(corpus, system, recording)]


def _journal_keys(
    recordings: Sequence[Recording], corpus: Corpus, settings: Settings, models: Mapping[str, str]
) -> dict[RowPlace, str]:
    which_run = ascii((settings.as_json(), corpus.naming, corpus.sources, corpus.stems_by_system))
    code = ascii((__version__, models, corpus.has_text, [fingerprint(measure) for measure in settings.measures]))
    keys = {}
    for recording in recordings:
        for system in corpus.systems:
            for place in _places(recording, system, corpus, settings):
                _, _, source = place
                keys[place] = row_key(recording, system, source, which_run, code)
    return keys


def _read_journal(journal: Journal, keys: Mapping[RowPlace, str], ranks: Ranks) -> dict[RowPlace, Row]:
    """The kept rows that have these keys. The first rank reads for all, before any of them writes a row."""
    journal.check_writable(ranks.rank)
    rows = ranks.gather(journal.read() if ranks.rank == 0 else {})[0]
    return {place: rows[key] for place, key in keys.items() if key in rows}


def _split_off_finished(
    recordings: Sequence[Recording], kept: Mapping[RowPlace, Row], corpus: Corpus, settings: Settings
) -> tuple[list[Row], list[RecordingToScore]]:
    """The kept rows that can be reused, and what is left to score. A system's rows for one recording go together."""
    reused = []
    to_score = []
    for recording in recordings:
        unfinished_systems = []
        for system in corpus.systems:
            places = _places(recording, system, corpus, settings)
            if all(place in kept for place in places):
                reused += [kept[place] for place in places]
            else:
                unfinished_systems.append(system)
        if unfinished_systems:
            to_score.append(RecordingToScore(recording, unfinished_systems))
    return reused, to_score


@contextmanager
def _progress_bar(done: int, total: int, ranks: Ranks, wanted: bool) -> Iterator[Callable[[int], None]]:
    """Gives a function that advances the bar. Only the first rank shows one, and only on a terminal."""
    if not (wanted and ranks.rank == 0 and sys.stderr.isatty()):
        yield lambda count: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    title = "Scoring" if ranks.size == 1 else f"Scoring (rank 0 of {ranks.size})"
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=total, completed=done)
        yield lambda count: bar.advance(task, count)
