"""A digest of a measure that changes when its code, its options or what it has captured does."""

import functools
import hashlib
import inspect
import io
import os
import pickle
import sys
import types
from pathlib import Path
from typing import Any

from torch import Tensor

from ..measures import Measure


def fingerprint(measure: Measure) -> str:
    """The same in every process. For what cannot be looked into, it is new each time."""
    stream = io.BytesIO()
    try:
        _Pickler(stream).dump(
            (measure.name, measure.source, sorted(measure.options.items()), measure.outputs, measure.axes)
        )
    except Exception:  # Any object may refuse in its own way.
        return os.urandom(16).hex()
    return hashlib.blake2b(stream.getvalue(), digest_size=16).hexdigest()


class _Pickler(pickle.Pickler):
    """Writes functions and classes by their content, and nothing that depends on an address."""

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.seen: set[int] = set()

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return value.shape, hashlib.blake2b(value.detach().cpu().double().numpy().tobytes()).digest()
        if isinstance(value, (set, frozenset)):
            return sorted(map(repr, value))
        if isinstance(value, types.CodeType):
            return value.co_code, value.co_consts, value.co_names
        if not isinstance(value, (types.FunctionType, types.ModuleType, type)):
            return None
        if id(value) in self.seen:
            return value.__name__
        self.seen.add(id(value))
        module = inspect.getmodule(value)
        file = getattr(module, "__file__", None) or ""
        content: list[Any] = [value.__name__, _digest(file, os.stat(file).st_mtime_ns) if os.path.isfile(file) else b""]
        if isinstance(value, types.FunctionType):
            content += [
                value.__defaults__,
                value.__kwdefaults__,
                [cell.cell_contents for cell in value.__closure__ or ()],
            ]
            if _is_users(module):
                used = [value.__globals__.get(name) for name in _names(value.__code__)]
                kept = (types.ModuleType, int, float, str, tuple)
                content += [
                    value.__code__,
                    [entry if isinstance(entry, kept) or callable(entry) else type(entry) for entry in used],
                ]
        elif isinstance(value, type) and not file:  # As in a notebook.
            content += [entry for entry in vars(value).values() if isinstance(entry, types.FunctionType)]
        if file and _is_users(module):  # And the files of the user's that it imports from.
            homes = (
                inspect.getmodule(x if inspect.ismodule(x) or inspect.isroutine(x) or inspect.isclass(x) else type(x))
                for x in vars(module).values()
            )
            content += [home for home in homes if getattr(home, "__file__", None) and _is_users(home)]
        return content


def _is_users(module: types.ModuleType | None) -> bool:
    package = getattr(module, "__name__", "").partition(".")[0]
    return package not in ("torch_kudio", *sys.stdlib_module_names) and "-packages" not in (
        getattr(module, "__file__", None) or ""
    )


def _names(code: types.CodeType) -> list[str]:
    inner = (entry for entry in code.co_consts if isinstance(entry, types.CodeType))
    return [*code.co_names, *(name for entry in inner for name in _names(entry))]


@functools.cache
def _digest(file: str, changed: int) -> bytes:
    return hashlib.blake2b(Path(file).read_bytes()).digest()
