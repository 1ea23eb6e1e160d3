"""`evaluate`: pair the files, check the settings, score, and make the report."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import nullcontext

import torch

from ... import kernels, scoring
from ...callbacks.pool import worker_count
from ...catalog import OUTPUTS
from ...catalog.selection import Metrics
from ...catalog.signatures import parameters_of
from ...convention import MAX_SAMPLE_RATE, as_sample_rate
from ...errors import FailedFilesWarning, InputError, warn
from ...measures import Measure, Output
from ...scoring.runnable import try_out
from .. import scored_with
from ..audio.batches import first_rate, is_small
from ..corpus.listing import Files, Held, PathLike
from ..corpus.pairing import pair
from ..corpus.recordings import Corpus
from ..corpus.stem_rules import Stems
from ..corpus.texts import Texts
from ..metric_options import with_option
from ..report.report import Report
from ..row_format import label_columns
from ..rows import Row
from ..settings import Settings, known_delays
from ..text import counted
from ..versions import package_versions
from . import museval
from .hints import delay_hints, hints_in_rows
from .journal import Journal
from .ranks import Ranks
from .score_files import score_files
from .stem_hints import stem_hints


def evaluate(
    reference: Files | Corpus | None,
    systems: Mapping[str, Files] | Files | None = None,
    *,
    baseline: Files | None = None,
    metrics: Metrics = None,
    sample_rate: int | None = None,
    resample_to: int | None = None,
    text: Texts | None = None,
    device: str | torch.device | None = None,
    align: bool = False,
    max_delay: float | None = None,
    min_correlation: float | None = None,
    delay: int | Mapping[str, int] | None = None,
    mono: bool = False,
    channel: int | None = None,
    permute: bool = False,
    per_source: bool = False,
    stems: bool = False,
    stem: Stems = (),
    match: str | None = None,
    strip: str | Sequence[str] = (),
    pattern: str | Sequence[str] = (),
    silence_db: float | None = None,
    pesq_mode: str = "auto",
    pesq_scale: str = "lqo",
    workers: int | None = None,
    museval_json: PathLike | None = None,
    resume: PathLike | Journal | None = None,
    progress: bool = False,
    distributed: bool = False,
) -> Report:
    """Score the audio files of one or more systems. A file that cannot be scored gets a row with its reason.

    Args:
        reference: The clean audio: a folder, a file, a Kaldi `.scp` list, a manifest, or a list or a dict by id of
            paths, arrays or tensors. None scores the systems without references. (`Corpus` is for the command, as
            is `Journal` under `resume`.)
        systems: Each system's estimates by its name, in any of those forms or as a column of the manifest. One system
            needs no dict. Files are paired by name. Lists of arrays, and lists with no name in common, are paired by
            position.
        baseline: The unprocessed files, or the name of the system that the others are compared with.
        metrics: Names, functions and `Measure`s, as for `score`.
        sample_rate: The rate in Hz of arrays and tensors, which are `(time,)` or `(channels, time)`. If there are
            only files, it means `resample_to`.
        resample_to: Convert all audio to this rate in Hz. By default each estimate gets its reference's rate.
        text: What is said, for `wer` and `cer`: a dict by id, a Kaldi `text` file or a folder of `.txt` files.
        device: Where to compute. The default is CUDA if there is a GPU.
        align: Remove each file's delay, and report it.
        max_delay: With `align`, the largest delay to look for, in seconds.
        min_correlation: With `align`, the correlation from which a delay is trusted. The default is 0.5. A file below
            it is still shifted if its delay agrees with those of its system's trusted files.
        delay: A known delay to remove, in samples at the rate of scoring, and positive if the estimates lag. One number
            holds for all systems and the baseline. A dict gives some of them their own.
        mono: Mix the channels, instead of scoring each and averaging.
        channel: Take this channel, counted from 0, of the files that have several.
        permute: The folders hold sources in `s1/`, `s2/`, ..., in any order. Arrays hold them on their first axis.
        per_source: With `permute`, give each source its own row.
        stems: The audio is music: a folder or a dict for each track, with a file or an array for each stem.
        stem: With `stems`, which estimates are scored against which references, such as "other=other+guitar+piano".
            Give a list or a dict for several.
        match: A regular expression for the part of the names that pairs them, such as `fileid_\\d+`.
        strip: Prefixes or suffixes of names to ignore when pairing.
        pattern: One or more patterns such as "{id}_{source}", which read fields from the paths inside each folder.
            `{id}` pairs the files, `{source}` names a stem or a speaker, and any other field becomes a label.
        silence_db: For `pes` and `eps`, the level in dB full scale below which a frame is silent.
        pesq_mode: The `mode` of `pesq`: "auto", "wb" or "nb".
        pesq_scale: The `scale` of `pesq`: "lqo" or "raw".
        workers: How many processes compute PESQ. The default is one for each core, divided among the ranks of a
            distributed run. With 0, the calling process does the work.
        museval_json: With `stems`, a folder in which to write the scores of each frame as museval does.
        resume: Where to keep rows as they are scored. A later call with the same path scores only what is new.
        progress: Show a bar if standard error is a terminal.
        distributed: Share the files between the ranks of the default process group. Every rank must call, and each
            gets the whole report.

    Returns:
        A `Report`, which prints as a table.

    Example:
        >>> import torch_kudio as tk
        >>> files = tk.samples.paths()[:3]
        >>> report = tk.evaluate(files, {"copy": files}, metrics="snr")
        >>> float(report.summary.loc["copy", "snr"]), len(report.per_file)
        (120.0, 3)
    """
    # The command passes a `Corpus`: it has paired the files itself, so that it can check them before torch loads.
    is_command = isinstance(reference, Corpus)
    if isinstance(reference, Corpus):
        corpus = reference
    else:
        corpus = pair(
            reference,
            systems,
            baseline=baseline,
            match=match,
            strip=strip,
            pattern=pattern,
            permute=permute,
            stems=stems,
            stem=stem,
            text=text,
            sample_rate=None if sample_rate is None else as_sample_rate(sample_rate),
        )

    measures = scoring.select(metrics, None, pesq_mode, pesq_scale, stems=stems, has_reference=corpus.has_reference)
    if silence_db is not None:
        if isinstance(silence_db, (int, float)) and silence_db > 0:
            raise InputError(f"The level of silence is in dB full scale, so it is negative: -{silence_db:g}.")
        measures = with_option(measures, "silence_db", silence_db)
    settings = Settings(
        measures,
        align=align,
        max_delay=max_delay,
        mono=mono,
        permute=permute,
        per_source=per_source,
        stems=stems,
        min_correlation=min_correlation,
        delays=known_delays(delay, corpus),
        resample_to=_rate_of_scoring(corpus, sample_rate, resample_to),
        channel=channel,
        summed_stems=corpus.summed_stems,
    )
    settings.check(corpus, text_given=text is not None, museval_json=museval_json is not None)
    run_settings = settings
    if museval_json is not None:  # The run then also computes museval's frames, which the report leaves out.
        museval.make_folder(museval_json)
        run_settings = dataclasses.replace(settings, measures=(*measures, museval.FRAMES))
    workers = worker_count(workers)
    ranks = Ranks(distributed)
    device = ranks.device(device)
    models = _try_out(run_settings, corpus)

    journal = resume if resume is None or isinstance(resume, Journal) else Journal(resume)
    # The command's process ends after one run, and a small corpus is scored before the kernels would have loaded.
    with kernels.paused(keep=kernels.WORTH_LOADING) if is_command and is_small(corpus) else nullcontext():
        rows = score_files(corpus, run_settings, models, device, workers, journal, ranks, progress=progress)
        hints = corpus.hints + hints_in_rows(rows) + delay_hints(corpus, settings, rows) + stem_hints(corpus, settings)
    if museval_json is not None:
        frames = museval.take_frames(rows)
        if ranks.rank == 0:
            museval.write(frames, museval_json, several_systems=len(corpus.systems) > 1)

    if sample_rate is not None and settings.resample_to is None:
        _warn_of_files_at_other_rates(rows, sample_rate)

    settings.record_in(rows)
    outputs = _outputs_of(measures, rows)
    _record_unscored(outputs, rows)
    metric_names = [output.name for output in outputs if output.summarised]
    groups = _add_labels(rows, corpus, metric_names)
    report = Report(
        rows,
        metrics=metric_names,
        groups=groups,
        baseline=corpus.baseline,
        unmatched=corpus.unmatched,
        hints=hints,
        settings={
            "reference": corpus.reference,
            "systems": corpus.systems,
            **corpus.naming,
            **settings.as_json(),
            "models": models,
            "device": str(device),
            "ranks": ranks.size,
            "pesq_mode": pesq_mode,
            "pesq_scale": pesq_scale,
        },
        versions=package_versions(),
    )
    if report.failed:
        failed = counted(report.failed, "file")
        warn(f"{failed} could not be scored; report.per_file gives the reasons.", FailedFilesWarning)
    return report


def _rate_of_scoring(corpus: Corpus, sample_rate: int | None, resample_to: int | None) -> int | None:
    """The rate to which all audio is converted, if any. Without arrays, `sample_rate` can mean nothing else."""
    if sample_rate is not None and not _has_arrays(corpus):
        if resample_to not in (None, sample_rate):
            raise InputError(f"sample_rate is {sample_rate} and resample_to is {resample_to}. For files, give one.")
        resample_to = sample_rate
    return None if resample_to is None else as_sample_rate(resample_to)


def _try_out(settings: Settings, corpus: Corpus) -> dict[str, str]:
    """Try the metrics before the run, and give their models by their names.

    A metric that converts all signals to a rate of its own is tried at the first file's, so that a missing resampler
    stops the run at once. The others are not: a file at a rate that they refuse must fail alone.
    """
    rate = settings.resample_to or first_rate(corpus)
    is_plausible = 8000 <= rate <= MAX_SAMPLE_RATE
    models: dict[str, str] = {}
    for measure in settings.measures:
        converts = measure.built_in and (measure.resample_to or "resample" in parameters_of(measure.function))
        models |= try_out([measure], rate if converts and is_plausible else None)
    return models


def _warn_of_files_at_other_rates(rows: Sequence[Row], sample_rate: int) -> None:
    """Beside arrays, `sample_rate` only states their rate. The caller may expect it to convert the files too."""
    for row in rows:
        if row.estimate_path and row.sample_rate not in (None, sample_rate):
            warn(
                f"sample_rate={sample_rate} is the rate of the arrays, and the files of {row.system} are scored at "
                f"{row.sample_rate} Hz. To score everything at one rate, give resample_to=."
            )
            return


def _has_arrays(corpus: Corpus) -> bool:
    for recording in corpus.recordings:
        for system in corpus.systems:
            if any(isinstance(path, Held) for path in recording.files(system)):
                return True
    return False


def _outputs_of(measures: Sequence[Measure], rows: Sequence[Row]) -> list[Output]:
    """The outputs of all measures, in order. Those of a user's function that returns a dict are found in the rows."""
    in_rows = {name: output for row in rows for name, output in row.outputs.items()}
    outputs = {}
    for measure in measures:
        with_keys = [
            output for output in in_rows.values() if not measure.built_in and scored_with.fills(measure, output)
        ]
        for output in with_keys or measure.outputs:
            outputs[output.name] = output
    return list(outputs.values())


def _record_unscored(outputs: Sequence[Output], rows: Sequence[Row]) -> None:
    """Describe in the first row each output that no row has a score of, or saved results would not say what it is."""
    scored = {name for row in rows for name in (*row.scores, *row.texts)}
    for output in outputs:
        if output.name not in scored and output != OUTPUTS.get(output.name):
            rows[0].outputs.setdefault(output.name, output)


def _add_labels(rows: Sequence[Row], corpus: Corpus, metric_names: Sequence[str]) -> list[str]:
    """Give each row its recording's labels. Returns their names in the rows."""
    columns = label_columns([recording.groups for recording in corpus.recordings], rows, metric_names)
    recordings = {recording.id: recording for recording in corpus.recordings}
    for row in rows:
        row.labels = {columns[name]: value for name, value in recordings[row.id].groups.items()}
    return list(columns.values())
