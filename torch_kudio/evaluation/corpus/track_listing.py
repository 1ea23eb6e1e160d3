"""Lists music as tracks: a folder for each track and a file for each stem, or whatever a pattern reads."""

import os
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from ...errors import InputError, warn
from .lister import Lister
from .listing import Files, NamedFile, sum_of
from .names import index_by_key, origin
from .stems import ACCOMPANIMENT, MIXTURE, look_like_stems, usual_name


class TrackFiles(NamedTuple):
    """The files that the reference, or one system, has for a track."""

    name: str
    paths: dict[str, str]  # By stem.


Tracks: TypeAlias = dict[str, TrackFiles]  # By the key of each track's name.


def list_tracks(files: Files, lister: Lister) -> Tracks:
    """Group files into tracks. A folder that holds stems itself is one track."""
    names: dict[str, str] = {}
    files_by_stem: dict[str, dict[str, list[NamedFile]]] = {}  # By track first.
    for file in lister.with_fields(files):
        _refuse_stem_file(file)
        if file.source is None:
            track_name, _, stem_name = file.name.rpartition("/")
        else:
            track_name, stem_name = file.name, file.source
        track_name = track_name or os.path.basename(os.path.abspath(origin(files) or "track"))
        track_key = lister.key(track_name)
        if names.setdefault(track_key, track_name) != track_name:
            raise InputError(f"{names[track_key]} and {file.path} go by one name. Remove or rename one.")
        stem_name = lister.key(stem_name)
        stems = files_by_stem.setdefault(track_key, {})
        stems.setdefault(usual_name(stem_name), []).append(NamedFile(stem_name, file.path))

    tracks = {}
    for track_key, stems in files_by_stem.items():
        paths = {stem: _path_of(stem, stem_files) for stem, stem_files in stems.items()}
        tracks[track_key] = TrackFiles(names[track_key], paths)
    _refuse_folders_of_stems(tracks, files)
    return tracks


def list_mixtures(files: Files, lister: Lister) -> Tracks:
    """Take each file as the mixture of the track that it is named after."""
    mixtures = index_by_key(lister.as_named(files), lister.key)
    return {track_key: TrackFiles(file.name, {MIXTURE: file.path}) for track_key, file in mixtures.items()}


def stems_in(tracks: Iterable[TrackFiles]) -> set[str]:
    """The stems that any of these tracks has."""
    stems: set[str] = set()
    for track in tracks:
        stems.update(track.paths)
    return stems


def _path_of(stem: str, files: list[NamedFile]) -> str:
    """One stem of one track, from the files that go by its name."""
    if len(files) == 1:
        return files[0].path
    folders = {os.path.dirname(file.path) for file in files}
    file_names = {os.path.splitext(file.path)[0] for file in files}
    has_its_own_folder = len(folders) == 1 and usual_name(os.path.basename(folders.pop())) == stem
    if has_its_own_folder and len(file_names) == len(files):  # As in MoisesDB, with a file for each instrument.
        return sum_of(file.path for file in files)
    if stem in (ACCOMPANIMENT, MIXTURE):  # These may be there under several of their names.
        chosen = next((file for file in files if file.name == stem), files[0])
        if stem == ACCOMPANIMENT:  # MUSDB's two mixtures are no cause for a warning.
            names = " and ".join(file.name for file in files)
            warn(f"{names} both name the accompaniment. Where a track has both, only {chosen.name} is used.")
        return chosen.path
    raise InputError(f"{files[0].path} and {files[1].path} go by one name. Remove or rename one.")


def _refuse_stem_file(file: NamedFile) -> None:
    if file.path.lower().endswith((".stem.mp4", ".stem.m4a")):
        raise InputError(
            f"{file.path} holds all stems of a track, as the compressed MUSDB18 does. Write them to a file each with "
            "musdbconvert, which comes with the musdb package, or use MUSDB18-HQ."
        )


def _refuse_folders_of_stems(tracks: Tracks, files: Files) -> None:
    """In MoisesDB's layout, each stem's folder would be taken for a track."""
    folder_names = [track.name for track in tracks.values()]
    if look_like_stems(folder_names) and not look_like_stems(stems_in(tracks.values())):
        raise InputError(
            f"{origin(files) or 'A system'} has a folder for each stem. Give --pattern '{{id}}/{{source}}/*' if those "
            "lie in a folder for each track, as in MoisesDB, or --pattern '{source}/{id}' if they hold the tracks."
        )
