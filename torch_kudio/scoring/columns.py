"""The result of scoring a batch: a `Column` for each output of each measure."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..convention import can_read, moved
from ..errors import InputError, ItemWarning, warn
from ..measures import PERFECT_DB, Output
from ..scores import Scores
from .aligning import Shift


class Column(NamedTuple):
    """One output's scores for a batch."""

    output: Output  # Its label says which kind of score this batch got, such as wideband PESQ.
    scores: Scores
    texts: list[str] | None  # For an output of texts: one for each score. The scores' values then mean nothing.
    # The axis of the sources in the scores, which lack time: -1, or -2 if channels follow. None if there is one score
    # for all sources.
    sources_at: int | None
    skip_reason: str  # Why the metric may skip an item whose reference is not silent.
    shift: Shift | None = None  # With `align`, for a metric that compares with the reference.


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
            baseline = _skipping(baseline, output.is_perfect(baseline.value))
        mixture_shift = mixture[name].shift
        if column.shift is not None and mixture_shift is not None:
            baseline = _skipping(baseline, column.shift.unlike(mixture_shift))
        improvements[output.name] = column._replace(output=output, scores=column.scores.minus(baseline))
    return {**estimate, **improvements}


def _skipping(scores: Scores, items: Tensor) -> Scores:
    items = items & ~scores.value.isnan()  # A failure stays one.
    return Scores(scores.value.masked_fill(items, math.nan), scores.skipped | items)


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
                pieces.append(part[name])
            else:  # A user's function may return other keys at another sample rate.
                pieces.append(_all_skipped(template, len(part_clips)))
        index = moved(torch.from_numpy(order), template.scores.value.device)
        value = torch.cat([piece.scores.value for piece in pieces])[index]
        skipped = torch.cat([piece.scores.skipped for piece in pieces])[index]

        shift = None
        shifts = [piece.shift for piece in pieces if piece.shift is not None]
        if shifts:
            delay = torch.cat([of_piece.delay for of_piece in shifts])[index]
            unshifted = torch.cat([of_piece.unshifted for of_piece in shifts])[index]
            shift = Shift(delay, unshifted)

        texts = None
        if template.texts is not None:
            all_texts = np.array([text for column in columns for text in column.texts or ()], object)
            texts = list(all_texts.reshape(len(order), -1)[order].flat)

        labels = sorted({column.output.label for column in columns})
        if len(labels) > 1:
            warn(f"The sample rates differ, so {name} mixes {' and '.join(labels)}. Choose one kind.")
        output = replace(template.output, label=" and ".join(labels))
        joined[name] = template._replace(output=output, scores=Scores(value, skipped), texts=texts, shift=shift)
    return joined


def _all_skipped(like: Column, clips: int) -> Column:
    shape = (clips, *like.scores.value.shape[1:])
    value = like.scores.value.new_full(shape, math.nan)
    scores = Scores(value, torch.ones_like(value, dtype=torch.bool))
    if like.shift is None:
        return like._replace(scores=scores)
    no_shift = Shift(like.shift.delay.new_zeros(shape), like.shift.unshifted.new_zeros(shape))
    return like._replace(scores=scores, shift=no_shift)
