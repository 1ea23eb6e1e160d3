"""The grid of rectangular frames that segmental SNR, PES, EPS and `framewise` share."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..catalog.roles import roles_of
from ..catalog.signatures import has_formula, parameters_of
from ..convention import Batch, Lengths, Signal, TimeIsLast, as_batch, lengths_or_full, positive_int, within
from ..errors import InputError, warn
from ..primitives.moments import tile_energies
from ..scores import Scores, judge
from ..sources import as_source_axis

T = TypeVar("T")

SAMPLE_BUDGET = 2**24  # Samples of frames that `framewise` hands to the metric at once.
_MOST_HOPS_ADDED = 4  # A frame of up to so many hops is added up slice by slice, and a longer one by `unfold`.


class Grid(NamedTuple):
    """Frames of `length` samples, `hop` apart; with `partial`, one more if whole frames leave samples over."""

    length: int
    hop: int
    partial: bool

    def frames_in(self, samples: Any) -> Any:
        """The number of frames in an integer or tensor count of samples."""
        whole = _count_if(samples >= self.length, (samples - self.length) // self.hop + 1)
        if not self.partial:
            return whole
        covered = _count_if(whole > 0, (whole - 1) * self.hop + max(self.length, self.hop))
        return whole + _count_if(samples > covered, 1)


def _count_if(condition: Any, count: Any) -> Any:
    """The count or 0, for integers and tensors alike. torch.compile cannot multiply by a symbolic truth value."""
    if isinstance(condition, Tensor):
        return count * condition
    return count if condition else 0


class FrameEnergies(NamedTuple):
    """Sums of squares per frame, as `(items, frames)`."""

    estimate: Tensor
    reference: Tensor
    error: Tensor
    exists: Tensor  # False for frames in the padding.
    audible: Tensor  # Per item: whether the reference holds anything but zeros.
    witness: Tensor  # Per item: non-finite exactly when it is, between or past its frames too.

    def pooled(self, channels: int) -> FrameEnergies:
        """The energies of items that each add up so many consecutive rows."""
        if channels == 1:
            return self
        e, r, error, exists, audible, witness = (x.unflatten(0, (len(x) // channels, channels)) for x in self)
        return FrameEnergies(e.sum(1), r.sum(1), error.sum(1), exists.any(1), audible.any(1), witness.sum(1))

    def mean(self, values: Tensor, applies: Tensor) -> Scores:
        """The mean of each item's values over the frames that apply; an item with none is skipped."""
        applies = applies & self.exists
        count = applies.sum(-1)
        return judge(torch.where(applies, values, 0).sum(-1) / count.clamp(min=1), count == 0, self.witness)


def grid_for(frame_length: int, hop_length: int | None, partial_frame: bool = False) -> Grid:
    """A grid from the caller's options, checked."""
    length = positive_int(frame_length, "frame_length")
    hop = length if hop_length is None else positive_int(hop_length, "hop_length")
    return Grid(length, hop, partial_frame)


def frame_energies(batch: Batch, grid: Grid) -> FrameEnergies:
    """The energies of all frames, from one pass over the samples however much the frames overlap."""
    time = batch.estimate.shape[-1]
    grid = Grid(min(grid.length, time + 1), min(grid.hop, time + 1), grid.partial)
    count = grid.frames_in(time)
    whole_hops, cut = grid.length // grid.hop, grid.length % grid.hop
    tiles = tile_energies(batch.estimate, batch.reference, batch.lengths, grid.hop, cut)
    totals = tiles.sum((-2, -1))
    if tiles.shape[-2] < count + whole_hops + _count_if(cut > 0, 1) - 1:
        tiles = pad(tiles, (0, 0, 0, count + whole_hops - tiles.shape[-2]))

    # A frame is some whole hops and the first piece of the next. A running sum would lose the exact zeros.
    hops = tiles.sum(-1) if cut else tiles[..., 0]
    parts = [tiles[..., whole_hops : whole_hops + count, 0]] if cut else []
    if whole_hops <= _MOST_HOPS_ADDED or count == 0:
        parts += [hops[..., shift : shift + count] for shift in range(min(whole_hops, _MOST_HOPS_ADDED))]
    else:
        parts.append(hops.unfold(-1, whole_hops, 1)[..., :count, :].sum(-1))
    estimate, reference, error = sum(parts[1:], parts[0]).unbind()
    exists = within(grid.frames_in(lengths_or_full(batch.estimate, batch.lengths)), count)
    return FrameEnergies(estimate, reference, error, exists, audible=totals[1] > 0, witness=totals[0] + totals[1])


