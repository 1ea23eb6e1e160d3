"""ViSQOL's three mappings from the pooled similarities to an opinion score."""

import functools
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...convention import moved
from ...errors import InputError, require
from ...model_files import ModelFile, Published
from .features import Features
from .modes import Mode

_GOOGLES_MODELS = "https://raw.githubusercontent.com/google/visqol/38d0b0163e441047d4429bf07ad09e5b9031d02c/model"
REGRESSION = Published(
    "ViSQOL's model for audio",
    f"{_GOOGLES_MODELS}/libsvm_nu_svr_model.txt",
    "1e8246ed33bf36dc5c859351f7110f2cd31f98661989715c0fcf974ec48d3e2e",
    option="model=FOLDER",
)
LATTICE = Published(
    "ViSQOL's lattice",
    f"{_GOOGLES_MODELS}/lattice_tcditugenmeetpackhref_ls2_nl60_lr12_bs2048_learn.005_ep2400_train1_7_raw.tflite",
    "4bd031d6c95594ae2cd1d471aa6611bff26b3bbf816528431ff1741bcd798dc6",
    option="model=FOLDER",
)
_LATTICE_INPUTS = ("fvnsim{}", "fvnsim10_{}", "fstdnsim{}", "fvdegenergy{}")  # In the order of `Features`.
_LEAST_SIMILARITY = 0.15  # Below this the signals are unrelated, and the fitted mappings mean nothing.

_lattice_lock = threading.Lock()  # An interpreter serves one thread at a time.


class QualityMapping(NamedTuple):
    """One of the mappings, ready to run."""

    kind: str  # For the headings.
    function: Callable[[Features], Tensor]
    file: ModelFile | None = None

    def __call__(self, features: Features) -> Tensor:
        """The opinion scores, as `(items,)`."""
        return self.function(features).masked_fill(features.mean.mean(-1) < _LEAST_SIMILARITY, 1)


def load_mapping(mode: Mode, name: str, folder: str | os.PathLike[str] | None) -> QualityMapping:
    """The mapping that `tk.visqol`'s options select. A missing file or package raises now."""
    if name not in ("exponential", "lattice"):
        raise InputError(f'mapping must be "exponential" or "lattice", not {name!r}.')
    if not mode.is_speech:
        if name == "lattice":
            raise InputError(
                'The lattice is for mode="speech". The mode "audio" has one mapping, so leave mapping out.'
            )
        file = _find(REGRESSION, folder)
        return QualityMapping("audio", _read_regression(file, mode.bank.bands).predict, file)
    if name == "exponential":
        return QualityMapping("speech, exponential", _exponential)
    require("ai_edge_litert.interpreter", "ViSQOL's lattice", "'torch-kudio[visqol]'")
    file = _find(LATTICE, folder)
    return QualityMapping("speech, lattice", functools.partial(_lattice, _read_lattice(file)), file)


def _find(published: Published, folder: str | os.PathLike[str] | None) -> ModelFile:
    if folder is None:
        return published.find(None)
    if not isinstance(folder, (str, os.PathLike)) or not Path(folder).expanduser().is_dir():
        raise InputError(f"model must be the folder that holds {published.name}, and {folder!r} is no folder.")
    return published.find(Path(folder, published.name))


def _exponential(features: Features) -> Tensor:
    """Google's fit to listeners' ratings, times the factor that takes a perfect copy to 5."""
    fit = (0.0154302525 * (features.mean.mean(-1) + 361.063949)).exp() - 262.847869
    return (1.245063 * fit).clamp(1, 5)


class _Regression(NamedTuple):
    """A support-vector regression with Gaussian kernels."""

    vectors: Tensor
    weights: Tensor
    gamma: float
    rho: float

    def predict(self, features: Features) -> Tensor:
        vectors, weights = (moved(tensor, features.mean.device) for tensor in (self.vectors, self.weights))
        distances = (features.mean.unsqueeze(1) - vectors).square().sum(-1)
        return (((-self.gamma * distances).exp() * weights).sum(-1) - self.rho).clamp(1, 5)


@functools.lru_cache(maxsize=4)
def _read_regression(file: ModelFile, bands: int) -> _Regression:
    """LIBSVM's format has a header, and then a line for each vector: its weight, and pairs of `index:value`."""
    try:
        all_lines = [line.split() for line in file.path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
        if ["SV"] not in all_lines:
            raise ValueError("it has no support vectors")
        end_of_header = all_lines.index(["SV"])
        header = {line[0]: line[1] for line in all_lines[:end_of_header]}
        lines = all_lines[end_of_header + 1 :]
        if header["kernel_type"] != "rbf" or int(header["total_sv"]) != len(lines):
            raise ValueError("it has another kernel, or is incomplete")
        vectors = np.zeros((len(lines), bands))
        for vector, line in zip(vectors, lines, strict=True):
            for pair in line[1:]:
                index, value = pair.split(":")
                vector[int(index) - 1] = float(value)
        weights = np.array([float(line[0]) for line in lines])
        gamma, rho = float(header["gamma"]), float(header["rho"])
    except (ValueError, LookupError) as error:
        raise InputError(f"{file.path} is not {REGRESSION.title}: {error}") from error
    return _Regression(torch.from_numpy(vectors), torch.from_numpy(weights), gamma, rho)


@functools.lru_cache(maxsize=4)
def _read_lattice(file: ModelFile) -> Callable[..., dict[str, Any]]:
    from ai_edge_litert.interpreter import Interpreter

    try:
        return Interpreter(model_content=file.path.read_bytes()).get_signature_runner("predict")
    except (ValueError, RuntimeError) as error:
        raise InputError(f"{file.path} is not {LATTICE.title}: {error}") from error


def _lattice(predict: Callable[..., dict[str, Any]], features: Features) -> Tensor:
    """The median (`tau` = 0.5) of the ratings that the deep lattice network expects. It runs on the host."""
    scores = []
    for of_item in torch.stack(list(features), dim=1).float().cpu().numpy():
        inputs = {"tau": np.array([0.5], np.float32)}
        for template, bands in zip(_LATTICE_INPUTS, of_item, strict=True):
            for band, value in enumerate(bands):
                inputs[template.format(band)] = np.array([value])
        with _lattice_lock:
            (score,) = predict(**inputs).values()
        scores.append(score.item())
    return moved(torch.tensor(scores, dtype=torch.float64, device="cpu"), features.mean.device)
