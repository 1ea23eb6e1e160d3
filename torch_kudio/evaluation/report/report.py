"""The result of a run."""

import math
import os
import shutil
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ...catalog import CATALOG
from ...errors import InputError
from ..corpus.listing import PathLike
from ..corpus.pairing import group_columns
from ..settings import DETAIL_COLUMNS, GROUP_PREFIX, LEADING_COLUMNS, Row
from . import notes, plot, storage, tables
from .atomic import replacing
from .means import Block, Cell, Mean, summarise
from .tables import Column

if TYPE_CHECKING:
    import pandas

_STATISTICS = ("mean", "low", "high", "files", "diff", "diff_low", "diff_high")
_PLOT_SUFFIXES = (".pdf", ".svg", ".jpg", ".jpeg", ".tif", ".tiff")


class Report:
    """Scores for each file, and their summary. `evaluate` and `Report.load` make one.

    Attributes:
        metrics: The names of the metrics.
        groups: The columns of `per_file` that came from a manifest.
        baseline: The name of the system that the others are compared with, or None.
        unmatched: For each system, the names of its files that have no reference.
        settings: The inputs and options of the run.
        versions: The versions of the packages that computed it.
    """

    def __init__(
        self,
        rows: Sequence[Row],
        *,
        metrics: Sequence[str],
        groups: Sequence[str] = (),
        baseline: str | None = None,
        unmatched: Mapping[str, Sequence[str]] | None = None,
        hints: Sequence[str] = (),
        settings: Mapping[str, Any] | None = None,
        versions: Mapping[str, str] | None = None,
    ) -> None:
        self.metrics, self.groups, self.baseline = list(metrics), list(groups), baseline
        self.unmatched = {system: list(names) for system, names in (unmatched or {}).items()}
        self.settings, self.versions = dict(settings or {}), dict(versions or {})
        self._rows = sorted(rows, key=lambda row: row["system"] != baseline)
        self._hints = list(hints)

    @classmethod
    def load(cls, path: PathLike, *, baseline: str | None = None) -> "Report":
        """Read what `to_csv` or `to_json` wrote, in this release or an earlier one. A CSV names no `baseline`."""
        rows, arguments = storage.read(os.fspath(path))
        systems = list(dict.fromkeys(row["system"] for row in rows))
        if baseline is not None:
            arguments["baseline"] = baseline
        if arguments.get("baseline") not in (None, *systems):
            raise InputError(f"The baseline must be one of {', '.join(systems)}, not {arguments['baseline']!r}.")
        return cls(rows, **arguments)

    @cached_property
    def per_file(self) -> "pandas.DataFrame":
        """A row for each system and file: `system`, `id`, `status`, `reason`, the metrics, and details."""
        import pandas

        kinds = {**DETAIL_COLUMNS, **dict.fromkeys(self.metrics, "float64"), **dict.fromkeys(self.groups, "str")}
        columns = {}
        for name in self._columns:
            if kinds.get(name, "str") == "str":  # Arrow's strings cannot hold every file name.
                columns[name] = pandas.Series([row.get(name, "") for row in self._rows], dtype=object)
            else:
                columns[name] = pandas.Series([row.get(name) for row in self._rows], dtype=kinds[name])
        return pandas.DataFrame(columns)

    @cached_property
    def summary(self) -> "pandas.DataFrame":
        """A row for each system, and each metric's mean under its name.

        `<name>_low` and `<name>_high` bound the 95% interval and `<name>_files` counts the files. With a baseline,
        `<name>_diff`, `<name>_diff_low` and `<name>_diff_high` give the paired difference from it.
        """
        return self.by()

    @property
    def notes(self) -> list[str]:
        """What a reader of the table should know: failures, unmatched names, conversions, delays."""
        return [*notes.describe(self._rows, self.unmatched), *self._hints]

    @property
    def failed(self) -> int:
        """The number of rows that failed."""
        return sum(row["status"] == "failed" for row in self._rows)

    def by(self, *columns: str) -> "pandas.DataFrame":
        """The summary for each combination of values in a manifest's columns, which lead the index."""
        import pandas

        names, blocks = self._blocks(columns)
        statistics = _STATISTICS if self.baseline is not None else _STATISTICS[:4]
        index, records = [], []
        for group, block in blocks.items():
            for system, cells in block.items():
                index.append((*group, system))
                records.append([value for cell in cells.values() for value in _numbers(cell)[: len(statistics)]])
        headings = [name if kind == "mean" else f"{name}_{kind}" for name in self.metrics for kind in statistics]
        labels = pandas.MultiIndex.from_tuples(index, names=[*names, "system"])
        return pandas.DataFrame(records, labels if names else labels.get_level_values(0), headings)

    def table(self, format: str = "text", *, by: str | Sequence[str] = (), width: int | None = None) -> str:
        """The summary as `"text"`, `"markdown"` or `"latex"`. Text wraps at `width`, by default the terminal's."""
        if format not in tables.FORMATS:
            raise InputError(f"The format must be one of {', '.join(tables.FORMATS)}, not {format!r}.")
        names, blocks = self._blocks([by] if isinstance(by, str) else by)
        width = width or shutil.get_terminal_size((120, 24)).columns
        return tables.render(blocks, self._shown(), names, self.baseline, format, width)

    def to_csv(self, path: PathLike) -> None:
        """Write `per_file`."""
        with replacing(path) as file:
            file.write(storage.as_csv(self._rows, self._columns))

    def to_json(self, path: PathLike, *, by: Sequence[str | Sequence[str]] = ()) -> None:
        """Write the whole report, with a further summary for each column, or list of columns, in `by`."""
        summary = []
        for columns in ((), *([by] if isinstance(by, str) else by)):
            names, blocks = self._blocks([columns] if isinstance(columns, str) else columns)
            summary += [
                {"group": dict(zip(names, group, strict=True)), "system": system, "metric": metric}
                | {key: None if math.isnan(x) else x for key, x in zip(_STATISTICS, _numbers(cell), strict=True)}
                for group, block in blocks.items()
                for system, cells in block.items()
                for metric, cell in cells.items()
            ]
        content = {
            "versions": self.versions,
            "settings": self.settings,
            "metrics": self.metrics,
            "labels": {name: column.label for name, column in self._shown().items()},
            "groups": self.groups,
            "baseline": self.baseline,
            "unmatched": self.unmatched,
            "hints": self._hints,
            "summary": summary,
            "per_file": [{name: row.get(name) for name in self._columns} for row in self._rows],
        }
        with replacing(path) as file:
            file.write(storage.as_json(content))

    def plot(self, path: PathLike | None = None) -> Any:
        """A matplotlib figure of the distributions. Given a path, it is saved as a PNG, or as its extension says."""
        figure = plot.draw(self._rows, self._blocks(())[1][()], self._shown(), self.baseline)
        if path is not None:
            suffix = os.path.splitext(path)[1].lower()
            with replacing(path) as file:
                figure.savefig(file, format=suffix[1:] if suffix in _PLOT_SUFFIXES else "png")
        return figure

    def __repr__(self) -> str:
        return self.table()

    @cached_property
    def _columns(self) -> list[str]:
        used = {"sample_rate", "seconds", "note"}.union(*self._rows)
        details = [name for name in DETAIL_COLUMNS if name in used and name not in self.groups]
        return [*LEADING_COLUMNS, *self.metrics, *details, *self.groups]

    def _blocks(self, by: Sequence[str]) -> tuple[list[str], dict[tuple[str, ...], Block]]:
        """The names of the columns as the manifest has them, and the summary by them."""
        columns = group_columns(by, self.groups)
        names = [column.removeprefix(GROUP_PREFIX) for column in columns]
        return names, summarise(self._rows, self.metrics, self.baseline, columns)

    def _shown(self) -> dict[str, Column]:
        columns = {}
        for name in self.metrics:
            if entry := CATALOG.get(name):
                label = f"{entry.label} ({entry.unit})" if entry.unit else entry.label
                columns[name] = Column(label, 2 if entry.unit or entry.package else 3, entry.maximize)
            else:
                columns[name] = Column(name, 3, None)
        if "pesq" in columns and (labels := sorted({row["pesq_label"] for row in self._rows if "pesq_label" in row})):
            columns["pesq"] = columns["pesq"]._replace(label=" / ".join(labels))
        return columns


def _numbers(cell: Cell) -> tuple[float, ...]:
    """In the order of `_STATISTICS`."""
    return (*cell.mean, cell.files, *(cell.difference or Mean()))
