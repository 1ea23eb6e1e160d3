"""Choosing the measures of a call, and finding out before the work whether they can run here."""

from collections.abc import Sequence

import torch

from ..callbacks.perceptual import check_pesq_options
from ..catalog.selection import Metrics, as_measures
from ..convention import SampleRates, as_whole_pair, rates_of
from ..errors import DependencyError, warn
from ..measures import Measure
from .job import Job, run_jobs
from .signals import Signals


def select(
    metrics: Metrics = None,
    sample_rate: SampleRates | None = None,
    pesq_mode: str = "auto",
    pesq_scale: str = "lqo",
    *,
    stems: bool = False,
    has_reference: bool = True,
) -> tuple[Measure, ...]:
    """The measures to compute. The default set leaves out a metric that cannot run, such as PESQ without its package.

    >>> [measure.name for measure in select("SI-SDR, stoi")]
    ['si_sdr', 'stoi']
    """
    check_pesq_options(pesq_mode, pesq_scale)
    measures = as_measures(
        metrics, pesq_mode=pesq_mode, pesq_scale=pesq_scale, stems=stems, has_reference=has_reference
    )
    if metrics is not None or not has_reference:  # Without a reference, the one default metric must run.
        return measures
    return tuple(measure for measure in measures if measure.extra is None or _can_run(measure, sample_rate))


def try_out(measures: Sequence[Measure], sample_rate: int | None) -> dict[str, str]:
    """Run the built-in measures on an empty batch, so that a bad option or a missing package raises now.

    Returns the model behind each measure that has one, by the measure's name.
    """
    no_clips = torch.empty(0, 1, 1, 32, device="cpu")  # (clips, stems, channels, time) suits every metric.
    signals = Signals(as_whole_pair(no_clips, no_clips), sample_rate or 16_000, text=[])
    job = Job([measure for measure in measures if measure.built_in], signals)
    run_jobs([job])
    return job.models()


def _can_run(measure: Measure, sample_rate: SampleRates | None) -> bool:
    """Whether a default metric can run at these rates. If not, it warns, unless the extra is simply missing."""
    rates = [None] if sample_rate is None else set(rates_of(sample_rate))
    try:
        for rate in rates:
            try_out([measure], rate)
    except DependencyError as error:
        cause = error.__cause__
        extra_is_missing = isinstance(cause, ModuleNotFoundError) and cause.name == measure.extra
        if not extra_is_missing:
            warn(f"{measure.outputs[0].label} is left out of the default metrics. {error}")
        return False
    return True
