"""An epoch's scores as rows of int64, one per item.

Integers survive a parent module's `.to(torch.bfloat16)`, and one dtype lets a rank with no rows join a gather.
Checkpoints hold these rows as they are (docs/lightning.md, "Stored state"), so a change to the columns or to the
hash of an id needs a new `FORMAT`, and a reader for the old one.
"""

import hashlib
import math
import os
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from ..convention import moved
from ..errors import InputError, KudioWarning
from ..scores import Scores

Ids: TypeAlias = Tensor | np.ndarray | Sequence[Any] | int | str | os.PathLike[str] | None

FORMAT = 1
COLUMNS = 6
BITS, WIDTH, SKIPPED, ID_KIND, ID, POSITION = range(COLUMNS)
NO_ID, INTEGER_ID, TEXT_ID = range(3)
_WIDTHS = 256  # What WIDTH holds beyond this is a tag, which tells the outputs of one accumulator apart.


class Tally(NamedTuple):
    """The items of an epoch on the CPU, each id once."""

    scores: Scores
    conflicts: int  # Clips that were dropped, though their id had first come with another score.

    def counts(self) -> dict[str, int]:
        """How many items were scored, were skipped and have failed."""
        skipped, failed = int(self.scores.skipped.sum()), int(self.scores.failed.sum())
        return {"scored": len(self.scores.value) - skipped - failed, "skipped": skipped, "failed": failed}

    def trouble(self) -> str:
        """A clause on the skipped and failed items, empty if there are none."""
        counts, total = self.counts(), len(self.scores.value)
        clauses = {
            "skipped": "skipped and left out of the mean, in which each source or channel counts once (a silent or too "
            "short reference, or nothing to measure)",
            "failed": "failed, so the mean is NaN (NaN or inf in a signal, or a scorer that crashed)",
        }
        return "; ".join(f"{counts[kind]} of {total} items {text}" for kind, text in clauses.items() if counts[kind])

    def reused_ids(self, ranks: int) -> str:
        """A clause on the conflicts, empty unless they outnumber the clips that `DistributedSampler` may repeat."""
        if self.conflicts < ranks:
            return ""
        return f"{self.conflicts} clips were dropped, as their ids had come before with other scores"


def blank_rows(ids: Ids, shape: tuple[int, ...], device: torch.device) -> Tensor:
    """Rows that name the items of a batch with leading axes `shape`, and await their scores."""
    rows = np.zeros((math.prod(shape), COLUMNS), np.int64)
    if ids is None:
        clips = shape[:1]
    elif isinstance(ids, Tensor):
        if ids.numel() and (ids.is_floating_point() or ids.is_complex() or ids.dtype == torch.bool):
            raise InputError(f"ids must be integers or strings, not {ids.dtype}.")
        clips = _covered_axes(tuple(ids.shape), shape)
    else:
        given = np.array(ids, dtype=object)
        clips = _covered_axes(given.shape, shape)
    per_clip = math.prod(shape[len(clips) :])
    rows[:, POSITION] = np.tile(np.arange(per_clip), math.prod(clips))
    if isinstance(ids, Tensor):
        rows[:, ID_KIND] = INTEGER_ID
    elif ids is not None:
        keys = np.array([_key(entry) for entry in given.flat], np.int64).reshape(-1, 2)
        rows[:, [ID_KIND, ID]] = keys.repeat(per_clip, axis=0)
    placed = moved(torch.from_numpy(rows), device)
    if isinstance(ids, Tensor):
        column = moved(ids.reshape(-1, 1), device)
        placed[:, ID] = column.expand(-1, per_clip).reshape(-1)
    return placed


def own_copy(ids: Ids) -> Ids:
    """Ids that stay as they are if the caller reuses its own."""
    return ids.clone() if isinstance(ids, Tensor) else None if ids is None else np.array(ids, dtype=object)


def names_of(ids: Ids, shape: tuple[int, ...], first: int, step: int) -> list[str]:
    """The ids of a batch as text or, without any, a number for each entry of its first axis."""
    if ids is None:
        return [str(first + step * index) for index in range(math.prod(shape[:1]))]
    entries = ids.flatten().tolist() if isinstance(ids, Tensor) else np.array(ids, dtype=object).flat
    return [os.fsdecode(x) if isinstance(x, (str, bytes, os.PathLike)) else str(int(x)) for x in entries]


def filled(blank: Tensor, scores: Scores, tag: int = 0) -> Tensor:
    """A copy of `blank_rows` that holds the scores. Nothing is read back from the device."""
    value = scores.value.detach().reshape(-1)
    double = value.dtype == torch.float64
    rows = blank.clone()
    rows[:, BITS] = value.view(torch.int64 if double else torch.int32)
    rows[:, WIDTH].fill_(tag * _WIDTHS + (64 if double else 32))
    rows[:, SKIPPED] = scores.skipped.reshape(-1)
    return rows


