"""The races of each device, and the speed that each should reach."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch

from . import models, quality, spectral, workflows
from .harness import Race, installed
from .races import Speech


class Target(NamedTuple):
    """A race, built on demand, with the least acceptable speed-up over its fastest peer or, with none, its rate."""

    build: Callable[[], Race]
    speedup: float | None = None
    audio_per_second: float | None = None


def targets(device: torch.device, folder: Path) -> dict[str, Target]:
    """The races by name. `folder` takes their files."""

    def speech(clips: int = 32, seconds: float = 4) -> Speech:
        return Speech(clips, seconds, device)

    if device.type == "cuda":
        return {
            "si_sdr_loss": Target(lambda: speech().si_sdr_loss(), 3),
            "si_sdr": Target(lambda: speech(256, 10).si_sdr(), 0.7),
            "pit_loss": Target(lambda: speech().pit_loss(4)),
            "sdr": Target(lambda: speech(64, 16).sdr(), 5),
            "stoi_and_estoi": Target(lambda: speech(64, 16).stoi_and_estoi(), audio_per_second=200_000),
            "stoi_loss": Target(lambda: speech().stoi_loss()),
            "mrstft": Target(lambda: spectral.mrstft(speech(), with_floors=True), 3),
            "mel": Target(lambda: spectral.codec_mel(device)),
            "complex_l1": Target(lambda: spectral.complex_l1(device)),
            "museval": Target(lambda: models.museval(30, device)),
        } | ({"dnsmos": Target(lambda: models.dnsmos(32, 10, device))} if installed("speechmos") else {})
    return {
        "si_sdr_loss": Target(lambda: speech().si_sdr_loss(), 8),
        "si_sdr_loss_compiled": Target(lambda: speech().si_sdr_loss(compiled=True), 1.5),
        "si_sdr_loss_small": Target(lambda: speech(16, 1).si_sdr_loss(), 4),
        "si_sdr": Target(lambda: speech().si_sdr(), 1 / 2.5),
        "pit_loss": Target(lambda: speech().pit_loss(4), 4),
        "segsnr": Target(lambda: speech().segmental_snr(), 80),
        "delay": Target(lambda: speech().delay(None), 2),
        "delay_bounded": Target(lambda: speech().delay(0.1), 20),
        "stoi": Target(lambda: speech().stoi(), 25),
        "stoi_loss": Target(lambda: speech().stoi_loss(), 3),
        "sdr": Target(lambda: speech().sdr(), 16),
        "mrstft": Target(lambda: spectral.mrstft(speech(), with_floors=True), 18),
        "mrstft_small": Target(lambda: spectral.mrstft(speech(4, 1), with_floors=False), 3),
        "mel": Target(lambda: spectral.codec_mel(device), 4),
        "complex_l1": Target(lambda: spectral.complex_l1(device), 8),
        "lsd": Target(lambda: spectral.lsd(speech()), 4),
        "mcd": Target(lambda: spectral.mcd(speech()), 15),
        "museval": Target(lambda: models.museval(30, device), 10),
        "museval_long": Target(lambda: models.museval(240, device), 20),
        "csdr": Target(lambda: models.museval(30, device, filters=False), 300),
        "dnsmos_3": Target(lambda: models.dnsmos(1, 3, device), 2),
        "dnsmos_10": Target(lambda: models.dnsmos(2, 10, device), 1.2),
        "dnsmos_30": Target(lambda: models.dnsmos(1, 30, device), 3),
        "visqol_speech": Target(lambda: quality.visqol(speech(), "speech"), 5),
        "visqol_audio": Target(lambda: quality.visqol(speech(), "audio"), 5),
        "srmr": Target(lambda: quality.srmr(speech()), 15),
        "pesq": Target(lambda: speech().pesq(), 1.7),
        "epoch": Target(workflows.validation_epoch, 2),
        "later_epoch": Target(workflows.later_epoch, 1 / 0.6),
        "compat": Target(lambda: workflows.compat(folder / "compat"), 0.9),
        "corpus": Target(lambda: workflows.corpus_with_pesq(folder), 2.3),
        "corpus_native": Target(lambda: workflows.corpus_without_pesq(folder), 6),
    }
