"""Defining and launching a Triton kernel."""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch
import triton
import triton.language as tl

from ..interface import KernelError

# Triton evaluates annotations, and allows only its own types there.
Pointer: TypeAlias = tl.tensor  # A tensor, or None.
Stride: TypeAlias = tl.tensor  # An integer whose divisibility lets Triton widen loads, and so is worth a compilation.
Values: TypeAlias = tl.tensor  # A scalar or block inside a kernel.


class Kernel:
    """A kernel on a one-dimensional grid. Arguments annotated `tl.int64` never cause another compilation."""

    def __init__(self, function: Callable[..., None]) -> None:
        counts = [name for name, kind in function.__annotations__.items() if kind is tl.int64]
        self.jitted = triton.jit(function, do_not_specialize=counts)

    def __call__(self, programs: int, *arguments: Any, warps: int = 4) -> None:
        device = arguments[0].get_device()
        if device >= 0 and device != torch.cuda.current_device():
            with torch.cuda.device(device):
                return self(programs, *arguments, warps=warps)
        try:
            self.jitted[(programs,)](*arguments, **settings(warps))
        except Exception as error:
            raise KernelError(f"{self.jitted.__name__} did not compile or launch: {error}") from error


def settings(warps: int) -> dict[str, int]:
    """Triton's options for a launch. Without a stated limit, ptxas spills registers to stay at 64."""
    if torch.version.hip:  # AMD's backend has no such limit, and refuses the option.
        return {"num_warps": warps}
    return {"num_warps": warps, "maxnreg": min(2048 // warps, 255)}


def blocks(size: int, block: int) -> int:
    """How many blocks cover `size`."""
    return -(-size // block)


def power_of_two(least: int) -> int:
    """The smallest power of two from `least` on."""
    return 1 << (least - 1).bit_length()


@triton.jit
def program() -> Values:
    """This program's number."""
    return tl.program_id(0).to(tl.int64)


@triton.jit
def length_of(lengths: Pointer, row: Values, time: Values) -> Values:
    """The length of a row in samples, without its padding."""
    length = row * 0 + time
    if lengths is not None:
        length = tl.minimum(tl.maximum(tl.load(lengths + row), 0), length)
    return length


@triton.jit
def wide(x: Values) -> Values:
    """Samples of any format as float64."""
    if x.dtype != tl.float64:
        x = x.to(tl.float32)
    return x.to(tl.float64)


@triton.jit
def narrow(x: Values, target: Pointer) -> Values:
    """Values in the format that `target` points to."""
    if target.dtype.element_ty != tl.float64:
        x = x.to(tl.float32)
    return x.to(target.dtype.element_ty)
