"""The formulas that compare complex bins, on a network's own spectrogram or on waveforms. They have no kernels."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ..convention import masked, within
from ..kernels.interface import Distance, Spectra, frame_counts, needed_sums
from ..primitives.numerics import widest
from ..primitives.spectra import sums_of_spectra, weighted_means
from ..primitives.stft import istft, own_frames, stft
from ..scores import Scores, judge
from ..spectrograms import SpectralPair

# A bin of less power has the phase 0 and no gradient. Its own phase would hang on the signs of zeros, and its gradient,
# which grows as 1 / |E|, would overflow.
_LEAST_POWER = 1e-20


class _Items(NamedTuple):
    """What is known of each item of a pair."""

    lengths: Tensor  # In samples.
    counts: Tensor  # Of its frames.
    too_short: Tensor


def compressed_error(pair: SpectralPair, distance: Distance) -> Scores:
    """`compressed_mse` where a signal is a spectrogram."""
    (spec,) = distance.spectra
    items = _items_of(pair, spec)
    x, e_energy = _spectra(pair.estimate, items, spec)
    y, r_energy = _spectra(pair.reference, items, spec)
    value = _compressed(x, y, items, distance)
    return judge(value, items.too_short, e_energy + r_energy).shaped(pair.shape, pair.estimate.dtype)


def inconsistency(pair: SpectralPair, distance: Distance) -> Scores:
    """The compressed error between the estimate's spectrogram and the STFT of its own inverse."""
    (spec,) = distance.spectra
    items = _items_of(pair, spec)
    x, e_energy = _spectra(pair.estimate, items, spec)
    if _is_waveform(pair.estimate) or x.numel() == 0:
        again = x
    else:
        lengths = items.lengths
        # If the length is unknown, it is that which `torch.istft` gives.
        if pair.lengths is None and not _is_waveform(pair.reference):
            lengths = lengths - (spec.hop - 1)
        again = stft(istft(x, items.counts, pair.time, spec), lengths, spec)
    value = _compressed(x, again, items, distance)
    return judge(value, items.too_short, e_energy).shaped(pair.shape, pair.estimate.dtype)


def phase_error(pair: SpectralPair, spec: Spectra, weights: list[float]) -> Scores:
    """The weighted means of the wrapped phase error, and of its differences over frequency and over time."""
    items = _items_of(pair, spec)
    x, e_energy = _spectra(pair.estimate, items, spec)
    y, r_energy = _spectra(pair.reference, items, spec)
    error = _phase(x) - _phase(y)

    phase_weight, group_delay_weight, frequency_weight = weights
    value = torch.zeros_like(e_energy)
    if phase_weight:
        value = value + phase_weight * _mean_angle(error, items.counts)
    if group_delay_weight:
        value = value + group_delay_weight * _mean_angle(error[:, :, 1:] - error[:, :, :-1], items.counts)
    if frequency_weight:
        value = value + frequency_weight * _mean_angle(error[:, 1:] - error[:, :-1], items.counts - 1)
    has_no_phase = r_energy == 0
    return judge(value, items.too_short | has_no_phase, e_energy + r_energy).shaped(pair.shape, pair.estimate.dtype)


def _items_of(pair: SpectralPair, spec: Spectra) -> _Items:
    if pair.lengths is None:
        lengths = torch.full(pair.estimate.shape[:1], pair.time, dtype=torch.int64, device=pair.estimate.device)
    else:
        lengths = pair.lengths.clamp(0, pair.time)
    return _Items(lengths, own_frames(lengths, spec), too_short=lengths <= spec.n_fft // 2)


def _is_waveform(rows: Tensor) -> bool:
    return rows.ndim == 2


def _spectra(signal: Tensor, items: _Items, spec: Spectra) -> tuple[Tensor, Tensor]:
    """A signal as `(items, frames, bins, 2)`, and each item's energy, which tells silent and failed items."""
    if _is_waveform(signal):
        numbers = masked(signal, items.lengths)
        if signal.numel():
            spectra = stft(signal, items.lengths, spec)
        else:  # An FFT refuses an empty tensor.
            spectra = signal.new_zeros(len(signal), frame_counts(signal.shape[1], spec), spec.n_fft // 2 + 1, 2)
    else:
        spectra = torch.where(within(items.counts, signal.shape[1])[:, :, None, None], signal, 0)
        numbers = spectra.flatten(1)
    return spectra, numbers.square().sum(-1).to(widest(numbers))


def _compressed(x: Tensor, y: Tensor, items: _Items, distance: Distance) -> Tensor:
    sums = sums_of_spectra(x, y, items.counts, distance.spectra[0], needed_sums(distance))
    return weighted_means([sums], [items.counts], None, distance)


def _phase(spectra: Tensor) -> Tensor:
    re, im = spectra.unbind(-1)
    is_empty = re.detach().square() + im.detach().square() < _LEAST_POWER
    return torch.atan2(im.masked_fill(is_empty, 0), re.masked_fill(is_empty, 1))


def _mean_angle(angles: Tensor, counts: Tensor) -> Tensor:
    """The mean distance of `(items, frames, bins)` angles from a whole turn, over the first `counts` frames."""
    wrapped = angles - 2 * math.pi * (angles.detach() / (2 * math.pi)).round()
    total = masked(wrapped.abs().sum(-1), counts).sum(-1, dtype=widest(angles))
    return total / (counts * angles.shape[-1]).clamp(min=1)
