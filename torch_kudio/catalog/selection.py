"""From what a user passes as `metrics` (names, functions and `Measure`s) to `Measure`s."""

import functools
import numbers
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeAlias

from ..errors import InputError
from ..measures import Measure, Output
from . import (
    CATALOG,
    DEFAULT,
    DEFAULT_FOR_STEMS,
    DEFAULT_WITHOUT_REFERENCE,
    FOR_STEMS,
    REFERENCE_TOOLS,
    SINGLE_COLUMNS,
    TRY_PER_STEM,
    UNNAMED_OUTPUTS,
)
from .names import split_names, split_options
from .roles import roles_of
from .signatures import has_formula, is_function, name_of, parameters_of

MetricLike: TypeAlias = str | Callable[..., Any] | Measure
Metrics: TypeAlias = MetricLike | Iterable[MetricLike] | None

_PASSED_WITH_THE_SIGNALS = ("estimate", "reference", "sample_rate", "lengths", "source_axis")
_LEAST_RATE, _MOST_RATE = 1000, 384_000

_ENTRIES_BY_SOURCE: dict[object, list[Measure]] = {}
for _built_in in (*UNNAMED_OUTPUTS, *CATALOG.values(), *FOR_STEMS.values(), *REFERENCE_TOOLS):
    _ENTRIES_BY_SOURCE.setdefault(_built_in.source, []).append(_built_in)


def measure(
    metric: MetricLike,
    name: str | None = None,
    *,
    label: str | None = None,
    unit: str | None = None,
    maximize: bool | None = None,
    axes: int | None = None,
    resample_to: int | None = None,
    whole: bool | None = None,
    **options: Any,
) -> Measure:
    """Set a metric's options, rename it, or describe a function of your own.

    The result goes wherever metrics are named: `score`, `evaluate`, `metrics.Score`, `ScoreCallback` and the command.

    Args:
        metric: The name of a built-in metric, a `Measure`, or a function. A name may hold options, as in
            "sdr(filter_length=32)". A function gets the estimate, and the reference if it takes one, as
            `(items, time)`. It returns `(items,)`, or a dict of such tensors.
        name: The name of the metric's column. If it has several columns, their names start with this.
        label: The metric's name in the headings of tables.
        unit: Its unit in those headings, such as "dB".
        maximize: Whether higher is better. Tables need this to mark the best system and to list the worst files.
        axes: For a function of your own, how many axes before time it needs together: 1 for
            `(items, sources, time)`, and 2 for `(items, stems, channels, time)`.
        resample_to: Convert the signals to this sample rate first, as for a model that has a fixed one.
        whole: For a function of your own, give it both signals uncut, however their lengths differ.
        options: Keyword arguments for the metric's function.

    Returns:
        A `Measure`.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=2)
        >>> short = tk.measure("sdr", "sdr_short", filter_length=32)
        >>> list(tk.score(noisy, clean, 16000, ["sdr", short]))
        ['sdr', 'sdr_short']
    """
    if maximize not in (None, True, False):
        raise InputError(f"maximize is True or False, and holds for all of a metric's scores. It is {maximize!r}.")
    if isinstance(metric, functools.partial) and not metric.args:
        options = metric.keywords | options
        metric = metric.func

    if isinstance(metric, Measure):
        result = metric
    elif isinstance(metric, str):
        plain_name, options_in_name = split_options(metric)
        result = measure(_from_name(plain_name), **options_in_name)
    else:
        result = _from_function(metric)

    for keyword, value in (("resample_to", resample_to), ("whole", whole)):
        if value is not None and not result.built_in and keyword in parameters_of(result.function):
            options[keyword] = value  # The function has an option of this name.
    if options:
        result = _with_options(result, options)
    if resample_to is not None and "resample_to" not in options:
        result = _with_rate(result, resample_to)
    if whole is not None and "whole" not in options:
        result = _with_whole(result, whole)
    if axes is not None and axes != result.axes:
        if result.built_in or axes not in (0, 1, 2):
            raise InputError(f"axes is 0, 1 or 2, and is for a function of your own; {result.name} cannot take {axes}.")
        result = replace(result, axes=axes)
    if name is not None:
        if not isinstance(name, str) or not name or name != name.strip():
            raise InputError(f"A measure's name must be text without spaces at its ends, not {name!r}.")
        labelled_by_its_name = not result.built_in and result.outputs[0].label == result.name
        if labelled_by_its_name and label is None:
            label = name
        result = result.renamed(name)
    if label is None and unit is None and maximize is None:
        return result
    return _described(result, label, unit, maximize)


