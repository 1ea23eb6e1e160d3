"""Cross-correlation by overlap-save, with one long FFT spread over the lanes of a vector.

A block of 2n real samples is evaluated at the n frequencies (k + 1/4) / n. That is a complex FFT of the twisted signal
(x[t] - i x[t + n]) exp(-pi i t / 2n), with nothing to untangle, and products of such spectra correlate as usual, but
for the sign of what wraps around. The FFT has four steps: each lane transforms every `lanes`-th point, the results are
turned, and square tiles are transposed for a short FFT across the lanes. The order of the bins never matters.
"""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from ..interface import Lags, rows
from .fft import clear, complex_fft, tables
from .launch import Kernel, empty, helper, threads_for
from .memory import at
from .signals import excerpt, length_of
from .simd import VECTOR_BYTES, lanes, load, store, transpose
from .team import seat, share

TASK_SAMPLES = 2**17


@helper
def _turn(out: Any, re: Any, im: Any, c: Any, s: Any) -> None:
    store(out, 0, re * c - im * s)
    store(out, lanes(out), re * s + im * c)


@helper
def _copy(source: Any, target: Any) -> None:
    store(target, 0, load(source, 0))
    store(target, lanes(source), load(source, lanes(source)))


@helper
def _transpose(source: Any, target: Any) -> None:
    w = lanes(source)
    for part in range(0, 2 * w, w):
        transpose(at(source, part), 2 * w, at(target, part), 2 * w)


@helper
def _forward(samples: Any, z: Any, points: int, turns: Any, twiddles: Any) -> None:
    """Transform a block of 2 x points x lanes samples, which is used up."""
    w = lanes(z)
    for m in range(points):
        low, high = load(samples, m * w), load(samples, (points + m) * w)
        _turn(at(z, 2 * m * w), low, high * -1, turns[2 * m], turns[2 * m + 1])
    complex_fft(z, points, points, turns, 2 * points)
    for start in range(0, 2 * points * w, 2 * w * w):
        tile, own = at(z, start), at(twiddles, start)
        for i in range(0, 2 * w * w, 2 * w):
            _turn(at(samples, i), load(tile, i), load(tile, i + w), load(own, i), load(own, i + w))
        _transpose(samples, tile)
        complex_fft(tile, w, w, turns, 2 * points)


