"""`score`: several metrics of one batch.

`score` is `submit`, which takes the first two steps, followed by the `result` of that, which takes the others:

1. `select` turns names and functions into `Measure`s.
2. `start` has `prepare` check the estimate, and then any mixture, against the reference, which gives `Signals`. It
   makes a `Job` for each of those at each sample rate, and runs them. PESQ goes on in worker processes meanwhile.
3. `collect` waits for the jobs, and gives a `Column` for each output.
4. `with_improvements` subtracts the mixture's scores from the estimate's.

Accumulators and the callback call `start` and `collect` for each batch too. The command's batches have one sample rate
and no mixture, so it calls `prepare` and runs one `Job` itself.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from torch import Tensor

from ..callbacks.context import PesqMemory
from ..catalog.selection import Metrics
from ..convention import PairLengths, SampleRates, rates_of
from ..errors import InputError
from ..measures import Measure
from .columns import Column, in_order_of_clips, warn_of_perfect_mixtures, with_improvements
from .job import Job, run_jobs
from .preparation import Clips, Text, prepare, warn_of_delays_left_in
from .runnable import select
from .signals import Signals


def score(
    estimate: Clips,
    reference: Clips | None,
    sample_rate: SampleRates,
    metrics: Metrics = None,
    *,
    lengths: PairLengths = None,
    mixture: Clips | None = None,
    text: Text = None,
    align: bool = False,
    permute: bool = False,
    source_axis: int | None = None,
    stems: bool = False,
    pesq_mode: str = "auto",
    pesq_scale: str = "lqo",
    workers: int | None = None,
) -> dict[str, Tensor]:
    """Compute several metrics of one batch. Each gives what its own function gives, and shared work is done once.

    Args:
        estimate: The signal to score, as `(..., time)` or as a list of clips of any lengths.
        reference: The clean signal, in either of those forms. None if no metric needs one.
        sample_rate: In Hz: one rate, or one for each entry of the first axis.
        metrics: Names (or one string of them with commas), functions and `Measure`s. `torch-kudio metrics` lists the
            names, which may hold options, as in "mcd(rescale=False)". The default is
            `snr si_sdr segsnr sdi pesq stoi estoi sdr`, with PESQ only if it is installed.
        lengths: For a padded batch, each item's length in samples. If the two signals' lengths differ, give
            `(estimate_lengths, reference_lengths)`. PESQ then takes both whole, and the other metrics cut the longer.
        mixture: The unprocessed input, with the reference's lengths. It adds `<name>_i` for each metric: the
            estimate's score minus the mixture's. It is NaN where a ratio of the mixture is 80 dB or more.
        text: What is said in each clip, for `wer` and `cer`.
        align: Remove each source's delay first, and the mixture's own. A signal that is unrelated to its reference is
            not shifted, with a warning. If only one of an estimate and its mixture is shifted, their improvements are
            NaN. If an estimate lacks a part of its reference, that still lowers PESQ.
        permute: Put the estimated sources in the order of the references first. They are matched by SI-SDR.
        source_axis: The axis of the sources: -2, the default, for `(..., sources, time)`, and -3 for
            `(..., sources, channels, time)`.
        stems: The signals are music as `(..., stems, channels, time)`, which `csdr`, `usdr` and `isr` imply. `sir` and
            `sar` are then those of BSS-eval v4, and `pes` and `eps` pool the channels.
        pesq_mode: The `mode` of `pesq`: "auto", "wb" or "nb".
        pesq_scale: The `scale` of `pesq`: "lqo" or "raw".
        workers: How many processes compute PESQ. The default is one for each core, divided among the ranks of a
            distributed run. With 0, the calling process does the work.

    Returns:
        A dict from each column's name to its scores as `(...)`. An item that cannot be scored has NaN. Some metrics add
        counts, such as `csdr_dropped`, `wer_errors` and `wer_words`. The WER of a corpus is the sum of its errors over
        the sum of its words, and not the mean of `wer`.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=2, snr_db=10)
        >>> scores = tk.score((noisy + clean) / 2, clean, 16000, "snr", mixture=noisy)
        >>> {name: round(value.mean().item(), 1) for name, value in scores.items()}
        {'snr': 16.0, 'snr_i': 6.0}
    """
    pending = submit(
        estimate,
        reference,
        sample_rate,
        metrics,
        lengths=lengths,
        mixture=mixture,
        text=text,
        align=align,
        permute=permute,
        source_axis=source_axis,
        stems=stems,
        pesq_mode=pesq_mode,
        pesq_scale=pesq_scale,
        workers=workers,
    )
    return pending.result()


def submit(
    estimate: Clips,
    reference: Clips | None,
    sample_rate: SampleRates,
    metrics: Metrics = None,
    *,
    lengths: PairLengths = None,
    mixture: Clips | None = None,
    text: Text = None,
    align: bool = False,
    permute: bool = False,
    source_axis: int | None = None,
    stems: bool = False,
    pesq_mode: str = "auto",
    pesq_scale: str = "lqo",
    workers: int | None = None,
) -> PendingScores:
    """Start `score`, and return without waiting for PESQ or for a function from `callbacks.wrap`.

    Those go on in worker processes while the caller takes its next step, and the caller may reuse its tensors at once.
    The other metrics are computed in this call. Bad arguments raise here too.

    Args:
        estimate: The signal to score, as `(..., time)` or as a list of clips of any lengths.
        reference: The clean signal, in either of those forms. None if no metric needs one.
        sample_rate: In Hz: one rate, or one for each entry of the first axis.
        metrics: As for `score`, like all the arguments below.
        lengths: For a padded batch, each item's length in samples.
        mixture: The unprocessed input, which adds `<name>_i` for each metric.
        text: What is said in each clip, for `wer` and `cer`.
        align: Remove each source's delay first.
        permute: Put the estimated sources in the order of the references first.
        source_axis: The axis of the sources: -2, the default, or -3 for `(..., sources, channels, time)`.
        stems: The signals are music as `(..., stems, channels, time)`.
        pesq_mode: The `mode` of `pesq`.
        pesq_scale: The `scale` of `pesq`.
        workers: How many processes compute PESQ. With 0, this call does that work too.

    Returns:
        A `PendingScores`, whose `result()` is what `score` returns.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=2, snr_db=10)
        >>> pending = tk.submit(noisy, clean, 16000, "snr")
        >>> pending.result()["snr"].round()
        tensor([10., 10.])
    """
    measures = select(metrics, sample_rate, pesq_mode, pesq_scale, stems=stems, has_reference=reference is not None)
    jobs = start(
        estimate,
        reference,
        sample_rate,
        measures,
        lengths=lengths,
        mixture=mixture,
        text=text,
        align=align,
        permute=permute,
        source_axis=source_axis,
        stems=stems,
        workers=workers,
    )
    return PendingScores(jobs)


class PendingScores:
    """What `submit` returns: the scores of a batch, which worker processes may still be computing.

    Args:
        jobs: The work that `submit` has started.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=2)
        >>> pending = tk.submit(noisy, clean, 16000, "snr,si_sdr")
        >>> pending.done(), list(pending.result())
        (True, ['snr', 'si_sdr'])
    """

    def __init__(self, jobs: Sequence[Job]) -> None:
        self._jobs = jobs
        self._scores: dict[str, Tensor] | None = None

    def done(self) -> bool:
        """Whether `result` would return without waiting for the worker processes."""
        return all(job.done() for job in self._jobs)

    def result(self) -> dict[str, Tensor]:
        """Wait for the scores, and return them as `score` does. It may be called again."""
        if self._scores is None:
            estimate_columns, mixture_columns = collect(self._jobs)
            columns = with_improvements(estimate_columns, mixture_columns)
            warn_of_perfect_mixtures(mixture_columns)
            self._scores = {name: column.scores.value for name, column in columns.items() if column.texts is None}
        return dict(self._scores)


def start(
    estimate: Clips,
    reference: Clips | None,
    sample_rate: SampleRates | None,
    measures: Sequence[Measure],
    *,
    lengths: PairLengths = None,
    mixture: Clips | None = None,
    text: Text = None,
    align: bool = False,
    permute: bool = False,
    source_axis: int | None = None,
    stems: bool = False,
    workers: int | None = None,
    pesq_memory: PesqMemory | None = None,
) -> list[Job]:
    """Score a batch without waiting for the worker processes. The caller may reuse its tensors as soon as this returns.

    The arguments are those of `score`. `pesq_memory` keeps the mixture's PESQ from one call to the next.
    """
    rates: Sequence[int | None] = [None] if sample_rate is None else rates_of(sample_rate)
    against_reference = functools.partial(
        prepare,
        reference=reference,
        sample_rate=rates[0],  # If the clips have several, `_split_by_rate` gives each its own.
        measures=measures,
        lengths=lengths,
        text=text,
        align=align,
        permute=permute,
        source_axis=source_axis,
        stems=stems,
    )
    prepared = [against_reference(estimate)]
    if mixture is not None:
        try:
            prepared.append(against_reference(mixture, as_mixture_for=prepared[0]))
        except InputError as error:
            raise InputError(f"The mixture cannot stand in for the estimate. {error}") from error
    warn_of_delays_left_in(*prepared)

    jobs = []
    transcripts: dict[bytes, str] = {}  # All jobs share them, so that each reference is transcribed once.
    for signals in prepared:
        memory = pesq_memory if signals.is_mixture else None
        for at_one_rate in _split_by_rate(signals, rates):
            jobs.append(Job(measures, at_one_rate, workers=workers, pesq_memory=memory, transcripts=transcripts))
    run_jobs(jobs)
    return jobs


def collect(
    jobs: Sequence[Job], measures: Sequence[Measure] | None = None
) -> tuple[dict[str, Column], dict[str, Column]]:
    """Wait for the jobs of `start`. Gives the estimate's columns, and the mixture's, which are empty without one.

    With `measures`, it waits for those alone and gives only their columns.
    """
    estimate_jobs = [job for job in jobs if not job.is_mixture]
    mixture_jobs = [job for job in jobs if job.is_mixture]
    try:
        return _columns_of(estimate_jobs, measures), _columns_of(mixture_jobs, measures)
    except BaseException:
        for job in jobs:
            job.cancel()
        raise


def _split_by_rate(signals: Signals, rates: Sequence[int | None]) -> list[Signals]:
    """The clips of each sample rate. `rates` holds one rate for all clips, or one for each."""
    if len(set(rates)) == 1:
        return [signals]
    if signals.shape[:1] != (len(rates),):
        raise InputError(f"sample_rate has {len(rates)} rates, for the leading axes {signals.shape}.")
    clips_by_rate: dict[int | None, list[int]] = {}
    for clip, rate in enumerate(rates):
        clips_by_rate.setdefault(rate, []).append(clip)
    return [signals.subset(clips, rate) for rate, clips in clips_by_rate.items()]


def _columns_of(jobs_by_rate: Sequence[Job], measures: Sequence[Measure] | None) -> dict[str, Column]:
    """Undo `_split_by_rate`."""
    if not jobs_by_rate:
        return {}
    if len(jobs_by_rate) == 1:
        return jobs_by_rate[0].result(measures)
    return in_order_of_clips([job.result(measures) for job in jobs_by_rate], [job.clips or [] for job in jobs_by_rate])
