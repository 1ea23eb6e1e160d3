import os
from pathlib import Path

import pytest
import torch


def pytest_collection_modifyitems(items):
    if not torch.cuda.is_available():
        for item in items:
            if item.get_closest_marker("cuda"):
                item.add_marker(pytest.mark.skip(reason="needs a CUDA device"))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return torch.device(request.param)


@pytest.fixture(scope="session")
def recordings():
    """The folder of real recordings: voicebank/, music/, speech/ and noise/."""
    folder = os.environ.get("TORCH_KUDIO_AUDIO")
    if not folder:
        pytest.skip("TORCH_KUDIO_AUDIO does not name a folder of real recordings")
    return Path(folder)


@pytest.fixture(scope="session")
def oracles(recordings):
    """The folder beside the recordings that holds files with published scores: visqol/, reverb/ and nisqa/."""
    folder = recordings.parent / "oracles"
    if not folder.is_dir():
        pytest.skip(f"there is no {folder}")
    return folder


@pytest.fixture(params=["fused", "plain"])
def form(request, monkeypatch):
    """Run the test on the kernels, and again on plain PyTorch."""
    monkeypatch.setenv("TORCH_KUDIO_KERNELS", "1" if request.param == "fused" else "0")
    return request.param


@pytest.fixture
def voicebank(recordings):
    """`(noisy, enhanced, clean)` float64 arrays of each real utterance."""
    soundfile = pytest.importorskip("soundfile")
    folder = recordings / "voicebank"
    names = sorted(path.name for path in (folder / "clean").iterdir())
    return [[soundfile.read(folder / kind / name)[0] for kind in ("noisy", "enhanced", "clean")] for name in names]


@pytest.fixture(scope="session")
def song(recordings):
    """Five real stereo stems of 16 bits at 48 kHz, as `(stems, channels, time)`. The last is silent for 6 s."""
    soundfile = pytest.importorskip("soundfile")
    stems = [soundfile.read(path, dtype="float32")[0].T for path in sorted((recordings / "music").iterdir())]
    return (torch.stack([torch.from_numpy(stem) for stem in stems]) * 2**15).round() / 2**15
