"""What a user waits for first, each in a fresh process."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from .workflows import write_corpus

FIRST_CALL = """
import time, torch, torch_kudio as tk
e, r = torch.randn(2, 4, 16000)
e.requires_grad_()
start = time.perf_counter()
tk.losses.{loss}(e, r).backward()
print(time.perf_counter() - start)
"""


def waits(folder: Path) -> list[dict[str, Any]]:
    """Seconds with empty kernel caches ("cold") and with the caches that this leaves ("warm", best of two)."""
    programs = {
        "`import torch`, for comparison": ["-c", "import torch"],
        "`import torch_kudio`": ["-c", "import torch_kudio"],
        "`torch-kudio --help`": ["-m", "torch_kudio", "--help"],
    }
    for files in (4, 64):
        clean, noisy = (str(paths[0].parent) for paths in write_corpus(folder / str(files), files, ("noisy",)).values())
        command = ["-m", "torch_kudio", "score", clean, noisy, "--device", "cpu"]
        programs[f"`torch-kudio score` on {files} files, default metrics"] = command
    for loss in ("SISDRLoss()", "STOILoss(16000)", "MRSTFTLoss()"):
        programs[f"First `{loss}` step, once torch is imported"] = ["-c", FIRST_CALL.format(loss=loss)]
    rows = []
    for index, (work, arguments) in enumerate(programs.items()):
        cache = folder / f"cache{index}"
        environment = os.environ | dict.fromkeys(("NUMBA_CACHE_DIR", "TRITON_CACHE_DIR", "XDG_CACHE_HOME"), str(cache))
        cold, *warm = (_seconds(arguments, environment) for _ in range(3))
        rows.append({"work": work, "cold": cold, "warm": min(warm)})
    return rows


def _seconds(arguments: list[str], environment: dict[str, str]) -> float:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], env=environment, check=True, capture_output=True, text=True)
    return float(done.stdout) if "perf_counter" in arguments[-1] else time.perf_counter() - start
