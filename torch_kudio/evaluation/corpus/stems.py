"""The conventions for the stems of music: their names, their order, and which of them are measured together.

A stem is either a part of the mixture, such as `drums`, or the sum of all parts but one, such as `no_drums`. The sum of
all but the vocals is called `accompaniment`.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ...errors import warn
from .names import last_part

ACCOMPANIMENT = "accompaniment"
MIXTURE = "mixture"
_USUAL_STEMS = ("vocals", "drums", "bass", "other")  # In the order of the field's tables.
_OTHER_NAMES = {
    **dict.fromkeys(("no_vocals", "instrumental", "instrum"), ACCOMPANIMENT),
    **dict.fromkeys(("mix", "linear_mixture"), MIXTURE),
}


class StemGroup(NamedTuple):
    """Stems that are measured together, so that each counts as interference in the others."""

    stems: dict[str, tuple[str, ...]]  # For each stem, the references that it is the sum of.
    scored: tuple[str, ...]  # The stems that get a row of results.


def usual_name(name: str) -> str:
    """The one name of a stem that goes by several, such as `accompaniment` for `Instrumental`."""
    name = name.strip().casefold()
    if name.startswith("no "):  # As Ultimate Vocal Remover writes it.
        name = "no_" + name.removeprefix("no ")
    return _OTHER_NAMES.get(name, name)


def left_out(stem: str) -> str | None:
    """The part that a sum leaves out: `vocals` for the accompaniment, `drums` for `no_drums`. A part gives None."""
    if stem == ACCOMPANIMENT:
        return "vocals"
    if stem.startswith("no_"):
        return stem.removeprefix("no_")
    return None


def stem_groups(references: Sequence[str], given: Sequence[str]) -> list[StemGroup]:
    """Group the stems that a system has given. The groups decide their interference and the frames that are dropped.

    As in museval, a part and the sum of the other parts are a group of their own, which gives both their scores. A
    part that comes alone is measured as if that sum had come too. The remaining parts are scored in one last group.
    """
    parts = [stem for stem in given if stem in references]
    sum_without = {str(left_out(stem)): stem for stem in given if stem not in references}
    if len(parts) == 1 and len(references) > 1:
        sum_without.setdefault(parts[0], usual_name(f"no_{parts[0]}"))

    groups = []
    for part, rest in sum_without.items():
        other_parts = tuple(stem for stem in references if stem != part)
        scored = tuple(stem for stem in (part, rest) if stem in given)
        groups.append(StemGroup({part: (part,), rest: other_parts}, scored))
    remaining = tuple(part for part in parts if part not in sum_without)
    if remaining:
        groups.append(StemGroup({part: (part,) for part in parts}, remaining))
    return groups


def in_table_order(stems: set[str]) -> tuple[str, ...]:
    """Sort stems: the usual four first, then other parts by name, then the sums by name."""

    def rank(stem: str) -> tuple[bool, int, str]:
        is_sum = left_out(stem) is not None
        position = _USUAL_STEMS.index(stem) if stem in _USUAL_STEMS else len(_USUAL_STEMS)
        return is_sum, position, stem

    return tuple(sorted(stems, key=rank))


def mixture_for(baseline: str, stems: Iterable[str]) -> str:
    """The name under which the mixture is scored once more, for the systems that give these stems and not its own."""
    return f"{baseline} as {'+'.join(in_table_order(set(stems)))}"


def is_usual_stem(name: str) -> bool:
    """Whether it is one of MUSDB18's names, or another name for one of them."""
    return usual_name(name) in (*_USUAL_STEMS, MIXTURE, ACCOMPANIMENT)


def look_like_stems(names: Iterable[str]) -> bool:
    """Whether these names end in those of several usual stems."""
    last_parts = {last_part(name).casefold() for name in names}
    return sum(map(is_usual_stem, last_parts)) > 1


def hint_at_stems(names: Sequence[str]) -> None:
    """Advise `--stems` if these files look like tracks with their stems."""
    if look_like_stems(names):
        warn("These files look like the stems of music. --stems (stems=True) scores them as that field's tables do.")
