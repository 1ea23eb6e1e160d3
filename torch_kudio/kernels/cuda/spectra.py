"""Sums over the bins of two short-time spectra, and their gradient, around cuFFT.

`_cut_frames` cuts both signals into frames, cuFFT transforms them, and `_sums` adds up the terms. Backwards,
`_bin_gradient` differentiates the terms, cuFFT transforms back, and `_overlap_add` gives each sample its frames' parts.

The spectra are kept for the backward pass if they are one piece. Longer input goes in pieces, each transformed again.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
import triton.language as tl
from torch import Tensor

from ..interface import Spectra, frame_counts, rows
from .launch import Kernel, Pointer, Stride, blocks, program
from .spectral_terms import (
    COMPRESSED,
    KINDS,
    LSD,
    compressed_gradient,
    frame_sums,
    frame_tile,
    load_bins,
    lsd_slope,
    magnitude,
    magnitudes_slope,
    own_frames,
)

BUDGET = 2**25  # The samples in one piece's frames of one signal.
FRAMES = 8  # Each program takes so many frames,
SAMPLES, BINS, BANDS = 128, 64, 32  # and so many of their samples, bins or mel bands at a time.
OVERLAP_BLOCK = 512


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
    """Windowed frames, with each row's own ends reflected or zero. A window stands at the start of its FFT."""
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
        tl.store(r_frames + place, tl.load(r + row * r_stride + index, live, 0.0) * taper, inside)


@Kernel
def _mel_bands(
    spectra: Pointer,
    filters: Pointer,
    out: Pointer,
    frames: tl.int64,
    bins: tl.int64,
    bands: tl.int64,
    floor: tl.constexpr,
    height: tl.constexpr,
    width: tl.constexpr,
) -> None:
    """The mel bands of the magnitudes. A band rises over the bins that name it, and falls over those of the next."""
    groups = (bands + width - 1) // width
    frame = program() // groups * height + tl.arange(0, height)[:, None]
    band = (program() % groups * width + tl.arange(0, width)[None, :]).to(tl.int32)

    # Search the table by halves for each band's first bin, and for the bin after its last.
    low = tl.zeros([1, width], tl.int32)
    high = low
    for power in range(16, -1, -1):
        step = 1 << power
        low += tl.where(tl.load(filters + 3 * (low + step - 1), low + step <= bins, float("inf")) < band, step, 0)
        high += tl.where(
            tl.load(filters + 3 * (high + step - 1), high + step <= bins, float("inf")) < band + 2, step, 0
        )

    total = tl.zeros([height, width], out.dtype.element_ty)
    for offset in range(tl.max(high - low)):
        k = low + offset
        falls = tl.load(filters + 3 * k, k < high, 0.0) > band
        weight = tl.load(filters + 3 * k + tl.where(falls, 2, 1), k < high, 0.0)
        re, im = load_bins(spectra, frame * bins + k, (frame < frames) & (k < high))
        total += weight * magnitude(re, im, floor)
    tl.store(out + frame * bands + band, total, (frame < frames) & (band < bands))


@Kernel
def _sums(
    e: Pointer,
    r: Pointer,
    lengths: Pointer,
    out: Pointer,
    first: tl.int64,
    frames: tl.int64,
    n_fft: tl.int64,
    hop: tl.int64,
    size: tl.int64,
    kind: tl.constexpr,
    in_bands: tl.constexpr,
    floor: tl.constexpr,
    knee: tl.constexpr,
    height: tl.constexpr,
    width: tl.constexpr,
) -> None:
    """The four sums over one program's frames, each of `size` complex bins or mel bands."""
    row, frame = frame_tile(frames, height)
    counted = (frame < frames) & (first + frame < own_frames(tl.load(lengths + row), n_fft, hop))
    start = (row * frames + frame) * size
    a, b, c, d = frame_sums(e, r, start, counted, size, kind, in_bands, floor, knee, height, width)
    out += program() * 4
    tl.store(out, tl.sum(a.to(tl.float64)))
    tl.store(out + 1, tl.sum(b.to(tl.float64)))
    tl.store(out + 2, tl.sum(c.to(tl.float64)))
    tl.store(out + 3, tl.sum(d.to(tl.float64)))


