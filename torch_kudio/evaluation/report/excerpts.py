"""One file's audio for a page: the same stretch of its reference and of each system, with spectrograms on one scale."""

import base64
import io
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .. import scored_with
from ..corpus.recordings import Segment
from ..rows import PATH_SEPARATOR, Row

RANGE_DB = 80  # Of the spectrograms.
_LONGEST_SECONDS = 10.0
_SHORTEST_SECONDS = 3.0
_BYTES_PER_FILE = 1_000_000  # For the audio of all its players, so that a page of ten files fits in a mail.
_HOP_SECONDS = 0.016  # Between the frames of a spectrogram, which are twice as long.
_COLOURS = ((4, 4, 24), (70, 18, 110), (180, 54, 110), (248, 140, 60), (252, 250, 190))  # From quiet to loud.


@dataclass
class Player:
    """One signal on the page, or the reason why it cannot be heard."""

    name: str
    row: Row | None  # None for a reference.
    audio: str = ""  # A data URL.
    picture: str = ""  # That of its spectrogram.
    trouble: str = ""

    @property
    def transcript(self) -> str:
        """What the recogniser has heard in it, if WER or CER was scored."""
        if self.row is not None:
            for name, text in self.row.texts.items():
                if self.row.output(name).key == "transcript":
                    return text
        return ""


class Excerpt(NamedTuple):
    """The players of one file, and which stretch of it they hold."""

    players: list[Player]
    start: float = 0
    seconds: float = 0
    top_hertz: float = 0
    whole: bool = True
    lossy: bool = False


class _Sound(NamedTuple):
    samples: np.ndarray  # (channels, time)
    rate: int


class _Unplayable(Exception):
    """The message tells the page's reader why."""


def excerpt(rows: Sequence[Row], focus: Row) -> Excerpt:
    """The players for the rows of one file. A long file is cut to where `focus` differs most from the reference."""
    players = []
    playable: list[tuple[Player, _Sound]] = []
    for player, paths, delay_ms in _signals_of(rows, focus):
        players.append(player)
        try:
            playable.append((player, _read(paths, delay_ms, player.row, focus)))
        except _Unplayable as error:
            player.trouble = str(error)
    if not playable:
        return Excerpt(players)

    sounds = [sound for _, sound in playable]
    duration = max(sound.samples.shape[-1] / sound.rate for sound in sounds)
    bytes_per_second = sum(2 * len(sound.samples) * sound.rate for sound in sounds)
    lossless_seconds = _BYTES_PER_FILE / bytes_per_second
    seconds = min(duration, _LONGEST_SECONDS, max(lossless_seconds, _SHORTEST_SECONDS))
    lossy = seconds > lossless_seconds

    start = 0.0
    if seconds < duration:
        of_focus = [sound for player, sound in playable if player.row is focus]
        others = [sound for player, sound in playable if player.row is not focus]
        start = _worst_start(of_focus, others, seconds) if of_focus else _worst_start(others, [], seconds)
    cuts = [_Sound(_span(samples, round(start * rate), round(seconds * rate)), rate) for samples, rate in sounds]

    # All players share one gain, and all spectrograms one scale.
    spectrograms = [_magnitudes(cut) for cut in cuts]
    peak = max(1, *(abs(cut.samples).max() for cut in cuts))
    loudest_bin = max(1e-9, *(magnitudes.max() for magnitudes in spectrograms))
    bins = max(magnitudes.shape[1] for magnitudes in spectrograms)
    for (player, _), cut, magnitudes in zip(playable, cuts, spectrograms, strict=True):
        player.audio = _audio_url(cut.samples / peak, cut.rate, lossy)
        player.picture = _picture_url(magnitudes / loudest_bin, bins)
    top_hertz = max(cut.rate for cut in cuts) / 2
    return Excerpt(players, start, seconds, top_hertz, whole=seconds == duration, lossy=lossy)


def _signals_of(rows: Sequence[Row], focus: Row) -> Iterator[tuple[Player, list[str], float]]:
    """An empty player for the reference and for each system, with the files that it sums and their delay in ms."""
    sides: list[tuple[str, Row | None, str]] = [(row.system, row, row.estimate_path or "") for row in rows]
    if focus.reference_path:
        sides.insert(0, ("reference", None, focus.reference_path))
    for name, row, joined_paths in sides:
        paths = [joined_paths] if os.path.isfile(joined_paths) else joined_paths.split(PATH_SEPARATOR)
        if focus.source is not None or len(paths) == 1:  # Several files of one stem are its parts.
            yield Player(name, row), paths, 0.0 if row is None else row.delay_ms or 0.0
        else:  # These are a file's sources. The row has the delay of only one of them, so none is shifted.
            for number, path in enumerate(paths, 1):
                yield Player(f"{name}, source {number}", row), [path], 0.0


def _segment_of(row: Row) -> Segment | None:
    return None if row.segment_start is None else Segment(row.segment_start, row.seconds)


