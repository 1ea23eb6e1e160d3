"""The `torch-kudio` command."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence

from ..errors import ItemWarning, KudioError
from . import output
from .arguments import parse
from .score import score


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status: 0 done, 1 some files failed, 2 bad input, 130 interrupted."""
    arguments = parse(None if argv is None else [os.fspath(word) for word in argv])
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A table that goes to a file is UTF-8 in every locale, and a terminal that lacks a character still gets one.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="replace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: output.say(f"warning: {message}")
            warnings.simplefilter("ignore", ItemWarning)  # The notes have them.
            return {"score": score, "show": _show, "metrics": _metrics, "check": _check}[arguments.command](arguments)
    except KudioError as error:
        output.say(f"torch-kudio: error: {error}")
        return 2
    except KeyboardInterrupt:
        output.say(
            "Interrupted." + (" Run the same command with --resume to go on." if arguments.command == "score" else "")
        )
        return 130


def _show(arguments: argparse.Namespace) -> int:
    output.check(arguments, arguments.results)

    from ..evaluation.report.report import Report

    report = Report.load(*arguments.results, baseline=arguments.baseline)
    report = report if arguments.metrics is None else report.only(arguments.metrics)
    for columns in arguments.by:
        report.table(by=columns)  # An unknown column is to stop it before anything is written.
    if arguments.worst or arguments.worst_by:
        report.worst(0, arguments.worst_by)
    output.present(report, arguments)
    return 0


def _check(arguments: argparse.Namespace) -> int:
    from .check import check

    return check(arguments)


def _metrics(arguments: argparse.Namespace) -> int:
    from .listing import listing

    output.out(listing(markdown=arguments.format == "markdown"))
    return 0
