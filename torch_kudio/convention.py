"""The calling convention: what every metric accepts, and the one form in which it works on it.

Only shapes and host values are checked here, so nothing waits for a device.
"""

import math
import numbers
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeGuard

import numpy as np
import torch
from torch import Tensor

from .errors import InputError, warn
from .formulas import shared
from .kernels.internals import is_concrete

Signal: TypeAlias = Tensor | np.ndarray
Lengths: TypeAlias = Tensor | np.ndarray | Sequence[int] | Sequence[Sequence[int]] | int | None
PairLengths: TypeAlias = Lengths | tuple[Lengths, Lengths]
SampleRates: TypeAlias = int | Tensor | np.ndarray | Sequence[int]

MAX_SAMPLE_RATE = 384_000
LEAST_PADDED_TIME = 32  # A batch that is padded to fewer samples might be refused as (time, channels).

_MOST_CHANNELS = 16  # A longer last axis is always taken for time.
_FLOATS = (torch.float32, torch.float64, torch.bfloat16, torch.float16)
_PCM_FULL_SCALE = {torch.uint8: 2**7, torch.int8: 2**7, torch.int16: 2**15, torch.int32: 2**31}
_layout = threading.local()  # torch.compile can trace this, and not a ContextVar.


@dataclass(eq=False)  # Under torch 2.6, torch.compile cannot read a property of a named tuple.
class Batch:
    """A pair of signals as rows of equal length.

    The signals are `(items, time)` in their own floating dtypes, and their padding still holds whatever it held.
    `lengths` is `(items,)` int64 on their device. Its values may lie outside [0, time]: read it through
    `lengths_or_full`, `within` or `masked`.
    """

    estimate: Tensor
    reference: Tensor
    lengths: Tensor | None
    shape: tuple[int, ...]  # The caller's leading axes, which results take.

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of results."""
        return result_dtype(self.estimate, self.reference)


@dataclass(eq=False)
class WholePair:
    """Like `Batch`, but each signal keeps its own time axis and lengths."""

    estimate: Tensor
    reference: Tensor
    estimate_lengths: Tensor | None
    reference_lengths: Tensor | None
    shape: tuple[int, ...]

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of results."""
        return result_dtype(self.estimate, self.reference)

    def own_lengths(self) -> tuple[Tensor, Tensor]:
        """The length in samples of each row of the estimate, and of the reference."""
        estimate_lengths = lengths_or_full(self.estimate, self.estimate_lengths)
        reference_lengths = lengths_or_full(self.reference, self.reference_lengths)
        return estimate_lengths, reference_lengths


class TimeIsLast:
    """A context for calling metrics on frames or rows of checked signals, whose layout is not questioned again."""

    def __enter__(self) -> None:
        self.known_before = getattr(_layout, "known", False)
        _layout.known = True

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        _layout.known = self.known_before


def layout_is_known() -> bool:
    """Whether this is inside `TimeIsLast`."""
    return getattr(_layout, "known", False)


@shared
def as_batch(estimate: Signal, reference: Signal, lengths: Lengths = None) -> Batch:
    """Check a pair, cut it to one time axis, broadcast it and flatten its leading axes."""
    e, r = as_signals(estimate, reference)
    shape = broadcast_axes(e, r)
    row_lengths = as_lengths(lengths, shape, max(e.shape[-1], r.shape[-1]), e.device)
    e, r = cut_to_shorter(e, r)
    return Batch(as_rows(e, shape), as_rows(r, shape), row_lengths, shape)


@shared
def as_whole_pair(estimate: Signal, reference: Signal, lengths: PairLengths = None) -> WholePair:
    """Check a pair and flatten it without cutting. A tuple of two is `(estimate_lengths, reference_lengths)`."""
    e, r = as_signals(estimate, reference)
    shape = broadcast_axes(e, r)
    if is_length_pair(lengths, shape):
        e_lengths = as_lengths(lengths[0], shape, e.shape[-1], e.device)
        r_lengths = as_lengths(lengths[1], shape, r.shape[-1], e.device)
    else:
        longer = max(e.shape[-1], r.shape[-1])
        e_lengths = r_lengths = as_lengths(lengths, shape, longer, e.device)  # type: ignore[arg-type]
    return WholePair(as_rows(e, shape), as_rows(r, shape), e_lengths, r_lengths, shape)


