"""The numba kernels among threads, forks and caches, and the plain version when they are unavailable."""

import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import torch_kudio as tk
from torch_kudio import kernels
from torch_kudio.kernels.cpu import launch, moments

from ..support.cases import CASES, LENGTHS, RATE, assert_same, signals, with_gradients

FUNCTIONS = [tk.si_sdr, tk.segmental_snr, tk.sdr, lambda e, r, lengths: tk.estoi(e, r, RATE, lengths=lengths)]
STEP = "import torch, torch_kudio as tk; e, r = tk.samples.noisy_pair(); print(round(tk.snr(e, r).mean().item(), 3))"


def python(program, cwd=None, **environment):
    command = [sys.executable, "-W", "error::UserWarning", "-c", program]
    done = subprocess.run(command, env=os.environ | environment, cwd=cwd, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


@pytest.fixture
def threads(monkeypatch):
    """Sets what the kernels take for torch's thread count, and lists the sizes of their teams."""
    sizes, team = [], launch._team()
    monkeypatch.setattr(launch, "_team", lambda: lambda *call: (sizes.append(call[-1]), team(*call)))

    def use(count):
        monkeypatch.setattr(torch, "get_num_threads", lambda: count)
        sizes.clear()
        return sizes

    return use


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize(("clips", "seconds"), [(5, 2), (1, 20)])
def test_the_thread_count_is_obeyed_and_changes_no_bit(function, clips, seconds, threads):
    e, r = tk.samples.noisy_pair(clips, seconds)
    teams = threads(1)
    expected = with_gradients(function, e, r)
    assert not teams
    teams = threads(3)
    assert_same(with_gradients(function, e, r), expected, 0, 0)
    assert set(teams) == {3}  # One long item is split too, and no team is smaller, which would end threads.


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_torch_without_openmp_gets_python_threads(function, monkeypatch):
    e, r = tk.samples.noisy_pair()
    expected = with_gradients(function, e, r)
    monkeypatch.setattr(launch, "_team", lambda: launch._python_team)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    assert_same(with_gradients(function, e, r), expected, 0, 0)


def test_calls_from_several_threads():
    pairs = [tk.samples.noisy_pair(seed=seed) for seed in range(4)] * 3

    def scores(pair):
        return torch.stack([function(*pair, lengths=None) for function in FUNCTIONS])

    with ThreadPoolExecutor(4) as pool:
        assert torch.equal(torch.stack(list(pool.map(scores, pairs))), torch.stack([scores(pair) for pair in pairs]))


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_loader_worker_after_the_parent_has_run_a_team():
    program = """
import torch, torch_kudio as tk
torch.set_num_threads(2)
e, r = tk.samples.noisy_pair(8)
def scores(_):
    return torch.stack([tk.si_sdr(e, r), tk.stoi(e, r, 16000), tk.sdr(e, r)])
expected = scores(None)
loader = torch.utils.data.DataLoader(range(3), num_workers=1, collate_fn=scores, multiprocessing_context="fork")
print([torch.allclose(got, expected) for got in loader], torch.equal(scores(None), expected))
"""
    assert python(program) == "[True, True, True] True\n"


@pytest.mark.slow
def test_a_damaged_cache_is_rebuilt_and_the_next_process_compiles_nothing(tmp_path):
    def run():
        return python(STEP, NUMBA_CACHE_DIR=str(tmp_path), NUMBA_DEBUG_CACHE="1")

    first = run()
    for entry in (next(tmp_path.rglob("*_sums*.nbi")), next(tmp_path.rglob("*_finish*.nbc"))):
        os.truncate(entry, 40)
    mended, last = run(), run()
    assert first.count("data saved") == mended.count("data saved") == 2
    assert "data saved" not in last and "data loaded" in last
    assert all(printed.endswith("10.0\n") for printed in (first, mended, last))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_small_and_large_calls_in_turn_start_no_new_threads():
    program = """
import os, torch, torch_kudio as tk
torch.set_num_threads(8)
e, r = tk.samples.noisy_pair(32)
seen = set()
for _ in range(10):
    tk.si_sdr(e, r), tk.si_sdr(e[:2], r[:2]), e.sum()
    seen.add(frozenset(os.listdir("/proc/self/task")))
print(len(seen))
"""
    assert python(program) == "1\n"


@pytest.mark.slow
@pytest.mark.parametrize("home", ["writable", "read-only"])
def test_a_read_only_install(tmp_path, home, monkeypatch):
    # A file where a folder should be stops even root from writing there.
    copy = shutil.copytree(Path(tk.__file__).parent, tmp_path / "torch_kudio", ignore=lambda *_: ["__pycache__"])
    (copy / "kernels/cpu/__pycache__").touch()
    if home == "read-only":
        (tmp_path / "home").touch()
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    program = f"{STEP}; from torch_kudio import kernels; print(kernels.BACKENDS['cpu'], tk.__file__)"
    printed = python(program, tmp_path, HOME=str(tmp_path / "home"), XDG_CACHE_HOME=str(tmp_path / "home/cache"))
    assert printed == f"10.0\ncpu {copy / '__init__.py'}\n"
    assert bool(list(tmp_path.glob("home/**/*.nbc"))) == (home == "writable")


@pytest.mark.parametrize("fault", ["import", "forward", "backward"])
def test_a_broken_kernel_gives_one_warning_and_the_plain_result(fault, monkeypatch):
    e, r = tk.samples.noisy_pair()
    expected = with_gradients(tk.si_sdr, e, r)
    monkeypatch.setattr(kernels, "BACKENDS", dict(kernels.BACKENDS))
    monkeypatch.setattr(kernels, "_loaded", {})
    if fault == "import":
        monkeypatch.setitem(sys.modules, "torch_kudio.kernels.cpu.launch", None)
    else:
        monkeypatch.setattr(moments, "_sums" if fault == "forward" else "_gradient", launch.Kernel(lambda work: open))
    with pytest.warns(tk.KernelWarning, match="TORCH_KUDIO_KERNELS=0") as caught:
        for _ in range(2):
            assert_same(with_gradients(tk.si_sdr, e, r), expected, 1e-5)
    assert len(caught) == 1
    assert (kernels.find("tiles.energies", e) is None) == (fault == "import")


@pytest.mark.parametrize("name", ["pit_ratio", "stoi", "sdr", "aligned"])
def test_the_other_kernels_go_on_when_any_one_is_off(name, monkeypatch):
    case, pair = next(case for case in CASES if case.name == name), (*signals(), LENGTHS)
    monkeypatch.setattr(kernels, "_loaded", {})
    expected, loaded = with_gradients(case.function, *pair), kernels._loaded
    assert len(loaded) > 2
    for key in loaded:
        monkeypatch.setattr(kernels, "_loaded", loaded | {key: None})
        assert_same(with_gradients(case.function, *pair), expected, case.tolerance)


@pytest.mark.parametrize("gone", ["_has_storage", "_is_tracing", "_current_level"])
def test_without_a_private_name_of_torch_the_plain_version_runs(gone, monkeypatch):
    e, r = tk.samples.noisy_pair()
    expected = tk.stoi(e, r, RATE, lengths=[48000, 30000, 20000, 40000])
    monkeypatch.delattr(torch.autograd.forward_ad if gone == "_current_level" else torch._C, gone)
    assert kernels.find("moments.totals", e) is None
    torch.testing.assert_close(tk.stoi(e, r, RATE, lengths=[48000, 30000, 20000, 40000]), expected)


def test_private_names_of_torch_stand_in_one_module():
    sources = Path(tk.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if re.search(r"(torch|forward_ad)\._[a-zA-Z]", path.read_text())] == [
        "internals.py"
    ]


@pytest.mark.slow
def test_the_switch_keeps_numba_unloaded():
    assert python(f"{STEP}; import sys; print('numba' in sys.modules)", TORCH_KUDIO_KERNELS="0") == "10.0\nFalse\n"
