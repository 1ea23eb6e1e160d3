"""Mel-cepstral distortion, as the URGENT challenge computes it with pysptk and fastdtw."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..convention import (
    Batch,
    PairLengths,
    Signal,
    as_cut_pair,
    as_sample_rate,
    as_whole_pair,
    masked,
    positive_int,
    warn_of_shared_lengths,
)
from ..errors import InputError
from ..formulas import metric
from ..kernels.interface import DECIBEL
from ..primitives.cepstra import FRAME, HOP, mel_cepstra, warped_distance
from ..primitives.moments import totals
from ..primitives.numerics import widest
from ..scores import Scores, judge
from .gain import rescaled, warn_if_gain_collapses

MAX_WARPED_FRAMES = 2**14
_MAX_ORDER = 64
_ORDER_AND_ALPHA = {
    8000: (13, 0.31), 16000: (23, 0.42), 22050: (34, 0.45), 24000: (34, 0.46), 32000: (36, 0.50), 44100: (39, 0.53),
    48000: (39, 0.55),
}  # fmt: skip


@metric
def mcd(
    estimate: Signal,
    reference: Signal,
    sample_rate: int,
    *,
    lengths: PairLengths = None,
    rescale: bool = True,
    warp: bool = True,
    order: int | None = None,
    alpha: float | None = None,
) -> Scores:
    """Mel-cepstral distortion in dB, by default as the URGENT challenge computes it. Lower is better.

    Frames have 1024 samples and a hop of 256. The distance between two frames is (10 / ln 10) sqrt(2 sum d²), where d
    is the difference of their mel-cepstra with c[0]. There is no gradient. For TTS or a vocoder, pass `rescale=False`.

    Args:
        estimate: The signal to score, as `(..., time)`.
        reference: The clean signal, as `(..., time)`.
        sample_rate: In Hz. At rates other than 8, 16, 22.05, 24, 32, 44.1 and 48 kHz, give `order` and `alpha`.
        lengths: For a padded batch, each item's length in samples, such as `(batch,)` integers. Signals that are
            taken whole may have `(estimate_lengths, reference_lengths)`.
        rescale: First scale the estimate to fit the reference's waveform. That fails, with a warning, if the estimate
            is delayed or has a phase of its own. With `rescale=False` and `warp`, both signals are taken whole, however
            their lengths differ.
        warp: Match the frames by dynamic time warping, which takes at most 16384 of them: 262 s at 16 kHz, and 87 s at
            48 kHz. Otherwise they are paired in order, at any length.
        order: The order of the mel-cepstra, at most 64. The default depends on the rate, and is 23 at 16 kHz.
        alpha: The all-pass constant, from 0 to 0.7. The default depends on the rate, and is 0.42 at 16 kHz.

    Returns:
        The mean distance as `(...)`. An item gets NaN if its reference is silent or shorter than a frame.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=1, seconds=0.5, snr_db=10)
        >>> tk.mcd(noisy, clean, 16000).round(), tk.mcd(clean, clean, 16000).round()
        (tensor([12.]), tensor([0.]))
    """
    order, alpha = _order_and_alpha(sample_rate, order, alpha)
    if warp and not rescale:
        pair = as_whole_pair(estimate, reference, lengths)
        warn_of_shared_lengths(estimate, reference, lengths)
    else:
        pair = as_cut_pair(estimate, reference, lengths)
    if rescale:
        warn_if_gain_collapses(Batch(pair.estimate, pair.reference, pair.estimate_lengths, pair.shape), "MCD")

    device = pair.estimate.device if widest(pair.estimate) == torch.float64 else torch.device("cpu")
    e, r = pair.estimate.detach().to(device), pair.reference.detach().to(device)
    e_lengths, r_lengths = (own.to(device) for own in pair.own_lengths())
    e_energy, r_energy = totals(e, e, e_lengths).ee, totals(r, r, r_lengths).ee
    witness = e_energy + r_energy
    unscorable = (r_lengths < FRAME) | (r_energy == 0)
    scored = ~unscorable & witness.isfinite()  # No work is spent on an item that holds NaN or inf.
    e_frames, r_frames = _frames_in(e_lengths) * scored, _frames_in(r_lengths) * scored
    most_frames = max(torch.maximum(e_frames, r_frames).tolist(), default=0)
    if warp and most_frames > MAX_WARPED_FRAMES:
        limit = MAX_WARPED_FRAMES * HOP // as_sample_rate(sample_rate)
        raise InputError(f"MCD's time warping takes at most {limit} s at this rate. Cut the clips, or pass warp=False.")

    distance = torch.zeros_like(witness)
    if most_frames > 0:
        e = rescaled(e, r, e_lengths) if rescale else masked(e, e_lengths).double()
        if e.shape[-1] < FRAME:
            e = pad(e, (0, FRAME - e.shape[-1]))
        e_cepstra = mel_cepstra(e, e_frames, order, alpha)
        r_cepstra = mel_cepstra(masked(r, r_lengths).double(), r_frames, order, alpha)
        if warp:
            distance = warped_distance(e_cepstra, r_cepstra, e_frames, r_frames)
        else:
            distance = (e_cepstra - r_cepstra).norm(dim=-1).sum(-1) / r_frames.clamp(min=1)
    scores = judge(DECIBEL * math.sqrt(2) * distance, unscorable, witness).shaped(pair.shape, pair.dtype)
    return Scores(scores.value.to(pair.estimate.device), scores.skipped.to(pair.estimate.device))


def _frames_in(lengths: Tensor) -> Tensor:
    """The whole frames in so many samples. A shorter estimate is padded to one, so that it cannot escape its score."""
    return ((lengths - FRAME) // HOP + 1).clamp(min=1)


def _order_and_alpha(sample_rate: int, order: int | None, alpha: float | None) -> tuple[int, float]:
    """The two options, checked. One that is None takes its usual value at this sample rate."""
    usual_order, usual_alpha = _ORDER_AND_ALPHA.get(as_sample_rate(sample_rate), (None, None))
    if order is None:
        order = usual_order
    if alpha is None:
        alpha = usual_alpha
    if order is None or alpha is None:
        raise InputError(f"MCD has settings for {list(_ORDER_AND_ALPHA)} Hz. At {sample_rate}, give order and alpha.")
    order = positive_int(order, "order", _MAX_ORDER)
    if not (isinstance(alpha, (int, float)) and 0 <= alpha <= 0.7):
        raise InputError(f"alpha must be a number from 0 to 0.7, not {alpha!r}.")
    return order, float(alpha)
