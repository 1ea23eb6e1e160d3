"""A spectral distance of each row together with its gradient, so that each frame is transformed only once.

A task is some groups of one row's frames, and a group has one frame in each lane of a vector. Neighbouring tasks add to
the same samples, so the even tasks find their gradients first, and then the odd ones.

The gradient of the spectral convergence needs a whole row's sums. For that each thread takes whole rows, and keeps a
row's spectra meanwhile. If the rows are too long or too few, they are transformed twice, which gives the same bits.
"""

import math
from typing import Any

import torch
from torch import Tensor

from ..interface import SPECTRAL_KINDS, Distance, Spectra, Tables
from . import spectral_terms as terms
from .fft import clear
from .fft import tables as fft_tables
from .launch import Kernel, empty, helper, threads_for
from .memory import at, is_null, null
from .simd import VECTOR_BYTES, lanes, load
from .spectral_terms import COMPRESSED, LSD, MAGNITUDES, MODULI
from .stft import overlap_add, transform, transform_back, untangle
from .team import seat, share

KEPT_BYTES = 2**24  # The most that a thread keeps of spectra.
BUFFERS = 9  # Of each thread's scratch memory.

# What a launch does. The first two are the parities of the tasks that it takes.
EVEN_TASKS, ODD_TASKS, ALL_TASKS, WHOLE_ROWS, FINISH = range(5)


@helper
def _frames_in(length: int, hop: int) -> int:
    return length // hop + 1 if length else 0


@helper
def _run_task(arrays: Any, options: Any, scratch: Any, row: int, task: int, kept: Any, sums: Any, out: Any) -> None:
    """Add a task's terms to `sums`, and its gradient by `own` to `out`. Either may be null.

    The spectra go to `kept`, unless that is null. A call without `sums` finds them there.
    """
    own, other, lengths, window, filters, turns, places, slopes = arrays
    time, tasks, step, room, kind, points, hop, width, bands, with_log, side, floor, knee = options
    w, count = lanes(scratch), points + 1
    layout = (kind != LSD, points, hop, width)
    least_power = floor if kind == MAGNITUDES else 0.0

    z, span, by_bins, of_frames = scratch, at(scratch, room), at(scratch, 2 * room), at(scratch, 3 * room)
    own_bands, other_bands = at(scratch, 4 * room), at(scratch, 5 * room)
    other_bins = at(scratch, 6 * room) if kind == COMPRESSED else null(scratch)

    length = lengths[row]
    frames = _frames_in(length, hop)
    for first in range(task * step, min((task + 1) * step, frames), w):
        start = first * hop - points + (2 * points - width) // 2
        filled = min(frames - first, w)
        # The bins of `own` and the magnitudes of both signals lie together. They take two buffers.
        bins = at(scratch, 7 * room) if is_null(kept) else at(kept, first * 4 * count)
        own_levels, other_levels = at(bins, 2 * count * w), at(bins, 3 * count * w)

        if is_null(kept) or not is_null(sums):
            needs_bins = kind == COMPRESSED or not is_null(out) or not is_null(kept)
            transform(at(own, row * time), length, start, span, z, layout, window, turns)
            untangle(z, bins if needs_bins else null(bins), own_levels, points, least_power, turns, places)
            if kind != MODULI:
                transform(at(other, row * time), length, start, span, z, layout, window, turns)
                untangle(z, other_bins, other_levels, points, least_power, turns, places)
        x, y = own_levels, other_levels
        if bands:
            terms.to_bands(own_levels, own_bands, count, bands, filters)
            terms.to_bands(other_levels, other_bands, count, bands, filters)
            x, y = at(own_bands, w), at(other_bands, w)
        e, r = (y, x) if side else (x, y)

        if not is_null(sums):
            clear(of_frames, 4)
            if kind == MAGNITUDES:
                terms.magnitude_sums(e, r, bands or count, knee, with_log != 0, of_frames)
            elif kind == COMPRESSED:
                terms.compressed_sums(x, y, bins, other_bins, count, floor, knee, of_frames)
            elif kind == MODULI:
                terms.moduli_sums(x, count, of_frames)
            else:
                terms.lsd_sums(e, r, count, floor, knee, of_frames)
            for term in range(4):
                total = 0.0
                for lane in range(filled):
                    total += of_frames[term * w + lane]
                sums[4 * (row * tasks + task) + term] += total

        if not is_null(out):
            of_row, least = at(slopes, 4 * row), math.sqrt(least_power)
            if bands:
                terms.band_slopes(x, y, bands, knee, of_row, side, z)
                terms.mel_gradient(z, own_levels, bins, count, least, filters, by_bins)
            elif kind == MAGNITUDES:
                terms.magnitude_gradient(x, y, bins, count, least, knee, of_row, side, by_bins)
            elif kind == COMPRESSED:
                terms.compressed_gradient(x, y, bins, other_bins, count, floor, knee, of_row, by_bins)
            elif kind == MODULI:
                terms.moduli_gradient(x, bins, count, of_row[0], by_bins)
            else:
                terms.lsd_gradient(e, r, bins, count, floor, knee, load(of_frames, 0), of_row[0], side, by_bins)
            transform_back(by_bins, z, points, turns)
            overlap_add(z, at(out, row * time), length, start, filled, span, of_frames, layout, window, places)


