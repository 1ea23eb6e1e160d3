"""`help()` is enough for every public name: its docstring names each parameter, and has an example.

The examples themselves run as doctests.
"""

import doctest
import functools
import inspect
import re
from importlib.util import find_spec

import pytest

import torch_kudio as tk

PROPERTIES = (property, functools.cached_property)


def public_names():
    """Each public function and class, by the name that a user types."""
    names = {
        tk: tk.__all__,
        tk.losses: tk.losses.__all__,
        tk.metrics: tk.metrics.__all__,
        tk.callbacks: tk.callbacks.__all__,
        tk.compat: tk.compat.__all__,
        tk.models: tk.models.__all__,
        tk.samples: [name for name in vars(tk.samples) if not name.startswith("_")],
    }
    if find_spec("lightning"):
        names[tk.lightning] = ["ScoreCallback"]

    found = {}
    for module, names_in_module in names.items():
        for name in names_in_module:
            value = getattr(module, name)
            if callable(value) and is_ours(value):
                found[f"{module.__name__}.{name}"] = value
    return found


def public_methods(classes):
    """The public methods and properties that the package defines for these classes and their bases, once each."""
    found = {}
    for cls in classes:
        for base in filter(is_ours, cls.__mro__):
            for name in vars(base):
                member = getattr(base, name)
                is_method = inspect.isroutine(member) or isinstance(member, PROPERTIES)
                if is_method and not name.startswith("_") and not is_a_frameworks(base, name):
                    found[f"{base.__module__}.{base.__name__}.{name}"] = member
    return found


def is_a_frameworks(cls, name):
    """Whether torch, torchmetrics or Lightning defines a method's parameters, as for `state_dict` and the hooks."""
    if name in ("forward", "update"):  # The frameworks leave the parameters of these two to us.
        return False
    return any(hasattr(base, name) for base in cls.__mro__ if not is_ours(base))


def is_ours(value):
    return value.__module__.partition(".")[0] == "torch_kudio"


def parameters_of(value):
    if inspect.isclass(value) and issubclass(value, Exception) and not inspect.isfunction(value.__init__):
        return []  # It takes a message, like any exception, and has no signature to inspect.
    return [name for name in inspect.signature(value).parameters if name != "self"]


def undescribed(parameters, docstring):
    """The parameters that have no entry such as `name: ...`, and that the text does not name in backticks either."""
    text = docstring.partition("Example:")[0]
    return [name for name in parameters if not re.search(rf"^ +{name}: \S|`{name}[`=]", text, re.MULTILINE)]


NAMES = public_names()
METHODS = public_methods(filter(inspect.isclass, NAMES.values()))


@pytest.mark.parametrize("name", NAMES)
def test_a_public_name_describes_its_parameters(name):
    value = NAMES[name]
    docstring = inspect.cleandoc(value.__doc__ or "")  # A class must have its own, since help() inherits none.
    assert undescribed(parameters_of(value), docstring) == []


@pytest.mark.parametrize("name", NAMES)
def test_a_public_name_has_an_example(name):
    _, _, section = (NAMES[name].__doc__ or "").partition("Example:")
    assert doctest.DocTestParser().get_examples(section)
    assert "pytest" not in section, "conftest.py skips the examples that need an optional package"


@pytest.mark.parametrize("name", METHODS)
def test_a_public_method_describes_its_parameters(name):
    member = METHODS[name]
    docstring = inspect.getdoc(member)  # Like help(), this falls back on the method that is overridden.
    assert docstring
    if not isinstance(member, PROPERTIES):
        assert undescribed(parameters_of(member), docstring) == []
