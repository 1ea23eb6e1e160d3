"""A whole run: what is left to score, each rank's share of it, and the report."""

import dataclasses
import math
import platform
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from importlib import metadata

import torch

from ... import __version__, kernels, scoring
from ...callbacks.perceptual import check_pesq_options
from ...callbacks.pool import worker_count
from ...catalog import CATALOG
from ...errors import InputError, warn
from ..corpus.listing import Files, PathLike
from ..corpus.pairing import Corpus, pair
from ..report.report import Report
from ..settings import DETAIL_COLUMNS, GROUP_PREFIX, LEADING_COLUMNS, Row, Settings
from ..text import counted
from . import batches
from .clips import Job, load_ahead
from .journal import Journal, row_keys
from .matching import delay_hint
from .measuring import Scorer
from .ranks import Ranks

_DECODING_THREADS = 4  # More only wait for the GIL.


def evaluate(
    reference: Files,
    systems: Mapping[str, Files] | None = None,
    *,
    baseline: Files | None = None,
    metrics: str | Sequence[str] | None = None,
    device: str | torch.device | None = None,
    align: bool = False,
    max_delay: float | None = None,
    mono: bool = False,
    permute: bool = False,
    match: str | None = None,
    strip: str | Sequence[str] = (),
    pesq_mode: str = "auto",
    pesq_scale: str = "lqo",
    workers: int | None = None,
    resume: PathLike | None = None,
    progress: bool = False,
    distributed: bool = False,
) -> Report:
    """Score the audio files of one or more systems. A file that cannot be scored gets a row with its reason.

    Args:
        reference: A folder, a file, a Kaldi `.scp` list, a CSV manifest, a list of paths or a dict from ids to paths.
        systems: Each system's estimates by its name, in any of those forms or as a column of the manifest. Files are
            paired by name; two lists with no name in common are paired by position.
        baseline: The unprocessed files, or the name of the system that the others are compared with.
        metrics: Names as for `score`.
        device: By default CUDA where there is one.
        align: Remove each file's delay, of at most `max_delay` seconds, and report it.
        mono: Mix the channels, instead of scoring them apart and averaging.
        permute: The folders hold sources in `s1/`, `s2/`, ..., in any order.
        match: A regular expression for the part of the names that pairs them, such as `fileid_\\d+`.
        strip: Prefixes or suffixes of names to ignore.
        pesq_mode: As for `score`, like `pesq_scale` and `workers`.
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
    corpus = pair(reference, systems or {}, baseline=baseline, match=match, strip=strip, permute=permute)
    settings = Settings(scoring.resolve(metrics), align, max_delay, mono, permute, pesq_mode, pesq_scale)
    journal = None if resume is None else Journal(resume)
    report = run(corpus, settings, device, workers, journal, progress=progress, distributed=distributed)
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
) -> Report:
    """Score a corpus whose files are already paired.

    `one_off` says that the process ends after this run, so that a small corpus would not repay loading the kernels.
    """
    _check(settings)
    workers = worker_count(workers)
    ranks = Ranks(distributed)
    device = ranks.device(device)
    with kernels.paused() if one_off and batches.is_small(corpus) else nullcontext():
        with torch.cuda.device(device if device.type == "cuda" else -1), torch.no_grad():
            rows = _score_share(corpus, settings, device, workers, journal, ranks, progress and ranks.rank == 0)
            scored = {(row["system"], row["id"]): row for share in ranks.gather(rows) for row in share}

        hints = []
        for system in () if settings.align else corpus.systems:
            items = [item for item in corpus.items if scored[system, item.id]["status"] == "ok"]
            if hint := delay_hint(system, items, settings):
                hints.append(hint)

    taken = {*LEADING_COLUMNS, *CATALOG, *DETAIL_COLUMNS}
    groups = {
        name: GROUP_PREFIX + name if name in taken or name.startswith(GROUP_PREFIX) else name for name in corpus.groups
    }
    for item in corpus.items if groups else ():
        for system in corpus.systems:
            scored[system, item.id].update((groups[name], value) for name, value in item.groups.items())
    return Report(
        [scored[system, item.id] for system in corpus.systems for item in corpus.items],
        metrics=settings.metrics,
        groups=list(groups.values()),
        baseline=corpus.baseline,
        unmatched=corpus.unmatched,
        hints=hints,
        settings={
            "reference": corpus.reference,
            "systems": corpus.systems,
            **corpus.naming,
            **dataclasses.asdict(settings),
            "metrics": list(settings.metrics),
            "device": str(device),
            "ranks": ranks.size,
        },
        versions=_versions(),
    )


def _check(settings: Settings) -> None:
    check_pesq_options(settings.pesq_mode, settings.pesq_scale)
    if settings.max_delay is not None and not (settings.align and 0 <= settings.max_delay < math.inf):
        raise InputError("max_delay is a number of seconds, not negative, and goes with align.")


def _score_share(
    corpus: Corpus,
    settings: Settings,
    device: torch.device,
    workers: int,
    journal: Journal | None,
    ranks: Ranks,
    progress: bool,
) -> list[Row]:
    """The rows of this rank's items, from the journal or newly scored."""
    kept = {}
    if journal:
        journal.append(ranks.rank, {})
        kept = ranks.gather(journal.read() if ranks.rank == 0 else {})[0]
    rows, jobs, keys = [], [], {}
    for item in corpus.items[ranks.rank :: ranks.size]:
        own = keys[item.id] = row_keys(item, settings) if journal else {}
        rows += [kept[key] for key in own.values() if key in kept]
        if systems := [system for system in item.estimates if own.get(system) not in kept]:
            jobs.append(Job(item, systems))
    if journal:
        journal.reused = sum(ranks.gather(len(rows)))

    total = len(rows) + sum(len(job.systems) for job in jobs)
    with _progress_bar(len(rows), total, ranks.size, progress) as advance:

        def deliver(new: list[Row]) -> None:
            rows.extend(new)
            if journal:  # A row that failed is tried again: its cause may have passed.
                done = {keys[row["id"]][row["system"]]: row for row in new if row["status"] != "failed"}
                journal.append(ranks.rank, done)
            advance(len(new))

        scorer = Scorer(settings, device, workers, deliver)
        threads = max(1, min(_DECODING_THREADS, worker_count(None) - 1))
        with closing(load_ahead(batches.plan(jobs, scorer.budget), settings, threads)) as chunks, closing(scorer):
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


def _versions() -> dict[str, str]:
    """Whatever has a say in the numbers."""
    versions = {"torch_kudio": __version__, "python": platform.python_version(), "torch": str(torch.__version__)}
    for package in ("numpy", "scipy", "numba", "soundfile", "torchaudio", "pesq"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
