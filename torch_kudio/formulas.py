"""How a metric is written: as a formula, which `@metric` turns into the public function.

A formula returns `Scores`, or a dict of them if it has several outputs. The public function returns their values
alone. `score` and `scores_of` call the formula itself, because their callers need to know which items were skipped.

A few formulas need more. One that runs in worker processes, as PESQ does, returns `Pending` in place of the dict.
If its label depends on its input or on a model, it wraps what it returns in a `FormulaResult`.
If it needs more from `score` than the signals, it has a parameter `context`, which `callbacks/context.py` describes.
"""

import functools
import inspect
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeAlias, TypeVar

import torch
from torch import Tensor

from .errors import InputError
from .measures import MAIN
from .scores import Scores

P = ParamSpec("P")
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

# A formula's outputs by their keys. A list holds a text for each item.
Fields: TypeAlias = Mapping[str, Scores | list[str]]


class Pending(NamedTuple):
    """Outputs that worker processes are still computing."""

    done: Callable[[], bool]
    cancel: Callable[[], None]
    wait: Callable[[], Fields]


class FormulaResult(NamedTuple):
    """A formula's outputs, with what tables and saved results should say about them."""

    fields: Fields | Pending
    label_template: str | None = None  # For each output's label, such as "{} (wb, LQO)".
    model: str = ""  # The model or the weights that gave the scores.

    def wait(self) -> Fields:
        """The outputs, once the worker processes have finished them."""
        return self.fields.wait() if isinstance(self.fields, Pending) else self.fields


Returned: TypeAlias = Scores | Fields | Pending | FormulaResult


def as_result(returned: Returned) -> FormulaResult:
    """Whatever a formula has returned, in its most general form."""
    if isinstance(returned, FormulaResult):
        return returned
    if isinstance(returned, Scores):
        return FormulaResult({MAIN: returned})
    return FormulaResult(returned)


def metric(formula: Callable[P, Returned]) -> Callable[P, Tensor]:
    """Turn a formula into a public function that returns the values of its main output."""

    def function(*args: P.args, **kwargs: P.kwargs) -> Tensor:
        return _main_output(formula, formula(*args, **kwargs)).value

    return _published(function, formula, Tensor)


def metric_with_outputs(
    named_tuple: type[T], keys: Sequence[str] | None = None
) -> Callable[[Callable[P, Returned]], Callable[P, T]]:
    """Turn a formula with several outputs into a public function that returns their values as a `named_tuple`.

    `keys` says which of the formula's outputs fill the tuple. By default those are the ones named like its fields.
    """
    chosen = keys or named_tuple._fields  # type: ignore[attr-defined]

    def decorate(formula: Callable[P, Returned]) -> Callable[P, T]:
        def function(*args: P.args, **kwargs: P.kwargs) -> T:
            fields: Any = as_result(formula(*args, **kwargs)).wait()
            return named_tuple(*[fields[key].value for key in chosen])

        return _published(function, formula, named_tuple)

    return decorate


def scores_of(function: Callable[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> Scores:
    """Call a public function for its `Scores`, which also tell the skipped items from the failed ones."""
    formula = function.formula  # type: ignore[attr-defined]
    return _main_output(formula, formula(*args, **kwargs))


def _main_output(formula: Callable[..., Returned], returned: Returned) -> Scores:
    if isinstance(returned, Scores):
        return returned
    fields = as_result(returned).wait()
    main = fields.get(MAIN)
    if not isinstance(main, Scores):
        raise InputError(f"{formula.__name__} must return one value per item, but returned {', '.join(fields)}.")
    return main


def _published(function: F, formula: Callable[..., Returned], returns: type) -> F:
    """Give a public function its formula's name, docstring and parameters. It has no parameter `context`."""
    functools.update_wrapper(function, formula)
    # torch.compile keeps its cache on the code object, so each metric needs its own.
    function.__code__ = function.__code__.replace(co_name=formula.__name__)
    signature = inspect.signature(formula)
    formula.__dict__["__signature__"] = signature  # `score` reads it at every call, and working it out is slow.
    parameters = [parameter for name, parameter in signature.parameters.items() if name != "context"]
    function.__dict__.update(formula=formula, __signature__=inspect.Signature(parameters, return_annotation=returns))
    return function


_sharing = threading.local()  # torch.compile can trace this, and not a ContextVar.


def shared(function: F) -> F:
    """Mark work that several formulas need, such as the envelopes of STOI and ESTOI, so that `score` does it once.

    Inside `Sharing`, a second call with the same arguments returns the first call's result. Numbers and strings are
    the same if they are equal, and anything else if it is the same object. A call with keywords is never shared.
    """

    @functools.wraps(function)
    def once(*arguments: Any, **keywords: Any) -> Any:
        results = getattr(_sharing, "results", None)
        if results is None or keywords or torch.compiler.is_compiling():  # New ids would make it compile again.
            return function(*arguments, **keywords)
        key = (function, *map(_identity, arguments))
        if key not in results:
            # The arguments are kept too, or a new object could get the id of one of them.
            results[key] = (function(*arguments), arguments)
        return results[key][0]

    return once  # type: ignore[return-value]


def _identity(argument: object) -> object:
    if isinstance(argument, (int, float, str)):
        return (type(argument), argument)
    return id(argument)


class Sharing:
    """A context in which `@shared` functions keep their results in this dict. With None they keep nothing."""

    def __init__(self, results: dict[Any, Any] | None) -> None:
        self.results = results

    def __enter__(self) -> None:
        self.outer_results = getattr(_sharing, "results", None)
        _sharing.results = self.results

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        _sharing.results = self.outer_results
