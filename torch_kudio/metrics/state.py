"""An accumulator's entries in a `state_dict`: plain tensors that depend on nothing inside torchmetrics."""

import json
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError
from . import ledger

KEYS = ("format", "settings", "rows")


def write(settings: dict[str, Any], chunks: list[Tensor]) -> dict[str, Tensor]:
    """The entries for a metric with these settings that holds these rows."""
    text = json.dumps(settings, sort_keys=True).encode()
    return {
        "format": torch.tensor(ledger.FORMAT, device="cpu"),
        "settings": torch.tensor(list(text), dtype=torch.uint8, device="cpu"),
        "rows": ledger.joined(chunks),
    }


def read(entries: dict[str, Any], settings: dict[str, Any], prefix: str) -> Tensor:
    """The rows of `write`'s entries, if a metric with these settings may go on from them."""
    state = f"The stored state of {prefix.rstrip('.') or settings['metric']}"
    if _holds(entries.get("format"), torch.int64, ()) and int(entries["format"]) > ledger.FORMAT:
        raise InputError(
            f"{state} has format {int(entries['format'])}, and this release reads up to {ledger.FORMAT}. "
            "Upgrade torch-kudio."
        )
    layout = {
        "format": (torch.int64, ()),
        "settings": (torch.uint8, (-1,)),
        "rows": (torch.int64, (-1, ledger.COLUMNS)),
    }
    for key, (dtype, shape) in layout.items():
        if not _holds(entries.get(key), dtype, shape):
            raise InputError(
                f"{state} is damaged: {prefix}{key} is missing, or was cast or reshaped after saving. "
                f"Delete the entries {', '.join(prefix + name for name in KEYS)} to load the rest."
            )
    rows: Tensor = entries["rows"]
    if len(rows):
        try:
            stored = dict(json.loads(bytes(entries["settings"].tolist())))
        except (ValueError, TypeError) as error:
            raise InputError(f"{state} is damaged: {prefix}settings is not a JSON object ({error}).") from error
        # Only the stored names are compared, so that a release may add options.
        for name, value in stored.items():
            if settings.get(name) != value:
                raise InputError(
                    f"{state} holds scores made with {name}={value!r}, but this metric has "
                    f"{name}={settings.get(name)!r}. Build the metric as it was, or delete the entries "
                    f"{', '.join(prefix + key for key in KEYS)} to start afresh."
                )
    return rows.clone()


def _holds(entry: Any, dtype: torch.dtype, shape: tuple[int, ...]) -> bool:
    if not isinstance(entry, Tensor) or entry.dtype != dtype or entry.ndim != len(shape):
        return False
    return all(size in (-1, found) for size, found in zip(shape, entry.shape, strict=True))
