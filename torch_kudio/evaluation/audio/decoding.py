"""The samples of one file, whole or not at all: by soundfile, or by PyAV where that cannot read all of it."""

import math
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import torch

from ...convention import MAX_SAMPLE_RATE, as_signal
from ...errors import DependencyError, InputError, require
from ...primitives import conversion
from ..corpus.listing import Held
from . import containers

MAX_HOURS = 2

_MOST_TAPS = 2**22  # The filter bank for 16001 to 16000 Hz would take gigabytes.
_UNKNOWN_FRAMES = 2**62  # And more: what libsndfile says of a FLAC file that was written to a pipe.
_ID3V1 = 128
_STATE_THEIR_LENGTH = {"flac", "wv", "mov", "matroska", "asf", "ape", "tta", "aiff"}  # For others FFmpeg estimates it.
_NOTES = {
    "overstated": "the header declares a few bytes more than the file holds",
    "unfinished": "the header was never finished, so the file is read to its end",
}


class BadFile(Exception):
    """A file cannot be scored. The message is the reason for its row: a keyword, a colon and the details."""


class _NotWhole(Exception):
    """soundfile would read only a part of a file."""


class Audio(NamedTuple):
    """Decoded samples as `(channels, time)`: int16 as stored, which is cheapest, or else float32."""

    samples: np.ndarray
    rate: int
    note: str = ""


class Header(NamedTuple):
    """What a file declares."""

    rate: int
    frames: int
    channels: int


def read_header(path: str) -> Header:
    """A file's size without decoding it, or a generous guess if it declares none."""
    if isinstance(path, Held):
        return Header(path.rate, (0, *path.signal.shape)[-1], math.prod(path.signal.shape[:-1]))
    soundfile = require("soundfile", "Reading audio files")
    with _opened(path) as stream:
        guess = 8 * os.fstat(stream.fileno()).st_size
        try:
            with soundfile.SoundFile(os.dup(stream.fileno())) as file:
                frames = file.frames if 0 < file.frames < _UNKNOWN_FRAMES else guess // 4
                return Header(file.samplerate, frames, file.channels)
        except soundfile.SoundFileError as error:
            with _media(stream, path, error) as (track, seconds):
                return Header(track.rate, round(seconds * track.rate) or guess, track.channels)


def read(path: str) -> Audio:
    """Decode a whole, finite file."""
    source = _held(path) if isinstance(path, Held) else _decoded(path)
    if source.samples.dtype != np.int16 and not np.isfinite(source.samples).all():
        raise BadFile(f"non-finite: {path} holds NaN or inf")
    return source


def _held(held: Held) -> Audio:
    shape = tuple(held.signal.shape)
    if len(shape) not in (1, 2) or (len(shape) == 2 and shape[0] > max(shape[1], 16)):
        raise InputError(f"Clips must be (time,) or (channels, time), but {held} is {shape}.")
    return Audio(np.atleast_2d(as_signal(held.signal, held).detach().cpu().float().numpy()), held.rate)


def _decoded(path: str) -> Audio:
    soundfile = require("soundfile", "Reading audio files")
    with _opened(path) as stream:
        fault = containers.fault_of(stream)
        if fault == "cut":
            raise BadFile(f"truncated: {path} ends before its header says it should")
        try:
            if fault == "unfinished":
                raise _NotWhole("its header does not count all of its samples")
            samples, rate = _by_soundfile(soundfile, stream, path)
        except (soundfile.SoundFileError, _NotWhole) as error:
            samples, rate = _by_pyav(stream, path, error)
    return Audio(samples, rate, _NOTES.get(fault or "", ""))


def as_float(samples: np.ndarray) -> np.ndarray:
    """Samples as float32 in [-1, 1)."""
    return samples * np.float32(2**-15) if samples.dtype == np.int16 else samples


def convert(source: Audio, rate: int) -> np.ndarray:
    """The samples at another rate."""
    mismatch, change = f"mismatched: {source.rate} Hz for a reference at {rate} Hz", Fraction(rate, source.rate)
    if change.numerator * change.denominator > _MOST_TAPS:
        raise BadFile(f"{mismatch}, too odd a ratio to convert")
    try:
        conversion.require_converter(source.rate, rate)
    except DependencyError as error:
        raise BadFile(f"{mismatch}. {error}") from error
    return conversion.convert(torch.from_numpy(as_float(source.samples)), change).numpy()


