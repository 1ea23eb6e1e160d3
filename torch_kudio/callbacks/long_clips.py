"""Keeping a clip inside the fixed tables of PESQ's C code, which does not check them.

The code has room for 50 utterances: stretches of about 0.2 s or more in which the reference stands above its noise
floor, over 0.2 s apart. A few more corrupt the score silently, and many more kill the process. So 19 s are always
safe, and a longer clip goes in whole only if a pessimistic count of its utterances stays clear of the limit.
"""

from typing import NamedTuple

import numpy as np

from .dispatch import Samples

SAFE_SECONDS = 19
MAX_SECONDS = 90  # A second table, of 1000 badly aligned intervals, can fill from 96 s on.
MAX_UTTERANCES = 44  # The count below can fall a few short of PESQ's own on contrived signals.

_STEPS = 250  # Power is followed in steps of 4 ms.
# What PESQ's speech detector hears, as (Hz, dB), measured from the package.
_MIDDLE = ((600, 0), (1000, -1), (1500, -4), (2000, -10), (2500, -15), (3250, -14))
_DETECTOR_RESPONSE = {
    "wb": ((0, -120), (100, -55), (200, -24), (300, -9), (400, -3), *_MIDDLE, (4500, -37), (8000, -55)),
    "nb": ((0, -160), (100, -85), (200, -36), (300, -15), (400, -6), *_MIDDLE, (3500, -26), (3750, -130)),
}


class Pieces(NamedTuple):
    """What PESQ is given of one item, and whether that is other than the item itself."""

    clips: list[Samples]
    split: bool


def safe_pieces(estimate: np.ndarray, reference: np.ndarray, rate: int, band: str) -> Pieces:
    """The pair itself if PESQ can take it, else pieces of under 19 s that are cut in the reference's pauses."""
    if _fits(estimate, reference, rate, band):
        return Pieces([(estimate, reference)], split=False)

    step = rate // _STEPS
    power = _power(reference, step)
    cuts = _pauses(power)
    delay = _delay(_power(estimate, step), power)
    r_cuts = [0, *(cut * step for cut in cuts), len(reference)]
    overhang = 30 * rate
    e_cuts = [max(0, cut + delay * step) for cut in (-overhang, *r_cuts[1:-1], len(reference) + overhang)]
    # PESQ brings each piece to one level, so a piece with nothing but room noise would count as speech.
    audible = np.maximum.reduceat(power, [0, *cuts]) > 1e-4 * power.max()
    return Pieces(
        [(estimate[e_cuts[i] : e_cuts[i + 1]], reference[r_cuts[i] : r_cuts[i + 1]]) for i in np.flatnonzero(audible)],
        split=True,
    )


def most_utterances(reference: np.ndarray, rate: int, band: str) -> int:
    """The most utterances that a detector like PESQ's finds, over a range of thresholds and timings around its own."""
    size = 1 << len(reference).bit_length()
    hertz, decibels = zip(*_DETECTOR_RESPONSE[band], strict=True)
    gain = 10 ** (np.interp(np.fft.rfftfreq(size, 1 / rate), hertz, decibels) / 20)
    heard = np.fft.irfft(np.fft.rfft(reference.astype(float), size) * gain)[: len(reference)]
    power = np.pad(_power(heard, rate // _STEPS), 75)
    power = power.clip(min=1e-4 * power.max())
    ceiling = power.mean()
    for _ in range(12):  # Sigma clipping, which ends at the top of the noise.
        noise = power[power <= max(ceiling, power.min())]
        ceiling = noise.mean() + 2 * noise.std()
    return max(
        _count_stretches(power > ceiling * 10 ** (offset / 10), click, pause)
        for offset in (-1, -0.5, 0.01, 0.5, 1, 3, 5)
        for click in (3, 4, 5)
        for pause in (48, 50, 52)
    )


def _count_stretches(active: np.ndarray, click: int, pause: int) -> int:
    """Stretches of about 0.18 s or more, ignoring bursts of up to `click` steps and gaps of up to `pause`."""
    starts, ends = np.flatnonzero(np.diff(active, prepend=False, append=False)).reshape(-1, 2).T
    starts, ends = starts[ends - starts > click], ends[ends - starts > click]
    if not len(starts):
        return 0
    apart = starts[1:] - ends[:-1] > pause
    return int((ends[np.append(apart, True)] - starts[np.append(True, apart)] >= 44).sum())


def _fits(estimate: np.ndarray, reference: np.ndarray, rate: int, band: str) -> bool:
    if 4 * len(reference) < rate or not reference.any():  # It will be skipped.
        return True
    if max(len(estimate), len(reference)) > MAX_SECONDS * rate:
        return False
    return len(reference) <= SAFE_SECONDS * rate or most_utterances(reference, rate, band) <= MAX_UTTERANCES


def _power(signal: np.ndarray, step: int) -> np.ndarray:
    """The energy of each whole step."""
    steps = signal[: len(signal) // step * step].reshape(-1, step)
    return np.einsum("ij,ij->i", steps, steps, dtype=float)


def _pauses(power: np.ndarray) -> list[int]:
    """Steps 9 to 18 s apart, each the centre of the quietest 0.3 s within reach, and none in the last 9 s."""
    loudness = np.convolve(power, np.hanning(75), "same")
    cuts = [0]
    while len(power) - cuts[-1] >= SAFE_SECONDS * _STEPS:
        first, last = cuts[-1] + 9 * _STEPS, min(cuts[-1] + 18 * _STEPS, len(power) - 9 * _STEPS)
        cuts.append(first + int(loudness[first:last].argmin()))
    return cuts[1:]


def _delay(estimate_power: np.ndarray, reference_power: np.ndarray) -> int:
    """The steps by which the estimate's envelope lags, so that it is cut in the same pauses."""
    if not estimate_power.any():
        return 0
    e, r = np.sqrt(estimate_power), np.sqrt(reference_power)
    size = 1 << (len(e) + len(r)).bit_length()
    lag = int(np.fft.irfft(np.fft.rfft(e - e.mean(), size) * np.fft.rfft(r - r.mean(), size).conj()).argmax())
    return lag if lag < len(e) else lag - size
