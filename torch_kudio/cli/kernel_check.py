"""Every kernel beside the plain version, on this machine."""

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
from ..kernels import paused, recorded
from ..primitives.convolution import rectified

RATE = samples.SAMPLE_RATE
VALUE_TOLERANCE, GRADIENT_TOLERANCE = 1e-4, 2e-3  # Of the norm. The slope of an absolute value may flip with rounding.


class Finding(NamedTuple):
    """How the kernels behind one metric did."""

    work: str
    kernels: list[str]
    value_error: float = math.nan
    gradient_error: float | None = None
    speedup: float = math.nan
    trouble: str = ""


def findings(device: torch.device) -> Iterator[Finding]:
    """Compare and time each family of kernels, which compiles them."""
    if os.environ.get("TORCH_KUDIO_KERNELS") == "0":
        raise InputError("TORCH_KUDIO_KERNELS=0 has turned the kernels off. Unset it to check them.")
    e, r = (x.to(device) for x in samples.noisy_pair(clips=8, seconds=2))
    r, lengths = r + 1e-3 * e.flip(-1), torch.arange(2 * RATE, RATE, -2001, device=device)
    for work, function in _work().items():
        with warnings.catch_warnings(record=True) as caught, recorded() as ran:
            warnings.simplefilter("always", KernelWarning)
            try:
                with paused():
                    expected, plain = _timed(function, e, r, lengths)
                got, fused = _timed(function, e, r, lengths)
            except Exception as error:  # Such as a fault of the device.
                yield Finding(work, sorted(ran), trouble=f"{type(error).__name__}: {error}")
                continue
        value, *gradient = (float((a - b).norm() / b.norm()) for a, b in zip(got, expected, strict=True))
        troubles = [str(entry.message) for entry in caught if entry.category is KernelWarning]
        if not (value <= VALUE_TOLERANCE and all(error <= GRADIENT_TOLERANCE for error in gradient)):
            troubles.append("The kernels differ from the plain version. Set TORCH_KUDIO_KERNELS=0, and report this.")
        yield Finding(work, sorted(ran), value, next(iter(gradient), None), plain / fused, " ".join(troubles))


def _work() -> dict[str, Callable[[Tensor, Tensor, Tensor], Tensor]]:
    stoi, pit = losses.STOILoss(RATE, reduction="none"), losses.PITLoss(losses.SISDRLoss(), reduction="none")

    def delay(e: Tensor, r: Tensor, lengths: Tensor) -> Tensor:
        found = [
            find_delay(e.roll(37, -1), r, RATE, max_seconds=0.1, fractional=f, lengths=lengths) for f in (False, True)
        ]
        return torch.cat([field for own in found for field in (own.milliseconds, own.correlation)])

    def layer(e: Tensor, r: Tensor, _: Tensor) -> Tensor:
        image, weight = e.detach().reshape(2, 32, 50, 80), r.flatten()[-32 * 32 * 9 :].reshape(32, 32, 3, 3)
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
        "LSD": losses.LSDLoss(RATE, reduction="none"),
        "MCD": lambda e, r, lengths: mcd(e, r, RATE, lengths=lengths),
        "A layer of DNSMOS": layer,
    }


def _timed(function: Callable[..., Tensor], e: Tensor, r: Tensor, lengths: Tensor) -> tuple[list[Tensor], float]:
    """The value and any gradient on the host, and the best of three times."""
    best = math.inf
    for _ in range(3):
        start, leaf = time.perf_counter(), e.detach().requires_grad_()
        value = function(leaf, r, lengths)
        gradient = torch.autograd.grad(value.sum(), leaf) if value.requires_grad else ()
        value = value.detach().cpu()  # Which waits for the device.
        best = min(best, time.perf_counter() - start)
    return [x.cpu().double() for x in (value, *gradient)], best
