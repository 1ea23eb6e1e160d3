"""Rows on disk as soon as they are scored, so that an interrupted run can go on."""

import glob
import hashlib
import json
import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from ...errors import KudioError
from ..corpus.items import Item
from ..corpus.listing import Held
from ..report.atomic import replacing
from ..rows import Row

_HALF = 24  # Of a key, in hexadecimal digits.


class Journal:
    """Files `<path>.0`, `<path>.1`, ..., one for each rank, whose lines are a key and a row in JSON.

    A key's first half says which row of which run it is, and its second stands for the state of the files and the
    code. So a row is never reused after anything that it depends on has changed, and a journal can always be added to.
    """

    def __init__(self, path: str | os.PathLike[str], *, reuse: bool = True) -> None:
        self.path = Path(path)
        self.reuse = reuse
        self.reused = 0  # The rows that the last run took from it.
        self.keys: Collection[str] = ()  # Those of all rows of the last run.

    def read(self) -> dict[str, Row]:
        """The rows that may be reused, by key."""
        return dict(entry for file in self._files() if self.reuse for entry in _entries(file))

    def append(self, rank: int, rows: dict[str, Row]) -> None:
        """Keep rows by their keys."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with open(f"{self.path}.{rank}", "a", encoding="ascii") as file:
                file.write("".join("\n" + json.dumps(entry) for entry in rows.items()))
        except OSError as error:
            raise KudioError(f"Cannot keep the scored rows in {self.path}.{rank}: {error.strerror}.") from error

    def remove(self) -> None:
        """Delete the last run's rows. Those of an interrupted run with other files or settings stay."""
        own = {key[:_HALF] for key in self.keys}
        for file in self._files():
            if others := [entry for entry in _entries(file) if entry[0][:_HALF] not in own]:
                with replacing(file) as stream:
                    stream.write("".join("\n" + json.dumps(entry) for entry in others).encode())
            else:
                file.unlink(missing_ok=True)

    def _files(self) -> list[Path]:
        files = self.path.parent.glob(glob.escape(self.path.name) + ".*")
        return sorted(file for file in files if file.stem == self.path.name and file.suffix[1:].isdigit())


def row_key(item: Item, system: str, source: str | None, settings: str, code: str) -> str:
    """The key of a row, given the run's settings and the fingerprints of its measures."""
    paths = (*item.reference, *item.estimates[system])
    places = [path and os.path.abspath(path) for path in paths]
    halves = ((settings, system, item.id, source, places), (code, item.text, [_stamp(path) for path in paths]))
    return "".join(hashlib.blake2b(ascii(half).encode(), digest_size=_HALF // 2).hexdigest() for half in halves)


def _entries(file: Path) -> Iterator[tuple[str, Row]]:
    for line in file.read_bytes().splitlines():
        with suppress(ValueError, TypeError):  # A kill can tear the last line.
            key, row = json.loads(line)
            yield key, row


def _stamp(path: str) -> object:
    """A copy can be given a file's size and time of modification, but not its time of change."""
    if isinstance(path, Held):
        signal = path.signal.detach().cpu().double().numpy() if hasattr(path.signal, "detach") else path.signal
        return path.rate, signal.shape, str(path.signal.dtype), hashlib.blake2b(signal.tobytes()).hexdigest()
    with suppress(OSError, ValueError):
        status = os.stat(path)
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None
