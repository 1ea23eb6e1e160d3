"""SRMR's modulation filter bank: eight second-order band-passes with a Q of 2, from 4 to 128 Hz."""

import math

import torch
from torch import Tensor

from .. import kernels
from ..convention import moved
from .analytic import analytic_bands, hilbert_transform
from .gammatone import Bank, sections_of
from .numerics import constant, fft_size, widest

CENTRES = tuple(4 * 32 ** (index / 7) for index in range(8))  # In Hz.
_Q = 2
_RINGING_SECONDS = 3  # The lowest filter's response falls to 1e-8 in this time.


def lower_edges(sample_rate: int) -> list[float]:
    """Where each filter's pass band starts, in Hz."""
    return [centre - math.tan(math.pi * centre / sample_rate) / _Q * sample_rate / (2 * math.pi) for centre in CENTRES]


def energies(signal: Tensor, lengths: Tensor, weights: Tensor, bank: Bank) -> Tensor:
    """The energy of each gammatone band's envelope in each modulation filter, as `(items, bands, 8)`.

    The filters start from rest, and each sample of their output counts by its weight. The signal and the `weights` are
    `(items, time)`, with zeros for padding. There is no gradient.
    """
    transform, kernel = hilbert_transform(signal, lengths, bank)
    filters = constant(_filters, signal, widest(signal), bank.sample_rate)
    tensors = (signal, transform, kernel, weights, sections_of(signal, bank), filters)
    return kernels.run("modulation.energies", _energies, tensors, lengths, bank)


def _energies(
    signal: Tensor,
    transform: Tensor,
    kernel: Tensor,
    weights: Tensor,
    sections: Tensor,
    filters: Tensor,
    lengths: Tensor,
    bank: Bank,
) -> Tensor:
    """By FFT. Only the kernel, which gets the same arguments, needs the coefficients `sections` and `filters`."""
    time = signal.shape[-1]
    size = fft_size(time + _RINGING_SECONDS * bank.sample_rate)
    responses = _frequency_responses(signal, size, bank.sample_rate)
    sums = []
    for real, imaginary in analytic_bands(signal, transform, kernel, lengths, bank):
        spectrum = torch.fft.rfft(torch.hypot(real, imaginary), size)
        for response in responses:
            output = torch.fft.irfft(spectrum * response, size)[:, :time]
            sums.append(output.square_().mul_(weights).sum(-1))
    return torch.stack(sums, -1).unflatten(-1, (bank.bands, -1)).to(widest(signal))


def _frequency_responses(like: Tensor, size: int, sample_rate: int) -> list[Tensor]:
    """Each filter is the bilinear transform of an analogue one. In that form, even float32 gives its response."""
    angles = torch.linspace(0, math.pi / 2, size // 2 + 1, dtype=widest(like), device=like.device)
    frequencies = angles.tan().abs().to(like.dtype)
    responses = []
    for centre in CENTRES:
        warped_centre = math.tan(math.pi * centre / sample_rate)
        damping = frequencies * (warped_centre / _Q)
        responses.append(1j * damping / torch.complex(warped_centre**2 - frequencies.square(), damping))
    return responses


def _filters(device: torch.device, sample_rate: int) -> Tensor:
    """g, p1 and p2 of each filter, as `(3, 8)`, for the recursion y[n] = g (x[n] - x[n-2]) + p1 y[n-1] + p2 y[n-2]."""
    warped = (torch.tensor(CENTRES, dtype=torch.float64, device="cpu") * (math.pi / sample_rate)).tan()
    width = warped / _Q
    sections = torch.stack([width, 2 - 2 * warped**2, width - 1 - warped**2])
    return moved(sections / (1 + width + warped**2), device)