@helper
def _finish_row(sums: Any, tasks: int, count: int, weights: Any, audible: bool, slopes: Any) -> float:
    """A row's distance from its tasks' sums of `count` values. The slopes are its derivatives by the four sums."""
    value = squares = energy = 0.0
    for term in range(4):
        total = 0.0
        for task in range(tasks):
            total += sums[4 * task + term]
        slopes[term] = weights[term] / count
        if weights[term]:
            value += slopes[term] * total
        if term == 0:
            squares = total
        elif term == 1:
            energy = total
    convergence = weights[4]
    if convergence and audible and squares != 0 and energy != 0:
        converged = convergence * math.sqrt(squares / energy)
        value += converged
        slopes[0] += converged / (2 * squares)
        slopes[1] -= converged / (2 * energy)
    return value


@Kernel
def _spectra(work: Any) -> None:
    # The arguments come in three groups. `_run_task` names those of the first two.
    arrays, options = work[0][2][:8], work[0][2][8:21]
    items, size, averaged, weights, audible, values, scratch, stage, kept, sums, out = work[0][2][21:]
    lengths, slopes = arrays[2], arrays[7]
    _, tasks, step, room, _, points, hop = options[:7]
    thread = seat(work)
    scratch = at(scratch, thread * BUFFERS * room)

    if stage <= ALL_TASKS:
        for index in share(work, items * tasks):
            if stage == ALL_TASKS or index % tasks % 2 == stage:
                _run_task(arrays, options, scratch, index // tasks, index % tasks, kept, sums, out)
        return

    for row in share(work, items):
        own_kept = at(kept, thread * tasks * step * 4 * (points + 1))
        if stage == WHOLE_ROWS:
            for task in range(tasks):
                _run_task(arrays, options, scratch, row, task, own_kept, sums, null(out))
        count = max(_frames_in(lengths[row], hop) * size, 1) if averaged else 1
        values[row] = _finish_row(at(sums, 4 * row * tasks), tasks, count, weights, audible[row], at(slopes, 4 * row))
        if stage == WHOLE_ROWS:
            for parity in range(2):
                for task in range(parity, tasks, 2):
                    _run_task(arrays, options, scratch, row, task, own_kept, null(sums), out)


@Kernel
def _scale(work: Any) -> None:
    gradient, grad, lengths, out, items, time = work[0][2]
    for row in share(work, items):
        source, target = at(gradient, row * time), at(out, row * time)
        factor = grad[row]
        for t in range(lengths[row]):
            target[t] = source[t] * factor
        for t in range(lengths[row], time):
            target[t] = 0


def _one_resolution(
    signals: tuple[Tensor, Tensor],
    lengths: Tensor,
    audible: Tensor,
    distance: Distance,
    spec: Spectra,
    tables: Tables,
    side: int,
    gradient: Tensor | None,
) -> Tensor:
    """The part of the distance that one of its spectra gives. Its gradient by one side is added to `gradient`."""
    own, other = signals[side], signals[1 - side]
    items, time = own.shape
    dtype, points = own.dtype, spec.n_fft // 2
    w = VECTOR_BYTES // dtype.itemsize
    step = w * max(2, -(-(2 * spec.n_fft + 2 * w) // (w * spec.hop)))  # So that only neighbours share samples.
    tasks = time // spec.hop // step + 1
    room = w * (max(spec.n_fft, spec.bands) + 2 * w + 3)
    kept_size = tasks * step * 4 * (points + 1)
    threads = threads_for(items * tasks, 4 * items * time)

    scratch = empty(threads, BUFFERS * room, dtype=dtype)
    sums = empty(items, tasks, 4, dtype=torch.float64).zero_()
    values, slopes = empty(items, dtype=torch.float64), empty(items, 4, dtype=torch.float64)
    arrays = (own, other, lengths, tables.window, tables.filters, *fft_tables(points, dtype), slopes)
    layout = (time, tasks, step, room, SPECTRAL_KINDS.index(spec.kind), points, spec.hop, spec.window, spec.bands)
    options = (*layout, distance.weights[2] != 0, side, float(spec.floor), float(spec.knee))
    for_finish = (items, spec.bands or points + 1, distance.averaged, tables.weights, audible, values)

    def launch(stage: int, *, with_sums: bool, out: Tensor | None = None, kept: Tensor | None = None) -> None:
        # A kernel takes a dtype for a null pointer to that dtype.
        outputs = (dtype if kept is None else kept, sums if with_sums else sums.dtype, dtype if out is None else out)
        _spectra(1 if stage == FINISH else threads, *arrays, *options, *for_finish, scratch, stage, *outputs)

    if gradient is None:
        launch(ALL_TASKS, with_sums=True)
        launch(FINISH, with_sums=True)
    elif not distance.convergence:
        launch(FINISH, with_sums=True)  # This is for the slopes, which do not depend on the sums here.
        launch(EVEN_TASKS, with_sums=True, out=gradient)
        launch(ODD_TASKS, with_sums=True, out=gradient)
        launch(FINISH, with_sums=True)
    elif items >= threads and kept_size * dtype.itemsize <= KEPT_BYTES:
        launch(WHOLE_ROWS, kept=empty(threads, kept_size, dtype=dtype), with_sums=True, out=gradient)
    else:
        launch(ALL_TASKS, with_sums=True)
        launch(FINISH, with_sums=True)
        launch(EVEN_TASKS, with_sums=False, out=gradient)
        launch(ODD_TASKS, with_sums=False, out=gradient)
    return values


def distances(
    e: Tensor,
    r: Tensor,
    lengths: Tensor,
    audible: Tensor,
    distance: Distance,
    all_tables: list[Tables],
    sides: list[int],
) -> tuple[Tensor, tuple[Tensor, ...]]:
    signals = (e.contiguous(), r.contiguous())
    gradients = {side: empty(*e.shape, dtype=e.dtype).zero_() for side in sides}
    total = empty(len(e), dtype=torch.float64).zero_()
    for spec, tables in zip(distance.spectra, all_tables, strict=True):
        for side in sides or [0]:  # Each side's pass finds the same values.
            values = _one_resolution(signals, lengths, audible, distance, spec, tables, side, gradients.get(side))
        total += values
    return total, tuple(gradients.values())


def distances_backward(
    grad: Tensor, needs: tuple[bool, ...], gradients: tuple[Tensor, ...], e: Tensor, r: Tensor, lengths: Tensor, *_: Any
) -> tuple[Tensor | None, ...]:
    """Each row's gradient is known already, and is only scaled."""
    items, time = e.shape
    found = iter(gradients)
    results = tuple(empty(items, time, dtype=e.dtype) if need else None for need in needs)
    for out in results:
        if out is not None:
            _scale(threads_for(items, e.numel()), next(found), grad.to(e.dtype).contiguous(), lengths, out, items, time)
    return results
