"""The terms that `Spectra` lists, and their derivatives, for the kernels of `spectra.py`.

A tile has a frame in each row, and a bin or a mel band in each column. `g0` to `g3` are the gradients by the four sums.
`needed` has a bit for each sum that counts, and the code for the others is not compiled.
"""

import triton
import triton.language as tl

from .launch import Pointer, Values, program

MAGNITUDES, COMPRESSED, MODULI, LSD = (tl.constexpr(index) for index in range(4))
KINDS = {"magnitudes": 0, "compressed": 1, "moduli": 2, "lsd": 3, "clamped_lsd": 3}  # The two LSDs share their code.
# The bits of `needed`, for the magnitudes and for the compressed spectra.
SQUARES, ENERGY, LOGARITHMS, ERRORS = (tl.constexpr(1 << term) for term in range(4))
OF_LEVELS, OF_BINS = SQUARES, ENERGY


@triton.jit
def frame_tile(frames: Values, height: tl.constexpr) -> Values:
    """This program's row, and its frames as a column."""
    tasks = (frames + height - 1) // height
    return program() // tasks, program() % tasks * height + tl.arange(0, height)[:, None]


@triton.jit
def own_frames(length: Values, n_fft: Values, hop: Values) -> Values:
    """The frames in a row of this length."""
    return tl.where(length > 0, (length - n_fft % 2) // hop + 1, 0)


@triton.jit
def load_bins(spectra: Pointer, place: Values, live: Values) -> Values:
    """The real and the imaginary parts of a tile of bins."""
    return tl.split(tl.load(spectra + 2 * place[:, :, None] + tl.arange(0, 2)[None, None, :], live[:, :, None], 0.0))


@triton.jit
def magnitude(re: Values, im: Values, least_power: tl.constexpr) -> Values:
    return tl.sqrt(tl.maximum(re * re + im * im, tl.full([], least_power, re.dtype)))


@triton.jit
def frame_sums(
    e: Pointer,
    r: Pointer,
    start: Values,
    counted: Values,
    size: Values,
    kind: tl.constexpr,
    needed: tl.constexpr,
    in_bands: tl.constexpr,
    floor: tl.constexpr,
    knee: tl.constexpr,
    height: tl.constexpr,
    width: tl.constexpr,
) -> Values:
    """The four sums of each frame, as columns. They are zero for a frame that is not `counted`."""
    a = tl.zeros([height, width], e.dtype.element_ty)
    b, c, d = a, a, a
    for offset in range(0, size.to(tl.int32), width):
        k = offset + tl.arange(0, width)[None, :]
        live = counted & (k < size)
        # Outside `live` both signals are zero, and so is every term of their difference.
        if in_bands:
            x, y = tl.load(e + start + k, live, 0.0), tl.load(r + start + k, live, 0.0)
        else:
            e_re, e_im = load_bins(e, start + k, live)
            least: tl.constexpr = floor if kind == MAGNITUDES else 0.0
            x = magnitude(e_re, e_im, least)
            if kind != MODULI:
                r_re, r_im = load_bins(r, start + k, live)
                y = magnitude(r_re, r_im, least)

        if kind == MAGNITUDES:
            if SQUARES & needed:
                a += (x - y) * (x - y)
            if ENERGY & needed:
                b += tl.where(live, y * y, 0.0)
            if LOGARITHMS & needed:
                lowest = tl.full([], knee, x.dtype)
                high_x, high_y = tl.maximum(x, lowest), tl.maximum(y, lowest)
                c += tl.where(high_x == high_y, 0.0, tl.abs(tl.log(high_x / high_y)))
            if ERRORS & needed:
                d += tl.abs(x - y)
        elif kind == MODULI:
            a += x
        elif kind == COMPRESSED:
            e_scale, e_level = _compression(e_re, e_im, floor, knee)
            r_scale, r_level = _compression(r_re, r_im, floor, knee)
            if OF_LEVELS & needed:
                gap = _apart(e_level, e_scale, r_level, r_scale)
                a += gap * gap
            if OF_BINS & needed:
                re_gap, im_gap = _apart(e_re, e_scale, r_re, r_scale), _apart(e_im, e_scale, r_im, r_scale)
                b += re_gap * re_gap + im_gap * im_gap
        else:
            term, _ = _log_ratio(x, y, floor, knee)
            a += tl.where(live, term * term, 0.0)
    first = tl.sum(a, 1)[:, None]
    if kind == LSD:
        first = tl.sqrt(first)
    return first, tl.sum(b, 1)[:, None], tl.sum(c, 1)[:, None], tl.sum(d, 1)[:, None]


@triton.jit
def magnitudes_slope(
    own: Values,
    other: Values,
    g0: Values,
    g1: Values,
    g2: Values,
    g3: Values,
    needed: tl.constexpr,
    knee: tl.constexpr,
    of_reference: tl.constexpr,
) -> Values:
    """The gradient by one signal's magnitudes."""
    slope = tl.zeros_like(own)
    if SQUARES & needed:
        slope += 2 * g0 * (own - other)
    if of_reference:
        slope += 2 * g1 * own
    if LOGARITHMS & needed:
        lowest = tl.full([], knee, own.dtype)
        of_logarithm = _signed(g2, own - tl.maximum(other, lowest)) / tl.where(own > lowest, own, 1.0)
        slope += tl.where(own > lowest, of_logarithm, 0.0)
    if ERRORS & needed:
        slope += _signed(g3, own - other)
    return slope


@triton.jit
def lsd_slope(
    own: Values, other: Values, floor: tl.constexpr, knee: tl.constexpr, of_reference: tl.constexpr
) -> Values:
    """Half the derivative of a bin's squared term by one signal's magnitude."""
    x = other if of_reference else own
    y = own if of_reference else other
    added, lowest = tl.full([], floor, x.dtype), tl.full([], knee, x.dtype)
    term, ratio = _log_ratio(x, y, floor, knee)
    by_reference = 2 * term * ratio / ((ratio * ratio + added) * (tl.maximum(x, lowest) + added))
    return tl.where(own > lowest, by_reference if of_reference else -by_reference * ratio, 0.0)


@triton.jit
def compressed_gradient(
    re: Values,
    im: Values,
    other_re: Values,
    other_im: Values,
    g0: Values,
    g1: Values,
    floor: tl.constexpr,
    exponent: tl.constexpr,
) -> Values:
    """The gradient by the real and the imaginary parts of one signal's bins."""
    scale, level = _compression(re, im, floor, exponent)
    other_scale, other_level = _compression(other_re, other_im, floor, exponent)
    by_level = 2 * g0 * _apart(level, scale, other_level, other_scale)
    by_re = 2 * g1 * _apart(re, scale, other_re, other_scale)
    by_im = 2 * g1 * _apart(im, scale, other_im, other_scale)
    # The scale depends on the bin too, which adds a part along the bin's own direction.
    power = tl.full([], exponent, re.dtype)
    along = (by_level * level * power + (by_re * re + by_im * im) * (power - 1)) / (level * level)
    return (by_re + along * re) * scale, (by_im + along * im) * scale


@triton.jit
def _compression(re: Values, im: Values, floor: tl.constexpr, exponent: tl.constexpr) -> Values:
    """What a bin is multiplied by, and its magnitude before that."""
    power = re * re + im * im + tl.full([], floor, re.dtype)
    return tl.exp(tl.log(power) * tl.full([], (exponent - 1) / 2, re.dtype)), tl.sqrt(power)


@triton.jit
def _apart(x: Values, p: Values, y: Values, q: Values) -> Values:
    """x p - y q, exactly zero for equal signals, even if a product is fused with the difference."""
    return tl.where((x == y) & (p == q), 0.0, x * p - y * q)


@triton.jit
def _log_ratio(x: Values, y: Values, floor: tl.constexpr, knee: tl.constexpr) -> Values:
    """LSD's term for the magnitudes of the estimate and the reference, and the ratio inside it."""
    added, lowest = tl.full([], floor, x.dtype), tl.full([], knee, x.dtype)
    ratio = tl.maximum(y, lowest) / (tl.maximum(x, lowest) + added)
    return tl.log(ratio * ratio + added), ratio


@triton.jit
def _signed(amount: Values, difference: Values) -> Values:
    """The amount times the sign of the difference."""
    return tl.where(difference > 0, amount, tl.where(difference < 0, -amount, 0.0))
