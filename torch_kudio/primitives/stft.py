"""The short-time Fourier transform of rows that have their own lengths, and its inverse, in plain PyTorch.

A row's frames are those that `torch.stft` gives for that row alone.

Spectra are real tensors `(items, frames, bins, 2)`. On complex ones, the compiler of torch 2.6 gives wrong numbers.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..convention import within
from ..kernels.interface import Spectra, frame_counts
from ..kernels.internals import at_trace_time
from .numerics import constant, divide, root, table_of

WINDOW_NAMES = ("hann", "hamming", "sqrt_hann", "rectangular")


def window_for(spec: Spectra, like: Tensor) -> Tensor:
    """The window in the dtype of a real tensor, and on its device. It includes the scale of normalized spectra."""
    return constant(_window, like, like.dtype, spec.taper, spec.window, spec.n_fft, spec.normalized)


def centred_window_for(spec: Spectra, like: Tensor) -> Tensor:
    """The same window in the middle of `n_fft` samples."""
    return constant(_centred_window, like, like.dtype, spec.taper, spec.window, spec.n_fft, spec.normalized)


def own_frames(lengths: Tensor, spec: Spectra) -> Tensor:
    """The frames of each row. An empty row has none."""
    return frame_counts(lengths, spec) * (lengths > 0)


def reflected(signals: list[Tensor], lengths: Tensor, margin: int) -> list[Tensor]:
    """The signals with `margin` more samples on each side, where each row is mirrored at its own ends.

    What lies beyond a row's mirror image is finite if the row is, and belongs to none of its frames.
    """
    time = signals[0].shape[-1]
    last = (lengths - 1).unsqueeze(-1)
    from_start = torch.arange(-margin, time + margin, device=lengths.device).abs()
    index = torch.minimum(from_start, 2 * last - from_start).clamp(min=0)
    is_empty = last < 0  # Only such a row's index points at padding.
    return [signal.masked_fill(is_empty, 0).gather(1, index) for signal in signals]


def transform(extended: Tensor, spec: Spectra) -> Tensor:
    """The spectra of rows that already have half an FFT more on each side."""
    frames = extended.unfold(-1, spec.n_fft, spec.hop) * centred_window_for(spec, extended)
    return torch.view_as_real(torch.fft.rfft(frames))


def magnitudes(spectra: Tensor) -> Tensor:
    """The modulus of each bin, with a zero gradient at zero."""
    if torch.compiler.is_compiling():
        return root(spectra.square().sum(-1))
    return torch.view_as_complex(spectra).abs()  # This takes far fewer launches.


def stft(signal: Tensor, lengths: Tensor, spec: Spectra) -> Tensor:
    """The spectra of `(items, time)` rows. Only the first `own_frames` of a row count."""
    (extended,) = reflected([signal], lengths, spec.n_fft // 2)
    return transform(extended, spec)


def istft(spectra: Tensor, counts: Tensor, time: int, spec: Spectra) -> Tensor:
    """The rows of `time` samples whose spectra are nearest to the first `counts` frames. The others must be zero.

    `torch.istft` would know no counts, and would wait for a GPU to check the window.
    """
    frames = torch.fft.irfft(torch.view_as_complex(spectra), spec.n_fft)
    window = centred_window_for(spec, frames)
    counted = within(counts, frames.shape[1]).unsqueeze(-1)
    signal = divide(_overlap_add(frames * window, spec.hop), _overlap_add(counted * window.square(), spec.hop))
    signal = signal[:, spec.n_fft // 2 :]
    return pad(signal, (0, time - signal.shape[-1]))


def _overlap_add(frames: Tensor, hop: int) -> Tensor:
    """Add up `(items, frames, size)` frames that lie a hop apart. The compiler of torch 2.6 gets `fold` wrong."""
    _, count, size = frames.shape
    hops = -(-size // hop)
    # These are `(items, hops, frames, hop)`.
    pieces = pad(frames, (0, hops * hop - size)).unflatten(-1, (hops, hop)).transpose(1, 2)
    # Piece k of each frame must move k hops on. Rows that are read back one hop shorter than they are do just that.
    padded = pad(pieces.flatten(2), (0, hops * hop))
    length = (count + hops - 1) * hop
    return padded.flatten(1)[:, : hops * length].unflatten(1, (hops, length)).sum(1)


def window_values(device: torch.device, taper: str, size: int) -> Tensor:
    """A window in float64, by its name or from its values as `Spectra` holds them."""
    if taper == "hann":
        return torch.hann_window(size, dtype=torch.float64, device=device)
    if taper == "sqrt_hann":
        return torch.hann_window(size, dtype=torch.float64, device=device).sqrt()
    if taper == "hamming":
        return torch.hamming_window(size, dtype=torch.float64, device=device)
    if taper == "rectangular":
        return torch.ones(size, dtype=torch.float64, device=device)
    return table_of(device, _numbers_in(taper))


@at_trace_time
def _numbers_in(text: str) -> tuple[float, ...]:
    return tuple(float(number) for number in text.split())


def _window(device: torch.device, taper: str, size: int, n_fft: int, normalized: bool) -> Tensor:
    values = window_values(device, taper, size)
    return values / n_fft**0.5 if normalized else values


def _centred_window(device: torch.device, taper: str, size: int, n_fft: int, normalized: bool) -> Tensor:
    before = (n_fft - size) // 2
    return pad(_window(device, taper, size, n_fft, normalized), (before, n_fft - size - before))
