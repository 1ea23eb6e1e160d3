"""Keeping rows on disk as soon as they are scored, so that an interrupted run can go on."""

import glob
import hashlib
import json
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...errors import KudioError, warn
from ...measures import Output
from ..corpus.listing import Held
from ..corpus.recordings import Recording
from ..report.atomic import replacing
from ..rows import Row

_HALF_KEY = 24  # Hexadecimal digits.


class Journal:
    """The files `<path>.0`, `<path>.1`, ..., one for each rank. Each line holds a key and a row in JSON.

    A key's first half says which row of which run it is. Its second half stands for the state of the audio files and
    of the code. So a row is never reused after anything that it depends on has changed, and a journal can always be
    added to. Without `reuse`, rows are kept for a later run, and none are read. The run is then not worth
    stopping for a journal that cannot be written, so that only gives a warning.
    """

    def __init__(self, path: str | os.PathLike[str], *, reuse: bool = True) -> None:
        self.path = Path(path)
        self.reuse = reuse
        self._has_given_up = False
        # `score_files` sets these two, for the command to report and to clean up.
        self.reused = 0  # How many rows the last run took from it.
        self.keys: Collection[str] = ()  # The keys of all rows of the last run.

    def read(self) -> dict[str, Row]:
        """The rows that may be reused, by key."""
        if not self.reuse:
            return {}
        rows = {}
        for file in self._files():
            for key, fields in _entries(file):
                with suppress(TypeError, KeyError):  # Another release wrote it, whose rows are never reused.
                    outputs = {name: Output.from_json(output) for name, output in fields["outputs"].items()}
                    rows[key] = Row(**{**fields, "outputs": outputs})
        return rows

    def check_writable(self, rank: int) -> None:
        """Fail now if rows could not be kept later."""
        self.append(rank, {})

    def append(self, rank: int, rows: dict[str, Row]) -> None:
        """Keep rows under their keys."""
        if self._has_given_up:
            return
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with open(f"{self.path}.{rank}", "a", encoding="ascii") as file:
                file.write(_as_lines(rows.items()))
        except OSError as error:
            trouble = f"Cannot keep the scored rows in {self.path}.{rank}: {error.strerror}."
            if self.reuse and not rows:  # Nothing has been scored yet, and the user counts on resuming.
                raise KudioError(trouble) from error
            warn(f"{trouble} If this run is interrupted, it cannot be resumed from here on.")
            self._has_given_up = True

    def forget_last_run(self) -> None:
        """Delete the last run's rows. Those of an interrupted run with other files or settings stay."""
        of_last_run = {key[:_HALF_KEY] for key in self.keys}
        for file in self._files():
            others = [(key, fields) for key, fields in _entries(file) if key[:_HALF_KEY] not in of_last_run]
            try:
                if others:
                    with replacing(file) as stream:
                        stream.write(_as_lines(others).encode())
                else:
                    file.unlink(missing_ok=True)
            except (OSError, KudioError) as error:  # It may be another user's.
                warn(f"{file} holds the rows of an earlier run, and cannot be cleared: {error}")

    def _files(self) -> list[Path]:
        files = self.path.parent.glob(glob.escape(self.path.name) + ".*")
        return sorted(file for file in files if file.stem == self.path.name and file.suffix[1:].isdigit())


def row_key(recording: Recording, system: str, source: str | None, run: str, code: str) -> str:
    """The key of a row. `run` stands for the run's settings, and `code` for its release, models and measures."""
    paths = recording.files(system)
    absolute_paths = [os.path.abspath(path) if path else path for path in paths]
    which_row = (run, system, recording.id, source, absolute_paths, recording.segment)
    state = (code, recording.text, recording.fault, [_stamp(path) for path in paths])
    return _digest(which_row) + _digest(state)


def _digest(content: object) -> str:
    return hashlib.blake2b(ascii(content).encode(), digest_size=_HALF_KEY // 2).hexdigest()


def _as_lines(entries: Iterable[tuple[str, object]]) -> str:
    """Each line starts with its line break, so that it stays whole after one that a kill has torn."""
    return "".join("\n" + json.dumps(entry, default=vars) for entry in entries)


def _entries(file: Path) -> Iterator[tuple[str, Any]]:
    """The key of each whole line, and the fields of its row."""
    try:
        lines = file.read_bytes().splitlines()
    except OSError as error:
        warn(f"Cannot read the scored rows in {file}: {error.strerror}.")
        return
    for line in lines:
        with suppress(ValueError, TypeError):
            key, fields = json.loads(line)
            yield key, fields


def _stamp(path: str) -> object:
    """Something that changes when the audio does. None for a file that is not there."""
    if isinstance(path, Held):
        signal = path.signal.detach().cpu().double().numpy() if hasattr(path.signal, "detach") else path.signal
        return path.rate, signal.shape, str(path.signal.dtype), hashlib.blake2b(signal.tobytes()).hexdigest()
    with suppress(OSError, ValueError):
        status = os.stat(path)
        # A copy can be given a file's size and time of modification, but not its time of change.
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None
