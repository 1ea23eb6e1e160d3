"""From the scores of items to one number, for accumulators, the callback and reports alike."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .measures import Output


def aggregate(output: Output, columns: Mapping[str, Any], *, gaps: bool = False) -> np.ndarray:
    """An output's summary over the last axis of its column, or of its parts' columns. NaN if there are no items.

    A NaN has failed and shows in the result, unless there are `gaps`, which it then marks.
    """
    mean, median, total = (np.nanmean, np.nanmedian, np.nansum) if gaps else (np.mean, np.median, np.sum)
    values = np.asarray(columns[output.name], np.float64)
    if not values.shape[-1]:
        return np.full(values.shape[:-1], math.nan)
    if output.summary == "pooled":
        numerator, denominator = (total(np.asarray(columns[part], np.float64), -1) for part in output.parts)
        return numerator / np.maximum(denominator, 1)
    summary: Any = {"mean": mean, "average": mean, "median": median}.get(output.summary, total)
    return summary(values, -1)
