"""The worker processes: reuse, isolation of deaths and hangs, and clean exits."""

import importlib
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import torch_kudio as tk
from torch_kudio import callbacks
from torch_kudio.callbacks import pool
from torch_kudio.formulas import scores_of

pytest.importorskip("joblib")
posix = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals")

pids = callbacks.wrap(lambda e, r: os.getpid())


def numbered(count):
    """A pair whose estimates hold their own index."""
    return torch.arange(count, dtype=torch.float64)[:, None].expand(count, 100), torch.ones(count, 100)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


def ends(pid):
    for _ in range(300):
        if not is_running(pid):
            return True
        time.sleep(0.1)
    return False


def test_workers_are_reused_and_limited():
    everyone = set(pids(*numbered(20), workers=2).tolist())
    first = set(pids(*numbered(20), workers=1).tolist())
    assert len(first) == 1
    assert len(everyone | first | set(pids(*numbered(20), workers=2).tolist())) <= 2
    assert os.getpid() not in everyone
    assert pids(*numbered(1), workers=0) == os.getpid()


def test_two_items_run_at_once(tmp_path):
    folder = str(tmp_path)

    def meet(estimate, reference):
        os.mkdir(os.path.join(folder, str(estimate[0])))
        while len(os.listdir(folder)) < 2:
            time.sleep(0.01)
        return 1.0

    assert callbacks.wrap(meet, workers=2, timeout=60)(*numbered(2)).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("accident", "message"),
    [(lambda: os._exit(1), "died"), (lambda: time.sleep(1000), "no answer in 1 s"), (lambda: sys.exit(), "SystemExit")],
    ids=["death", "hang", "exit"],
)
def test_an_accident_costs_its_item_alone(accident, message):
    scorer = callbacks.wrap(lambda e, r: accident() if e[0] == 2 else e[0], workers=2, timeout=1)
    with pytest.warns(tk.KudioWarning, match=f"item 2 .*{message}"):
        scores = scores_of(scorer, *numbered(6))
    assert scores.failed.tolist() == [False, False, True, False, False, False]
    assert scores.value.nan_to_num(2).tolist() == list(range(6))


@posix
def test_a_worker_killed_while_idle_costs_nothing():
    first = int(pids(*numbered(1), workers=1))
    os.kill(first, signal.SIGKILL)
    more_than_a_pipe_holds = torch.ones(10**6, dtype=torch.float64)
    assert int(pids(more_than_a_pipe_holds, more_than_a_pipe_holds, workers=1)) != first


def test_running_workers_follow_the_parent_s_path_and_folder(tmp_path, monkeypatch):
    pids(*numbered(1), workers=1)
    (tmp_path / "late_scorer.py").write_text("import os\ndef size(e, r):\n    return os.path.getsize('weights')")
    (tmp_path / "weights").write_text("abc")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    assert callbacks.wrap(importlib.import_module("late_scorer").size, workers=1)(*numbered(1)) == 3


def test_a_worker_is_replaced_after_much_speechless_audio(monkeypatch):
    monkeypatch.setattr(pool, "RESTART_AFTER_SKIPPED_SAMPLES", 10**6)
    first = pids(*numbered(1), workers=1)
    job = pool.Task(np.ones(10), np.ones(10**6 + 1, np.float32))
    pool.submit(lambda e, r: None, [job], 1, 60)
    job.finished.wait()
    assert pids(*numbered(1), workers=1) != first


def test_cancelling_frees_a_busy_worker():
    jobs = [pool.Task(np.ones(10), np.ones(10)) for _ in range(3)]
    pids(*numbered(1), workers=1)
    pool.submit(lambda e, r: time.sleep(1000), jobs, 1, 1000)
    time.sleep(0.1)
    for job in jobs:
        job.cancelled = True
    assert pids(*numbered(1), workers=1).isfinite()
    assert all(job.failure for job in jobs)


