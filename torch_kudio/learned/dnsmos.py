"""DNSMOS P.835 and P.808 (Reddy, Gopal and Cutler 2021, 2022), as Microsoft's script computes them.

A clip is repeated until it fills a window of 9.01 s, and windows start each second. Nearly all the work is in P.835's
first four convolutions, which reach 4 frames either way. So they run once on each second, as a strip that the windows
share, and again only on each window's first and last frames, where it ends in zeros.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d, pad
from torch.utils.checkpoint import checkpoint

from ..convention import Batch, Lengths, Signal, as_batch, as_sample_rate, lengths_or_full, masked, moved
from ..errors import ItemWarning, warn
from ..formulas import FormulaResult, metric_with_outputs, shared
from ..kernels.interface import Spectra
from ..kernels.internals import convolution_without_tf32, is_concrete
from ..primitives import conversion
from ..primitives.convolution import rectified
from ..primitives.mel import in_bands
from ..primitives.numerics import constant, widest
from ..scores import Scores, judge
from .weights import Networks, load

RATE = 16_000
WINDOW = 144_160  # The samples in a window of 9.01 s.
HOP = 160  # The samples from one frame to the next, in both networks.
_WINDOW_SECONDS = 9.01

_WINDOW_FRAMES = 900
_STRIP_FRAMES = RATE // HOP
_STRIPS_PER_WINDOW = _WINDOW_FRAMES // _STRIP_FRAMES
_REACH = 4  # P.835's first four convolutions look so many frames either way.
_P808_FFT = 321
_P808_SPECTRA = Spectra("magnitudes", _P808_FFT, HOP, _P808_FFT, floor=0.0, bands=120, sample_rate=RATE)

# These polynomials map P.835's raw outputs to ratings, in the order of those outputs. The highest power comes first.
_REGULAR_POLYNOMIALS = {
    "sig": (0, -0.08397278, 1.22083953, 0.0052439),
    "bak": (0, -0.13166888, 1.60915514, -0.39604546),
    "ovrl": (0, -0.06766283, 1.11546468, 0.04602535),
}
_PERSONALIZED_POLYNOMIALS = {
    "sig": (-0.01019296, 0.02751166, 1.19576786, -0.24348726),
    "bak": (-0.04976499, 0.44276479, -0.1644611, 0.96883132),
    "ovrl": (-0.00533021, 0.005101, 1.18058466, -0.11236046),
}


class DNSMOS(NamedTuple):
    """What `dnsmos` returns: four predicted opinion scores on a scale from 1 to 5, each as `(...)`. Higher is better.

    Attributes:
        sig: The quality of the speech, by the P.835 model.
        bak: The quality of the background, by the P.835 model.
        ovrl: The overall quality, by the P.835 model.
        p808: The overall quality, by the older P.808 model.

    Example:
        >>> import torch
        >>> import torch_kudio as tk
        >>> scores = tk.DNSMOS(*torch.tensor([3.5, 4.0, 3.25, 3.75]))  # As `tk.dnsmos(clip, 16000)` returns them.
        >>> {name: value.item() for name, value in scores._asdict().items()}
        {'sig': 3.5, 'bak': 4.0, 'ovrl': 3.25, 'p808': 3.75}
    """

    sig: Tensor
    bak: Tensor
    ovrl: Tensor
    p808: Tensor


class _Place(NamedTuple):
    """Where a window or a strip starts: at sample `start` of the clip in `row`, which repeats after `length`."""

    row: int
    start: int
    length: int

    def later(self, seconds: int) -> _Place:
        """The place so many seconds on."""
        return _Place(self.row, (self.start + seconds * RATE) % self.length, self.length)

    def strips(self) -> list[_Place]:
        """The strips of the window that starts here."""
        return [self.later(second) for second in range(_STRIPS_PER_WINDOW)]


@metric_with_outputs(DNSMOS)
def dnsmos(
    estimate: Signal,
    sample_rate: int,
    *,
    lengths: Lengths = None,
    personalized: bool = False,
    all_windows: bool = False,
    weights: str | os.PathLike[str] | None = None,
) -> FormulaResult:
    """DNSMOS P.835 and P.808 (Reddy, Gopal and Cutler 2021, 2022): speech quality without a reference.

    A score is the mean over windows of 9.01 s that start a second apart, and a shorter clip is repeated to fill one. It
    has a gradient, and needs the extra `dnsmos`.

    Args:
        estimate: The speech to score, as `(..., time)`. Its level matters, and a peak over 1 gets a warning.
        sample_rate: In Hz. Other rates than 16 kHz are converted.
        lengths: For a padded batch, each item's length in samples, such as `(batch,)` integers.
        personalized: Use the P.835 model that counts a second talker as noise.
        all_windows: Keep the windows that Microsoft's script, and so every published table, loses to rounding.
        weights: A folder with the ONNX files. By default they are those of the `speechmos` package.

    Returns:
        A `DNSMOS` whose `sig`, `bak`, `ovrl` and `p808` are each `(...)`. Silence is scored, and an item without
        samples gets NaN.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, _ = tk.samples.noisy_pair(clips=1, seconds=2.5)
        >>> print(f"{tk.dnsmos(noisy, 16000).ovrl.item():.1f}")
        2.0
    """
    folder = None if weights is None else os.fspath(weights)
    return _all_ratings(estimate, sample_rate, lengths, personalized, all_windows, folder)


@shared
def _all_ratings(
    estimate: Signal, sample_rate: int, lengths: Lengths, personalized: bool, all_windows: bool, folder: str | None
) -> FormulaResult:
    """The networks run once, however many of their columns are named one by one."""
    batch = as_batch(estimate, estimate, lengths)
    networks = load(folder, personalized)
    _warn_of_loud_clips(batch)
    label = f"{networks.label} (all windows)" if all_windows else networks.label
    fields = ratings(batch, sample_rate, networks, all_windows, DNSMOS._fields)
    return FormulaResult(fields, label, model=f"weights {', '.join(networks.hashes)}")


def _warn_of_loud_clips(batch: Batch) -> None:
    if batch.estimate.numel() == 0:
        return
    low, high = masked(batch.estimate.detach(), batch.lengths).aminmax(dim=-1)
    loud = ((low < -1) | (high > 1)).nonzero().flatten().tolist()
    if loud:
        warn(ItemWarning("The peak of {} is over 1, beyond DNSMOS's range. It is scored as it is.", loud, batch.shape))


def ratings(
    batch: Batch, sample_rate: int, networks: Networks, all_windows: bool, wanted: Sequence[str]
) -> dict[str, Scores]:
    """The `wanted` fields of `DNSMOS` for a batch's estimates. A network runs only if one of its fields is wanted."""
    sample_rate = as_sample_rate(sample_rate)
    conversion.require_converter(sample_rate, RATE)
    change = conversion.small_ratio(sample_rate, RATE)
    signal = masked(batch.estimate, batch.lengths).to(batch.dtype)
    witness = signal.sum(-1)
    if batch.lengths is None:
        lengths = [signal.shape[-1]] * len(signal)
    else:
        lengths = lengths_or_full(signal, batch.lengths).tolist()
    signal = conversion.convert(signal, change)

    windows: list[_Place] = []
    window_counts = []
    for row, length in enumerate(lengths):
        windows_of_clip = _windows(row, math.ceil(length * change), all_windows)
        windows += windows_of_clip
        window_counts.append(len(windows_of_clip))
    window_ratings = _rate_windows(signal, windows, networks, wanted)

    counts = moved(torch.tensor(window_counts, dtype=torch.int64, device="cpu"), signal.device)
    scores = {}
    for name in wanted:
        if window_counts:
            sums = [of_clip.sum() for of_clip in window_ratings[name].split(window_counts)]
            means = torch.stack(sums) / counts.clamp(min=1)
        else:  # The batch is empty, and so is the witness.
            means = witness
        scores[name] = judge(means, counts == 0, witness).shaped(batch.shape, batch.dtype)
    return scores


