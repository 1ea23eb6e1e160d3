"""The terms that `Spectra` lists, and their derivatives, for a group of frames that lie in the lanes of a vector.

A *level* is the magnitude of a bin, or a mel band of those. `slopes` holds the derivatives of a row's distance by its
four sums. `side` is 0 for a gradient by the estimate, and 1 for one by the reference.
"""

import math
from typing import Any

from ..interface import SPECTRAL_KINDS
from .elementary import exp, log, root, size, split, with_sign_of
from .fft import clear
from .launch import helper
from .memory import at
from .simd import lanes, load, store, where_at_most, zeros_like

MAGNITUDES, COMPRESSED, MODULI, LSD, CLAMPED_LSD = range(len(SPECTRAL_KINDS))
SPARE_BANDS = 3  # One lies before the first mel band, and two after the last.


@helper
def _at_least(x: Any, least: float) -> Any:
    return where_at_most(x, least, least, x)


@helper
def _signed(amount: Any, difference: Any) -> Any:
    """The amount times the sign of the difference."""
    return where_at_most(size(difference), 0, 0, with_sign_of(amount, difference))


@helper
def _apart(x: Any, p: Any, y: Any, q: Any) -> Any:
    """x p - y q, exactly zero for equal signals, even if a product is fused with the difference."""
    return where_at_most(size(x - y) + size(p - q), 0, 0, x * p - y * q)


@helper
def _compression(level: Any, floor: float, exponent: float) -> tuple[Any, Any]:
    """What a bin is multiplied by, and its magnitude before that."""
    power = level * level + floor
    return exp(log(power) * ((exponent - 1) / 2)), root(power)


@helper
def _log_ratio(e: Any, r: Any, floor: float, knee: float) -> tuple[Any, Any]:
    """LSD's term for the magnitudes of the estimate and the reference, and the ratio inside it."""
    ratio = _at_least(r, knee) / (_at_least(e, knee) + floor)
    return log(ratio * ratio + floor), ratio


@helper
def to_bands(levels: Any, out: Any, bins: int, bands: int, filters: Any) -> None:
    """The mel bands, from the second vector of `out` on. A bin adds to two neighbours."""
    w = lanes(out)
    clear(out, bands + SPARE_BANDS)
    for k in range(bins):
        level, pair = load(levels, k * w), at(out, int(filters[3 * k]) * w)
        store(pair, 0, load(pair, 0) + level * filters[3 * k + 2])
        store(pair, w, load(pair, w) + level * filters[3 * k + 1])


@helper
def magnitude_sums(e: Any, r: Any, count: int, knee: float, with_log: bool, out: Any) -> None:
    """Each frame's four sums. Only the logarithm costs enough to be worth leaving out."""
    w = lanes(out)
    squares = energy = errors = powers_of_two = zeros_like(load(e, 0))
    product = squares + 1
    for k in range(0, count * w, w):
        x, y = load(e, k), load(r, k)
        squares = squares + (x - y) * (x - y)
        energy = energy + y * y
        errors = errors + size(x - y)
        if with_log:  # The ratios are multiplied, so that a frame needs only one logarithm.
            larger, smaller = where_at_most(x, y, y, x), where_at_most(x, y, x, y)
            product, exponent = split(product * (_at_least(larger, knee) / _at_least(smaller, knee)))
            powers_of_two = powers_of_two + exponent
    nan_if_overflowed = errors * 0  # `split` has lost any inf or NaN.
    store(out, 0, squares)
    store(out, w, energy)
    store(out, 2 * w, log(product) + powers_of_two * math.log(2) + nan_if_overflowed)
    store(out, 3 * w, errors)


@helper
def compressed_sums(e: Any, r: Any, e_bins: Any, r_bins: Any, count: int, floor: float, power: float, out: Any) -> None:
    """Each frame's squared errors of the magnitudes and of the complex bins."""
    w = lanes(out)
    of_levels = of_bins = zeros_like(load(e, 0))
    for k in range(0, count * w, w):
        e_scale, e_level = _compression(load(e, k), floor, power)
        r_scale, r_level = _compression(load(r, k), floor, power)
        gap = _apart(e_level, e_scale, r_level, r_scale)
        re_gap = _apart(load(e_bins, 2 * k), e_scale, load(r_bins, 2 * k), r_scale)
        im_gap = _apart(load(e_bins, 2 * k + w), e_scale, load(r_bins, 2 * k + w), r_scale)
        of_levels = of_levels + gap * gap
        of_bins = of_bins + re_gap * re_gap + im_gap * im_gap
    store(out, 0, of_levels)
    store(out, w, of_bins)


@helper
def moduli_sums(levels: Any, count: int, out: Any) -> None:
    """Each frame's sum of its magnitudes."""
    w = lanes(out)
    total = zeros_like(load(levels, 0))
    for k in range(0, count * w, w):
        total = total + load(levels, k)
    store(out, 0, total)


@helper
def lsd_sums(e: Any, r: Any, count: int, floor: float, knee: float, out: Any) -> None:
    """Each frame's root of its squared terms."""
    w = lanes(out)
    total = zeros_like(load(e, 0))
    for k in range(0, count * w, w):
        term, _ = _log_ratio(load(e, k), load(r, k), floor, knee)
        total = total + term * term
    store(out, 0, root(total))


