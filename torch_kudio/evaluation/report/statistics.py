"""A summary with its confidence interval, and whether a paired difference is more than noise."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, stdtr, stdtrit

from ...measures import Output

RESAMPLES = 2000
_VALUES_AT_ONCE = 2**21  # The bootstrap resamples in blocks of this size, to bound its memory.


class Interval(NamedTuple):
    """A mean, median or pooled rate with the ends of its 95% interval. They are NaN if there are too few files."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan


def summarise(output: Output, columns: Mapping[str, np.ndarray]) -> Interval:
    """Summarise each source over the files, and average the sources.

    `columns` holds the values of the output and of its parts, as `(sources, files)` with NaN where there is none. The
    interval of a mean is Student's. That of anything else comes from a seeded bootstrap over the files.
    """
    values = columns[output.name]
    sources, files = values.shape
    if files == 0:
        return Interval()
    has_gaps = bool(np.isnan(values).any())

    def summary_of(chosen_files: np.ndarray) -> np.ndarray:
        chosen = {name: column[:, chosen_files] for name, column in columns.items()}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # A resample may miss all of a source's few files.
            return np.nanmean(output.aggregate(chosen, skip_nan=has_gaps), 0)

    value = float(summary_of(np.arange(files)))
    if files < 2 or output.summary == "sum":
        return Interval(value)
    if output.summary == "mean" and not has_gaps:
        half_width = float(stdtrit(files - 1, 0.975) * values.mean(0).std(ddof=1) / math.sqrt(files))
        return Interval(value, value - half_width, value + half_width)

    generator = np.random.default_rng(0)
    block = max(_VALUES_AT_ONCE // (sources * files), 1)
    resampled = []
    for done in range(0, RESAMPLES, block):
        resampled.append(summary_of(generator.integers(files, size=(min(block, RESAMPLES - done), files))))
    low, high = np.percentile(np.concatenate(resampled), [2.5, 97.5]).tolist()
    return Interval(value, low, high)


def p_value(output: Output, differences: np.ndarray) -> float:
    """The two-sided p-value of one difference for each file: by the sign test for a median, else by the t-test."""
    files = len(differences)
    if files < 2:
        return math.nan
    if output.summary == "median":
        positive = int((differences > 0).sum())
        negative = int((differences < 0).sum())
        if positive + negative == 0:
            return 1.0
        return min(1.0, 2 * float(bdtr(min(positive, negative), positive + negative, 0.5)))

    mean = float(differences.mean())
    standard_error = float(differences.std(ddof=1)) / math.sqrt(files)
    if standard_error == 0:  # All files differ by the same amount.
        return 1.0 if mean == 0 else 0.0
    return float(2 * stdtr(files - 1, -abs(mean) / standard_error))


def holm_limit(p_values: Sequence[float], level: float = 0.05) -> float:
    """The largest of these p-values that stays significant under Holm's correction, or -1 if none does."""
    limit = -1.0
    for rank, p in enumerate(sorted(p_values)):
        if p > level / (len(p_values) - rank):
            break
        limit = p
    return limit


Estimate = Interval  # Its name in a `Report` that release 0.2 has pickled.
