"""From audio files to a table of scores.

`corpus` says which files belong together, `run` scores them and `report` presents the result. The names load on first
use, so that the command checks its input before it imports torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .report.report import Report
    from .run.evaluate import evaluate

__all__ = ["Report", "evaluate"]

_HOMES = {"Report": ".report.report", "evaluate": ".run.evaluate"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_HOMES[name], __name__), name)
