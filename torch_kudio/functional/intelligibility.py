"""STOI (Taal et al. 2011) and ESTOI (Jensen and Taal 2016), as pystoi 0.4.1 computes them."""

import math
from collections.abc import Callable

import torch

from ..convention import Batch, Lengths, Signal, as_batch, as_sample_rate, masked
from ..errors import InputError
from ..kernels.interface import FRAME, HOP, SEGMENT
from ..kernels.opaque import opaque
from ..primitives.envelopes import speech_envelopes
from ..primitives.moments import totals
from ..primitives.resampling import RATE
from ..primitives.segments import segment_means
from ..scores import Scores, judge, metric

MIN_SAMPLE_RATE = 1000


@metric
def stoi(estimate: Signal, reference: Signal, sample_rate: int, *, lengths: Lengths = None) -> Scores:
    """Short-time objective intelligibility of `(..., time)` signals, as `(...)`; 1 is best.

    An item needs about 0.4 s within 40 dB of its loudest frame, and is NaN otherwise.

    >>> from torch_kudio.samples import noisy_pair
    >>> noisy, clean = noisy_pair(clips=2)
    >>> stoi(clean, clean, 16000).round(decimals=4), bool((stoi(noisy, clean, 16000) < 1).all())
    (tensor([1., 1.]), True)
    """
    return _one(as_batch(estimate, reference, lengths), sample_rate, False)


@metric
def estoi(estimate: Signal, reference: Signal, sample_rate: int, *, lengths: Lengths = None) -> Scores:
    """Extended STOI, which also suits modulated noise. It can be slightly negative."""
    return _one(as_batch(estimate, reference, lengths), sample_rate, True)


def as_stoi_rate(sample_rate: int) -> int:
    """A sample rate that STOI can work at, checked."""
    if (sample_rate := as_sample_rate(sample_rate)) < MIN_SAMPLE_RATE:
        raise InputError(f"sample_rate is {sample_rate}, and STOI needs at least {MIN_SAMPLE_RATE}. Give it in Hz.")
    return sample_rate


def least_samples(sample_rate: int) -> int:
    """The shortest clip that can hold a segment."""
    return (SEGMENT * HOP + FRAME) * sample_rate // RATE + 1


def front_end(batch: Batch, sample_rate: int) -> Callable[[bool, bool], list[Scores]]:
    """The envelopes that both measures share, as a function that gives STOI, ESTOI or both."""
    e, r, lengths, sample_rate = batch.estimate, batch.reference, batch.lengths, as_stoi_rate(sample_rate)
    if e.shape[0] == 0 or e.shape[-1] < least_samples(sample_rate):
        witness = (masked(e, lengths).to(batch.dtype) + masked(r, lengths)).sum(-1)
        nothing = judge(torch.zeros_like(witness), torch.ones_like(witness, dtype=torch.bool), witness)
        return lambda classic, extended: [nothing.shaped(batch.shape, batch.dtype)] * (classic + extended)

    # Neither signal's level matters, so gains bring both to an energy of 1, far from float32's limits. Dropped frames
    # would hide a NaN; in the gains, it reaches the item's score and all of its gradient.
    sums = totals(e, r, lengths)
    energies = torch.stack([sums.ee, sums.rr]).clamp(min=max(torch.finfo(sums.ee.dtype).tiny, 1e-70))
    gains = (energies.rsqrt() + 0 * sums.er).to(batch.dtype)
    e_bands, r_bands, kept = speech_envelopes(e, r, lengths, gains, sample_rate)
    poison = 0 * gains[0]
    skipped = kept + poison <= SEGMENT

    def measures(classic: bool, extended: bool) -> list[Scores]:
        values = (segment_means(e_bands, r_bands, kept, classic, extended) + poison).masked_fill(skipped, math.nan)
        wanted = [index for index, want in enumerate((classic, extended)) if want]
        return [Scores(values[index], skipped).shaped(batch.shape, batch.dtype) for index in wanted]

    return measures


def _one(batch: Batch, sample_rate: int, extended: bool) -> Scores:
    scores = opaque(_measure, "functional.intelligibility:_measure", batch, as_stoi_rate(sample_rate), extended)
    return scores.shaped(batch.shape, batch.dtype)


def _measure(batch: Batch, sample_rate: int, extended: bool) -> Scores:
    return front_end(batch, sample_rate)(not extended, extended)[0]
