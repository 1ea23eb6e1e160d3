"""Keeping a clip inside the fixed tables of PESQ's C code, which does not check them.

The code has room for 50 utterances: stretches of about 0.2 s or more in which the reference stands above its noise
floor, over 0.2 s apart. A few more corrupt the score silently, and many more kill the process. So 19 s are always
safe, and a longer clip goes in whole only if a pessimistic count of its utterances stays clear of the limit.
"""

import itertools
from typing import NamedTuple

import numpy as np

from .dispatch import Samples

SAFE_SECONDS = 19
MAX_SECONDS = 90  # A second table, of 1000 badly aligned intervals, can fill from 96 s on.
MAX_UTTERANCES = 44  # The count below can fall a few short of PESQ's own on contrived signals.

_STEPS_PER_SECOND = 250  # Power is followed in steps of 4 ms.
_SHORTEST_UTTERANCE = 44  # In steps, which is about 0.18 s.
_POWER_FLOOR = 1e-4  # Power that is 40 dB or more below the loudest step counts as silence.
# The frequency response of PESQ's speech detector, as (Hz, dB), measured from the package.
_MIDDLE = ((600, 0), (1000, -1), (1500, -4), (2000, -10), (2500, -15), (3250, -14))
_DETECTOR_RESPONSE = {
    "wb": ((0, -120), (100, -55), (200, -24), (300, -9), (400, -3), *_MIDDLE, (4500, -37), (8000, -55)),
    "nb": ((0, -160), (100, -85), (200, -36), (300, -15), (400, -6), *_MIDDLE, (3500, -26), (3750, -130)),
}


class Pieces(NamedTuple):
    """The pairs of clips that PESQ scores for one item."""

    clips: list[Samples]
    split: bool  # False if the only clip is the whole item.


def safe_pieces(estimate: np.ndarray, reference: np.ndarray, rate: int, band: str) -> Pieces:
    """The pair itself if PESQ can take it, else pieces of under 19 s that are cut in the reference's pauses."""
    if _fits(estimate, reference, rate, band):
        return Pieces([(estimate, reference)], split=False)

    step = rate // _STEPS_PER_SECOND
    power = _power(reference, step)
    pauses = _pauses(power)
    cuts = [pause * step for pause in pauses]
    reference_bounds = [0, *cuts, len(reference)]

    # The estimate is cut in the same pauses. Its first and last pieces may reach 30 s beyond the reference.
    delay = _delay(_power(estimate, step), power) * step
    overhang = 30 * rate
    estimate_bounds = [max(0, bound + delay) for bound in (-overhang, *cuts, len(reference) + overhang)]

    # PESQ brings each piece to one level, so a piece with nothing but room noise would count as speech.
    peak_of_piece = np.maximum.reduceat(power, [0, *pauses])
    is_audible = peak_of_piece > _POWER_FLOOR * power.max()
    clips = []
    for index in np.flatnonzero(is_audible):
        estimate_piece = estimate[estimate_bounds[index] : estimate_bounds[index + 1]]
        reference_piece = reference[reference_bounds[index] : reference_bounds[index + 1]]
        clips.append((estimate_piece, reference_piece))
    return Pieces(clips, split=True)


