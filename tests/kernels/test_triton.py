"""What can be proved of the Triton kernels without a GPU."""

import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

triton = pytest.importorskip("triton", minversion="3.6")
pytestmark = pytest.mark.slow


def check(*arguments, **environment):
    command = [sys.executable, "-m", "tests.support.triton_checks", *arguments]
    done = subprocess.run(
        command, cwd=Path(__file__).parents[2], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout


@pytest.mark.parametrize(
    "names",
    [
        ("snr", "si_sdr", "si_sdr-capped", "sdi", "sa_sdr", "pit_ratio", "pit_pooled", "segsnr-odd", "pes", "sdr"),
        ("stoi", "estoi", "aligned"),
        ("mrstft", "stft_distance", "mel_distance", "compressed_mse", "lsd", "lsd-clamped"),
        ("complex_l1", "fitted_l1", "compressed_mse-window"),
    ],
    ids=["ratios", "stoi", "spectra", "other_spectra"],
)
def test_the_interpreter_agrees_with_plain(names):
    assert check("interpret", *names, TRITON_INTERPRET="1").count("equal:") == len(names)


def test_long_spectra_go_in_pieces():
    assert check("pieces", TRITON_INTERPRET="1").count("equal:") == 10


def test_gradients_reach_the_end_of_a_row_just_under_two_billion_samples():
    assert check("last_block", TRITON_INTERPRET="1").count("reached:") == 2


def test_ratio_losses_take_at_most_six_launches():
    assert check("launches").count("launches:") == 4


@pytest.mark.parametrize("capability", ["60", "80", "90"])
def test_every_kernel_compiles_without_spills(capability):
    from torch_kudio.kernels import cuda
    from torch_kudio.kernels.cuda.launch import Kernel

    found = re.findall(r"compiled: (\S+) registers=\d+ stack=(\d+)", check("compile", capability))
    modules = {name: importlib.import_module(f"{cuda.__name__}.{name}") for name in cuda.MODULES}
    defined = {
        f"{name}.{key}"
        for name, module in modules.items()
        for key, value in vars(module).items()
        if isinstance(value, Kernel)
    }
    assert {name for name, _ in found} == defined
    assert not [name for name, stack in found if stack != "0"]


def test_amds_backend_gets_no_register_limit(monkeypatch):
    from triton.backends.amd.compiler import HIPOptions

    from torch_kudio.kernels.cuda import launch

    monkeypatch.setattr("torch.version.hip", "7.1")
    assert launch.settings(4).keys() <= HIPOptions.__dataclass_fields__.keys()
