"""Every loss under `torch.compile`, beside itself in eager mode."""

from typing import Any

import torch

from torch_kudio import losses

from .harness import peak_memory, timed
from .races import RATE, Speech

LOSSES = {
    "SI-SDR, like SNR, SDI and SA-SDR": losses.SISDRLoss(),
    "SI-SDR under PIT": losses.PITLoss(losses.SISDRLoss()),
    "Segmental SNR, like PES and EPS": losses.SegmentalSNRLoss(),
    "L1": losses.L1Loss(),
    "MSE": losses.MSELoss(),
    "SDR": losses.SDRLoss(),
    "STOI, like ESTOI": losses.STOILoss(RATE),
    "MR-STFT, like the other spectral losses": losses.MRSTFTLoss(),
    "SI-SDR after aligning": losses.AlignedLoss(losses.SISDRLoss(), RATE, max_seconds=0.1),
}


def beside_eager(device: torch.device) -> list[dict[str, Any]]:
    """Best seconds and peak memory of each form."""
    speech, rows = Speech(32, 4, device), []
    speech.e, speech.r = speech.e.unflatten(0, (8, 4)), speech.r.unflatten(0, (8, 4))
    for work, loss in LOSSES.items():
        torch.compiler.reset()
        calls = {"eager": speech.step(loss), "compiled": speech.step(torch.compile(loss, fullgraph=True))}
        times = zip(*([timed(call, device) for call in calls.values()] for _ in range(12)), strict=True)
        found = {
            how: (min(own), peak_memory(call, device)) for (how, call), own in zip(calls.items(), times, strict=True)
        }
        rows.append({"work": work, **found})
    return rows
