"""The versions of everything that has a say in the scores, which results record."""

import platform
from contextlib import suppress
from importlib import metadata

import torch

from .. import __version__

_PACKAGES = ("numpy", "scipy", "numba", "soundfile", "av", "torchaudio", "pesq", "transformers")


def package_versions() -> dict[str, str]:
    """By the package's name. An optional one that is not installed is left out."""
    versions = {"torch_kudio": __version__, "python": platform.python_version(), "torch": str(torch.__version__)}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
