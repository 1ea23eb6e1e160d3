"""A summary as a table for a terminal, Markdown or LaTeX."""

import io
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from .. import text
from .means import Block, Mean


class Column(NamedTuple):
    """How a metric is shown."""

    label: str
    decimals: int
    maximize: bool | None  # None for a metric that this release does not know.


class _Notation(NamedTuple):
    escape: Callable[[str], str]
    number: str  # A template.
    plus_minus: str
    versus: str
    arrows: dict[bool | None, str]


_ARROWS = {True: " ↑", False: " ↓", None: ""}
_NOTATIONS = {
    "text": _Notation(text.printable, "{}", " ± ", " vs ", _ARROWS),
    "markdown": _Notation(text.markdown, "{}", " ± ", " vs ", _ARROWS),
    "latex": _Notation(text.latex, "${}$", r" \pm ", " vs ", {True: r" $\uparrow$", False: r" $\downarrow$", None: ""}),
}
FORMATS = tuple(_NOTATIONS)

Section = list[list[str]]


def render(
    blocks: Mapping[tuple[str, ...], Block],
    columns: Mapping[str, Column],
    by: Sequence[str],
    baseline: str | None,
    style: str,
    width: int,
) -> str:
    """One table: for each group its systems, their differences from the baseline, and the count of files."""
    notation = _NOTATIONS[style]
    header = [*map(notation.escape, by), "system"]
    labels = len(header)
    header += [notation.escape(column.label) + notation.arrows[column.maximize] for column in columns.values()]
    sections = []
    for group, block in blocks.items():
        lines = _lines(block, columns, baseline, notation)
        first = [notation.escape(value or "(empty)") for value in group]
        sections.append([[*(first if index == 0 else [""] * len(by)), *line] for index, line in enumerate(lines)])
    if style == "text":
        return _terminal(header, sections, labels, width)
    return (_markdown if style == "markdown" else _latex)(header, sections, labels)


def _lines(block: Block, columns: Mapping[str, Column], baseline: str | None, notation: _Notation) -> Section:
    def number(mean: Mean | None, decimals: int, sign: str) -> str:
        if mean is None or math.isnan(mean.value):
            return "n/a"
        shown = f"{round(mean.value, decimals) + 0.0:{sign}.{decimals}f}"  # Adding 0.0 removes the sign of -0.0.
        if not math.isnan(mean.high):
            shown += f"{notation.plus_minus}{mean.high - mean.value:.{decimals}f}"
        return notation.number.format(shown)

    means, differences = [], []
    for system, cells in block.items():
        name = notation.escape(system)
        means.append([name, *(number(cells[key].mean, column.decimals, "") for key, column in columns.items())])
        if baseline is not None and system != baseline:
            changes = (number(cells[key].difference, column.decimals, "+") for key, column in columns.items())
            differences.append([name + notation.versus + notation.escape(baseline), *changes])
    files = [str(max(cells[key].files for cells in block.values())) for key in columns]
    return [*means, *differences, ["files", *files]]


def _terminal(header: list[str], sections: list[Section], labels: int, width: int) -> str:
    """As many tables, one under the other, as keep every cell whole within the width."""
    from rich import box
    from rich.cells import cell_len
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    lines = [header, *(line for section in sections for line in section)]
    widths = [max(map(cell_len, cells)) + 3 for cells in zip(*lines, strict=True)]
    parts: list[list[int]] = [[]]
    for index in range(labels, len(header)):
        if parts[-1] and sum(widths[i] for i in (*range(labels), *parts[-1], index)) - 3 > width:
            parts.append([])
        parts[-1].append(index)

    output = io.StringIO()
    console = Console(file=output, width=sum(widths), color_system=None, force_jupyter=False, legacy_windows=False)
    for part in parts:
        shown = [*range(labels), *part]
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for index in shown:
            table.add_column(Text(header[index]), justify="left" if index < labels else "right", no_wrap=True)
        for section in sections:
            for line in section:
                table.add_row(*(Text(line[index]) for index in shown))
            table.add_section()
        console.print(table)
        console.print()
    return "\n".join(line.rstrip() for line in output.getvalue().rstrip().split("\n"))


def _markdown(header: list[str], sections: list[Section], labels: int) -> str:
    rule = [":--"] * labels + ["--:"] * (len(header) - labels)
    lines = [header, rule, *(line for section in sections for line in section)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _latex(header: list[str], sections: list[Section], labels: int) -> str:
    lines = [rf"\begin{{tabular}}{{{'l' * labels}{'r' * (len(header) - labels)}}}", r"\toprule"]
    lines.append(" & ".join(header) + r" \\")
    for section in sections:
        lines += [r"\midrule", *(" & ".join(line) + r" \\" for line in section)]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])
