"""Decoding a recording into clips: its references and one system's estimates, at one rate and with equal channels.

A file that is missing or does not fit its reference fails its rows here, and never reaches a metric.
"""

import functools
import math
import os
from collections import deque
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np

from ..corpus.listing import Held
from ..corpus.recordings import Corpus, Paths, Recording
from ..corpus.stems import StemGroup, stem_groups
from ..rows import PATH_SEPARATOR, Row
from ..settings import Settings
from . import decoding
from .decoding import Audio, BadFile

Decoded: TypeAlias = Audio | BadFile  # A file's audio, or the error that reading it gave.


class RecordingToScore(NamedTuple):
    """A recording, and the systems that have yet to be scored on it."""

    recording: Recording
    systems: Sequence[str]


@dataclass
class Clip:
    """One system's audio for one recording, and the rows for its scores. A clip that has failed has no audio."""

    rows: dict[int | None, Row]  # By the index of the source that each is about. None stands for all sources.
    estimates: list[np.ndarray] = field(default_factory=list)  # `(channels, time)` for each source.
    references: list[np.ndarray] = field(default_factory=list)
    sample_rate: int = 0
    text: str | None = None
    estimate_paths: Paths = ()

    @property
    def layout(self) -> tuple[int, ...]:
        """What all clips of a batch must share."""
        channels = len(self.estimates[0])
        return self.sample_rate, len(self.estimates), len(self.references), channels, self.text is None

    @property
    def waveforms(self) -> int:
        """How many channels all estimated sources have together."""
        return len(self.estimates) * len(self.estimates[0])

    @property
    def time(self) -> int:
        """The length of its longest signal, in samples."""
        return max(source.shape[-1] for source in (*self.estimates, *self.references))

    def fail(self, reason: str) -> None:
        for row in self.rows.values():
            row.fail(reason)


