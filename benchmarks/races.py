"""Each metric on a batch of speech, beside its peers. Peers are imported on use, as any may be missing."""

import functools
from collections.abc import Callable
from importlib import import_module as load
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics.functional import audio as torchmetrics

import torch_kudio as tk
from torch_kudio import losses

from .harness import Race

RATE = 16_000
FLOAT64 = "torch float64 arithmetic"
PLAIN = "torch_kudio on the CPU in float64"  # Stands in for an oracle that is not installed.
COPY_BYTES = 2**30


class Speech:
    """Clips of the bundled speech in white noise at 10 dB, in float32, and the races on them."""

    def __init__(self, clips: int, seconds: float, device: torch.device) -> None:
        self.e, self.r = (x.to(device) for x in tk.samples.noisy_pair(clips, seconds))
        self.size, self.audio_seconds = f"{clips} x {seconds:g} s", clips * seconds

    def race(self, work: str, *arguments: Any, **options: Any) -> Race:
        return Race(f"{work}, {self.size}", *arguments, audio_seconds=self.audio_seconds, **options)

    def each(self, score: Callable[[np.ndarray, np.ndarray], Any], dtype: type = np.float32) -> Callable[[], list]:
        """A loop of a NumPy scorer, which takes the reference first."""
        pairs = list(zip(self.r.cpu().numpy().astype(dtype), self.e.cpu().numpy().astype(dtype), strict=True))
        return lambda: [score(r, e) for r, e in pairs]

    def step(self, loss: Callable[[Tensor, Tensor], Tensor]) -> Callable[[], Tensor]:
        """Forward and backward."""
        e = self.e.clone().requires_grad_()

        def call() -> Tensor:
            value = loss(e, self.r)
            torch.autograd.grad(value, e)
            return value

        return call

    def si_sdr_loss(self, *, compiled: bool = False) -> Race:
        def of_torchmetrics(e: Tensor, r: Tensor) -> Tensor:
            return -torchmetrics.scale_invariant_signal_distortion_ratio(e, r, zero_mean=True).mean()

        of_auraloss = functools.cache(lambda: load("auraloss").time.SISDRLoss())
        peers = {
            "torchmetrics": of_torchmetrics,
            "auraloss": lambda e, r: of_auraloss()(e, r),
            "fast_bss_eval": lambda e, r: load("fast_bss_eval").si_sdr_loss(e, r, zero_mean=True).mean(),
        }
        if compiled:
            peers = {"torchmetrics under torch.compile": torch.compile(of_torchmetrics)}
        return self.race(
            "SI-SDR loss and gradient",
            self.step(losses.SISDRLoss()),
            {name: self.step(loss) for name, loss in peers.items()},
            {FLOAT64: lambda: -_exact_si_sdr(self.e, self.r).mean()},
            "dB",
        )

    def si_sdr(self) -> Race:
        """Against the least that a read of both signals can cost."""
        e, r = self.e, self.r

        def read() -> None:
            e.sum(), r.sum()

        race = self.race("SI-SDR", lambda: tk.si_sdr(e, r), {}, {FLOAT64: lambda: _exact_si_sdr(e, r)}, "dB")
        if e.is_cuda:
            source, target = torch.randn(2, COPY_BYTES // 4, device=e.device)

            def copy() -> None:
                target.copy_(source)

            name = "torch copying as many bytes"
            race.peers[name], race.shares[name] = copy, e.nbytes / COPY_BYTES  # A copy reads and writes each byte.
        else:
            race.peers["torch e.sum(); r.sum()"] = read
        return race

    def segmental_snr(self) -> Race:
        loop = self.each(lambda r, e: load("kudio").segmental_snr(r, e))
        return self.race(
            "Segmental SNR", lambda: tk.segmental_snr(self.e, self.r), {"kudio": loop}, {"kudio": None}, "dB"
        )

    def delay(self, max_seconds: float | None) -> Race:
        self.e = torch.stack([clip.roll(37 * index % 1500 - 300) for index, clip in enumerate(self.e)])
        loop = self.each(lambda r, e: load("kudio").find_delay(r, e, RATE, max_seconds=max_seconds).delay)
        return self.race(
            "Delay search" if max_seconds is None else f"Delay search within {1000 * max_seconds:g} ms",
            lambda: tk.find_delay(self.e, self.r, RATE, max_seconds=max_seconds).delay,
            {"kudio": loop},
            {"kudio": None},
            "samples",
        )

    def stoi(self) -> Race:
        loop = self.each(_pystoi)
        oracle = {"pystoi": self.each(_pystoi, np.float64)}
        return self.race("STOI", lambda: tk.stoi(self.e, self.r, RATE), {"pystoi": loop}, oracle)

    def stoi_and_estoi(self) -> Race:
        def both(e: Tensor = self.e, r: Tensor = self.r) -> Tensor:
            return torch.stack(list(tk.score(e, r, RATE, "stoi,estoi").values()), -1)

        oracles = {
            "pystoi": self.each(lambda r, e: [_pystoi(r, e), _pystoi(r, e, True)], np.float64),
            PLAIN: lambda: both(self.e.cpu().double(), self.r.cpu().double()),
        }
        return self.race("STOI and ESTOI", both, {}, oracles)

    def stoi_loss(self) -> Race:
        peer = functools.cache(lambda: load("torch_stoi").NegSTOILoss(RATE).to(self.e.device))
        return self.race(
            "STOI loss and gradient",
            self.step(losses.STOILoss(RATE)),
            {"torch_stoi": self.step(lambda e, r: 1 + peer()(e, r).mean())},
            {"pystoi": lambda: 1 - np.mean(self.each(_pystoi, np.float64)())},
        )

    def sdr(self) -> Race:
        e, r = self.e, self.r
        wide = e.double(), r.double()
        peers = {
            "torchmetrics": lambda: torchmetrics.signal_distortion_ratio(e, r),
            "fast_bss_eval in float64": lambda: -load("fast_bss_eval").sdr_loss(*(x.unsqueeze(1) for x in wide)),
        }
        if e.is_cpu:  # Where a clip fits the cache, a loop can beat a batch.
            pairs = list(zip(*wide, strict=True))
            peers["torchmetrics in a float64 loop"] = lambda: [
                torchmetrics.signal_distortion_ratio(*pair) for pair in pairs
            ]
        oracle = self.each(lambda r, e: load("mir_eval").separation.bss_eval_sources(r, e)[0][0], np.float64)
        return self.race(
            "SDR",
            lambda: tk.sdr(e, r),
            peers,
            {"mir_eval": oracle, PLAIN: lambda: tk.sdr(*(x.cpu() for x in wide))},
            "dB",
        )

    def pesq(self) -> Race:
        loop = self.each(lambda r, e: load("pesq").pesq(RATE, r, e, "wb"))
        return self.race("PESQ, warm pool", lambda: tk.pesq(self.e, self.r, RATE), {"pesq": loop}, {"pesq": None})

    def pit_loss(self, sources: int) -> Race:
        def of_torchmetrics(e: Tensor, r: Tensor) -> Tensor:
            metric = torchmetrics.scale_invariant_signal_distortion_ratio
            return -torchmetrics.permutation_invariant_training(e, r, metric, zero_mean=True)[0].mean()

        truth = -_exact_si_sdr(self.e, self.r).mean()
        self.e, self.r = self.e.unflatten(0, (-1, sources)).roll(1, 1), self.r.unflatten(0, (-1, sources))
        self.size = f"{len(self.e)} x {sources} sources x {self.e.shape[-1] / RATE:g} s"
        peers = {
            "torchmetrics": of_torchmetrics,
            "fast_bss_eval": lambda e, r: load("fast_bss_eval").si_sdr_pit_loss(e, r, zero_mean=True).mean(),
        }
        return self.race(
            "SI-SDR PIT loss and gradient",
            self.step(losses.PITLoss(losses.SISDRLoss())),
            {name: self.step(loss) for name, loss in peers.items()},
            {FLOAT64: lambda: truth},
            "dB",
        )


def _exact_si_sdr(e: Tensor, r: Tensor) -> Tensor:
    e, r = (x.double() - x.double().mean(-1, keepdim=True) for x in (e, r))
    target = (e * r).sum(-1, keepdim=True) / r.square().sum(-1, keepdim=True) * r
    return 10 * (target.square().sum(-1) / (e - target).square().sum(-1)).log10()


def _pystoi(r: np.ndarray, e: np.ndarray, extended: bool = False) -> float:
    return load("pystoi").stoi(r, e, RATE, extended)
