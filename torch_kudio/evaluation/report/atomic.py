"""Output files: checked before the work, and written whole or not at all."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ...errors import InputError
from ..corpus.listing import PathLike

_PLOT_FORMATS = ("png", "pdf", "svg", "svgz", "eps", "ps", "jpg", "jpeg", "tif", "tiff", "webp")
_STANDARD_DESCRIPTORS = {"/dev/stdout": 1, "/dev/stderr": 2}


def plot_format(path: PathLike) -> str:
    """The format that a plot's extension asks for. A path without one gets PNG."""
    extension = os.path.splitext(path)[1]
    suffix = extension.removeprefix(".").lower() or "png"
    if suffix not in _PLOT_FORMATS:
        raise InputError(f"Cannot write a plot as .{suffix}. The extensions are {', '.join(_PLOT_FORMATS)}.")
    return suffix


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` once it is complete. A stream is written to directly."""
    writing = _writing_stream(path) if is_stream(path) else _writing_file(path)
    with writing as file:
        yield file


def check_writable(path: PathLike) -> None:
    """Fail now if `replacing` would fail later."""
    if not is_stream(path):
        with _temporary_beside(path) as (_, temporary):
            temporary.touch()


def is_stream(path: PathLike) -> bool:
    """Whether a path names a pipe, a device or an open descriptor, such as standard output, wherever that leads."""
    return _descriptor(path) is not None or Path(path).is_fifo() or Path(path).is_char_device()


def _descriptor(path: PathLike) -> int | None:
    """The number of the open descriptor that a path such as /dev/stdout or /dev/fd/3 names, if it names one."""
    absolute = os.path.abspath(path)
    if absolute in _STANDARD_DESCRIPTORS:
        return _STANDARD_DESCRIPTORS[absolute]
    match = re.fullmatch(r"/(?:dev|proc/self)/fd/(\d+)", absolute)
    return int(match[1]) if match else None


@contextmanager
def _writing_stream(path: PathLike) -> Iterator[BinaryIO]:
    descriptor = _descriptor(path)
    try:
        # Opening a descriptor by its path would empty the file that it is redirected to.
        target = path if descriptor is None else os.dup(descriptor)
        with open(target, "wb") as stream:
            yield stream
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        pass
    except OSError as error:
        raise InputError(f"Cannot write {os.fspath(path)}: {error.strerror}.") from error


@contextmanager
def _writing_file(path: PathLike) -> Iterator[BinaryIO]:
    with _temporary_beside(path) as (target, temporary):
        with temporary.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)


@contextmanager
def _temporary_beside(path: PathLike) -> Iterator[tuple[Path, Path]]:
    """Give the file that `path` leads to, and a hidden temporary path in the same folder, which is removed afterwards.

    A target that cannot be written is refused, and an `OSError` within the block becomes an `InputError`.
    """
    name = os.fspath(path)
    target = Path(os.path.realpath(path))
    temporary = target.parent / f".{os.urandom(8).hex()}.tmp"
    try:
        if name.endswith(("/", os.sep)) or (target.exists() and not target.is_file()):
            raise InputError(f"Cannot write {name}: it is a folder or a device. Name a file.")
        if not target.parent.is_dir():
            raise InputError(f"Cannot write {name}: there is no folder {target.parent}.")
        if target.exists() and not os.access(target, os.W_OK):
            raise InputError(f"Cannot write {name}: it is read-only.")
        try:
            yield target, temporary
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {name}: {error.strerror}.") from error
