"""Sums over the bins of two short-time spectra, and their gradient, with one frame in each lane of an FFT.

No spectrum outlives its group of frames: the backward pass transforms them again. A window is moved to the start of
its FFT, which turns the phases of both spectra alike.
"""

from typing import Any

import torch
from torch import Tensor

from ..interface import Spectra
from .elementary import exp, log, root, size
from .fft import any_fft, clear, real_bin, tables
from .launch import Kernel, empty, helper, threads_for
from .memory import at, is_null, null
from .simd import VECTOR_BYTES, lanes, load, store, transpose, where_at_most, zeros_like
from .team import seat, share

MAGNITUDES, COMPRESSED, LSD, CLAMPED_LSD = range(4)
_KINDS = {"magnitudes": MAGNITUDES, "compressed": COMPRESSED, "lsd": LSD, "clamped_lsd": CLAMPED_LSD}


@helper
def _source(index: int, length: int, kind: int) -> int:
    """The sample that stands at an index beyond a signal's ends, or -1 for a zero."""
    index = abs(index) if index < length else 2 * length - 2 - index
    return index if kind != LSD and 0 <= index < length else -1


@helper
def _transform(x: Any, length: int, start: int, span: Any, z: Any, layout: Any, window: Any, turns: Any) -> None:
    """The FFTs of the frames from sample `start` on, halved, since `real_bin` doubles them."""
    kind, points, hop, width = layout
    w = lanes(z)
    reach = (w - 1) * hop + (width + w - 1) // w * w
    frames = at(x, start)
    if start < 0 or start + reach > length:
        for t in range(reach):
            index = start + t if 0 <= start + t < length else _source(start + t, length, kind)
            span[t] = x[index] if index >= 0 else 0
        frames = span
    for first in range(0, width, w):
        transpose(at(frames, first), hop, at(z, first * w), w)
        for t in range(first, min(first + w, width)):
            store(z, t * w, load(z, t * w) * window[t] * 0.5)
    clear(at(z, width * w), 2 * points - width)
    any_fft(z, points, turns)


@helper
def _untangle(z: Any, bins: Any, levels: Any, points: int, floor: float, turns: Any, places: Any) -> None:
    """The bins in order, and their magnitudes with the power at least `floor`."""
    w = lanes(z)
    for k in range(points + 1):
        re, im = real_bin(z, k, points, turns, places)
        power = re * re + im * im
        store(levels, k * w, root(where_at_most(power, floor, floor, power)))
        if not is_null(bins):
            store(bins, 2 * k * w, re)
            store(bins, (2 * k + 1) * w, im)


@helper
def _to_bands(levels: Any, out: Any, bins: int, bands: int, filters: Any) -> Any:
    """A bin lies on the rise of one triangle and the fall of the one before. `out` has a spare band at each end."""
    w = lanes(out)
    clear(out, bands + 2)
    for k in range(bins):
        level, p = load(levels, k * w), at(out, int(filters[3 * k]) * w)
        store(p, 0, load(p, 0) + level * filters[3 * k + 2])
        store(p, w, load(p, w) + level * filters[3 * k + 1])
    return at(out, w)


@helper
def _log_ratio(e: Any, r: Any, floor: float, knee: float) -> tuple[Any, Any]:
    ratio = where_at_most(r, knee, knee, r) / (where_at_most(e, knee, knee, e) + floor)
    return log(ratio * ratio + floor), ratio


@helper
def _compression(level: Any, floor: float, exponent: float) -> tuple[Any, Any]:
    """What a bin is multiplied by, and its power."""
    power = level * level + floor
    return exp(log(power) * ((exponent - 1) / 2)), power


@helper
def _terms(
    kind: int, e: Any, r: Any, e_bins: Any, r_bins: Any, count: int, floor: float, knee: float, out: Any
) -> None:
    """The four sums of each frame."""
    w = lanes(out)
    a = b = c = d = zeros_like(load(e, 0))
    for k in range(0, count * w, w):
        x, y = load(e, k), load(r, k)
        if kind == MAGNITUDES:
            a, b, d = a + (x - y) * (x - y), b + y * y, d + size(x - y)
            c = c + size(log(where_at_most(x, knee, knee, x) / where_at_most(y, knee, knee, y)))
        elif kind == COMPRESSED:
            (p, x), (q, y) = _compression(x, floor, knee), _compression(y, floor, knee)
            re = _apart(load(e_bins, 2 * k), p, load(r_bins, 2 * k), q)
            im, gap = _apart(load(e_bins, 2 * k + w), p, load(r_bins, 2 * k + w), q), _apart(root(x), p, root(y), q)
            a, b = a + gap * gap, b + re * re + im * im
        else:
            term = _log_ratio(x, y, floor, knee)[0]
            a = a + term * term
    store(out, 0, root(a) if kind >= LSD else a)
    store(out, w, b)
    store(out, 2 * w, c)
    store(out, 3 * w, d)


