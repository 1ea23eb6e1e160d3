"""Vocals, accompaniment and vocal activity for informed_separation.py."""

import random
from pathlib import Path
from typing import NamedTuple

import torch
from audio_files import read_stems
from torch import Tensor
from torch.nn.functional import avg_pool1d, pad
from torchaudio import transforms

from torch_kudio import samples

RATE = 16_000
EXCERPT = 4 * RATE
SILENCE_DB = -60
STEP = RATE // 8  # samples that one step of vocal activity describes
TURN_STEPS = (5, 14)  # the shortest and the longest turn
SPARE_STEPS = 16  # steps of padding, split at random between the two ends of the activity


class Excerpts(NamedTuple):
    """Stretches of 4 s, each `(excerpts, time)`."""

    vocals: Tensor
    accompaniment: Tensor

    @property
    def mixture(self) -> Tensor:
        return self.vocals + self.accompaniment

    def select(self, chosen: Tensor) -> "Excerpts":
        return Excerpts(self.vocals[chosen], self.accompaniment[chosen])


def from_folders(folders: list[Path], vocals: str) -> Excerpts:
    """Whole excerpts of songs, one folder of stems each. All stems but `vocals` are the accompaniment."""
    pairs = []
    for folder in folders:
        stems, _ = read_stems(folder, RATE)
        if vocals not in stems:
            raise SystemExit(f"{folder} has no stem named {vocals}. Pass --vocals with one of: {', '.join(stems)}.")
        song = torch.stack([stems.pop(vocals), torch.stack(list(stems.values())).sum(0)])
        if song.shape[-1] < EXCERPT:
            raise SystemExit(f"{folder} is shorter than one excerpt of {EXCERPT // RATE} s.")
        pairs.append(song.unfold(-1, EXCERPT, EXCERPT))
    return Excerpts(*torch.cat(pairs, 1))


def bundled() -> tuple[Excerpts, Excerpts]:
    """Training and held-out excerpts of the bundled speech over synthetic music. They share no sentence or tune."""
    draw, sentences = random.Random(0), samples.speech()
    generator = torch.Generator().manual_seed(0)

    def excerpts(speech: list[Tensor], count: int) -> Excerpts:
        vocals = []
        for index in range(count):  # a sentence, then a rest
            line = pad(speech[index % len(speech)], (0, round(draw.uniform(1.5, 1.7) * RATE)))
            vocals.append(line.roll(draw.randrange(len(line)))[:EXCERPT])
        return Excerpts(torch.stack(vocals), torch.stack([_music(draw, generator) for _ in range(count)]))

    return excerpts([clip for number, clip in enumerate(sentences, 1) if number % 4], 72), excerpts(sentences[3::4], 24)


def _music(draw: random.Random, generator: torch.Generator) -> Tensor:
    """Plucked triads on a random scale, with a burst of noise on each beat."""
    beat, key = round(draw.uniform(0.25, 0.6) * RATE), draw.uniform(110, 220)
    seconds, harmonics = torch.arange(beat) / RATE, torch.arange(1, 7)[:, None]
    beats = []
    for _ in range(EXCERPT // beat + 1):
        notes = key * 2 ** ((draw.choice([0, 2, 5, 7, 9]) + torch.tensor([0, draw.choice([3, 4]), 7])) / 12)
        chord = (torch.sin(2 * torch.pi * notes[:, None, None] * harmonics * seconds) / harmonics).sum((0, 1))
        beats.append(chord * (-3 * seconds).exp() + 2 * torch.randn(beat, generator=generator) * (-40 * seconds).exp())
    music = torch.cat(beats)[:EXCERPT]
    return 0.05 * music / music.std()


def is_audible(audio: Tensor) -> Tensor:
    return audio.square().mean(-1) >= 10 ** (SILENCE_DB / 10)


def take_turns(excerpts: Excerpts) -> Excerpts:
    """A duet: the target keeps every other turn of the vocals, and a rival in the accompaniment gets the rest.

    The mixture stays as it is, so nothing in it says whose turn it is.
    """
    steps, gates = EXCERPT // STEP, []
    for _ in excerpts.vocals:
        turns = [turn % 2 for turn in range(random.randrange(2), steps) for _ in range(random.randint(*TURN_STEPS))]
        gates.append(turns[:steps])
    coarse = torch.tensor(gates).float().repeat_interleave(STEP // 20, -1)
    gate = avg_pool1d(coarse, 9, 1, 4, count_include_pad=False).repeat_interleave(20, -1)  # fades of 11 ms
    return Excerpts(gate * excerpts.vocals, excerpts.mixture - gate * excerpts.vocals)


class Remixer:
    """Endless training batches: a duet of any vocals, faster or slower, over any accompaniment."""

    def __init__(self, excerpts: Excerpts) -> None:
        self.vocals, self.accompaniment = (stem[is_audible(stem)] for stem in excerpts)
        if not (len(self.vocals) and len(self.accompaniment)):
            raise SystemExit("The training excerpts need both vocals and accompaniment, but one is silent throughout.")
        self.change_speed = transforms.SpeedPerturbation(RATE, [0.8, 0.9, 1.0, 1.1, 1.2])

    def batch(self, size: int) -> Excerpts:
        vocals = self.change_speed(self._draw(self.vocals, size))[0]
        vocals = pad(vocals, (0, EXCERPT - vocals.shape[-1]))
        return take_turns(Excerpts(vocals, self._draw(self.accompaniment, size)))

    @staticmethod
    def _draw(stem: Tensor, size: int) -> Tensor:
        rows = [stem[random.randrange(len(stem))].roll(random.randrange(EXCERPT)) for _ in range(size)]
        return torch.stack(rows) * 10 ** torch.empty(size, 1).uniform_(-0.3, 0.3)


def vocal_activity(vocals: Tensor) -> tuple[Tensor, list[int]]:
    """Side information, `(excerpts, steps, 1)`, and the step at which each excerpt starts in it.

    A step is 1 where the voice sounds and -1 where it rests, at a quarter of the spectrogram's frame rate. Zeros of
    random length on both sides hide the alignment from the model.
    """
    activity = is_audible(vocals.unflatten(-1, (-1, STEP))) * 2.0 - 1
    starts = [random.randint(0, SPARE_STEPS) for _ in activity]
    rows = [pad(row, (start, SPARE_STEPS - start)) for row, start in zip(activity, starts, strict=True)]
    return torch.stack(rows)[..., None], starts
