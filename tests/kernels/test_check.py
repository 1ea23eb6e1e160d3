"""`torch-kudio check`, and the delay search of long signals."""

import importlib
import re
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import torch_kudio as tk
from torch_kudio import kernels
from torch_kudio.cli import kernel_check
from torch_kudio.primitives import correlation

from ..support.corpora import command


@pytest.mark.slow
def test_it_runs_every_kernel(capsys):
    status, out, _ = command(capsys, "check --device cpu")
    sources = "".join(path.read_text() for path in Path(tk.__file__).parent.rglob("*.py"))
    named = set(re.findall(r'kernels\.(?:fused|run|find)\(\s*"(\w+\.\w+)"', sources))
    assert status == 0 and "FAILED" not in out and "kernel cache: " in out
    assert {name for name in named if name not in out} == {"assignment.cheapest"}  # Which only CUDA has.


@pytest.mark.cuda
def test_on_a_gpu():
    assert not [found for found in kernel_check.findings(torch.device("cuda")) if found.trouble]


def test_a_wrong_kernel_fails_it(capsys, monkeypatch):
    work, tiles = kernel_check._work(), importlib.import_module("torch_kudio.kernels.cpu.tiles")
    monkeypatch.setattr(kernel_check, "_work", lambda: {name: work[name] for name in ("SI-SDR", "Segmental SNR")})
    monkeypatch.setitem(
        kernels._loaded,
        ("cpu", "tiles.energies_backward"),
        lambda grad, *rest: tiles.energies_backward(1.01 * grad, *rest),
    )
    status, out, err = command(capsys, "check --device cpu")
    assert status == 1 and out.count("FAILED") == 1 and err.startswith("Segmental SNR: The kernels differ")


@pytest.mark.parametrize("max_seconds", [None, 1.5])
def test_the_search_of_long_signals_gives_the_same_answers(max_seconds, monkeypatch):
    e, r = tk.samples.noisy_pair(clips=4, seconds=3)
    e = torch.stack([clip.roll(shift) + 0.3 for clip, shift in zip(e, (20_000, -9000, 1024, 0), strict=True)])[
        :, :45_001
    ]
    options = {"max_seconds": max_seconds, "lengths": ([45_001, 30_000, 44_000, 0], [48_000, 47_000, 3072, 900])}
    with kernels.paused():
        expected = tk.find_delay(e, r, 16_000, **options)
    monkeypatch.setattr(correlation, "CPU_FUSED_LAGS", 0)
    monkeypatch.setattr(correlation, "CPU_BUDGET", 5000)
    monkeypatch.setattr(correlation, "_LONG_BLOCK", 1024)
    found = tk.find_delay(e, r, 16_000, **options)
    assert found.delay.tolist() == expected.delay.tolist() and found.delay[1] == -9000
    assert_close(found.correlation, expected.correlation)