@helper
def _inverse(spectrum: Any, z: Any, samples: Any, points: int, turns: Any, twiddles: Any, places: Any) -> None:
    """The same steps backwards, on the conjugate of a spectrum, which is used up."""
    w = lanes(z)
    for first in range(0, points, w):
        tile, own = at(spectrum, 2 * first * w), at(twiddles, 2 * first * w)
        for j in range(w):
            _copy(at(tile, 2 * j * w), at(samples, 2 * places[j * (points // w)] * w))
        complex_fft(samples, w, w, turns, 2 * points)
        for j in range(w):
            _copy(at(samples, 2 * j * w), at(tile, 2 * places[j * (points // w)] * w))
        _transpose(tile, samples)
        for j in range(w):
            i, target = 2 * j * w, at(z, 2 * places[first + j] * w)
            _turn(target, load(samples, i), load(samples, i + w), load(own, i), load(own, i + w))
    complex_fft(z, points, points, turns, 2 * points)
    for m in range(points):
        re, im = load(z, 2 * places[m] * w), load(z, (2 * places[m] + 1) * w)
        c, s = turns[2 * m] / (points * w), turns[2 * m + 1] / (points * w)
        store(samples, m * w, re * c - im * s)
        store(samples, (points + m) * w, re * s + im * c)


@Kernel
def _correlate(work: Any) -> None:
    x, x_stride, x_time, y, y_stride, y_time, lengths, items, kinds, first, lags, size, block = work[0][2][:13]
    spans, steps, turns, twiddles, places, scratch, out, y_lengths, means = work[0][2][13:]
    w = lanes(out)
    samples, points = at(scratch, seat(work) * (3 + kinds) * size), size // (2 * w)
    zx, zy, sums = at(samples, size), at(samples, 2 * size), at(samples, 3 * size)
    for task in share(work, items * spans):
        row, begin = task // spans, task % spans * steps * block
        source, x_length = at(x, row * x_stride), length_of(lengths, row, x_time)
        target, y_length = at(y, row * y_stride), length_of(y_lengths, row, y_time)
        clear(sums, kinds * 2 * points)
        for start in range(begin, min(begin + steps * block, x_length), block):
            for kind in range(-1, kinds):  # The block itself, then what it meets of y, and of x.
                mean = means[(kind == 0) * items + row]
                if kind == 0:
                    excerpt(target, y_length, start + first, samples, size, mean)
                else:
                    end = x_length if kind > 0 else min(x_length, start + block)
                    excerpt(source, end, start + first * (kind > 0), samples, size, mean)
                _forward(samples, zx if kind < 0 else zy, points, turns, twiddles)
                total = at(sums, kind * size)
                for i in range(0, size if kind >= 0 else 0, 2 * w):
                    xr, xi, yr, yi = load(zx, i), load(zx, i + w), load(zy, i), load(zy, i + w)
                    store(total, i, load(total, i) + xr * yr + xi * yi)
                    store(total, i + w, load(total, i + w) + xi * yr - xr * yi)
        for kind in range(kinds):
            _inverse(at(sums, kind * size), zx, samples, points, turns, twiddles, places)
            result = at(out, (kind * items * spans + task) * lags)
            for lag in range(lags):
                result[lag] = samples[lag]


@functools.cache
def _tables(size: int, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    width = VECTOR_BYTES // dtype.itemsize
    points = size // (2 * width)
    places = tables(points, dtype)[1]
    angle = torch.outer(places[:points].double() + 0.25, torch.arange(width, device="cpu")) * (-4 * math.pi / size)
    return tables(2 * points, dtype)[0], torch.stack([angle.cos(), angle.sin()], 1).to(dtype), places


def correlate(x: Tensor, y: Tensor, lengths: Tensor | None, lags: Lags, with_auto: bool) -> tuple:
    return _launch(x, y, lengths, lengths, empty(2, len(x), dtype=lags.dtype).zero_(), lags, with_auto), ()


def centred(x: Tensor, y: Tensor, x_lengths: Tensor, y_lengths: Tensor, means: Tensor, lags: Lags) -> Tensor:
    return _launch(x, y, x_lengths, y_lengths, means, lags, False)[0]


def _launch(
    x: Tensor, y: Tensor, lengths: Tensor | None, y_lengths: Tensor | None, means: Tensor, lags: Lags, with_auto: bool
) -> Tensor:
    x, y, (items, time), kinds = rows(x), rows(y), x.shape, 2 if with_auto else 1
    # One block will do if what wraps around meets only the zeros before y's start.
    whole = max(time + min(lags.first, 0) + lags.size - 1, time, lags.size, 512)
    whole = max(whole, max(y.shape[1], time) - lags.first)
    size = 1 << (min(whole, max(4 * lags.size, 4096)) - 1).bit_length()
    block = time if size >= whole else size - lags.size + 1
    steps = max(TASK_SAMPLES // block, 1)
    spans = -(-time // (steps * block))
    threads, out = threads_for(items * spans, 8 * x.numel()), empty(kinds, items, spans, lags.size, dtype=lags.dtype)
    _correlate(
        threads,
        *(x, x.stride(0), time, y, y.stride(0), y.shape[1], lengths, items, kinds, lags.first, lags.size, size, block),
        *(spans, steps, *_tables(size, lags.dtype), empty(threads, 3 + kinds, size, dtype=lags.dtype), out),
        *(y_lengths, means.contiguous()),
    )
    return out.sum(2) if spans > 1 else out.resize_(kinds, items, lags.size)
