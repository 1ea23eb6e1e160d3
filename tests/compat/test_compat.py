"""The drop-in layer's functions, side by side with kudio 3.9.1."""

import dataclasses
import inspect
import logging
import pickle
import sys

import numpy as np
import pytest

import torch_kudio as tk
from torch_kudio import compat, samples

from ..support.side_by_side import assert_same, both, delayed, kudio, noise, speech_pair

pesq_package = pytest.importorskip("pesq")

RATE = samples.SAMPLE_RATE
RATIOS = ["snr", "si_sdr", "segmental_snr", "sdi"]
FUNCTIONS = [*RATIOS, "pesq", "score", "eval_metrics", "check_metrics_install", "find_delay", "align"]


@pytest.fixture(scope="module")
def pair():
    return speech_pair()


def pcm(signal, dtype):
    info = np.iinfo(dtype)
    half = (info.max - info.min + 1) / 2
    return np.round(0.5 * signal.astype(np.float64) * half + (info.min + half)).astype(dtype)


# The surface


def parameters(function):
    return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]


@pytest.mark.parametrize("name", [*FUNCTIONS, "AudioEvaluate", "Alignment", "DependencyError"])
def test_signatures_and_defaults(name):
    assert parameters(getattr(compat, name)) == parameters(getattr(kudio, name))


@pytest.mark.parametrize("name", ["AudioEvaluate", "Alignment"])
def test_classes_have_the_same_members(name):
    ours, theirs = getattr(compat, name), getattr(kudio, name)
    members = [member for member in dir(theirs) if not member.startswith("_")]
    assert [member for member in dir(ours) if not member.startswith("_")] == members
    for member in members:
        if callable(getattr(theirs, member)):
            assert parameters(getattr(ours, member)) == parameters(getattr(theirs, member))


def test_every_name_of_both_modules_is_there_and_constants_are_equal():
    for module in (sys.modules["kudio.core.evaluator"], sys.modules["kudio.core.align"]):
        for name in module.__all__:
            assert name in compat.__all__
            if name.isupper():
                assert getattr(compat, name) == getattr(module, name)
    assert all(hasattr(compat, name) for name in compat.__all__)


def test_errors_belong_to_the_package_and_survive_pickling():
    assert issubclass(compat.FeatureError, tk.KudioError)
    error = pickle.loads(pickle.dumps(compat.DependencyError("pesq", extra="pesq")))
    assert isinstance(error, tk.DependencyError)
    assert (error.package, error.extra) == ("pesq", "pesq")
    assert str(error).endswith('pip install "torch-kudio[pesq]"')
    assert str(compat.DependencyError("pandas")).endswith("pip install pandas")


# Numbers and result types

