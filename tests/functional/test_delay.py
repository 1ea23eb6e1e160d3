"""The delay search against `kudio.find_delay` and known shifts, and the alignment that it returns."""

import dataclasses
import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

import torch_kudio as tk
from torch_kudio import losses

RATE = 16000


def noise(*shape, seed=0):
    return torch.from_numpy(np.random.RandomState(seed).randn(*shape)).float()


def speech(index=0):
    return tk.samples.speech()[index]


def delayed(signal, delay):
    """A longer or shorter signal that starts `delay` samples later."""
    return pad(signal, (delay, 0))


def fractionally_delayed(signal, delay):
    size = 2 * len(signal)
    turn = torch.exp(-2j * math.pi * delay * torch.fft.rfftfreq(size, dtype=torch.float64))
    return torch.fft.irfft(torch.fft.rfft(signal.double(), size) * turn, size)[: len(signal)].float()


def in_noise(signal, snr_db, seed=0):
    return signal + noise(len(signal), seed=seed) * signal.square().mean().sqrt() * 10 ** (-snr_db / 20)


def ragged(pairs, dtype=torch.float32):
    """Estimates and references padded with NaN, and the lengths of each."""
    sides = [[torch.as_tensor(x).to(dtype) for x in side] for side in zip(*pairs, strict=True)]
    e, r = (pad_sequence(side, batch_first=True, padding_value=math.nan) for side in sides)
    return e, r, tuple([len(x) for x in side] for side in sides)


def assert_equals_kudio(pairs, rate, max_seconds):
    kudio = pytest.importorskip("kudio")
    pairs = [[torch.as_tensor(x).double().numpy() for x in pair] for pair in pairs]
    expected = [kudio.find_delay(r, e, rate, max_seconds=max_seconds) for e, r in pairs]
    for dtype in (torch.float32, torch.float64):
        e, r, lengths = ragged(pairs, dtype)
        found = tk.find_delay(e, r, rate, max_seconds=max_seconds, lengths=lengths)
        assert found.delay.tolist() == [item.delay for item in expected]
        assert found.overlap.tolist() == [item.overlap for item in expected]
        assert_allclose(found.correlation, [item.correlation for item in expected], atol=1e-6, rtol=0)
        assert str(found).splitlines() == [f"item {index}: {item}" for index, item in enumerate(expected)]


@pytest.mark.parametrize("max_seconds", [None, 0, 0.01, 0.1, 0.4, 100])
def test_equals_kudio_on_the_bundled_speech(form, max_seconds):
    delays = [0, 1, -1, 160, -161, 1600, -5000, 20000]
    pairs = [((-1) ** i * in_noise(delayed(speech(i), delay), 5) + 0.1, speech(i)) for i, delay in enumerate(delays)]
    pairs += [(speech(8)[9000:12000], speech(8)), (speech(9), speech(9)[700:5000]), (speech(10), speech(11))]
    assert_equals_kudio(pairs, RATE, max_seconds)


@pytest.mark.parametrize("max_seconds", [None, 0.1])
def test_equals_kudio_on_real_speech(voicebank, form, max_seconds):
    pairs = [
        (delayed(torch.from_numpy(item[index % 2]), 333 * (index - 7)), item[2]) for index, item in enumerate(voicebank)
    ]
    assert_equals_kudio(pairs, RATE, max_seconds)


def test_equals_kudio_on_real_music(recordings, form):
    soundfile = pytest.importorskip("soundfile")
    stems = [soundfile.read(path, 96000, 17 * 48000)[0][:, 0] for path in sorted((recordings / "music").iterdir())]
    pairs = [(delayed(torch.from_numpy(stem + 0.2 * sum(stems)), 1105), stem) for stem in stems if stem.any()]
    assert_equals_kudio(pairs, 48000, 0.05)


