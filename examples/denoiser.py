"""Train a small denoiser in Lightning, on padded batches, with a sum of SI-SDR, STOI and MR-STFT losses.

    python examples/denoiser.py [--speech FOLDER] [--noise FOLDER]

Speech and noise are mixed as training goes. Every fourth speech file, and the last fifth of each noise, is held out.
"""

import argparse
import random
from pathlib import Path

import lightning
import torch
from audio_files import audio_paths, make_folder, positive, read, write
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset
from torchaudio import transforms

import torch_kudio as tk
from torch_kudio.lightning import ScoreCallback
from torch_kudio.losses import MRSTFTLoss, SISDRLoss, STOILoss, SumLoss
from torch_kudio.metrics import SISDR

RATE = 16_000
N_FFT = 512
HOP = 256
BATCH_SIZE = 8
SNR_DB = (-5, 10)
TRAIN_SECONDS = (1.5, 2.5)  # the shortest and the longest crop
HELD_OUT_SECONDS = 10  # the longest crop
HELD_OUT_CLIPS = 24
WEIGHTS = (1, 10, 1)  # 1 dB of SI-SDR counts as much as 0.1 of STOI, or 1 of MR-STFT
METRICS = {"si_sdr": "SI-SDR (dB)", "sdr": "SDR (dB)", "stoi": "STOI", "estoi": "ESTOI"}

Batch = dict[str, Tensor]


