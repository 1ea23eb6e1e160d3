"""Batches of similar lengths under a budget of samples, and their way to the device."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..corpus.pairing import Corpus
from . import audio
from .audio import BadFile, Header
from .clips import Clip, Job

# Padded samples on each side of a batch: about two minutes at 16 kHz on a CPU, and a quarter of an hour on a GPU.
CPU_BUDGET = 2**21
GPU_BUDGET = 2**24
_MOST_TRACKS = 2048  # Very short clips cost more than their samples.


class Padded(NamedTuple):
    """The tracks of some clips as `(tracks, time)` float32. The lengths stay on the host."""

    estimate: Tensor
    reference: Tensor
    estimate_lengths: Tensor
    reference_lengths: Tensor


def plan(jobs: Sequence[Job], budget: int) -> Iterator[list[Job]]:
    """Chunks of jobs to decode together, from the references' headers.

    The longest come first, so that a lack of memory shows at once and later batches fit in what earlier ones freed.
    """
    chunk: list[Job] = []
    tracks, first = 0, Header(0, 0, 0)
    for header, job in sorted(((_header(job), job) for job in jobs), key=lambda entry: entry[0], reverse=True):
        each = header.channels * len(job.item.reference)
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
    """Whether all systems together hold no more samples than one batch on a CPU, going by the references."""
    headers = ((_header(Job(item, [])), len(item.reference)) for item in corpus.items)
    totals = accumulate(header.frames * header.channels * sources for header, sources in headers)
    return all(total * len(corpus.systems) <= CPU_BUDGET for total in totals)


def take(clips: Sequence[Clip], budget: int) -> int:
    """How many of the first clips make a batch: at least one."""
    tracks = time = 0
    for count, clip in enumerate(clips):
        tracks, time = tracks + clip.tracks, max(time, clip.time)
        if count and (clip.rate != clips[0].rate or not _fits(tracks, time, budget)):
            return count
    return len(clips)


def pad(clips: Sequence[Clip], *, pinned: bool) -> Padded:
    """Convert and pad in one pass over the samples."""
    time = max(32, *(clip.time for clip in clips))  # Many tracks of a few samples would look like (time, channels).
    estimates = [track for clip in clips for source in clip.estimates for track in source]
    references = [track for clip in clips for source in clip.references for track in source]
    sides = []
    for tracks in (estimates, references):
        side = torch.empty(len(tracks), time, dtype=torch.float32, device="cpu", pin_memory=pinned)
        for row, track in zip(side.numpy(), tracks, strict=True):
            np.multiply(track, np.float32(2**-15 if track.dtype == np.int16 else 1), out=row[: len(track)])
            row[len(track) :] = 0
        sides.append(side)
    lengths = [torch.tensor([len(track) for track in tracks], device="cpu") for tracks in (estimates, references)]
    return Padded(*sides, *lengths)


def upload(batch: Padded, device: torch.device, stream: "torch.cuda.Stream | None") -> Padded:
    """Start the copy to the device. On a `stream` of its own it runs beside the kernels of the batch before."""
    with torch.cuda.stream(stream) if stream is not None else nullcontext():
        estimate, reference = (side.to(device, non_blocking=stream is not None) for side in batch[:2])
    return batch._replace(estimate=estimate, reference=reference)


def await_upload(batch: Padded, stream: "torch.cuda.Stream") -> None:
    """Make later kernels wait for `upload`, and keep its memory from being reused before they have run."""
    computing = torch.cuda.current_stream(stream.device)
    computing.wait_stream(stream)
    batch.estimate.record_stream(computing)
    batch.reference.record_stream(computing)


def _fits(tracks: int, time: int, budget: int) -> bool:
    return tracks * time <= budget and tracks <= _MOST_TRACKS


def _header(job: Job) -> Header:
    try:
        return audio.read_header(job.item.reference[0])
    except BadFile:  # Decoding meets the same fault, and gives it a row.
        return Header(0, 0, 1)
