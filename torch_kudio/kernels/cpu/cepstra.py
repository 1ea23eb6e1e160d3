"""Mel-cepstra by Newton's method with one frame in each lane, and dynamic time warping a row at a time."""

import math
from typing import Any

import torch
from torch import Tensor

from ..interface import NEWTON_STEPS, NEWTON_TOLERANCE
from .elementary import exp, log, size
from .launch import Kernel, empty, helper, threads_for
from .memory import at
from .simd import inverse_root, lanes, load, store, where_at_most, zeros_like
from .team import seat, share


@helper
def _product(matrix: Any, row_step: int, column_step: int, rows: int, columns: int, x: Any, out: Any) -> None:
    """A matrix of scalars times a column of vectors, eight rows at once. `out` has room for seven more."""
    w = lanes(x)
    for row in range(0, rows, 8):
        a = b = c = d = e = f = g = h = zeros_like(load(x, 0))
        for column in range(columns):
            v, m = load(x, column * w), at(matrix, row * row_step + column * column_step)
            a, b, c, d = a + v * m[0], b + v * m[row_step], c + v * m[2 * row_step], d + v * m[3 * row_step]
            e, f = e + v * m[4 * row_step], f + v * m[5 * row_step]
            g, h = g + v * m[6 * row_step], h + v * m[7 * row_step]
        for index, total in enumerate((a, b, c, d, e, f, g, h)):
            store(out, (row + index) * w, total)


@helper
def _solve(r: Any, x: Any, lower: Any, n: int) -> None:
    """Solve (r[i + j] + r[|i - j|]) in place by Cholesky's method. The factor's diagonal is kept inverted."""
    w = lanes(x)
    for i in range(n):
        row, rest = at(lower, i * n * w), load(x, i * w)
        for j in range(i + 1):
            total, other = load(r, (i + j) * w) + load(r, (i - j) * w), at(lower, j * n * w)
            for k in range(0, j * w, w):
                total = total - load(row, k) * load(other, k)
            store(row, j * w, total * load(other, j * w) if j < i else inverse_root(total, 0))
            rest = rest - load(row, j * w) * load(x, j * w) if j < i else rest * load(row, j * w)
        store(x, i * w, rest)
    for i in range(n - 1, -1, -1):
        store(x, i * w, load(x, i * w) * load(lower, (i * n + i) * w))
        for j in range(i):
            store(x, j * w, load(x, j * w) - load(lower, (i * n + j) * w) * load(x, i * w))


@Kernel
def _fit(work: Any) -> None:
    power, tables, means, frames, bins, n, room, scratch, out = work[0][2]
    w, width = lanes(out), 2 * n + 1
    own = at(scratch, seat(work) * 6 * room)
    terms, c, r, step, lower = at(own, room), at(own, 2 * room), at(own, 3 * room), at(own, 4 * room), at(own, 5 * room)
    for task in share(work, (frames + w - 1) // w):
        for lane in range(w):
            for k in range(bins):
                own[k * w + lane] = power[min(task * w + lane, frames - 1) * bins + k]
        for k in range(bins):
            store(terms, k * w, log(load(own, k * w)) * tables[k * width + 2 * n])
        _product(tables, 1, width, n, bins, terms, c)
        store(c, 0, load(c, 0) * 0.5)
        active = zeros_like(load(c, 0)) + 1
        for _ in range(NEWTON_STEPS):
            _product(tables, width, 1, bins, n, c, terms)
            for k in range(bins):
                store(terms, k * w, load(own, k * w) * exp(load(terms, k * w) * -2) * tables[k * width + 2 * n - 1])
            _product(tables, 1, width, 2 * n - 1, bins, terms, r)
            for m in range(n):
                store(step, m * w, load(r, m * w) - means[m])
            _solve(r, step, lower, n)
            again = zeros_like(active)
            for m in range(0, n * w, w):  # A lane that is done stays as it is, whatever its neighbours need.
                store(c, m, load(c, m) + load(step, m) * active)
                again = where_at_most(size(load(step, m)), NEWTON_TOLERANCE, again, active)
            active, left = again, 0.0
            store(step, 0, active)
            for lane in range(w):
                left += step[lane]
            if not left:
                break
        for lane in range(min(w, frames - task * w)):
            for m in range(n):
                out[(task * w + lane) * n + m] = c[m * w + lane]


@Kernel
def _warp(work: Any) -> None:
    a, b, a_counts, b_counts, items, a_frames, frames, n, scratch, out = work[0][2]
    near = at(scratch, seat(work) * 3 * frames)
    totals, steps = at(near, frames), at(near, 2 * frames)
    for item in share(work, items):
        count = b_counts[item]
        for i in range(a_counts[item]):
            for j in range(count):
                near[j] = 0
            for m in range(n):
                x, y = a[(item * a_frames + i) * n + m], at(b, (item * n + m) * frames)
                for j in range(count):
                    near[j] += (x - y[j]) * (x - y[j])
            corner, corner_steps, left, left_steps = math.inf if i else 0.0, 0.0, math.inf, 0.0
            for j in range(count):
                best, length = corner, corner_steps
                corner, corner_steps = (totals[j], steps[j]) if i else (math.inf, 0.0)
                best, length = (corner, corner_steps) if corner < best else (best, length)
                best, length = (left, left_steps) if left < best else (best, length)
                totals[j], steps[j] = left, left_steps = best + math.sqrt(near[j]), length + 1
        out[item] = totals[count - 1] / steps[count - 1] if count else 0


def fit(power: Tensor, tables: Tensor, order: int) -> Tensor:
    (frames, bins), n = power.shape, order + 1
    threads, room = threads_for(frames // 8, 64 * power.numel()), 8 * (max(bins, n * n) + 8)
    out, means = empty(frames, n, dtype=torch.float64), (tables[:, :n] * tables[:, -2:-1]).sum(0)
    spare = torch.nn.functional.pad(tables, (0, 0, 0, 8))  # Products read up to seven rows too many.
    _fit(
        threads, power.contiguous(), spare, means, frames, bins, n, room, empty(threads, 6 * room, dtype=out.dtype), out
    )
    return out


def warp(a: Tensor, b: Tensor, a_counts: Tensor, b_counts: Tensor) -> Tensor:
    (items, a_frames, n), frames = a.shape, b.shape[1]
    threads, out = threads_for(items, a.numel() * frames), empty(items, dtype=torch.float64)
    scratch = empty(threads, 3 * frames, dtype=torch.float64)
    counts = (a_counts.contiguous(), b_counts.contiguous())
    _warp(threads, a.contiguous(), b.mT.contiguous(), *counts, items, a_frames, frames, n, scratch, out)
    return out
