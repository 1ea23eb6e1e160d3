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


def at_trace_time(function: F) -> F:
    """`torch.compiler.assume_constant_result`, without the seconds that it takes to import the compiler."""
    function.__dict__["_dynamo_marked_constant"] = True
    return function


def can_be_opaque() -> bool:
    """Whether torch.compile is tracing a graph that may call back into the package: not exported, nor transformed."""
    if not (torch.compiler.is_dynamo_compiling() and _HAS_KEY_GUARD) or _is_exporting():
        return False
    return not torch._C._are_functorch_transforms_active()


@at_trace_time
def _is_exporting() -> bool:
    """Inside a trace, some releases fold `is_exporting()` to True under torch.compile too. Here it really runs."""
    if hasattr(torch.compiler, "is_exporting") and torch.compiler.is_exporting():
        return True
    try:  # torch 2.6 lacks that function, and 2.7 does not set its flag in a strict export.
        return bool(torch._dynamo.symbolic_convert.InstructionTranslator.current_tx().export)
    except AttributeError:
        return True


def convolution_without_tf32(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: tuple[int, int], padding: tuple[int, int]
) -> Tensor:
    """`conv2d` at the full precision of float32.

    torch has two ways to turn TF32 off for the whole process, and raises if they are mixed. This touches neither.
    """
    cudnn = torch.backends.cudnn
    deterministic = cudnn.deterministic or torch.are_deterministic_algorithms_enabled()
    dilation, transposed, output_padding, groups, allow_tf32 = (1, 1), False, (0, 0), 1, False
    layout = (stride, padding, dilation, transposed, output_padding, groups)
    return torch._convolution(x, weight, bias, *layout, cudnn.benchmark, deterministic, cudnn.enabled, allow_tf32)


@contextlib.contextmanager
def recording() -> Iterator[None]:
    """Let autograd and lazy conjugates work inside an operator, which may run beneath both."""
    with contextlib.ExitStack() as stack, torch.enable_grad():
        for name in _KEYS:
            stack.enter_context(torch._C._SetExcludeDispatchKeyGuard(getattr(torch._C.DispatchKey, name), False))  # type: ignore[attr-defined]
        yield


def openmp_parallel() -> Any:
    """`GOMP_parallel` of torch's own OpenMP, or None where that is not GNU-compatible, as on Windows."""
    path = getattr(torch._C, "__file__", None)
    return path and getattr(ctypes.CDLL(path), "GOMP_parallel", None)
