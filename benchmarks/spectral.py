"""The races of the spectral distances."""

import functools
from importlib import import_module as load

import torch

import torch_kudio as tk
from torch_kudio import losses
from torch_kudio.functional.spectral import RESOLUTIONS
from torch_kudio.losses.spectral import ROFORMER

from . import oracles
from .harness import Race
from .races import FLOAT64, RATE, Speech


def mrstft(speech: Speech, *, with_floors: bool) -> Race:
    e, r = speech.e, speech.r
    theirs = functools.cache(lambda: load("auraloss").freq.MultiResolutionSTFTLoss())
    lean = functools.partial(oracles.lean_mrstft, resolutions=RESOLUTIONS)

    def transforms() -> None:
        for signal in (e, r):
            for sizes in RESOLUTIONS:
                for clip in signal.split(1 if e.is_cpu else len(e)):
                    oracles.spectrum(clip, *sizes)

    floors = {
        "torch.stft, lean": speech.step(lean),
        "torch.stft, lean, under torch.compile": speech.step(torch.compile(lean)),
        "torch.stft alone, forward": transforms,
    }
    floors = floors if with_floors else {}
    return speech.race(
        "MR-STFT loss and gradient",
        speech.step(losses.MRSTFTLoss()),
        {"auraloss": speech.step(lambda x, y: theirs()(x.unsqueeze(1), y.unsqueeze(1))), **floors},
        {FLOAT64: lambda: sum(lean(x[None].double(), y[None].double()) for x, y in zip(e, r, strict=True)) / len(e)},
        floors=tuple(floors),
    )


def codec_mel(device: torch.device) -> Race:
    speech, rate = Speech(72, 0.38 * 44_100 / RATE, device), 44_100
    speech.size, speech.audio_seconds = "72 x 0.38 s at 44.1 kHz", 72 * 0.38
    windows, bands = [32 << k for k in range(7)], [5 << k for k in range(7)]
    formula = functools.partial(oracles.codec_distance, windows=windows, power=1, linear=0, bands=bands, rate=rate)
    return speech.race(
        "Mel loss of a codec and gradient",
        speech.step(losses.MelLoss(rate, windows=windows, bands=bands, power=1, linear_weight=0)),
        {"librosa filters on torch.stft": speech.step(formula)},
        {"librosa filters in float64": lambda: formula(speech.e.double(), speech.r.double())},
    )


def complex_l1(device: torch.device) -> Race:
    stems = Speech(32, 3 * 44_100 / RATE, device)
    stems.size, stems.audio_seconds = "4 x 4 stereo stems of 3 s at 44.1 kHz", 16 * 3
    stems.e, stems.r = stems.e.unflatten(0, (4, 4, 2)), stems.r.unflatten(0, (4, 4, 2))
    pairs = list(zip(stems.e, stems.r, strict=True))
    return stems.race(
        "RoFormer's complex L1 loss and gradient",
        stems.step(losses.ComplexL1Loss()),
        {"torch.stft": stems.step(functools.partial(oracles.complex_l1, resolutions=ROFORMER))},
        {FLOAT64: lambda: sum(oracles.complex_l1(e.double(), r.double(), ROFORMER) for e, r in pairs) / len(pairs)},
    )


def lsd(speech: Speech) -> Race:
    loop = speech.each(lambda r, e: oracles.lsd(r, e, RATE))
    return speech.race("LSD", lambda: tk.lsd(speech.e, speech.r, RATE), {"librosa": loop}, {"librosa": None})


def mcd(speech: Speech) -> Race:
    peer = "pysptk with fastdtw"
    return speech.race(
        "MCD", lambda: tk.mcd(speech.e, speech.r, RATE), {peer: speech.each(oracles.mcd)}, {peer: None}, "dB", slow=True
    )
