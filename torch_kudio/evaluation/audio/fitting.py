"""Fits an estimate to its reference in rate, channels and length, and says in its rows what that took."""

from collections.abc import Sequence

import numpy as np

from ...scoring.aligning import DelaySearch
from ..rows import Row
from . import decoding
from .decoding import Audio, BadFile
from .reading import Decoded


def checked(files: Sequence[Decoded]) -> list[Audio]:
    """The audio of the sources of one signal. They must all have been read, and agree in rate and channels."""
    sources = []
    for file in files:
        if isinstance(file, BadFile):
            raise BadFile(str(file))
        sources.append(file)
    if len({(source.rate, len(source.samples)) for source in sources}) > 1:
        raise BadFile("mismatched: the sources differ in sample rate or channels")
    return sources


def record_format(rows: list[Row], sources: list[Audio]) -> None:
    """Write the sample rate and the duration into some rows, with whatever was noted while reading."""
    for row in rows:
        row.sample_rate = sources[0].rate
        row.seconds = sources[0].samples.shape[-1] / sources[0].rate
        for source in sources:
            for note in _notes_of(source):
                row.add_note(note)


def misfit_in_length(estimate: Audio, reference: Audio, search: DelaySearch | None) -> str | None:
    """Why an estimate cannot be cut to its reference, if it is under half or over twice as long."""
    seconds = estimate.samples.shape[-1] / estimate.rate
    expected = reference.samples.shape[-1] / reference.rate
    if search is not None and search.known is not None:
        delay = search.known / reference.rate
        shared = max(min(seconds - delay, expected) - max(-delay, 0), 0)
        if 2 * shared < expected:
            return f"too short: {shared:.2f} s are left at the given delay, for a reference of {expected:.2f} s"
    if 2 * seconds < expected:
        return f"too short: {seconds:.2f} s for a reference of {expected:.2f} s"
    if seconds > 2 * expected > 0 and search is None:  # Aligning can find the reference inside a longer recording.
        return f"too long: {seconds:.2f} s for a reference of {expected:.2f} s"
    return None


def fitted(estimate: Audio, reference: Audio, rows: list[Row]) -> np.ndarray:
    """An estimate's samples at the reference's rate. It fails if their channels cannot be compared."""
    samples = estimate.samples
    notes = _notes_of(estimate)
    advice = []
    if estimate.rate != reference.rate:
        samples = decoding.convert(estimate, reference.rate)
        notes.append(f"converted from {estimate.rate} Hz to {reference.rate} Hz")
    if estimate.rate < reference.rate:
        advice.append(
            f"has files at {estimate.rate} Hz, below their references, whose upper band then counts as error. "
            f"--sample-rate {estimate.rate} scores everything at that rate."
        )

    channels, reference_channels = len(samples), len(reference.samples)
    if channels != reference_channels:
        if 1 not in (channels, reference_channels):
            raise BadFile(
                f"mismatched: {channels} channels for a reference of {reference_channels}. Mix them with --mono, or "
                "take one with --channel"
            )
        notes.append(f"the mono {'estimate' if channels == 1 else 'reference'} stands for every channel")
        advice.append(
            "has files with other channels than their references, and gets the mean over the channels. If only one "
            "microphone counts, choose it, as in --channel 0."
        )

    for row in rows:
        row.advice += advice
        for note in notes:
            row.add_note(note)
    return samples


def at_rate(audio: Audio, rate: int) -> Audio:
    """The same audio at another sample rate."""
    return audio if audio.rate == rate else audio._replace(samples=decoding.convert(audio, rate), rate=rate)


def advise_on_lost_band(rows: list[Row], rate: int) -> None:
    """For an estimate that has been converted down to its reference's rate, in a run that also scores it by itself."""
    for row in rows:
        row.advice.append(
            f"has files that are converted down to their references' {rate} Hz, also for the metrics that need no "
            "reference. To score those on the files as they are, run them with --no-reference."
        )


def _notes_of(audio: Audio) -> list[str]:
    return audio.note.split("; ") if audio.note else []


def with_channels(sources: Sequence[np.ndarray], channels: int) -> list[np.ndarray]:
    """Let each mono source stand for so many channels."""
    if any(len(source) not in (1, channels) for source in sources):
        raise BadFile("mismatched: the sources differ in channels")
    return [
        source if len(source) == channels else np.broadcast_to(source, (channels, source.shape[-1]))
        for source in sources
    ]
