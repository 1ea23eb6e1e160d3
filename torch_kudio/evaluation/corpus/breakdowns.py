"""What `--by` asks for: the labels by which a table is broken down, and the edges at which a number is binned."""

import math
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import NamedTuple

from ...errors import InputError
from ..row_format import GROUP_PREFIX
from ..spreadsheet import column_key
from ..text import as_number, listed


class Breakdown(NamedTuple):
    """One label that sorts the files into groups: by its values or, given `edges`, by the bins between those."""

    column: str  # Its name in the rows, which may have a prefix.
    edges: tuple[float, ...] = ()

    @property
    def name(self) -> str:
        """Its name as the user knows it."""
        return self.column.removeprefix(GROUP_PREFIX)

    def check_values(self, values: Collection[str]) -> None:
        """Refuse to bin a label that is a number for no file."""
        if self.edges and all(as_number(value.strip()) is None for value in values):
            found = listed([repr(value) for value in sorted(set(values))])
            raise InputError(f"Cannot bin {self.name}, because its values are not numbers: {found}.")


def split_breakdowns(text: str) -> list[str]:
    """Split the text of `--by` at its commas, but not between edges: "noise,snr:0,5" is "noise" and "snr:0,5"."""
    requests: list[str] = []
    for word in text.split(","):
        follows_edges = bool(requests) and ":" in requests[-1]
        if follows_edges and as_number(word.strip()) is not None:
            requests[-1] += f",{word}"
        else:
            requests.append(word)
    return requests


def find_breakdowns(requests: Sequence[str], available: Sequence[str]) -> list[Breakdown]:
    """What each request means, such as "noise" or "snr:0,5,10". `sample_rate` is always available."""
    breakdowns = [_find_breakdown(request, available) for request in requests]
    return list(dict.fromkeys(breakdowns))


def _find_breakdown(request: str, available: Sequence[str]) -> Breakdown:
    column = _column_named(request, available)  # A label's own name may hold a colon.
    if column is not None:
        return Breakdown(column)

    name, colon, edges = request.rpartition(":")
    column = _column_named(name, available) if colon else None
    if column is not None:
        return Breakdown(column, _parse_edges(edges, name))

    known = ", ".join(Breakdown(column).name for column in available)
    advice = (
        f"The further columns are {known}"
        if known
        else "That needs a manifest with such a column, or a field of --pattern"
    )
    raise InputError(f"Cannot group by {name or request!r}. {advice}. You can always group by sample_rate.")


def _column_named(name: str, available: Sequence[str]) -> str | None:
    key = column_key(name)
    if GROUP_PREFIX + key in available:
        return GROUP_PREFIX + key
    if key in available or key == "sample_rate":
        return key
    return None


def _parse_edges(text: str, name: str) -> tuple[float, ...]:
    edges = []
    for word in text.split(","):
        edge = as_number(word.strip())
        if edge is None or not math.isfinite(edge):
            raise InputError(f"The edges of the bins must be numbers, as in {name}:0,5,10, and {word!r} is not one.")
        edges.append(edge)
    if any(low >= high for low, high in pairwise(edges)):
        raise InputError(f"The edges of the bins must rise, as in {name}:0,5,10, and {text} does not.")
    return tuple(edges)
