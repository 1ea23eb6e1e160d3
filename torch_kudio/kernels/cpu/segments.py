"""STOI's and ESTOI's segment correlations and their gradients, with consecutive segments in the lanes of a vector.

For u = x / |x| the gradient of x is (g - u (g·u)) / |x|; every step backwards below is a case of that.
"""

from typing import Any

import torch
from numba import float32
from torch import Tensor

from ..interface import BANDS, CLIP, SEGMENT, ZERO_COLUMN, ZERO_POWER
from .fft import clear
from .launch import Kernel, empty, helper, threads_for
from .memory import at, is_null
from .signals import excerpt
from .simd import inverse_root, lanes, load, store, where_at_most, zeros_like
from .team import seat, share

SPAN = 48  # The frames under one vector of segments, rounded up.
TILE = BANDS * SPAN
ROWS = BANDS * SEGMENT * 16  # Room for all rows of a vector of segments.
ROOM = 4 * TILE + 4 * ROWS + 128 * 16


@helper
def _standardise(x: Any, step: int, count: int, zero: float, out: Any, out_step: int) -> Any:
    """Write `count` vectors less their mean and over their norm, and return the inverse of that norm."""
    mean = power = zeros_like(load(x, 0))
    for j in range(count):
        mean = mean + load(x, j * step)
    mean = mean * (1 / count)
    for j in range(count):
        centred = load(x, j * step) - mean
        power = power + centred * centred
    scale = inverse_root(power, zero)
    for j in range(count):
        store(out, j * out_step, (load(x, j * step) - mean) * scale)
    return scale


@helper
def _dot(x: Any, y: Any, step: int, count: int) -> Any:
    total = zeros_like(load(x, 0))
    for j in range(count):
        total = total + load(x, j * step) * load(y, j * step)
    return total


@helper
def _classic(
    e: Any, r: Any, r_row: Any, r_scale: Any, spare: Any, weight: Any, e_grad: Any, r_grad: Any, back: bool
) -> Any:
    """One band's correlation. With `back`, also add its gradient times `weight`."""
    w = lanes(e)
    e_unit, r_unit = inverse_root(_dot(e, e, 1, SEGMENT), ZERO_POWER), inverse_root(_dot(r, r, 1, SEGMENT), ZERO_POWER)
    cap = r_unit * CLIP
    for j in range(SEGMENT):
        x, limit = load(e, j) * e_unit, load(r, j) * cap
        store(spare, j * w, where_at_most(x, limit, x, limit))
    scale = _standardise(spare, w, SEGMENT, ZERO_POWER, spare, w)
    value = _dot(spare, r_row, w, SEGMENT)
    if back:
        e_along = r_along = zeros_like(value)
        for j in range(SEGMENT):
            x, limit = load(e, j) * e_unit, load(r, j) * cap
            g = (load(r_row, j * w) - load(spare, j * w) * value) * scale * weight
            e_along, r_along = (
                e_along + where_at_most(x, limit, g * x, 0),
                r_along + where_at_most(x, limit, 0, g * limit),
            )
        for j in range(SEGMENT):
            x, limit, capped, own = load(e, j) * e_unit, load(r, j) * cap, load(spare, j * w), load(r_row, j * w)
            g = (own - capped * value) * scale * weight
            store(e_grad, j, load(e_grad, j) + (where_at_most(x, limit, g, 0) - x * e_along) * e_unit)
            through_cap = where_at_most(x, limit, 0, g * cap) - load(r, j) * r_unit * r_along * r_unit
            store(r_grad, j, load(r_grad, j) + through_cap + (capped - own * value) * r_scale * weight)
    return value


@helper
def _extended(e_rows: Any, r_rows: Any, spare: Any, weight: Any, e_back: Any, r_back: Any, back: bool) -> Any:
    """The sum of the columns' correlations. With `back`, also write the gradient of the rows times `weight`."""
    w = lanes(e_rows)
    x, y, total = spare, at(spare, BANDS * w), zeros_like(weight)
    for j in range(SEGMENT):
        e_scale = _standardise(at(e_rows, j * w), SEGMENT * w, BANDS, ZERO_COLUMN, x, w)
        r_scale = _standardise(at(r_rows, j * w), SEGMENT * w, BANDS, ZERO_COLUMN, y, w)
        value = _dot(x, y, w, BANDS)
        total = total + value
        for band in range(BANDS if back else 0):
            u, v = load(x, band * w), load(y, band * w)
            store(e_back, (band * SEGMENT + j) * w, (v - u * value) * e_scale * weight)
            store(r_back, (band * SEGMENT + j) * w, (u - v * value) * r_scale * weight)
    return total


