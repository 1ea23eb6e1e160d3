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


def plot_format(path: PathLike) -> str:
    """The format that a plot's extension asks for."""
    suffix = os.path.splitext(path)[1][1:].lower() or "png"
    if suffix not in _PLOT_FORMATS:
        raise InputError(f"Cannot write a plot as .{suffix}. The extensions are {', '.join(_PLOT_FORMATS)}.")
    return suffix


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete. A stream is written to as it is."""
    if is_stream(path):
        try:
            with open(path if (number := _descriptor(path)) is None else os.dup(number), "wb") as stream:
                yield stream
        except BrokenPipeError:
            pass
        except OSError as error:
            raise InputError(f"Cannot write {os.fspath(path)}: {error.strerror}.") from error
        return
    with _beside(path) as (target, temporary):
        with temporary.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)


def check_writable(path: PathLike) -> None:
    """Fail now if `replacing` would fail later."""
    if not is_stream(path):
        with _beside(path) as (_, temporary):
            temporary.touch()


def is_stream(path: PathLike) -> bool:
    """Whether it is a pipe, a device or an open descriptor, such as standard output, wherever that leads."""
    return _descriptor(path) is not None or Path(path).is_fifo() or Path(path).is_char_device()


def _descriptor(path: PathLike) -> int | None:
    found = re.fullmatch(r"/dev/(stdout)|/dev/(stderr)|/(?:dev|proc/self)/fd/(\d+)", os.path.abspath(path))
    return found and (1 if found[1] else 2 if found[2] else int(found[3]))  # type: ignore[return-value]


@contextmanager
def _beside(path: PathLike) -> Iterator[tuple[Path, Path]]:
    """The file that `path` leads to, and a hidden name next to it that is gone afterwards."""
    name, target = os.fspath(path), Path(os.path.realpath(path))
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
