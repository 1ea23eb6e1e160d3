"""The SNR family. Each takes `(..., time)` signals and returns `(...)`; `lengths` counts the samples of each item."""

from typing import Any

from ..convention import Batch, Lengths, Signal, as_batch, shapes_of
from ..errors import InputError
from ..formulas import metric
from ..kernels.interface import GUARD, Ratio
from ..kernels.opaque import opaque
from ..primitives.numerics import decibels
from ..primitives.ratio import ratio
from ..scores import Scores
from .frames import Grid, frame_energies, grid_for


@metric
def snr(estimate: Signal, reference: Signal, *, lengths: Lengths = None, zero_mean: bool = False) -> Scores:
    """Signal-to-noise ratio in dB, |r|² / |r - e|², up to 120 dB for a perfect copy.

    >>> import torch
    >>> snr(torch.tensor([1.1, -0.9]), torch.tensor([1.0, -1.0])).round(decimals=2)
    tensor(20.)
    """
    return ratio_of(as_batch(estimate, reference, lengths), Ratio("snr", zero_mean))


@metric
def si_sdr(estimate: Signal, reference: Signal, *, lengths: Lengths = None, zero_mean: bool = True) -> Scores:
    """Scale-invariant signal-to-distortion ratio in dB (Le Roux et al. 2019), within +-120 dB.

    With c = (e·r)² / (|e|² |r|²), the share of the estimate that lies along the reference, it is c / (1 - c).

    >>> import torch
    >>> reference = torch.tensor([1.0, -1.0, 1.0, -1.0])
    >>> si_sdr(5 * reference + torch.tensor([0.5, 0.5, -0.5, -0.5]), reference).round(decimals=2)
    tensor(20.)
    """
    return ratio_of(as_batch(estimate, reference, lengths), Ratio("si_sdr", zero_mean))


@metric
def sdi(estimate: Signal, reference: Signal, *, lengths: Lengths = None) -> Scores:
    """Speech distortion index, |r - e|² / |r|², of the whole output. Lower is better."""
    return ratio_of(as_batch(estimate, reference, lengths), Ratio("sdi"))


@metric
def sa_sdr(estimate: Signal, reference: Signal, *, lengths: Lengths = None) -> Scores:
    """Source-aggregated SDR in dB: SNR with the energies of `(..., sources, time)` pooled over the sources.

    Returns `(...)`. A silent source is no obstacle: what leaks into it counts as error.
    """
    return pooled_ratio_of(as_batch(estimate, reference, lengths), Ratio("snr"))


@metric
def segmental_snr(
    estimate: Signal,
    reference: Signal,
    *,
    lengths: Lengths = None,
    frame_length: int = 512,
    hop_length: int = 256,
    skip_silence: bool = False,
) -> Scores:
    """The mean SNR of whole rectangular frames, each clipped to [-10, 35] dB.

    A frame that is silent on both sides gives 0 dB; `skip_silence` leaves out frames whose reference is zero.
    """
    batch = as_batch(estimate, reference, lengths)
    grid = grid_for(frame_length, hop_length)
    rows = batch.estimate.shape[0]
    scores = opaque(_segmental, "functional.ratios:_segmental", batch, grid, bool(skip_silence), light=rows)
    return scores.shaped(batch.shape, batch.dtype)


def fused_form(function: object, options: dict[str, Any]) -> Ratio | None:
    """One of these metrics as a whole-item ratio, which lets PIT get all pairs from one pass.

    It is None for any other function, and for options that the metric does not take, which it then refuses itself.
    """
    if function is sdi and not options:
        return Ratio("sdi")
    if options and list(options) != ["zero_mean"]:
        return None
    if function is snr:
        return Ratio("snr", zero_mean=options.get("zero_mean", False))
    if function is si_sdr:
        return Ratio("si_sdr", zero_mean=options.get("zero_mean", True))
    return None


def ratio_of(batch: Batch, spec: Ratio) -> Scores:
    """A whole-item ratio in the caller's shape, or the scalar loss if the spec reduces."""
    reduced = spec.reduction in ("mean", "sum")
    count = 1 if reduced else batch.reference.shape[0] // spec.pool
    scores = opaque(_ratio, "functional.ratios:_ratio", batch, *spec, light=count)
    if reduced:
        # The compiled operator gives even a reduced loss an axis.
        return Scores(scores.value[0], scores.skipped) if scores.value.ndim else scores
    return scores.shaped(batch.shape, scores.value.dtype)


def pooled_ratio_of(batch: Batch, spec: Ratio) -> Scores:
    """Like `ratio_of`, with the energies pooled over the last leading axis."""
    if not batch.shape or not batch.shape[-1]:
        e, r = (x.reshape(*batch.shape, x.shape[-1]) for x in (batch.estimate, batch.reference))
        raise InputError(f"{shapes_of(e, r)} have no sources to pool: pass (..., sources, time).")
    pooled = Ratio(spec.kind, pool=batch.shape[-1], sign=spec.sign, max_db=spec.max_db, reduction=spec.reduction)
    return ratio_of(Batch(batch.estimate, batch.reference, batch.lengths, batch.shape[:-1]), pooled)


def _ratio(batch: Batch, *spec: Any) -> Scores:
    return ratio(batch.estimate, batch.reference, batch.lengths, Ratio(*spec))


def _segmental(batch: Batch, grid: tuple, skip_silence: bool) -> Scores:
    frames = frame_energies(batch, Grid(*grid))
    per_frame = decibels((frames.reference + GUARD) / (frames.error + GUARD)).clamp(-10, 35)
    counted = frames.reference > 0 if skip_silence else frames.audible.unsqueeze(-1)
    return frames.mean(per_frame, counted)
