"""A whole run: what is left to score, each rank's share of it, and the report."""

import dataclasses
import json
import platform
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from importlib import metadata
from typing import Any

import torch

from ... import __version__, kernels, scoring
from ...callbacks.pool import worker_count
from ...catalog import MUSEVAL_FRAMES, OUTPUTS, Metrics
from ...convention import as_sample_rate
from ...errors import InputError, warn
from ...measures import name_of
from ...scoring.fingerprint import fingerprint
from ..audio import batches
from ..audio.clips import Job, Loader
from ..corpus.items import Corpus
from ..corpus.listing import Files, PathLike
from ..corpus.pairing import pair
from ..corpus.texts import Texts
from ..report import museval
from ..report.report import Report
from ..rows import DETAIL_COLUMNS, GROUP_PREFIX, LABEL, LEADING_COLUMNS, SOURCE, Row, description
from ..settings import Settings
from ..text import counted
from .batch_scorer import Scorer
from .hints import delay_hint
from .journal import Journal, row_key
from .ranks import Ranks

_DECODING_THREADS = 4  # More only wait for the GIL.


def evaluate(
    reference: Files | None,
    systems: Mapping[str, Files] | Files | None = None,
    *,
    baseline: Files | None = None,
    metrics: Metrics = None,
    sample_rate: int | None = None,
    text: Texts | None = None,
    device: str | torch.device | None = None,
    align: bool = False,
    max_delay: float | None = None,
    mono: bool = False,
    permute: bool = False,
    per_source: bool = False,
    stems: bool = False,
    match: str | None = None,
    strip: str | Sequence[str] = (),
    pesq_mode: str = "auto",
    pesq_scale: str = "lqo",
    workers: int | None = None,
    museval_json: PathLike | None = None,
    resume: PathLike | None = None,
    progress: bool = False,
    distributed: bool = False,
) -> Report:
    """Score the audio files of one or more systems. A file that cannot be scored gets a row with its reason.

    Args:
        reference: A folder, a file, a Kaldi `.scp` list, a CSV manifest, or a list or a dict by id of paths,
            arrays or tensors. None scores the systems without references.
        systems: Each system's estimates by its name, in any of those forms or as a column of the manifest. One system
            needs no dict. Files are paired by name; arrays in lists, and lists with no name in common, by position.
        baseline: The unprocessed files, or the name of the system that the others are compared with.
        metrics: Names, functions and `Measure`s, as for `score`.
        sample_rate: Of arrays and tensors, which are `(time,)` or `(channels, time)`.
        text: What is said, for `wer` and `cer`: a dict by id, a Kaldi `text` file or a folder of `.txt` files.
        device: By default CUDA where there is one.
        align: Remove each file's delay, of at most `max_delay` seconds, and report it.
        mono: Mix the channels, instead of scoring them apart and averaging.
        permute: The folders hold sources in `s1/`, `s2/`, ..., in any order; arrays hold them on their first axis.
        per_source: With `permute`, give each source its own row.
        stems: Music: a folder or a dict for each track, with a file or an array for each stem.
        match: A regular expression for the part of the names that pairs them, such as `fileid_\\d+`.
        strip: Prefixes or suffixes of names to ignore.
        pesq_mode: As for `score`, like `pesq_scale` and `workers`.
        museval_json: With `stems`, a folder in which to write the frames as museval does.
        resume: Where to keep rows as they are scored. A later call with the same path scores only what is new.
        progress: Show a bar if standard error is a terminal.
        distributed: Share the files between the ranks of the default process group. All must call, and all get the
            whole report.

    Example:
        >>> from torch_kudio import samples
        >>> report = evaluate(samples.paths()[:3], {"copy": samples.paths()[:3]}, metrics="snr")
        >>> float(report.summary.loc["copy", "snr"]), len(report.per_file)
        (120.0, 3)
    """
    corpus = pair(
        reference, systems, baseline=baseline, match=match, strip=strip, permute=permute, stems=stems, text=text,
        sample_rate=None if sample_rate is None else as_sample_rate(sample_rate),
    )  # fmt: skip
    measures = scoring.resolve(metrics, None, pesq_mode, pesq_scale, stems=stems, reference=reference is not None)
    settings = Settings(measures, align, max_delay, mono, permute, per_source, stems)
    check_text(text is not None, settings)
    journal = None if resume is None else Journal(resume)
    report = run(
        corpus,
        settings,
        device,
        workers,
        journal,
        progress=progress,
        distributed=distributed,
        museval_json=museval_json,
    )
    report.settings.update(pesq_mode=pesq_mode, pesq_scale=pesq_scale)
    if report.failed:
        warn(f"{counted(report.failed, 'file')} could not be scored; report.per_file gives the reasons.")
    return report


