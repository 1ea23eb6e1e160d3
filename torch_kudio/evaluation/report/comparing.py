"""Which scores may be pooled or subtracted: only those that were made alike.

Scores of one *kind* have the same heading, method and options. Each kind gets a column of its own, and only within a
column is anything pooled. Two scores of one kind on one file are subtracted unless `obstacle` finds a reason not to.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ...measures import PERFECT_DB, Output
from .. import scored_with
from ..rows import Row

_SAME_SECONDS = 0.01  # A spreadsheet may have rounded them.


class _Kind(NamedTuple):
    heading: str
    method: str | None  # Such as the recogniser and the normaliser of WER.
    options: str | None  # None in older results.


def rows_by_kind(rows: Sequence[Row], name: str) -> dict[str, list[Row]]:
    """The rows that have a score of a metric, under a heading that says what sets each kind apart.

    The kinds come in the order of the systems and, within one system, in an order that does not depend on its files'.
    """
    scored = [row for row in rows if name in row.scores]
    recorded = {row.scored_with[name] for row in scored if name in row.scored_with}
    # Older results do not say how they were made. They count as like the others or, if those differ, as the defaults.
    assumed = recorded.pop() if len(recorded) == 1 else scored_with.DEFAULTS

    by_kind: dict[_Kind, list[Row]] = {}
    for row in scored:
        kind = _Kind(row.output(name).heading, row.text_about(name, "method"), row.scored_with.get(name, assumed))
        by_kind.setdefault(kind, []).append(row)

    systems = list(dict.fromkeys(row.system for row in rows))

    def rank(kind: _Kind) -> tuple[object, ...]:
        first_system = min(map(systems.index, {row.system for row in by_kind[kind]}))
        return first_system, is_narrowband(kind.heading), kind.options != scored_with.DEFAULTS, str(kind)

    by_heading: dict[str, list[Row]] = {}
    for kind in sorted(by_kind, key=rank):
        by_heading.setdefault(_heading_among(kind, list(by_kind)), []).extend(by_kind[kind])
    return by_heading


def is_narrowband(heading: str) -> bool:
    """Narrowband PESQ comes after wideband PESQ, which thus goes by the metric's plain name."""
    return "(nb" in heading


def key_of_kind(name: str, heading: str) -> str:
    """The key of a metric's further kind, such as "pesq_nb_lqo" for the heading "PESQ (nb, LQO)"."""
    words = "".join(char if char.isalnum() else " " for char in heading.casefold()).split()
    return "_".join([name, *(word for word in words if word != name)])


def obstacle(output: Output, row: Row, baseline: Row) -> str | None:
    """Why a row's score cannot be compared with the baseline's on the same file, or None if it can."""
    if output.is_perfect(baseline.scores[output.name]):
        return f"the baseline scores {PERFECT_DB} dB or more, which leaves nothing to improve"
    if output.name not in row.scored_with or output.name not in baseline.scored_with:
        return None

    options = scored_with.words_of(row.scored_with[output.name])
    if row.sample_rate != baseline.sample_rate:
        return "the baseline was scored at another sample rate"
    if not _cover_the_same_stretch(row, baseline):
        return "the baseline was scored on another segment, or against a reference of another length"
    if scored_with.ALIGNED in options and ((row.unshifted and baseline.delay) or (baseline.unshifted and row.delay)):
        return "only one of it and the baseline was shifted. Give each its known --delay, or lower --min-correlation"
    if scored_with.STEMS_TOGETHER in options and row.stem_group != baseline.stem_group:
        return "the baseline has other stems beside this one"
    return None


def _cover_the_same_stretch(row: Row, other: Row) -> bool:
    if abs((row.segment_start or 0) - (other.segment_start or 0)) > _SAME_SECONDS:
        return False
    # Without a reference or a segment, the seconds are those of each system's own file, which may be of any length.
    share_their_length = any(side.reference_path or side.segment_start is not None for side in (row, other))
    if not share_their_length or row.seconds is None or other.seconds is None:
        return True
    return abs(row.seconds - other.seconds) <= _SAME_SECONDS


def _heading_among(kind: _Kind, kinds: Sequence[_Kind]) -> str:
    """A kind's heading, with its method and its options where the other kinds' differ."""
    heading = kind.heading
    if len({other.method for other in kinds} - {None}) > 1:
        heading += f" by {kind.method}"
    own_options = []
    for option in scored_with.words_of(kind.options):
        if not all(option in scored_with.words_of(other.options) for other in kinds):
            own_options.append(option)
    return f"{heading} with {', '.join(own_options)}" if own_options else heading
