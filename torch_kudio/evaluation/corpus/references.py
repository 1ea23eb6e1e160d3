"""Makes the recordings of a corpus, with their ids and their references. `estimates` then adds the systems' files."""

import math
import os
import re

from ...errors import InputError
from ..spreadsheet import means_no_value
from ..text import as_number, natural
from .lister import Lister
from .listing import Files, Held, kind_of
from .manifest import Manifest
from .names import index_by_key, origin
from .recordings import Paths, Recording, Segment


def single_file_recordings(reference: Files, lister: Lister) -> list[Recording]:
    """A recording for each reference file.

    A Python list may repeat a reference, to pair it with several estimates. The ids then end in their positions.
    """
    listing = lister.single_files(reference)
    ids = [file.name for file in listing]
    if kind_of(reference) != "list":
        index_by_key(listing, key=str)  # This refuses a name that repeats.
    elif len(set(ids)) < len(ids):
        ids = [f"{name}#{position}" for position, name in enumerate(ids, 1)]
    return [Recording(recording_id, (file.path,)) for recording_id, file in zip(ids, listing, strict=True)]


def recordings_with_sources(reference: Files, lister: Lister) -> list[Recording]:
    """A recording for each name that any source has.

    A mixture may have fewer sources than others do, but has at least two. A further file that it lacks is missing.
    """
    sources = [index_by_key(listing, lister.key) for listing in lister.sources(reference)]
    if not sources:
        where = origin(reference) or "the reference"
        raise InputError(
            f"To permute sources, {where} must hold folders s1, s2, ... For another layout, give a pattern such as "
            "--pattern '{id}_{source}'."
        )
    ids = {}
    for source in sources:
        for file_key, file in source.items():
            ids[file_key] = file.name
    recordings = []
    for file_key, recording_id in ids.items():
        paths = tuple(source[file_key].path if file_key in source else "" for source in sources)
        recordings.append(Recording(recording_id, without_empty_end(paths, least=2)))
    return recordings


def without_empty_end(paths: Paths, least: int) -> Paths:
    """The paths without the empty ones at their end, as long as so many are left."""
    while len(paths) > least and not paths[-1]:
        paths = paths[:-1]
    return paths


def recordings_without_reference(systems: dict[str, Files], lister: Lister) -> list[Recording]:
    """A recording for each name that any system has. If each system is a single file, those are one recording."""
    listings = [lister.single_files(files) for files in systems.values()]
    if all(kind_of(files) == "file" for files in systems.values()):
        first_file = listings[0][0]
        return [Recording(first_file.name, reference=())]
    ids = {}
    for listing in reversed(listings):  # Where systems spell a name differently, the first system's spelling wins.
        for file_key, file in index_by_key(listing, lister.key).items():
            ids[file_key] = file.name
    return [Recording(recording_id, reference=()) for recording_id in sorted(ids.values(), key=natural)]


def manifest_recordings(
    manifest: Manifest, systems: dict[str, Files], *, has_reference: bool, permute: bool
) -> list[Recording]:
    """A recording for each row of a manifest. The columns that hold neither ids nor files become its groups."""
    source_columns = manifest.source_columns if manifest.reference_column in manifest.source_columns else []
    reference_columns = _reference_columns(manifest, source_columns, permute) if has_reference else []
    file_columns = reference_columns[:1] + scored_columns(manifest, systems)
    used_columns = {
        manifest.id_column,
        manifest.baseline_column,
        *manifest.estimate_columns.values(),
        *source_columns,
        *file_columns,
    }
    segments, faults = _segments(manifest)
    ids = manifest.ids(file_columns, _id_endings(manifest, segments, faults))
    groups = manifest.labels([column for column in manifest.headings if column not in used_columns])
    paths_by_source = [manifest.paths(column) for column in reference_columns]
    recordings = []
    for row, recording_id in enumerate(ids):
        paths = tuple(source[row] for source in paths_by_source)
        paths = without_empty_end(paths, least=1)
        recordings.append(Recording(recording_id, paths, groups=groups[row], segment=segments[row], fault=faults[row]))
    return recordings


