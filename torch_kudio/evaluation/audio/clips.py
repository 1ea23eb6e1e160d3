"""Decoded pairs: references and one system's estimates, at one rate and with as many channels each."""

import functools
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..corpus.items import Corpus, Item, Paths
from ..corpus.listing import Held
from ..corpus.stems import Problem, problems
from ..rows import PATHS, SOURCE, Row, fail, remark
from ..settings import Settings
from . import decoding as audio
from .decoding import Audio, BadFile


class Job(NamedTuple):
    """An item, and the systems to score on it."""

    item: Item
    systems: Sequence[str]


@dataclass
class Clip:
    """Rows to fill, and for each source its `(channels, time)` samples. Rows that have failed need no samples."""

    rows: dict[int | None, Row]  # By the source that each is about: None for all.
    estimates: list[np.ndarray] = field(default_factory=list)
    references: list[np.ndarray] = field(default_factory=list)
    rate: int = 0
    text: str | None = None
    paths: Paths = ()  # Of the estimates.

    @property
    def kind(self) -> tuple[int, ...]:
        """What all clips of a batch share."""
        return self.rate, len(self.estimates), len(self.references), len(self.estimates[0]), self.text is None

    @property
    def tracks(self) -> int:
        """The channels of all sources."""
        return len(self.estimates) * len(self.estimates[0])

    @property
    def time(self) -> int:
        """The most samples in a track."""
        return max(source.shape[-1] for source in (*self.estimates, *self.references))


