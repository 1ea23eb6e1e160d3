"""Batches of similar lengths under a budget of samples, and their way to the device."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...convention import LEAST_PADDED_TIME, moved
from ..corpus.items import Corpus
from . import decoding
from .clips import Clip, ItemToScore
from .decoding import BadFile, Header

# The samples in a batch of estimates, padding included: two minutes at 16 kHz on a CPU, a quarter of an hour on a GPU.
CPU_BUDGET = 2**21
GPU_BUDGET = 2**24
_MOST_TRACKS = 2048  # Very short clips cost more than their samples. A track is one channel of one source.
_BATCHES_IN_A_SMALL_CORPUS = 4


class PaddedBatch(NamedTuple):
    """Some clips as `(clips, sources, channels, time)` float32. The `(clips, sources)` lengths stay on the host."""

    estimate: Tensor
    estimate_lengths: Tensor
    reference: Tensor | None = None
    reference_lengths: Tensor | None = None


def plan(items: Sequence[ItemToScore], budget: int) -> Iterator[list[ItemToScore]]:
    """Chunks of items to decode together, each about one batch, as far as the references' headers tell.

    The longest come first, so that a lack of memory shows at once and later batches fit in what earlier ones freed.
    """
    with_headers = [(_header(wanted), wanted) for wanted in items]
    with_headers.sort(key=lambda entry: entry[0], reverse=True)

    chunk: list[ItemToScore] = []
    chunk_tracks = 0
    longest = Header(0, 0, 0)  # That of the chunk's first item.
    for header, wanted in with_headers:
        tracks_per_system = _tracks(header, wanted)
        if tracks_per_system * len(wanted.systems) * header.frames <= budget:
            parts = [wanted]
        else:
            parts = [ItemToScore(wanted.item, [system]) for system in wanted.systems]

        for part in parts:
            tracks = tracks_per_system * len(part.systems)
            fits = header.rate == longest.rate and _fits(chunk_tracks + tracks, longest.frames, budget)
            if chunk and not fits:
                yield chunk
                chunk = []
            if not chunk:
                chunk_tracks = 0
                longest = header
            chunk.append(part)
            chunk_tracks += tracks
    if chunk:
        yield chunk


def is_small(corpus: Corpus) -> bool:
    """Whether a corpus is scored in less time than the kernels take to load, as far as the references tell."""
    samples = 0
    for item in corpus.items:
        wanted = ItemToScore(item, list(corpus.systems))
        header = _header(wanted)
        samples += _tracks(header, wanted) * len(wanted.systems) * header.frames
        if samples > _BATCHES_IN_A_SMALL_CORPUS * CPU_BUDGET:
            return False
    return True


def first_batch(clips: list[Clip], budget: int) -> list[Clip]:
    """As many of the first clips as share a layout and fit the budget, and at least one."""
    tracks = time = 0
    for count, clip in enumerate(clips):
        tracks += clip.tracks
        time = max(time, clip.time)
        if count > 0 and (clip.layout != clips[0].layout or not _fits(tracks, time, budget)):
            return clips[:count]
    return clips


def pad(clips: Sequence[Clip], *, pinned: bool) -> PaddedBatch:
    """The clips as one batch on the host. `pinned` memory can be copied to a GPU while that computes."""
    estimate, estimate_lengths = _padded([clip.estimates for clip in clips], pinned)
    if not clips[0].references:
        return PaddedBatch(estimate, estimate_lengths)
    reference, reference_lengths = _padded([clip.references for clip in clips], pinned)
    return PaddedBatch(estimate, estimate_lengths, reference, reference_lengths)


def upload(batch: PaddedBatch, device: torch.device, stream: "torch.cuda.Stream | None") -> PaddedBatch:
    """Start the copy to the device. On a `stream` of its own it runs beside the kernels of the batch before."""
    with torch.cuda.stream(stream) if stream is not None else nullcontext():
        reference = None if batch.reference is None else moved(batch.reference, device)
        return batch._replace(estimate=moved(batch.estimate, device), reference=reference)


def await_upload(batch: PaddedBatch, stream: "torch.cuda.Stream") -> None:
    """Make later kernels wait for `upload`, and keep its memory from being reused before they have run."""
    computing = torch.cuda.current_stream(stream.device)
    computing.wait_stream(stream)
    batch.estimate.record_stream(computing)
    if batch.reference is not None:
        batch.reference.record_stream(computing)


def _padded(clips: Sequence[list[np.ndarray]], pinned: bool) -> tuple[Tensor, Tensor]:
    """Convert to float32 and pad in one pass over the samples. Gives the signal and its lengths."""
    lengths = torch.tensor([[source.shape[-1] for source in sources] for sources in clips], device="cpu")
    channels = len(clips[0][0])
    time = max(LEAST_PADDED_TIME, int(lengths.max()))
    signal = torch.empty(*lengths.shape, channels, time, dtype=torch.float32, device="cpu", pin_memory=pinned)
    for clip_room, sources in zip(signal.numpy(), clips, strict=True):
        for room, source in zip(clip_room, sources, strict=True):
            gain = np.float32(2**-15 if source.dtype == np.int16 else 1)
            np.multiply(source, gain, out=room[:, : source.shape[-1]])
            room[:, source.shape[-1] :] = 0
    return signal, lengths


def _fits(tracks: int, time: int, budget: int) -> bool:
    return tracks * time <= budget and tracks <= _MOST_TRACKS


def _tracks(header: Header, wanted: ItemToScore) -> int:
    """How many tracks one system has for an item."""
    return header.channels * max(len(wanted.item.reference), 1)


def _header(wanted: ItemToScore) -> Header:
    """The header of an item's first file that has one. A bad file gets its reason later, when it is decoded."""
    item = wanted.item
    for path in item.reference or [item.estimates[system][0] for system in wanted.systems]:
        with suppress(BadFile):
            return decoding.read_header(path)
    return Header(0, 0, 1)
