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
from concurrent.futures import BrokenExecutor, Future, wait
from typing import Any, NamedTuple

import numpy as np
import torch

from ..convention import positive_int
from ..errors import InputError
from . import worker

MAX_WORKERS = 64  # Each holds about eight file descriptors, of the usual 1024.
POLL_SECONDS = 0.25
LOAD_SECONDS = 600.0  # The time that a worker has to unpickle a scorer, with its imports.
# The pesq package leaks about 30 KB for each second in which it finds no speech.
RESTART_AFTER_SKIPPED_SAMPLES = 30 * 60 * 16_000

_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "NUMBA_NUM_THREADS"), "1"
)

# Without these, glibc releases PESQ's buffers after each clip, and faulting them in again takes 1/15 of the time.
_KEEP_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(2**26), "MALLOC_MMAP_THRESHOLD_": str(2**25)}


class Task:
    """One estimate and its reference, to be scored.

    Once `finished` is set, `value` is the score. It is None if the pair was skipped, and NaN if scoring failed, in
    which case `failure` says why. Setting `cancelled` makes a task fail that is still queued or running.
    """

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


class _PickledScorer(NamedTuple):
    """A scorer, and the state of the parent process that a worker needs to unpickle it."""

    pickled: bytes
    import_path: list[str]
    working_folder: str


class _Order(NamedTuple):
    """A task in the queue, and how to score it."""

    task: Task
    scorer: _PickledScorer
    timeout: float


def submit(scorer: worker.Scorer, tasks: Sequence[Task], workers: int, timeout: float) -> None:
    """Queue tasks for at most `workers` processes, or with 0 run them here. `timeout` is in seconds for each task."""
    if workers == 0:
        for task in tasks:
            task.settle(functools.partial(scorer, *task.signals))
    elif tasks:
        pickled_scorer = _pickle_scorer(scorer)
        _pool.submit([_Order(task, pickled_scorer, timeout) for task in tasks], workers)


def worker_count(workers: int | None) -> int:
    """How many worker processes to use, given the `workers` option. None asks for this process's share of the cores."""
    if workers is not None and workers != 0:
        workers = positive_int(workers, "workers, unless 0 or None,")
    if multiprocessing.current_process().daemon:  # A daemon, such as a DataLoader worker, may not have children.
        return 0
    if workers is None:
        workers = max(1, _cores() // _local_ranks())
    return min(MAX_WORKERS, workers)


def _pickle_scorer(scorer: worker.Scorer) -> _PickledScorer:
    from joblib.externals.loky.backend.reduction import dumps

    try:
        pickled = bytes(dumps(scorer))
    except Exception as error:
        raise InputError(
            f"The scorer cannot be sent to a worker process ({error}). Pass workers=0 to run it in this one."
        ) from error
    return _PickledScorer(pickled, list(sys.path), os.getcwd())


@functools.cache
def _cores() -> int:
    import joblib

    return joblib.cpu_count()


def _local_ranks() -> int:
    """How many processes of a distributed run share this one's cores."""
    if "LOCAL_WORLD_SIZE" in os.environ:
        return max(1, int(os.environ["LOCAL_WORLD_SIZE"]))
    if "SLURM_CPUS_PER_TASK" in os.environ and int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        return 1  # srun has bound each rank to cores of its own.
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return 1
    ranks = torch.distributed.get_world_size()
    gpus = torch.cuda.device_count()
    return min(ranks, gpus) if gpus else ranks  # A machine with GPUs is taken to run at most one rank on each.


class _Process:
    """One worker, started on demand and replaced when it dies or hangs."""

    def __init__(self, pool: "_Pool") -> None:
        self.pool = pool
        self.executor: Any = None
        self.pid: int | None = None
        self.loaded_scorer: _PickledScorer | None = None
        self.skipped_samples = 0

    def score(self, order: _Order) -> float | None:
        if self._is_cancelled(order.task):
            raise InterruptedError("scoring was cancelled")
        if self.skipped_samples > RESTART_AFTER_SKIPPED_SAMPLES:
            self.stop()
        if self.executor is not None:
            # A worker that has run before may be dead already, or die of an earlier task. So this task is blamed for a
            # death only if a new worker dies of it too.
            with contextlib.suppress(BrokenExecutor):
                return self._attempt(order)
        self._start()
        return self._attempt(order)

    def stop(self) -> None:
        if self.executor is not None:
            self.executor.shutdown()
        self.executor = None
        self.pid = None
        self.loaded_scorer = None
        self.skipped_samples = 0

    def _start(self) -> None:
        from joblib.externals.loky import ProcessPoolExecutor

        self.executor = ProcessPoolExecutor(
            max_workers=1, initializer=worker.start, initargs=(os.getpid(),), env=_ONE_THREAD | _KEEP_MEMORY
        )
        try:
            pid_future = self.executor.submit(os.getpid)
            # `submit` has just registered loky's exit hook, which would wait for a hung task. Hooks run in reverse
            # order, so the one that is registered now closes the pool before that.
            register_exit_hook = getattr(threading, "_register_atexit", atexit.register)
            register_exit_hook(_close_pool)
            self.pid = pid_future.result()
        except Exception:
            self.stop()
            raise

    def _attempt(self, order: _Order) -> float | None:
        """Score a task in the current worker, after sending it the scorer if it does not have that one."""
        task, scorer, timeout = order
        if scorer != self.loaded_scorer:
            self._call(task, LOAD_SECONDS, worker.load, scorer.pickled, scorer.import_path, scorer.working_folder)
            self.loaded_scorer = scorer
        estimate, reference = task.signals
        value = self._call(task, timeout, worker.run, estimate, reference)
        if value is None:
            self.skipped_samples += len(reference)
        return value

    def _call(self, task: Task, timeout: float, function: Callable[..., Any], *arguments: Any) -> Any:
        """Run a function in the worker on behalf of a task, and return its result."""
        try:
            future = self.executor.submit(worker.call, self.pid, function, *arguments)
            self._wait_for(future, task, timeout)
            error = future.exception()
            if error is not None and not isinstance(error, Exception):  # SystemExit would end the serving thread.
                raise RuntimeError(f"the scorer raised {error!r}")
            return future.result()
        except BrokenExecutor:
            self.stop()
            raise

    def _wait_for(self, future: Future[Any], task: Task, timeout: float) -> None:
        """Wait for the worker's answer. The worker is killed if the task is cancelled or the time runs out."""
        waited = 0.0  # Polls are counted instead of the clock, so that time spent suspended (Ctrl-Z) fails nothing.
        while not wait([future], POLL_SECONDS).done:
            waited += POLL_SECONDS
            if self._is_cancelled(task):
                self._kill()
                raise InterruptedError("scoring was cancelled")
            if waited >= timeout:
                self._kill()
                raise TimeoutError(f"the worker process gave no answer in {timeout:g} s")

    def _is_cancelled(self, task: Task) -> bool:
        return task.cancelled or self.pool.closed

    def _kill(self) -> None:
        assert self.pid is not None
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.pid, getattr(signal, "SIGKILL", signal.SIGTERM))  # Windows has no SIGKILL.
        self.stop()


