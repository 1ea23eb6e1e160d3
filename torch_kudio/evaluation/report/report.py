"""The result of a run."""

import math
import os
import shutil
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ...errors import InputError
from ..corpus.items import group_columns
from ..corpus.listing import PathLike
from ..rows import GROUP_PREFIX, LABEL, SOURCE, SUMMARY, Row, described
from ..text import listed
from . import notes, page, plot, storage, tables
from . import worst as listening
from .atomic import plot_format, replacing
from .layout import Table, lay_out
from .statistics import Estimate
from .summary import Block, Cell, Summary

if TYPE_CHECKING:
    import pandas

_STATISTICS = ("mean", "low", "high", "files", "diff", "diff_low", "diff_high", "p", "improved")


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
        self._summaries: dict[tuple[str, ...], dict[tuple[str, ...], Block]] = {}

    @classmethod
    def load(cls, path: PathLike, *more: PathLike, baseline: str | None = None) -> "Report":
        """Read what `to_csv` or `to_json` wrote, in this release or an earlier one. A CSV names no `baseline`.

        Several results become one. A system that two of them score differently gets each file's name before its own.
        """
        rows, arguments = storage.read_all([os.fspath(entry) for entry in (path, *more)])
        systems = list(dict.fromkeys(row["system"] for row in rows))
        if baseline is not None:
            arguments["baseline"] = baseline
        if arguments.get("baseline") not in (None, *systems):
            raise InputError(f"The baseline must be one of {', '.join(systems)}, not {arguments['baseline']!r}.")
        return cls(rows, **arguments)

    def only(self, metrics: str | Sequence[str]) -> "Report":
        """The same report with some of its metrics, in the order given. A name also stands for `<name>_...`."""
        chosen = []
        for name in (x.strip() for x in (metrics.split(",") if isinstance(metrics, str) else metrics) if x.strip()):
            key = name if name in self.metrics else name.lower().replace("-", "_")
            if not (found := [key] if key in self.metrics else [x for x in self.metrics if x.startswith(f"{key}_")]):
                raise InputError(f"The results have no metric {name!r}. They have {', '.join(self.metrics)}.")
            chosen += found
        if not chosen:
            raise InputError(f"Name at least one of the metrics {', '.join(self.metrics)}.")
        gone = {name + end for name in self.metrics if name not in chosen for end in ("", LABEL, SUMMARY)}
        rows = [{name: cell for name, cell in row.items() if name not in gone} for row in self._rows]
        kept = {name: getattr(self, name) for name in ("groups", "baseline", "unmatched", "settings", "versions")}
        return Report(rows, metrics=list(dict.fromkeys(chosen)), hints=self._hints, **kept)

    @cached_property
    def per_file(self) -> "pandas.DataFrame":
        """A row for each system and file, or stem: `system`, `id`, `status`, `reason`, the metrics, and details."""
        import pandas

        columns = {}
        for name, kind in self._columns.items():
            if kind == "str":  # Arrow's strings cannot hold every file name.
                columns[name] = pandas.Series([row.get(name, "") for row in self._rows], dtype=object)
            else:
                columns[name] = pandas.Series([row.get(name) for row in self._rows], dtype=kind)
        return pandas.DataFrame(columns)

    @cached_property
    def summary(self) -> "pandas.DataFrame":
        """A row for each system, and each metric's mean, median or pooled rate under its name.

        `<name>_low` and `<name>_high` bound the 95% interval and `<name>_files` counts the files. With a baseline,
        `<name>_diff`, `<name>_diff_low` and `<name>_diff_high` give the paired difference from it, `<name>_p` its
        p-value and `<name>_improved` the share of files that are better. Where each source has its rows, the index
        starts with the source, or "average".
        """
        return self.by()

    @property
    def notes(self) -> list[str]:
        """What a reader of the table should know: failures, unmatched names, conversions, delays."""
        apart = [
            f"{name} holds scores of different kinds, which are not compared: {listed(kinds, 9)}."
            for name in self.metrics
            if len(
                kinds := [
                    f"{x.output.label} as {key}" for key, x in self._summary.columns.items() if x.output.name == name
                ]
            )
            > 1
        ]
        rows = self._rows if self._per_source else [{**row, SOURCE: None} for row in self._rows]
        return [*notes.describe(rows, self.unmatched), *self._hints, *apart]

    @property
    def legend(self) -> str:
        """What the numbers in a table are."""
        kinds = {shown.output.summary for shown in self._summary.columns.values()}
        words = {
            "mean": "mean ± 95% interval",
            "median": "median [95% interval]",
            "pooled": "pooled rate [95% interval]",
        }
        text = " or ".join(words[kind] for kind in words if kind in kinds).capitalize()
        if not self._per_source and "permutation" in self._columns:
            text += " over files, each the mean of its sources"
        return text + ("; 'vs' rows are paired differences." if self.baseline is not None else ".")

    @property
    def failed(self) -> int:
        """The number of rows that failed."""
        return sum(row["status"] == "failed" for row in self._rows)

    def by(self, *columns: str) -> "pandas.DataFrame":
        """The summary for each combination of values in a manifest's columns or `sample_rate`, which lead the index."""
        import pandas

        names, blocks = self._blocks(columns)
        statistics = _STATISTICS if self.baseline is not None else _STATISTICS[:4]
        index, records = [], []
        for group, block in blocks.items():
            for system, cells in block.items():
                index.append((*group, system))
                records.append([value for cell in cells.values() for value in _numbers(cell)[: len(statistics)]])
        headings = [
            name if kind == "mean" else f"{name}_{kind}" for name in self._summary.columns for kind in statistics
        ]
        if repeated := [name for name in headings if headings.count(name) > 1]:
            raise InputError(f"The summary needs the column {repeated[0]!r} for a statistic. Rename that metric.")
        labels = pandas.MultiIndex.from_tuples(index, names=[*names, "system"])
        return pandas.DataFrame(records, labels if names else labels.get_level_values(0), headings)

    def table(
        self, format: str = "text", *, by: str | Sequence[str] = (), width: int | None = None, intervals: bool = True
    ) -> str:
        """The summary as `"text"`, `"markdown"` or `"latex"`. Text wraps at `width`, by default the terminal's."""
        table = self._table([by] if isinstance(by, str) else by, shares=format == "text", intervals=intervals)
        return _rendered(table, format, width)

    def to_csv(self, path: PathLike) -> None:
        """Write `per_file`."""
        with replacing(path) as file:
            file.write(storage.as_csv(self._rows, list(self._columns)))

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
            "labels": {name: shown.output.label for name, shown in self._summary.columns.items()},
            "groups": self.groups,
            "baseline": self.baseline,
            "unmatched": self.unmatched,
            "hints": self._hints,
            "summary": summary,
            "per_file": [{name: row.get(name) for name in self._columns} for row in self._rows],
        }
        # A reader of format 1 would take the mean of each column over all of a system's rows.
        means = [key for key, shown in self._summary.columns.items() if shown.output.summary == "mean"]
        with replacing(path) as file:
            file.write(storage.as_json(content, 1 if means == self.metrics and not self._per_source else 2))

    def to_html(
        self, path: PathLike, *, worst: int = 5, worst_by: str | None = None, by: Sequence[str | Sequence[str]] = ()
    ) -> None:
        """Write one page with the tables, the distributions, all rows, and the audio of the `worst` files."""
        groups = [
            [columns] if isinstance(columns, str) else columns for columns in ([by] if isinstance(by, str) else by)
        ]
        shown = [self._table(columns, shares=True) for columns in ((), *groups)]
        picks, about = listening.find(self._summary, worst, worst_by), self.versions | self.settings.get("models", {})
        content = page.render(
            self._summary, shown, self._columns, picks, legend=self.legend, notes=self.notes, about=about
        )
        with replacing(path) as file:
            file.write(content)

    def worst(self, count: int = 5, by: str | None = None, *, format: str = "text") -> str:
        """Tables of the worst files and of the largest losses against the baseline, by default by the first metric."""
        if (picks := listening.find(self._summary, count, by)) is None:
            raise InputError("No metric says whether higher is better. Tell it: tk.measure(metric, maximize=...).")
        return "\n\n".join(_rendered(table, format, None) for table in picks.tables(self.baseline))

    def plot(self, path: PathLike | None = None) -> Any:
        """A matplotlib figure of the distributions. Given a path, it is saved as a PNG, or as its extension says."""
        figure = plot.draw(self._summary, self._blocks(())[1])
        if path is not None:
            with replacing(path) as file:
                figure.savefig(file, format=plot_format(path))
        return figure

    def __repr__(self) -> str:
        return self.table()

    @cached_property
    def _columns(self) -> dict[str, str]:
        return storage.kinds_of(self._rows, self.metrics, self.groups)

    @property
    def _per_source(self) -> bool:
        return SOURCE in self._columns and SOURCE not in self.groups

    @cached_property
    def _summary(self) -> Summary:
        return Summary(
            self._rows, [described(name, self._rows) for name in self.metrics], self.baseline, self._per_source
        )

    def _blocks(self, by: Sequence[str]) -> tuple[list[str], dict[tuple[str, ...], Block]]:
        """The names of the columns as the manifest has them, then any source, and the summary by them."""
        columns = tuple(group_columns([name for name in by if name != SOURCE or not self._per_source], self.groups))
        if columns not in self._summaries:
            self._summaries[columns] = self._summary.blocks(columns)
        return [column.removeprefix(GROUP_PREFIX) for column in columns] + [SOURCE] * self._per_source, self._summaries[
            columns
        ]

    def _table(self, by: Sequence[str], **options: bool) -> Table:
        names, blocks = self._blocks(by)
        outputs = {key: shown.output for key, shown in self._summary.columns.items()}
        return lay_out(
            blocks,
            outputs,
            names[: len(names) - self._per_source],
            self.baseline,
            per_source=self._per_source,
            **options,
        )


def _rendered(table: Table, format: str, width: int | None) -> str:
    if format not in tables.FORMATS:
        raise InputError(f"The format must be one of {', '.join(tables.FORMATS)}, not {format!r}.")
    return tables.render(table, format, width or shutil.get_terminal_size((120, 24)).columns)


def _numbers(cell: Cell) -> tuple[float, ...]:
    """In the order of `_STATISTICS`."""
    return (*cell.mean, cell.files, *(cell.difference or Estimate()), cell.p, cell.improved)
