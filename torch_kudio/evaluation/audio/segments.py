"""Reads the segment of a file that a manifest's `offset` and `duration` select."""

from ..corpus.recordings import Segment
from . import decoding
from .decoding import Audio, BadFile

_SLACK_SECONDS = 0.06  # Manifests round their durations, at worst to one decimal.


def is_whole_file(segment: Segment, path: str) -> bool:
    """Whether a row only states how long a file is, as NeMo's do: it has no offset, and the file is no longer."""
    if segment.offset is not None:
        return False
    if segment.duration is None:
        return True
    header = decoding.read_header(path)
    return header.frames / header.rate <= segment.duration + _SLACK_SECONDS


def read(path: str, segment: Segment) -> Audio:
    """The segment of a file. A file that is only as long as the segment has been cut already, and is read whole."""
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
        if last > frames and first > 0:
            if abs(seconds - segment.duration) <= _SLACK_SECONDS:
                notes.append("a file that is only as long as its segment is scored whole")
                return slice(None)
            if last / rate > seconds + _SLACK_SECONDS:
                raise BadFile(f"bad segment: {path} has {seconds:.2f} s, and the segment ends at {last / rate:.2f} s")
        if segment.offset is None and last < frames:
            notes.append("cut to the duration that the manifest gives")
        return slice(first, last)

    audio = decoding.read(path, select)
    return audio.noting(*notes)
