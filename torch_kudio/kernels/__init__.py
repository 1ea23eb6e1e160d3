"""Fused kernels (numba on CPU, Triton on CUDA), and the choice between them and the plain primitives."""

import importlib
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import torch
from torch import Tensor

from ..errors import KernelWarning, warn
from .interface import KernelError
from .internals import at_trace_time, in_forward_mode, is_concrete

T = TypeVar("T")

BACKENDS = {"cpu": "cpu", "cuda": "cuda"}  # Device type to subpackage; a backend that does not load is taken out.
_loaded: dict[tuple[str, str], Any] = {}
_records: list[set[str]] = []
_only: ContextVar[Collection[str] | None] = ContextVar("only", default=None)  # While paused, the kernels that run.

# Their plain versions are so slow that loading them pays even for a few files.
WORTH_LOADING = ("gammatone.frame_powers", "modulation.energies", "nsim.at_offsets")


@contextmanager
def paused(keep: Collection[str] = ()) -> Iterator[None]:
    """Use the plain versions, for work that takes less time than loading a kernel would.

    The kernels that `keep` names still run.
    """
    token = _only.set(keep)
    try:
        yield
    finally:
        _only.reset(token)


@contextmanager
def recorded() -> Iterator[set[str]]:
    """Collect the names of the kernels that are chosen, in any thread."""
    _records.append(names := set[str]())
    try:
        yield names
    finally:
        _records.pop()


@at_trace_time
def has_backend(device_type: str) -> bool:
    """Whether a kind of device has kernels. This loads them, and torch.compile takes the answer for a constant."""
    if os.environ.get("TORCH_KUDIO_KERNELS") == "0" or device_type not in BACKENDS:
        return False
    backend = BACKENDS[device_type]
    try:
        importlib.import_module(f".{backend}.launch", __name__)
    except Exception as error:
        del BACKENDS[device_type]
        _warn(f"The fused {backend} kernels are", error)
        return False
    return True


def find(name: str, *tensors: Tensor) -> Any:
    """The kernel `name` ("module.attribute") for these tensors, or None where the plain version must run.

    Tracing, `torch.func` and forward-mode autodiff all have to see the operations, so they get the plain version.
    """
    if not is_concrete(*tensors) or in_forward_mode() or os.environ.get("TORCH_KUDIO_KERNELS") == "0":
        return None
    only = _only.get()
    if only is not None and name not in only:
        return None
    for tensor in tensors:
        if tensor.numel() == 0:
            return None
    device_type = "cpu" if tensors[0].is_cpu else tensors[0].device.type  # Making a device's name takes a while.
    backend = BACKENDS.get(device_type)
    if backend is None:
        return None
    if (backend, name) not in _loaded:
        if not has_backend(device_type):
            return None
        _load(name, backend, tensors[0])
    kernel = _loaded[backend, name]
    if _records and kernel is not None:
        _records[-1].add(name)
    return kernel


def _load(name: str, backend: str, tensor: Tensor) -> None:
    module, attribute = name.split(".")
    package = importlib.import_module(f".{backend}", __name__)
    try:
        offered = module in package.MODULES and importlib.import_module(f".{module}", package.__name__)
        _loaded[backend, name] = getattr(offered, attribute) if offered else None
    except Exception as error:
        _disable(name, tensor, error)


def run(name: str, plain: Callable[..., T], tensors: tuple[Tensor, ...], *options: Any) -> T:
    """`plain(*tensors, *options)` for a result that needs no gradient, by the kernel where there is one."""
    kernel = find(name, *tensors)
    if kernel is not None:
        try:
            return kernel(*tensors, *options)
        except KernelError as error:
            _disable(name, tensors[0], error)
    return plain(*(tensor.detach() for tensor in tensors), *options)


def fused(
    name: str,
    plain: Callable[..., T],
    tensors: tuple[Tensor, ...],
    *options: Any,
    backward: Callable[..., tuple[Tensor | None, ...]] | None = None,
) -> T:
    """`plain(*tensors, *options)`, differentiable in `tensors`, by the kernels where there are some.

    The kernel `name` returns `(result, state)`. Its twin `<name>_backward`, or `backward` if given, takes
    `(grad, needs, state, *tensors, *options)`. Of a tuple of results only the first is differentiable.
    """
    kernel = find(name, *tensors)
    if kernel is not None:
        try:
            return _applied(name, kernel, backward, plain, tensors, options)
        except KernelError as error:
            _disable(name, tensors[0], error)
    return plain(*tensors, *options)


def lean(
    forward: Callable[..., tuple],
    backward: Callable[..., tuple[Tensor | None, ...]],
    plain: Callable[..., T],
    tensors: tuple[Tensor, ...],
    *options: Any,
) -> T:
    """Like `fused`, by a pair of functions in PyTorch that keep less than autograd would, on any device."""
    if not is_concrete(*tensors) or in_forward_mode():
        return plain(*tensors, *options)
    return _applied("", forward, backward, plain, tensors, options)


def _applied(name: str, kernel: Any, backward: Any, plain: Any, tensors: tuple[Tensor, ...], options: tuple) -> Any:
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        return _Fused.apply((name, kernel, backward, plain, options), *tensors)
    return kernel(*tensors, *options)[0]


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple, *tensors: Tensor) -> Any:
        result, state = call[1](*tensors, *call[4])
        ctx.call, ctx.count = call, len(tensors)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors, *state)
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
        name, _kernel, backward, plain, options = ctx.call
        saved, needs = ctx.saved_tensors, ctx.needs_input_grad[1:]
        tensors, state = saved[: ctx.count], saved[ctx.count :]
        if grad is None:
            return (None,) * (1 + ctx.count)
        higher_order = torch.is_grad_enabled()
        backward = None if higher_order or not is_concrete(grad) else backward or find(f"{name}_backward", grad)
        if backward is not None:
            try:
                return (None, *backward(grad, needs, state, *tensors, *options))
            except KernelError as error:
                _disable(f"{name}_backward", grad, error)
        # A kernel's gradient cannot itself be differentiated or batched; the plain formula's can.
        with torch.enable_grad():
            aliases = [tensor.view_as(tensor) for tensor in tensors]  # One tensor may be both arguments.
            result = plain(*aliases, *options)
        wanted = [alias for alias, need in zip(aliases, needs, strict=True) if need]
        value = result[0] if isinstance(result, tuple) else result
        grads = iter(torch.autograd.grad(value, wanted, grad, create_graph=higher_order, allow_unused=True))
        return (None, *(next(grads) if need else None for need in needs))


def _disable(name: str, tensor: Tensor, error: Exception) -> None:
    """Turn off one kernel. The others go on: each takes what the plain version before it gives."""
    backend = BACKENDS[tensor.device.type]
    _loaded[backend, name] = None
    _warn(f"The fused {backend} kernel {name} is", error)


def _warn(subject: str, error: Exception) -> None:
    warn(
        f"{subject} unavailable ({type(error).__name__}: {error}). Plain PyTorch gives the same results, more slowly; "
        "TORCH_KUDIO_KERNELS=0 selects it without this warning, and 'torch-kudio check --rebuild' builds the kernels "
        "again.",
        KernelWarning,
    )
