"""The table of built-in metrics. An entry here is all that a metric needs to be scored by name.

`selection.py` turns what a user passes as `metrics` into entries like these. Nothing in this package imports torch:
an entry says where its function is, and imports it on first use.
"""

from dataclasses import replace
from typing import Any

from ..measures import Measure, Output

_TOO_LITTLE_SPEECH = "too little speech in the reference"
_TOO_SHORT = "too short a clip"
TRY_PER_STEM = " (try drop_per_stem=True)"  # A measure that has this option set leaves it out of its reason.
_NO_FRAME_LEFT = f"every frame is dropped{TRY_PER_STEM}"
_NO_INTERFERENCE = "no other reference sounds"
_NO_FRAME_FOR_SIR = f"{_NO_INTERFERENCE} or {_NO_FRAME_LEFT}"


def _entry(source: str, *outputs: Output, name: str | None = None, **facts: Any) -> Measure:
    """A built-in metric. It is named like its first output, unless `name` is given. `facts` are `Measure`'s fields."""
    name = name or outputs[0].name
    assert all(output.name.startswith(name) for output in outputs), f"The columns of {name} must start with its name."
    assert len({output.key for output in outputs}) == len(outputs), f"Each output of {name} needs its own key."
    return Measure(name, f"torch_kudio.{source}", outputs, **facts)


def _pesq(name: str, **options: str) -> Measure:
    return _entry(
        "callbacks.perceptual:pesq",
        Output(name, label="PESQ"),
        options=options,
        whole=True,
        waits=True,
        extra="pesq",
        skipped=_TOO_LITTLE_SPEECH,
        muted=1.0,
    )


def _composite(name: str, unit: str = "") -> Measure:
    return _entry(
        "functional.composite:composite",
        Output(name, label=name.upper(), unit=unit, key=name),
        waits=True,
        extra="pesq",
        skipped=_TOO_LITTLE_SPEECH,
        muted=1.0,
    )


def _bss_eval_v4(name: str, skipped: str = _NO_FRAME_LEFT) -> Measure:
    return _entry(
        "functional.music:bss_eval_v4",
        Output(name, label=f"{name.upper()} (v4)", unit="dB", summary="median", key=name),
        axes=2,
        skipped=skipped,
    )


def _visqol(name: str, extra: str | None = None, **options: str) -> Measure:
    return _entry(
        "functional.visqol.score:visqol",
        Output(name, label="ViSQOL"),
        options=options,
        whole=True,
        mixes_channels=True,
        ignores_delay=True,
        extra=extra,
        muted=1.0,
    )


def _learned(module: str, name: str, *outputs: Output, **facts: Any) -> Measure:
    """A plain function around a network, which its module's `load` gives. It takes the signals whole."""
    loader = f"torch_kudio.learned.{module}:load"
    return _entry(f"learned.{module}:{name}", *outputs, name=name, loader=loader, whole=True, **facts)


def _error_rate(name: str, units: str) -> Measure:
    errors, total = f"{name}_errors", f"{name}_{units}"
    return _entry(
        f"learned.words:{name}",
        Output(name, label=name.upper(), unit="%", maximize=False, decimals=1, summary="pooled", parts=(errors, total)),
        Output(errors, label=errors, summary="count", key="errors"),
        Output(total, label=total, summary="count", key="total"),
        Output(f"{name}_transcript", label="transcript", summary="text", parts=(name,), key="transcript"),
        Output(f"{name}_text", label="text", summary="text", parts=(name,), key="text"),
        Output(f"{name}_method", label="method", summary="text", parts=(name,), key="method"),
        against="text",
        whole=True,
        extra="asr",
    )


