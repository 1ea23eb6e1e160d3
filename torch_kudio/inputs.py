"""The signals of one call to `score`: checked, lined up, and split by sample rate."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from .callbacks.perceptual import Memory
from .convention import (
    Batch,
    PairLengths,
    Signal,
    WholePair,
    as_lengths,
    as_signal,
    as_signals,
    as_source_axis,
    as_whole_pair,
    cut_to_shorter,
    is_length_pair,
    lengths_or_full,
    moved,
)
from .errors import InputError, ItemWarning, warn
from .functional.permutation import leading_shapes
from .measures import Measure
from .steps import Delays, Steps, aligned, in_step, matched, padded, uneven

T = TypeVar("T")
Clips: TypeAlias = Signal | Sequence[Signal]
Text: TypeAlias = str | Sequence[Any] | None


@dataclass(eq=False)
class Inputs:
    """One signal and what it is measured against, with the work that measures share."""

    pair: WholePair  # Without a reference, the estimate stands on both sides.
    sample_rate: int | None
    source_axis: int = -2
    has_reference: bool = True
    text: list[str] | None = None  # For each row.
    workers: int | None = None
    memory: Memory | None = None  # Of PESQ, for a signal that is likely to come again.
    heard: dict[bytes, str] = field(default_factory=dict)  # Transcripts by content, for as long as a call or a run.
    cut: Batch | None = None  # If aligning has made it.
    joint: Batch | None = None  # The same, for measures that take sources together.
    unshifted: WholePair | None = None  # The pair before aligning, for measures that need no alignment.
    _done: dict[Any, Any] = field(default_factory=dict, init=False)

    @property
    def rate(self) -> int:
        """The sample rate, for a measure that cannot do without."""
        if self.sample_rate is None:
            raise InputError("This metric needs a sample_rate.")
        return self.sample_rate

    @functools.cached_property
    def batch(self) -> Batch:
        """What the signals have in common, on one time axis."""
        if self.cut is not None:
            return self.cut
        pair = self.pair
        e, r, lengths = pair.estimate, pair.reference, pair.estimate_lengths
        if e.shape == r.shape and lengths is pair.reference_lengths:
            return Batch(e, r, lengths, pair.shape)
        time, unpadded = min(e.shape[-1], r.shape[-1]), lengths is None and pair.reference_lengths is None
        return Batch(e[:, :time], r[:, :time], None if unpadded else torch.minimum(*pair.own_lengths()), pair.shape)

    @property
    def alone(self) -> Batch:
        """The estimate whole, on both sides."""
        pair = self.unshifted or self.pair
        estimate, lengths = pair.estimate, pair.estimate_lengths
        return Batch(
            estimate, estimate, None if lengths is None else lengths_or_full(estimate, lengths), self.pair.shape
        )

    def once(self, function: Callable[..., T], *arguments: Any, **options: Any) -> T:
        """`function(self, *arguments, **options)`, computed for the first measure that asks."""
        key = (function, repr(arguments), repr(sorted(options.items())))
        if key not in self._done:
            self._done[key] = function(self, *arguments, **options)
        result: T = self._done[key]
        return result

    def of_clips(self, clips: list[int], sample_rate: int) -> "Inputs":
        """Some entries of the first axis, which have their own rate."""
        pair, each = self.pair, math.prod(self.pair.shape[1:])
        rows = [clip * each + row for clip in clips for row in range(each)]
        index = moved(torch.tensor(rows, dtype=torch.int64, device="cpu"), pair.estimate.device)
        fields = (pair.estimate, pair.reference, pair.estimate_lengths, pair.reference_lengths)
        part = WholePair(*(x if x is None else x[index] for x in fields), (len(clips), *pair.shape[1:]))  # type: ignore[call-arg, arg-type]
        return replace(self, pair=part, sample_rate=sample_rate, text=self.text and [self.text[row] for row in rows])


class Lineup(NamedTuple):
    """What was done to the clips of one sample rate."""

    clips: list[int] | None  # Their places on the first axis, unless they are all.
    shape: tuple[int, ...]
    source_axis: int
    permutation: Tensor | None
    delays: Delays | None
    uneven: Tensor | None


@dataclass
class Preparation:
    """Checks the estimate, and then the mixture, against the reference, and takes the steps."""

    reference: Clips | None
    lengths: PairLengths
    rates: Sequence[int | None]
    measures: Sequence[Measure]
    steps: Steps
    text: Text
    workers: int | None
    quiet: bool  # Whether the caller reads the `Lineup`, and makes its own remarks.
    heard: dict[bytes, str]
    shape: tuple[int, ...] = ()  # The estimate's leading axes, once it is lined up.

    def of(self, signal: Clips, *, is_mixture: bool, memory: Memory | None = None) -> list[tuple[Inputs, Lineup]]:
        """A signal's inputs, for each sample rate."""
        steps, order = self.steps, None
        e, r, lengths, explicit = self._signals(signal, is_mixture)
        axis = as_source_axis(steps.source_axis, e.ndim)
        if not explicit:
            self._check_time(e, r, lengths)
        if steps.permute and not is_mixture:
            e, lengths, order = self._matched(e, r, lengths, axis)
        pair = as_whole_pair(e, r, lengths)
        self.shape = self.shape if is_mixture else pair.shape
        whole = Inputs(
            pair,
            self.rates[0],
            axis,
            self.reference is not None,
            as_text(self.text, pair.shape),
            self.workers,
            memory,
            self.heard,
        )
        parts = []
        for clips, inputs in self._by_rate(whole):
            pair, delays, differs = inputs.pair, None, None
            if steps.align:
                inputs.pair, inputs.cut, delays = aligned(pair, axis, inputs.rate, steps.max_delay)
                inputs.unshifted = pair
                if steps.stems:
                    inputs.cut = padded(pair, delays)
                elif any(measure.axes for measure in self.measures):
                    inputs.joint = in_step(pair, axis, delays)
            if self.quiet or (steps.align and not explicit):
                differs = uneven(pair, delays)
                if not self.quiet and (rows := differs.flatten().nonzero().flatten().tolist()):
                    warn(ItemWarning("The signals of {} differ in time by more than their delay.", rows, pair.shape))
            parts.append((inputs, Lineup(clips, pair.shape, axis, order, delays, differs)))
        return parts

    def _signals(self, signal: Clips, is_mixture: bool) -> tuple[Tensor, Tensor, Any, bool]:
        """The pair as tensors, its lengths, and whether the caller has given each side its own."""
        e, e_lengths = stacked(signal, "mixture" if is_mixture else "estimate")
        r, r_lengths = (e, e_lengths) if self.reference is None else stacked(self.reference, "reference")
        if e_lengths is not None and r_lengths is not None and len(e) != len(r):
            raise InputError(f"The lists must hold as many clips, but there are {len(e)} for {len(r)} references.")
        if e.device != r.device and not (isinstance(signal, Tensor) and isinstance(self.reference, Tensor)):
            e, r = (moved(x, r.device if e.is_cpu else e.device) for x in (e, r))
        if is_mixture:
            sources = self.steps.permute or any(measure.axes for measure in self.measures) or self.steps.stems
            e = as_mixture(e, (*self.shape, r.shape[-1]), self.steps.source_axis, sources)
            if self.reference is None:
                e = r = e.expand(*np.broadcast_shapes(e.shape[:-1], self.shape), -1)
        e, r = as_signals(e, r)
        if e_lengths is not None or r_lengths is not None:
            if self.lengths is not None:
                raise InputError("Clips in a list have their own lengths, so leave lengths out.")
            e_lengths = r_lengths.clamp(max=e.shape[-1]) if e_lengths is None and is_mixture else e_lengths  # type: ignore[union-attr]
            return e, r, (e_lengths, r_lengths), False
        explicit = is_length_pair(self.lengths, tuple(map(max, e.shape[:-1], r.shape[:-1])))
        if explicit and is_mixture:
            return e, r, self.lengths[0 if self.reference is None else 1], False  # type: ignore[index]
        return e, r, self.lengths, explicit

    def _check_time(self, e: Tensor, r: Tensor, lengths: Any) -> None:
        """The convention's rule for unequal lengths. Aligning may find a reference inside a long recording."""
        if self.reference is None or all(measure.whole for measure in self.measures):
            return
        e_time, r_time = e.shape[-1], r.shape[-1]
        if self.lengths is None and lengths is not None and len(e) == len(r):  # Of lists, the worst pair speaks.
            times = np.broadcast(
                *(time if own is None else own for own, time in zip(lengths, (e_time, r_time), strict=True))
            )
            e_time, r_time = min(
                times, key=lambda pair: (min(pair) + 1) / ((pair[1] if self.steps.align else max(pair)) + 1)
            )
        if e_time != r_time and (not self.steps.align or 2 * e_time < r_time):
            cut_to_shorter(e[..., :e_time], r[..., :r_time])

    def _matched(self, e: Tensor, r: Tensor, lengths: Any, axis: int) -> tuple[Tensor, Any, Tensor]:
        if self.steps.source_axis is None and e.ndim > 3:
            warn(
                f"permute takes the second-last axis of {tuple(e.shape)} for the sources. "
                "Pass source_axis=-3 for (..., sources, channels, time), or -2 to keep this."
            )

        def spread(lengths: Any, shape: tuple[int, ...], time: int) -> Any:
            rows = as_lengths(time if lengths is None else lengths, shape, time, e.device)
            return None if rows is None else rows.reshape(shape)

        e_shape, r_shape = leading_shapes(e, r, axis)
        e_lengths = r_lengths = None
        if is_length_pair(lengths, r_shape):
            e_lengths, r_lengths = spread(lengths[0], e_shape, e.shape[-1]), spread(lengths[1], r_shape, r.shape[-1])
        elif lengths is not None:  # They are the references', whichever estimate each gets.
            r_lengths = spread(lengths, r_shape, max(e.shape[-1], r.shape[-1]))
        rate = max(rate or 1 for rate in self.rates)
        e, e_lengths, order = matched(e.expand(*e_shape, -1), r, e_lengths, r_lengths, axis, self.steps, rate)
        return e, lengths if e_lengths is None else (e_lengths, r_lengths), order

    def _by_rate(self, inputs: Inputs) -> list[tuple[list[int] | None, Inputs]]:
        if len(set(self.rates)) == 1:
            return [(None, inputs)]
        if inputs.pair.shape[:1] != (len(self.rates),):
            raise InputError(f"sample_rate has {len(self.rates)} rates, for the leading axes {inputs.pair.shape}.")
        clips: dict[Any, list[int]] = {}
        for index, rate in enumerate(self.rates):
            clips.setdefault(rate, []).append(index)
        return [(members, inputs.of_clips(members, rate)) for rate, members in clips.items()]


