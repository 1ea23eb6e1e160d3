"""Reading the rows of a padded batch."""

from typing import Any

from .launch import helper
from .memory import at, get, is_null


@helper
def length_of(lengths: Any, row: int, time: int) -> int:
    """The length of a row in samples, without its padding."""
    return time if is_null(lengths) else min(max(lengths[row], 0), time)


@helper
def inner_part(start: int, size: int, length: int) -> tuple[int, int]:
    """Of `size` places from `start` on, the first that lies in the row, and the one after the last."""
    low = min(max(-start, 0), size)
    return low, max(min(length - start, size), low)


@helper
def excerpt(signal: Any, length: int, start: int, out: Any, size: int, mean: float) -> None:
    """Copy `size` samples from `start` on, less `mean`, of a signal that is zero outside [0, length)."""
    low, high = inner_part(start, size, length)
    for index in range(low):
        out[index] = 0
    source, target = at(signal, start + low), at(out, low)
    for index in range(high - low):
        target[index] = get(source, index) - mean
    for index in range(high, size):
        out[index] = 0
