"""From the columns of a batch to the scores in its rows, for `evaluate` and for the callback's report."""

import math
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from ..catalog import OUTPUTS
from ..scoring.columns import Column
from .rows import NO_CLEAR_DELAY, Row

Values: TypeAlias = list[list[list[Any]]]  # By the source, the clip and the channel.


class RowFiller:
    """A batch's scores on the host. A row takes its clip's scores from here, summarised over sources and channels.

    Args:
        columns: The batch's columns.
        clips: How many clips it holds.
        by_source: Whether a row may be about one source alone.
    """

    def __init__(self, columns: Mapping[str, Column], clips: int, *, by_source: bool) -> None:
        self.columns = columns
        self._values = {name: _on_host(column, clips, by_source) for name, column in columns.items()}
        self._unlike_the_catalog = {name for name, column in columns.items() if column.output != OUTPUTS.get(name)}

    def fill(self, row: Row, clip: int, source: int | None) -> None:
        """Give a row the scores of one clip: of one of its sources or, with None, of all."""
        values = {name: _of_row(self._values[name], clip, source) for name in self.columns}
        failed = []
        skipped_by_reason: dict[str, list[str]] = {}
        for name, column in self.columns.items():
            output = column.output
            # A column that the catalog lacks is described even without a score, so that it shows in the table.
            if name in self._unlike_the_catalog and (values[name] or name not in OUTPUTS):
                row.outputs[name] = output

            if output.summary == "text":
                if any(values[name]):
                    row.texts[name] = " / ".join(dict.fromkeys(values[name]))
            elif not values[name]:
                if output.summarised:
                    skipped_by_reason.setdefault(column.skip_reason, []).append(output.label)
            else:
                score = values[name][0] if len(values[name]) == 1 else float(output.aggregate(values))
                if math.isfinite(score):
                    row.scores[name] = int(score) if output.summary in ("count", "sum") else score
                elif output.summarised:
                    failed.append(output.label)

        has_a_score = any(values[name] for name, column in self.columns.items() if column.output.summarised)
        if failed:
            row.fail(f"no score: {', '.join(failed)} failed")
        elif row.status == "ok" and not has_a_score:
            row.status = "skipped"
        if not row.reasons:  # A reason that is there already, such as a silent reference, explains the skips too.
            for reason, labels in skipped_by_reason.items():
                row.add_reason(f"{reason} for {', '.join(dict.fromkeys(labels))}")

    def fill_sources(self, row: Row, clip: int) -> None:
        """Give a row that covers several sources each one's own scores."""
        for name in row.scores:
            output = self.columns[name].output
            sources = range(len(self._values[name]))
            if not output.is_score or len(sources) == 1:
                continue
            row.by_source[name] = []
            for source in sources:
                values = {part: _of_row(self._values[part], clip, source) for part in (name, *output.parts)}
                row.by_source[name].append(float(output.aggregate(values)) if values[name] else None)


class ShiftFiller:
    """Says in the rows of the callback's report what `align` has done. The arguments are those of `RowFiller`."""

    def __init__(self, columns: Mapping[str, Column], clips: int, *, by_source: bool) -> None:
        self._delays: Values = []
        self._unshifted: Values = []
        aligned = [column for column in columns.values() if column.shift is not None]
        if aligned:
            # All metrics share one shift. The column with the most axes has it for each source and channel.
            column = max(aligned, key=lambda column: column.scores.value.ndim)
            assert column.shift is not None
            self._delays = _nested(column.shift.delay.cpu().numpy(), column, clips, by_source)
            self._unshifted = _nested(column.shift.unshifted.cpu().numpy(), column, clips, by_source)

    def fill(self, row: Row, clip: int, source: int | None) -> None:
        """Give a row the largest delay of its sources, and mark it if one of them is unshifted."""
        if not self._delays:
            return
        delay = max(_of_row(self._delays, clip, source), key=abs)
        row.delay = delay
        if row.sample_rate is not None:
            row.delay_ms = 1000 * delay / row.sample_rate
        if any(_of_row(self._unshifted, clip, source)):
            row.unshifted = True
            row.add_note(NO_CLEAR_DELAY)


def _of_row(sources: Values, clip: int, source: int | None) -> list[Any]:
    """The values for the sources and channels of one row, without those that were skipped."""
    pools_the_sources = len(sources) == 1
    if source is not None and not pools_the_sources:
        sources = [sources[source]]
    return [value for clips in sources for value in clips[clip] if value is not None]


def _on_host(column: Column, clips: int, by_source: bool) -> Values:
    """A column's numbers or texts, with None for what was skipped."""
    values = column.scores.value.detach().cpu().numpy().astype(object)
    if column.texts is not None:
        values.flat[:] = column.texts
    values[column.scores.skipped.cpu().numpy()] = None
    return _nested(values, column, clips, by_source)


def _nested(values: np.ndarray, column: Column, clips: int, by_source: bool) -> Values:
    """An array in the shape of a column's scores, as lists."""
    axis = column.sources_at
    if axis is None or not by_source:
        return [values.reshape(clips, -1).tolist()]
    return [values.take([source], axis).reshape(clips, -1).tolist() for source in range(values.shape[axis])]
