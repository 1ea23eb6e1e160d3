"""Keeping the *kinds* of a score apart, such as the narrowband and wideband PESQ of clips at 8 and 16 kHz.

A column's label says which kind it is. An epoch that has several kinds of one score logs each under its own key.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from .. import scoring
from ..evaluation.report.comparing import is_narrowband, key_of_kind
from ..measures import Measure
from ..scoring.columns import Column, in_order_of_clips
from ..scoring.job import Job

Columns: TypeAlias = dict[str, Column]
LabelsByRate: TypeAlias = dict[int, dict[str, str]]  # At each sample rate, the label of each column by its name.


def collect(
    jobs: Sequence[Job], sample_rates: Sequence[int], measures: Sequence[Measure] | None = None
) -> tuple[Columns, Columns, LabelsByRate]:
    """The estimate's and the mixture's columns as `scoring.collect` gives them, and their labels at each rate.

    If the clips have one rate, there are no such labels. If they have several, the columns' own labels are of just one.
    """
    if len(set(sample_rates)) == 1:
        estimate, mixture = scoring.collect(jobs, measures)
        return estimate, mixture, {}
    try:
        columns_of_jobs = {job: job.result(measures) for job in jobs}
    except BaseException:
        for job in jobs:
            job.cancel()
        raise

    labels_by_rate: LabelsByRate = {}
    for job, columns in columns_of_jobs.items():
        first_clip = (job.clips or [0])[0]
        labels = labels_by_rate.setdefault(sample_rates[first_clip], {})
        labels.update({name: column.output.label for name, column in columns.items()})

    def joined(chosen: Sequence[Job]) -> Columns:
        parts = [relabelled(columns_of_jobs[job], labels_by_rate[sample_rates[0]]) for job in chosen]
        return in_order_of_clips(parts, [job.clips or [] for job in chosen]) if chosen else {}

    estimate = joined([job for job in jobs if not job.is_mixture])
    mixture = joined([job for job in jobs if job.is_mixture])
    return estimate, mixture, labels_by_rate


def relabelled(columns: Mapping[str, Column], labels: Mapping[str, str]) -> Columns:
    """The columns with these labels. One that `labels` does not name keeps its own."""
    result = dict(columns)
    for name, column in columns.items():
        if labels.get(name, column.output.label) != column.output.label:
            result[name] = column._replace(output=replace(column.output, label=labels[name]))
    return result


def keys_of_kinds(name: str, labels: Iterable[str]) -> dict[str, str]:
    """The key of each kind of a score by its label, as in a report. The wideband kind keeps the score's name."""
    first, *others = sorted(set(labels), key=lambda label: (is_narrowband(label), label))
    return {first: name} | {label: key_of_kind(name, label) for label in others}
