"""The result of scoring a batch: a `Column` for each output of each measure."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from ..convention import can_read, moved
from ..errors import InputError, ItemWarning, warn
from ..measures import PERFECT_DB, Output
from ..scores import Scores


class Column(NamedTuple):
    """One output's scores for a batch."""

    output: Output  # Its label says which kind of score this batch got, such as wideband PESQ.
    scores: Scores
    texts: list[str] | None  # For an output of texts: one for each score. The scores' values then mean nothing.
    # The axis of the sources in the scores, which lack time: -1, or -2 if channels follow. None if there is one score
    # for all sources.
    sources_at: int | None
    skip_reason: str  # Why the metric may skip an item whose reference is not silent.


def with_improvements(estimate: Mapping[str, Column], mixture: Mapping[str, Column]) -> dict[str, Column]:
    """The estimate's columns, followed by `<name>_i` for each of its scores minus the mixture's.

    The improvement of a pooled rate is pooled too: from the improvement of its numerator, over the same denominator.
    """
    check_names_of_improvements(estimate, mixture)
    improvements = {}
    for name in _improvable(estimate, mixture):
        column = estimate[name]
        output = replace(column.output, name=f"{name}_i")
        if output.summary == "pooled":
            numerator, denominator = output.parts
            output = replace(output, parts=(f"{numerator}_i", denominator))
        baseline = mixture[name].scores
        if output.is_ratio:
            is_perfect = output.is_perfect(baseline.value)
            baseline = Scores(baseline.value.masked_fill(is_perfect, math.nan), baseline.skipped | is_perfect)
        improvements[output.name] = column._replace(output=output, scores=column.scores.minus(baseline))
    return {**estimate, **improvements}


def warn_of_perfect_mixtures(mixture: Mapping[str, Column]) -> None:
    """Say why `with_improvements` skips some items. On a GPU this waits for the device."""
    for name, column in mixture.items():
        if not (column.output.is_ratio and can_read(column.scores.value)):
            continue
        items = column.output.is_perfect(column.scores.value).flatten().nonzero().flatten().tolist()
        if items:
            template = (
                f"{name}_i is NaN for {{}}. There the mixture scores {PERFECT_DB} dB or more, as that of a single "
                "source does, which leaves nothing to improve."
            )
            warn(ItemWarning(template, items, tuple(column.scores.value.shape)))


def check_names_of_improvements(estimate: Mapping[str, Column], mixture: Mapping[str, Column]) -> None:
    """Refuse a metric whose column has the name that an improvement needs."""
    taken = estimate.keys() & {f"{name}_i" for name in _improvable(estimate, mixture)}
    if taken:
        raise InputError(
            f"The column {min(taken)!r} is an improvement over the mixture. Give your metric another name."
        )


def _improvable(estimate: Mapping[str, Column], mixture: Mapping[str, Column]) -> list[str]:
    """The columns that get an improvement: the scores that the mixture has too, and the numerators of pooled rates."""
    numerators = [column.output.parts[0] for column in estimate.values() if column.output.summary == "pooled"]
    return [
        name for name, column in estimate.items() if name in mixture and (column.output.is_score or name in numerators)
    ]


def in_order_of_clips(parts: Sequence[Mapping[str, Column]], clips: Sequence[Sequence[int]]) -> dict[str, Column]:
    """Join the columns of a batch that was scored in parts. `clips` holds each part's places on the first axis."""
    order = np.argsort(np.concatenate(clips))
    names = dict.fromkeys(name for part in parts for name in part)
    joined = {}
    for name in names:
        columns = [part[name] for part in parts if name in part]
        template = columns[-1]

        pieces = []
        for part, part_clips in zip(parts, clips, strict=True):
            if name in part:
                pieces.append(part[name].scores)
            else:  # A user's function may return other keys at another sample rate.
                pieces.append(_all_skipped(template.scores, len(part_clips)))
        index = moved(torch.from_numpy(order), template.scores.value.device)
        value = torch.cat([piece.value for piece in pieces])[index]
        skipped = torch.cat([piece.skipped for piece in pieces])[index]

        texts = None
        if template.texts is not None:
            all_texts = np.array([text for column in columns for text in column.texts or ()], object)
            texts = list(all_texts.reshape(len(order), -1)[order].flat)

        labels = sorted({column.output.label for column in columns})
        if len(labels) > 1:
            warn(f"The sample rates differ, so {name} mixes {' and '.join(labels)}. Choose one kind.")
        output = replace(template.output, label=" and ".join(labels))
        joined[name] = template._replace(output=output, scores=Scores(value, skipped), texts=texts)
    return joined


def _all_skipped(like: Scores, clips: int) -> Scores:
    value = like.value.new_full((clips, *like.value.shape[1:]), math.nan)
    return Scores(value, torch.ones_like(value, dtype=torch.bool))
