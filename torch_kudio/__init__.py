"""Speech and music quality metrics for PyTorch: exact, batched, differentiable and fast.

Names load on first use, so that the command and the scoring workers start without importing torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from .errors import DependencyError, InputError, KernelWarning, KudioError, KudioWarning

if TYPE_CHECKING:
    from . import callbacks, compat, lightning, losses, metrics, models, samples  # noqa: F401
    from .callbacks import pesq
    from .evaluation import Report, evaluate
    from .functional.alignment import Alignment
    from .functional.bss import BSSEval, bss_eval, sdr
    from .functional.composite import Composite, composite
    from .functional.delay import align, find_delay
    from .functional.frames import framewise
    from .functional.intelligibility import estoi, stoi
    from .functional.permutation import PITResult, pit, reorder
    from .functional.ratios import sa_sdr, sdi, segmental_snr, si_sdr, snr
    from .functional.silence import SilentFrames, eps, pes, silent_frames
    from .scoring import score

__version__ = "0.1.0"

_SUBMODULES = ("callbacks", "compat", "lightning", "losses", "metrics", "models", "samples")
_EXPORTS = {
    "callbacks": ("pesq",),
    "functional.composite": ("Composite", "composite"),
    "evaluation": ("Report", "evaluate"),
    "functional.alignment": ("Alignment",),
    "functional.bss": ("BSSEval", "bss_eval", "sdr"),
    "functional.delay": ("align", "find_delay"),
    "functional.frames": ("framewise",),
    "functional.intelligibility": ("estoi", "stoi"),
    "functional.ratios": ("sa_sdr", "sdi", "segmental_snr", "si_sdr", "snr"),
    "functional.silence": ("SilentFrames", "eps", "pes", "silent_frames"),
    "functional.permutation": ("PITResult", "pit", "reorder"),
    "scoring": ("score",),
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}

__all__ = [
    "Alignment", "BSSEval", "Composite", "DependencyError", "InputError", "KernelWarning", "KudioError",
    "KudioWarning", "PITResult", "Report", "SilentFrames", "align", "bss_eval", "composite", "eps", "estoi",
    "evaluate", "find_delay", "framewise", "pes", "pesq", "pit", "reorder", "sa_sdr", "score", "sdi", "sdr",
    "segmental_snr", "si_sdr", "silent_frames", "snr", "stoi",
]  # fmt: skip

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _SUBMODULES:
            return importlib.import_module(f".{name}", __name__)
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
        return value


def __dir__() -> list[str]:
    return sorted([*__all__, *_SUBMODULES, "__version__"])
