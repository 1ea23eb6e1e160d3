"""Scoring clips in batches, without waiting for one batch's PESQ before starting the next."""

import math
import re
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch

from ... import scoring
from ...callbacks import pesq_label
from ...catalog import CATALOG
from ...errors import InputError, KudioWarning, warn
from ..settings import Row, Settings, fail, remark
from . import batches
from .clips import Clip
from .matching import line_up

_QUEUED_SAMPLES_PER_WORKER = 2**21  # Several seconds of PESQ.


class _Started(NamedTuple):
    rows: list[tuple[Row, int]]  # Each with its number of tracks.
    pending: scoring.PendingScores
    samples: int


class Scorer:
    """Takes clips, and hands their rows to `deliver` as batches finish."""

    def __init__(
        self, settings: Settings, device: torch.device, workers: int, deliver: Callable[[list[Row]], None]
    ) -> None:
        self.settings, self.device, self.workers, self.deliver = settings, device, workers, deliver
        self.budget = batches.CPU_BUDGET if device.type == "cpu" else batches.GPU_BUDGET
        self._most_queued = _QUEUED_SAMPLES_PER_WORKER * workers
        self._copying = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._started: deque[_Started] = deque()

    def add(self, clips: list[Clip]) -> None:
        """Start to score clips."""
        for clip in clips:
            if clip.references:
                line_up(clip, self.settings, self.device if _samples([clip]) <= self.budget else torch.device("cpu"))
        if failed := [clip.row for clip in clips if clip.row["status"] == "failed"]:
            self.deliver(failed)
        clips = [clip for clip in clips if clip.row["status"] != "failed"]
        while clips:
            batch = clips[: batches.take(clips, self.budget)]
            if self._start(batch, self.device):
                clips = clips[len(batch) :]
            elif len(batch) > 1:
                self.budget = max(1, _samples(batch) // 2)  # For good: what did not fit once will not fit again.
            else:
                clip, clips = clips[0], clips[1:]
                if self.device.type == "cpu" or not self._start([clip], torch.device("cpu")):
                    self.deliver([fail(clip.row, "out of memory: the file is too long for this machine")])

    def finish(self) -> None:
        """Wait for all that was started."""
        while self._started:
            self._collect()

    def close(self) -> None:
        """Free the pool of whatever was not finished."""
        while self._started:
            self._started.pop().pending.cancel()

    def _start(self, clips: list[Clip], device: torch.device) -> bool:
        """Begin a batch; false if it does not fit in memory."""
        rows = [(clip.row, clip.tracks) for clip in clips]
        try:
            batch = self._upload(clips, device)
            with _naming_files(rows):
                pending = self._begin(batch, clips[0].rate)
        except InputError as error:  # Such as wideband PESQ at 8 kHz: files at other rates can still be scored.
            self.deliver([fail(clip.row, f"refused: {error}") for clip in clips])
        except (MemoryError, RuntimeError) as error:
            if _is_out_of_memory(error):
                return False
            raise
        else:
            self._started.append(_Started(rows, pending, batch.estimate.numel()))
            self._describe(clips)
        return True

    def _upload(self, clips: list[Clip], device: torch.device) -> batches.Padded:
        """Copy a batch while the last one computes, and meanwhile collect those that are done or overdue."""
        copying = self._copying if device.type == "cuda" else None
        batch = batches.upload(batches.pad(clips, pinned=copying is not None), device, copying)
        while self._started and (self._started[0].pending.done() or self._backlog() > self._most_queued):
            self._collect()
        if copying is not None:
            batches.await_upload(batch, copying)
        return batch

    def _begin(self, batch: batches.Padded, rate: int) -> scoring.PendingScores:
        return scoring.begin(
            batch.estimate,
            batch.reference,
            rate,
            self.settings.metrics,
            lengths=(batch.estimate_lengths, batch.reference_lengths),
            pesq_mode=self.settings.pesq_mode,
            pesq_scale=self.settings.pesq_scale,
            workers=self.workers,
        )

    def _describe(self, clips: list[Clip]) -> None:
        for clip in clips:
            if "pesq" in self.settings.metrics:
                clip.row["pesq_label"] = pesq_label(clip.rate, self.settings.pesq_mode, self.settings.pesq_scale)
            if _is_silent(clip.references):
                remark(clip.row, "reason", "the reference is silent")
            elif _is_silent(clip.estimates):
                remark(clip.row, "note", "the estimate is silent")

    def _backlog(self) -> int:
        """The samples behind the oldest batch, which keep the pool busy while that one is waited for."""
        return sum(started.samples for started in self._started) - self._started[0].samples

    def _collect(self) -> None:
        rows, pending, _ = self._started[0]
        with _naming_files(rows):
            results = pending.result()
        columns = {name: (scores.value.tolist(), scores.skipped.tolist()) for name, scores in results.items()}
        self._started.popleft()
        start = 0
        for row, tracks in rows:
            span = range(start, start + tracks)
            _fill(row, {name: [values[i] for i in span if not skip[i]] for name, (values, skip) in columns.items()})
            start += tracks
        self.deliver([row for row, _ in rows])


@contextmanager
def _naming_files(rows: list[tuple[Row, int]]) -> Iterator[None]:
    """Let warnings about "items 3, 4" of a batch name the files instead."""

    def files(found: re.Match[str]) -> str:
        names = [f"{row['id']} of {row['system']}" for row, tracks in rows for _ in range(tracks)]
        return ", ".join(dict.fromkeys(names[int(index)] for index in found[1].split(", ")))

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", KudioWarning)
        yield
    for warning in caught:
        message = str(warning.message)
        if warning.category is KudioWarning:
            message = re.sub(r"\bitems? (\d+(?:, \d+)*)", files, message, count=1)
        warn(message, warning.category)


def _fill(row: Row, scores: dict[str, list[float]]) -> None:
    """Average each metric over the tracks that it applies to."""
    skipped, failed = [], []
    for name, values in scores.items():
        if not values:
            skipped.append(name)
        elif math.isfinite(total := sum(values)):
            row[name] = total / len(values)
        else:
            failed.append(name)
    if failed:
        fail(row, f"no score: {_labels(failed)} failed")
    elif len(skipped) == len(scores):
        row["status"] = "skipped"
    if skipped and "reason" not in row:
        if frames := [name for name in skipped if "frame_length" in CATALOG[name].needs]:
            remark(row, "reason", f"no silent frame for {_labels(frames)}")
        if others := [name for name in skipped if name not in frames]:
            remark(row, "reason", f"too little speech in the reference for {_labels(others)}")


def _labels(names: list[str]) -> str:
    return ", ".join(CATALOG[name].label for name in names)


def _samples(clips: list[Clip]) -> int:
    return sum(clip.tracks for clip in clips) * max(clip.time for clip in clips)


def _is_silent(sources: list[np.ndarray]) -> bool:
    # A look at every 64th sample settles nearly every file.
    return not any(source[:, ::64].any() or source.any() for source in sources)


def _is_out_of_memory(error: Exception) -> bool:
    """Only CUDA's allocator has an error class for this; the CPU's, MPS's, cuFFT and cuBLAS say it in words."""
    words = ("out of memory", "can't allocate memory", "ALLOC_FAILED")
    return isinstance(error, (MemoryError, torch.OutOfMemoryError)) or any(word in str(error) for word in words)