class _Pool:
    """The queues of tasks, and a thread for each worker that has been needed so far.

    There is a queue for each value of `workers`. Only the threads whose index is below that value serve it, which keeps
    each caller to its limit.
    """

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.queues: dict[int, deque[_Order]] = {}
        self.threads: list[threading.Thread] = []
        self.latest_tasks: dict[int, Task] = {}  # The task that each thread took last, by the thread's index.
        self.closed = False

    def submit(self, orders: Sequence[_Order], workers: int) -> None:
        with self.changed:
            if self.closed:
                raise RuntimeError("The scoring workers have stopped because Python is exiting; pass workers=0.")
            if not self.threads:
                # A multiprocessing child, such as a spawned DDP rank, joins its children before any other hook runs.
                multiprocessing.util.Finalize(None, self.close, exitpriority=30)
            queue = self.queues.setdefault(workers, deque())
            queue.extend(orders)
            running = sum(not task.finished.is_set() for task in self.latest_tasks.values())
            threads_needed = min(workers, running + len(queue))
            for index in range(len(self.threads), threads_needed):
                thread = threading.Thread(target=self._serve, args=(index,), daemon=True)
                self.threads.append(thread)
                thread.start()
            self.changed.notify_all()

    def close(self) -> None:
        with self.changed:
            self.closed = True
            self.changed.notify_all()
        for thread in self.threads:
            thread.join()

    def _serve(self, index: int) -> None:
        """Feed one worker until the pool is closed. Each thread runs this."""
        process = _Process(self)
        while (order := self._take(index)) is not None:
            order.task.settle(functools.partial(process.score, order))
        process.stop()

    def _take(self, index: int) -> _Order | None:
        """Wait for an order that this thread may serve. None means that the pool is closed and no order is left."""
        with self.changed:
            while True:
                for workers, queue in self.queues.items():
                    if queue and index < workers:
                        order = queue.popleft()
                        self.latest_tasks[index] = order.task
                        return order
                if self.closed:
                    return None
                self.changed.wait()


def _close_pool() -> None:
    _pool.close()


def _new_pool() -> None:
    """Give a forked child a pool of its own, because the threads of its parent's pool do not run in it."""
    global _pool
    _pool = _Pool()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_pool)
