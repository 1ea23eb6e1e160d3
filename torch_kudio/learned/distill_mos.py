"""Distill-MOS (Stahl and Gamper 2025), on Microsoft's `distillmos` package."""

import functools
import math
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..errors import require
from ..model_files import digest_of
from .pretrained import Model, loading, on_device

_WINDOW, _LONGEST_HOP = 122_880, 16_000
_WINDOWS_AT_ONCE = 8


def distill_mos(estimate: Tensor) -> Tensor:
    """The opinion scores of `(items, time)` clips at 16 kHz: the mean over windows of 7.68 s, spread evenly.

    The package would cut the same windows itself, but would hold all of them at once, at 100 MB each.
    """
    network = on_device(load().network, estimate.device)
    clips = pad(estimate.float(), (0, max(_WINDOW - estimate.shape[-1], 0)))
    slack = clips.shape[-1] - _WINDOW
    starts = [int(share * slack) for share in np.linspace(0, 1, math.ceil(slack / _LONGEST_HOP) + 1)]
    windows = [clip[start : start + _WINDOW] for clip in clips for start in starts]
    scores = []
    for first in range(0, len(windows), _WINDOWS_AT_ONCE):
        scores.append(network(torch.stack(windows[first : first + _WINDOWS_AT_ONCE])))
    return torch.cat(scores).reshape(len(clips), -1).mean(-1)


@functools.cache
def load() -> Model:
    """The network with the weights that come in the package. Its own way to load them prints to standard output."""
    package = require("distillmos.sqa", "Distill-MOS", "'torch-kudio[distillmos]'")
    file = Path(package.DEFAULT_WEIGHTS_CHKPT)
    with loading():
        network = package.ConvTransformerSQAModel(load_weights=False, segmenting_in_forward=False)
        network.load_state_dict(torch.load(file, map_location="cpu", weights_only=True)["model"])
    return Model(network.float().eval(), f"weights {digest_of(file)}")
