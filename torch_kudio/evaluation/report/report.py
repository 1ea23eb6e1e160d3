"""`Report`: the result of a run, as tables, as DataFrames and as files."""

import math
import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ...catalog.names import split_names
from ...errors import InputError
from .. import row_format
from ..corpus.breakdowns import Breakdown, find_breakdowns
from ..corpus.listing import PathLike
from ..row_format import BY_SOURCE_SUFFIX, SOURCE, Cells
from ..rows import TEST_SET, Row
from . import notes, plot, storage, tables
from .atomic import plot_format, replacing
from .layout import Table, lay_out, legend_of
from .merging import StoredReport, merge_reports, merge_test_sets
from .page.rendering import render as render_page
from .statistics import Interval
from .summary import Block, ScoreArrays, SystemScore
from .wide import lay_out_wide
from .worst import DEFAULT_COUNT, columns_named, find_worst

if TYPE_CHECKING:
    import pandas

_FACTS = ("metrics", "groups", "baseline", "unmatched", "settings", "versions")


class Report:
    """The scores of each file, and their summary. It prints as a table.

    `evaluate`, `Report.load` and `ScoreCallback.report` make one. `per_file` is a DataFrame with a row for each system
    and file, and `summary` is one with a row for each system.

    Args:
        rows: The result of each system on each file. A dict with the columns of `per_file` will do for each.
        metrics: The names of the metrics that tables show.
        groups: The columns of `per_file` that hold the user's labels, from a manifest or a pattern.
        baseline: The name of the system that the others are compared with, or None.
        unmatched: For each system, the names of its files that have no reference.
        hints: Advice to add to the `notes`.
        settings: The inputs and options of the run.
        versions: The versions of the packages that computed it.

    All but `rows` and `hints` are also attributes.

    Example:
        >>> from torch_kudio import evaluate, samples
        >>> noisy, clean = samples.noisy_pair(clips=3, snr_db=10)
        >>> report = evaluate(list(clean), {"noisy": list(noisy)}, sample_rate=16000, metrics="snr")
        >>> report.per_file["snr"].round(1).tolist()
        [10.0, 10.0, 10.0]
        >>> print(report.table("markdown", intervals=False))
        | system | SNR (dB) ↑ |
        | :-- | --: |
        | noisy | 10.00 |
        | files | 3 |
    """

    def __init__(
        self,
        rows: Sequence[Row] | Sequence[Mapping[str, Any]],
        *,
        metrics: Sequence[str],
        groups: Sequence[str] = (),
        baseline: str | None = None,
        unmatched: Mapping[str, Sequence[str]] | None = None,
        hints: Sequence[str] = (),
        settings: Mapping[str, Any] | None = None,
        versions: Mapping[str, str] | None = None,
    ) -> None:
        self.metrics = list(metrics)
        self.groups = list(groups)
        self.baseline = baseline
        self.unmatched = {system: list(names) for system, names in (unmatched or {}).items()}
        self.settings = dict(settings or {})
        self.versions = dict(versions or {})
        self._hints = list(hints)

        given: list[Any] = list(rows)
        if not all(isinstance(row, Row) for row in given):
            given.sort(key=lambda cells: cells["system"] != baseline)  # Its lines decide how a column is summarised.
            given = row_format.to_rows(given, self.metrics, self.groups)
        self._rows: list[Row] = sorted(given, key=lambda row: row.system != baseline)  # The baseline comes first.
        self._blocks_by_breakdowns: dict[tuple[Breakdown, ...], dict[tuple[str, ...], Block]] = {}

    @classmethod
    def load(
        cls, path: PathLike | Mapping[str, PathLike | Sequence[PathLike]], *more: PathLike, baseline: str | None = None
    ) -> "Report":
        """Read what `to_csv` or `to_json` wrote to `path`, in this release or an earlier one.

        With `more` paths, the files become one report. A system that two of them score differently gets each file's
        name before its own. `baseline` names the system that the others are compared with, which a CSV does not record.

        A dict names test sets, each with a path or a list of paths: `{"libri": "a.json", "vctk": "b.json"}`. Every
        summary then keeps them apart, by the label `test_set`.
        """
        if not isinstance(path, Mapping):
            lines, facts = _read([path, *more])
        elif more or not all([path, *path.values()]):
            raise InputError("Give either paths, or one dict with at least one path for each test set.")
        else:
            lines, facts = merge_test_sets({str(name): _read(paths) for name, paths in path.items()})
        if baseline is not None:
            facts["baseline"] = baseline
        systems = list(dict.fromkeys(cells["system"] for cells in lines))
        if facts.get("baseline") not in (None, *systems):
            raise InputError(f"The baseline must be one of {', '.join(systems)}, not {facts['baseline']!r}.")
        return cls(lines, **facts)

    def only(self, metrics: str | Sequence[str]) -> "Report":
        """The same report with some of its `metrics`, in the order given. "dnsmos" stands for all `dnsmos_...`."""
        names = split_names(metrics) if isinstance(metrics, str) else metrics
        chosen = []
        for name in filter(None, map(str.strip, names)):
            columns = columns_named(name, self.metrics)
            if not columns:
                raise InputError(f"The results have no metric {name!r}. They have {', '.join(self.metrics)}.")
            chosen += columns
        if not chosen:
            raise InputError(f"Name at least one of the metrics {', '.join(self.metrics)}.")

        dropped = set(self.metrics) - set(chosen)
        rows = []
        for row in self._rows:
            scores = {name: score for name, score in row.scores.items() if name not in dropped}
            outputs = {name: output for name, output in row.outputs.items() if name not in dropped}
            options = {name: text for name, text in row.scored_with.items() if name not in dropped}
            by_source = {name: values for name, values in row.by_source.items() if name not in dropped}
            rows.append(replace(row, scores=scores, outputs=outputs, scored_with=options, by_source=by_source))
        return Report(
            rows,
            metrics=list(dict.fromkeys(chosen)),
            groups=self.groups,
            baseline=self.baseline,
            unmatched=self.unmatched,
            hints=self._hints,
            settings=self.settings,
            versions=self.versions,
        )

    @cached_property
    def per_file(self) -> "pandas.DataFrame":
        """A row for each system and file, or stem: `system`, `id`, `status`, `reason`, the metrics, and details."""
        import pandas

        columns = {}
        for name, dtype in self._column_types.items():
            if dtype == "str":  # Arrow's strings cannot hold every file name, so these are Python's.
                columns[name] = pandas.Series([cells.get(name, "") for cells in self._lines], dtype=object)
            else:
                columns[name] = pandas.Series([cells.get(name) for cells in self._lines], dtype=dtype)
        return pandas.DataFrame(columns)

    @cached_property
    def summary(self) -> "pandas.DataFrame":
        """A row for each system, with each metric's mean, median or pooled rate under its name.

        `<name>_low` and `<name>_high` bound the 95% interval, and `<name>_files` counts the files. With a baseline,
        `<name>_diff`, `<name>_diff_low` and `<name>_diff_high` give the paired difference from it, `<name>_p` its
        p-value and `<name>_improved` the share of files that are better. If each source has its own rows, the index
        starts with the source, or "average". Named test sets come before that.
        """
        return self.by()

    @property
    def notes(self) -> list[str]:
        """What a reader of the table should know: failures, unmatched names, conversions, delays."""
        return [
            *notes.about_files(self._rows, self.unmatched),
            *self._hints,
            *notes.about_kinds(self._arrays),
            *notes.about_rates(self._rows),
            *notes.about_coverage(self._arrays),
            *notes.about_stem_groups(self._arrays),
            *notes.about_obstacles(self._arrays),
        ]

    @property
    def legend(self) -> str:
        """A sentence that says what the numbers in a table are."""
        legend = legend_of(column.output for column in self._arrays.columns.values()) + self._about_sources
        if self._arrays.baseline_of:
            legend += "; 'vs' rows are paired differences"
        return f"{legend}."

    @property
    def failed(self) -> int:
        """The number of rows that have failed."""
        return sum(row.status == "failed" for row in self._rows)

    def by(self, *columns: str | Sequence[str]) -> "pandas.DataFrame":
        """`summary` for each combination of values in a manifest's `columns` or "sample_rate". They lead the index.

        A column of numbers can be binned at some edges, as in "snr:0,5,10".
        """
        import pandas

        names = [name for argument in columns for name in _as_list(argument)]
        key_names, blocks = self._blocks(names)
        index = []
        records = []
        for key, block in blocks.items():
            for system, results in block.items():
                index.append((*key, system))
                records.append(self._summary_record(results))
        labels = pandas.MultiIndex.from_tuples(index, names=[*key_names, "system"])
        return pandas.DataFrame(records, index=labels if key_names else labels.get_level_values(0))

    def table(
        self,
        format: str = "text",
        *,
        by: str | Sequence[str] = (),
        width: int | None = None,
        intervals: bool = True,
        wide: bool = False,
    ) -> str:
        """The summary as a table.

        Args:
            format: "text", "markdown" or "latex".
            by: A manifest's columns, or `sample_rate`. Each combination of their values gets a section. A column of
                numbers can be binned at some edges, as in "snr:0,5,10".
            width: Where text wraps. The default is the terminal's width.
            intervals: Whether to show the 95% intervals.
            wide: Whether to give it a paper's shape: a row for each system, and a column for each group or stem.
        """
        table = self._table(_as_list(by), show_improved=format == "text", intervals=intervals, wide=wide)
        return _rendered(table, format, width)

    def to_csv(self, path: PathLike) -> None:
        """Write `per_file` to `path`."""
        with replacing(path) as file:
            file.write(storage.as_csv(self._lines, list(self._column_types)))

    def to_json(self, path: PathLike, *, by: Sequence[str | Sequence[str]] = ()) -> None:
        """Write the whole report to `path`, with a further summary for each column, or list of columns, in `by`."""
        columns = self._arrays.columns
        content = {
            "versions": self.versions,
            "settings": self.settings,
            "metrics": self.metrics,
            "labels": {key: column.output.label for key, column in columns.items()},
            "groups": self.groups,
            "baseline": self.baseline,
            "unmatched": self.unmatched,
            "hints": self._hints,
            "summary": [entry for grouping in self._groupings(by) for entry in self._summary_as_json(grouping)],
            "per_file": [self._line_as_json(cells) for cells in self._lines],
        }
        # A reader of format 1 takes the mean of each metric over all of a system's rows. So the file gets that version
        # only if all metrics are plain means of one kind, and there are no rows per source.
        means = [key for key, column in columns.items() if column.output.summary == "mean"]
        fits_format_1 = means == self.metrics and not self._arrays.per_source
        with replacing(path) as file:
            file.write(storage.as_json(content, 1 if fits_format_1 else 2))

    def to_html(
        self,
        path: PathLike,
        *,
        worst: int = DEFAULT_COUNT,
        worst_by: str | None = None,
        by: Sequence[str | Sequence[str]] = (),
    ) -> None:
        """Write a page to `path` with the tables, the distributions, all rows, and the audio of the `worst` files.

        `worst_by` names the metric that ranks them, by default the first. `by` adds tables as in `to_json`.
        """
        content = render_page(
            self._arrays,
            [self._table(grouping, show_improved=True) for grouping in self._groupings(by)],
            self._lines,
            self._column_types,
            self.groups,
            worst=worst,
            worst_by=worst_by,
            legend=self.legend,
            notes=self.notes,
            about=self.versions | self.settings.get("models", {}),
        )
        with replacing(path) as file:
            file.write(content)

    def worst(self, count: int = DEFAULT_COUNT, by: str | None = None, *, format: str = "text") -> str:
        """A table of the `count` worst files, and one of the largest losses against the baseline.

        `by` names the metric that ranks them, by default the first. `format` is as for `table`.
        """
        ranking = find_worst(self._arrays, count, by)
        if ranking is None:
            raise InputError("No metric says whether higher is better. Tell it: tk.measure(metric, maximize=...).")
        return "\n\n".join(_rendered(table, format, None) for table in ranking.tables(self.baseline))

    def plot(self, path: PathLike | None = None) -> Any:
        """A matplotlib figure of the distributions. Given a `path`, it is saved as a PNG or by its extension."""
        _, blocks = self._blocks(())
        figure = plot.draw(self._arrays, blocks)
        if path is not None:
            with replacing(path) as file:
                figure.savefig(file, format=plot_format(path))
        return figure

    def __repr__(self) -> str:
        return self.table()

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the rows as files do, and no summaries, so that later releases can open it."""
        return {name: getattr(self, name) for name in _FACTS} | {"_rows": self._lines, "_hints": self._hints}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Report.__init__(self, state["_rows"], hints=state["_hints"], **{name: state[name] for name in _FACTS})

    @cached_property
    def _lines(self) -> list[Cells]:
        """The rows as they are saved."""
        return [row_format.to_cells(row) for row in self._rows]

    @cached_property
    def _column_types(self) -> dict[str, str]:
        return row_format.column_types(self._lines, self.metrics, self.groups)

    @cached_property
    def _arrays(self) -> ScoreArrays:
        return ScoreArrays(self._rows, self.metrics, self.baseline)

    @property
    def _about_sources(self) -> str:
        """What a legend adds if each row covers several sources."""
        rows_cover_sources = not self._arrays.per_source and any(row.permutation for row in self._rows)
        return " over files, each the mean of its sources" if rows_cover_sources else ""

    def _breakdowns(self, by: Sequence[str]) -> tuple[Breakdown, ...]:
        """What a summary is split by, apart from the sources. Named test sets are never pooled."""
        if self._arrays.per_source:  # The blocks are split by source anyway.
            by = [name for name in by if name != SOURCE]
        breakdowns = find_breakdowns(by, self.groups)
        if self._arrays.has_test_sets and Breakdown(TEST_SET) not in breakdowns:
            breakdowns.insert(0, Breakdown(TEST_SET))
        return tuple(breakdowns)

    def _groupings(self, by: Sequence[str | Sequence[str]]) -> list[list[str]]:
        """The columns of each table: none for the table of all files, and then those of each entry of `by`."""
        groupings: list[list[str]] = [[]]
        for columns in map(_as_list, _as_list(by)):
            repeats_the_first = self._arrays.has_test_sets and self._breakdowns(columns) == self._breakdowns([])
            if not repeats_the_first:
                groupings.append(columns)
        return groupings

    def _blocks(self, by: Sequence[str]) -> tuple[list[str], dict[tuple[str, ...], Block]]:
        """The summary's blocks by some columns, and the name of each part of their keys, as the user has named it."""
        breakdowns = self._breakdowns(by)
        if breakdowns not in self._blocks_by_breakdowns:
            self._blocks_by_breakdowns[breakdowns] = self._arrays.blocks(breakdowns)

        key_names: list[str] = []
        for breakdown in breakdowns:
            name = breakdown.name
            while name in key_names:  # One label comes twice with other edges, or a manifest has a `test_set` too.
                name += "'"
            key_names.append(name)
        if self._arrays.per_source:
            key_names.append(SOURCE)
        return key_names, self._blocks_by_breakdowns[breakdowns]

    def _table(self, by: Sequence[str], *, show_improved: bool, intervals: bool = True, wide: bool = False) -> Table:
        per_source = self._arrays.per_source
        key_names, blocks = self._blocks(by)
        outputs = {key: column.output for key, column in self._arrays.columns.items()}
        labels = key_names[:-1] if per_source else key_names  # The sources become the table's columns.
        if wide:
            return lay_out_wide(
                blocks,
                outputs,
                labels,
                self.baseline,
                per_source=per_source,
                intervals=intervals,
                after_legend=self._about_sources,
            )
        return lay_out(
            blocks,
            outputs,
            labels,
            self.baseline,
            per_source=per_source,
            show_improved=show_improved,
            intervals=intervals,
        )

    def _summary_record(self, results: Mapping[str, SystemScore]) -> dict[str, float]:
        """One system's row of `summary`."""
        record = {}
        for metric, result in results.items():
            for statistic, value in _statistics(result, compared=self.baseline is not None).items():
                name = metric if statistic == "mean" else f"{metric}_{statistic}"
                if name in record:
                    raise InputError(f"The summary needs the column {name!r} for a statistic. Rename that metric.")
                record[name] = value
        return record

    def _line_as_json(self, cells: Cells) -> Cells:
        by_source = {name: values for name, values in cells.items() if name.endswith(BY_SOURCE_SUFFIX)}
        return {name: cells.get(name) for name in self._column_types} | by_source

    def _summary_as_json(self, by: Sequence[str]) -> list[dict[str, Any]]:
        key_names, blocks = self._blocks(by)
        entries = []
        for key, block in blocks.items():
            for system, results in block.items():
                for metric, result in results.items():
                    entry = {"group": dict(zip(key_names, key, strict=True)), "system": system, "metric": metric}
                    statistics = _statistics(result, compared=True)
                    entries.append(entry | {name: None if math.isnan(x) else x for name, x in statistics.items()})
        return entries


def _read(files: PathLike | Sequence[PathLike]) -> StoredReport:
    """The results in one file, or those of several as one."""
    if isinstance(files, (str, os.PathLike)):
        files = [files]
    paths = [os.fspath(file) for file in files]
    return merge_reports(paths, [storage.read(path) for path in paths])


def _statistics(result: SystemScore, *, compared: bool) -> dict[str, float]:
    """A result's numbers under the names that the JSON format has fixed. "mean" also holds a median or a rate."""
    summary = result.summary
    statistics = {"mean": summary.value, "low": summary.low, "high": summary.high, "files": result.files}
    if compared:
        difference = result.difference or Interval()
        statistics |= {"diff": difference.value, "diff_low": difference.low, "diff_high": difference.high}
        statistics |= {"p": result.p, "improved": result.improved}
    return statistics


def _as_list(names: str | Sequence[Any]) -> list[Any]:
    return [names] if isinstance(names, str) else list(names)


def _rendered(table: Table, format: str, width: int | None) -> str:
    if format not in tables.FORMATS:
        raise InputError(f"The format must be one of {', '.join(tables.FORMATS)}, not {format!r}.")
    return tables.render(table, format, width or shutil.get_terminal_size((120, 24)).columns)
