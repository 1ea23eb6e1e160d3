"""Small songs, in memory and on disk."""

from importlib.util import find_spec

import pytest
import torch

from .corpora import write

RATE = 8000
STEMS = ("vocals", "drums", "bass", "other")
needs_museval = pytest.mark.skipif(find_spec("museval") is None, reason="needs museval")


def separated(r, seed=0):
    """Estimates with leakage, spatial errors and noise."""
    noise = torch.randn(r.shape, generator=torch.Generator().manual_seed(seed))
    return 0.9 * r + 0.1 * r.roll(1, -3) + 0.05 * r.flip(-2).roll(3, -1) + 0.003 * noise


def stems(seconds=4.5, seed=0, count=4, channels=2):
    """`(estimates, references)` of coloured noise, the references of 16 bits."""
    noise = torch.randn(count, channels, int(seconds * RATE), generator=torch.Generator().manual_seed(seed))
    r = ((noise + noise.roll(1, -1)) * torch.linspace(300, 2000, noise.shape[-1])).round() / 2**15
    return separated(r, seed), r


def write_songs(folder, tracks=3):
    """musdb/ with mixtures, and mine/. Gives each track's estimates and references."""
    songs = {f"Band - Song {index}": stems(3.2 + index, index) for index in range(tracks)}
    for name, (e, r) in songs.items():
        write(folder / "musdb" / name / "mixture.wav", r.sum(0).T.numpy(), RATE)
        for stem, estimate, reference in zip(STEMS, e, r, strict=True):
            write(folder / "musdb" / name / f"{stem}.wav", (reference * 2**15).short().T.numpy(), RATE)
            write(folder / "mine" / name / f"{stem}.wav", estimate.T.numpy(), RATE)
    return songs
