"""Whether a file holds what its container declares. Decoders read what is left of one that was cut, without a word."""

import os
import re
import struct
from typing import BinaryIO, Literal

Fault = Literal["cut", "overstated", "unfinished"]

_SLACK = 128  # Some writers count their header into the size of the samples.
_TRAILER = 4096  # Recorders fill up their last sector.
# A program that writes to a pipe cannot know the size, and declares about 2^31, 2^32 or 2^63 bytes.
_UNKNOWN_SIZES = (range(0x7F000000, 0x80000100), range(0xFFFFF000, 0x100000000), range(2**62, 2**64))
# By a file's first bytes: where its chunks start, their headings, their alignment, and the one with the samples.
_CHUNKS = {
    b"RIFF": (12, "<4sI", 2, b"data"),
    b"RIFX": (12, ">4sI", 2, b"data"),
    b"FORM": (12, ">4sI", 2, b"SSND"),
    b"riff": (40, "<4s12xQ", 8, b"data"),
    b"caff": (8, ">4sQ", 1, b"data"),
}
_OGG_PAGE = 65_307  # The longest.


def fault_of(stream: BinaryIO) -> Fault | None:
    """Whether the file ends early, ends a few bytes early, or goes on with samples that its header does not count."""
    size, head = os.fstat(stream.fileno()).st_size, stream.read(1024)
    if head.startswith(b"OggS"):
        return None if _ogg_ends(stream, size) else "cut"
    try:
        start, declared = _samples(stream, head, size)
    except (LookupError, struct.error):  # Its decoder will have to tell.
        return None
    if any(declared in sizes for sizes in _UNKNOWN_SIZES):
        return None
    rest = size - start - declared
    if rest < -1:
        return "cut" if rest < -_SLACK else "overstated"
    if head.startswith(b"RIFF") and rest > (_TRAILER if declared else 0):
        stream.seek(start + declared)
        after = re.match(rb"\0?(?:ID3|TAG|APETAGEX|[\w ]{4}(.{4}))", stream.read(9), re.DOTALL)  # A tag or a chunk.
        if not after or int.from_bytes(after[1] or b"", "little") > rest:
            return "unfinished"
    return None


def states_length(stream: BinaryIO) -> bool:
    """Whether an MP3's first frame does. Otherwise a decoder guesses the length from that frame's bit rate."""
    stream.seek(0)
    start = stream.read(10)
    if start.startswith(b"ID3"):  # Its size is in digits of seven bits.
        stream.seek(sum(digit << 7 * place for place, digit in enumerate(start[:5:-1])), os.SEEK_CUR)
    return re.search(b"Xing|Info", stream.read(64)) is not None


def _samples(stream: BinaryIO, head: bytes, size: int) -> tuple[int, int]:
    """Where the samples start, and how many bytes of them are declared."""
    if head.startswith(b".snd"):
        return struct.unpack_from(">4xII", head)
    if head.startswith(b"RF64"):
        return head.index(b"data", 28) + 8 if b"data" in head[28:] else 0, struct.unpack_from("<28xQ", head)[0]
    if head.startswith(b"NIST") and b"embedded" not in head:
        fields = {name: int(value) for name, value in re.findall(rb"(\w+) -i (\d+)", head)}
        return 1024, fields[b"sample_count"] * fields[b"channel_count"] * fields.get(b"sample_n_bytes", 1)
    place, layout, alignment, wanted = _CHUNKS[head[:4]]
    heading = struct.calcsize(layout)
    while place < size:
        stream.seek(place)
        name, length = struct.unpack(layout, stream.read(heading))
        length = max(length - heading, 0) if head.startswith(b"riff") else length  # W64 counts the heading.
        if name == wanted:
            return place + heading, length
        if not name.strip(b"\0"):
            break
        place += heading + length + -length % alignment
    raise LookupError


def _ogg_ends(stream: BinaryIO, size: int) -> bool:
    """Whether the last page is whole, and marked as the end of its stream."""
    stream.seek(max(size - _OGG_PAGE - _TRAILER, 0))
    page = stream.read().rpartition(b"OggS\0")[2]
    return len(page) > 21 and bool(page[0] & 4) and len(page) >= 22 + page[21] + sum(page[22 : 22 + page[21]])
