"""Decoded pairs: a reference and one system's estimate, at one rate and with as many channels each."""

from collections import deque
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..corpus.pairing import Item, Paths
from ..settings import Row, Settings, fail, remark
from . import audio
from .audio import Audio, BadFile


class Job(NamedTuple):
    """An item, and the systems to score on it."""

    item: Item
    systems: Sequence[str]


@dataclass
class Clip:
    """A row to fill, and for each source its `(channels, time)` samples. A row that has failed has no samples."""

    row: Row
    estimates: list[np.ndarray]
    references: list[np.ndarray]

    @property
    def rate(self) -> int:
        """The sample rate of both sides."""
        return self.row["sample_rate"]

    @property
    def tracks(self) -> int:
        """The channels of all sources, each of which is scored alone."""
        return sum(len(source) for source in self.references)

    @property
    def time(self) -> int:
        """The most samples in a track."""
        return max(source.shape[-1] for source in (*self.estimates, *self.references))


def load(job: Job, settings: Settings) -> list[Clip]:
    """One clip for each of the job's systems. The reference is decoded once."""
    rows: list[Row] = [{"system": name, "id": job.item.id, "status": "ok"} for name in job.systems]
    try:
        references = _read_sources(job.item.reference, settings.mono)
    except BadFile as error:
        return [Clip(fail(row, f"reference {error}"), [], []) for row in rows]
    rate, clips = references[0].rate, []
    for row in rows:
        row.update(sample_rate=rate, seconds=references[0].samples.shape[-1] / rate)
        try:
            estimates = _read_sources(job.item.estimates[row["system"]], settings.mono)
            clips.append(_fit(row, estimates, references, settings.align))
        except BadFile as error:
            clips.append(Clip(fail(row, str(error)), [], []))
    return clips


def load_ahead(chunks: Iterable[list[Job]], settings: Settings, threads: int) -> Generator[list[Clip], None, None]:
    """The clips of each chunk in turn, while threads decode the next. libsndfile works outside the GIL."""

    def load_all(jobs: list[Job]) -> list[Clip]:
        return [clip for job in jobs for clip in load(job, settings)]

    ahead: deque[list[Future[list[Clip]]]] = deque()
    pool = ThreadPoolExecutor(threads, thread_name_prefix="torch_kudio-decode")
    try:
        for chunk in chunks:
            share = -(-len(chunk) // threads)
            ahead.append([pool.submit(load_all, chunk[start : start + share]) for start in range(0, len(chunk), share)])
            if len(ahead) > 1:
                yield [clip for part in ahead.popleft() for clip in part.result()]
        while ahead:
            yield [clip for part in ahead.popleft() for clip in part.result()]
    finally:
        pool.shutdown(cancel_futures=True)


def _read_sources(paths: Paths, mono: bool) -> list[Audio]:
    sources = [audio.read(path) for path in paths]
    if mono:
        sources = [Audio(audio.as_float(samples).mean(0, keepdims=True), rate) for samples, rate, _ in sources]
    if len({(source.rate, len(source.samples)) for source in sources}) > 1:
        raise BadFile("mismatched: the sources differ in sample rate or channels")
    return sources


def _fit(row: Row, estimates: list[Audio], references: list[Audio], align: bool) -> Clip:
    rate, expected = references[0].rate, row["seconds"]
    for source in (source for source in (*estimates, *references) if source.note):
        remark(row, "note", source.note)
    for samples, own_rate, _ in estimates:
        seconds = samples.shape[-1] / own_rate
        # Alignment can find the reference inside a longer recording.
        if expected and (2 * seconds < expected or (seconds > 2 * expected and not align)):
            kind = "short" if seconds < expected else "long"
            raise BadFile(f"too {kind}: {seconds:.2f} s for a reference of {expected:.2f} s")
    e, r = [source.samples for source in estimates], [source.samples for source in references]
    if estimates[0].rate != rate:
        e = [audio.convert(source, rate) for source in estimates]
        remark(row, "note", f"converted from {estimates[0].rate} Hz to {rate} Hz")
    if len(e[0]) != len(r[0]):
        if 1 not in (len(e[0]), len(r[0])):
            raise BadFile(f"mismatched: {len(e[0])} channels for a reference of {len(r[0])}, which --mono would mix")
        remark(row, "note", f"the mono {'estimate' if len(e[0]) == 1 else 'reference'} stands for every channel")
        channels = max(len(e[0]), len(r[0]))
        e, r = ([np.broadcast_to(samples, (channels, samples.shape[-1])) for samples in side] for side in (e, r))
    return Clip(row, e, r)
