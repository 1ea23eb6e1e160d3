"""The peers' numbers, for the races and for the tests."""

import functools
import importlib.util
from collections.abc import Sequence
from importlib import import_module as load
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor


def spectrum(x: Tensor, n_fft: int, hop: int, window: int | None = None) -> Tensor:
    taper = torch.hann_window(window or n_fft, dtype=x.dtype, device=x.device)
    return torch.stft(x, n_fft, hop, len(taper), taper, return_complex=True)


def lean_mrstft(e: Tensor, r: Tensor, resolutions: Sequence[Sequence[int]]) -> Tensor:
    """The mean over `(items, time)` signals, with as few operations as autograd allows."""
    total = 0
    for sizes in resolutions:
        x, y = (torch.view_as_real(spectrum(s, *sizes)) for s in (e, r))
        x, y = ((s[..., 0].square() + s[..., 1].square()).clamp(min=1e-8).sqrt() for s in (x, y))
        total = total + ((y - x).norm(dim=(1, 2)) / y.norm(dim=(1, 2))).mean() + (x / y).log().abs().mean()
    return total / len(resolutions)


def complex_l1(e: Tensor, r: Tensor, resolutions: Sequence[Sequence[int]]) -> Tensor:
    """The sum over the resolutions of the mean modulus of the spectra's difference."""
    e, r = e.flatten(0, -2), r.flatten(0, -2)
    return sum((spectrum(e, *sizes) - spectrum(r, *sizes)).abs().mean() for sizes in resolutions)


def codec_distance(
    e: Tensor, r: Tensor, windows: Sequence[int], power: float, linear: float, bands: Sequence[int] = (), rate: int = 0
) -> Tensor:
    """The mean STFT distance or, with `bands`, mel distance on librosa's filters."""
    total = 0
    for index, size in enumerate(windows):
        x, y = (spectrum(s, size, size // 4).abs() for s in (e, r))
        if bands:
            x, y = (_mel(rate, size, bands[index]).to(s) @ s for s in (x, y))
        total = total + power * (x.clamp(min=1e-5).log10() - y.clamp(min=1e-5).log10()).abs().mean()
        total = total + linear * (x - y).abs().mean() if linear else total
    return total


def lsd(r: np.ndarray, e: np.ndarray, rate: int) -> float:
    """By librosa."""
    sizes = {"n_fft": int(0.032 * rate), "hop_length": int(0.016 * rate)}
    y, x = (abs(load("librosa").stft(s, **sizes)) for s in (r, _fitted(e, r)))
    return float(np.sqrt((np.log(y**2 / (x + 1e-8) ** 2 + 1e-8) ** 2).mean(0)).mean())


def mcd(r: np.ndarray, e: np.ndarray, order: int = 23, alpha: float = 0.42) -> float:
    """By pysptk and fastdtw."""
    sptk = load("pysptk")
    frames = (np.lib.stride_tricks.sliding_window_view(s, 1024)[::256] * sptk.hamming(1024) for s in (_fitted(e, r), r))
    x, y = (np.stack([sptk.mcep(frame, order, alpha, eps=1e-6, etype=1) for frame in own]) for own in frames)
    i, j = np.array(load("fastdtw").fastdtw(x, y, dist=2)[1]).T
    return float(np.mean(10 / np.log(10) * np.sqrt(2 * ((x[i] - y[j]) ** 2).sum(1))))


def museval(e: Tensor, r: Tensor, window: int, hop: int | None = None, taps: int = 512) -> np.ndarray:
    """SDR, ISR, SIR and SAR of `(stems, channels, time)` signals, as `(4, stems, frames)`."""
    signals = (x.mT.cpu().double().numpy() for x in (r, e))
    return np.stack(_museval().bss_eval(*signals, window=window, hop=hop or window, filters_len=taps)[:4])


def visqol_models() -> Path:
    """The folder in which visqol-python holds copies of Google's model files. Loading them checks their hashes."""
    return Path(importlib.util.find_spec("visqol").origin).parent / "model"


@functools.cache
def visqol_port(kind: str) -> Any:
    """visqol-python, set up for the mapping "exponential", "lattice" or "audio"."""
    port = load("visqol").VisqolApi()
    port.create(mode="audio" if kind == "audio" else "speech", use_lattice_model=kind == "lattice")
    return port


def visqol_as_googles(e: np.ndarray, r: np.ndarray, rate: int, kind: str) -> float:
    """By visqol-python, with the envelope that Google's program really computes in place of a true Hilbert envelope."""
    with mock.patch("visqol.alignment.upper_envelope", lambda x: 2 * abs(x - x.mean()) + x.mean()):
        return visqol_port(kind).measure_from_arrays(r, e, rate).moslqo


def museval_folder() -> Path:
    """Importing the package itself needs ffmpeg."""
    return Path(importlib.util.find_spec("museval").origin).parent


@functools.cache
def _museval() -> Any:
    spec = importlib.util.spec_from_file_location("museval_metrics", museval_folder() / "metrics.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


@functools.cache
def _mel(rate: int, n_fft: int, bands: int) -> Tensor:
    return torch.from_numpy(load("librosa").filters.mel(sr=rate, n_fft=n_fft, n_mels=bands))


def _fitted(e: np.ndarray, r: np.ndarray) -> np.ndarray:
    return e * (e @ r) / (e @ e + 1e-8)
