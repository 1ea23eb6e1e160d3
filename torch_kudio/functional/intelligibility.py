"""STOI (Taal et al. 2011) and ESTOI (Jensen and Taal 2016), as pystoi 0.4.1 computes them."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ..convention import Batch, Lengths, Signal, as_batch, as_rate_at_least, masked
from ..formulas import metric, shared
from ..kernels.interface import FRAME, HOP, SEGMENT
from ..kernels.opaque import opaque
from ..primitives.envelopes import speech_envelopes
from ..primitives.moments import totals
from ..primitives.resampling import RATE
from ..primitives.segments import segment_means
from ..scores import Scores, judge

MIN_SAMPLE_RATE = 1000


class _Envelopes(NamedTuple):
    """The envelopes of both signals in third-octave bands, over the frames in which the reference holds speech."""

    estimate: Tensor
    reference: Tensor
    frames: Tensor  # How many frames each item has kept.
    nan_if_failed: Tensor  # Zero, or NaN for an item that holds NaN or inf.


@metric
def stoi(estimate: Signal, reference: Signal, sample_rate: int, *, lengths: Lengths = None) -> Scores:
    """Short-time objective intelligibility (Taal et al. 2011), as pystoi computes it.

    It is the mean correlation of the two signals' envelopes in third-octave bands, over segments of 384 ms.

    Args:
        estimate: The signal to score, as `(..., time)`.
        reference: The clean signal, as `(..., time)`.
        sample_rate: In Hz, from 1000 up. The signals are converted to 10 kHz.
        lengths: For a padded batch, each item's length in samples, such as `(batch,)` integers.

    Returns:
        The score as `(...)`. It is 1 at best, and 0 for an all-zero estimate. An item gets NaN unless about 0.4 s of
        its reference lie within 40 dB of the loudest frame.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=1, seconds=2, snr_db=10)
        >>> print(f"{tk.stoi(noisy, clean, 16000).item():.2f}")
        0.96
    """
    return _intelligibility(as_batch(estimate, reference, lengths), sample_rate, extended=False)


@metric
def estoi(estimate: Signal, reference: Signal, sample_rate: int, *, lengths: Lengths = None) -> Scores:
    """Extended STOI (Jensen and Taal 2016), as pystoi computes it.

    It correlates the spectra within each segment, where STOI takes each band alone, and so also suits modulated noise.

    Args:
        estimate: The signal to score, as `(..., time)`.
        reference: The clean signal, as `(..., time)`.
        sample_rate: In Hz, from 1000 up. The signals are converted to 10 kHz.
        lengths: For a padded batch, each item's length in samples, such as `(batch,)` integers.

    Returns:
        The score as `(...)`. It is 1 at best and 0 for an all-zero estimate, and can be slightly negative. An item gets
        NaN unless about 0.4 s of its reference lie within 40 dB of the loudest frame.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=1, seconds=2, snr_db=10)
        >>> print(f"{tk.estoi(noisy, clean, 16000).item():.2f}")
        0.85
    """
    return _intelligibility(as_batch(estimate, reference, lengths), sample_rate, extended=True)


def as_stoi_rate(sample_rate: int) -> int:
    """A sample rate that STOI can work at, checked."""
    return as_rate_at_least(sample_rate, MIN_SAMPLE_RATE, "STOI")


def least_samples(sample_rate: int) -> int:
    """The shortest clip that can hold a segment."""
    return (SEGMENT * HOP + FRAME) * sample_rate // RATE + 1


def _intelligibility(batch: Batch, sample_rate: int, *, extended: bool) -> Scores:
    scores = opaque(_measure, "functional.intelligibility:_measure", batch, as_stoi_rate(sample_rate), extended)
    return scores.shaped(batch.shape, batch.dtype)


def _measure(batch: Batch, sample_rate: int, extended: bool) -> Scores:
    e, r, lengths = batch.estimate, batch.reference, batch.lengths
    if e.shape[0] == 0 or e.shape[-1] < least_samples(sample_rate):
        witness = (masked(e, lengths).to(batch.dtype) + masked(r, lengths)).sum(-1)
        return judge(torch.zeros_like(witness), torch.ones_like(witness, dtype=torch.bool), witness)

    envelopes = _envelopes(batch, sample_rate)
    means = segment_means(envelopes.estimate, envelopes.reference, envelopes.frames, stoi=not extended, estoi=extended)
    value = (means[1] if extended else means[0]) + envelopes.nan_if_failed
    skipped = envelopes.frames + envelopes.nan_if_failed <= SEGMENT
    return Scores(value.masked_fill(skipped, math.nan), skipped)


@shared
def _envelopes(batch: Batch, sample_rate: int) -> _Envelopes:
    # Neither signal's level matters, so gains bring both to an energy of 1, far from float32's limits. Dropped frames
    # would hide a NaN; in the gains, it reaches the item's score and all of its gradient.
    sums = totals(batch.estimate, batch.reference, batch.lengths)
    energies = torch.stack([sums.ee, sums.rr]).clamp(min=max(torch.finfo(sums.ee.dtype).tiny, 1e-70))
    gains = (energies.rsqrt() + 0 * sums.er).to(batch.dtype)
    estimate, reference, frames = speech_envelopes(batch.estimate, batch.reference, batch.lengths, gains, sample_rate)
    return _Envelopes(estimate, reference, frames, nan_if_failed=0 * gains[0])
