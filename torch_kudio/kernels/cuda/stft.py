"""The way from rows of samples to spectra and back, around cuFFT, for one `Piece` of the rows at a time.

A window stands at the start of its FFT, which turns the phases of all spectra alike.
"""

from typing import NamedTuple

import torch
import triton.language as tl
from torch import Tensor

from ..interface import Spectra
from .launch import Kernel, Pointer, Stride, blocks, program
from .spectral_terms import frame_tile, own_frames

FRAMES = 8  # Each program takes so many frames,
SAMPLES = 128  # and so many of their samples at a time.
OVERLAP_BLOCK = 512


class Piece(NamedTuple):
    """`frames` frames from `first` on, of each of `height` rows."""

    height: int
    first: int
    frames: int

    @property
    def programs(self) -> int:
        return self.height * blocks(self.frames, FRAMES)


@Kernel
def _cut_frames(
    e: Pointer,
    e_stride: tl.int64,
    r: Pointer,
    r_stride: tl.int64,
    lengths: Pointer,
    window: Pointer,
    e_frames: Pointer,
    r_frames: Pointer,
    first: tl.int64,
    frames: tl.int64,
    n_fft: Stride,
    hop: tl.int64,
    window_size: tl.int64,
    reflect: tl.constexpr,
    height: tl.constexpr,
    width: tl.constexpr,
) -> None:
    """Windowed frames, with each row's own ends reflected or zero. `r_frames` may be None."""
    row, frame = frame_tile(frames, height)
    length = tl.load(lengths + row)
    counted = first + frame < own_frames(length, n_fft, hop)
    start = (first + frame) * hop - (n_fft // 2 - (n_fft - window_size) // 2)
    for offset in range(0, n_fft, width):
        column = offset + tl.arange(0, width)[None, :]
        index = start + column
        if reflect:
            index = tl.where(index < length, tl.abs(index), 2 * (length - 1) - index)
        live = counted & (column < window_size) & (index >= 0) & (index < length)
        taper = tl.load(window + column, column < window_size, 0.0)
        place = (row * frames + frame) * n_fft + column
        inside = (frame < frames) & (column < n_fft)
        tl.store(e_frames + place, tl.load(e + row * e_stride + index, live, 0.0) * taper, inside)
        if r_frames is not None:
            tl.store(r_frames + place, tl.load(r + row * r_stride + index, live, 0.0) * taper, inside)


@Kernel
def _overlap_add(
    by_frames: Pointer,
    lengths: Pointer,
    window: Pointer,
    out: Pointer,
    time: tl.int64,
    first_sample: tl.int64,
    tasks: tl.int64,
    first: tl.int64,
    frames: tl.int64,
    n_fft: tl.int64,
    hop: tl.int64,
    window_size: tl.int64,
    reflect: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """Each sample gathers from the frames that hold it, so no atomics are needed."""
    row = program() // tasks
    sample = first_sample + program() % tasks * block + tl.arange(0, block)
    length = tl.load(lengths + row)
    counted = tl.minimum(own_frames(length, n_fft, hop) - first, frames)
    start = first * hop - (n_fft // 2 - (n_fft - window_size) // 2)
    by_frames += row * frames * n_fft

    total = tl.zeros([block], out.dtype.element_ty)
    for image in tl.static_range(3 if reflect else 1):  # The sample itself, and its mirror images at the two ends.
        if image == 0:
            index, exists = sample, sample < length
        elif image == 1:
            index, exists = -sample, (sample > 0) & (sample < length)
        else:
            index, exists = 2 * (length - 1) - sample, sample < length - 1
        exists = exists & (index >= start) & (index < start + (counted - 1) * hop + window_size)
        if tl.max(exists.to(tl.int32)) > 0:
            position = tl.where(exists, index - start, 0).to(tl.int32)  # A piece is far shorter than 2³¹ samples.
            last_frame = position // hop.to(tl.int32)
            for back in range(((window_size + hop - 1) // hop).to(tl.int32)):
                frame = last_frame - back
                column = position - frame * hop.to(tl.int32)
                holds = exists & (frame >= 0) & (frame < counted) & (column < window_size)
                total += tl.load(by_frames + frame * n_fft + column, holds, 0.0) * tl.load(window + column, holds, 0.0)
    out += row * time + sample
    tl.store(out, tl.load(out, sample < length, 0.0) + total, sample < length)


def transform(e: Tensor, r: Tensor, lengths: Tensor, piece: Piece, spec: Spectra, window: Tensor) -> Tensor:
    """A piece's spectra as `(signals, frames, bins, 2)`. The kind "moduli" has only the first signal."""
    frames = e.new_empty((1 if spec.kind == "moduli" else 2, piece.height * piece.frames, spec.n_fft))
    r_frames = None if spec.kind == "moduli" else frames[1]
    _cut_frames(
        piece.programs,
        *(e, e.stride(0), r, r.stride(0), lengths, window, frames[0], r_frames, piece.first, piece.frames),
        *(spec.n_fft, spec.hop, spec.window, spec.kind != "lsd", FRAMES, SAMPLES),
    )
    return torch.view_as_real(torch.fft.rfft(frames))


def add_transformed_back(
    by_bins: Tensor, out: Tensor, lengths: Tensor, piece: Piece, spec: Spectra, window: Tensor
) -> None:
    """Add to `out` the gradient by the samples, from that by a piece's `(frames, bins, 2)` bins."""
    by_frames = torch.fft.irfft(torch.view_as_complex(by_bins), spec.n_fft, norm="forward")
    # No frame reaches further than this from its centre, not even by way of a mirror image.
    first_sample = max(piece.first * spec.hop - spec.n_fft, 0)
    end = min((piece.first + piece.frames) * spec.hop + spec.n_fft, out.shape[1])
    tasks = blocks(end - first_sample, OVERLAP_BLOCK)
    _overlap_add(
        piece.height * tasks,
        *(by_frames, lengths, window, out, out.shape[1], first_sample, tasks, piece.first, piece.frames),
        *(spec.n_fft, spec.hop, spec.window, spec.kind != "lsd", OVERLAP_BLOCK),
    )
