"""Many metrics in one call, with the work that they share done once."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import catalog, starts
from ..callbacks.perceptual import Memory, check_pesq_options
from ..catalog import Metrics
from ..convention import PairLengths, SampleRates, TimeIsLast, as_whole_pair, moved, rates_of
from ..custom import Foreign
from ..errors import DependencyError, InputError, warn
from ..inputs import Clips, Inputs, Lineup, Preparation, Text
from ..kernels.threads import beside_pool
from ..measures import Measure, Output, parameters_of
from ..scores import Scores, detailed, is_metric
from ..steps import Steps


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
    """Several metrics of one batch, `(..., time) -> {name: (...)}`, each as its own function gives it.

    Args:
        estimate: A signal, or a list of clips of any lengths, like `reference` and `mixture`.
        reference: None if no metric needs one.
        sample_rate: In Hz: one rate, or one for each entry of the first axis.
        metrics: Names (or one string of them with commas), functions and `Measure`s. `torch-kudio metrics` lists the
            names. The default is `snr si_sdr segsnr sdi pesq stoi estoi sdr`, less what is not installed.
        lengths: Samples per item, or `(estimate_lengths, reference_lengths)`. PESQ then takes both signals whole, and
            the other metrics what they have in common.
        mixture: The unprocessed input, with the reference's lengths. Adds `<name>_i`, each value minus the mixture's.
        text: What is said in each clip, for `wer` and `cer`.
        align: Remove each source's delay first, and the mixture's own. Unrelated signals are left unshifted, and what
            an estimate lacks still counts against PESQ.
        permute: Match the sources by SI-SDR first.
        source_axis: -2, the default, for `(..., sources, time)`; -3 for `(..., sources, channels, time)`.
        stems: The signals are music as `(..., stems, channels, time)`, which `csdr`, `usdr` and `isr` imply. `sir` and
            `sar` are then those of BSS-eval v4, and `pes` and `eps` pool the channels.
        pesq_mode, pesq_scale, workers: As `mode`, `scale` and `workers` of `pesq`.

    Example:
        >>> from torch_kudio import samples
        >>> noisy, clean = samples.noisy_pair(clips=2, snr_db=10)
        >>> scores = score((noisy + clean) / 2, clean, 16000, "snr", mixture=noisy)
        >>> {name: round(value.mean().item(), 1) for name, value in scores.items()}
        {'snr': 16.0, 'snr_i': 6.0}
    """
    measures = resolve(metrics, sample_rate, pesq_mode, pesq_scale, stems=stems, reference=reference is not None)
    steps = Steps(align, None, permute, source_axis, stems)
    pending = begin(
        estimate, reference, sample_rate, measures, steps, lengths=lengths, mixture=mixture, text=text, workers=workers
    )
    return {name: column.scores.value for name, column in pending.result().items() if column.texts is None}


class Column(NamedTuple):
    """One output of a batch. Its label says which kind of score it is."""

    output: Output
    measure: Measure
    scores: Scores
    texts: list[str] | None  # One for each of the scores, which then mean nothing.
    source_axis: int | None  # Of the scores, unless they pool the sources.


def resolve(
    metrics: Metrics = None,
    sample_rate: SampleRates | None = None,
    pesq_mode: str = "auto",
    pesq_scale: str = "lqo",
    *,
    stems: bool = False,
    reference: bool = True,
) -> tuple[Measure, ...]:
    """The measures to compute. The default leaves out what cannot run, with a warning unless it is not installed.

    >>> [measure.name for measure in resolve("SI-SDR, stoi")]
    ['si_sdr', 'stoi']
    """
    check_pesq_options(pesq_mode, pesq_scale)
    measures = catalog.chosen(metrics, pesq_mode=pesq_mode, pesq_scale=pesq_scale, stems=stems, reference=reference)
    if metrics is not None or not reference:
        return measures
    usable = []
    for measure in measures:
        try:
            for rate in set(rates_of(sample_rate) if sample_rate is not None else [None]) if measure.extra else ():
                try_out([measure], rate)
            usable.append(measure)
        except DependencyError as error:
            if not (isinstance(cause := error.__cause__, ModuleNotFoundError) and cause.name == measure.extra):
                warn(f"{measure.outputs[0].label} is left out of the default metrics. {error}")
    return tuple(usable)


def try_out(measures: Sequence[Measure], sample_rate: int | None, *, text: bool = True) -> dict[str, str]:
    """Run the built-in measures on no clips, so that what cannot run stops the program now. Gives their models."""
    nothing = torch.empty(0, 1, 1, 32, device="cpu")
    inputs = Inputs(as_whole_pair(nothing, nothing), sample_rate or 16_000, text=[] if text else None)
    started = {measure.name: _start(measure, inputs) for measure in measures if measure.built_in}
    return {name: work.about for name, work in started.items() if work.about}


def begin(
    estimate: Clips,
    reference: Clips | None,
    sample_rate: SampleRates | None,
    measures: Sequence[Measure],
    steps: Steps = Steps(),  # noqa: B008
    *,
    lengths: PairLengths = None,
    mixture: Clips | None = None,
    text: Text = None,
    workers: int | None = None,
    tolerant: bool = False,
    memory: Memory | None = None,
    heard: dict[bytes, str] | None = None,
) -> "PendingScores":
    """`score` without waiting for the pool. The signals may be reused as soon as it returns.

    If `tolerant`, a measure that refuses the batch costs only its own columns, and remarks are left to the caller.
    `memory` keeps the mixture's PESQ from call to call, and `heard` the transcripts.
    """
    check_needs(measures, steps, reference is not None, text is not None)
    if steps.stems or any(measure.axes == 2 for measure in measures):
        steps = steps._replace(source_axis=-3, stems=True)
    rates: Sequence[int | None] = [None] if sample_rate is None else rates_of(sample_rate)
    prepared = Preparation(
        reference, lengths, rates, measures, steps, text, workers, tolerant, {} if heard is None else heard
    )
    systems = [prepared.of(estimate, is_mixture=False)]
    if mixture is not None:
        try:
            systems.append(prepared.of(mixture, is_mixture=True, memory=memory))
        except InputError as error:
            raise InputError(f"The mixture cannot stand in for the estimate. {error}") from error

    pending = PendingScores(measures, [[Part(lineup) for _, lineup in system] for system in systems], steps)
    work = [*zip(chain(*pending.systems), (inputs for inputs, _ in chain(*systems)), strict=True)]
    try:
        for waits in (True, False):  # The pool gets its work before this process takes its own.
            with contextlib.nullcontext() if pending.done() else beside_pool(), TimeIsLast():
                for part, inputs in work:
                    for measure in (measure for measure in measures if measure.waits == waits):
                        part.start(measure, inputs, tolerant)
    except BaseException:
        pending.cancel()
        raise
    return pending


def check_needs(measures: Sequence[Measure], steps: Steps, reference: bool, text: bool) -> None:
    """Refuse what cannot be done without a reference."""
    if reference:
        return
    if needy := [m.name for m in measures if m.against == "reference" or (m.against == "text" and not text)]:
        either = " or a text" if all(m.against != "reference" for m in measures) else ""
        raise InputError(f"{', '.join(needy)} cannot be scored without a reference{either}.")
    if steps.align or steps.permute or steps.stems:
        raise InputError("Aligning, matching sources and scoring stems take a reference.")


@dataclass
class Part:
    """The work on one signal's clips of one sample rate, and what was done to them. It keeps no audio."""

    lineup: Lineup
    started: dict[Measure, starts.Started] = field(default_factory=dict)
    errors: dict[Measure, Exception] = field(default_factory=dict)

    def start(self, measure: Measure, inputs: Inputs, tolerant: bool) -> None:
        try:
            self.started[measure] = _start(measure, inputs)
        except (InputError, DependencyError) as error:
            if not tolerant:
                raise
            self.errors[measure] = error

    def result(self, measures: Sequence[Measure]) -> dict[str, Column]:
        columns: dict[str, Column] = {}
        for measure, work in ((measure, self.started[measure]) for measure in measures if measure in self.started):
            fields = work.result()
            for output in measure.columns(fields):
                if output.name in columns:
                    raise InputError(f"Two metrics fill the column {output.name!r}. Give {measure.name} another name.")
                found = fields[output.key]
                if output.summarised:
                    output = replace(output, label=work.label.replace("{}", output.label, 1))
                texts = None if isinstance(found, Scores) else found
                scores = next(entry for entry in (found, *fields.values()) if isinstance(entry, Scores))
                lost = len(self.lineup.shape) - scores.value.ndim  # Axes: a stem's channels, or the sources.
                axis = self.lineup.source_axis + 1 if not lost else -1 if (measure.axes, lost) == (2, 1) else None
                columns[output.name] = Column(output, measure, scores, texts, axis)
        return columns


