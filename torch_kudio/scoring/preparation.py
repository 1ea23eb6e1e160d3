"""`prepare`: from what a caller passes as the estimate and the reference to checked `Signals`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..catalog.selection import implies_stems
from ..convention import (
    LEAST_PADDED_TIME,
    Lengths,
    PairLengths,
    Signal,
    as_signal,
    as_signals,
    as_whole_pair,
    check_unequal_times,
    is_length_pair,
    moved,
    warn_of_shared_lengths,
)
from ..errors import InputError, ItemWarning, warn
from ..measures import Measure
from ..sources import as_source_axis
from .aligning import DelaySearch, find_delays, lengths_differ
from .matching import match_sources
from .signals import Signals

Clips: TypeAlias = Signal | Sequence[Signal]  # One tensor or array, or a list of clips of any lengths.
Text: TypeAlias = str | Sequence[Any] | None
ListLengths: TypeAlias = tuple[Tensor | None, Tensor | None]  # Of the estimate and the reference, if they are lists.

_ANY_DELAY = DelaySearch()
_UNSHIFTED = (
    "align=True has found no clear delay for {}, and scores without a shift. If you know the delays, take them out "
    "before scoring."
)
_SHIFTED_UNALIKE = (
    "The improvements of {} are NaN, as align=True has found a clear delay for only one of the estimate and the "
    "mixture. If you know the delays, take them out before scoring."
)


def prepare(
    estimate: Clips,
    reference: Clips | None,
    sample_rate: int | None,
    measures: Sequence[Measure],
    *,
    lengths: PairLengths = None,
    text: Text = None,
    align: bool = False,
    search: DelaySearch = _ANY_DELAY,
    permute: bool = False,
    source_axis: int | None = None,
    stems: bool = False,
    as_mixture_for: Signals | None = None,
) -> Signals:
    """Check an estimate against its reference, match its sources with `permute`, and find its delays with `align`.

    The arguments are those of `score`, and `search` says how the delays are found. To prepare the mixture, pass it
    as `estimate`, and the estimate's own signals as `as_mixture_for`.
    """
    has_reference = reference is not None
    is_mixture = as_mixture_for is not None
    if not has_reference:
        check_without_reference(measures, has_text=text is not None, align=align, permute=permute, stems=stems)
    stems = implies_stems(measures, stems)
    has_sources = permute or stems or any(measure.axes for measure in measures)

    # Make two tensors with as many axes each. Without a reference, the estimate stands on both sides.
    e, r, list_lengths = _as_tensors(estimate, reference, "mixture" if is_mixture else "estimate")
    if as_mixture_for is not None:
        named_axis = as_mixture_for.source_axis if stems or source_axis is not None else None
        e = _with_axes_of(e, (*as_mixture_for.shape, r.shape[-1]), named_axis, has_sources or named_axis is not None)
        if align or not has_reference:
            e = e.expand(*np.broadcast_shapes(e.shape[:-1], as_mixture_for.shape), -1)
        if not has_reference:
            r = e
    e, r = as_signals(e, r)
    if as_mixture_for is not None:
        axis = as_mixture_for.source_axis
    elif stems:
        axis = _axis_of_stems(source_axis, e)
    else:
        axis = as_source_axis(source_axis, e.ndim) if has_sources or align or source_axis is not None else -2

    # A caller who gives each signal its own lengths knows that they differ, and gets no remark on it.
    given_as_pair = is_length_pair(lengths, tuple(map(max, e.shape[:-1], r.shape[:-1])))
    caller_gave_both = given_as_pair and not is_mixture
    if list_lengths is not None:
        if lengths is not None:
            raise InputError("Clips in a list have their own lengths, so leave lengths out.")
        if is_mixture:
            list_lengths = _of_mixture(list_lengths, e.shape[-1])
        lengths = list_lengths
    elif given_as_pair and is_mixture:  # The mixture is as long as the reference or, without one, as the estimate.
        estimate_lengths, reference_lengths = cast(tuple[Lengths, Lengths], lengths)
        lengths = reference_lengths if has_reference else estimate_lengths

    some_metric_cuts = has_reference and not all(measure.whole for measure in measures)
    if some_metric_cuts and not caller_gave_both:
        _check_durations(e, r, list_lengths, align)

    some_metric_keeps_tails = any(m.whole and m.against == "reference" and m.extra != "pesq" for m in measures)
    if some_metric_keeps_tails and not is_mixture:
        warn_of_shared_lengths(e, r, lengths)

    permutation = None
    if permute and not is_mixture:
        e, lengths, permutation = match_sources(
            e, r, lengths, axis, align=align, max_delay=search.max_delay, sample_rate=sample_rate
        )

    pair = as_whole_pair(e, r, lengths)
    texts = _text_of_each_row(text, pair.shape)

    signals = Signals(pair, sample_rate, axis, stems, is_mixture, texts, permutation)
    if not align:
        return signals
    return _with_delays(signals, search, as_mixture_for, warn_of_lengths=not caller_gave_both)


def _with_delays(
    signals: Signals, search: DelaySearch, as_mixture_for: Signals | None, *, warn_of_lengths: bool
) -> Signals:
    """Find the signals' delays. A mixture that correlates weakly is shifted if its delay agrees with its estimate's."""
    of_estimate = None if as_mixture_for is None else as_mixture_for.delays
    if of_estimate is not None:
        search = search._replace(usual=torch.where(of_estimate.clear, of_estimate.found, math.nan))
    delays = find_delays(signals.pair, signals.source_axis, signals.sample_rate, search)
    if warn_of_lengths:
        uneven = lengths_differ(signals.pair, delays)
        _warn_of_items("The signals of {} differ in time by more than their delay.", uneven)
    return replace(signals, delays=delays)


def warn_of_delays_left_in(estimate: Signals, mixture: Signals | None = None) -> None:
    """Name the items that `align` has not shifted, for a caller who gets no row that says so."""
    if estimate.delays is None:
        return
    _warn_of_items(_UNSHIFTED, estimate.delays.unshifted)
    if mixture is not None and mixture.delays is not None:
        _warn_of_items(_SHIFTED_UNALIKE, estimate.delays.shift.unlike(mixture.delays.shift))


def _warn_of_items(template: str, mask: Tensor) -> None:
    items = mask.flatten().nonzero().flatten().tolist()
    if items:
        warn(ItemWarning(template, items, tuple(mask.shape)))


def check_without_reference(
    measures: Sequence[Measure], *, has_text: bool, align: bool, permute: bool, stems: bool
) -> None:
    """Refuse the metrics and options that need a reference, for a call that has none."""
    unavailable = ("reference",) if has_text else ("reference", "text")
    refused = [measure for measure in measures if measure.against in unavailable]
    if refused:
        names = ", ".join(measure.name for measure in refused)
        a_text_would_do = all(measure.against == "text" for measure in refused)
        raise InputError(f"{names} cannot be scored without a reference{' or a text' if a_text_would_do else ''}.")
    if align or permute or stems:
        raise InputError("Aligning, matching sources and scoring stems take a reference.")


def stacked(clips: Clips, name: str) -> tuple[Tensor, Tensor | None]:
    """A signal as one tensor. A list of clips is padded to the longest, and comes with the clips' lengths."""
    if not isinstance(clips, (list, tuple)):
        return as_signal(clips, name), None  # type: ignore[arg-type]
    signals = [as_signal(clip, name) for clip in clips]
    layouts = {(tuple(signal.shape[:-1]), signal.ndim, signal.device) for signal in signals}
    if len(layouts) != 1 or signals[0].ndim == 0:
        shapes = ", ".join(f"{(*shape, '...')} on {device}" for shape, _, device in layouts) or "none"
        raise InputError(f"The clips of the {name} must differ only in time, which is last, but there are: {shapes}.")
    lengths = [signal.shape[-1] for signal in signals]
    time = max(LEAST_PADDED_TIME, *lengths)
    padded = torch.stack([pad(signal, (0, time - signal.shape[-1])) for signal in signals])
    return padded, torch.tensor(lengths, device="cpu")


