"""`torch-kudio check`: whether this machine's kernels give the plain version's numbers."""

import argparse
import os
from importlib import import_module, metadata
from pathlib import Path

import torch

from ..evaluation.report.layout import Entry, Table
from ..evaluation.report.tables import render
from ..evaluation.run.ranks import Ranks
from ..evaluation.versions import package_versions
from . import output
from .kernel_check import Finding, findings

_EXTRAS = {
    "pesq": ("pesq", "torchaudio"),
    "eval": ("pystoi", "mir_eval"),
    "dnsmos": ("speechmos", "onnx"),
    "visqol": ("ai-edge-litert",),
    "nisqa": ("librosa", "requests"),
    "distillmos": ("distillmos",),
    "speaker": ("transformers",),
    "asr": ("transformers", "jiwer"),
    "media": ("av",),
    "lightning": ("lightning",),
    "plot": ("matplotlib",),
}


def run(arguments: argparse.Namespace) -> int:
    """Print the installation and each kernel's result. The status is 1 if a kernel fails."""
    device = Ranks(distributed=False).device(arguments.device)
    output.print_result(", ".join(f"{package} {version}" for package, version in package_versions().items()))
    for extra in _EXTRAS:
        output.print_result(f"extra {extra}: {_state_of_extra(extra)}")
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{torch.get_num_threads()} threads"
    output.print_result(f"device: {device} ({name})")
    if device.type == "cuda":
        _prepare_triton_cache(arguments.rebuild)
    else:
        _prepare_numba_cache(arguments.rebuild)

    results = list(findings(device))
    header = [Entry(heading) for heading in ("work", "result", "error", "of the gradient", "speed-up")]
    table = Table(header, [[_line(finding) for finding in results]], label_count=2, footnote="")
    output.print_result("\n" + render(table, "text", 120))
    kernels = sorted({kernel for finding in results for kernel in finding.kernels})
    output.print_result(f"\nKernels that ran: {', '.join(kernels) or 'none'}.")

    failures = [finding for finding in results if finding.trouble]
    for finding in failures:
        output.print_note(f"{finding.work}: {finding.trouble}")
    return 1 if failures else 0


def _line(finding: Finding) -> list[Entry]:
    if finding.trouble:
        result = "FAILED"
    elif finding.kernels:
        result = "ok"
    else:
        result = "no kernel"
    gradient_error = "" if finding.gradient_error is None else f"{finding.gradient_error:.0e}"
    speedup = f"{finding.speedup:.1f}x" if finding.kernels else ""
    return [Entry(text) for text in (finding.work, result, f"{finding.value_error:.0e}", gradient_error, speedup)]


def _state_of_extra(extra: str) -> str:
    try:
        versions = ", ".join(f"{package} {metadata.version(package)}" for package in _EXTRAS[extra])
        if extra == "pesq":  # Its two packages are the ones that often install and then do not load.
            import_module("pesq")
            import_module("torchaudio")
    except metadata.PackageNotFoundError:
        return "not installed"
    except Exception as error:
        return f"does not load ({type(error).__name__}: {error})"
    return versions


def _prepare_triton_cache(rebuild: bool) -> None:
    output.print_result(f"kernel cache: {os.environ.get('TRITON_CACHE_DIR') or Path('~/.triton/cache').expanduser()}")
    if rebuild:  # Other programs share that folder, so nothing is deleted from it.
        os.environ["TRITON_ALWAYS_COMPILE"] = "1"


def _prepare_numba_cache(rebuild: bool) -> None:
    from ..kernels.cpu.launch import cache_folder

    folder = cache_folder()
    output.print_result(f"kernel cache: {folder or 'none can be written; set NUMBA_CACHE_DIR'}")
    if folder and rebuild:
        for file in folder.glob("*.nb[ci]"):
            file.unlink()