def run(
    corpus: Corpus,
    settings: Settings,
    device: str | torch.device | None,
    workers: int | None,
    journal: Journal | None,
    *,
    progress: bool,
    distributed: bool,
    one_off: bool = False,
    museval_json: PathLike | None = None,
) -> Report:
    """Score a corpus whose files are already paired.

    `one_off` says that the process ends after this run, so that a small corpus would not repay loading the kernels.
    """
    settings.check(corpus)
    scoring.check_needs(settings.measures, settings.steps, corpus.has_reference, corpus.has_text)
    asked = settings
    if museval_json is not None:
        if not settings.stems:
            raise InputError("museval's files are for the stems of music: give --stems (stems=True).")
        museval.prepare(museval_json)
        settings = dataclasses.replace(settings, measures=(*settings.measures, MUSEVAL_FRAMES))
    workers, ranks = worker_count(workers), Ranks(distributed)
    device = ranks.device(device)
    loader, models = Loader(corpus, settings), scoring.try_out(settings.measures, None)
    with kernels.paused() if one_off and batches.is_small(corpus) else nullcontext():
        with torch.cuda.device(device if device.type == "cuda" else -1), torch.no_grad():
            rows = _score_share(loader, models, device, workers, journal, ranks, progress and ranks.rank == 0)
            scored = {_place(row): row for share in ranks.gather(rows) for row in share}
        hints, sound = [], {place[:2] for place, row in scored.items() if row["status"] == "ok"}
        for system in corpus.systems if corpus.has_reference and not settings.align else ():
            if hint := delay_hint(system, [item for item in corpus.items if (system, item.id) in sound], loader):
                hints.append(hint)

    places = [
        (s, item, source) for s in corpus.systems for item in corpus.items for source in settings.sources_of(corpus, s)
    ]
    rows = [scored[system, item.id, source] for system, item, source in places]
    if museval_json is not None and (tracks := museval.take_frames(rows)) and ranks.rank == 0:
        museval.write(tracks, museval_json, len(corpus.systems) > 1)
    metrics = _metrics(asked, rows)
    used = {*LEADING_COLUMNS, *OUTPUTS, *DETAIL_COLUMNS, *metrics, "pesq_label"}.union(*rows)
    groups = {
        name: GROUP_PREFIX + name if name in used or name.startswith(GROUP_PREFIX) else name for name in corpus.groups
    }
    for row, (_, item, _) in zip(rows, places, strict=True):
        row.update((groups[name], value) for name, value in item.groups.items())
    recorded = {"reference": corpus.reference, "systems": corpus.systems, **corpus.naming, **_recorded(asked)}
    return Report(
        rows,
        metrics=metrics,
        groups=list(groups.values()),
        baseline=corpus.baseline,
        unmatched=corpus.unmatched,
        hints=hints,
        settings=recorded | {"models": models, "device": str(device), "ranks": ranks.size},
        versions=versions(),
    )


def check_text(given: bool, settings: Settings) -> None:
    """Refuse texts that nothing would read."""
    if given and not any(measure.against == "text" for measure in settings.measures):
        raise InputError("The texts are for wer or cer. Name one of them among the metrics.")


def _place(row: Row) -> tuple[str, str, str | None]:
    return row["system"], row["id"], row.get(SOURCE)


