"""The SNR family against float64 arithmetic and the kudio package, and the inputs that break other tools."""

import functools
import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import torch_kudio as tk
from torch_kudio import losses
from torch_kudio.primitives import numerics

from ..support.cases import LENGTHS, assert_same, signals, with_gradients

FAMILY = ["snr", "si_sdr", "sdi", "segmental_snr"]
LEVELS = [-40, -20, -5, 0, 10, 30, 50, 70, 80]
GAINS = [1e-6, 1e-5, 1e-3, 1.0, 37.0, 1e4]


def array(x):
    return x.detach().cpu().double().numpy()


def exact_snr(e, r, zero_mean=False):
    if zero_mean:
        e, r = e - e.mean(-1, keepdims=True), r - r.mean(-1, keepdims=True)
    signal = (r**2).sum(-1)
    return 10 * np.log10(signal / (((r - e) ** 2).sum(-1) + 1e-12 * signal))


def exact_si_sdr(e, r, zero_mean=True):
    """From the error signal itself, so that nothing cancels."""
    if zero_mean:
        e, r = e - e.mean(-1, keepdims=True), r - r.mean(-1, keepdims=True)
    target = (e * r).sum(-1, keepdims=True) / (r**2).sum(-1, keepdims=True) * r
    guard = 1e-12 * (e**2).sum(-1)
    return 10 * np.log10(((target**2).sum(-1) + guard) / (((e - target) ** 2).sum(-1) + guard))


def exact_segmental_snr(e, r, frame_length, hop_length, skip_silence):
    values = []
    for start in range(0, len(r) - frame_length + 1, hop_length):
        a, b = e[start : start + frame_length], r[start : start + frame_length]
        if b.any() or not skip_silence:
            values.append(np.clip(10 * np.log10((b @ b + 1e-12) / ((a - b) @ (a - b) + 1e-12)), -10, 35))
    return np.mean(values) if values and r.any() else math.nan


def pair_at(levels, time=32000):
    """Float64 speech without a mean, and orthogonal noise: SNR and SI-SDR are both exactly the levels."""
    r = np.resize(array(torch.cat(tk.samples.speech())), time)
    r, noise = r - r.mean(), np.random.RandomState(0).randn(time)
    noise -= noise.mean() + noise @ r / (r @ r) * r
    noise *= np.linalg.norm(r) / np.linalg.norm(noise)
    e = r + 10 ** (-np.array(levels, float)[:, None] / 20) * noise
    return torch.from_numpy(e), torch.from_numpy(r).expand(len(levels), -1)


def assert_exact_over_the_range(device, offset):
    e, r = pair_at(LEVELS)
    gains = torch.tensor(GAINS).reshape(-1, 1, 1)
    e, r = (((x + offset) * gains).float() for x in (e, r))
    for zero_mean in (True, False):
        for estimate in (e, -0.37 * e.flip(0)):  # The second has a gain of its own.
            got = tk.si_sdr(estimate.to(device), r.to(device), zero_mean=zero_mean)
            assert_allclose(array(got), exact_si_sdr(array(estimate), array(r), zero_mean), atol=1e-3, rtol=0)
        got = tk.snr(e.to(device), r.to(device), zero_mean=zero_mean)
        assert_allclose(array(got), exact_snr(array(e), array(r), zero_mean), atol=1e-3, rtol=0)
    expected = ((array(r) - array(e)) ** 2).sum(-1) / (array(r) ** 2).sum(-1)
    assert_allclose(array(tk.sdi(e.to(device), r.to(device))), expected, rtol=2e-4)


@pytest.mark.parametrize("offset", [0.0, 0.5])
def test_exact_at_every_level_and_gain(device, form, offset):
    assert_exact_over_the_range(device, offset)


@pytest.mark.parametrize("offset", [0.0, 0.5])
def test_exact_without_float64(monkeypatch, offset):
    monkeypatch.setenv("TORCH_KUDIO_KERNELS", "0")
    monkeypatch.setattr(numerics, "WITHOUT_FLOAT64", ("cpu",))
    assert_exact_over_the_range("cpu", offset)


def test_exact_on_a_long_signal(device, form):
    e, r = (x.float() for x in pair_at([-40, 80], time=2_000_003))
    assert_allclose(array(tk.si_sdr(e.to(device), r.to(device))), exact_si_sdr(array(e), array(r)), atol=1e-3, rtol=0)


def test_the_gradient_is_exact_at_every_level(device, form):
    e, r = (x.float() for x in pair_at(LEVELS))
    wide = e.double().requires_grad_()
    a, b = wide - wide.mean(-1, keepdim=True), r.double() - r.double().mean(-1, keepdim=True)
    target = (a * b).sum(-1, keepdim=True) / b.square().sum(-1, keepdim=True) * b
    (20 * (target.norm(dim=-1) / (a - target).norm(dim=-1)).log10()).sum().backward()
    e = e.to(device).requires_grad_()
    tk.si_sdr(e, r.to(device)).sum().backward()
    assert ((e.grad.cpu() - wide.grad).norm(dim=-1) / wide.grad.norm(dim=-1)).max() < 1e-3


