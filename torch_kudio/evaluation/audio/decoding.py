"""Decodes an audio file whole or not at all. soundfile is tried first, and PyAV if soundfile cannot read all of it."""

import math
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import Any, BinaryIO, NamedTuple, TypeAlias

import numpy as np
import torch

from ...convention import MAX_SAMPLE_RATE, as_signal
from ...errors import DependencyError, InputError, require
from ...primitives import conversion
from ..corpus.listing import Held
from . import containers

MAX_HOURS = 2

_MOST_TAPS = 2**22  # The filter bank for 16001 to 16000 Hz would take gigabytes.
_UNKNOWN_FRAMES = 2**62  # libsndfile reports at least this many for a FLAC file that was written to a pipe.
_ID3V1_TAG_SIZE = 128  # Such a tag may follow an MP3's last frame.
_MOST_AAC_PADDING = 2048  # AAC fills up its last frame, with at most this many samples.
# These containers state their length. For the others, FFmpeg only estimates it.
_CONTAINERS_WITH_LENGTH = {"flac", "wv", "mov", "matroska", "asf", "ape", "tta", "aiff"}
_SEEKS_EXACTLY = ("PCM", "FLOAT", "DOUBLE")  # The starts of soundfile's subtypes. FLAC has those of PCM.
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
    note: str = ""  # What its row of results should say about it. Several remarks are separated by "; ".

    def noting(self, *notes: str) -> "Audio":
        return self._replace(note="; ".join(filter(None, (self.note, *notes))))


# Chooses a part of a file, given the file's length in samples and its rate.
Select: TypeAlias = Callable[[int, int], slice]


class Header(NamedTuple):
    """The size of the audio in a file, as its header declares it."""

    rate: int
    frames: int
    channels: int


def read_header(path: str) -> Header:
    """The size of a file's audio, without decoding it. If the file declares no length, the guess is generous."""
    if isinstance(path, Held):
        shape = path.signal.shape
        frames = shape[-1] if shape else 0
        return Header(path.rate, frames, channels=math.prod(shape[:-1]))
    soundfile = require("soundfile", "Reading audio files")
    with _opened(path) as stream:
        file_size = os.fstat(stream.fileno()).st_size
        try:
            with soundfile.SoundFile(os.dup(stream.fileno())) as file:
                frames = file.frames if 0 < file.frames < _UNKNOWN_FRAMES else 2 * file_size
                return Header(file.samplerate, frames, file.channels)
        except soundfile.SoundFileError as error:
            with _pyav_track(stream, path, error) as (track, declared_seconds):
                declared_frames = round(declared_seconds * track.rate)
                frames = declared_frames if declared_frames else 8 * file_size
                return Header(track.rate, frames, track.channels)


def read(path: str, select: Select | None = None) -> Audio:
    """Decode a file, or the part of it that `select` chooses.

    `BadFile` is raised unless all of that can be read, and all of its samples are finite.
    """
    audio = _selected(_read_array(path), select) if isinstance(path, Held) else _read_file(path, select)
    if audio.samples.dtype != np.int16 and not np.isfinite(audio.samples).all():
        raise BadFile(f"non-finite: {path} holds NaN or inf")
    return audio


def as_float(samples: np.ndarray) -> np.ndarray:
    """Samples as float32 in [-1, 1)."""
    return samples * np.float32(2**-15) if samples.dtype == np.int16 else samples


def convert(source: Audio, rate: int) -> np.ndarray:
    """The samples at another rate."""
    mismatch = f"mismatched: {source.rate} Hz for a reference at {rate} Hz"
    ratio = Fraction(rate, source.rate)
    if ratio.numerator * ratio.denominator > _MOST_TAPS:
        raise BadFile(f"{mismatch}, too odd a ratio to convert")
    try:
        conversion.require_converter(source.rate, rate)
    except DependencyError as error:
        raise BadFile(f"{mismatch}. {error}") from error
    return conversion.convert(torch.from_numpy(as_float(source.samples)), ratio).numpy()


def _read_array(held: Held) -> Audio:
    shape = tuple(held.signal.shape)
    looks_transposed = len(shape) == 2 and shape[0] > max(shape[1], 16)
    if len(shape) not in (1, 2) or looks_transposed:
        raise InputError(f"Clips must be (time,) or (channels, time), but {held} is {shape}.")
    samples = as_signal(held.signal, held).detach().cpu().float().numpy()
    return Audio(np.atleast_2d(samples), held.rate)


def _selected(audio: Audio, select: Select | None) -> Audio:
    if select is None:
        return audio
    part = select(audio.samples.shape[-1], audio.rate)
    return audio._replace(samples=audio.samples[:, part].copy())  # The copy lets go of the rest.


def _read_file(path: str, select: Select | None) -> Audio:
    soundfile = require("soundfile", "Reading audio files")
    with _opened(path) as stream:
        fault = containers.fault_of(stream)
        if fault == "cut":
            raise BadFile(f"truncated: {path} ends before its header says it should")
        try:
            if fault == "unfinished":
                raise _NotWhole("its header does not count all of its samples")
            audio = _decode_with_soundfile(soundfile, stream, path, select)
        except (soundfile.SoundFileError, _NotWhole) as error:
            audio = _selected(_decode_with_pyav(stream, path, error), select)
    return audio.noting(_NOTES[fault]) if fault else audio


