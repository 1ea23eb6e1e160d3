"""Finds the stretch of a long file in which an estimate differs most from what it is compared with.

The two are compared by the square roots of their magnitudes, so that quiet sounds count too. An estimate may be louder
or softer as a whole without being damaged. Its level is therefore read where it matches best, because any share of the
rest may be damaged or silent.

If only a small part matches at the other sound's own level and polarity, there are two readings: that part is all that
is healthy, or it is the damage in a file with another gain. The excerpt is then one that is bad in both readings, which
puts the change from one part to the other in it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .spectra import HOP_SECONDS, spectra_in_blocks
from .tracks import Sound

_WORST_FRAMES = 60  # The worst run of so many frames, about a second, is what an excerpt is built around.
_LEVEL_FRAMES = 30  # Levels are compared over runs of so many frames.
_ACTIVE_SHARE = 0.05  # A run counts if the other sound has at least this share of its strongest run's sum.
_MISFIT_MARGIN = 0.05  # A run matches well if its misfit, from 0 to 1, is within this much of the best.
_SAME_LEVEL = 1.12  # This ratio of the roots is 2 dB.
_IN_PHASE = 0.9  # From this correlation of the complex spectra on, the waveforms match, and not just the magnitudes.
_PHASE_WEIGHT = 0.3
_NO_COINCIDENCE = 0.2  # If this share of the matching runs is unchanged, there is only one reading.


class _Reading(NamedTuple):
    """How a healthy stretch of the estimate relates to the other sound."""

    level: float  # The ratio of their roots.
    polarity: float  # 1 or -1 if their waveforms match, and 0 if only their magnitudes do.


class _FrameSums(NamedTuple):
    """Sums over the channels and bins of each frame, or of each run of frames."""

    own: np.ndarray  # The estimate's squared roots.
    other: np.ndarray  # The other sound's.
    shared: np.ndarray  # The products of their roots.
    in_phase: np.ndarray  # The same, each times the cosine of the difference in phase.


def worst_start(pairs: Sequence[tuple[Sound, Sound | None]], seconds: float) -> float:
    """The start of the excerpt in which some estimates differ most from their partners or, without, are loudest."""
    errors = [_errors_of_each_frame(estimate, other) for estimate, other in pairs]
    totals = np.zeros((2, max(error.shape[1] for error in errors)))
    for error in errors:
        totals[:, : error.shape[1]] += error

    width = int(seconds / HOP_SECONDS)
    if width >= totals.shape[1]:
        return 0.0
    weights = np.hanning(width) + 2  # They put the damage near the middle of the excerpt.
    as_it_is, by_majority = (np.convolve(total, weights, "valid") for total in totals)
    badness = as_it_is**2 * by_majority  # Most systems keep their level, so that reading counts twice.

    worst, other_worst = (int(np.convolve(total, np.ones(_WORST_FRAMES), "valid").argmax()) for total in totals)
    if abs(worst - other_worst) > _WORST_FRAMES:
        return int(badness.argmax()) * HOP_SECONDS
    first = max(worst + _WORST_FRAMES - width, 0)  # The starts from here up to `worst` hold the worst run.
    return (first + int(badness[first : worst + 1].argmax())) * HOP_SECONDS


def _errors_of_each_frame(estimate: Sound, other: Sound | None) -> np.ndarray:
    """The errors in both readings, as `(2, frames)`. Without another sound, they are the estimate's own size."""
    if other is None:
        sizes = np.concatenate([abs(block).sum((0, 2)) for block in spectra_in_blocks(estimate)])
        return np.stack([sizes, sizes])

    rate = min(estimate.rate, other.rate)
    other = other.at_rate(rate)
    sums = _frame_sums(estimate.at_rate(rate).cut(0, other.seconds), other)
    errors = []
    for level, polarity in _readings(sums):
        energies = sums.own / level**2 + sums.other
        error = energies - 2 * sums.shared / level
        if polarity != 0:  # A vocoder, for one, makes up phases of its own. Those are no damage.
            error += _PHASE_WEIGHT * (energies - 2 * polarity * sums.in_phase / level)
        errors.append(error.clip(min=0))
    return np.stack(errors)


def _frame_sums(estimate: Sound, other: Sound) -> _FrameSums:
    """The two have one rate and length. A mono sound stands for every channel."""
    blocks = []
    for spectra in zip(spectra_in_blocks(estimate), spectra_in_blocks(other), strict=True):
        own, others = np.broadcast_arrays(*(spectrum / np.sqrt(abs(spectrum) + 1e-20) for spectrum in spectra))
        products = own * others.conj()
        terms = (abs(own) ** 2, abs(others) ** 2, abs(products), products.real)
        blocks.append([term.sum((0, 2), dtype=np.float64) for term in terms])
    return _FrameSums(*np.concatenate(blocks, axis=1))


def _readings(frames: _FrameSums) -> tuple[_Reading, _Reading]:
    """The reading that takes the estimate as it is, and that of most of its matching runs. Usually they are one."""
    runs = _FrameSums(*(np.convolve(sums, np.ones(_LEVEL_FRAMES)) for sums in frames))
    both_sound = (runs.other > _ACTIVE_SHARE * runs.other.max()) & (runs.shared > 0)
    if not both_sound.any():
        return _Reading(1, 0), _Reading(1, 0)
    runs = _FrameSums(*(sums[both_sound] for sums in runs))

    misfits = 1 - runs.shared**2 / (runs.own * runs.other)
    matching = misfits <= misfits.min() + _MISFIT_MARGIN
    levels = (runs.shared / runs.other)[matching]
    correlations = (runs.in_phase / runs.shared)[matching]
    waveforms_match = abs(correlations).max() > _IN_PHASE

    as_it_is = _Reading(1, 1 if waveforms_match else 0)
    by_majority = _Reading(np.median(levels), np.sign(np.median(correlations)) if waveforms_match else 0)
    is_unchanged = abs(np.log(levels)) < np.log(_SAME_LEVEL)
    if waveforms_match:
        is_unchanged &= correlations > 0
    if is_unchanged.mean() >= _NO_COINCIDENCE:
        return as_it_is, as_it_is
    return (as_it_is if is_unchanged.any() else by_majority), by_majority
