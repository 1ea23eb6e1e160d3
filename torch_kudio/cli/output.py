"""What `score` and `show` write."""

import argparse
import io
import os
import sys
import textwrap
from importlib.util import find_spec
from typing import TYPE_CHECKING

from ..errors import DependencyError, InputError
from ..evaluation.report.atomic import check_writable, is_stream
from ..evaluation.text import printable

if TYPE_CHECKING:
    from ..evaluation import Report


def files_of(arguments: argparse.Namespace) -> list[str]:
    """The outputs that are files, and no streams."""
    named = (arguments.csv, arguments.json, arguments.plot, arguments.html)
    return [path for path in named if path is not None and not is_stream(path)]


def check(arguments: argparse.Namespace, inputs: list[str]) -> None:
    """Fail before the work if an output would fail after it."""
    if arguments.plot is not None and find_spec("matplotlib") is None:
        raise DependencyError("--plot needs the matplotlib package. Install it with: pip install matplotlib")
    outputs = files_of(arguments)
    targets = [os.path.realpath(path) for path in outputs]
    for path, target in zip(outputs, targets, strict=True):
        check_writable(path)
        if targets.count(target) > 1:
            raise InputError(f"{path} is named for two outputs.")
        name = os.path.basename(target)
        suspects = (file for file in inputs if file.endswith((name, os.path.basename(path))) or file in inputs[:9])
        if any(os.path.realpath(file) == target for file in suspects):
            raise InputError(f"Cannot write {path}: it is one of the inputs.")


def present(report: "Report", arguments: argparse.Namespace) -> None:
    """Files first, which a closed pipe must not cost; the tables alone on standard output; notes on standard error."""
    if arguments.csv is not None:
        report.to_csv(arguments.csv)
    if arguments.json is not None:
        report.to_json(arguments.json, by=arguments.by)
    if arguments.plot is not None:
        report.plot(arguments.plot)
    if arguments.html is not None:
        count = 5 if arguments.worst is None else arguments.worst
        report.to_html(arguments.html, worst=count, worst_by=arguments.worst_by, by=arguments.by)
    tables = [report.table(arguments.format, by=by, intervals=arguments.intervals) for by in ((), *arguments.by)]
    if arguments.format == "text" and arguments.intervals:
        tables.append(textwrap.fill(report.legend, 80))
    if arguments.worst:
        tables.append(report.worst(arguments.worst, arguments.worst_by, format=arguments.format))
    out("\n\n".join(filter(None, tables)))
    for note in report.notes:
        say(note)


def out(text: str) -> None:
    """Print to standard output, which may be a closed pipe or a full disk."""
    try:
        print(text, flush=True)
    except OSError as error:
        sys.stdout = io.StringIO()  # Or Python would complain again as it exits.
        if not isinstance(error, BrokenPipeError):
            raise InputError(f"Cannot write to standard output: {error.strerror}.") from error


def say(message: str) -> None:
    """Print to standard error."""
    print(printable(message), file=sys.stderr)
