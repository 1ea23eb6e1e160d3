"""The spectral distance of each row, from sums over the bins of two short-time spectra."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import pad

from .. import kernels
from ..convention import masked
from ..kernels.interface import Distance, Spectra, Tables, least_samples, needed_sums
from .mel import in_bands, triangles_for
from .numerics import constant, divide, root, table_of, widest
from .stft import magnitudes, own_frames, reflected, transform, window_for

CPU_BUDGET, DEVICE_BUDGET = 2**18, 2**25  # Samples of frames at once: what a cache holds, or what fills a GPU.
_LARGEST_ON_CPU = 2**13


def distances(e: Tensor, r: Tensor, lengths: Tensor, audible: Tensor, distance: Distance) -> Tensor:
    """The distance of each row at the widest precision. Only `audible` rows get the spectral convergence.

    The value of a row that is too short to mirror is finite, and means nothing. A NaN gradient by a row's value reaches
    all of its samples, but not its padding.
    """
    if len(e) == 0 or e.shape[-1] < least_samples(distance):
        return _zero_of(masked(e, lengths), masked(r, lengths)).to(widest(e))
    fused = tuple([spec for spec in distance.spectra if has_kernel_for(spec.n_fft, e)])
    if not fused or not kernels.find("spectra.distances", e, r):
        return _distances(e, r, lengths, audible, distance)

    # The kernels find the gradients along with the values, so they must know which will be wanted.
    sides = [side for side, signal in enumerate((e, r)) if signal.requires_grad and torch.is_grad_enabled()]
    weights = constant(table_of, e, torch.float64, (*distance.weights, distance.convergence))
    tables = [Tables(window_for(spec, e), triangles_for(spec, e), weights) for spec in fused]
    options = (lengths, audible, distance._replace(spectra=fused), tables, sides)
    values = kernels.fused("spectra.distances", _distances, (e, r), *options)
    others = tuple(spec for spec in distance.spectra if spec not in fused)
    if others:
        values = values + _distances(e, r, lengths, audible, distance._replace(spectra=others))
    return values


def has_kernel_for(n_fft: int, signal: Tensor) -> bool:
    """cuFFT takes any size. The CPU kernel's own FFT takes small, even sizes without a prime factor above 5."""
    return not signal.is_cpu or (n_fft <= _LARGEST_ON_CPU and n_fft % 2 == 0 and 30**13 % n_fft == 0)


def sums_of_spectra(x: Tensor, y: Tensor, counts: Tensor, spec: Spectra, needed: list[int]) -> Tensor:
    """The `(items, needed)` sums that `Spectra` lists, over the first `counts` frames of two spectra."""
    if spec.kind == "magnitudes":
        terms = _magnitude_terms(x, y, spec, needed)
    elif spec.kind == "compressed":
        terms = _compressed_terms(x, y, spec, needed)
    elif spec.kind == "moduli":
        terms = [magnitudes(x)]
    else:
        terms = [_lsd_of_frames(x, y, spec).unsqueeze(-1)]
    of_frames = torch.stack([term.sum(-1) for term in terms], 1)
    is_padding = torch.arange(of_frames.shape[-1], device=counts.device) >= counts[:, None, None]
    return of_frames.masked_fill(is_padding, 0).sum(-1, dtype=widest(of_frames))


