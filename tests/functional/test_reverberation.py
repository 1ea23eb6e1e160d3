"""SRMR, fwSegSNR and the cepstral distance, against MATLAB's values and direct implementations."""

import math

import numpy as np
import pytest
import torch
from scipy.signal import fftconvolve, hilbert, lfilter
from torch.testing import assert_close

import torch_kudio as tk

RATE = 16_000


def test_matlabs_values(oracles, form):
    soundfile = pytest.importorskip("soundfile")
    names = ("srmr.flac", "noisy.wav", "clean.wav")
    speech, noisy, clean = (soundfile.read(oracles / "reverb" / name, dtype="float32")[0] for name in names)
    assert tk.srmr(speech, RATE).item() == pytest.approx(6.11678382, abs=1e-5)
    assert tk.fw_segsnr(noisy, clean, RATE).item() == pytest.approx(5.677122, abs=1e-5)
    assert tk.cepstral_distance(noisy, clean, RATE).item() == pytest.approx(7.187803, abs=1e-5)


def without_silence(x, rate):
    loud = np.flatnonzero(x**2 > abs(x).max() ** 2 / 1e5)
    stretches = np.split(loud, np.flatnonzero(np.diff(loud) > 0.05 * rate) + 1)
    if len(stretches) == 2:  # The toolbox resumes a single pause at the sample before it.
        stretches[1][0] = stretches[0][-1]
    return np.concatenate([x[stretch[0] : stretch[-1] + 1] for stretch in stretches])


def direct_srmr(x, rate):
    """With recursive filters, an FFT of the clip's own length, and frames."""
    filters = pytest.importorskip("gammatone.filters")
    x = without_silence(x, rate)
    centres = filters.centre_freqs(rate, 23, 125)[::-1]
    envelopes = abs(hilbert(filters.erb_filterbank(x, filters.make_erb_filters(rate, centres))))
    size, hop = math.ceil(0.256 * rate), math.ceil(0.064 * rate)
    energies, edges = [], []
    for centre in 4 * 32 ** (np.arange(8) / 7):
        w = math.tan(math.pi * centre / rate)
        output = lfilter([w / 2, 0, -w / 2], [1 + w / 2 + w**2, 2 * w**2 - 2, 1 - w / 2 + w**2], envelopes)
        padded = np.pad(output, [(0, 0), (size - hop, -len(x) % hop)])
        frames = np.lib.stride_tricks.sliding_window_view(padded, size, -1)[:, ::hop]
        energies.append(((frames * np.hamming(size)) ** 2).sum(-1).mean(-1))
        edges.append(centre - w / 2 * rate / (2 * math.pi))
    energies = np.array(energies)
    band = np.argmax(energies.sum(0).cumsum() > 0.9 * energies.sum())
    count = sum(edge <= centres[band] / 9.26449 + 24.7 for edge in edges)
    return energies[:4].sum() / energies[4:count].sum()


def clips_with_pauses():
    """With none, one and two, of even and odd lengths. The last two are nearly all silence, and a hum."""
    noisy = tk.samples.noisy_pair(clips=1, seconds=1.5, snr_db=20)[0][0].double().numpy()
    pause = np.zeros(1500)
    return [
        noisy[:9000],
        np.concatenate([pause, noisy[:12_001], pause]),
        np.concatenate([noisy[:6000], pause, noisy[6000:]]),
        np.concatenate([noisy[:6000], pause, noisy[6000:9000], pause, noisy[9000:]]),
        np.concatenate([np.zeros(7000), noisy[9000:9301]]),
        np.sin(np.arange(8000) * 0.04),
    ]


@pytest.mark.parametrize("rate", [8000, 16_000, 22_050])
def test_srmr_of_a_padded_batch_against_a_direct_implementation(rate, form):
    clips = clips_with_pauses()
    expected = [direct_srmr(clip, rate) for clip in clips]
    assert tk.score(clips, None, rate, "srmr")["srmr"].tolist() == pytest.approx(expected, rel=1e-6)
    singles = [clip.astype(np.float32) for clip in clips]
    assert tk.score(singles, None, rate, "srmr")["srmr"].tolist() == pytest.approx(expected, rel=1e-4)


def test_srmr_of_real_speech(voicebank):
    clips = [clip[2] for clip in voicebank[:3]]
    expected = [direct_srmr(clip, RATE) for clip in clips]
    assert tk.score(clips, None, RATE, "srmr")["srmr"].tolist() == pytest.approx(expected, rel=1e-6)


def test_reverberation_worsens_all_three(device):
    clean = tk.samples.speech()[0].double().numpy()
    room = np.random.default_rng(0).standard_normal(RATE)
    versions = []
    for seconds in (0.1, 0.4, 1.0):
        response = np.concatenate([[1], 0.05 * room * 10 ** (-3 * np.arange(RATE) / RATE / seconds)])
        versions.append(fftconvolve(clean, response)[: len(clean)])
    e, r = torch.tensor(np.array(versions), device=device), torch.tensor(clean[None], device=device)
    assert (tk.srmr(e, RATE).diff() < 0).all()
    assert (tk.fw_segsnr(e, r, RATE).diff() < 0).all()
    assert (tk.cepstral_distance(e, r, RATE).diff() > 0).all()
    assert_close(tk.srmr(e, RATE).cpu(), tk.srmr(e.cpu(), RATE))


def test_srmr_s_bad_items_and_level():
    e = tk.samples.noisy_pair(clips=1, seconds=1)[0].repeat(7, 1)
    e[1] *= 1e-30
    e[2] *= 1e30
    e[3] = 0
    e[4, 5] = math.inf
    e[6, 1:] = 0
    value, skipped = tk.formulas.scores_of(tk.srmr, e, RATE, lengths=[4096] * 5 + [4095, 4096])
    assert_close(value[1:3], value[0].expand(2))
    assert value[3] == 0 and value[4].isnan() and value[6].isfinite()
    assert skipped.tolist() == [False] * 5 + [True, False]
    assert tk.srmr(e[:0], RATE).shape == (0,) and tk.srmr(e[:, :0], RATE).isnan().all()
    with pytest.raises(tk.InputError, match="Give it in Hz"):
        tk.srmr(e, 16)


@pytest.mark.parametrize(("function", "best"), [(tk.fw_segsnr, 35), (tk.cepstral_distance, 0)])
def test_digital_silence_in_the_reference_is_left_out(function, best):
    e, r = tk.samples.noisy_pair(clips=1, seconds=1)
    r[:, :6000] = 0
    assert function(2 * r, r, RATE).item() == pytest.approx(best, abs=1e-3)
    assert_close(function(e, r, RATE), function(e[:, 4800:], r[:, 4800:], RATE))
    r[:, :-10] = 0  # It now sounds only after its last frame.
    assert tk.formulas.scores_of(function, e, r + (torch.arange(RATE) == RATE - 1), RATE).skipped.all()
