"""Renders a table for a terminal, or as Markdown or LaTeX."""

import io
import textwrap
from collections.abc import Callable
from typing import Literal, NamedTuple

from .. import text
from .layout import Entry, Table

ARROWS = {True: " ↑", False: " ↓", None: ""}  # By whether a metric is better when it is higher.

_COLUMN_GAP = 3  # The spaces between two columns in a terminal.
_NARROWEST_LABEL = 9  # A column of labels is not folded to fewer characters.

Section = list[list[str]]  # Rows of cells. A rule or an empty line sets it apart from the next section.


class _Notation(NamedTuple):
    """How one format writes the entries of a table."""

    escape: Callable[[str], str]
    number_template: str  # It surrounds a number together with its interval and its star.
    best_template: str  # It surrounds the best value.
    plus_minus: str
    space: str
    star: str  # It marks a significant difference.
    arrows: dict[bool | None, str]

    def write(self, entry: Entry) -> str:
        if not entry.is_number:
            return self.escape(entry.text) + self.arrows[entry.maximize]
        number = self.best_template.format(entry.text) if entry.best else entry.text
        if entry.half_width:
            number += self.plus_minus + entry.half_width
        elif entry.bounds:
            number += self.space + entry.bounds
        if entry.significant:
            number += self.star
        return self.number_template.format(number)

    def write_row(self, entries: list[Entry]) -> list[str]:
        return [self.write(entry) for entry in entries]


_NOTATIONS = {
    "text": _Notation(
        escape=text.printable,
        number_template="{}",
        best_template="{}",
        plus_minus=" ± ",
        space=" ",
        star="*",
        arrows=ARROWS,
    ),
    "markdown": _Notation(
        escape=text.markdown,
        number_template="{}",
        best_template="**{}**",
        plus_minus=" ± ",
        space=" ",
        star=r"\*",
        arrows=ARROWS,
    ),
    "latex": _Notation(
        escape=text.latex,
        number_template="${}$",
        best_template=r"\mathbf{{{}}}",
        plus_minus=r" \pm ",
        space=r"\,",
        star="^{*}",
        arrows={True: r" $\uparrow$", False: r" $\downarrow$", None: ""},
    ),
}
FORMATS = tuple(_NOTATIONS)


def render(table: Table, style: str, width: int) -> str:
    """A table with its footnote, in one of the `FORMATS`. Only "text" is fitted to `width`, in characters."""
    notation = _NOTATIONS[style]
    header = notation.write_row(table.header)
    sections = [[notation.write_row(row) for row in section] for section in table.sections]
    if style == "latex":
        return _latex(header, sections, table.label_count, text.latex(table.footnote))
    if style == "markdown":
        body = _markdown(header, sections, table.label_count)
        footnote = text.markdown(table.footnote)
    else:
        body = _terminal(header, sections, table.label_count, width)
        footnote = textwrap.fill(table.footnote, width)
    return f"{body}\n\n{footnote}" if footnote else body


def _terminal(header: list[str], sections: list[Section], label_count: int, width: int) -> str:
    """Draw a table within a width, keeping every number whole.

    Long labels are folded. If the table is still too wide, it is drawn in several parts, one under the other, each of
    which repeats the columns of labels.
    """
    from rich import box
    from rich.console import Console
    from rich.table import Table as RichTable
    from rich.text import Text

    widths = _column_widths(header, sections, label_count, width)
    output = io.StringIO()
    console = Console(
        file=output,
        width=_total_width(widths) + _COLUMN_GAP,  # Every part fits, so rich does not narrow any column itself.
        color_system=None,
        force_jupyter=False,
        legacy_windows=False,
    )
    for columns in _split_columns(widths, label_count, width):
        part = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for column in columns:
            side: Literal["left", "right"] = "left" if column < label_count else "right"
            part.add_column(Text(header[column]), justify=side, width=widths[column], overflow="fold")
        for section in sections:
            for row in section:
                part.add_row(*(Text(row[column]) for column in columns))
            part.add_section()
        console.print(part)
        console.print()
    lines = output.getvalue().rstrip().split("\n")
    return "\n".join(line.rstrip() for line in lines)


def _column_widths(header: list[str], sections: list[Section], label_count: int, width: int) -> list[int]:
    """The width of each column. The labels are narrowed until any one column of numbers fits beside them."""
    from rich.cells import cell_len

    widths = [cell_len(heading) for heading in header]
    for section in sections:
        for row in section:
            widths = [max(widest, cell_len(cell)) for widest, cell in zip(widths, row, strict=True)]
    label_widths = widths[:label_count]
    number_widths = widths[label_count:]
    room_for_labels = width
    if number_widths:
        room_for_labels -= max(number_widths) + _COLUMN_GAP
    while _total_width(label_widths) > room_for_labels and max(label_widths) > _NARROWEST_LABEL:
        widest_label = label_widths.index(max(label_widths))
        label_widths[widest_label] -= 1
    return label_widths + number_widths


def _split_columns(widths: list[int], label_count: int, width: int) -> list[list[int]]:
    """The columns of each part of a table: all the labels, and as many columns of numbers as fit, but at least one."""
    labels = list(range(label_count))
    parts = []
    part = labels
    for column in range(label_count, len(widths)):
        has_numbers = len(part) > label_count
        fits = _total_width([widths[index] for index in (*part, column)]) <= width
        if has_numbers and not fits:
            parts.append(part)
            part = labels
        part = [*part, column]
    parts.append(part)
    return parts


def _total_width(widths: list[int]) -> int:
    return sum(widths) + _COLUMN_GAP * (len(widths) - 1)


def _markdown(header: list[str], sections: list[Section], label_count: int) -> str:
    alignments = [":--"] * label_count + ["--:"] * (len(header) - label_count)
    rows = [header, alignments]
    for section in sections:
        rows += section
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _latex(header: list[str], sections: list[Section], label_count: int, footnote: str) -> str:
    alignments = "l" * label_count + "r" * (len(header) - label_count)
    lines = [rf"\begin{{tabular}}{{{alignments}}}", r"\toprule", _latex_row(header)]
    for section in sections:
        lines.append(r"\midrule")
        lines += [_latex_row(row) for row in section]
    lines.append(r"\bottomrule")
    if footnote:
        lines.append(rf"\multicolumn{{{len(header)}}}{{l}}{{\rlap{{\footnotesize {footnote}}}}} \\")
    lines.append(r"\end{tabular}")
    return "\n".join(lines)


def _latex_row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"
