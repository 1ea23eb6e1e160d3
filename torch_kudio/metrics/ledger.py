"""Scores encoded as a table of int64, with one record for each item. This is an accumulator's state.

Integers survive a parent module's `.to(torch.bfloat16)`, and one dtype lets a rank with no items join a gather.
Checkpoints hold the records as they are (docs/lightning.md, "Stored state"). So a change to the columns, or to the
digest of an id, needs a new `FORMAT` and a reader for the old one.
"""

import hashlib
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from ..convention import moved
from ..errors import InputError
from ..scores import Scores

Ids: TypeAlias = Tensor | np.ndarray | Sequence[Any] | int | str | os.PathLike[str] | None

FORMAT = 1

# The columns of a record.
COLUMNS = 6
BITS = 0  # The score's IEEE 754 bits.
WIDTH_AND_TAG = 1  # The score's width, 32 or 64, plus 256 times the tag that says which output it belongs to.
SKIPPED = 2
ID_KIND = 3  # NO_ID, INTEGER_ID or TEXT_ID.
ID = 4  # The integer, or a digest of the text.
POSITION = 5  # The item's place among those of its clip, such as its source or channel.

NO_ID, INTEGER_ID, TEXT_ID = range(3)
_TAG_STEP = 256


class Tally(NamedTuple):
    """One output's items over an epoch, on the CPU and in the order seen."""

    scores: Scores
    conflicts: int  # How many clips were dropped as repeats, although their id had first come with another score.

    @classmethod
    def of(cls, records: Tensor) -> "Tally":
        """Read one output's records. Of those that share an id and a position, only the first is kept."""
        table = records.numpy()
        values = _decode_values(table)
        first = _first_with_same_id(table)
        is_first = first == np.arange(len(table))
        scores = Scores(torch.from_numpy(values[is_first]), torch.from_numpy(table[is_first, SKIPPED] != 0))

        differs_from_first = ~np.isclose(values, values[first], atol=1e-3, equal_nan=True)
        conflicting_clips = np.unique(clip_numbers(records).numpy()[differs_from_first])
        return cls(scores, conflicts=len(conflicting_clips))

    def counts(self) -> dict[str, int]:
        """How many items were scored, were skipped and have failed."""
        skipped = int(self.scores.skipped.sum())
        failed = int(self.scores.failed.sum())
        return {"scored": len(self.scores.value) - skipped - failed, "skipped": skipped, "failed": failed}

    def bad_items_message(self) -> str:
        """What a warning should say about skipped and failed items. It is empty if there are none."""
        counts = self.counts()
        total = len(self.scores.value)
        clauses = []
        if counts["skipped"]:
            clauses.append(
                f"{counts['skipped']} of {total} items skipped and left out of the mean, in which each source or "
                "channel counts once (a silent or too short reference, nothing to measure, or for an improvement a "
                "mixture that is perfect, or not shifted like its estimate)"
            )
        if counts["failed"]:
            clauses.append(
                f"{counts['failed']} of {total} items failed, so the mean is NaN (NaN or inf in a signal, or a scorer "
                "that crashed)"
            )
        return "; ".join(clauses)

    def reused_ids_message(self, ranks: int) -> str:
        """What a warning should say about reused ids. It is empty if `DistributedSampler`'s repeats explain them."""
        if self.conflicts < ranks:
            return ""
        return f"{self.conflicts} clips were dropped, as their ids had come before with other scores"


def encode(scores_by_tag: Mapping[int, Scores], ids: Ids) -> Tensor:
    """The records of one batch, on the scores' device. Nothing is read back from that device."""
    blanks: dict[tuple[int, ...], Tensor] = {}  # Most outputs of a batch have one shape, and so the same ids.
    tables = []
    for tag, scores in scores_by_tag.items():
        shape = tuple(scores.value.shape)
        if shape not in blanks:
            blanks[shape] = _records_without_scores(ids, shape, scores.value.device)
        value = scores.value.detach().reshape(-1)
        is_double = value.dtype == torch.float64
        records = blanks[shape].clone()
        records[:, BITS] = value.view(torch.int64 if is_double else torch.int32)
        records[:, WIDTH_AND_TAG].fill_(tag * _TAG_STEP + (64 if is_double else 32))
        records[:, SKIPPED] = scores.skipped.reshape(-1)
        tables.append(records)
    return torch.cat(tables)


def check_ids(ids: Ids, shape: tuple[int, ...]) -> None:
    """Raise as `encode` would if these ids do not fit scores of this shape."""
    _records_without_scores(ids, shape, ids.device if isinstance(ids, Tensor) else torch.device("cpu"))


def clip_numbers(records: Tensor) -> Tensor:
    """For each of one output's records, the number of its clip, counted from 1. A clip starts at each position 0."""
    return (records[:, POSITION] == 0).cumsum(0)


def tag_of(name: str) -> int:
    """The tag of the output with this name."""
    return _encode_id(name)[1] % 2**48


