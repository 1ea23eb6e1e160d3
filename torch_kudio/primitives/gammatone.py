"""Slaney's gammatone filter bank, for ViSQOL and SRMR.

His four second-order sections multiply out to the real part of 1 / (1 - p exp(it) / z)⁴. So a band's impulse response
is (n + 1)(n + 2)(n + 3) pⁿ cos(nt) times a gain. Only the CPU kernels run the sections' recursion.

ViSQOL wants the power of each band's output within a frame that is filtered from rest. That is the energy of the whole
convolution, less that of the tail which rings on after the frame. The first is a weighted sum of the frame's power
spectrum. The tail lies in a space of 8 dimensions, as the filter has 8 states, and its coordinates there are linear in
the frame. So one FFT and two matrix products give the exact powers.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from .. import kernels
from ..convention import moved
from .numerics import constant, fft_size, widest

_EAR_Q = 9.26449  # Glasberg and Moore's constants.
_LEAST_BANDWIDTH = 24.7
_STATES = 8
_TIME_CONSTANTS = 45  # After so many, a response has fallen to 1e-14 of its peak.
_CPU_FRAMES = 128  # So few frames stay in the cache.
_DEVICE_FRAMES = 1024  # Of each row. This only bounds the memory for a long clip.


class Bank(NamedTuple):
    """Bands whose centres are evenly spaced on the ERB scale, from `low` Hz to one step below `high`."""

    sample_rate: int
    bands: int
    low: float
    high: float

    def centres(self) -> list[float]:
        """In Hz, from the lowest up."""
        offset = _EAR_Q * _LEAST_BANDWIDTH
        span = (self.high + offset) / (self.low + offset)
        return [(self.low + offset) * span ** (band / self.bands) - offset for band in range(self.bands)]

    def bandwidths(self) -> list[float]:
        """Each band's equivalent rectangular bandwidth (ERB) in Hz."""
        return [centre / _EAR_Q + _LEAST_BANDWIDTH for centre in self.centres()]

    def decays(self) -> list[float]:
        """For each band, -ln p: how fast its response dies away, per sample."""
        return [1.019 * 2 * math.pi * bandwidth / self.sample_rate for bandwidth in self.bandwidths()]

    def response_length(self) -> int:
        """The samples after which the lowest band, which rings longest, has died away."""
        return math.ceil(_TIME_CONSTANTS / self.decays()[0])


def impulse_responses(like: Tensor, bank: Bank) -> Tensor:
    """`(bands, response_length)` in the dtype of `like`, and on its device. Each has a gain of 1 at its centre."""
    return constant(_responses, like, like.dtype, bank)


def sections_of(like: Tensor, bank: Bank) -> Tensor:
    """The coefficients of the recursion, for the kernels, on the device of `like`."""
    return constant(_sections, like, widest(like), bank)


def frame_powers(signal: Tensor, bank: Bank, size: int, hop: int, *, differentiable: bool = False) -> Tensor:
    """The mean square of each band's output, for an `(items, time)` signal of at least one frame.

    Each frame of `size` samples is multiplied by a symmetric Hann window and filtered from rest. The result is
    `(items, bands, frames)`. Rounding can make a power of nearly 0 slightly negative. There is a gradient only with
    `differentiable`. Without it the signal must be float64, and a CPU runs the kernel.
    """
    window = constant(_hann, signal, signal.dtype, size)
    sections = sections_of(signal, bank)
    if differentiable:
        return _frame_powers(signal, window, sections, hop, bank)
    return kernels.run("gammatone.frame_powers", _frame_powers, (signal, window, sections), hop, bank)


