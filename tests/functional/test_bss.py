"""SDR, SIR and SAR against mir_eval, live and frozen, and the inputs on which other tools fail."""

import functools
import math
import subprocess
import sys

import numpy as np
import pytest
import scipy.linalg
import scipy.signal
import torch
from numpy.testing import assert_allclose
from torch.nn.functional import pad

import torch_kudio as tk
from torch_kudio.functional import bss

pytestmark = pytest.mark.filterwarnings("ignore:mir_eval.separation")

# mir_eval 0.8.2 on `mixture(levels)`: SDR, SIR and SAR of each source. Its infinite SIR stands as the ceiling.
FROZEN = {
    (-13,): [[-11.169407], [120.0], [-11.169407]],
    (25,): [[25.122018], [120.0], [25.122018]],
    (60,): [[60.126782], [120.0], [60.126782]],
    (-10, 60): [[-8.817752, 60.138211], [-6.473969, 63.924251], [2.336334, 62.490561]],
    (0, 20, 45): [[0.368837, 20.249923, 45.193965], [2.360172, 21.709995, 46.668518], [6.701532, 25.722821, 50.601736]],
    (-12, 10, 35, 60): [
        [-11.080338, 10.033564, 35.197261, 60.127636],
        [-9.71037, 11.186712, 36.355826, 61.085621],
        [4.748831, 16.674868, 41.503315, 67.162086],
    ],
}
SHORT_NOISE_SDR = 1.417367  # On `short_noise()`.


def speech(index):
    return tk.samples.speech()[index].double().numpy()


def in_noise(r, snr_db, seed=0):
    return r + np.random.RandomState(seed).randn(*r.shape) * r.std() * 10 ** (-snr_db / 20)


@functools.cache
def mixture(levels):
    """Float32 estimates and references. Each estimate is filtered, and holds the other sources and noise."""
    r = np.stack([np.pad(speech(2 * index + len(levels) - 1)[4000:20000], (0, 8)) for index in range(len(levels))])
    noise = np.random.RandomState(len(levels)).randn(*r.shape)
    error = r.sum(0) - r + noise * r.std()
    target = scipy.signal.lfilter([0, 0.8, 0.3, -0.1], 1, r)
    error *= (target.std(-1) / error.std(-1) * 10 ** (-np.array(levels) / 20))[:, None]
    return (target + error).astype(np.float32), r.astype(np.float32)


def short_noise():
    return np.random.RandomState(0).randn(2, 1, 256).astype(np.float32)


def ours(e, r, device="cpu", dtype=torch.float32, **options):
    return np.array([x.tolist() for x in tk.bss_eval(*(torch.tensor(x).to(device, dtype) for x in (e, r)), **options)])


def theirs(e, r):
    separation = pytest.importorskip("mir_eval.separation")
    if not hasattr(separation, "bss_eval_sources"):
        pytest.skip("this mir_eval no longer has BSS-eval")
    ratios = separation.bss_eval_sources(r.astype(float), e.astype(float), compute_permutation=False)[:3]
    return np.minimum(ratios, 120)


@pytest.mark.parametrize("levels", FROZEN, ids=str)
def test_equals_the_frozen_values(device, form, levels):
    e, r = mixture(levels)
    assert_allclose(ours(e, r, device), FROZEN[levels], atol=1e-4, rtol=0)
    for dtype in (torch.float32, torch.float64):
        padded = [pad(torch.tensor(x).to(device, dtype), (0, 700), value=math.nan) for x in (e, r)]
        assert_allclose(tk.sdr(*padded, lengths=e.shape[-1]).cpu(), FROZEN[levels][0], atol=1e-4, rtol=0)


@pytest.mark.parametrize("levels", FROZEN, ids=str)
def test_the_frozen_values_are_mir_evals(levels):
    assert_allclose(theirs(*mixture(levels)), FROZEN[levels], atol=2e-6, rtol=0)


