"""The group that each row falls into when a table is broken down, and the order of the groups."""

import bisect
import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from ...errors import warn
from ..corpus.breakdowns import Breakdown
from ..row_format import GROUP_PREFIX
from ..rows import TEST_SET, Row
from ..text import as_number, by_value, listed

_DIGITS_OF_A_FLOAT = 15
_INFINITIES = {"inf": math.inf, "+inf": math.inf, "-inf": -math.inf}  # Such as the SNR of a clean file.


class Group(NamedTuple):
    """A value of a label, or a bin of values. Groups sort as tables show them."""

    place: tuple[object, ...]
    name: str


def groups_of(rows: Sequence[Row], breakdown: Breakdown) -> list[Group]:
    """The group of each row."""
    is_by_test_set = breakdown.column == TEST_SET and any(row.test_set for row in rows)
    values = [row.test_set for row in rows] if is_by_test_set else _values_of(rows, breakdown.column)
    if breakdown.edges:
        breakdown.check_values(values)
        groups = _bins(values, breakdown)
    elif is_by_test_set:  # Test sets keep the user's order.
        groups = {value: Group((place,), value) for place, value in enumerate(dict.fromkeys(values))}
    else:
        spellings = _shortest_spellings(values, breakdown.column)
        groups = {value: Group(by_value(spelling), spelling) for value, spelling in spellings.items()}
    return [groups[value] for value in values]


def _values_of(rows: Sequence[Row], column: str) -> list[str]:
    if column == "sample_rate":
        return ["" if row.sample_rate is None else str(row.sample_rate) for row in rows]
    values = [str(row.labels.get(column, "")) for row in rows]
    if column == GROUP_PREFIX + "sample_rate" and values != _values_of(rows, "sample_rate"):
        warn("The groups are those of your own label sample_rate, which differs from the rates of scoring.")
    return values


def _shortest_spellings(values: Sequence[str], column: str) -> dict[str, str]:
    """The spelling of each value. A spreadsheet respells numbers, so 5, 5.0 and 05 are one value: the shortest."""
    spellings_by_number: dict[float, list[str]] = {}
    for value in sorted(set(values), key=lambda value: (len(value), value)):
        number = as_number(value)
        if number is not None and len(value) <= _DIGITS_OF_A_FLOAT:
            spellings_by_number.setdefault(number, []).append(value)

    shortest = {value: value for value in values}
    for same in spellings_by_number.values():
        if len(same) > 1:
            warn(f"The values {' and '.join(same)} of {column} are the same number, so they are one group.")
            shortest |= dict.fromkeys(same, same[0])
    return shortest


def _bins(values: Sequence[str], breakdown: Breakdown) -> dict[str, Group]:
    """The bin of each value. An edge belongs to the bin above it. A text such as "clean" is a group after the bins."""
    edges = [f"{edge + 0.0:.{_DIGITS_OF_A_FLOAT}g}" for edge in breakdown.edges]  # Adding 0.0 makes 0 of -0.
    between = [f"[{low}, {high})" for low, high in pairwise(edges)]
    names = [f"< {edges[0]}", *between, f"≥ {edges[-1]}"]

    groups = {}
    texts = []
    for value in dict.fromkeys(values):
        number = _INFINITIES.get(value.strip().lower(), as_number(value.strip()))
        if number is None:
            groups[value] = Group((len(names), by_value(value)), value)
            texts.append(repr(value))
        else:
            place = bisect.bisect_right(breakdown.edges, number)
            groups[value] = Group((place,), names[place])
    if texts:
        warn(f"Each value of {breakdown.name} that is not a number has a group of its own: {listed(texts)}.")
    return groups
