"""Many small FFTs at once, one in each lane of a vector.

Sample t of all lanes is vector t of a buffer, so that vectors 2m and 2m + 1 are the real and imaginary parts of point m
of a complex signal of n points. Its FFT is taken in place, and `real_bin` untangles the n + 1 bins of the real
transform from it.
"""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from .launch import helper
from .memory import at, is_null, null
from .simd import lanes, load, store, transpose, zeros_like

Point = tuple[Any, Any]  # The real and the imaginary parts, each a vector.

ROOT_HALF = math.sqrt(0.5)
ODD_RADICES = (3, 5)
CACHED_POINTS = 128  # Once the sub-transforms are this small, each is finished while it is in the first-level cache.


@functools.cache
def tables(points: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """exp(-pi i k / n) for k below 2n, and where the FFT leaves each of its n bins (bin n is bin 0)."""
    angle = torch.arange(2 * points, dtype=torch.float64, device="cpu") * (-math.pi / points)
    bins, size, places = torch.arange(points + 1, device="cpu") % points, points, torch.tensor(0, device="cpu")
    for radix in (*ODD_RADICES, 2):
        while size % radix == 0:
            size //= radix
            bins, places = bins // radix, places + bins % radix * size
    return torch.stack([angle.cos(), angle.sin()], -1).to(dtype), places + 0 * bins


@helper
def _point(p: Any, index: int) -> Point:
    return load(p, index), load(p, index + lanes(p))


@helper
def _put(p: Any, index: int, x: Point, turns: Any, turn: int) -> None:
    """Store a point times the factor at `turns[turn]`. With null `turns` the factor is 1."""
    re, im = x
    if not is_null(turns):
        re, im = re * turns[turn] - im * turns[turn + 1], re * turns[turn + 1] + im * turns[turn]
    store(p, index, re)
    store(p, index + lanes(p), im)


@helper
def _butterfly(a: Point, b: Point) -> tuple[Point, Point]:
    """a + b and a - b."""
    return (a[0] + b[0], a[1] + b[1]), (a[0] - b[0], a[1] - b[1])


@helper
def _turned_butterfly(a: Point, b: Point) -> tuple[Point, Point]:
    """a - i b and a + i b."""
    return (a[0] + b[1], a[1] - b[0]), (a[0] - b[1], a[1] + b[0])


@helper
def _eighth_turn(x: Point) -> Point:
    """x exp(-pi i / 4)."""
    return (x[0] + x[1]) * ROOT_HALF, (x[1] - x[0]) * ROOT_HALF


@helper
def _radix4(z: Any, total: int, size: int, turns: Any, points: int) -> None:
    """Two steps of decimation in frequency on each run of `size` among `total` points."""
    w = lanes(z)
    gap, step = size // 2 * w, 4 * points // size
    for k in range(size // 4):
        factors, turn = turns if k else null(turns), k * step
        for run in range(total // size):
            p = at(z, (run * size + k) * 2 * w)
            a, c = _butterfly(_point(p, 0), _point(p, 2 * gap))
            b, d = _butterfly(_point(p, gap), _point(p, 3 * gap))
            x0, x2 = _butterfly(a, b)
            x1, x3 = _turned_butterfly(c, d)
            _put(p, 0, x0, null(turns), 0)
            _put(p, gap, x2, factors, 2 * turn)
            _put(p, 2 * gap, x1, factors, turn)
            _put(p, 3 * gap, x3, factors, 3 * turn)


@helper
def _radix8(z: Any, total: int, size: int, turns: Any, points: int) -> None:
    """The same with three steps."""
    w = lanes(z)
    gap, step = size // 4 * w, 4 * points // size
    for k in range(size // 8):
        factors, turn = turns if k else null(turns), k * step
        for run in range(total // size):
            p = at(z, (run * size + k) * 2 * w)
            sum0, difference0 = _butterfly(_point(p, 0), _point(p, 4 * gap))
            sum1, difference1 = _butterfly(_point(p, gap), _point(p, 5 * gap))
            sum2, difference2 = _butterfly(_point(p, 2 * gap), _point(p, 6 * gap))
            sum3, difference3 = _butterfly(_point(p, 3 * gap), _point(p, 7 * gap))

            # The sums give the even bins.
            a, c = _butterfly(sum0, sum2)
            b, d = _butterfly(sum1, sum3)
            x0, x4 = _butterfly(a, b)
            x2, x6 = _turned_butterfly(c, d)
            _put(p, 0, x0, null(turns), 0)
            _put(p, gap, x4, factors, 4 * turn)
            _put(p, 2 * gap, x2, factors, 2 * turn)
            _put(p, 3 * gap, x6, factors, 6 * turn)

            # The differences give the odd ones.
            a, c = _turned_butterfly(difference0, difference2)
            b, d = _turned_butterfly(difference1, difference3)
            x1, x5 = _butterfly(a, _eighth_turn(b))
            x3, x7 = _turned_butterfly(c, _eighth_turn(d))
            _put(p, 4 * gap, x1, factors, turn)
            _put(p, 5 * gap, x5, factors, 5 * turn)
            _put(p, 6 * gap, x3, factors, 3 * turn)
            _put(p, 7 * gap, x7, factors, 7 * turn)


@helper
def _one_pass(z: Any, total: int, size: int, turns: Any, points: int) -> int:
    """Split each run of `size` among `total` points into shorter ones, and give their size."""
    if size == 2:
        for p in range(0, total * 2 * lanes(z), 4 * lanes(z)):
            x0, x1 = _butterfly(_point(z, p), _point(z, p + 2 * lanes(z)))
            _put(z, p, x0, null(turns), 0)
            _put(z, p + 2 * lanes(z), x1, null(turns), 0)
        return 1
    # For these sizes, radix 8 is impossible or was measured to be slower.
    if size in (4, 16, 256, 512) or size >= 2048:
        _radix4(z, total, size, turns, points)
        return size // 4
    _radix8(z, total, size, turns, points)
    return size // 8


@helper
def complex_fft(z: Any, total: int, size: int, turns: Any, points: int) -> None:
    """Transform each run of `size` among `total` points in place, leaving its bins in bit-reversed order."""
    while size > CACHED_POINTS:
        size = _one_pass(z, total, size, turns, points)
    for start in range(0, total, size):
        left = size
        while left > 1:
            left = _one_pass(at(z, start * 2 * lanes(z)), size, left, turns, points)


@helper
def _turned(p: Any, index: int, re: Any, im: Any, turns: Any, turn: int) -> None:
    store(p, index, re * turns[turn] - im * turns[turn + 1])
    store(p, index + lanes(p), re * turns[turn + 1] + im * turns[turn])


@helper
def any_fft(z: Any, points: int, turns: Any) -> None:
    """Transform so many points in place, whose number has no prime factor above 5."""
    w, size = lanes(z), points
    for radix in ODD_RADICES:
        while size % radix == 0:
            gap, step = size // radix * 2 * w, 4 * points // size
            c1, s1 = turns[4 * points // radix], turns[4 * points // radix + 1]
            c2, s2 = turns[8 * points // radix], turns[8 * points // radix + 1]
            for run in range(points // size):
                for k in range(size // radix):
                    p, last = at(z, (run * size + k) * 2 * w), (radix - 1) * gap
                    ar, ai, br, bi, cr, ci = (
                        load(p, 0),
                        load(p, w),
                        load(p, gap),
                        load(p, gap + w),
                        load(p, last),
                        load(p, last + w),
                    )
                    br, bi, cr, ci = br + cr, bi + ci, br - cr, bi - ci  # The sum and difference of a mirrored pair.
                    ur, ui, vr, vi = ar + br * c1, ai + bi * c1, cr * s1, ci * s1
                    if radix == 5:
                        dr, di, er, ei = load(p, 2 * gap), load(p, 2 * gap + w), load(p, 3 * gap), load(p, 3 * gap + w)
                        dr, di, er, ei = dr + er, di + ei, dr - er, di - ei
                        xr, xi, yr, yi = (
                            ar + br * c2 + dr * c1,
                            ai + bi * c2 + di * c1,
                            cr * s2 - er * s1,
                            ci * s2 - ei * s1,
                        )
                        _turned(p, 2 * gap, xr - yi, xi + yr, turns, 2 * k * step)
                        _turned(p, 3 * gap, xr + yi, xi - yr, turns, 3 * k * step)
                        ur, ui, vr, vi, ar, ai = (
                            ur + dr * c2,
                            ui + di * c2,
                            vr + er * s2,
                            vi + ei * s2,
                            ar + dr,
                            ai + di,
                        )
                    _turned(p, 0, ar + br, ai + bi, turns, 0)
                    _turned(p, gap, ur - vi, ui + vr, turns, k * step)
                    _turned(p, last, ur + vi, ui - vr, turns, (radix - 1) * k * step)
            size //= radix
    complex_fft(z, points, size, turns, points)


@helper
def padded_fft(frames: Any, z: Any, points: int, turns: Any) -> None:
    """Transform `lanes` frames of `points` samples and as many zeros into `z`. They lie `points + lanes` apart."""
    w = lanes(z)
    for start in range(0, points, w):
        transpose(at(frames, start), points + w, at(z, start * w), w)
    upper = at(z, points * w)
    for m in range(points // 2):  # The first step is a mere rotation, as the upper half is zero.
        re, im, c, s = load(z, 2 * m * w), load(z, (2 * m + 1) * w), turns[4 * m], turns[4 * m + 1]
        store(upper, 2 * m * w, re * c - im * s)
        store(upper, (2 * m + 1) * w, re * s + im * c)
    complex_fft(z, points, points // 2, turns, points)


@helper
def real_bin(z: Any, k: int, points: int, turns: Any, places: Any) -> tuple[Any, Any]:
    """Twice bin k of the real transform: (Z[k] + Z*[n - k]) - i exp(-pi i k / n) (Z[k] - Z*[n - k])."""
    w = lanes(z)
    a, b, c, s = at(z, places[k] * 2 * w), at(z, places[points - k] * 2 * w), turns[2 * k], turns[2 * k + 1]
    ar, ai, br, bi = load(a, 0), load(a, w), load(b, 0), load(b, w)
    dr, di = ar - br, ai + bi
    return ar + br + di * c + dr * s, ai - bi - dr * c + di * s


@helper
def clear(buffer: Any, vectors: int) -> None:
    """Zero so many vectors."""
    for index in range(vectors):
        store(buffer, index * lanes(buffer), zeros_like(load(buffer, 0)))
