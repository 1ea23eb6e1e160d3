"""`window`, `win_length` and `normalized` against torch.stft, and `fmin` and `fmax` against librosa."""

import functools
import pickle

import pytest
import torch
from torch.testing import assert_close

import torch_kudio as tk
from torch_kudio import losses

from ..support.cases import with_gradients

RATE = 16_000
WINDOWS = {
    "hann": torch.hann_window(200, dtype=torch.float64),
    "hamming": torch.hamming_window(200, dtype=torch.float64),
    "sqrt_hann": torch.hann_window(200, dtype=torch.float64).sqrt(),
    "rectangular": torch.ones(200, dtype=torch.float64),
    "tensor": torch.linspace(0.1, 1, 200, dtype=torch.float64),  # It shows if a window is turned round.
}
ONE = {"n_fft": 256, "hop_length": 70, "win_length": 200}
SEVERAL = {"resolutions": [(256, 70, 200)]}


def pair():
    noisy, clean = (x[0].double() for x in tk.samples.noisy_pair(clips=1, seconds=0.4))
    return noisy, clean + 0.01 * noisy.flip(-1)


def assert_follows(loss, formula, tolerance=1e-7):
    expected = with_gradients(lambda e, r, lengths: formula(e, r), *pair())
    for got, wanted in zip(with_gradients(loss, *pair()), expected, strict=True):
        assert (got - wanted).norm() <= tolerance * wanted.norm()


def codec(a, b):
    return 2 * (a.clamp(min=1e-5).log10() - b.clamp(min=1e-5).log10()).abs().mean() + (a - b).abs().mean()


def compressed(x, y):
    return ((x.abs().square() + 1e-9) ** 0.15 - (y.abs().square() + 1e-9) ** 0.15).square().mean()


def lsd(x, y):
    return (x.abs().square().clamp(min=1e-8) / y.abs().square().clamp(min=1e-8)).log().square().mean(0).sqrt().mean()


FORMULAS = {
    "mrstft": (
        functools.partial(losses.MRSTFTLoss, **SEVERAL, log_weight=0),
        lambda x, y: (x.abs().clamp(min=1e-4) - y.abs().clamp(min=1e-4)).norm() / y.abs().clamp(min=1e-4).norm(),
    ),
    "stft_distance": (
        functools.partial(losses.STFTDistanceLoss, windows=[256], hop_length=70, win_length=[200]),
        lambda x, y: codec(x.abs(), y.abs()),
    ),
    "compressed_mse": (functools.partial(losses.CompressedMSELoss, **ONE, complex_weight=0), compressed),
    "lsd": (functools.partial(losses.LSDLoss, RATE, **ONE, clamp=True, rescale=False), lsd),
    "complex_l1": (functools.partial(losses.ComplexL1Loss, **SEVERAL), lambda x, y: (x - y).abs().mean()),
}


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize(("window", "normalized"), list(zip(WINDOWS, [True, False, True, False, True], strict=True)))
def test_the_stft_is_torchs(name, window, normalized, form):
    make, formula = FORMULAS[name]
    stft = functools.partial(torch.stft, **ONE, window=WINDOWS[window], normalized=normalized, return_complex=True)
    loss = make(window=WINDOWS[window] if window == "tensor" else window, normalized=normalized)
    assert_follows(loss, lambda e, r: formula(stft(e), stft(r)))
    assert_close(pickle.loads(pickle.dumps(loss)).half()(*pair()), loss(*pair()), rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore:Empty filters", "ignore:An FFT of")
@pytest.mark.parametrize(("fmin", "fmax"), [(0, None), (80, 7600), (3000, None), (0, 600), (1000, 1100), (62.5, 4000)])
@pytest.mark.parametrize("bands", [1, 30, 200])
def test_the_mel_bands_are_librosas(fmin, fmax, bands, form):
    librosa = pytest.importorskip("librosa")
    filters = torch.from_numpy(librosa.filters.mel(sr=RATE, n_fft=256, n_mels=bands, fmin=fmin, fmax=fmax, dtype=float))
    stft = functools.partial(torch.stft, **ONE, window=WINDOWS["hamming"], return_complex=True)
    options = {"windows": [256], "hop_length": [70], "win_length": 200, "window": "hamming", "bands": [bands]}
    function = functools.partial(tk.mel_distance, sample_rate=RATE, fmin=fmin, fmax=fmax, **options)
    assert_follows(function, lambda e, r: codec(filters @ stft(e).abs(), filters @ stft(r).abs()))


def test_mostly_empty_mel_bands_get_a_warning():
    with pytest.warns(tk.KudioWarning, match="at least 82 of its 128 mel bands are empty"):
        losses.MelLoss(22050, windows=[512], bands=[128], fmin=20, fmax=1000)


def test_lsds_default_hop_follows_its_window():
    assert tk.lsd(*pair(), RATE, win_length=200) == tk.lsd(*pair(), RATE, n_fft=512, win_length=200, hop_length=100)


def test_each_resolution_may_have_its_own_window():
    resolutions, windows = [(256, 70, 200), (64, 16, 64)], [WINDOWS["tensor"], "hamming"]
    alone = [
        tk.mrstft(*pair(), resolutions=[own], window=window) for own, window in zip(resolutions, windows, strict=True)
    ]
    assert_close(tk.mrstft(*pair(), resolutions=resolutions, window=windows), sum(alone) / 2)


def test_the_options_work_by_name_and_a_tensor_gives_its_length():
    e, r = pair()
    scores = tk.score(e, r, RATE, ["compressed_mse(window='hamming', win_length=200)", "mel_distance(fmax=4000)"])
    expected = [tk.compressed_mse(e, r, window=WINDOWS["hamming"].numpy()), tk.mel_distance(e, r, RATE, fmax=4000)]
    assert_close(list(scores.values()), expected)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: losses.PhaseLoss(window="hanning"), "one of hann, hamming"),
        (lambda: losses.PhaseLoss(window=torch.hann_window), "a real tensor"),
        (lambda: losses.PhaseLoss(window=None), "a real tensor"),
        (lambda: losses.PhaseLoss(window=torch.ones(2, 200)), "one axis"),
        (lambda: losses.PhaseLoss(window=torch.zeros(400)), "not all zero"),
        (lambda: losses.PhaseLoss(window=torch.ones(400, requires_grad=True)), "cannot be trained"),
        (lambda: losses.PhaseLoss(window=torch.ones(300), win_length=400), "300 values"),
        (lambda: losses.PhaseLoss(win_length=401), "no longer than the FFT"),
        (lambda: losses.PhaseLoss(normalized="window"), "True or False"),
        (lambda: losses.MRSTFTLoss(window=torch.ones(600)), "a window for each"),
        (lambda: losses.MRSTFTLoss(window=["hann", "hann"]), "list of 3"),
        (lambda: losses.MelLoss(RATE, fmax=8001), "fmax must be"),
        (lambda: losses.MelLoss(RATE, fmin=500, fmax=500), "below fmax"),
        (lambda: losses.MelLoss(RATE, fmax=7.6), "are in Hz"),
        (lambda: losses.CompressedMSELoss(floor=0), "floor must be"),
        (lambda: losses.GainFittedL1Loss(waveform_weight=2), "waveform_weight"),
    ],
)
def test_bad_options_are_refused(make, message):
    with pytest.raises(tk.InputError, match=message):
        make()
