"""The files of published models: downloading one, and telling which one a user has given."""

import functools
import hashlib
import os
from pathlib import Path
from typing import NamedTuple

import torch

from .errors import InputError, warn

_DIGITS = 16  # Results record so many digits of a hash.


class ModelFile(NamedTuple):
    """A file on this machine, and the first digits of its SHA-256."""

    path: Path
    digest: str
    is_published: bool

    @property
    def label_template(self) -> str:
        """A template for the headings, which tells other weights from the published ones."""
        return "{}" if self.is_published else f"{{}} (weights {self.digest[:8]})"


class Published(NamedTuple):
    """A model's file as its authors publish it."""

    title: str  # For messages, such as "NISQA's weights".
    url: str
    sha256: str
    option: str  # How a user names a copy, such as "weights=FILE".

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    def find(self, path: str | os.PathLike[str] | None) -> ModelFile:
        """The user's file or, with None, the published one, which is downloaded once into torch.hub's folder."""
        if not isinstance(path, (str, os.PathLike, type(None))):
            raise InputError(f"Name {self.title} by a path, as in {self.option}, and not by {path!r}.")
        file = self._downloaded() if path is None else Path(path).expanduser()
        if not file.is_file():
            raise InputError(f"There is no file {file}. It should hold {self.title}, from {self.url}")
        digest = digest_of(file)
        is_published = self.sha256.startswith(digest)
        if not is_published:
            warn(f"{file} ({digest}) is not the published file of {self.title}, so it gives other scores.")
        return ModelFile(file, digest, is_published)

    def _downloaded(self) -> Path:
        file = Path(torch.hub.get_dir(), "torch_kudio", self.name)
        if file.is_file() and self.sha256.startswith(digest_of(file)):
            return file
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(self.url, str(file), hash_prefix=self.sha256, progress=False)
        except Exception as error:
            raise InputError(
                f"Cannot download {self.title} ({type(error).__name__}: {error}). Fetch {self.url} yourself, and put "
                f"it in {file.parent} or name it with the option {self.option}."
            ) from error
        return file


def digest_of(file: Path) -> str:
    """The first digits of a file's SHA-256."""
    return _digest(file.absolute(), file.stat().st_ctime_ns)


@functools.lru_cache(maxsize=64)
def _digest(file: Path, changed: int) -> str:
    """`changed` only makes the cache miss once the file has changed."""
    return hashlib.sha256(file.read_bytes()).hexdigest()[:_DIGITS]