FORMS = {
    "float32": lambda x: x,
    "float64": lambda x: x.astype(np.float64),
    "float16": lambda x: x.astype(np.float16),
    "big-endian": lambda x: x.astype(">f8"),
    "backwards": lambda x: x.astype(np.float64)[::-2],
    "list": lambda x: x.tolist(),
    **{name: lambda x, name=name: pcm(x, name) for name in ("uint8", "int16", "uint16", "int32", "int64")},
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", RATIOS)
def test_ratios(pair, name, form):
    assert_same(*both(name, *map(FORMS[form], pair)), tolerance=1e-7)


def test_pcm_against_float(pair):
    assert_same(*both("snr", pcm(pair[0], "int16"), 0.5 * pair[1]), tolerance=1e-7)


@pytest.mark.parametrize("frames", [(400, 160), (256, 256), (100, 333), (24_000, 1), (24_001, 256)])
def test_segmental_snr_takes_its_frames_by_position(pair, frames):
    assert_same(*both("segmental_snr", *pair, *frames), tolerance=1e-7)


@pytest.mark.parametrize(
    ("rate", "options"),
    [(16_000, {}), (8_000, {}), (16e3, {"mode": "nb"}), (16_000, {"scale": "raw"}), (8_000, {"scale": "raw"})],
)
def test_pesq(pair, rate, options):
    assert_same(*both("pesq", *pair, rate, **options), tolerance=1e-6)


@pytest.mark.parametrize(
    ("rate", "metrics", "options"),
    [
        (16_000, None, {}),
        (22_050, None, {}),
        (16_000, "estoi", {}),
        (16_000, [], {}),
        (16_000, ("sdi", "pesq", "snr", "sdi"), {"pesq_mode": "nb", "pesq_scale": "raw"}),
        (16_000, ["snr"], {"pesq_mode": "unused"}),
    ],
)
def test_score(pair, rate, metrics, options):
    assert_same(*both("score", *pair, rate, metrics, **options))


@pytest.mark.parametrize(
    ("rate", "options"),
    [(16_000, {}), (8_000, {"pesq_scale": "raw"}), (22_050, {}), (8_000, {"pesq_mode": "wb"})],
)
def test_eval_metrics(pair, rate, options):
    assert_same(*both("eval_metrics", rate, *pair, **options))


def test_a_row_or_a_column_passes_where_kudio_takes_one(pair):
    row, column = pair[0][None], pair[1][:, None]
    assert_same(*both("score", row, column, RATE, ["snr", "stoi"]))
    assert_same(*both("pesq", row, column, RATE))
    assert_same(*both("eval_metrics", RATE, row, column))


def test_real_recordings(recordings):
    soundfile = pytest.importorskip("soundfile")
    for name in ("p232_006", "p232_170"):
        ref, deg = (soundfile.read(recordings / f"voicebank/{kind}/{name}.flac")[0] for kind in ("clean", "enhanced"))
        assert_same(*both("score", ref, deg, RATE))
        assert_same(*both("find_delay", ref, delayed(deg, 77), RATE), tolerance=1e-7)


def test_input_is_not_modified(pair):
    ref, deg = (signal.astype(np.float64) for signal in pair)
    compat.score(ref, deg, RATE)
    compat.align(ref, deg, RATE)
    assert np.array_equal(ref, pair[0])
    assert np.array_equal(deg, pair[1])


# Warnings and refusals


@pytest.mark.parametrize("kept", [23_999, 12_000, 11_999, 0])
@pytest.mark.parametrize("name", RATIOS)
def test_unequal_lengths_warn_up_to_half_and_are_refused_beyond(pair, name, kept):
    for ref, deg in ((pair[0][:kept], pair[1]), (pair[0], pair[1][:kept])):
        ours, theirs = both(name, ref, deg)
        assert_same(ours, theirs)
        assert ours.warnings or ours.error


def test_one_warning_for_all_metrics_points_at_the_caller(pair):
    with pytest.warns(UserWarning, match="24000 samples and deg has 20000") as caught:
        compat.score(pair[0], pair[1][:20_000], RATE)
    assert [warning.filename for warning in caught] == [__file__]


def test_too_little_speech(pair):
    short = [signal[8_000:11_000] for signal in pair]
    ours, theirs = both("score", *short, RATE, ["stoi", "estoi", "snr"])
    assert_same(ours, theirs)
    assert len(ours.warnings) == 2
    ours, theirs = both("eval_metrics", RATE, *short)
    assert_same(ours, theirs)
    assert ours.value[:2] == (None, None)


def test_eval_metrics_of_a_silent_reference(pair):
    ours, theirs = both("eval_metrics", RATE, np.zeros(24_000), pair[1])
    assert_same(ours, theirs)
    assert ours.value == (None, None, None)


@pytest.mark.parametrize("name", RATIOS)
def test_nan_in_gives_nan_out(pair, name):
    assert_same(*both(name, pair[0], np.where(np.arange(24_000) == 99, np.nan, pair[1])))


MONO, STEREO = noise(4_000), noise((4_000, 2))


@pytest.mark.parametrize(
    ("name", "args", "options", "cause"),
    [
        ("snr", (STEREO, STEREO), {}, "mono"),
        ("sdi", (MONO[None], MONO[None]), {}, "mono"),
        ("si_sdr", (1.0, 1.0), {}, "mono"),
        ("segmental_snr", (MONO, MONO, 512, 0), {}, "hop_length"),
        ("score", (STEREO, STEREO, RATE), {}, "mono"),
        ("score", (MONO, MONO, RATE, ["snr", "csig"]), {}, "csig"),
        ("score", (MONO, MONO, RATE, "snr,sdi"), {}, "snr,sdi"),
        ("score", (MONO, MONO, 44_100, ["pesq"]), {}, "44100"),
        ("score", (MONO, MONO, RATE), {"pesq_scale": "mos"}, "mos"),
        ("pesq", (MONO, MONO, 48_000), {}, "48000"),
        ("pesq", (MONO, MONO, 8_000), {"mode": "wb"}, "(?i)wideband"),
        ("pesq", (MONO, MONO, RATE), {"mode": "wb", "scale": "raw"}, "raw"),
        ("pesq", (MONO, MONO, RATE), {"mode": "full"}, "full"),
        ("pesq", (MONO, MONO[:1_000], RATE), {}, "MAX_LENGTH_MISMATCH"),
        ("eval_metrics", (RATE, MONO, MONO[:1_000]), {}, "MAX_LENGTH_MISMATCH"),
        ("find_delay", (STEREO, STEREO, RATE), {}, "mono"),
        ("find_delay", (MONO, MONO, 0), {}, "rate"),
        ("find_delay", (MONO, [], RATE), {}, "empty"),
        ("find_delay", (MONO, MONO, RATE), {"max_seconds": -0.1}, "max_seconds"),
        ("align", (MONO, noise(4_000, seed=1), RATE), {}, "unrelated"),
    ],
)
def test_refusals(name, args, options, cause):
    assert_same(*both(name, *args, **options))
    with pytest.raises(compat.KudioError, match=cause):
        getattr(compat, name)(*args, **options)


@pytest.mark.parametrize("signal", [MONO.astype(complex), ["a", "b"], [None, None]])
def test_what_is_not_a_waveform_is_refused(signal):
    with pytest.raises(ValueError, match="dtype"):
        compat.snr(signal, signal)


def test_all_is_installed():
    assert_same(*both("check_metrics_install"))


def test_without_the_optional_packages_only_pesq_is_lost(pair, monkeypatch, caplog):
    for module in ("pesq", "pystoi", "mir_eval"):
        monkeypatch.setitem(sys.modules, module, None)
    assert compat.check_metrics_install() == compat.check_metrics_install() == (False, True, True)
    assert caplog.text.count("torch-kudio[pesq]") == 1
    assert list(compat.score(*pair, RATE)) == [name for name in compat.METRICS if name != "pesq"]
    assert [type(value) for value in compat.eval_metrics(RATE, *pair)] == [type(None), float, float]
    assert list(compat.AudioEvaluate([], []).get_df()) == ["Enh_method", "STOI", "SDR"]
    for call in (lambda: compat.pesq(*pair, RATE), lambda: compat.score(*pair, RATE, ["snr", "pesq"])):
        with pytest.raises(compat.DependencyError, match="pip install") as caught:
            call()
        assert caught.value.package == "pesq"


# Constants


@pytest.mark.parametrize(("limit", "kept"), [(0.9, 9_000), (0.9, 2_000), (0.0, 23_999), (0.0, 24_000)])
def test_assigning_max_length_mismatch(pair, monkeypatch, limit, kept):
    for package in (compat, kudio):
        monkeypatch.setattr(package.core.evaluator, "MAX_LENGTH_MISMATCH", limit)
    assert_same(*both("si_sdr", pair[0], pair[1][:kept]))
    assert_same(*both("score", pair[0], pair[1][:kept], RATE, ["snr", "sdr"]))


def test_assigning_max_length_mismatch_reaches_pesq(pair, monkeypatch):
    monkeypatch.setattr(compat, "MAX_LENGTH_MISMATCH", 0.9)
    with pytest.warns(UserWarning, match="9000") as caught:
        value = compat.pesq(pair[0], pair[1][:9_000], RATE)
    assert len(caught) == 1
    assert value == pytest.approx(pesq_package.pesq(RATE, pair[0], pair[1][:9_000], "wb"), abs=1e-6)


def test_assigning_min_correlation(pair, monkeypatch):
    found = compat.find_delay(*pair, RATE)
    assert found.confident()
    monkeypatch.setattr(compat, "MIN_CORRELATION", 0.999)
    monkeypatch.setattr(sys.modules["kudio.core.align"], "MIN_CORRELATION", 0.999)
    assert not found.confident()
    assert found.confident(0.5)
    ours, theirs = both("align", *pair, RATE)
    assert_same(ours, theirs)
    assert "0.999" in str(ours.error)
    assert_same(*both("align", *pair, RATE, min_correlation=0))


def test_assigning_metrics(pair, monkeypatch):
    for module in (compat, kudio.core.evaluator):
        monkeypatch.setattr(module, "METRICS", ("sdi", "snr"))
    assert_same(*both("score", *pair, RATE))
    assert_same(*both("score", *pair, RATE, ["stoi"]))


# Delay


@pytest.mark.parametrize("max_seconds", [None, 0.1, 0.004, 0])
@pytest.mark.parametrize("delay", [0, 1, 128, -1, -700])
def test_find_delay(pair, delay, max_seconds):
    deg = delayed(pair[1], delay) + 0.1
    assert_same(*both("find_delay", pair[0], deg, RATE, max_seconds=max_seconds), tolerance=1e-7)


@pytest.mark.parametrize("form", ["float32", "int16", "uint8", "list"])
@pytest.mark.parametrize("delay", [0, 128, -700])
def test_align_keeps_the_samples_and_their_dtype(pair, delay, form):
    ours, theirs = both("align", FORMS[form](pair[0]), FORMS[form](delayed(pair[1], delay)), RATE)
    assert_same(ours, theirs, tolerance=0)
    assert len(ours.value[0]) == 24_000 + min(delay, 0)


def test_an_excerpt_is_found_however_short():
    ours, theirs = both("find_delay", MONO, MONO[1_000:1_400], RATE)
    assert_same(ours, theirs, tolerance=1e-7)
    assert ours.value.delay == -1_000


def test_inverted_polarity_is_logged_and_kept(pair, caplog):
    with caplog.at_level(logging.WARNING, "torch_kudio.compat"):
        _, deg = compat.align(pair[0], -pair[1], RATE)
    assert "polarity" in caplog.text
    assert np.array_equal(deg, -pair[1])
    assert_same(*both("align", pair[0], -pair[1], RATE))


@pytest.mark.parametrize(
    "fields",
    [(0, 1.0, RATE, 9), (1, 0.5, RATE, 9), (-1, 0.4, 8_000, 9), (128, -0.998, RATE, 9), (-5_000, 0.0, 0, 0)],
)
def test_alignment(fields):
    ours, theirs = compat.Alignment(*fields), kudio.Alignment(*fields)
    for name in ("seconds", "milliseconds", "inverted", "strength"):
        assert (getattr(ours, name), type(getattr(ours, name))) == (getattr(theirs, name), type(getattr(theirs, name)))
    assert (str(ours), repr(ours), hash(ours)) == (str(theirs), repr(theirs), hash(theirs))
    assert [ours.confident(m) for m in (None, 0, 0.9)] == [theirs.confident(m) for m in (None, 0, 0.9)]
    for mine, expected in zip(ours.apply(STEREO, MONO[:3_000]), theirs.apply(STEREO, MONO[:3_000]), strict=True):
        assert np.array_equal(mine, expected)
    assert pickle.loads(pickle.dumps(ours)) == ours
    with pytest.raises(dataclasses.FrozenInstanceError):
        ours.delay = 3
