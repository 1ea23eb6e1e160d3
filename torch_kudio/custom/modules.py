"""The `nn.Module`s behind a user's metric, which must not score in training mode."""

import functools
import itertools
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FunctionType, MethodType, ModuleType
from typing import Any

from torch import nn

from ..catalog.signatures import is_users, names_in
from ..measures import Measure

_MOST_STEPS = 5  # From the metric to a module, as through a decorator, a helper function and a dict.
_MOST_ENTRIES = 64  # Of a list or a dict, which may as well hold a whole dataset.

# How many calls hold each module in eval mode. Several threads may score with one module.
_holders: Counter[nn.Module] = Counter()
_lock = threading.Lock()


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
    """Switch off dropout and the updates of batch norm. Each submodule gets its own mode back afterwards.

    The flags are set directly, because an exported module refuses `eval()`. A frozen one has no flag.
    """
    parts = {part for module in _reachable_modules(measure) for part in module.modules()}
    with _lock:
        held = [part for part in parts if part in _holders or getattr(part, "training", False)]
        for part in held:
            _holders[part] += 1
            part.training = False
    try:
        yield
    finally:
        with _lock:
            for part in held:
                _holders[part] -= 1
                if _holders[part] == 0:
                    del _holders[part]
                    part.training = True


def _reachable_modules(measure: Measure) -> list[nn.Module]:
    modules = []
    seen = set()
    values: list[Any] = [measure.source, *measure.options.values()]
    for _ in range(_MOST_STEPS + 1):
        further = []
        for value in values:
            if id(value) not in seen:
                seen.add(id(value))
                if isinstance(value, nn.Module):
                    modules.append(value)
                else:
                    further += _held_by(value)
        values = further
    return modules


def _held_by(value: Any) -> list[Any]:
    """What a value refers to, as far as a metric is likely to reach its model that way."""
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, MethodType):
        return [value.__self__, value.__func__]
    if isinstance(value, FunctionType):
        return _held_by_function(value)
    if isinstance(value, (dict, list, tuple)):
        return list(itertools.islice(value.values() if isinstance(value, dict) else value, _MOST_ENTRIES))
    if isinstance(value, (ModuleType, type)):
        return []
    return list(getattr(value, "__dict__", {}).values())


def _held_by_function(function: FunctionType) -> list[Any]:
    held = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    for cell in function.__closure__ or ():  # A decorator holds its function here too.
        with suppress(ValueError):  # The variable has no value yet.
            held.append(cell.cell_contents)
    if not is_users(function.__globals__.get("__name__") or "", function.__code__.co_filename):
        return held

    names = names_in(function.__code__)
    for value in (function.__globals__.get(name) for name in names):
        if isinstance(value, ModuleType):  # As in `my_models.encoder(wav)`.
            held += [vars(value).get(name) for name in names]
        else:
            held.append(value)
    return held
