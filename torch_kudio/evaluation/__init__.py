"""From audio files to a table of scores.

`corpus` says which files belong together, `audio` decodes them into batches, `run` scores those, and `report` presents
the result. Between `run` and `report` travel `Row`s, one for each system and file.

The two public names load on first use, so that the command can check its input before it imports torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .report.report import Report
    from .run.evaluate import evaluate

__all__ = ["Report", "evaluate"]

_MODULES = {"Report": ".report.report", "evaluate": ".run.evaluate"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULES[name], __name__), name)
