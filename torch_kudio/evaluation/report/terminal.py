"""Draws a table of texts within a terminal's width."""

import io
from collections.abc import Sequence
from typing import Literal, TypeAlias

_COLUMN_GAP = 3  # The spaces between two columns.
_NARROWEST_LABEL = 9  # A column of labels is not folded to fewer characters.

Section: TypeAlias = list[list[str]]  # Rows of cells. A rule or an empty line sets it apart from the next section.
SpanText: TypeAlias = tuple[str, range]  # A heading, and the columns that it spans.


def draw(header: list[str], sections: list[Section], spans: Sequence[SpanText], label_count: int, width: int) -> str:
    """Draw a table within a width, keeping every number whole.

    Long labels are folded. If the table is still too wide, it is drawn in several parts, one under the other, each of
    which repeats the columns of labels.
    """
    from rich import box
    from rich.console import Console
    from rich.table import Table as RichTable
    from rich.text import Text

    widths = _column_widths(header, sections, spans, label_count, width)
    output = io.StringIO()
    console = Console(
        file=output,
        width=_total_width(widths) + _COLUMN_GAP,  # Every part fits, so rich does not narrow any column itself.
        color_system=None,
        force_jupyter=False,
        legacy_windows=False,
    )
    for columns in _split_columns(widths, spans, label_count, width):
        part = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for column in columns:
            side: Literal["left", "right"] = "left" if column < label_count else "right"
            part.add_column(Text(header[column]), justify=side, width=widths[column], overflow="fold")
        for section in sections:
            for row in section:
                part.add_row(*(Text(row[column]) for column in columns))
            part.add_section()
        if spans:
            output.write(_line_of_spans(columns, widths, spans, label_count) + "\n")
        console.print(part)
        console.print()
    lines = output.getvalue().rstrip().split("\n")
    return "\n".join(line.rstrip() for line in lines)


def _line_of_spans(columns: list[int], widths: list[int], spans: Sequence[SpanText], label_count: int) -> str:
    """The headings over one part of a table, each in the middle of a rule that is as wide as its columns."""
    from rich.cells import cell_len

    cells = [" " * _total_width(widths[:label_count])]
    for heading, spanned in spans:
        own_widths = [widths[column] for column in columns if column in spanned]
        if own_widths:
            spare = _total_width(own_widths) - cell_len(heading)
            if spare >= 4:  # There is room for a space and some rule on each side.
                heading = f" {heading} ".center(len(heading) + spare, "─")
            cells.append(" " * (_total_width(own_widths) - cell_len(heading)) + heading)
    return (" " * _COLUMN_GAP).join(cells)


def _column_widths(
    header: list[str], sections: list[Section], spans: Sequence[SpanText], label_count: int, width: int
) -> list[int]:
    """The width of each column. The labels are narrowed until any one column of numbers fits beside them."""
    from rich.cells import cell_len

    widths = [cell_len(heading) for heading in header]
    for section in sections:
        for row in section:
            widths = [max(widest, cell_len(cell)) for widest, cell in zip(widths, row, strict=True)]
    for heading, spanned in spans:
        lacking = cell_len(heading) - _total_width([widths[column] for column in spanned])
        for step in range(lacking):
            widths[spanned[step % len(spanned)]] += 1

    label_widths = widths[:label_count]
    number_widths = widths[label_count:]
    room_for_labels = width
    if number_widths:
        room_for_labels -= max(number_widths) + _COLUMN_GAP
    while _total_width(label_widths) > room_for_labels and max(label_widths) > _NARROWEST_LABEL:
        widest_label = label_widths.index(max(label_widths))
        label_widths[widest_label] -= 1
    return label_widths + number_widths


def _split_columns(widths: list[int], spans: Sequence[SpanText], label_count: int, width: int) -> list[list[int]]:
    """The columns of each part of a table: all the labels, and as many columns of numbers as fit, but at least one.

    The columns of a span go to the next part together, and are split only if they would not fit there either.
    """
    labels = list(range(label_count))
    span_from = {spanned.start: spanned for _, spanned in spans}
    parts = []
    part = labels
    for column in range(label_count, len(widths)):
        has_numbers = len(part) > label_count
        together = span_from.get(column, [column])
        fits = _total_width([widths[index] for index in (*part, *together)]) <= width
        if has_numbers and not fits:
            parts.append(part)
            part = labels
        part = [*part, column]
    parts.append(part)
    return parts


def _total_width(widths: list[int]) -> int:
    return sum(widths) + _COLUMN_GAP * (len(widths) - 1)
