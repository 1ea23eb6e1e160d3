"""Names the systems of a run, and finds the baseline among them or adds it."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from ...errors import InputError
from .listing import Files, is_array
from .manifest import Manifest
from .names import origin, system_names


class NamedSystems(NamedTuple):
    """The systems of a run."""

    baseline: str | None  # The baseline's name, if there is one.
    files: dict[str, Files]  # Each system's files, or the name of its column in a manifest. The baseline is first.


def name_systems(
    systems: Mapping[str, Files] | Files | None,
    reference: Files | None,
    manifest: Manifest | None,
    baseline: Files | None,
    baseline_alias: str | None,
    *,
    permute: bool,
) -> NamedSystems:
    """Name the systems that were given to `pair`.

    If none were given, the manifest supplies them and the default baseline. A manifest with sources supplies the
    default baseline, its mixture, in either case.
    """
    files_by_system = _by_name(systems, reference)
    if manifest:
        if baseline is None and (not files_by_system or manifest.source_columns):
            baseline = manifest.baseline_column
        if not files_by_system:
            files_by_system = dict(manifest.estimates_of_sources if permute else manifest.estimate_columns)

    if baseline is not None:
        return _with_baseline(files_by_system, baseline, baseline_alias)
    if files_by_system:
        return NamedSystems(None, files_by_system)
    if manifest:
        raise InputError(
            f"{manifest.path} has no column named estimate or estimate_<system>. Rename one, or give the columns "
            f"to score after the manifest; it has {', '.join(manifest.headings.values())}."
        )
    raise InputError("There is nothing to score: give the estimates after the references.")


def _by_name(systems: Mapping[str, Files] | Files | None, reference: Files | None) -> dict[str, Files]:
    """Each system's files by its name. A single system that has no name is named after its path, or "estimate"."""
    if systems is None:
        return {}
    if isinstance(systems, (Mapping, list, tuple)) and not systems:
        return {}
    path = origin(systems)
    if path:
        return {system_names([path])[0]: systems}
    if not isinstance(systems, Mapping) or _is_one_system(systems, reference):
        return {"estimate": systems}
    if not all(isinstance(name, str) for name in systems):
        raise InputError('The systems must be a dict from names to files, such as {"mine": "enhanced/"}.')
    return dict(systems)


def _is_one_system(mapping: Mapping[str, Any], reference: Files | None) -> bool:
    """Whether a dict holds one system's clips by id, not several systems by name."""
    if all(is_array(value) and value.ndim == 1 for value in mapping.values()):
        return True
    return isinstance(reference, Mapping) and not reference.keys().isdisjoint(mapping)


def _with_baseline(systems: dict[str, Files], baseline: Files, label: str | None) -> NamedSystems:
    """Put the baseline first, whether it is one of the systems or a new one. A `label` renames it."""
    name = _system_meant_by(baseline, systems)
    if name is None:
        name = _new_baseline_name(baseline, systems)
    else:
        baseline = systems[name]
    others = {system: files for system, files in systems.items() if system != name}
    if label:
        if label in others:
            raise InputError(f"Two systems are named {label!r}. Give the baseline another name.")
        name = label
    return NamedSystems(name, {name: baseline, **others})


def _system_meant_by(baseline: Files, systems: dict[str, Files]) -> str | None:
    """The system whose name or path was given as the baseline, if there is one."""
    name_or_path = origin(baseline)
    if name_or_path in systems:
        return name_or_path
    if name_or_path:
        for system, path in _absolute_paths(systems).items():
            if path == os.path.abspath(name_or_path):
                return system
    return None


def _new_baseline_name(baseline: Files, systems: dict[str, Files]) -> str:
    """A name that no system has, for a baseline that is not among them."""
    path = origin(baseline)
    if path:
        names = system_names([path, *_absolute_paths(systems).values()])
        name = names[0].removesuffix("_path")  # LibriMix's column `mixture_path` gives the name "mixture".
    else:
        name = "baseline"
    while name in systems:
        name += " (baseline)"
    return name


def _absolute_paths(systems: dict[str, Files]) -> dict[str, str]:
    """The absolute path of each system that was given by a path."""
    paths = {}
    for system, files in systems.items():
        path = origin(files)
        if path:
            paths[system] = os.path.abspath(path)
    return paths
