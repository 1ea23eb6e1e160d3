"""A row of results. It describes its own scores, so that it means the same in any file that it is copied to."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from ..catalog import OUTPUTS
from ..measures import Output

Row: TypeAlias = dict[str, Any]  # One line of `Report.per_file`; what is unknown is absent.

LEADING_COLUMNS = ("system", "id", "status", "reason")
SOURCE = "source"  # Follows the id, where each stem or source has its own row.
# The columns after the metrics, with their dtypes. A manifest's further columns follow `note`, which stays last here.
ALIGN_COLUMNS = {"delay": "Int64", "delay_ms": "float64", "correlation": "float64", "inverted": "boolean"}
DETAIL_COLUMNS = {
    **ALIGN_COLUMNS,
    "permutation": "str",
    "sample_rate": "Int64",
    "seconds": "float64",
    "estimate_path": "str",
    "reference_path": "str",
    "note": "str",
}
LABEL, SUMMARY = "_label", "_summary"  # After an output's name: its heading and its rule, unless the catalog's.
PATHS = " | "  # Between the files of one row.
GROUP_PREFIX = "manifest_"  # For a manifest's column, such as `snr`, whose name is taken.

_DIRECTIONS = {True: ", higher is better", False: ", lower is better", None: ""}
_RULE = re.compile(
    r"(mean|median|sum|pooled|count|text)(?: from (.+) over (.+?))?(?:, (higher|lower) is better)?"
    r"(?:, (\d) decimals)?(, best if absent)?"
)


def remark(row: Row, column: str, text: str) -> None:
    """Add to a row's `reason` or `note`."""
    if text not in row.get(column, ""):
        row[column] = f"{row[column]}; {text}" if column in row else text


def fail(row: Row, reason: str) -> Row:
    """Mark a row as failed."""
    row["status"] = "failed"
    remark(row, "reason", reason)
    return row


def description(output: Output) -> Row:
    """The cells that a reader needs beside an output's values: none for one of the catalog's."""
    usual, cells = OUTPUTS.get(output.name), {}
    if output.summarised and (usual is None or output.heading != usual.heading):
        cells[output.name + LABEL] = output.heading
    if usual is None or _rule(output) != _rule(usual):
        cells[output.name + SUMMARY] = _rule(output)
    return cells


def described(name: str, rows: Sequence[Row]) -> Output:
    """The output behind a column. Its heading may differ from row to row."""
    output = OUTPUTS.get(name) or Output(name, name, maximize=None, decimals=None)
    rule = next((row[name + SUMMARY] for row in rows if name + SUMMARY in row), None)
    if rule is None:
        return output
    if not (found := _RULE.fullmatch(rule)):
        raise ValueError(f"{name}{SUMMARY} is {rule!r}, which names no way to summarise scores")
    summary: Any = found[1]
    return replace(
        output,
        summary=summary,
        parts=(found[2], found[3]) if found[2] else (),
        maximize=found[4] and found[4] == "higher",  # type: ignore[arg-type]
        decimals=int(found[5]) if found[5] else None,
        absent_is_best=bool(found[6]),
    )


def _rule(output: Output) -> str:
    if not output.summarised:
        return output.summary
    parts = " from {} over {}".format(*output.parts) if output.parts else ""
    decimals = "" if output.decimals is None else f", {output.decimals} decimals"
    return (
        f"{output.summary}{parts}{_DIRECTIONS[output.maximize]}{decimals}{', best if absent' * output.absent_is_best}"
    )
