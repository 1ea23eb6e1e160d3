"""Calling the measures' formulas on one `Signals`. This is the one place where a `Measure` is called."""

import contextlib
import functools
import inspect
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from ..callbacks.context import Context, PesqMemory
from ..catalog import CATALOG
from ..catalog.roles import roles_of
from ..catalog.signatures import has_formula
from ..convention import TimeIsLast
from ..custom import CustomMetric
from ..custom.modules import in_eval_mode
from ..errors import DependencyError, InputError, renumbering, warn
from ..formulas import FormulaResult, Pending, Returned, Sharing, as_result
from ..kernels.threads import beside_pool
from ..learned.pretrained import Model
from ..measures import MAIN, Measure
from ..scores import Scores
from ..sources import with_sources_back
from .aligning import Shift
from .columns import Column
from .signals import Signals

_CUSTOM_PARAMETERS = inspect.signature(CustomMetric.__call__).parameters


class Job:
    """Some measures on one `Signals`. `run_jobs` below starts it. From then on it holds scores, and no audio.

    Args:
        workers: How many processes compute PESQ.
        pesq_memory: PESQ of earlier calls, for a signal that is likely to come again.
        transcripts: What the recogniser has heard in earlier jobs.
        tolerant: If a measure refuses the signals, keep its error in `errors` and go on with the others.
    """

    def __init__(
        self,
        measures: Sequence[Measure],
        signals: Signals,
        *,
        workers: int | None = None,
        pesq_memory: PesqMemory | None = None,
        transcripts: dict[bytes, str] | None = None,
        tolerant: bool = False,
    ) -> None:
        self.measures = measures
        self.errors: dict[Measure, Exception] = {}
        self._results: dict[Measure, FormulaResult] = {}
        self._workers = workers
        self._pesq_memory = pesq_memory
        self._transcripts = {} if transcripts is None else transcripts
        self._tolerant = tolerant

        # These facts about the signals outlive their audio.
        self.shape = signals.shape
        self.source_axis = signals.source_axis
        self.stems = signals.stems
        self.is_mixture = signals.is_mixture
        self.clips = signals.clips
        self.permutation = signals.permutation
        self._shift = None if signals.delays is None else signals.delays.shift

        # These two hold audio, until `release`.
        self._signals = signals
        self._shared_work: dict[Any, Any] = {}

    def compute(self, measure: Measure) -> None:
        """Call one measure's formula. If it runs in worker processes, this only hands them the clips."""
        twin = self._computed_like(measure)
        if twin is not None:
            self._results[measure] = twin
            return
        # A user's function may change its tensors between two calls of ours, so no work is shared inside it.
        shared_work = self._shared_work if measure.built_in else None
        formula, parameters = _formula_of(measure)
        self._warn_of_other_rate(measure)
        mode = contextlib.nullcontext() if measure.built_in else in_eval_mode(measure)
        try:
            with TimeIsLast(), Sharing(shared_work), renumbering(self.clips), mode:
                arguments = self._arguments(measure, parameters)
                self._results[measure] = as_result(formula(**arguments))
        except (InputError, DependencyError) as error:
            if not self._tolerant:
                raise
            self.errors[measure] = error

    def release(self) -> None:
        """Let go of the audio, once every measure has been called."""
        del self._signals, self._shared_work

    def done(self) -> bool:
        """Whether `result` would return without waiting."""
        return all(pending.done() for pending in self._pending())

    def cancel(self) -> None:
        """Take this job's clips away from the worker processes. Those that had not been scored count as failed."""
        for pending in self._pending():
            pending.cancel()

    def models(self) -> dict[str, str]:
        """The model behind each measure that has one, by the measure's name."""
        return {measure.name: result.model for measure, result in self._results.items() if result.model}

    def result(self, measures: Sequence[Measure] | None = None) -> dict[str, Column]:
        """Wait for all measures, or for the given ones, and give their columns by name."""
        columns: dict[str, Column] = {}
        for measure in self.measures if measures is None else measures:
            if measure in self.errors:
                continue
            for column in self._columns(measure):
                name = column.output.name
                if name in columns:
                    raise InputError(f"Two metrics fill the column {name!r}. Give {measure.name} another name.")
                columns[name] = column
        return columns

    def _computed_like(self, measure: Measure) -> FormulaResult | None:
        """The result of a network that has already run, because another of its columns was named by itself."""
        if measure.loader is None:
            return None
        for other, result in self._results.items():
            if (other.source, other.settings) == (measure.source, measure.settings):
                return result
        return None

    def _warn_of_other_rate(self, measure: Measure) -> None:
        """A metric such as `STOILoss(16000)` holds a sample rate, and cannot be told that of the signals."""
        own_rate = getattr(measure.source, "sample_rate", None)
        rate = measure.resample_to or self._signals.sample_rate
        if not isinstance(own_rate, int) or rate in (None, own_rate):
            return
        if "sample_rate" not in roles_of(measure.function, measure.options).parameters:
            warn(
                f"{measure.name} is made for {own_rate} Hz, and the signals are at {rate} Hz. "
                f"To convert them, use tk.measure(metric, resample_to={own_rate})."
            )

    def _arguments(self, measure: Measure, parameters: Mapping[str, inspect.Parameter]) -> dict[str, Any]:
        """The signals, and the sample rate, `workers` and `context` if the formula takes them."""
        signals = self._signals
        estimate, reference, lengths = signals.view_for(measure)
        arguments: dict[str, Any] = {"estimate": estimate, "lengths": lengths}
        if "reference" in parameters:
            arguments["reference"] = reference
        rate_as = measure.rate_as if measure.built_in else "sample_rate"
        if rate_as in parameters and rate_as not in measure.options:
            if signals.sample_rate is None and parameters[rate_as].default is inspect.Parameter.empty:
                raise InputError("This metric needs a sample_rate.")
            arguments[rate_as] = measure.resample_to or signals.sample_rate
        if "workers" in parameters and self._workers is not None and measure.options.get("workers") is None:
            arguments["workers"] = self._workers
        if "context" in parameters:
            uncut = signals.at_rate_of(measure, signals.shifted_uncut)
            arguments["context"] = Context(uncut, signals.text, self._pesq_memory, self._transcripts)
        return arguments

    def _columns(self, measure: Measure) -> list[Column]:
        result = self._results[measure]
        with renumbering(self.clips):
            fields = result.wait()
        columns = []
        for output in measure.columns(fields):
            if output.summarised and result.label_template:
                output = replace(output, label=result.label_template.replace("{}", output.label, 1))
            field = fields[output.key]
            if isinstance(field, Scores):
                scores = self._in_callers_layout(field, measure)
                texts = None
            else:  # Texts take their shape, and their mask of skipped items, from the formula's first scores.
                scores = next(other for other in fields.values() if isinstance(other, Scores))
                texts = field
            sources_at = self._source_axis_of(scores, measure)
            columns.append(Column(output, scores, texts, sources_at, measure.skipped, self._shift_of(scores, measure)))
        return columns

    def _shift_of(self, scores: Scores, measure: Measure) -> Shift | None:
        """What `align` has done to the signals behind each score, if the score depends on it."""
        shift = self._shift
        if shift is None or measure.against != "reference":
            return None
        while shift.delay.ndim > scores.value.ndim:  # The metric has pooled the sources, or the channels.
            shift = shift.pooled(self.source_axis + 1 if measure.axes == 1 else -1)
        return shift

    def _in_callers_layout(self, scores: Scores, measure: Measure) -> Scores:
        """Give every channel the score of their mix, or move the sources' axis back for a metric such as SIR."""
        if measure.mixes_channels:
            return Scores(scores.value.expand(self.shape).contiguous(), scores.skipped.expand(self.shape).contiguous())
        has_source_axis = scores.value.ndim == len(self.shape)
        return with_sources_back(scores, self.source_axis) if measure.axes == 1 and has_source_axis else scores

    def _source_axis_of(self, scores: Scores, measure: Measure) -> int | None:
        """Where the scores have their sources, or None if the metric gives one score for all."""
        reduced_axes = len(self.shape) - scores.value.ndim
        if reduced_axes == 0:
            return self.source_axis + 1  # Scores have no time axis.
        if reduced_axes == 1 and measure.axes == 2:  # It gives one score for a stem's channels, so the stems are last.
            return -1
        return None

    def _pending(self) -> list[Pending]:
        return [result.fields for result in self._results.values() if isinstance(result.fields, Pending)]


