"""The lines that docs/training.md gives for each model, against its authors' package or its formula on torch.stft."""

import functools
import math
import re
from pathlib import Path

import pytest
import torch
from torch.nn.functional import l1_loss

import torch_kudio as tk
from benchmarks import oracles
from torch_kudio import losses

from .support import authors

GUIDE = (Path(__file__).parents[1] / "docs/training.md").read_text(encoding="utf-8")
RECIPES = dict(re.findall(r"^```python\n# ([^\n]+)\n(.*?)^```", GUIDE.partition("## The losses of")[2], re.M | re.S))
TIME = 12_800
ESPNET_TOLERANCE = 2e-5  # Its STFT always runs in float32.
pytestmark = pytest.mark.filterwarnings("ignore:Empty filters", "ignore:A window was not provided")


def stft(x, n_fft, hop, window):
    return torch.stft(x, n_fft, hop, window=window, return_complex=True)


def mag_and_com(x, y, floor):
    a, b = ((s.real**2 + s.imag**2 + floor).sqrt() for s in (x, y))
    error = x * a**-0.7 - y * b**-0.7
    return (a**0.3 - b**0.3).square().mean(), (error.real**2 + error.imag**2).mean()


def window_of(name, size):
    if name == "hamming":
        return torch.hamming_window(size, dtype=torch.float64)
    return torch.hann_window(size, dtype=torch.float64) ** (0.5 if name == "sqrt_hann" else 1)


def cmgan(spectrogram, estimate, clean, transform):
    mag, com = mag_and_com(spectrogram, transform(clean), floor=0)
    return 0.9 * mag + 0.1 * com + 0.2 * l1_loss(estimate, clean)


def gtcrn(spectrogram, estimate, clean, transform):
    mag, com = mag_and_com(spectrogram, transform(clean), floor=1e-12)
    target = (estimate * clean).sum(-1, keepdim=True) / clean.square().sum(-1, keepdim=True) * clean
    return 70 * mag + 30 * com - (target.square().sum(-1) / (estimate - target).square().sum(-1)).log10().mean()


def mp_senet(spectrogram, estimate, clean, transform):
    def unwrapped(angles):
        return (angles - 2 * math.pi * (angles / (2 * math.pi)).round()).abs().mean()

    mag, com = mag_and_com(spectrogram, transform(clean), floor=1e-9)
    d = spectrogram.angle() - transform(clean).angle()
    phase = unwrapped(d) + unwrapped(d.diff(dim=1)) + unwrapped(d.diff(dim=2))
    _, consistency = mag_and_com(spectrogram, transform(estimate), floor=1e-9)
    return 0.9 * mag + 0.1 * com + 0.3 * phase + 0.1 * consistency + 0.2 * l1_loss(estimate, clean)


def demucs(separated, stems):
    weights = torch.tensor([1, 1, 1, 2.0])
    return ((separated - stems).abs().mean((0, 2, 3)) * weights).sum() / weights.sum()


def dac(estimate, clean):
    pytest.importorskip("librosa")
    windows, bands = [32 << k for k in range(7)], [5 << k for k in range(7)]
    return 15 * oracles.codec_distance(estimate, clean, windows, power=1, linear=0, bands=bands, rate=44_100)


ON_SPECTROGRAMS = {
    "CMGAN": (cmgan, 400, 100, "hamming"),
    "GTCRN": (gtcrn, 512, 256, "sqrt_hann"),
    "MP-SENet": (mp_senet, 400, 100, "hann"),
}
ON_WAVEFORMS = {
    "DeepFilterNet 3": functools.partial(authors.deepfilternet, damped=False),
    "URGENT's baseline": functools.partial(
        authors.espnet, window_sz=[256, 512, 768, 1024], eps=1e-6, normalize_variance=True
    ),
    "DAC": dac,
}
ON_STEMS = {"BS-RoFormer": authors.roformer, "Demucs": demucs}


@pytest.fixture(params=["synthesised", "recorded"])
def speech(request):
    """Two noisy clips and their references, in float64."""
    if request.param == "recorded":
        clips = request.getfixturevalue("voicebank")[:2]
        return [torch.stack([torch.from_numpy(clip[k][9000 : 9000 + TIME]) for clip in clips]) for k in (0, 2)]
    noisy, clean = (x.double() for x in tk.samples.noisy_pair(clips=2, seconds=TIME / 16000))
    return noisy, clean + 1e-2 * noisy.flip(-1)  # A bin of exact zeros has no phase to compare.


