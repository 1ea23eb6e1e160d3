"""The powers of gammatone bands in windowed frames, by the filters' recursion, with the bands in a vector's lanes."""

from typing import Any

from torch import Tensor
from torch.nn.functional import pad

from ..interface import rows
from .launch import Kernel, empty, helper, threads_for
from .memory import at
from .simd import FLOAT64_LANES as LANES
from .simd import load, store, zeros_like
from .team import share

OFFSET = 1e-40  # Added to the input, it keeps the states out of the slow, denormal range when a frame falls silent.


@helper
def _energy(frame: Any, window: Any, size: int, sections: Any, stride: int) -> Any:
    """The energy of a frame's output from four sections with the same poles, which start from rest."""
    pole1, pole2 = load(sections, 0), load(sections, stride)
    zero_a, zero_b = load(sections, 2 * stride), load(sections, 3 * stride)
    zero_c, zero_d = load(sections, 4 * stride), load(sections, 5 * stride)
    # The input is x, and the sections' outputs are a, b, c and d. A digit says how many samples ago.
    x1 = 0.0
    a1 = a2 = b1 = b2 = c1 = c2 = d1 = d2 = energy = zeros_like(pole1)
    for time in range(size):
        x = frame[time] * window[time] + OFFSET
        a = zero_a * x1 + x + pole2 * a2 + pole1 * a1
        b = zero_b * a1 + a + pole2 * b2 + pole1 * b1
        c = zero_c * b1 + b + pole2 * c2 + pole1 * c1
        d = zero_d * c1 + c + pole2 * d2 + pole1 * d1
        energy += d * d
        a2, b2, c2, d2 = a1, b1, c1, d1
        x1, a1, b1, c1, d1 = x, a, b, c, d
    gain = load(sections, 6 * stride)
    return energy * gain * gain


@Kernel
def _powers(work: Any) -> None:
    signal, row_stride, window, sections, out, items, frames, size, hop, bands = work[0][2]
    for task in share(work, items * frames):
        frame = at(signal, task // frames * row_stride + task % frames * hop)
        for band in range(0, bands, LANES):
            store(out, task * bands + band, _energy(frame, window, size, at(sections, band), bands) / size)


def frame_powers(signal: Tensor, window: Tensor, sections: Tensor, hop: int, _bank: object) -> Tensor:
    signal, size, bands = rows(signal), len(window), sections.shape[-1]
    sections = pad(sections, (0, -bands % LANES))
    items, frames = len(signal), (signal.shape[-1] - size) // hop + 1
    out = empty(items, frames, sections.shape[-1], dtype=signal.dtype)
    threads = threads_for(items * frames, bands * signal.numel())
    _powers(threads, signal, signal.stride(0), window, sections, out, items, frames, size, hop, sections.shape[-1])
    return out[..., :bands].mT
