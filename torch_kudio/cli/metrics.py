"""`torch-kudio metrics`: the catalog as a table, which the docs show too."""

import argparse

from ..catalog import CATALOG, FOR_STEMS
from ..evaluation.report.layout import Entry, Table
from ..evaluation.report.tables import render
from ..measures import Measure
from . import output

_HEADER = ("name", "label", "unit", "better", "summary", "needs")


def run(arguments: argparse.Namespace) -> int:
    """Print a line for each score of each built-in metric."""
    lines = []
    for name, measure in CATALOG.items():
        lines += _lines(name, measure)
    for name, measure in FOR_STEMS.items():
        lines += _lines(f"{name} (stems)", measure)
    table = Table([Entry(heading) for heading in _HEADER], [lines], label_count=len(_HEADER), footnote="")
    output.print_result(render(table, arguments.format, 200))
    return 0


def _lines(name: str, measure: Measure) -> list[list[Entry]]:
    lines = []
    for column in measure.outputs:
        if column.is_score:
            full_name = name if column.name == measure.name else f"{name}: {column.name}"
            better = "higher" if column.maximize else "lower"
            texts = (full_name, column.label, column.unit, better, column.summary, _needs(measure))
            lines.append([Entry(text) for text in texts])
    return lines


def _needs(measure: Measure) -> str:
    needs = []
    if measure.against == "reference":
        needs.append({0: "reference", 1: "sources", 2: "stems"}[measure.axes])
    elif measure.against == "text":
        needs.append("text or reference")
    if measure.extra:
        needs.append(f"extra {measure.extra}")
    return ", ".join(needs)