def framewise(
    metric: Callable[..., T],
    estimate: Signal,
    reference: Signal,
    *,
    frame_length: int,
    hop_length: int | None = None,
    lengths: Lengths = None,
    **options: Any,
) -> T:
    """Compute any metric on each whole frame. The frames are those of `pes`, `eps` and `silent_frames`.

    Args:
        metric: A function `metric(estimate, reference)` that gives one value for each item, such as `sdr`.
        estimate: The signal to score, as `(..., time)`.
        reference: The clean signal, as `(..., time)`.
        frame_length: The samples in a frame.
        hop_length: The samples from one frame to the next. The default is `frame_length`.
        lengths: For a padded batch, each item's length in samples, such as `(batch,)` integers.
        options: Keyword arguments for the metric, such as `sample_rate` for `stoi`.

    Returns:
        The scores as `(..., frames)`, or a tuple of such tensors if the metric returns a tuple. Frames in the padding,
        and those that the metric cannot score, are NaN.

    Example:
        >>> import torch
        >>> import torch_kudio as tk
        >>> reference = torch.tensor([1.0, 1.0, 0.0, 0.0, 1.0, 1.0])
        >>> tk.framewise(tk.snr, 0.9 * reference, reference, frame_length=2).round()
        tensor([20., nan, 20.])
    """
    if not callable(metric):
        raise InputError(f"framewise needs a function such as torch_kudio.sdr as its first argument, not {metric!r}.")
    batch = as_batch(estimate, reference, lengths)
    grid = grid_for(frame_length, hop_length)
    time = batch.estimate.shape[-1]
    count = grid.frames_in(time)
    axis = -2
    if "source_axis" in parameters_of(metric):  # Counted from the end, it is the same axis of the frames.
        given = options.get("source_axis", getattr(metric, "keywords", {}).get("source_axis"))
        axis = options["source_axis"] = as_source_axis(given, len(batch.shape) + 1)
    length = min(grid.length, time)
    # Frames go first, so that metrics still find sources on the second-last axis. With no whole frame, the
    # metric runs on a stand-in, which tells the shape of its result.
    shape = batch.shape or (1,)
    signals = (batch.estimate, batch.reference)
    e, r = (x.reshape(*shape, time).unfold(-1, length, grid.hop).movedim(-2, 0) for x in signals)
    exists = None
    if batch.lengths is not None:
        counts = grid.frames_in(lengths_or_full(batch.estimate, batch.lengths)).reshape(shape)
        exists = within(counts, e.shape[0]).movedim(-1, 0)

    step = max(SAMPLE_BUDGET // max(math.prod(shape) * length, 1), 1)
    parts: list = []
    for index, (e_frames, r_frames) in enumerate(zip(e.split(step), r.split(step), strict=True)):
        if exists is not None:  # Frames in the padding become silence, which no metric scores.
            in_clip = exists[index * step : (index + 1) * step].unsqueeze(-1)
            e_frames, r_frames = torch.where(in_clip, e_frames, 0), torch.where(in_clip, r_frames, 0)
        with TimeIsLast():
            parts.append(_called(metric, e_frames, r_frames, options))

    def joined(values: list[Tensor]) -> Tensor:
        """One output of all the calls, with the frames as its last axis."""
        place = len(shape) + axis + 1
        without_sources = shape[:place] + shape[place + 1 :]
        if (
            not isinstance(values[0], Tensor)
            or values[0].shape[1:] not in (shape, without_sources)
            or not values[0].ndim
        ):
            raise InputError("framewise needs a metric that returns a tensor with one value per item.")
        value = torch.cat(values)
        if exists is not None:
            pools_the_sources = value.ndim != exists.ndim
            value = torch.where(exists.any(axis + 1) if pools_the_sources else exists, value, math.nan)
        value = value[:count].movedim(0, -1)
        return value if batch.shape else value.reshape(count)

    if isinstance(parts[0], tuple):
        fields = [joined([part[field] for part in parts]) for field in range(len(parts[0]))]
        return type(parts[0])(*fields) if hasattr(parts[0], "_fields") else tuple(fields)  # type: ignore[return-value]
    return joined(parts)  # type: ignore[return-value]


def _called(metric: Callable[..., Any], estimate: Tensor, reference: Tensor, options: dict[str, Any]) -> Any:
    """A user's function gets its signals by their names, as it does everywhere."""
    roles = None if has_formula(metric) else roles_of(metric, options, needs_reference=True)
    if roles is None or not roles.takes_reference:
        return metric(estimate, reference, **options)
    if roles.doubt:
        warn(roles.doubt)
    roles.check_rate(None)
    arguments, keywords = roles.arguments({"estimate": estimate, "reference": reference})
    return metric(*arguments, **keywords, **options)
