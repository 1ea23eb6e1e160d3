"""What the plain primitives and both kernel backends must agree on."""

import math
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from ..scores import Reduction

GUARD = 1e-12  # Bounds every energy ratio to +-120 dB.
DECIBEL = 10 / math.log(10)  # dB per unit of the natural logarithm of a power ratio.

# STOI, at its own rate of 10 kHz.
FRAME, HOP = 256, 128
BAND_EDGES = (7, 9, 11, 14, 17, 22, 27, 34, 43, 55, 69, 87, 109, 138, 174, 219)
BANDS, SEGMENT = 15, 30
DYNAMIC_RANGE = 1e-4  # Frames this far below the loudest in power are dropped.
CLIP = 1 + 10**0.75
ZERO_POWER = 1e-30  # A band or row with less power is zero; its inverse root would overflow float32 gradients.
ZERO_COLUMN = 1e-10  # ESTOI's columns come from unit rows, so less power than this is rounding.

NEWTON_STEPS, NEWTON_TOLERANCE = 100, 1e-3  # For mel-cepstra. What a last step leaves is about its square.

# ViSQOL's NSIM: the weights of a cell's side and corner neighbours in its local statistics, and what guards the terms.
SIDE_WEIGHT, CORNER_WEIGHT = 0.0838251475442633, 0.0113033910173052
INTENSITY_GUARD, STRUCTURE_GUARD = 1e-4, 4.5e-4

KINDS = ("snr", "si_sdr", "sdi", "error")
SPECTRAL_KINDS = ("magnitudes", "compressed", "moduli", "lsd", "clamped_lsd")
LSD_KINDS = ("lsd", "clamped_lsd")


def rows(signal: Tensor) -> Tensor:
    """A signal with consecutive samples next to each other. Its rows may lie at any stride."""
    return signal if signal.stride(-1) == 1 else signal.contiguous()


class KernelError(Exception):
    """A kernel did not compile."""


class Ratio(NamedTuple):
    """A whole-item formula on the moments, with all that a kernel can fuse into it."""

    kind: Literal["snr", "si_sdr", "sdi", "error"]
    zero_mean: bool = False
    pool: int = 1  # This many consecutive rows add their energies and give one value.
    sign: float = 1.0
    max_db: float = math.inf
    reduction: Reduction | None = None  # None for a metric, whose skipped items are NaN.


class Match(NamedTuple):
    """Which estimate each reference of each mixture is scored against."""

    permutation: Tensor  # (mixtures, references)
    failed: Tensor  # (mixtures,)
    estimates: int
    sums: Tensor | None  # The kernel's sums for all pairs, which spare it a second pass.


class Lags(NamedTuple):
    """`size` lags from `first` on, and the dtype in which to correlate."""

    first: int
    size: int
    dtype: torch.dtype


class Spectra(NamedTuple):
    """Short-time spectra of both signals, and which four sums over their bins are wanted.

    With E and R their magnitudes, or `bands` mel bands of those:

    - "magnitudes": (E - R)², R², |ln E - ln R| and |E - R|. The power is at least `floor`, and under the logarithm a
      magnitude is at least `knee`.
    - "compressed": the squared errors of the magnitudes and of the complex bins, both raised to the power `knee`
      after `floor` is added to the power.
    - "moduli": E alone. The reference is not used, so for the modulus of the complex error, subtract the waveforms.
    - "lsd": each frame's root of the sum of ln(R² / (E + floor)² + floor)². Only here are the ends not reflected.
    - "clamped_lsd": the same, with E and R at least `knee`.
    """

    # Checkpoints hold these fields by their places, so a new one comes last and has a default.
    kind: Literal["magnitudes", "compressed", "moduli", "lsd", "clamped_lsd"]
    n_fft: int
    hop: int
    window: int  # Its length.
    floor: float
    knee: float = 0.0
    bands: int = 0
    sample_rate: int = 0
    # The window's name, or its values with spaces between them. A text is one constant for the compiler, and unlike a
    # buffer it needs no move to a device, nor is it rounded with a model's weights.
    taper: str = "hann"
    normalized: bool = False  # Whether the spectra are divided by the root of `n_fft`.
    fmin: float = 0.0
    fmax: float | None = None  # None is half the sample rate.


class Distance(NamedTuple):
    """A spectral distance with its options checked. It adds up the weighted means of each spectrum's four sums."""

    spectra: tuple[Spectra, ...]  # All are of one kind.
    weights: tuple[float, float, float, float]  # One for each of the sums that `Spectra` lists.
    convergence: float = 0.0  # The weight of the root of the first sum over the second.
    rescale: bool = False  # Whether the estimate is first fitted to the reference, before any primitive sees it.
    averaged: bool = True  # If not, the sums are weighted as they are.


class Tables(NamedTuple):
    """What the kernels need for one `Spectra`, on the signals' device."""

    window: Tensor
    filters: Tensor  # See `primitives.mel.triangles_for`.
    weights: Tensor  # Those of the four sums and of the convergence, in float64.


def needed_sums(distance: Distance) -> list[int]:
    """Which of the four sums count. The others are not computed."""
    return [term for term in range(4) if distance.weights[term] or (distance.convergence and term < 2)]


def least_samples(distance: Distance) -> int:
    """The shortest item that is scored. A shorter one has too few samples to mirror."""
    return max([spec.n_fft for spec in distance.spectra]) // 2 + 1


def frame_counts(lengths: Any, spec: Spectra) -> Any:
    """The frames in so many samples, which are more than none. `lengths` is a number or a tensor."""
    return (lengths + (spec.hop - spec.n_fft % 2)) // spec.hop


class Polyphase(NamedTuple):
    """Resampling by up / down, as a banded matrix that repeats every `outputs` samples.

    Output m is the sum over k of x[k] h[m down - k up], where h reaches `reach` either way. Outputs go in groups of
    `lanes`, and a group reads `window` consecutive inputs from `start(group)` on.
    """

    up: int
    down: int
    reach: int
    lanes: int

    @property
    def adjoint(self) -> "Polyphase":
        return Polyphase(self.down, self.up, self.reach, self.lanes)

    @property
    def outputs(self) -> int:
        whole_groups = self.up * self.lanes // math.gcd(self.up, self.lanes)
        return whole_groups if whole_groups <= 128 * self.lanes else self.up

    @property
    def inputs(self) -> int:
        return self.outputs // self.up * self.down

    @property
    def groups(self) -> int:
        return -(-self.outputs // self.lanes)

    @property
    def window(self) -> int:
        return ((self.lanes - 1) * self.down + 2 * self.reach) // self.up + 1

    def start(self, group: int) -> int:
        return -((self.reach - group * self.lanes * self.down) // self.up)
