"""`torch-kudio show`: print or convert saved results, without scoring again."""

import argparse

from . import output


def run(arguments: argparse.Namespace) -> int:
    """Load the results, write and print, and give the exit status."""
    output.check_paths(arguments, inputs=arguments.results)

    from ..evaluation.report.report import Report  # It loads NumPy and SciPy, so the paths are checked first.

    report = Report.load(*arguments.results, baseline=arguments.baseline)
    if arguments.metrics is not None:
        report = report.only(arguments.metrics)

    # Make these tables once for nothing, so that an unknown column stops the command before any file is written.
    for columns in arguments.by:
        report.table(by=columns)
    if arguments.worst or arguments.worst_by:
        report.worst(0, arguments.worst_by)

    output.present(report, arguments)
    return 0