def _as_tensors(estimate: Clips, reference: Clips | None, name: str) -> tuple[Tensor, Tensor, ListLengths | None]:
    """Both signals as tensors on one device and, if either came as a list, the lengths of each one's clips."""
    e, estimate_lengths = stacked(estimate, name)
    r, reference_lengths = (e, estimate_lengths) if reference is None else stacked(reference, "reference")
    if estimate_lengths is not None and reference_lengths is not None and len(e) != len(r):
        raise InputError(f"The lists must hold as many clips, but there are {len(e)} for {len(r)} references.")

    both_are_tensors = isinstance(estimate, Tensor) and isinstance(reference, Tensor)
    if e.device != r.device and not both_are_tensors:  # Arrays and lists follow the other signal to its GPU.
        device = r.device if e.is_cpu else e.device
        e, r = moved(e, device), moved(r, device)

    if estimate_lengths is None and reference_lengths is None:
        return e, r, None
    return e, r, (estimate_lengths, reference_lengths)


def _axis_of_stems(source_axis: int | None, estimate: Tensor) -> int:
    """Stems are always `(..., stems, channels, time)`."""
    if estimate.ndim < 3:
        shape = tuple(estimate.shape)
        raise InputError(f"Stems are (..., stems, channels, time), not {shape}. For mono, add an axis: unsqueeze(-2).")
    if source_axis not in (None, -2) and as_source_axis(source_axis, estimate.ndim) != -3:
        raise InputError(f"Stems are (..., stems, channels, time), so source_axis cannot be {source_axis}.")
    return -3


