"""PESQ from the ITU's own program."""

import math
import os
import subprocess


def raw_pesq(program: str, rate: int, reference: object, degraded: object) -> float:
    """The raw P.862 score that the program prints for two files, or NaN if it prints none."""
    command = [program, f"+{rate}", _as_argument(reference), _as_argument(degraded)]
    output = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace").stdout
    # The last line ends in "= <raw>", or since version 2.0 in "= <raw> <MOS-LQO>".
    last_line = output.strip().split("\n")[-1]
    ending = last_line.split("= ")[-1]
    try:
        raw, *_ = map(float, ending.split())
    except ValueError:
        return math.nan
    return raw


def _as_argument(path: object) -> str:
    """A path that the program cannot take for one of its options."""
    text = str(path)
    return os.path.join(os.curdir, text) if text.startswith(("+", "-")) else text