@helper
def _magnitude_slope(own: Any, inverse: Any, other: Any, knee: float, slopes: Any) -> Any:
    """The derivative by one side's level, whose inverse is given."""
    by_squares, by_energy, by_logarithms, by_errors = slopes
    # A level above the knee lies on the same side of the other level as of the other's clamped value.
    size_of_slope = where_at_most(own, knee, 0, inverse * by_logarithms) + by_errors
    return (own - other) * by_squares + own * by_energy + _signed(size_of_slope, own - other)


@helper
def _factors(slopes: Any, side: int) -> tuple[float, float, float, float]:
    """The slopes as `_magnitude_slope` takes them. Only the reference changes its energy."""
    return 2 * slopes[0], 2 * side * slopes[1], slopes[2], slopes[3]


@helper
def _inverse(x: Any) -> Any:
    return (zeros_like(x) + 1) / x


@helper
def _put_scaled(bins: Any, k: int, factor: Any, out: Any) -> None:
    """Write the bin whose level is at `k`, times a factor."""
    w = lanes(out)
    store(out, 2 * k, load(bins, 2 * k) * factor)
    store(out, 2 * k + w, load(bins, 2 * k + w) * factor)


@helper
def magnitude_gradient(
    own: Any, other: Any, bins: Any, count: int, least: float, knee: float, slopes: Any, side: int, out: Any
) -> None:
    """The gradient by one side's bins. A magnitude that was raised to `least` has none."""
    w = lanes(out)
    factors = _factors(slopes, side)
    for k in range(0, count * w, w):
        level = load(own, k)
        inverse = _inverse(level)
        slope = _magnitude_slope(level, inverse, load(other, k), knee, factors)
        _put_scaled(bins, k, where_at_most(level, least, 0, slope * inverse), out)


@helper
def band_slopes(own: Any, other: Any, bands: int, knee: float, slopes: Any, side: int, out: Any) -> None:
    """The derivatives by one side's mel bands. They stand in `out` as `to_bands` would put them."""
    w = lanes(out)
    factors = _factors(slopes, side)
    clear(out, bands + SPARE_BANDS)
    for k in range(0, bands * w, w):
        level = load(own, k)
        store(out, k + w, _magnitude_slope(level, _inverse(level), load(other, k), knee, factors))


@helper
def mel_gradient(by_bands: Any, levels: Any, bins: Any, count: int, least: float, filters: Any, out: Any) -> None:
    """The gradient by one side's bins, from its `band_slopes`."""
    w = lanes(out)
    for k in range(count):
        level, pair = load(levels, k * w), at(by_bands, int(filters[3 * k]) * w)
        slope = load(pair, 0) * filters[3 * k + 2] + load(pair, w) * filters[3 * k + 1]
        _put_scaled(bins, k * w, where_at_most(level, least, 0, slope / level), out)


@helper
def compressed_gradient(
    own: Any, other: Any, bins: Any, other_bins: Any, count: int, floor: float, power: float, slopes: Any, out: Any
) -> None:
    """The gradient by one side's bins."""
    w = lanes(out)
    of_levels, of_bins = 2 * slopes[0], 2 * slopes[1]
    for k in range(0, count * w, w):
        scale, level = _compression(load(own, k), floor, power)
        other_scale, other_level = _compression(load(other, k), floor, power)
        re, im = load(bins, 2 * k), load(bins, 2 * k + w)
        by_level = _apart(level, scale, other_level, other_scale) * of_levels
        by_re = _apart(re, scale, load(other_bins, 2 * k), other_scale) * of_bins
        by_im = _apart(im, scale, load(other_bins, 2 * k + w), other_scale) * of_bins
        # The scale depends on the bin too, which adds a part along the bin's own direction.
        along = (by_level * level * power + (by_re * re + by_im * im) * (power - 1)) / (level * level)
        store(out, 2 * k, (by_re + along * re) * scale)
        store(out, 2 * k + w, (by_im + along * im) * scale)


@helper
def moduli_gradient(levels: Any, bins: Any, count: int, slope: float, out: Any) -> None:
    """The gradient by the bins."""
    w = lanes(out)
    for k in range(0, count * w, w):
        level = load(levels, k)
        _put_scaled(bins, k, where_at_most(level, 0, 0, _inverse(level) * slope), out)


@helper
def lsd_gradient(
    e: Any, r: Any, bins: Any, count: int, floor: float, knee: float, roots: Any, slope: float, side: int, out: Any
) -> None:
    """The gradient by one side's bins. `roots` is what `lsd_sums` has found."""
    w = lanes(out)
    of_frames = where_at_most(roots, 0, 0, _inverse(roots) * (2 * slope))
    for k in range(0, count * w, w):
        x, y = load(e, k), load(r, k)
        term, ratio = _log_ratio(x, y, floor, knee)
        by_reference = of_frames * term * ratio / ((ratio * ratio + floor) * (_at_least(x, knee) + floor))
        level = y if side else x
        by_level = by_reference if side else by_reference * ratio * -1
        _put_scaled(bins, k, where_at_most(level, knee, 0, by_level / level), out)