def _read(paths: list[str], delay_ms: float, row: Row | None, focus: Row) -> _Sound:
    """The sum of some files, in mono or stereo, with a delay taken out. It is cut as the files of `focus` were."""
    if not any(paths):
        raise _Unplayable(row.reason if row and row.reason else "The results hold no path for it.")
    for path in paths:
        if not os.path.isfile(path):
            raise _Unplayable(f"The audio is not at {path} any more.")
    from ..audio import decoding, segments  # They import torch, which a page without audio does not need.

    segment = _segment_of(focus)
    reference_path = (focus.reference_path or "").split(PATH_SEPARATOR)[0]
    try:
        parts = [segments.read(path, segments.cut_of(path, segment, reference_path)) for path in paths]
    except decoding.BadFile as error:
        raise _Unplayable(f"The audio cannot be read: {error}.") from error
    rate = parts[0].rate
    time = max(part.samples.shape[-1] for part in parts)
    parts_agree = len({(part.rate, len(part.samples)) for part in parts}) == 1
    if not (parts_agree and time > 0 and 1000 <= rate <= 192_000):
        raise _Unplayable("The audio is empty, or of a kind that a browser does not play.")

    total = sum(_span(decoding.as_float(part.samples), 0, time) for part in parts)
    samples = np.nan_to_num(total, posinf=0, neginf=0)
    channel = scored_with.channel_of(row or focus)
    if channel is not None and channel < len(samples):
        samples = samples[[channel]]
    elif len(samples) > 2:
        samples = samples.mean(0, keepdims=True)
    delay = round(delay_ms * rate / 1000)
    if delay < 0:
        return _Sound(np.pad(samples, ((0, 0), (-delay, 0))), rate)
    return _Sound(_span(samples, delay, time - delay), rate)


def _span(array: np.ndarray, start: int, size: int) -> np.ndarray:
    """So many columns from `start` on, and at least one. Zeros stand for those that the array lacks."""
    size = max(size, 1)
    piece = array[:, start : start + size]
    return np.pad(piece, ((0, 0), (0, size - piece.shape[-1])))


def _magnitudes(sound: _Sound) -> np.ndarray:
    """A spectrogram as `(frames, bins)`. Its frames and its bins are as far apart at every sample rate."""
    size = round(2 * _HOP_SECONDS * sound.rate)
    mono = sound.samples.mean(0, dtype=np.float32)
    centres = (np.arange(0, len(mono) / sound.rate, _HOP_SECONDS) * sound.rate).astype(int)
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(mono, size), size)
    window = np.hanning(size) / size
    blocks = np.array_split(centres + size // 2, len(centres) // 1024 + 1)  # In blocks, to bound the memory.
    return np.concatenate([abs(np.fft.rfft(frames[block] * window)).astype(np.float32) for block in blocks])


def _worst_start(sources: list[_Sound], others: list[_Sound], seconds: float) -> float:
    """The start of the stretch in which some sources differ most from other sounds, or without those are loudest.

    The first source is compared with the first of the others, and so on. Those start with the references.
    """
    errors = []
    for index, source in enumerate(sources):
        other = others[min(index, len(others) - 1)] if others else None
        errors.append(_error_of_each_frame(source, other))
    frames = len(errors[0])
    total = np.sum([_span(error[None], 0, frames)[0] for error in errors], 0)
    width = min(int(seconds / _HOP_SECONDS), frames)
    weights = np.hanning(width) + 1  # They put the damage near the middle of the stretch.
    return float(np.convolve(total, weights, "valid").argmax()) * _HOP_SECONDS


def _error_of_each_frame(sound: _Sound, other: _Sound | None) -> np.ndarray:
    """The squared distance between the roots of two sounds' magnitudes, after bringing them to the same level."""
    roots = np.sqrt(_magnitudes(sound))
    other_roots = np.zeros_like(roots) if other is None else np.sqrt(_magnitudes(other))
    bins = min(roots.shape[1], other_roots.shape[1])
    roots = _span(roots.T, 0, len(other_roots)).T[:, :bins]
    other_roots = other_roots[:, :bins]

    level = np.median(roots.sum(1))
    other_level = np.median(other_roots.sum(1))
    gain = other_level / level if level and other_level else 1
    return np.square(gain * roots - other_roots).sum(1)


def _audio_url(samples: np.ndarray, rate: int, lossy: bool) -> str:
    import soundfile

    stream = io.BytesIO()
    soundfile.write(stream, samples.T, rate, format="OGG" if lossy else "FLAC")
    return _data_url("audio/ogg" if lossy else "audio/flac", stream)


def _picture_url(magnitudes: np.ndarray, bins: int) -> str:
    """A spectrogram of magnitudes up to 1, with so many bins and the low frequencies at the bottom."""
    from PIL import Image

    upright = _span(magnitudes, 0, bins).T[::-1]
    shade = 1 + 20 * np.log10(upright + 1e-12) / RANGE_DB
    stops = np.linspace(0, 1, len(_COLOURS))
    channels = [np.interp(shade, stops, channel) for channel in np.transpose(_COLOURS)]
    picture = Image.fromarray(np.stack(channels, -1).astype(np.uint8)).resize((560, 128))
    stream = io.BytesIO()
    picture.save(stream, "JPEG", quality=72)
    return _data_url("image/jpeg", stream)


def _data_url(media_type: str, stream: io.BytesIO) -> str:
    return f"data:{media_type};base64,{base64.b64encode(stream.getvalue()).decode()}"
