"""From the columns of batches to the numbers of an epoch, for accumulators and the callback alike."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ..aggregation import aggregate
from ..errors import InputError
from ..measures import Output
from ..scores import Scores
from ..scoring import Column
from .ledger import Ids, Tally, blank_rows, filled

Stems = bool | Sequence[str]


def as_stems(stems: Stems) -> bool | list[str]:
    """The option `stems`, checked: whether the signals are stems, or their names."""
    if isinstance(stems, bool):
        return stems
    if (
        isinstance(stems, str)
        or not all(isinstance(name, str) for name in stems)
        or not 0 < len(set(stems)) == len(stems)
    ):
        raise InputError(f"stems must be True or a list of different names, not {stems!r}.")
    return list(stems)


def stem_names(stems: Stems, count: int) -> list[str]:
    """The names of so many stems: those given, or their numbers."""
    if isinstance(stems, bool):
        return [str(index) for index in range(count)]
    if len(stems) != count:
        raise InputError(f"stems names {len(stems)} stems, but (..., stems, channels, time) holds {count}.")
    return list(stems)


def entries(columns: Mapping[str, Column], stems: Stems | None) -> dict[Output, Scores | None]:
    """What an epoch keeps of a batch. Stems are kept apart as `<name>/<stem>`, and `<name>` is their average."""
    kept: dict[Output, Scores | None] = {}
    for output, _, scores, texts, axis in columns.values():
        if texts is not None:
            continue
        if stems is None or axis is None:
            kept[output] = scores
            continue
        if axis == -2:  # A stem's channels are averaged, and its counts added.
            counted = (~scores.skipped).sum(-1)
            total = scores.reduce("none").sum(-1) / (1 if output.summary == "count" else counted.clamp(min=1))
            scores = Scores(total.masked_fill(counted == 0, math.nan), counted == 0)
        names = stem_names(stems, scores.value.shape[-1])
        if output.summarised:
            kept[replace(output, summary="average", parts=tuple(f"{output.name}/{stem}" for stem in names))] = None
        for index, stem in enumerate(names):
            kept[output.renamed(lambda name: f"{name}/{stem}")] = Scores(*(field[..., index] for field in scores))  # noqa: B023
    return kept


def rows_of(kept: Mapping[Output, Scores | None], ids: Ids, tags: Sequence[int] = ()) -> dict[str, Tensor]:
    """The ledger's rows of each output that has scores."""
    blanks, rows = {}, {}
    for (output, scores), tag in zip(kept.items(), tags or [0] * len(kept), strict=True):
        if scores is not None:
            if (shape := tuple(scores.value.shape)) not in blanks:
                blanks[shape] = blank_rows(ids, shape, scores.value.device)
            rows[output.name] = filled(blanks[shape], scores, tag)
    return rows


def summaries(outputs: Sequence[Output], tallies: Mapping[str, Tally]) -> dict[str, Tensor]:
    """Each output's summary over the items that were not skipped, formed in float64. NaN if there is none."""
    columns = {name: tally.scores.value[~tally.scores.skipped].numpy() for name, tally in tallies.items()}
    results = {output.name: aggregate(output, columns) for output in outputs if output.name in columns}
    for output in (output for output in outputs if output.summary == "average"):
        stems = [results[part] for part in output.parts if len(columns[part])]
        results[output.name] = aggregate(output, {output.name: stems})

    def dtype(output: Output) -> torch.dtype:
        return tallies[output.name if output.name in tallies else output.parts[0]].scores.value.dtype

    # A function that returns a dict has a column without a key only for the batches in which it was never called.
    keyed = {o.name.removesuffix(f"_{o.key}") for o in outputs if o.key and o.summary == "mean"}
    shown = [o for o in outputs if o.summarised and (o.key or o.name not in keyed or len(columns.get(o.name, ())))]
    return {o.name: torch.tensor(float(results[o.name]), dtype=dtype(o), device="cpu") for o in shown}
