"""STOI's choice of frames, and their band envelopes around cuFFT."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .. import interface
from .launch import Kernel, Pointer, Values, blocks, length_of, program

FRAMES = 8  # Per program.
FRAME, HOP, BANDS = tl.constexpr(interface.FRAME), tl.constexpr(interface.HOP), tl.constexpr(interface.BANDS)
DYNAMIC_RANGE, ZERO_POWER = tl.constexpr(interface.DYNAMIC_RANGE), tl.constexpr(interface.ZERO_POWER)
SPECTRUM = tl.constexpr(2 * (interface.FRAME + 1))  # The real and imaginary parts of one frame's bins.
LOW_EDGES, HIGH_EDGES = (
    tl.constexpr(int.from_bytes(bytes(edges), "little"))
    for edges in (interface.BAND_EDGES[:8], interface.BAND_EDGES[8:])
)


@triton.jit
def _edge(band: Values) -> Values:
    """The first bin of a band, from the bytes of two integers."""
    packed = tl.where(band < 8, tl.full([], LOW_EDGES, tl.uint64), tl.full([], HIGH_EDGES, tl.uint64))
    return ((packed >> (band % 8 * 8).to(tl.uint64)) & 255).to(tl.int32)


@triton.jit
def _place(frames: Values, block: tl.constexpr) -> Values:
    """This program's row, and its frames as a column."""
    tasks = (frames + block - 1) // block
    return program() // tasks, program() % tasks * block + tl.arange(0, block)[:, None]


@Kernel
def _powers(
    x: Pointer, lengths: Pointer, window: Pointer, out: Pointer, time: tl.int64, frames: tl.int64, block: tl.constexpr
) -> None:
    row, frame = _place(frames, block)
    n = tl.arange(0, FRAME)[None, :]
    whole = frame * HOP + FRAME < length_of(lengths, row, time)
    samples = tl.load(x + row * time + frame * HOP + n, whole, 0.0) * tl.load(window + n)
    tl.store(out + row * frames + frame, tl.sum(samples * samples, 1)[:, None], frame < frames)


@Kernel
def _select(power: Pointer, order: Pointer, kept: Pointer, frames: tl.int64, block: tl.constexpr) -> None:
    power, order, index = power + program() * frames, order + program() * frames, tl.arange(0, block)
    loudest = tl.zeros([block], power.dtype.element_ty)
    for start in range(0, frames, block):
        loudest = tl.maximum(loudest, tl.load(power + start + index, start + index < frames, 0.0))
    floor, found = tl.max(loudest) * DYNAMIC_RANGE, program() * 0
    for start in range(0, frames, block):
        keep = (tl.load(power + start + index, start + index < frames, 0.0) > floor) & (start + index < frames)
        tl.store(order + found + tl.cumsum(keep.to(tl.int32), 0) - 1, start + index, keep)
        found += tl.sum(keep.to(tl.int32))
    for start in range(found, frames, block):
        tl.store(order + start + index, 0, start + index < frames)
    tl.store(kept + program(), found)


@Kernel
def _frames(
    x: Pointer,
    order: Pointer,
    kept: Pointer,
    window: Pointer,
    out: Pointer,
    time: tl.int64,
    width: tl.int64,
    block: tl.constexpr,
) -> None:
    """The zero-padded frames of the signal that overlap-adding the kept frames would give."""
    row, frame = _place(width, block)
    n, live = tl.arange(0, HOP)[None, :], frame < tl.load(kept + row) - 1
    x, order = x + row * time + n, order + row * (width + 1) + frame
    rise, fall = tl.load(window + n), tl.load(window + HOP + n)
    own = tl.load(order, live, 0) * HOP
    before = tl.load(x + tl.load(order - 1, live & (frame > 0), 0) * HOP + HOP, live & (frame > 0), 0.0)
    after = tl.load(x + tl.load(order + 1, live, 0) * HOP, live, 0.0)
    out += (row * width + frame) * 2 * FRAME + n
    tl.store(out, (tl.load(x + own, live, 0.0) * rise + before * fall) * rise, frame < width)
    tl.store(out + HOP, (tl.load(x + own + HOP, live, 0.0) * fall + after * rise) * fall, frame < width)
    tl.store(out + 2 * HOP, 0.0, frame < width)
    tl.store(out + 3 * HOP, 0.0, frame < width)


