"""The options of each spectral distance as a `Distance`, and the scores that one gives for waveforms."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from ..convention import Batch, as_sample_rate, lengths_or_full, positive_int
from ..errors import InputError, warn
from ..kernels.interface import LSD_KINDS, Distance, Spectra, least_samples
from ..kernels.opaque import opaque
from ..primitives.moments import totals
from ..primitives.numerics import widest
from ..primitives.spectra import distances, has_kernel_for
from ..scores import Scores, judge
from .gain import rescaled
from .stft_options import (
    MAX_FFT,
    Sizes,
    Window,
    Windows,
    listed,
    number_within,
    one_stft,
    several_stfts,
    size_of_each,
    term_weights,
    window_length,
    window_of_each,
    with_floor,
)

Resolutions = Sequence[Sequence[int]]

_MAX_BANDS = 4096
_LSD_FRAME_MS, _LSD_HOP_MS = 32, 16


class MelBands(NamedTuple):
    """The options that turn `stft_distance` into `mel_distance`."""

    counts: Sequence[int]
    sample_rate: int
    fmin: float
    fmax: float | None


def multi_resolution(
    resolutions: Resolutions, window: Windows, normalized: bool, convergence: float, log: float, linear: float
) -> Distance:
    """The options of `mrstft`."""
    stfts = several_stfts("magnitudes", resolutions, window, normalized)
    given = {"convergence_weight": convergence, "log_weight": log, "linear_weight": linear}
    convergence, log, linear = (weight / len(stfts) for weight in term_weights(given))
    return Distance(tuple([with_floor(spec, 1e-8) for spec in stfts]), (0.0, 0.0, log, linear), convergence)


def multi_scale(
    windows: Sequence[int],
    hop_length: Sizes,
    win_length: Sizes,
    window: Windows,
    normalized: bool,
    power: float,
    linear: float,
    mel: MelBands | None = None,
) -> Distance:
    """The options of `stft_distance` or, with `mel`, of `mel_distance`."""
    sizes = [positive_int(size, "Each of the windows", MAX_FFT) for size in listed(windows, "windows")]
    hops = size_of_each(hop_length, "hop_length", len(sizes))
    win_lengths = size_of_each(win_length, "win_length", len(sizes))
    tapers = window_of_each(window, len(sizes))
    power, linear = term_weights({"power": power, "linear_weight": linear})

    spectra = []
    for n_fft, hop, length, taper in zip(sizes, hops, win_lengths, tapers, strict=True):
        length = window_length(length, taper, n_fft)
        spec = one_stft("magnitudes", n_fft, max(length // 4, 1) if hop is None else hop, length, taper, normalized)
        spectra.append(with_floor(spec, 0.0, knee=1e-5))
    if mel is not None:
        spectra = _in_mel_bands(spectra, mel)
    return Distance(tuple(spectra), (0.0, 0.0, power / math.log(10), linear))


def compressed(spec: Spectra, power: float, complex_weight: float, floor: float) -> Distance:
    """The options of `compressed_mse`, for an STFT of the kind "compressed"."""
    power, share = term_weights({"power": power, "complex_weight": complex_weight})
    if not (0 < power <= 2 and share <= 1):
        raise InputError(f"power must be above 0 and at most 2, and complex_weight at most 1, not {power} and {share}.")
    floor = number_within(floor, "floor", 1e-24, 1)  # Below that, the gradient of a muted bin overflows float32.
    return Distance((with_floor(spec, floor, knee=power),), (1 - share, share, 0.0, 0.0))


def complex_error(resolutions: Resolutions, window: Windows, normalized: bool) -> Distance:
    """The options of `ComplexL1Loss`."""
    return Distance(tuple(several_stfts("moduli", resolutions, window, normalized)), (1.0, 0.0, 0.0, 0.0))


def lsd_stft(
    rate: int, n_fft: int | None, hop: int | None, win_length: int | None, window: Window, normalized: bool, clamp: bool
) -> Spectra:
    """The STFT of `lsd`, whose default sizes depend on the sample rate."""
    rate = as_sample_rate(rate)
    has_default_frames = n_fft is None and win_length is None and isinstance(window, str)
    n_fft = rate * _LSD_FRAME_MS // 1000 if n_fft is None else positive_int(n_fft, "n_fft")
    win_length = window_length(win_length, window, n_fft)
    if hop is None:
        hop = rate * _LSD_HOP_MS // 1000 if has_default_frames else win_length // 2
    return one_stft("clamped_lsd" if clamp else "lsd", n_fft, hop, win_length, window, normalized)


def log_spectral(spec: Spectra, rescale: bool, log10: bool, floor: float) -> Distance:
    """The options of `lsd`, for its `lsd_stft`."""
    floor = number_within(floor, "floor", 1e-15, 1)
    spec = with_floor(spec, 0.0, knee=floor**0.5) if spec.kind == "clamped_lsd" else with_floor(spec, floor)
    weight = (spec.n_fft // 2 + 1) ** 0.5 / (math.log(10) if log10 else 1)
    return Distance((spec,), (weight, 0.0, 0.0, 0.0), rescale=bool(rescale))


def distance_of(batch: Batch, distance: Distance) -> Scores:
    """The distance of each item, in the caller's shape."""
    return call_formula(_distance, "functional.distances:_distance", batch, distance)


