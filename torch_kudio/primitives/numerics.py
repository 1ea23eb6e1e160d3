"""Small numerical tools that the primitives and formulas share."""

import functools
import math
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

from ..convention import moved
from ..errors import InputError
from ..kernels.interface import DECIBEL, GUARD
from ..kernels.internals import is_concrete

WITHOUT_FLOAT64 = ("mps",)

# A CUDA graph reads these tables at every replay, even once the cache has dropped them.
_in_cuda_graphs: set[Tensor] = set()


def widest(tensor: Tensor) -> torch.dtype:
    """float64 where the tensor's device has it. Neither autocast nor TF32 touches float64."""
    return torch.float32 if tensor.device.type in WITHOUT_FLOAT64 else torch.float64


def divide(numerator: Tensor, denominator: Tensor) -> Tensor:
    """The quotient, and zero with a zero gradient where the denominator is zero."""
    zero = denominator == 0
    return torch.where(zero, 0, numerator / torch.where(zero, 1, denominator))


def root(power: Tensor) -> Tensor:
    """The square root, with a zero gradient at zero."""
    zero = power == 0
    return torch.where(zero, 0, torch.where(zero, 1, power).sqrt())


def decibels(power: Tensor) -> Tensor:
    """A power or power ratio in dB."""
    return DECIBEL * power.log()


def share_in_decibels(part: Tensor, rest: Tensor) -> Tensor:
    """The ratio of two parts of an energy, bounded to +-120 dB whatever their level, and -120 dB if both are zero."""
    part, rest = part.clamp(min=0), rest.clamp(min=0)
    whole = part + rest
    return decibels((divide(part, whole) + GUARD) / (divide(rest, whole) + (whole == 0) + GUARD))


def soft_cap(value: Tensor, max_db: float) -> Tensor:
    """A ratio in dB as if an error `max_db` below the signal were always present."""
    return value if max_db == math.inf else -decibels((-value / DECIBEL).exp() + 10 ** (-max_db / 10))


def constant(build: Callable[..., Tensor], like: Tensor, dtype: torch.dtype, *arguments: Hashable) -> Tensor:
    """`build(device, *arguments)` for the device of `like`, built once where it can be kept."""
    if not is_concrete(like):
        return _built(build, like.device, dtype, arguments)
    table = _kept(build, like.device, dtype, arguments)
    if like.is_cuda and torch.cuda.is_current_stream_capturing():
        _in_cuda_graphs.add(table)
    return table


def table_of(device: torch.device, numbers: tuple[float, ...]) -> Tensor:
    """Some numbers as a table for `constant`."""
    return moved(torch.tensor(numbers, dtype=torch.float64, device="cpu"), device)


def _built(build: Callable[..., Tensor], device: torch.device, dtype: torch.dtype, arguments: tuple) -> Tensor:
    return build(torch.device("cpu") if device.type in WITHOUT_FLOAT64 else device, *arguments).to(dtype).to(device)


@functools.lru_cache(maxsize=128)
def _kept(build: Callable[..., Tensor], device: torch.device, dtype: torch.dtype, arguments: tuple) -> Tensor:
    if device.type != "cuda":
        with torch.inference_mode(False):  # A table first built in validation must serve in training too.
            return _built(build, device, dtype, arguments)
    if torch.cuda.is_current_stream_capturing():
        raise InputError("A table cannot be built while a CUDA graph is captured. Run the same step just before.")
    # While torch.compile's CUDA graphs warm up, this thread or its stream allocates from the graphs' private pool,
    # where nothing may outlive the call. A new thread has the default stream, the common pool and no inference mode.
    with ThreadPoolExecutor(1) as other_thread:
        table = other_thread.submit(_built, build, device, dtype, arguments).result()
    torch.cuda.current_stream(device).wait_stream(torch.cuda.default_stream(device))
    return table


def kaiser_sinc(time: Tensor, reach: float, beta: float) -> Tensor:
    """sinc(time) under a Kaiser window that ends at +-reach, up to a constant factor."""
    window = torch.special.i0(beta * (1 - (time / reach).square()).clamp(min=0).sqrt())
    return torch.where(time.abs() <= reach, torch.sinc(time) * window, 0)


def fft_size(least: int) -> int:
    """The smallest even size from `least` on that is 4, 5, 6 or 7 times a power of two."""
    size, step = 8, 2
    while size < least:  # By comparisons alone, so that under dynamic shapes the size is still a plain number.
        size += step
        step *= 2 if size == 8 * step else 1
    return size
