"""The pool of worker processes.

Each worker is a loky executor of its own, fed by one thread from a common queue. A shared executor fails every pending
item when one process dies and cannot stop a single one; here a death or a hang is known to belong to one item.
"""

import atexit
import contextlib
import functools
import math
import multiprocessing
import multiprocessing.util
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, wait
from typing import Any, NamedTuple

import numpy as np
import torch

from ..convention import positive_int
from ..errors import InputError
from . import worker

MAX_WORKERS = 64  # Each holds about eight file descriptors, of the usual 1024.
POLL_SECONDS = 0.25
LOAD_SECONDS = 600.0
# The pesq package leaks about 30 KB for each second in which it finds no speech.
RESTART_AFTER_SKIPPED_SAMPLES = 30 * 60 * 16_000

_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "NUMBA_NUM_THREADS"), "1"
)

# Or glibc hands PESQ's buffers back after each clip, and faulting them in again takes a fifteenth of the time.
_KEEP_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(2**26), "MALLOC_MMAP_THRESHOLD_": str(2**25)}


class Task:
    """One pair to score. Once `finished` is set, `value` is its score, None if skipped, or NaN with a `failure`."""

    def __init__(self, estimate: np.ndarray, reference: np.ndarray) -> None:
        self.signals: tuple[np.ndarray, ...] = (estimate, reference)
        self.value: float | None = math.nan
        self.failure: str | None = None
        self.cancelled = False
        self.finished = threading.Event()

    def settle(self, compute: Callable[[], float | None]) -> None:
        """Record what `compute` returns or raises, and let go of the signals."""
        try:
            self.value = compute()
        except BrokenExecutor:
            self.failure = "the worker process died"
        except Exception as error:
            self.failure = f"{type(error).__name__}: {error}"
        finally:
            self.signals = ()
            self.finished.set()


class _Order(NamedTuple):
    """How to score the jobs of one call."""

    scorer: tuple[bytes, list[str], str]  # The arguments of `worker.load`.
    timeout: float


def submit(scorer: worker.Scorer, jobs: Sequence[Task], workers: int, timeout: float) -> None:
    """Queue jobs for at most `workers` processes, or with 0 run them here. `timeout` is in seconds per job."""
    if workers == 0:
        for job in jobs:
            job.settle(functools.partial(scorer, *job.signals))
    elif jobs:
        from joblib.externals.loky.backend.reduction import dumps

        try:
            pickled = bytes(dumps(scorer))
        except Exception as error:
            raise InputError(
                f"The scorer cannot be sent to a worker process ({error}). Pass workers=0 to run it in this one."
            ) from error
        _pool.submit(_Order((pickled, list(sys.path), os.getcwd()), timeout), jobs, workers)


