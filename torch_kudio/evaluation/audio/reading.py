"""Reads a recording's files as the run's options ask: their segment, their sum, their channel and their rate."""

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from ..corpus.listing import Held, Summed
from ..corpus.recordings import Paths
from ..settings import Settings
from . import decoding, segments
from .decoding import Audio, BadFile
from .segments import Cut

Decoded: TypeAlias = Audio | BadFile  # A file's audio, or the error that reading it gave.


def read_all(
    paths: Paths, settings: Settings, *, role: str = "file", cut_of: Callable[[str], Cut] = lambda path: Cut()
) -> list[Decoded]:
    """Decode some files. A mixture stands for every source, so a path may repeat. It is read once.

    Args:
        role: What notes call these files: "reference" or "estimate".
        cut_of: Gives what to read of each file.
    """
    decoded: dict[object, Decoded] = {}
    files = []
    for path in paths:
        key = id(path) if isinstance(path, Held) else path  # The sources of one array share its name.
        if key not in decoded:
            try:
                decoded[key] = _read(path, cut_of(path), settings, role)
            except BadFile as error:
                decoded[key] = BadFile(str(error))  # A new one, without the traceback that holds the decoder's buffers.
        files.append(decoded[key])
    return files


def added_up(sources: Sequence[np.ndarray], time: int) -> np.ndarray:
    """The sum of some signals, each padded with zeros to at least so many samples."""
    equally_long = [padded(samples, time) for samples in sources]
    if len(equally_long) == 1:
        return equally_long[0]
    return functools.reduce(np.add, map(decoding.as_float, equally_long))


def padded(samples: np.ndarray, time: int) -> np.ndarray:
    """The samples, followed by zeros if there are fewer than `time`."""
    missing = time - samples.shape[-1]
    return np.pad(samples, ((0, 0), (0, missing))) if missing > 0 else samples


def _read(path: str, cut: Cut, settings: Settings, role: str) -> Audio:
    if isinstance(path, Summed):
        return _sum_of_files([_read(part, cut, settings, role) for part in path.parts])
    audio = segments.read(path, cut)

    channels = len(audio.samples)
    if settings.mono:
        audio = audio._replace(samples=decoding.as_float(audio.samples).mean(0, keepdims=True))
    elif settings.channel is not None and channels > 1:
        if settings.channel >= channels:
            raise BadFile(f"mismatched: {path} has no channel {settings.channel}, only 0 to {channels - 1}")
        audio = audio._replace(samples=audio.samples[[settings.channel]])

    rate = settings.resample_to
    if rate is not None and rate != audio.rate:
        converted = audio._replace(samples=decoding.convert(audio, rate), rate=rate)
        return converted.noting(f"the {role} is converted from {audio.rate} Hz to {rate} Hz")
    return audio


def _sum_of_files(parts: list[Audio]) -> Audio:
    """A mono part is added to every channel of the others."""
    channel_counts = {len(part.samples) for part in parts} - {1}
    if len({part.rate for part in parts}) > 1 or len(channel_counts) > 1:
        raise BadFile("mismatched: the files of one stem differ in sample rate or channels")
    time = max(part.samples.shape[-1] for part in parts)
    total = Audio(added_up([part.samples for part in parts], time), parts[0].rate)
    return total.noting(*(part.note for part in parts))
