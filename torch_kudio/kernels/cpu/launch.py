"""Compiling a kernel, and running it on torch's own threads.

A kernel is a C function of one pointer, `work`, to two counters and a tuple of arguments. Every thread of a team runs
it and draws task numbers from the first counter until none are left, so a result never depends on the team's size.

The team is torch's OpenMP team. A second pool would fight it for the cores, since its threads spin between
operations, and numba's own `parallel=True` pool kills forked DataLoader workers. OpenMP ends the threads that a
smaller team leaves out, so a kernel takes one thread or all. A share of the cores comes from Python's threads.
"""

import contextlib
import ctypes
import functools
import gc
import os
import struct
import types
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numba
import torch
from numba.core.caching import FunctionCache
from torch import Tensor

from ..interface import KernelError
from ..internals import openmp_parallel
from ..threads import available
from .memory import ELEMENTS

F = TypeVar("F", bound=Callable[..., Any])

OPTIONS: dict[str, Any] = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy"}  # NaN keeps its meaning.
WORK_PER_THREAD = 2**15  # Below about this many samples, waking another thread costs more than it saves.
_CPU = torch.device("cpu")


def helper(function: F) -> F:
    """A function for kernels to call."""
    dispatcher = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False, **OPTIONS)(function)
    template = dispatcher.get_call_template
    # numba would compile it again for each constant that it is called with.
    dispatcher.get_call_template = lambda kinds, named: template([*map(numba.types.unliteral, kinds)], named)
    return dispatcher


def threads_for(tasks: int, samples: int) -> int:
    """The size of the team for so many tasks over so many samples: one thread, or all that are available."""
    return available() if min(tasks, samples // WORK_PER_THREAD) > 1 else 1


def empty(*shape: int, dtype: torch.dtype) -> Tensor:
    """Room for a kernel's output, whatever the default device is."""
    return torch.empty(shape, dtype=dtype, device=_CPU)


class _Variant(NamedTuple):
    """A kernel compiled for one combination of argument types."""

    compiled: Any  # It owns the machine code.
    address: int
    call: Callable[[Any], None]
    layout: struct.Struct  # Of `work`.
    work_type: Any  # ctypes would make this type anew at each launch, which takes longer than a small kernel does.


class Kernel:
    """A function of `work`, compiled for each combination of argument types and cached on disk.

    Tensors arrive as pointers. None is a null pointer to int64, and a dtype is a null pointer to that dtype.
    """

    def __init__(self, function: Callable[[Any], None]) -> None:
        self.function = function
        self.variants: dict[tuple, _Variant] = {}

    def __call__(self, threads: int, *arguments: Any) -> None:
        values = list(arguments)
        kinds, pointers = _kinds_of(*map(type, arguments))
        elements = []
        for place in pointers:
            pointer = values[place]
            if isinstance(pointer, Tensor):
                elements.append(pointer.dtype)
                values[place] = pointer.data_ptr()
            else:
                elements.append(pointer or torch.int64)
                values[place] = 0
        key = (kinds, *elements)
        variant = self.variants.get(key)
        if variant is None:
            dtypes = iter(elements)
            variant = self.variants[key] = self._compile(tuple(kind or next(dtypes) for kind in kinds))

        work = variant.work_type()
        variant.layout.pack_into(work, 0, 0, 0, *values)
        if threads == 1:
            variant.call(work)
        elif threads == torch.get_num_threads():
            _team()(variant, work, threads)
        else:
            _python_team(variant, work, threads)

    def _compile(self, kinds: tuple) -> _Variant:
        scalars = {int: numba.int64, float: numba.float64}
        fields = [scalars.get(kind) or numba.types.CPointer(ELEMENTS[kind]) for kind in kinds]
        work = numba.types.Tuple([numba.int64, numba.int64, numba.types.Tuple(fields)])
        # numba names a cache file after its function. One name for each variant and version of the sources keeps
        # processes that compile at once from mixing files up, and notices a change in a helper.
        function = types.FunctionType(self.function.__code__, self.function.__globals__)
        function.__qualname__ += f"_{zlib.crc32(repr(kinds).encode(), _sources()):08x}"
        signature = numba.void(numba.types.CPointer(work))
        collecting = gc.isenabled()
        gc.disable()  # The compiler makes millions of objects, and each collection walks all of torch's.
        try:
            compiled = _through_cache(function, signature)
        except Exception as error:
            raise KernelError(f"{self.function.__name__} did not compile: {error}") from error
        finally:
            if collecting:
                gc.enable()
        call = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(compiled.address)
        layout = struct.Struct("qq" + "".join("d" if kind is float else "q" for kind in kinds))
        return _Variant(compiled, compiled.address, call, layout, ctypes.c_int64 * (2 + len(kinds)))


@functools.cache
def _kinds_of(*argument_types: type) -> tuple[tuple[type | None, ...], list[int]]:
    """For each argument `int`, `float`, or None if it is a pointer. With that come the places of the pointers."""
    kinds: list[type | None] = []
    for given in argument_types:
        if issubclass(given, (int, float)):
            kinds.append(float if issubclass(given, float) else int)
        else:
            kinds.append(None)
    return tuple(kinds), [place for place, kind in enumerate(kinds) if kind is None]


def cache_folder() -> Path | None:
    """Where numba keeps the kernels, if anywhere."""
    with contextlib.suppress(RuntimeError):
        return Path(FunctionCache(threads_for).cache_path)
    return None


def _through_cache(function: Callable[[Any], None], signature: Any) -> Any:
    with contextlib.suppress(Exception):
        return numba.cfunc(signature, cache=True, **OPTIONS)(function)
    try:  # An entry may be damaged, as by a full disk, and numba would trip over it for ever.
        FunctionCache(function).flush()
        return numba.cfunc(signature, cache=True, **OPTIONS)(function)
    except (RuntimeError, OSError):  # Neither the install nor the user's cache folder can be written.
        return numba.cfunc(signature, **OPTIONS)(function)


@functools.cache
def _sources() -> int:
    folder = Path(__file__).parent
    return zlib.crc32(
        b"".join(path.read_bytes() for path in [*sorted(folder.glob("*.py")), folder / "../interface.py"])
    )


@functools.cache
def _team() -> Callable[[_Variant, Any, int], None]:
    if (parallel := openmp_parallel()) is None:
        return _python_team
    parallel.argtypes, parallel.restype = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint), None
    return lambda variant, work, threads: parallel(variant.address, work, threads, 0)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "torch_kudio")


def _python_team(variant: _Variant, work: Any, threads: int) -> None:
    others = [_pool().submit(variant.call, work) for _ in range(threads - 1)]
    try:
        variant.call(work)
    finally:
        for other in others:
            other.result()
