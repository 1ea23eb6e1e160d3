"""A `Row` as the flat cells of a line in CSV or JSON, and back. The columns' suffixes and prefix are defined here.

Every later release must read what this writes: add to it, and never change it. docs/results.md describes the columns.
"""

import functools
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from ..catalog import OUTPUTS
from ..errors import InputError
from ..measures import Output
from .rows import Row, default_output

Cells: TypeAlias = dict[str, Any]  # By column. A value that does not exist has no entry.

SOURCE = "source"
LEADING_COLUMNS = ("system", "id", "status", "reason")  # With a row for each source, SOURCE follows the id.
# The columns after the metrics, with their dtypes in pandas. All but the note are attributes of a `Row`.
ALIGN_COLUMNS = {
    "delay": "Int64",
    "delay_ms": "float64",
    "correlation": "float64",
    "inverted": "boolean",
    "unshifted": "boolean",
}
_ROW_ATTRIBUTES = {
    **ALIGN_COLUMNS,
    "permutation": "str",
    "stem_group": "str",
    "sample_rate": "Int64",
    "seconds": "float64",
    "segment_start": "float64",
    "estimate_path": "str",
    "reference_path": "str",
}
DETAIL_COLUMNS = {**_ROW_ATTRIBUTES, "note": "str"}

# If an output is not as in the catalog, two more columns describe it.
HEADING_SUFFIX = "_label"  # Such as "PESQ (wb, LQO)".
RULE_SUFFIX = "_summary"  # Such as "mean, lower is better, 3 decimals".
OPTIONS_SUFFIX = "_scored_with"  # Every score has this one, such as "n_fft=512; mono".
SUFFIXES = (HEADING_SUFFIX, RULE_SUFFIX, OPTIONS_SUFFIX)
# Only JSON has these cells, which are lists. Their names hold spaces, as no label's does.
BY_SOURCE_SUFFIX = " of each source"
GROUP_PREFIX = "manifest_"  # For a user's label whose name is taken, such as `snr`.

_TEXT_KEYS = ("transcript", "text", "method")  # A column of texts is named `<score>_<key>`.
_RULE = re.compile(
    r"(?P<summary>mean|median|sum|pooled|count|text)"
    r"(?: from (?P<numerator>.+) over (?P<denominator>.+?))?"
    r"(?:, (?P<better>higher|lower) is better)?"
    r"(?:, (?P<decimals>\d) decimals)?"
    r"(?P<absent_is_best>, best if absent)?"
)


def to_cells(row: Row) -> Cells:
    """The cells of a row."""
    cells: Cells = {"system": row.system, "id": row.id, "status": row.status}
    optional = {SOURCE: row.source, "reason": row.reason or None, "note": "; ".join(row.notes) or None}
    optional |= {name: getattr(row, name) for name in _ROW_ATTRIBUTES}
    cells |= {name: value for name, value in optional.items() if value is not None}
    cells |= row.scores
    cells |= row.texts
    for output in row.outputs.values():
        cells |= _description(output)
    for name, options in row.scored_with.items():
        cells[name + OPTIONS_SUFFIX] = options
    for name, values in row.by_source.items():
        cells[name + BY_SOURCE_SUFFIX] = values
    return cells | row.labels


def to_rows(lines: Sequence[Mapping[str, Any]], metrics: Sequence[str], groups: Sequence[str]) -> list[Row]:
    """Undo `to_cells`. `metrics` names the scores that tables show, and `groups` the user's labels."""
    outputs = {name: stored_output(name, lines, groups) for name in _output_columns(lines, metrics, groups)}
    return [_to_row(cells, outputs, groups) for cells in lines]


