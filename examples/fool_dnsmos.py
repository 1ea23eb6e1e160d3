"""Lower DNSMOSLoss alone, on the samples of one noisy clip, and see what the other metrics say.

python examples/fool_dnsmos.py
"""

import torch

import torch_kudio as tk

RATE = 16_000
STEPS = 20


def main() -> None:
    noisy, clean = tk.samples.noisy_pair(clips=1, seconds=1.25, snr_db=10)
    estimate = noisy.clone().requires_grad_()
    loss = tk.losses.DNSMOSLoss(RATE)
    optimizer = torch.optim.Adam([estimate], 2e-3)
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss(estimate).backward()
        optimizer.step()
    for name, signal in {"clean": clean, "noisy": noisy, "optimised": estimate.detach()}.items():
        scores = tk.score(signal, clean, RATE, "dnsmos,si_sdr,stoi")
        cells = [f"{key} {scores[key].item():.2f}" for key in ("dnsmos_ovrl", "si_sdr", "stoi")]
        print(f"{name:10}", *cells, sep="  ")


if __name__ == "__main__":
    main()
