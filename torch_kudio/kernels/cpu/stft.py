"""A group of frames to its bins and back, with one frame in each lane of an FFT.

A window is moved to the start of its FFT, which turns the phases of all spectra alike. `layout` is the tuple
`(reflect, points, hop, width)`: whether a row's ends are reflected, half the FFT size, the hop and the window's length.
"""

from typing import Any

from .elementary import root
from .fft import any_fft, clear
from .launch import helper
from .memory import at, is_null
from .signals import inner_part
from .simd import lanes, load, store, transpose, where_at_most


@helper
def _source(index: int, length: int, reflect: bool) -> int:
    """The sample that stands at an index, or -1 for a zero."""
    if 0 <= index < length:
        return index
    mirrored = -index if index < 0 else 2 * length - 2 - index
    return mirrored if reflect and 0 <= mirrored < length else -1


@helper
def transform(x: Any, length: int, start: int, span: Any, z: Any, layout: Any, window: Any, turns: Any) -> None:
    """The FFTs of the frames from sample `start` on, into `z`. They are halved, since `untangle` doubles them."""
    reflect, points, hop, width = layout
    w = lanes(z)
    reach = (w - 1) * hop + (width + w - 1) // w * w
    frames = at(x, start)
    if start < 0 or start + reach > length:  # The frames reach past an end, so they are cut from a copy.
        low, high = inner_part(start, reach, length)
        source, target = at(frames, low), at(span, low)
        for t in range(high - low):
            target[t] = source[t]
        for first, end in ((0, low), (high, reach)):
            for t in range(first, end):
                index = _source(start + t, length, reflect)
                span[t] = x[index] if index >= 0 else 0
        frames = span
    for first in range(0, width, w):
        transpose(at(frames, first), hop, at(z, first * w), w)
        for t in range(first, min(first + w, width)):
            store(z, t * w, load(z, t * w) * window[t] * 0.5)
    clear(at(z, width * w), 2 * points - width)
    any_fft(z, points, turns)


@helper
def _put_bin(bins: Any, levels: Any, k: int, re: Any, im: Any, floor: float) -> None:
    w = lanes(levels)
    power = re * re + im * im
    store(levels, k * w, root(where_at_most(power, floor, floor, power)))
    if not is_null(bins):
        store(bins, 2 * k * w, re)
        store(bins, (2 * k + 1) * w, im)


@helper
def untangle(z: Any, bins: Any, levels: Any, points: int, floor: float, turns: Any, places: Any) -> None:
    """The bins of the real transform in order, unless `bins` is null, and their magnitudes in `levels`.

    The power is at least `floor` there. This is `real_bin`, for bin k and its mirror image at once.
    """
    w = lanes(z)
    for k in range(points // 2 + 1):
        a, b = at(z, places[k] * 2 * w), at(z, places[points - k] * 2 * w)
        ar, ai, br, bi = load(a, 0), load(a, w), load(b, 0), load(b, w)
        c, s = turns[2 * k], turns[2 * k + 1]
        even_re, even_im = ar + br, ai - bi
        odd_re = (ai + bi) * c + (ar - br) * s
        odd_im = (ai + bi) * s - (ar - br) * c
        _put_bin(bins, levels, k, even_re + odd_re, odd_im + even_im, floor)
        _put_bin(bins, levels, points - k, even_re - odd_re, odd_im - even_im, floor)


@helper
def transform_back(bins: Any, z: Any, points: int, turns: Any) -> None:
    """The adjoint of `untangle` and the FFT, from `bins` into `z`. Conjugated, the FFT is its own inverse."""
    w = lanes(z)
    first, last = load(bins, 0), load(bins, 2 * points * w)
    store(z, 0, (first + last) * 2)
    store(z, w, (last - first) * 2)
    for k in range(1, points // 2 + 1):
        j = points - k
        c, s = turns[2 * k], turns[2 * k + 1]
        ar, ai = load(bins, 2 * k * w), load(bins, (2 * k + 1) * w)
        br, bi = load(bins, 2 * j * w), load(bins, (2 * j + 1) * w)
        u = (ar - br) * s - (ai + bi) * c
        v = (ar - br) * c + (ai + bi) * s
        store(z, 2 * k * w, ar + br + u)
        store(z, (2 * k + 1) * w, bi - ai - v)
        store(z, 2 * j * w, ar + br - u)
        store(z, (2 * j + 1) * w, ai - bi - v)
    any_fft(z, points, turns)


@helper
def overlap_add(
    z: Any, out: Any, length: int, start: int, count: int, span: Any, square: Any, layout: Any, window: Any, places: Any
) -> None:
    """Window the first `count` frames that `transform_back` has left in `z`, and add them to a row's gradient."""
    reflect, _, hop, width = layout
    w = lanes(z)
    reach = (count - 1) * hop + (width + w - 1) // w * w
    inside = start >= 0 and start + reach <= length
    target = at(out, start) if inside else span
    if not inside:
        clear(span, reach // w + 1)
    for first in range(0, width, w):
        filled = min(width - first, w)
        for t in range(first, first + filled):
            halved = window[t] * (-0.5 if t & 1 else 0.5)  # The odd samples are the conjugate's imaginary parts.
            store(square, (t - first) * w, load(z, (2 * places[t >> 1] + (t & 1)) * w) * halved)
        clear(at(square, filled * w), w - filled)
        transpose(square, w, square, w)
        for lane in range(count):
            store(target, lane * hop + first, load(target, lane * hop + first) + load(square, lane * w))
    if inside:
        return
    reach = (count - 1) * hop + width
    low, high = inner_part(start, reach, length)
    source, target = at(span, low), at(out, start + low)
    for t in range(high - low):
        target[t] += source[t]
    for first, end in ((0, low), (high, reach)):
        for t in range(first, end):
            index = _source(start + t, length, reflect)
            if index >= 0:
                out[index] += span[t]