@helper
def _apart(x: Any, p: Any, y: Any, q: Any) -> Any:
    """x p - y q, exactly zero for equal signals, even if a product is fused with the difference."""
    return where_at_most(size(x - y) + size(p - q), 0, 0, x * p - y * q)


@helper
def _sign(x: Any, amount: Any) -> Any:
    return where_at_most(size(x), 0, 0, where_at_most(x, 0, amount * -1, amount))


@helper
def _slopes(
    kind: int, own: Any, other: Any, count: int, floor: float, knee: float, g: Any, side: int, out: Any
) -> None:
    """The derivatives by one side's levels, into `out`. `g` holds those by the sums, or for LSD over the root."""
    w = lanes(out)
    g0, g1, g2, g3 = load(g, 0), load(g, w) * (2 * side), load(g, 2 * w), load(g, 3 * w)
    for k in range(0, count * w, w):
        x, y = load(own, k), load(other, k)
        if kind == MAGNITUDES:
            logged = where_at_most(x, knee, 0, _sign(x - where_at_most(y, knee, knee, y), g2) / x)
            store(out, k, (x - y) * g0 * 2 + x * g1 + logged + _sign(x - y, g3))
        else:
            e = y if side else x
            term, ratio = _log_ratio(e, x if side else y, floor, knee)
            slope = g0 * term * ratio * 2 / ((ratio * ratio + floor) * (where_at_most(e, knee, knee, e) + floor))
            store(out, k, where_at_most(x, knee, 0, slope if side else slope * ratio * -1))


@helper
def _compressed_slopes(
    own: Any, other: Any, bins: Any, others: Any, count: int, floor: float, knee: float, g: Any
) -> None:
    """Replace one side's bins by the derivatives by them."""
    w = lanes(bins)
    g0, g1 = load(g, 0) * 2, load(g, w) * 2
    for k in range(0, count * w, w):
        (p, x), (q, y) = _compression(load(own, k), floor, knee), _compression(load(other, k), floor, knee)
        re, im, level = load(bins, 2 * k), load(bins, 2 * k + w), root(x)
        dr, di = _apart(re, p, load(others, 2 * k), q) * g1, _apart(im, p, load(others, 2 * k + w), q) * g1
        along = (_apart(level, p, root(y), q) * g0 * level * knee + (dr * re + di * im) * (knee - 1)) / x
        store(bins, 2 * k, (dr + along * re) * p)
        store(bins, 2 * k + w, (di + along * im) * p)


