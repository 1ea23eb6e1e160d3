"""Batches of similar lengths under a budget of samples, and their way to the device."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...convention import LEAST_PADDED_TIME, moved
from ..corpus.listing import files_in
from ..corpus.recordings import Corpus
from . import decoding
from .clips import Clip, RecordingToScore
from .decoding import BadFile, Header

# The samples in a batch of estimates, padding included: two minutes at 16 kHz on a CPU, a quarter of an hour on a GPU.
CPU_BUDGET = 2**21
GPU_BUDGET = 2**24
_MOST_WAVEFORMS = 2048  # Very short clips cost more than their samples. A waveform is one channel of one source.
_BATCHES_IN_A_SMALL_CORPUS = 4


class PaddedBatch(NamedTuple):
    """Some clips as `(clips, sources, channels, time)` float32. The `(clips, sources)` lengths stay on the host."""

    estimate: Tensor
    estimate_lengths: Tensor
    reference: Tensor | None = None
    reference_lengths: Tensor | None = None


def plan(recordings: Sequence[RecordingToScore], budget: int) -> Iterator[list[RecordingToScore]]:
    """Chunks of recordings to decode together, each about one batch, as far as the references' headers tell.

    A chunk is planned before decoding. `first_batch` then forms the real batches from its decoded clips, whose
    estimates may turn out longer or in other layouts. Within a sample rate the longest come first, so that a lack of
    memory shows at once and later batches fit in what earlier ones freed.
    """
    with_headers = [(_header(wanted), wanted) for wanted in recordings]
    with_headers.sort(key=lambda entry: (entry[0].rate, entry[0].frames, entry[0].channels), reverse=True)

    chunk: list[RecordingToScore] = []
    chunk_waveforms = 0
    longest = Header(0, 0, 0)  # That of the chunk's first recording.
    for header, wanted in with_headers:
        waveforms_per_system = _waveforms(header, wanted)
        if waveforms_per_system * len(wanted.systems) * header.frames <= budget:
            parts = [wanted]
        else:
            parts = [wanted._replace(systems=[system]) for system in wanted.systems]

        for part in parts:
            waveforms = waveforms_per_system * len(part.systems)
            fits = header.rate == longest.rate and _fits(chunk_waveforms + waveforms, longest.frames, budget)
            if chunk and not fits:
                yield chunk
                chunk = []
            if not chunk:
                chunk_waveforms = 0
                longest = header
            chunk.append(part)
            chunk_waveforms += waveforms
    if chunk:
        yield chunk


def is_small(corpus: Corpus) -> bool:
    """Whether a corpus is scored in less time than the kernels take to load, as far as the references tell."""
    samples = 0
    for recording in corpus.recordings:
        wanted = RecordingToScore(recording, list(corpus.systems))
        header = _header(wanted)
        samples += _waveforms(header, wanted) * len(wanted.systems) * header.frames
        if samples > _BATCHES_IN_A_SMALL_CORPUS * CPU_BUDGET:
            return False
    return True


def first_rate(corpus: Corpus) -> int:
    """The sample rate of the first recording that has a header, or 0."""
    rates = (_header(RecordingToScore(recording, list(corpus.systems))).rate for recording in corpus.recordings)
    return next((rate for rate in rates if rate), 0)


def first_batch(clips: list[Clip], budget: int) -> list[Clip]:
    """As many of the first clips as share a layout and fit the budget, and at least one."""
    waveforms = time = 0
    for count, clip in enumerate(clips):
        waveforms += clip.waveforms
        time = max(time, clip.time)
        if count > 0 and (clip.layout != clips[0].layout or not _fits(waveforms, time, budget)):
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


def _fits(waveforms: int, time: int, budget: int) -> bool:
    return waveforms * time <= budget and waveforms <= _MOST_WAVEFORMS


def _waveforms(header: Header, wanted: RecordingToScore) -> int:
    """How many waveforms one system has for a recording."""
    return header.channels * max(len(wanted.recording.reference), 1)


def _header(wanted: RecordingToScore) -> Header:
    """The header of a recording's first file that has one. A bad file gets its reason later, when it is decoded."""
    recording = wanted.recording
    paths = recording.reference or [recording.estimates[system][0] for system in wanted.systems]
    for path in files_in(paths):
        with suppress(BadFile):
            header = decoding.read_header(path)
            if recording.segment is None or recording.segment.duration is None:
                return header
            return header._replace(frames=min(header.frames, round(recording.segment.duration * header.rate)))
    return Header(0, 0, 1)
