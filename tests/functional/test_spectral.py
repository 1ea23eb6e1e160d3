"""The spectral distances against their oracles, and on the inputs that break other tools."""

import functools
import math
import time
import warnings
from unittest import mock

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import torch_kudio as tk
from benchmarks import oracles
from torch_kudio import kernels, losses
from torch_kudio.functional import delay
from torch_kudio.primitives import spectra

from ..support.cases import with_gradients

RATE = 16_000
CODEC = {"windows": [32 << k for k in range(7)], "bands": [5 << k for k in range(7)], "power": 1, "linear_weight": 0}
pytestmark = pytest.mark.filterwarnings("ignore:Empty filters")


@pytest.fixture(params=["synthesised", "speech", "music"])
def pair(request):
    """An estimate, its reference and their rate."""
    if request.param == "speech":
        _, e, r = request.getfixturevalue("voicebank")[0]
        return torch.from_numpy(e[: len(r)]).float(), torch.from_numpy(r[: len(e)]).float(), RATE
    if request.param == "music":
        stems = request.getfixturevalue("song")[:, 0, 830_000:880_001]
        return stems[4] + 0.3 * stems.sum(0), stems[4] + stems[2], 48_000
    e, r = tk.samples.noisy_pair(clips=1, seconds=1.3)
    return e[0], r[0], RATE


def agree(ours, theirs, e, r, tolerance=2e-4):
    """In value on the samples as they are, and in float64 also in gradient, where rounding flips no slope."""
    assert ours(e, r).item() == pytest.approx(theirs(e.double(), r.double()).item(), rel=tolerance)
    e, r = e.double(), r.double()
    expected = with_gradients(lambda x, y, lengths: theirs(x, y), e, r)
    for got, wanted in zip(with_gradients(ours, e, r), expected, strict=True):
        assert (got - wanted).norm() <= tolerance * wanted.norm()


@pytest.mark.parametrize("weights", [(1, 1, 0), (0.5, 2, 3)])
def test_mrstft_is_auraloss_s(pair, weights, form):
    loss = pytest.importorskip("auraloss").freq.MultiResolutionSTFTLoss(
        w_sc=weights[0], w_log_mag=weights[1], w_lin_mag=weights[2]
    )
    for one in loss.stft_losses:  # Its own are rounded to float32.
        one.window = torch.hann_window(one.win_length, dtype=torch.float64)
    options = dict(zip(("convergence_weight", "log_weight", "linear_weight"), weights, strict=True))
    agree(functools.partial(tk.mrstft, **options), lambda e, r: loss(e[None, None], r[None, None]), *pair[:2])


def test_the_codec_distances_follow_their_formulas(pair, form):
    pytest.importorskip("librosa")
    e, r, rate = pair
    agree(tk.stft_distance, lambda x, y: oracles.codec_distance(x, y, (2048, 512), 2, 1), e, r)
    for options in ({"windows": (2048, 512), "bands": (150, 80), "power": 2, "linear_weight": 1}, CODEC):
        given = [options[key] for key in ("windows", "power", "linear_weight", "bands")]
        ours = functools.partial(tk.mel_distance, sample_rate=rate, **options)
        agree(ours, lambda x, y, given=given: oracles.codec_distance(x, y, *given, rate), e, r)


@pytest.mark.parametrize(("n_fft", "hop"), [(400, 100), (510, 128), (96, 96), (4, 1)])
def test_compressed_mse_follows_its_formula(pair, n_fft, hop):
    def formula(e, r):
        x, y = (oracles.spectrum(s, n_fft, hop) for s in (e, r))
        a, b = ((s.real**2 + s.imag**2 + 1e-9).sqrt() for s in (x, y))
        error = x * a**-0.7 - y * b**-0.7
        return 0.7 * (a**0.3 - b**0.3).square().mean() + 0.3 * (error.real**2 + error.imag**2).mean()

    agree(functools.partial(tk.compressed_mse, n_fft=n_fft, hop_length=hop), formula, *pair[:2])


