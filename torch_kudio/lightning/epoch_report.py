"""A report of batches that were scored in memory, as in a validation epoch."""

from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest
from typing import Any, NamedTuple, TypeAlias

from ..evaluation.report.report import Report
from ..evaluation.rows import SOURCE, Row
from ..evaluation.run.cells import Cells
from ..evaluation.run.evaluate import versions
from ..metrics import epoch, ledger
from ..scoring import Column

_SYSTEMS = ("estimate", "mixture")
Clips: TypeAlias = tuple[list[list[Row]], list[str]]  # The rows of each clip, and the names of the metrics.


class Scored(NamedTuple):
    """One batch."""

    systems: list[dict[str, Column]]  # The estimate's columns, then the mixture's.
    ids: ledger.Ids
    rates: list[int]
    stems: epoch.Stems | None


def rows_of(batches: Sequence[Scored], rank: int, ranks: int) -> Clips:
    """One rank's rows. A clip without an id gets its place in the dataset, as `DistributedSampler` deals them out."""
    clips: list[list[Row]] = []
    for batch in batches:
        clips += _of_batch(batch, len(clips) * ranks + rank, ranks)
    names = (name for batch in batches for name, column in batch.systems[0].items() if column.output.summarised)
    return clips, list(dict.fromkeys(names))


def merged(ranks: Sequence[Clips]) -> tuple[list[Row], list[str]]:
    """The rows of all ranks with each id once, as first seen, and the names of the metrics."""
    clips: dict[str, list[Row]] = {}
    for rows in filter(None, chain(*zip_longest(*(own for own, _ in ranks)))):
        clips.setdefault(rows[0]["id"], rows)
    return [*chain(*clips.values())], list(dict.fromkeys(name for _, names in ranks for name in names))


def report(rows: list[Row], metrics: list[str], settings: dict[str, Any]) -> Report:
    """The report, with any mixture as its baseline."""
    baseline = next((_SYSTEMS[1] for row in rows if row["system"] == _SYSTEMS[1]), None)
    return Report(rows, metrics=metrics, baseline=baseline, settings=settings, versions=versions())


def _of_batch(batch: Scored, first: int, step: int) -> Iterator[list[Row]]:
    shapes = [tuple(column.scores.value.shape) for column in batch.systems[0].values()]
    names = ledger.names_of(batch.ids, min(shapes, key=len), first, step)
    if not names:
        return
    axes = [
        (c.scores.value.shape[c.source_axis])
        for c in batch.systems[0].values()
        if c.source_axis and batch.stems is not None
    ]
    stems = epoch.stem_names(batch.stems or True, axes[0]) if axes else []
    tables = [
        Cells(columns if stems else {name: c._replace(source_axis=None) for name, c in columns.items()}, len(names))
        for columns in batch.systems
    ]
    for clip, name in enumerate(names):
        rows, rate = [], batch.rates[clip * len(batch.rates) // len(names)]
        for system, cells in zip(_SYSTEMS, tables, strict=False):
            for source in range(len(stems)) or [None]:
                row: Row = {"system": system, "id": name, "status": "ok", "sample_rate": rate}
                cells.fill(row, clip, source)
                rows.append(row if source is None else row | {SOURCE: stems[source]})
        yield rows