def _segment_columns(manifest: Manifest) -> list[str]:
    """Which of the columns `offset` and `duration` select segments. One that does not is only a label.

    Any digit makes `offset` count, so that an offset such as "0:30" fails its row and is not ignored. Without offsets,
    `duration` needs a plain number, since labels such as "0-5 s" are common.
    """

    def has_a_digit(column: str) -> bool:
        return any(re.search(r"\d", row.get(column, "")) for row in manifest.rows.values())

    if has_a_digit("offset"):
        return ["offset", "duration"] if has_a_digit("duration") else ["offset"]
    has_a_duration = any(as_number(row.get("duration", "")) is not None for row in manifest.rows.values())
    return ["duration"] if has_a_duration else []


def _segments(manifest: Manifest) -> tuple[list[Segment | None], list[str | None]]:
    """The segment that each row selects, if any, and the fault of each row whose segment cannot be read."""
    columns = _segment_columns(manifest)
    segments: list[Segment | None] = []
    faults: list[str | None] = []
    for line, row in manifest.rows.items():
        seconds = {}
        fault = None
        for column in columns:
            number = as_number(row[column])
            if number is not None and 0 <= number < math.inf:
                seconds[column] = number
            elif row[column] and not means_no_value(row[column]):
                fault = f"bad segment: line {line} has the {column} {row[column]!r}, which is not a number of seconds"
        # NeMo writes a duration of 0 for "up to the end".
        segments.append(Segment(seconds.get("offset"), seconds.get("duration") or None) if seconds else None)
        faults.append(fault)
    return segments, faults


def _id_endings(manifest: Manifest, segments: list[Segment | None], faults: list[str | None]) -> list[list[str]]:
    """What sets the segments of one file apart: their offsets, as in `talk@12.5`, or else their durations too."""
    offsets = []
    with_durations = []
    for row, segment, fault in zip(manifest.rows.values(), segments, faults, strict=True):
        if fault:
            offset = f"@{row.get('offset', '')}"
        else:
            offset = f"@{segment.offset:.10g}" if segment and segment.offset else ""
        offsets.append(offset)
        if segment and segment.offset is not None and segment.duration:
            with_durations.append(f"@{segment.offset:.10g}+{segment.duration:.10g}")
        else:
            with_durations.append(offset)
    return [offsets, with_durations]


def require_some_file(recordings: list[Recording], reference: Files) -> None:
    """Refuse references of which not one exists. A few that are missing only fail their own rows, later."""
    where = origin(reference) or "the list of references"
    if not recordings:
        raise InputError(f"There are no audio files in {where}.")
    for recording in recordings:
        if any(isinstance(path, Held) or os.path.exists(path) for path in recording.reference):
            return
    start = "its folder" if kind_of(reference) == "manifest" else "the working directory"
    raise InputError(
        f"None of the files in {where} exists; the first is {recordings[0].reference[0]!r}. "
        f"Relative paths start from {start}."
    )


def _reference_columns(manifest: Manifest, source_columns: list[str], permute: bool) -> list[str]:
    """The column of each source's references. Several sources need `permute`, and `permute` needs sources."""
    if permute:
        if not source_columns:
            raise InputError(f"To permute sources, {manifest.path} must have columns source_1_path, source_2_path, ...")
        return source_columns
    if len(source_columns) > 1:
        raise InputError(f"{manifest.path} has sources, so give --permute.")
    assert manifest.reference_column is not None  # `read_manifest` found the header by this column.
    return [manifest.reference_column]


def scored_columns(manifest: Manifest, systems: dict[str, Files]) -> list[str]:
    """The columns that were given as systems, sorted so that the ids do not depend on the systems' order."""
    columns = [manifest.column_for(files) for files in systems.values()]
    for files in systems.values():
        columns += manifest.numbered_columns(files)
    return sorted(column for column in columns if column is not None)
