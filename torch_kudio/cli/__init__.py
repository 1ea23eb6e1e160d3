"""The `torch-kudio` command. It checks its arguments, input and output paths before it imports torch."""

import argparse
import hashlib
import io
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import DependencyError, InputError, KudioError
from ..evaluation.corpus.pairing import Corpus, group_columns, pair, system_names
from ..evaluation.report.atomic import check_writable
from ..evaluation.run.journal import Journal
from ..evaluation.settings import Settings
from ..evaluation.text import printable
from .arguments import parse

if TYPE_CHECKING:
    from ..evaluation import Report


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status: 0 done, 1 some files failed, 2 bad input, 130 interrupted."""
    arguments = parse(None if argv is None else [os.fspath(word) for word in argv])
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A table that goes to a file is UTF-8 in every locale, and a terminal that lacks a character still gets one.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="replace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
            return _score(arguments) if arguments.command == "score" else _show(arguments)
    except KudioError as error:
        _say(f"torch-kudio: error: {error}")
        return 2
    except KeyboardInterrupt:
        _say("Interrupted." + (" Run the same command with --resume to go on." if arguments.command == "score" else ""))
        return 130


def _score(arguments: argparse.Namespace) -> int:
    systems, baseline, label = _named(arguments.systems, arguments.baseline)
    corpus = pair(
        arguments.reference, systems, baseline=baseline, baseline_label=label,
        match=arguments.match, strip=arguments.strip, permute=arguments.permute,
    )  # fmt: skip
    for columns in arguments.by:
        group_columns(columns, corpus.groups)
    files = (path for item in corpus.items for paths in (item.reference, *item.estimates.values()) for path in paths)
    _check_outputs(arguments, [arguments.reference, *filter(None, corpus.systems.values()), *files])
    journal = _journal(arguments, corpus)

    from .. import scoring
    from ..evaluation.run.ranks import launched_group
    from ..evaluation.run.running import run

    settings = Settings(
        scoring.resolve(arguments.metrics), arguments.align, arguments.max_delay, arguments.mono, arguments.permute,
        arguments.pesq_mode, arguments.pesq_scale,
    )  # fmt: skip
    with launched_group() as distributed:
        report = run(
            corpus, settings, arguments.device, arguments.workers, journal,
            progress=True, distributed=distributed, one_off=True,
        )  # fmt: skip
    if distributed and int(os.environ["RANK"]):
        return 0  # Any other status would make torchrun stop rank 0 before it has written.
    _present(report, arguments)
    if arguments.metrics is None and "pesq" not in settings.metrics:
        _say("PESQ is left out, as its package does not load. Install it with: pip install 'torch-kudio[pesq]'")
    if journal:
        if arguments.resume:
            _say(f"Resumed: {journal.reused} of {len(corpus.items) * len(corpus.systems)} rows were already scored.")
        journal.remove()
    return 1 if report.failed else 0


def _show(arguments: argparse.Namespace) -> int:
    _check_outputs(arguments, [arguments.results])

    from ..evaluation.report.report import Report

    report = Report.load(arguments.results, baseline=arguments.baseline)
    for columns in arguments.by:
        group_columns(columns, report.groups)
    _present(report, arguments)
    return 0


def _named(words: list[str], baseline: str | None) -> tuple[dict[str, str], str | None, str | None]:
    """The systems by name; the baseline, as the name of one of them if there are any; and a name given to it."""
    entries = [_split(word) for word in words]
    label = chosen = None
    if baseline is not None:
        label, path = _split(baseline)
        if not words:  # A manifest's own columns are scored only if no system is given.
            return {}, path, label
        same = [index for index, (given, other) in enumerate(entries) if path == given or _same(path, other)]
        if not same and not os.path.exists(path):
            same = [index for index, name in enumerate(_names(entries)) if name == path]
        chosen = same[0] if same else len(entries)
        entries += [] if same else [(label, path)]
    names = _names(entries)
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"Two systems are named {repeated[0]!r}. Give each once, or name them as NAME=PATH.")
    systems = {name: path for name, (_, path) in zip(names, entries, strict=True)}
    return systems, None if chosen is None else names[chosen], label


def _split(word: str) -> tuple[str | None, str]:
    """`NAME=PATH`, or a path alone."""
    name, _, path = word.partition("=")
    return (name, path) if name and path and "/" not in name and not os.path.exists(word) else (None, word)


def _names(entries: list[tuple[str | None, str]]) -> list[str]:
    return [given or found for (given, _), found in zip(entries, system_names([p for _, p in entries]), strict=True)]


def _same(path: str, other: str) -> bool:
    return os.path.abspath(path) == os.path.abspath(other)


def _outputs(arguments: argparse.Namespace) -> list[str]:
    return [path for path in (arguments.csv, arguments.json, arguments.plot) if path is not None]


def _check_outputs(arguments: argparse.Namespace, inputs: list[str]) -> None:
    if arguments.plot is not None and find_spec("matplotlib") is None:
        raise DependencyError("--plot needs the matplotlib package. Install it with: pip install matplotlib")
    outputs = _outputs(arguments)
    targets = [os.path.realpath(path) for path in outputs]
    for path, target in zip(outputs, targets, strict=True):
        check_writable(path)
        if targets.count(target) > 1:
            raise InputError(f"{path} is named for two outputs.")
        name = os.path.basename(target)
        suspects = (file for file in inputs if file.endswith((name, os.path.basename(path))) or file == inputs[0])
        if any(os.path.realpath(file) == target for file in suspects):
            raise InputError(f"Cannot write {path}: it is one of the inputs.")


def _journal(arguments: argparse.Namespace, corpus: Corpus) -> Journal | None:
    """Beside the first output file or, if there is none, in the user's cache."""
    if outputs := _outputs(arguments):
        return Journal(f"{outputs[0]}.partial", reuse=arguments.resume)
    inputs = sorted(os.path.abspath(path) for path in (corpus.reference, *corpus.systems.values()) if path)
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "torch_kudio")
    path = folder / f"{hashlib.sha256(ascii(inputs).encode()).hexdigest()[:16]}.partial"
    with suppress(OSError, InputError):
        folder.mkdir(parents=True, exist_ok=True)
        check_writable(path)
        return Journal(path, reuse=arguments.resume)
    if arguments.resume:
        raise InputError(f"--resume keeps rows in {folder}, which cannot be written. Add --csv or --json.")
    return None


def _present(report: "Report", arguments: argparse.Namespace) -> None:
    """Files first, which a closed pipe must not cost; the table alone on standard output; notes on standard error."""
    if arguments.csv is not None:
        report.to_csv(arguments.csv)
    if arguments.json is not None:
        report.to_json(arguments.json, by=arguments.by)
    if arguments.plot is not None:
        report.plot(arguments.plot)
    tables = [report.table(arguments.format, by=columns) for columns in ((), *arguments.by)]
    if arguments.format == "text":
        paired = "; 'vs' rows are paired differences" if report.baseline is not None else ""
        tables.append(f"Mean ± 95% interval{paired}.")
    try:
        print("\n\n".join(tables), flush=True)
    except BrokenPipeError:
        sys.stdout = io.StringIO()  # Or Python would complain again as it exits.
    for note in report.notes:
        _say(note)


def _say(message: str) -> None:
    print(printable(message), file=sys.stderr)
