"""The frames of BSS-eval v4 in the files that museval writes, and its tools read."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from ... import __version__
from ...catalog import MUSEVAL_FRAMES
from ...errors import InputError
from ..corpus.listing import PathLike
from ..rows import SOURCE, SUMMARY, Row
from .atomic import check_writable, replacing


def prepare(folder: PathLike) -> None:
    """Make the folder, or fail before the work."""
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {os.fspath(folder)}: {error.strerror}.") from error
    check_writable(Path(folder, "test.json"))


def take_frames(rows: Sequence[Row]) -> dict[tuple[str, str], dict[str, str]]:
    """Move the frames out of the rows: by system and track, then by stem."""
    tracks: dict[tuple[str, str], dict[str, str]] = {}
    for row in rows:
        row.pop(MUSEVAL_FRAMES.name + SUMMARY, None)
        if frames := row.pop(MUSEVAL_FRAMES.name, None):
            tracks.setdefault((row["system"], row["id"]), {})[row[SOURCE]] = frames
    return tracks


def write(tracks: dict[tuple[str, str], dict[str, str]], folder: PathLike, several: bool) -> None:
    """`test/<track>.json`, in a folder for each system if there are `several`."""
    for (system, track), stems in tracks.items():
        subset, _, name = track.partition("/") if track.startswith(("train/", "test/")) else ("test", "", track)
        prepare(place := Path(folder, _as_name(system) if several else "", subset))
        targets = [
            {"name": stem, "frames": [*map(_frame, *zip(*enumerate(json.loads(text)), strict=True))]}
            for stem, text in stems.items()
        ]
        with replacing(place / f"{_as_name(name)}.json") as file:
            file.write(
                json.dumps(
                    {"targets": targets, "museval_version": f"0.4.1 (torch_kudio {__version__})"}, indent=2
                ).encode()
            )


def _frame(second: int, ratios: list[float]) -> dict[str, object]:
    return {
        "time": float(second),
        "duration": 1.0,
        "metrics": dict(zip(("SDR", "ISR", "SIR", "SAR"), ratios, strict=True)),
    }


def _as_name(text: str) -> str:
    """A name that stays in its folder, and differs from all others."""
    return "".join(f"%{ord(char):02X}" if char in "%/\\" or not text.strip(".") else char for char in text)