class Loader:
    """Decodes jobs."""

    def __init__(self, corpus: Corpus, settings: Settings) -> None:
        self.corpus, self.settings = corpus, settings
        # A long reference has a job for each system, one after another.
        self._references = functools.lru_cache(1)(lambda _, paths: self._read_all(paths, "reference "))

    def load(self, job: Job) -> list[Clip]:
        """The clips of each of the job's systems."""
        item = job.item
        clips: list[Clip] = []
        references = self._references(item.id, item.reference)
        for system in job.systems:
            if self.settings.stems:
                clips += self._stem_clips(item, system, references)
                continue
            sources = self.settings.sources_of(self.corpus, system)
            rows = {
                source and index: _row(
                    system,
                    item,
                    source,
                    item.estimates[system],
                    item.reference[index : index + 1] if source else item.reference,
                )
                for index, source in enumerate(sources)
            }
            clip = Clip(rows, text=item.text, paths=item.estimates[system])  # type: ignore[arg-type]
            clips.append(self._filled(clip, references, functools.partial(self._read_all, item.estimates[system])))
        return clips

    def load_ahead(self, chunks: Iterable[list[Job]], threads: int) -> Generator[list[Clip], None, None]:
        """The clips of each chunk in turn, while threads decode the next. libsndfile works outside the GIL."""

        def load_all(jobs: list[Job]) -> list[Clip]:
            return [clip for job in jobs for clip in self.load(job)]

        ahead: deque[list[Future[list[Clip]]]] = deque()
        pool = ThreadPoolExecutor(threads, thread_name_prefix="torch_kudio-decode")
        try:
            for chunk in chunks:
                share = -(-len(chunk) // threads)
                ahead.append(
                    [pool.submit(load_all, chunk[start : start + share]) for start in range(0, len(chunk), share)]
                )
                if len(ahead) > 1:
                    yield [clip for part in ahead.popleft() for clip in part.result()]
            while ahead:
                yield [clip for part in ahead.popleft() for clip in part.result()]
        finally:
            pool.shutdown(cancel_futures=True)

    def _read_all(self, paths: Paths, role: str = "") -> list[Audio | str]:
        """Each file's audio, or the reason why it has none. A mixture that stands for every source is read once."""
        read: dict[object, Audio | str] = {}
        keys = [id(path) if isinstance(path, Held) else path for path in paths]
        for key, path in dict(zip(keys, paths, strict=True)).items():
            try:
                samples, rate, note = audio.read(path)
                read[key] = Audio(
                    audio.as_float(samples).mean(0, keepdims=True) if self.settings.mono else samples, rate, note
                )
            except BadFile as error:
                read[key] = f"{role}{error}"
        return [read[key] for key in keys]

    def _filled(self, clip: Clip, references: list[Audio | str], read: Callable[[], list[Audio | str]]) -> Clip:
        """A clip with its samples, or with the first fault of its files in all of its rows."""
        rows = list(clip.rows.values())
        try:
            clean = _alike(references)
            _describe(rows, clean)
            estimates = _alike(read())
            _describe(rows, clean or estimates)
            fitted = [_fitted(source, (clean or estimates)[0], rows, self.settings.align) for source in estimates]
            channels = max(len(fitted[0]), len((clean or estimates)[0].samples))
            clip.estimates, clip.references = (_spread(side, channels) for side in (fitted, [x.samples for x in clean]))
            clip.rate = rows[0]["sample_rate"]
        except BadFile as error:
            for row in rows:
                fail(row, str(error))
        return clip

    def _stem_clips(self, item: Item, system: str, read: list[Audio | str]) -> Iterator[Clip]:
        """A bad stem costs its own row: among the others it stands as silence, which takes no frames from them."""
        references = dict(zip(self.corpus.sources, read, strict=True))
        files = dict(zip(self.corpus.sources, item.reference, strict=True))
        paths = dict(zip(self.corpus.stems[system], item.estimates[system], strict=True))
        estimates = dict(zip(paths, self._read_all(item.estimates[system]), strict=True))
        for problem in problems(self.corpus.sources, list(paths)):
            sums = {stem: tuple(files[part] for part in parts) for stem, parts in problem.stems.items()}
            rows = {stem: _row(system, item, stem, (paths[stem],), sums[stem]) for stem in problem.scored}
            try:
                yield from self._problem_clips(problem, rows, references, estimates)
            except BadFile as error:
                yield from (Clip({None: fail(row, str(error))}) for row in rows.values())

    def _problem_clips(
        self,
        problem: Problem,
        rows: dict[str, Row],
        references: dict[str, Audio | str],
        estimates: dict[str, Audio | str],
    ) -> list[Clip]:
        read: list[Any] = list(references.values())
        sound = _alike([source for source in read if not isinstance(source, str)] or read[:1])
        model, sides = max(sound, key=lambda source: source.samples.shape[-1]), []
        time = model.samples.shape[-1]
        silence = np.zeros((1, time), np.int16)
        for stem, parts in problem.stems.items():
            own, e, r = [rows[stem]] if stem in rows else [], silence, silence
            try:
                clean = _alike([references[part] for part in parts])
                _describe(own, clean)
                padded = [_padded(source.samples, time) for source in clean]
                r = padded[0] if len(padded) == 1 else functools.reduce(np.add, map(audio.as_float, padded))
                if stem in estimates:
                    e = _fitted(_alike([estimates[stem]])[0], clean[0], own, self.settings.align)
                    if e.shape[-1] < time - 1 and not self.settings.align:
                        for row in own:
                            remark(row, "note", "the estimate is shorter, so it is padded with zeros")
                    e = e if self.settings.align else _padded(e, time)
            except BadFile as error:
                for row in own:
                    fail(row, str(error))
            sides.append((e, r))
        channels = max(len(side) for pair in sides for side in pair)
        live = {
            index: rows[stem] for index, stem in enumerate(problem.stems) if rows.get(stem, {}).get("status") == "ok"
        }
        failed = [Clip({None: row}) for row in rows.values() if row["status"] == "failed"]
        e_side, r_side = (_spread(side, channels) for side in zip(*sides, strict=True))
        return [Clip(live, e_side, r_side, model.rate), *failed] if live else failed  # type: ignore[arg-type]


def written(paths: Paths) -> str:
    """Files as a row names them, once each. Arrays have no path."""
    return PATHS.join(dict.fromkeys(os.path.abspath(path) for path in paths if path and not isinstance(path, Held)))


def _row(system: str, item: Item, source: str | None, estimates: Paths, references: Paths) -> Row:
    cells = {SOURCE: source, "estimate_path": written(estimates), "reference_path": written(references)}
    return {"system": system, "id": item.id, "status": "ok"} | {name: cell for name, cell in cells.items() if cell}


def _alike(read: Sequence[Audio | str]) -> list[Audio]:
    sources = [source for source in read if isinstance(source, Audio)]
    if len(sources) < len(read):
        raise BadFile(next(source for source in read if isinstance(source, str)))
    if len({(source.rate, len(source.samples)) for source in sources}) > 1:
        raise BadFile("mismatched: the sources differ in sample rate or channels")
    return sources


def _describe(rows: list[Row], sources: list[Audio]) -> None:
    for row in rows:
        if sources:
            row.update(sample_rate=sources[0].rate, seconds=sources[0].samples.shape[-1] / sources[0].rate)
        for source in (source for source in sources if source.note):
            remark(row, "note", source.note)


def _fitted(estimate: Audio, reference: Audio, rows: list[Row], align: bool) -> np.ndarray:
    """An estimate's samples at the reference's rate, unless it is too different to be the same clip."""
    (e, rate, note), notes = estimate, []
    seconds, expected = e.shape[-1] / rate, reference.samples.shape[-1] / reference.rate
    # Alignment can find the reference inside a longer recording.
    if expected and (2 * seconds < expected or (seconds > 2 * expected and not align)):
        raise BadFile(
            f"too {'short' if seconds < expected else 'long'}: {seconds:.2f} s for a reference of {expected:.2f} s"
        )
    if rate != reference.rate:
        e = audio.convert(estimate, reference.rate)
        notes.append(f"converted from {rate} Hz to {reference.rate} Hz")
    if len(e) != (channels := len(reference.samples)):
        if 1 not in (len(e), channels):
            raise BadFile(f"mismatched: {len(e)} channels for a reference of {channels}, which --mono would mix")
        notes.append(f"the mono {'estimate' if len(e) == 1 else 'reference'} stands for every channel")
    for row in rows:
        for text in filter(None, (note, *notes)):
            remark(row, "note", text)
    return e


def _spread(sources: Sequence[np.ndarray], channels: int) -> list[np.ndarray]:
    if any(len(source) not in (1, channels) for source in sources):
        raise BadFile("mismatched: the sources differ in channels")
    return [x if len(x) == channels else np.broadcast_to(x, (channels, x.shape[-1])) for x in sources]


def _padded(samples: np.ndarray, time: int) -> np.ndarray:
    return samples if samples.shape[-1] >= time else np.pad(samples, ((0, 0), (0, time - samples.shape[-1])))