@pytest.mark.parametrize("max_seconds", [None, 0.1, 0.5])
def test_known_delays_come_back_and_are_taken_out(device, form, max_seconds):
    delays = [0, 1, -1, 1600, -1600, 777]
    pairs = [(delayed(speech(i), delay), speech(i)) for i, delay in enumerate(delays)]
    e, r, lengths = ragged(pairs)
    e, r = e.to(device), r.to(device)
    found = tk.find_delay(e, r, RATE, max_seconds=max_seconds, lengths=lengths)
    assert found.delay.tolist() == delays and found.delay.dtype == torch.int64
    assert found.overlap.tolist() == [min(len(a), len(b)) for a, b in pairs]
    assert found.correlation.min() > 0.9999
    aligned = tk.align(e, r, RATE, max_seconds=max_seconds, lengths=lengths)
    assert torch.equal(aligned[0], aligned[1]) and torch.equal(aligned[2], found.overlap)
    for given in (None, lengths):
        torch.testing.assert_close(found.apply(e, r, lengths=given), aligned, atol=0, rtol=0)


def test_random_pairs_equal_a_direct_search(form):
    hypothesis = pytest.importorskip("hypothesis")
    st = hypothesis.strategies

    @hypothesis.settings(derandomize=True, deadline=None, max_examples=80, database=None)
    @hypothesis.given(st.integers(3, 3000), st.integers(3, 3000), st.none() | st.integers(0, 3000))
    def check(e_length, r_length, limit):
        e, r = noise(e_length, seed=1).double().numpy() + 1, noise(r_length, seed=2).double().numpy()
        lags = np.arange(1 - r_length, e_length)
        shared = np.minimum(e_length - lags.clip(min=0), r_length + lags.clip(max=0))
        allowed = (shared >= min(256, e_length, r_length)) & (abs(lags) <= (math.inf if limit is None else limit))
        best = np.argmax(abs(np.correlate(e - e.mean(), r - r.mean(), "full")) * allowed)
        found = tk.find_delay(e, r, RATE, max_seconds=None if limit is None else limit / RATE)
        assert (found.delay.item(), found.overlap.item()) == (lags[best], shared[best])

    check()


@pytest.mark.parametrize("max_seconds", [None, 0.1])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_ties_go_to_the_smallest_shift(device, form, dtype, max_seconds):
    burst = torch.cat([noise(50), -noise(50)])  # Without a mean, so that its copies tie exactly.
    e, r = torch.zeros(2, 3, 5000, dtype=dtype)
    r[:, 2000:2100] = burst
    for row, delays in enumerate([(-900, 300, 1200), (-300, 900), (-1500, 0, 700)]):
        for delay in delays:
            e[row, 2000 + delay : 2100 + delay] = burst
    assert tk.find_delay(e.to(device), r.to(device), RATE, max_seconds=max_seconds).delay.tolist() == [300, -300, 0]