def appended(chunks: list[Tensor], rows: Tensor) -> list[Tensor]:
    """A new list with `rows` at its end. Neither argument changes, since metrics in a collection share them.

    Lightning walks a logged metric's list at every step, so chunks merge like the carries of a binary counter:
    n steps leave about log n of them.
    """
    keep, size = len(chunks), len(rows)
    while keep and len(chunks[keep - 1]) < 2 * size and chunks[keep - 1].device == rows.device:
        keep -= 1
        size += len(chunks[keep])
    return [*chunks[:keep], rows if keep == len(chunks) else torch.cat([*chunks[keep:], rows])]


def joined(chunks: Sequence[Tensor]) -> Tensor:
    """All rows as one tensor on the CPU."""
    return torch.cat([torch.empty(0, COLUMNS, dtype=torch.int64, device="cpu"), *(chunk.cpu() for chunk in chunks)])


def interleaved(ranks: Sequence[Tensor]) -> Tensor:
    """The rows of all ranks, a clip from each in turn, which undoes how `DistributedSampler` deals them out."""
    turn = torch.cat([(rows[:, POSITION] == 0).cumsum(0).cpu() for rows in ranks])
    return joined(ranks)[turn.argsort(stable=True)]


def tag_of(name: str) -> int:
    """The number that marks an output's rows."""
    return _key(name)[1] % 2**48


def tagged(rows: Tensor, tag: int) -> Tensor:
    """The rows of one output."""
    return rows[rows[:, WIDTH] // _WIDTHS == tag]


def tags_in(ranks: Sequence[Tensor]) -> list[int]:
    """The tags that some rows have, or else that of an accumulator with one output."""
    return (joined(ranks)[:, WIDTH] // _WIDTHS).unique().tolist() or [0]


def from_all_ranks(local: Any, group: Any = None) -> list[Any]:
    """Each rank's `local`, whose tensors are on the CPU. It works on every backend, whatever a rank holds."""
    gathered = [None] * torch.distributed.get_world_size(group)
    with torch.inference_mode(False):  # gloo writes its results from another thread, outside inference mode.
        torch.distributed.all_gather_object(gathered, local, group)
    return gathered


def tally(chunks: Sequence[Tensor]) -> Tally:
    """Read the rows back, keeping the first of those that share an id and a position."""
    rows = joined(chunks).numpy()
    value = rows[:, BITS].astype(np.int32).view(np.float32)
    double = rows[:, WIDTH] % _WIDTHS == 64
    if double.any():
        value = np.where(double, 0, value).astype(np.float64)
        value[double] = rows[double, BITS].view(np.float64)
    named = np.flatnonzero(rows[:, ID_KIND] != NO_ID)
    _, earliest, key = np.unique(
        rows[named][:, [ID_KIND, ID, POSITION]], axis=0, return_index=True, return_inverse=True
    )
    first = np.arange(len(rows))
    first[named] = named[earliest[key.ravel()]]
    keep = first == np.arange(len(rows))
    differs = ~np.isclose(value, value[first], atol=1e-3, equal_nan=True)
    clip = (rows[:, POSITION] == 0).cumsum()
    scores = Scores(torch.from_numpy(value[keep]), torch.from_numpy(rows[keep, SKIPPED] != 0))
    return Tally(scores, len(np.unique(clip[differs])))


def announce(message: str) -> None:
    """Warn even if an earlier epoch gave the same text, which `warnings.warn` would show only once."""
    warnings.warn_explicit(message, KudioWarning, "torch_kudio.metrics", 0, module="torch_kudio.metrics")


def _covered_axes(given: tuple[int, ...], shape: tuple[int, ...]) -> tuple[int, ...]:
    if given == (1,) and not shape:
        return ()
    if given != shape[: len(given)]:
        raise InputError(
            f"ids has shape {given}, which does not match the first of the leading axes {shape}. Give one id per clip."
        )
    return given


def _key(entry: Any) -> tuple[int, int]:
    """An id's kind and its 64 bits. Python's own `hash` would differ from process to process."""
    if isinstance(entry, (str, bytes, os.PathLike)):
        text = os.fspath(entry)
        return TEXT_ID, _digest(text if isinstance(text, bytes) else text.encode("utf-8", "surrogatepass"))
    number = entry.tolist() if isinstance(entry, (Tensor, np.ndarray, np.generic)) else entry
    if isinstance(number, bool) or not isinstance(number, int):
        raise InputError(f"ids must be integers or strings, one per clip, not {type(number).__name__}: {entry!r}.")
    return INTEGER_ID, number if -(2**63) <= number < 2**63 else _digest(str(number).encode())


def _digest(data: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest(), "little", signed=True)
