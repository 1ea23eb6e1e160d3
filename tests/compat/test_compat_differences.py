"""Where the drop-in layer parts from kudio on purpose, with kudio's answer beside the right one."""

import math

import numpy as np
import pytest
from scipy.signal import firwin, resample_poly

from torch_kudio import compat

from ..support.side_by_side import both, delayed, kudio, noise, speech_pair

pesq_package = pytest.importorskip("pesq")
pystoi = pytest.importorskip("pystoi")

RATE = 16_000
SILENCE = np.zeros(24_000, np.float32)


@pytest.fixture(scope="module")
def pair():
    return speech_pair()


@pytest.mark.parametrize("name", ["snr", "si_sdr"])
def test_a_copy_scores_120_db(pair, name):
    ours, theirs = both(name, pair[0], pair[0])
    assert ours.value == pytest.approx(120, abs=0.01)
    assert theirs.value > 130


@pytest.mark.parametrize("name", ["snr", "si_sdr", "sdi"])
def test_level_does_not_matter(pair, name):
    expected = getattr(kudio, name)(*pair)
    ours, theirs = both(name, *(1e-7 * signal.astype(np.float64) for signal in pair))
    assert ours.value == pytest.approx(expected, rel=1e-7)
    assert theirs.value != pytest.approx(expected, rel=0.1)


def test_a_muted_estimate_gets_the_worst_scores(pair):
    scores = compat.score(pair[0], SILENCE, RATE)
    expected = {"si_sdr": -120, "sdr": -120, "stoi": 0, "estoi": 0, "pesq": 1, "snr": 0, "sdi": 1}
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=1e-6)
    assert compat.pesq(pair[0], SILENCE, RATE, scale="raw") == -0.5
    assert compat.eval_metrics(RATE, pair[0], SILENCE) == pytest.approx((1, 0, -120))
    assert kudio.si_sdr(pair[0], SILENCE) == 0
    assert both("eval_metrics", RATE, pair[0], SILENCE)[1].value == (None, None, None)


@pytest.mark.parametrize("name", ["snr", "si_sdr", "segmental_snr", "sdi"])
def test_a_silent_reference_has_no_ratio(pair, name):
    ours, theirs = both(name, SILENCE, pair[1])
    assert math.isnan(ours.value)
    assert math.isfinite(theirs.value)


def test_si_sdr_takes_a_constant_for_silence(pair):
    assert compat.si_sdr(pair[0], SILENCE + 0.1) == pytest.approx(-120)
    assert math.isnan(compat.si_sdr(SILENCE + 0.1, pair[1]))


@pytest.mark.parametrize("name", ["snr", "si_sdr", "segmental_snr", "sdi"])
def test_empty_signals_have_no_ratio(name):
    assert math.isnan(getattr(compat, name)([], []))


@pytest.mark.parametrize(
    ("name", "size", "silent"),
    [("pesq", 3_000, False), ("pesq", 24_000, True), ("sdr", 24_000, True), ("stoi", 99, False)],
)
def test_an_unscorable_reference_warns_and_costs_only_that_metric(pair, name, size, silent):
    ref, deg = (SILENCE if silent else pair[0])[-size:], pair[1][-size:]
    ours, theirs = both("score", ref, deg, RATE, [name, "snr"])
    assert theirs.error is not None
    assert math.isnan(ours.value[name])
    assert math.isnan(ours.value["snr"]) == silent
    assert [message.split()[0] for message in ours.warnings] == [name.upper()]


@pytest.mark.parametrize("sample", [np.nan, np.inf])
def test_one_bad_sample_makes_every_score_nan(pair, sample):
    ours, theirs = both("score", pair[0], np.where(np.arange(24_000) == 99, sample, pair[1]), RATE)
    assert np.isnan([ours.value[name] for name in compat.METRICS]).all()
    assert theirs.error is not None


def test_a_negative_estoi_is_a_score(pair):
    deg = noise(24_000, seed=3)
    expected = pystoi.stoi(pair[0], deg, RATE, extended=True)
    ours, theirs = both("score", pair[0], deg, RATE, "estoi")
    assert expected < 0
    assert ours.value["estoi"] == pytest.approx(expected, abs=1e-5)
    assert math.isnan(theirs.value["estoi"])


def test_pesq_takes_both_signals_whole(pair):
    ref, deg = pair[0], delayed(pair[1], 8_000)
    expected = pesq_package.pesq(RATE, ref, deg, "wb")
    ours, theirs = both("score", ref, deg, RATE, ["pesq", "snr"])
    assert ours.value == pytest.approx({"pesq": expected, "snr": theirs.value["snr"]}, abs=1e-6)
    assert abs(theirs.value["pesq"] - expected) > 0.01
    assert len(ours.warnings) == len(theirs.warnings) == 1
    assert both("pesq", ref, deg, RATE)[0].value == pytest.approx(expected, abs=1e-6)


def test_pesq_of_seventy_utterances_is_split(pair):
    # kudio is not run: the pesq package would end the process.
    ref, deg = (np.tile(np.concatenate([signal[8_000:17_600:2], SILENCE[:2_400]])[2_400:], 70) for signal in pair)
    with pytest.warns(UserWarning, match="split"):
        value = compat.pesq(ref, deg, 8_000)
    assert value == pytest.approx(pesq_package.pesq(8_000, ref[:48_000], deg[:48_000], "nb"), abs=0.1)


def test_sdr_of_an_upsampled_reference(pair):
    # kudio is not run: its system is singular here, so how far off it is depends on the machine's rounding.
    narrow = np.pad(resample_poly(pair[0].astype(np.float64), 1, 2), 1_000)
    ref = resample_poly(narrow, 2, 1, window=firwin(801, 0.45, window=("kaiser", 14)))
    deg = ref + noise(len(ref), ref.std() * 10**-0.5, seed=1)
    assert compat.score(ref, deg, RATE, "sdr")["sdr"] == pytest.approx(10, abs=0.2)


def test_silence_has_no_delay(pair):
    ours, theirs = both("find_delay", pair[0], SILENCE, RATE)
    assert (ours.value.delay, ours.value.correlation, ours.value.confident()) == (0, 0, False)
    assert theirs.value.delay == -23_999


def test_two_clicks_do_not_make_a_match():
    ref, deg = noise(4_000, 0.01), noise(4_000, 0.01, seed=1)
    ref[0] = deg[-1] = 1
    ours, theirs = both("find_delay", ref, deg, RATE)
    assert not ours.value.confident()
    assert (theirs.value.overlap, theirs.value.strength) == (1, pytest.approx(1))


def test_nan_is_never_aligned(pair):
    deg = np.where(np.arange(24_000) == 99, np.nan, pair[1])
    assert math.isnan(compat.find_delay(pair[0], deg, RATE).correlation)
    with pytest.raises(compat.FeatureError, match="NaN"):
        compat.align(pair[0], deg, RATE, min_correlation=0)


@pytest.mark.parametrize("frames", [(0, 256), (512, -1)])
def test_frames_must_be_positive(pair, frames):
    ours, theirs = both("segmental_snr", *pair, *frames)
    assert isinstance(ours.error, ValueError)
    assert theirs.error is None
