"""The races on music, and of DNSMOS."""

import functools
from importlib import import_module as load

import numpy as np
import torch

import torch_kudio as tk

from . import oracles
from .harness import Race

MUSIC_RATE = 44_100


def museval(seconds: int, device: torch.device, *, filters: bool = True) -> Race:
    """Four stereo stems of coloured noise in 16 bits. museval has no way to give its SDR alone."""
    noise = torch.randn(2, 4, 2, seconds * MUSIC_RATE, generator=torch.Generator().manual_seed(0))
    r = ((noise[0] + noise[0].roll(1, -1) + noise[0].roll(2, -1)) * 1500).round() / 2**15
    e, r = (0.9 * r + 0.1 * r.roll(1, 0) + 0.05 * r.flip(1).roll(3, -1) + 0.003 * noise[1]).to(device), r.to(device)

    def theirs() -> np.ndarray:
        ratios = oracles.museval(e, r, MUSIC_RATE)
        return ratios if filters else np.median(ratios[0], -1)

    return Race(
        f"{'BSS-eval v4' if filters else 'cSDR'}, 4 stereo stems x {seconds} s at 44.1 kHz",
        lambda: torch.stack(tk.bss_eval_v4(e, r, MUSIC_RATE)) if filters else tk.csdr(e, r, MUSIC_RATE),
        {"museval": theirs},
        {"museval": None},
        "dB",
        seconds,
        slow=True,
    )


def dnsmos(clips: int, seconds: float, device: torch.device) -> Race:
    """The clips are a sample longer than a whole second, so that a repeated one shares no frames with itself."""
    batch = (0.5 * tk.samples.noisy_pair(clips, seconds + 1)[0][:, : int(seconds * 16_000) + 1]).to(device)
    run = functools.cache(lambda: load("speechmos.dnsmos").run)

    def theirs() -> list[list[float]]:
        results = (run()(clip, 16_000) for clip in batch.cpu().numpy())
        return [[result[f"{key}_mos"] for key in tk.DNSMOS._fields] for result in results]

    return Race(
        f"DNSMOS, {clips} x {seconds:g} s",
        lambda: torch.stack(tk.dnsmos(batch, 16_000), -1),
        {"speechmos": theirs},
        {"speechmos": None},
        audio_seconds=clips * seconds,
    )
