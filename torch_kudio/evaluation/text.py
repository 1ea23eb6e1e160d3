"""Escapes users' text for each kind of output, sorts names, and words counts and lists for messages."""

import re
import unicodedata
from collections.abc import Sequence

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)")
# The Unicode categories of control and format characters, surrogates, and line and paragraph separators.
_UNPRINTABLE = ("Cc", "Cf", "Cs", "Zl", "Zp")
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"  # LaTeX has commands for these, and pdflatex stops at the letters.


def _greek_in_latex(letter: str) -> str:
    name = unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")  # Unicode spells it without the b.
    return f"$\\{name.lower() if letter.islower() else name.capitalize()}$"


_LATEX = {
    **{letter: _greek_in_latex(letter) for letter in _GREEK},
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
    "≥": r"$\geq$",
}


def printable(text: str) -> str:
    """The text with line breaks, terminal escapes and undecodable bytes spelt out."""
    return "".join(_escape_sequence(char) if unicodedata.category(char) in _UNPRINTABLE else char for char in text)


def _escape_sequence(char: str) -> str:
    return ascii(char)[1:-1]  # The slice drops the quotes.


def markdown(text: str) -> str:
    """Text for a cell of a Markdown table."""
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", printable(text))


def latex(text: str) -> str:
    """Text for a cell of a LaTeX table."""
    escaped = "".join(_LATEX.get(char, char) for char in printable(text))
    return re.sub("-(?=-)", "-{}", escaped)  # LaTeX would join adjacent hyphens into a dash.


def to_cell(text: str) -> str:
    """Text for a CSV cell: an apostrophe goes before whatever a spreadsheet would run as a formula."""
    could_be_formula = text.startswith((" ", "\t", "\r", "\n")) or text.lstrip().startswith(("=", "+", "-", "@"))
    if could_be_formula and not _NUMBER.fullmatch(text):
        return "'" + text
    if text.startswith("'"):  # `from_cell` removes one apostrophe.
        return "'" + text
    return text


def from_cell(cell: str) -> str:
    """Undo `to_cell`."""
    return cell.removeprefix("'")


def as_number(text: str) -> float | None:
    """The number in a cell, which may have a decimal comma or an exponent. None if the cell holds anything else."""
    if re.fullmatch(rf"{_NUMBER.pattern}([eE][+-]?\d+)?", text):
        return float(text.replace(",", "."))
    return None


def natural(text: str) -> tuple[object, ...]:
    """A sort key that puts -5 before 2.5 before 10, and file_9 before file_10."""
    number = _NUMBER.match(text)
    if number:
        return (0, float(number[0].replace(",", ".")), text)
    zero_padded = re.sub(r"\d+", lambda digits: digits[0].zfill(20), text.casefold())
    return (1, zero_padded, text)


def by_value(text: str) -> tuple[object, ...]:
    """Like `natural`, for a label, which may also be a number with an exponent."""
    number = as_number(text)
    return natural(text) if number is None else (0, number, text)


def fixed(number: float, decimals: int, sign: str = "") -> str:
    """A number with so many decimals, and never "-0.00". A `sign` of "+" is written before positive numbers."""
    rounded = round(float(number), decimals) + 0.0  # Adding 0.0 removes the sign of -0.0.
    return f"{rounded:{sign}.{decimals}f}"


def number_as_text(number: float, decimals: int | None) -> str:
    """One file's score: with so many decimals or, if a metric does not say how many, with four digits."""
    return f"{number + 0.0:.4g}" if decimals is None else fixed(number, decimals)


def counted(count: int, noun: str) -> str:
    """A count with its noun, such as '1 file' or '2 files'."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def listed(names: Sequence[str], most: int = 3) -> str:
    """The first few names, and how many more there are."""
    shown = ", ".join(names[:most])
    if len(names) > most:
        return f"{shown} and {len(names) - most} more"
    return shown