@contextmanager
def _opened(path: str) -> Iterator[BinaryIO]:
    """Open a file for reading. A failure to open it, or to read it within the block, becomes a `BadFile`."""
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


def _decode_with_soundfile(soundfile: Any, stream: BinaryIO, path: str, select: Select | None) -> Audio:
    """`_NotWhole` is raised if the file holds more than soundfile reads."""
    stream.seek(0)
    with soundfile.SoundFile(os.dup(stream.fileno())) as file:
        if file.frames >= _UNKNOWN_FRAMES:
            raise _NotWhole("it does not state its length")
        start, stop = 0, file.frames
        if select is not None and file.subtype.startswith(_SEEKS_EXACTLY):  # Only that part is then decoded.
            start, stop, _ = select(file.frames, file.samplerate).indices(file.frames)
            select = None
        _check_limits(path, (stop - start) / file.samplerate, file.samplerate)
        if start > 0 or file.subtype == "OPUS":  # Only a seek makes libsndfile skip the start of some Opus files.
            file.seek(start)
        dtype = "int16" if file.subtype == "PCM_16" else "float32"
        samples = file.read(stop - start, dtype=dtype, always_2d=True)
        # The duplicated descriptor shares its position with the stream.
        unread_bytes = os.fstat(stream.fileno()).st_size - stream.tell()
        is_mp3 = file.format == "MP3"
        if len(samples) < stop - start:
            length_was_guessed = is_mp3 and not containers.states_length(stream)
            if not length_was_guessed:
                raise _truncated(path, (start + len(samples)) / file.samplerate)
        if is_mp3 and unread_bytes > _ID3V1_TAG_SIZE:
            raise _NotWhole("it goes on past the length that its first frame gives")
        return _selected(Audio(samples.T, file.samplerate), select)


def _decode_with_pyav(stream: BinaryIO, path: str, soundfile_error: Exception) -> Audio:
    """Decode a file that soundfile could not read."""
    with _pyav_track(stream, path, soundfile_error) as (track, declared_seconds):
        _check_limits(path, declared_seconds, track.rate)
        blocks, length, rate = _decode_blocks(track, path)
        container = track.container.format.name.partition(",")[0]
        ends_early = container in _CONTAINERS_WITH_LENGTH and length / rate < declared_seconds - 0.1
        if ends_early or not blocks:
            raise _truncated(path, length / rate)
        padding = length - declared_seconds * rate
        if container == "mov" and 0 < padding <= _MOST_AAC_PADDING:
            length = round(declared_seconds * rate)
        return Audio(np.concatenate(blocks, -1)[:, :length], rate)


def _decode_blocks(track: Any, path: str) -> tuple[list[np.ndarray], int, int]:
    """A PyAV track's float32 blocks of `(channels, time)`, their total length in samples, and their rate."""
    import av

    to_float = av.AudioResampler("flt")  # PyAV 14 to 17 crash on planar samples of 8 or more channels.
    blocks = []
    length = 0
    rate = track.rate
    channels = None
    for frame in track.container.decode(track):
        if channels is None:  # The first frame sets the format, which may differ from the one that was declared.
            rate = frame.sample_rate
            channels = frame.layout.nb_channels
        elif frame.sample_rate != rate or frame.layout.nb_channels != channels:
            raise BadFile(f"unreadable: {path} changes its sample rate or channels on the way")
        blocks += [block.to_ndarray().reshape(-1, channels).T for block in to_float.resample(frame)]
        length += frame.samples
        _check_limits(path, length / rate, rate)
    return blocks, length, rate


@contextmanager
def _pyav_track(stream: BinaryIO, path: str, soundfile_error: Exception) -> Iterator[tuple[Any, float]]:
    """Open a file in PyAV, and give its only audio track with the seconds that it declares, or 0.

    An error of FFmpeg's within the block becomes a `BadFile`. `soundfile_error` is reported if PyAV is not installed.
    """
    try:
        import av
    except ImportError as error:
        raise BadFile(
            f"unreadable: soundfile cannot read {path} ({_cause(soundfile_error)}). PyAV may: install the extra "
            "'media', or pip install av"
        ) from error
    stream.seek(0)
    try:
        # A playlist under an audio file's name must not lead to other files or to the network.
        options = {"protocol_whitelist": "none", "ignore_length": "1"}
        with av.open(stream, "r", container_options=options, metadata_errors="ignore") as container:
            tracks = container.streams.audio
            if len(tracks) != 1 or tracks[0].codec_context is None:
                cure = ". musdbconvert writes each stem to a file" if ".stem." in path.lower() else ""
                raise BadFile(f"unreadable: {path} has {len(tracks)} audio tracks, and must have one{cure}")
            track = tracks[0]
            if not track.rate:
                raise BadFile(f"unreadable: {path} is damaged, cut off or not audio (it has no sample rate)")
            if track.duration and track.time_base:
                declared_seconds = float(track.duration * track.time_base)
            elif container.duration and len(container.streams) == 1:  # Beside a video, it may be the video's duration.
                declared_seconds = container.duration / av.time_base
            else:
                declared_seconds = 0.0
            yield track, declared_seconds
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
    """An error's reason without the file's name. soundfile has it in `error_string`, PyAV and the OS in `strerror`."""
    for attribute in ("error_string", "strerror"):
        reason = getattr(error, attribute, None)
        if reason:
            return reason.rstrip(".")
    return str(error).rstrip(".")
