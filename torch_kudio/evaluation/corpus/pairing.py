"""Pairs estimates with their references."""

import re
from collections.abc import Mapping, Sequence

from ...errors import InputError
from . import references
from .estimates import EstimateFinder
from .labels import add_labels, read_names_in
from .lister import Lister
from .listing import SOURCE_FOLDER, Files, kind_of
from .manifest import Manifest, read_manifest
from .names import name_key, origin
from .patterns import Patterns
from .recordings import Corpus
from .stem_rules import StemRules, Stems
from .stems import hint_at_stems
from .systems import name_systems
from .texts import Texts, add_texts
from .tracks import pair_tracks

_NEMO_OUTPUT = "processed_audio_filepath"


def pair(
    reference: Files | None,
    systems: Mapping[str, Files] | Files | None,
    *,
    baseline: Files | None = None,
    baseline_alias: str | None = None,
    match: str | None = None,
    strip: str | Sequence[str] = (),
    pattern: str | Sequence[str] = (),
    permute: bool = False,
    stems: bool = False,
    stem: Stems = (),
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
    pattern = [pattern] if isinstance(pattern, str) else list(pattern)
    lister = Lister(name_key(match, strip), Patterns(pattern), sample_rate)
    stem_rules = StemRules(stem)
    if stem_rules.texts and not stems:
        raise InputError("--stem (stem=) is for the stems of music: give --stems (stems=True) too.")

    # A manifest is given in place of the references or, in a run without them, in place of the systems.
    if reference is not None:
        if kind_of(reference) == "manifest":
            manifest_path = origin(reference)
    elif manifest_path is None and origin(systems) and kind_of(str(systems)) == "manifest":
        manifest_path = str(systems)
        systems = None
    if manifest_path and stems:
        raise InputError(
            f"{manifest_path} is a manifest, and --stems reads none. Give it folders with a subfolder for each track, "
            "or use --pattern for another layout."
        )
    manifest = read_manifest(manifest_path, references=reference is not None) if manifest_path else None

    baseline_name, files_by_system = name_systems(
        systems, reference, manifest, baseline, baseline_alias, permute=permute
    )
    corpus = Corpus(
        recordings=[],
        baseline=baseline_name,
        reference=origin(reference),
        naming={"match": match, "strip": strip, "pattern": pattern, "stem": stem_rules.texts},
        systems={system: origin(files) for system, files in files_by_system.items()},
    )
    try:
        if stems and reference is not None:
            pair_tracks(corpus, reference, files_by_system, lister, stem_rules)
        else:
            _pair_files(corpus, reference, files_by_system, manifest, lister, permute)
    except InputError as error:  # A pattern that is mistyped is the likely cause.
        raise InputError(" ".join([str(error), *lister.patterns.about_unused()])) from error
    corpus.hints += lister.patterns.about_unused()
    add_labels(corpus, lister.patterns)
    add_texts(corpus, text, manifest, lister.key)
    return corpus


def _pair_files(
    corpus: Corpus,
    reference: Files | None,
    systems: dict[str, Files],
    manifest: Manifest | None,
    lister: Lister,
    permute: bool,
) -> None:
    """Fill a corpus in which a recording is one file or, with `permute`, one file for each source."""
    if manifest:
        corpus.recordings = references.manifest_recordings(
            manifest, systems, has_reference=reference is not None, permute=permute
        )
    elif reference is None:
        corpus.recordings = references.recordings_without_reference(systems, lister)
    elif permute:
        corpus.recordings = references.recordings_with_sources(reference, lister)
    else:
        corpus.recordings = references.single_file_recordings(reference, lister)

    if reference is not None:
        references.require_some_file(corpus.recordings, reference)
        if permute:
            source_count = max(len(recording.reference) for recording in corpus.recordings)
            corpus.sources = tuple(f"s{number}" for number in range(1, source_count + 1))
        else:
            hint_at_stems([recording.id for recording in corpus.recordings])
            _hint_at_sources(corpus)

    finder = EstimateFinder(corpus, reference, manifest, lister)
    for system, files in systems.items():
        finder.add_system(system, files)
    if manifest:
        _finish_manifest(corpus, manifest, systems, lister)


def _hint_at_sources(corpus: Corpus) -> None:
    """Advise `--permute` if the references lie in folders such as s1/ and s2/, or differ only in such an ending."""
    ids = [recording.id for recording in corpus.recordings]
    parts = {part for recording_id in ids for part in recording_id.split("/") if SOURCE_FOLDER.fullmatch(part)}
    sources = sorted(parts | _sources_in_endings(ids))
    if len(sources) > 1:
        corpus.hints.append(
            f"{sources[0]} and {sources[1]} look like separated sources, and each is scored against its namesake. "
            "If the model gives them in any order, --permute (permute=True) matches them first."
        )


def _sources_in_endings(ids: list[str]) -> set[str]:
    """The endings such as s1 and s2 of ids that are otherwise the same, as utt_s1 and utt_s2 are."""
    endings_by_start: dict[str, set[str]] = {}
    for recording_id in ids:
        start, _, ending = re.sub("[-.]", "_", recording_id).rpartition("_")
        if SOURCE_FOLDER.fullmatch(ending):
            endings_by_start.setdefault(start, set()).add(ending)
    return {ending for endings in endings_by_start.values() if len(endings) > 1 for ending in endings}


def _finish_manifest(corpus: Corpus, manifest: Manifest, systems: dict[str, Files], lister: Lister) -> None:
    """Read the fields in the names of its files, and mention a column of baselines or outputs that is not used."""
    scored = references.scored_columns(manifest, systems)
    if lister.patterns:
        of_references = [column for column in (manifest.reference_column, *manifest.source_columns) if column]
        read_names_in(manifest, of_references + scored, lister.patterns)
    column = manifest.baseline_column
    if column is not None and corpus.baseline is None and column not in scored:
        corpus.hints.append(f"The column {column} is not scored. To compare with it, give --baseline {column}.")
    if _NEMO_OUTPUT in manifest.headings and _NEMO_OUTPUT not in scored:
        corpus.hints.append(f"The column {_NEMO_OUTPUT} is not scored. To score it, give its name after the manifest.")
