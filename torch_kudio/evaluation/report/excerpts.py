"""One file's audio for a page: the same stretch of its reference and of each system, with spectrograms on one scale."""

import base64
import io
import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..rows import PATHS, Row

RANGE_DB = 80
_LONGEST, _SHORTEST = 10.0, 3.0  # Seconds.
_BYTES = 1_000_000  # Of one file's audio, so that ten files fit in a mail.
_STEP = 0.016  # Seconds between frames, which are twice as long.
_COLOURS = ((4, 4, 24), (70, 18, 110), (180, 54, 110), (248, 140, 60), (252, 250, 190))


class Track(NamedTuple):
    """A player, or the reason why there is none."""

    name: str
    row: Row | None  # None for a reference.
    audio: str = ""  # A data URL, like the picture.
    picture: str = ""
    trouble: str = ""


class Excerpt(NamedTuple):
    """The tracks, and what they show."""

    tracks: list[Track]
    start: float = 0
    seconds: float = 0
    top_hertz: float = 0
    whole: bool = True
    lossy: bool = False


class _Sound(NamedTuple):
    samples: np.ndarray  # (channels, time)
    rate: int


def excerpt(rows: Sequence[Row], focus: Row, per_source: bool) -> Excerpt:
    """Of the rows of one file. A long one is cut to where the `focus` differs most from the reference."""
    tracks, sounds = [], {}
    for name, row, column in [
        ("reference", focus, "reference_path"),
        *((r["system"], r, "estimate_path") for r in rows),
    ]:
        cell, own = row.get(column, ""), row if column == "estimate_path" else None
        paths = [cell] if os.path.isfile(cell) else cell.split(PATHS) if cell or own else []
        for number, group in enumerate([paths] if per_source and paths else [[path] for path in paths], 1):
            sound = _read(group, row, own is not None and (per_source or len(paths) == 1))
            label = name if per_source or len(paths) == 1 else f"{name}, source {number}"
            tracks.append(Track(label, own, trouble=sound if isinstance(sound, str) else ""))
            sounds.update({} if isinstance(sound, str) else {len(tracks) - 1: sound})
    if not sounds:
        return Excerpt(tracks)

    duration = max(x.shape[-1] / rate for x, rate in sounds.values())
    affordable = _BYTES / sum(2 * len(x) * rate for x, rate in sounds.values())
    seconds, start = min(duration, _LONGEST, max(affordable, _SHORTEST)), 0.0
    if seconds < duration:
        own_sounds = [sound for index, sound in sounds.items() if tracks[index].row is focus]
        others = [sound for index, sound in sounds.items() if tracks[index].row is not focus]
        start = _worst_start(own_sounds or others, others if own_sounds else [], seconds)
    cut = {
        index: _Sound(_span(x, round(start * rate), round(seconds * rate)), rate) for index, (x, rate) in sounds.items()
    }
    levels, peak = (
        {index: _levels(sound) for index, sound in cut.items()},
        max(1, *(abs(x).max() for x, _ in cut.values())),
    )
    top, bins = max(1e-9, *(level.max() for level in levels.values())), max(level.shape[1] for level in levels.values())
    for index, (x, rate) in cut.items():
        audio, picture = _audio(x / peak, rate, seconds > affordable), _picture(levels[index] / top, bins)
        tracks[index] = tracks[index]._replace(audio=audio, picture=picture)
    return Excerpt(
        tracks, start, seconds, max(rate for _, rate in cut.values()) / 2, seconds == duration, seconds > affordable
    )


