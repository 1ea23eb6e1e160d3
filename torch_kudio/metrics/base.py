"""What all accumulators share, and where they depart from `torchmetrics.Metric`'s own machinery."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, TypedDict

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities.distributed import gather_all_tensors
from torchmetrics.utilities.exceptions import TorchMetricsUserError

from .. import scoring
from ..catalog import CATALOG
from ..convention import PairLengths
from ..errors import InputError, require
from ..inputs import Clips, Text
from ..measures import Measure, Output
from ..scores import Scores
from ..steps import Steps
from . import epoch, ledger
from . import state as stored


class MetricOptions(TypedDict, total=False):
    """The options that all accumulators take beside `improvement` and `permute`. Most are `torchmetrics.Metric`'s."""

    source_axis: int | None
    compute_on_cpu: bool
    compute_with_cache: bool
    dist_sync_fn: Callable[..., Any] | None
    dist_sync_on_step: bool
    distributed_available_fn: Callable[[], bool] | None
    process_group: Any
    sync_on_compute: bool


class Accumulator(Metric):
    """The base of the package's accumulators.

    Each takes its function's options, those of `torchmetrics.Metric`, and three more:

    - `improvement=True` subtracts the score of the `mixture` given to `update`;
    - `permute=True` first matches the sources on the second-last axis by SI-SDR, so all metrics agree on the match;
    - `source_axis=-3` says that the sources have channels: `(..., sources, channels, time)`.

    Skipped items are left out of the mean, and a failed item makes it NaN. `compute` warns of both, once between
    resets. Under DDP `compute`, `counts` and `values` cover all ranks, so all ranks must call them.
    """

    is_differentiable: bool | None = True
    higher_is_better: bool | None = True
    full_state_update: bool | None = False
    _name: ClassVar[str]  # The key in the catalog.
    _announced = _announced_ids = False  # Since the last reset.
    _repeated: Tensor | None = None  # Whether a batch has held an id twice.
    _source_axis: int | None = None
    _workers: int | None = None
    _stems: epoch.Stems = False

    def __init__(
        self, options: dict[str, Any], improvement: bool, permute: bool, kwargs: MetricOptions, code: str = ""
    ) -> None:
        super().__init__(**{name: value for name, value in kwargs.items() if name != "source_axis"})
        self._source_axis = kwargs.get("source_axis")
        self._options = options
        self._improvement, self._permute = bool(improvement), bool(permute)
        self._batch: list[tuple[list[Scores], Tensor]] | None = None  # What `update` hands to a `forward` under way.
        # MetricCollection merges metrics whose state names and first values agree, so the name tells them apart.
        self._state = f"rows {ledger.FORMAT} of {type(self).__name__}({self.extra_repr()}){code}"
        self.add_state(self._state, default=[], dist_reduce_fx="cat")

    def update(
        self,
        estimate: Clips | None = None,
        reference: Clips | None = None,
        lengths: PairLengths = None,
        mixture: Clips | None = None,
        ids: ledger.Ids = None,
        *,
        text: Text = None,
        preds: Clips | None = None,
        target: Clips | None = None,
    ) -> None:
        """Score a batch and keep the scores. A batch that is refused changes nothing.

        Args:
            estimate: `(..., time)`.
            reference: `(..., time)`.
            lengths: samples that count, over the first leading axes.
            mixture: the unprocessed signal, read only with `improvement=True`.
            ids: an integer or string per clip, over the first leading axes. An id counts once, as first seen.
            text: what is said in each clip, for a metric that takes it.
            preds, target: torchmetrics' names for the estimate and the reference.
        """
        if (estimate is None) == (preds is None) or not (reference is None or target is None):
            raise InputError("Pass the estimate once, first or as preds=, and the reference second or as target=.")
        # The growing state would make a compiled step compile again at every call.
        add = torch.compiler.disable(self._add) if torch.compiler.is_compiling() else self._add
        add(
            preds if estimate is None else estimate,
            target if reference is None else reference,
            lengths,
            mixture,
            ids,
            text,
        )

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Call `update`, and return the mean of this batch alone, with a gradient if the metric has one."""
        step = torch.compiler.disable(self._step) if torch.compiler.is_compiling() else self._step
        return step(*args, **kwargs)

    def compute(self) -> Any:
        """The mean of all items since the last reset that were not skipped. NaN if there is none."""
        tallies = self._tallies(ledger.joined(self._chunks))
        self._announce(tallies)
        return self._summary(tallies, self._rows_device())

    def counts(self, column: str | None = None) -> dict[str, int]:
        """How many items since the last reset are `scored`, `skipped` and `failed`, by default in the first column."""
        return self._tally(column).counts()

    def values(self, column: str | None = None) -> Tensor:
        """The score of each item since the last reset, flat and in the order seen; NaN if skipped or failed."""
        return self._tally(column).scores.value.to(self._rows_device())

    def reset(self) -> None:
        """Forget all items."""
        setattr(self, self._state, [])  # torchmetrics empties the list in place, under a wrapper that holds it.
        super().reset()
        self._announced, self._announced_ids, self._repeated = False, False, None

    def plot(self, val: Tensor | Sequence[Tensor] | None = None, ax: Any = None) -> Any:
        """Plot the mean, or the given results, with matplotlib. Returns the figure and the axes."""
        require("matplotlib", "Plotting", "'torch-kudio[plot]'")
        return self._plot(val, ax)

    def merge_state(self, incoming_state: dict[str, Any] | Metric) -> None:
        """Add the items of another accumulator of the same class and options, or of its `metric_state`."""
        states = incoming_state.metric_state if isinstance(incoming_state, Metric) else incoming_state
        if self._state not in states:
            raise InputError(f"{self!r} can merge only a metric of the same class with the same options.")
        self._keep(ledger.joined(list(states[self._state])).to(self._rows_device()))
        self._update_count += 1

    def set_dtype(self, dst_type: str | torch.dtype) -> "Accumulator":
        """Do nothing: scores keep the precision in which they were computed."""
        return self

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self._settings().items() if name != "metric")

    def state_dict(  # type: ignore[override]
        self, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """Nothing, or after `persistent(True)` this rank's items in a form that every later release reads."""
        destination = super().state_dict(destination=destination, prefix=prefix, keep_vars=keep_vars)
        if destination.pop(prefix + self._state, None) is not None:
            for key, entry in stored.write(self._settings(), self._chunks).items():
                destination[prefix + key] = entry
        return destination

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        entries = {key: state_dict.pop(prefix + key) for key in stored.KEYS if prefix + key in state_dict}
        if entries:
            rows = stored.read(entries, self._settings(), prefix)
            self.reset()
            if len(rows):
                self._keep(rows.to(self.device))
                self._update_count = 1
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    @property
    def _chunks(self) -> list[Tensor]:
        chunks: list[Tensor] = getattr(self, self._state)
        return chunks

    def _settings(self) -> dict[str, Any]:
        """All that decides the scores."""
        axis = {} if self._source_axis is None else {"source_axis": self._source_axis}
        return {
            "metric": self._name,
            **self._options,
            "improvement": self._improvement,
            "permute": self._permute,
            **axis,
        }

    def _measure(self) -> Measure:
        options = {name: value for name, value in self._options.items() if name != "sample_rate"}
        return replace(CATALOG[self._name], options=options)

    def _outputs(self) -> dict[Output, int]:
        """Its columns so far, with the tags of their rows."""
        return {CATALOG[self._name].outputs[0]: 0}

    def _register(self, outputs: Sequence[Output]) -> list[int]:
        """The tags of a batch's columns."""
        return [0]

    def _add(
        self,
        estimate: Any,
        reference: Clips | None,
        lengths: PairLengths,
        mixture: Clips | None,
        ids: ledger.Ids,
        text: Text,
    ) -> None:
        if self._improvement and mixture is None:
            raise InputError(f"{type(self).__name__}(improvement=True) needs the unprocessed signal: pass mixture=.")
        measure, steps = self._measure(), Steps(False, None, self._permute, self._source_axis, bool(self._stems))
        if isinstance(lengths, tuple) and not (measure.whole or self._name == "score"):  # An entry for each clip.
            lengths = [entry.tolist() if isinstance(entry, Tensor) else entry for entry in lengths]  # type: ignore[misc]
        rate, mixture = self._options.get("sample_rate"), mixture if self._improvement else None
        pending = scoring.begin(
            estimate,
            reference,
            rate,
            [measure],
            steps,
            lengths=lengths,
            mixture=mixture,
            text=text,
            workers=self._workers,
        )
        columns = pending.result()
        if self._improvement:
            columns = {name: c for name, c in columns.items() if not (c.output.summarised and f"{name}_i" in columns)}
        kept = epoch.entries(columns, self._stems if pending.steps.stems else None)
        rows = torch.cat([*epoch.rows_of(kept, ids, self._register(list(kept))).values()])
        self._keep(rows.cpu() if self.compute_on_cpu else rows)
        if isinstance(ids, Tensor) and ids.numel() > 1:
            repeated = (ids.flatten().sort().values.diff() == 0).any()
            self._repeated = repeated if self._repeated is None else repeated | self._repeated.to(repeated.device)
        if self._batch is not None:
            means = [scores for output, scores in kept.items() if scores and output.summary == "mean"]
            self._batch.append((means if len(kept) == 1 else [], rows))

    def _keep(self, rows: Tensor) -> None:
        setattr(self, self._state, ledger.appended(self._chunks, rows))
        self._computed = None

    def _step(self, *args: Any, **kwargs: Any) -> Any:
        """torchmetrics resets the state to score a batch alone, and loses it if `update` raises. This does not."""
        if self._is_synced:
            raise TorchMetricsUserError("Call unsync() before scoring another batch.")
        batch: list[tuple[list[Scores], Tensor]] = []
        self._batch, self._enable_grad = batch, torch.is_grad_enabled()
        try:
            self.update(*args, **kwargs)
        finally:
            self._batch, self._enable_grad = None, False
        means, rows = batch[-1]
        if self.dist_sync_on_step and self.distributed_available_fn():
            result = self._summary(
                self._tallies(self._gathered(rows, self.dist_sync_fn, self.process_group)), rows.device
            )
        elif means:
            result = torch.where(means[0].skipped.all(), math.nan, means[0].reduce("mean"))
        else:
            result = self._summary(self._tallies(rows.cpu()), rows.device)
        self._forward_cache = result.detach() if isinstance(result, Tensor) else None  # type: ignore[assignment]
        return result

    def _tallies(self, rows: Tensor) -> dict[str, ledger.Tally]:
        tags = {output.name: tag for output, tag in self._outputs().items() if output.summary != "average"}
        return {name: ledger.tally([ledger.tagged(rows, tag)]) for name, tag in tags.items()}

    def _summary(self, tallies: dict[str, ledger.Tally], device: torch.device) -> Any:
        """One number, or a dict of them if it has several."""
        results = {name: value.to(device) for name, value in epoch.summaries([*self._outputs()], tallies).items()}
        return results if len(results) > 1 else results.popitem()[1]

    def _tally(self, column: str | None) -> ledger.Tally:
        sync = self.sync_on_compute and not self._is_synced
        with self.sync_context(dist_sync_fn=self.dist_sync_fn, should_sync=sync, should_unsync=sync):
            tallies = self._tallies(ledger.joined(self._chunks))
            first = next(output.name for output in self._outputs() if output.summarised and output.name in tallies)
        if (column or first) not in tallies:
            raise InputError(f"{type(self).__name__} has no column {column!r}. It has {', '.join(tallies)}.")
        return tallies[column or first]

    def _rows_device(self) -> torch.device:
        return self._chunks[-1].device if self._chunks else self.device

    def _announce(self, tallies: dict[str, ledger.Tally]) -> None:
        tally = max(tallies.values(), key=lambda own: (own.scores.failed.sum(), own.scores.skipped.sum()))
        rank, ranks, group = 0, 1, self.process_group
        if self._is_synced and torch.distributed.is_initialized():
            rank, ranks = torch.distributed.get_rank(group), torch.distributed.get_world_size(group)
        clauses = []
        if not self._announced and (trouble := tally.trouble()):
            self._announced = True
            clauses.append(trouble)
        if not self._announced_ids and (reused := tally.reused_ids(ranks)):
            self._announced_ids = True
            clauses.append(f"{reused} (call reset() between epochs, and give each clip its own id)")
        if not self._announced_ids and self._repeated is not None and self._repeated:
            self._announced_ids = True
            clauses.append("a batch held an id twice, which counts once (under BootStrapper, leave ids out)")
        if clauses and rank == 0:
            ledger.announce(f"{type(self).__name__}: {'; '.join(clauses)}.")

    def _gathered(self, rows: Tensor, gather: Callable[..., Any] | None, group: Any) -> Tensor:
        if gather is None or gather is gather_all_tensors:
            ranks = ledger.from_all_ranks(rows.cpu(), group)
        else:
            ranks = gather(rows.to(self.device), group=group)
        return torch.cat(
            [ledger.interleaved([ledger.tagged(own, tag) for own in ranks]) for tag in ledger.tags_in(ranks)]
        )

    def _sync_dist(self, dist_sync_fn: Callable[..., Any] = gather_all_tensors, process_group: Any = None) -> None:
        """torchmetrics sends floats for an empty list, which aborts gloo when another rank sends integers."""
        rows = self._gathered(ledger.joined(self._chunks), dist_sync_fn, process_group or self.process_group)
        setattr(self, self._state, [rows.to(self._rows_device())])

    def _apply(self, fn: Callable[..., Any], exclude_state: Sequence[str] = "") -> "Accumulator":
        """Follow a parent module to its device, but not to its dtype."""
        chunks, computed, step = self._chunks, self._computed, self._forward_cache
        self._computed = self._forward_cache = None
        super()._apply(fn, exclude_state=[*exclude_state, self._state])
        if not self.compute_on_cpu:
            setattr(self, self._state, [chunk.to(self.device) for chunk in chunks])
        if isinstance(computed, Tensor):
            self._computed = computed.to(self.device)
        self._forward_cache = None if step is None else step.to(self.device)
        return self
