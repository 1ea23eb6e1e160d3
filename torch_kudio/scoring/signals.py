"""An estimate and its reference as `prepare` leaves them, and the view of them that each metric gets."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..convention import Batch, PairLengths, WholePair, lengths_or_full, masked, moved, result_dtype
from ..errors import InputError
from ..formulas import shared
from ..measures import Measure
from ..primitives import conversion
from . import aligning
from .aligning import Delays


class View(NamedTuple):
    """The three arguments of a formula that describe the signals, in the caller's shape."""

    estimate: Tensor
    reference: Tensor
    lengths: PairLengths


@dataclass(frozen=True, eq=False)
class Signals:
    """One estimate and its reference, checked, with the sources matched and the delays found.

    Attributes:
        pair: The samples, uncut and unshifted. Without a reference, the estimate stands on both sides.
        sample_rate: In Hz. None if the caller gave none, as an accumulator of SNR does not.
        source_axis: The axis of the sources, counted from the end.
        stems: Whether the signals are music, as `(..., stems, channels, time)`.
        is_mixture: Whether the mixture stands in the estimate's place.
        text: What is said in each row of `pair`.
        permutation: With `permute`, the estimate that was matched with each reference.
        delays: With `align`, how late each source comes.
        clips: If these are only some clips of a batch, their places on its first axis.
    """

    pair: WholePair
    sample_rate: int | None
    source_axis: int = -2
    stems: bool = False
    is_mixture: bool = False
    text: list[str] | None = None
    permutation: Tensor | None = None
    delays: Delays | None = None
    clips: list[int] | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The axes before time."""
        return self.pair.shape

    def view_for(self, measure: Measure) -> View:
        """The signals as a metric needs them. Each view is made on first use, and then kept.

        The views differ only if the signals differ in length, or with `align`:

            view             cut to one length   delay taken out   for
            overlapping      yes                 yes               most metrics
            in_step          yes                 yes               metrics of several sources, such as SIR
            shifted_uncut    no                  yes               PESQ, whose estimate ends where its reference does
            shifted_whole    no                  yes               any other metric that is `whole`
            as_given         no                  no                WER and CER
            estimate_alone   no                  no                metrics without a reference
        """
        if not measure.whole:
            view = self.in_step if measure.axes else self.overlapping
        elif measure.against == "reference":
            view = self.shifted_uncut if measure.extra == "pesq" else self.shifted_whole
        elif measure.against == "text" and measure.built_in:
            view = self.as_given
        else:
            view = self.estimate_alone
        if measure.mixes_channels:
            view = _with_channels_mixed(view, self.source_axis)
        view = self.at_rate_of(measure, view)
        return _with_sources_before_time(view, self.source_axis) if measure.axes == 1 else view

    def at_rate_of(self, measure: Measure, view: View) -> View:
        """A view at the sample rate that a measure asks for, if it asks for one."""
        if measure.resample_to is None or measure.resample_to == self.sample_rate:
            return view
        if self.sample_rate is None:
            raise InputError(f"{measure.name} converts the signals to {measure.resample_to} Hz, and needs their rate.")
        return _converted(view, self.sample_rate, measure.resample_to)

    @cached_property
    def overlapping(self) -> View:
        """The samples that the two signals share, without the delay."""
        if self.delays is None:
            return _view_of_batch(_cut_to_common_length(self.pair))
        if self.stems:  # As in museval, a stem is scored against its whole reference.
            return _view_of_batch(aligning.shifted_and_padded(self.pair, self.delays))
        return _view_of_batch(aligning.shifted_and_cut(self.pair, self.delays))

    @cached_property
    def in_step(self) -> View:
        """Like `overlapping`, but the references of one clip's sources are all cut alike, and so stay in step."""
        if self.delays is None or self.stems:
            return self.overlapping
        return _view_of_batch(aligning.shifted_in_step(self.pair, self.delays, self.source_axis))

    @cached_property
    def shifted_uncut(self) -> View:
        """The estimate without its delay, and all of the reference. So what the estimate lacks counts against it."""
        if self.delays is None:
            return self.as_given
        return _view_of_pair(aligning.shifted_against_whole(self.pair, self.delays, keep_tail=False))

    @cached_property
    def shifted_whole(self) -> View:
        """Like `shifted_uncut`, and what the estimate has beyond the reference's end counts too."""
        if self.delays is None:
            return self.as_given
        return _view_of_pair(aligning.shifted_against_whole(self.pair, self.delays, keep_tail=True))

    @cached_property
    def as_given(self) -> View:
        """Both signals uncut and with any delay left in."""
        return _view_of_pair(self.pair)

    @cached_property
    def estimate_alone(self) -> View:
        """The estimate uncut and unshifted, on both sides."""
        estimate, lengths = self.pair.estimate, self.pair.estimate_lengths
        if lengths is not None:
            lengths = lengths_or_full(estimate, lengths)
        view = _view_of_batch(Batch(estimate, estimate, lengths, self.shape))
        return view._replace(reference=view.estimate)

    def subset(self, clips: list[int], sample_rate: int | None) -> "Signals":
        """Some entries of the first axis, at their own sample rate."""
        pair = self.pair
        rows_per_clip = math.prod(self.shape[1:])
        rows = [clip * rows_per_clip + row for clip in clips for row in range(rows_per_clip)]
        row_index = moved(torch.tensor(rows, dtype=torch.int64, device="cpu"), pair.estimate.device)
        clip_index = moved(torch.tensor(clips, dtype=torch.int64, device="cpu"), pair.estimate.device)
        chosen = WholePair(
            pair.estimate[row_index],
            pair.reference[row_index],
            None if pair.estimate_lengths is None else pair.estimate_lengths[row_index],
            None if pair.reference_lengths is None else pair.reference_lengths[row_index],
            (len(clips), *self.shape[1:]),
        )
        return replace(
            self,
            pair=chosen,
            sample_rate=sample_rate,
            text=None if self.text is None else [self.text[row] for row in rows],
            permutation=None if self.permutation is None else self.permutation[clip_index],
            delays=None if self.delays is None else Delays(*(tensor[clip_index] for tensor in self.delays)),
            clips=clips,
        )


