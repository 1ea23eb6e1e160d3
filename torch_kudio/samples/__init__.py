"""Synthesised speech that ships with the package, for demos, tests and benchmarks (see README.md beside this)."""

from pathlib import Path

import torch
from scipy.io import wavfile
from torch import Tensor

SAMPLE_RATE = 16_000
_FULL_SCALE = 2**15


def paths() -> list[Path]:
    """The files of the twelve bundled sentences: WAV, 16-bit, mono, at 16 kHz.

    Returns:
        The paths in order of their names, which are `<voice>_<number>.wav`.

    Example:
        >>> import torch_kudio as tk
        >>> len(tk.samples.paths()), tk.samples.paths()[0].suffix
        (12, '.wav')
    """
    return sorted(Path(__file__).parent.glob("*.wav"))


def speech() -> list[Tensor]:
    """The twelve bundled sentences, which last 2.6 to 3.6 s at 16 kHz.

    Returns:
        A float32 waveform `(time,)` for each sentence, in the order of `paths`.

    Example:
        >>> import torch_kudio as tk
        >>> sentences = tk.samples.speech()
        >>> len(sentences), sentences[0].ndim
        (12, 1)
    """
    sentences = []
    for path in paths():
        _, pcm = wavfile.read(path)
        sentences.append(torch.from_numpy(pcm / _FULL_SCALE).float())
    return sentences


def noisy_pair(clips: int = 4, seconds: float = 3.0, snr_db: float = 10.0, seed: int = 0) -> tuple[Tensor, Tensor]:
    """A batch of speech in white noise, and the same speech clean, at 16 kHz.

    Each clip is a random stretch of the bundled sentences, joined end to end.

    Args:
        clips: How many clips the batch has.
        seconds: The length of each clip.
        snr_db: The SNR of each noisy clip, in dB.
        seed: The seed for the stretches and the noise. torch's global generator is not used.

    Returns:
        `(noisy, clean)`, each `(clips, time)` in float32.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=2, seconds=1, snr_db=5)
        >>> noisy.shape, tk.snr(noisy, clean).round()
        (torch.Size([2, 16000]), tensor([5., 5.]))
    """
    generator = torch.Generator().manual_seed(seed)
    joined = torch.cat(speech())
    time = round(seconds * SAMPLE_RATE)
    starts = torch.randint(len(joined), (clips,), generator=generator).tolist()
    looped = joined.repeat(time // len(joined) + 2)
    clean = torch.stack([looped[start : start + time] for start in starts])
    noise = torch.randn(clean.shape, generator=generator)
    noise *= clean.norm(dim=-1, keepdim=True) / noise.norm(dim=-1, keepdim=True) * 10 ** (-snr_db / 20)
    return clean + noise, clean
