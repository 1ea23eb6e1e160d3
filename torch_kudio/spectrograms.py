"""The calling convention of the losses that also take a network's own spectrogram.

A complex signal is a spectrogram, `(..., bins, frames)` as `torch.stft` lays it out, and a real one is a waveform.
Lengths are in samples for both.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .convention import Lengths, Signal, as_batch, as_lengths, as_signal, on_one_device, shapes_of, shared_tensor
from .errors import InputError, warn
from .kernels.interface import Spectra, frame_counts
from .kernels.internals import at_trace_time, is_concrete
from .sources import agreed_source_axis

_LEAST_TELLING_BINS = 33  # An axis of fewer entries may well hold sources or channels.
_LEAST_TELLING_HOP = 8  # With a shorter hop, a short clip may well have fewer samples than its batch has frames.


@dataclass(eq=False)
class SpectralPair:
    """Two signals in one precision. Each is `(items, time)`, or `(items, frames, bins, 2)` for a spectrogram."""

    estimate: Tensor
    reference: Tensor
    lengths: Tensor | None  # As those of a `Batch`.
    time: int  # The waveform's samples or, without one, the most that the frames can stand for.
    shape: tuple[int, ...]


def is_spectrogram(signal: object) -> bool:
    """Whether a signal is complex."""
    if isinstance(signal, Tensor):
        return signal.is_complex()
    return isinstance(signal, np.ndarray) and np.iscomplexobj(signal)


def has_spectrogram(estimate: object, reference: object) -> bool:
    """Whether either signal is complex."""
    return is_spectrogram(estimate) or is_spectrogram(reference)


def leading_shape(signal: Signal) -> tuple[int, ...]:
    """The axes before time, or before the bins and frames."""
    return tuple(signal.shape)[: -2 if is_spectrogram(signal) else -1]


def as_tensors(estimate: Signal, reference: Signal) -> tuple[Tensor, Tensor]:
    """Both signals as tensors on one device, with as many leading axes each."""
    e, r = _as_tensor(estimate, "estimate"), _as_tensor(reference, "reference")
    if e.device != r.device:
        e, r = on_one_device(e, r, estimate, reference)
    lacks_an_axis = any(signal.ndim < (2 if signal.is_complex() else 1) for signal in (e, r))
    if lacks_an_axis or len(leading_shape(e)) != len(leading_shape(r)):
        raise InputError(
            f"{shapes_of(e, r)} need the same number of leading axes. A complex spectrogram is (..., bins, frames), "
            "and a waveform is (..., time)."
        )
    return e, r


def broadcast_shapes(e_shape: tuple[int, ...], r_shape: tuple[int, ...]) -> tuple[int, ...]:
    """The leading axes of a pair."""
    if any(m != n and m != 1 and n != 1 for m, n in zip(e_shape, r_shape, strict=True)):
        raise InputError(
            f"The leading axes {e_shape} of the estimate and {r_shape} of the reference do not match: each must be "
            "equal in both, or of size 1."
        )
    return tuple([n if m == 1 else m for m, n in zip(e_shape, r_shape, strict=True)])


def source_axis_in(e: Tensor, r: Tensor, given: list[int | None]) -> int:
    """The one axis of the sources that some losses name, counted from the end of a waveform."""
    for axis in given:
        if has_spectrogram(e, r) and isinstance(axis, int) and axis < -2:
            raise InputError(
                f"source_axis={axis} could count the axes of the spectrogram or those of a waveform. Count from the "
                "front instead: source_axis=1 for (batch, sources, ...)."
            )
    leading_axes = len(leading_shape(e))
    if has_spectrogram(e, r) and leading_axes > 2 and all(axis is None for axis in given):
        _warn_of_channels()
        return -2
    return agreed_source_axis(given, leading_axes + 1)


def as_spectral_pair(estimate: Signal, reference: Signal, lengths: Lengths, spec: Spectra) -> SpectralPair:
    """Check a pair against the STFT that its spectrograms should come from, broadcast it and flatten it."""
    check_real_signals(estimate, reference, spec)
    if not has_spectrogram(estimate, reference):
        batch = as_batch(estimate, reference, lengths)
        e, r = batch.estimate.to(batch.dtype), batch.reference.to(batch.dtype)
        return SpectralPair(e, r, batch.lengths, e.shape[-1], batch.shape)

    e, r = as_tensors(estimate, reference)
    time = _checked_time(e, r, spec)
    shape = broadcast_shapes(leading_shape(e), leading_shape(r))
    is_wide = any(signal.dtype in (torch.float64, torch.complex128) for signal in (e, r))
    dtype = torch.float64 if is_wide else torch.float32
    try:
        row_lengths = as_lengths(lengths, shape, time, e.device)
    except InputError as error:
        raise InputError(
            f"{error} For a spectrogram too they count samples, at a hop_length of {spec.hop} for each frame."
        ) from None
    _warn_of_lengths_in_frames(lengths, frame_counts(time, spec), spec)
    return SpectralPair(_as_rows(e, shape, dtype), _as_rows(r, shape, dtype), row_lengths, time, shape)


def check_real_signals(estimate: Signal, reference: Signal, spec: Spectra) -> None:
    """A spectrogram in a real tensor would be taken for a waveform."""
    bins = spec.n_fft // 2 + 1
    if bins < _LEAST_TELLING_BINS:
        return
    for name, signal in (("estimate", estimate), ("reference", reference)):
        shape = tuple(getattr(signal, "shape", ()))
        if is_spectrogram(signal) or len(shape) < 3:
            continue
        if shape[-3] == bins and shape[-1] == 2:
            raise InputError(
                f"The {name} {shape} looks like (..., bins, frames, 2). "
                f"Pass torch.view_as_complex({name}.float().contiguous())."
            )
        if bins in shape[-2:]:
            _warn_of_magnitudes(name)


def _as_tensor(signal: Signal, name: str) -> Tensor:
    if not is_spectrogram(signal):
        return as_signal(signal, name)
    return signal if isinstance(signal, Tensor) else shared_tensor(signal)


def _checked_time(e: Tensor, r: Tensor, spec: Spectra) -> int:
    """The `time` of a `SpectralPair`. Nothing is cut: frames that differ in number are seldom the same frames."""
    bins = spec.n_fft // 2 + 1
    for signal in (e, r):
        if signal.is_complex() and signal.shape[-2] != bins:
            cure = "Transpose it." if signal.shape[-1] == bins else "Pass the n_fft that it was made with."
            raise InputError(
                f"A spectrogram is (..., bins, frames), and n_fft={spec.n_fft} gives {bins} bins. "
                f"This one is {tuple(signal.shape)}. {cure}"
            )
    if e.is_complex() and r.is_complex():
        if e.shape[-1] != r.shape[-1]:
            raise InputError(f"{shapes_of(e, r)} differ in their number of frames.")
        return max(e.shape[-1] * spec.hop - 1 + spec.n_fft % 2, 0)
    frames, time = (e.shape[-1], r.shape[-1]) if e.is_complex() else (r.shape[-1], e.shape[-1])
    if frames != frame_counts(time, spec):
        raise InputError(
            f"The spectrogram has {frames} frames, but the waveform's {time} samples give {frame_counts(time, spec)} "
            f"at hop_length={spec.hop}. Pass the hop that it was made with. If it was not made by torch.stft with "
            "center=True, pass both signals as spectrograms."
        )
    return time


def _warn_of_lengths_in_frames(lengths: Lengths, frames: int, spec: Spectra) -> None:
    """Lengths on a GPU are not looked at, since that would wait for it."""
    if lengths is None or spec.hop < _LEAST_TELLING_HOP or torch.compiler.is_compiling():
        return
    if isinstance(lengths, Tensor) and not (lengths.is_cpu and is_concrete(lengths)):
        return
    longest = np.asarray(lengths).max(initial=0)
    if 0 < longest <= frames:
        warn(f"lengths are in samples, but the longest is {longest}, and there are {frames} frames. Are they frames?")


def _as_rows(signal: Tensor, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    if signal.is_complex():
        parts = torch.view_as_real(signal.resolve_conj()).to(dtype)
        signal = parts.transpose(-2, -3).contiguous()
        own_axes = signal.shape[-3:]
    else:
        signal = signal.to(dtype)
        own_axes = signal.shape[-1:]
    return signal.expand(*shape, *own_axes).reshape(math.prod(shape), *own_axes)


@at_trace_time
def _warn_of_magnitudes(name: str) -> None:
    warn(
        f"The {name} is real, and so is scored as a waveform, but one of its last axes has the size of the bins. "
        "A spectrogram must be complex, such as torch.polar(magnitude, phase)."
    )


@at_trace_time
def _warn_of_channels() -> None:
    warn(
        "The spectrogram has three or more leading axes, and the last of them is taken for the sources. Count "
        "source_axis from the front: 1 for (batch, sources, channels, bins, frames)."
    )
