"""STOI and ESTOI against pystoi, live and frozen."""

import functools
import math
import subprocess
import sys

import numpy as np
import pytest
import scipy.signal
import torch
from numpy.testing import assert_allclose
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

import torch_kudio as tk
from torch_kudio import losses

# pystoi 0.4.1 on `pairs_at(rate)`: STOI of each pair, then ESTOI of each.
FROZEN = {
    8000: [[0.62401168, 0.8884783, 0.99040119], [0.24406615, 0.73517653, 0.94920021]],
    10000: [[0.6362645, 0.91174259, 0.99008703], [0.28039231, 0.76588813, 0.96638962]],
    16000: [[0.68430451, 0.91954906, 0.99410701], [0.35728742, 0.76198992, 0.97725433]],
    16001: [[0.68448204, 0.91954487, 0.99410303], [0.35740812, 0.76200233, 0.97732413]],
    22050: [[0.69885888, 0.94596873, 0.99608877], [0.40330502, 0.82724454, 0.9770987]],
    44100: [[0.74010223, 0.9618829, 0.99789582], [0.40360143, 0.82325713, 0.98682736]],
    48000: [[0.75588662, 0.95613451, 0.99797578], [0.4456931, 0.87822603, 0.98727698]],
}


def speech(index):
    return tk.samples.speech()[index].double().numpy()


def in_noise(r, snr_db, seed=0):
    return r + np.random.RandomState(seed).randn(len(r)) * r.std() * 10 ** (-snr_db / 20)


@functools.cache
def pairs_at(rate):
    """Three pairs of different lengths, one with a long pause. Float32 holds their samples exactly."""
    pairs = []
    for index, (seconds, snr_db) in enumerate([(1.5, -5), (1.03, 5), (1.21, 20)]):
        r = speech(4 * index)[: int(seconds * 16000)]
        r[9000:13000] *= index != 2
        r = r if rate == 16001 else scipy.signal.resample_poly(r, rate, 16000)
        pairs.append([x.astype(np.float32) for x in (in_noise(r, snr_db, index), r)])
    return pairs


def ours(pairs, rate, dtype=torch.float32, device="cpu"):
    """STOI and ESTOI of the pairs as one batch, padded with NaN."""
    e, r = (
        pad_sequence([torch.from_numpy(x).to(device, dtype) for x in side], batch_first=True, padding_value=math.nan)
        for side in zip(*pairs, strict=True)
    )
    lengths = [len(r) for _, r in pairs]
    return np.array([function(e, r, rate, lengths=lengths).tolist() for function in (tk.stoi, tk.estoi)])


def theirs(pairs, rate):
    pystoi = pytest.importorskip("pystoi")
    return np.array(
        [
            [pystoi.stoi(r.astype(float), e.astype(float), rate, extended) for e, r in pairs]
            for extended in (False, True)
        ]
    )


def assert_equals_pystoi(pairs, rate, monkeypatch):
    expected = theirs(pairs, rate)
    for kernels in "10":
        monkeypatch.setenv("TORCH_KUDIO_KERNELS", kernels)
        assert_allclose(ours(pairs, rate), expected, atol=1e-5, rtol=0)
    return expected


@pytest.mark.parametrize("rate", FROZEN)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_equals_the_frozen_values(device, form, dtype, rate):
    assert_allclose(ours(pairs_at(rate), rate, dtype, device), FROZEN[rate], atol=1e-5, rtol=0)


@pytest.mark.parametrize("rate", FROZEN)
def test_the_frozen_values_are_pystois(rate):
    assert_allclose(theirs(pairs_at(rate), rate), FROZEN[rate], atol=1e-7, rtol=0)


def test_equals_pystoi_on_real_speech(voicebank, monkeypatch):
    pairs = [(item[index % 2], item[2]) for index, item in enumerate(voicebank[::2])]
    assert_equals_pystoi(pairs, 16000, monkeypatch)


def test_equals_pystoi_on_real_singing(recordings, monkeypatch):
    soundfile = pytest.importorskip("soundfile")
    voice, drums = (
        soundfile.read(recordings / "music" / f"{name}.flac", 4 * 48000, start * 48000)[0][:, 0]
        for name, start in (("vox_lead", 8), ("end_drums", 16))
    )
    drums *= voice.std() / drums.std()
    assert assert_equals_pystoi([(voice + drums, voice)], 48000, monkeypatch).max() < 0.99


