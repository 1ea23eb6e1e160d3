"""Writing a file whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ...errors import InputError
from ..corpus.listing import PathLike


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete."""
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
    with _beside(path) as (_, temporary):
        temporary.touch()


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
