"""A summary with its interval, and whether a paired difference is more than noise."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, stdtr, stdtrit

from ...aggregation import aggregate
from ...measures import Output

RESAMPLES = 2000
_AT_ONCE = 2**21  # Resampled values.


class Estimate(NamedTuple):
    """A summary with its 95% interval. NaN where there are too few files."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan


def estimate(output: Output, columns: Mapping[str, np.ndarray]) -> Estimate:
    """The mean over sources of each one's summary, of `(sources, files)` columns with NaN for gaps.

    The interval of a mean is Student's, and that of anything else comes from a seeded bootstrap over the files.
    """
    gaps, (sources, files) = bool(np.isnan(columns[output.name]).any()), columns[output.name].shape

    def summary(picks: np.ndarray) -> np.ndarray:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # A resample may miss a source's few files.
            return np.nanmean(aggregate(output, {name: x[:, picks] for name, x in columns.items()}, gaps=gaps), 0)

    if not files:
        return Estimate()
    value = float(summary(np.arange(files)))
    if files < 2 or output.summary == "sum":
        return Estimate(value)
    if output.summary == "mean" and not gaps:
        half = float(stdtrit(files - 1, 0.975) * columns[output.name].mean(0).std(ddof=1) / math.sqrt(files))
        return Estimate(value, value - half, value + half)
    generator, step = np.random.default_rng(0), max(_AT_ONCE // (sources * files), 1)
    draws = (generator.integers(files, size=(min(step, RESAMPLES - done), files)) for done in range(0, RESAMPLES, step))
    return Estimate(value, *np.percentile(np.concatenate([summary(picks) for picks in draws]), [2.5, 97.5]).tolist())


def p_value(output: Output, differences: np.ndarray) -> float:
    """Two-sided, of one difference for each file: by the sign test for a median, and else by the paired t-test."""
    files = len(differences)
    if files < 2:
        return math.nan
    if output.summary == "median":
        signs = int((differences > 0).sum()), int((differences < 0).sum())
        return min(1.0, 2 * float(bdtr(min(signs), sum(signs), 0.5))) if sum(signs) else 1.0
    mean, error = float(differences.mean()), float(differences.std(ddof=1)) / math.sqrt(files)
    return float(2 * stdtr(files - 1, -abs(mean) / error)) if error else float(mean == 0)


def holm_limit(p_values: Sequence[float], level: float = 0.05) -> float:
    """The largest of these p-values that stays significant under Holm's correction, or -1."""
    limit = -1.0
    for rank, p in enumerate(sorted(p_values)):
        if p > level / (len(p_values) - rank):
            break
        limit = p
    return limit
