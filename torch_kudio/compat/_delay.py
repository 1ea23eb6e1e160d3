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
    """What `find_delay` returns: the offset between two signals, in plain numbers.

    Attributes:
        delay: In samples, positive when `deg` lags.
        correlation: From -1 to 1, over the samples that the signals share at that delay.
        sr: The sample rate in Hz.
        overlap: The number of shared samples.

    Example:
        >>> import numpy as np
        >>> import torch_kudio as tk
        >>> ref = tk.samples.speech()[0].numpy()
        >>> deg = np.concatenate([np.zeros(128), ref])
        >>> alignment = tk.compat.find_delay(ref, -deg, 16000)
        >>> alignment.milliseconds, alignment.inverted, alignment.confident()
        (8.0, True, True)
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
        """Whether the signals are alike enough to be the same recording.

        Args:
            minimum: The least `strength` that counts. The default is `MIN_CORRELATION`.
        """
        return self.strength >= _threshold(minimum)

    def apply(self, ref: ArrayLike, deg: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Cut two signals to what they share at this delay.

        Args:
            ref: The clean signal, as `(time, ...)`. Time is the first axis here.
            deg: The delayed signal, as `(time, ...)`.

        Returns:
            `(ref, deg)` of equal length, as views that keep their dtypes.
        """
        ref = np.asarray(ref)[max(-self.delay, 0) :]
        deg = np.asarray(deg)[max(self.delay, 0) :]
        return ref[: len(deg)], deg[: len(ref)]

    def __str__(self) -> str:
        shift = torch.tensor(self.delay)
        correlation = torch.tensor(self.correlation, dtype=torch.float64)
        rate: Any = self.sr or math.inf
        return str(alignment.Alignment(shift, correlation, torch.tensor(self.overlap), rate))


def find_delay(ref: ArrayLike, deg: ArrayLike, sr: int, *, max_seconds: float | None = None) -> Alignment:
    """Measure by how many whole samples `deg` lags `ref`, by cross-correlation.

    Args:
        ref: The clean signal, as `(time,)` floats or integer PCM. It comes first.
        deg: The signal that may be delayed, as `(time,)`. Its length may differ.
        sr: The sample rate in Hz.
        max_seconds: The largest delay to search for, in either direction. None searches all.

    Returns:
        An `Alignment`. Unrelated signals get one too, so check its `confident()`.

    Raises:
        FeatureError: A signal is empty or not mono, or an option is invalid.

    Example:
        >>> import numpy as np
        >>> import torch_kudio as tk
        >>> ref = tk.samples.speech()[0].numpy()
        >>> deg = np.concatenate([np.zeros(128), ref])
        >>> tk.compat.find_delay(ref, deg, 16000).delay
        128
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
    """Remove the delay between two signals. An opposite polarity is logged, and left as it is.

    Args:
        ref: The clean signal, as `(time,)` floats or integer PCM. It comes first.
        deg: The signal that may be delayed, as `(time,)`. Its length may differ.
        sr: The sample rate in Hz.
        max_seconds: The largest delay to search for, in either direction. None searches all.
        min_correlation: The least absolute correlation that is accepted. The default is `MIN_CORRELATION`.

    Returns:
        `(ref, deg)`, cut to the samples that they share, each as `(time,)` in its own dtype.

    Raises:
        FeatureError: The signals correlate less than that or hold NaN or inf, or `find_delay` refuses them.

    Example:
        >>> import numpy as np
        >>> import torch_kudio as tk
        >>> ref = tk.samples.speech()[0].numpy()
        >>> deg = np.concatenate([np.zeros(128), ref])
        >>> np.array_equal(*tk.compat.align(ref, deg, 16000))
        True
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
