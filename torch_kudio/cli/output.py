"""What the command writes: files, results on standard output, and notes on standard error."""

import argparse
import io
import os
import sys
import textwrap
from collections.abc import Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING

from ..errors import DependencyError, InputError
from ..evaluation.report.atomic import check_writable, is_stream
from ..evaluation.rows import TEST_SET
from ..evaluation.text import printable

if TYPE_CHECKING:
    from ..evaluation import Report


def output_files(arguments: argparse.Namespace) -> list[str]:
    """The outputs that are files, and not streams such as /dev/stdout."""
    named = (arguments.csv, arguments.json, arguments.plot, arguments.html)
    return [path for path in named if path is not None and not is_stream(path)]


def check_paths(arguments: argparse.Namespace, inputs: Sequence[str], audio_files: Sequence[str] = ()) -> None:
    """Fail before the work if an output would fail after it, or would replace a file that is read."""
    if arguments.plot is not None and find_spec("matplotlib") is None:
        raise DependencyError("--plot needs the matplotlib package. Install it with: pip install matplotlib")
    outputs = output_files(arguments)
    targets = [os.path.realpath(path) for path in outputs]
    for path, target in zip(outputs, targets, strict=True):
        check_writable(path)
        if targets.count(target) > 1:
            raise InputError(f"{path} is named for two outputs.")
        # Following the links of every audio file would be slow, so only those with the output's name are looked at.
        names = (os.path.basename(target), os.path.basename(path))
        suspects = [*inputs, *(file for file in audio_files if file.endswith(names))]
        if any(os.path.realpath(file) == target for file in suspects):
            raise InputError(f"Cannot write {path}: it is one of the inputs.")


def present(report: "Report", arguments: argparse.Namespace) -> None:
    """Write the files, then print the tables and the notes. The files come first, in case the pipe is closed."""
    if arguments.csv is not None:
        report.to_csv(arguments.csv)
    if arguments.json is not None:
        report.to_json(arguments.json, by=arguments.by)
    if arguments.plot is not None:
        report.plot(arguments.plot)
    if arguments.html is not None:
        from ..evaluation.report.worst import DEFAULT_COUNT  # It loads NumPy, which `check_paths` must not wait for.

        count = DEFAULT_COUNT if arguments.worst is None else arguments.worst
        report.to_html(arguments.html, worst=count, worst_by=arguments.worst_by, by=arguments.by)

    groupings: list[list[str]] = [[], *arguments.by]
    if arguments.wide and arguments.by:  # A paper takes the table that was asked for, and no other.
        groupings = arguments.by
    paragraphs: list[str] = []
    for columns in groupings:
        table = report.table(arguments.format, by=columns, intervals=arguments.intervals, wide=arguments.wide)
        repeats_the_first = TEST_SET in report.groups and paragraphs[:1] == [table]  # That is by test set already.
        if not repeats_the_first:
            paragraphs.append(table)
    if arguments.format == "text" and arguments.intervals and not arguments.wide:  # A wide table has its own legend.
        paragraphs.append(textwrap.fill(report.legend, 80))
    if arguments.worst:
        paragraphs.append(report.worst(arguments.worst, arguments.worst_by, format=arguments.format))
    print_result("\n\n".join(paragraph for paragraph in paragraphs if paragraph))
    for note in report.notes:
        print_note(note)


def print_result(text: str) -> None:
    """Print to standard output, which may be a closed pipe or a full disk."""
    try:
        print(text, flush=True)
    except OSError as error:
        sys.stdout = io.StringIO()  # Otherwise Python would complain again as it exits.
        if not isinstance(error, BrokenPipeError):
            raise InputError(f"Cannot write to standard output: {error.strerror}.") from error


def print_note(message: str) -> None:
    """Print to standard error."""
    print(printable(message), file=sys.stderr)
