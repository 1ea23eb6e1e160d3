"""Choosing the reference's patches, and finding each of them in the estimate's spectrogram."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...convention import within
from ...primitives import nsim
from ...primitives.numerics import divide
from .modes import Mode
from .spectrograms import Spectrogram
from .waveforms import Waveforms

_SEARCH_RADIUS = 60  # In patches.
_FULL_SCALE = 32_768
_LOUD_RMS = 5000  # Of a chunk of speech whose peak is at full scale.


class Patches(NamedTuple):
    """The first frame of each of the reference's patches, as `(items, patches)`, and how many each item has."""

    starts: Tensor
    counts: Tensor


class Matches(NamedTuple):
    """For each patch, as `(items, patches)`: the estimate's frame at which the search ended, and whether it matches."""

    offsets: Tensor
    matched: Tensor


def patch_counts(frame_counts: Tensor, mode: Mode) -> Tensor:
    """How many patches fit in references of so many frames. With none, a reference is too short."""
    size = mode.patch_frames
    if mode.is_speech:
        return ((frame_counts - _first_start(mode)) // size).clamp(min=0)
    counts = ((frame_counts - size // 2 - 1) // size).clamp(min=1)
    return counts.masked_fill(frame_counts < size + size // 2, 0)


def choose_patches(reference: Waveforms, mode: Mode) -> Patches:
    """The patches lie side by side. In speech, those without voice activity are left out."""
    counts = patch_counts(mode.frame_counts(reference.lengths), mode)
    kept = within(counts, int(counts.max()))
    if mode.is_speech:
        kept &= _has_voice(reference, kept.shape[-1], mode)
    kept_first = (~kept).argsort(dim=-1, stable=True)
    return Patches(_first_start(mode) + kept_first * mode.patch_frames, kept.sum(-1))


def within_reach(patches: Patches, estimate: Spectrogram, mode: Mode) -> Patches:
    """Without the patches that start over half a patch after the estimate's end. An empty estimate reaches none."""
    ends = estimate.counts.unsqueeze(-1)
    reached = (patches.starts - mode.patch_frames // 2 <= ends) & (ends > 0)
    return Patches(patches.starts, (reached & within(patches.counts, reached.shape[-1])).sum(-1))


def match(patches: Patches, estimate: Spectrogram, reference: Spectrogram, mode: Mode) -> Matches:
    """The offsets, in order of time, at which the patches have the greatest total NSIM.

    This is dynamic programming. `totals` holds the best total of the patches so far, for each offset of the last of
    them. A patch may also stay unmatched and add nothing, as after a lost packet. Each patch has a window of offsets
    around its own start, and places are counted from that window's `first` offset.
    """
    size = mode.patch_frames
    radius = _SEARCH_RADIUS * size
    width = min(2 * radius + 1, estimate.levels.shape[-1])
    first = (patches.starts - radius).clamp(min=0)
    window_sizes = torch.minimum(patches.starts + radius + 1, estimate.counts.unsqueeze(-1)) - first
    is_patch = within(patches.counts, patches.starts.shape[-1])
    window_sizes = window_sizes.masked_fill(~is_patch, 0)

    items = torch.arange(len(first), device=first.device)
    images = reference.patches(items.unsqueeze(-1), patches.starts, size)
    searched = pad(estimate.levels, (0, size))
    totals = searched.new_zeros(len(first), width)
    steps = []
    for patch in range(max(int(patches.counts.max()), 1)):
        scores = nsim.at_offsets(images[:, patch], searched, first[:, patch], window_sizes[:, patch], width)
        if patch > 0:
            scores, step = _after(totals, scores, moved_by=first[:, patch] - first[:, patch - 1])
            steps.append(step)
        scores = scores.masked_fill(~within(window_sizes[:, patch], width), -math.inf)
        totals = torch.where(is_patch[:, patch, None], scores, totals)

    places = torch.zeros_like(first)
    matched = is_patch.clone()
    place = totals.argmax(-1)
    for patch in range(len(steps), 0, -1):
        previous_places, is_matched = steps[patch - 1]
        places[:, patch] = place
        matched[:, patch] &= is_matched[items, place]
        place = torch.where(is_patch[:, patch], previous_places[items, place], place)
    places[:, 0] = place
    return Matches((first + places).masked_fill(~is_patch, 0), matched)


def _after(totals: Tensor, scores: Tensor, moved_by: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """The totals with one more patch, whose window lies `moved_by` frames later.

    With them come, for each of its places, the place of the patch before it, and whether it is matched there.
    """
    width = totals.shape[-1]
    same_offset = (torch.arange(width, device=totals.device) + moved_by.unsqueeze(-1)).clamp(0, width)
    best_so_far, best_places = totals.cummax(-1)  # On a tie, the latest place wins.
    if_matched = scores + pad(best_so_far, (1, 0), value=-math.inf).gather(-1, same_offset)
    if_unmatched = pad(totals, (0, 1), value=-math.inf).gather(-1, same_offset)

    is_matched = if_matched >= if_unmatched
    previous_places = torch.where(is_matched, pad(best_places, (1, 0)).gather(-1, same_offset), same_offset)
    return torch.maximum(if_matched, if_unmatched), (previous_places, is_matched)


def _first_start(mode: Mode) -> int:
    return mode.patch_frames // 2 - 1


def _has_voice(reference: Waveforms, patches: int, mode: Mode) -> Tensor:
    """Which patches hold a loud chunk of one hop, or follow one closely. The first patch always counts.

    Two slips of Google's program are part of every published score. The level is that of the highest sample, and not
    of the largest in size. And the chunks start as many samples, and not frames, into the signal as the patches do.
    """
    chunks = patches * mode.patch_frames
    samples = reference.samples[:, _first_start(mode) :][:, : chunks * mode.hop]
    highest = reference.samples.amax(-1, keepdim=True)
    pcm = divide(samples, highest).mul_(_FULL_SCALE).clamp_(-_FULL_SCALE, _FULL_SCALE - 1).trunc_()
    is_loud = pcm.square_().unflatten(-1, (chunks, mode.hop)).sum(-1) >= mode.hop * _LOUD_RMS**2
    with_two_before = pad(is_loud, (2, 0), value=True)
    return with_two_before.unfold(-1, mode.patch_frames + 2, mode.patch_frames).any(-1)
