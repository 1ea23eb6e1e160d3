"""DNSMOS P.835 and P.808 (Reddy, Gopal and Cutler 2021, 2022), as Microsoft's script computes them.

A clip is repeated until it fills a window of 9.01 s, and windows start each second. Nearly all the work is in P.835's
first four convolutions, which reach 4 frames either way. So they run once on each second, as a strip that the windows
share, and again only on each window's first and last frames, where it ends in zeros.
"""

import contextlib
import math
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d, pad

from ..convention import Batch, Lengths, Signal, as_batch, as_sample_rate, lengths_or_full, masked, moved
from ..errors import ItemWarning, warn
from ..formulas import Result, metric_with_outputs
from ..primitives import conversion
from ..primitives.convolution import rectified
from ..primitives.numerics import constant, widest
from ..primitives.spectra import mel_filters
from ..scores import Scores, judge
from .weights import Networks, load

RATE, WINDOW, HOP = 16_000, 144_160, 160
_AT_ONCE = {True: (1, 1), False: (32, 96)}  # Windows and strips, on a CPU and elsewhere.
# From the raw SIG, BAK and OVRL to ratings, highest power first: the regular model's, and the personalised one's.
_POLYNOMIALS = (
    ((0, -0.08397278, 1.22083953, 0.0052439), (0, -0.13166888, 1.60915514, -0.39604546),
     (0, -0.06766283, 1.11546468, 0.04602535)),
    ((-0.01019296, 0.02751166, 1.19576786, -0.24348726), (-0.04976499, 0.44276479, -0.1644611, 0.96883132),
     (-0.00533021, 0.005101, 1.18058466, -0.11236046)),
)  # fmt: skip


class DNSMOS(NamedTuple):
    """Predicted opinion scores from 1 to 5: of the speech, the background and the whole (P.835), and by P.808."""

    sig: Tensor
    bak: Tensor
    ovrl: Tensor
    p808: Tensor


class _Place(NamedTuple):
    """A sample of a clip that repeats for ever."""

    row: int
    start: int
    length: int

    def later(self, seconds: int) -> "_Place":
        return _Place(self.row, (self.start + seconds * RATE) % self.length, self.length)


@metric_with_outputs(DNSMOS)
def dnsmos(
    estimate: Signal,
    sample_rate: int,
    *,
    lengths: Lengths = None,
    personalized: bool = False,
    all_windows: bool = False,
    weights: str | os.PathLike[str] | None = None,
) -> Result:
    """Speech quality without a reference, `(..., time) -> (...)` for each field. The level of the signal matters.

    Args:
        sample_rate: In Hz. Other rates than 16 kHz are converted.
        personalized: Use the model that counts another talker as noise.
        all_windows: Keep the windows that Microsoft's script, and so every published table, loses to rounding.
        weights: A folder with the ONNX files. By default they are those of the `speechmos` package.
    """
    batch = as_batch(estimate, estimate, lengths)
    networks = load(weights, personalized)
    _warn_of_loud_clips(batch)
    label = f"{networks.label} (all windows)" if all_windows else networks.label
    fields = ratings(batch, sample_rate, networks, all_windows, DNSMOS._fields)
    return Result(fields, label, model=f"weights {', '.join(networks.hashes)}")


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
    """Some fields of `DNSMOS`."""
    x, change = (
        masked(batch.estimate, batch.lengths).to(batch.dtype),
        conversion.small_ratio(as_sample_rate(sample_rate), RATE),
    )
    conversion.require_converter(as_sample_rate(sample_rate), RATE)
    given = [x.shape[-1]] * len(x) if batch.lengths is None else lengths_or_full(x, batch.lengths).tolist()
    witness, lengths = x.sum(-1), [math.ceil(length * change) for length in given]
    x = conversion.convert(x, change) if x.numel() else x
    windows = [_windows(row, length, all_windows) for row, length in enumerate(lengths)]
    places, fields = [place for own in windows for place in own], {}
    with torch.autocast(x.device.type, enabled=False), _without_tf32(x):
        if set(wanted) - {"p808"}:
            raw = _p835(x, places, networks.on(0, x)).unbind(-1)
            for name, y, (a, b, c, d) in zip(DNSMOS._fields, raw, _POLYNOMIALS[networks.personalized], strict=False):
                fields[name] = ((a * y + b) * y + c) * y + d
        if "p808" in wanted:
            fields["p808"] = _p808(x, places, networks.on(1, x))[:, 0]
    counts = moved(torch.tensor([len(own) for own in windows], dtype=torch.int64, device="cpu"), x.device)

    def means(values: Tensor) -> Scores:
        sums = [part.sum() for part in values.split([len(own) for own in windows])] if windows else []
        value = torch.stack(sums) / counts.clamp(min=1) if sums else witness
        return judge(value, counts == 0, witness).shaped(batch.shape, batch.dtype)

    return {name: means(fields[name]) for name in wanted}


