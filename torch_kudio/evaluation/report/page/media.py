"""Audio and pictures as data URLs, in formats that every browser decodes: 16-bit WAV, MP3 and JPEG."""

import base64
import io
from collections.abc import Sequence

import numpy as np

from .spectra import spectra_in_blocks
from .tracks import Sound

RANGE_DB = 80  # Of the spectrograms.
PICTURE_BYTES = 36_000  # What the URL of a picture usually takes.

_RATES = (8000, 11_025, 12_000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000)  # Those that MP3 has.
_MP3_COMPRESSION = 0.3  # libsndfile then writes 224 kbit/s from 32 kHz on, and at most half of that below.
_BASE64_GROWTH = 4 / 3
_PICTURE_SIZE = (720, 160)
_COLOURS = ((4, 4, 24), (70, 18, 110), (180, 54, 110), (248, 140, 60), (252, 250, 190))  # From quiet to loud.


def common_rate(sounds: Sequence[Sound]) -> int:
    """The lowest usual sample rate that holds all that can be heard of some sounds."""
    highest = max(sound.rate for sound in sounds)
    return next((rate for rate in _RATES if rate >= highest), _RATES[-1])


def bytes_per_second(channels: int, rate: int, *, lossy: bool) -> float:
    """What a second of audio adds to its URL."""
    if lossy:
        return _BASE64_GROWTH * (224_000 if rate >= 32_000 else 112_000) / 8
    return _BASE64_GROWTH * 2 * channels * rate


def audio_url(sound: Sound, *, lossy: bool) -> str:
    """A sound whose samples are within full scale."""
    import soundfile

    stream = io.BytesIO()
    if lossy:
        options = {"compression_level": _MP3_COMPRESSION, "bitrate_mode": "CONSTANT"}
        soundfile.write(stream, sound.samples.T, sound.rate, format="MP3", **options)
        return _data_url("audio/mpeg", stream)
    soundfile.write(stream, sound.samples.T, sound.rate, format="WAV", subtype="PCM_16")
    return _data_url("audio/wav", stream)


def picture_urls(sounds: Sequence[Sound]) -> list[str]:
    """The spectrogram of each sound, all on one scale."""
    spectrograms = []
    for sound in sounds:
        power = np.concatenate([(abs(block) ** 2).mean(0) for block in spectra_in_blocks(sound)])
        spectrograms.append(10 * np.log10(power + 1e-30))  # Channels add by their power, so that they cannot cancel.
    loudest_db = max(-180, *(spectrogram.max() for spectrogram in spectrograms))
    return [_picture_url(spectrogram - loudest_db) for spectrogram in spectrograms]


def _picture_url(decibels: np.ndarray) -> str:
    """A `(frames, bins)` spectrogram of up to 0 dB, with the low frequencies at the bottom."""
    from PIL import Image

    shade = 1 + decibels.T[::-1] / RANGE_DB
    stops = np.linspace(0, 1, len(_COLOURS))
    channels = [np.interp(shade, stops, channel) for channel in np.transpose(_COLOURS)]
    picture = Image.fromarray(np.stack(channels, -1).astype(np.uint8)).resize(_PICTURE_SIZE)
    stream = io.BytesIO()
    picture.save(stream, "JPEG", quality=70)
    return _data_url("image/jpeg", stream)


def _data_url(media_type: str, stream: io.BytesIO) -> str:
    return f"data:{media_type};base64,{base64.b64encode(stream.getvalue()).decode()}"