def _recorded(settings: Settings) -> dict[str, Any]:
    """The settings as results hold them."""
    measures = settings.measures
    fields = {field.name: getattr(settings, field.name) for field in dataclasses.fields(settings)[1:]}
    options = {measure.name: dict(measure.options) for measure in measures if measure.options}
    return {
        "metrics": [m.name for m in measures],
        "options": json.loads(json.dumps(options, default=name_of)),
        **fields,
    }


def _metrics(settings: Settings, rows: list[Row]) -> list[str]:
    """The columns for tables. Those of a user's function are what the rows have found."""
    found = [
        name.removesuffix(LABEL) for name in dict.fromkeys(key for row in rows for key in row) if name.endswith(LABEL)
    ]
    declared, names = [output.name for measure in settings.measures for output in measure.outputs], []
    for measure in settings.measures:
        own = [
            name
            for name in found
            if name == measure.name or (name.startswith(f"{measure.name}_") and name not in declared)
        ]
        if own and not measure.built_in:
            names += own
            continue
        names += [output.name for output in measure.outputs if output.summarised]
        for output in measure.outputs:  # A column without any score still says what it is.
            if not any(output.name in row for row in rows):
                rows[0].update(description(output))
    return list(dict.fromkeys(names))


def _score_share(
    loader: Loader,
    models: dict[str, str],
    device: torch.device,
    workers: int,
    journal: Journal | None,
    ranks: Ranks,
    progress: bool,
) -> list[Row]:
    """The rows of this rank's items, from the journal or newly scored."""
    corpus, settings, kept, keys = loader.corpus, loader.settings, {}, {}
    share = corpus.items[ranks.rank :: ranks.size]
    if journal:
        journal.append(ranks.rank, {})
        kept = ranks.gather(journal.read() if ranks.rank == 0 else {})[0]
        run = ascii((_recorded(settings), corpus.stems))
        code = ascii((__version__, models, corpus.has_text, [fingerprint(measure) for measure in settings.measures]))
        keys = {
            (system, item.id, source): row_key(item, system, source, run, code)
            for item in share
            for system in corpus.systems
            for source in settings.sources_of(corpus, system)
        }
    rows, jobs, total = [], [], 0
    for item in share:
        own = {
            s: [kept.get(keys.get((s, item.id, x), "")) for x in settings.sources_of(corpus, s)] for s in corpus.systems
        }
        rows += [row for found in own.values() if all(found) for row in found if row]
        total += sum(map(len, own.values()))
        if systems := [system for system, found in own.items() if not all(found)]:
            jobs.append(Job(item, systems))
    if journal:
        journal.reused = sum(ranks.gather(len(rows)))
        journal.keys = [key for part in ranks.gather([*keys.values()]) for key in part]

    with _progress_bar(len(rows), total, ranks.size, progress) as advance:

        def deliver(new: list[Row]) -> None:
            rows.extend(new)
            if journal:  # A row that failed is tried again: its cause may have passed.
                journal.append(ranks.rank, {keys[_place(row)]: row for row in new if row["status"] != "failed"})
            advance(len(new))

        scorer = Scorer(settings, corpus.has_text, device, workers, deliver)
        threads = max(1, min(_DECODING_THREADS, worker_count(None) - 1))
        with closing(loader.load_ahead(batches.plan(jobs, scorer.budget), threads)) as chunks, closing(scorer):
            for clips in chunks:
                scorer.add(clips)
            scorer.finish()
    return rows


@contextmanager
def _progress_bar(done: int, total: int, ranks: int, wanted: bool) -> Iterator[Callable[[int], None]]:
    if not (wanted and sys.stderr.isatty()):
        yield lambda count: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Scoring" if ranks == 1 else f"Scoring (rank 0 of {ranks})", total=total, completed=done)
        yield lambda count: bar.advance(task, count)


def versions() -> dict[str, str]:
    """Whatever has a say in the numbers."""
    versions = {"torch_kudio": __version__, "python": platform.python_version(), "torch": str(torch.__version__)}
    for package in ("numpy", "scipy", "numba", "soundfile", "av", "torchaudio", "pesq", "transformers"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
