"""SRMR's gammatone and modulation filters by their recursions in float64, with the bands in the lanes of a vector.

`primitives/analytic.py` explains the imaginary part: the band's filter on the clip's Hilbert transform, less the
Hilbert kernel convolved with the band's tail. That tail is what the filter gives from its state at the clip's end. So
the convolution is what it gives if that state, times the kernel, is added to its own at every step.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from .elementary import root
from .fft import clear
from .gammatone import OFFSET
from .launch import Kernel, empty, helper, threads_for
from .memory import at
from .simd import FLOAT64_LANES as LANES
from .simd import load, store, zeros_like
from .team import seat, share

_SECTIONS, _FILTERS = 4, 8
_BLOCK = 128  # So many samples go through one filter after another.
_GAMMATONE_STATE = 2 * _SECTIONS * LANES
_MODULATION_STATE = 2 * _FILTERS * LANES
_ROOM = 2 * _BLOCK * LANES + 4 * _GAMMATONE_STATE + _MODULATION_STATE  # Each thread's scratch memory.


@helper
def _gammatone(
    samples: Any, size: int, out: Any, state: Any, sections: Any, stride: int, tail: Any, kernel: Any
) -> None:
    """Filter a block of samples, without the gain, and take the state `tail` times `kernel` away at every step."""
    pole1, pole2 = load(sections, 0), load(sections, stride)
    for time in range(size):
        store(out, time * LANES, zeros_like(pole1) + (samples[time] + OFFSET))
    for section in range(_SECTIONS):
        zero, place = load(sections, (2 + section) * stride), 2 * section * LANES
        # In the transposed direct form, the state is what is carried to the next sample and to the one after it.
        carry1, carry2 = load(state, place), load(state, place + LANES)
        tail1, tail2 = load(tail, place), load(tail, place + LANES)
        for time in range(size):
            x = load(out, time * LANES)
            y = x - tail1 * kernel[time] + carry1
            carry1 = zero * x - tail2 * kernel[time] + carry2 + pole1 * y
            carry2 = pole2 * y
            store(out, time * LANES, y)
        store(state, place, carry1)
        store(state, place + LANES, carry2)


@helper
def _add_energies(envelope: Any, size: int, weights: Any, state: Any, filters: Any, energies: Any) -> None:
    """Run each modulation filter on a block of envelopes, and add its weighted squares to its energy."""
    for index in range(_FILTERS):
        gain, pole1, pole2 = filters[index], filters[_FILTERS + index], filters[2 * _FILTERS + index]
        carry1, carry2 = load(state, 2 * index * LANES), load(state, (2 * index + 1) * LANES)
        energy = load(energies, index * LANES)
        for time in range(size):
            x = load(envelope, time * LANES) * gain
            y = x + carry1
            carry1 = carry2 + y * pole1
            carry2 = y * pole2 - x
            energy += y * y * weights[time]
        store(state, 2 * index * LANES, carry1)
        store(state, (2 * index + 1) * LANES, carry2)
        store(energies, index * LANES, energy)


@Kernel
def _energies(work: Any) -> None:
    signals, transforms, kernels, all_weights, lengths, items, time, ringing = work[0][2][:8]
    all_sections, bands, filters, scratch, out = work[0][2][8:]
    real = at(scratch, seat(work) * _ROOM)
    imaginary = at(real, _BLOCK * LANES)
    real_state = at(imaginary, _BLOCK * LANES)
    imaginary_state = at(real_state, _GAMMATONE_STATE)
    tail = at(imaginary_state, _GAMMATONE_STATE)
    no_tail = at(tail, _GAMMATONE_STATE)
    modulation_state = at(no_tail, _GAMMATONE_STATE)

    vectors = bands // LANES
    for task in share(work, items * vectors):
        item, sections = task // vectors, at(all_sections, task % vectors * LANES)
        length, gain = lengths[item], load(sections, (2 + _SECTIONS) * bands)
        signal, weights = at(signals, item * time), at(all_weights, item * time)
        own_start = item * (ringing + time) + ringing
        transform, kernel = at(transforms, own_start), at(kernels, own_start)
        clear(real, _ROOM // LANES)

        for start in range(max(length - ringing, 0), length, _BLOCK):  # This leaves the state at the clip's end.
            _gammatone(at(signal, start), min(_BLOCK, length - start), real, tail, sections, bands, no_tail, kernel)
        for start in range(-ringing, 0, _BLOCK):  # The imaginary part settles before the clip starts.
            size, factors = min(_BLOCK, -start), at(kernel, start)
            _gammatone(at(transform, start), size, imaginary, imaginary_state, sections, bands, tail, factors)
        for start in range(0, length, _BLOCK):
            size, factors = min(_BLOCK, length - start), at(kernel, start)
            _gammatone(at(signal, start), size, real, real_state, sections, bands, no_tail, factors)
            _gammatone(at(transform, start), size, imaginary, imaginary_state, sections, bands, tail, factors)
            for place in range(0, size * LANES, LANES):
                re, im = load(real, place), load(imaginary, place)
                store(real, place, root(re * re + im * im) * gain)
            _add_energies(real, size, at(weights, start), modulation_state, filters, at(out, task * _FILTERS * LANES))


def energies(
    signal: Tensor,
    transform: Tensor,
    kernel: Tensor,
    weights: Tensor,
    sections: Tensor,
    filters: Tensor,
    lengths: Tensor,
    _bank: object,
) -> Tensor:
    (items, time), bands = signal.shape, sections.shape[-1]
    sections = pad(sections, (0, -bands % LANES))
    vectors = sections.shape[-1] // LANES
    threads = threads_for(items * vectors, bands * signal.numel())
    rows = [tensor.contiguous() for tensor in (signal, transform, kernel, weights, lengths)]
    scratch = empty(threads, _ROOM, dtype=torch.float64)
    out = empty(items, vectors, _FILTERS, LANES, dtype=torch.float64).zero_()
    _energies(threads, *rows, items, time, kernel.shape[-1] - time, sections, vectors * LANES, filters, scratch, out)
    return out.mT.flatten(1, 2)[:, :bands]
