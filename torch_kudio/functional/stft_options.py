"""Checking the options that describe an STFT, and the weights of a spectral distance."""

import math
import numbers
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from torch import Tensor

from ..convention import positive_int
from ..errors import InputError
from ..kernels.interface import Spectra
from ..primitives.stft import WINDOW_NAMES

Window: TypeAlias = str | Tensor | np.ndarray | Sequence[float]
Windows: TypeAlias = Window | Sequence[Window]  # One for all resolutions, or one for each.
Sizes: TypeAlias = int | Sequence[int] | None  # The same, where None is the default.

MAX_FFT = 2**17


def one_stft(kind: Any, n_fft: int, hop: int, win_length: int | None, window: Window, normalized: bool) -> Spectra:
    """An STFT as `torch.stft` takes it."""
    n_fft = positive_int(n_fft, "n_fft", MAX_FFT)
    hop = positive_int(hop, "The hop")
    win_length = window_length(win_length, window, n_fft)
    if not (hop <= win_length <= n_fft and win_length >= 4):
        raise InputError(
            f"An FFT of {n_fft} with a hop of {hop} and a window of {win_length} cannot be: the window must have at "
            "least 4 samples, and be no shorter than the hop and no longer than the FFT."
        )
    if normalized not in (True, False):
        raise InputError(f"normalized must be True or False, as in torch.stft, not {normalized!r}.")
    return Spectra(kind, n_fft, hop, win_length, 0.0, taper=_as_taper(window, win_length), normalized=bool(normalized))


def several_stfts(kind: Any, resolutions: Sequence[Sequence[int]], window: Windows, normalized: bool) -> list[Spectra]:
    """An STFT for each `(n_fft, hop, win_length)`."""
    triples = [listed(entry, "Each of the resolutions", count=3) for entry in listed(resolutions, "resolutions")]
    stfts = []
    for (n_fft, hop, win_length), own_window in zip(triples, window_of_each(window, len(triples)), strict=True):
        stfts.append(one_stft(kind, n_fft, hop, win_length, own_window, normalized))
    return stfts


def with_floor(spec: Spectra, floor: float, knee: float = 0.0) -> Spectra:
    """The same STFT with these two fields. torch.compile cannot trace `_replace` on every release."""
    return Spectra(
        spec.kind, spec.n_fft, spec.hop, spec.window, floor, knee, taper=spec.taper, normalized=spec.normalized
    )


def window_length(win_length: int | None, window: Window, n_fft: int) -> int:
    """`win_length`, checked. By default a named window is as long as the FFT, and a tensor has its own length."""
    if win_length is not None:
        return positive_int(win_length, "win_length")
    return n_fft if isinstance(window, str) else len(_values_of(window))


def window_of_each(window: Windows, count: int) -> list[Any]:
    """The window of each of `count` resolutions."""
    is_list_of_windows = isinstance(window, (list, tuple)) and not any(_is_number(entry) for entry in window)
    return listed(window, "window", count) if is_list_of_windows else [window] * count


def size_of_each(sizes: Sizes, name: str, count: int) -> list[Any]:
    """An option for each of `count` resolutions."""
    return [sizes] * count if sizes is None or _is_number(sizes) else listed(sizes, name, count)


def listed(values: Any, name: str, count: int | None = None) -> list:
    """An option that is a list, checked. `count` is the number of entries that it must have."""
    values = values.tolist() if isinstance(values, (Tensor, np.ndarray)) else values
    if not isinstance(values, Sequence) or isinstance(values, str) or not values or count not in (None, len(values)):
        raise InputError(f"{name} must be a list of {count or 'one or more'} entries, not {values!r}.")
    return list(values)


def number_within(value: Any, name: str, least: float, most: float) -> float:
    """An option that is a number in a range."""
    if not (_is_number(value) and least <= value <= most):
        raise InputError(f"{name} must be a number from {least:g} to {most:g}, not {value!r}.")
    return float(value)


def term_weights(given: dict[str, float]) -> list[float]:
    """The weights of a distance's terms, checked. They are given by the names of their options."""
    for name, weight in given.items():
        if not (_is_number(weight) and 0 <= weight < math.inf):
            raise InputError(f"{name} must be a number that is not negative, not {weight!r}.")
    if not any(weight > 0 for weight in given.values()):
        raise InputError(f"With {' and '.join(given)} at 0 there is nothing to measure.")
    return [float(weight) for weight in given.values()]


def _is_number(value: Any) -> bool:
    return isinstance(value, (int, float, numbers.Real)) and not isinstance(value, bool)


def _as_taper(window: Window, length: int) -> str:
    """A window as `Spectra` holds it."""
    if isinstance(window, str):
        if window not in WINDOW_NAMES:
            raise InputError(f"window must be one of {', '.join(WINDOW_NAMES)}, or a tensor, not {window!r}.")
        return window
    values = _values_of(window)
    if len(values) != length:
        raise InputError(
            f"The window has {len(values)} values, but its length is set to {length}. For several resolutions, pass a "
            "list with a window for each."
        )
    return " ".join([repr(float(value)) for value in values])


def _values_of(window: Any) -> list[float]:
    if isinstance(window, Tensor) and window.requires_grad:
        raise InputError("The window requires a gradient, but it is read once and cannot be trained. Detach it.")
    values = window.tolist() if isinstance(window, (Tensor, np.ndarray)) else window
    if not isinstance(values, (list, tuple)) or not all(_is_number(value) for value in values):
        given = f"{type(window).__name__} of shape {tuple(window.shape)}" if hasattr(window, "shape") else repr(window)
        raise InputError(
            f"window must be one of {', '.join(WINDOW_NAMES)}, or a real tensor with one axis, such as "
            f"torch.blackman_window(512), not {given}."
        )
    if not any(values) or not all(math.isfinite(value) for value in values):
        raise InputError("The window's values must be finite, and not all zero.")
    return list(values)
