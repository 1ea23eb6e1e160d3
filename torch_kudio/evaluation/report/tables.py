"""Renders a table for a terminal, or as Markdown or LaTeX."""

import re
import textwrap
from collections.abc import Callable
from typing import NamedTuple

from .. import text
from . import terminal
from .layout import Entry, Table
from .terminal import Section, SpanText

ARROWS = {True: " ↑", False: " ↓", None: ""}  # By whether a metric is better when it is higher.

# The sign of a negative number that stands alone or in a bin's name, in text that is escaped for LaTeX.
_HYPHEN_AS_MINUS = re.compile(r"(?:^|(?<= )|(?<=\{\[\}))-(?=\d)")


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
            return self.escape(entry.text) + self.arrows[entry.maximize] + self.escape(entry.after_arrow)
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
    spans = _written_spans(table, notation)
    if style == "latex" and table.is_wide:
        return _latex_for_a_paper(header, spans, table)

    sections = [[notation.write_row(row) for row in section] for section in table.sections]
    if style == "latex":
        return _latex(header, sections, table.label_count, text.latex(table.footnote))
    if style == "markdown":
        body = _markdown(header, sections, spans, table.label_count)
        footnote = text.markdown(table.footnote)
    else:
        body = terminal.draw(header, sections, spans, table.label_count, width)
        footnote = textwrap.fill(text.printable(table.footnote), width)
    return f"{body}\n\n{footnote}" if footnote else body


def _written_spans(table: Table, notation: _Notation) -> list[SpanText]:
    spans = []
    first = table.label_count
    for span in table.spans:
        spans.append((notation.write(span.heading), range(first, first + span.columns)))
        first += span.columns
    return spans


def _markdown(header: list[str], sections: list[Section], spans: list[SpanText], label_count: int) -> str:
    alignments = [":--"] * label_count + ["--:"] * (len(header) - label_count)
    rows = [header, alignments]
    if spans:  # Markdown has one row of headings and cannot join cells. So each span stands over its first column.
        spanning = [""] * len(header)
        for heading, columns in spans:
            spanning[columns.start] = heading
        rows = [spanning, alignments, [f"**{heading.strip()}**" for heading in header]]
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


def _latex_for_a_paper(header: list[str], spans: list[SpanText], table: Table) -> str:
    """A table in small type, with each interval under its value and with a footnote that wraps. It needs booktabs."""
    alignments = "l" + "r" * (len(header) - 1)
    lines = [r"{\small\setlength{\tabcolsep}{4pt}%", rf"\begin{{tabular}}{{{alignments}}}", r"\toprule"]
    if spans:
        cells = [rf"\multicolumn{{{len(columns)}}}{{c}}{{{heading}}}" for heading, columns in spans]
        rules = [rf"\cmidrule(lr){{{columns.start + 1}-{columns.stop}}}" for _, columns in spans]
        lines += [_latex_row(["", *cells]), " ".join(rules)]
        header = [_HYPHEN_AS_MINUS.sub("$-$", heading) for heading in header]
    lines += [_latex_row(header), r"\midrule"]

    notation = _NOTATIONS["latex"]._replace(star=r"\rlap{$^{*}$}")  # The star hangs out, and the digits line up.
    for row in table.sections[0]:
        values = notation.write_row([_value_alone(entry) for entry in row])
        intervals = [_latex_interval(entry) for entry in row]
        if any(intervals):
            lines += [_latex_row(values) + "[-2pt]", _latex_row(intervals) + "[2pt]"]
        else:
            lines.append(_latex_row(values))

    footnote = _HYPHEN_AS_MINUS.sub("$-$", text.latex(table.footnote))
    lines += [r"\bottomrule", r"\end{tabular}\par\smallskip", rf"\footnotesize {footnote}\par\medskip}}"]
    return "\n".join(lines)


def _value_alone(entry: Entry) -> Entry:
    return entry._replace(half_width="", bounds="")


def _latex_interval(entry: Entry) -> str:
    if entry.half_width:
        return rf"\scriptsize$\pm {entry.half_width}$"
    return rf"\scriptsize${entry.bounds}$" if entry.bounds else ""


def _latex_row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"