def _windows(row: int, length: int, all_windows: bool) -> list[_Place]:
    doubled = length
    while 0 < doubled < WINDOW:
        doubled *= 2
    seconds = range(int(doubled // RATE - 9.01) + 1)
    # Microsoft's script finds a window's end in floating point, and drops those that come out a sample short.
    return [
        _Place(row, 0, length).later(s) for s in seconds if all_windows or int((s + 9.01) * RATE) - s * RATE >= WINDOW
    ]


def _without_tf32(x: Tensor) -> Any:
    cudnn = torch.backends.cudnn
    if not x.is_cuda:
        return contextlib.nullcontext()
    return cudnn.flags(cudnn.enabled, cudnn.benchmark, deterministic=cudnn.deterministic, allow_tf32=False)


def _samples(x: Tensor, places: Sequence[_Place], size: int, offset: int = 0) -> Tensor:
    """So many samples from each place on, at the widest precision, which a matrix product is sure to keep."""
    row, start, length = moved(torch.tensor(places, device="cpu"), x.device).unsqueeze(-1).unbind(1)
    return x[row, (start + offset + torch.arange(size, device=x.device)) % length].to(widest(x))


def _layers(x: Tensor, weights: Sequence[Tensor], pooled: Sequence[int] = (), padding: int = 1) -> Tensor:
    for index in range(len(weights) // 2):
        x = rectified(x, weights[2 * index], weights[2 * index + 1], padding)
        x = max_pool2d(x, 2) if index in pooled else x
    return x


def _head(x: Tensor, weights: Sequence[Tensor]) -> Tensor:
    y = x.amax((2, 3)).to(widest(x))
    for index in range(0, 6, 2):
        y = (y.relu() if index else y) @ weights[index].to(y.dtype) + weights[index + 1]
    return y.to(x.dtype)


def _image(frames: Tensor, dtype: torch.dtype) -> Tensor:
    """`(items, frames, bins)` as one channel, with the strides that make every layer keep its channels last."""
    return frames.to(dtype).contiguous().unsqueeze(-1).permute(0, 3, 1, 2)


def _p835(x: Tensor, places: list[_Place], weights: list[Tensor]) -> Tensor:
    transform = torch.cat(weights[:2]).squeeze(-1).T.to(widest(x))

    def front(starts: Sequence[_Place], frames: int, first: int, padding: int) -> Tensor:
        samples = _samples(x, starts, (frames + 1) * HOP, first * HOP).unfold(-1, 2 * HOP, HOP)
        power = (samples @ transform).square().unflatten(-1, (2, -1)).sum(-2)
        return _layers(_image(power.clamp(min=1e-12).log10(), x.dtype), weights[2:10], [3], padding)

    (at_once, strips_at_once), results = _AT_ONCE[x.is_cpu], [x.new_empty(0, 3)]
    strips: dict[_Place, Tensor] = {}
    for own in (places[first : first + at_once] for first in range(0, len(places), at_once)):
        needed = dict.fromkeys(place.later(second) for place in own for second in range(9))
        strips, new = (
            {key: strips[key] for key in needed if key in strips},
            [key for key in needed if key not in strips],
        )
        for keys in (new[first : first + strips_at_once] for first in range(0, len(new), strips_at_once)):
            strips.update(zip(keys, front(keys, 108, 0, 0).split(1), strict=True))
        middles = torch.cat([torch.cat([strips[place.later(second)] for second in range(9)], 2) for place in own])
        whole = torch.cat([front(own, 8, 0, 1)[:, :, :2], middles[:, :, :446], front(own, 8, 892, 1)[:, :, 2:]], 2)
        results.append(_head(_layers(whole, weights[10:16], [0, 1]), weights[16:]))
    return torch.cat(results)


def _p808(x: Tensor, places: list[_Place], weights: list[Tensor]) -> Tensor:
    filters, at_once = constant(mel_filters, x, widest(x), 321, 120, RATE), _AT_ONCE[x.is_cpu][0]
    transform, results = constant(_fourier, x, widest(x)), [x.new_empty(0, 1)]
    for first in range(0, len(places), at_once):
        frames = pad(_samples(x, places[first : first + at_once], WINDOW - HOP), (HOP, HOP)).unfold(-1, 321, HOP)
        levels = ((frames @ transform).square().unflatten(-1, (2, -1)).sum(-2) @ filters).clamp(min=1e-10).log10()
        levels = (levels - levels.amax((1, 2), keepdim=True)).clamp(min=-8) / 4 + 1
        results.append(_head(_layers(_image(levels, x.dtype), weights[:10], [0, 1, 3]), weights[10:]))
    return torch.cat(results)


def _fourier(device: torch.device) -> Tensor:
    """A windowed transform of 321 samples, a size at which a matrix is faster than an FFT."""
    spectra = torch.fft.rfft(torch.hann_window(321, dtype=torch.float64, device=device).diag())
    return torch.cat([spectra.real, spectra.imag], -1)
