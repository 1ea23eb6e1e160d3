"""Pairs estimates with their references."""

from collections.abc import Mapping, Sequence

from ...errors import InputError
from . import references
from .estimates import EstimateFinder
from .listing import Files, kind_of
from .manifest import Manifest, read_manifest
from .names import Key, name_key, origin
from .recordings import Corpus
from .stems import hint_at_stems
from .systems import name_systems
from .texts import Texts, add_texts
from .tracks import pair_tracks


def pair(
    reference: Files | None,
    systems: Mapping[str, Files] | Files | None,
    *,
    baseline: Files | None = None,
    baseline_alias: str | None = None,
    match: str | None = None,
    strip: str | Sequence[str] = (),
    permute: bool = False,
    stems: bool = False,
    text: Texts | None = None,
    sample_rate: int | None = None,
    manifest_path: str | None = None,
) -> Corpus:
    """Pair files by name, without opening any audio. The arguments are those of `evaluate`, and two more.

    Args:
        baseline_alias: A name for the baseline, in place of the one that its path or its system gives it.
        manifest_path: A manifest for a run without references. If it has a column of references, that is not used.
    """
    if permute and stems:
        raise InputError("Stems are paired by their names, so permute does not go with them.")
    if reference is None and (permute or stems):
        raise InputError("Matching sources and scoring stems take a reference.")
    strip = [strip] if isinstance(strip, str) else list(strip)

    # A manifest is given in place of the references or, in a run without them, in place of the systems.
    if reference is not None:
        if kind_of(reference) == "manifest":
            manifest_path = origin(reference)
    elif manifest_path is None and origin(systems) and kind_of(str(systems)) == "manifest":
        manifest_path = str(systems)
        systems = None
    manifest = read_manifest(manifest_path, references=reference is not None) if manifest_path else None

    baseline_name, files_by_system = name_systems(systems, reference, manifest, baseline, baseline_alias)
    corpus = Corpus(
        recordings=[],
        baseline=baseline_name,
        reference=origin(reference),
        naming={"match": match, "strip": strip},
        systems={system: origin(files) for system, files in files_by_system.items()},
    )
    key = name_key(match, strip)
    if stems and reference is not None:
        pair_tracks(corpus, reference, files_by_system, key, sample_rate)
    else:
        _pair_files(corpus, reference, files_by_system, manifest, key, sample_rate, permute)
    add_texts(corpus, text, manifest, key)
    return corpus


def _pair_files(
    corpus: Corpus,
    reference: Files | None,
    systems: dict[str, Files],
    manifest: Manifest | None,
    key: Key,
    sample_rate: int | None,
    permute: bool,
) -> None:
    """Fill a corpus in which a recording is one file or, with `permute`, one file for each source."""
    if manifest:
        corpus.recordings = references.manifest_recordings(
            manifest, systems, has_reference=reference is not None, permute=permute
        )
    elif reference is None:
        corpus.recordings = references.recordings_without_reference(systems, key, sample_rate)
    elif permute:
        corpus.recordings = references.recordings_with_sources(reference, key, sample_rate)
    else:
        corpus.recordings = references.single_file_recordings(reference, sample_rate)

    if reference is not None:
        references.require_some_file(corpus.recordings, reference)
        if permute:
            source_count = len(corpus.recordings[0].reference)
            corpus.sources = tuple(f"s{number}" for number in range(1, source_count + 1))
        else:
            hint_at_stems([recording.id for recording in corpus.recordings])

    finder = EstimateFinder(corpus, reference, manifest, key, sample_rate)
    for system, files in systems.items():
        finder.add_system(system, files)
