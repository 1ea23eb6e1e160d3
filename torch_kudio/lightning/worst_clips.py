"""`log_worst`: the audio of an epoch's worst clips, for Lightning's loggers."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..convention import as_lengths, as_signal, is_length_pair
from ..errors import warn
from ..metrics import ledger
from ..metrics.stems import Stems
from ..scoring.job import Job
from . import kinds
from .batches import clip_names

_ANY_LENGTH = 2**62  # `score` has checked the lengths against the signals already.


class _KeptClip(NamedTuple):
    badness: float  # Its score, negated if higher is better.
    caption: str
    sample_rate: int
    audio: dict[str, np.ndarray]  # Mono signals by name, such as "reference" or "estimate_vocals".
    has_id: bool
    kind: str = ""  # The label of its score.


class WorstClips:
    """Keeps the `count` worst clips so far. One that has failed is the worst, and one that was skipped is left out.

    If the score `name` has several kinds, as PESQ may, it keeps so many clips of each.
    """

    def __init__(self, count: int, name: str) -> None:
        self.count = count
        self.name = name
        self.clips_seen = 0
        self.clips: dict[str, _KeptClip] = {}  # By name, the worst first.

    @classmethod
    def joined(cls, ranks: Sequence["WorstClips"]) -> "WorstClips":
        """The worst of all ranks."""
        worst = cls(ranks[0].count, ranks[0].name)
        for rank, of_rank in enumerate(ranks):
            for name, clip in of_rank.clips.items():
                worst._keep(name if clip.has_id else f"{name} of rank {rank}", clip)  # Each rank counts from 0.
        return worst

    def add(
        self, jobs: Sequence[Job], step: Mapping[str, Any], ids: ledger.Ids, sample_rates: Sequence[int], stems: Stems
    ) -> None:
        """Keep any clips of a batch that are among the worst. This waits for the first metric, which ranks them."""
        columns, _, labels_by_rate = kinds.collect(jobs, sample_rates, jobs[0].measures[:1])
        first_column = next(iter(columns.values()))
        scores = first_column.scores

        is_batch = scores.value.ndim > 0
        clips = len(scores.value) if is_batch else 1
        names = clip_names(ids, range(self.clips_seen, self.clips_seen + clips))
        self.clips_seen += clips
        items_per_clip = math.prod(scores.value.shape[1:])
        values = scores.value.cpu().reshape(clips, items_per_clip)
        skipped = scores.skipped.cpu().reshape(clips, items_per_clip)
        means = (values.masked_fill(skipped, 0).sum(1) / (~skipped).sum(1)).tolist()

        for clip, mean in enumerate(means):
            if skipped[clip].all():
                continue
            sample_rate = sample_rates[clip] if len(sample_rates) == clips else sample_rates[0]
            at_its_rate = kinds.relabelled(columns, labels_by_rate.get(sample_rate, {}))
            output = at_its_rate[first_column.output.name].output
            badness = _badness(mean, output.maximize)
            rivals = self._of_kind(output.label)
            if len(rivals) == self.count and badness <= rivals[-1].badness:
                continue
            name = names[clip * len(names) // clips]  # If the ids cover several axes, take the clip's first.
            caption = f"{name}: {output.heading} {mean * output.scale:.3f}"
            audio = _audio_of_clip(jobs, step, clip if is_batch else None, clips, stems)
            self._keep(name, _KeptClip(badness, caption, sample_rate, audio, has_id=ids is not None, kind=output.label))

    def send(self, loggers: Sequence[Any], prefix: str, step: int) -> None:
        """Log each clip's signals as `<prefix>/worst_<place>/<signal>`, or for another kind `worst_<key>_<place>`."""
        able = [logger for logger in loggers if hasattr(logger, "log_audio") or hasattr(logger.experiment, "add_audio")]
        if not able:
            warn("log_worst needs a TensorBoardLogger or a WandbLogger, and the trainer has neither.")
        if not self.clips:
            return
        keys = kinds.keys_of_kinds(self.name, [clip.kind for clip in self.clips.values()])
        for kind, key in keys.items():
            tag = f"{prefix}/worst" if key == self.name else f"{prefix}/worst_{key}"
            for place, clip in enumerate(self._of_kind(kind), 1):
                for logger in able:
                    _send_clip(logger, clip, f"{tag}_{place}", step)

    def _of_kind(self, kind: str) -> list[_KeptClip]:
        return [clip for clip in self.clips.values() if clip.kind == kind]

    def _keep(self, name: str, clip: _KeptClip) -> None:
        candidates = {name: clip} | self.clips  # A name that is here already keeps its first clip.
        worst_first = sorted(candidates, key=lambda name: -candidates[name].badness)
        of_its_kind = [name for name in worst_first if candidates[name].kind == clip.kind]
        dropped = of_its_kind[self.count :]
        self.clips = {name: candidates[name] for name in worst_first if name not in dropped}


