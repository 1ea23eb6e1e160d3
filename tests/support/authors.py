"""The losses of three models as their authors' packages compute them. `make test` installs those in .venv/authors."""

import contextlib
import importlib
import sys
import types
from pathlib import Path
from unittest import mock

import pytest
import torch

FOLDER = Path(__file__).parents[2] / ".venv/authors"


def _imported(name, unused=()):
    """A module of the authors. Its package's `__init__` and the `unused` modules would need many more dependencies."""
    package = name.partition(".")[0]
    if not (FOLDER / package).is_dir():
        pytest.skip(f"needs {package}, which make test installs")
    bare_package = types.ModuleType(package)
    bare_package.__path__ = [str(FOLDER / package)]
    sys.modules.setdefault(package, bare_package)
    with contextlib.ExitStack() as undo:
        undo.enter_context(mock.patch.object(sys, "path", [*sys.path, str(FOLDER)]))
        for module in unused:
            if module not in sys.modules:
                sys.modules[module] = mock.MagicMock()
                undo.callback(sys.modules.pop, module)
        return importlib.import_module(name)


def deepfilternet(estimate, clean, damped=True):
    """The authors damp the gradient by the phase of bins under 1e-5. Without that it is the true gradient."""
    module = _imported("df.loss", unused=["loguru", "libdf", "df.io", "df.model", "df.modules", "df.stoi"])
    loss = module.MultiResSpecLoss([256, 512, 1024, 2048], gamma=0.3, factor=500, f_complex=500)
    for stft in loss.stfts.values():  # Its own are rounded to float32.
        stft.w = torch.hann_window(stft.n_fft, dtype=estimate.dtype)
    with mock.patch.object(module, "angle", module.angle if damped else types.SimpleNamespace(apply=torch.angle)):
        return loss(estimate, clean)


def espnet(estimate, clean, **options):
    pytest.importorskip("librosa")
    module = _imported("espnet2.enh.loss.criterions.time_domain", unused=["ci_sdr", "fast_bss_eval"])
    return module.MultiResL1SpecLoss(**options)(clean, estimate).mean()


def roformer(separated, stems):
    """The loss is part of the model's forward pass, so its inverse STFT is made to give `separated`."""
    module = _imported("msst.models.bs_roformer.bs_roformer")
    _, count, channels, _ = stems.shape
    model = module.BSRoformer(
        dim=8,
        depth=1,
        stereo=channels == 2,
        num_stems=count,
        heads=1,
        dim_head=8,
        freqs_per_bands=(512, 513),
        flash_attn=False,
        mask_estimator_depth=1,
        multi_stft_window_fn=lambda size, device: torch.hann_window(size, dtype=separated.dtype),
    )
    with mock.patch.object(torch, "istft", lambda *_, **__: separated.flatten(0, 2)):
        return model(stems.sum(1).detach().float(), target=stems)
