"""A spectral distance of each row together with its gradient, around cuFFT.

For each resolution, `_sums` adds up the terms of the spectra, and `_finish` gives each row's distance and its
derivatives by the sums. `_bin_gradient` then differentiates the terms, and the result is transformed back. No spectrum
outlives its resolution.

A large batch goes in groups of rows. A row that is too long even alone goes in pieces, which are transformed twice.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..interface import Distance, Spectra, Tables, frame_counts, needed_sums, rows
from .launch import Kernel, Pointer, Stride, Values, blocks, program
from .spectral_terms import (
    COMPRESSED,
    KINDS,
    LSD,
    MODULI,
    compressed_gradient,
    frame_sums,
    frame_tile,
    load_bins,
    lsd_slope,
    magnitude,
    magnitudes_slope,
    own_frames,
)
from .stft import FRAMES, Piece, add_transformed_back, transform

BUDGET = 2**25  # The samples in one piece's frames of one signal.
BINS, BANDS, TILES = 64, 32, 256  # A program takes so many bins, mel bands or partial sums at a time.
SCALE_BLOCK = 2048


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
    needed: tl.constexpr,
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
    a, b, c, d = frame_sums(e, r, start, counted, size, kind, needed, in_bands, floor, knee, height, width)
    out += program() * 4
    tl.store(out, tl.sum(a.to(tl.float64)))
    tl.store(out + 1, tl.sum(b.to(tl.float64)))
    tl.store(out + 2, tl.sum(c.to(tl.float64)))
    tl.store(out + 3, tl.sum(d.to(tl.float64)))


@triton.jit
def _entry(values: Values, term: tl.constexpr) -> Values:
    """One of four values."""
    return tl.sum(tl.where(tl.arange(0, 4) == term, values, 0.0))


@Kernel
def _finish(
    by_tile: Pointer,
    lengths: Pointer,
    audible: Pointer,
    weights: Pointer,
    values: Pointer,
    slopes: Pointer,
    tiles: tl.int64,
    n_fft: tl.int64,
    hop: tl.int64,
    size: tl.int64,
    averaged: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """A row's distance from what `_sums` has found, and the slopes: its derivatives by the four sums."""
    row, term = program(), tl.arange(0, 4)
    partial = tl.zeros([block, 4], tl.float64)
    for first in range(0, tiles, block):
        tile = first + tl.arange(0, block)[:, None]
        partial += tl.load(by_tile + (row * tiles + tile) * 4 + term[None, :], tile < tiles, 0.0)
    sums = tl.sum(partial, 0)

    slope = tl.load(weights + term)
    if averaged:
        slope /= tl.maximum(own_frames(tl.load(lengths + row), n_fft, hop) * size, 1).to(tl.float64)
    value = tl.sum(slope * sums)

    squares, energy, convergence = _entry(sums, 0), _entry(sums, 1), tl.load(weights + 4)
    converges = (convergence != 0) & (tl.load(audible + row) != 0) & (squares != 0) & (energy != 0)
    squares, energy = tl.where(converges, squares, 1.0), tl.where(converges, energy, 1.0)
    converged = tl.where(converges, convergence * tl.sqrt(squares / energy), 0.0)
    slope += tl.where(term == 0, converged / (2 * squares), 0.0) - tl.where(term == 1, converged / (2 * energy), 0.0)
    tl.store(values + row, value + converged)
    tl.store(slopes + 4 * row + term, slope)


