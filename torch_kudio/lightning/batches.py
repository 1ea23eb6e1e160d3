"""What the callback keeps of an epoch: a `ScoredBatch` for each step. Its logs and its report come from these."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from ..evaluation.corpus.stems import in_table_order, usual_name
from ..evaluation.filling import RowFiller, ShiftFiller
from ..evaluation.rows import Row
from ..measures import Output
from ..metrics import ledger
from ..metrics.epoch import Epoch, interleaved
from ..metrics.stems import Stems, split_by_stem, stem_names
from ..scores import Scores
from ..scoring.aligning import Shift
from ..scoring.columns import Column, check_names_of_improvements, with_improvements
from .kinds import LabelsByRate, keys_of_kinds, relabelled


@dataclass
class ScoredBatch:
    """The scores of one step."""

    estimate: dict[str, Column]
    mixture: dict[str, Column]  # Empty if the step returned none.
    ids: ledger.Ids
    sample_rates: list[int]  # One for all clips, or one for each entry of the first axis.
    stems: Stems
    labels_by_rate: LabelsByRate = field(default_factory=dict)  # Empty if all clips have one rate.

    @property
    def shape(self) -> tuple[int, ...]:
        """The leading axes that all its scores have. A metric such as SA-SDR has fewer than the others."""
        return min((tuple(column.scores.value.shape) for column in self.estimate.values()), key=len)

    @property
    def clips(self) -> int:
        """How many clips it holds: one for each id or, without ids, for each entry of the first axis."""
        if self.ids is None:
            return math.prod(self.shape[:1])
        return self.ids.numel() if isinstance(self.ids, Tensor) else np.array(self.ids, dtype=object).size

    def check(self) -> None:
        """Raise now what `encode` would raise at the epoch's end."""
        check_names_of_improvements(self.estimate, self.mixture)
        self._stem_names()
        ledger.check_ids(self.ids, self.shape)

    def sample_rate_of(self, clip: int, clips: int) -> int:
        """The rate of one of its clips. Ids may tell several clips apart within one entry of the first axis."""
        if len(set(self.sample_rates)) == 1:
            return self.sample_rates[0]
        clips_per_entry = max(clips // len(self.sample_rates), 1)
        return self.sample_rates[clip // clips_per_entry]

    def encode(self) -> tuple[list[Output], Tensor]:
        """The outputs that are logged, and the ledger's records of their scores."""
        scores = split_by_stem(with_improvements(self.estimate, self.mixture), self.stems)
        by_tag = {ledger.tag_of(output.name): values for output, values in scores.items() if values is not None}
        return list(scores), ledger.encode(by_tag, self.ids)

    def labels_of(self, name: str) -> list[str]:
        """The kinds in a column: one label for all clips, or one for each entry of the first axis."""
        label = self.estimate[name].output.label
        if not self.labels_by_rate:
            return [label]
        return [self.labels_by_rate[rate].get(name, label) for rate in self.sample_rates]

    def encode_kinds(self, name: str, labels: Sequence[str]) -> tuple[list[Output], Tensor]:
        """What `encode` gives for one column, except that a record holds its kind's place in `labels` as its score."""
        mixture = {name: self.mixture[name]} if name in self.mixture else {}
        scores = split_by_stem(with_improvements({name: self.estimate[name]}, mixture), self.stems)
        places = torch.tensor([labels.index(label) for label in self.labels_of(name)], device="cpu").float()
        by_tag = {}
        for output, values in scores.items():
            if values is not None:
                of_items = places.repeat_interleave(values.value.numel() // len(places))
                by_tag[ledger.tag_of(output.name)] = values._replace(value=of_items.reshape(values.value.shape))
        return list(scores), ledger.encode(by_tag, self.ids)

    def report_rows(self, names: Sequence[str]) -> list[list[Row]]:
        """For each clip, a row of the estimate and one of the mixture. With stems, each stem has its own rows."""
        if not names:
            return []
        stems = self._stem_names()
        systems = {"estimate": self.estimate, "mixture": self.mixture} if self.mixture else {"estimate": self.estimate}
        # The stem of each row, by its index. Without stems there is one row, for all sources.
        sources: dict[int | None, str | None] = dict(enumerate(stems)) if stems else {None: None}
        stem_group = "+".join(in_table_order({usual_name(stem) for stem in stems})) or None

        rows_of_clips: list[list[Row]] = [[] for _ in names]
        for system, columns in systems.items():
            fillers = {}
            for sample_rate in set(self.sample_rates):
                at_this_rate = relabelled(columns, self.labels_by_rate.get(sample_rate, {}))
                fillers[sample_rate] = RowFiller(at_this_rate, len(names), by_source=bool(stems))
            shifts = ShiftFiller(columns, len(names), by_source=bool(stems))
            for clip, name in enumerate(names):
                sample_rate = self.sample_rate_of(clip, len(names))
                for index, stem in sources.items():
                    row = Row(system, name, stem, sample_rate=sample_rate, stem_group=stem_group)
                    fillers[sample_rate].fill(row, clip, index)
                    shifts.fill(row, clip, index)
                    rows_of_clips[clip].append(row)
        return rows_of_clips

    def on_cpu(self) -> "ScoredBatch":
        """The same, with nothing left on a GPU."""
        ids = self.ids.tolist() if isinstance(self.ids, Tensor) else self.ids
        return replace(self._converted(Tensor.cpu), ids=ids)

    def __getstate__(self) -> dict[str, Any]:
        """Batches travel between ranks as pickles, and arrays are pickled much faster than tensors."""
        return vars(self.on_cpu()._converted(Tensor.numpy))

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(vars(ScoredBatch(**attributes)._converted(torch.from_numpy)))

    def _stem_names(self) -> list[str]:
        """There are none without `stems`, or if every metric has pooled them."""
        for column in self.estimate.values():
            if self.stems and column.sources_at is not None:
                return stem_names(self.stems, column.scores.value.shape[column.sources_at])
        return []

    def _converted(self, convert: Callable[[Any], Any]) -> "ScoredBatch":
        """The same, with a function applied to each tensor of its scores."""

        def each(columns: Mapping[str, Column]) -> dict[str, Column]:
            converted = {}
            for name, column in columns.items():
                scores = Scores(convert(column.scores.value), convert(column.scores.skipped))
                shift = None if column.shift is None else Shift(*map(convert, column.shift))
                converted[name] = column._replace(scores=scores, shift=shift)
            return converted

        return replace(self, estimate=each(self.estimate), mixture=each(self.mixture))


class RankShare(NamedTuple):
    """One rank's batches of one dataloader, ready to be sent to the other ranks."""

    batches: list[ScoredBatch]
    outputs: list[Output]
    records: Tensor  # Each rank encodes its own batches, so that this work does not grow with the number of ranks.

    @classmethod
    def of(cls, batches: Sequence[ScoredBatch]) -> "RankShare":
        on_cpu = [batch.on_cpu() for batch in batches]
        outputs: dict[Output, None] = {}
        chunks = []
        for batch in on_cpu:
            batch_outputs, records = batch.encode()
            outputs.update(dict.fromkeys(batch_outputs))
            chunks.append(records)
        return cls(on_cpu, list(outputs), ledger.joined(chunks))


def as_epoch(shares: Sequence[RankShare]) -> Epoch:
    """The scores of all ranks. Each kind of a score, such as of PESQ, has outputs of its own."""
    outputs = [output for share in shares for output in share.outputs]
    epoch = _epoch_of(outputs, [share.records for share in shares])
    for name, keys in several_kinds(shares).items():
        _split_by_kind(epoch, shares, name, keys)
    return epoch


def several_kinds(shares: Sequence[RankShare]) -> dict[str, dict[str, str]]:
    """For each column that has several kinds in this epoch, the key of each kind by its label."""
    labels_by_name: dict[str, set[str]] = {}
    for share in shares:
        for batch in share.batches:
            for name in batch.estimate:
                labels_by_name.setdefault(name, set()).update(batch.labels_of(name))
    return {name: keys_of_kinds(name, labels) for name, labels in labels_by_name.items() if len(labels) > 1}


def _epoch_of(outputs: Sequence[Output], records_of_ranks: Sequence[Tensor]) -> Epoch:
    by_name = {output.name: output for output in outputs}
    tags = {output: ledger.tag_of(name) for name, output in by_name.items()}
    return Epoch(tags, interleaved(records_of_ranks))


def _split_by_kind(epoch: Epoch, shares: Sequence[RankShare], name: str, keys: Mapping[str, str]) -> None:
    """Replace a column's outputs, with those of its stems and its improvement, by a set of them for each kind.

    The kinds are read as an epoch of their own. That puts them in the scores' order, and drops the same repeated ids.
    """
    outputs: list[Output] = []
    records_of_ranks = []
    for share in shares:
        chunks = []
        for batch in share.batches:
            batch_outputs, records = batch.encode_kinds(name, list(keys))
            outputs += batch_outputs
            chunks.append(records)
        records_of_ranks.append(ledger.joined(chunks))
    kinds = _epoch_of(outputs, records_of_ranks)

    mixed_names = {output.name for output in kinds.outputs}
    mixed_tallies = {mixed: epoch.tallies.pop(mixed) for mixed in kinds.tallies}
    epoch.outputs = [output for output in epoch.outputs if output.name not in mixed_names]
    for place, (label, key) in enumerate(keys.items()):
        if any(output.name == key for output in epoch.outputs):
            raise InputError(f"{label} of {name} is logged as {key!r}. Give your metric of that name another one.")
        for output in kinds.outputs:
            of_kind = replace(_with_prefix(output, name, key), label=label)
            epoch.outputs.append(of_kind)
            if output.name in mixed_tallies:
                is_of_kind = kinds.tallies[output.name].scores.value == place
                (value, skipped), conflicts = mixed_tallies[output.name]
                epoch.tallies[of_kind.name] = ledger.Tally(Scores(value[is_of_kind], skipped[is_of_kind]), conflicts)


def _with_prefix(output: Output, old: str, new: str) -> Output:
    return output.renamed(lambda name: new + name.removeprefix(old))


def report_rows(batches_of_ranks: Sequence[Sequence[ScoredBatch]]) -> list[Row]:
    """The rows of all ranks' clips, in the dataset's order.

    Clips are numbered as `DistributedSampler` deals them out to the ranks, and one without an id goes by its number.
    A report names each file once, so of the clips with one name it has the first, as the logged means do.
    """
    ranks = len(batches_of_ranks)
    rows_by_number: dict[int, list[Row]] = {}
    for rank, batches in enumerate(batches_of_ranks):
        first = rank
        for batch in batches:
            numbers = range(first, first + batch.clips * ranks, ranks)
            rows_by_number.update(zip(numbers, batch.report_rows(clip_names(batch.ids, numbers)), strict=True))
            first = numbers.stop

    rows_by_name: dict[str, list[Row]] = {}
    for number in sorted(rows_by_number):
        rows = rows_by_number[number]
        rows_by_name.setdefault(rows[0].id, rows)
    return [row for rows in rows_by_name.values() for row in rows]


def clip_names(ids: ledger.Ids, numbers: range) -> list[str]:
    """The ids of a batch as text or, if it has none, these numbers."""
    if ids is None:
        return [str(number) for number in numbers]
    entries = ids.flatten().tolist() if isinstance(ids, Tensor) else np.array(ids, dtype=object).flat
    return [
        os.fsdecode(entry) if isinstance(entry, (str, bytes, os.PathLike)) else str(int(entry)) for entry in entries
    ]
