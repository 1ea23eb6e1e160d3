"""NISQA v2 (Mittag et al. 2021), on torchmetrics' network. Its weights are for non-commercial use."""

import functools
import math
import os
import warnings
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError, require
from ..model_files import ModelFile, Published
from .pretrained import Model, loading

WEIGHTS = Published(
    "NISQA's weights",
    "https://github.com/gabrielmittag/NISQA/raw/refs/heads/master/weights/nisqa.tar",
    "7ec4cf937514dd3f8860b21e66fabd8ca87a168572675ef8d979c4c4ad2e805c",
    option="weights=FILE",
)
_OUTPUTS = ("mos", "noisiness", "discontinuity", "coloration", "loudness")  # In the network's order.
_MOST_SECONDS = 300  # Its attention takes memory by the square of the length.


def nisqa(estimate: Tensor, sample_rate: int, *, weights: str | os.PathLike[str] | None = None) -> dict[str, Tensor]:
    """The five ratings of `(items, time)` clips at their own rate. torchmetrics' network runs only on the CPU."""
    if estimate.shape[-1] > _MOST_SECONDS * sample_rate:
        raise InputError(f"a clip has {estimate.shape[-1] / sample_rate:.0f} s, and the limit is {_MOST_SECONDS}.")
    model = load(weights)
    ratings = torch.full((len(estimate), len(_OUTPUTS)), math.nan, device="cpu")
    for item, clip in enumerate(estimate.float().cpu()):
        if not clip.isfinite().all():
            continue
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "n_fft=.* is too large")  # The window within that FFT is far shorter.
            spectrogram = _torchmetrics()._get_librosa_melspec(clip[None].numpy(), sample_rate, model.front_end)
        frames = spectrogram.shape[-1]
        if frames >= model.front_end["ms_seg_length"]:
            settings = model.front_end | {"ms_max_segments": frames}  # The authors' own limit is 52 s.
            segments, count = _torchmetrics()._segment_specs(torch.from_numpy(spectrogram), settings)
            ratings[item] = model.network(segments, count[None])[0]
    return dict(zip(_OUTPUTS, ratings.unbind(-1), strict=True))


def load(weights: str | os.PathLike[str] | None = None) -> Model:
    """The network with the weights in this file, or else with the author's."""
    for package in ("librosa", "requests"):  # torchmetrics' module needs both.
        require(package, "NISQA", "'torch-kudio[nisqa]'")
    return _load(WEIGHTS.find(weights))


@functools.lru_cache(maxsize=2)
def _load(file: ModelFile) -> Model:
    try:
        with loading():
            checkpoint = torch.load(file.path, map_location="cpu", weights_only=True)
            network = _torchmetrics()._NISQADIM(checkpoint["args"])
            network.load_state_dict(checkpoint["model_state_dict"])
    except Exception as error:
        raise InputError(f"{file.path} does not hold NISQA v2 with its five outputs, as nisqa.tar does.") from error
    return Model(network.float().eval(), f"weights {file.digest}", file.label_template, checkpoint["args"])


def _torchmetrics() -> Any:
    return require("torchmetrics.functional.audio.nisqa", "NISQA")
