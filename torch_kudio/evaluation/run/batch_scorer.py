"""Scoring clips in batches, without waiting for one batch's PESQ before starting the next."""

import math
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch

from ... import scoring
from ...errors import ItemWarning, KudioWarning, warn
from ...inputs import Lineup
from ..audio import batches
from ..audio.clips import Clip, written
from ..corpus.items import Paths
from ..rows import Row, fail, remark
from ..settings import Settings
from ..text import listed
from .cells import Cells

_QUEUED_SAMPLES_PER_WORKER = 2**21  # Several seconds of PESQ.
_NOT_FOUND = "too long: over twice the length of its reference, which was not found in it"


class _Started(NamedTuple):
    rows: list[dict[int | None, Row]]  # Of each clip.
    pending: scoring.PendingScores
    samples: int


class Scorer:
    """Takes clips, and hands their rows to `deliver` as batches finish. With `texts`, a clip without one lacks it."""

    def __init__(
        self, settings: Settings, texts: bool, device: torch.device, workers: int, deliver: Callable[[list[Row]], None]
    ) -> None:
        self.settings, self.texts, self.device, self.workers, self.deliver = settings, texts, device, workers, deliver
        self.budget = batches.CPU_BUDGET if device.type == "cpu" else batches.GPU_BUDGET
        self._most_queued = _QUEUED_SAMPLES_PER_WORKER * workers
        self._copying = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._started: deque[_Started] = deque()
        self._heard: dict[bytes, str] = {}

    def add(self, clips: list[Clip]) -> None:
        """Start to score clips."""
        if failed := [row for clip in clips if not clip.estimates for row in clip.rows.values()]:
            self.deliver(failed)
        clips = sorted((clip for clip in clips if clip.estimates), key=lambda clip: clip.kind)
        while clips:
            batch = clips[: batches.take(clips, self.budget)]
            if self._start(batch, self.device):
                clips = clips[len(batch) :]
            elif len(batch) > 1:
                self.budget = max(1, _samples(batch) // 2)  # For good: what did not fit once will not fit again.
            else:
                clip, clips = clips[0], clips[1:]
                if self.device.type == "cpu" or not self._start([clip], torch.device("cpu")):
                    reason = "out of memory: the file is too long for this machine"
                    self.deliver([fail(row, reason) for row in clip.rows.values()])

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
        rows = [clip.rows for clip in clips]
        try:
            batch = self._upload(clips, device)
            with _naming_files(rows):
                pending = self._begin(batch, clips)
        except (MemoryError, RuntimeError) as error:
            if _is_out_of_memory(error):
                return False
            raise
        part = pending.systems[0][0]
        too_large = any(_is_out_of_memory(error.__cause__) for error in part.errors.values())
        if too_large or (len(clips) > 1 and part.errors):
            pending.cancel()  # A measure that refuses one clip is to cost no other.
            if too_large:
                return False
            for clip in clips:
                self.add([clip])
            return True
        for index, clip in enumerate(clips):
            self._describe(clip, part, index)
        self._started.append(_Started(rows, pending, batch.estimate.numel()))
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

    def _begin(self, batch: batches.Padded, clips: list[Clip]) -> scoring.PendingScores:
        lacks_text = self.texts and clips[0].text is None
        return scoring.begin(
            batch.estimate,
            batch.reference,
            clips[0].rate,
            [measure for measure in self.settings.measures if not (lacks_text and measure.against == "text")],
            self.settings.steps,
            lengths=(
                batch.estimate_lengths,
                batch.estimate_lengths if batch.reference is None else batch.reference_lengths,
            ),
            text=None if clips[0].text is None else [clip.text for clip in clips],
            workers=self.workers,
            tolerant=True,
            heard=self._heard,
        )

    def _describe(self, clip: Clip, part: scoring.Part, index: int) -> None:
        """Say in a clip's rows what was done to it, and what could not be."""
        order = (
            list(range(len(clip.estimates)))
            if part.lineup.permutation is None
            else part.lineup.permutation[index].tolist()
        )
        remedy = "the estimate is cut or padded with zeros" if self.settings.stems else "the longer is cut"
        remedy *= any(measure.against == "reference" for measure in self.settings.measures)
        for source, row in clip.rows.items():
            own = list(range(max(len(clip.references), 1))) if source is None else [source]
            if clip.references:
                _describe_pairs(
                    row,
                    [(clip.estimates[order[k]], clip.references[k]) for k in own],
                    part.lineup,
                    (index, own),
                    remedy,
                )
            elif _is_silent(clip.estimates[0]):
                remark(row, "note", "the estimate is silent")
            if self.settings.permute:
                _describe_match(row, [order[k] for k in own], clip.paths)
            for measure, error in part.errors.items():
                fail(row, f"refused: {error}" if measure.built_in else f"no score: {error}")
            if (
                self.texts
                and clip.text is None
                and any(measure.against == "text" for measure in self.settings.measures)
            ):
                fail(row, "missing: there is no text for this file")

    def _backlog(self) -> int:
        """The samples behind the oldest batch, which keep the pool busy while that one is waited for."""
        return sum(started.samples for started in self._started) - self._started[0].samples

    def _collect(self) -> None:
        rows, pending, _ = self._started[0]
        with _naming_files(rows):
            results = pending.result()
        cells = Cells(results, len(rows))
        self._started.popleft()
        for name in results:
            self.settings.check_name(name)
        for index, own in enumerate(rows):
            for source, row in own.items():
                if not row.get("reason", "").startswith(_NOT_FOUND):
                    cells.fill(row, index, source)
        self.deliver([row for own in rows for row in own.values()])


def _describe_pairs(
    row: Row, pairs: list[tuple[np.ndarray, np.ndarray]], lineup: Lineup, place: tuple[int, list[int]], remedy: str
) -> None:
    """Of a row's sources, which are at `place` in the batch."""
    if lineup.delays is not None:
        delays, correlations, clear = (field[place][:, 0].tolist() for field in lineup.delays)
        for (e, r), correlation, found in zip(pairs, correlations, clear, strict=True):
            if found and correlation < 0:
                remark(row, "note", "inverted polarity, left as it is")
            elif not found and e.shape[-1] > 2 * r.shape[-1] > 0:
                fail(row, _NOT_FOUND)
            elif not (found or _is_silent(e) or _is_silent(r)):
                remark(row, "note", "no clear delay, so scored without a shift")
        delay, correlation = max(zip(delays, correlations, strict=True), key=lambda pair: abs(pair[0]))
        row.update(
            delay=delay, delay_ms=1000 * delay / row["sample_rate"], correlation=correlation, inverted=correlation < 0
        )
    if remedy and lineup.uneven is not None and lineup.uneven.cpu().numpy()[place].any():
        remark(row, "note", f"lengths differ, so {remedy}")
    silent = [_is_silent(channel[None]) for _, r in pairs for channel in r]
    if all(silent):
        remark(row, "reason", "the reference is silent")
    elif any(silent):
        remark(row, "note", "a silent source or channel of the reference is left out of the file's mean")
    if not all(silent) and all(_is_silent(e) for e, _ in pairs):
        remark(row, "note", "the estimate is silent")


def _describe_match(row: Row, order: list[int], paths: Paths) -> None:
    row["permutation"] = " ".join(f"s{index + 1}" for index in order)
    if "estimate_path" in row:
        row["estimate_path"] = written(tuple(paths[index] for index in order))


@contextmanager
def _naming_files(rows: list[dict[int | None, Row]]) -> Iterator[None]:
    """Let a warning about items of a batch name their files instead, and keep it in their rows."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", KudioWarning)
        yield
    for warning in (entry.message for entry in caught):
        if isinstance(warning, ItemWarning):
            each = math.prod(warning.shape[1:])
            concerned = [row for item in warning.items for row in rows[item // each].values()]
            for row in concerned:
                remark(row, "note", warning.template.replace("{}", "this file", 1).replace("; ", ", ").rstrip("."))
            names = listed(list(dict.fromkeys(f"{row['id']} of {row['system']}" for row in concerned)), 8)
            warning = ItemWarning(warning.template.replace("{}", names, 1).replace("{}", "{ }"))
        warn(warning)


def _samples(clips: list[Clip]) -> int:
    return sum(clip.tracks for clip in clips) * max(clip.time for clip in clips)


def _is_silent(source: np.ndarray) -> bool:
    return not (source[:, ::64].any() or source.any())  # A look at every 64th sample settles nearly every file.


def _is_out_of_memory(error: BaseException | None) -> bool:
    """Only CUDA's allocator has an error class for this; the CPU's, MPS's, cuFFT and cuBLAS say it in words."""
    words = ("out of memory", "can't allocate memory", "ALLOC_FAILED")
    return isinstance(error, (MemoryError, torch.OutOfMemoryError)) or any(word in str(error) for word in words)