class Denoiser(lightning.LightningModule):
    """A causal LSTM that masks the spectrogram."""

    def __init__(self, hidden: int = 128) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.stft = transforms.Spectrogram(N_FFT, hop_length=HOP, power=None, pad_mode="constant")
        self.istft = transforms.InverseSpectrogram(N_FFT, hop_length=HOP)
        self.encode = nn.Sequential(nn.Linear(N_FFT // 2 + 1, hidden), nn.LayerNorm(hidden), nn.ReLU())
        self.lstm = nn.LSTM(hidden, hidden, batch_first=True)
        self.mask = nn.Sequential(nn.Linear(2 * hidden, N_FFT // 2 + 1), nn.Sigmoid())
        self.loss = SumLoss(SISDRLoss(), STOILoss(RATE), MRSTFTLoss(), weights=WEIGHTS)
        self.train_improvement = SISDR(improvement=True)

    def forward(self, noisy: Tensor) -> Tensor:
        """`(batch, time)` in and out, at 16 kHz."""
        # A frame of zeros at the end gives the last samples their overlap, however much padding follows.
        spectrum = self.stft(nn.functional.pad(noisy, (0, N_FFT)))
        level = (spectrum.real.square() + spectrum.imag.square() + 1e-5).log10().transpose(1, 2)
        encoded = self.encode((level + 1) / 2)
        context, _ = self.lstm(encoded)
        mask = self.mask(torch.cat([encoded, context], -1)).transpose(1, 2)
        return self.istft(spectrum * mask, noisy.shape[-1])

    def training_step(self, batch: Batch) -> Tensor:
        noisy, clean, lengths = batch["mixture"], batch["reference"], batch["lengths"]
        estimate = self(noisy)
        self.train_improvement.update(estimate, clean, lengths, mixture=noisy)
        self.log("train/si_sdr_i", self.train_improvement, on_step=False, on_epoch=True, batch_size=len(clean))
        terms = self.loss.terms(estimate, clean, lengths)
        self.log_dict({f"train/{name}": term for name, term in terms.items()})
        return sum(terms.values())

    def validation_step(self, batch: Batch) -> Batch:
        return {"estimate": self(batch["mixture"]), **batch}  # ScoreCallback does the rest

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer = torch.optim.AdamW(self.parameters(), 3e-3)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, int(self.trainer.estimated_stepping_batches))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


class NoisySpeech(Dataset):
    """`size` noisy clips of different lengths: new ones each time for training, else always the same."""

    def __init__(self, speech: list[Tensor], noises: list[Tensor], size: int, *, training: bool) -> None:
        self.speech = speech
        self.noises = noises
        self.size = size
        self.training = training
        self.change_speed = transforms.SpeedPerturbation(RATE, [0.8, 0.9, 1.0, 1.1, 1.2])
        self.add_noise = transforms.AddNoise()

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor, int]:
        """The noisy clip, the clean clip and the index."""
        if self.training:
            rng = random.Random(random.random())
            sentence = rng.choice(self.speech)
            clean = crop(sentence, round(rng.uniform(*TRAIN_SECONDS) * RATE), rng)
            clean, _ = self.change_speed(clean)
            clean = clean * 10 ** rng.uniform(-0.7, 0.3)  # -14 to +6 dB
        else:
            rng = random.Random(index)
            sentence = self.speech[index * len(self.speech) // self.size]
            clean = crop(sentence, HELD_OUT_SECONDS * RATE, rng)
        noise = rng.choice(self.noises)
        if len(noise) < len(clean):
            noise = noise.repeat(len(clean) // len(noise) + 2)
        noise = crop(noise, len(clean), rng)
        # Silence has no SNR to set. The losses and the scores skip silent speech.
        if not (clean.any() and noise.any()):
            return clean + noise, clean, index
        snr_db = torch.tensor(rng.uniform(*SNR_DB))
        return self.add_noise(clean, noise, snr_db), clean, index


def crop(audio: Tensor, max_length: int, rng: random.Random) -> Tensor:
    start = rng.randint(0, max(len(audio) - max_length, 0))
    return audio[start : start + max_length]


def collate(clips: list[tuple[Tensor, Tensor, int]]) -> Batch:
    noisy, clean, ids = zip(*clips, strict=True)
    return {
        "mixture": pad_sequence(list(noisy), batch_first=True),
        "reference": pad_sequence(list(clean), batch_first=True),
        "lengths": torch.tensor([len(clip) for clip in clean]),
        "ids": torch.tensor(ids),
    }


def synthetic_noises(count: int = 24, seconds: int = 20) -> list[Tensor]:
    """Noises from white to brown, each with its own resonances, that swell and fade."""
    generator = torch.Generator().manual_seed(0)
    length = seconds * RATE

    def random_gains(knots: int, size: int, spread_db: float) -> Tensor:
        """For each noise, a curve of `size` gains that joins `knots` random levels."""
        levels_db = spread_db * torch.randn(count, 1, knots, generator=generator)
        return 10 ** (nn.functional.interpolate(levels_db, size, mode="linear")[:, 0] / 20)

    hertz = torch.fft.rfftfreq(length, 1 / RATE).clamp(min=100)
    slope = torch.rand(count, 1, generator=generator)  # 0 is white and 1 is brown
    resonances = random_gains(knots=16, size=len(hertz), spread_db=6)
    colour = hertz**-slope * resonances
    white = torch.randn(count, length, generator=generator)
    coloured = torch.fft.irfft(torch.fft.rfft(white) * colour)
    envelope = random_gains(knots=2 * seconds, size=length, spread_db=3)
    return list(coloured * envelope)


def read_folder(folder: Path) -> list[Tensor]:
    return [read(path, RATE)[0] for path in audio_paths(folder)]


def datasets(speech_folder: Path | None, noise_folder: Path | None, size: int) -> tuple[NoisySpeech, NoisySpeech]:
    """The training set, with `size` clips in an epoch, and the held-out set."""
    speech = read_folder(speech_folder) if speech_folder else tk.samples.speech()
    noises = read_folder(noise_folder) if noise_folder else synthetic_noises()
    if len(speech) < 4:
        raise SystemExit(f"{speech_folder} needs at least four files, since every fourth is held out.")
    if min(map(len, noises)) < RATE // 2:
        raise SystemExit(f"Every noise in {noise_folder} must last at least 0.5 s.")
    for folder, clips in [(speech_folder, speech), (noise_folder, noises)]:
        if not any(clip.any() for clip in clips):
            raise SystemExit(f"Every file in {folder} is silent.")
    train_speech = [clip for number, clip in enumerate(speech, 1) if number % 4 != 0]
    held_out_speech = speech[3::4]
    train_noises = [noise[: len(noise) * 4 // 5] for noise in noises]
    held_out_noises = [noise[len(noise) * 4 // 5 :] for noise in noises]
    train = NoisySpeech(train_speech, train_noises, size, training=True)
    held_out = NoisySpeech(held_out_speech, held_out_noises, HELD_OUT_CLIPS, training=False)
    return train, held_out


class PrintEpoch(lightning.Callback):
    def on_train_epoch_end(self, trainer: lightning.Trainer, module: lightning.LightningModule) -> None:
        logged = trainer.callback_metrics
        module.print(
            f"epoch {trainer.current_epoch + 1}/{trainer.max_epochs}: SI-SDR improvement "
            f"{logged['train/si_sdr_i']:+.2f} dB in training, {logged['val/si_sdr_i']:+.2f} dB held out"
        )


@torch.no_grad()
def save_audio(model: Denoiser, clips: NoisySpeech, out: Path) -> None:
    for index in range(len(clips)):
        noisy, clean, _ = clips[index]
        versions = {"clean": clean, "noisy": noisy, "enhanced": model(noisy[None])[0]}
        for folder, audio in versions.items():
            write(out / folder / f"{index:02}.wav", audio, RATE)


def main(argv: list[str] | None = None) -> dict[str, float]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--speech", type=Path, help="a folder of clean speech (default: the bundled sentences)")
    parser.add_argument("--noise", type=Path, help="a folder of noises (default: synthetic ones)")
    parser.add_argument("--epochs", type=positive, default=10)
    parser.add_argument("--steps", type=positive, default=150, help="batches in an epoch")
    parser.add_argument("--accelerator", default="auto", help="Lightning's name for it: cpu, cuda, ...")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("out/denoiser"))
    args = parser.parse_args(argv)

    lightning.seed_everything(args.seed, verbose=False)
    train, held_out = datasets(args.speech, args.noise, args.steps * BATCH_SIZE)
    make_folder(args.out)
    model = Denoiser()
    trainer = lightning.Trainer(
        callbacks=[ScoreCallback(RATE, metrics=list(METRICS)), PrintEpoch()],
        max_epochs=args.epochs,
        accelerator=args.accelerator,
        devices=1,
        gradient_clip_val=5,
        num_sanity_val_steps=0,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    train_loader = DataLoader(train, BATCH_SIZE, collate_fn=collate)
    held_out_loader = DataLoader(held_out, BATCH_SIZE, collate_fn=collate)
    trainer.fit(model, train_loader, held_out_loader)
    trainer.save_checkpoint(args.out / "denoiser.ckpt")
    save_audio(model.cpu(), held_out, args.out)

    logged = {name: float(value) for name, value in trainer.callback_metrics.items()}
    print(f"\n{len(held_out)} held-out clips    noisy  enhanced  improvement")
    for name, label in METRICS.items():
        enhanced = logged[f"val/{name}"]
        improvement = logged[f"val/{name}_i"]
        print(f"{label:17}{enhanced - improvement:9.3f}{enhanced:10.3f}{improvement:+13.3f}")
    print(f"\nThe checkpoint and the held-out clips are in {args.out}.")
    return logged


if __name__ == "__main__":
    main()
