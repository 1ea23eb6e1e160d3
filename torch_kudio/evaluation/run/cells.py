"""From the columns of a batch to the cells of its rows, for a run and for the callback's report."""

import math
from collections.abc import Mapping
from typing import Any

from ...aggregation import aggregate
from ...scoring import Column
from ..rows import Row, description, fail, remark


class Cells:
    """A batch's columns on the host, each as `[source][clip][track]`. A column that pools the sources has one."""

    def __init__(self, columns: Mapping[str, Column], clips: int) -> None:
        self.columns = columns
        self.descriptions = {name: description(column.output) for name, column in columns.items()}
        self.tracks = {name: _tracks(column, clips) for name, column in columns.items()}

    def fill(self, row: Row, clip: int, source: int | None) -> None:
        """Give a row each score over the tracks that it applies to: those of one source, or of all."""
        values = {
            name: [x for own in (sources if source is None else [sources[source % len(sources)]]) for x in own[clip]]
            for name, sources in self.tracks.items()
        }
        kept = {name: [x for x in own if x is not None] for name, own in values.items()}
        failed, skipped = [], {}
        for name, (output, measure, *_) in self.columns.items():
            own = kept[name]
            row.update(self.descriptions[name] if own or not measure.built_in else {})
            if output.summary == "text":
                row.update({name: " / ".join(dict.fromkeys(own))} if any(own) else {})
            elif not own:
                skipped.update({output.label: measure.skipped} if output.summarised else {})
            elif math.isfinite(value := own[0] if len(own) == 1 else float(aggregate(output, kept))):
                row[name] = int(value) if output.summary in ("count", "sum") else value
            elif output.summarised:
                failed.append(output.label)
        if failed:
            fail(row, f"no score: {', '.join(failed)} failed")
        elif row["status"] == "ok" and not any(
            kept[name] for name, column in self.columns.items() if column.output.summarised
        ):
            row["status"] = "skipped"
        for reason in dict.fromkeys(skipped.values()) if "reason" not in row else ():
            remark(row, "reason", f"{reason} for {', '.join(label for label in skipped if skipped[label] == reason)}")


def _tracks(column: Column, clips: int) -> list[list[list[Any]]]:
    """With None for what was skipped."""
    value, skipped = (field.detach().cpu().numpy() for field in column.scores)
    cells = value.astype(object)
    if column.texts is not None:
        cells.flat[:] = column.texts
    cells[skipped] = None
    if column.source_axis is None:
        return [cells.reshape(clips, -1).tolist()]
    return [
        cells.take([index], column.source_axis).reshape(clips, -1).tolist()
        for index in range(cells.shape[column.source_axis])
    ]
