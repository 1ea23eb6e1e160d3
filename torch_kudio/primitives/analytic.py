"""The analytic signals of a clip's gammatone bands, as an FFT of the clip's own length would give them.

Such an FFT is slow for most lengths, and cannot serve a padded batch. But its Hilbert transform is a convolution with
a kernel that repeats with the clip's length, and any FFT that is long enough can do a convolution.

A band's output is cut off at the clip's end, so it is the whole output less the tail that rings on. The transform of
the whole output is the band's filter applied to the transform of the clip, which all bands share. Only the short tail
is transformed for each band.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.fft import irfft, rfft

from .gammatone import Bank, impulse_responses
from .numerics import fft_size


def hilbert_transform(signal: Tensor, lengths: Tensor, bank: Bank) -> tuple[Tensor, Tensor]:
    """The Hilbert transform of an `(items, time)` signal with zeros for padding, and the kernel that gives it.

    Both start `bank.response_length()` samples before the clip, so that a band's filter has settled by its start.
    """
    time, ringing = signal.shape[-1], bank.response_length()
    kernel = _hilbert_kernel(torch.arange(-time - ringing, time, device=signal.device), lengths, signal.dtype)
    size = fft_size(kernel.shape[-1])
    transform = irfft(rfft(signal, size) * rfft(kernel, size), size)
    return transform[:, time : 2 * time + ringing], kernel[:, time:]


def analytic_bands(
    signal: Tensor, transform: Tensor, kernel: Tensor, lengths: Tensor, bank: Bank
) -> Iterator[tuple[Tensor, Tensor]]:
    """The real and the imaginary part of one band after another, given what `hilbert_transform` returns.

    Both parts are `(items, time)`, and mean nothing past an item's length.
    """
    time, ringing = signal.shape[-1], bank.response_length()
    size = fft_size(time + ringing)
    of_signal, of_transform, of_kernel = (rfft(part, size) for part in (signal, transform, kernel))
    tail_positions = lengths.unsqueeze(-1) + torch.arange(ringing, device=signal.device)
    for response in rfft(impulse_responses(signal, bank), size):
        real = irfft(of_signal * response, size)
        of_tail = rfft(real.gather(-1, tail_positions), size)
        imaginary = irfft(of_transform * response - of_tail * of_kernel, size)
        yield real[:, :time], imaginary[:, ringing : ringing + time]


def _hilbert_kernel(lags: Tensor, lengths: Tensor, dtype: torch.dtype) -> Tensor:
    """`(items, lags)`: the response of the Hilbert transform to an impulse, for signals that repeat after `lengths`.

    At lag k, for a period n and with a = πk / 2n, it is cot(a) / n if k is odd, less tan(a) / n if k + n is odd.
    """
    periods = lengths.unsqueeze(-1)
    lags = (lags + periods // 2) % periods - periods // 2  # So that the small angles are exact.
    tangents = (lags.to(dtype) * (math.pi / 2) / periods).tan()
    at_odd_lags = torch.where(lags & 1 == 1, 1 / tangents, 0)
    at_odd_sums = torch.where((lags + periods) & 1 == 1, tangents, 0)
    return (at_odd_lags - at_odd_sums) / periods
