"""A 3 x 3 convolution and ReLU by Winograd's F(4 x 4, 3 x 3) (Lavin and Gray 2016), with channels in the lanes.

A tile of 6 x 6 inputs gives 4 x 4 outputs from 36 matrix products over the channels, where the direct way takes 144.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from .launch import Kernel, empty, helper, threads_for
from .memory import at
from .products import TOGETHER, six_rows
from .simd import load, store, where_at_most, zeros_like
from .team import seat, share

_G = ((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 24))  # Over 24.


@helper
def _into(x: Any, step: int, y: Any, gap: int) -> None:
    a, b, c, d, e, f = (
        load(x, 0),
        load(x, step),
        load(x, 2 * step),
        load(x, 3 * step),
        load(x, 4 * step),
        load(x, 5 * step),
    )
    p, q, u, v = e - c * 4, d - b * 4, e - c, (d - b) * 2
    for index, value in enumerate((a * 4 - c * 5 + e, p + q, p - q, u + v, u - v, b * 4 - d * 5 + f)):
        store(y, index * gap, value)


@helper
def _out_of(x: Any, step: int, y: Any, gap: int) -> None:
    b, c, d, e = load(x, step), load(x, 2 * step), load(x, 3 * step), load(x, 4 * step)
    p, q, u, v = b + c, b - c, d + e, d - e
    for index, value in enumerate((load(x, 0) + p + u, q + v * 2, p + u * 4, q + v * 8 + load(x, 5 * step))):
        store(y, index * gap, value)


@Kernel
def _convolve(work: Any) -> None:
    x, weights, bias, out, scratch, room, items, height, width, inputs, outputs, padding, tiles = work[0][2]
    tile, rows = at(scratch, seat(work) * room), height + 2 * padding - 2
    # Strides that are no power of two keep the 36 planes in different sets of the cache.
    spare, planes, plane, result = at(tile, 576), at(tile, 1152), tiles * inputs + 16, tiles * outputs + 16
    results, zero = at(planes, 36 * plane), zeros_like(load(bias, 0))
    for task in share(work, items * ((rows + 3) // 4)):
        item, top = task % items, task // items * 4
        for place in range(tiles):
            row, column = top - padding, 4 * place - 1
            for channel in range(0, inputs, 16):
                source, across, down = (
                    at(x, ((item * height + row) * width + column) * inputs + channel),
                    inputs,
                    width * inputs,
                )
                if row < 0 or row + 6 > height or column < 0 or column + 6 > width:
                    for k in range(36):
                        inside = 0 <= row + k // 6 < height and 0 <= column + k % 6 < width
                        store(tile, 16 * k, load(source, k // 6 * down + k % 6 * across) if inside else zero)
                    source, across, down = tile, 16, 96
                for k in range(6):
                    _into(at(source, k * across), down, at(spare, 16 * k), 96)
                for k in range(6):
                    _into(at(spare, 96 * k), 16, at(planes, 6 * k * plane + place * inputs + channel), plane)
        for k in range(36):
            for channel in range(0, outputs, 16):
                for place in range(0, tiles, TOGETHER):
                    own, target = (
                        at(weights, (k * outputs + channel) * inputs),
                        at(results, k * result + place * outputs + channel),
                    )
                    six_rows(at(planes, k * plane + place * inputs), inputs, own, inputs, target, outputs)
        for place in range((width + 3) // 4):
            for channel in range(0, outputs, 16):
                for k in range(6):
                    _out_of(at(results, k * result + place * outputs + channel), 6 * result, at(spare, 16 * k), 96)
                for row in range(top, min(top + 4, rows)):
                    _out_of(at(spare, 96 * (row - top)), 16, tile, 16)
                    for k in range(min(4, width - 4 * place)):
                        value = load(tile, 16 * k) + load(bias, channel)
                        index = ((item * rows + row) * width + 4 * place + k) * outputs + channel
                        store(out, index, where_at_most(value, 0, 0, value))


@functools.lru_cache(maxsize=32)
def _transformed(weight: Tensor) -> Tensor:
    """Of weights that never change, as `(36, outputs / 16, inputs, 16)`."""
    g = torch.tensor(_G, dtype=torch.float64, device="cpu") / 24
    return (g @ weight.double() @ g.T).flatten(2).unflatten(0, (-1, 16)).permute(3, 0, 2, 1).float().contiguous()


def rectified(x: Tensor, weight: Tensor, bias: Tensor, padding: int) -> Tensor:
    (items, inputs, height, width), outputs = x.shape, len(weight)
    tiles, out = (
        -(-width // (4 * TOGETHER)) * TOGETHER,
        empty(items, height + 2 * padding - 2, width, outputs, dtype=x.dtype),
    )
    threads, room = threads_for(items * height // 4, 16 * x.numel()), 1152 + 36 * (tiles * (inputs + outputs) + 32)
    arrays = (x.permute(0, 2, 3, 1).contiguous(), _transformed(weight), bias, out, empty(threads, room, dtype=x.dtype))
    _convolve(threads, *arrays, room, items, height, width, inputs, outputs, padding, tiles)
    return out.permute(0, 3, 1, 2)
