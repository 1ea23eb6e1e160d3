"""The terms of a loss, as the wrappers hand them to each other and add them up."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from ..scores import Reduction, Scores


class Use(NamedTuple):
    """What a wrapper tells the losses inside it."""

    # How the terms will be reduced. With None each item needs a value of its own, as in the search for a match.
    reduction: Reduction | None = None
    source_axis: int | None = None  # Counted from the end, once a wrapper has checked it.
    by_clip: bool = False  # Whether a plain function gives one value for the channels of a clip, as in a bare sum.
    is_trial: bool = False  # Whether the values only serve to compare the ways of matching whole clips.
    # In the search by pairs, the source axis holds all the estimates, against the one reference with this index.
    reference_index: int | None = None


class Term(NamedTuple):
    """One weighted term of a loss."""

    scores: Scores
    pooled_axis: int | None = None  # The leading axis of the signals that the scores lack, counted from the end.

    def with_all_axes(self) -> Scores:
        """The scores with an axis of size 1 where they pool, so that they count for each source or channel there."""
        if self.pooled_axis is None:
            return self.scores
        return Scores(self.scores.value.unsqueeze(self.pooled_axis), self.scores.skipped.unsqueeze(self.pooled_axis))


def reduced(terms: Iterable[Term], reduction: Reduction) -> Tensor:
    """The loss that some terms add up to. Each term's mean is over the items that it can score."""
    if reduction == "none":
        return added(terms).reduce(reduction)
    first, *others = [term.scores.reduce(reduction) for term in terms]
    return sum(others, first)


def added(terms: Iterable[Term]) -> Scores:
    """Add the terms item by item. An item counts in the terms that can score it, and is skipped only if none can."""
    listed = list(terms)
    have_one_shape = all(term.pooled_axis == listed[0].pooled_axis for term in listed)
    total, *others = [term.scores if have_one_shape else term.with_all_axes() for term in listed]
    for scores in others:
        skipped = total.skipped & scores.skipped
        total = Scores(torch.where(skipped, math.nan, total.reduce("none") + scores.reduce("none")), skipped)
    return total