def assert_equals_kudio(pairs, name):
    kudio = pytest.importorskip("kudio")
    expected = np.array([getattr(kudio, name)(r, e) for e, r in pairs])
    lengths = [len(r) for _, r in pairs]
    for dtype in (torch.float32, torch.float64):
        e, r = (
            torch.nn.utils.rnn.pad_sequence([torch.from_numpy(x).to(dtype) for x in side], batch_first=True)
            for side in zip(*pairs, strict=True)
        )
        got = array(getattr(tk, name)(e, r, lengths=lengths))
        in_db = (lambda x: 10 * np.log10(x)) if name == "sdi" else (lambda x: x)
        assert_allclose(in_db(got), in_db(expected), atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", FAMILY)
def test_equals_kudio_on_the_bundled_speech(form, name):
    random, clips = np.random.RandomState(1), [array(clip) for clip in tk.samples.speech()]
    noises = [10 ** ((15 - 5 * i) / 20) * r.std() * random.randn(len(r)) for i, r in enumerate(clips)]
    assert_equals_kudio([(0.99 * r + noise, r) for r, noise in zip(clips, noises, strict=True)], name)


@pytest.mark.parametrize("name", FAMILY)
def test_equals_kudio_on_real_speech(voicebank, form, name):
    assert_equals_kudio([(e, clean) for *estimates, clean in voicebank for e in estimates], name)


def test_random_batches_equal_the_formulas(form):
    hypothesis = pytest.importorskip("hypothesis")
    st = hypothesis.strategies

    @hypothesis.settings(derandomize=True, deadline=None, max_examples=40, database=None)
    @hypothesis.given(st.lists(st.integers(8, 5000), min_size=1, max_size=4), st.floats(-40, 80), st.floats(-6, 4))
    def check(lengths, level, exponent):
        r, noise = np.random.RandomState(sum(lengths)).randn(2, len(lengths), max(lengths)) * 10**exponent
        e, r = (r + noise * 10 ** (-level / 20)).astype(np.float32), r.astype(np.float32)
        for function, exact in ((tk.si_sdr, exact_si_sdr), (tk.snr, exact_snr)):
            expected = [exact(e[i, :n].astype(float), r[i, :n].astype(float)) for i, n in enumerate(lengths)]
            assert_allclose(array(function(e, r, lengths=lengths)), expected, atol=1e-3, rtol=0)

    check()


def test_segmental_snr_on_random_grids(form):
    hypothesis = pytest.importorskip("hypothesis")
    st = hypothesis.strategies

    @hypothesis.settings(derandomize=True, deadline=None, max_examples=60, database=None)
    @hypothesis.given(st.integers(0, 300), st.integers(1, 120), st.integers(1, 120), st.booleans())
    def check(length, frame_length, hop_length, skip_silence):
        random = np.random.RandomState(length)
        r = random.randn(300) * np.repeat(random.rand(6) > 0.3, 50)
        e = r + random.randn(300) * np.repeat(random.choice([0, 1e-3, 0.3, 10], 10), 30)
        options = {"frame_length": frame_length, "hop_length": hop_length, "skip_silence": skip_silence}
        expected = exact_segmental_snr(e[:length], r[:length], **options)
        assert_allclose(tk.segmental_snr(e, r, lengths=length, **options).item(), expected, atol=1e-9, rtol=0)

    check()


@pytest.mark.parametrize("skip_silence", [False, True])
@pytest.mark.parametrize(("frame_length", "hop_length"), [(512, 256), (480, 120), (700, 111), (100, 333)])
def test_segmental_snr_equals_a_loop(device, form, frame_length, hop_length, skip_silence):
    e, r = (x.float() for x in pair_at([-20, 10, 40]))
    e[:, 3000:6000], r[:, 4000:9000] = 0, 0
    options = {"frame_length": frame_length, "hop_length": hop_length, "skip_silence": skip_silence}
    expected = [exact_segmental_snr(*pair, **options) for pair in zip(array(e), array(r), strict=True)]
    assert_allclose(array(tk.segmental_snr(e.to(device), r.to(device), **options)), expected, atol=1e-4, rtol=0)


def test_sa_sdr_pools_energies_and_counts_leakage_into_silence(device, form):
    random = np.random.RandomState(2)
    r = random.randn(2, 3, 4000) * np.array([1, 0.01, 0])[:, None]
    e = r + 0.05 * random.randn(2, 3, 4000)
    expected = [exact_snr(e[i, :, :n].ravel(), r[i, :, :n].ravel()) for i, n in enumerate([4000, 1234])]
    e, r = (torch.from_numpy(x).float().to(device) for x in (e, r))
    assert_allclose(array(tk.sa_sdr(e, r, lengths=[4000, 1234])), expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(tk.sa_sdr(e[:, :1], r[:, :1]), tk.snr(e[:, 0], r[:, 0]))
    with pytest.raises(tk.InputError, match="sources"):
        tk.sa_sdr(e[0, 0], r[0, 0])


@pytest.mark.parametrize("loss", [losses.SNRLoss, losses.SISDRLoss, losses.SASDRLoss])
def test_max_db_caps_easy_items_and_leaves_hard_ones(device, form, loss):
    levels = np.array([-10, 10, 30, 60])
    e, r = (x.float().to(device).unsqueeze(1) for x in pair_at(levels))
    capped, free = (loss(max_db=cap, reduction="none")(e.requires_grad_(), r).flatten() for cap in (30, None))
    assert_allclose(array(capped), 10 * np.log10(10 ** (-levels / 10) + 1e-3), atol=1e-4, rtol=0)
    slopes = [torch.autograd.grad(value.sum(), e)[0].flatten(1).norm(dim=-1) for value in (capped, free)]
    assert_allclose(array(slopes[0] / slopes[1]), 1 / (1 + 10 ** ((levels - 30) / 10)), rtol=1e-3)


@pytest.mark.parametrize(
    ("loss", "function"), [(losses.SegmentalSNRLoss, tk.segmental_snr), (losses.SDRLoss, tk.sdr)], ids=["segsnr", "sdr"]
)
def test_max_db_of_the_other_ratios(loss, function):
    e, r = pair_at([0, 40], time=8000)
    expected = 10 * torch.log10(10 ** (-function(e, r) / 10) + 0.01)
    torch.testing.assert_close(loss(max_db=20, reduction="none")(e, r), expected)


def test_the_ends_of_the_scale(device, form):
    r = pair_at([0])[1].float().to(device)
    assert tk.snr(r, r).item() == pytest.approx(120, abs=1e-3)
    assert tk.sdi(r, r).item() == 0
    assert tk.segmental_snr(r + 1, r + 1).item() == 35
    for copy in (r, -0.25 * r):
        assert tk.si_sdr(copy, r).item() == pytest.approx(120, abs=1e-2)
    assert tk.snr(0 * r, r).item() == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("value", [0.0, 0.1, -0.7])
def test_a_constant_is_silence_to_si_sdr(device, form, value):
    r = pair_at([0], time=31999)[1].float().to(device)
    assert tk.si_sdr(torch.full_like(r, value), r).item() == pytest.approx(-120)
    assert tk.si_sdr(r, torch.full_like(r, value)).isnan()


def test_a_quiet_bfloat16_estimate(device, form):
    e, r = pair_at([30])
    e, r = (x * 0.03 / r.abs().max() for x in (e, r))
    for function in (tk.snr, tk.si_sdr):
        assert function(e.bfloat16().to(device), r.float().to(device)).item() == pytest.approx(30, abs=0.05)


def test_bfloat16_autocast(device, form):
    e, r = (x.float().to(device) for x in pair_at([20]))
    with torch.autocast(device.type, torch.bfloat16):
        assert tk.si_sdr(e, r).item() == pytest.approx(20, abs=1e-4)


def test_float16_whose_energy_overflows_float16(device, form):
    r, noise = torch.from_numpy(np.random.RandomState(3).randn(2, 80000))
    e, r = (r + 0.3 * noise).half(), r.half()
    for function, exact in ((tk.si_sdr, exact_si_sdr), (tk.snr, exact_snr)):
        assert function(e.to(device), r.to(device)).item() == pytest.approx(exact(array(e), array(r)), abs=1e-4)


def test_muting_scores_below_a_poor_estimate_and_a_silent_reference_costs_one_item(device, form):
    e, r = (x.float().to(device) for x in pair_at([-5, -5, -5]))
    e[1], r[2] = 0, 0
    assert_allclose(array(tk.si_sdr(e, r)), [-5, -120, math.nan], atol=1e-4, rtol=0)


def test_zero_padding_does_not_lower_segmental_snr(device, form):
    e, r = (x.float().to(device) for x in pair_at([15], time=22400))
    padded = [torch.nn.functional.pad(x, (0, 27200)) for x in (e, r)]
    alone = tk.segmental_snr(e, r).item()
    assert tk.segmental_snr(*padded, lengths=[22400]).item() == pytest.approx(alone, abs=1e-5)
    assert abs(tk.segmental_snr(*padded).item() - alone) > 1


@pytest.mark.parametrize("budget", [1, 5000])
def test_plain_frame_energies_do_not_depend_on_their_chunks(monkeypatch, budget):
    monkeypatch.setenv("TORCH_KUDIO_KERNELS", "0")
    function = functools.partial(tk.segmental_snr, frame_length=700, hop_length=111)
    expected = with_gradients(function, *signals(), LENGTHS)
    monkeypatch.setattr("torch_kudio.primitives.moments.TILE_BUDGET", budget)
    assert_same(with_gradients(function, *signals(), LENGTHS), expected, 1e-6, 1e-6)
