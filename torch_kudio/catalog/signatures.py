"""What can be told about a function without calling it: whose it is, its name, and its parameters."""

import functools
import inspect
from collections.abc import Mapping
from inspect import Parameter
from typing import Any


def is_function(candidate: object) -> bool:
    """Whether it can be called on signals for their scores.

    A class cannot. Nor can an accumulator, which is callable but would keep every batch that it is given.
    """
    is_accumulator = hasattr(candidate, "add_state")
    return callable(candidate) and not isinstance(candidate, type) and not is_accumulator


def has_formula(function: object) -> bool:
    """Whether `@metric` has made this function. A user's `functools.wraps` of one does not count."""
    formula = getattr(function, "formula", None)
    return formula is not None and formula is getattr(function, "__wrapped__", None)


def name_of(function: Any) -> str:
    """The name of a function, of the function inside a `functools.partial`, or of a callable object's class."""
    if isinstance(function, functools.partial) and not hasattr(function, "__name__"):
        return name_of(function.func)
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


def parameters_of(function: Any) -> Mapping[str, Parameter]:
    """A callable's parameters. Those of a `torch.nn.Module` are the parameters of its `forward`."""
    try:
        return inspect.signature(getattr(function, "forward", function)).parameters
    except ValueError:  # A function written in C, such as torch.dist, has no signature.
        return {"signals": Parameter("signals", Parameter.VAR_POSITIONAL)}