@Kernel
def _bin_gradient(
    own: Pointer,
    other: Pointer,
    own_bands: Pointer,
    other_bands: Pointer,
    filters: Pointer,
    grad: Pointer,
    out: Pointer,
    frames: tl.int64,
    n_fft: tl.int64,
    bands: tl.int64,
    of_reference: tl.constexpr,
    kind: tl.constexpr,
    floor: tl.constexpr,
    knee: tl.constexpr,
    height: tl.constexpr,
    width: tl.constexpr,
) -> None:
    """The gradient by one signal's bins, scaled so that an inverse real FFT makes it the gradient by the frames."""
    row, frame = frame_tile(frames, height)
    bins = n_fft // 2 + 1
    start = (row * frames + frame) * bins
    dtype: tl.constexpr = out.dtype.element_ty
    g0, g1 = tl.load(grad + 4 * row).to(dtype), tl.load(grad + 4 * row + 1).to(dtype)
    g2, g3 = tl.load(grad + 4 * row + 2).to(dtype), tl.load(grad + 4 * row + 3).to(dtype)
    if kind == LSD:
        e = other if of_reference else own
        r = own if of_reference else other
        root, _, _, _ = frame_sums(e, r, start, frame < frames, bins, kind, False, floor, knee, height, width)
        g0_over_root = tl.where(root > 0, g0 / tl.where(root > 0, root, 1.0), 0.0)

    for offset in range(0, bins.to(tl.int32), width):
        k = offset + tl.arange(0, width)[None, :]
        live = (frame < frames) & (k < bins)
        re, im = load_bins(own, start + k, live)
        if kind == COMPRESSED:
            other_re, other_im = load_bins(other, start + k, live)
            by_re, by_im = compressed_gradient(re, im, other_re, other_im, g0, g1, floor, knee)
        else:
            least: tl.constexpr = 0.0 if kind == LSD else floor
            level = magnitude(re, im, least)
            if own_bands is not None:
                slope = tl.zeros([height, width], dtype)
                rising = tl.load(filters + 3 * k, k < bins, 0.0).to(tl.int32)
                for before in tl.static_range(2):  # The band that rises over a bin, and the one before, which falls.
                    band = rising - before
                    place = (row * frames + frame) * bands + band
                    exists = live & (band >= 0) & (band < bands)
                    x, y = tl.load(own_bands + place, exists, 1.0), tl.load(other_bands + place, exists, 1.0)
                    weight = tl.load(filters + 3 * k + 1 + before, k < bins, 0.0)
                    slope += tl.where(exists, weight * magnitudes_slope(x, y, g0, g1, g2, g3, knee, of_reference), 0.0)
            else:
                other_re, other_im = load_bins(other, start + k, live)
                other_level = magnitude(other_re, other_im, least)
                if kind == LSD:
                    slope = g0_over_root * lsd_slope(level, other_level, floor, knee, of_reference)
                else:
                    slope = magnitudes_slope(level, other_level, g0, g1, g2, g3, knee, of_reference)
            above_floor = re * re + im * im > tl.full([], least, dtype)
            slope = tl.where(above_floor, slope / tl.where(above_floor, level, 1.0), 0.0)
            by_re, by_im = slope * re, slope * im

        # The inverse FFT counts each bin twice, except the real ones at the ends.
        is_real = (k == 0) | (2 * k == n_fft)
        pair = tl.join(tl.where(is_real, by_re, by_re * 0.5), tl.where(is_real, 0.0, by_im * 0.5))
        tl.store(out + 2 * (start + k)[:, :, None] + tl.arange(0, 2)[None, None, :], pair, live[:, :, None])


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


class _Piece(NamedTuple):
    """Some rows, and `frames` of their frames from `first` on."""

    rows: slice
    height: int
    first: int
    frames: int

    @property
    def programs(self) -> int:
        return self.height * blocks(self.frames, FRAMES)