def column_types(lines: Sequence[Mapping[str, Any]], metrics: Sequence[str], groups: Sequence[str]) -> dict[str, str]:
    """The columns of some lines in the order in which they are written, with their dtypes in pandas."""
    present = _columns_in(lines, groups)
    outputs = _output_columns(lines, metrics, groups)

    types = {"system": "str", "id": "str"}
    if SOURCE in present:
        types[SOURCE] = "str"
    types |= {"status": "str", "reason": "str"}
    for name in outputs:
        types[name] = {"text": "str", "count": "Int64"}.get(stored_output(name, lines, groups).summary, "float64")
    for name in outputs:
        for column in (name + suffix for suffix in SUFFIXES):
            if column in present:
                types[column] = "str"
    for name, dtype in DETAIL_COLUMNS.items():
        is_written = name in present or name in ("sample_rate", "seconds", "note")
        if is_written and name not in outputs and name not in groups:
            types[name] = dtype
    return types | dict.fromkeys(groups, "str")


def check_names(outputs: Collection[str]) -> None:
    """Refuse an output that is named like one of the columns that describe another."""
    for name in outputs:
        for column in (name + suffix for suffix in SUFFIXES):
            if column in outputs:
                raise InputError(f"Results describe {name} in a column {column!r}. Give that score another name.")


def readable_columns(columns: Collection[str], wanted: Collection[str], *, of_one_kind: Collection[str]) -> list[str]:
    """The columns that are worth showing to a person, which include the `wanted` ones.

    Paths, rules and methods are left out, and so are the heading and the options of each output `of_one_kind`.
    """
    hidden = {name + suffix for name in of_one_kind for suffix in (HEADING_SUFFIX, OPTIONS_SUFFIX)}
    hidden |= {name for name in columns if name.endswith((RULE_SUFFIX, "_path", "_method"))}
    return [name for name in columns if name in wanted or name not in hidden]


def label_columns(values: Sequence[Mapping[str, str]], rows: Sequence[Row], metrics: Sequence[str]) -> dict[str, str]:
    """The column for each of the user's labels: its own name, or that name with a prefix if the rows may need it.

    `values` holds the labels of each file.
    """
    labels = list(values[0])
    if not labels:
        return {}
    outputs = {*OUTPUTS, *metrics}
    taken = {*LEADING_COLUMNS, *DETAIL_COLUMNS}
    for row in rows:
        outputs.update(row.outputs)
        taken.update(to_cells(row))
    taken |= outputs
    taken |= {name + suffix for name in outputs for suffix in SUFFIXES}
    for name in labels:  # A label such as `text_summary` must not pass for the description of the label `text`.
        looks_like_a_rule = name.endswith(RULE_SUFFIX) and any(is_rule(of_file[name]) for of_file in values)
        if looks_like_a_rule or name.endswith(OPTIONS_SUFFIX):
            taken.add(name)
    columns = {}
    for name in labels:
        columns[name] = GROUP_PREFIX + name if name in taken or name.startswith(GROUP_PREFIX) else name
    return columns


def is_rule(text: str) -> bool:
    """Whether a cell says how to summarise an output."""
    return _RULE.fullmatch(text.strip()) is not None


def stored_output(name: str, lines: Sequence[Mapping[str, Any]], groups: Collection[str]) -> Output:
    """The output behind a column, by the first line that states its rule. Its heading may differ from line to line."""
    column = name + RULE_SUFFIX
    rule = None if column in groups else next((cells[column] for cells in lines if column in cells), None)
    return default_output(name) if rule is None else _with_rule(name, rule)


@functools.lru_cache(maxsize=256)
def _with_rule(name: str, rule: str) -> Output:
    parsed = _RULE.fullmatch(rule)
    if parsed is None:
        raise ValueError(f"{name}{RULE_SUFFIX} is {rule!r}, which names no way to summarise scores")

    summary: Any = parsed["summary"]
    output = replace(
        default_output(name),
        summary=summary,
        parts=(parsed["numerator"], parsed["denominator"]) if parsed["numerator"] else (),
        maximize={"higher": True, "lower": False, None: None}[parsed["better"]],
        decimals=int(parsed["decimals"]) if parsed["decimals"] else None,
        absent_is_best=bool(parsed["absent_is_best"]),
    )
    score, _, key = name.rpartition("_")
    if summary == "text" and key in _TEXT_KEYS:
        return replace(output, parts=(score,), key=key)
    return output