@pytest.mark.parametrize("fractional", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("level", [0.0, 0.1])
def test_silence_has_no_delay_and_no_correlation(device, form, fractional, dtype, level):
    voice = speech()[:9001].to(device, dtype)
    silence = torch.full_like(voice, level)
    e, r = torch.stack([silence, voice, silence]), torch.stack([voice, silence, silence])
    found = tk.find_delay(e, r, RATE, fractional=fractional)
    assert found.delay.tolist() == found.correlation.tolist() == [0, 0, 0]
    assert not found.confident().any() and not found.inverted.any()


def test_empty_signals_have_no_delay():
    for e, r in ((noise(0), noise(500)), (noise(500), noise(0)), (noise(0), noise(0))):
        for fractional in (False, True):
            found = tk.find_delay(e, r, RATE, fractional=fractional)
            assert (found.delay.item(), found.correlation.item(), found.overlap.item()) == (0, 0, 0)


def test_clicks_at_opposite_ends_are_no_match(device, form):
    e, r = (0.01 * noise(2, 8000)).to(device)
    e[0], r[-1] = 1, 1
    for pair in ((e, r), (r, e)):
        found = tk.find_delay(*pair, RATE)
        assert found.overlap >= 256 and not found.confident()


def test_a_delay_of_160_and_a_half_samples(device, form):
    r = speech(4)
    e, r = fractionally_delayed(in_noise(r, 20), 160.5).to(device), r.to(device)
    assert tk.find_delay(e, r, RATE, fractional=True).delay.item() == pytest.approx(160.5, abs=0.01)
    whole, exact = (tk.align(e, r, RATE, fractional=fractional) for fractional in (False, True))
    assert tk.si_sdr(*whole[:2], lengths=whole[2]) < 18
    assert tk.si_sdr(*exact[:2], lengths=exact[2]).item() == pytest.approx(20, abs=0.1)
    assert losses.AlignedLoss(losses.SISDRLoss(), RATE, fractional=True)(e, r).item() == pytest.approx(-20, abs=0.1)


@pytest.mark.parametrize("max_seconds", [None, 0.05])
def test_fractional_delays_of_either_sign_and_polarity(device, form, max_seconds):
    delays = [0, 0.1, -0.25, 0.5, -33.5, 12, 700.9]
    # Half a sample's shift is undefined at the Nyquist frequency, so the signal holds nothing there.
    r = pad(speech(1)[:20000], (1000, 1000))
    r = r + r.roll(1)
    e = torch.stack([(-1) ** i * fractionally_delayed(r, delay) for i, delay in enumerate(delays)]).to(device)
    r = r.to(device).unsqueeze(0)
    found = tk.find_delay(e, r, RATE, fractional=True, max_seconds=max_seconds)
    assert_allclose(found.delay.cpu(), delays, atol=2e-3, rtol=0)
    assert found.inverted.tolist() == [i % 2 == 1 for i in range(len(delays))]
    *aligned, lengths = found.apply(e, r)
    assert tk.si_sdr(*aligned, lengths=lengths).min() > 70


def test_a_fractional_delay_stays_within_max_seconds():
    r = speech()
    assert tk.find_delay(fractionally_delayed(r, 16.4), r, RATE, fractional=True, max_seconds=0.001).delay == 16


def test_a_fractional_search_leaves_kept_items_as_they_are(device, form):
    e, r = noise(2, 2, 3000).to(device)
    e[0], e[1, 1000:2000] = r[0].roll(5), 0
    aligned, _, lengths = tk.align(e, r, RATE, fractional=True, on_mismatch="keep")
    assert lengths.tolist() == [2995, 3000]
    assert torch.equal(aligned[1], e[1])  # EPS depends on its exact zeros.


def test_inverted_polarity_is_reported_and_not_corrected(form):
    r = speech()
    found = tk.find_delay(-delayed(r, 40), r, RATE)
    assert found.delay == 40 and found.inverted and found.confident() and found.strength == -found.correlation
    e, r, _ = tk.align(-delayed(r, 40), r, RATE)
    assert torch.equal(e, -r)


@pytest.mark.parametrize(
    ("delay", "correlation", "text"),
    [
        (128, 0.998, "lags by 128 samples (8.0 ms), correlation 0.998"),
        (-1, 0.5, "leads by 1 sample (0.1 ms), correlation 0.500"),
        (0, -1.0, "already aligned, correlation 1.000, polarity inverted"),
        (160.5, 0.9, "lags by 160.50 samples (10.0 ms), correlation 0.900"),
        (-0.001, 0.9, "already aligned, correlation 0.900"),
        (0, math.nan, "no delay found: a signal holds NaN or inf"),
    ],
)
def test_an_alignment_reads_as_a_sentence(delay, correlation, text):
    assert str(tk.Alignment(torch.tensor(delay), torch.tensor(correlation), torch.tensor(1000), RATE)) == text


def test_an_alignment_has_the_leading_shape_and_is_frozen():
    r = noise(2, 3, 2000)
    found = tk.find_delay(delayed(r, 80), r, 8000)
    torch.testing.assert_close(found.seconds, torch.full((2, 3), 0.01))
    torch.testing.assert_close(found.milliseconds, torch.full((2, 3), 10.0))
    assert str(found).splitlines()[-1].startswith("item (1, 2): lags by 80 samples")
    assert found.confident(0.99).all() and not found.confident(1.01).any()
    with pytest.raises(dataclasses.FrozenInstanceError):
        found.delay = 0


def test_a_delay_measured_on_one_excerpt_applies_to_all_channels():
    r = noise(2, 5000)
    e = delayed(r, 70)
    found = tk.find_delay(e[0, :1000], r[0, :1000], RATE)
    shifted, reference, lengths = found.apply(e, r, lengths=([5070, 5070], [5000, 5000]))
    assert torch.equal(shifted, r) and torch.equal(reference, r) and lengths.tolist() == [5000, 5000]
    with pytest.raises(tk.InputError, match=r"\(2,\).*\(3,\)"):
        tk.find_delay(e, r, RATE).apply(noise(3, 5000), noise(3, 5000))


def test_unrelated_items_are_named_or_kept():
    e, r = noise(2, 3, 4000)
    e[1] = r[1].roll(9)
    with pytest.raises(tk.InputError, match=r"item 0 \(0\.\d+\), item 2 \(0\.\d+\)\. .*on_mismatch"):
        tk.align(e, r, RATE)
    *kept, lengths = tk.align(e, r, RATE, on_mismatch="keep")
    assert torch.equal(kept[0][::2], e[::2]) and torch.equal(kept[1][::2], r[::2])
    assert lengths.tolist() == [4000, 3991, 4000]
    assert torch.equal(tk.align(e, r, RATE, min_correlation=0)[2], tk.find_delay(e, r, RATE).overlap)


@pytest.mark.parametrize("fractional", [False, True])
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_non_finite_sample_shows_even_in_the_part_cut_off(form, bad, fractional):
    r = noise(2, 1000)
    e = pad(r, (3, 5000))
    e[0, -1] = bad
    found = tk.find_delay(e, r, RATE, max_seconds=0.01, fractional=fractional)
    assert found.correlation.isnan().tolist() == [True, False] and found.delay.round().tolist() == [0, 3]
    *aligned, lengths = tk.align(e, r, RATE, max_seconds=0.01, fractional=fractional, on_mismatch="keep")
    assert tk.snr(*aligned, lengths=lengths).isnan().tolist() == [True, False]
    with pytest.raises(tk.InputError, match=r"item 0 \(holds NaN or inf\)"):
        tk.align(e, r, RATE, fractional=fractional)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("sample_rate", 0),
        ("max_seconds", -1),
        ("max_seconds", math.nan),
        ("max_seconds", "1"),
        ("on_mismatch", "ignore"),
        ("min_correlation", None),
        ("min_correlation", math.nan),
    ],
)
def test_bad_options_are_refused(name, value):
    with pytest.raises(tk.InputError, match=f"{name} must be"):
        tk.align(noise(1000), noise(1000), **{"sample_rate": RATE, name: value})


