"""The built-in metrics, and the one place where names and functions become `Measure`s. Nothing here imports torch."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeAlias

from ..errors import InputError
from ..measures import Measure, Output, name_of, parameters_of, takes_reference

Entry: TypeAlias = str | Callable[..., Any] | Measure
Metrics: TypeAlias = Entry | Iterable[Entry] | None


def _measure(source: str, *outputs: Output, name: str | None = None, **facts: Any) -> Measure:
    return Measure(name or outputs[0].name, f"torch_kudio.{source}", outputs, **facts)


def _pesq(name: str, **options: str) -> Measure:
    facts: dict[str, Any] = {"start": "pesq", "options": options, "whole": True, **_POOLED}
    return _measure("callbacks.perceptual:pesq", Output(name, "PESQ"), **facts)


def _rating(name: str) -> Measure:
    return _measure("functional.composite:composite", Output(name, name.upper(), key=name), start="ratings", **_POOLED)


def _image(key: str) -> Measure:
    output = Output(key, f"{key.upper()} (v4)", "dB", summary="median", key=key)
    return _measure("functional.music:bss_eval_v4", output, start="bss_eval_v4", **_FRAMES_OF_STEMS)


def _errors(name: str, units: str) -> Measure:
    rate = Output(name, name.upper(), "%", False, 1, "pooled", (f"{name}_errors", f"{name}_{units}"))
    counts = (
        Output(part, part, summary="count", key=key) for part, key in zip(rate.parts, ("errors", "total"), strict=True)
    )
    texts = (Output(f"{name}_{key}", key, summary="text", key=key) for key in ("transcript", "text", "method"))
    return _measure(f"starts:{name}", rate, *counts, *texts, start=name, against="text", whole=True, extra="asr")


_FRAMES_OF_STEMS: dict[str, Any] = {"axes": 2, "skipped": "every frame is dropped"}
_SPEECH: dict[str, Any] = {"skipped": "too little speech in the reference"}
_POOLED: dict[str, Any] = {"waits": True, "extra": "pesq", "muted": 1.0, **_SPEECH}
_STOI: dict[str, Any] = {"muted": 0.0, **_SPEECH}
_SILENCE: dict[str, Any] = {"rate_as": "frame_length", "skipped": "no silent frame"}
_FRAMED: dict[str, Any] = {"skipped": "too short a clip"}
_SOURCES: dict[str, Any] = {"start": "bss_eval", "axes": 1}

CATALOG = {
    entry.name: entry
    for entry in (
        _measure("functional.ratios:snr", Output("snr", "SNR", "dB")),
        _measure("functional.ratios:si_sdr", Output("si_sdr", "SI-SDR", "dB"), muted=-120.0),
        _measure("functional.ratios:si_sdr", Output("si_snr", "SI-SNR", "dB"), muted=-120.0),
        _measure("functional.ratios:segmental_snr", Output("segsnr", "SegSNR", "dB")),
        _measure("functional.ratios:sdi", Output("sdi", "SDI", "", False, 3), muted=1.0),
        _pesq("pesq"),
        _pesq("pesq_wb", mode="wb"),
        _pesq("pesq_nb", mode="nb"),
        _measure("functional.intelligibility:stoi", Output("stoi", "STOI", decimals=3), start="stoi", **_STOI),
        _measure("functional.intelligibility:estoi", Output("estoi", "ESTOI", decimals=3), start="estoi", **_STOI),
        _measure("functional.bss:sdr", Output("sdr", "SDR", "dB"), muted=-120.0),
        _measure("functional.bss:bss_eval", Output("sir", "SIR", "dB", key="sir"), **_SOURCES),
        _measure("functional.bss:bss_eval", Output("sar", "SAR", "dB", key="sar"), **_SOURCES),
        _measure("functional.ratios:sa_sdr", Output("sa_sdr", "SA-SDR", "dB"), axes=1),
        _measure("functional.silence:pes", Output("pes", "PES", "dB", False), **_SILENCE),
        _measure("functional.silence:eps", Output("eps", "EPS", "dB", False, absent_is_best=True), **_SILENCE),
        *map(_rating, ("csig", "cbak", "covl")),
        _measure("functional.composite:ssnr", Output("ssnr", "SSNR", "dB"), **_SPEECH),
        _measure("functional.composite:llr", Output("llr", "LLR", "", False, 3), start="llr", **_SPEECH),
        _measure("functional.composite:wss", Output("wss", "WSS", "", False), start="wss", **_SPEECH),
        _measure("functional.spectral:mrstft", Output("mrstft", "MR-STFT", "", False, 3), **_FRAMED),
        _measure("functional.spectral:stft_distance", Output("stft_distance", "STFT dist.", "", False, 3), **_FRAMED),
        _measure("functional.spectral:mel_distance", Output("mel_distance", "Mel dist.", "", False, 3), **_FRAMED),
        _measure("functional.spectral:compressed_mse", Output("compressed_mse", "cMSE", "", False, None), **_FRAMED),
        _measure("functional.spectral:lsd", Output("lsd", "LSD", "", False), **_FRAMED),
        _measure("functional.cepstral:mcd", Output("mcd", "MCD", "dB", False), **_FRAMED),
        _measure("functional.waveform:l1", Output("l1", "L1", "", False, None)),
        _measure("functional.waveform:mse", Output("mse", "MSE", "", False, None)),
        _measure(
            "functional.music:csdr",
            Output("csdr", "cSDR", "dB", summary="median"),
            Output("csdr_dropped", "Frames dropped", "", False, 0, "sum", key="dropped"),
            start="csdr", **_FRAMES_OF_STEMS,
        ),
        _measure("functional.music:usdr", Output("usdr", "uSDR", "dB"), axes=2),
        _image("isr"),
        _measure(
            "learned.dnsmos:dnsmos",
            *(Output(f"dnsmos_{key}", f"DNSMOS {key.upper()}", key=key) for key in ("sig", "bak", "ovrl", "p808")),
            name="dnsmos", start="dnsmos", against=None, whole=True, extra="dnsmos", skipped="no samples",
        ),
        _errors("wer", "words"),
        _errors("cer", "characters"),
    )
}  # fmt: skip
# What these names mean for the stems of music.
FOR_STEMS = {
    "sdr": replace(CATALOG["sdr"], outputs=(Output("sdr", "SDR (v3)", "dB"),)),
    **{name: _image(name) for name in ("sir", "sar")},
    **{name: replace(CATALOG[name], axes=2, options={"pool_channels": True}) for name in ("pes", "eps")},
}
MUSEVAL_FRAMES = _measure(
    "starts:museval_frames", Output("museval", "", summary="text"), start="museval_frames", axes=2
)
OUTPUTS = {output.name: output for entry in CATALOG.values() for output in entry.outputs}

DEFAULT = ("snr", "si_sdr", "segsnr", "sdi", "pesq", "stoi", "estoi", "sdr")
DEFAULT_FOR_STEMS = ("csdr", "usdr", "pes", "eps")
DEFAULT_WITHOUT_REFERENCE = ("dnsmos",)

# pystoi and mir_eval in the pool give the columns of their native twins.
_TWINS = {f"torch_kudio.callbacks.scorers:{name}": CATALOG[name] for name in ("stoi", "estoi", "sdr")}
_BY_SOURCE = _TWINS | {str(entry.source): entry for entry in reversed(CATALOG.values())}
_SET_BY_THE_CALL = ("estimate", "reference", "sample_rate", "lengths")


def measure(
    metric: Entry,
    name: str | None = None,
    *,
    label: str | None = None,
    unit: str | None = None,
    maximize: bool | None = None,
    axes: int | None = None,
    **options: Any,
) -> Measure:
    """Describe a metric or set its options, for wherever metrics are named.

    Args:
        metric: The name of a built-in metric, a function or a `Measure`.
        name: Of its column. If it has several, their names start with this.
        label: For the headings of tables, like `unit`, and `maximize`, which says whether higher is better.
        axes: For a function of your own that needs `(items, sources, time)`: 1.
        options: They go to its function.

    >>> narrow = measure("pesq", "narrow", mode="nb")
    >>> narrow.name, narrow.options
    ('narrow', {'mode': 'nb'})
    """
    if isinstance(metric, functools.partial) and not metric.args:
        options, metric = metric.keywords | options, metric.func
    found = _named(metric) if isinstance(metric, str) else metric if isinstance(metric, Measure) else _of(metric)
    if options:
        found = _with_options(found, options)
    if axes is not None and axes != found.axes:
        if found.built_in or axes not in (0, 1, 2):
            raise InputError(f"axes is 0, 1 or 2, and is for a function of your own; {found.name} cannot take {axes}.")
        found = replace(found, axes=axes)
    if name is not None:
        if not isinstance(name, str) or not name or name != name.strip():
            raise InputError(f"A measure's name must be text without spaces at its ends, not {name!r}.")
        own_label = not found.built_in and found.outputs[0].label == found.name
        found, label = found.renamed(name), name if own_label and label is None else label
    given = {"label": label, "unit": unit, "maximize": maximize if maximize is None else bool(maximize)}
    if facts := {key: value for key, value in given.items() if value is not None}:
        found = replace(found, outputs=tuple(_described(output, facts, found) for output in found.outputs))
    return found


def chosen(
    metrics: Metrics, *, pesq_mode: str = "auto", pesq_scale: str = "lqo", stems: bool = False, reference: bool = True
) -> tuple[Measure, ...]:
    """The measures for an argument `metrics`, in order and once each."""
    if metrics is None:
        metrics = DEFAULT_FOR_STEMS if stems else DEFAULT if reference else DEFAULT_WITHOUT_REFERENCE
    elif isinstance(metrics, str):
        metrics = [name for name in metrics.split(",") if name.strip()]
    elif callable(metrics) or isinstance(metrics, Measure):
        metrics = [metrics]
    if not isinstance(metrics, Iterable) or not (entries := list(metrics)):
        raise InputError(f"metrics must hold a function or at least one of: {', '.join(CATALOG)}.")
    found = [measure(entry) for entry in entries]
    if stems or any(entry.axes == 2 for entry in found):
        found = [for_stems(entry) for entry in found]
    if (pesq_mode, pesq_scale) != ("auto", "lqo"):
        found = [_of_kind(entry, pesq_mode, pesq_scale) for entry in found]
    columns: dict[str, Measure] = {}
    for entry in found:
        for output in entry.outputs:
            first = columns.setdefault(output.name, entry)
            if (first.source, first.options) != (entry.source, entry.options):
                raise InputError(f'Two metrics fill the column {output.name!r}. Name one: tk.measure(metric, "name").')
    return tuple(dict.fromkeys(columns.values()))


def configured(measures: Iterable[Measure], **options: Any) -> list[Measure]:
    """The measures with some options set on each built-in one that has them. None sets nothing."""
    measures = list(measures)
    for name, value in ((name, value) for name, value in options.items() if value is not None):
        takers = [entry for entry in measures if entry.built_in and name in parameters_of(entry.function)]
        if not takers:
            raise InputError(
                f"None of the metrics takes the {name} {value!r}. Add the one that it is for to --metrics."
            )
        measures = [measure(entry, **{name: value}) if entry in takers else entry for entry in measures]
    return measures


def for_stems(entry: Measure) -> Measure:
    """What a measure stands for where the signals are the stems of music."""
    for name, meant in FOR_STEMS.items():
        general = CATALOG[name]
        if (entry.source, entry.outputs[0].key) == (general.source, general.outputs[0].key):
            own, usual = entry.outputs[0], general.outputs[0]
            return measure(meant, entry.name, label=None if own.label == usual.label else own.label, **entry.options)
    return entry


def entry_of(function: Any) -> Measure | None:
    """The first measure that is computed by one of the package's functions, or by its twin among the callbacks."""
    return _BY_SOURCE.get(source_of(function))


