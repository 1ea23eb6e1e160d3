"""What a run scores."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from ...errors import InputError
from ..row_format import GROUP_PREFIX
from ..spreadsheet import column_key

Paths: TypeAlias = tuple[str, ...]  # One file for each source; an empty string stands for one that is missing.


@dataclass(slots=True)
class Item:
    """A reference, and what each system made of it."""

    id: str
    reference: Paths  # None at all in a run without references.
    estimates: dict[str, Paths] = field(default_factory=dict)
    groups: dict[str, str] = field(default_factory=dict)  # The manifest's further columns.
    text: str | None = None  # What is said.


@dataclass
class Corpus:
    """Everything that a run scores."""

    items: list[Item]
    baseline: str | None
    reference: str | None  # Where the files came from, if that was a path.
    naming: dict[str, object]  # The options that paired them.
    systems: dict[str, str | None] = field(default_factory=dict)  # Where each one's files came from, baseline first.
    unmatched: dict[str, list[str]] = field(default_factory=dict)  # Each system's names that have no reference.
    sources: tuple[str, ...] = ()  # The names of each item's references: its stems, or s1, s2, ...
    stems: dict[str, tuple[str, ...]] = field(default_factory=dict)  # The names of each system's estimates.

    @property
    def groups(self) -> list[str]:
        """The manifest's further columns."""
        return list(self.items[0].groups)

    @property
    def has_reference(self) -> bool:
        """Whether there is audio to measure against."""
        return bool(self.items[0].reference)

    @property
    def has_text(self) -> bool:
        """Whether what is said is given, and so need not be recognised in the references."""
        return any(item.text is not None for item in self.items)


def group_columns(names: Sequence[str], available: Sequence[str]) -> list[str]:
    """The columns to group by, as a report names them: a manifest's, or `sample_rate`."""
    columns, available = [], [*available, "sample_rate"]
    for name in names:
        found = [column for column in (GROUP_PREFIX + column_key(name), column_key(name)) if column in available]
        if not found:
            known = ", ".join(column.removeprefix(GROUP_PREFIX) for column in available[:-1])
            raise InputError(
                f"Cannot group by {name!r}: "
                + (f"the further columns are {known}" if known else "that takes a CSV manifest with such a column")
                + ". sample_rate needs none."
            )
        columns.append(found[0])
    return list(dict.fromkeys(columns))