class ClipLoader:
    """Decodes the recordings of a corpus."""

    def __init__(self, corpus: Corpus, settings: Settings) -> None:
        self.corpus = corpus
        self.settings = settings
        # A long recording is loaded for one system after another, so the last references are kept.
        self._last_references: tuple[Recording, list[Decoded]] | None = None

    def load(self, wanted: RecordingToScore) -> list[Clip]:
        """A clip for each system. With stems, a system may have several."""
        recording = wanted.recording
        references = self._references(recording)
        clips = []
        for system in wanted.systems:
            if self.settings.stems:
                clips += self._clips_of_stems(recording, system, references)
            else:
                clips.append(self._clip(recording, system, references))
        return clips

    def load_ahead(self, chunks: Iterable[list[RecordingToScore]], threads: int) -> Generator[list[Clip], None, None]:
        """The clips of each chunk in turn, while threads decode the next chunk. libsndfile works outside the GIL."""

        def load_all(recordings: list[RecordingToScore]) -> list[Clip]:
            return [clip for wanted in recordings for clip in self.load(wanted)]

        def clips_of(futures: list[Future[list[Clip]]]) -> list[Clip]:
            return [clip for future in futures for clip in future.result()]

        loading: deque[list[Future[list[Clip]]]] = deque()
        pool = ThreadPoolExecutor(threads, thread_name_prefix="torch_kudio-decode")
        try:
            for chunk in chunks:
                per_thread = math.ceil(len(chunk) / threads)
                starts = range(0, len(chunk), per_thread)
                loading.append([pool.submit(load_all, chunk[start : start + per_thread]) for start in starts])
                if len(loading) > 1:
                    yield clips_of(loading.popleft())
            while loading:
                yield clips_of(loading.popleft())
        finally:
            pool.shutdown(cancel_futures=True)

    def _references(self, recording: Recording) -> list[Decoded]:
        last = self._last_references  # Read once, since another thread may replace it.
        if last is not None and last[0] is recording:
            return last[1]
        files = self._read(recording.reference)
        references = [BadFile(f"reference {file}") if isinstance(file, BadFile) else file for file in files]
        self._last_references = (recording, references)
        return references

    def _read(self, paths: Paths) -> list[Decoded]:
        """A mixture stands for every source, so a path may repeat. It is read once."""
        decoded: dict[object, Decoded] = {}
        files = []
        for path in paths:
            key = id(path) if isinstance(path, Held) else path  # The sources of one array share its name.
            if key not in decoded:
                decoded[key] = self._read_one(path)
            files.append(decoded[key])
        return files

    def _read_one(self, path: str) -> Decoded:
        try:
            audio = decoding.read(path)
        except BadFile as error:
            return BadFile(str(error))  # A new one, without the traceback that holds the decoder's buffers.
        if self.settings.mono:
            return audio._replace(samples=decoding.as_float(audio.samples).mean(0, keepdims=True))
        return audio

    def _clip(self, recording: Recording, system: str, decoded_references: list[Decoded]) -> Clip:
        """A clip with its audio, or with the first fault of its files in all of its rows."""
        paths = recording.estimates[system]
        clip = Clip({}, text=recording.text, estimate_paths=paths)
        for index, source in enumerate(self.settings.sources_of(self.corpus, system)):
            if source is None:
                clip.rows[None] = _new_row(system, recording, None, paths, recording.reference)
            else:
                clip.rows[index] = _new_row(system, recording, source, paths, recording.reference[index : index + 1])
        rows = list(clip.rows.values())

        try:
            references = _checked(decoded_references)
            if references:
                _record_format(rows, references)
            estimates = _checked(self._read(paths))
            if not references:
                _record_format(rows, estimates)
            standard = references[0] if references else estimates[0]  # The others must fit this one.
            fitted = [_fitted(estimate, standard, rows, self.settings.align) for estimate in estimates]
            channels = max(len(fitted[0]), len(standard.samples))
            clip.estimates = _with_channels(fitted, channels)
            clip.references = _with_channels([reference.samples for reference in references], channels)
            clip.sample_rate = standard.rate
        except BadFile as error:
            clip.fail(str(error))
        return clip

    def _clips_of_stems(self, recording: Recording, system: str, decoded_references: list[Decoded]) -> list[Clip]:
        """A clip for each group of stems that are measured together, and one for each stem that has failed."""
        reference_paths = dict(zip(self.corpus.sources, recording.reference, strict=True))
        references = dict(zip(self.corpus.sources, decoded_references, strict=True))
        estimate_paths = dict(zip(self.corpus.stems_by_system[system], recording.estimates[system], strict=True))
        estimates = dict(zip(estimate_paths, self._read(recording.estimates[system]), strict=True))

        clips = []
        for group in stem_groups(self.corpus.sources, list(estimate_paths)):
            rows = {}
            for stem in group.scored:
                summed_paths = tuple(reference_paths[part] for part in group.stems[stem])
                rows[stem] = _new_row(system, recording, stem, (estimate_paths[stem],), summed_paths)
            try:
                clip = self._clip_of_group(group, rows, references, estimates)
                if clip.rows:
                    clips.append(clip)
            except BadFile as error:
                for row in rows.values():
                    row.fail(str(error))
            clips += [Clip({None: row}) for row in rows.values() if row.status == "failed"]
        return clips

    def _clip_of_group(
        self, group: StemGroup, rows: dict[str, Row], references: dict[str, Decoded], estimates: dict[str, Decoded]
    ) -> Clip:
        """A bad stem costs only its own row. Among the others it stands as silence, which takes no frames from them."""
        readable: list[Decoded] = [file for file in references.values() if isinstance(file, Audio)]
        if not readable:
            raise BadFile(str(next(iter(references.values()))))
        usable = _checked(readable)
        time = max(audio.samples.shape[-1] for audio in usable)
        silence = np.zeros((1, time), np.int16)

        clip = Clip({}, sample_rate=usable[0].rate)
        for index, (stem, parts) in enumerate(group.stems.items()):
            stem_rows = [rows[stem]] if stem in rows else []  # A stem without a row is there only to interfere.
            estimate = reference = silence
            try:
                summands = _checked([references[part] for part in parts])
                _record_format(stem_rows, summands)
                reference = _sum_of(summands, time)
                if stem in estimates:
                    estimate = self._fitted_stem(estimates[stem], summands[0], stem_rows, time)
            except BadFile as error:
                for row in stem_rows:
                    row.fail(str(error))
            clip.estimates.append(estimate)
            clip.references.append(reference)
            if stem in rows and rows[stem].status == "ok":
                clip.rows[index] = rows[stem]

        channels = max(len(samples) for samples in (*clip.estimates, *clip.references))
        clip.estimates = _with_channels(clip.estimates, channels)
        clip.references = _with_channels(clip.references, channels)
        return clip

    def _fitted_stem(self, estimate: Decoded, reference: Audio, rows: list[Row], time: int) -> np.ndarray:
        samples = _fitted(_checked([estimate])[0], reference, rows, self.settings.align)
        if self.settings.align:  # It is padded after it has been shifted.
            return samples
        if samples.shape[-1] < time - 1:
            for row in rows:
                row.add_note("the estimate is shorter, so it is padded with zeros")
        return _padded(samples, time)


