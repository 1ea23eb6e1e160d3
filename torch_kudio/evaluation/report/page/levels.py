"""The levels at which a card plays its signals. They keep their differences, unless one would drown the others."""

import math
from collections.abc import Sequence

import numpy as np

from .tracks import Sound, Track, first_of_source

_MOST_DB_APART = 30  # Beside a signal that is so much louder, another can be neither heard nor seen.
_BLOCK_SECONDS = 0.02
_HEADROOM = 4  # To make room for another signal's peak, the reference is turned down by at most this factor.
_QUIETEST_PEAK = 0.02  # An excerpt whose signals all stay below this is turned up.
_RAISED_PEAK = 0.5


def bring_together(tracks: Sequence[Track]) -> None:
    """Bring a track that is on another scale, such as that of 16-bit integers, near the reference. It gets a remark.

    Both its peak and its usual level must be far off. A click changes only the first, and a leak into the rests only
    the second.
    """
    audible = _audible_with_references_first(tracks)
    peaks = {track: (track.sound.peak, _usual_peak(track.sound)) for track in audible}
    for track in audible:
        anchor = first_of_source(audible, track.source)
        gains = [of_anchor / own for of_anchor, own in zip(peaks[anchor], peaks[track], strict=True)]
        decibels = [_decibels(gain) for gain in gains]
        if min(decibels) > _MOST_DB_APART or max(decibels) < -_MOST_DB_APART:
            gain = min(gains, key=lambda gain: abs(_decibels(gain)))
            track.sound = track.sound.scaled(gain)
            track.remarks.append(f"It is {turned(gain)}, to bring it near the level of {anchor.name}.")


def common_gain(cuts: Sequence[Sound], tracks: Sequence[Track]) -> float:
    """One gain for the excerpts of some tracks. It keeps them audible and, as far as that allows, from clipping."""
    peak = max(cut.peak for cut in cuts)
    if peak == 0:
        return 1.0
    if peak < _QUIETEST_PEAK:
        return _RAISED_PEAK / peak
    ceiling = _HEADROOM * max(_audible_with_references_first(tracks)[0].sound.peak, 1)
    return 1 / min(max(peak, 1), ceiling)


def turned(gain: float) -> str:
    """A gain in words, which are empty if it rounds to 0 dB."""
    decibels = round(_decibels(gain))
    return f"turned {'up' if decibels > 0 else 'down'} by {abs(decibels)} dB" if decibels else ""


def _audible_with_references_first(tracks: Sequence[Track]) -> list[Track]:
    return sorted((track for track in tracks if track.sound.peak > 0), key=lambda track: track.row is not None)


def _usual_peak(sound: Sound) -> float:
    """The median peak of its short blocks, without those that are exactly zero."""
    sizes = abs(sound.samples).max(0)
    peaks = np.maximum.reduceat(sizes, np.arange(0, len(sizes), round(_BLOCK_SECONDS * sound.rate)))
    return float(np.median(peaks[peaks > 0]))


def _decibels(gain: float) -> float:
    return 20 * math.log10(gain)
