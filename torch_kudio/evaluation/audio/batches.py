"""Batches of similar lengths under a budget of samples, and their way to the device."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...convention import moved
from ..corpus.items import Corpus
from . import decoding as audio
from .clips import Clip, Job
from .decoding import BadFile, Header

# Padded samples on each side of a batch: about two minutes at 16 kHz on a CPU, and a quarter of an hour on a GPU.
CPU_BUDGET = 2**21
GPU_BUDGET = 2**24
_SMALL_BATCHES = 4
_MOST_TRACKS = 2048  # Very short clips cost more than their samples.


class Padded(NamedTuple):
    """Some clips as `(clips, sources, channels, time)` float32. The `(clips, sources)` lengths stay on the host."""

    estimate: Tensor
    estimate_lengths: Tensor
    reference: Tensor | None = None
    reference_lengths: Tensor | None = None


def plan(jobs: Sequence[Job], budget: int) -> Iterator[list[Job]]:
    """Chunks of jobs to decode together, from the references' headers.

    The longest come first, so that a lack of memory shows at once and later batches fit in what earlier ones freed.
    """
    chunk: list[Job] = []
    tracks, first = 0, Header(0, 0, 0)
    for header, job in sorted(((_header(job), job) for job in jobs), key=lambda entry: entry[0], reverse=True):
        each = header.channels * max(len(job.item.reference), 1)
        together = each * len(job.systems) * header.frames <= budget
        for part in [job] if together else [Job(job.item, [system]) for system in job.systems]:
            added = each * len(part.systems)
            if chunk and (header.rate != first.rate or not _fits(tracks + added, first.frames, budget)):
                yield chunk
                chunk = []
            if not chunk:
                tracks, first = 0, header
            chunk.append(part)
            tracks += added
    if chunk:
        yield chunk


def is_small(corpus: Corpus) -> bool:
    """Whether all systems together hold so few samples, going by the references, that kernels would not pay."""
    headers = ((_header(Job(item, list(corpus.systems))), max(len(item.reference), 1)) for item in corpus.items)
    totals = accumulate(header.frames * header.channels * sources for header, sources in headers)
    return all(total * len(corpus.systems) <= _SMALL_BATCHES * CPU_BUDGET for total in totals)


def take(clips: Sequence[Clip], budget: int) -> int:
    """How many of the first clips make a batch: at least one."""
    tracks = time = 0
    for count, clip in enumerate(clips):
        tracks, time = tracks + clip.tracks, max(time, clip.time)
        if count and (clip.kind != clips[0].kind or not _fits(tracks, time, budget)):
            return count
    return len(clips)


def pad(clips: Sequence[Clip], *, pinned: bool) -> Padded:
    """Convert and pad in one pass over the samples."""
    sides = [[clip.estimates for clip in clips], [clip.references for clip in clips]]
    fields = []
    for side in sides if clips[0].references else sides[:1]:
        lengths = torch.tensor([[source.shape[-1] for source in clip] for clip in side], device="cpu")
        shape = (*lengths.shape, len(side[0][0]), max(32, int(lengths.max())))  # Less might look like (time, channels).
        signal = torch.empty(shape, dtype=torch.float32, device="cpu", pin_memory=pinned)
        for room, source in zip(
            signal.flatten(0, 1).numpy(), (source for clip in side for source in clip), strict=True
        ):
            np.multiply(source, np.float32(2**-15 if source.dtype == np.int16 else 1), out=room[:, : source.shape[-1]])
            room[:, source.shape[-1] :] = 0
        fields += [signal, lengths]
    return Padded(*fields)


def upload(batch: Padded, device: torch.device, stream: "torch.cuda.Stream | None") -> Padded:
    """Start the copy to the device. On a `stream` of its own it runs beside the kernels of the batch before."""
    with torch.cuda.stream(stream) if stream is not None else nullcontext():
        reference = None if batch.reference is None else moved(batch.reference, device)
        return batch._replace(estimate=moved(batch.estimate, device), reference=reference)


def await_upload(batch: Padded, stream: "torch.cuda.Stream") -> None:
    """Make later kernels wait for `upload`, and keep its memory from being reused before they have run."""
    computing = torch.cuda.current_stream(stream.device)
    computing.wait_stream(stream)
    for side in (side for side in (batch.estimate, batch.reference) if side is not None):
        side.record_stream(computing)


def _fits(tracks: int, time: int, budget: int) -> bool:
    return tracks * time <= budget and tracks <= _MOST_TRACKS


def _header(job: Job) -> Header:
    """That of the first file that has one. Decoding meets the others' faults, and gives them their rows."""
    for path in job.item.reference or [job.item.estimates[system][0] for system in job.systems]:
        with suppress(BadFile):
            return audio.read_header(path)
    return Header(0, 0, 1)
