"""A table for a terminal, Markdown or LaTeX."""

import io
import textwrap
from collections.abc import Callable
from typing import NamedTuple

from .. import text
from .layout import Entry, Table


class _Notation(NamedTuple):
    escape: Callable[[str], str]
    number: str  # A template, like the next.
    best: str
    plus_minus: str
    space: str
    star: str
    arrows: dict[bool | None, str]

    def __call__(self, entry: Entry) -> str:
        if not entry.is_number:
            return self.escape(entry.text) + self.arrows[entry.maximize]
        value = self.best.format(entry.text) if entry.best else entry.text
        interval = self.plus_minus + entry.half if entry.half else self.space + entry.bounds if entry.bounds else ""
        return self.number.format(value + interval + self.star * entry.significant)


ARROWS = {True: " ↑", False: " ↓", None: ""}
_LATEX_ARROWS = {True: r" $\uparrow$", False: r" $\downarrow$", None: ""}
_NOTATIONS = {
    "text": _Notation(text.printable, "{}", "{}", " ± ", " ", "*", ARROWS),
    "markdown": _Notation(text.markdown, "{}", "**{}**", " ± ", " ", r"\*", ARROWS),
    "latex": _Notation(text.latex, "${}$", r"\mathbf{{{}}}", r" \pm ", r"\,", "^{*}", _LATEX_ARROWS),
}
FORMATS = tuple(_NOTATIONS)

Section = list[list[str]]


def render(table: Table, style: str, width: int) -> str:
    """The table, with its footnote."""
    notation = _NOTATIONS[style]
    header = [notation(entry) for entry in table.header]
    sections = [[[notation(entry) for entry in line] for line in section] for section in table.sections]
    if style == "latex":
        return _latex(header, sections, table.labels, text.latex(table.footnote))
    body = (
        _terminal(header, sections, table.labels, width)
        if style == "text"
        else _markdown(header, sections, table.labels)
    )
    footnote = textwrap.fill(table.footnote, width) if style == "text" else text.markdown(table.footnote)
    return f"{body}\n\n{footnote}" if footnote else body


def _terminal(header: list[str], sections: list[Section], labels: int, width: int) -> str:
    """As many tables, one under the other, as keep every number whole within the width. Long labels are folded."""
    from rich import box
    from rich.cells import cell_len
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    lines = [header, *(line for section in sections for line in section)]
    widths = [max(map(cell_len, cells)) + 3 for cells in zip(*lines, strict=True)]
    while sum(widths[:labels]) + max(widths[labels:], default=0) - 3 > width and (widest := max(widths[:labels])) > 12:
        widths[widths.index(widest)] -= 1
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
            side = "left" if index < labels else "right"
            table.add_column(Text(header[index]), justify=side, width=widths[index] - 3, overflow="fold")  # type: ignore[arg-type]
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


def _latex(header: list[str], sections: list[Section], labels: int, footnote: str) -> str:
    lines = [rf"\begin{{tabular}}{{{'l' * labels}{'r' * (len(header) - labels)}}}", r"\toprule"]
    lines.append(" & ".join(header) + r" \\")
    for section in sections:
        lines += [r"\midrule", *(" & ".join(line) + r" \\" for line in section)]
    note = [rf"\multicolumn{{{len(header)}}}{{l}}{{\rlap{{\footnotesize {footnote}}}}} \\"] if footnote else []
    return "\n".join([*lines, r"\bottomrule", *note, r"\end{tabular}"])