class PendingScores:
    """The scores of a batch, some of which may still be in the pool."""

    def __init__(self, measures: Sequence[Measure], systems: list[list[Part]], steps: Steps) -> None:
        self.measures, self.steps = measures, steps
        self.systems = systems  # The estimate, then the mixture if there is one.

    def done(self) -> bool:
        """Whether `result` would return without waiting."""
        return all(pending.done() for pending in self._pooled())

    def cancel(self) -> None:
        """Free the pool of this batch. What had not finished counts as failed."""
        for pending in self._pooled():
            pending.cancel()

    def result(self) -> dict[str, Column]:
        """Wait, and give the columns in the order of their measures, followed by any improvements."""
        return with_improvements(*self.each_system())

    def each_system(self, measures: Sequence[Measure] | None = None) -> list[dict[str, Column]]:
        """Wait for some measures or all, and give the estimate's columns, then the mixture's."""
        try:
            return [
                _joined(parts, [part.result(measures or self.measures) for part in parts]) for parts in self.systems
            ]
        except BaseException:
            self.cancel()
            raise

    def _pooled(self) -> list[Any]:
        started = (work for parts in self.systems for part in parts for work in part.started.values())
        return [work.pending for work in started if work.pending is not None]


def _start(measure: Measure, inputs: Inputs) -> starts.Started:
    if measure.start is not None:
        started: starts.Started = getattr(starts, measure.start)(inputs, **measure.options)
        return started
    function, options = measure.function, dict(measure.options)
    if not measure.built_in and not is_metric(function):
        foreign = Foreign(function, measure.name, options, measure.axes)
        return starts.finished(
            starts.in_shape(inputs, foreign, measure.axes, measure.whole, sample_rate=inputs.sample_rate)
        )
    parameters = parameters_of(function)
    if measure.rate_as in parameters and measure.rate_as not in options:
        options[measure.rate_as] = inputs.rate
    if "workers" in parameters and inputs.workers is not None:
        options.setdefault("workers", inputs.workers)
    return starts.finished(starts.in_shape(inputs, detailed(function), measure.axes, **options))