def joined_paths(paths: Paths) -> str | None:
    """Files as a row names them: absolute, and once each. None if there are only arrays or missing files."""
    on_disk = [os.path.abspath(path) for path in paths if path and not isinstance(path, Held)]
    return PATH_SEPARATOR.join(dict.fromkeys(on_disk)) or None


def _new_row(system: str, recording: Recording, source: str | None, estimates: Paths, references: Paths) -> Row:
    return Row(
        system, recording.id, source, estimate_path=joined_paths(estimates), reference_path=joined_paths(references)
    )


def _checked(files: Sequence[Decoded]) -> list[Audio]:
    """The audio of the sources of one signal. They must all have been read, and agree in rate and channels."""
    sources = []
    for file in files:
        if isinstance(file, BadFile):
            raise BadFile(str(file))
        sources.append(file)
    if len({(source.rate, len(source.samples)) for source in sources}) > 1:
        raise BadFile("mismatched: the sources differ in sample rate or channels")
    return sources


def _record_format(rows: list[Row], sources: list[Audio]) -> None:
    """Write the sample rate and the duration into some rows, with whatever the decoder has noted."""
    for row in rows:
        row.sample_rate = sources[0].rate
        row.seconds = sources[0].samples.shape[-1] / sources[0].rate
        for source in sources:
            if source.note:
                row.add_note(source.note)


def _fitted(estimate: Audio, reference: Audio, rows: list[Row], align: bool) -> np.ndarray:
    """An estimate's samples at the reference's rate. It fails if it is too different to be the same clip."""
    seconds = estimate.samples.shape[-1] / estimate.rate
    expected = reference.samples.shape[-1] / reference.rate
    if 2 * seconds < expected:
        raise BadFile(f"too short: {seconds:.2f} s for a reference of {expected:.2f} s")
    if seconds > 2 * expected > 0 and not align:  # Aligning can find the reference inside a longer recording.
        raise BadFile(f"too long: {seconds:.2f} s for a reference of {expected:.2f} s")

    samples = estimate.samples
    notes = [estimate.note] if estimate.note else []
    if estimate.rate != reference.rate:
        samples = decoding.convert(estimate, reference.rate)
        notes.append(f"converted from {estimate.rate} Hz to {reference.rate} Hz")

    channels, reference_channels = len(samples), len(reference.samples)
    if channels != reference_channels:
        if 1 not in (channels, reference_channels):
            raise BadFile(
                f"mismatched: {channels} channels for a reference of {reference_channels}, which --mono would mix"
            )
        notes.append(f"the mono {'estimate' if channels == 1 else 'reference'} stands for every channel")

    for row in rows:
        for note in notes:
            row.add_note(note)
    return samples


def _with_channels(sources: Sequence[np.ndarray], channels: int) -> list[np.ndarray]:
    """Let each mono source stand for so many channels."""
    if any(len(source) not in (1, channels) for source in sources):
        raise BadFile("mismatched: the sources differ in channels")
    return [
        source if len(source) == channels else np.broadcast_to(source, (channels, source.shape[-1]))
        for source in sources
    ]


def _sum_of(sources: Sequence[Audio], time: int) -> np.ndarray:
    padded = [_padded(source.samples, time) for source in sources]
    if len(padded) == 1:
        return padded[0]
    return functools.reduce(np.add, map(decoding.as_float, padded))


def _padded(samples: np.ndarray, time: int) -> np.ndarray:
    missing = time - samples.shape[-1]
    return np.pad(samples, ((0, 0), (0, missing))) if missing > 0 else samples
