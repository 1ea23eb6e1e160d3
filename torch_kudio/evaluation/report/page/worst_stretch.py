"""Finds the stretch of a long file in which an estimate differs most from what it is compared with.

The two are compared by the square roots of their magnitudes, so that quiet sounds count too. An estimate may be louder
or softer as a whole without being damaged. Its level is therefore read where it matches best, because any share of the
rest may be damaged or silent.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .spectra import HOP_SECONDS, spectra_in_blocks
from .tracks import Sound

_WORST_FRAMES = 60  # About a second. An excerpt always holds the worst run of so many frames.
_LEVEL_FRAMES = 30  # Levels are compared over runs of so many frames,
_ACTIVE_SHARE = 0.05  # in which the other sound has at least this share of its strongest run's sum.
_MISFIT_MARGIN = 0.05  # A run matches well if its misfit, from 0 to 1, is within this much of the best.
_SAME_LEVEL = 1.12  # This ratio of the roots is 2 dB.
_IN_PHASE = 0.9  # From this correlation of the complex spectra on, the waveforms match, and not just the magnitudes.
_PHASE_WEIGHT = 0.3


class _FrameSums(NamedTuple):
    """Sums over the channels and bins of each frame, or of each run of frames."""

    own: np.ndarray  # The estimate's squared roots.
    other: np.ndarray  # The other sound's.
    shared: np.ndarray  # The products of their roots.
    in_phase: np.ndarray  # The same, each times the cosine of the difference in phase.


def worst_start(pairs: Sequence[tuple[Sound, Sound | None]], seconds: float) -> float:
    """The start of the excerpt in which some estimates differ most from their partners or, without, are loudest."""
    errors = [_error_of_each_frame(estimate, other) for estimate, other in pairs]
    total = np.zeros(max(map(len, errors)))
    for error in errors:
        total[: len(error)] += error

    width = int(seconds / HOP_SECONDS)
    if width >= len(total):
        return 0.0
    worst = int(np.convolve(total, np.ones(_WORST_FRAMES), "valid").argmax())
    weights = np.hanning(width) + 2  # They put the damage near the middle of the excerpt.
    first = max(worst + _WORST_FRAMES - width, 0)
    around_the_worst = total[first : worst + width]
    return (first + int(np.convolve(around_the_worst, weights, "valid").argmax())) * HOP_SECONDS


def _error_of_each_frame(estimate: Sound, other: Sound | None) -> np.ndarray:
    if other is None:
        return np.concatenate([abs(block).sum((0, 2)) for block in spectra_in_blocks(estimate)])

    rate = min(estimate.rate, other.rate)
    other = other.at_rate(rate)
    sums = _frame_sums(estimate.at_rate(rate).cut(0, other.seconds), other)
    level, polarity = _level_and_polarity(sums)

    energies = sums.own / level**2 + sums.other
    error = energies - 2 * sums.shared / level
    if polarity != 0:  # A vocoder, for one, makes up phases of its own. Those are no damage.
        error += _PHASE_WEIGHT * (energies - 2 * polarity * sums.in_phase / level)
    return error


def _frame_sums(estimate: Sound, other: Sound) -> _FrameSums:
    """The two have one rate and length. A mono sound stands for every channel."""
    blocks = []
    for spectra in zip(spectra_in_blocks(estimate), spectra_in_blocks(other), strict=True):
        own, others = np.broadcast_arrays(*(spectrum / np.sqrt(abs(spectrum) + 1e-20) for spectrum in spectra))
        products = own * others.conj()
        terms = (abs(own) ** 2, abs(others) ** 2, abs(products), products.real)
        blocks.append([term.sum((0, 2), dtype=np.float64) for term in terms])
    return _FrameSums(*np.concatenate(blocks, axis=1))


def _level_and_polarity(frames: _FrameSums) -> tuple[float, float]:
    """The ratio of the estimate's roots to the other's, and 1 or -1 if their waveforms match, or else 0."""
    runs = _FrameSums(*(np.convolve(sums, np.ones(_LEVEL_FRAMES)) for sums in frames))
    both_sound = (runs.other > _ACTIVE_SHARE * runs.other.max()) & (runs.shared > 0)
    if not both_sound.any():
        return 1.0, 0.0
    runs = _FrameSums(*(sums[both_sound] for sums in runs))

    misfits = 1 - runs.shared**2 / (runs.own * runs.other)
    matching = misfits <= misfits.min() + _MISFIT_MARGIN
    levels = (runs.shared / runs.other)[matching]
    has_kept_its_level = (abs(np.log(levels)) < np.log(_SAME_LEVEL)).any()
    level = 1.0 if has_kept_its_level else float(np.median(levels))

    correlations = (runs.in_phase / runs.shared)[matching]
    if correlations.max() > _IN_PHASE:
        return level, 1.0
    return level, -1.0 if correlations.min() < -_IN_PHASE else 0.0
