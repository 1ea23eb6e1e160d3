"""The `torch-kudio` command. `arguments.py` defines its options, and each subcommand has a module of its name."""

import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence

from ..errors import FailedFilesWarning, ItemWarning, KudioError
from . import output
from .arguments import parse


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status: 0 done, 1 some files failed, 2 bad input, 130 interrupted."""
    arguments = parse(None if argv is None else [os.fspath(word) for word in argv])
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A table that goes to a file is UTF-8 in every locale, and a terminal that lacks a character still gets one.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="replace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: output.print_note(f"warning: {message}")
            warnings.simplefilter("ignore", ItemWarning)  # The report's notes already contain both of these.
            warnings.simplefilter("ignore", FailedFilesWarning)
            subcommand = importlib.import_module(f".{arguments.command}", __name__)  # Only `check` imports torch here.
            status: int = subcommand.run(arguments)
            return status
    except KudioError as error:
        output.print_note(f"torch-kudio: error: {error}")
        return 2
    except KeyboardInterrupt:
        advice = " Run the same command with --resume to go on." if arguments.command == "score" else ""
        output.print_note(f"Interrupted.{advice}")
        return 130
