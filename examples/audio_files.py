"""Reading the user's folders, for the examples beside this file."""

import argparse
import math
from pathlib import Path

import soundfile
import torch
import torchaudio
from torch import Tensor

SUFFIXES = (".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff", ".sph")


def audio_paths(folder: Path) -> list[Path]:
    """The audio files in and under a folder, except hidden files."""
    paths = sorted(path for path in folder.rglob("[!.]*") if path.suffix.lower() in SUFFIXES and path.is_file())
    if not paths:
        raise SystemExit(f"{folder} is not a folder with audio files ({' '.join(SUFFIXES)}).")
    return paths


def read(path: Path, sample_rate: int | None = None) -> tuple[Tensor, int]:
    """A file as a mono waveform and its rate, which is `sample_rate` if given."""
    try:
        channels, rate = soundfile.read(path, dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise SystemExit(f"{path} cannot be read: {error.error_string}") from error
    audio = torch.from_numpy(channels).mean(-1)
    if not len(audio) or not audio.isfinite().all():
        raise SystemExit(f"{path} is empty, or holds NaN or inf.")
    if sample_rate is None:
        return audio, rate
    return torchaudio.functional.resample(audio, rate, sample_rate), sample_rate


def read_stems(
    folder: Path, sample_rate: int | None = None, *, at_least_two: bool = True
) -> tuple[dict[str, Tensor], int]:
    """A song's stems by name, at one rate and padded to one length. A file named `mixture` is not a stem."""
    stems = {}
    for path in audio_paths(folder):
        name = path.stem
        if path.parent != folder:
            raise SystemExit(f"{folder} has audio in a subfolder, {path.parent}. Name the folder of one song's stems.")
        if name in stems:
            raise SystemExit(f"{folder} holds two files for the stem {name}; keep one.")
        if name.lower() != "mixture":
            stems[name], sample_rate = read(path, sample_rate)
    if at_least_two and len(stems) < 2:
        raise SystemExit(f"{folder} needs at least two stems, one file each.")
    if not stems or sample_rate is None:
        raise SystemExit(f"{folder} needs at least one stem, one file each.")
    padded = torch.nn.utils.rnn.pad_sequence(list(stems.values()), batch_first=True)
    return dict(zip(stems, padded, strict=True)), sample_rate


def make_folder(folder: Path) -> None:
    """Make the output folder, so that a bad path fails before training and not after."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SystemExit(f"Cannot make the folder {folder}: {error.strerror}. Pass another --out.") from error


def write(path: Path, audio: Tensor, sample_rate: int) -> None:
    """Save a waveform as float WAV, which does not clip."""
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, audio.cpu().numpy(), sample_rate, subtype="FLOAT")


def positive(text: str) -> int:
    """An argparse type for a count."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def weight(text: str) -> float:
    """An argparse type for the weight of a loss."""
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"must be finite and at least 0, not {text}")
    return float(text)
