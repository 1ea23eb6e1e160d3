"""The races of ViSQOL and SRMR."""

from importlib import import_module as load

import torch

import torch_kudio as tk
from torch_kudio.functional.visqol.modes import RATES
from torch_kudio.primitives import conversion

from . import oracles
from .harness import Race
from .races import RATE, Speech


def visqol(speech: Speech, mode: str) -> Race:
    """At the mode's own rate, so that nobody converts it. The port runs its numba kernels, and takes float64."""
    rate, kind = RATES[mode], "exponential" if mode == "speech" else "audio"
    e, r = (conversion.convert(x, conversion.small_ratio(RATE, rate)) for x in (speech.e, speech.r))
    pairs = list(zip(e.cpu().double().numpy(), r.cpu().double().numpy(), strict=True))

    def theirs() -> list[float]:
        port = oracles.visqol_port(kind)
        return [port.measure_from_arrays(reference, estimate, rate).moslqo for estimate, reference in pairs]

    return Race(
        f"ViSQOL, {mode}, {speech.size} at {rate // 1000} kHz",
        lambda: tk.visqol(e, r, rate, mode=mode, model=oracles.visqol_models()),
        {"visqol (visqol-python with numba)": theirs},
        {"visqol with Google's envelope": lambda: [oracles.visqol_as_googles(*pair, rate, kind) for pair in pairs]},
        audio_seconds=speech.audio_seconds,
    )


def srmr(speech: Speech) -> Race:
    """torchmetrics' exact form, with `fast=False`, which frames a little differently from the MATLAB toolbox."""

    def theirs() -> torch.Tensor:
        module = load("torchmetrics.functional.audio.srmr")
        # It is fastest on two clips at a time, and would need over 20 GB for all at once.
        parts = [module.speech_reverberation_modulation_energy_ratio(x, RATE, fast=False) for x in speech.e.split(2)]
        return torch.cat(parts)

    return Race(
        f"SRMR, {speech.size}",
        lambda: tk.srmr(speech.e, RATE),
        {"torchmetrics": theirs},
        {"torch_kudio in float64": lambda: tk.srmr(speech.e.double(), RATE)},
        audio_seconds=speech.audio_seconds,
    )