def as_cut_pair(estimate: Signal, reference: Signal, lengths: Any = None) -> WholePair:
    """`as_batch` in the form of a `WholePair`, for code that works on cut and uncut signals alike."""
    batch = as_batch(estimate, reference, lengths)
    return WholePair(batch.estimate, batch.reference, batch.lengths, batch.lengths, batch.shape)


def is_length_pair(lengths: PairLengths, shape: tuple[int, ...]) -> TypeGuard[tuple[Any, Any]]:
    """Whether `lengths` is one entry per signal. Two scalars for a batch of two are one length per item."""
    if not isinstance(lengths, tuple) or len(lengths) != 2:
        return False
    scalars = [isinstance(entry, int) or getattr(entry, "ndim", None) == 0 for entry in lengths]
    return shape[:1] != (2,) or not all(scalars)


def as_signals(estimate: Signal, reference: Signal) -> tuple[Tensor, Tensor]:
    """Both signals as floating tensors on one device, with time last and as many axes each."""
    e, r = as_signal(estimate, "estimate"), as_signal(reference, "reference")
    if e.device != r.device:
        e, r = on_one_device(e, r, estimate, reference)
    if e.ndim != r.ndim or e.ndim == 0:
        raise InputError(
            f"{shapes_of(e, r)} need the same number of axes, with time last. "
            "Squeeze or unsqueeze one of them; an axis of size 1 broadcasts."
        )
    if e.ndim > 1 and (_channels_last(e) or _channels_last(r)) and not layout_is_known():
        raise InputError(f"{shapes_of(e, r)} look like (time, channels), but time must be last. Transpose them.")
    return e, r


def on_one_device(e: Tensor, r: Tensor, estimate: Signal, reference: Signal) -> tuple[Tensor, Tensor]:
    """For signals on two devices: the one that was given as a NumPy array moves to the other's. No tensor is moved."""
    if isinstance(estimate, Tensor) and isinstance(reference, Tensor):
        raise InputError(f"The estimate is on {e.device} and the reference on {r.device}; move both to one device.")
    device = e.device if isinstance(estimate, Tensor) else r.device
    return moved(e, device), moved(r, device)


def as_signal(signal: Signal, name: str) -> Tensor:
    """One signal as a floating tensor; integer PCM is scaled to [-1, 1)."""
    if not isinstance(signal, Tensor):
        if not isinstance(signal, np.ndarray):
            raise InputError(
                f"The {name} must be a tensor or a NumPy array, not {type(signal).__name__}. "
                "Pad clips of different lengths into one tensor and pass lengths=."
            )
        signal = _from_numpy(signal, name)
    if signal.dtype in _FLOATS:
        return signal
    if signal.dtype not in _PCM_FULL_SCALE:
        raise _dtype_error(name, signal.dtype)
    scaled = signal.to(torch.float32) / _PCM_FULL_SCALE[signal.dtype]
    return scaled - 1 if signal.dtype == torch.uint8 else scaled


def broadcast_axes(e: Tensor, r: Tensor, trailing: int = 1) -> tuple[int, ...]:
    """The broadcast shape of all axes but the last `trailing`."""
    e_axes, r_axes = tuple(e.shape)[:-trailing], tuple(r.shape)[:-trailing]
    if e_axes == r_axes:
        return e_axes
    if any(m != n and m != 1 and n != 1 for m, n in zip(e_axes, r_axes, strict=True)):
        raise InputError(f"{shapes_of(e, r)} do not match: each leading axis must be equal in both, or of size 1.")
    return tuple(n if m == 1 else m for m, n in zip(e_axes, r_axes, strict=True))


def cut_to_shorter(e: Tensor, r: Tensor) -> tuple[Tensor, Tensor]:
    """Cut unequal time axes to the shorter, unless that leaves more than half of the longer unmeasured."""
    if e.shape[-1] == r.shape[-1]:
        return e, r
    check_unequal_times(e, r)
    shorter = min(e.shape[-1], r.shape[-1])
    return e[..., :shorter], r[..., :shorter]


