"""A report as one page of HTML that needs nothing else. This module gathers what `templates/page.html` shows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .. import row_format
from ..row_format import Cells
from ..text import printable
from . import excerpts, tables
from .layout import Table
from .summary import ScoreArrays
from .worst import Ranking

_HISTOGRAM_BINS = 30
_LOWEST_BAR = 0.04  # Of the highest, so that a single file can be seen.


def render(
    arrays: ScoreArrays,
    summary_tables: Sequence[Table],
    lines: Sequence[Cells],
    column_types: Mapping[str, str],
    groups: Sequence[str],
    ranking: Ranking | None,
    *,
    legend: str,
    notes: Sequence[str],
    about: Mapping[str, str],
) -> bytes:
    """The page. `lines` are the rows of `arrays` as they are saved, and `about` lists versions and models."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        finalize=_printable_unless_data,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    has_paths = any(row.estimate_path for row in arrays.rows)
    page = environment.get_template("page.html").render(
        tables=summary_tables,
        arrows=tables.ARROWS,
        systems=arrays.systems,
        baseline=arrays.baseline,
        files=len(arrays.ids),
        panels=_histograms(arrays),
        ranking=ranking,
        cards=_cards(arrays, ranking, has_paths) if ranking else [],
        has_paths=has_paths,
        range_db=excerpts.RANGE_DB,
        data=_table_of_files(arrays, lines, column_types, groups),
        legend=legend,
        notes=notes,
        about=about,
    )
    return page.encode("utf-8", "backslashreplace")


def _printable_unless_data(value: Any) -> Any:
    """Spell out control characters in users' text. Data URLs are long and hold none, and markup is not plain `str`."""
    return printable(value) if type(value) is str and not value.startswith("data:") else value


def _histograms(arrays: ScoreArrays) -> list[dict[str, Any]]:
    """A panel for each metric and source, with every system's histogram on one axis."""
    panels = []
    for column in arrays.columns.values():
        for index, source in enumerate(arrays.sources):
            scores = column.scores[:, index] * column.output.scale
            if not column.output.is_score or np.isnan(scores).all():
                continue
            low, high = np.nanmin(scores), np.nanmax(scores)
            if np.isclose(low, high, atol=0):  # All files score the same, and the axis still needs a width.
                margin = 0.5 * (abs(low) or 1)
                low, high = low - margin, high + margin
            edges = np.linspace(low, high, _HISTOGRAM_BINS + 1)
            counts = np.stack([np.histogram(of_system, edges)[0] for of_system in scores])
            heights = np.where(counts, np.maximum(counts / counts.max(), _LOWEST_BAR), 0).round(2).tolist()
            ticks = [f"{edge:.3g}" for edge in edges[:: _HISTOGRAM_BINS // 2]]
            panels.append({"output": column.output, "source": source, "heights": heights, "ticks": ticks})
    return panels


def _cards(arrays: ScoreArrays, ranking: Ranking, has_paths: bool) -> list[dict[str, Any]]:
    """A card for each file in the ranking, with its audio and the lists that it is in."""
    cards: dict[str, dict[str, Any]] = {}
    for title, ranked_files in ranking.lists.items():
        for ranked in ranked_files:
            name = ranked.row.name
            if name not in cards:
                rows = [row for row in arrays.rows if row.file_and_source == ranked.row.file_and_source]
                excerpt = excerpts.excerpt(rows, ranked.row) if has_paths else excerpts.Excerpt([])
                cards[name] = {"name": name, "excerpt": excerpt, "lists": {}}
            cards[name]["lists"][title] = ranked
    return list(cards.values())


def _table_of_files(
    arrays: ScoreArrays, lines: Sequence[Cells], column_types: Mapping[str, str], groups: Sequence[str]
) -> dict[str, Any]:
    """The saved rows, column by column, for the page's script. Each metric is followed by its change from the baseline.

    A cell of text holds an index into `strings`, since texts repeat: systems share a clip's text, for one.
    """
    outputs = {column.output.name: column.output for column in arrays.columns.values()}
    of_several_kinds = {column.output.name for key, column in arrays.columns.items() if key != column.output.name}
    names = row_format.readable_columns(
        column_types, [*outputs, *groups], of_one_kind=outputs.keys() - of_several_kinds
    )
    names = [name for name in names if any(name in cells for cells in lines)]
    names.sort(key=lambda name: name in ("status", "reason", "note"))  # These go last.

    columns = []
    strings: dict[str, int] = {}
    for name in names:
        values = [cells.get(name) for cells in lines]
        if name in outputs:
            output = outputs[name]
            heading = printable(name if name in of_several_kinds else output.label)
            columns.append(_column_of_numbers(heading, values, output.decimals, output.scale))
            if arrays.baseline is not None:
                changes = _changes(name, arrays)
                columns.append(_column_of_numbers(f"Δ {heading}", changes, output.decimals, output.scale))
        elif column_types[name] == "float64":
            columns.append(_column_of_numbers(printable(name), values, decimals=2, scale=1))
        elif column_types[name] == "Int64":
            columns.append({"name": printable(name), "number": True, "decimals": 0, "cells": values})
        else:
            indices = [None if value is None else strings.setdefault(str(value), len(strings)) for value in values]
            columns.append({"name": printable(name), "number": False, "decimals": 0, "cells": indices})
    return {"columns": columns, "strings": [printable(text) for text in strings]}


def _column_of_numbers(heading: str, values: list[Any], decimals: int | None, scale: int) -> dict[str, Any]:
    cells = [None if value is None else float(f"{scale * value:.6g}") for value in values]
    return {"name": heading, "number": True, "decimals": decimals, "cells": cells}


def _changes(name: str, arrays: ScoreArrays) -> list[float | None]:
    """Each row's score minus the baseline's, whichever kind they are of."""
    differences = {}
    for column in arrays.columns.values():
        if column.output.name == name:
            differences.update(column.differences)
    return [differences.get(row) for row in arrays.rows]
