"""The package's errors and warnings."""

import importlib
import math
import os
import sys
import warnings
from collections.abc import Sequence
from types import FrameType, ModuleType


class KudioError(Exception):
    """Base of every error that the package raises."""


class InputError(KudioError, ValueError):
    """An argument cannot be scored as given; the message says what to change."""


class DependencyError(KudioError, ImportError):
    """An optional package is missing or does not load; the message names the install command."""


class KudioWarning(UserWarning):
    """Base of every warning that the package gives."""


class KernelWarning(KudioWarning):
    """A fused kernel could not load or compile, so plain PyTorch runs in its place."""


class FailedFilesWarning(KudioWarning):
    """`evaluate` could not score some files. Its report has the reasons."""


class ItemWarning(KudioWarning):
    """A warning about some `items` of a batch, by their flat indices into `shape`. Its `template` has `{}` for them."""

    def __init__(self, template: str, items: Sequence[int] = (), shape: tuple[int, ...] = ()) -> None:
        super().__init__(template, items, shape)
        self.template, self.items, self.shape = template, items, shape

    def __str__(self) -> str:
        names = [item_name(index, self.shape) for index in self.items[:8]]
        more = f" and {len(self.items) - 8} more" if len(self.items) > 8 else ""
        named = f"item{'s' if len(self.items) > 1 else ''} {', '.join(names)}{more}" if self.shape else "the clip"
        return self.template.replace("{}", named, 1)


def item_name(index: int, shape: tuple[int, ...]) -> str:
    """A flat index as the caller would write it."""
    position = tuple(index // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape))
    return str(position if len(position) > 1 else index)


def warn(message: str | Warning, category: type[Warning] = KudioWarning) -> None:
    """Warn, pointing at the nearest caller outside this package and torch's modules."""
    inner = (os.path.dirname(__file__) + os.sep, os.path.join(os.sep, "torch", "nn", "modules", ""))
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and any(folder in frame.f_code.co_filename for folder in inner):
        frame, level = frame.f_back, level + 1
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
