"""`torch-kudio show`: print or convert saved results, without scoring again."""

import argparse

from ..errors import InputError
from . import output
from .arguments import name_and_path


def run(arguments: argparse.Namespace) -> int:
    """Load the results, write and print, and give the exit status."""
    given = [name_and_path(word) for word in arguments.results]
    paths = [path for _, path in given]
    test_sets = _test_sets(given)
    output.check_paths(arguments, inputs=paths)

    from ..evaluation.report.report import Report  # It loads NumPy and SciPy, so the paths are checked first.

    if test_sets:
        report = Report.load(test_sets, baseline=arguments.baseline)
    else:
        report = Report.load(*paths, baseline=arguments.baseline)
    if arguments.metrics is not None:
        report = report.only(arguments.metrics)

    # Make these tables once for nothing, so that an unknown column stops the command before any file is written.
    for columns in arguments.by:
        report.table(by=columns)
    if arguments.worst or arguments.worst_by:
        report.worst(0, arguments.worst_by)

    output.present(report, arguments)
    return 0


def _test_sets(given: list[tuple[str | None, str]]) -> dict[str, list[str]]:
    """The paths under each name. Either all results have a name, or none has."""
    test_sets: dict[str, list[str]] = {}
    unnamed = []
    for name, path in given:
        if name is None:
            unnamed.append(path)
        else:
            test_sets.setdefault(name, []).append(path)
    if test_sets and unnamed:
        raise InputError(f"It is not clear which test set {unnamed[0]} belongs to. Write it as NAME={unnamed[0]}.")
    return test_sets
