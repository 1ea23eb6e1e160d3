"""The scores of many batches and ranks, with each id once. Accumulators and the callback both read theirs from here."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import KudioWarning
from ..measures import MAIN, Output
from . import ledger
from .ledger import Tally


class Epoch:
    """The items of some outputs, read from their records. `tags` gives the tag of each output's records."""

    def __init__(self, tags: Mapping[Output, int], records: Tensor) -> None:
        self.outputs = list(tags)
        records_by_tag = ledger.by_tag(records)
        self.tallies = {
            output.name: Tally.of(records_by_tag.get(tag, records[:0]))
            for output, tag in tags.items()
            if output.summary != "average"  # An average of stems has no items of its own.
        }

    def summaries(self) -> dict[str, Tensor]:
        """Each output's mean, median or pooled rate over the items that were not skipped. It is NaN if there are none.

        A summary is computed in float64, and returned in the dtype of its scores.
        """
        counted = {name: tally.scores.value[~tally.scores.skipped].numpy() for name, tally in self.tallies.items()}
        by_name = {output.name: output for output in self.outputs}

        summaries = {}
        for output in self.outputs:
            if not output.summarised or self._is_placeholder(output, counted):
                continue
            if output.summary == "average":
                of_stems = [by_name[stem].aggregate(counted) for stem in output.parts if len(counted[stem])]
                value = output.aggregate({output.name: of_stems})
                dtype = self.tallies[output.parts[0]].scores.value.dtype
            else:
                value = output.aggregate(counted)
                dtype = self.tallies[output.name].scores.value.dtype
            summaries[output.name] = torch.tensor(float(value), dtype=dtype, device="cpu")
        return summaries

    def _is_placeholder(self, output: Output, counted: Mapping[str, np.ndarray]) -> bool:
        """Whether an output only stood in for those of a user's function that returns a dict.

        If all clips of a batch are empty, the function is not called, and its keys are unknown. That batch is recorded
        under the function's bare name, which is hidden once other batches have shown the keys.
        """
        if output.key != MAIN or len(counted.get(output.name, ())) > 0:
            return False
        return any(
            other.key != MAIN and other.summary == "mean" and other.name == f"{output.name}_{other.key}"
            for other in self.outputs
        )


def from_all_ranks(local: Any, group: Any = None) -> list[Any]:
    """Each rank's `local`, whose tensors must be on the CPU. This works on every backend, whatever a rank holds."""
    gathered = [None] * torch.distributed.get_world_size(group)
    with torch.inference_mode(False):  # gloo writes its results from another thread, outside inference mode.
        torch.distributed.all_gather_object(gathered, local, group)
    return gathered


def interleaved(records_of_ranks: Sequence[Tensor]) -> Tensor:
    """All ranks' records, taking a clip from each rank in turn. That undoes how `DistributedSampler` deals them out."""
    if len(records_of_ranks) == 1:
        return records_of_ranks[0].cpu()
    tables_by_tag: dict[int, list[Tensor]] = {}
    for records in records_of_ranks:
        for tag, table in ledger.by_tag(records.cpu()).items():
            tables_by_tag.setdefault(tag, []).append(table)

    in_order = []
    for tables in tables_by_tag.values():
        turns = torch.cat([ledger.clip_numbers(table) for table in tables])
        in_order.append(torch.cat(tables)[turns.argsort(stable=True)])
    return ledger.joined(in_order)


def announce(message: str) -> None:
    """Warn even if an earlier epoch gave the same text, which `warnings.warn` would show only once."""
    warnings.warn_explicit(message, KudioWarning, "torch_kudio.metrics", 0, module="torch_kudio.metrics")
