"""Metrics as text, such as "mcd(rescale=False),sdr(filter_length=32)". Nothing in it is ever evaluated."""

import ast
import re
from typing import Any

from ..errors import InputError

# A quoted string, or any other single character.
_TOKEN = re.compile(r"""'(?:\\.|[^\\'])*'|"(?:\\.|[^\\"])*"|.""", re.DOTALL)
_FORM = "Write them as in mcd(rescale=False) or pesq(mode='nb'): each value is a Python literal, and text has quotes."


def split_names(text: str) -> list[str]:
    """The names in a list with commas. A comma among a name's options separates no names."""
    names = [""]
    depth = 0
    for token in _TOKEN.findall(text):
        if token == "(":
            depth += 1
        elif token == ")":
            depth -= 1
        if token == "," and depth == 0:
            names.append("")
        else:
            names[-1] += token
    return [name.strip() for name in names if name.strip()]


def split_options(text: str) -> tuple[str, dict[str, Any]]:
    """A name, and the options in the brackets after it."""
    name, bracket, rest = text.strip().partition("(")
    if not bracket:
        return name, {}
    refusal = InputError(f"The options in {text!r:.200} cannot be read. {_FORM}")
    try:
        call = ast.parse(f"metric({rest}", mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise refusal from None
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)) or call.args:
        raise refusal

    options: dict[str, Any] = {}
    for keyword in call.keywords:
        if keyword.arg in (None, "metric", *options):
            raise refusal
        try:
            options[str(keyword.arg)] = ast.literal_eval(keyword.value)
        except (ValueError, TypeError, RecursionError):
            raise refusal from None
    return name.strip(), options