def call_formula(formula: Callable[..., Scores], name: str, batch: Batch, distance: Distance, *options: Any) -> Scores:
    """`formula(batch, *options, *distance)` in the caller's shape. `name` is as for `opaque`.

    The formula is hidden from torch.compile only if a kernel takes one of the FFT sizes.
    """
    if any(has_kernel_for(spec.n_fft, batch.estimate) for spec in distance.spectra):
        scores = opaque(formula, name, batch, *options, *distance)
    else:
        scores = formula(batch, *options, *distance)
    return scores.shaped(batch.shape, batch.dtype)


def rebuilt(spectra: Sequence[Sequence[Any]], weights: Sequence[float], *others: Any) -> Distance:
    """A `Distance` from its fields as `opaque` hands them over, with lists in place of tuples."""
    return Distance(tuple([Spectra(*spec) for spec in spectra]), tuple(weights), *others)  # type: ignore[arg-type]


def _distance(batch: Batch, *fields: Any) -> Scores:
    distance = rebuilt(*fields)
    kind = distance.spectra[0].kind
    e, r = batch.estimate.to(batch.dtype), batch.reference.to(batch.dtype)
    given_lengths = batch.lengths
    if kind in LSD_KINDS and widest(e) != torch.float64:  # LSD needs float64, so it moves to the CPU, as SDR does.
        e, r = e.cpu().double(), r.cpu().double()
        given_lengths = None if given_lengths is None else given_lengths.cpu()
    sums = totals(e, r, given_lengths)
    lengths = lengths_or_full(e, given_lengths)
    audible = sums.rr != 0
    unscorable = lengths < least_samples(distance)
    if kind in LSD_KINDS:  # Its floor lies far below the rounding of a float32 transform.
        unscorable = unscorable | ~audible
        e = rescaled(e, r, given_lengths) if distance.rescale else e.double()
        r = r.double()
    elif kind == "moduli":  # The STFT is linear, so one transform gives the error of all bins.
        e, r = e - r, r.detach()

    value = distances(e, r, lengths, audible, distance)
    # `totals` has no gradient, which saves a pass over the samples. So `judge` cannot make a failed item's gradient NaN
    # through its witness. This factor does: it is 1 for a sound item, and NaN for a failed one.
    nan_if_failed = sums.er - sums.er + 1
    value, skipped = judge(value * nan_if_failed, unscorable, sums.er)
    device = batch.estimate.device
    if value.device != device:
        return Scores(value.to(batch.dtype).to(device), skipped.to(device))
    return Scores(value, skipped)


def _in_mel_bands(spectra: list[Spectra], mel: MelBands) -> list[Spectra]:
    rate = as_sample_rate(mel.sample_rate)
    fmin = number_within(mel.fmin, "fmin", 0, rate / 2)
    fmax = rate / 2 if mel.fmax is None else number_within(mel.fmax, "fmax", 0, rate / 2)
    if fmin >= fmax:
        raise InputError(f"fmin must be below fmax, but they are {fmin:g} and {fmax:g} Hz.")
    in_bands = []
    for spec, count in zip(spectra, listed(mel.counts, "bands", count=len(spectra)), strict=True):
        bands = positive_int(count, "A number of bands", _MAX_BANDS)
        _check_bins_for(bands, spec.n_fft, rate, fmin, fmax)
        stft = (spec.kind, spec.n_fft, spec.hop, spec.window, spec.floor, spec.knee)
        in_bands.append(Spectra(*stft, bands, rate, spec.taper, spec.normalized, fmin, fmax))
    return in_bands


def _check_bins_for(bands: int, n_fft: int, rate: int, fmin: float, fmax: float) -> None:
    """A band without a bin is equal in both signals, and so lowers the distance. A few are usual, as in DAC's loss."""
    if torch.compiler.is_compiling():
        return
    bins = math.ceil(fmax * n_fft / rate) - math.floor(fmin * n_fft / rate) - 1
    about = f"An FFT of {n_fft} at {rate} Hz has {bins} bins between {fmin:g} and {fmax:g} Hz"
    if bins == 0:
        raise InputError(f"{about}, so all its mel bands are empty. fmin and fmax are in Hz.")
    if bands > 2 * bins:  # A bin lies in at most two bands.
        warn(f"{about}, so at least {bands - 2 * bins} of its {bands} mel bands are empty, and count as perfect.")