def weighted_means(sums: list[Tensor], counts: list[Tensor], audible: Tensor | None, distance: Distance) -> Tensor:
    """The distance of each row, from the sums and the frame counts of each spectrum.

    All spectra go through each step together, since on a GPU each step is a launch.
    """
    by_term = dict(zip(needed_sums(distance), torch.stack(sums).unbind(-1), strict=True))
    weighted = [weight * by_term[term] for term, weight in enumerate(distance.weights) if weight]
    of_spectra = sum(weighted[1:], weighted[0]) if weighted else torch.zeros_like(by_term[0])
    if distance.averaged:
        sizes = [spec.bands or spec.n_fft // 2 + 1 for spec in distance.spectra]
        values = torch.stack([frames * size for frames, size in zip(counts, sizes, strict=True)])
        of_spectra = of_spectra / values.clamp(min=1)
    if distance.convergence and audible is not None:
        of_spectra = of_spectra + distance.convergence * root(divide(by_term[0], by_term[1])) * audible
    return of_spectra.sum(0)


def _magnitude_terms(x: Tensor, y: Tensor, spec: Spectra, needed: list[int]) -> list[Tensor]:
    a, b = magnitudes(x), magnitudes(y)
    if spec.floor:
        a, b = a.clamp(min=spec.floor**0.5), b.clamp(min=spec.floor**0.5)
    if spec.bands:
        a, b = in_bands(a, spec), in_bands(b, spec)
    terms = []
    if 0 in needed:
        terms.append((a - b).square())
    if 1 in needed:
        terms.append(b.square())
    if 2 in needed:
        ratio = a.clamp(min=spec.knee) / b.clamp(min=spec.knee) if spec.knee else a / b
        terms.append(ratio.log().abs())
    if 3 in needed:
        terms.append((a - b).abs())
    return terms


def _compressed_terms(x: Tensor, y: Tensor, spec: Spectra, needed: list[int]) -> list[Tensor]:
    x_level, y_level = ((magnitudes(bins).square() + spec.floor).sqrt() for bins in (x, y))
    x_scale, y_scale = x_level ** (spec.knee - 1), y_level ** (spec.knee - 1)
    terms = []
    if 0 in needed:
        terms.append((x_level * x_scale - y_level * y_scale).square())
    if 1 in needed:
        error = x * x_scale.unsqueeze(-1) - y * y_scale.unsqueeze(-1)
        terms.append(error.square().flatten(-2))
    return terms


def _lsd_of_frames(x: Tensor, y: Tensor, spec: Spectra) -> Tensor:
    a, b = magnitudes(x), magnitudes(y)
    if spec.knee:
        a, b = a.clamp(min=spec.knee), b.clamp(min=spec.knee)
    logarithms = ((b / (a + spec.floor)).square() + spec.floor).log()
    return root(logarithms.square().sum(-1))


def _distances(e: Tensor, r: Tensor, lengths: Tensor, audible: Tensor, distance: Distance, *_: object) -> Tensor:
    margin = max([spec.n_fft for spec in distance.spectra]) // 2
    if distance.spectra[0].kind == "lsd":
        e, r = (pad(masked(signal, lengths), (margin, margin)) for signal in (e, r))
    else:
        e, r = reflected([e, r], lengths, margin)

    sums, counts = [], []
    for spec in distance.spectra:
        excess = margin - spec.n_fft // 2
        pair = (e[:, excess:-excess], r[:, excess:-excess]) if excess else (e, r)
        counts.append(own_frames(lengths, spec))
        options = (counts[-1], spec, needed_sums(distance))
        if _is_one_block_on_a_gpu(pair[0], spec):
            sums.append(_sums(pair[0], pair[1], *options))
        else:
            sums.append(kernels.lean(_in_blocks, _in_blocks_backward, _sums, pair, *options))
    return weighted_means(sums, counts, audible, distance) + _zero_of(e, r)


def _zero_of(e: Tensor, r: Tensor) -> Tensor:
    """A zero for each row, through which a NaN gradient reaches the samples past any clamp."""
    return 0 * (e.sum(-1) + r.sum(-1))


def _sums(e: Tensor, r: Tensor, counts: Tensor, spec: Spectra, needed: list[int]) -> Tensor:
    """The sums over the first `counts` frames of signals that have half an FFT more on each side."""
    x = transform(e, spec)
    y = x if spec.kind == "moduli" else transform(r, spec)
    return sums_of_spectra(x, y, counts, spec, needed)


def _frames_in(extended: Tensor, spec: Spectra) -> int:
    return (extended.shape[-1] - spec.n_fft) // spec.hop + 1


def _is_one_block_on_a_gpu(extended: Tensor, spec: Spectra) -> bool:
    """Autograd then keeps the spectra, as making them again would double the launches."""
    if extended.is_cpu or torch.compiler.is_compiling():
        return False
    return len(extended) * _frames_in(extended, spec) * spec.n_fft <= DEVICE_BUDGET


def _blocks(extended: Tensor, spec: Spectra) -> Iterator[tuple[slice, slice, int]]:
    """The rows and the samples of each block, and the number of its first frame."""
    frames = _frames_in(extended, spec)
    most_frames = max((CPU_BUDGET if extended.is_cpu else DEVICE_BUDGET) // spec.n_fft, 1)
    most_rows = max(most_frames // frames, 1)
    for row in range(0, len(extended), most_rows):
        for first in range(0, frames, most_frames):
            end = (first + most_frames - 1) * spec.hop + spec.n_fft
            yield slice(row, row + most_rows), slice(first * spec.hop, end), first


def _in_blocks(e: Tensor, r: Tensor, counts: Tensor, spec: Spectra, needed: list[int]) -> tuple:
    sums = e.new_zeros(len(e), len(needed), dtype=widest(e))
    for rows, samples, first in _blocks(e, spec):
        sums[rows] += _sums(e[rows, samples], r[rows, samples], counts[rows] - first, spec, needed)
    return sums, ()


@torch.enable_grad()
def _in_blocks_backward(
    grad: Tensor,
    needs: tuple[bool, ...],
    _: tuple,
    e: Tensor,
    r: Tensor,
    counts: Tensor,
    spec: Spectra,
    needed: list[int],
) -> tuple[Tensor | None, ...]:
    """Each block's spectra are made again, so that autograd never holds more than one block's."""
    totals = {side: torch.zeros_like(e) for side in (0, 1) if needs[side]}
    for rows, samples, first in _blocks(e, spec):
        pair = [signal.detach()[rows, samples].requires_grad_(need) for signal, need in zip((e, r), needs, strict=True)]
        sums = _sums(pair[0], pair[1], counts[rows] - first, spec, needed)
        parts = torch.autograd.grad(sums, [pair[side] for side in totals], grad[rows])
        for total, part in zip(totals.values(), parts, strict=True):
            total[rows, samples] += part
    return totals.get(0), totals.get(1)