def as_measures(
    metrics: Metrics,
    *,
    pesq_mode: str = "auto",
    pesq_scale: str = "lqo",
    stems: bool = False,
    has_reference: bool = True,
) -> tuple[Measure, ...]:
    """The measures for an argument `metrics`, in order and once each. Measures pass through unchanged."""
    if metrics is None:
        metrics = _default_names(stems, has_reference)
    measures = [measure(metric) for metric in as_list(metrics)]
    if implies_stems(measures, stems):
        measures = [_for_stems(entry) for entry in measures]
    if (pesq_mode, pesq_scale) != ("auto", "lqo"):
        measures = [_with_pesq_options(entry, pesq_mode, pesq_scale) for entry in measures]
    return _once_each(measures)


def implies_stems(measures: Iterable[Measure], stems: bool) -> bool:
    """Whether the signals are the stems of music: the caller says so, or a metric such as cSDR takes nothing else."""
    return stems or any(entry.axes == 2 for entry in measures)


def built_in_entries(function: Any) -> list[Measure]:
    """The catalog's entries that this function computes. There are none for a user's function."""
    if not has_formula(function):
        return []
    return _ENTRIES_BY_SOURCE.get(f"{function.__module__}:{function.__name__}", [])


def _default_names(stems: bool, has_reference: bool) -> tuple[str, ...]:
    if stems:
        return DEFAULT_FOR_STEMS
    return DEFAULT if has_reference else DEFAULT_WITHOUT_REFERENCE


def as_list(metrics: Metrics) -> list[MetricLike]:
    """The entries of an argument `metrics`."""
    listed: list[MetricLike] = []
    if isinstance(metrics, str):
        listed = list(split_names(metrics))
    elif callable(metrics) or isinstance(metrics, Measure):
        listed = [metrics]
    elif isinstance(metrics, Iterable):
        listed = list(metrics)
    if not listed:
        raise InputError(f"metrics must hold a function or at least one of: {', '.join(CATALOG)}.")
    return listed


def _once_each(measures: list[Measure]) -> tuple[Measure, ...]:
    """Drop a column that was named twice. Refuse two different measures that would fill the same column."""
    definitions: dict[str, tuple[object, ...]] = {}
    chosen = []
    for entry in measures:
        new_outputs = tuple(output for output in entry.outputs if output.name not in definitions)
        for output in entry.outputs:
            definition = _definition(entry, output)
            if definitions.setdefault(output.name, definition) != definition:
                raise InputError(
                    f'Two metrics fill the column {output.name!r}. Name one: tk.measure(metric, "other") or, among a '
                    f"name's options, name='other'."
                )
        if new_outputs == entry.outputs:
            chosen.append(entry)
        elif new_outputs:  # It follows one of its own columns, as in "dnsmos_ovrl,dnsmos".
            chosen.append(replace(entry, outputs=new_outputs))
    return tuple(chosen)


def _definition(entry: Measure, output: Output) -> tuple[object, ...]:
    """All that decides the scores in one of a measure's columns."""
    return entry.source, output.key, entry.options, entry.axes, entry.whole, entry.resample_to


def _from_name(name: str) -> Measure:
    key = name.strip().lower().replace("-", "_")
    if key in CATALOG:
        return CATALOG[key]
    if key in SINGLE_COLUMNS:
        return SINGLE_COLUMNS[key]
    for entry in CATALOG.values():
        if any(output.name == key for output in entry.outputs):
            raise InputError(f"{key!r} is not a score by itself. Name {entry.name!r}, which gives that column too.")
    raise InputError(f"{key!r} is not among the metrics that can be scored by name: {', '.join(CATALOG)}.")


def _from_function(function: Any) -> Measure:
    if hasattr(function, "add_state"):
        raise InputError(f"{name_of(function)} is an accumulator. Pass its function, which scores one batch.")
    if not is_function(function):
        raise InputError(f"{function!r} is not a function, a Measure or one of the names {', '.join(CATALOG)}.")
    name = name_of(function)
    entries = built_in_entries(function)
    if not entries:
        output = Output(name, label=name, maximize=None, decimals=None)
        is_in_pool = has_formula(function)  # `callbacks.wrap` has made it.
        entry = Measure(name, function, (output,), waits=is_in_pool, skipped="no value")
        return entry if roles_of(function).takes_reference else replace(entry, against=None, whole=True)

    # The function gets all the columns that it has by name. Mostly one entry has them all, and any others are variants
    # of it, such as pesq_nb. But csig, cbak and covl are entries for different outputs of `composite`.
    outputs_by_key = {entry.outputs[0].key: entry.outputs[0] for entry in entries}
    if len(outputs_by_key) == 1:
        return entries[0].renamed(name)
    outputs = tuple(replace(output, name=f"{name}_{key}") for key, output in outputs_by_key.items())
    return replace(entries[0], name=name, outputs=outputs)


