"""Speech and music quality metrics for PyTorch: exact, batched, differentiable and fast.

A metric takes the estimate first and the reference second, as tensors or NumPy arrays with time as the last axis. Each
waveform along the other axes is an item, and gets its own score. That score is NaN if the item holds NaN or inf (it has
failed), or if its reference gives the metric nothing to measure (it is skipped).

>>> import torch_kudio as tk
>>> noisy, clean = tk.samples.noisy_pair(clips=2, seconds=1, snr_db=10)
>>> tk.si_sdr(noisy, clean).round()
tensor([10., 10.])

`score` computes several metrics of a batch in one call, and `evaluate` scores folders of files. `losses` has the
metrics as losses, `metrics` has torchmetrics classes, and `lightning` has a callback for validation loops.

The public names are those that `__init__.pyi` imports. Each loads on first use, so that the command and the scoring
workers start without importing torch.
"""

import importlib
import re
from pathlib import Path
from typing import Any

__version__ = "0.2.0"

_STUB = Path(__file__).with_suffix(".pyi").read_text(encoding="utf-8")
# Each public name, and the module that it comes from. For a submodule that is ".", the package itself.
_HOMES = {name: home for home, name in re.findall(r"^from (\S+) import (\w+)", _STUB, re.MULTILINE)}

__all__ = sorted(name for name, home in _HOMES.items() if home != ".")


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if _HOMES[name] == ".":
        return importlib.import_module(f".{name}", __name__)
    value = getattr(importlib.import_module(_HOMES[name], __name__), name)
    globals()[name] = value  # The next use then finds the name without this function.
    return value


def __dir__() -> list[str]:
    return sorted([*_HOMES, "__version__"])
