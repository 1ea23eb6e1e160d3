"""The package's errors and warnings."""

import importlib
import math
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType, ModuleType

_MOST_ITEMS_NAMED = 8  # A warning only counts the items after these.
_clips: ContextVar[Sequence[int] | None] = ContextVar("clips", default=None)


class KudioError(Exception):
    """The base class of the package's errors.

    Example:
        >>> import torch_kudio as tk
        >>> try:
        ...     tk.measure("no such metric")
        ... except tk.KudioError as error:
        ...     print(type(error).__name__)
        InputError
    """


class InputError(KudioError, ValueError):
    """An argument cannot be scored as given, and the message says what to change. It is also a `ValueError`.

    Example:
        >>> import torch
        >>> import torch_kudio as tk
        >>> try:
        ...     tk.segmental_snr(torch.ones(1000), torch.ones(1000), frame_length=0)
        ... except tk.InputError as error:
        ...     print(error)
        frame_length must be a positive whole number, not 0.
    """


class DependencyError(KudioError, ImportError):
    """An optional package is missing or does not load. It is also an `ImportError`.

    The message gives the command that installs the package.

    Example:
        >>> import torch_kudio as tk
        >>> try:
        ...     metric = tk.metrics.PESQ(16000, workers=0)
        ... except tk.DependencyError:  # The pesq package is not installed.
        ...     metric = tk.metrics.STOI(16000)
    """


class KudioWarning(UserWarning):
    """The base class of the package's warnings. It is a `UserWarning`.

    Example:
        >>> import warnings
        >>> import torch
        >>> import torch_kudio as tk
        >>> with warnings.catch_warnings():
        ...     warnings.simplefilter("ignore", tk.KudioWarning)  # Signals of unequal lengths are cut, with a warning.
        ...     tk.snr(torch.full((1000,), 1.1), torch.ones(990)).round()
        tensor(20.)
    """


class KernelWarning(KudioWarning):
    """A fused kernel could not load or compile, so plain PyTorch runs in its place, more slowly.

    Example:
        >>> import warnings
        >>> import torch
        >>> import torch_kudio as tk
        >>> with warnings.catch_warnings():
        ...     warnings.simplefilter("error", tk.KernelWarning)  # Raise instead of falling back.
        ...     tk.snr(torch.full((1000,), 1.1), torch.ones(1000)).round()
        tensor(20.)
    """


class FailedFilesWarning(KudioWarning):
    """`evaluate` could not score some files. Its report has the reasons."""


class ItemWarning(KudioWarning):
    """A warning about some `items` of a batch, by their flat indices into `shape`. Its `template` has `{}` for them."""

    def __init__(self, template: str, items: Sequence[int] = (), shape: tuple[int, ...] = ()) -> None:
        super().__init__(template, items, shape)
        self.template = template
        self.items = items
        self.shape = shape

    def __str__(self) -> str:
        if not self.shape:
            return self.template.replace("{}", "the clip", 1)
        noun = "items" if len(self.items) > 1 else "item"
        names = ", ".join(item_name(index, self.shape) for index in self.items[:_MOST_ITEMS_NAMED])
        if len(self.items) > _MOST_ITEMS_NAMED:
            names += f" and {len(self.items) - _MOST_ITEMS_NAMED} more"
        return self.template.replace("{}", f"{noun} {names}", 1)


@contextmanager
def renumbering(clips: Sequence[int] | None) -> Iterator[None]:
    """While only some clips of a batch are scored, let warnings name items by their places in the whole batch."""
    token = _clips.set(clips)
    try:
        yield
    finally:
        _clips.reset(token)


def _renumbered(warning: ItemWarning, clips: Sequence[int]) -> ItemWarning:
    if warning.shape[:1] != (len(clips),):  # A user's function has called a metric on items of its own.
        return warning
    per_clip = math.prod(warning.shape[1:])
    items = [clips[item // per_clip] * per_clip + item % per_clip for item in warning.items]
    return ItemWarning(warning.template, items, (max(clips) + 1, *warning.shape[1:]))


def item_name(index: int, shape: tuple[int, ...]) -> str:
    """A flat index as the caller would write it."""
    position = tuple(index // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape))
    return str(position if len(position) > 1 else index)


def warn(message: str | Warning, category: type[Warning] = KudioWarning) -> None:
    """Warn, pointing at the nearest caller outside this package and torch's modules."""
    clips = _clips.get()
    if clips is not None and isinstance(message, ItemWarning):
        message = _renumbered(message, clips)
    package_folder = os.path.dirname(__file__) + os.sep
    torch_modules_folder = os.path.join(os.sep, "torch", "nn", "modules", "")
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None:
        file = frame.f_code.co_filename
        if package_folder not in file and torch_modules_folder not in file:
            break
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)


def require(module: str, purpose: str, install: str | None = None) -> ModuleType:
    """Import an optional module, or say how to get it. `install` holds pip's arguments if not the module's name."""
    try:
        return importlib.import_module(module)
    except Exception as error:  # A binary built for another torch or NumPy raises OSError, ValueError and others.
        package = module.partition(".")[0]
        raise DependencyError(
            f"{purpose} needs the {package} package, which did not load ({type(error).__name__}: {error}). "
            f"Install it with: pip install {install or package}"
        ) from error
