"""PESQ against the `pesq` package, and on the inputs where that package misleads or crashes."""

import math
import sys

import numpy as np
import pytest
import torch
from scipy import signal
from torch.testing import assert_close

import torch_kudio as tk
from torch_kudio import callbacks, samples
from torch_kudio.callbacks import long_clips, rates
from torch_kudio.formulas import scores_of
from torch_kudio.primitives import conversion

package = pytest.importorskip("pesq")

pytestmark = pytest.mark.filterwarnings("error::torch_kudio.errors.KudioWarning")

RATE = 16_000


def oracle(e, r, rate=RATE, mode="wb"):
    return package.pesq(rate, np.asarray(r), np.asarray(e), mode)


def resampled(x, old, new):
    return torch.from_numpy(signal.resample_poly(x.numpy(), new, old, axis=-1))


def bursts(count, rate=8000):
    """`count` utterances of 0.3 s with pauses of 0.3 s, as `(noisy, clean)`."""
    generator = np.random.default_rng(0)
    gate = np.tile(np.repeat([1.0, 0.0], int(0.3 * rate)), count)
    clean = 0.1 * gate * generator.normal(size=len(gate))
    return clean + 0.003 * generator.normal(size=len(gate)), clean


@pytest.fixture
def pair():
    noisy, clean = samples.noisy_pair(clips=1, seconds=2, snr_db=25)
    return noisy[0], clean[0]


def test_it_is_exported_twice():
    assert tk.pesq is callbacks.pesq


@pytest.mark.parametrize(
    ("rate", "mode", "scale", "band"),
    [
        (16000, "auto", "lqo", "wb"),
        (16000, "wb", "lqo", "wb"),
        (16000, "nb", "lqo", "nb"),
        (16000, "auto", "raw", "nb"),
        (8000, "auto", "lqo", "nb"),
        (8000, "nb", "raw", "nb"),
    ],
)
def test_every_mode_and_scale(pair, rate, mode, scale, band):
    e, r = (resampled(x, RATE, rate) for x in pair)
    value, muted = tk.pesq(torch.stack([e, 0 * e]), r[None], rate, mode=mode, scale=scale).tolist()
    lqo = value if scale == "lqo" else 0.999 + 4 / (1 + math.exp(4.6607 - 1.4945 * value))
    assert lqo == pytest.approx(oracle(e, r, rate, band), abs=1e-6)
    assert muted == (1 if scale == "lqo" else -0.5)
    assert callbacks.pesq_label(rate, mode, scale).lower() == f"pesq ({band}, {scale})"


@pytest.mark.parametrize(
    ("rate", "options", "message"),
    [
        (8000, {"mode": "wb"}, "at least 16000"),
        (11025, {"mode": "wb"}, "at least 16000"),
        (16000, {"mode": "wb", "scale": "raw"}, "no raw scale"),
        (16000, {"mode": "wide"}, "'auto', 'nb' or 'wb'"),
        (16000, {"scale": "mos"}, "'lqo' or 'raw'"),
        (16000, {"workers": -1}, "workers"),
        (16, {}, "at least 4000 Hz"),
    ],
)
def test_undefined_options_are_refused(pair, rate, options, message):
    with pytest.raises(tk.InputError, match=message):
        tk.pesq(*pair, rate, **options)


def test_pcm_gives_the_package_s_number(pair):
    e, r = ((x * 32767).short().numpy() for x in pair)
    assert tk.pesq(e, r, RATE).item() == pytest.approx(oracle(e, r), abs=1e-6)


@pytest.mark.parametrize(("rate", "target"), [(48000, 16000), (44100, 16000), (22050, 16000), (11025, 8000)])
def test_other_rates_go_through_torchaudio(pair, rate, target):
    e, r = (resampled(x, RATE, rate) for x in pair)
    converted = (long_kaiser(x, rate, target) for x in (e, r))
    expected = oracle(*converted, target, "wb" if target == RATE else "nb")
    padded = (torch.nn.functional.pad(x, (0, 999), value=math.nan) for x in (e, r))
    with torch.autocast("cpu", torch.bfloat16):
        assert tk.pesq(*padded, rate, lengths=len(e)).item() == pytest.approx(expected, abs=1e-6)