@pytest.mark.parametrize("rate", [10000, 16000])
@pytest.mark.parametrize("cutoff", [1000, 3000])
def test_equals_pystoi_on_low_passed_audio_in_float32(monkeypatch, cutoff, rate):
    """The upper bands hold next to nothing, yet each counts as much as any other."""
    r = speech(5)[:24000]
    sections = scipy.signal.butter(12, cutoff, fs=rate, output="sos")
    e, r, dull_e, dull_r = (
        x.astype(np.float32) for x in (in_noise(r, 10), r, *scipy.signal.sosfilt(sections, [in_noise(r, 10), r]))
    )
    assert_equals_pystoi([(dull_e, r), (e, dull_r), (dull_e, dull_r)], rate, monkeypatch)


@pytest.mark.parametrize(("rate", "edge"), [(10000, 256 + 40 * 128), (16000, 8601)])
def test_lengths_on_either_side_of_a_frame_boundary(monkeypatch, rate, edge):
    r = in_noise(speech(2)[5000:15000], 20, 1)
    assert_equals_pystoi([(in_noise(r, 0)[:n], r[:n]) for n in range(edge - 2, edge + 3)], rate, monkeypatch)


def test_thirty_one_frames_are_the_least(monkeypatch):
    r = np.random.RandomState(1).randn(256 + 30 * 128 + 1)
    e = in_noise(r, 0)
    assert np.isnan(ours([(e[:-1], r[:-1])], 10000)).all()
    assert np.isnan(ours([(e[:-1], r[:-1]), (e, r)], 10000)).tolist() == [[True, False]] * 2
    assert_equals_pystoi([(e, r)], 10000, monkeypatch)


def test_a_little_speech_in_silence_is_skipped(device, form):
    r = torch.stack([pad(tk.samples.speech()[0][8000:11200], (14400, 14400)), tk.samples.speech()[0][:32000]])
    r = r.to(device)
    for function, loss in ((tk.stoi, losses.STOILoss), (tk.estoi, losses.ESTOILoss)):
        value = function(r + 0.01 * r.flip(-1), r, 16000)
        assert value.isnan().tolist() == [True, False]
        assert loss(16000)(r + 0.01 * r.flip(-1), r).item() == pytest.approx(1 - value[1].item(), abs=1e-6)


def test_estoi_of_noise_may_be_negative(monkeypatch):
    r = speech(0)[:16000]
    pairs = [(np.random.RandomState(seed).randn(16000), r) for seed in range(4)]
    assert assert_equals_pystoi(pairs, 16000, monkeypatch)[1].min() < -0.005


@pytest.mark.parametrize("loss", [losses.STOILoss, losses.ESTOILoss])
def test_exact_zeros_in_the_estimate_leave_the_gradient_finite(device, form, loss):
    e, r = (x.to(device) for x in tk.samples.noisy_pair(clips=2, seconds=1.5))
    e[0, 4000:16000], e[1, 9000:9600] = 0, 0
    grads = torch.autograd.grad(loss(16000)(e.requires_grad_(), r.requires_grad_()), (e, r))
    assert all(grad.isfinite().all() and grad.any(-1).all() for grad in grads)


def test_stoi_of_a_gated_estimate_equals_pystois(form):
    """ESTOI has no such oracle: pystoi fills the zeros with random noise."""
    r = speech(3)[:32000]
    pairs = [(in_noise(r, 10) * (np.arange(32000) // size % 2), r) for size in (1000, 9000)]
    assert_allclose(ours(pairs, 16000)[0], theirs(pairs, 16000)[0], atol=1e-5, rtol=0)


@pytest.mark.parametrize("rate", [0, 16, 16000.5, "16000", None, 10**6])
def test_bad_sample_rates_are_refused(rate):
    with pytest.raises(tk.InputError, match="sample_rate"):
        tk.stoi(torch.ones(16000), torch.ones(16000), rate)


ODD_RATE_SCRIPT = """
import os, re, torch, torch_kudio as tk

def megabytes(field):
    return int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1]) / 1024

e, r = torch.randn(2, 2, 80005)
tk.stoi(e[:, :16000], r[:, :16000], 16000)
before = megabytes("VmRSS")
for os.environ["TORCH_KUDIO_KERNELS"] in "10":
    assert tk.stoi(e, r, 16001).isfinite().all()
print(megabytes("VmHWM") - before)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_an_odd_rate_needs_little_memory():
    """A dense filter bank for 10000 / 16001 would take 640 MB in float32."""
    result = subprocess.run([sys.executable, "-c", ODD_RATE_SCRIPT], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    assert float(result.stdout) < 400


def test_a_loss_refuses_a_rate_in_kilohertz_when_it_is_made():
    with pytest.raises(tk.InputError, match="Give it in Hz"):
        tk.losses.STOILoss(16)
