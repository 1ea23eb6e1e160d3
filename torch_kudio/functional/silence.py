"""PES and EPS (Schulze-Forster et al. 2019): scores for the silent frames on which SDR is undefined.

A frame is silent when it is exactly zero or, given `silence_db`, when its mean power is below that many dB full scale.
`hop_length` defaults to `frame_length`; `partial_frame` adds a last, shorter frame. `pool_channels` adds the
energies over the axis before time, and so gives one score for each stem. Lower is better.
"""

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
    """PES and EPS per frame as `(..., frames)`, NaN where they do not apply, and where they do."""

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
    """Predicted energy at silence: the estimate's mean energy in dB on the frames where the reference is silent.

    >>> pes(torch.tensor([1.0, 1.0, 0.1, 0.0]), torch.tensor([1.0, 1.0, 0.0, 0.0]), frame_length=2).round(decimals=2)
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
    """Energy at predicted silence: the reference's mean energy in dB on the frames where the estimate is silent.

    `include_silent_reference=False`, the paper's setting, leaves out frames that are silent on both sides.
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
    """PES and EPS frame by frame. No frame applies in the padding, or in an item that holds NaN or inf."""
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