def long_kaiser(signal, rate, target):
    options = ("sinc_interp_kaiser", conversion.ZERO_CROSSINGS, conversion.ROLLOFF, conversion.BETA)
    resample = pytest.importorskip("torchaudio.transforms").Resample(rate, target, *options, dtype=torch.float64)
    return resample.to(signal.dtype)(signal)


@pytest.mark.parametrize("rate", [22050, 44100, 48000, 96000])
@pytest.mark.parametrize("added", [8050, 9000, "noise"])
def test_what_lies_above_the_band_is_not_folded_into_it(rate, added):
    soxr, _ = pytest.importorskip("soxr"), pytest.importorskip("torchaudio")
    r = torch.from_numpy(soxr.resample(samples.speech()[0][:32000].double().numpy(), RATE, rate))
    noise = torch.randn(len(r), generator=torch.Generator().manual_seed(0)) / 10
    e = r + 0.01 * (
        noise if added == "noise" else torch.sin(2 * math.pi * added / rate * torch.arange(len(r)).double())
    )
    expected = oracle(*(torch.from_numpy(soxr.resample(x.numpy(), rate, RATE)) for x in (e, r)), RATE, "wb")
    assert tk.pesq(e, r, rate, workers=0).item() == pytest.approx(expected, abs=0.02)


def test_an_odd_rate_needs_no_giant_filter(pair):
    pytest.importorskip("torchaudio")
    assert tk.pesq(*pair, 16001) == tk.pesq(*pair, RATE)
    assert all(abs(conversion.small_ratio(rate, RATE) * rate / RATE - 1) <= 5e-4 for rate in range(RATE, 384_001, 97))


@pytest.mark.parametrize("rate", [6000, 44100, 384000])
def test_conversion_in_blocks_equals_conversion_at_once(rate, monkeypatch):
    monkeypatch.setattr(conversion, "_BLOCK", 5000)
    x = torch.randn(23456, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    expected = long_kaiser(x, rate, rates.telephone_rate(rate))
    assert_close(rates.convert(x, rate), expected, rtol=0, atol=1e-12)


def test_only_conversion_needs_torchaudio(pair, monkeypatch):
    monkeypatch.setitem(sys.modules, "torchaudio", None)
    assert tk.pesq(*pair, RATE).isfinite()
    with pytest.raises(
        tk.DependencyError, match=r"48000 Hz to 16000 Hz.*not installed.*pip install --no-deps 'torchaudio"
    ):
        tk.pesq(*pair, 48000)


@pytest.mark.parametrize(
    ("version", "command"),
    [("2.8.0", r"'torchaudio==2.8.\*'$"), ("2.13.0+cpu", r"'torchaudio>=2.11' --index-url \S+/whl/cpu$")],
)
def test_a_torchaudio_for_another_torch_is_named_with_its_remedy(pair, version, command, monkeypatch, tmp_path):
    (tmp_path / "torchaudio.py").write_text("raise OSError('Could not load') from OSError('libcudart.so.13 is absent')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "torchaudio", raising=False)
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)(version))
    with pytest.raises(tk.DependencyError, match=f"not built for torch .*libcudart.*--force-reinstall.* {command}"):
        tk.pesq(*pair, 48000)


def test_both_signals_are_taken_whole(pair):
    e, r = pair
    late = torch.cat([torch.zeros(9000), e])
    whole = oracle(late, r)
    assert abs(whole - oracle(late[: len(r)], r)) > 0.05
    assert tk.pesq(late, r, RATE).item() == pytest.approx(whole, abs=1e-6)
    padded = [torch.nn.functional.pad(x, (0, 50000 - len(x)), value=math.nan)[None] for x in (late, r)]
    assert tk.pesq(*padded, RATE, lengths=([len(late)], [len(r)])).item() == pytest.approx(whole, abs=1e-6)


