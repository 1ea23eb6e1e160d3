"""The table of all files, as the data from which `templates/files.js` draws it.

Everything is formatted and ordered here. A column holds its distinct `texts` in rising order, and in `cells` each row's
index into those. So the script sorts rows by their indices, and a text that repeats is sent once.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from ... import row_format
from ...row_format import GROUP_PREFIX, OPTIONS_SUFFIX, SOURCE, Cells
from ...rows import PATH_SEPARATOR, Row
from ...text import as_number, by_value, number_as_text, printable
from ..summary import ScoreArrays
from .cards import Card

FileColumn: TypeAlias = dict[str, Any]

_LAST_COLUMNS = ("status", "reason", "note")


def table_of_files(
    arrays: ScoreArrays, lines: Sequence[Cells], column_types: Mapping[str, str], groups: Sequence[str]
) -> dict[str, Any]:
    """`lines` are the rows of `arrays` as they are saved. Each metric is followed by its change from the baseline."""
    outputs = {column.output.name: column.output for column in arrays.columns.values()}
    of_several_kinds = {column.output.name for key, column in arrays.columns.items() if key != column.output.name}
    names = row_format.readable_columns(
        column_types, [*outputs, *groups], of_one_kind=outputs.keys() - of_several_kinds
    )
    in_the_row_heading = ("system", "id", SOURCE) if arrays.per_source else ("system", "id")
    names = [name for name in names if name not in in_the_row_heading and any(name in cells for cells in lines)]
    names.sort(key=lambda name: name in _LAST_COLUMNS)

    columns = []
    for name in names:
        values = [cells.get(name) for cells in lines]
        if name in outputs:
            output = outputs[name]
            heading = name if name in of_several_kinds else output.label
            columns.append(_column_of_numbers(heading, values, output.decimals, output.scale))
            changes = _changes(name, arrays)
            if any(change is not None for change in changes):
                columns.append(_column_of_numbers(f"Δ {heading}", changes, output.decimals, output.scale))
        elif column_types[name] in ("float64", "Int64"):
            columns.append(_column_of_numbers(name, values, decimals=2 if column_types[name] == "float64" else 0))
        else:
            # These two name other stems than the row's own, which a search for a stem must not find.
            searched = name != "stem_group" and not name.endswith(OPTIONS_SUFFIX)
            heading = name.removeprefix(GROUP_PREFIX) if name in groups else name
            columns.append(_column_of_texts(heading, values) | {"searched": searched})

    return {
        "file": _column_of_texts("file", [row.name for row in arrays.rows]),
        "system": _column_of_texts("system", [row.system for row in arrays.rows]),
        "fileNames": _column_of_texts("", [_file_names(row) for row in arrays.rows]),
        "columns": columns,
    }


def links_to_cards(rows: Sequence[Row], cards: Sequence[Card]) -> dict[int, tuple[int, int]]:
    """For each row that can be heard, by its index: the index of its card, and of its signal among those that play."""
    places: dict[Row | None, tuple[int, int]] = {}
    for card_index, card in enumerate(cards):
        playable = [choice for choice in card.excerpt.choices if choice.audio]
        for signal_index, choice in enumerate(playable):
            places.setdefault(choice.row, (card_index, signal_index))
    return {index: places[row] for index, row in enumerate(rows) if row in places}


def _column_of_numbers(heading: str, values: Sequence[Any], decimals: int | None, scale: int = 1) -> FileColumn:
    texts = [None if value is None else number_as_text(scale * value, decimals) for value in values]
    return _column_of_texts(heading, texts)


def _column_of_texts(heading: str, values: Sequence[Any]) -> FileColumn:
    texts = [None if value in (None, "") else str(value) for value in values]
    distinct = sorted({text for text in texts if text is not None}, key=by_value)
    index_of = {text: index for index, text in enumerate(distinct)}
    return {
        "name": printable(heading),
        "number": all(as_number(text) is not None for text in distinct),
        "texts": [printable(text) for text in distinct],
        "cells": [None if text is None else index_of[text] for text in texts],
    }


def _file_names(row: Row) -> str:
    """The names of a row's files, which may differ from its id. Their folders are not given away."""
    paths = []
    for joined_paths in filter(None, (row.estimate_path, row.reference_path)):
        of_signal = joined_paths.split(PATH_SEPARATOR)
        is_sum_of_stems = row.source is not None and len(of_signal) > 1  # Its files are named after other stems.
        if not is_sum_of_stems:
            paths += of_signal
    return " ".join(dict.fromkeys(re.split(r"[/\\]", path)[-1] for path in paths))


def _changes(name: str, arrays: ScoreArrays) -> list[float | None]:
    """Each row's score minus the baseline's, whichever kind they are of."""
    differences = {}
    for column in arrays.columns.values():
        if column.output.name == name:
            differences.update(column.differences)
    return [differences.get(row) for row in arrays.rows]
