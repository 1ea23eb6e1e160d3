"""The `nn.Module`s behind a user's metric, which must not score in training mode."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FunctionType, MethodType
from typing import Any

from torch import nn

from ..measures import Measure


def own_modules(measure: Measure) -> list[nn.Module]:
    """The modules that were handed over: as the metric itself, by one of their methods, or as an option."""
    function: Any = measure.source
    given = list(measure.options.values())
    while isinstance(function, functools.partial):
        given += [*function.args, *function.keywords.values()]
        function = function.func
    given.append(function.__self__ if isinstance(function, MethodType) else function)
    return [value for value in given if isinstance(value, nn.Module)]


@contextmanager
def in_eval_mode(measure: Measure) -> Iterator[None]:
    """Switch off dropout and the updates of batch norm. Each submodule gets its own mode back afterwards."""
    modules = [*own_modules(measure), *_modules_named_by(measure.source)]
    modes = [(part, part.training) for module in modules for part in module.modules()]
    if not any(training for _, training in modes):
        yield
        return
    for module in modules:
        module.eval()
    try:
        yield
    finally:
        for part, training in modes:  # A module comes before its submodules, whose modes it sets too.
            part.train(training)


def _modules_named_by(function: Any) -> list[nn.Module]:
    """The modules among a function's globals, closure and defaults, or among a callable object's attributes."""
    owner = function.__self__ if isinstance(function, MethodType) else function
    named = list(getattr(owner, "__dict__", {}).values())
    if isinstance(function, FunctionType):
        named += [function.__globals__.get(name) for name in function.__code__.co_names]
        named += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # The variable has no value yet.
                named.append(cell.cell_contents)
    return [value for value in named if isinstance(value, nn.Module)]