def _cut_to_common_length(pair: WholePair) -> Batch:
    estimate, reference = pair.estimate, pair.reference
    if estimate.shape == reference.shape and pair.estimate_lengths is pair.reference_lengths:
        return Batch(estimate, reference, pair.estimate_lengths, pair.shape)
    time = min(estimate.shape[-1], reference.shape[-1])
    is_padded = pair.estimate_lengths is not None or pair.reference_lengths is not None
    lengths = torch.minimum(*pair.own_lengths()) if is_padded else None
    return Batch(estimate[:, :time], reference[:, :time], lengths, pair.shape)


def _view_of_batch(batch: Batch) -> View:
    lengths = None if batch.lengths is None else batch.lengths.reshape(batch.shape)
    return View(_unflattened(batch.estimate, batch.shape), _unflattened(batch.reference, batch.shape), lengths)


def _view_of_pair(pair: WholePair) -> View:
    estimate_lengths, reference_lengths = pair.own_lengths()
    lengths = (estimate_lengths.reshape(pair.shape), reference_lengths.reshape(pair.shape))
    return View(_unflattened(pair.estimate, pair.shape), _unflattened(pair.reference, pair.shape), lengths)


def _unflattened(rows: Tensor, shape: tuple[int, ...]) -> Tensor:
    return rows if len(shape) == 1 else rows.reshape(*shape, rows.shape[-1])


@shared
def _converted(view: View, sample_rate: int, target: int) -> View:
    """Each item as if it had been converted alone, without its padding."""
    conversion.require_converter(sample_rate, target)
    change = conversion.small_ratio(sample_rate, target)
    estimate_lengths, reference_lengths = _of_both(view.lengths)

    def convert(signal: Tensor, lengths: Any) -> Tensor:
        return conversion.convert(masked(signal, lengths), change)

    estimate = convert(view.estimate, estimate_lengths)
    reference = estimate if view.reference is view.estimate else convert(view.reference, reference_lengths)
    return View(estimate, reference, _each(view.lengths, lambda own: conversion.converted_lengths(own, change)))


def _of_both(lengths: Any) -> tuple[Tensor | None, Tensor | None]:
    """A view's lengths as those of the estimate and those of the reference."""
    return lengths if isinstance(lengths, tuple) else (lengths, lengths)


def _each(lengths: Any, function: Callable[[Tensor], Tensor]) -> PairLengths:
    """Apply a function to a view's lengths, which are None, one tensor or a pair of them."""
    if isinstance(lengths, tuple):
        return function(lengths[0]), function(lengths[1])
    return None if lengths is None else function(lengths)


@shared
def _with_channels_mixed(view: View, source_axis: int) -> View:
    """The mean of each source's channels. Their axes, which lie between the sources and time, keep a size of 1."""
    axes = tuple(range(source_axis + 1, -1))
    if all(view.estimate.shape[axis] == 1 for axis in axes):
        return view
    estimate_lengths, reference_lengths = _of_both(view.lengths)

    def mix(signal: Tensor, lengths: Tensor | None) -> Tensor:
        return masked(signal, lengths).mean(axes, keepdim=True, dtype=result_dtype(signal, signal))

    longest = _each(view.lengths, lambda own: own.amax([axis + 1 for axis in axes], keepdim=True))
    return View(mix(view.estimate, estimate_lengths), mix(view.reference, reference_lengths), longest)


@shared
def _with_sources_before_time(view: View, source_axis: int) -> View:
    """From `(..., sources, channels, time)` to `(..., channels, sources, time)`: each channel is scored by itself."""
    if source_axis == -2:
        return view
    lengths = _each(view.lengths, lambda own: own.movedim(source_axis + 1, -1))
    return View(view.estimate.movedim(source_axis, -2), view.reference.movedim(source_axis, -2), lengths)
