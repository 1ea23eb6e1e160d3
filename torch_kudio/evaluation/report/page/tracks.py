"""Reads the signals of one file as they were scored: its reference, and each system's estimate."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ... import scored_with
from ...corpus.recordings import Segment
from ...rows import PATH_SEPARATOR, Row

_RATES = range(1000, 384_001)  # A header that states another rate is broken.


class Sound(NamedTuple):
    """Samples in mono or stereo."""

    samples: np.ndarray  # (channels, time)
    rate: int

    @property
    def seconds(self) -> float:
        return self.samples.shape[-1] / self.rate

    @property
    def peak(self) -> float:
        return float(abs(self.samples).max(initial=0))

    def cut(self, start: float, seconds: float) -> "Sound":
        """A stretch of it, with zeros for whatever it lacks."""
        first = round(start * self.rate)
        return Sound(_span(self.samples, first, round(seconds * self.rate)), self.rate)

    def scaled(self, gain: float) -> "Sound":
        return Sound(gain * self.samples, self.rate)

    def clipped(self) -> "Sound":
        return Sound(self.samples.clip(-1, 1), self.rate)

    def at_rate(self, rate: int) -> "Sound":
        if rate == self.rate:
            return self
        from scipy.signal import resample_poly  # It takes a second to import.

        return Sound(resample_poly(self.samples, rate, self.rate, axis=-1), rate)


_NO_SOUND = Sound(np.zeros((1, 0), np.float32), 1)


@dataclass(eq=False)
class Track:
    """One signal that a card can play, or the reason why it cannot."""

    row: Row | None  # None for a reference.
    source: int | None  # Which of the row's sources it is, if the row covers several.
    sound: Sound = _NO_SOUND
    remarks: list[str] = field(default_factory=list)  # What a listener should know, in whole sentences.

    @property
    def is_playable(self) -> bool:
        return self.sound is not _NO_SOUND

    @property
    def name(self) -> str:
        name = "reference" if self.row is None else self.row.system
        return name if self.source is None else f"{name}, source {self.source + 1}"


class _Unplayable(Exception):
    """The message tells the page's reader why."""


def read_tracks(rows: Sequence[Row], focus: Row) -> list[Track]:
    """The tracks for the rows of one file, source by source. `focus` is the row whose reference is taken."""
    tracks = []
    for row in [None, *rows] if focus.reference_path else rows:
        joined_paths = (focus.reference_path if row is None else row.estimate_path) or ""
        paths = [joined_paths] if os.path.isfile(joined_paths) else joined_paths.split(PATH_SEPARATOR)
        if focus.source is not None or len(paths) == 1:  # Several files of one stem are its parts.
            tracks.append(_read_track(Track(row, None), paths, focus))
        else:
            tracks += [_read_track(Track(row, source), [path], focus) for source, path in enumerate(paths)]
    return sorted(tracks, key=lambda track: -1 if track.source is None else track.source)


def first_of_source(tracks: Sequence[Track], source: int | None) -> Track:
    """The first track of that source or, if there is none, the first of all."""
    return next((track for track in tracks if track.source == source), tracks[0])


def _read_track(track: Track, paths: list[str], focus: Row) -> Track:
    row = track.row
    if row is not None and row.status == "failed":
        track.remarks.append(f"Failed, {row.reason}.")
    if not any(paths):
        if not track.remarks:
            track.remarks.append("The results hold no path for it.")
        return track
    try:
        samples, rate = _sum_of_files(paths, focus)
    except _Unplayable as error:
        track.remarks.append(str(error))
        return track

    if not np.isfinite(samples).all():
        track.remarks.append("Its samples that are NaN or infinite are played as zeros.")
        samples = np.nan_to_num(samples, posinf=0, neginf=0)
    samples = _scored_channels(samples, row or focus)
    if len(samples) > 2:
        track.remarks.append(f"Its {len(samples)} channels are mixed into one.")
        samples = samples.mean(0, keepdims=True)

    delay = round(_delay_ms(track) * rate / 1000)
    track.sound = Sound(_without_delay(samples, delay), rate)

    scored_rate = (row or focus).sample_rate
    if scored_rate is not None and _RATES.start <= scored_rate < rate:
        track.sound = track.sound.at_rate(scored_rate)
    return track


def _sum_of_files(paths: list[str], focus: Row) -> Sound:
    """The files are cut as those of `focus` were."""
    for path in paths:
        if not os.path.isfile(path):
            raise _Unplayable(f"There is no file at {path}.")
    from ...audio import decoding, segments  # They import torch, which a page without audio does not need.

    segment = None if focus.segment_start is None else Segment(focus.segment_start, focus.seconds)
    reference_path = (focus.reference_path or "").split(PATH_SEPARATOR)[0]
    try:
        parts = [segments.read(path, segments.cut_of(path, segment, reference_path)) for path in paths]
    except decoding.BadFile as error:
        raise _Unplayable(f"The audio cannot be read: {error}.") from error
    rate = parts[0].rate
    time = max(part.samples.shape[-1] for part in parts)
    parts_agree = len({(part.rate, len(part.samples)) for part in parts}) == 1
    if not (parts_agree and time > 0 and rate in _RATES):
        raise _Unplayable("The audio is empty, or of a kind that a browser does not play.")

    total = np.zeros((len(parts[0].samples), time), np.float32)
    for part in parts:
        total[:, : part.samples.shape[-1]] += decoding.as_float(part.samples)
    return Sound(total, rate)


def _scored_channels(samples: np.ndarray, row: Row) -> np.ndarray:
    """What `--channel` or `--mono` has left of them."""
    channel = scored_with.channel_of(row)
    if channel is not None and channel < len(samples):
        return samples[[channel]]
    if any(scored_with.MONO in scored_with.words_of(text) for text in row.scored_with.values()):
        return samples.mean(0, keepdims=True)
    return samples


def _delay_ms(track: Track) -> float:
    """The delay that was taken out for scoring. If a source's own is not known, the track gets a remark."""
    row = track.row
    if row is None or not row.delay_ms:
        return 0.0
    if track.source is None:
        return row.delay_ms
    own_delay = row.of_source("delay_ms", track.source)
    if own_delay is None:
        track.remarks.append("Its delay is left in, because these results have only the largest of the sources'.")
    return own_delay or 0.0


def _without_delay(samples: np.ndarray, delay: int) -> np.ndarray:
    if delay < 0:
        return np.pad(samples, ((0, 0), (-delay, 0)))
    return _span(samples, delay, samples.shape[-1] - delay)


def _span(samples: np.ndarray, start: int, size: int) -> np.ndarray:
    """So many samples from `start` on, and at least one. Zeros stand for those that are not there."""
    size = max(size, 1)
    piece = samples[:, start : start + size]
    return np.pad(piece, ((0, 0), (0, size - piece.shape[-1])))