def _read(paths: list[str], row: Row, shifted: bool) -> _Sound | str:
    """The sum of some files, if `shifted` less the row's delay, which of several sources is only one's."""
    if not any(paths):
        return row.get("reason", "The results hold no path for it.")
    if gone := [path for path in paths if not os.path.isfile(path)]:
        return f"The audio is not at {gone[0]} any more."
    from ..audio import decoding as audio  # It brings torch, which a page without audio does not need.

    try:
        parts = [audio.read(path) for path in paths]
    except audio.BadFile as error:
        return f"The audio cannot be read: {error}."
    rate, time = parts[0].rate, max(part.samples.shape[-1] for part in parts)
    if len({(part.rate, len(part.samples)) for part in parts}) > 1 or not (time and 1000 <= rate <= 192_000):
        return "The audio is empty, or of a kind that a browser does not play."
    samples = np.nan_to_num(sum(_span(audio.as_float(part.samples), 0, time) for part in parts), posinf=0, neginf=0)
    delay = round(row.get("delay_ms", 0) * rate / 1000) * shifted
    samples = samples if len(samples) <= 2 else samples.mean(0, keepdims=True)
    return _Sound(_span(np.pad(samples, ((0, 0), (max(-delay, 0), 0))), max(delay, 0), max(time - delay, 1)), rate)


def _span(samples: np.ndarray, start: int, size: int) -> np.ndarray:
    piece = samples[:, start : start + size]
    return np.pad(piece, ((0, 0), (0, max(size, 1) - piece.shape[-1])))


def _levels(sound: _Sound) -> np.ndarray:
    """Magnitudes as `(frames, bins)`. Frames and bins are as far apart at every rate."""
    size, mono = round(2 * _STEP * sound.rate), sound.samples.mean(0, dtype=np.float32)
    starts = (np.arange(0, len(mono) / sound.rate, _STEP) * sound.rate).astype(int)
    frames, window = np.lib.stride_tricks.sliding_window_view(np.pad(mono, size), size), np.hanning(size) / size
    blocks = np.array_split(starts + size // 2, len(starts) // 1024 + 1)
    return np.concatenate([abs(np.fft.rfft(frames[block] * window)).astype(np.float32) for block in blocks])


def _worst_start(own: list[_Sound], others: list[_Sound], seconds: float) -> float:
    """Where the roots of the magnitudes differ most, whatever the gain, or without any other sound are largest."""
    errors = []
    for index, sound in enumerate(own):
        x = np.sqrt(_levels(sound))
        y = np.sqrt(_levels(others[min(index, len(others) - 1)])) if others else 0 * x
        x = _span(x.T, 0, len(y)).T
        x, y = x[:, : y.shape[1]], y[:, : x.shape[1]]
        gain = np.median(y.sum(1)) / np.median(x.sum(1)) if np.median(x.sum(1)) and np.median(y.sum(1)) else 1
        errors.append(np.square(gain * x - y).sum(1))
    error, width = (
        sum(_span(own[None], 0, len(errors[0]))[0] for own in errors),
        min(int(seconds / _STEP), len(errors[0])),
    )
    return float(np.convolve(np.asarray(error), np.hanning(width) + 1, "valid").argmax()) * _STEP


def _audio(samples: np.ndarray, rate: int, lossy: bool) -> str:
    import soundfile

    soundfile.write(stream := io.BytesIO(), samples.T, rate, format="OGG" if lossy else "FLAC")
    return _url("audio/ogg" if lossy else "audio/flac", stream)


def _picture(levels: np.ndarray, bins: int) -> str:
    from PIL import Image

    shade = 1 + 20 * np.log10(_span(levels, 0, bins).T[::-1] + 1e-12) / RANGE_DB
    colours = [np.interp(shade, np.linspace(0, 1, len(_COLOURS)), channel) for channel in zip(*_COLOURS, strict=True)]
    Image.fromarray(np.stack(colours, -1).astype(np.uint8)).resize((560, 128)).save(
        stream := io.BytesIO(), "JPEG", quality=72
    )
    return _url("image/jpeg", stream)


def _url(kind: str, stream: io.BytesIO) -> str:
    return f"data:{kind};base64,{base64.b64encode(stream.getvalue()).decode()}"
