"""`museval_json`: BSS-eval v4's scores of each frame, in the files that museval writes and its tools read.

The frames are computed as one more metric, whose output is a text. So they travel in each stem's row, through the
journal and between ranks, until `take_frames` moves them out.
"""

import json
import os
from collections.abc import Sequence
from pathlib import Path

import torch

from ... import __version__
from ...convention import Lengths, Signal
from ...errors import InputError
from ...formulas import Fields, metric
from ...functional import music
from ...measures import MAIN, Measure, Output
from ..corpus.listing import PathLike
from ..report.atomic import check_writable, replacing
from ..rows import Row

FRAMES = Measure("museval", f"{__name__}:frames_as_text", (Output("museval", label="", summary="text"),), axes=2)


@metric
def frames_as_text(estimate: Signal, reference: Signal, sample_rate: int, *, lengths: Lengths = None) -> Fields:
    """For each stem, a JSON list with `[SDR, ISR, SIR, SAR]` of each frame, under museval's default settings."""
    frames = music.framed(estimate, reference, sample_rate, lengths, 1.0, 1.0)
    ratios_of_stems = torch.stack(list(music.ratios(frames, 512)), -1).flatten(0, 1).cpu()
    frame_counts = frames.energies.exists.sum(-1).flatten().tolist()
    texts = []
    for ratios, count in zip(ratios_of_stems, frame_counts, strict=True):
        texts.append(json.dumps(ratios[:count].round(decimals=5).tolist()))
    return {MAIN: texts, "dropped": frames.dropped()}  # Texts need scores beside them, which say what was skipped.


def make_folder(folder: PathLike) -> None:
    """Make a folder for the files, and fail now if they could not be written there."""
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {os.fspath(folder)}: {error.strerror}.") from error
    check_writable(Path(folder, "test.json"))


def take_frames(rows: Sequence[Row]) -> dict[tuple[str, str], dict[str, str]]:
    """Move the frames out of the rows. Gives them by system and track, and then by stem."""
    tracks: dict[tuple[str, str], dict[str, str]] = {}
    for row in rows:
        row.outputs.pop(FRAMES.name, None)
        frames = row.texts.pop(FRAMES.name, None)
        if frames:
            tracks.setdefault((row.system, row.id), {})[str(row.source)] = frames
    return tracks


def write(tracks: dict[tuple[str, str], dict[str, str]], folder: PathLike, *, several_systems: bool) -> None:
    """Write `test/<track>.json` for each track, in a folder for each system if there are several."""
    for (system, track), frames_by_stem in tracks.items():
        subset, name = "test", track
        if track.startswith(("train/", "test/")):
            subset, _, name = track.partition("/")
        system_folder = Path(folder, _as_file_name(system)) if several_systems else Path(folder)
        make_folder(system_folder / subset)

        targets = []
        for stem, text in frames_by_stem.items():
            frames = [_frame(second, ratios) for second, ratios in enumerate(json.loads(text))]
            targets.append({"name": stem, "frames": frames})
        document = {"targets": targets, "museval_version": f"0.4.1 (torch_kudio {__version__})"}
        with replacing(system_folder / subset / f"{_as_file_name(name)}.json") as file:
            file.write(json.dumps(document, indent=2).encode())


def _frame(second: int, ratios: list[float]) -> dict[str, object]:
    metrics = dict(zip(("SDR", "ISR", "SIR", "SAR"), ratios, strict=True))
    return {"time": float(second), "duration": 1.0, "metrics": metrics}


def _as_file_name(text: str) -> str:
    """Escape slashes, and names such as "..", so that a name stays in its folder and differs from all others."""
    only_dots = not text.strip(".")
    return "".join(f"%{ord(char):02X}" if only_dots or char in "%/\\" else char for char in text)
