"""A report as one page of HTML that needs nothing else."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..rows import LABEL, SOURCE, SUMMARY, Row
from ..text import printable
from . import excerpts, tables
from .layout import Table
from .notes import name_of
from .summary import Summary
from .worst import Worst

_BINS = 30


def render(
    summary: Summary, shown: Sequence[Table], kinds: Mapping[str, str], worst: Worst | None, **facts: Any
) -> bytes:
    """The page. `kinds` are the columns of the rows with their dtypes, and `facts` go to the template as they are."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str and not value.startswith("data:") else value,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    has_paths = any("estimate_path" in row for row in summary.rows)
    page = environment.get_template("page.html").render(
        tables=shown,
        arrows=tables.ARROWS,
        systems=summary.systems,
        baseline=summary.baseline,
        files=len(summary.ids),
        panels=list(_panels(summary)),
        worst=worst,
        cards=list(_cards(summary, worst, has_paths)) if worst else [],
        has_paths=has_paths,
        range_db=excerpts.RANGE_DB,
        data=_data(summary, kinds),
        **facts,
    )
    return page.encode("utf-8", "backslashreplace")


def _panels(summary: Summary) -> Iterator[dict[str, Any]]:
    """For each metric and source, every system's histogram on one axis."""
    for shown in (shown for shown in summary.columns.values() if shown.output.summary != "sum"):
        for index, source in enumerate(summary.sources):
            scores = shown.scores[:, index] * (100 if shown.output.summary == "pooled" else 1)
            if np.isnan(scores).all():
                continue
            low, high = np.nanmin(scores), np.nanmax(scores)
            spare = 0.5 * np.isclose(low, high, atol=0) * (abs(low) or 1)
            edges = np.linspace(low - spare, high + spare, _BINS + 1)
            counts = np.stack([np.histogram(own, edges)[0] for own in scores])
            heights = np.where(counts, np.maximum(counts / counts.max(), 0.04), 0).round(2).tolist()
            ticks = [f"{edge:.3g}" for edge in edges[:: _BINS // 2]]
            yield {"output": shown.output, "source": source, "heights": heights, "ticks": ticks}


def _cards(summary: Summary, worst: Worst, has_paths: bool) -> Iterator[dict[str, Any]]:
    """Each file of the lists, once, with its audio."""
    seen: set[str] = set()
    for pick in (pick for picks in worst.lists.values() for pick in picks):
        source = pick.row.get(SOURCE) if summary.per_source else None
        if (name := name_of(pick.row | {SOURCE: source})) not in seen:
            seen.add(name)
            rows = [row for row in summary.rows if row["id"] == pick.row["id"] and source in (None, row.get(SOURCE))]
            heard = excerpts.excerpt(rows, pick.row, summary.per_source) if has_paths else excerpts.Excerpt([])
            lists = {
                title: [own for own in picks if name_of(own.row) == name_of(pick.row)]
                for title, picks in worst.lists.items()
            }
            yield {"name": name, "excerpt": heard, "lists": {title: own[0] for title, own in lists.items() if own}}


def _data(summary: Summary, kinds: Mapping[str, str]) -> dict[str, Any]:
    """The rows for the page's script, with each metric's difference from the baseline."""
    outputs = {shown.output.name: shown.output for shown in summary.columns.values()}
    several = {shown.output.name for key, shown in summary.columns.items() if key != shown.output.name}
    hidden = (SUMMARY, "_path", "_method", *(name + LABEL for name in outputs if name not in several))
    names = [name for name in kinds if not name.endswith(hidden) and any(name in row for row in summary.rows)]
    names.sort(key=lambda name: name in ("status", "reason", "note"))

    def file_of(row: Row) -> tuple[str, str | None]:
        return row["id"], row.get(SOURCE) if summary.per_source else None

    base = {file_of(row): row for row in summary.rows if row["system"] == summary.baseline}
    columns = []
    texts: dict[str, int] = {}  # Each once: systems share a clip's text, and WER and CER a transcript.
    for name in names:
        output, values = outputs.get(name), [row.get(name) for row in summary.rows]
        if output is None and kinds[name] != "float64":
            cells = [x if x is None or kinds[name] == "Int64" else texts.setdefault(str(x), len(texts)) for x in values]
            columns.append({"name": printable(name), "number": kinds[name] == "Int64", "decimals": 0, "cells": cells})
            continue
        label = printable(output.label if output and name not in several else name)
        scale, decimals = 100 if output and output.summary == "pooled" else 1, output.decimals if output else 2
        sides = {label: values}
        if output and base:
            others = [base.get(file_of(row), {}) for row in summary.rows]
            sides[f"Δ {label}"] = [
                row[name] - other[name]
                if name in row
                and name in other
                and row is not other
                and row.get(name + LABEL) == other.get(name + LABEL)
                else None
                for row, other in zip(summary.rows, others, strict=True)
            ]
        for heading, own in sides.items():
            cells = [None if x is None else float(f"{scale * x:.6g}") for x in own]
            columns.append({"name": heading, "number": True, "decimals": decimals, "cells": cells})
    return {"columns": columns, "strings": [printable(text) for text in texts]}