@contextmanager
def _opened(path: str) -> Iterator[BinaryIO]:
    if not path:
        raise BadFile("missing: no file has this name")
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):  # Opening a pipe would wait for ever.
            raise BadFile(f"unreadable: {path} is not a regular file")
        if not os.path.getsize(path):
            raise BadFile(f"unreadable: {path} is empty")
        with open(path, "rb", buffering=0) as stream:
            yield stream
    except FileNotFoundError as error:
        raise BadFile(f"missing: there is no {path}") from error
    except (OSError, ValueError, MemoryError) as error:
        raise BadFile(f"unreadable: {path} ({_cause(error)})") from error


def _by_soundfile(soundfile: Any, stream: BinaryIO, path: str) -> tuple[np.ndarray, int]:
    stream.seek(0)
    with soundfile.SoundFile(os.dup(stream.fileno())) as file:
        if file.frames >= _UNKNOWN_FRAMES:
            raise _NotWhole("it does not state its length")
        _check_limits(path, file.frames / file.samplerate, file.samplerate)
        samples = file.read(file.frames, dtype="int16" if file.subtype == "PCM_16" else "float32", always_2d=True)
        unread = os.fstat(stream.fileno()).st_size - stream.tell()
        if len(samples) < file.frames and (file.format != "MP3" or containers.states_length(stream)):
            raise _truncated(path, len(samples) / file.samplerate)
        if file.format == "MP3" and unread > _ID3V1:
            raise _NotWhole("it goes on past the length that its first frame gives")
        return samples.T, file.samplerate


def _by_pyav(stream: BinaryIO, path: str, refusal: Exception) -> tuple[np.ndarray, int]:
    with _media(stream, path, refusal) as (track, seconds):
        import av

        _check_limits(path, seconds, track.rate)
        planar, parts, count, forms = av.AudioResampler("fltp"), [], 0, set()
        for frame in track.container.decode(track):
            forms.add((frame.sample_rate, frame.layout.nb_channels))
            if len(forms) > 1:
                raise BadFile(f"unreadable: {path} changes its sample rate or channels on the way")
            parts += [part.to_ndarray() for part in planar.resample(frame)]
            _check_limits(path, (count := count + frame.samples) / frame.sample_rate, frame.sample_rate)
        rate = forms.pop()[0] if forms else track.rate
        kind = track.container.format.name.partition(",")[0]
        if not parts or (kind in _STATE_THEIR_LENGTH and count / rate < seconds - 0.1):
            raise _truncated(path, count / rate)
        filled = kind == "mov" and 0 < count - seconds * rate <= 2048  # AAC fills up its last frame.
        return np.concatenate(parts, -1)[:, : round(seconds * rate) if filled else count], rate


@contextmanager
def _media(stream: BinaryIO, path: str, refusal: Exception) -> Iterator[tuple[Any, float]]:
    """A file's one audio track in PyAV, and the seconds that it declares, or 0."""
    try:
        import av
    except ImportError as error:
        raise BadFile(
            f"unreadable: soundfile cannot read {path} ({_cause(refusal)}). PyAV may: install the extra 'media', "
            "or pip install av"
        ) from error
    stream.seek(0)
    try:
        # A playlist under an audio file's name must not lead to other files or to the network.
        options = {"protocol_whitelist": "none", "ignore_length": "1"}
        with av.open(stream, "r", container_options=options, metadata_errors="ignore") as container:
            if len(container.streams.audio) != 1 or container.streams.audio[0].codec_context is None:
                raise BadFile(f"unreadable: {path} has {len(container.streams.audio)} audio tracks, and must have one")
            if not (track := container.streams.audio[0]).rate:
                raise BadFile(f"unreadable: {path} is damaged, cut off or not audio (it has no sample rate)")
            whole = (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0
            yield track, float(track.duration * track.time_base) if track.duration and track.time_base else whole
    except av.FFmpegError as error:
        raise BadFile(f"unreadable: {path} is damaged, cut off or not audio ({_cause(error)})") from error


def _check_limits(path: str, seconds: float, rate: int) -> None:
    if seconds > MAX_HOURS * 3600:
        raise BadFile(f"over the limit: {path} has {seconds / 3600:.3g} hours, and the limit is {MAX_HOURS} hours")
    if rate > MAX_SAMPLE_RATE:
        raise BadFile(f"over the limit: {path} is at {rate} Hz, above {MAX_SAMPLE_RATE} Hz")


def _truncated(path: str, seconds: float) -> BadFile:
    return BadFile(f"truncated: {path} breaks off after {seconds:.2f} s")


def _cause(error: Exception) -> str:
    return (getattr(error, "error_string", None) or getattr(error, "strerror", None) or str(error)).rstrip(".")
