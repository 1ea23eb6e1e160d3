"""A tour on the bundled speech, which is synthesised: the command, a padded batch, a delay and a loss."""

import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import soundfile
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

import torch_kudio as tk
from torch_kudio import losses, samples

RATE = samples.SAMPLE_RATE


def with_noise(clean: Tensor, snr_db: float) -> Tensor:
    """A clip in white noise."""
    return clean + torch.randn_like(clean) * clean.std() * 10 ** (-snr_db / 20)


def denoised(noisy: Tensor, strength: float) -> Tensor:
    """Spectral subtraction of a flat noise floor: a simple system to score."""
    window = torch.hann_window(512)
    spectrum = torch.stft(noisy, 512, 128, window=window, return_complex=True)
    power = spectrum.abs().square()
    gain = (1 - strength * power.median() / power).clamp(min=0.05)
    return torch.istft(gain * spectrum, 512, 128, window=window, length=len(noisy))


def show_command() -> None:
    """Two systems and their noisy input, from folders to a table."""
    arguments = "score clean/ gentle/ strong/ --baseline noisy/ --metrics si_sdr,pesq,stoi,sdr"
    print(f"$ torch-kudio {arguments}\n", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        for index, (path, clean) in enumerate(zip(samples.paths(), samples.speech(), strict=True)):
            noisy = with_noise(clean, 5 + index)
            versions = {"clean": clean, "noisy": noisy, "gentle": denoised(noisy, 1), "strong": denoised(noisy, 4)}
            for name, signal in versions.items():
                Path(folder, name).mkdir(exist_ok=True)
                soundfile.write(Path(folder, name, path.name), signal.numpy(), RATE, "FLOAT")
        subprocess.run([sys.executable, "-m", "torch_kudio", *shlex.split(arguments)], cwd=folder, check=True)


def show_padded_batch() -> None:
    """Padding changes no score, and a silent reference gives NaN for its own clip only."""
    clips = [*samples.speech()[:3], torch.zeros(RATE)]
    lengths = torch.tensor([len(clip) for clip in clips])
    clean = pad_sequence(clips, batch_first=True)
    noisy = pad_sequence([with_noise(clip, 20) for clip in clips], batch_first=True, padding_value=torch.nan)
    print(f"\nA batch of {lengths.tolist()} samples in bfloat16, padded with NaN; the last clip is silent:")
    for name, values in tk.score(noisy.bfloat16(), clean, RATE, lengths=lengths).items():
        print(f"  {name:7}" + "".join(f"{value:9.3f}" for value in values))


def show_delay() -> None:
    """A late estimate scores terribly until it is aligned."""
    clean = samples.speech()[0]
    late = torch.cat([torch.zeros(128), with_noise(clean, 20)])[: len(clean)]
    estimate, reference, lengths = tk.align(late, clean, RATE)
    print(f"\nAn estimate at 20 dB that {tk.find_delay(late, clean, RATE)}:")
    print(f"  SI-SDR {tk.si_sdr(late, clean):.1f} dB, aligned {tk.si_sdr(estimate, reference, lengths=lengths):.1f} dB")


def show_descent() -> None:
    """A filter learns to denoise from the metrics' own gradients."""
    noisy, clean = samples.noisy_pair(clips=8, snr_db=0)
    model = torch.nn.Conv1d(1, 1, 33, padding="same", bias=False)
    torch.nn.init.dirac_(model.weight)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
    si_sdr_loss = losses.SISDRLoss()
    stoi_loss = losses.STOILoss(RATE)
    print("\nGradient descent on a filter, with SISDRLoss + STOILoss:")
    for step in range(41):
        estimate = model(noisy.unsqueeze(1)).squeeze(1)
        loss = si_sdr_loss(estimate, clean) + stoi_loss(estimate, clean)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 10 == 0:
            print(f"  step {step:2}  loss {loss.item():6.2f}")


if __name__ == "__main__":
    torch.manual_seed(0)
    show_command()
    show_padded_batch()
    show_delay()
    show_descent()
