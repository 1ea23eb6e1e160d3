"""Rows on disk as soon as they are scored, so that an interrupted run can go on."""

import glob
import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path

from ... import __version__
from ...errors import KudioError
from ..corpus.pairing import Item
from ..settings import Row, Settings


class Journal:
    """Files `<path>.0`, `<path>.1`, ..., one for each rank, whose lines are a key and a row in JSON.

    A key stands for everything that the row depends on. So a row is never reused after its files or the settings have
    changed, and a journal can always be added to.
    """

    def __init__(self, path: str | os.PathLike[str], *, reuse: bool = True) -> None:
        self.path = Path(path)
        self.reuse = reuse
        self.reused = 0  # The rows that the last run took from it.

    def read(self) -> dict[str, Row]:
        """The rows that may be reused, by key."""
        rows = {}
        for file in self._files() if self.reuse else ():
            for line in file.read_bytes().splitlines():
                with suppress(ValueError, TypeError):  # A kill can tear the last line.
                    key, row = json.loads(line)
                    rows[key] = row
        return rows

    def append(self, rank: int, rows: dict[str, Row]) -> None:
        """Keep rows by their keys."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with open(f"{self.path}.{rank}", "a", encoding="ascii") as file:
                file.write("".join("\n" + json.dumps(entry) for entry in rows.items()))
        except OSError as error:
            raise KudioError(f"Cannot keep the scored rows in {self.path}.{rank}: {error.strerror}.") from error

    def remove(self) -> None:
        """Delete every rank's file."""
        for file in self._files():
            file.unlink(missing_ok=True)

    def _files(self) -> list[Path]:
        files = self.path.parent.glob(glob.escape(self.path.name) + ".*")
        return sorted(file for file in files if file.stem == self.path.name and file.suffix[1:].isdigit())


def row_keys(item: Item, settings: Settings) -> dict[str, str]:
    """The key of each system's row for an item."""
    shared = f"{__version__} {settings} {item.id!a} {_stamps(item.reference)!a}"
    return {
        system: hashlib.blake2b(f"{shared} {system!a} {_stamps(paths)!a}".encode(), digest_size=16).hexdigest()
        for system, paths in item.estimates.items()
    }


def _stamps(paths: tuple[str, ...]) -> list[tuple[str, int, int]]:
    stamps = []
    for path in paths:
        with suppress(OSError, ValueError):
            status = os.stat(path)
            stamps.append((os.path.abspath(path), status.st_size, status.st_mtime_ns))
    return stamps