def _of_mixture(list_lengths: ListLengths, mixture_time: int) -> ListLengths:
    """A mixture that comes as one padded tensor, beside a list of references, has the references' lengths."""
    mixture_lengths, reference_lengths = list_lengths
    if mixture_lengths is None and reference_lengths is not None:
        return reference_lengths.clamp(max=mixture_time), reference_lengths
    return list_lengths


def _with_axes_of(mixture: Tensor, shape: tuple[int, ...], source_axis: int | None, has_sources: bool) -> Tensor:
    """The mixture with the axes of a reference of this shape. If that has sources, the mixture may lack their axis."""

    def fits(signal: Tensor) -> bool:
        sizes = zip(signal.shape[:-1], shape, strict=False)
        return signal.ndim == len(shape) and all(size == other or 1 in (size, other) for size, other in sizes)

    given = tuple(mixture.shape)
    lacks_one_axis = 0 < mixture.ndim == len(shape) - 1
    if has_sources and lacks_one_axis:
        # Without source_axis, (batch, 2, time) might be a stereo mixture of (batch, stems, 2, time).
        ambiguous = source_axis is None and len(shape) > 3 and given[-2] > 1 and fits(mixture.unsqueeze(-3))
        if not ambiguous:  # Otherwise it keeps its shape, which the next check refuses.
            mixture = mixture.unsqueeze(source_axis or -2)
    if not fits(mixture):
        raise InputError(
            f"The mixture {given} does not match the reference {shape}. Give it an axis of size 1 where the sources "
            "are: unsqueeze(-2) for (..., sources, time), unsqueeze(-3) for (..., sources, channels, time)."
        )
    return mixture


def _check_durations(estimate: Tensor, reference: Tensor, list_lengths: ListLengths | None, align: bool) -> None:
    """Apply the convention's rule for signals of unequal length: a warning, or an error if one is under half as long.

    With `align` only an estimate that is far too short counts, as the reference may be found inside a long recording.
    """
    estimate_time, reference_time = estimate.shape[-1], reference.shape[-1]
    if list_lengths is not None and len(estimate) == len(reference):  # Check the pair of clips that differs most.
        estimate_lengths, reference_lengths = list_lengths
        estimate_times = [estimate_time] * len(estimate) if estimate_lengths is None else estimate_lengths.tolist()
        reference_times = [reference_time] * len(estimate) if reference_lengths is None else reference_lengths.tolist()

        def scored_share(times: tuple[int, int]) -> float:
            estimate_samples, reference_samples = times
            expected = reference_samples if align else max(estimate_samples, reference_samples)
            return (min(estimate_samples, reference_samples) + 1) / (expected + 1)  # The 1 allows for empty clips.

        estimate_time, reference_time = min(zip(estimate_times, reference_times, strict=True), key=scored_share)

    if estimate_time == reference_time or (align and 2 * estimate_time >= reference_time):
        return
    check_unequal_times(estimate[..., :estimate_time], reference[..., :reference_time])


def _text_of_each_row(text: Text, shape: tuple[int, ...]) -> list[str] | None:
    """The caller's texts cover the first leading axes. Repeat each for the sources and channels of its clip."""
    if text is None:
        return None
    texts = np.array(text, dtype=object)
    if not shape and texts.size == 1:  # A single clip's text may come in a list.
        texts = texts.reshape(())
    if texts.shape != shape[: texts.ndim] or not all(isinstance(entry, str) for entry in texts.flat):
        raise InputError(f"text must hold a string for each clip of the leading axes {shape}, not {text!r:.80}.")
    return list(texts.ravel().repeat(math.prod(shape[texts.ndim :])))
