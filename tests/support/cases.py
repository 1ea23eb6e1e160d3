"""The table that the property tests run on. A new metric joins them all by adding a case here."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import torch

import torch_kudio as tk
from torch_kudio import losses
from torch_kudio.catalog import CATALOG
from torch_kudio.convention import as_signals

RATE = 16000
TIME = 12000
LENGTHS = [TIME, 9001, 10500]
ONLY_LOSSES = ("sum", "complex_l1", "fitted_l1", "fitted_l1-unit", "phase", "nsim", "weighted")


class Tolerance(float):
    """Of values. It carries that of gradients, relative to their largest entry."""

    gradient = 3e-4


# Where two magnitudes are equal to within rounding, an absolute difference has either slope.
KINKED = Tolerance(2e-5)
KINKED.gradient = 5e-3


class Case(NamedTuple):
    name: str  # The catalog's name, if it has one, and after a hyphen any variant.
    function: Callable  # (estimate, reference, lengths=) on (items, 2, time). It returns one tensor.
    loss: Callable | None = None  # Takes reduction=.
    tolerance: float = 2e-5
    about_silence: bool = False  # A silent reference is what it scores, not a reason to skip.
    distance: bool = False  # It scores a silent reference like any other, and depends on the level.
    has_kernel: bool = True  # False for a formula in plain PyTorch.

    @property
    def entry(self):
        return CATALOG.get(self.name.split("-")[0])

    @property
    def lower_is_better(self):
        return self.name in ONLY_LOSSES or (self.entry is not None and not self.entry.outputs[0].maximize)


def _case(name, function, loss, tolerance=2e-5, about_silence=False, distance=False, **options):
    loss = loss and functools.partial(loss, **options)
    return Case(name, functools.partial(function, **options), loss, tolerance, about_silence, distance)


def _of_loss(name, loss, tolerance=2e-5, distance=False, has_kernel=True, **options):
    """A loss that has no function of its own."""
    loss = functools.partial(loss, **options)
    built = loss()

    def function(e, r, lengths=None):
        return built.scores(e, r, lengths).value

    return Case(name, function, loss, tolerance, distance=distance, has_kernel=has_kernel)


def _sum(e, r, lengths=None):
    return 2 * tk.sdi(e, r, lengths=lengths) - tk.snr(e, r, lengths=lengths)


def _stems(e, r, lengths=None):
    e, r = as_signals(e, r)
    return tk.usdr(e.unsqueeze(-2), r.unsqueeze(-2), lengths=lengths)


def _swapped(sources):
    return sources.flip(-2) if torch.is_tensor(sources) else sources[..., ::-1, :]


def _pit(name, metric, loss, **options):
    return Case(
        name,
        lambda e, r, lengths=None: tk.pit(metric, _swapped(e), r, lengths=lengths, **options).scores,
        lambda **more: losses.PITLoss(loss(**options, **more)),
    )


def _aligned(name, **options):
    def function(e, r, lengths=None):
        e, r, lengths = tk.align(e, r, RATE, lengths=lengths, on_mismatch="keep", **options)
        return tk.si_sdr(e, r, lengths=lengths)

    return Case(name, function, lambda **more: losses.AlignedLoss(losses.SISDRLoss(**more), RATE, **options), 2e-4)


def _frames(e, r, lengths=None):
    # Frame 0 is whole in every item, and a NaN or silence anywhere in an item must reach the test.
    return tk.framewise(tk.snr, e, r, frame_length=9000, hop_length=2000, lengths=lengths)[..., 0]


CASES = [
    _case("snr", tk.snr, losses.SNRLoss),
    _case("snr-zero_mean", tk.snr, losses.SNRLoss, zero_mean=True),
    _case("si_sdr", tk.si_sdr, losses.SISDRLoss),
    _case("si_sdr-with_mean", tk.si_sdr, losses.SISDRLoss, zero_mean=False),
    Case("si_sdr-capped", tk.si_sdr, functools.partial(losses.SISDRLoss, max_db=12.3)),
    _case("sdi", tk.sdi, losses.SDILoss),
    _case("sa_sdr", tk.sa_sdr, losses.SASDRLoss),
    _case("segsnr", tk.segmental_snr, losses.SegmentalSNRLoss),
    _case("segsnr-odd", tk.segmental_snr, losses.SegmentalSNRLoss, frame_length=700, hop_length=111, skip_silence=True),
    _case("pes", tk.pes, losses.PESLoss, about_silence=True, frame_length=500, hop_length=800, partial_frame=True),
    Case(
        "eps", functools.partial(tk.eps, frame_length=500), functools.partial(losses.EPSLoss, 500), about_silence=True
    ),
    _case("stoi", tk.stoi, losses.STOILoss, 5e-6, sample_rate=RATE),
    _case("estoi", tk.estoi, losses.ESTOILoss, 5e-6, sample_rate=RATE),
    _case("sdr", tk.sdr, losses.SDRLoss, filter_length=24),
    Case("bss_eval", lambda e, r, lengths=None: sum(tk.bss_eval(e, r, lengths=lengths, filter_length=16))),
    _case("mrstft", tk.mrstft, losses.MRSTFTLoss, KINKED, distance=True, resolutions=[(512, 300, 400), (60, 50, 60)]),
    _case("stft_distance", tk.stft_distance, losses.STFTDistanceLoss, KINKED, distance=True, windows=[334, 96]),
    _case(
        "mel_distance",
        tk.mel_distance,
        losses.MelLoss,
        KINKED,
        distance=True,
        sample_rate=RATE,
        windows=[256],
        bands=[20],
        fmin=150,
        fmax=5000,
    ),
    _case("compressed_mse", tk.compressed_mse, losses.CompressedMSELoss, distance=True, hop_length=300),
    _case(
        "compressed_mse-window",
        tk.compressed_mse,
        losses.CompressedMSELoss,
        distance=True,
        n_fft=128,
        window=torch.linspace(0.2, 1, 101),
        normalized=True,
        complex_weight=1,
    ),
    _case("lsd", tk.lsd, losses.LSDLoss, sample_rate=RATE),
    _case("lsd-clamped", tk.lsd, losses.LSDLoss, sample_rate=RATE, clamp=True, rescale=False),
    _of_loss("complex_l1", losses.ComplexL1Loss, distance=True, resolutions=[(512, 147, 256), (120, 77, 120)]),
    _of_loss("fitted_l1", losses.GainFittedL1Loss, KINKED, averaged=True, resolutions=[(96, 48, 96)]),
    _of_loss("fitted_l1-unit", losses.GainFittedL1Loss, KINKED, averaged=True, normalize_variance=True),
    _of_loss("phase", losses.PhaseLoss, KINKED, has_kernel=False, n_fft=128, hop_length=100),
    _of_loss("nsim", losses.ViSQOLLoss, has_kernel=False, sample_rate=RATE),
    _of_loss("weighted", functools.partial(losses.SourceWeightedLoss, losses.SNRLoss(), [1, 3])),
    Case("l1", tk.l1, losses.L1Loss, distance=True, has_kernel=False),
    _case("mse", tk.mse, losses.MSELoss, distance=True),
    Case("usdr", _stems),
    Case("sum", _sum, functools.partial(losses.SumLoss, losses.SDILoss(), losses.SNRLoss(), weights=[2, 1])),
    Case("framewise", _frames),
    _pit("pit_ratio", tk.si_sdr, losses.SISDRLoss),
    _pit("pit_pooled", tk.sa_sdr, losses.SASDRLoss),
    _pit("pit_other", tk.sdr, losses.SDRLoss, filter_length=8),
    _aligned("aligned", max_seconds=0.01),
    _aligned("aligned_unbounded"),
]
LOSS_CASES = [case for case in CASES if case.loss]


@functools.cache
def _signals():
    generator = torch.Generator().manual_seed(7)
    clips = [clip[5000 : 5000 + TIME] for clip in tk.samples.speech()[:6]]
    reference = torch.stack(clips).reshape(3, 2, TIME) + 4e-3 * torch.randn(3, 2, TIME, generator=generator)
    estimate = 0.8 * reference + 0.1 * reference.flip(1) + 0.02 * torch.randn(3, 2, TIME, generator=generator) + 0.01
    reference[..., 1600:2200] = 0  # Frames for PES,
    estimate[..., 4000:4600] = 0  # and for EPS.
    return estimate, reference


def signals(device="cpu", dtype=torch.float32):
    """Fresh `(3, 2, TIME)` estimate and reference."""
    return tuple(x.to(device, dtype, copy=True) for x in _signals())


def with_gradients(function, e, r, lengths=None):
    """The value, and the gradients of the sum of its entries (NaN ones too) by both signals."""
    e, r = e.detach().requires_grad_(), r.detach().requires_grad_()
    value = function(e, r, lengths=lengths)
    grads = torch.autograd.grad(value, (e, r), torch.ones_like(value), allow_unused=True, materialize_grads=True)
    return value.detach(), *grads


def assert_same(got, expected, tolerance, gradient_tolerance=None):
    """Compare what `with_gradients` returns: values absolutely, gradients relative to their largest entry."""
    torch.testing.assert_close(got[0], expected[0], atol=tolerance, rtol=0, equal_nan=True)
    if gradient_tolerance is None:
        gradient_tolerance = getattr(tolerance, "gradient", Tolerance.gradient)
    for mine, theirs in zip(got[1:], expected[1:], strict=True):
        scale = float(theirs.nan_to_num().abs().max())
        torch.testing.assert_close(mine, theirs, atol=gradient_tolerance * scale, rtol=0, equal_nan=True)
