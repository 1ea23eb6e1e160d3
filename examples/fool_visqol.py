"""Lower ViSQOLLoss alone, on the samples of noisy speech and then of mere noise, and see what the metrics say.

python examples/fool_visqol.py                         # on the speech that comes with the package
python examples/fool_visqol.py noisy.wav clean.wav     # on a pair of mono files at 16 kHz
"""

import sys

import soundfile
import torch
from torch import Tensor

import torch_kudio as tk

RATE = 16_000
STEPS = 100


def descend(start: Tensor, clean: Tensor) -> Tensor:
    """The signal after some steps of Adam on its samples."""
    estimate = start.clone().requires_grad_()
    loss = tk.losses.ViSQOLLoss(RATE)
    optimizer = torch.optim.Adam([estimate], lr=0.02 * float(clean.std()))
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss(estimate, clean).backward()
        optimizer.step()
    return estimate.detach()


def read(path: str) -> Tensor:
    samples, rate = soundfile.read(path, dtype="float32")
    if rate != RATE or samples.ndim != 1:
        sys.exit(f"{path} must be mono at {RATE} Hz.")
    return torch.from_numpy(samples)


def main() -> None:
    noisy, clean = map(read, sys.argv[1:]) if sys.argv[1:] else tk.samples.noisy_pair(clips=1, seconds=2, snr_db=10)
    noise = 0.1 * clean.std() * torch.randn(clean.shape, generator=torch.Generator().manual_seed(0))
    signals = {
        "noisy": noisy,
        "noisy, optimised": descend(noisy, clean),
        "noise": noise,
        "noise, optimised": descend(noise, clean),
    }
    for name, signal in signals.items():
        scores = tk.score(signal, clean, RATE, "visqol_speech,si_sdr,stoi")
        print(f"{name:17}", *[f"{key} {value.item():.2f}" for key, value in scores.items()], sep="  ")


if __name__ == "__main__":
    main()