@helper
def _through_rows(rows: Any, back: Any, scales: Any, grad: Any) -> None:
    w = lanes(rows)
    for band in range(BANDS):
        row, g, out = at(rows, band * SEGMENT * w), at(back, band * SEGMENT * w), at(grad, band * SPAN)
        along, mean, scale = _dot(row, g, w, SEGMENT), zeros_like(load(g, 0)), load(scales, band * w)
        for j in range(SEGMENT):
            mean = mean + load(g, j * w) * (1 / SEGMENT)
        for j in range(SEGMENT):
            store(out, j, load(out, j) + (load(g, j * w) - mean - load(row, j * w) * along) * scale)


@Kernel
def _segments(work: Any) -> None:
    estimate, reference, kept, items, width, stoi, estoi, scratch, out, grad, e_out, r_out = work[0][2]
    w, back = lanes(estimate), not is_null(grad)
    e = at(scratch, seat(work) * ROOM)
    r, e_grad, r_grad, e_rows = at(e, TILE), at(e, 2 * TILE), at(e, 3 * TILE), at(e, 4 * TILE)
    r_rows, e_back, r_back, scales = at(e_rows, ROWS), at(e_rows, 2 * ROWS), at(e_rows, 3 * ROWS), at(e_rows, 4 * ROWS)
    spare = at(scales, 2 * BANDS * w)
    for item in share(work, items):
        segments, classic_sum, extended_sum = kept[item] - SEGMENT, 0.0, 0.0
        for first in range(0, segments, w):
            for lane in range(w):
                spare[lane] = 1 / segments if first + lane < segments else 0
            portion = load(spare, 0)
            classic = extended = classic_weight = extended_weight = zeros_like(portion)
            if back:
                clear(e_grad, 2 * TILE // w)
                classic_weight, extended_weight = (
                    portion * (grad[item] / BANDS),
                    portion * (grad[items + item] / SEGMENT),
                )
            for band in range(BANDS):
                place, x, y = (item * BANDS + band) * width, at(e, band * SPAN), at(r, band * SPAN)
                excerpt(at(estimate, place), width, first, x, SPAN, float32(0))
                excerpt(at(reference, place), width, first, y, SPAN, float32(0))
                r_row = at(r_rows, band * SEGMENT * w)
                r_scale = _standardise(y, 1, SEGMENT, ZERO_POWER, r_row, w)
                if stoi:
                    x_grad, y_grad = at(e_grad, band * SPAN), at(r_grad, band * SPAN)
                    classic = classic + _classic(x, y, r_row, r_scale, spare, classic_weight, x_grad, y_grad, back)
                if estoi:
                    e_row = at(e_rows, band * SEGMENT * w)
                    store(scales, band * w, _standardise(x, 1, SEGMENT, ZERO_POWER, e_row, w))
                    store(scales, (BANDS + band) * w, r_scale)
            if estoi:
                extended = _extended(e_rows, r_rows, spare, extended_weight, e_back, r_back, back)
                if back:
                    _through_rows(e_rows, e_back, scales, e_grad)
                    _through_rows(r_rows, r_back, at(scales, BANDS * w), r_grad)
            store(spare, 0, classic)
            store(spare, w, extended)
            for lane in range(min(w, segments - first)):
                classic_sum, extended_sum = classic_sum + spare[lane], extended_sum + spare[w + lane]
            for band in range(BANDS if back else 0):
                place = (item * BANDS + band) * width + first
                for j in range(min(SPAN, width - first)):
                    e_out[place + j] += e_grad[band * SPAN + j]
                    r_out[place + j] += r_grad[band * SPAN + j]
        if not back:
            count = max(segments, 1)
            out[item], out[items + item] = classic_sum / (BANDS * count), extended_sum / (SEGMENT * count)


def _launch(e: Tensor, r: Tensor, kept: Tensor, stoi: bool, estoi: bool, *outputs: Any) -> None:
    items, _, width = e.shape
    threads = threads_for(items, SEGMENT * e.numel())
    scratch = empty(threads, ROOM, dtype=e.dtype)
    _segments(threads, e.contiguous(), r.contiguous(), kept, items, width, stoi, estoi, scratch, *outputs)


def means(e: Tensor, r: Tensor, kept: Tensor, stoi: bool, estoi: bool) -> tuple:
    out = empty(2, e.shape[0], dtype=e.dtype)
    _launch(e, r, kept, stoi, estoi, out, e.dtype, e.dtype, e.dtype)
    return out, ()


def means_backward(
    grad: Tensor, needs: tuple[bool, bool], _: tuple, e: Tensor, r: Tensor, kept: Tensor, stoi: bool, estoi: bool
) -> tuple[Tensor, Tensor]:
    e_grad, r_grad = torch.zeros((2, *e.shape), dtype=e.dtype, device=e.device)
    _launch(e, r, kept, stoi, estoi, e.dtype, grad.contiguous(), e_grad, r_grad)
    return e_grad, r_grad
