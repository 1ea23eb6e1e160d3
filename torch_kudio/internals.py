"""All that the package needs of torch's private names. If one is gone, the plain versions run, which need none."""

import ctypes
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad

F = TypeVar("F", bound=Callable[..., Any])


def is_concrete(*tensors: Tensor) -> bool:
    """Whether these are ordinary tensors with memory behind them, outside any trace or `torch.func` transform."""
    if torch.compiler.is_compiling():
        return False
    try:
        if torch._C._are_functorch_transforms_active() or torch._C._is_tracing():
            return False
        for tensor in tensors:
            if type(tensor) not in (Tensor, torch.nn.Parameter) or tensor.is_meta or not torch._C._has_storage(tensor):
                return False
    except AttributeError:
        return False
    return True


def in_forward_mode() -> bool:
    """Whether tensors may carry tangents."""
    return getattr(forward_ad, "_current_level", 0) >= 0


def openmp_parallel() -> Any:
    """`GOMP_parallel` of torch's own OpenMP, or None where that is not GNU-compatible, as on Windows."""
    path = getattr(torch._C, "__file__", None)
    return path and getattr(ctypes.CDLL(path), "GOMP_parallel", None)


def at_trace_time(function: F) -> F:
    """`torch.compiler.assume_constant_result`, without the seconds that it takes to import the compiler."""
    function.__dict__["_dynamo_marked_constant"] = True
    return function