_ENTRIES = (
    _entry("functional.ratios:snr", Output("snr", label="SNR", unit="dB")),
    _entry("functional.ratios:si_sdr", Output("si_sdr", label="SI-SDR", unit="dB"), muted=-120.0),
    # SI-SNR is another name for SI-SDR.
    _entry("functional.ratios:si_sdr", Output("si_snr", label="SI-SNR", unit="dB"), muted=-120.0),
    _entry("functional.ratios:segmental_snr", Output("segsnr", label="SegSNR", unit="dB")),
    _entry("functional.ratios:sdi", Output("sdi", label="SDI", maximize=False, decimals=3), muted=1.0),
    _pesq("pesq"),
    _pesq("pesq_wb", mode="wb"),
    _pesq("pesq_nb", mode="nb"),
    replace(
        _pesq("pesq_pooled"),
        source="torch_kudio.callbacks.perceptual:pesq_pooled",
        outputs=(Output("pesq_pooled", label="PESQ (nb and wb pooled, LQO)"),),
    ),
    _entry(
        "functional.intelligibility:stoi",
        Output("stoi", label="STOI", decimals=3),
        skipped=_TOO_LITTLE_SPEECH,
        muted=0.0,
    ),
    _entry(
        "functional.intelligibility:estoi",
        Output("estoi", label="ESTOI", decimals=3),
        skipped=_TOO_LITTLE_SPEECH,
        muted=0.0,
    ),
    _entry("functional.bss:sdr", Output("sdr", label="SDR", unit="dB"), muted=-120.0),
    _entry(
        "functional.bss:bss_eval", Output("sir", label="SIR", unit="dB", key="sir"), axes=1, skipped=_NO_INTERFERENCE
    ),
    _entry("functional.bss:bss_eval", Output("sar", label="SAR", unit="dB", key="sar"), axes=1),
    _entry("functional.ratios:sa_sdr", Output("sa_sdr", label="SA-SDR", unit="dB"), axes=1),
    _entry(
        "functional.silence:pes",
        Output("pes", label="PES", unit="dB", maximize=False),
        rate_as="frame_length",
        skipped="no silent frame",
    ),
    _entry(
        "functional.silence:eps",
        Output("eps", label="EPS", unit="dB", maximize=False, absent_is_best=True),
        rate_as="frame_length",
        skipped="no silent frame",
    ),
    _composite("csig"),
    _composite("cbak"),
    _composite("covl"),
    # This is Loizou's segmental SNR, whose frames and window differ from those of segsnr.
    _entry("functional.composite:ssnr", Output("ssnr", label="SSNR", unit="dB"), skipped=_TOO_LITTLE_SPEECH),
    _entry(
        "functional.composite:llr",
        Output("llr", label="LLR", maximize=False, decimals=3),
        skipped=_TOO_LITTLE_SPEECH,
    ),
    _entry("functional.composite:wss", Output("wss", label="WSS", maximize=False), skipped=_TOO_LITTLE_SPEECH),
    _entry(
        "functional.composite:fw_segsnr",
        Output("fw_segsnr", label="fwSegSNR", unit="dB"),
        skipped=_TOO_LITTLE_SPEECH,
        muted=0.0,
    ),
    _entry(
        "functional.composite:cepstral_distance",
        Output("cepstral_distance", label="CD", unit="dB", maximize=False),
        skipped=_TOO_LITTLE_SPEECH,
        muted=10.0,
    ),
    _entry(
        "functional.reverberation:srmr",
        Output("srmr", label="SRMR"),
        against=None,
        whole=True,
        skipped=_TOO_SHORT,
        muted=0.0,
    ),
    _visqol("visqol_speech"),
    _visqol("visqol_lattice", extra="visqol", mapping="lattice"),
    _visqol("visqol_audio", mode="audio"),
    _entry(
        "functional.spectral:mrstft",
        Output("mrstft", label="MR-STFT", maximize=False, decimals=3),
        skipped=_TOO_SHORT,
    ),
    _entry(
        "functional.spectral:stft_distance",
        Output("stft_distance", label="STFT dist.", maximize=False, decimals=3),
        skipped=_TOO_SHORT,
    ),
    _entry(
        "functional.spectral:mel_distance",
        Output("mel_distance", label="Mel dist.", maximize=False, decimals=3),
        skipped=_TOO_SHORT,
    ),
    _entry(
        "functional.spectral:compressed_mse",
        Output("compressed_mse", label="cMSE", maximize=False, decimals=None),
        skipped=_TOO_SHORT,
    ),
    _entry("functional.spectral:lsd", Output("lsd", label="LSD", maximize=False), skipped=_TOO_SHORT),
    _entry("functional.cepstral:mcd", Output("mcd", label="MCD", unit="dB", maximize=False), skipped=_TOO_SHORT),
    _entry("functional.waveform:l1", Output("l1", label="L1", maximize=False, decimals=None)),
    _entry("functional.waveform:mse", Output("mse", label="MSE", maximize=False, decimals=None)),
    _entry(
        "functional.music:csdr",
        Output("csdr", label="cSDR", unit="dB", summary="median"),
        Output("csdr_dropped", label="Frames dropped", maximize=False, decimals=0, summary="sum", key="dropped"),
        axes=2,
        skipped=_NO_FRAME_LEFT,
    ),
    _entry("functional.music:usdr", Output("usdr", label="uSDR", unit="dB"), axes=2),
    _bss_eval_v4("isr"),
    _entry(
        "learned.dnsmos:dnsmos",
        Output("dnsmos_sig", label="DNSMOS SIG", key="sig"),
        Output("dnsmos_bak", label="DNSMOS BAK", key="bak"),
        Output("dnsmos_ovrl", label="DNSMOS OVRL", key="ovrl"),
        Output("dnsmos_p808", label="DNSMOS P808", key="p808"),
        name="dnsmos",
        against=None,
        whole=True,
        extra="dnsmos",
        skipped="no samples",
    ),
    _learned(
        "nisqa",
        "nisqa",
        Output("nisqa_mos", label="NISQA MOS", key="mos"),
        Output("nisqa_noisiness", label="NISQA noisiness", key="noisiness"),
        Output("nisqa_discontinuity", label="NISQA discontinuity", key="discontinuity"),
        Output("nisqa_coloration", label="NISQA coloration", key="coloration"),
        Output("nisqa_loudness", label="NISQA loudness", key="loudness"),
        against=None,
        extra="nisqa",
        skipped=_TOO_SHORT,
    ),
    _learned(
        "distill_mos",
        "distill_mos",
        Output("distill_mos", label="Distill-MOS"),
        against=None,
        resample_to=16_000,
        extra="distillmos",
        skipped="no samples",
    ),
    _learned(
        "speaker",
        "speaker_similarity",
        Output("speaker_similarity", label="Speaker sim.", decimals=3),
        resample_to=16_000,
        ignores_delay=True,
        takes_prompt=True,
        extra="speaker",
        muted=0.0,
    ),
    _error_rate("wer", "words"),
    _error_rate("cer", "characters"),
)

