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
EXCERPT = 4 * RATE  # samples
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


def from_folders(folders: list[Path], target: str) -> Excerpts:
    """Whole excerpts of songs, one folder of stems each. All stems but `target` are the accompaniment."""
    pairs = []
    for folder in folders:
        stems, _ = read_stems(folder, RATE)
        if target not in stems:
            raise SystemExit(f"{folder} has no stem named {target}. Pass --vocals with one of: {', '.join(stems)}.")
        vocals = stems.pop(target)
        accompaniment = torch.stack(list(stems.values())).sum(0)
        if len(vocals) < EXCERPT:
            raise SystemExit(f"{folder} is shorter than one excerpt of {EXCERPT // RATE} s.")
        pairs.append(torch.stack([vocals, accompaniment]).unfold(-1, EXCERPT, EXCERPT))
    return Excerpts(*torch.cat(pairs, 1))


def bundled() -> tuple[Excerpts, Excerpts]:
    """Training and held-out excerpts of the bundled speech over synthetic music. They share no sentence or tune."""
    rng = random.Random(0)
    generator = torch.Generator().manual_seed(0)

    def excerpts(sentences: list[Tensor], count: int) -> Excerpts:
        vocals = []
        for index in range(count):  # a sentence and a rest, as a loop that starts anywhere
            rest = round(rng.uniform(1.5, 1.7) * RATE)
            loop = pad(sentences[index % len(sentences)], (0, rest))
            vocals.append(loop.roll(rng.randrange(len(loop)))[:EXCERPT])
        music = [synthetic_music(rng, generator) for _ in range(count)]
        return Excerpts(torch.stack(vocals), torch.stack(music))

    speech = samples.speech()
    training = excerpts([clip for number, clip in enumerate(speech, 1) if number % 4 != 0], 72)
    held_out = excerpts(speech[3::4], 24)
    return training, held_out


def synthetic_music(rng: random.Random, generator: torch.Generator) -> Tensor:
    """Plucked triads in a random key, with a burst of noise on each beat."""
    beat_length = round(rng.uniform(0.25, 0.6) * RATE)
    key_hertz = rng.uniform(110, 220)
    seconds = torch.arange(beat_length) / RATE
    harmonics = torch.arange(1, 7)[:, None]
    beats = []
    for _ in range(EXCERPT // beat_length + 1):
        root = rng.choice([0, 2, 5, 7, 9])  # semitones above the key
        third = rng.choice([3, 4])  # minor or major
        hertz = key_hertz * 2 ** ((root + torch.tensor([0, third, 7])) / 12)
        partials = torch.sin(2 * torch.pi * hertz[:, None, None] * harmonics * seconds) / harmonics
        chord = partials.sum((0, 1)) * (-3 * seconds).exp()
        burst = 2 * torch.randn(beat_length, generator=generator) * (-40 * seconds).exp()
        beats.append(chord + burst)
    music = torch.cat(beats)[:EXCERPT]
    return 0.05 * music / music.std()


def is_audible(audio: Tensor) -> Tensor:
    return audio.square().mean(-1) >= 10 ** (SILENCE_DB / 10)


def audible_steps(vocals: Tensor) -> Tensor:
    """Whether the voice sounds in each step, as `(excerpts, steps)`."""
    return is_audible(vocals.unflatten(-1, (-1, STEP)))


def take_turns(excerpts: Excerpts) -> Excerpts:
    """A duet: the target keeps every other turn of the vocals, and a rival in the accompaniment gets the rest.

    The mixture stays as it is, so nothing in it says whose turn it is.
    """
    steps = EXCERPT // STEP
    gates = []
    for _ in excerpts.vocals:
        is_target = []  # for each step; more turns are drawn than the excerpt holds
        first_turn = random.randrange(2)
        for turn in range(first_turn, steps):
            is_target += [turn % 2] * random.randint(*TURN_STEPS)
        gates.append(is_target[:steps])
    # A moving average over 9 blocks of 20 samples gives each turn fades of 11 ms.
    blocks = torch.tensor(gates).float().repeat_interleave(STEP // 20, -1)
    faded = avg_pool1d(blocks, kernel_size=9, stride=1, padding=4, count_include_pad=False)
    target = faded.repeat_interleave(20, -1) * excerpts.vocals
    return Excerpts(target, excerpts.mixture - target)


class Remixer:
    """Endless training batches: a duet of any vocals, faster or slower, over any accompaniment."""

    def __init__(self, excerpts: Excerpts) -> None:
        self.vocals = excerpts.vocals[is_audible(excerpts.vocals)]
        self.accompaniment = excerpts.accompaniment[is_audible(excerpts.accompaniment)]
        if not (len(self.vocals) and len(self.accompaniment)):
            raise SystemExit("The training excerpts need both vocals and accompaniment, but one is silent throughout.")
        self.change_speed = transforms.SpeedPerturbation(RATE, [0.8, 0.9, 1.0, 1.1, 1.2])

    def batch(self, size: int) -> Excerpts:
        vocals, _ = self.change_speed(self._draw(self.vocals, size))
        vocals = pad(vocals, (0, EXCERPT - vocals.shape[-1]))
        return take_turns(Excerpts(vocals, self._draw(self.accompaniment, size)))

    @staticmethod
    def _draw(stem: Tensor, size: int) -> Tensor:
        """`size` random excerpts of a stem, each rotated in time and scaled by -6 to +6 dB."""
        rows = [stem[random.randrange(len(stem))].roll(random.randrange(EXCERPT)) for _ in range(size)]
        return torch.stack(rows) * 10 ** torch.empty(size, 1).uniform_(-0.3, 0.3)


def vocal_activity(vocals: Tensor) -> tuple[Tensor, list[int]]:
    """Side information, `(excerpts, steps, 1)`, and the step at which each excerpt starts in it.

    A step is 1 where the voice sounds and -1 where it rests, at a quarter of the spectrogram's frame rate. Zeros of
    random length pad both sides, so the excerpt starts at a different step each time.
    """
    activity = audible_steps(vocals) * 2.0 - 1
    starts = [random.randint(0, SPARE_STEPS) for _ in activity]
    rows = [pad(row, (start, SPARE_STEPS - start)) for row, start in zip(activity, starts, strict=True)]
    return torch.stack(rows)[..., None], starts
