"""PES and EPS (Schulze-Forster et al. 2019): scores for the silent frames on which SDR is undefined."""

from __future__ import annotations

import math
import numbers
from typing import NamedTuple

import torch
from torch import Tensor

from ..convention import Batch, Lengths, Signal, as_batch, lengths_or_full
from ..errors import InputError
from ..formulas import metric
from ..kernels.interface import GUARD
from ..kernels.opaque import opaque
from ..primitives.numerics import decibels
from ..scores import Scores
from .frames import FrameEnergies, Grid, frame_energies, grid_for

GATE_WIDTH_DB = 5.0


class SilentFrames(NamedTuple):
    """What `silent_frames` returns: PES and EPS of each frame, and where they apply. Each field is `(..., frames)`.

    Attributes:
        pes: The estimate's energy in dB where `silent_reference` is true, and NaN elsewhere.
        eps: The reference's energy in dB where `silent_estimate` is true, and NaN elsewhere.
        silent_reference: A mask of the frames that count in PES.
        silent_estimate: A mask of the frames that count in EPS.

    Example:
        >>> import torch
        >>> import torch_kudio as tk
        >>> reference = torch.tensor([0.0, 0.0, 1.0, 3.0])
        >>> estimate = torch.tensor([0.1, 0.0, 0.0, 0.0])
        >>> frames = tk.silent_frames(estimate, reference, frame_length=2)
        >>> frames.silent_reference.tolist(), frames.silent_estimate.tolist()
        ([True, False], [False, True])
    """

    pes: Tensor
    eps: Tensor
    silent_reference: Tensor
    silent_estimate: Tensor


@metric
def pes(
    estimate: Signal,
    reference: Signal,
    *,
    frame_length: int,
    hop_length: int | None = None,
    silence_db: float | None = None,
    partial_frame: bool = False,
    pool_channels: bool = False,
    lengths: Lengths = None,
) -> Scores:
    """Predicted energy at silence in dB (Schulze-Forster et al. 2019): how much leaks into the pauses.

    It is the estimate's mean energy over the frames in which the reference is silent. A frame's energy is 10 log10(sum
    of squares + 1e-12), so lower is better and -120 dB is best.

    Args:
        estimate: The signal to score, as `(..., time)`.
        reference: The clean signal, as `(..., time)`.
        frame_length: The samples in a frame.
        hop_length: The samples from one frame to the next. The default is `frame_length`.
        silence_db: A frame is silent if its mean power is below this level, in dB full scale. By default only a frame
            of exact zeros is.
        partial_frame: Add a shorter last frame for the samples that are left over.
        pool_channels: Add up the energies over the axis before time, so that `(..., channels, time)` gives `(...)`.
        lengths: For a padded batch, each item's length in samples, such as `(batch,)` integers.

    Returns:
        The mean as `(...)`. An item gets NaN if its reference has no silent frame.

    Example:
        >>> import torch
        >>> import torch_kudio as tk
        >>> reference = torch.tensor([0.0, 0.0, 1.0, 3.0])
        >>> estimate = torch.tensor([0.1, 0.0, 0.0, 0.0])
        >>> tk.pes(estimate, reference, frame_length=2).round()
        tensor(-20.)
    """
    batch = as_batch(estimate, reference, lengths)
    grid = grid_for(frame_length, hop_length, partial_frame)
    if pool_channels:
        return _pes(batch, grid, silence_db, pool_channels=True).shaped(batch.shape[:-1], batch.dtype)
    level = None if silence_db is None else as_level(silence_db, "silence_db")
    rows = batch.estimate.shape[0]
    return opaque(_pes, "functional.silence:_pes", batch, grid, level, light=rows).shaped(batch.shape, batch.dtype)


@metric
def eps(
    estimate: Signal,
    reference: Signal,
    *,
    frame_length: int,
    hop_length: int | None = None,
    silence_db: float | None = None,
    partial_frame: bool = False,
    include_silent_reference: bool = True,
    pool_channels: bool = False,
    lengths: Lengths = None,
) -> Scores:
    """Energy at predicted silence in dB (Schulze-Forster et al. 2019): how much is wrongly muted.

    It is the reference's mean energy over the frames in which the estimate is silent. A frame's energy is 10 log10(sum
    of squares + 1e-12), so lower is better and -120 dB is best. It has no gradient with respect to the estimate, so
    train with `losses.EPSLoss`.

    Args:
        estimate: The signal to score, as `(..., time)`.
        reference: The clean signal, as `(..., time)`.
        frame_length: The samples in a frame.
        hop_length: The samples from one frame to the next. The default is `frame_length`.
        silence_db: A frame is silent if its mean power is below this level, in dB full scale. By default only a frame
            of exact zeros is.
        partial_frame: Add a shorter last frame for the samples that are left over.
        include_silent_reference: Count the frames that are silent in both signals in EPS. The paper does not.
        pool_channels: Add up the energies over the axis before time, so that `(..., channels, time)` gives `(...)`.
        lengths: For a padded batch, each item's length in samples, such as `(batch,)` integers.

    Returns:
        The mean as `(...)`. An item gets NaN if its estimate has no silent frame that counts.

    Example:
        >>> import torch
        >>> import torch_kudio as tk
        >>> reference = torch.tensor([0.0, 0.0, 1.0, 3.0])
        >>> estimate = torch.tensor([0.1, 0.0, 0.0, 0.0])
        >>> tk.eps(estimate, reference, frame_length=2).round()
        tensor(10.)
    """
    batch = as_batch(estimate, reference, lengths)
    grid = grid_for(frame_length, hop_length, partial_frame)
    frames, _, silent_estimate = _silences(batch, grid, silence_db, include_silent_reference, pool_channels)
    shape = batch.shape[:-1] if pool_channels else batch.shape
    return frames.mean(_level(frames.reference), silent_estimate).shaped(shape, batch.dtype)


