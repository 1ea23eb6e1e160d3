"""What the metrics on pretrained networks share: loading one, naming its revision, and moving it between devices."""

import contextlib
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakSet

import torch

# A `transformers` network needs these weights only in training, so a checkpoint may lack them.
TRAINING_ONLY = ("masked_spec_embed", "classifier.", "objective.")

_in_use: WeakSet[torch.nn.Module] = WeakSet()  # The networks that have been moved to the device of some clips.


class Model(NamedTuple):
    """What a measure's `loader` returns."""

    network: Any
    about: str  # Its hash or revision, which results record.
    label_template: str = "{}"  # For the headings, which must tell apart the models that give other scores.
    front_end: Any = None  # What turns samples into the network's input, or the settings for that.


@contextlib.contextmanager
def loading() -> Iterator[None]:
    """Building a network draws random numbers, and makes tensors that must outlive any inference mode."""
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
        yield


def on_device(network: torch.nn.Module, device: torch.device) -> Any:
    """Move a network to a device, where it stays until `release_recognizers`."""
    with torch.inference_mode(False):
        network.to(device)
    _in_use.add(network)
    return network


def release_recognizers() -> None:
    """Move the speech recognisers of WER and CER off the GPU, where the default one takes about 3 GB.

    The networks of Distill-MOS and of the speaker similarity move too. All stay loaded on the CPU, and go back to the
    GPU when they are next used. `ScoreCallback` calls this at the end of each epoch. Recognisers that you pass as
    functions are not touched.

    Example:
        >>> import torch_kudio as tk
        >>> tk.release_recognizers()
    """
    with torch.inference_mode(False):  # The weights must outlive a validation loop's inference mode.
        for network in list(_in_use):
            network.to("cpu")
    _in_use.clear()


def folder_stamp(name: str) -> tuple[tuple[str, int, int], ...]:
    """The names, sizes and times of a folder's files, by which a cache notices a change. A hub's model has none."""
    files = sorted(Path(name).glob("*")) if Path(name).is_dir() else []
    return tuple((file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files)


def hub_commit(transformers: Any, name: str) -> str | None:
    """The commit of a model that has just been loaded. The hub's cache keeps its files in `snapshots/<commit>/`."""
    if Path(name).exists():
        return None
    folder = Path(transformers.utils.cached_file(name, "config.json", local_files_only=True)).parent
    return folder.name if folder.parent.name == "snapshots" else None


def names_for_results(network: torch.nn.Module, name: str, commit: str | None) -> tuple[str, str]:
    """`about` and `label_template` for a `transformers` network. A folder has no commit, so its weights are hashed."""
    if commit is not None:
        return f"{name}@{commit[:8]}", f"{{}} ({Path(name).name}@{commit[:8]})"
    digest = hashlib.sha256()
    for key, tensor in sorted(network.state_dict().items()):
        if not any(part in key for part in TRAINING_ONLY):
            digest.update(tensor.float().cpu().numpy().tobytes())
    return f"{name}, weights {digest.hexdigest()[:16]}", f"{{}} (weights {digest.hexdigest()[:8]})"
