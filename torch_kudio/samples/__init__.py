"""Synthesised speech that ships with the package, for demos, tests and benchmarks (see README.md beside this)."""

from pathlib import Path

import torch
from scipy.io import wavfile
from torch import Tensor

SAMPLE_RATE = 16_000
_FULL_SCALE = 2**15


def paths() -> list[Path]:
    """The 16-bit mono WAV files, named `<voice>_<number>.wav`."""
    return sorted(Path(__file__).parent.glob("*.wav"))


def speech() -> list[Tensor]:
    """Each sentence as a float32 waveform."""
    sentences = []
    for path in paths():
        _, pcm = wavfile.read(path)
        sentences.append(torch.from_numpy(pcm / _FULL_SCALE).float())
    return sentences


def noisy_pair(clips: int = 4, seconds: float = 3.0, snr_db: float = 10.0, seed: int = 0) -> tuple[Tensor, Tensor]:
    """`(noisy, clean)`, each `(clips, time)`: stretches of the sentences joined end to end, in white noise."""
    generator = torch.Generator().manual_seed(seed)
    joined = torch.cat(speech())
    time = round(seconds * SAMPLE_RATE)
    starts = torch.randint(len(joined), (clips,), generator=generator).tolist()
    looped = joined.repeat(time // len(joined) + 2)
    clean = torch.stack([looped[start : start + time] for start in starts])
    noise = torch.randn(clean.shape, generator=generator)
    noise *= clean.norm(dim=-1, keepdim=True) / noise.norm(dim=-1, keepdim=True) * 10 ** (-snr_db / 20)
    return clean + noise, clean
