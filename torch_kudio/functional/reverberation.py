"""SRMR (Falk, Zheng and Chan 2010), as the authors' MATLAB toolbox computes it by default.

Speech modulates its auditory bands slowly, and reverberation adds faster modulations. SRMR is the ratio of the two.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..convention import Lengths, Signal, as_batch, as_rate_at_least, lengths_or_full, masked, moved
from ..formulas import FormulaResult, metric
from ..measures import MAIN
from ..primitives import gammatone, modulation
from ..primitives.groups import groups_of_rows
from ..primitives.numerics import WITHOUT_FLOAT64, constant, divide, table_of
from ..scores import Scores, judge

_USUAL_RATE = 16_000
_LEAST_RATE = 4000
_WINDOW_SECONDS, _HOP_SECONDS = 0.256, 0.064
_PAUSE_SECONDS = 0.05
_QUIET_POWER = 1e-5  # 50 dB under the peak.
_SLOW_FILTERS = 4


@metric
def srmr(estimate: Signal, sample_rate: int, *, lengths: Lengths = None) -> FormulaResult:
    """The speech-to-reverberation modulation energy ratio (Falk, Zheng and Chan 2010), which needs no reference.

    Higher means less reverberant. It follows the authors' MATLAB toolbox, which first removes silence. The level does
    not matter, and there is no gradient.

    Args:
        estimate: The speech to score, as `(..., time)`.
        sample_rate: In Hz, from 4000 up. The signal is not converted, and its bands reach up to half this rate. So only
            scores at one rate compare, and papers use 16 kHz.
        lengths: For a padded batch, each item's length in samples, such as `(batch,)` integers.

    Returns:
        The ratio as `(...)`, which is 0 for an all-zero estimate. An item gets NaN if it is shorter than 0.256 s.

    Example:
        >>> import torch_kudio as tk
        >>> _, clean = tk.samples.noisy_pair(clips=1, seconds=2)
        >>> print(f"{tk.srmr(clean, 16000).item():.1f}")
        4.5
    """
    sample_rate = as_rate_at_least(sample_rate, _LEAST_RATE, "SRMR")
    batch = as_batch(estimate, estimate, lengths)
    signal = masked(batch.estimate.detach(), batch.lengths).to(batch.dtype)
    own_lengths = lengths_or_full(signal, batch.lengths)
    if signal.device.type in WITHOUT_FLOAT64:  # Older releases of torch lack `cummax` there.
        signal, own_lengths = signal.cpu(), own_lengths.cpu()
    peaks = pad(signal, (0, 1)).abs().amax(-1)  # The time axis may be empty.
    is_too_short = own_lengths < math.ceil(_WINDOW_SECONDS * sample_rate)

    ratios = torch.zeros_like(peaks)
    sounding = peaks.isfinite() & (peaks > 0) & ~is_too_short
    for rows in groups_of_rows(sounding, own_lengths, signal.shape[-1]):
        speech, speech_lengths = _without_silence(signal[rows] / peaks[rows, None], sample_rate)
        ratios[rows] = _ratio(speech, speech_lengths, sample_rate).to(ratios.dtype)

    value, skipped = judge(ratios, is_too_short, witness=peaks)
    scores = Scores(value.to(batch.estimate.device), skipped.to(batch.estimate.device)).shaped(batch.shape, batch.dtype)
    return FormulaResult({MAIN: scores}, None if sample_rate == _USUAL_RATE else f"{{}} (at {sample_rate} Hz)")


def _without_silence(signal: Tensor, sample_rate: int) -> tuple[Tensor, Tensor]:
    """Signals with a peak of 1, without their quiet ends and their pauses, and their new lengths.

    The toolbox has a slip that its scores include. If a clip has exactly one pause, that stays in, and the sample
    before it comes twice.
    """
    time = signal.shape[-1]
    is_loud = signal.square() > _QUIET_POWER
    positions = torch.arange(time, device=signal.device)
    last_loud = torch.where(is_loud, positions, -1).cummax(-1).values
    next_loud = torch.where(is_loud, positions, time).flip(-1).cummin(-1).values.flip(-1)
    is_inside = (last_loud >= 0) & (next_loud < time)
    in_pause = is_inside & (next_loud - last_loud > _PAUSE_SECONDS * sample_rate)

    before_pause = is_loud & pad(in_pause[:, 1:], (0, 1))
    has_one_pause = before_pause.sum(-1, keepdim=True) == 1
    is_kept = is_inside & (has_one_pause | ~in_pause)
    is_doubled = before_pause & has_one_pause
    ends = (is_kept.long() + is_doubled).cumsum(-1)
    lengths = ends[:, -1]

    longest = int(lengths.max())
    speech = signal.new_zeros(len(signal), longest + 1)  # The last place takes all that is dropped.
    speech.scatter_(-1, torch.where(is_kept, ends - 1, longest), signal)
    speech.scatter_(-1, torch.where(is_doubled, ends - 2, longest), signal)
    return speech[:, :longest], lengths


def _ratio(signal: Tensor, lengths: Tensor, sample_rate: int) -> Tensor:
    """The energy of the slow modulations over that of the faster ones, as far as the signal's bandwidth allows any."""
    bank = gammatone.Bank(sample_rate, bands=23, low=125, high=sample_rate / 2)
    weights = masked(_sample_weights(signal, lengths, sample_rate), lengths)
    energies = modulation.energies(signal, lengths, weights, bank)

    # The bandwidth is that of the first band by which 90% of the energy is reached.
    up_to_each_band = energies.sum(-1).cumsum(-1)
    band = (up_to_each_band <= 0.9 * up_to_each_band[:, -1:]).sum(-1).clamp(max=bank.bands - 1)
    bandwidths = constant(table_of, signal, energies.dtype, tuple(bank.bandwidths()))[band]
    lower_edges = constant(table_of, signal, energies.dtype, tuple(modulation.lower_edges(sample_rate)))
    by_filter = energies.sum(1) * (lower_edges <= bandwidths.unsqueeze(-1))
    return divide(by_filter[:, :_SLOW_FILTERS].sum(-1), by_filter[:, _SLOW_FILTERS:].sum(-1))


def _sample_weights(signal: Tensor, lengths: Tensor, sample_rate: int) -> Tensor:
    """For each sample, the sum of the squared windows of the frames that hold it.

    Frame j ends with hop j, and the last frame with the hop that holds the item's last sample.
    """
    by_frames_after = constant(_summed_windows, signal, signal.dtype, sample_rate)
    most_frames, hop = by_frames_after.shape
    hops = torch.arange(math.ceil(signal.shape[-1] / hop), device=signal.device)
    frames_after = ((lengths.unsqueeze(-1) - 1) // hop - hops).clamp(0, most_frames - 1)
    return by_frames_after[frames_after].flatten(1)[:, : signal.shape[-1]]


def _summed_windows(device: torch.device, sample_rate: int) -> Tensor:
    """`(frames, hop)`. Row k holds the weights of a hop that lies in its own frame and in k later ones."""
    size, hop = math.ceil(_WINDOW_SECONDS * sample_rate), math.ceil(_HOP_SECONDS * sample_rate)
    squares = torch.hamming_window(size, periodic=False, dtype=torch.float64, device="cpu").square()
    return moved(pad(squares, (-size % hop, 0)).unflatten(0, (-1, hop)).flip(0).cumsum(0), device)
