"""MCD and LSD of speech that has a phase and a timing of its own, as that of a vocoder or of TTS has."""

import functools

import numpy as np
import pytest
import torch
from scipy.signal import resample_poly
from torch.nn.utils.rnn import pad_sequence
from torch.testing import assert_close

import torch_kudio as tk

from ..support.cases import with_gradients
from ..support.corpora import RATE, command, corpus_fixture, sentence, write  # noqa: F401

pytestmark = pytest.mark.filterwarnings("error::torch_kudio.KudioWarning")


def vocoded(clean):
    """Griffin and Lim's estimate from the magnitudes alone."""
    frames = {"n_fft": 1024, "hop_length": 256, "window": torch.hann_window(1024)}
    magnitudes = torch.stft(clean, return_complex=True, **frames).abs()
    signal = torch.randn(len(clean), generator=torch.Generator().manual_seed(0))
    for _ in range(30):
        phases = torch.stft(signal, return_complex=True, **frames).angle()
        signal = torch.istft(torch.polar(magnitudes, phases), length=len(clean), **frames)
    return signal


@pytest.mark.parametrize("metric", [tk.mcd, tk.lsd])
def test_a_vocoder_gets_a_warning_and_without_the_gain_beats_noise(metric):
    (noisy,), (clean,) = tk.samples.noisy_pair(clips=1, seconds=2, snr_db=30)
    both, references = torch.stack([noisy, vocoded(clean)]), clean.expand(2, -1)
    with pytest.warns(tk.KudioWarning, match=r"too large for item 1:.*rescale=False"):
        of_noise, of_vocoder = metric(both, references, RATE)
    assert of_vocoder > of_noise
    of_noise, of_vocoder = metric(both, references, RATE, rescale=False)
    assert of_vocoder < of_noise


def test_noise_and_muting_get_no_warning():
    noisy, clean = tk.samples.noisy_pair(clips=2, seconds=1, snr_db=-5)
    noisy[1] = 0
    assert all(value.isfinite().all() for value in tk.score(noisy, clean, RATE, "mcd,lsd").values())


def test_pit_warns_only_of_the_pairs_that_it_keeps():
    noisy, clean = tk.samples.noisy_pair(clips=2, seconds=1, snr_db=20)
    assert tk.pit(tk.lsd, noisy.flip(0), clean, sample_rate=RATE).permutation.tolist() == [1, 0]
    with pytest.warns(tk.KudioWarning, match="rescale=False"):
        tk.pit(tk.lsd, noisy.flip(1), clean, sample_rate=RATE)


def test_mcd_takes_both_signals_whole(form, device):
    r = tk.samples.speech()[0].double().numpy()
    slower, paused = resample_poly(r, 23, 20), np.concatenate([r[:16000], np.zeros(8000), r[16000:]])
    estimates = [torch.from_numpy(e).to(device) for e in (slower, paused, 0.5 * r, r[: len(r) // 3])]
    references = torch.from_numpy(r).to(device).expand(4, -1)
    expected = pytest.approx([4.64987, 2.09347, 3.25145, 8.29164], abs=5e-3)  # By pysptk 1.0.1 and librosa's exact DTW.
    assert [tk.mcd(e, references[0], RATE, rescale=False).item() for e in estimates] == expected
    padded = pad_sequence(estimates, batch_first=True, padding_value=float("nan"))
    lengths = ([len(e) for e in estimates], None)
    assert tk.mcd(padded, references, RATE, rescale=False, lengths=lengths).tolist() == expected
    assert tk.score(estimates, references, RATE, "mcd(rescale=False)")["mcd"].tolist() == expected


def test_an_estimate_cannot_escape_mcd_by_being_short():
    r = tk.samples.speech()[0]
    assert tk.mcd(r[:100], r, RATE, rescale=False) > 10
    assert tk.mcd(r, r[:1000], RATE, rescale=False).isnan()


def test_the_command_takes_slower_speech_whole(corpus, capsys):
    slower = [resample_poly(sentence(index), 23, 20) for index in range(4)]
    for index, clip in enumerate(slower):
        write(corpus / "tts" / f"u{index}.wav", clip)
    status, _, err = command(capsys, "score clean tts --metrics mcd(rescale=False) --csv r.csv")
    expected = [tk.mcd(clip, sentence(index), RATE, rescale=False).item() for index, clip in enumerate(slower)]
    assert status == 0 and "both are scored whole" in err
    assert tk.Report.load("r.csv").per_file["mcd"].tolist() == pytest.approx(expected, abs=1e-4)


def test_clamped_lsd_is_that_of_bandwidth_extension(form, device):
    def formula(e, r, lengths):
        window = torch.hann_window(2048, dtype=e.dtype, device=device)
        x, y = (torch.stft(s, 2048, 512, window=window, return_complex=True).abs().square() for s in (e, r))
        return (x.clamp(min=1e-8).log10() - y.clamp(min=1e-8).log10()).square().mean(0).sqrt().mean()

    r = tk.samples.noisy_pair(clips=1, seconds=1)[0][0].double()
    e = torch.fft.irfft(torch.fft.rfft(r * torch.hann_window(len(r)))[:4000], len(r))  # Its upper band is empty.
    options = {"n_fft": 2048, "hop_length": 512, "rescale": False, "log10": True, "clamp": True}
    ours = functools.partial(tk.lsd, sample_rate=RATE, **options)
    assert_close(with_gradients(ours, e.to(device), r.to(device)), with_gradients(formula, e.to(device), r.to(device)))