def test_threads_may_share_the_pool():
    def scaled(factor):
        return callbacks.wrap(lambda e, r: factor * e[0], workers=2)(*numbered(8)).tolist()

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(scaled, range(4))) == [[factor * i for i in range(8)] for factor in range(4)]


def test_ranks_share_the_cores(monkeypatch):
    monkeypatch.setattr(pool, "_cores", lambda: 16)
    for name in ("LOCAL_WORLD_SIZE", "SLURM_CPUS_PER_TASK"):
        monkeypatch.delenv(name, raising=False)
    assert pool.worker_count(None) == 16

    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 8)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert pool.worker_count(None) == 2
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)  # Two machines.
    assert pool.worker_count(None) == 4
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "16")
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "8")
    assert pool.worker_count(None) == 16
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "32")
    assert pool.worker_count(None) == 1
    assert pool.worker_count(3) == 3


# No __main__ guard. It uses the pool from a forked child and from a DataLoader worker, then ends with an item hung.
SCRIPT = """
import multiprocessing, os, sys, threading, time
import torch
from torch_kudio import callbacks

assert callbacks.pesq and "joblib" not in sys.modules
x = torch.ones(100, dtype=torch.float64)
pid = callbacks.wrap(lambda e, r: 0 if "torch" in sys.modules else os.getpid(), workers=1)
print(int(pid(x, x)), flush=True)
child = multiprocessing.get_context("fork").Process(target=lambda: print(int(pid(x, x)), flush=True))
child.start()
child.join()
total = callbacks.wrap(lambda e, r: e.sum())
loader = torch.utils.data.DataLoader(
    [x], num_workers=1, collate_fn=lambda batch: float(total(*batch, *batch)), multiprocessing_context="fork"
)
assert list(loader) == [100]
hang = callbacks.wrap(lambda e, r: (print("hung", flush=True), time.sleep(1000)), workers=1)
if sys.argv[1] == "exit":
    caller = threading.Thread(target=hang, args=(x, x), daemon=True)
    caller.start()
    import atexit
    atexit.register(caller.join)  # torch aborts if a daemon thread is inside it as the interpreter ends.
    input()
else:
    hang(x, x)
"""


@pytest.mark.slow
@posix
@pytest.mark.parametrize("ending", ["exit", "SIGINT", "SIGKILL"])
def test_workers_import_no_torch_and_none_is_left_behind(ending, tmp_path):
    script = tmp_path / "script.py"
    script.write_text("import signal; signal.signal(signal.SIGINT, signal.default_int_handler)" + SCRIPT)
    environment = os.environ | {"PYTHONPATH": os.path.dirname(os.path.dirname(tk.__file__))}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, script, ending], env=environment, **pipes) as process:
        try:
            workers = [int(process.stdout.readline()) for _ in range(2)]
            assert all(workers), "a worker imported torch"
            assert process.stdout.readline() == "hung\n"
            assert [is_running(pid) for pid in workers] == [True, False]
            if ending == "exit":
                print(file=process.stdin, flush=True)
            else:
                process.send_signal(getattr(signal, ending))
            assert (process.wait(60) == 0) == (ending == "exit")
            assert ends(workers[0])
        finally:
            process.kill()


@pytest.mark.slow
def test_a_scorer_that_grows_keeps_its_worker_and_its_timeout():
    pytest.importorskip("psutil")

    def grows(estimate, reference, held=[]):  # noqa: B006
        if not held:
            held.append(bytes([1]) * 400_000_000)
            time.sleep(1.1)  # loky looks once a second.
        if estimate[0] < 0:
            time.sleep(1000)
        return os.getpid()

    scorer, signs = callbacks.wrap(grows, workers=1, timeout=5), torch.tensor([[1.0], [1.0], [1.0], [-1.0]]).double()
    with pytest.warns(tk.KudioWarning, match="item 3 .* no answer in 5 s"):
        pids = scorer(signs.expand(4, 100), torch.ones(4, 100))
    assert len(set(pids[:3].tolist())) == 1 and pids.isnan().tolist() == [False, False, False, True]
