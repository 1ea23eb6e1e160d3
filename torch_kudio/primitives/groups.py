"""Splitting a batch for a formula that holds many times its signals' memory."""

from torch import Tensor

_CPU_SAMPLES = 2**20


def groups_of_rows(wanted: Tensor, lengths: Tensor, time: int) -> list[Tensor]:
    """The indices of the `wanted` rows of a batch that is padded to `time`, in the groups that are scored together.

    A device takes them all at once, so that its launches do not grow with the batch. A CPU takes about a million
    samples at a time, from rows of similar lengths. On a device this waits for the mask.
    """
    rows = wanted.nonzero().flatten()
    if len(rows) == 0:
        return []
    if not rows.is_cpu:
        return [rows]
    by_length = rows[lengths[rows].argsort(stable=True)]
    return list(by_length.split(max(_CPU_SAMPLES // time, 1)))
