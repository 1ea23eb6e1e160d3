"""An accumulator's entries in a `state_dict`: plain tensors that depend on nothing inside torchmetrics."""

import hashlib
import json
import re
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..catalog.signatures import name_of
from ..errors import InputError
from . import ledger

# The dtype and shape of each entry. An axis of -1 may have any size.
_LAYOUT: dict[str, tuple[torch.dtype, tuple[int, ...]]] = {
    "format": (torch.int64, ()),
    "settings": (torch.uint8, (-1,)),
    "rows": (torch.int64, (-1, ledger.COLUMNS)),
}
KEYS = tuple(_LAYOUT)


def write(settings: dict[str, Any], chunks: list[Tensor]) -> dict[str, Tensor]:
    """The entries for an accumulator with these settings that holds these records."""
    return {
        "format": torch.tensor(ledger.FORMAT, device="cpu"),
        "settings": json_to_tensor(dict(sorted(settings.items()))),
        "rows": ledger.joined(chunks),
    }


def read(entries: dict[str, Any], settings: dict[str, Any], defaults: dict[str, Any], prefix: str) -> Tensor:
    """The records in `write`'s entries. They are refused unless they were made with these settings.

    A setting that either side lacks has its default there, so a release may add options.
    """
    subject = f"The stored state of {prefix.rstrip('.') or settings['metric']}"
    entry_names = ", ".join(prefix + key for key in KEYS)
    if _is_tensor_of(entries.get("format"), *_LAYOUT["format"]) and int(entries["format"]) > ledger.FORMAT:
        raise InputError(
            f"{subject} has format {int(entries['format'])}, and this release reads up to {ledger.FORMAT}. "
            "Upgrade torch-kudio."
        )
    for key, (dtype, shape) in _LAYOUT.items():
        if not _is_tensor_of(entries.get(key), dtype, shape):
            raise InputError(
                f"{subject} is damaged: {prefix}{key} is missing, or was cast or reshaped after saving. "
                f"Delete the entries {entry_names} to load the rest."
            )

    records: Tensor = entries["rows"]
    if len(records) == 0:  # An empty state fits any accumulator.
        return records
    try:
        stored_settings = dict(json_from_tensor(entries["settings"]))
    except (ValueError, TypeError) as error:
        raise InputError(f"{subject} is damaged: {prefix}settings is not a JSON object ({error}).") from error
    for name in stored_settings | settings:
        value = stored_settings.get(name, defaults.get(name))
        own_value = settings.get(name, defaults.get(name))
        lacks_the_digest = (
            isinstance(own_value, str) and re.sub(" [0-9a-f]{16}$", "", own_value) == value
        )  # Release 0.2
        if own_value != value and not lacks_the_digest:
            raise InputError(
                f"{subject} holds scores made with {name}={value!r}, but this metric has "
                f"{name}={own_value!r}. Build the metric as it was, or delete the entries "
                f"{entry_names} to start afresh."
            )
    return records.clone()


def as_stored(settings: dict[str, Any]) -> dict[str, Any]:
    """Settings as they come back from JSON, in which a function stands by its name and a tensor by a digest."""
    return dict(json.loads(json.dumps(settings, default=_stand_in, skipkeys=True)))


def _stand_in(value: Any) -> str:
    if isinstance(value, (Tensor, np.ndarray, np.generic)):
        return f"{name_of(value)} {hashlib.blake2b(repr(value.tolist()).encode(), digest_size=8).hexdigest()}"
    return name_of(value)


def json_to_tensor(content: Any) -> Tensor:
    """The bytes of its JSON, since a `state_dict` should hold only tensors."""
    return torch.tensor(list(json.dumps(content).encode()), dtype=torch.uint8, device="cpu")


def json_from_tensor(tensor: Tensor) -> Any:
    """Undo `json_to_tensor`."""
    return json.loads(bytes(tensor.tolist()))


def _is_tensor_of(entry: Any, dtype: torch.dtype, shape: tuple[int, ...]) -> bool:
    if not isinstance(entry, Tensor) or entry.dtype != dtype or entry.ndim != len(shape):
        return False
    return all(wanted in (-1, size) for wanted, size in zip(shape, entry.shape, strict=True))
