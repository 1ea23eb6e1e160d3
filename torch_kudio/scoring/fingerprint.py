"""A digest of a measure that changes when its code, its options or the values that it uses do.

A resumed run uses it to tell whether kept scores still hold, and `metrics.Score` to tell two measures apart.
"""

import contextlib
import dis
import functools
import hashlib
import importlib.util
import inspect
import io
import os
import pickle
import threading
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor

from ..catalog.signatures import is_users, names_in
from ..measures import Measure

_WITHOUT_CONTENT = (type(threading.Lock()), type(threading.RLock()), io.TextIOWrapper)


def fingerprint(measure: Measure) -> str:
    """The digest, which is the same in every process. A measure that cannot be pickled gets a new one each time."""
    stream = io.BytesIO()
    content = (measure.name, measure.source, sorted(measure.settings.items()), measure.outputs, measure.axes)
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
            return _content_of_tensor(value)
        if isinstance(value, (set, frozenset)):
            return sorted(map(repr, value))
        if isinstance(value, _WITHOUT_CONTENT):
            return type(value).__name__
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
            content += [definition.__code__, _values_used_by(definition)]
    elif isinstance(definition, type) and _is_users(module):
        for name, member in vars(definition).items():
            function = getattr(member, "__func__", None) or getattr(member, "fget", member)  # Static, or a property.
            if isinstance(function, FunctionType) or not name.startswith("__"):
                content.append(_content_or_type(function))

    if module is not None and file and _is_users(module):
        content += _users_modules_imported_by(module)
    return content


def _content_of_tensor(tensor: Tensor) -> tuple[Any, ...]:
    values = tensor.detach().cpu().resolve_conj().contiguous().flatten()
    return tensor.shape, str(tensor.dtype), hashlib.blake2b(values.view(torch.uint8).numpy().tobytes()).digest()


def _values_used_by(function: FunctionType) -> list[Any]:
    """The globals that a function names, the modules that it imports, and what it names in the user's modules."""
    names = names_in(function.__code__)
    used = [function.__globals__[name] for name in names if name in function.__globals__]
    used += _users_modules_imported_in(function.__code__, function.__globals__.get("__package__"))

    searched: list[ModuleType] = []
    for value in used:  # The list grows, so that `config.weights.TABLE` is reached too.
        if isinstance(value, ModuleType) and _is_users(value) and value not in searched:
            searched.append(value)
            used += [vars(value)[name] for name in names if name in vars(value)]
    return [_content_or_type(value) for value in used]


def _content_or_type(value: Any) -> Any:
    """A global that cannot be pickled and is neither data nor code, such as a connection, stands by its type."""
    if isinstance(value, (ModuleType, Tensor, dict, list, tuple, set)) or callable(value):
        return value
    try:
        value.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
    except Exception:
        return type(value).__name__
    return value


def _users_modules_imported_in(code: CodeType, package: str | None) -> list[ModuleType]:
    """The user's modules that some code imports when it runs. They are imported now."""
    names = []
    instructions = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for place, instruction in enumerate(instructions):
        if instruction.opname == "IMPORT_NAME":  # The two instructions before it load the level and the names.
            level, members = instructions[place - 2].argval, instructions[place - 1].argval
            name = "." * level + instruction.argval
            separator = "." if instruction.argval else ""
            names += [name.partition(".")[0] or name, name, *(name + separator + member for member in members or ())]

    modules = []
    for name in names:
        with contextlib.suppress(Exception):  # It may be no module, or one that the function can do without.
            name = importlib.util.resolve_name(name, package)
            top = importlib.util.find_spec(name.partition(".")[0])
            if top is not None and is_users(top.name, top.origin or str(top.submodule_search_locations)):
                modules.append(importlib.import_module(name))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            modules += _users_modules_imported_in(constant, package)
    return modules


def _users_modules_imported_by(module: ModuleType) -> list[ModuleType]:
    imported = []
    for value in vars(module).values():
        is_definition = inspect.ismodule(value) or inspect.isroutine(value) or inspect.isclass(value)
        home = inspect.getmodule(value if is_definition else type(value))
        if home is not None and _file_of(home) and _is_users(home):
            imported.append(home)
    return imported


def _is_users(module: ModuleType | None) -> bool:
    return is_users(getattr(module, "__name__", ""), _file_of(module))


def _file_of(module: ModuleType | None) -> str:
    return getattr(module, "__file__", None) or ""


@functools.cache
def _digest_of_file(file: str, modified: int) -> bytes:
    """`modified` is only there to make the cache miss once the file has changed."""
    return hashlib.blake2b(Path(file).read_bytes()).digest()
