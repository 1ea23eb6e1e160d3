"""`torch-kudio score`: turn the command line into a call of `evaluate`, and present its report.

Importing torch takes seconds, so the files are paired and the arguments checked before that.
"""

import argparse
import hashlib
import os
from pathlib import Path

from ..errors import InputError
from ..evaluation.corpus.breakdowns import find_breakdowns
from ..evaluation.corpus.listing import MANIFEST_SUFFIXES
from ..evaluation.corpus.names import system_names
from ..evaluation.corpus.pairing import pair
from ..evaluation.corpus.recordings import Corpus
from ..evaluation.report.atomic import check_writable
from ..evaluation.run.journal import Journal
from . import metric_options, output
from .arguments import name_and_path


def run(arguments: argparse.Namespace) -> int:
    """Score, write and print, and give the exit status."""
    corpus = _pair_files(arguments)
    for columns in arguments.by:
        _check_grouping(columns, corpus)
    _check_output_paths(arguments, corpus)
    named_metrics = metric_options.load_named(arguments)
    delays = _delays_by_system(arguments.delay, corpus)
    journal = _journal(arguments, corpus)

    from ..evaluation import evaluate
    from ..evaluation.run.ranks import launched_group

    # `evaluate` has no --asr or --language, so the measures are chosen here, and get those as their options.
    measures = metric_options.select(named_metrics, arguments, corpus.has_reference)
    with launched_group() as distributed:
        report = evaluate(
            corpus,
            metrics=measures,
            text=arguments.text,
            device=arguments.device,
            align=arguments.align,
            max_delay=arguments.max_delay,
            min_correlation=arguments.min_correlation,
            delay=delays,
            resample_to=arguments.sample_rate,
            mono=arguments.mono,
            channel=arguments.channel,
            permute=arguments.permute,
            per_source=arguments.per_source,
            stems=arguments.stems,
            silence_db=arguments.silence_db,
            pesq_mode=arguments.pesq_mode,
            pesq_scale=arguments.pesq_scale,
            workers=arguments.workers,
            museval_json=arguments.museval_json,
            resume=journal,
            progress=True,
            distributed=distributed,
        )
    if distributed and int(os.environ["RANK"]) != 0:
        return 0  # Any other status would make torchrun stop the first rank before it has written.

    output.present(report, arguments)
    if named_metrics is None:
        metric_options.mention_missing_extras(measures, arguments, corpus.has_reference)
    if journal:
        if arguments.resume:
            output.print_note(f"Resumed: {journal.reused} of {len(journal.keys)} rows were already scored.")
        journal.forget_last_run()
    return 1 if report.failed else 0


def _pair_files(arguments: argparse.Namespace) -> Corpus:
    reference, system_words, manifest = arguments.reference, arguments.systems, None
    if arguments.no_reference:  # The first path is then a manifest, or one more system.
        if reference.lower().endswith(MANIFEST_SUFFIXES):
            manifest = reference
        else:
            system_words = [reference, *system_words]
        reference = None

    baseline_alias = baseline = None
    if arguments.baseline is not None:
        baseline_alias, baseline = name_and_path(arguments.baseline)
    return pair(
        reference,
        _systems_by_name(system_words, baseline),
        baseline=baseline,
        baseline_alias=baseline_alias,
        match=arguments.match,
        strip=arguments.strip,
        pattern=arguments.pattern,
        permute=arguments.permute,
        stems=arguments.stems,
        stem=arguments.stem,
        text=arguments.text,
        manifest_path=manifest,
    )


def _systems_by_name(words: list[str], baseline: str | None) -> dict[str, str]:
    """The path of each system. One that was given no name gets as much of its path as tells it from the others."""
    given = [name_and_path(word) for word in words]
    paths = [path for _, path in given]
    absolute_paths = [os.path.abspath(path) for path in paths]
    if baseline is not None and os.path.exists(baseline) and os.path.abspath(baseline) not in absolute_paths:
        paths.append(baseline)  # The names must differ from the baseline's too.

    systems = {}
    for (given_name, path), name_from_path in zip(given, system_names(paths), strict=False):
        name = given_name or name_from_path
        if name in systems:
            raise InputError(f"Two systems are named {name!r}. Give each once, or name them as NAME=PATH.")
        systems[name] = path
    return systems


def _delays_by_system(given: list[tuple[str | None, int]], corpus: Corpus) -> dict[str, int]:
    """The values of --delay. One without a name holds for every system that has none of its own."""
    by_name: dict[str | None, int] = {}
    for system, samples in given:
        if by_name.setdefault(system, samples) != samples:
            raise InputError(f"--delay gives {system or 'the systems'} two delays: {by_name[system]} and {samples}.")
    for_all = dict.fromkeys(corpus.systems, by_name[None]) if None in by_name else {}
    return for_all | {system: samples for system, samples in by_name.items() if system is not None}


def _check_grouping(columns: list[str], corpus: Corpus) -> None:
    if corpus.sources:
        columns = [name for name in columns if name != "source"]
    for breakdown in find_breakdowns(columns, corpus.groups):
        if breakdown.column in corpus.groups:
            breakdown.check_values({recording.groups[breakdown.column] for recording in corpus.recordings})


def _check_output_paths(arguments: argparse.Namespace, corpus: Corpus) -> None:
    named_inputs = [path for path in (arguments.reference, arguments.text, *corpus.systems.values()) if path]
    audio_files: list[str] = []
    for recording in corpus.recordings:
        for system in corpus.systems:
            audio_files += recording.files(system)
    output.check_paths(arguments, named_inputs, audio_files)


def _journal(arguments: argparse.Namespace, corpus: Corpus) -> Journal | None:
    """Where the rows are kept for --resume: beside the first output file or, if there is none, in the user's cache."""
    outputs = output.output_files(arguments)
    if outputs:
        return Journal(f"{outputs[0]}.partial", reuse=arguments.resume)

    inputs = sorted(os.path.abspath(path) for path in (corpus.reference, *corpus.systems.values()) if path)
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "torch_kudio")
    path = folder / f"{hashlib.sha256(ascii(inputs).encode()).hexdigest()[:16]}.partial"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        check_writable(path)
    except (OSError, InputError) as error:
        if arguments.resume:
            raise InputError(
                f"--resume keeps rows in {folder}, which cannot be written. Add --csv or --json."
            ) from error
        output.print_note(f"warning: {folder} cannot be written, so this run cannot be resumed if it is interrupted.")
        return None
    return Journal(path, reuse=arguments.resume)
