"""Sharing a run between the processes that torchrun starts."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from ...errors import InputError

T = TypeVar("T")


class Ranks:
    """The default process group or, when not `distributed`, this process alone."""

    def __init__(self, distributed: bool) -> None:
        if distributed and not (dist.is_available() and dist.is_initialized()):
            raise InputError("distributed=True needs a process group: call torch.distributed.init_process_group.")
        self.rank = dist.get_rank() if distributed else 0
        self.size = dist.get_world_size() if distributed else 1

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def device(self, requested: str | torch.device | None) -> torch.device:
        """The device asked for, by default CUDA where there is one. Each rank of a machine takes its own GPU."""
        try:
            default = "cuda" if torch.cuda.is_available() else "cpu"
            device = torch.device(requested or default)
            if device.type == "cuda" and device.index is None and torch.cuda.is_available():
                local = int(os.environ.get("LOCAL_RANK", self.rank)) % torch.cuda.device_count()
                device = torch.device("cuda", local if self.size > 1 else torch.cuda.current_device())
            torch.zeros(1, device=device).cpu()  # Only using a device shows that it works.
        except (RuntimeError, AssertionError, ImportError) as error:  # torch raises each for a backend it lacks.
            cause = str(error).partition("\n")[0].partition(". ")[0]
            raise InputError(f"Cannot use the device {requested or 'cuda'} ({cause}). Try cpu.") from error
        return device


@contextmanager
def launched_group() -> Iterator[bool]:
    """Join the other ranks if a launcher started this process, and say whether it did."""
    launched = int(os.environ.get("WORLD_SIZE", 1)) > 1 and "RANK" in os.environ and "MASTER_ADDR" in os.environ
    if not launched:
        yield False
        return
    # Only rows of text travel, so gloo serves GPUs too. A rank may finish hours before another.
    dist.init_process_group("gloo", timeout=timedelta(days=7))
    try:
        yield True
    finally:
        dist.destroy_process_group()
