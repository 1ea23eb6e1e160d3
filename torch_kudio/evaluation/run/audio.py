"""The samples of one file: decoded, with the checks that libsndfile leaves out, and at the rate that is needed."""

import functools
import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import torch

from ...callbacks.rates import in_blocks
from ...convention import MAX_SAMPLE_RATE
from ...errors import DependencyError, require

MAX_HOURS = 2

# libsndfile reads what is left of a file that was cut off, and only its log tells.
_SHORTFALL = re.compile(r"^ *(?:data|SSND|Data Size|riff|Riff size) *: (\d+) \(should be (\d+)\)", re.MULTILINE)
_OGG_CUT = "lacks an end-of-stream bit"
# A program that writes to a pipe cannot know the size, and declares about 2^31 or 2^32 bytes.
_UNKNOWN_SIZES = (range(0x7F000000, 0x80000100), range(0xFFFFF000, 0x100000000))

_ZERO_CROSSINGS = 64
_MOST_TAPS = 2**22  # The filter bank for 16001 to 16000 Hz would take gigabytes.
_BLOCK = 2**18


class BadFile(Exception):
    """A file cannot be scored. The message is the reason for its row: a keyword, a colon and the details."""


class Audio(NamedTuple):
    """Decoded samples as `(channels, time)`: int16 as stored, which is cheapest, or else float32."""

    samples: np.ndarray
    rate: int


class Header(NamedTuple):
    """What a file declares."""

    rate: int
    frames: int
    channels: int


def read_header(path: str) -> Header:
    """A file's size, without decoding it."""
    with _opened(path) as file:
        return Header(file.samplerate, file.frames, file.channels)


def read(path: str) -> Audio:
    """Decode a whole, finite file."""
    with _opened(path) as file:
        samples = file.read(file.frames, dtype="int16" if file.subtype == "PCM_16" else "float32", always_2d=True)
        if _is_truncated(file, path, len(samples)):
            raise BadFile(f"truncated: {path} breaks off after {len(samples) / file.samplerate:.2f} s")
        if samples.dtype != np.int16 and not np.isfinite(samples).all():
            raise BadFile(f"non-finite: {path} holds NaN or inf")
        return Audio(samples.T, file.samplerate)


def as_float(samples: np.ndarray) -> np.ndarray:
    """Samples as float32 in [-1, 1)."""
    return samples * np.float32(2**-15) if samples.dtype == np.int16 else samples


def convert(source: Audio, rate: int) -> np.ndarray:
    """The samples at another rate."""
    resample, up, down = _resampler(source.rate, rate)
    block, margin = (_BLOCK // down + 1) * down, (2 * _ZERO_CROSSINGS // min(up, down) + 1) * down

    def converted(span: slice) -> torch.Tensor:
        return resample(torch.from_numpy(as_float(source.samples[:, span])).contiguous())

    parts = in_blocks(converted, source.samples.shape[-1], Fraction(up, down), block, margin)
    return np.concatenate([np.zeros((len(source.samples), 0), np.float32), *(part.numpy() for part in parts)], axis=-1)


@functools.lru_cache(maxsize=8)
def _resampler(rate: int, target: int) -> tuple[Callable[[torch.Tensor], torch.Tensor], int, int]:
    mismatch = f"mismatched: {rate} Hz for a reference at {target} Hz"
    up, down = Fraction(target, rate).as_integer_ratio()
    if up * down > _MOST_TAPS:
        raise BadFile(f"{mismatch}, too odd a ratio to convert")
    try:
        transforms = require("torchaudio.transforms", "Converting the sample rate")
    except DependencyError as error:
        raise BadFile(f"{mismatch}. {error}") from error
    # The default filter is short, and its own error would show in the scores of a good system.
    return transforms.Resample(rate, target, "sinc_interp_kaiser", _ZERO_CROSSINGS), up, down


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    soundfile = require("soundfile", "Reading audio files")
    if not path:
        raise BadFile("missing: no file has this name")
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):  # Opening a pipe would wait for ever.
            raise BadFile(f"unreadable: {path} is not a regular file")
        with soundfile.SoundFile(path if os.name == "nt" else os.fsencode(path)) as file:
            if file.frames > MAX_HOURS * 3600 * file.samplerate:
                hours = file.frames / file.samplerate / 3600
                raise BadFile(f"over the limit: {path} declares {hours:.3g} hours, and the limit is {MAX_HOURS} hours")
            if file.samplerate > MAX_SAMPLE_RATE:
                raise BadFile(f"over the limit: {path} is at {file.samplerate} Hz, above {MAX_SAMPLE_RATE} Hz")
            yield file
    except FileNotFoundError as error:
        raise BadFile(f"missing: there is no {path}") from error
    except (soundfile.SoundFileError, OSError, TypeError, ValueError, MemoryError) as error:
        cause = getattr(error, "error_string", None) or getattr(error, "strerror", None) or str(error)
        raise BadFile(f"unreadable: {path} ({cause.rstrip('.')})") from error


def _is_truncated(file: Any, path: str, decoded: int) -> bool:
    kind = file.format
    if kind == "NIST":  # Its declared length is not even logged.
        with open(path, "rb") as stream:
            count = re.search(rb"sample_count -i (\d+)", stream.read(1024))
        return count is not None and decoded < int(count[1])
    if decoded < file.frames:
        return kind != "MP3" or _has_length_tag(path)
    log = file.extra_info
    return _OGG_CUT in log or any(
        int(declared) > int(found) + 1 and not any(int(declared) in sizes for sizes in _UNKNOWN_SIZES)
        for declared, found in _SHORTFALL.findall(log)
    )


def _has_length_tag(path: str) -> bool:
    """Whether an MP3's first frame states its length. Otherwise the decoder guesses it from that frame's bit rate."""
    with open(path, "rb") as stream:
        start = stream.read(10)
        if start.startswith(b"ID3"):  # Its size is in digits of seven bits.
            stream.seek(sum(digit << 7 * place for place, digit in enumerate(start[:5:-1])), os.SEEK_CUR)
        return re.search(b"Xing|Info", stream.read(64)) is not None