def test_only_the_reference_can_excuse_an_item(pair):
    e, r = (x.repeat(6, 1) for x in pair)
    r[2:4] = 0
    r[2:4, 8000:8800] = pair[1][8000:8800]  # Too brief to be an utterance.
    e[3] = 0
    with pytest.raises(package.NoUtterancesError):
        oracle(e[2], r[2])
    scores = scores_of(tk.pesq, e, r, RATE, lengths=([32000] * 4 + [3999, 0], [32000, 3999] + [32000] * 4))
    assert scores.skipped.tolist() == [False, True, True, True, False, False]
    assert scores.value[[0, 4, 5]].tolist() == pytest.approx([oracle(*pair), 1, 1], abs=1e-6)


@pytest.mark.parametrize("gain", [2.0**-90, 2.0**90])
def test_an_estimate_at_an_absurd_level_is_still_scored(pair, gain):
    e, r = pair
    assert tk.pesq(gain * e, r, RATE).item() == pytest.approx(oracle(e, r), abs=1e-3)


def test_a_minute_of_speech_gets_the_package_s_number():
    e, r = (resampled(x[0], RATE, 8000) for x in samples.noisy_pair(clips=1, seconds=60, snr_db=25))
    assert tk.pesq(e, r, 8000).item() == pytest.approx(oracle(e, r, 8000, "nb"), abs=1e-6)


@pytest.mark.parametrize("folder", ["speech", "voicebank/clean", "voicebank/noisy"])
@pytest.mark.parametrize("band", ["nb", "wb"])
def test_a_minute_of_real_speech_is_not_split(recordings, folder, band):
    soundfile = pytest.importorskip("soundfile")
    r = np.resize(
        np.concatenate([soundfile.read(path)[0] for path in sorted((recordings / folder).iterdir())]), 60 * RATE
    )
    assert not long_clips.safe_pieces(r, r, RATE, band).split


@pytest.mark.parametrize("count", [52, 70])
def test_too_many_utterances_are_split_and_score_like_fewer(count):
    with pytest.warns(tk.KudioWarning, match="50 utterances on the clip.*split at pauses"):
        value = tk.pesq(*bursts(count), 8000)
    assert value.item() == pytest.approx(oracle(*bursts(30), 8000, "nb"), abs=0.05)


@pytest.mark.parametrize("band", ["nb", "wb"])
@pytest.mark.parametrize("cover", ["nothing", "hum", "hiss", "clicks"])
def test_utterances_are_counted_under_what_pesq_does_not_hear(band, cover):
    noisy, r = bursts(52, RATE)
    time = np.arange(len(r))
    r += {"nothing": 0, "hum": np.sin(time / 51), "hiss": 5 * (noisy - r), "clicks": time % 2400 == 1200}[cover]
    assert long_clips.most_utterances(r, RATE, band) >= 52


def test_pieces_are_cut_in_the_same_pauses_of_both_signals():
    r = np.tile(np.concatenate([np.pad(x.numpy(), (0, 4000)) for x in samples.speech()]), 3)
    pieces = long_clips.safe_pieces(np.pad(r, (32000, 0)), r, RATE, "wb").clips
    assert np.array_equal(np.concatenate([reference for _, reference in pieces]), r)
    for estimate, reference in pieces[1:]:
        assert 8 * RATE < len(reference) <= 19 * RATE
        assert np.array_equal(estimate, reference)
        assert np.abs(reference[:800]).max() < 0.01


def test_pieces_are_averaged_by_duration_without_silent_ones_and_with_muted_ones():
    e, r = bursts(52)
    faint = 1e-5 * np.random.default_rng(1).normal(size=40 * 8000)
    e, r = np.concatenate([e, 0 * faint, 0 * e]), np.concatenate([r, faint, r])
    pieces = long_clips.safe_pieces(e, r, 8000, "nb").clips
    assert all(np.abs(reference).max() > 0.1 for _, reference in pieces)
    values = [oracle(*piece, 8000, "nb") if piece[0].any() else 1 for piece in pieces]
    assert 1 in values
    with pytest.warns(tk.KudioWarning, match="split"):
        value = tk.pesq(e, r, 8000)
    assert value.item() == pytest.approx(np.average(values, weights=[len(piece[1]) for piece in pieces]))
