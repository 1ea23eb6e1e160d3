"""Polyphase resampling. Its gradient is the same filter with up and down swapped."""

from typing import Any

from numba import float32
from torch import Tensor

from ..interface import Polyphase, rows
from ..resampler import Resampler
from .launch import Kernel, empty, threads_for
from .memory import at, put
from .products import TOGETHER, six_rows
from .signals import excerpt, length_of
from .team import seat, share

TASK_SAMPLES = 4096


@Kernel
def _polyphase(work: Any) -> None:
    x, x_stride, x_time, x_lengths, y, y_time, y_lengths, gain, items, tasks, periods = work[0][2][:11]
    weights, up, down, reach, inputs, outputs, groups, window, scratch, span, room = work[0][2][11:]
    staged = at(scratch, seat(work) * room)
    results, lead = at(staged, span), reach // up
    for task in share(work, items * tasks):
        row, first = task // tasks, task % tasks * periods
        x_length, size = length_of(x_lengths, row, x_time), min(y_time - first * outputs, periods * outputs)
        count = min(max(length_of(y_lengths, row, y_time) - first * outputs, 0), size)
        if first * inputs - lead >= x_length:
            count = 0
        if count > 0:
            excerpt(at(x, row * x_stride), x_length, first * inputs - lead, staged, span, float32(0))
        for group in range(groups - 1, -1, -1):
            start, own = lead - (reach - group * 16 * down) // up, at(weights, group * window * 16)
            for period in range(0, (count + outputs - 1) // outputs, TOGETHER):
                source, target = at(staged, period * inputs + start), at(results, period * outputs + group * 16)
                six_rows(source, inputs, own, window, target, outputs)
        target, scale = at(y, row * y_time + first * outputs), gain[row]
        for index in range(count):
            put(target, index, results[index] * scale)
        for index in range(count, size):
            target[index] = 0


def _apply(
    x: Tensor,
    x_lengths: Tensor | None,
    y: Tensor,
    y_lengths: Tensor | None,
    gain: Tensor,
    plan: Polyphase,
    table: Tensor,
) -> Tensor:
    x, (items, time), inputs, outputs = rows(x), y.shape, plan.inputs, plan.outputs
    periods = TOGETHER * max(TASK_SAMPLES // (TOGETHER * max(inputs, outputs)), 1)
    span = (periods - 1) * inputs + plan.start(plan.groups - 1) - plan.start(0) + plan.window
    tasks, room = -(-time // (periods * outputs)), span + periods * outputs + 16
    threads = threads_for(items * tasks, 8 * y.numel())
    _polyphase(
        threads,
        *(x, x.stride(0), x.shape[1], x_lengths, y, time, y_lengths, gain, items, tasks, periods, table),
        *(plan.up, plan.down, plan.reach, inputs, outputs, plan.groups, plan.window),
        *(empty(threads, room, dtype=table.dtype), span, room),
    )
    return y


_resampler = Resampler(_apply)
resample, resample_backward = _resampler.forward, _resampler.backward
