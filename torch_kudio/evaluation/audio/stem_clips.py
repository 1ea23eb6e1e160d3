"""The clips of one system on one track of music: one for each group of stems that are measured together."""

from typing import NamedTuple

import numpy as np

from ...scoring.aligning import DelaySearch
from ..corpus.recordings import Recording
from ..corpus.stems import stem_groups
from ..rows import Row
from . import fitting
from .clips import Clip, new_row
from .decoding import Audio, BadFile
from .reading import Decoded, added_up, padded


class Stem(NamedTuple):
    """One stem of a track. Its path is empty if the track has no file for it."""

    path: str
    audio: Decoded


def clips_of_stems(
    recording: Recording,
    system: str,
    parts: dict[str, Stem],
    supplied_sums: dict[str, Stem],
    estimates: dict[str, Stem],
    search: DelaySearch | None,
) -> list[Clip]:
    """A clip for each group, and one without audio for each stem that has failed or is skipped.

    The references are the `parts` of the mixture, and any `supplied_sums` of them, such as an accompaniment.
    """
    clips = []
    for group in stem_groups(list(parts), list(estimates)):
        summands: dict[str, list[Stem]] = {}
        rows = {}
        for stem, part_names in group.stems.items():
            if stem in supplied_sums:
                absent = []
                summands[stem] = [supplied_sums[stem]]
            else:
                absent = [name for name in part_names if not parts[name].path]
                summands[stem] = [parts[name] for name in part_names if name not in absent]
            if stem not in group.scored:
                continue
            reference_paths = tuple(summand.path for summand in summands[stem])
            row = rows[stem] = new_row(system, recording, stem, (estimates[stem].path,), reference_paths)
            row.stem_group = "+".join(group.stems)
            if not summands[stem]:
                row.status = "skipped"
                row.add_reason("the track has no reference of this stem")
            elif absent:
                row.add_note(f"the track has no {' or '.join(absent)}, so the reference is the sum of its other stems")

        scorable_rows = {stem: row for stem, row in rows.items() if row.status == "ok"}
        try:
            clip = _clip_of_group(summands, estimates, scorable_rows, search)
            if clip.rows:
                clips.append(clip)
        except BadFile as error:
            for row in scorable_rows.values():
                row.fail(str(error))
        clips += [Clip({None: row}) for row in rows.values() if row.status != "ok"]
    return clips


def _clip_of_group(
    summands: dict[str, list[Stem]], estimates: dict[str, Stem], rows: dict[str, Row], search: DelaySearch | None
) -> Clip:
    """A bad stem costs only its own row. Among the others it stands as silence, which takes no frames from them."""
    if not rows:
        return Clip({})
    references = [summand.audio for of_stem in summands.values() for summand in of_stem]
    readable: list[Decoded] = [audio for audio in references if isinstance(audio, Audio)]
    usable = fitting.checked(readable or references)
    time = max(audio.samples.shape[-1] for audio in usable)
    silence = np.zeros((1, time), np.int16)

    clip = Clip({}, sample_rate=usable[0].rate, search=search)
    for index, (stem, of_stem) in enumerate(summands.items()):
        stem_rows = [rows[stem]] if stem in rows else []  # A stem without a row is there only to interfere.
        estimate = reference = silence
        try:
            audio = fitting.checked([summand.audio for summand in of_stem])
            if audio:
                fitting.record_format(stem_rows, audio)
                reference = added_up([summand.samples for summand in audio], time)
            if audio and stem in estimates:
                estimate = _fitted_stem(estimates[stem].audio, audio[0], stem_rows, time, search)
        except BadFile as error:
            for row in stem_rows:
                row.fail(str(error))
        clip.estimates.append(estimate)
        clip.references.append(reference)
        if stem in rows and rows[stem].status == "ok":
            clip.rows[index] = rows[stem]

    channels = max(len(samples) for samples in (*clip.estimates, *clip.references))
    clip.estimates = fitting.with_channels(clip.estimates, channels)
    clip.references = fitting.with_channels(clip.references, channels)
    return clip


def _fitted_stem(
    decoded: Decoded, reference: Audio, rows: list[Row], time: int, search: DelaySearch | None
) -> np.ndarray:
    (estimate,) = fitting.checked([decoded])
    misfit = fitting.misfit_in_length(estimate, reference, search)
    if misfit:
        raise BadFile(misfit)
    samples = fitting.fitted(estimate, reference, rows)
    if search is not None:  # It is padded after it has been shifted.
        return samples
    if samples.shape[-1] < time - 1:
        for row in rows:
            row.add_note("the estimate is shorter, so it is padded with zeros")
    return padded(samples, time)
