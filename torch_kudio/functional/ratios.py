"""The SNR family: ratios of the energies of the reference r, the estimate e and their difference."""

from __future__ import annotations

from typing import Any

from ..convention import Batch, Lengths, Signal, as_batch, shapes_of
from ..errors import InputError
from ..formulas import metric
from ..kernels.interface import GUARD, Ratio
from ..kernels.opaque import opaque
from ..primitives.numerics import decibels
from ..primitives.ratio import ratio
from ..scores import Scores
from ..sources import as_source_axis, with_sources_last
from .frames import Grid, frame_energies, grid_for


@metric
def snr(estimate: Signal, reference: Signal, *, lengths: Lengths = None, zero_mean: bool = False) -> Scores:
    """Signal-to-noise ratio in dB: |r|² / |r - e|², for the estimate e and the reference r.

    Args:
        estimate: The signal to score, as `(..., time)`.
        reference: The clean signal, as `(..., time)`.
        lengths: For a padded batch, each item's length in samples, such as `(batch,)` integers.
        zero_mean: Remove each signal's mean first.

    Returns:
        The SNR as `(...)`, up to 120 dB for a perfect copy. An item whose reference is silent gets NaN.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=2, seconds=1, snr_db=10)
        >>> tk.snr(noisy, clean).round()
        tensor([10., 10.])
    """
    return ratio_of(as_batch(estimate, reference, lengths), Ratio("snr", zero_mean))


@metric
def si_sdr(estimate: Signal, reference: Signal, *, lengths: Lengths = None, zero_mean: bool = True) -> Scores:
    """Scale-invariant signal-to-distortion ratio in dB (Le Roux et al. 2019).

    With c = (e·r)² / (|e|² |r|²), the share of the estimate e that lies along the reference r, it is c / (1 - c).

    Args:
        estimate: The signal to score, as `(..., time)`.
        reference: The clean signal, as `(..., time)`.
        lengths: For a padded batch, each item's length in samples, such as `(batch,)` integers.
        zero_mean: Remove each signal's mean first.

    Returns:
        The SI-SDR as `(...)`, from -120 dB for an all-zero estimate to 120 dB for a scaled copy. An item gets NaN if
        its reference is silent, or with `zero_mean` constant.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=2, seconds=1, snr_db=10)
        >>> tk.si_sdr(5 * noisy, clean).round()  # The gain does not matter.
        tensor([10., 10.])
    """
    return ratio_of(as_batch(estimate, reference, lengths), Ratio("si_sdr", zero_mean))


@metric
def sdi(estimate: Signal, reference: Signal, *, lengths: Lengths = None) -> Scores:
    """Speech distortion index: |r - e|² / |r|², for the whole estimate e and the reference r. Lower is better.

    Args:
        estimate: The signal to score, as `(..., time)`.
        reference: The clean signal, as `(..., time)`.
        lengths: For a padded batch, each item's length in samples, such as `(batch,)` integers.

    Returns:
        The ratio as `(...)`, not in dB. An item whose reference is silent gets NaN.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=2, seconds=1, snr_db=10)
        >>> tk.sdi(noisy, clean).round(decimals=2)
        tensor([0.1000, 0.1000])
    """
    return ratio_of(as_batch(estimate, reference, lengths), Ratio("sdi"))


@metric
def sa_sdr(estimate: Signal, reference: Signal, *, lengths: Lengths = None, source_axis: int | None = None) -> Scores:
    """Source-aggregated SDR in dB: the SNR with both energies summed over the sources.

    A silent source is no obstacle: what leaks into it counts as error.

    Args:
        estimate: The separated sources, as `(..., sources, time)`.
        reference: The true sources, as `(..., sources, time)`.
        lengths: For a padded batch, the lengths in samples, such as `(batch,)` or `(batch, sources)` integers.
        source_axis: The axis of the sources: -2, the default, or -3 for `(..., sources, channels, time)`.

    Returns:
        One score for each mixture, as `(...)`, up to 120 dB. It is NaN if all of the mixture's references are silent.
        Channels are scored apart, as `(..., channels)`.

    Example:
        >>> import torch
        >>> import torch_kudio as tk
        >>> sources = torch.stack([torch.ones(1000), torch.zeros(1000)])
        >>> separated = torch.stack([torch.ones(1000), torch.full((1000,), 0.1)])
        >>> tk.sa_sdr(separated, sources).round()
        tensor(20.)
    """
    return pooled_ratio_of(as_batch(estimate, reference, lengths), Ratio("snr"), source_axis)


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
    """Segmental SNR in dB: the mean SNR of whole rectangular frames, each clipped to [-10, 35] dB.

    A frame that is silent in both signals counts as 0 dB. The "SSNR" of VoiceBank-DEMAND tables is another number,
    which `ssnr` gives.

    Args:
        estimate: The signal to score, as `(..., time)`.
        reference: The clean signal, as `(..., time)`.
        lengths: For a padded batch, each item's length in samples, such as `(batch,)` integers.
        frame_length: The samples in a frame.
        hop_length: The samples from one frame to the next.
        skip_silence: Leave out the frames in which the reference is all zeros.

    Returns:
        The mean as `(...)`. An item gets NaN if it is shorter than a frame, or if its reference is silent.

    Example:
        >>> import torch
        >>> import torch_kudio as tk
        >>> reference = torch.ones(1024)
        >>> estimate = torch.cat([torch.full((512,), 1.1), torch.ones(512)])  # One frame at 20 dB, and one perfect.
        >>> tk.segmental_snr(estimate, reference, hop_length=512).round(decimals=1)
        tensor(27.5000)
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


def pooled_ratio_of(batch: Batch, spec: Ratio, source_axis: int | None) -> Scores:
    """Like `ratio_of`, with the energies pooled over the sources."""
    batch = with_sources_last(batch, as_source_axis(source_axis, len(batch.shape) + 1))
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
