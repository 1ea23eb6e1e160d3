"""Racing contenders against each other in one process."""

import ctypes
import gc
import importlib.util
import re
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from torch_kudio.kernels.cpu import spares

OURS = "torch_kudio"
MIN_ROUNDS, MAX_ROUNDS = 3, 200
ONCE_SECONDS = 30  # A contender that takes longer runs once.
TURN_SECONDS = 0.05  # On a GPU, calls are queued for about this long.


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


def installed(name: str) -> bool:
    """Whether the package that a contender's name starts with is there."""
    return importlib.util.find_spec(re.split(r"[ .,]", name)[0]) is not None


def run(race: Race, device: torch.device, seconds: float) -> dict[str, Any]:
    """Each contender's best time over interleaved rounds that last about `seconds`, its peak memory and its error."""
    contenders = {OURS: race.ours} | {name: call for name, call in race.peers.items() if installed(name)}
    rows: dict[str, dict[str, Any]] = {}
    scores, each = {}, {}
    for name, call in contenders.items():
        start, scores[name] = time.perf_counter(), call()  # Also compiles kernels and starts pools.
        first = time.perf_counter() - start
        rows[name] = {"seconds": first if race.slow else float("inf"), "error": None, "memory": None}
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
                rows[name]["seconds"] = min(rows[name]["seconds"], took)
        rounds += 1
    for name in [OURS] * (each[OURS] < 20) if race.slow else contenders:
        rows[name]["memory"] = peak_memory(contenders[name], device)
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
    spares.release()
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
    return timed(call, device, max(round(TURN_SECONDS / estimate), 1) if device.type == "cuda" else 1)


def _wait(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def _numbers(scores: Any) -> np.ndarray:
    return torch.as_tensor(scores, dtype=torch.float64).detach().cpu().numpy().ravel()