def source_of(function: Any) -> str:
    """Where a function is defined, as the catalog writes it. A user's wrapper only borrows that place."""
    if getattr(function, "__wrapped__", None) is not getattr(function, "measure", None):
        return ""
    return f"{getattr(function, '__module__', '')}:{getattr(function, '__name__', '')}"


def _of_kind(entry: Measure, mode: str, scale: str) -> Measure:
    """PESQ with the call's mode and scale where it has none of its own. Wideband has only one scale."""
    if entry.source != CATALOG["pesq"].source:
        return entry
    kind = {"mode": mode, "scale": "lqo" if entry.options.get("mode") == "wb" else scale}
    return replace(entry, options={**kind, **entry.options})


def _named(name: str) -> Measure:
    key = name.strip().lower().replace("-", "_")
    if key not in CATALOG:
        raise InputError(f"{key!r} is not among the metrics that can be scored by name: {', '.join(CATALOG)}.")
    return CATALOG[key]


def _of(function: Any) -> Measure:
    # An accumulator is callable, but would keep all that it is given.
    if isinstance(function, type) or not callable(function) or hasattr(function, "add_state"):
        raise InputError(f"{function!r} is not a function, a Measure or one of the names {', '.join(CATALOG)}.")
    name, source = name_of(function), source_of(function)
    if source in _TWINS:
        return replace(_TWINS[source], source=source, start=None)
    if entries := [entry for entry in (*CATALOG.values(), *FOR_STEMS.values()) if entry.source == source]:
        fields = {entry.outputs[0].key: entry.outputs[0] for entry in entries}
        if len(fields) == 1:
            return entries[0].renamed(name)
        return replace(
            entries[0], name=name, outputs=tuple(replace(o, name=f"{name}_{o.key}") for o in fields.values())
        )
    against = "reference" if takes_reference(function, {}) else None
    output = Output(name, name, maximize=None, decimals=None)
    return Measure(name, function, (output,), against=against, whole=against is None, skipped="no value")  # type: ignore[arg-type]


def _with_options(entry: Measure, options: dict[str, Any]) -> Measure:
    parameters = parameters_of(entry.function)
    known = [name for name in list(parameters)[1:] if name not in _SET_BY_THE_CALL]
    takes_any = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())
    for name in options:
        if entry.built_in and name in _SET_BY_THE_CALL:
            raise InputError(f"{name} is no option of {entry.name}: it comes with the signals. Leave it out here.")
        if name not in known and (entry.built_in or not (takes_any or name in parameters)):
            raise InputError(f"{entry.name} has no option {name!r}. It takes: {', '.join(known) or 'none'}.")
    options = {**entry.options, **options}
    if not entry.built_in and not takes_reference(entry.function, options):
        entry = replace(entry, against=None, whole=True)
    return replace(entry, options=options)


def _described(output: Output, facts: dict[str, Any], entry: Measure) -> Output:
    scores = [other for other in entry.outputs if other.summarised and other.summary != "sum"]
    if output not in scores:
        return output
    if "label" in facts and len(scores) > 1:
        facts = facts | {"label": f"{facts['label']} {output.key.upper()}"}
    return replace(output, **facts)
