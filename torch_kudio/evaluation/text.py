"""Users' names and other text, made safe for each kind of output."""

import re
import unicodedata
from collections.abc import Sequence

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)")
_LATEX = {
    **{char: "\\" + char for char in "&%$#_{}"},
    **{char: "{" + char + "}" for char in "[]*"},  # After the \\ that ends a row, these would be its arguments.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
}


def printable(text: str) -> str:
    """The text with line breaks, terminal escapes and undecodable bytes spelt out."""
    hidden = ("Cc", "Cf", "Cs", "Zl", "Zp")
    return "".join(ascii(char)[1:-1] if unicodedata.category(char) in hidden else char for char in text)


def markdown(text: str) -> str:
    """Text for a cell of a Markdown table."""
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", printable(text))


def latex(text: str) -> str:
    """Text for a cell of a LaTeX table."""
    return re.sub("-(?=-)", "-{}", "".join(_LATEX.get(char, char) for char in printable(text)))


def to_cell(text: str) -> str:
    """Text for a CSV cell: an apostrophe goes before whatever a spreadsheet would run as a formula."""
    risky = text.startswith(("'", " ", "\t", "\r", "\n")) or text.lstrip().startswith(("=", "+", "-", "@"))
    return "'" + text if risky and not _NUMBER.fullmatch(text) else text


def from_cell(cell: str) -> str:
    """Undo `to_cell`."""
    return cell.removeprefix("'")


def natural(text: str) -> tuple[object, ...]:
    """A sort key that puts -5 before 2.5 before 10, and file_9 before file_10."""
    number = _NUMBER.match(text)
    if number:
        return (0, float(number[0].replace(",", ".")), text)
    return (1, re.sub(r"\d+", lambda digits: digits[0].zfill(20), text.casefold()), text)


def counted(count: int, noun: str) -> str:
    """'1 file' or '2 files'."""
    return f"{count} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str], most: int = 3) -> str:
    """The first few names, and how many more there are."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
