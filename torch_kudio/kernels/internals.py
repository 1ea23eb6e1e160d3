"""All that the package needs of torch's private names. If one is gone, the plain versions run, which need none."""

import contextlib
import ctypes
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad

F = TypeVar("F", bound=Callable[..., Any])

_KEYS = ("AutogradFunctionality", "ADInplaceOrView", "Conjugate", "Negative", "ZeroTensor")
_HAS_KEY_GUARD = all(hasattr(getattr(torch._C, "DispatchKey", None), name) for name in _KEYS) and all(
    hasattr(torch._C, name) for name in ("_SetExcludeDispatchKeyGuard", "_are_functorch_transforms_active")
)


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


def can_be_opaque() -> bool:
    """Whether the graph being compiled may call back into the package: it is not exported, nor transformed."""
    if not _HAS_KEY_GUARD or (hasattr(torch.compiler, "is_exporting") and torch.compiler.is_exporting()):
        return False
    return not torch._C._are_functorch_transforms_active()


@contextlib.contextmanager
def recording() -> Iterator[None]:
    """Let autograd and lazy conjugates work inside an operator, which may run beneath both."""
    with contextlib.ExitStack() as stack, torch.enable_grad():
        for name in _KEYS:
            stack.enter_context(torch._C._SetExcludeDispatchKeyGuard(getattr(torch._C.DispatchKey, name), False))  # type: ignore[attr-defined]
        yield


def is_unused(storage: torch.UntypedStorage) -> bool:
    """Whether no tensor is left on this memory."""
    use_count = getattr(torch._C, "_storage_Use_Count", None)
    return use_count is not None and use_count(storage._cdata) == 1


def openmp_parallel() -> Any:
    """`GOMP_parallel` of torch's own OpenMP, or None where that is not GNU-compatible, as on Windows."""
    path = getattr(torch._C, "__file__", None)
    return path and getattr(ctypes.CDLL(path), "GOMP_parallel", None)


def at_trace_time(function: F) -> F:
    """`torch.compiler.assume_constant_result`, without the seconds that it takes to import the compiler."""
    function.__dict__["_dynamo_marked_constant"] = True
    return function
