"""ViSQOL's gammatone spectrograms of a pair of signals, and their similarity."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...convention import within
from ...primitives import gammatone, nsim
from .modes import Mode
from .waveforms import Waveforms

# Google takes 10 log10 of an RMS, so these levels are half of what decibels would be.
_LEAST_LEVEL = -45
_RANGE_IN_A_FRAME = 45


class Spectrogram(NamedTuple):
    """`(items, bands, frames)` levels with zeros for padding, and each item's number of frames."""

    levels: Tensor
    counts: Tensor

    def patches(self, items: Tensor, starts: Tensor, frames: int) -> Tensor:
        """`(patches, bands, frames)` from these items and frames on. Past an item's end they hold zeros."""
        return pad(self.levels, (0, frames)).unfold(-1, frames, 1)[items, :, starts]


def spectrograms(
    estimate: Waveforms, reference: Waveforms, mode: Mode, *, differentiable: bool = False
) -> tuple[Spectrogram, Spectrogram]:
    """The estimate's spectrogram and the reference's, floored together, and shifted so that their least level is 0."""
    e, r = _levels(estimate, mode, differentiable), _levels(reference, mode, differentiable)
    frames = max(e.shape[-1], r.shape[-1])
    levels = torch.stack([pad(e, (0, frames - e.shape[-1])), pad(r, (0, frames - r.shape[-1]))])
    counts = mode.frame_counts(torch.stack([estimate.lengths, reference.lengths]))
    present = within(counts, frames).unsqueeze(-2)

    floor = levels.amax((0, 2), keepdim=True) - _RANGE_IN_A_FRAME
    levels = torch.where(present.all(0), torch.maximum(levels, floor), levels)
    least = levels.masked_fill(~present, math.inf).amin((0, 2, 3), keepdim=True)
    levels = torch.where(present, levels - least, 0)
    return Spectrogram(levels[0], counts[0]), Spectrogram(levels[1], counts[1])


def similarities(estimate: Spectrogram, reference: Spectrogram) -> Tensor:
    """The NSIM of each cell of two spectrograms with equal counts, and 0 for their padding."""
    levels, counts = reference
    frames = torch.arange(levels.shape[-1], device=counts.device)
    # Each item's last frame is repeated over its padding, as it would be at the edge of an image of its own.
    index = torch.minimum(frames, (counts - 1).clamp(min=0).unsqueeze(-1)).unsqueeze(-2).expand_as(levels)
    cells = nsim.similarities(estimate.levels.gather(-1, index), levels.gather(-1, index))
    return torch.where(within(counts, len(frames)).unsqueeze(-2), cells, 0)


def _levels(signal: Waveforms, mode: Mode, differentiable: bool) -> Tensor:
    samples = signal.samples
    if samples.shape[-1] < mode.frame_length:
        samples = pad(samples, (0, mode.frame_length - samples.shape[-1]))
    powers = gammatone.frame_powers(samples, mode.bank, mode.frame_length, mode.hop, differentiable=differentiable)
    return 5 * powers.clamp(min=10 ** (_LEAST_LEVEL / 5)).log10()