def with_improvements(columns: dict[str, Column], mixture: dict[str, Column] | None = None) -> dict[str, Column]:
    """The columns, and `<name>_i` for their differences from the mixture's. What is pooled keeps its denominator."""
    numerators, improvements = [column.output.parts[0] for column in columns.values() if column.output.parts], {}
    for name, (output, measure, scores, _, axis) in columns.items():
        if mixture and name in mixture and (output.summary in ("mean", "median", "pooled") or name in numerators):
            output = replace(output, name=f"{name}_i", parts=output.parts and (f"{output.parts[0]}_i", output.parts[1]))
            improvements[output.name] = Column(output, measure, scores.minus(mixture[name].scores), None, axis)
    if taken := columns.keys() & improvements.keys():
        raise InputError(
            f"The column {min(taken)!r} is an improvement over the mixture. Give your metric another name."
        )
    return columns | improvements


def _joined(parts: list[Part], results: list[dict[str, Column]]) -> dict[str, Column]:
    """The columns of clips at several rates, in the clips' order."""
    if len(parts) == 1:
        return results[0]
    order = np.argsort([clip for part in parts for clip in part.lineup.clips or ()])
    joined = {}
    for name, first in {name: column for result in results for name, column in result.items()}.items():
        own = [  # A user's function may give other keys at another rate.
            result[name].scores if name in result else _skipped(first.scores, len(part.lineup.clips or ()))
            for part, result in zip(parts, results, strict=True)
        ]
        index, columns = (
            moved(torch.from_numpy(order), first.scores.value.device),
            [r[name] for r in results if name in r],
        )
        scores = Scores(*(torch.cat([entry[field] for entry in own])[index] for field in (0, 1)))
        texts = np.array([text for column in columns for text in column.texts or ()], object)
        if len(labels := sorted({column.output.label for column in columns})) > 1:
            warn(f"The sample rates differ, so {name} mixes {' and '.join(labels)}. Choose one kind.")
        joined[name] = first._replace(
            output=replace(first.output, label=" and ".join(labels)),
            scores=scores,
            texts=first.texts and list(texts.reshape(len(order), -1)[order].flat),
        )
    return joined


def _skipped(like: Scores, clips: int) -> Scores:
    value = like.value.new_full((clips, *like.value.shape[1:]), math.nan)
    return Scores(value, torch.ones_like(value, dtype=torch.bool))
