"""How time and memory grow with the length of one item, and memory with the number of files."""

import subprocess
import sys
from pathlib import Path
from typing import Any

import torch

import torch_kudio as tk

from . import oracles
from .harness import installed, peak_memory, timed
from .workflows import write_corpus

RATE = 48_000
MINUTES = (1, 10, 60)
FILES = (800, 8000)


def with_length(device: torch.device) -> list[dict[str, Any]]:
    """One item at 48 kHz, of up to an hour."""
    calls = {
        "SI-SDR loss and gradient": lambda e, r: torch.autograd.grad(tk.losses.SISDRLoss()(e.requires_grad_(), r), e),
        "Segmental SNR": tk.segmental_snr,
        "PES": lambda e, r: tk.pes(e, r, frame_length=RATE),
        "Delay search within 100 ms": lambda e, r: tk.find_delay(e, r, RATE, max_seconds=0.1),
        "Delay search": lambda e, r: tk.find_delay(e, r, RATE),
        "STOI": lambda e, r: tk.stoi(e, r, RATE),
        "SDR": tk.sdr,
        "MR-STFT loss and gradient": lambda e, r: torch.autograd.grad(tk.mrstft(e.requires_grad_(), r), e),
        "LSD": lambda e, r: tk.lsd(e, r, RATE),
    }
    # These hold many times their input, and are tried on up to ten minutes.
    heavy = {
        "ViSQOL, speech": lambda e, r: tk.visqol(e, r, RATE),
        "ViSQOL, audio": lambda e, r: tk.visqol(e, r, RATE, mode="audio", model=oracles.visqol_models()),
        "SRMR, converted to 16 kHz": lambda e, _: tk.score(e, None, RATE, "srmr(resample_to=16000)"),
    }
    if not installed("visqol"):  # Its package has the model file.
        heavy = {}
    minute = [x.to(device) for x in tk.samples.noisy_pair(1, 60 * RATE / tk.samples.SAMPLE_RATE)]
    rows = []
    for minutes in MINUTES:
        e, r = (x.repeat(1, minutes) for x in minute)
        for work, function in (calls | heavy if minutes <= 10 else calls).items():

            def call(function: Any = function, e: torch.Tensor = e, r: torch.Tensor = r) -> Any:
                return function(e.detach(), r)

            seconds = min(timed(call, device) for _ in range(max(6 // minutes, 1 + (minutes < 60))))
            rows.append({"work": work, "minutes": minutes, "seconds": seconds, "memory": peak_memory(call, device)})
    return rows


def with_files(folder: Path) -> list[dict[str, Any]]:
    """The peak resident memory of a fresh process that scores a corpus on the CPU."""
    paths = write_corpus(folder, max(FILES), ("noisy",))
    program = (
        "import sys, torch_kudio as tk; from benchmarks.harness import resident;"
        "tk.evaluate(sys.argv[1], {'noisy': sys.argv[2]}, metrics='si_sdr,stoi,sdr', device='cpu');"
        "print(resident('VmHWM'))"
    )
    rows = []
    for files in FILES:
        lists = [folder / f"{name}.scp" for name in paths]
        for name, file in zip(paths, lists, strict=True):
            file.write_text("".join(f"{path.stem} {path}\n" for path in paths[name][:files]))
        done = subprocess.run([sys.executable, "-c", program, *lists], check=True, capture_output=True, text=True)
        rows.append({"files": files, "memory": int(done.stdout)})
    return rows
