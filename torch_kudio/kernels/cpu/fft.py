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
from .memory import at
from .simd import lanes, load, store, transpose, zeros_like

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
def _radix4(z: Any, total: int, size: int, turns: Any, points: int) -> None:
    """Two steps of decimation in frequency on each run of `size` among `total` points."""
    w = lanes(z)
    gap, step = size // 2 * w, 4 * points // size
    for k in range(size // 4):
        c1, s1, c2, s2 = turns[k * step], turns[k * step + 1], turns[2 * k * step], turns[2 * k * step + 1]
        c3, s3 = turns[3 * k * step], turns[3 * k * step + 1]
        for run in range(total // size):
            p = at(z, (run * size + k) * 2 * w)
            ar, ai, br, bi = load(p, 0), load(p, w), load(p, gap), load(p, gap + w)
            cr, ci, dr, di = load(p, 2 * gap), load(p, 2 * gap + w), load(p, 3 * gap), load(p, 3 * gap + w)
            ar, ai, cr, ci = ar + cr, ai + ci, ar - cr, ai - ci
            br, bi, dr, di = br + dr, bi + di, br - dr, bi - di
            store(p, 0, ar + br)
            store(p, w, ai + bi)
            ar, ai, br, bi, cr, ci = ar - br, ai - bi, cr + di, ci - dr, cr - di, ci + dr
            store(p, gap, ar * c2 - ai * s2)
            store(p, gap + w, ar * s2 + ai * c2)
            store(p, 2 * gap, br * c1 - bi * s1)
            store(p, 2 * gap + w, br * s1 + bi * c1)
            store(p, 3 * gap, cr * c3 - ci * s3)
            store(p, 3 * gap + w, cr * s3 + ci * c3)


@helper
def complex_fft(z: Any, total: int, size: int, turns: Any, points: int) -> None:
    """Transform each run of `size` among `total` points in place, leaving its bins in bit-reversed order."""
    w = lanes(z)
    while size > CACHED_POINTS:
        _radix4(z, total, size, turns, points)
        size //= 4
    for start in range(0, total, size):
        part, left = at(z, start * 2 * w), size
        while left >= 4:
            _radix4(part, size, left, turns, points)
            left //= 4
        if left == 2:
            for index in range(size // 2):
                p = at(part, index * 4 * w)
                ar, ai, br, bi = load(p, 0), load(p, w), load(p, 2 * w), load(p, 3 * w)
                store(p, 0, ar + br)
                store(p, w, ai + bi)
                store(p, 2 * w, ar - br)
                store(p, 3 * w, ai - bi)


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
