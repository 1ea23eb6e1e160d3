"""The passes of a delay search on either side of its cross-correlation."""

from typing import Any

import torch
from numba import float64
from torch import Tensor

from ..interface import rows
from .launch import Kernel, empty, threads_for
from .memory import at, get
from .moments import add_up
from .team import share


@Kernel
def _centre(work: Any) -> None:
    signal, stride, lengths, items, time, out = work[0][2]
    for row in share(work, items):
        x, target, length, total = at(signal, row * stride), at(out, row * time), lengths[row], 0.0
        for index in range(length):
            total += float64(get(x, index))
        target[0] = total / max(length, 1)
        mean = target[0]  # Rounded to the output's precision.
        for index in range(length):
            target[index] = get(x, index) - mean
        for index in range(length, time):
            target[index] = 0


@Kernel
def _strongest(work: Any) -> None:
    products, bits, stride, sign_mask, first, lowest, highest, tie, items, out = work[0][2]
    for row in share(work, items):
        # Magnitudes order like their bits, and LLVM vectorises a maximum of integers.
        x, raw, low, high = (
            at(products, row * stride - first),
            at(bits, row * stride - first),
            lowest[row],
            highest[row],
        )
        top, searched = 0, at(raw, low)
        for index in range(high - low + 1):
            top = max(top, searched[index] & sign_mask)
        peak = 0.0
        for shift in range(max(high, -low) + 1):
            if shift <= high and raw[shift] & sign_mask == top:
                peak = abs(x[shift])
            elif -shift >= low and raw[-shift] & sign_mask == top:
                peak = abs(x[-shift])
            else:
                continue
            break
        out[row], least = 0, peak * (1 - tie)
        for shift in range(max(high, -low) + 1 if peak > 0 else 0):
            if shift <= high and abs(x[shift]) >= least:
                out[row] = shift
            elif -shift >= low and abs(x[-shift]) >= least:
                out[row] = -shift
            else:
                continue
            break


@Kernel
def _overlap(work: Any) -> None:
    e, e_stride, r, r_stride, delay, overlap, items, out = work[0][2]
    for row in share(work, items):
        x, y = at(e, row * e_stride + max(delay[row], 0)), at(r, row * r_stride - min(delay[row], 0))
        add_up(x, y, overlap[row], at(out, 5 * row))


def centred(signal: Tensor, lengths: Tensor, dtype: torch.dtype) -> Tensor:
    signal, (items, time) = rows(signal), signal.shape
    out = empty(items, time, dtype=dtype)
    _centre(threads_for(items, items * time), signal, signal.stride(0), lengths, items, time, out)
    return out


def strongest_lag(products: Tensor, first: int, lowest: Tensor, highest: Tensor, tie: float) -> Tensor:
    products, items = rows(products), products.shape[0]
    bits = products.view(torch.int64 if products.dtype == torch.float64 else torch.int32)
    out, layout = empty(items, dtype=torch.int64), (products.stride(0), torch.iinfo(bits.dtype).max, first)
    _strongest(threads_for(items, products.numel()), products, bits, *layout, lowest, highest, tie, items, out)
    return out


def overlap_sums(e: Tensor, r: Tensor, delay: Tensor, overlap: Tensor) -> Tensor:
    e, r, items = rows(e), rows(r), e.shape[0]
    out = empty(items, 5, dtype=torch.float64)
    _overlap(threads_for(items, e.numel()), e, e.stride(0), r, r.stride(0), delay, overlap, items, out)
    return out