def test_l1_and_mse_are_torch_s(pair):
    agree(tk.l1, torch.nn.functional.l1_loss, *pair[:2], 1e-6)
    agree(tk.mse, torch.nn.functional.mse_loss, *pair[:2], 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("rate", [16_000, 22_050, 44_100, 48_000])
def test_lsd_is_librosa_s(pair, rate, form):
    librosa = pytest.importorskip("librosa")
    e, r = (x.double().numpy() for x in pair[:2])
    assert tk.lsd(*pair[:2], rate).item() == pytest.approx(oracles.lsd(r, e, rate), abs=1e-5)
    x, y = (abs(librosa.stft(s, n_fft=2048, hop_length=512)) for s in (e, r))
    expected = np.sqrt((np.log10(y**2 / (x + 1e-12) ** 2 + 1e-12) ** 2).mean(0)).mean()
    options = {"n_fft": 2048, "hop_length": 512, "rescale": False, "log10": True, "floor": 1e-12}
    assert tk.lsd(*pair[:2], rate, **options).item() == pytest.approx(expected, abs=1e-4)


# By pysptk 1.0.1 and fastdtw, through `oracles.mcd`.
@pytest.mark.parametrize(
    ("rate", "expected"), [(8000, [2.6121, 3.0683]), (16_000, [2.8696, 3.4295]), (48_000, [3.101, 3.8172])]
)
def test_mcd_is_pysptk_s(rate, expected, form):
    e, r = tk.samples.noisy_pair(clips=2, seconds=1.5, snr_db=30)
    assert tk.mcd(e.roll(200, -1) + e, r, rate).tolist() == pytest.approx(expected, abs=5e-3)


def test_mcd_of_real_speech_is_pysptk_s(voicebank):
    pytest.importorskip("pysptk"), pytest.importorskip("fastdtw")
    for _, e, r in voicebank[:4]:
        e, r = e[: len(r)], r[: len(e)]
        assert tk.mcd(e, r, RATE).item() == pytest.approx(oracles.mcd(r, e), abs=5e-3)


def test_mcd_warps_time_and_states_its_limit():
    r = tk.samples.noisy_pair(clips=1, seconds=2, snr_db=40)[0][0]
    assert tk.mcd(r, r, RATE) < 1e-6
    late = r + 3 * r.roll(1024)
    assert tk.mcd(late, r, RATE) < tk.mcd(late, r, RATE, warp=False)
    start, long = time.perf_counter(), torch.ones(90 * 48_000)
    with pytest.raises(tk.InputError, match=r"87 s.*warp=False"):
        tk.mcd(long, long, 48_000)
    assert time.perf_counter() - start < 20  # Far below what the work would take.
    with pytest.raises(tk.InputError, match="give order and alpha"):
        tk.mcd(r, r, 11_025)


def test_what_breaks_other_tools(form):
    e, r = tk.samples.noisy_pair(clips=2, seconds=1)
    silent = torch.zeros_like(r)
    assert_close(tk.mrstft(e, silent), tk.mrstft(e, silent, convergence_weight=0))
    assert tk.mrstft(e, r, lengths=[1024, 1025]).isnan().tolist() == [True, False]
    with pytest.warns(tk.KudioWarning, match="mel bands are empty"):
        assert tk.mel_distance(e, r, RATE, windows=[128], bands=[128]).isfinite().all()
    for function in (
        tk.mrstft,
        tk.stft_distance,
        tk.compressed_mse,
        functools.partial(tk.mel_distance, sample_rate=RATE),
    ):
        assert not any(x.any() for x in with_gradients(function, r, r.clone()))
    with pytest.warns(tk.KudioWarning, match="at least 1025 samples"):
        assert losses.MRSTFTLoss()(e[:, :900], r[:, :900]) == 0


@pytest.mark.parametrize(
    "make",
    [
        lambda: losses.MRSTFTLoss(resolutions=[(512, 128, 600)]),
        lambda: losses.MRSTFTLoss(resolutions=[(512, 300, 240)]),
        lambda: losses.MRSTFTLoss(resolutions=(512, 128, 512)),
        lambda: losses.MRSTFTLoss(resolutions=[]),
        lambda: losses.MRSTFTLoss(convergence_weight=0, log_weight=0),
        lambda: losses.STFTDistanceLoss(power=math.nan),
        lambda: losses.STFTDistanceLoss(windows=[512.5]),
        lambda: losses.MelLoss(RATE, windows=[512]),
        lambda: losses.MelLoss(0),
        lambda: losses.CompressedMSELoss(complex_weight=2),
        lambda: losses.LSDLoss(16),
        lambda: losses.LSDLoss(RATE, floor=0),
        lambda: losses.SumLoss(losses.L1Loss(), weights=[1, 2]),
    ],
)
def test_bad_options_are_refused_when_the_loss_is_made(make):
    with pytest.raises(tk.InputError):
        make()


def test_blocks_and_threads_do_not_change_the_result(monkeypatch):
    e, r = (x.double() for x in tk.samples.noisy_pair(clips=3, seconds=3))
    lengths, threads = [48_000, 1100, 31_234], torch.get_num_threads()
    try:
        results = [(torch.set_num_threads(n), with_gradients(tk.mrstft, e, r, lengths))[1] for n in (1, 3)]
    finally:
        torch.set_num_threads(threads)
    assert_close(*results, rtol=0, atol=0)
    monkeypatch.setenv("TORCH_KUDIO_KERNELS", "0")
    monkeypatch.setattr(spectra, "CPU_BUDGET", 2**15)
    assert_close(with_gradients(tk.mrstft, e, r, lengths), results[0])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_rows_that_are_transformed_twice_get_the_same_bits(dtype, monkeypatch):
    e, r = (x.to(dtype) for x in tk.samples.noisy_pair(clips=torch.get_num_threads() + 1, seconds=1))
    kept = with_gradients(tk.mrstft, e, r)
    monkeypatch.setattr("torch_kudio.kernels.cpu.spectra.KEPT_BYTES", 0)
    assert_close(with_gradients(tk.mrstft, e, r), kept, rtol=0, atol=0)


def test_a_failed_item_that_is_too_short_still_shows_in_the_gradient(form):
    e, r = tk.samples.noisy_pair(clips=2, seconds=1)
    e[0], r[0, 5] = 0, math.nan
    for size in (900, 16000):
        value, gradient, _ = with_gradients(tk.mrstft, e[:, :size], r[:, :size], [800, size])
        assert value[0].isnan() and gradient[0, :800].isnan().all() and not gradient[0, 800:].any()


def test_the_graph_holds_no_spectrogram(form):
    e, r = tk.samples.noisy_pair(clips=2, seconds=2)
    kept = {}

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes() // tensor.element_size()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda x: x):
        losses.MRSTFTLoss()(e.requires_grad_(), r)
    assert sum(kept.values()) < 5 * e.numel()  # The spectrograms are 25 times the signal.


def test_a_sum_takes_one_match():
    e, r = tk.samples.noisy_pair(clips=2, seconds=1, snr_db=20)
    gains = torch.tensor([[1.0], [0.01]])
    e, r = gains * e.flip(0), gains * r  # Each estimate has one source's waveform, at the other's level.
    spectral = losses.MRSTFTLoss()
    assert_close(losses.PITLoss(spectral)(e, r), spectral(e, r))  # Alone, this term would match them by their levels.
    assert spectral(e.flip(0), r) > 2 * spectral(e, r)

    total = losses.SumLoss(losses.SISDRLoss(), spectral, weights=[10, 1], names=["wave", "spectra"])
    terms = losses.PITLoss(total).terms(e, r, [16000, 16000])
    assert_close(terms, {"wave": 10 * losses.SISDRLoss()(e.flip(0), r), "spectra": spectral(e.flip(0), r)})


def test_a_sum_takes_one_delay(monkeypatch):
    e, r = tk.samples.noisy_pair(clips=2, seconds=1)
    total = losses.SumLoss(losses.SISDRLoss(), losses.MRSTFTLoss(), weights=[0.1, 1])
    search = mock.Mock(wraps=delay.search)
    monkeypatch.setattr(delay, "search", search)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        late = losses.AlignedLoss(total, RATE)(torch.nn.functional.pad(e, (77, 0)), r)
    assert_close(late, total(e, r))
    assert search.call_count == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "loss", [losses.MRSTFTLoss(), losses.STOILoss(RATE), losses.LSDLoss(RATE)], ids=lambda x: type(x).__name__
)
def test_a_compiled_step_keeps_the_kernels(loss):
    torch.compiler.reset()
    e, r = tk.samples.noisy_pair(clips=3, seconds=1)
    lengths = torch.tensor([16000, 0, 12000])
    with kernels.recorded() as ran:
        got = with_gradients(torch.compile(loss, fullgraph=True, backend="aot_eager"), e, r, lengths)
    assert any(name.endswith("_backward") for name in ran)
    assert_close(got, with_gradients(loss, e, r, lengths))
    transformed = torch.compile(torch.func.grad(loss), backend="eager")(e.double(), r.double(), lengths)
    assert_close(transformed, with_gradients(loss, e.double(), r.double(), lengths)[1])


@pytest.mark.slow
def test_dynamic_shapes_and_changing_options_stay_in_one_graph():
    torch.compiler.reset()
    e, r = tk.samples.noisy_pair(clips=2, seconds=1)
    loss = losses.SumLoss(losses.MelLoss(RATE), losses.SISDRLoss(max_db=9), losses.SegmentalSNRLoss())
    assert_close(
        with_gradients(torch.compile(loss, fullgraph=True, dynamic=True, backend="aot_eager"), e, r),
        with_gradients(loss, e, r),
    )
    compiled = torch.compile(tk.mrstft, fullgraph=True, backend="eager")
    for weight in (1.0, 2.0, 3.0):
        assert_close(compiled(e, r, log_weight=weight), tk.mrstft(e, r, log_weight=weight))


def test_a_sum_gives_another_package_s_loss_its_channels():
    def mid(x, y):
        return (x.sum(1) - y.sum(1)).abs().mean()

    e, r = torch.randn(2, 3, 2, 300)
    assert_close(losses.SumLoss(mid, losses.L1Loss())(e, r), mid(e, r) + (e - r).abs().mean())