@Kernel
def _bin_gradient(
    own: Pointer,
    other: Pointer,
    own_bands: Pointer,
    other_bands: Pointer,
    filters: Pointer,
    slopes: Pointer,
    out: Pointer,
    frames: tl.int64,
    n_fft: tl.int64,
    bands: tl.int64,
    of_reference: tl.constexpr,
    kind: tl.constexpr,
    needed: tl.constexpr,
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
    g0, g1 = tl.load(slopes + 4 * row).to(dtype), tl.load(slopes + 4 * row + 1).to(dtype)
    g2, g3 = tl.load(slopes + 4 * row + 2).to(dtype), tl.load(slopes + 4 * row + 3).to(dtype)
    if kind == LSD:
        e = other if of_reference else own
        r = own if of_reference else other
        root, _, _, _ = frame_sums(e, r, start, frame < frames, bins, kind, needed, False, floor, knee, height, width)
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
                    by_band = magnitudes_slope(x, y, g0, g1, g2, g3, needed, knee, of_reference)
                    slope += tl.where(exists, weight * by_band, 0.0)
            elif kind == MODULI:
                slope = tl.where(live, g0, 0.0)
            else:
                other_re, other_im = load_bins(other, start + k, live)
                other_level = magnitude(other_re, other_im, least)
                if kind == LSD:
                    slope = g0_over_root * lsd_slope(level, other_level, floor, knee, of_reference)
                else:
                    slope = magnitudes_slope(level, other_level, g0, g1, g2, g3, needed, knee, of_reference)
            above_floor = re * re + im * im > tl.full([], least, dtype)
            slope = tl.where(above_floor, slope / tl.where(above_floor, level, 1.0), 0.0)
            by_re, by_im = slope * re, slope * im

        # The inverse FFT counts each bin twice, except the real ones at the ends.
        is_real = (k == 0) | (2 * k == n_fft)
        pair = tl.join(tl.where(is_real, by_re, by_re * 0.5), tl.where(is_real, 0.0, by_im * 0.5))
        tl.store(out + 2 * (start + k)[:, :, None] + tl.arange(0, 2)[None, None, :], pair, live[:, :, None])


@Kernel
def _scale(
    gradient: Pointer, grad: Pointer, lengths: Pointer, out: Pointer, time: Stride, tiles: tl.int64, block: tl.constexpr
) -> None:
    """Multiply each row by its factor. The padding stays zero, even if that is NaN."""
    row = program() // tiles
    sample = program() % tiles * block + tl.arange(0, block)
    scaled = tl.load(gradient + row * time + sample, sample < time, 0.0) * tl.load(grad + row).to(out.dtype.element_ty)
    tl.store(out + row * time + sample, tl.where(sample < tl.load(lengths + row), scaled, 0.0), sample < time)


class _Group(NamedTuple):
    """Some rows of the batch, with all that belongs to them."""

    e: Tensor
    r: Tensor
    lengths: Tensor
    audible: Tensor
    values: Tensor  # For one resolution's part of the distance.
    gradients: dict[int, Tensor]  # By side: 0 is the estimate, and 1 the reference.

    def part(self, first: int, height: int) -> "_Group":
        """Fewer rows. Slicing takes as long as a launch, so a whole batch is not sliced."""
        if height >= len(self.e):
            return self
        own = slice(first, first + height)
        gradients = {side: gradient[own] for side, gradient in self.gradients.items()}
        return _Group(self.e[own], self.r[own], self.lengths[own], self.audible[own], self.values[own], gradients)


class _Transformed(NamedTuple):
    """A piece of both signals."""

    spectra: Tensor  # (signals, frames, bins, 2)
    bands: Tensor | None  # (signals, frames, bands)


def distances(
    e: Tensor, r: Tensor, lengths: Tensor, audible: Tensor, distance: Distance, tables: list[Tables], sides: list[int]
) -> tuple[Tensor, tuple[Tensor, ...]]:
    e, r = rows(e), rows(r)
    items, time = e.shape
    values = e.new_empty((len(distance.spectra), items), dtype=torch.float64)
    gradients = {side: e.new_zeros(e.shape) for side in sides}
    for spec, own_tables, own_values in zip(distance.spectra, tables, values.unbind(), strict=True):
        batch = _Group(e, r, lengths, audible, own_values, gradients)
        height = max(_most_frames(spec) // frame_counts(time, spec), 1)
        for first in range(0, items, height):
            _one_resolution(batch.part(first, height), distance, spec, own_tables)
    return values.sum(0), tuple(gradients.values())


def distances_backward(
    grad: Tensor, needs: tuple[bool, ...], gradients: tuple[Tensor, ...], e: Tensor, r: Tensor, lengths: Tensor, *_: Any
) -> tuple[Tensor | None, ...]:
    """Each row's gradient is known already, and is only scaled."""
    items, time = e.shape
    tiles = blocks(time, SCALE_BLOCK)
    found = iter(gradients)
    results = tuple(e.new_empty(e.shape) if need else None for need in needs)
    for out in results:
        if out is not None:
            _scale(items * tiles, next(found), grad.contiguous(), lengths, out, time, tiles, SCALE_BLOCK)
    return results


def _most_frames(spec: Spectra) -> int:
    """The frames in a piece, which fill whole programs."""
    return max(BUDGET // (spec.n_fft * FRAMES), 1) * FRAMES


def _one_resolution(group: _Group, distance: Distance, spec: Spectra, tables: Tables) -> None:
    """Fill in a group's values, and add to its gradients. A group of several rows is one piece."""
    height, time = group.e.shape
    frames, most = frame_counts(time, spec), _most_frames(spec)
    pieces = [Piece(height, first, min(most, frames - first)) for first in range(0, frames, most)]
    tiles, size = blocks(frames, FRAMES), spec.bands or spec.n_fft // 2 + 1
    needed = sum(1 << term for term in needed_sums(distance))

    by_tile = group.e.new_empty((height * tiles, 4), dtype=torch.float64)
    for piece in pieces:
        transformed = _transformed(group, piece, spec, tables)
        compared = transformed.spectra if transformed.bands is None else transformed.bands
        out = by_tile[piece.first // FRAMES :] if piece.first else by_tile
        _sums(
            piece.programs,
            *(compared[0], compared[-1], group.lengths, out, piece.first, piece.frames, spec.n_fft, spec.hop, size),
            *(KINDS[spec.kind], needed, spec.bands > 0, spec.floor, spec.knee, FRAMES, BINS),
        )
    slopes = by_tile.new_empty((height, 4))
    _finish(
        height,
        *(by_tile, group.lengths, group.audible, tables.weights, group.values, slopes),
        *(tiles, spec.n_fft, spec.hop, size, distance.averaged, TILES),
    )
    if not group.gradients:
        return

    for piece in pieces:
        if len(pieces) > 1:
            transformed = _transformed(group, piece, spec, tables)
        for side, gradient in group.gradients.items():
            by_bins = _gradient_by_bins(transformed, slopes, side, needed, piece, spec, tables)
            add_transformed_back(by_bins, gradient, group.lengths, piece, spec, tables.window)


def _transformed(group: _Group, piece: Piece, spec: Spectra, tables: Tables) -> _Transformed:
    spectra = transform(group.e, group.r, group.lengths, piece, spec, tables.window)
    if not spec.bands:
        return _Transformed(spectra, None)
    _, count, bins, _ = spectra.shape
    bands = spectra.new_empty((2, count, spec.bands))
    _mel_bands(
        blocks(2 * count, 4 * FRAMES) * blocks(spec.bands, BANDS),
        *(spectra, tables.filters, bands, 2 * count, bins, spec.bands, spec.floor, 4 * FRAMES, BANDS),
    )
    return _Transformed(spectra, bands)


def _gradient_by_bins(
    transformed: _Transformed, slopes: Tensor, side: int, needed: int, piece: Piece, spec: Spectra, tables: Tables
) -> Tensor:
    spectra = transformed.spectra.unbind()
    own, other = spectra[side], spectra[side - 1]  # With only one signal, the other is not read.
    bands = (None, None) if transformed.bands is None else transformed.bands.unbind()
    by_bins = torch.empty_like(own)
    _bin_gradient(
        piece.programs,
        *(own, other, bands[side], bands[1 - side], tables.filters, slopes, by_bins, piece.frames, spec.n_fft),
        *(spec.bands, side == 1, KINDS[spec.kind], needed, spec.floor, spec.knee, FRAMES, BINS),
    )
    return by_bins
