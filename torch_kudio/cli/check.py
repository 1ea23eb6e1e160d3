"""`torch-kudio check`: whether this machine's kernels give the plain version's numbers."""

import argparse
import os
from collections.abc import Iterator
from importlib import import_module, metadata
from pathlib import Path

from ..evaluation.report.layout import Entry, Table
from ..evaluation.report.tables import render
from . import output

_EXTRAS = {
    "pesq": ("pesq", "torchaudio"),
    "eval": ("pystoi", "mir_eval"),
    "dnsmos": ("speechmos", "onnx"),
    "asr": ("transformers", "jiwer"),
    "media": ("av",),
    "lightning": ("lightning",),
    "plot": ("matplotlib",),
}


def check(arguments: argparse.Namespace) -> int:
    """Print the installation and each kernel's result. The status is 1 if one fails."""
    import torch

    from ..evaluation.run.evaluate import versions
    from ..evaluation.run.ranks import Ranks
    from .kernel_check import findings

    device = Ranks(False).device(arguments.device)
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{torch.get_num_threads()} threads"
    output.out("\n".join([", ".join(map(" ".join, versions().items())), *_extras(), f"device: {device} ({name})"]))
    _cache(device.type, arguments.rebuild)
    results = list(findings(device))
    lines = [
        [
            *map(Entry, (found.work, "FAILED" if found.trouble else "ok" if found.kernels else "no kernel")),
            Entry(f"{found.value_error:.0e}"),
            Entry("" if found.gradient_error is None else f"{found.gradient_error:.0e}"),
            Entry(f"{found.speedup:.1f}x" if found.kernels else ""),
        ]
        for found in results
    ]
    header = [*map(Entry, ("work", "result", "error", "of the gradient", "speed-up"))]
    output.out("\n" + render(Table(header, [lines], 2, ""), "text", 120))
    output.out(
        f"\nKernels that ran: {', '.join(sorted({name for found in results for name in found.kernels})) or 'none'}."
    )
    for found in (found for found in results if found.trouble):
        output.say(f"{found.work}: {found.trouble}")
    return int(any(found.trouble for found in results))


def _extras() -> Iterator[str]:
    for extra, packages in _EXTRAS.items():
        try:
            found = ", ".join(f"{package} {metadata.version(package)}" for package in packages)
            if extra == "pesq":  # These two are the ones that install and then do not load.
                import_module("pesq"), import_module("torchaudio")
        except metadata.PackageNotFoundError:
            found = "not installed"
        except Exception as error:
            found = f"does not load ({type(error).__name__}: {error})"
        yield f"extra {extra}: {found}"


def _cache(backend: str, rebuild: bool) -> None:
    if backend == "cuda":
        output.out(f"kernel cache: {os.environ.get('TRITON_CACHE_DIR') or Path('~/.triton/cache').expanduser()}")
        os.environ.update({"TRITON_ALWAYS_COMPILE": "1"} if rebuild else {})  # Other programs share that folder.
        return
    from ..kernels.cpu.launch import cache_folder

    output.out(f"kernel cache: {(folder := cache_folder()) or 'none can be written; set NUMBA_CACHE_DIR'}")
    for file in folder.glob("*.nb[ci]") if folder and rebuild else ():
        file.unlink()
