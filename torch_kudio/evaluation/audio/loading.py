"""Decodes a corpus's recordings into clips. A file that is missing or does not fit fails its rows here."""

import functools
import math
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from ...scoring.aligning import DelaySearch
from ..corpus.recordings import Corpus, Paths, Recording, Segment
from ..corpus.stems import MIXTURE
from ..settings import Settings
from . import fitting, segments
from .clips import Clip, RecordingToScore, new_row
from .decoding import Audio, BadFile
from .reading import Decoded, read_all
from .stem_clips import Stem, clips_of_stems


class _References(NamedTuple):
    recording: Recording
    segment: Segment | None
    decoded: list[Decoded]


class ClipLoader:
    """Decodes the recordings of a corpus."""

    def __init__(self, corpus: Corpus, settings: Settings) -> None:
        self.corpus = corpus
        self.settings = settings
        # A long recording is loaded for one system after another, so the last references are kept.
        self._last_references: _References | None = None

    def load(self, wanted: RecordingToScore) -> list[Clip]:
        """A clip for each system. With stems, a system may have several."""
        recording = wanted.recording
        reference_path = recording.reference[0] if recording.reference else None
        references = self._last_references  # Read once, since another thread may replace it.
        clips = []
        for system in wanted.systems:
            search = self.settings.search_for(system, wanted.usual_delay)
            segment = segments.selected(recording.segment, reference_path, recording.estimates[system][0])
            if references is None or references.recording is not recording or references.segment != segment:
                references = _References(recording, segment, self._read_references(recording.reference, segment))
                self._last_references = references
            if self.settings.stems:
                clips += self._clips_of_stems(recording, system, references.decoded, search)
            else:
                clips.append(self._clip(recording, system, segment, references.decoded, search))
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

    def _read_references(self, paths: Paths, segment: Segment | None) -> list[Decoded]:
        files = read_all(paths, self.settings, role="reference", cut_of=lambda path: segments.cut_of(path, segment))
        return [BadFile(f"reference {file}") if isinstance(file, BadFile) else file for file in files]

    def _read_estimates(
        self, recording: Recording, system: str, segment: Segment | None, references: list[Decoded]
    ) -> list[Decoded]:
        reference_path = recording.reference[0] if references else ""
        delay_seconds = 0.0
        if references and isinstance(references[0], Audio):
            delay_seconds = self.settings.delays.get(system, 0) / references[0].rate
        cut_of = functools.partial(
            segments.cut_of, segment=segment, reference_path=reference_path, delay_seconds=delay_seconds
        )
        return read_all(recording.estimates[system], self.settings, role="estimate", cut_of=cut_of)

    def _clip(
        self,
        recording: Recording,
        system: str,
        segment: Segment | None,
        decoded_references: list[Decoded],
        search: DelaySearch | None,
    ) -> Clip:
        """A clip with its audio, or with the first fault of its files in all of its rows."""
        paths = recording.estimates[system]
        clip = Clip({}, text=recording.text, estimate_paths=paths, search=search)
        for index, source in enumerate(self.settings.sources_of(self.corpus, system, recording)):
            if source is None:
                clip.rows[None] = new_row(system, recording, None, paths, recording.reference)
            else:
                clip.rows[index] = new_row(system, recording, source, paths, recording.reference[index : index + 1])
        if recording.fault:
            clip.fail(recording.fault)
            return clip
        sources, most_sources = len(recording.reference), len(self.corpus.sources)
        for row in clip.rows.values():
            if segment is not None:
                row.segment_start = segment.offset or 0.0
            if sources < most_sources:
                row.add_note(f"the reference has {sources} sources, where others have {most_sources}")

        try:
            estimates = self._read_estimates(recording, system, segment, decoded_references)
            self._add_audio(clip, decoded_references, estimates)
        except BadFile as error:
            clip.estimates = []
            clip.fail(str(error))
        return clip

    def _add_audio(self, clip: Clip, decoded_references: list[Decoded], decoded_estimates: list[Decoded]) -> None:
        rows = list(clip.rows.values())
        references = fitting.checked(decoded_references)
        if references:
            fitting.record_format(rows, references)
        estimates = fitting.checked(decoded_estimates)
        are_prompts = self.settings.references_are_prompts
        if are_prompts:  # A prompt's rate must not change what the other metrics hear of the estimate.
            references = [fitting.at_rate(reference, estimates[0].rate) for reference in references]
        if are_prompts or not references:
            fitting.record_format(rows, estimates)
        standard = references[0] if references else estimates[0]  # The others must fit this one.

        if not are_prompts:
            for estimate in estimates:
                clip.misfit = clip.misfit or fitting.misfit_in_length(estimate, standard, clip.search)
        if clip.misfit and not any(measure.whole for measure in self.settings.measures):
            raise BadFile(clip.misfit)

        fitted = [fitting.fitted(estimate, standard, rows) for estimate in estimates]
        if estimates[0].rate > standard.rate and any(measure.against is None for measure in self.settings.measures):
            fitting.advise_on_lost_band(rows, standard.rate)
        channels = max(len(fitted[0]), len(standard.samples))
        clip.estimates = fitting.with_channels(fitted, channels)
        clip.references = fitting.with_channels([reference.samples for reference in references], channels)
        clip.sample_rate = standard.rate

    def _clips_of_stems(
        self, recording: Recording, system: str, decoded_references: list[Decoded], search: DelaySearch | None
    ) -> list[Clip]:
        parts = _stems(self.corpus.sources, recording.reference, decoded_references)
        decoded_estimates = self._read_estimates(recording, system, None, decoded_references)
        estimates = _stems(self.corpus.stems_by_system[system], recording.estimates[system], decoded_estimates)

        sums = [stem for stem in recording.further_references if stem in estimates and stem != MIXTURE]
        sum_paths = tuple(recording.further_references[stem] for stem in sums)
        supplied_sums = _stems(sums, sum_paths, self._read_references(sum_paths, None))
        return clips_of_stems(recording, system, parts, supplied_sums, estimates, search)


def _stems(names: Iterable[str], paths: Paths, decoded: list[Decoded]) -> dict[str, Stem]:
    return {name: Stem(path, audio) for name, path, audio in zip(names, paths, decoded, strict=True)}
