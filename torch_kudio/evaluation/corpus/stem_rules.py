"""`--stem ESTIMATES=REFERENCES`: which files are added up, and scored against each other, as one stem."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from ...errors import InputError
from ..text import counted, listed
from .listing import sum_of
from .stems import usual_name

# Texts such as "other=other+guitar", or a dict such as {"other": ["other", "guitar"]}.
Stems: TypeAlias = str | Sequence[str] | Mapping[str, str | Sequence[str]]


class _Rule(NamedTuple):
    estimates: list[str]
    references: list[str]

    @property
    def stem(self) -> str:
        """Its name in the results: that of its one reference, or else of its first estimate."""
        return self.references[0] if len(self.references) == 1 else self.estimates[0]


class StemRules:
    """The rules of a run. They regroup a track's files, given as a dict from each stem's name to its path."""

    def __init__(self, stems: Stems) -> None:
        self.texts = _as_texts(stems)
        self._rules = [_parsed(text) for text in self.texts]
        estimates = [name for rule in self._rules for name in rule.estimates]
        references = [name for rule in self._rules for name in rule.references]
        for names in (estimates, references, [rule.stem for rule in self._rules]):
            repeated = [name for name, count in Counter(names).items() if count > 1]
            if repeated:
                raise InputError(f"--stem names {listed(repeated)} twice, and a file can belong to only one stem.")

    @property
    def summed_stems(self) -> tuple[str, ...]:
        """The rules that change what a stem's name stands for, each in one spelling however it was given."""
        sums = [f"{rule.stem}={'+'.join(sorted(rule.references))}" for rule in self._rules if len(rule.references) > 1]
        return tuple(sorted(sums))

    def about_partial_sums(self, stems_by_track: Mapping[str, Collection[str]]) -> list[str]:
        """A sentence for each rule that adds up a reference which only some of the tracks have."""
        known = {stem for stems in stems_by_track.values() for stem in stems}
        remarks = []
        for rule in self._rules:
            wanted = known.intersection(rule.references)
            partial = [track for track, stems in stems_by_track.items() if 0 < len(wanted & set(stems)) < len(wanted)]
            if partial:
                remarks.append(
                    f"Not every track has all references of {rule.stem}, which is then the sum of those that it has "
                    f"({counted(len(partial), 'track')}: {listed(partial)})."
                )
        return remarks

    def check(self, references: Collection[str], estimates: Collection[str]) -> list[str]:
        """Refuse a rule that fits none of the run's stems. Gives a sentence for each rule that names an unknown one."""
        remarks = []
        for text, rule in zip(self.texts, self._rules, strict=True):
            if not any(name in references for name in rule.references):
                raise InputError(f"--stem {text} names no stem of the references: {listed(sorted(references), 12)}.")
            unknown = [name for name in rule.estimates if name not in estimates]
            unknown += [name for name in rule.references if name not in references]
            if unknown:
                remarks.append(f"--stem {text} names files that no track has: {', '.join(dict.fromkeys(unknown))}.")
        return remarks

    def of_reference(self, paths: dict[str, str]) -> dict[str, str]:
        """A track's references under the rules."""
        return _regrouped(paths, {rule.stem: rule.references for rule in self._rules})

    def of_system(self, paths: dict[str, str], system_stems: Collection[str]) -> dict[str, str]:
        """A track's estimates under the rules. `system_stems` are the stems that its system has in any track."""
        parts_of_stems = {}
        for rule in self._rules:
            if not set(rule.estimates).isdisjoint(rule.references):
                # One stem takes in others. A system that has separated those too gets them added back.
                parts_of_stems[rule.stem] = list(dict.fromkeys(rule.estimates + rule.references))
            elif any(name in system_stems for name in rule.estimates):
                parts_of_stems[rule.stem] = rule.estimates
            else:  # This system names its stems as the references do.
                parts_of_stems[rule.stem] = rule.references

        regrouped = _regrouped(paths, parts_of_stems)
        for stem, parts in parts_of_stems.items():
            if any(part in system_stems and part not in paths for part in parts):
                regrouped[stem] = ""  # A sum that lacks one of its files is missing.
        return regrouped


def _regrouped(paths: dict[str, str], parts_of_stems: dict[str, list[str]]) -> dict[str, str]:
    taken = {part for parts in parts_of_stems.values() for part in parts}
    regrouped = {stem: path for stem, path in paths.items() if stem not in taken}
    for stem, parts in parts_of_stems.items():
        present = [paths[part] for part in parts if part in paths]
        if present:
            regrouped[stem] = sum_of(present)
    return regrouped


def _as_texts(stems: Stems) -> list[str]:
    if isinstance(stems, str):
        return [stems]
    if isinstance(stems, Mapping):
        return [f"{stem}={parts if isinstance(parts, str) else '+'.join(parts)}" for stem, parts in stems.items()]
    return list(stems)


def _parsed(text: str) -> _Rule:
    sides = [[usual_name(name) for name in side.split("+")] for side in text.split("=")]
    if len(sides) != 2 or not all(sides[0] + sides[1]):
        raise InputError(f"--stem takes ESTIMATES=REFERENCES, as in other=other+guitar+piano, not {text!r}.")
    return _Rule(*sides)