def test_equals_mir_eval_on_real_speech(voicebank, monkeypatch):
    for index, (*estimates, clean) in enumerate(voicebank):
        e = (*estimates, in_noise(clean, 60))[index % 3].astype(np.float32)
        expected = theirs(e[None], clean[None])[0, 0]
        for kernels in "10":
            monkeypatch.setenv("TORCH_KUDIO_KERNELS", kernels)
            assert_allclose(tk.sdr(e, clean.astype(np.float32)).item(), expected, atol=1e-4, rtol=0)


def test_equals_mir_eval_on_real_music(recordings, monkeypatch):
    soundfile = pytest.importorskip("soundfile")
    paths = [recordings / "music" / f"{name}.flac" for name in ("vox_lead", "end_drums", "mallet")]
    r = np.stack([soundfile.read(path, 48000, 18 * 48000, dtype="float32")[0][:, 0] for path in paths])
    e = in_noise(r + 0.1 * np.roll(r, 1, 0), 30).astype(np.float32)
    expected = theirs(e, r)
    for kernels in "10":
        monkeypatch.setenv("TORCH_KUDIO_KERNELS", kernels)
        assert_allclose(ours(e, r), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("taps", [1, 2, 7, 33, 100])
def test_other_filter_lengths_equal_least_squares(device, form, taps):
    e, r = (x[:, 3000:4000].astype(float) for x in mixture((0, 20, 45)))
    shifts = [scipy.linalg.convolution_matrix(source, taps) for source in r]
    whole = np.pad(e, ((0, 0), (0, taps - 1)))
    target, explained = (
        np.stack([a @ np.linalg.lstsq(a, x, rcond=None)[0] for a, x in zip(bases, whole, strict=True)])
        for bases in (shifts, [np.hstack(shifts)] * 3)
    )
    parts = [(target, whole - target), (target, explained - target), (explained, whole - explained)]
    expected = [10 * np.log10((signal**2).sum(-1) / (error**2).sum(-1)) for signal, error in parts]
    assert_allclose(ours(e, r, device, filter_length=taps), expected, atol=1e-4, rtol=0)


def test_the_filter_is_causal_and_has_512_taps(device, form):
    r = pad(torch.randn(8000, generator=torch.Generator().manual_seed(0)), (600, 600)).to(device)
    value = tk.sdr(torch.stack([r.roll(shift) for shift in (0, 511, 512, -1)]), r[None])
    assert value[:2].min() > 119 and value[2:].max() < -8


def test_a_scaled_copy_is_at_the_ceiling(device, form):
    r = torch.from_numpy(speech(0)).to(device)
    for dtype in (torch.float32, torch.float64):
        value = tk.sdr(torch.stack([r, 0.5 * r, -3 * r]).to(dtype), r[None].to(dtype))
        assert_allclose(value.cpu(), 120, atol=0.5)


def test_a_60_db_pair_in_float32(device, form):
    e, r = (x.to(device) for x in tk.samples.noisy_pair(clips=1, snr_db=60))
    assert tk.sdr(e, r).item() == pytest.approx(60, abs=0.1)


def test_noise_shorter_than_the_filter(device, form):
    assert ours(*short_noise(), device)[0, 0] == pytest.approx(SHORT_NOISE_SDR, abs=1e-4)


def test_the_frozen_value_of_short_noise_is_mir_evals():
    assert theirs(*short_noise())[0, 0] == pytest.approx(SHORT_NOISE_SDR, abs=2e-6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_reference_with_an_empty_upper_band(device, form, dtype):
    """Upsampled cleanly and with silent ends, it has a singular autocorrelation matrix."""
    narrow = np.pad(scipy.signal.resample_poly(np.concatenate([speech(0), speech(1)]), 1, 2), 2000)
    r = scipy.signal.resample_poly(narrow, 2, 1, window=scipy.signal.firwin(801, 0.47, window=("kaiser", 18)))
    e, r = (torch.from_numpy(x).to(device, dtype) for x in (in_noise(r, 10), r))
    value = tk.sdr(e.requires_grad_(), r)
    assert value.item() == pytest.approx(10, abs=0.07)
    assert torch.autograd.grad(value, e)[0].isfinite().all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_tones_a_constant_and_a_click_score_just_above_their_si_sdr(device, form, dtype):
    """A tone that fades in and out has a matrix of nearly rank two. The filter can explain 512 / 32000 of the noise."""
    time = np.arange(32000)
    tones = np.sin(np.array([0.01, 0.1, 0.111, 0.141, 0.173, 0.202, 1])[:, None] * time) * np.hanning(32000)
    r = np.vstack([tones, np.full(32000, 0.5), 30 * (time == 100)])
    e, r = (torch.from_numpy(x).to(device, dtype) for x in (r + 0.1 * np.random.RandomState(0).randn(32000), r))
    assert_allclose((tk.sdr(e, r) - tk.si_sdr(e, r, zero_mean=False)).cpu(), 0.05, atol=0.05, rtol=0)


@pytest.mark.parametrize("copy", [[1.0], [0.0, 0.5, -0.2]], ids=["equal", "filtered"])
def test_references_that_are_copies_of_each_other(device, form, copy):
    r = np.pad(speech(0)[:16000], (0, 8))
    r = np.stack([r, scipy.signal.lfilter(copy, 1, r)])
    sdr, sir, sar = ours(in_noise(r, 10), r, device, torch.float64)
    assert_allclose(sdr, tk.sdr(in_noise(r, 10), r), atol=1e-6)
    assert np.isfinite([sdr, sir, sar]).all() and sir[0] > 40
    assert sar[0] == pytest.approx(sdr[0], abs=0.01)


def test_a_silent_source_is_as_if_it_were_not_there(device, form):
    e, r = (np.insert(x, 1, fill, 0) for x, fill in zip(mixture((-10, 60)), (0.1, 0), strict=True))
    assert_allclose(ours(e, r, device), np.insert(FROZEN[-10, 60], 1, math.nan, 1), atol=1e-4, rtol=0)


def test_the_levels_of_the_sources_do_not_matter(device, form):
    e, r = mixture((0, 20, 45))
    gains = np.array([[2.0**-20], [1], [2.0**13]])
    assert_allclose(ours(e * gains[::-1], r * gains, device), FROZEN[0, 20, 45], atol=1e-4, rtol=0)


def test_bad_options_are_refused():
    x = torch.ones(3, 1000)
    for filter_length in (0, 1.5, 10**5):
        with pytest.raises(tk.InputError, match="filter_length"):
            tk.sdr(x, x, filter_length=filter_length)
    for signal, filter_length in ((x[0], 512), (x, 4096)):
        with pytest.raises(tk.InputError, match="sources"):
            tk.bss_eval(signal, signal, filter_length=filter_length)


LONG_TRACK_SCRIPT = """
import re, torch, torch_kudio as tk

def megabytes(field):
    return int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1]) / 1024

r = torch.randn(2, 5 * 60 * 44100)
e = torch.randn_like(r).mul_(0.1).add_(r)
before = megabytes("VmRSS")
ratios = [tk.sdr(e, r), tk.bss_eval(e, r, lengths=r.shape[-1] - 1).sar]
assert (torch.cat(ratios) - 20).abs().max() < 0.01
print(megabytes("VmHWM") - before)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_a_five_minute_stereo_track_needs_well_under_a_gigabyte(form):
    result = subprocess.run([sys.executable, "-c", LONG_TRACK_SCRIPT], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    assert float(result.stdout) < 500


def test_silence_is_found_though_a_batched_fft_leaves_a_trace_in_it(monkeypatch):
    correlate = bss.correlate
    monkeypatch.setattr(bss, "correlate", lambda *given, **options: correlate(*given, **options) + 1e-15)
    e, r = tk.samples.noisy_pair(clips=3, seconds=0.5)
    r[0], e[1] = 0, 0
    for value in (tk.sdr(e, r), *tk.bss_eval(e, r, filter_length=32)):
        assert value[0].isnan() and value[1].item() == pytest.approx(-120) and value[2] > 0
