"""What can be told about a function without calling it: whose it is, its name, and its parameters."""

import functools
import inspect
import sys
from collections.abc import Mapping
from inspect import Parameter
from types import CodeType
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


def is_users(module: str, file: str) -> bool:
    """Whether a module belongs neither to this package, nor to Python, nor to an installed package."""
    package = module.partition(".")[0]
    return package != "torch_kudio" and package not in sys.stdlib_module_names and "-packages" not in file


def names_in(code: CodeType) -> list[str]:
    """The global names and attributes that some code uses, with those of the functions inside it."""
    names = list(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names += names_in(constant)
    return names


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