def _with_options(entry: Measure, options: dict[str, Any]) -> Measure:
    if entry.built_in and not _takes(entry, options):
        for_stems = _for_stems(entry)
        if _takes(for_stems, options):  # An option that only BSS-eval v4 has, as in "sir(drop_per_stem=True)".
            entry = for_stems
    parameters = parameters_of(entry.function)
    known = [name for name in list(parameters)[1:] if name not in _PASSED_WITH_THE_SIGNALS]
    takes_any_keyword = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())
    for name in options:
        if entry.built_in and name in _PASSED_WITH_THE_SIGNALS:
            raise InputError(f"{name} is no option of {entry.name}: it comes with the signals. Leave it out here.")
        if name not in parameters and not takes_any_keyword:
            raise InputError(f"{entry.name} has no option {name!r}. It takes: {', '.join(known) or 'none'}.")
        if entry.built_in and isinstance(parameters[name].default, bool) and isinstance(options[name], str):
            raise InputError(f"{name} of {entry.name} is True or False, without quotes, not {options[name]!r}.")

    if entry.source == CATALOG["visqol_speech"].source and entry.name in CATALOG:
        _refuse_another_visqol(entry, options)

    entry = replace(entry, options={**entry.options, **options})
    if not entry.built_in and not roles_of(entry.function, entry.options).takes_reference:  # An option fills it.
        return replace(entry, against=None, whole=True)
    if entry.source == CATALOG["mcd"].source:  # Without the fitted gain, its time warping takes any two lengths.
        return replace(entry, whole=bool(entry.options.get("warp", True)) and not entry.options.get("rescale", True))
    if entry.options.get("drop_per_stem"):
        return replace(entry, skipped=entry.skipped.replace(TRY_PER_STEM, ""))
    return entry


def _refuse_another_visqol(entry: Measure, options: dict[str, Any]) -> None:
    """Each of ViSQOL's three names stands for one mode and mapping, so another one would mislabel its column."""
    parameters = parameters_of(entry.function)
    for name in options.keys() & {"mode", "mapping"}:
        if options[name] != entry.options.get(name, parameters[name].default):
            raise InputError(f"{entry.name} has its own {name}. Name visqol_speech, visqol_lattice or visqol_audio.")


def _takes(entry: Measure, options: Iterable[str]) -> bool:
    parameters = parameters_of(entry.function)
    return all(name in parameters for name in options)


def _with_rate(entry: Measure, rate: int) -> Measure:
    if not isinstance(rate, numbers.Real) or rate % 1 != 0 or not _LEAST_RATE <= float(rate) <= _MOST_RATE:
        raise InputError(f"resample_to is a whole number of Hz from {_LEAST_RATE} to {_MOST_RATE}, not {rate!r}.")
    if entry.loader and entry.resample_to not in (None, rate):
        raise InputError(f"{entry.name} works at {entry.resample_to} Hz, and converts to that. Leave resample_to out.")
    return replace(entry, resample_to=int(rate))


def _with_whole(entry: Measure, whole: bool) -> Measure:
    if whole not in (True, False):
        raise InputError(f"whole is True or False, not {whole!r}.")
    if entry.built_in and whole != entry.whole:
        raise InputError(f"whole is for a function of your own; {entry.name} cannot take {whole}.")
    return replace(entry, whole=bool(whole)) if entry.against == "reference" else entry


def _described(entry: Measure, label: str | None, unit: str | None, maximize: bool | None) -> Measure:
    """The measure with another label, unit or direction for its scores. Its counts and texts stay as they are."""
    has_several_scores = sum(output.is_score for output in entry.outputs) > 1
    outputs = []
    for output in entry.outputs:
        if output.is_score and label is not None:
            output = replace(output, label=f"{label} {output.key.upper()}" if has_several_scores else label)
        if output.is_score and unit is not None:
            output = replace(output, unit=unit)
        if output.is_score and maximize is not None:
            output = replace(output, maximize=bool(maximize))
        outputs.append(output)
    return replace(entry, outputs=tuple(outputs))


def _for_stems(entry: Measure) -> Measure:
    """What a measure means for the stems of music. It keeps its name, its options and any label of the user's."""
    output = entry.outputs[0]
    if len(entry.outputs) > 1:  # It is a function such as `bss_eval` with all its outputs, and not a name.
        return entry
    for name, for_stems in FOR_STEMS.items():
        general = CATALOG[name]
        if entry.source == general.source and output.key == general.outputs[0].key:
            users_label = None if output.label == general.outputs[0].label else output.label
            return measure(for_stems, entry.name, label=users_label, resample_to=entry.resample_to, **entry.options)
    return entry


def _with_pesq_options(entry: Measure, mode: str, scale: str) -> Measure:
    """Give PESQ the call's mode and scale, unless it has its own."""
    if entry.source != CATALOG["pesq"].source:
        return entry
    if entry.options.get("mode") == "wb":  # Wideband PESQ has only this scale.
        scale = "lqo"
    return replace(entry, options={"mode": mode, "scale": scale, **entry.options})