def silent_frames(
    estimate: Signal,
    reference: Signal,
    *,
    frame_length: int,
    hop_length: int | None = None,
    silence_db: float | None = None,
    partial_frame: bool = False,
    include_silent_reference: bool = True,
    lengths: Lengths = None,
) -> SilentFrames:
    """The values of each frame from which `pes` and `eps` take their means.

    Args:
        estimate: The signal to score, as `(..., time)`.
        reference: The clean signal, as `(..., time)`.
        frame_length: The samples in a frame.
        hop_length: The samples from one frame to the next. The default is `frame_length`.
        silence_db: A frame is silent if its mean power is below this level, in dB full scale. By default only a frame
            of exact zeros is.
        partial_frame: Add a shorter last frame for the samples that are left over.
        include_silent_reference: Count the frames that are silent in both signals in EPS. The paper does not.
        lengths: For a padded batch, each item's length in samples, such as `(batch,)` integers.

    Returns:
        A `SilentFrames`, whose fields are `(..., frames)`: `pes` and `eps` in dB, NaN where they do not apply, and the
        masks `silent_reference` and `silent_estimate` of where they do. Neither applies in the padding, or in an item
        that holds NaN or inf.

    Example:
        >>> import torch
        >>> import torch_kudio as tk
        >>> reference = torch.tensor([0.0, 0.0, 1.0, 3.0])
        >>> estimate = torch.tensor([0.1, 0.0, 0.0, 0.0])
        >>> frames = tk.silent_frames(estimate, reference, frame_length=2)
        >>> frames.pes.round(), frames.eps.round()
        (tensor([-20.,  nan]), tensor([nan, 10.]))
    """
    batch = as_batch(estimate, reference, lengths)
    grid = grid_for(frame_length, hop_length, partial_frame)
    frames, silent_reference, silent_estimate = _silences(batch, grid, silence_db, include_silent_reference)
    usable = frames.exists & frames.witness.isfinite().unsqueeze(-1)
    silent_reference, silent_estimate = silent_reference & usable, silent_estimate & usable
    shape = (*batch.shape, usable.shape[-1])
    return SilentFrames(
        torch.where(silent_reference, _level(frames.estimate), math.nan).to(batch.dtype).reshape(shape),
        torch.where(silent_estimate, _level(frames.reference), math.nan).to(batch.dtype).reshape(shape),
        silent_reference.reshape(shape),
        silent_estimate.reshape(shape),
    )


def smooth_eps(batch: Batch, grid: Grid, silence_db: float) -> Scores:
    """EPS with a gradient: the dB by which the reference exceeds `silence_db`, gated by how silent the estimate is.

    The mean is over the frames where the reference is not silent, so rightly silent ones are left alone.
    """
    level = as_level(silence_db, "silence_db")
    rows = batch.estimate.shape[0]
    return opaque(_gated, "functional.silence:_gated", batch, grid, level, light=rows).shaped(batch.shape, batch.dtype)


def as_level(value: float, name: str) -> float:
    """An option in dB, checked."""
    if isinstance(value, bool) or not isinstance(value, (int, float, numbers.Real)) or not -300 <= value <= 300:
        raise InputError(f"{name} must be a number of dB from -300 to 300, not {value!r}.")
    return float(value)


def _pes(batch: Batch, grid: tuple, silence_db: float | None, pool_channels: bool = False) -> Scores:
    frames, silent_reference, _ = _silences(batch, Grid(*grid), silence_db, pool_channels=pool_channels)
    return frames.mean(_level(frames.estimate), silent_reference)


def _gated(batch: Batch, grid: tuple, silence_db: float) -> Scores:
    frames = frame_energies(batch, Grid(*grid))
    floor = decibels(_samples(batch, Grid(*grid), frames)) + silence_db
    missed = _level(frames.reference) - floor
    gate = torch.sigmoid((floor - _level(frames.estimate)) / GATE_WIDTH_DB)
    return frames.mean(gate * missed, (missed > 0) & (frames.reference > 0))


def _level(energy: Tensor) -> Tensor:
    return 10 * (energy + GUARD).log10()  # Exactly -120 for silence, which the natural logarithm misses.


def _samples(batch: Batch, grid: Grid, frames: FrameEnergies) -> Tensor:
    """How many samples each frame holds."""
    starts = torch.arange(frames.exists.shape[-1], device=frames.exists.device) * grid.hop
    held = lengths_or_full(batch.estimate, batch.lengths).unsqueeze(-1) - starts
    return held.clamp(1, grid.length).to(frames.estimate.dtype)


def _silences(
    batch: Batch,
    grid: Grid,
    silence_db: float | None,
    include_silent_reference: bool = True,
    pool_channels: bool = False,
) -> tuple[FrameEnergies, Tensor, Tensor]:
    """The frames' energies, a mask of the frames that count in PES, and one of those that count in EPS."""
    rows = frame_energies(batch, grid)
    channels = max(batch.shape[-1], 1) if pool_channels and batch.shape else 1
    frames = rows.pooled(channels)
    if silence_db is None:
        silent_reference, silent_estimate = frames.reference == 0, frames.estimate == 0
    else:
        samples = _samples(batch, grid, rows).unflatten(0, (len(frames.exists), channels)).sum(1)
        floor = samples * 10 ** (as_level(silence_db, "silence_db") / 10)
        silent_reference, silent_estimate = frames.reference < floor, frames.estimate < floor
    if not include_silent_reference:
        silent_estimate = silent_estimate & ~silent_reference
    return frames, silent_reference, silent_estimate