@helper
def _to_samples(bins: Any, z: Any, points: int, width: int, window: Any, turns: Any, places: Any) -> None:
    """The adjoint of `_transform` and `real_bin`, from `bins` back into `bins`. Conjugated, the FFT is its inverse."""
    w = lanes(z)
    for k in range(points // 2 + 1):
        j, c, s = points - k, turns[2 * k], turns[2 * k + 1]
        ar, ai, br, bi = (
            load(bins, 2 * k * w),
            load(bins, (2 * k + 1) * w),
            load(bins, 2 * j * w),
            load(bins, (2 * j + 1) * w),
        )
        if k == 0:
            store(z, 0, (ar + br) * 2)
            store(z, w, (br - ar) * 2)
            continue
        dr, di = ar - br, ai + bi
        u, v = dr * s - di * c, dr * c + di * s
        store(z, 2 * k * w, ar + br + u)
        store(z, (2 * k + 1) * w, bi - ai - v)
        store(z, 2 * j * w, ar + br - u)
        store(z, (2 * j + 1) * w, ai - bi - v)
    any_fft(z, points, turns)
    for t in range(width):
        store(bins, t * w, load(z, (2 * places[t >> 1] + (t & 1)) * w) * window[t] * (0.5 - (t & 1)))
    clear(at(bins, width * w), w)


@helper
def _add_frames(
    frames: Any, span: Any, out: Any, length: int, start: int, count: int, layout: Any, square: Any
) -> None:
    """Overlap-add the first `count` lanes to a row's gradient."""
    kind, _, hop, width = layout
    w = lanes(span)
    reach = (count - 1) * hop + (width + w - 1) // w * w
    inside = start >= 0 and start + reach <= length
    target = at(out, start) if inside else span
    clear(span, 0 if inside else reach // w + 1)
    for first in range(0, width, w):
        transpose(at(frames, first * w), w, square, w)
        for lane in range(count):
            store(target, lane * hop + first, load(target, lane * hop + first) + load(square, lane * w))
    for t in range(0 if inside else (count - 1) * hop + width):
        index = start + t if 0 <= start + t < length else _source(start + t, length, kind)
        if index >= 0:
            out[index] += span[t]


@Kernel
def _spectra(work: Any) -> None:
    """With no `grad`, each task's sums. With it, the gradient by `own`, from the tasks of one parity."""
    own, other, lengths, window, filters, turns, places, scratch, sums, grad, out = work[0][2][:11]
    items, time, tasks, step, room, kind, points, hop, width, bands, side, parity, floor, knee = work[0][2][11:]
    w, layout, least = lanes(scratch), (kind, points, hop, width), floor if kind == MAGNITUDES else 0.0
    z = at(scratch, seat(work) * 8 * room)
    bins, others, levels, span, g = at(z, room), at(z, 2 * room), at(z, 3 * room), at(z, 4 * room), at(z, 7 * room)
    own_bins = bins if kind == COMPRESSED or not is_null(grad) else null(bins)
    for task in share(work, items * tasks):
        row, begin, length = task // tasks, task % tasks * step, lengths[task // tasks]
        if not is_null(grad) and task % tasks % 2 != parity:
            continue
        for first in range(begin, min(begin + step, length // hop + 1 if length else 0), w):
            start, count = first * hop - points + (2 * points - width) // 2, min(length // hop + 1 - first, w)
            x, y, n = levels, at(levels, (points + 1) * w), points + 1
            for second in range(2):
                _transform(at(other if second else own, row * time), length, start, span, z, layout, window, turns)
                kept = own_bins if not second else others if kind == COMPRESSED else null(bins)
                _untangle(z, kept, y if second else x, points, least, turns, places)
            if bands:
                x, y, n = (
                    _to_bands(x, at(z, 5 * room), n, bands, filters),
                    _to_bands(y, at(z, 6 * room), n, bands, filters),
                    bands,
                )
            if is_null(grad) or kind >= LSD:
                _terms(kind, y if side else x, x if side else y, bins, others, n, floor, knee, g)
            if is_null(grad):
                for term in range(4):
                    for lane in range(count):
                        sums[4 * task + term] += g[term * w + lane]
                continue

            for index in range(4 * w):
                weight = grad[4 * row + index // w]
                g[index] = weight if kind < LSD else weight / g[index] if g[index] else 0
            if kind == COMPRESSED:
                _compressed_slopes(x, y, bins, others, n, floor, knee, g)
            else:
                clear(z, bands + 2)
                _slopes(kind, x, y, n, floor, knee, g, side, at(z, w))
                for k in range(points + 1):
                    p, level = at(z, (int(filters[3 * k]) if bands else k) * w), load(levels, k * w)
                    slope = load(p, 0) * filters[3 * k + 2] + load(p, w) * filters[3 * k + 1] if bands else load(p, w)
                    slope = where_at_most(level, least**0.5, 0, slope / level)
                    store(bins, 2 * k * w, load(bins, 2 * k * w) * slope)
                    store(bins, (2 * k + 1) * w, load(bins, (2 * k + 1) * w) * slope)
            _to_samples(bins, z, points, width, window, turns, places)
            _add_frames(bins, span, at(out, row * time), length, start, count, layout, g)


def _launch(signals: tuple[Tensor, Tensor], options: tuple, grad: Tensor | None, side: int) -> Tensor:
    lengths, spec, window, filters = options
    own, other = (signal.contiguous() for signal in (signals[::-1] if side else signals))
    (items, time), dtype, w = own.shape, own.dtype, VECTOR_BYTES // own.element_size()
    # Tasks that are not neighbours must not add to the same samples.
    step = w * max(2, -(-(2 * spec.n_fft + 2 * w) // (w * spec.hop)))
    tasks, room = time // spec.hop // step + 1, w * (max(spec.n_fft, spec.bands) + 2 * w + 3)
    threads = threads_for(items * tasks, 4 * items * time)
    sums = empty(items, tasks if grad is None else 0, 4, dtype=torch.float64).zero_()
    out = empty(items, 0 if grad is None else time, dtype=dtype).zero_()
    arrays = (
        own,
        other,
        lengths,
        window,
        filters,
        *tables(spec.n_fft // 2, dtype),
        empty(threads, 8 * room, dtype=dtype),
    )
    layout = (items, time, tasks, step, room, _KINDS[spec.kind], spec.n_fft // 2, spec.hop, spec.window, spec.bands)
    for parity in range(1 if grad is None else min(tasks, 2)):
        given = torch.float64 if grad is None else grad.contiguous()
        _spectra(threads, *arrays, sums, given, out, *layout, side, parity, float(spec.floor), float(spec.knee))
    return sums.sum(1) if grad is None else out


def sums(e: Tensor, r: Tensor, lengths: Tensor, spec: Spectra, window: Tensor, filters: Tensor) -> tuple:
    return _launch((e, r), (lengths, spec, window, filters), None, 0), ()


def sums_backward(grad: Tensor, needs: tuple[bool, ...], _: tuple, e: Tensor, r: Tensor, *options: Any) -> tuple:
    return tuple(_launch((e, r), options, grad, side) if need else None for side, need in enumerate(needs))
