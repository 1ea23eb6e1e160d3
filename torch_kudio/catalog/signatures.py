"""What can be told about a function without calling it: whose it is, its name, and which arguments it takes."""

import functools
import inspect
from collections.abc import Mapping
from inspect import Parameter
from typing import Any

_REFERENCE_NAMES = ("reference", "ref", "target", "clean")
_SHORT_REFERENCE_NAMES = ("tgt", "r", "y")  # These count only as the second parameter.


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


def takes_reference(function: Any, options: Mapping[str, Any]) -> bool:
    """Whether a function has a parameter for the reference that `options` do not fill.

    `f(x, y)`, `f(x, *, target=None)` and `f(*signals)` have one. `f(x)`, `f(x, lengths)` and `f(x, k=2)` do not.
    """
    if reference_keyword(function, options):
        return True
    by_keyword = (Parameter.KEYWORD_ONLY, Parameter.VAR_KEYWORD)
    positional = [parameter for parameter in parameters_of(function).values() if parameter.kind not in by_keyword]
    if any(parameter.kind == Parameter.VAR_POSITIONAL for parameter in positional[:2]):
        return True
    return len(positional) > 1 and positional[1].name not in options and _is_for_reference(positional[1])


def reference_keyword(function: Any, options: Mapping[str, Any]) -> str | None:
    """The keyword by which a function must be given the reference: "target" for `f(x, sample_rate, target)`.

    None means that it needs no keyword: it takes the reference as its second argument, or not at all.
    """
    after_estimate = list(parameters_of(function).values())[1:]
    if after_estimate and _is_for_reference(after_estimate[0]):
        return None
    for parameter in after_estimate:
        if parameter.name in _REFERENCE_NAMES and parameter.name not in options:
            return parameter.name
    return None


def _is_for_reference(second: Parameter) -> bool:
    """Whether a function's second parameter is for the reference: it is required, or named like a reference."""
    if second.kind == Parameter.KEYWORD_ONLY or second.name in ("sample_rate", "lengths"):
        return False
    return second.default is Parameter.empty or second.name in (*_REFERENCE_NAMES, *_SHORT_REFERENCE_NAMES)