def _pieces(e: Tensor, spec: Spectra) -> Iterator[_Piece]:
    items, time = e.shape
    frames = frame_counts(time, spec)
    most_frames = max(BUDGET // spec.n_fft, 1)
    most_rows = max(most_frames // frames, 1)
    for row in range(0, items, most_rows):
        height = min(most_rows, items - row)
        for first in range(0, frames, most_frames):
            yield _Piece(slice(row, row + height), height, first, min(most_frames, frames - first))


def _transformed(
    e: Tensor, r: Tensor, lengths: Tensor, piece: _Piece, spec: Spectra, window: Tensor, filters: Tensor
) -> tuple[Tensor, ...]:
    """A piece's spectra as `(2, frames, bins, 2)` and, if `spec` has mel bands, those as `(2, frames, bands)`."""
    count = piece.height * piece.frames
    frames = e.new_empty((2, count, spec.n_fft))
    _cut_frames(
        piece.programs,
        *(e, e.stride(0), r, r.stride(0), lengths, window, *frames.unbind(), piece.first, piece.frames),
        *(spec.n_fft, spec.hop, spec.window, spec.kind != "lsd", FRAMES, SAMPLES),
    )
    spectra = torch.view_as_real(torch.fft.rfft(frames))
    if not spec.bands:
        return (spectra,)
    bands = e.new_empty((2, count, spec.bands))
    _mel_bands(
        blocks(2 * count, 4 * FRAMES) * blocks(spec.bands, BANDS),
        *(spectra, filters, bands, 2 * count, spec.n_fft // 2 + 1, spec.bands, spec.floor, 4 * FRAMES, BANDS),
    )
    return spectra, bands


def sums(e: Tensor, r: Tensor, lengths: Tensor, spec: Spectra, window: Tensor, filters: Tensor) -> tuple:
    e, r = rows(e), rows(r)
    pieces = list(_pieces(e, spec))
    parts = []
    for piece in pieces:
        e_rows, r_rows, own_lengths = _rows_of(piece, e, r, lengths)
        transformed = _transformed(e_rows, r_rows, own_lengths, piece, spec, window, filters)
        compared = transformed[-1]
        by_program = e.new_empty((piece.height, blocks(piece.frames, FRAMES), 4), dtype=torch.float64)
        _sums(
            piece.programs,
            *(*compared.unbind(), own_lengths, by_program, piece.first, piece.frames, spec.n_fft, spec.hop),
            *(compared.shape[2], KINDS[spec.kind], spec.bands > 0, spec.floor, spec.knee, FRAMES, BINS),
        )
        parts.append(by_program.sum(1))
        if len(pieces) == 1:
            return parts[0], transformed
        del transformed, compared  # The next piece then takes their memory.
    # Either each row has several pieces, or each piece has whole rows.
    pieces_per_row = sum(piece.rows.start == 0 for piece in pieces)
    return torch.cat(parts).unflatten(0, (-1, pieces_per_row)).sum(1), ()


def sums_backward(
    grad: Tensor,
    needs: tuple[bool, bool],
    kept: tuple[Tensor, ...],
    e: Tensor,
    r: Tensor,
    lengths: Tensor,
    spec: Spectra,
    window: Tensor,
    filters: Tensor,
) -> tuple[Tensor | None, ...]:
    e, r, grad = rows(e), rows(r), grad.contiguous()
    results = tuple(e.new_zeros(e.shape) if need else None for need in needs)
    for piece in _pieces(e, spec):
        e_rows, r_rows, own_lengths, own_grad = _rows_of(piece, e, r, lengths, grad)
        transformed = kept or _transformed(e_rows, r_rows, own_lengths, piece, spec, window, filters)
        for side, result in enumerate(results):
            if result is not None:
                by_frames = _frame_gradient(own_grad, transformed, side, piece, spec, filters)
                (result_rows,) = _rows_of(piece, result)
                _add_frames(by_frames, own_lengths, result_rows, piece, spec, window)
                del by_frames
        del transformed
    return results


def _frame_gradient(
    grad: Tensor, transformed: tuple[Tensor, ...], side: int, piece: _Piece, spec: Spectra, filters: Tensor
) -> Tensor:
    """The gradient by the windowed frames of the estimate, which is side 0, or of the reference."""
    spectra = transformed[0].unbind()
    bands = transformed[1].unbind() if spec.bands else (None, None)
    by_bins = torch.empty_like(spectra[side])
    _bin_gradient(
        piece.programs,
        *(spectra[side], spectra[1 - side], bands[side], bands[1 - side], filters, grad, by_bins, piece.frames),
        *(spec.n_fft, spec.bands, side == 1, KINDS[spec.kind], spec.floor, spec.knee, FRAMES, BINS),
    )
    return torch.fft.irfft(torch.view_as_complex(by_bins), spec.n_fft, norm="forward")


def _add_frames(by_frames: Tensor, lengths: Tensor, out: Tensor, piece: _Piece, spec: Spectra, window: Tensor) -> None:
    # No frame reaches further than this from its centre, not even by way of a mirror image.
    first_sample = max(piece.first * spec.hop - spec.n_fft, 0)
    end = min((piece.first + piece.frames) * spec.hop + spec.n_fft, out.shape[1])
    tasks = blocks(end - first_sample, OVERLAP_BLOCK)
    _overlap_add(
        piece.height * tasks,
        *(by_frames, lengths, window, out, out.shape[1], first_sample, tasks, piece.first, piece.frames),
        *(spec.n_fft, spec.hop, spec.window, spec.kind != "lsd", OVERLAP_BLOCK),
    )


def _rows_of(piece: _Piece, *tensors: Tensor) -> tuple[Tensor, ...]:
    """A piece's rows of each tensor. Slicing takes as long as a launch, so a whole batch is not sliced."""
    if piece.height == tensors[0].shape[0]:
        return tensors
    return tuple(tensor[piece.rows] for tensor in tensors)
