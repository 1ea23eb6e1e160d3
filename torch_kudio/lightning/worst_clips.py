"""The audio of an epoch's worst clips, for Lightning's loggers."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.functional import pad

from ..convention import as_lengths, as_signal, is_length_pair
from ..errors import warn
from ..metrics import epoch, ledger
from ..scoring import PendingScores

_ROLES = ("estimate", "reference", "mixture")


class _Clip(NamedTuple):
    badness: float
    caption: str
    rate: int
    audio: dict[str, np.ndarray]  # Mono, by role and source.


class WorstClips:
    """Holds at most `count` clips. One that has failed is the worst, and one that was skipped is never among them."""

    def __init__(self, count: int) -> None:
        self.count, self.seen = count, 0
        self.clips: dict[str, _Clip] = {}

    @classmethod
    def joined(cls, ranks: Sequence["WorstClips"]) -> "WorstClips":
        """The worst of all ranks."""
        worst = cls(ranks[0].count)
        for rank, own in enumerate(ranks):
            for key, clip in own.clips.items():
                worst._keep(f"{rank}{key}" if key.startswith("#") else key, clip)
        return worst

    def add(
        self, pending: PendingScores, step: Mapping[str, Any], ids: ledger.Ids, rates: Sequence[int], stems: epoch.Stems
    ) -> None:
        """Look at a batch, which means waiting for its first metric."""
        output, _, scores, *_ = next(iter(pending.each_system(pending.measures[:1])[0].values()))
        clips = len(scores.value) if scores.value.ndim else 1
        names = ledger.names_of(ids, tuple(scores.value.shape), self.seen, 1)
        value, skipped = (field.cpu().reshape(clips, field.numel() // max(clips, 1)) for field in scores)
        means = (value.masked_fill(skipped, 0).sum(1) / (~skipped).sum(1)).tolist()
        self.seen += clips
        for index in (index for index in range(clips) if not skipped[index].all()):
            badness = math.inf if math.isnan(means[index]) else -means[index] if output.maximize else means[index]
            name = names[index * len(names) // clips]
            if len(self.clips) < self.count or badness > min(clip.badness for clip in self.clips.values()):
                audio = _audio(pending, step, index if scores.value.ndim else None, clips, stems)
                caption = f"{name}: {output.heading} {means[index] * (100 if output.summary == 'pooled' else 1):.3f}"
                self._keep(
                    f"{'#' if ids is None else ':'}{name}", _Clip(badness, caption, rates[index % len(rates)], audio)
                )

    def send(self, loggers: Sequence[Any], prefix: str, step: int) -> None:
        """Log them as `<prefix>/worst_<place>/<role>`."""
        able = [x for x in loggers if hasattr(x, "log_audio") or hasattr(x.experiment, "add_audio")]
        if not able:
            warn("log_worst needs a TensorBoardLogger or a WandbLogger, and the trainer has neither.")
        for logger in able:
            for place, clip in enumerate(self.clips.values(), 1):
                tag, peak = f"{prefix}/worst_{place}", max(1, *(abs(x).max(initial=0) for x in clip.audio.values()))
                if not hasattr(logger, "log_audio"):
                    logger.experiment.add_text(tag, f"    {clip.caption!r}", step)  # As code, which Markdown leaves.
                for role, samples in clip.audio.items():
                    if hasattr(logger, "log_audio"):
                        logger.log_audio(
                            f"{tag}/{role}", [samples / peak], step, sample_rate=[clip.rate], caption=[clip.caption]
                        )
                    else:
                        logger.experiment.add_audio(f"{tag}/{role}", samples / peak, step, clip.rate)

    def _keep(self, key: str, clip: _Clip) -> None:
        ranked = sorted(({key: clip} | self.clips).items(), key=lambda entry: -entry[1].badness)
        self.clips = dict(ranked[: self.count])


def _audio(
    pending: PendingScores, step: Mapping[str, Any], index: int | None, clips: int, stems: epoch.Stems
) -> dict[str, np.ndarray]:
    """One clip's signals without their padding. Sources are kept apart, and channels are mixed."""
    audio: dict[str, np.ndarray] = {}
    lengths, steps = step.get("lengths"), pending.steps
    for role in (role for role in _ROLES if step.get(role) is not None):
        signal = step[role]
        clip = as_signal(signal if index is None or np.ndim(signal[0]) == 0 else signal[index % len(signal)], role)
        own = lengths[role != "estimate"] if is_length_pair(lengths, (clips,)) else lengths  # type: ignore[index]
        if own is not None:
            shape = (clips, *np.shape(own)[1:])
            counts = as_lengths(own, shape, 2**62, torch.device("cpu"))
            clip = clip[..., : int(counts.reshape(clips, -1)[index or 0].max())]  # type: ignore[union-attr]
        apart = (steps.permute or steps.stems) and role != "mixture" and clip.ndim > 1
        samples = pad(clip.detach().float().cpu().nan_to_num(0, 0, 0), (0, int(not clip.shape[-1])))
        sources = samples.reshape(len(clip) if apart else 1, -1, samples.shape[-1]).mean(1)
        if apart and role == "estimate" and steps.permute:
            sources = sources[_order(pending, index or 0)]
        names = stems if isinstance(stems, list) else range(1, len(sources) + 1)
        audio |= {f"{role}_{name}" if apart else role: x for name, x in zip(names, sources.numpy(), strict=False)}
    return audio


def _order(pending: PendingScores, index: int) -> list[int]:
    """The estimate that each of a clip's references was matched with."""
    orders: Any = pending.systems[0][0].lineup.permutation
    return orders.reshape(-1, orders.shape[-1])[index].tolist()