def most_utterances(reference: np.ndarray, rate: int, band: str) -> int:
    """The most utterances that a detector like PESQ's finds, over a range of thresholds and timings around its own."""
    heard = _filter_like_detector(reference, rate, band)
    power = np.pad(_power(heard, rate // _STEPS_PER_SECOND), 75)  # PESQ adds 0.3 s of silence at each end.
    power = power.clip(min=_POWER_FLOOR * power.max())
    noise_ceiling = _noise_ceiling(power)

    offsets_db = (-1, -0.5, 0.01, 0.5, 1, 3, 5)
    longest_clicks = (3, 4, 5)
    longest_gaps = (48, 50, 52)
    counts = []
    for offset_db, longest_click, longest_gap in itertools.product(offsets_db, longest_clicks, longest_gaps):
        is_active = power > noise_ceiling * 10 ** (offset_db / 10)
        counts.append(_count_utterances(is_active, longest_click, longest_gap))
    return max(counts)


def _filter_like_detector(signal: np.ndarray, rate: int, band: str) -> np.ndarray:
    size = 1 << len(signal).bit_length()
    response = np.array(_DETECTOR_RESPONSE[band])
    gain_db = np.interp(np.fft.rfftfreq(size, 1 / rate), response[:, 0], response[:, 1])
    spectrum = np.fft.rfft(signal.astype(float), size) * 10 ** (gain_db / 20)
    return np.fft.irfft(spectrum)[: len(signal)]


def _noise_ceiling(power: np.ndarray) -> float:
    """The power at the top of the noise, found by sigma clipping."""
    ceiling = power.mean()
    for _ in range(12):
        noise = power[power <= max(ceiling, power.min())]
        ceiling = noise.mean() + 2 * noise.std()
    return ceiling


def _count_utterances(is_active: np.ndarray, longest_click: int, longest_gap: int) -> int:
    """Count the long stretches of active steps, after dropping clicks and bridging gaps. Both limits are in steps."""
    edges = np.flatnonzero(np.diff(is_active, prepend=False, append=False))
    starts, ends = edges[0::2], edges[1::2]
    is_speech = ends - starts > longest_click
    starts, ends = starts[is_speech], ends[is_speech]
    if len(starts) == 0:
        return 0
    is_pause = starts[1:] - ends[:-1] > longest_gap
    utterance_starts = starts[np.append(True, is_pause)]
    utterance_ends = ends[np.append(is_pause, True)]
    return int((utterance_ends - utterance_starts >= _SHORTEST_UTTERANCE).sum())


def _fits(estimate: np.ndarray, reference: np.ndarray, rate: int, band: str) -> bool:
    """Whether PESQ can be given the pair whole."""
    if 4 * len(reference) < rate or not reference.any():  # A reference that is too short or silent will be skipped.
        return True
    if max(len(estimate), len(reference)) > MAX_SECONDS * rate:
        return False
    return len(reference) <= SAFE_SECONDS * rate or most_utterances(reference, rate, band) <= MAX_UTTERANCES


def _power(signal: np.ndarray, step: int) -> np.ndarray:
    """The energy of each whole step of `step` samples."""
    steps = signal[: len(signal) // step * step].reshape(-1, step)
    return np.einsum("ij,ij->i", steps, steps, dtype=float)


def _pauses(power: np.ndarray) -> list[int]:
    """The steps at which to cut. Each is the centre of the quietest 0.3 s that lies 9 to 18 s after the cut before it.

    No cut falls in the last 9 s.
    """
    loudness = np.convolve(power, np.hanning(75), "same")
    shortest_piece = 9 * _STEPS_PER_SECOND
    longest_piece = 18 * _STEPS_PER_SECOND
    pauses = []
    start = 0
    while len(power) - start >= SAFE_SECONDS * _STEPS_PER_SECOND:
        earliest = start + shortest_piece
        latest = min(start + longest_piece, len(power) - shortest_piece)
        start = earliest + int(loudness[earliest:latest].argmin())
        pauses.append(start)
    return pauses


def _delay(estimate_power: np.ndarray, reference_power: np.ndarray) -> int:
    """The steps by which the estimate's envelope lags behind the reference's, by cross-correlation."""
    if not estimate_power.any():
        return 0
    size = 1 << (len(estimate_power) + len(reference_power)).bit_length()

    def envelope_spectrum(power: np.ndarray) -> np.ndarray:
        envelope = np.sqrt(power)
        return np.fft.rfft(envelope - envelope.mean(), size)

    correlation = np.fft.irfft(envelope_spectrum(estimate_power) * envelope_spectrum(reference_power).conj())
    lag = int(correlation.argmax())
    return lag if lag < len(estimate_power) else lag - size  # Negative lags wrap round to the end.