@pytest.mark.parametrize("delay", [25, -25])
def test_gradients_flow_through_the_shift(device, form, delay):
    r = noise(2000)
    e = in_noise(r.roll(delay), 10, seed=1).to(device).requires_grad_()
    r = r.to(device).requires_grad_()
    *aligned, lengths = tk.align(e, r, RATE)
    by_hand = (e[25:], r[:-25]) if delay > 0 else (e[:-25], r[25:])
    got = torch.autograd.grad(tk.si_sdr(*aligned, lengths=lengths), (e, r))
    torch.testing.assert_close(got, torch.autograd.grad(tk.si_sdr(*by_hand), (e, r)))


def test_gradients_flow_through_a_fractional_shift(device):
    r = speech()[8000:9000].double().to(device)
    e = fractionally_delayed(in_noise(speech()[8000:9000], 20), 7.3).double().to(device).requires_grad_()
    found = tk.find_delay(e, r, RATE, fractional=True)
    assert not found.delay.requires_grad
    assert torch.autograd.gradcheck(lambda x: found.apply(x, r)[0], (e,), fast_mode=True, nondet_tol=1e-9)
    aligned = (tk.align(e, r, RATE, fractional=True), found.apply(e, r, lengths=1000))
    torch.testing.assert_close(*(torch.autograd.grad(tk.snr(a, b, lengths=n), e) for a, b, n in aligned))
