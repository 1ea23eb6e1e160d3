"""Mel-cepstral distortion, as the URGENT challenge computes it with pysptk and fastdtw."""

from __future__ import annotations

import math

import torch

from ..convention import Lengths, Signal, as_batch, as_sample_rate, lengths_or_full, masked, positive_int
from ..errors import InputError
from ..formulas import metric
from ..kernels.interface import DECIBEL
from ..primitives.cepstra import FRAME, HOP, mel_cepstra, warped_distance
from ..primitives.moments import totals
from ..primitives.numerics import widest
from ..scores import Scores, judge
from .spectral import rescaled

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
    lengths: Lengths = None,
    warp: bool = True,
    order: int | None = None,
    alpha: float | None = None,
) -> Scores:
    """Mel-cepstral distortion in dB, as the URGENT challenge computes it. Lower is better, and there is no gradient.

    The estimate is first scaled to fit the reference's waveform, which is unreliable if it is delayed or has a phase of
    its own. Frames have 1024 samples and a hop of 256. The distance between two frames is (10 / ln 10) sqrt(2 sum d²),
    where d is the difference of their mel-cepstra with c[0].

    Args:
        estimate: The signal to score, as `(..., time)`.
        reference: The clean signal, as `(..., time)`.
        sample_rate: In Hz. At rates other than 8, 16, 22.05, 24, 32, 44.1 and 48 kHz, give `order` and `alpha`.
        lengths: For a padded batch, each item's length in samples, such as `(batch,)` integers.
        warp: Match the frames by dynamic time warping, which takes at most 16384 of them: 262 s at 16 kHz, and 87 s at
            48 kHz. Otherwise they are paired in order, at any length.
        order: The order of the mel-cepstra, at most 64. The default depends on the rate, and is 23 at 16 kHz.
        alpha: The all-pass constant, from 0 to 0.7. The default depends on the rate, and is 0.42 at 16 kHz.

    Returns:
        The mean distance as `(...)`. An item gets NaN if it is shorter than a frame, or if its reference is silent.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=1, seconds=0.5, snr_db=10)
        >>> tk.mcd(noisy, clean, 16000).round(), tk.mcd(clean, clean, 16000).round()
        (tensor([12.]), tensor([0.]))
    """
    batch = as_batch(estimate, reference, lengths)
    order, alpha = _order_and_alpha(sample_rate, order, alpha)
    device = batch.estimate.device if widest(batch.estimate) == torch.float64 else torch.device("cpu")
    e = batch.estimate.detach().to(device)
    r = batch.reference.detach().to(device)
    row_lengths = lengths_or_full(batch.estimate, batch.lengths).to(device)

    sums = totals(e, r, row_lengths)
    witness = sums.ee + sums.rr
    frame_counts = ((row_lengths - FRAME) // HOP + 1).clamp(min=0) * (sums.rr != 0)
    scored_frames = frame_counts * witness.isfinite()  # No work is spent on an item that holds NaN or inf.
    most_frames = max(scored_frames.tolist(), default=0)
    if warp and most_frames > MAX_WARPED_FRAMES:
        limit = MAX_WARPED_FRAMES * HOP // as_sample_rate(sample_rate)
        raise InputError(f"MCD's time warping takes at most {limit} s at this rate. Cut the clips, or pass warp=False.")

    distance = torch.zeros_like(sums.ee)
    if most_frames > 0:
        e_cepstra = mel_cepstra(rescaled(e, r, row_lengths), scored_frames, order, alpha)
        r_cepstra = mel_cepstra(masked(r, row_lengths).double(), scored_frames, order, alpha)
        if warp:
            distance = warped_distance(e_cepstra, r_cepstra, scored_frames)
        else:
            distance = (e_cepstra - r_cepstra).norm(dim=-1).sum(-1) / scored_frames.clamp(min=1)
    scores = judge(DECIBEL * math.sqrt(2) * distance, frame_counts == 0, witness).shaped(batch.shape, batch.dtype)
    return Scores(scores.value.to(batch.estimate.device), scores.skipped.to(batch.estimate.device))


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
