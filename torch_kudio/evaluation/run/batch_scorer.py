"""Scoring decoded clips in batches. A batch starts without waiting for the PESQ of the one before."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ...custom import is_out_of_memory
from ...measures import Measure
from ...scoring.aligning import DelaySearch, find_delays
from ...scoring.job import Job, run_jobs
from ...scoring.preparation import prepare
from ...scoring.signals import Signals
from ..audio import batches
from ..audio.clips import Clip
from ..filling import RowFiller
from ..rows import Row
from ..settings import Settings
from . import remarks

_QUEUED_SAMPLES_PER_WORKER = 2**21  # Several seconds of PESQ.


class _RunningBatch(NamedTuple):
    job: Job
    rows_of_clips: list[dict[int | None, Row]]  # Not the clips themselves, whose audio is no longer needed.
    samples: int


class BatchScorer:
    """Takes clips, and hands their rows to `deliver` as their batches finish.

    If the corpus `has_text`, a clip without a text fails WER and CER.
    """

    def __init__(
        self,
        settings: Settings,
        has_text: bool,
        device: torch.device,
        workers: int,
        deliver: Callable[[list[Row]], None],
    ) -> None:
        self.settings = settings
        self.has_text = has_text
        self.device = device
        self.workers = workers
        self.deliver = deliver
        self.budget = batches.CPU_BUDGET if device.type == "cpu" else batches.GPU_BUDGET
        self._copy_stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._running: deque[_RunningBatch] = deque()
        self._transcripts: dict[bytes, str] = {}  # For the whole run, so that each reference is transcribed once.

    def add(self, clips: list[Clip]) -> None:
        """Start to score some clips."""
        unscored_rows = [row for clip in clips if not clip.estimates for row in clip.rows.values()]
        if unscored_rows:
            self.deliver(unscored_rows)

        by_layout: dict[object, list[Clip]] = {}
        for clip in clips:
            if clip.estimates:
                by_layout.setdefault(clip.layout, []).append(clip)
        waiting = [clip for of_layout in by_layout.values() for clip in of_layout]
        while waiting:
            batch = batches.first_batch(waiting, self.budget)
            if not self._start(batch, self.device):
                if len(batch) > 1:  # Try again with smaller batches, and keep to those from now on.
                    samples = sum(clip.waveforms for clip in batch) * max(clip.time for clip in batch)
                    self.budget = max(1, samples // 2)
                    continue
                self._start_oversized(batch[0])
            waiting = waiting[len(batch) :]

    def finish(self) -> None:
        """Wait for every batch that was started."""
        while self._running:
            self._finish_oldest()

    def close(self) -> None:
        """Take whatever has not finished away from the worker processes."""
        while self._running:
            self._running.pop().job.cancel()

    def _start(self, clips: list[Clip], device: torch.device) -> bool:
        """Start one batch. Returns False, and starts nothing, if it does not fit in the device's memory."""
        rows_of_clips = [clip.rows for clip in clips]
        lacks_text = self.has_text and clips[0].text is None
        measures = [measure for measure in self.settings.measures if not (lacks_text and measure.against == "text")]
        if clips[0].misfit:
            measures = [measure for measure in measures if measure.whole]
        try:
            batch = self._upload_and_catch_up(clips, device)
            with remarks.naming_files(rows_of_clips):
                signals = self._prepare(batch, clips, measures)
                job = Job(measures, signals, workers=self.workers, transcripts=self._transcripts, tolerant=True)
                delays_left_in = self._delays_left_in(clips, signals)
                run_jobs([job])
        except (MemoryError, RuntimeError) as error:
            if is_out_of_memory(error):
                return False
            raise

        if job.errors and len(clips) > 1:  # A measure may have refused only one clip, so score each by itself.
            job.cancel()
            for clip in clips:
                self.add([clip])
            return True

        remarks.describe_signals(clips, signals, self.settings)
        if delays_left_in is not None:
            remarks.mark_unshifted(clips, delays_left_in)
        for clip in clips:
            for measure, refusal in job.errors.items():
                clip.fail(f"refused: {refusal}" if measure.built_in else f"no score: {refusal}")
            if lacks_text and self.settings.reads_text:
                clip.fail("missing: there is no text for this file")
            if clip.misfit:
                remarks.record_misfit(clip, clip.misfit, self.settings)
        self._running.append(_RunningBatch(job, rows_of_clips, batch.estimate.numel()))
        return True

    def _start_oversized(self, clip: Clip) -> None:
        """Score a clip on the CPU that does not fit on the GPU even alone. If it fits nowhere, it fails."""
        if self.device.type != "cpu" and self._start([clip], torch.device("cpu")):
            return
        clip.fail("out of memory: the file is too long for this machine")
        self.deliver(list(clip.rows.values()))

    def _upload_and_catch_up(self, clips: list[Clip], device: torch.device) -> batches.PaddedBatch:
        """Copy a batch to the device, and meanwhile finish the earlier batches that are done or overdue."""
        stream = self._copy_stream if device.type == "cuda" else None
        batch = batches.upload(batches.pad(clips, pinned=stream is not None), device, stream)
        while self._running and (self._running[0].job.done() or self._workers_have_enough()):
            self._finish_oldest()
        if stream is not None:
            batches.await_upload(batch, stream)
        return batch

    def _workers_have_enough(self) -> bool:
        """Whether the later batches would keep the worker processes busy while the oldest is waited for."""
        queued = sum(batch.samples for batch in self._running) - self._running[0].samples
        return queued > _QUEUED_SAMPLES_PER_WORKER * self.workers

    def _prepare(self, batch: batches.PaddedBatch, clips: list[Clip], measures: list[Measure]) -> Signals:
        reference_lengths = batch.estimate_lengths if batch.reference is None else batch.reference_lengths
        return prepare(
            batch.estimate,
            batch.reference,
            clips[0].sample_rate,
            measures,
            lengths=(batch.estimate_lengths, reference_lengths),
            text=None if clips[0].text is None else [clip.text for clip in clips],
            align=clips[0].search is not None,
            search=clips[0].search or DelaySearch(),
            permute=self.settings.permute,
            source_axis=-3,
            stems=self.settings.stems,
        )

    def _delays_left_in(self, clips: list[Clip], signals: Signals) -> Tensor | None:
        """The delays of clips that are not aligned, in a run where another system has a known delay. Otherwise None.

        A clip that is delayed must not be compared with one that was shifted.
        """
        if clips[0].search is not None or not self.settings.delays:
            return None
        return find_delays(signals.pair, signals.source_axis, signals.sample_rate, DelaySearch()).found

    def _finish_oldest(self) -> None:
        job, rows_of_clips, _ = self._running[0]  # It stays in the queue while it is waited for, so `close` finds it.
        with remarks.naming_files(rows_of_clips):
            columns = job.result()
        self._running.popleft()
        self.settings.check_columns(columns)  # Only now are the keys of a user's function known.

        filler = RowFiller(columns, len(rows_of_clips), by_source=True)
        for clip, rows in enumerate(rows_of_clips):
            for source, row in rows.items():
                if remarks.REFERENCE_NOT_FOUND in row.reasons:  # The metrics that cut the files would mean nothing.
                    whole = job.result([measure for measure in job.measures if measure.whole])
                    RowFiller(whole, len(rows_of_clips), by_source=True).fill(row, clip, source)
                else:
                    filler.fill(row, clip, source)
                    if source is None and self.settings.permute:
                        filler.fill_sources(row, clip)
        self.deliver([row for rows in rows_of_clips for row in rows.values()])