CATALOG = {entry.name: entry for entry in _ENTRIES}
OUTPUTS = {output.name: output for entry in _ENTRIES for output in entry.outputs}

# An entry with several scores also gives each alone, by the name of its column.
SINGLE_COLUMNS = {
    output.name: replace(entry, name=output.name, outputs=(output,))
    for entry in _ENTRIES
    for output in entry.outputs
    if output.is_score and output.name not in CATALOG
}

# These names mean something else when the signals are the stems of music.
FOR_STEMS = {
    "sdr": replace(CATALOG["sdr"], outputs=(Output("sdr", label="SDR (v3)", unit="dB"),)),
    "sir": _bss_eval_v4("sir", skipped=_NO_FRAME_FOR_SIR),
    "sar": _bss_eval_v4("sar"),
    "pes": replace(CATALOG["pes"], axes=2, options={"pool_channels": True}),
    "eps": replace(CATALOG["eps"], axes=2, options={"pool_channels": True}),
}

# A function such as `bss_eval` that is passed in place of a name gives all its outputs. These have no name above.
UNNAMED_OUTPUTS = (
    _entry(
        "functional.bss:bss_eval", Output("sdr", label="SDR", unit="dB", key="sdr"), axes=1, skipped=_NO_INTERFERENCE
    ),
    _bss_eval_v4("sdr", skipped=_NO_FRAME_FOR_SIR),
    _composite("ssnr", unit="dB"),
)

# pystoi and mir_eval, which `torch_kudio.callbacks` runs, fill the same columns as the package's own versions.
REFERENCE_TOOLS = tuple(
    replace(CATALOG[name], source=f"torch_kudio.callbacks.scorers:{name}", waits=True)
    for name in ("stoi", "estoi", "sdr")
)

DEFAULT = ("snr", "si_sdr", "segsnr", "sdi", "pesq", "stoi", "estoi", "sdr")
DEFAULT_FOR_STEMS = ("csdr", "usdr", "pes", "eps")
DEFAULT_WITHOUT_REFERENCE = ("dnsmos",)