def _windows(row: int, length: int, all_windows: bool) -> list[_Place]:
    """The windows of a clip of so many samples at 16 kHz. A short clip is doubled until it fills one."""
    doubled = length
    while 0 < doubled < WINDOW:
        doubled *= 2
    count = int(doubled // RATE - _WINDOW_SECONDS) + 1
    windows = []
    for second in range(count):
        # Microsoft's script finds a window's end in floating point, and drops those that come out a sample short.
        samples_in_script = int((second + _WINDOW_SECONDS) * RATE) - second * RATE
        if all_windows or samples_in_script >= WINDOW:
            windows.append(_Place(row, start=0, length=length).later(second))
    return windows


def _rate_windows(
    signal: Tensor, windows: list[_Place], networks: Networks, wanted: Sequence[str]
) -> dict[str, Tensor]:
    """The ratings by their names, each as `(windows,)`."""
    polynomials = _PERSONALIZED_POLYNOMIALS if networks.personalized else _REGULAR_POLYNOMIALS
    by_name = {}
    with torch.autocast(signal.device.type, enabled=False):
        if any(name in polynomials for name in wanted):
            outputs = _p835(signal, windows, networks.p835_weights(signal)).unbind(-1)
            for name, raw in zip(polynomials, outputs, strict=True):
                a, b, c, d = polynomials[name]
                by_name[name] = ((a * raw + b) * raw + c) * raw + d
        if "p808" in wanted:
            by_name["p808"] = _p808(signal, windows, networks.p808_weights(signal))[:, 0]
    return by_name


def _p835(signal: Tensor, windows: list[_Place], weights: list[Tensor]) -> Tensor:
    """P.835's raw SIG, BAK and OVRL, as `(windows, 3)`."""
    transform = torch.cat(weights[:2]).squeeze(-1)  # The network has its own Fourier transform.
    front_weights, back_weights, head_weights = weights[2:10], weights[10:16], weights[16:]
    # A window's first and last `_REACH` frames see the zeros beyond its ends. The rows between them come from strips.
    edge_rows = _REACH // 2
    inner_rows = _WINDOW_FRAMES // 2 - 2 * edge_rows

    def front(signal: Tensor, places: list[_Place], first_frame: int, frames: int, padding: int) -> Tensor:
        """Some frames after each place, through the first four convolutions and a pooling of two frames into a row."""
        samples = _samples(signal, places, (frames + 1) * HOP, offset=first_frame * HOP)
        image = _image(_power(samples, transform).clamp(min=1e-12).log10())
        return _convolutions(image, front_weights, pool_after=[3], padding=padding)

    def back(signal: Tensor, group: list[_Place], *strips: Tensor) -> Tensor:
        """The outputs for some windows, given the strips of one window after another."""
        joined_strips = []
        for first in range(0, len(strips), _STRIPS_PER_WINDOW):
            joined_strips.append(torch.cat(strips[first : first + _STRIPS_PER_WINDOW], dim=2))
        starts = front(signal, group, 0, frames=2 * _REACH, padding=1)[:, :, :edge_rows]
        middles = torch.cat(joined_strips)[:, :, :inner_rows]
        ends = front(signal, group, _WINDOW_FRAMES - 2 * _REACH, frames=2 * _REACH, padding=1)[:, :, edge_rows:]
        features = _convolutions(torch.cat([starts, middles, ends], dim=2), back_weights, pool_after=[0, 1])
        return _head(features, head_weights)

    windows_at_once, strips_at_once = _at_once(signal)
    strips: dict[_Place, Tensor] = {}
    outputs = [signal.new_empty(0, 3)]
    for group in _groups(windows, windows_at_once):
        needed = [place for window in group for place in window.strips()]
        strips = {place: strips[place] for place in needed if place in strips}  # The others' memory is freed.
        missing = [place for place in dict.fromkeys(needed) if place not in strips]
        for places in _groups(missing, strips_at_once):
            new_strips = _forgetfully(front, signal, places, 0, _STRIP_FRAMES + 2 * _REACH, 0)
            strips.update(zip(places, new_strips.split(1), strict=True))
        outputs.append(_forgetfully(back, signal, group, *[strips[place] for place in needed]))
    return torch.cat(outputs)


def _p808(signal: Tensor, windows: list[_Place], weights: list[Tensor]) -> Tensor:
    """P.808's ratings, as `(windows, 1)`."""
    convolution_weights, head_weights = weights[:10], weights[10:]
    transform = constant(_fourier, signal, signal.dtype)

    def network(signal: Tensor, group: list[_Place]) -> Tensor:
        samples = pad(_samples(signal, group, WINDOW - HOP), (HOP, HOP))
        levels = in_bands(_power(samples, transform), _P808_SPECTRA).clamp(min=1e-10).log10()
        # The network takes the 80 dB below the window's peak, scaled to run from -1 to 1.
        levels = (levels - levels.amax((1, 2), keepdim=True)).clamp(min=-8) / 4 + 1
        features = _convolutions(_image(levels), convolution_weights, pool_after=[0, 1, 3])
        return _head(features, head_weights)

    windows_at_once, _ = _at_once(signal)
    outputs = [signal.new_empty(0, 1)]
    for group in _groups(windows, windows_at_once):
        outputs.append(_forgetfully(network, signal, group))
    return torch.cat(outputs)


def _needs_gradient(signal: Tensor) -> bool:
    return signal.requires_grad and torch.is_grad_enabled()


def _at_once(signal: Tensor) -> tuple[int, int]:
    """How many windows, and how many strips, go through a network at once."""
    if signal.is_cpu:
        return 1, 1
    return (8, 24) if _needs_gradient(signal) else (32, 96)


def _forgetfully(layers: Callable[..., Tensor], signal: Tensor, *others: Any) -> Tensor:
    """Run some layers. They run again in the backward pass, so that autograd holds only one group's activations."""
    if _needs_gradient(signal) and is_concrete(signal):
        return checkpoint(layers, signal, *others, use_reentrant=False, preserve_rng_state=False)
    return layers(signal, *others)


def _groups(places: list[_Place], size: int) -> list[list[_Place]]:
    return [places[first : first + size] for first in range(0, len(places), size)]


def _samples(signal: Tensor, places: Sequence[_Place], size: int, offset: int = 0) -> Tensor:
    """`size` samples from `offset` after each place."""
    row, start, length = moved(torch.tensor(places, device="cpu"), signal.device).unsqueeze(-1).unbind(1)
    positions = (start + offset + torch.arange(size, device=signal.device)) % length
    return signal[row, positions]


def _power(samples: Tensor, transform: Tensor) -> Tensor:
    """The power spectra of `(items, time)` samples, as `(items, frames, bins)`.

    The rows of `transform` give the real parts of all bins, and then their imaginary parts. It is applied as a
    convolution, since a matrix product's precision is a setting of the whole process.
    """
    parts = convolution_without_tf32(samples[:, None, None], transform[:, None, None], None, (1, HOP), padding=(0, 0))
    return parts.squeeze(2).square().unflatten(1, (2, -1)).sum(1).mT


def _fourier(device: torch.device) -> Tensor:
    """P.808's windowed transform as a matrix, which at its size is faster than an FFT."""
    spectra = torch.fft.rfft(torch.hann_window(_P808_FFT, dtype=torch.float64, device=device).diag())
    return torch.cat([spectra.real, spectra.imag], -1).T.contiguous()


def _image(frames: Tensor) -> Tensor:
    """`(items, frames, bins)` as one channel, with the strides that make every layer keep its channels last."""
    return frames.contiguous().unsqueeze(-1).permute(0, 3, 1, 2)


def _convolutions(image: Tensor, weights: Sequence[Tensor], pool_after: Sequence[int], padding: int = 1) -> Tensor:
    """A rectified convolution for each weight and bias, and a 2 x 2 pooling after the layers in `pool_after`."""
    for layer, (weight, bias) in enumerate(zip(weights[::2], weights[1::2], strict=True)):
        image = rectified(image, weight, bias, padding)
        if layer in pool_after:
            image = max_pool2d(image, 2)
    return image


def _head(image: Tensor, weights: Sequence[Tensor]) -> Tensor:
    """The end of both networks: each channel's maximum, through dense layers with a ReLU between them."""
    features = image.amax((2, 3)).to(widest(image))
    for layer, (weight, bias) in enumerate(zip(weights[::2], weights[1::2], strict=True)):
        if layer > 0:
            features = features.relu()
        features = features @ weight.to(features.dtype) + bias
    return features.to(image.dtype)