def worker_count(workers: int | None) -> int:
    """The `workers` option, checked. None is this process's share of the cores."""
    if workers is not None and workers != 0:
        workers = positive_int(workers, "workers, unless 0 or None,")
    if multiprocessing.current_process().daemon:  # Such as a DataLoader worker, which may not have children.
        return 0
    return min(MAX_WORKERS, max(1, _cores() // _local_ranks()) if workers is None else workers)


@functools.cache
def _cores() -> int:
    import joblib

    return joblib.cpu_count()


def _local_ranks() -> int:
    """How many processes of a distributed run share this one's cores."""
    if "LOCAL_WORLD_SIZE" in os.environ:
        return max(1, int(os.environ["LOCAL_WORLD_SIZE"]))
    bound_by_srun = "SLURM_CPUS_PER_TASK" in os.environ and int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1
    if bound_by_srun or not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return 1
    ranks = torch.distributed.get_world_size()
    return min(ranks, torch.cuda.device_count() or ranks)


class _Process:
    """One worker, started on demand and replaced when it dies or hangs."""

    def __init__(self, pool: "_Pool") -> None:
        self.pool = pool
        self.executor: Any = None
        self.pid: int | None = None
        self.scorer: object = None
        self.skipped_samples = 0

    def score(self, order: _Order, job: Task) -> float | None:
        if job.cancelled or self.pool.closed:
            raise InterruptedError("scoring was cancelled")
        if self.skipped_samples > RESTART_AFTER_SKIPPED_SAMPLES:
            self.stop()
        if self.executor is not None:
            # A worker that has run before may die of an earlier item, or be dead already. Only a new one convicts.
            with contextlib.suppress(BrokenExecutor):
                return self._attempt(order, job)
        self._start()
        return self._attempt(order, job)

    def stop(self) -> None:
        if self.executor is not None:
            self.executor.shutdown()
        self.executor, self.pid, self.scorer, self.skipped_samples = None, None, None, 0

    def _start(self) -> None:
        from joblib.externals.loky import ProcessPoolExecutor

        self.executor = ProcessPoolExecutor(
            1, initializer=worker.start, initargs=(os.getpid(),), env=_ONE_THREAD | _KEEP_MEMORY
        )
        try:
            started = self.executor.submit(os.getpid)
            # Exit hooks run last first, and loky's, which `submit` has just registered, would wait for a hung item.
            getattr(threading, "_register_atexit", atexit.register)(_close_pool)
            self.pid = started.result()
        except Exception:
            self.stop()
            raise

    def _attempt(self, order: _Order, job: Task) -> float | None:
        if order.scorer != self.scorer:
            self._call(job, LOAD_SECONDS, worker.load, *order.scorer)
            self.scorer = order.scorer
        value = self._call(job, order.timeout, worker.run, *job.signals)
        if value is None:
            self.skipped_samples += len(job.signals[1])
        return value

    def _call(self, job: Task, timeout: float, function: Callable[..., Any], *args: Any) -> Any:
        try:
            future = self.executor.submit(worker.call, self.pid, function, *args)
            waited = 0.0  # Counted in polls, so that time spent suspended (Ctrl-Z, sleep) fails nothing.
            while not wait([future], POLL_SECONDS).done:
                waited += POLL_SECONDS
                if job.cancelled or self.pool.closed:
                    self._kill()
                    raise InterruptedError("scoring was cancelled")
                if waited >= timeout:
                    self._kill()
                    raise TimeoutError(f"the worker process gave no answer in {timeout:g} s")
            if not isinstance(error := future.exception(), Exception | None):  # Such as SystemExit.
                raise RuntimeError(f"the scorer raised {error!r}")
            return future.result()
        except BrokenExecutor:
            self.stop()
            raise

    def _kill(self) -> None:
        assert self.pid is not None
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
        self.stop()


class _Pool:
    """A queue, and a thread for each worker that it has needed so far."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.queues: dict[int, deque[tuple[_Order, Task]]] = {}  # By the number of workers that may serve them.
        self.threads: list[threading.Thread] = []
        self.busy: dict[int, Task] = {}
        self.closed = False

    def submit(self, order: _Order, jobs: Sequence[Task], workers: int) -> None:
        with self.changed:
            if self.closed:
                raise RuntimeError("The scoring workers have stopped because Python is exiting; pass workers=0.")
            if not self.threads:
                # A multiprocessing child, such as a spawned DDP rank, joins its children before any other hook runs.
                multiprocessing.util.Finalize(None, self.close, exitpriority=30)
            queue = self.queues.setdefault(workers, deque())
            queue.extend((order, job) for job in jobs)
            running = sum(not job.finished.is_set() for job in self.busy.values())
            for index in range(len(self.threads), min(workers, running + len(queue))):
                self.threads.append(threading.Thread(target=self._serve, args=(index,), daemon=True))
                self.threads[-1].start()
            self.changed.notify_all()

    def close(self) -> None:
        with self.changed:
            self.closed = True
            self.changed.notify_all()
        for thread in self.threads:
            thread.join()

    def _serve(self, index: int) -> None:
        process = _Process(self)
        while (task := self._take(index)) is not None:
            task[1].settle(functools.partial(process.score, *task))
        process.stop()

    def _take(self, index: int) -> tuple[_Order, Task] | None:
        with self.changed:
            while True:
                for workers, queue in self.queues.items():
                    if queue and index < workers:
                        self.busy[index] = queue[0][1]
                        return queue.popleft()
                if self.closed:
                    return None
                self.changed.wait()


def _close_pool() -> None:
    _pool.close()


def _new_pool() -> None:
    global _pool
    _pool = _Pool()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_pool)