def _to_row(cells: Mapping[str, Any], outputs: Mapping[str, Output], groups: Sequence[str]) -> Row:
    row = Row(cells["system"], cells["id"], status=cells.get("status", "ok"))
    for name, value in cells.items():
        if name in groups:
            row.labels[name] = value
        elif name in outputs and outputs[name].summary == "text":
            row.texts[name] = value
        elif name in outputs:
            row.scores[name] = value
        elif name == SOURCE or name in _ROW_ATTRIBUTES:
            setattr(row, name, value)
        elif name == "reason":
            row.reasons = [value]
        elif name == "note":
            row.notes = value.split("; ")
        elif name.endswith(BY_SOURCE_SUFFIX):
            row.by_source[name.removesuffix(BY_SOURCE_SUFFIX)] = value

    for name, output in outputs.items():
        ours = {suffix: cells.get(name + suffix, "") for suffix in SUFFIXES if name + suffix not in groups}
        if ours.get(RULE_SUFFIX):  # In joined results, a line's own rule may differ from the column's.
            output = row.outputs[name] = _with_rule(name, ours[RULE_SUFFIX])
        if ours.get(HEADING_SUFFIX):
            row.outputs[name] = _with_heading(output, ours[HEADING_SUFFIX])
        if ours.get(OPTIONS_SUFFIX):
            row.scored_with[name] = ours[OPTIONS_SUFFIX].replace("\N{NO-BREAK SPACE}", " ")
    return row


def _columns_in(lines: Sequence[Mapping[str, Any]], groups: Sequence[str]) -> dict[str, None]:
    """The columns that some line has, in the order in which they first come, without the user's labels."""
    columns: Cells = {}
    for cells in lines:
        columns.update(cells)
    return dict.fromkeys(name for name in columns if name not in groups)


def _output_columns(lines: Sequence[Mapping[str, Any]], metrics: Sequence[str], groups: Sequence[str]) -> list[str]:
    """The metrics, followed by the counts and texts that go with each."""
    present = _columns_in(lines, groups)
    others = [name for name in present if name not in metrics and (name in OUTPUTS or name + RULE_SUFFIX in present)]

    def place_of_its_metric(name: str) -> int:
        return next((place for place, metric in enumerate(metrics) if name.startswith(f"{metric}_")), len(metrics))

    return [*metrics, *sorted(others, key=place_of_its_metric)]


@functools.lru_cache(maxsize=256)
def _with_heading(output: Output, heading: str) -> Output:
    """A file holds the label and the unit as one heading, so that becomes the label."""
    return replace(output, label=heading, unit="")


@functools.lru_cache(maxsize=256)
def _description(output: Output) -> Cells:
    """The cells that say how an output differs from the catalog's."""
    usual = OUTPUTS.get(output.name)
    cells = {}
    if output.summarised and (usual is None or output.heading != usual.heading):
        cells[output.name + HEADING_SUFFIX] = output.heading
    if usual is None or _rule(output) != _rule(usual):
        cells[output.name + RULE_SUFFIX] = _rule(output)
    return cells


def _rule(output: Output) -> str:
    """How to summarise an output, in the words that `_RULE` reads."""
    if not output.summarised:
        return output.summary
    rule: str = output.summary
    if output.parts:
        numerator, denominator = output.parts
        rule += f" from {numerator} over {denominator}"
    if output.maximize is not None:
        rule += ", higher is better" if output.maximize else ", lower is better"
    if output.decimals is not None:
        rule += f", {output.decimals} decimals"
    if output.absent_is_best:
        rule += ", best if absent"
    return rule
