"""`torch-kudio metrics`: the catalog as a table, which the docs show too."""

from .. import catalog
from ..evaluation.report.layout import Entry, Table
from ..evaluation.report.tables import render
from ..measures import Measure


def listing(*, markdown: bool) -> str:
    """A line for each column of each built-in metric."""
    entries = [(name, entry) for name, entry in catalog.CATALOG.items()]
    entries += [(f"{name} (stems)", entry) for name, entry in catalog.FOR_STEMS.items()]
    lines = []
    for name, entry in entries:
        for output in (output for output in entry.outputs if output.summarised and output.summary != "sum"):
            shown = name if output.name == entry.name else f"{name}: {output.name}"
            better = "higher" if output.maximize else "lower"
            lines.append([*map(Entry, (shown, output.label, output.unit, better, output.summary, _needs(entry)))])
    header = [*map(Entry, ("name", "label", "unit", "better", "summary", "needs"))]
    return render(Table(header, [lines], len(header), ""), "markdown" if markdown else "text", 200)


def _needs(entry: Measure) -> str:
    against = {"reference": ("reference", "sources", "stems")[entry.axes], "text": "text or reference", None: ""}
    return ", ".join(filter(None, (against[entry.against], entry.extra and f"extra {entry.extra}")))
