"""Reads the segment of a file that a manifest's `offset` and `duration` select."""

from contextlib import suppress
from typing import NamedTuple

from ..corpus.recordings import Segment
from . import decoding
from .decoding import Audio, BadFile

_SLACK_SECONDS = 0.06  # Manifests round their durations, at worst to one decimal.
_MOST_PADDING = 0.25  # The share by which a model's output may differ in length from the segment that it was given.


class Cut(NamedTuple):
    """What to read of one file."""

    segment: Segment | None = None  # None for the whole file.
    note: str = ""  # What its row should say about that.
    tail: float = 0  # So many seconds after the segment are read too, as far as the file has them.


def selected(segment: Segment | None, reference_path: str | None, estimate_path: str) -> Segment | None:
    """A row's segment, or None if the row only states how long a file is, as NeMo's rows do.

    Such a row has a duration and no offset. Either its reference is no longer than that, or its estimate is just that
    long. In a run without references, the estimate stands for the reference.
    """
    if segment is None or segment.offset is not None:
        return segment
    if segment.duration is None:
        return None

    reference_seconds = _seconds_of(estimate_path if reference_path is None else reference_path)
    if reference_seconds is not None and reference_seconds <= segment.duration + _SLACK_SECONDS:
        return None
    estimate_seconds = _seconds_of(estimate_path)
    if estimate_seconds is not None and abs(estimate_seconds - segment.duration) <= _SLACK_SECONDS:
        return None
    return segment


def cut_of(path: str, segment: Segment | None, reference_path: str = "", delay_seconds: float = 0) -> Cut:
    """What to read of a file. An estimate comes with its reference's path, and with its delay if that is known."""
    if segment is not None and _is_cut_already(path, segment, reference_path):
        return Cut(None, "a file that is only as long as its segment is scored whole")
    return Cut(segment, tail=max(delay_seconds, 0))  # In a late file, the segment ends later too.


def read(path: str, cut: Cut) -> Audio:
    """Decode a file, or its segment."""
    segment = cut.segment
    if segment is None:
        return decoding.read(path).noting(cut.note)
    start = segment.offset or 0.0
    notes = []

    def select(frames: int, rate: int) -> slice:
        seconds = frames / rate
        first = round(start * rate)
        if segment.duration is None:
            if first >= frames > 0:
                raise BadFile(f"bad segment: {path} has {seconds:.2f} s, and the segment starts at {start:.2f} s")
            return slice(first, None)

        last = first + round(segment.duration * rate)
        if last / rate > seconds + _SLACK_SECONDS:
            if first > 0:
                raise BadFile(f"bad segment: {path} has {seconds:.2f} s, and the segment ends at {last / rate:.2f} s")
            notes.append("a file ends before the duration that the manifest gives")
        if segment.offset is None and last < frames:
            notes.append("cut to the duration that the manifest gives")
        return slice(first, last + round(cut.tail * rate))

    audio = decoding.read(path, select)
    return audio.noting(*notes)


def _is_cut_already(path: str, segment: Segment, reference_path: str) -> bool:
    """Whether a file holds only the segment, as a model's output for that segment does."""
    if not segment.offset:  # Cutting it again would change nothing.
        return False
    seconds = _seconds_of(path)
    if seconds is None:
        return False
    if segment.duration is not None:
        ends_too_early = seconds + _SLACK_SECONDS < segment.offset + segment.duration
        if ends_too_early and abs(seconds - segment.duration) <= _SLACK_SECONDS:
            return True

    # A model may have padded its output. That is still nearer in length to the segment than to the whole reference.
    whole = _seconds_of(reference_path)
    if whole is None:
        return False
    duration = whole - segment.offset if segment.duration is None else segment.duration
    distance = abs(seconds - duration)
    return distance <= _MOST_PADDING * duration and distance < abs(seconds - whole)


def _seconds_of(path: str) -> float | None:
    """None if the file cannot be read. It gets its reason when it is decoded."""
    if path:
        with suppress(BadFile):
            header = decoding.read_header(path)
            return header.frames / header.rate
    return None
