"""The option `source_axis`. Everything that has sources checks it here."""

from .convention import Batch, layout_is_known
from .errors import InputError, warn
from .formulas import shared
from .kernels.internals import at_trace_time
from .scores import Scores


def as_source_axis(source_axis: int | None, ndim: int) -> int:
    """The axis of the sources, counted from the end. Any axes between it and time are their channels.

    None is the second-last axis. That might hold channels if the signals have four axes or more, and so gets a warning.
    """
    if source_axis is None:
        if ndim > 3 and not layout_is_known():
            _warn_of_channels(ndim)
        return -2
    if source_axis == -2:
        return -2
    is_integer = isinstance(source_axis, int) and not isinstance(source_axis, bool)
    if not is_integer or not (-ndim <= source_axis < -1 or 0 <= source_axis < ndim - 1):
        raise InputError(f"source_axis is {source_axis!r}, which is no axis before time of signals with {ndim} axes.")
    return source_axis if source_axis < 0 else source_axis - ndim


def agreed_source_axis(given: list[int | None], ndim: int) -> int:
    """The one axis that a wrapper and the losses inside it name. It is enough for one of them to name it."""
    axes = [as_source_axis(axis, ndim) for axis in given if axis is not None]
    if not axes:
        return as_source_axis(None, ndim)
    if min(axes) != max(axes):
        raise InputError(
            f"source_axis is both {max(axes)} and {min(axes)}. Give it once. For a metric that pools the channels of "
            "(..., stems, channels, time), such as usdr, it is always -3."
        )
    return axes[0]


@shared
def with_sources_last(batch: Batch, axis: int) -> Batch:
    """The rows in the order of `(..., channels, sources)`, so that each channel is a mixture of its own."""
    if axis == -2:
        return batch
    rows, time = batch.estimate.shape
    e = batch.estimate.reshape(*batch.shape, time).movedim(axis, -2)
    r = batch.reference.reshape(*batch.shape, time).movedim(axis, -2)
    lengths = None if batch.lengths is None else batch.lengths.reshape(batch.shape).movedim(axis + 1, -1).flatten()
    return Batch(e.reshape(rows, time), r.reshape(rows, time), lengths, tuple(e.shape[:-1]))


def with_sources_back(scores: Scores, axis: int) -> Scores:
    """Undo `with_sources_last` for scores, which have no time axis."""
    if axis == -2:
        return scores
    return Scores(scores.value.movedim(-1, axis + 1), scores.skipped.movedim(-1, axis + 1))


@at_trace_time
def _warn_of_channels(ndim: int) -> None:
    warn(
        f"The signals have {ndim} axes, and the second-last is taken for the sources. "
        "Pass source_axis=-3 for (..., sources, channels, time), or -2 to keep this."
    )
