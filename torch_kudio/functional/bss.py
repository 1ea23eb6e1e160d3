"""BSS-eval (Vincent et al. 2006), as `mir_eval.separation.bss_eval_sources` computes it.

The target is the projection of the estimate on the first `filter_length` shifts of its reference. Only its energy is
needed, and that follows from correlations: with T the references' autocorrelation matrix and b their correlation with
the estimate, the filter x solves (T + loading) x = b, and explains 2 x·b - x T x = x·b + loading |x|² of the estimate.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ..convention import Batch, Lengths, Signal, as_batch, masked, positive_int
from ..errors import InputError
from ..formulas import metric, metric_with_outputs, shared
from ..kernels.interface import GUARD
from ..kernels.internals import is_concrete
from ..kernels.opaque import opaque
from ..primitives import moments, toeplitz
from ..primitives.correlation import Lags, correlate
from ..primitives.numerics import share_in_decibels, widest
from ..scores import Scores, judge
from ..sources import as_source_axis, with_sources_back, with_sources_last

MAX_UNKNOWNS = 8192  # Filter taps solved for at once: filter_length, times the sources in `bss_eval`.
_EXTRA_LOADING = 1e3  # The loading grows by this factor for a matrix whose factorisation breaks down.


class BSSEval(NamedTuple):
    """What `bss_eval` returns: three ratios in dB, each as `(..., sources)`. Higher is better.

    Attributes:
        sdr: The signal-to-distortion ratio, which counts all error.
        sir: The signal-to-interference ratio, which counts what leaks in from the other sources.
        sar: The signal-to-artifact ratio, which counts what no source explains.

    Example:
        >>> import torch
        >>> import torch_kudio as tk
        >>> sources = torch.randn(2, 8000, generator=torch.Generator().manual_seed(0))
        >>> separated = sources + 0.1 * sources.flip(0)  # The other source leaks in, 20 dB down.
        >>> sdr, sir, sar = tk.bss_eval(separated, sources, filter_length=16)
        >>> sir.round()
        tensor([20., 20.])
    """

    sdr: Tensor
    sir: Tensor
    sar: Tensor


class _Projection(NamedTuple):
    """The energies of each row: of the estimate, of the reference, and of the target."""

    estimate: Tensor
    reference: Tensor
    target: Tensor

    def judged(self, part: Tensor, whole: Tensor, witness: Tensor) -> Scores:
        """The ratio in dB of a part of an energy to the rest. A row whose reference is silent is skipped."""
        return judge(share_in_decibels(part, whole - part), self.reference == 0, witness)


@metric
def sdr(estimate: Signal, reference: Signal, *, lengths: Lengths = None, filter_length: int = 512) -> Scores:
    """BSS-eval's signal-to-distortion ratio in dB (Vincent et al. 2006), as mir_eval computes it.

    It does not count a causal filter on the reference as distortion, and so forgives a gain and a short delay.

    Args:
        estimate: The signal to score, as `(..., time)`.
        reference: The clean signal, as `(..., time)`.
        lengths: For a padded batch, each item's length in samples, such as `(batch,)` integers.
        filter_length: The taps of the filter on the reference, at most 8192.

    Returns:
        The SDR as `(...)`, from -120 dB for an all-zero estimate up to 120 dB. An item whose reference is silent gets
        NaN.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=2, seconds=1, snr_db=10)
        >>> tk.sdr(0.5 * noisy, clean).round()
        tensor([10., 10.])
    """
    batch = as_batch(estimate, reference, lengths)
    taps = positive_int(filter_length, "filter_length", MAX_UNKNOWNS)
    return opaque(_sdr, "functional.bss:_sdr", batch, taps).shaped(batch.shape, batch.dtype)


@metric_with_outputs(BSSEval, keys=("sdr", "sir_of_every_source", "sar"))
def bss_eval(
    estimate: Signal,
    reference: Signal,
    *,
    lengths: Lengths = None,
    filter_length: int = 512,
    source_axis: int | None = None,
) -> dict[str, Scores]:
    """BSS-eval's SDR, SIR and SAR in dB (Vincent et al. 2006), as mir_eval's `bss_eval_sources` computes them.

    The sources are scored in the order given, and `pit` finds the best one. For music as `(stems, channels, time)` use
    `bss_eval_v4`, which pools the channels.

    Args:
        estimate: The separated sources, as `(..., sources, time)`.
        reference: The true sources, as `(..., sources, time)`.
        lengths: For a padded batch, the lengths in samples, such as `(batch,)` or `(batch, sources)` integers.
        filter_length: The taps of the filter on each reference. Sources times taps can be at most 8192.
        source_axis: The axis of the sources: -2, the default, or -3 for `(..., sources, channels, time)`.
            Each channel is then scored by itself.

    Returns:
        A `BSSEval` whose `sdr`, `sir` and `sar` are each `(..., sources)`, within +-120 dB. A source whose reference is
        silent gets NaN, and the others are scored as if it were not there. If no other reference sounds, the SIR is
        120 dB, and `score` skips it.

    Example:
        >>> import torch
        >>> import torch_kudio as tk
        >>> sources = torch.randn(2, 8000, generator=torch.Generator().manual_seed(0))
        >>> separated = sources + 0.1 * sources.flip(0)  # The other source leaks in, 20 dB down.
        >>> tk.bss_eval(separated, sources, filter_length=16).sdr.round()
        tensor([20., 20.])
    """
    batch = as_batch(estimate, reference, lengths)
    axis = as_source_axis(source_axis, len(batch.shape) + 1)
    ratios = _ratios(with_sources_last(batch, axis), positive_int(filter_length, "filter_length", MAX_UNKNOWNS))
    return {name: with_sources_back(scores, axis) for name, scores in ratios.items()}


@shared
def _ratios(given: Batch, taps: int) -> dict[str, Scores]:
    if not given.shape or not 0 < given.shape[-1] * taps <= MAX_UNKNOWNS:
        raise InputError(
            f"bss_eval takes (..., sources, time) with sources x filter_length from 1 to {MAX_UNKNOWNS}, "
            f"but got {(*given.shape, given.estimate.shape[-1])} and filter_length={taps}."
        )
    batch = _prepared(given)
    sources = given.shape[-1]
    energies = _project(batch, taps)
    if sources == 1:
        explained = energies.target
    else:
        explained = _project_on_all(batch, energies.reference.reshape(-1, sources), taps)
    explained = explained * (energies.estimate != 0)

    # NaN in one reference fails only that source's SDR, but the SIR and SAR of its whole mixture.
    pair_witness = energies.estimate + energies.reference
    mixture_witness = energies.estimate + energies.reference.reshape(-1, sources).sum(-1).repeat_interleave(sources)
    sounds = (energies.reference != 0).reshape(-1, sources)
    sounds_alone = (sounds.sum(-1) == 1).repeat_interleave(sources)  # Then nothing can interfere.
    ratios = {
        "sdr": energies.judged(energies.target, energies.estimate, pair_witness),
        "sir_of_every_source": energies.judged(energies.target, explained, mixture_witness),  # The function's.
        "sar": energies.judged(explained, energies.estimate, mixture_witness),
    }
    ratios["sir"] = _skipping(ratios["sir_of_every_source"], sounds_alone)  # `score` and the command report this.
    return {name: _returned(scores, given) for name, scores in ratios.items()}


def _skipping(scores: Scores, items: Tensor) -> Scores:
    """The scores with some more items skipped. One that has failed stays so."""
    skipped = scores.skipped | (items & ~scores.value.isnan())
    return Scores(scores.value.masked_fill(skipped, math.nan), skipped)


def _sdr(batch: Batch, taps: int) -> Scores:
    energies = _project(_prepared(batch), taps)
    witness = energies.estimate + energies.reference
    return _returned(energies.judged(energies.target, energies.estimate, witness), batch)


def _project(batch: Batch, taps: int) -> _Projection:
    """Project each estimate on the shifts of its reference."""
    e, r, lengths = batch.estimate, batch.reference, batch.lengths
    cross, auto = correlate(r, e, lengths, Lags(0, taps, torch.float64), with_auto=True).unbind()
    # Silence is told by the energies. A batched FFT may leave a trace of other rows in one that is zero.
    e_energy, r_energy, _ = moments.energies(e, r, lengths)
    silent = (r_energy == 0).unsqueeze(-1)
    scale = torch.where(silent, 1, auto[:, :1]).rsqrt() * ~silent
    column = torch.cat([torch.full_like(scale, 1 + GUARD), auto[:, 1:] * scale.square()], -1)
    cross = cross * scale * (e_energy != 0).unsqueeze(-1)
    weights = toeplitz.solve(column, cross)
    return _Projection(e_energy, r_energy, (weights * (cross + GUARD * weights)).sum(-1))


def _project_on_all(batch: Batch, energies: Tensor, taps: int) -> Tensor:
    """Per row, the energy of the estimate that all references of its mixture explain together."""
    mixtures, sources = energies.shape
    time = batch.estimate.shape[-1]
    # Each source may have its own length.
    e, r = (masked(x, batch.lengths).reshape(mixtures, sources, time) for x in (batch.estimate, batch.reference))
    lags = Lags(0, taps, torch.float64)
    scale = torch.where(energies == 0, 1, energies).rsqrt() * (energies != 0)

    def against_references(y: Tensor) -> Tensor:
        """The correlations of each reference with each source of y, as `(mixtures, references, sources, lags)`."""
        rows = [[correlate(r[:, i], y[:, j], None, lags)[0] for j in range(sources)] for i in range(sources)]
        return torch.stack([torch.stack(row, 1) for row in rows], 1) * scale[:, :, None, None]

    cross = against_references(e).transpose(2, 3).reshape(mixtures, sources * taps, sources)
    auto = against_references(r) * scale[:, None, :, None]
    both_ways = torch.cat([auto.transpose(1, 2)[..., 1:].flip(-1), auto], -1)
    index = torch.arange(taps, device=e.device)
    lag = index.unsqueeze(-1) - index + taps - 1

    mixtures_at_once = max(toeplitz.MATRIX_BUDGET // (4 * (sources * taps) ** 2), 1)
    parts = []
    for blocks, rhs in zip(both_ways.split(mixtures_at_once), cross.split(mixtures_at_once), strict=True):
        matrix = blocks[..., lag].transpose(2, 3).reshape(len(blocks), sources * taps, sources * taps)
        identity = torch.eye(sources * taps, dtype=matrix.dtype, device=matrix.device)
        # References that are filtered copies of each other leave a matrix that rounding can make indefinite.
        lower, broken = torch.linalg.cholesky_ex(matrix + GUARD * identity)
        loading = (GUARD * torch.where(broken != 0, _EXTRA_LOADING, 1.0).double())[:, None, None]
        can_look = broken.is_cpu and is_concrete(broken)  # To look at a GPU's tensor would be to wait for it.
        if not can_look or broken.numpy().any():
            lower = torch.linalg.cholesky_ex(matrix + loading * identity).L
        weights = toeplitz.substitute(lower, rhs)
        parts.append((weights * (rhs + loading * weights)).sum(1))
    return torch.cat(parts).flatten()


def _prepared(batch: Batch) -> Batch:
    """The batch on a device that has float64, which the solve cannot do without."""
    # The gradient is a small difference of large terms, which must not be rounded to half precision one by one.
    e, r = (x.to(batch.dtype) if x.requires_grad else x for x in (batch.estimate, batch.reference))
    if widest(e) == torch.float64:
        return Batch(e, r, batch.lengths, batch.shape)
    return Batch(e.cpu(), r.cpu(), None if batch.lengths is None else batch.lengths.cpu(), batch.shape)


def _returned(scores: Scores, batch: Batch) -> Scores:
    """The scores in the caller's shape and dtype, and back on the caller's device."""
    value, skipped = scores.shaped(batch.shape, batch.dtype)
    return Scores(value.to(batch.estimate.device), skipped.to(batch.estimate.device))