def check_unequal_times(e: Tensor, r: Tensor) -> None:
    """Warn that the longer of two signals will be cut, or refuse them if it would lose more than half."""
    shorter, longer = min(e.shape[-1], r.shape[-1]), max(e.shape[-1], r.shape[-1])
    if 2 * shorter < longer:
        raise InputError(
            f"{shapes_of(e, r)} differ so much in time that more than half of the longer would go unmeasured. "
            "Check that they are the same clip at the same sample rate, or cut them with align()."
        )
    if shorter < longer and not torch.compiler.is_compiling():
        warn(f"{shapes_of(e, r)} differ in time; only the first {shorter} samples are scored.")


def warn_of_shared_lengths(e: Signal, r: Signal, lengths: PairLengths) -> None:
    """For a metric that takes both signals whole. Time axes that differ suggest lengths that differ too."""
    if lengths is not None and not isinstance(lengths, tuple) and e.shape[-1] != r.shape[-1]:
        warn(
            "The time axes differ, but both signals are cut to the same lengths. To score each one whole, pass "
            "lengths=(estimate_lengths, reference_lengths)."
        )


def as_rows(signal: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Broadcast a signal's leading axes to `shape` and flatten them."""
    if tuple(signal.shape)[:-1] != shape:
        signal = signal.expand(*shape, -1)
    return signal if signal.ndim == 2 else signal.reshape(math.prod(shape), signal.shape[-1])


def as_lengths(lengths: Lengths, shape: tuple[int, ...], time: int, device: torch.device) -> Tensor | None:
    """Lengths over the first axes of `shape` as one int64 per item, on `device`."""
    if lengths is None:
        return None
    # The kernels read them again in the backward pass, by when the caller may have changed its tensor in place.
    copy = isinstance(lengths, Tensor) and torch.is_grad_enabled()
    if not isinstance(lengths, Tensor):
        lengths = _lengths_as_tensor(lengths)
    if (lengths.is_floating_point() and lengths.numel()) or lengths.is_complex() or lengths.dtype == torch.bool:
        raise InputError(
            f"lengths must be whole numbers of samples, not {lengths.dtype}. "
            "For lengths relative to the longest clip, pass (lengths * time).round().long()."
        )
    given = tuple(lengths.shape)
    if given != shape:
        if not shape and lengths.numel() == 1:
            given = ()
        if len(given) > len(shape) or any(m != shape[axis] and m != 1 for axis, m in enumerate(given)):
            raise InputError(f"lengths has shape {given}, which does not match the first of the leading axes {shape}.")
    if lengths.is_cpu and lengths.numel() and is_concrete(lengths):
        if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            raise InputError("A CUDA graph cannot read lengths from the host. Pass them as a tensor on the GPU.")
        values = lengths.numpy()
        if values.min() < 0 or values.max() > time:
            raise InputError(
                f"lengths run from {values.min()} to {values.max()}, but the signals hold {time} samples. "
                "Give each item's own length in samples."
            )
    if given != shape:
        lengths = lengths.reshape(given + (1,) * (len(shape) - len(given))).expand(shape)
    if copy or lengths.dtype != torch.int64 or lengths.device != device:
        lengths = moved(lengths.to(torch.int64, copy=copy, memory_format=torch.contiguous_format), device)
    if lengths.ndim != 1:
        lengths = lengths.reshape(-1)
    return lengths.contiguous()


def moved(tensor: Tensor, device: torch.device) -> Tensor:
    """A tensor on a device. Only a copy from the host to CUDA need not wait: MPS would read memory already freed."""
    return tensor.to(device, non_blocking=tensor.is_cpu and device.type == "cuda")


def can_read(tensor: Tensor) -> bool:
    """Whether the host may look at a tensor's values: not while compiling, nor while a CUDA graph is captured."""
    return is_concrete(tensor) and not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())


def lengths_or_full(signal: Tensor, lengths: Tensor | None) -> Tensor:
    """The length in samples of each row of an `(items, time)` signal."""
    if lengths is None:
        return torch.full(signal.shape[:1], signal.shape[-1], dtype=torch.int64, device=signal.device)
    return lengths.clamp(0, signal.shape[-1])


def within(counts: Tensor, size: int) -> Tensor:
    """A mask of `size` along a new last axis that is true for the first `counts`."""
    return torch.arange(size, device=counts.device) < counts.unsqueeze(-1)


