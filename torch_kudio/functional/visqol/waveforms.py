"""What ViSQOL does to the waveforms before it compares their spectrograms."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...convention import masked, within
from ...kernels.interface import Lags
from ...primitives import conversion
from ...primitives.correlation import correlate_centred
from ...primitives.numerics import divide, fft_size, root, widest

_TIE = 1e-14  # Each sample of delay costs this share of the peak, so that rounding does not choose among equal peaks.


class Waveforms(NamedTuple):
    """`(items, time)` samples with zeros for padding, and each row's length."""

    samples: Tensor
    lengths: Tensor

    def rows(self, chosen: Tensor) -> "Waveforms":
        """Some of the rows, without the padding that none of them needs."""
        lengths = self.lengths[chosen]
        return Waveforms(self.samples[chosen, : max(int(lengths.max()), 1)], lengths)

    def excerpts(self, rows: Tensor, starts: Tensor, lengths: Tensor, size: int) -> "Waveforms":
        """`lengths` samples from `starts` on, padded to `size`. A signal is zero before its start and after its end."""
        before = max(-int(starts.min()), 0)
        after = max(int(starts.max()) + size - self.samples.shape[-1], 0)
        padded = pad(self.samples, (before, after)) if before or after else self.samples  # A long clip is dear to copy.
        samples = padded.unfold(-1, size, 1)[rows, starts + before]
        return Waveforms(samples.masked_fill_(~within(lengths, size), 0), lengths)


def at_rate(signal: Tensor, lengths: Tensor, sample_rate: int, target: int) -> Waveforms:
    """A padded signal at another sample rate, in float64 where the device has it."""
    change = conversion.small_ratio(sample_rate, target)
    signal = masked(signal, lengths)
    if change != 1:
        lengths = conversion.converted_lengths(lengths, change)
        signal = masked(conversion.convert(signal, change), lengths)
    return Waveforms(signal.to(widest(signal)), lengths)


def at_level_of(estimate: Waveforms, reference: Waveforms) -> Waveforms:
    """The estimate with the reference's RMS. A silent one stays silent."""
    gain = root(divide(_mean_square(reference), _mean_square(estimate)))
    return Waveforms(estimate.samples * gain.unsqueeze(-1), estimate.lengths)


def aligned(estimate: Waveforms, reference: Waveforms) -> Waveforms:
    """A late estimate without its first samples, and an early one with zeros in front."""
    delays = find_delays(estimate, reference)
    lengths = (estimate.lengths - delays).clamp(min=0)
    rows = torch.arange(len(delays), device=delays.device)
    return estimate.excerpts(rows, delays, lengths, size=max(int(lengths.max()), 1))


def find_delays(estimate: Waveforms, reference: Waveforms) -> Tensor:
    """How many samples late each estimate is, by the peak of the envelopes' cross-correlation.

    A delay of over half the reference's length, either way, counts as none. Of equal peaks, as a steady tone has, the
    smallest delay wins.
    """
    time = reference.samples.shape[-1]
    lags = Lags(first=1 - time, size=time + estimate.samples.shape[-1] - 1, dtype=torch.float64)
    correlation = _cross_correlation(_envelope(reference), _envelope(estimate), lags)
    distances = torch.arange(lags.first, lags.first + lags.size, dtype=torch.float64, device=correlation.device).abs_()
    correlation.addcmul_(correlation.amax(-1, keepdim=True).abs(), distances, value=-_TIE)
    peaks, places = correlation.max(-1)
    delays = places + lags.first
    return delays.masked_fill((2 * delays.abs() > reference.lengths) | (peaks == 0), 0)


def _cross_correlation(x: Waveforms, y: Waveforms, lags: Lags) -> Tensor:
    if x.samples.is_cpu:
        no_means = x.samples.new_zeros(2, len(x.samples))
        return correlate_centred(x.samples, y.samples, x.lengths, y.lengths, no_means, lags)
    # On a device, `correlate` would split the batch to save memory, and so launch more kernels for a larger one.
    size = fft_size(lags.size)
    circle = torch.fft.irfft(torch.fft.rfft(x.samples, size).conj() * torch.fft.rfft(y.samples, size), size)
    return circle.roll(-lags.first, -1)[:, : lags.size]


def _envelope(signal: Waveforms) -> Waveforms:
    """Google calls this Hilbert's envelope, but its program computes this. A true one would change the scores."""
    mean = (signal.samples.sum(-1) / signal.lengths.clamp(min=1)).unsqueeze(-1)
    envelope = (signal.samples - mean).abs_().mul_(2).add_(mean)
    return Waveforms(envelope.masked_fill_(~within(signal.lengths, envelope.shape[-1]), 0), signal.lengths)


def _mean_square(signal: Waveforms) -> Tensor:
    return signal.samples.square().sum(-1) / signal.lengths.clamp(min=1)
