"""Racing contenders against each other in one process."""

import ctypes
import gc
import importlib.util
import platform
import re
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

OURS = "torch_kudio"
MIN_ROUNDS, MAX_ROUNDS = 3, 200
ONCE_SECONDS = 30  # A contender that takes longer runs once.
TURN_SECONDS = 0.05  # On a GPU, calls are queued for about this long.
ON_TORCH_THREADS = ("torch", "auraloss", "fast_bss_eval")  # The contenders that have no threads of their own.
GLANCE_SECONDS, MOST_GLANCES = 0.01, 100  # For watching whether any thread is still busy.
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # Two options of glibc's `mallopt`.


@dataclass
class Race:
    """One piece of work. Each contender does it and returns its scores.

    A peer's name starts with the package that it needs, and the peer sits out if that is not installed.
    """

    work: str
    ours: Callable[[], Any]
    peers: dict[str, Callable[[], Any]]
    oracle: dict[str, Any]  # The name of the true scores, with a function that gives them or None for that peer's.
    unit: str = ""
    audio_seconds: float = 0.0
    shares: dict[str, float] = field(default_factory=dict)  # For a peer that does more work: the part that counts.
    slow: bool = False  # Two rounds, the first included, and no measure of the peers' memory.
    floors: tuple[str, ...] = ()  # Contenders that are listed beside the peers, and that the speed-up is not over.

    @property
    def contenders(self) -> dict[str, Callable[[], Any]]:
        """Ours, and the peers that are installed."""
        return {OURS: self.ours} | {name: call for name, call in self.peers.items() if installed(name)}


def installed(name: str) -> bool:
    """Whether the package that a contender's name starts with is there."""
    return importlib.util.find_spec(re.split(r"[ .,]", name)[0]) is not None


def keep_heap() -> None:
    """Make glibc's malloc keep the memory that is freed.

    Otherwise each large tensor comes as fresh pages, whose price varies several times over from machine to machine.
    That would mostly slow the peers, which allocate far more.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, -1)


def settle_after(name: str) -> None:
    """Wait until a contender's own threads have stopped spinning, as those of NumPy's BLAS do for a while.

    This thread stays busy meanwhile, and then wakes torch's own threads. A model would not let either fall asleep.
    """
    if name.startswith(ON_TORCH_THREADS):
        return
    for _ in range(MOST_GLANCES):
        before = _time_of_other_threads()
        end = time.perf_counter() + GLANCE_SECONDS
        while time.perf_counter() < end:
            pass
        if _time_of_other_threads() - before < GLANCE_SECONDS / 10:
            break
    torch.ones(2**18).sum()


def memory_of(race: Race, device: torch.device) -> dict[str, int | None]:
    """Each contender's peak memory. Measure it before `keep_heap`, after which freed memory would count too."""
    peaks = {}
    for name, call in race.contenders.items():
        if name == OURS or not race.slow:
            call()  # This compiles kernels and starts pools.
            peaks[name] = peak_memory(call, device)
    return peaks


def run(race: Race, device: torch.device, seconds: float, memory: dict[str, int | None]) -> dict[str, Any]:
    """Each contender's best time over interleaved rounds that last about `seconds`, its peak memory and its error."""
    contenders = race.contenders
    rows: dict[str, dict[str, Any]] = {}
    scores, each = {}, {}
    for name, call in contenders.items():
        start, scores[name] = time.perf_counter(), call()
        first = time.perf_counter() - start
        settle_after(name)
        rows[name] = {"seconds": first if race.slow else float("inf"), "error": None, "memory": memory.get(name)}
        each[name] = first if race.slow or device.type == "cpu" else timed(call, device)

    oracle = next((name for name in race.oracle if installed(name)), None)
    if oracle is not None:
        truth = _numbers(scores[oracle] if race.oracle[oracle] is None else race.oracle[oracle]())
        for name in (name for name in contenders if scores[name] is not None):
            rows[name]["error"] = float(np.abs(_numbers(scores[name]) - truth).max())

    end, rounds = time.perf_counter() + seconds, 0
    while rounds < (1 if race.slow else MIN_ROUNDS) or (time.perf_counter() < end and rounds < MAX_ROUNDS):
        for name, call in contenders.items():
            if each[name] < ONCE_SECONDS or not race.slow:
                took = race.shares.get(name, 1) * _turn(call, device, each[name])
                settle_after(name)
                rows[name]["seconds"] = min(rows[name]["seconds"], took)
        rounds += 1
    about = {"work": race.work, "unit": race.unit, "audio_seconds": race.audio_seconds, "rounds": rounds}
    return about | {"oracle": oracle, "floors": race.floors, "contenders": rows}


def timed(call: Callable[[], Any], device: torch.device, repeats: int = 1) -> float:
    """Seconds on the wall clock per call, until the device has finished."""
    _wait(device)
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    _wait(device)
    return (time.perf_counter() - start) / repeats


def peak_memory(call: Callable[[], Any], device: torch.device) -> int | None:
    """The most bytes that a call holds beyond what was held before: allocated on a GPU, resident on Linux."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        call()
        return torch.cuda.max_memory_allocated(device) - before
    if sys.platform != "linux":
        return None
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
    before = resident("VmRSS")
    scores = call()  # Held while the mark is read, since the kernel updates it lazily.
    peak = resident("VmHWM")
    del scores
    return max(peak - before, 0)


def resident(field: str) -> int:
    """A memory figure of this process in bytes, from Linux."""
    return 1024 * int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])


def _turn(call: Callable[[], Any], device: torch.device, estimate: float) -> float:
    """The time of one call: on a CPU after the others' work, as after a model's; on a GPU the mean of a queue."""
    if device.type == "cuda":
        return timed(call, device, repeats=max(round(TURN_SECONDS / estimate), 1))
    return timed(call, device)


def _time_of_other_threads() -> float:
    return time.process_time() - time.thread_time()


def _wait(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def _numbers(scores: Any) -> np.ndarray:
    return torch.as_tensor(scores, dtype=torch.float64).detach().cpu().numpy().ravel()
