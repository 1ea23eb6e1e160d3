"""A digest of a measure that changes when its code, its options or the values that it has captured do.

A resumed run uses it to tell whether kept scores still hold, and `metrics.Score` to tell two measures apart.
"""

import functools
import hashlib
import inspect
import io
import os
import pickle
import sys
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from torch import Tensor

from ..measures import Measure


def fingerprint(measure: Measure) -> str:
    """The digest, which is the same in every process. A measure that cannot be pickled gets a new one each time."""
    stream = io.BytesIO()
    content = (measure.name, measure.source, sorted(measure.options.items()), measure.outputs, measure.axes)
    try:
        _ContentPickler(stream).dump(content)
    except Exception:  # Any object may refuse in its own way.
        return os.urandom(16).hex()
    return hashlib.blake2b(stream.getvalue(), digest_size=16).hexdigest()


class _ContentPickler(pickle.Pickler):
    """Writes functions, classes and modules by their content, where `pickle` would write only their names."""

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.seen: set[int] = set()

    def persistent_id(self, value: Any) -> Any:
        """What to write in place of a value, or None to pickle it as usual. Nothing here may depend on an address."""
        if isinstance(value, Tensor):
            return value.shape, hashlib.blake2b(value.detach().cpu().double().numpy().tobytes()).digest()
        if isinstance(value, (set, frozenset)):
            return sorted(map(repr, value))
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names
        if not isinstance(value, (FunctionType, ModuleType, type)):
            return None
        if id(value) in self.seen:
            return value.__name__
        self.seen.add(id(value))
        return _content_of(value)


def _content_of(definition: FunctionType | ModuleType | type) -> list[Any]:
    module = inspect.getmodule(definition)
    file = _file_of(module)
    content: list[Any] = [definition.__name__]
    if os.path.isfile(file):
        content.append(_digest_of_file(file, os.stat(file).st_mtime_ns))

    if isinstance(definition, FunctionType):
        captured = [cell.cell_contents for cell in definition.__closure__ or ()]
        content += [definition.__defaults__, definition.__kwdefaults__, captured]
        if _is_users(module):
            content += [definition.__code__, _globals_used_by(definition)]
    elif isinstance(definition, type) and not file:  # A class from a notebook has only its methods to show.
        content += [member for member in vars(definition).values() if isinstance(member, FunctionType)]

    if module is not None and file and _is_users(module):
        content += _users_modules_imported_by(module)
    return content


def _globals_used_by(function: FunctionType) -> list[Any]:
    """The globals that a function names. Of one that is neither a constant nor code, only the type is taken."""
    used = []
    for name in _names_in(function.__code__):
        value = function.__globals__.get(name)
        is_constant_or_code = isinstance(value, (ModuleType, int, float, str, tuple)) or callable(value)
        used.append(value if is_constant_or_code else type(value))
    return used


def _users_modules_imported_by(module: ModuleType) -> list[ModuleType]:
    imported = []
    for value in vars(module).values():
        is_definition = inspect.ismodule(value) or inspect.isroutine(value) or inspect.isclass(value)
        home = inspect.getmodule(value if is_definition else type(value))
        if home is not None and _file_of(home) and _is_users(home):
            imported.append(home)
    return imported


def _is_users(module: ModuleType | None) -> bool:
    """Whether a module belongs neither to this package, nor to Python, nor to an installed package."""
    package = getattr(module, "__name__", "").partition(".")[0]
    if package == "torch_kudio" or package in sys.stdlib_module_names:
        return False
    return "-packages" not in _file_of(module)


def _file_of(module: ModuleType | None) -> str:
    return getattr(module, "__file__", None) or ""


def _names_in(code: CodeType) -> list[str]:
    """The global names and attributes that some code uses, with those of the functions inside it."""
    names = list(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names += _names_in(constant)
    return names


@functools.cache
def _digest_of_file(file: str, modified: int) -> bytes:
    """`modified` is only there to make the cache miss once the file has changed."""
    return hashlib.blake2b(Path(file).read_bytes()).digest()