def _frame_powers(signal: Tensor, window: Tensor, sections: Tensor, hop: int, bank: Bank) -> Tensor:
    """By FFT. Only the kernel, which gets the same arguments, needs the `sections`."""
    size = len(window)
    bin_weights = constant(_bin_weights, signal, signal.dtype, bank, size)
    tail_map = constant(_tail_map, signal, signal.dtype, bank, size)

    def powers_of(frames: Tensor) -> Tensor:
        windowed = frames * window
        spectrum = torch.view_as_real(torch.fft.rfft(windowed, fft_size(2 * size)))
        whole = _product(spectrum.square().flatten(-2), bin_weights)
        tail = _product(windowed, tail_map).square().unflatten(-1, (bank.bands, _STATES)).sum(-1)
        return (whole - tail) / size

    frames = signal.unfold(-1, size, hop)
    frames_at_once = _CPU_FRAMES if signal.is_cpu else _DEVICE_FRAMES
    rows_at_once = max(_CPU_FRAMES // frames.shape[1], 1) if signal.is_cpu else len(signal)
    powers = []
    for rows in frames.split(rows_at_once):
        powers.append(torch.cat([powers_of(block) for block in rows.split(frames_at_once, dim=1)], dim=1))
    return torch.cat(powers).mT


def _product(rows: Tensor, table: Tensor) -> Tensor:
    if table.dtype == torch.float64:  # Autocast leaves that alone.
        return rows @ table
    with torch.autocast(table.device.type, enabled=False):
        return rows @ table


def _hann(device: torch.device, size: int) -> Tensor:
    return torch.hann_window(size, periodic=False, dtype=torch.float64, device=device)


def _time_decay_and_phase(bank: Bank) -> tuple[Tensor, Tensor, Tensor]:
    """n as `(response_length,)`, and pⁿ and nt as `(bands, response_length)`. All tables are computed on the host."""
    time = torch.arange(bank.response_length(), dtype=torch.float64, device="cpu")
    decay = torch.outer(time.new_tensor(bank.decays()), -time).clamp(min=-_TIME_CONSTANTS * 2).exp()
    phase = torch.outer(time.new_tensor(bank.centres()), time) * (2 * math.pi / bank.sample_rate)
    return time, decay, phase


def _unscaled_responses(bank: Bank) -> tuple[Tensor, Tensor]:
    """The responses of the sections alone, and the gains that bring them to 1 at their centres."""
    time, decay, phase = _time_decay_and_phase(bank)
    responses = (time + 1) * (time + 2) * (time + 3) / 6 * decay * phase.cos()
    return responses, 1 / torch.hypot((responses * phase.cos()).sum(-1), (responses * phase.sin()).sum(-1))


def _responses(device: torch.device, bank: Bank) -> Tensor:
    responses, gains = _unscaled_responses(bank)
    responses = responses * gains.unsqueeze(-1)
    return moved(responses.masked_fill(responses.abs() < 1e-20, 0), device)  # Denormal numbers would be slow.


def _sections(device: torch.device, bank: Bank) -> Tensor:
    """`(7, bands)`: p1 and p2, each section's z, and the gain, for y[n] = x[n] + z x[n-1] + p1 y[n-1] + p2 y[n-2]."""
    _, gains = _unscaled_responses(bank)
    radius = (-gains.new_tensor(bank.decays())).exp()
    angle = gains.new_tensor(bank.centres()) * (2 * math.pi / bank.sample_rate)
    slopes = (math.sqrt(2) + 1, -math.sqrt(2) - 1, math.sqrt(2) - 1, 1 - math.sqrt(2))
    zeros = [-radius * (angle.cos() + slope * angle.sin()) for slope in slopes]
    return moved(torch.stack([2 * radius * angle.cos(), -radius.square(), *zeros, gains]), device)


def _bin_weights(device: torch.device, bank: Bank, size: int) -> Tensor:
    """`(2 x bins, bands)`: from the squared real and imaginary parts of a frame's spectrum to its filtered energy.

    That energy is the inner product of the frame's autocorrelation with the response's, within a frame either way.
    """
    responses = _responses(torch.device("cpu"), bank)
    circle = fft_size(2 * responses.shape[-1] + size)
    autocorrelation = torch.fft.irfft(torch.fft.rfft(responses, circle).abs().square(), circle)[:, :size]
    points = fft_size(2 * size)
    one_sided = torch.fft.rfft(autocorrelation, points).real
    weights = (2 * one_sided - autocorrelation[:, :1]) / points
    weights[:, 1:-1] *= 2  # These bins also stand for their mirror images.
    return moved(weights.T.repeat_interleave(2, dim=0), device)


def _tail_map(device: torch.device, bank: Bank, size: int) -> Tensor:
    """`(size, bands x 8)`: from a frame to the coordinates of each band's tail in an orthonormal basis."""
    time, decay, phase = _time_decay_and_phase(bank)
    shapes = [time**power * decay * wave for power in range(4) for wave in (phase.cos(), phase.sin())]
    basis = torch.linalg.qr(torch.stack(shapes, dim=-1)).Q.mT

    # The frame's last sample adds the response from its second sample on, the one before it from the third, and so on.
    responses = _responses(torch.device("cpu"), bank).unsqueeze(1)
    circle = fft_size(2 * len(time) + size)
    overlaps = torch.fft.irfft(torch.fft.rfft(responses, circle) * torch.fft.rfft(basis, circle).conj(), circle)
    return moved(overlaps[..., 1 : size + 1].flip(-1).flatten(0, 1).T.contiguous(), device)