def masked(signal: Tensor, lengths: Tensor | None) -> Tensor:
    """The signal with zeros for its padding, which therefore gets no gradient."""
    return signal if lengths is None else torch.where(within(lengths, signal.shape[-1]), signal, 0)


def result_dtype(e: Tensor, r: Tensor) -> torch.dtype:
    """float64 if either signal is, else float32."""
    return torch.float64 if torch.float64 in (e.dtype, r.dtype) else torch.float32


def positive_int(value: int, name: str, most: int | None = None) -> int:
    """An option that counts something, such as samples. A whole float such as 16e3 passes."""
    if not isinstance(value, (int, torch.SymInt)) and isinstance(value, numbers.Real) and float(value).is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, (int, torch.SymInt)) or value < 1:
        raise InputError(f"{name} must be a positive whole number, not {value!r}.")
    if most is not None and value > most:
        raise InputError(f"{name} is {value}, and the limit is {most}.")
    return value


def as_sample_rate(sample_rate: SampleRates) -> int:
    """A sample rate in Hz, checked. It may come as a DataLoader collates it: once for each clip."""
    if isinstance(sample_rate, (Tensor, np.ndarray, list, tuple)):
        rates = sorted(set(rates_of(sample_rate)))
        if len(rates) != 1:
            raise InputError(f"sample_rate must be one rate for the whole batch, not {rates}. score() takes several.")
        return rates[0]
    return positive_int(sample_rate, "sample_rate", MAX_SAMPLE_RATE)  # type: ignore[arg-type]


def as_rate_at_least(sample_rate: SampleRates, least: int, metric: str) -> int:
    """A checked sample rate of at least `least` Hz. The error for a lower one names the `metric`."""
    rate = as_sample_rate(sample_rate)
    if rate < least:
        raise InputError(f"sample_rate is {rate}, and {metric} needs at least {least}. Give it in Hz.")
    return rate


def rates_of(sample_rate: SampleRates) -> list[int]:
    """One rate or one for each clip, as a checked list."""
    given = sample_rate.tolist() if isinstance(sample_rate, (Tensor, np.ndarray)) else sample_rate
    if isinstance(given, (list, tuple)):
        return [as_sample_rate(rate) for rate in given]
    return [as_sample_rate(given)]


def shapes_of(e: Tensor, r: Tensor) -> str:
    """The opening of a message about a pair's shapes."""
    return f"The estimate {tuple(e.shape)} and the reference {tuple(r.shape)}"


def shared_tensor(array: np.ndarray) -> Tensor:
    """An array as a tensor. torch cannot share memory that is read-only, runs backwards or has the other byte order."""
    return torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))


def _lengths_as_tensor(lengths: Any) -> Tensor:
    """Lengths from an array, a list or a number. The caller checks their dtype and shape."""
    try:
        if isinstance(lengths, np.ndarray):
            lengths = lengths.astype(np.int64 if lengths.dtype.kind in "iu" else lengths.dtype)
        elif isinstance(lengths, (list, tuple)):
            lengths = [entry.item() if isinstance(entry, np.generic) else entry for entry in lengths]
        return torch.tensor(lengths)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"lengths must be an integer tensor or a list of sample counts ({error}). Where a pair is accepted, it is "
            "a tuple: (estimate_lengths, reference_lengths)."
        ) from error


def _channels_last(signal: Tensor) -> bool:
    """Whether a signal looks like (time, channels): its last axis is short, and the one before it is much longer."""
    return 0 < signal.shape[-1] <= _MOST_CHANNELS and signal.shape[-2] >= max(32, 8 * signal.shape[-1])


def _from_numpy(array: np.ndarray, name: str) -> Tensor:
    if array.dtype.kind not in "fiu" or array.dtype.itemsize > 8:
        raise _dtype_error(name, array.dtype)
    return shared_tensor(array)


def _dtype_error(name: str, dtype: object) -> InputError:
    hint = ""
    if "complex" in str(dtype):
        hint = (
            " Only compressed_mse, CompressedMSELoss, PhaseLoss and ConsistencyLoss take a spectrogram, when they are "
            "called directly or through another loss. score() and pit() need waveforms."
        )
    return InputError(
        f"The {name} has dtype {dtype}. Pass a waveform of float16, bfloat16, float32 or float64, "
        f"or PCM of uint8, int8, int16 or int32.{hint}"
    )