def by_tag(records: Tensor) -> dict[int, Tensor]:
    """The records of each output."""
    tags = records[:, WIDTH_AND_TAG] // _TAG_STEP
    return {tag: records[tags == tag] for tag in tags.unique().tolist()}


def appended(chunks: list[Tensor], records: Tensor) -> list[Tensor]:
    """A new list with `records` at its end. Neither argument changes, since metrics in a collection share them.

    Lightning walks a logged metric's list at every step, so the list must stay short. Chunks merge like the carries of
    a binary counter: n steps leave about log n of them.
    """
    untouched = len(chunks)
    merged_size = len(records)
    for chunk in reversed(chunks):
        if len(chunk) >= 2 * merged_size or chunk.device != records.device:
            break
        untouched -= 1
        merged_size += len(chunk)
    if untouched == len(chunks):
        return [*chunks, records]
    return [*chunks[:untouched], torch.cat([*chunks[untouched:], records])]


def joined(chunks: Sequence[Tensor]) -> Tensor:
    """All records as one tensor on the CPU."""
    no_records = torch.empty(0, COLUMNS, dtype=torch.int64, device="cpu")
    return torch.cat([no_records, *(chunk.cpu() for chunk in chunks)])


def _decode_values(records: np.ndarray) -> np.ndarray:
    """The records' scores: in float32, unless some of them were computed in float64."""
    values = records[:, BITS].astype(np.int32).view(np.float32)
    is_double = records[:, WIDTH_AND_TAG] % _TAG_STEP == 64
    if is_double.any():
        values = np.where(is_double, 0, values).astype(np.float64)
        values[is_double] = records[is_double, BITS].view(np.float64)
    return values


def _first_with_same_id(table: np.ndarray) -> np.ndarray:
    """For each record, the index of the first one with its id and position. One without an id is its own first."""
    first = np.arange(len(table))
    with_id = np.flatnonzero(table[:, ID_KIND] != NO_ID)
    keys = table[with_id][:, [ID_KIND, ID, POSITION]]
    _, first_of_each_key, key_of_each_record = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    first[with_id] = with_id[first_of_each_key[key_of_each_record.ravel()]]
    return first


def _records_without_scores(ids: Ids, shape: tuple[int, ...], device: torch.device) -> Tensor:
    """Records that hold only the ids and positions of a batch's items. `shape` is that of its scores."""
    if isinstance(ids, Tensor):
        if ids.numel() and (ids.is_floating_point() or ids.is_complex() or ids.dtype == torch.bool):
            raise InputError(f"ids must be integers or strings, not {ids.dtype}.")
    elif ids is not None:
        ids = np.array(ids, dtype=object)
    clip_axes = shape[:1] if ids is None else _axes_covered_by(tuple(ids.shape), shape)
    items_per_clip = math.prod(shape[len(clip_axes) :])

    on_host = np.zeros((math.prod(shape), COLUMNS), np.int64)
    on_host[:, POSITION] = np.tile(np.arange(items_per_clip), math.prod(clip_axes))
    if isinstance(ids, Tensor):
        on_host[:, ID_KIND] = INTEGER_ID
    elif ids is not None:
        encoded = np.array([_encode_id(entry) for entry in ids.flat], np.int64).reshape(-1, 2)
        on_host[:, [ID_KIND, ID]] = encoded.repeat(items_per_clip, axis=0)

    records = moved(torch.from_numpy(on_host), device)
    if isinstance(ids, Tensor):  # They may be on a GPU, so they are copied there.
        records[:, ID] = moved(ids.reshape(-1, 1), device).expand(-1, items_per_clip).reshape(-1)
    return records


def _axes_covered_by(ids_shape: tuple[int, ...], shape: tuple[int, ...]) -> tuple[int, ...]:
    if ids_shape == (1,) and not shape:  # A single clip's id may come in a list.
        return ()
    if ids_shape != shape[: len(ids_shape)]:
        raise InputError(
            f"ids has shape {ids_shape}, which does not match the first of the leading axes {shape}. "
            "Give one id per clip."
        )
    return ids_shape


def _encode_id(entry: Any) -> tuple[int, int]:
    """An id's kind and its 64 bits. Python's own `hash` would differ from process to process."""
    if isinstance(entry, (str, bytes, os.PathLike)):
        text = os.fspath(entry)
        return TEXT_ID, _digest(text if isinstance(text, bytes) else text.encode("utf-8", "surrogatepass"))
    number = entry.tolist() if isinstance(entry, (Tensor, np.ndarray, np.generic)) else entry
    if isinstance(number, bool) or not isinstance(number, int):
        raise InputError(f"ids must be integers or strings, one per clip, not {type(number).__name__}: {entry!r}.")
    fits_in_int64 = -(2**63) <= number < 2**63
    return INTEGER_ID, number if fits_in_int64 else _digest(str(number).encode())


def _digest(data: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest(), "little", signed=True)
