"""kudio's delay search, with plain numbers in place of tensors."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from .. import compat
from ..errors import InputError
from ..functional import alignment, delay
from ._errors import FeatureError
from ._jobs import log
from ._signals import as_mono


@dataclass(frozen=True)
class Alignment:
    """The offset between two signals at the rate `sr`.

    Attributes:
        delay: In samples, positive when `deg` lags.
        correlation: In [-1, 1], over the samples shared at that delay.
        overlap: The number of those samples.
    """

    delay: int
    correlation: float
    sr: int
    overlap: int

    @property
    def seconds(self) -> float:
        """The delay in seconds, or 0 without a rate."""
        return self.delay / (self.sr or math.inf)

    @property
    def milliseconds(self) -> float:
        """The delay in milliseconds."""
        return 1000 * self.seconds

    @property
    def inverted(self) -> bool:
        """Whether the two have opposite polarity."""
        return self.correlation < 0

    @property
    def strength(self) -> float:
        """The correlation without its sign."""
        return abs(self.correlation)

    def confident(self, minimum: float | None = None) -> bool:
        """Whether `strength` reaches `minimum`, by default `MIN_CORRELATION`."""
        return self.strength >= _threshold(minimum)

    def apply(self, ref: ArrayLike, deg: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Views of what the two share at this delay. Time is the first axis, and dtypes are kept."""
        ref = np.asarray(ref)[max(-self.delay, 0) :]
        deg = np.asarray(deg)[max(self.delay, 0) :]
        return ref[: len(deg)], deg[: len(ref)]

    def __str__(self) -> str:
        shift = torch.tensor(self.delay)
        correlation = torch.tensor(self.correlation, dtype=torch.float64)
        rate: Any = self.sr or math.inf
        return str(alignment.Alignment(shift, correlation, torch.tensor(self.overlap), rate))


def find_delay(ref: ArrayLike, deg: ArrayLike, sr: int, *, max_seconds: float | None = None) -> Alignment:
    """The whole number of samples by which `deg` lags `ref`, searched up to `max_seconds` either way.

    Unrelated signals get an answer too: check its `confident()`.
    """
    try:
        reference, estimate = as_mono(np.atleast_1d(ref), "ref"), as_mono(np.atleast_1d(deg), "deg")
        if not (len(reference) and len(estimate)):
            raise InputError(f"ref has {len(reference)} samples and deg has {len(estimate)}; neither may be empty.")
        found = delay.find_delay(estimate, reference, int(sr), max_seconds=max_seconds)
    except InputError as error:
        raise FeatureError(*error.args) from None
    return Alignment(int(found.delay), float(found.correlation), int(sr), int(found.overlap))


def align(
    ref: ArrayLike,
    deg: ArrayLike,
    sr: int,
    *,
    max_seconds: float | None = None,
    min_correlation: float | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """`(ref, deg)` with the delay removed, cut to what they share. Opposite polarity is logged and left as it is.

    Raises:
        FeatureError: They correlate less than `min_correlation`, by default `MIN_CORRELATION`.
    """
    found = find_delay(ref, deg, sr, max_seconds=max_seconds)
    if math.isnan(found.correlation):
        raise FeatureError("ref or deg holds NaN or infinite samples, so no delay can be measured.")
    if not found.confident(min_correlation):
        raise FeatureError(
            f"ref and deg seem unrelated: their best match ({found}) is below {_threshold(min_correlation):g}. "
            "Check that they are the same clip, or lower min_correlation."
        )
    if found.inverted:
        log.warning("ref and deg have opposite polarity, which align() does not correct.")
    return found.apply(ref, deg)


def _threshold(minimum: float | None) -> float:
    return compat.MIN_CORRELATION if minimum is None else minimum
