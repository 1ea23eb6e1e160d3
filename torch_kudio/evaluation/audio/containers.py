"""Checks that an audio file holds as much as its header declares.

Decoders do not check this: they read what is left of a file that was cut off, and give no warning.
"""

import os
import re
import struct
from typing import BinaryIO, Literal, NamedTuple

Fault = Literal["cut", "overstated", "unfinished"]

_SLACK = 128  # Bytes that may be missing, because some writers count their header into the size of the samples.
_TRAILER = 4096  # Bytes that may follow the samples, because recorders fill up their last sector.
# A program that writes to a pipe cannot know the size, and declares about 2^31, 2^32 or 2^63 bytes.
_UNKNOWN_SIZES = (range(0x7F000000, 0x80000100), range(0xFFFFF000, 0x100000000), range(2**62, 2**64))
# A tag or a further chunk may follow a WAV file's samples, possibly after one byte of padding.
_TAG_OR_CHUNK = re.compile(rb"\0?(?:ID3|TAG|APETAGEX|[\w ]{4}(?P<chunk_size>.{4}))", re.DOTALL)

_NIST_HEADER_SIZE = 1024
_LONGEST_OGG_PAGE = 65_307
_OGG_END_OF_STREAM = 4  # A bit in a page's flags.
_OGG_SEGMENT_COUNT_AT = 21  # Counted from a page's flags. The sizes of its segments follow, one byte each.


class _ChunkLayout(NamedTuple):
    """How a container arranges its chunks, each of which starts with a heading that has its name and its size."""

    first_chunk: int  # The offset in the file.
    heading: str  # The format for `struct`.
    alignment: int
    samples_chunk: bytes  # The name of the chunk with the samples.
    size_includes_heading: bool = False


# By a file's first four bytes: WAV, big-endian WAV, AIFF, W64 and CAF.
_CHUNK_LAYOUTS = {
    b"RIFF": _ChunkLayout(first_chunk=12, heading="<4sI", alignment=2, samples_chunk=b"data"),
    b"RIFX": _ChunkLayout(first_chunk=12, heading=">4sI", alignment=2, samples_chunk=b"data"),
    b"FORM": _ChunkLayout(first_chunk=12, heading=">4sI", alignment=2, samples_chunk=b"SSND"),
    b"riff": _ChunkLayout(
        first_chunk=40, heading="<4s12xQ", alignment=8, samples_chunk=b"data", size_includes_heading=True
    ),
    b"caff": _ChunkLayout(first_chunk=8, heading=">4sQ", alignment=1, samples_chunk=b"data"),
}


class _SampleBytes(NamedTuple):
    """Where a header says that the samples are, in bytes."""

    start: int
    size: int


def fault_of(stream: BinaryIO) -> Fault | None:
    """How a file disagrees with its header. The result is None if it agrees, or if its format cannot be checked.

    A file is "cut" if it ends early, "overstated" if it ends only a few bytes early, and "unfinished" if it goes on
    with samples that its header does not count.
    """
    file_size = os.fstat(stream.fileno()).st_size
    head = stream.read(1024)
    if head.startswith(b"OggS"):
        return None if _ogg_is_complete(stream, file_size) else "cut"
    try:
        declared = _declared_samples(stream, head, file_size)
    except (LookupError, struct.error):  # The format is unknown or the header is damaged, so the decoder must judge.
        return None
    if any(declared.size in sizes for sizes in _UNKNOWN_SIZES):
        return None

    end = declared.start + declared.size
    surplus = file_size - end
    if surplus < -_SLACK:
        return "cut"
    if surplus < -1:
        return "overstated"
    allowed_surplus = _TRAILER if declared.size else 0
    if head.startswith(b"RIFF") and surplus > allowed_surplus and not _is_metadata(stream, end, surplus):
        return "unfinished"
    return None


def states_length(stream: BinaryIO) -> bool:
    """Whether an MP3's first frame states the file's length. If not, a decoder guesses it from the frame's bit rate."""
    stream.seek(0)
    tag_header = stream.read(10)
    if tag_header.startswith(b"ID3"):
        tag_size = 0
        for digit in tag_header[6:]:  # The size is written in four digits of seven bits.
            tag_size = (tag_size << 7) + digit
        stream.seek(tag_size, os.SEEK_CUR)
    return re.search(b"Xing|Info", stream.read(64)) is not None


def _declared_samples(stream: BinaryIO, head: bytes, file_size: int) -> _SampleBytes:
    """Read from the header where the samples are. If it does not say, `LookupError` or `struct.error` is raised."""
    if head.startswith(b".snd"):
        start, size = struct.unpack_from(">4xII", head)
        return _SampleBytes(start, size)
    if head.startswith(b"RF64"):
        (size,) = struct.unpack_from("<28xQ", head)
        data_chunk = head.find(b"data", 28)
        start = data_chunk + 8 if data_chunk >= 0 else 0
        return _SampleBytes(start, size)
    if head.startswith(b"NIST") and b"embedded" not in head:  # "embedded" marks compressed samples.
        fields = {name: int(value) for name, value in re.findall(rb"(\w+) -i (\d+)", head)}
        size = fields[b"sample_count"] * fields[b"channel_count"] * fields.get(b"sample_n_bytes", 1)
        return _SampleBytes(_NIST_HEADER_SIZE, size)
    return _find_samples_chunk(stream, _CHUNK_LAYOUTS[head[:4]], file_size)


def _find_samples_chunk(stream: BinaryIO, layout: _ChunkLayout, file_size: int) -> _SampleBytes:
    heading_size = struct.calcsize(layout.heading)
    position = layout.first_chunk
    while position < file_size:
        stream.seek(position)
        name, size = struct.unpack(layout.heading, stream.read(heading_size))
        if layout.size_includes_heading:
            size = max(size - heading_size, 0)
        if name == layout.samples_chunk:
            return _SampleBytes(position + heading_size, size)
        if not name.strip(b"\0"):  # Zeros are not a chunk.
            break
        padding = -size % layout.alignment
        position += heading_size + size + padding
    raise LookupError


def _is_metadata(stream: BinaryIO, position: int, bytes_left: int) -> bool:
    """Whether a tag, or a chunk that fits into the rest of the file, starts at this position."""
    stream.seek(position)
    match = _TAG_OR_CHUNK.match(stream.read(9))
    if match is None:
        return False
    if match["chunk_size"] is None:  # It is a tag.
        return True
    return int.from_bytes(match["chunk_size"], "little") <= bytes_left


def _ogg_is_complete(stream: BinaryIO, file_size: int) -> bool:
    """Whether the last page is whole, and marked as the end of its stream."""
    stream.seek(max(file_size - _LONGEST_OGG_PAGE - _TRAILER, 0))
    page = stream.read().rpartition(b"OggS\0")[2]  # The last page, from its flags on.
    if len(page) <= _OGG_SEGMENT_COUNT_AT:
        return False
    ends_stream = bool(page[0] & _OGG_END_OF_STREAM)
    sizes_start = _OGG_SEGMENT_COUNT_AT + 1
    sizes_end = sizes_start + page[_OGG_SEGMENT_COUNT_AT]
    page_size = sizes_end + sum(page[sizes_start:sizes_end])
    return ends_stream and len(page) >= page_size