def run_jobs(jobs: Sequence[Job]) -> None:
    """Call every measure of some jobs. The worker processes get all of their work before this process does its own."""
    try:
        for job in jobs:
            for measure in job.measures:
                if measure.waits:
                    job.compute(measure)

        workers_are_busy = not all(job.done() for job in jobs)
        with beside_pool() if workers_are_busy else contextlib.nullcontext():
            for job in jobs:
                for measure in job.measures:
                    if not measure.waits:
                        job.compute(measure)
                job.release()
    except BaseException:
        for job in jobs:
            job.cancel()
        raise


def _formula_of(measure: Measure) -> tuple[Callable[..., Returned], Mapping[str, inspect.Parameter]]:
    """A measure's formula with its options set, and its parameters. A user's function is wrapped to make it one."""
    function: Any = measure.function
    if has_formula(function):
        return functools.partial(function.formula, **measure.options), inspect.signature(function.formula).parameters
    wrapped = CustomMetric(function, measure.name, measure.options, measure.axes, measure.whole)
    if measure.loader is None:
        return wrapped, _CUSTOM_PARAMETERS
    return functools.partial(_with_model, measure, wrapped), _CUSTOM_PARAMETERS


def _with_model(measure: Measure, metric: CustomMetric, **arguments: Any) -> FormulaResult:
    """Call a function around a network, and name that network. It is loaded even for an empty batch."""
    model: Model = pkgutil.resolve_name(str(measure.loader))(**measure.options)
    with torch.no_grad():
        scores = metric(**arguments)
    if MAIN in scores:  # If no item has samples, the function is not called, and these scores stand for all outputs.
        entry = next(entry for entry in CATALOG.values() if entry.source == measure.source)
        scores = {output.key: scores[MAIN] for output in entry.outputs}
    return FormulaResult(scores, model.label_template, model.about)