def by_the_guide(model, **signals):
    names = {"torch": torch, "losses": losses, "lengths": None, **signals}
    exec(RECIPES[model], names)
    return names["loss"]


def assert_agree(ours, theirs, leaf, tolerance=1e-6):
    assert ours.item() == pytest.approx(theirs.item(), rel=tolerance)
    got, expected = (torch.autograd.grad(value, leaf, retain_graph=True)[0] for value in (ours, theirs))
    assert (got - expected).norm() <= tolerance * expected.norm()


def test_the_guide_has_eight_models_in_at_most_five_lines_each():
    assert RECIPES.keys() == {*ON_SPECTROGRAMS, *ON_WAVEFORMS, *ON_STEMS} and len(RECIPES) == 8
    assert max(lines.count("\n") for lines in RECIPES.values()) <= 5


@pytest.mark.parametrize("model", ON_SPECTROGRAMS)
def test_a_loss_on_the_networks_spectrogram(model, speech, form):
    noisy, clean = speech
    formula, n_fft, hop, window = ON_SPECTROGRAMS[model]
    transform = functools.partial(stft, n_fft=n_fft, hop=hop, window=window_of(window, n_fft))
    generator = torch.Generator().manual_seed(0)
    mask = 0.7 + 0.3 * torch.randn(transform(noisy).shape, dtype=torch.complex128, generator=generator)
    spectrogram = (mask * transform(noisy)).requires_grad_()  # No waveform has this spectrogram.
    estimate = torch.istft(spectrogram, n_fft, hop, window=window_of(window, n_fft), length=TIME)
    ours = by_the_guide(model, spectrogram=spectrogram, spectrogram_512=spectrogram, estimate=estimate, clean=clean)
    assert_agree(ours, formula(spectrogram, estimate, clean, transform), spectrogram)


@pytest.mark.parametrize("model", ON_WAVEFORMS)
def test_a_loss_on_the_waveform(model, speech, form):
    estimate, clean = speech[0].requires_grad_(), speech[1]
    ours, theirs = by_the_guide(model, estimate=estimate, clean=clean), ON_WAVEFORMS[model](estimate, clean)
    assert_agree(ours, theirs, estimate, ESPNET_TOLERANCE if model == "URGENT's baseline" else 1e-6)


def test_deepfilternet_as_it_is_where_no_bin_is_nearly_empty():
    estimate, clean = (x.double() for x in tk.samples.noisy_pair(clips=2, seconds=TIME / 16000))
    ours = by_the_guide("DeepFilterNet 3", estimate=estimate.requires_grad_(), clean=clean)
    assert_agree(ours, authors.deepfilternet(estimate, clean), estimate)


@pytest.mark.parametrize("model", ON_STEMS)
@pytest.mark.parametrize("audio", ["synthesised", "recorded"])
def test_a_loss_on_stereo_stems(model, audio, form, request):
    if audio == "recorded":
        stems = request.getfixturevalue("song")[None, 1:, :, 830_000:836_000].double()
    else:
        stems = tk.samples.noisy_pair(clips=8, seconds=0.375)[0].reshape(1, 4, 2, -1).double()
    separated = (0.9 * stems + 0.1 * stems.sum(1, keepdim=True)).requires_grad_()
    assert_agree(by_the_guide(model, separated=separated, stems=stems), ON_STEMS[model](separated, stems), separated)


@pytest.mark.parametrize("weight", [0, 0.3, 1])
@pytest.mark.parametrize("reduction", ["sum", "mean"])
def test_espnets_other_options(weight, reduction, speech):
    estimate, clean = speech[0].requires_grad_(), speech[1]
    loss = losses.GainFittedL1Loss(resolutions=[(512, 100, 512)], waveform_weight=weight, averaged=reduction == "mean")
    theirs = authors.espnet(estimate, clean, hop_sz=[100], time_domain_weight=weight, reduction=reduction)
    assert_agree(loss(estimate, clean), theirs, estimate, ESPNET_TOLERANCE)