def _badness(score: float, maximize: bool | None) -> float:
    if math.isnan(score):
        return math.inf
    return -score if maximize else score


def _send_clip(logger: Any, clip: _KeptClip, tag: str, step: int) -> None:
    peak = max(1, *(abs(samples).max(initial=0) for samples in clip.audio.values()))  # One gain for all its signals.
    if hasattr(logger, "log_audio"):  # Weights & Biases.
        for name, samples in clip.audio.items():
            logger.log_audio(
                f"{tag}/{name}", [samples / peak], step, sample_rate=[clip.sample_rate], caption=[clip.caption]
            )
    else:  # TensorBoard. It reads text as Markdown, which leaves an indented line as it is.
        logger.experiment.add_text(tag, f"    {clip.caption!r}", step)
        for name, samples in clip.audio.items():
            logger.experiment.add_audio(f"{tag}/{name}", samples / peak, step, clip.sample_rate)


def _audio_of_clip(
    jobs: Sequence[Job], step: Mapping[str, Any], clip: int | None, clips: int, stems: Stems
) -> dict[str, np.ndarray]:
    """One clip's signals in mono, with stems and matched sources apart. `clip` is None if there is no batch axis."""
    is_matched = jobs[0].permutation is not None
    has_sources = is_matched or jobs[0].stems
    audio: dict[str, np.ndarray] = {}
    for role in ("estimate", "reference", "mixture"):
        if step.get(role) is None:
            continue
        samples = _unpadded(step, role, clip, clips)
        if not has_sources or role == "mixture" or samples.ndim == 1:
            audio[role] = samples.reshape(-1, samples.shape[-1]).mean(0).numpy()
            continue
        sources = samples.reshape(len(samples), -1, samples.shape[-1]).mean(1)
        if role == "estimate" and is_matched:
            sources = sources[_permutation_of(jobs, clip or 0)]
        names = stems if isinstance(stems, list) else range(1, len(sources) + 1)
        for name, source in zip(names, sources.numpy(), strict=False):
            audio[f"{role}_{name}"] = source
    return audio


def _unpadded(step: Mapping[str, Any], role: str, clip: int | None, clips: int) -> Tensor:
    """One clip of a step's signal on the CPU, without its padding, without NaN, and with at least one sample."""
    signal = step[role]
    if clip is not None and np.ndim(signal[0]) > 0:  # It has a batch axis. One of size 1 stands for every clip.
        signal = signal[0] if len(signal) == 1 else signal[clip]
    samples = as_signal(signal, role)

    lengths = step.get("lengths")
    if is_length_pair(lengths, (clips,)):
        lengths = lengths[0] if role == "estimate" else lengths[1]
    if lengths is not None:
        shape = (clips, *np.shape(lengths)[1:])
        of_all_clips: Any = as_lengths(lengths, shape, _ANY_LENGTH, torch.device("cpu"))
        samples = samples[..., : int(of_all_clips.reshape(clips, -1)[clip or 0].max())]

    if samples.shape[-1] == 0:
        samples = samples.new_zeros(*samples.shape[:-1], 1)
    return samples.detach().float().cpu().nan_to_num(0, 0, 0)


def _permutation_of(jobs: Sequence[Job], clip: int) -> list[int]:
    """The estimate that was matched with each of a clip's references."""
    job = next(job for job in jobs if job.clips is None or clip in job.clips)  # Each sample rate has its own job.
    permutations: Any = job.permutation
    index = clip if job.clips is None else job.clips.index(clip)
    return permutations.reshape(-1, permutations.shape[-1])[index].tolist()
