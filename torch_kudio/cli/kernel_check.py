"""Running every kernel beside its plain version, for `torch-kudio check`."""

import math
import os
import time
import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from .. import losses, samples
from ..errors import InputError, KernelWarning
from ..functional.cepstral import mcd
from ..functional.delay import find_delay
from ..functional.reverberation import srmr
from ..functional.visqol.score import visqol
from ..kernels import paused, recorded
from ..primitives.convolution import rectified

RATE = samples.SAMPLE_RATE
VALUE_TOLERANCE = 1e-4  # Relative to the norm.
GRADIENT_TOLERANCE = 2e-3  # It is wider, as the slope of an absolute value may flip with rounding.


class Finding(NamedTuple):
    """How the kernels behind one metric did."""

    work: str
    kernels: list[str]
    value_error: float = math.nan
    gradient_error: float | None = None
    speedup: float = math.nan
    trouble: str = ""


class _Timing(NamedTuple):
    """A value and its gradient, if it has one, in float64 on the host. `seconds` is the best of the runs."""

    value: Tensor
    gradient: Tensor | None
    seconds: float


def findings(device: torch.device) -> Iterator[Finding]:
    """Compare and time each family of kernels, which compiles them."""
    if os.environ.get("TORCH_KUDIO_KERNELS") == "0":
        raise InputError("TORCH_KUDIO_KERNELS=0 has turned the kernels off. Unset it to check them.")
    noisy, clean = samples.noisy_pair(clips=8, seconds=2)
    estimate = noisy.to(device)
    reference = clean.to(device) + 1e-3 * estimate.flip(-1)  # A little noise keeps its spectra off their floors.
    lengths = torch.arange(2 * RATE, RATE, -2001, device=device)
    for work, function in _work().items():
        yield _compared(work, function, estimate, reference, lengths)


def _compared(work: str, function: Callable[..., Tensor], *signals: Tensor) -> Finding:
    on_cpu = [_on_cpu_in_float64(signal) for signal in signals]
    with warnings.catch_warnings(record=True) as caught, recorded() as kernels_used:
        warnings.simplefilter("always", KernelWarning)
        try:
            with paused():
                plain = _timed(function, *signals)
                exact = _timed(function, *on_cpu, runs=1)
            fused = _timed(function, *signals)
        except Exception as error:  # Such as a fault of the device.
            return Finding(work, sorted(kernels_used), trouble=f"{type(error).__name__}: {error}")

    value_error = _relative_error(fused.value, exact.value)
    agree = value_error <= VALUE_TOLERANCE
    gradient_error = None
    if fused.gradient is not None and exact.gradient is not None:
        gradient_error = _relative_error(fused.gradient, exact.gradient)
        agree = agree and gradient_error <= GRADIENT_TOLERANCE
    troubles = [str(warning.message) for warning in caught if warning.category is KernelWarning]
    if not agree:
        troubles.append(
            "The kernels differ from the plain version on the CPU. Set TORCH_KUDIO_KERNELS=0, and report this."
        )
    speedup = plain.seconds / fused.seconds
    return Finding(work, sorted(kernels_used), value_error, gradient_error, speedup, " ".join(troubles))


def _on_cpu_in_float64(tensor: Tensor) -> Tensor:
    """An input for the true values. They do not come from the device, so that a fault of the device shows too."""
    return tensor.cpu().double() if tensor.is_floating_point() else tensor.cpu()


def _relative_error(value: Tensor, expected: Tensor) -> float:
    return float((value - expected).norm() / expected.norm())


def _work() -> dict[str, Callable[[Tensor, Tensor, Tensor], Tensor]]:
    """Functions of `(estimate, reference, lengths)` that together run every kernel."""
    stoi = losses.STOILoss(RATE, reduction="none")
    pit = losses.PITLoss(losses.SISDRLoss(), reduction="none")

    def delay(e: Tensor, r: Tensor, lengths: Tensor) -> Tensor:
        results = []
        for fractional in (False, True):
            alignment = find_delay(e.roll(37, -1), r, RATE, max_seconds=0.1, fractional=fractional, lengths=lengths)
            results += [alignment.milliseconds, alignment.correlation]
        return torch.cat(results)

    def layer(e: Tensor, r: Tensor, _: Tensor) -> Tensor:
        image = e.detach().reshape(2, 32, 50, 80)  # Any numbers will do for the image and the weights.
        weight = r.flatten()[-32 * 32 * 9 :].reshape(32, 32, 3, 3)
        return rectified(image, weight, r[0, :32], 1)

    return {
        "SI-SDR": losses.SISDRLoss(reduction="none"),
        "PIT": lambda e, r, lengths: pit(e.unflatten(0, (2, 4)).flip(1), r.unflatten(0, (2, 4)), lengths[:2]),
        "Segmental SNR": losses.SegmentalSNRLoss(reduction="none"),
        "SDR": losses.SDRLoss(reduction="none"),
        "Delay search": delay,
        "STOI": stoi,
        "STOI in float64": lambda e, r, lengths: stoi(e.double(), r.double(), lengths),
        "ESTOI": losses.ESTOILoss(RATE, reduction="none"),
        "MR-STFT": losses.MRSTFTLoss(reduction="none"),
        "Mel distance": losses.MelLoss(RATE, reduction="none"),
        "Compressed MSE": losses.CompressedMSELoss(reduction="none"),
        "Complex L1": losses.ComplexL1Loss(resolutions=[(1024, 147, 512)], reduction="none"),
        "Gain-fitted L1": losses.GainFittedL1Loss(reduction="none"),
        "LSD": losses.LSDLoss(RATE, reduction="none"),
        "MCD": lambda e, r, lengths: mcd(e, r, RATE, lengths=lengths),
        "ViSQOL": lambda e, r, lengths: visqol(e, r, RATE, lengths=lengths),
        "SRMR": lambda e, _, lengths: srmr(e, RATE, lengths=lengths),
        "A layer of DNSMOS": layer,
    }


def _timed(function: Callable[..., Tensor], *signals: Tensor, runs: int = 3) -> _Timing:
    estimate, reference, lengths = signals
    best = math.inf
    for _ in range(runs):
        start = time.perf_counter()
        leaf = estimate.detach().requires_grad_()
        value = function(leaf, reference, lengths)
        gradient = torch.autograd.grad(value.sum(), leaf)[0] if value.requires_grad else None
        value = value.detach().cpu()  # This waits for the device.
        best = min(best, time.perf_counter() - start)
    return _Timing(value.double(), None if gradient is None else gradient.cpu().double(), best)
