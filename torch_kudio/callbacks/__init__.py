"""The reference tools themselves, run in worker processes under the package's convention. Nothing here has a gradient.

The name means calling back into NumPy code. Lightning's callback is in `torch_kudio.lightning`.

Names load on first use, because the workers import this package and must not import torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .perceptual import pesq, pesq_label
    from .scorers import estoi, sdr, stoi, wrap

__all__ = ["estoi", "pesq", "pesq_label", "sdr", "stoi", "wrap"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = ".perceptual" if name.startswith("pesq") else ".scorers"
        value = getattr(importlib.import_module(home, __name__), name)
        globals()[name] = value  # The next use then finds the name without this function.
        return value


def __dir__() -> list[str]:
    return list(__all__)