def stacked(clips: Clips, name: str) -> tuple[Tensor, Tensor | None]:
    """A signal as a tensor. A list of clips is padded, and comes with their lengths."""
    if not isinstance(clips, (list, tuple)):
        return as_signal(clips, name), None  # type: ignore[arg-type]
    signals = [as_signal(clip, name) for clip in clips]
    if len(kinds := {(tuple(clip.shape[:-1]), clip.ndim, clip.device) for clip in signals}) != 1 or not signals[0].ndim:
        shapes = ", ".join(f"{(*shape, '...')} on {device}" for shape, _, device in kinds) or "none"
        raise InputError(f"The clips of the {name} must differ only in time, which is last, but there are: {shapes}.")
    lengths = [clip.shape[-1] for clip in signals]
    padded = torch.stack([pad(clip, (0, max(32, *lengths) - clip.shape[-1])) for clip in signals])
    return padded, torch.tensor(lengths, device="cpu")


def as_mixture(mixture: Tensor, shape: tuple[int, ...], source_axis: int | None, sources: bool) -> Tensor:
    """The mixture with the axes of a reference of this shape. Where there are `sources`, it may lack their axis."""

    def fits(signal: Tensor) -> bool:
        return signal.ndim == len(shape) and all(
            a == b or 1 in (a, b) for a, b in zip(signal.shape[:-1], shape, strict=False)
        )

    given = tuple(mixture.shape)
    if sources and 0 < mixture.ndim == len(shape) - 1:
        could_be_stems = source_axis is None and len(shape) > 3 and given[-2] > 1 and fits(mixture.unsqueeze(-3))
        mixture = mixture if could_be_stems else mixture.unsqueeze(source_axis or -2)
    if not fits(mixture):
        raise InputError(
            f"The mixture {given} does not match the reference {shape}. Give it an axis of size 1 where the sources "
            "are: unsqueeze(-2) for (..., sources, time), unsqueeze(-3) for (..., sources, channels, time)."
        )
    return mixture


def as_text(text: Text, shape: tuple[int, ...]) -> list[str] | None:
    """Texts over the first leading axes as one for each row."""
    if text is None:
        return None
    given = np.array(text, dtype=object)
    given = given.reshape(()) if given.size == 1 and not shape else given
    if given.shape != shape[: given.ndim] or not all(isinstance(entry, str) for entry in given.flat):
        raise InputError(f"text must hold a string for each clip of the leading axes {shape}, not {text!r:.80}.")
    return list(given.ravel().repeat(math.prod(shape[given.ndim :])))
