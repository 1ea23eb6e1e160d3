"""The short-time spectra from which a page's pictures are drawn and its excerpts are chosen."""

from collections.abc import Iterator

import numpy as np
from scipy.fft import rfft

from .tracks import Sound

HOP_SECONDS = 0.016  # Between two frames, which are twice as long.
_FRAMES_AT_ONCE = 1024


def spectra_in_blocks(sound: Sound) -> Iterator[np.ndarray]:
    """Complex spectra as `(channels, frames, bins)`, a block of frames at a time so that an hour fits in memory."""
    size = round(2 * HOP_SECONDS * sound.rate)
    window = (np.hanning(size) / size).astype(np.float32)
    padded = np.pad(sound.samples, ((0, 0), (size // 2, size)))
    frames = np.lib.stride_tricks.sliding_window_view(padded, size, axis=-1)
    centres = (np.arange(0, sound.seconds, HOP_SECONDS) * sound.rate).astype(int)
    for first in range(0, len(centres), _FRAMES_AT_ONCE):
        yield rfft(frames[:, centres[first : first + _FRAMES_AT_ONCE]] * window)
