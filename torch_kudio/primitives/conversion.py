"""Conversion of sample rates, for files and for every metric but STOI, whose filter is part of its definition."""

import functools
import importlib
import math
from collections.abc import Callable
from fractions import Fraction

import torch
from torch import Tensor

from ..errors import DependencyError

# torchaudio's Kaiser filter, flat to 92% of the band and 86 dB down from its end on, as soxr's nearly is. A filter
# that reaches further folds what lies just above the band into it, which can cost over a point of PESQ.
ZERO_CROSSINGS, ROLLOFF, BETA = 64, 0.96, 8.6
_BLOCK = 2**18  # A convolution can take many times the memory of its input.


def small_ratio(sample_rate: int, target: int) -> Fraction:
    """Output samples per input sample, for signals that are converted alike.

    torchaudio's filter bank holds numerator x denominator taps, gigabytes for a rate such as 16001 Hz. The nearest
    small ratio is exact for every usual rate, and otherwise stretches time by at most 0.05%.
    """
    return Fraction(target, sample_rate).limit_denominator(1000)


def convert(signal: Tensor, change: Fraction) -> Tensor:
    """A `(..., time)` signal with `change` times as many samples, rounded up, in at least float32."""
    signal = signal.to(torch.promote_types(signal.dtype, torch.float32))
    if change == 1 or not signal.shape[-1]:
        return signal
    if signal.numel() == 0:  # torchaudio takes no empty batch.
        return signal.new_empty(*signal.shape[:-1], math.ceil(signal.shape[-1] * change))
    if signal.is_cuda and signal.dtype != torch.float64:  # cuDNN would convolve float32 in TF32, 60 dB less exactly.
        return convert(signal.double(), change).float()
    up, down = change.as_integer_ratio()
    resample = _resampler(up, down, signal.dtype, signal.device)
    block, margin = (_BLOCK // down + 1) * down, (2 * ZERO_CROSSINGS // min(up, down) + 1) * down
    parts = []
    with torch.autocast(signal.device.type, enabled=False):
        for start in range(0, signal.shape[-1], block):
            first = max(0, start - margin)
            part = resample(signal[..., first : start + block + margin].contiguous())
            parts.append(part[..., (start - first) // down * up :][..., : block // down * up])
    return torch.cat(parts, -1)


def converted_lengths(lengths: Tensor, change: Fraction) -> Tensor:
    """The lengths that `convert` gives to signals of these."""
    return -(-lengths * change.numerator // change.denominator)


def require_converter(sample_rate: int, target: int) -> None:
    """Raise unless audio can be brought from one rate to the other."""
    try:
        if sample_rate != target:
            importlib.import_module("torchaudio")
    except Exception as error:
        raise DependencyError(
            f"Converting {sample_rate} Hz to {target} Hz needs torchaudio, {_cause(error)}"
        ) from error


def _cause(error: BaseException) -> str:
    """Why torchaudio does not load, and the command that brings the build for this torch without replacing it."""
    release = ".".join(torch.__version__.split(".")[:2])
    wanted = f"'torchaudio=={release}.*'" if torch.__version__ < "2.11" else "'torchaudio>=2.11'"
    build = torch.__version__.partition("+")[2]  # Such as cpu, cu126 or rocm7.1.
    index = f" --index-url https://download.pytorch.org/whl/{build}" if build.startswith(("cpu", "cu", "rocm")) else ""
    if isinstance(error, ModuleNotFoundError) and error.name == "torchaudio":
        return f"which is not installed. Install it with: pip install --no-deps {wanted}{index}"
    while error.__cause__ is not None:
        error = error.__cause__
    return (
        f"and the one that is installed was not built for torch {torch.__version__} ({type(error).__name__}: {error}). "
        f"Replace it with: pip install --force-reinstall --no-deps {wanted}{index}"
    )


@functools.lru_cache(maxsize=8)
def _resampler(up: int, down: int, dtype: torch.dtype, device: torch.device) -> Callable[[Tensor], Tensor]:
    from torchaudio.transforms import Resample

    with torch.inference_mode(False), torch.device("cpu"):  # A filter first built in validation must serve training.
        filters = Resample(down, up, "sinc_interp_kaiser", ZERO_CROSSINGS, ROLLOFF, BETA, dtype=torch.float64)
        return filters.to(dtype).to(device)