@Kernel
def _bands(spectrum: Pointer, out: Pointer, width: tl.int64, block: tl.constexpr) -> None:
    row, frame = _place(width, block)
    spectrum += (row * width + frame) * SPECTRUM
    for index in tl.static_range(BANDS):
        band = tl.full([], index, tl.int32)
        part = 2 * _edge(band) + tl.arange(0, 32 if index < 10 else 64 if index < 13 else 128)[None, :]
        values = tl.load(spectrum + part, (frame < width) & (part < 2 * _edge(band + 1)), 0.0)
        power = tl.sum(values * values, 1)[:, None]
        envelope = tl.where(power > ZERO_POWER, tl.sqrt(power), 0.0)
        tl.store(out + (row * BANDS + index) * width + frame, envelope, frame < width)


@Kernel
def _spectrum_gradient(
    spectrum: Pointer, envelopes: Pointer, grad: Pointer, out: Pointer, width: tl.int64, block: tl.constexpr
) -> None:
    row, frame = _place(width, block)
    part = tl.arange(0, 2 * FRAME)[None, :]
    band = tl.full([1, 2 * FRAME], -1, tl.int32)
    for index in tl.static_range(BANDS + 1):
        band += (part >= 2 * _edge(tl.full([], index, tl.int32))).to(tl.int32)
    live, source = (frame < width) & (band >= 0) & (band < BANDS), (row * BANDS + band) * width + frame
    envelope, place = tl.load(envelopes + source, live, 0.0), (row * width + frame) * SPECTRUM
    value = tl.load(spectrum + place + part, live, 0.0) / tl.where(envelope > 0, 2 * envelope, 1.0)
    tl.store(out + place + part, tl.where(envelope > 0, value * tl.load(grad + source, live, 0.0), 0.0), frame < width)
    tl.store(out + place + 2 * FRAME + tl.arange(0, 2)[None, :], 0.0, frame < width)


@Kernel
def _unframe(
    frames: Pointer,
    order: Pointer,
    kept: Pointer,
    window: Pointer,
    out: Pointer,
    time: tl.int64,
    width: tl.int64,
    late: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """Add the first or the second half of each kept frame. No two of one kind meet, so no atomics are needed."""
    row, frame = _place(width + 1, block)
    n, count = tl.arange(0, HOP)[None, :], tl.load(kept + row)
    rise, fall = tl.load(window + n), tl.load(window + HOP + n)
    frames += (row * width + frame) * 2 * FRAME + n
    out += row * time + tl.load(order + row * (width + 1) + frame, frame < count, 0) * HOP + n
    if late:
        half = tl.load(frames + 2 * FRAME, frame < count - 2, 0.0) * rise
        half += tl.load(frames + HOP, frame < count - 1, 0.0) * fall
        tl.store(out + HOP, tl.load(out + HOP, frame < count, 0.0) + half * fall, frame < count)
    else:
        half = tl.load(frames, frame < count - 1, 0.0) * rise
        half += tl.load(frames - 2 * FRAME + HOP, (frame > 0) & (frame < count), 0.0) * fall
        tl.store(out, half * rise, frame < count)


def speech_frames(reference: Tensor, lengths: Tensor | None, window: Tensor) -> tuple[Tensor, Tensor]:
    items, time = reference.shape
    frames = (time - 1) // interface.HOP - 1
    power = reference.new_empty((items, frames))
    order, kept = power.new_empty((items, frames), dtype=torch.int64), power.new_empty(items, dtype=torch.int64)
    _powers(items * blocks(frames, FRAMES), reference.contiguous(), lengths, window, power, time, frames, FRAMES)
    _select(items, power, order, kept, frames, 1024)
    return order, kept


def bands(signal: Tensor, order: Tensor, kept: Tensor, window: Tensor) -> tuple:
    (items, time), width = signal.shape, order.shape[1] - 1
    frames, programs = signal.new_empty((items * width, 2 * interface.FRAME)), items * blocks(width, FRAMES)
    _frames(programs, signal.contiguous(), order, kept, window, frames, time, width, FRAMES)
    spectrum, out = torch.view_as_real(torch.fft.rfft(frames)), signal.new_empty((items, interface.BANDS, width))
    _bands(programs, spectrum, out, width, FRAMES)
    return out, (out, spectrum)


def bands_backward(
    grad: Tensor, needs: tuple[bool], state: tuple, signal: Tensor, order: Tensor, kept: Tensor, window: Tensor
) -> tuple[Tensor]:
    (items, time), width, (envelopes, spectrum) = signal.shape, order.shape[1] - 1, state
    scaled, out = torch.empty_like(spectrum), signal.new_zeros((items, time))
    _spectrum_gradient(items * blocks(width, 2), spectrum, envelopes, grad.contiguous(), scaled, width, 2)
    frames = torch.fft.irfft(torch.view_as_complex(scaled), norm="forward")
    for late in (False, True):
        _unframe(items * blocks(width + 1, FRAMES), frames, order, kept, window, out, time, width, late, FRAMES)
    return (out,)
