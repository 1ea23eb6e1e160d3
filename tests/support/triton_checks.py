"""Checks of the Triton kernels that need no GPU. Each runs in a process of its own, which the interpreter requires.

`interpret` compares them with the plain versions; `compile` builds them for real cards and looks for register spills.
"""

import functools
import os
import re
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

import torch_kudio as tk
from torch_kudio import kernels, losses
from torch_kudio.kernels.cuda import launch, moments, spectra, tiles
from torch_kudio.primitives import spectra as plain_spectra

from ..properties.test_devices import FUSED_LOSSES, Operations
from .cases import CASES, RATE, assert_same, signals, with_gradients


def interpret(names):
    e, r = (x[:, :, 1000:10000] for x in signals())
    lengths = [9000, 8001, 9000]
    r[2, 0], e[1, 1, 8500] = 0, float("nan")
    for case in (case for case in CASES if case.name in names):
        pair = (e[1:, 1:], r[1:, 1:], lengths[1:]) if "stoi" in case.name else (e, r, lengths)
        function = case.loss() if case.loss and case.name != "snr" else case.function
        os.environ["TORCH_KUDIO_KERNELS"] = "0"
        expected = with_gradients(function, *pair)
        os.environ["TORCH_KUDIO_KERNELS"] = "1"
        assert_same(with_gradients(function, *pair), expected, case.tolerance)
        print("equal:", case.name)


def spectra_in_pieces():
    """Pieces of several rows and of part of a row, at an odd size, give what the plain version gives."""
    e, r = (x[:, 0, 3000:4500].double() for x in signals())
    lengths = [1500, 1203, 20]
    for function in (
        functools.partial(tk.mrstft, resolutions=[(101, 30, 77)], linear_weight=1),
        functools.partial(tk.mel_distance, sample_rate=RATE, windows=[128], bands=[40]),
        losses.ComplexL1Loss(resolutions=[(101, 30, 77)], window="hamming", reduction="none"),
        functools.partial(tk.lsd, sample_rate=RATE, n_fft=99),
        functools.partial(tk.lsd, sample_rate=RATE, n_fft=64, clamp=True, floor=1e-3),
    ):
        os.environ["TORCH_KUDIO_KERNELS"] = "0"
        expected = with_gradients(function, e, r, lengths)
        os.environ["TORCH_KUDIO_KERNELS"] = "1"
        for spectra.BUDGET in (2000, 13000):
            assert_same(with_gradients(function, e, r, lengths), expected, 1e-12, 1e-10)
            print("equal:", spectra.BUDGET)


def last_block():
    """The gradients' last program on a row of 2³¹ - 1 samples. Only the end of the row is ever touched."""
    time, start = 2**31 - 1, 2**31 - 1024
    e, grad = (torch.empty(time, dtype=torch.float16) for _ in range(2))
    e[start:] = 1
    ones, kept = torch.ones(6, dtype=torch.float64), torch.zeros(1, dtype=torch.bool)
    moments.program = tiles.program = lambda: triton.language.full([], start // 1024, triton.language.int64)
    for kernel, arguments, expected in (
        (moments._gradient, (ones, ones, kept, None, grad, None, time, 0, 1, 1, 1, 1), 3),
        (tiles._gradient, (ones, grad, None, 1, time, time, 0, 1), 2),
    ):
        grad[start:] = 0
        kernel(1, e, 0, e, 0, None, *arguments, 1024)
        assert (grad[start:] == expected).all()
        print("reached:", expected)


def count_launches():
    launches = []
    launch.Kernel.__call__ = lambda self, *arguments, **options: launches.append(self.jitted.__name__)
    e, r = signals()
    e.requires_grad_()
    lengths, one = torch.tensor([12000, 9000, 100]), torch.ones(())
    for loss in FUSED_LOSSES:
        launches.clear()
        with Operations() as operations:
            torch.autograd.grad(loss(e, r, lengths), e, one)
        launches += [name for name, _ in operations.seen if "empty" not in name]
        assert 3 <= len(launches) <= 6, launches
        print("launches:", launches)


def compile_for(capability):
    variants = {}
    card = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    triton.runtime.driver.set_active(card)

    def build(self, programs, *arguments, warps=4):
        """All of a real launch but the launch."""
        compiled = self.jitted.run(*arguments, grid=(programs,), warmup=True, **launch.settings(warps))
        variants[compiled] = f"{self.jitted.__module__.rpartition('.')[2]}.{self.jitted.__name__}"

    launch.Kernel.__call__ = build
    e, r = signals()
    for loss in (
        losses.PITLoss(losses.SISDRLoss(max_db=30)),
        losses.SNRLoss(reduction="none"),
        losses.SegmentalSNRLoss(),
        losses.SDRLoss(),
        losses.STOILoss(RATE),
        losses.ESTOILoss(RATE),
        losses.MRSTFTLoss(),
        losses.MelLoss(RATE),
        losses.CompressedMSELoss(),
        losses.ComplexL1Loss(),
        losses.GainFittedL1Loss(),
        losses.LSDLoss(RATE),
    ):
        with_gradients(loss, e.bfloat16(), r, [12000, 9000, 100])
    tk.pit(tk.sdi, e.flatten(0, 1), r.flatten(0, 1))
    for loss in (losses.SASDRLoss(), losses.PESLoss(1), losses.SDRLoss(filter_length=1)):
        with_gradients(loss, e[:1, :1, :1].half(), r[:1, :1, :1].double())  # Triton makes a constant of each 1.
    with_gradients(losses.ESTOILoss(10000), e.double(), r.double())
    with_gradients(losses.STOILoss(44100), e.repeat(1, 1, 3).double(), r.repeat(1, 1, 3).half())
    tk.find_delay(e, r, RATE, max_seconds=0.1)

    tool = Path(triton.__file__).parent / "backends/nvidia/bin/cuobjdump"
    for compiled, name in variants.items():
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            Path(file.name).write_bytes(compiled.asm["cubin"])
            usage = subprocess.run([tool, "-res-usage", file.name], capture_output=True, text=True, check=True).stdout
        registers, stack = re.search(r"REG:(\d+) STACK:(\d+)", usage).groups()
        print(f"compiled: {name} registers={registers} stack={stack}")


if __name__ == "__main__":
    warnings.simplefilter("error", tk.KernelWarning)
    kernels.BACKENDS["cpu"] = "cuda"  # CPU tensors stand in for the device's.
    plain_spectra.has_kernel_for = lambda n_fft, signal: True
    if sys.argv[1] == "interpret":
        interpret(sys.argv[2:])
    elif sys.argv[1] == "pieces":
        spectra_in_pieces()
    elif sys.argv[1] == "last_block":
        last_block()
    elif sys.argv[1] == "launches":
        count_launches()
    else:
        compile_for(int(sys.argv[2]))
