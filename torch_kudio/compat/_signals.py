"""From what NumPy callers pass to what the package takes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .. import compat
from ..errors import InputError, warn


class Pair(NamedTuple):
    """Two mono float64 signals, in the package's order."""

    estimate: np.ndarray
    reference: np.ndarray

    def cut(self) -> "Pair":
        """Both signals at the length of the shorter."""
        shared = min(map(len, self))
        return Pair(self.estimate[:shared], self.reference[:shared])


def as_mono(signal: ArrayLike, name: str) -> np.ndarray:
    """A `(time,)` signal in float64. Integers of any width are PCM, and are scaled to [-1, 1)."""
    array = np.asarray(signal)
    if array.ndim != 1:
        raise InputError(
            f"{name} has shape {array.shape}, but must be mono, (time,). Pick one channel or average them."
        )
    if array.dtype.kind in "iu":
        scaled = array / 2.0 ** (8 * array.dtype.itemsize - 1)
        return scaled - 1 if array.dtype.kind == "u" else scaled
    if array.dtype.kind not in "fb":
        raise InputError(f"{name} has dtype {array.dtype}. Pass a waveform of floats or integer PCM.")
    return array.astype(np.float64, copy=False)


def as_pair(ref: ArrayLike, deg: ArrayLike, names: tuple[str, str] = ("ref", "deg")) -> Pair:
    """Both signals whole. Unequal lengths get a warning, or past `MAX_LENGTH_MISMATCH` an error."""
    ref_name, deg_name = names
    pair = Pair(reference=as_mono(ref, ref_name), estimate=as_mono(deg, deg_name))
    shorter, longer = sorted(map(len, pair))
    if shorter < longer:
        sizes = f"{ref_name} has {len(pair.reference)} samples and {deg_name} has {len(pair.estimate)}"
        if (longer - shorter) / longer > compat.MAX_LENGTH_MISMATCH:
            raise InputError(
                f"{sizes}: the difference is more than MAX_LENGTH_MISMATCH ({compat.MAX_LENGTH_MISMATCH:g}) of the "
                "longer. If they are the same clip, cut them with align() or assign a higher "
                "compat.MAX_LENGTH_MISMATCH."
            )
        warn(f"{sizes}. Every metric but PESQ scores only the first {shorter}; if one is delayed, call align() first.")
    return pair


def as_squeezed_pair(ref: ArrayLike, deg: ArrayLike) -> Pair:
    """`as_pair` for the functions that also take a single row or column."""
    return as_pair(np.squeeze(ref), np.squeeze(deg))
