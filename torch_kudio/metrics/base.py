"""What all accumulators share, and where they depart from `torchmetrics.Metric`'s own machinery."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, TypedDict

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities.distributed import gather_all_tensors
from torchmetrics.utilities.exceptions import TorchMetricsUserError

from .. import scoring
from ..callbacks.perceptual import pesq_label
from ..catalog import CATALOG
from ..catalog.signatures import parameters_of
from ..convention import PairLengths
from ..errors import InputError, require, warn
from ..measures import Measure, Output
from ..scores import Scores
from ..scoring.columns import with_improvements
from ..scoring.preparation import Clips, Text
from . import ledger, state
from .epoch import Epoch, announce, from_all_ranks, interleaved
from .ledger import Tally
from .stems import Stems, check_single_song, split_by_stem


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


class _LastBatch(NamedTuple):
    """What `update` leaves for the `forward` that has called it."""

    scores: dict[Output, Scores | None]  # With their gradients.
    records: Tensor


class Accumulator(Metric):
    """The base of the accumulators: `torchmetrics.Metric`s that keep every item's score and give an epoch's mean.

    Call `update(estimate, reference)` with each batch of `(..., time)` signals, `compute()` for the mean as a scalar,
    and `reset()` before the next epoch. Skipped items are left out of the mean, and a failed item makes it NaN.
    `compute` warns of both, once between resets. Under DDP, `compute`, `counts` and `values` cover all ranks, so all
    ranks must call them.

    Build one of its subclasses. Each takes its function's `options`, those of `torchmetrics.Metric` as `kwargs`, and
    the three below. Only `Score` passes this class its `measure`, or several, with their digest as `code`.

    Args:
        improvement: Subtract the score of the `mixture` that is given to `update`.
        permute: First match the sources of `(..., sources, time)` by SI-SDR, so that all metrics agree on the match.
        source_axis: -3 if the sources have channels, as in `(..., sources, channels, time)`.

    Example:
        >>> from torch_kudio import metrics, samples
        >>> noisy, clean = samples.noisy_pair(clips=2, snr_db=10)
        >>> gain = metrics.SNR(improvement=True)
        >>> gain.update((noisy + clean) / 2, clean, mixture=noisy)
        >>> print(f"{gain.compute():.1f} dB")
        6.0 dB
    """

    is_differentiable: bool | None = True
    higher_is_better: bool | None = True
    full_state_update: bool | None = False
    _name: ClassVar[str]  # The metric's name in the catalog.

    # These have their defaults here, because a pickle of an earlier release may lack them.
    _source_axis: int | None = None
    _workers: int | None = None
    _stems: Stems = False
    _gives_dict = False  # Whether `compute` gives a dict even of one column.
    _announced = False  # Whether `compute` has warned of bad items since the last reset.
    _announced_ids = False  # The same for ids that came twice.
    _repeated: Tensor | None = None  # Whether a batch has held an id twice. It stays on the ids' device.

    def __init__(
        self,
        options: dict[str, Any],
        improvement: bool,
        permute: bool,
        kwargs: MetricOptions,
        code: str = "",
        *,
        measure: Measure | Sequence[Measure] | None = None,
    ) -> None:
        super().__init__(**{name: value for name, value in kwargs.items() if name != "source_axis"})
        self._options = options
        measure = measure or self._measure_from_catalog()
        self._measures = (measure,) if isinstance(measure, Measure) else tuple(measure)
        self._improvement = bool(improvement)
        self._permute = bool(permute)
        self._source_axis = kwargs.get("source_axis")
        self._batch: list[_LastBatch] | None = None  # While `forward` runs, `update` leaves its batch in this list.
        # `_state` is the name of the state. MetricCollection merges metrics whose states have the same names and first
        # values, so the name holds all that tells two accumulators apart.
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
            estimate: The signal to score, as `(..., time)`.
            reference: The clean signal, as `(..., time)`.
            lengths: For a padded batch, each item's length in samples. If the two signals' lengths differ, give the
                tuple `(estimate_lengths, reference_lengths)`.
            mixture: The unprocessed signal. It is read only with `improvement=True`.
            ids: An integer or string for each clip. An id that comes again is not counted again.
            text: What is said in each clip, for WER and CER.
            preds: torchmetrics' name for the estimate.
            target: torchmetrics' name for the reference.
        """
        one_estimate = (estimate is None) != (preds is None)
        two_references = reference is not None and target is not None
        if two_references or not one_estimate:
            raise InputError("Pass the estimate once, first or as preds=, and the reference second or as target=.")
        estimate = preds if estimate is None else estimate
        reference = target if reference is None else reference
        _never_compiled(type(self)._add)(self, estimate, reference, lengths, mixture, ids, text)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Call `update` with `args` and `kwargs`, and return the mean of this batch alone.

        It has a gradient if the metric has one.
        """
        return _never_compiled(type(self)._step)(self, *args, **kwargs)

    def compute(self) -> Any:
        """The mean of all items since the last reset that were not skipped. NaN if there is none."""
        epoch = self._epoch(ledger.joined(self._chunks))
        self._warn_once(epoch)
        return self._summary(epoch, self._state_device())

    def counts(self, column: str | None = None) -> dict[str, int]:
        """How many items since the last reset are `scored`, `skipped` and `failed`, in a `column` or the first."""
        return self._tally(column).counts()

    def values(self, column: str | None = None) -> Tensor:
        """The score of each item since the last reset, in a `column` or the first.

        The result is `(items,)`, in the order seen, with NaN for an item that was skipped or has failed.
        """
        return self._tally(column).scores.value.to(self._state_device())

    def reset(self) -> None:
        """Forget all items."""
        setattr(self, self._state, [])  # torchmetrics would empty the list in place, though a wrapper may hold it.
        super().reset()
        self._announced = False
        self._announced_ids = False
        self._repeated = None

    def plot(self, val: Tensor | Sequence[Tensor] | None = None, ax: Any = None) -> Any:
        """Plot the mean, or the given results, with matplotlib. Returns the figure and the axes."""
        require("matplotlib", "Plotting", "'torch-kudio[plot]'")
        return self._plot(val, ax)

    def merge_state(self, incoming_state: dict[str, Any] | Metric) -> None:
        """Add the items of another accumulator of the same class and options, or of its `metric_state`."""
        states = incoming_state.metric_state if isinstance(incoming_state, Metric) else incoming_state
        if self._state not in states:
            raise InputError(f"{self!r} can merge only a metric of the same class with the same options.")
        self._keep(ledger.joined(list(states[self._state])).to(self._state_device()))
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
        is_persistent = destination.pop(prefix + self._state, None) is not None
        if is_persistent:
            for key, entry in state.write(self._settings(), self._chunks).items():
                destination[prefix + key] = entry
        return destination

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        """Unpickle. Up to release 0.2, only `Score` held its one measure, and called it `_entry`."""
        super().__setstate__(attributes)
        if "_measures" not in attributes:
            stored = self.__dict__.pop("_measure", None) or self.__dict__.pop("_entry", None)
            self._measures = (stored or self._measure_from_catalog(),)

    # Scoring a batch.

    def _measure_from_catalog(self) -> Measure:
        options = {name: value for name, value in self._options.items() if name != "sample_rate"}
        return replace(CATALOG[self._name], options=options)

    def _add(
        self,
        estimate: Clips,
        reference: Clips | None,
        lengths: PairLengths,
        mixture: Clips | None,
        ids: ledger.Ids,
        text: Text,
    ) -> None:
        if self._improvement and mixture is None:
            raise InputError(f"{type(self).__name__}(improvement=True) needs the unprocessed signal: pass mixture=.")
        jobs = scoring.start(
            estimate,
            reference,
            self._options.get("sample_rate"),
            self._measures,
            lengths=_as_lengths(lengths, reference),
            mixture=mixture if self._improvement else None,
            text=text,
            permute=self._permute,
            source_axis=self._source_axis,
            stems=bool(self._stems),
            workers=self._workers,
        )
        columns = with_improvements(*scoring.collect(jobs))
        if self._improvement:  # An improvement takes the place of its score.
            for name, column in list(columns.items()):
                if column.output.summarised and f"{name}_i" in columns:
                    del columns[name]

        stems = self._stems or jobs[0].stems  # A metric such as cSDR implies stems, which then go by their numbers.
        if stems:
            check_single_song(jobs[0].shape, stems)
        scores = split_by_stem(columns, stems)
        by_tag = {self._tag_of(output): values for output, values in scores.items() if values is not None}
        records = ledger.encode(by_tag, ids)
        self._register(list(scores))
        self._keep(records.cpu() if self.compute_on_cpu else records)
        self._note_repeated_ids(ids)
        if self._batch is not None:
            self._batch.append(_LastBatch(scores, records))

    def _note_repeated_ids(self, ids: ledger.Ids) -> None:
        """Note whether a batch holds an id twice, to warn later. BootStrapper repeats clips, which ids would undo."""
        if not isinstance(ids, Tensor) or ids.numel() < 2:
            return
        repeated = (ids.flatten().sort().values.diff() == 0).any()
        if self._repeated is not None:
            repeated = repeated | self._repeated.to(repeated.device)
        self._repeated = repeated

    def _step(self, *args: Any, **kwargs: Any) -> Any:
        """Replaces torchmetrics' `forward`, which resets the state for the batch and loses it if `update` raises."""
        if self._is_synced:
            raise TorchMetricsUserError("Call unsync() before scoring another batch.")
        batches: list[_LastBatch] = []
        self._batch = batches
        self._enable_grad = torch.is_grad_enabled()
        try:
            self.update(*args, **kwargs)
        finally:
            self._batch = None
            self._enable_grad = False

        scores_by_output, records = batches[-1]
        if self.dist_sync_on_step and self.distributed_available_fn():
            of_all_ranks = self._gathered(records, self.dist_sync_fn, self.process_group)
            result = self._summary(self._epoch(of_all_ranks), records.device)
        elif all(output.summary == "mean" for output in scores_by_output):
            # The usual case keeps its gradient, and does not wait for the device.
            means = {output.name: _mean(scores) for output, scores in scores_by_output.items() if scores is not None}
            result = self._one_or_all(means)
        else:
            result = self._summary(self._epoch(records.cpu()), records.device)
        self._forward_cache = result.detach() if isinstance(result, Tensor) else None  # type: ignore[assignment]
        return result

    # The outputs. Here there is one, and `Score` overrides these three for any number.

    def _outputs(self) -> list[Output]:
        return [self._measures[0].outputs[0]]

    def _tag_of(self, output: Output) -> int:
        return 0

    def _register(self, outputs: Sequence[Output]) -> None:
        """Take note of a batch's outputs."""

    # The state, which is a list of chunks of the ledger's records.

    @property
    def _chunks(self) -> list[Tensor]:
        chunks: list[Tensor] = getattr(self, self._state)
        return chunks

    def _keep(self, records: Tensor) -> None:
        setattr(self, self._state, ledger.appended(self._chunks, records))
        self._computed = None

    def _state_device(self) -> torch.device:
        return self._chunks[-1].device if self._chunks else self.device

    def _settings(self) -> dict[str, Any]:
        """All that decides the scores."""
        settings = {"metric": self._name, **self._options, "improvement": self._improvement, "permute": self._permute}
        if self._source_axis is not None:
            settings["source_axis"] = self._source_axis
        return settings

    def _default_settings(self) -> dict[str, Any]:
        """What the settings are that nobody has set, and that a stored state therefore lacks."""
        defaults: dict[str, Any] = {"source_axis": -2}
        for measure in self._measures:
            prefix = "" if len(self._measures) == 1 else f"{measure.name}."
            for name, parameter in parameters_of(measure.function).items():
                if parameter.default is not parameter.empty and name not in ("sample_rate", "source_axis"):
                    defaults[prefix + name] = parameter.default
        return state.as_stored(defaults)

    # Reading the epoch.

    def _epoch(self, records: Tensor) -> Epoch:
        return Epoch({output: self._tag_of(output) for output in self._outputs()}, records)

    def _summary(self, epoch: Epoch, device: torch.device) -> Any:
        return self._one_or_all({name: value.to(device) for name, value in epoch.summaries().items()})

    def _one_or_all(self, summaries: dict[str, Tensor]) -> Any:
        """One number, or a dict of them if there are several metrics or columns."""
        return summaries if len(summaries) > 1 or self._gives_dict else next(iter(summaries.values()))

    def _tally(self, column: str | None) -> Tally:
        sync = self.sync_on_compute and not self._is_synced
        with self.sync_context(dist_sync_fn=self.dist_sync_fn, should_sync=sync, should_unsync=sync):
            epoch = self._epoch(ledger.joined(self._chunks))
        if not column:
            column = next(output.name for output in epoch.outputs if output.summarised and output.name in epoch.tallies)
        if column not in epoch.tallies:
            raise InputError(f"{type(self).__name__} has no column {column!r}. It has {', '.join(epoch.tallies)}.")
        return epoch.tallies[column]

    def _warn_once(self, epoch: Epoch) -> None:
        """Warn of bad items, and of ids that came twice, each once between resets and only on the first rank."""
        rank, ranks = 0, 1
        if self._is_synced and torch.distributed.is_initialized():
            rank = torch.distributed.get_rank(self.process_group)
            ranks = torch.distributed.get_world_size(self.process_group)
        # Of several outputs, the warning is about the one with the most failed, and then the most skipped, items.
        worst = max(epoch.tallies.values(), key=lambda tally: (tally.scores.failed.sum(), tally.scores.skipped.sum()))

        clauses = []
        if not self._announced and worst.bad_items_message():
            self._announced = True
            affected = [name for name, tally in epoch.tallies.items() if tally.counts() == worst.counts()]
            where = f"in {', '.join(affected)}, " if len(self._measures) > 1 else ""
            clauses.append(where + worst.bad_items_message())
        if not self._announced_ids and worst.reused_ids_message(ranks):
            self._announced_ids = True
            clauses.append(
                f"{worst.reused_ids_message(ranks)} (call reset() between epochs, and give each clip its own id)"
            )
        if not self._announced_ids and self._repeated is not None and self._repeated:
            self._announced_ids = True
            clauses.append("a batch held an id twice, which counts once (under BootStrapper, leave ids out)")
        if clauses and rank == 0:
            announce(f"{type(self).__name__}: {'; '.join(clauses)}.")

    def _gathered(self, records: Tensor, gather: Callable[..., Any] | None, group: Any) -> Tensor:
        """The records of all ranks. `gather` is the user's `dist_sync_fn`, if there is one."""
        if gather is None or gather is gather_all_tensors:
            of_ranks = from_all_ranks((records.cpu(), self._kinds_of_pesq()), group)
            _check_same_kinds([kinds for _, kinds in of_ranks])
            return interleaved([of_rank for of_rank, _ in of_ranks])
        return interleaved(gather(records.to(self.device), group=group))

    def _kinds_of_pesq(self) -> tuple[str, ...]:
        """The label of each PESQ among its metrics, which depends on the sample rate."""
        labels = []
        for measure in self._measures:
            if measure.source == CATALOG["pesq"].source:
                options = {name: value for name, value in measure.options.items() if name in ("mode", "scale")}
                labels.append(pesq_label(measure.resample_to or self._options["sample_rate"], **options))
        return tuple(labels)

    # Where torch's and torchmetrics' own machinery would lose or damage the state.

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        entries = {key: state_dict.pop(prefix + key) for key in state.KEYS if prefix + key in state_dict}
        if entries:
            records = state.read(entries, self._settings(), self._default_settings(), prefix)
            self.reset()
            if len(records):
                self._keep(records.to(self.device))
                self._update_count = 1
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def _sync_dist(self, dist_sync_fn: Callable[..., Any] = gather_all_tensors, process_group: Any = None) -> None:
        """Replaces torchmetrics' gather. That sends floats for an empty list, which aborts gloo beside integers."""
        records = self._gathered(ledger.joined(self._chunks), dist_sync_fn, process_group or self.process_group)
        setattr(self, self._state, [records.to(self._state_device())])

    def _apply(self, fn: Callable[..., Any], exclude_state: Sequence[str] = "") -> "Accumulator":
        """Follow a parent module to its device, but not to its dtype."""
        chunks = self._chunks
        computed = self._computed
        last_step = self._forward_cache
        self._computed = self._forward_cache = None
        super()._apply(fn, exclude_state=[*exclude_state, self._state])
        if not self.compute_on_cpu:
            setattr(self, self._state, [chunk.to(self.device) for chunk in chunks])
        if isinstance(computed, Tensor):
            self._computed = computed.to(self.device)
        if last_step is not None:
            self._forward_cache = last_step.to(self.device)
        return self


_hidden_methods: dict[Callable[..., Any], Callable[..., Any]] = {}


def _never_compiled(method: Callable[..., Any]) -> Callable[..., Any]:
    """The growing state would make a compiled training step compile again at every call."""
    if not torch.compiler.is_compiling():
        return method
    # The wrapper is kept, since torch 2.6 compiles the step again whenever it meets a new one.
    if method not in _hidden_methods:
        _hidden_methods[method] = torch.compiler.disable(method)
    return _hidden_methods[method]


def _check_same_kinds(kinds_of_ranks: Sequence[tuple[str, ...]]) -> None:
    """An accumulator has one sample rate, but each rank may have built its own with another."""
    if len(set(kinds_of_ranks)) > 1:
        labels = sorted({label for kinds in kinds_of_ranks for label in kinds})
        raise InputError(
            f"The ranks have {' and '.join(labels)}, which do not compare. Give every rank an accumulator for each "
            "sample rate, or use Score('pesq_pooled', sample_rate)."
        )


def _mean(scores: Scores) -> Tensor:
    return torch.where(scores.skipped.all(), math.nan, scores.reduce("mean"))


def _as_lengths(lengths: PairLengths, reference: Clips | None) -> PairLengths:
    """As in `score`, a tuple of two is a pair. Where it cannot be one, it holds the lengths of each clip's sources."""
    if not isinstance(lengths, tuple) or not hasattr(reference, "shape") or any(entry is None for entry in lengths):
        return lengths
    shape = tuple(reference.shape[:-1])  # type: ignore[union-attr]
    entry_shape = tuple(np.shape(lengths[0])) if lengths else ()
    fits_as_clips = len(entry_shape) > 0 and (len(lengths), *entry_shape) == shape[: len(entry_shape) + 1]
    fits_as_pair = len(lengths) == 2 and entry_shape == shape[: len(entry_shape)]
    if not fits_as_clips:
        return lengths
    if not fits_as_pair:
        return [entry.tolist() if hasattr(entry, "tolist") else entry for entry in lengths]  # type: ignore[return-value]
    warn(
        "lengths is a tuple of two, and is read as (estimate_lengths, reference_lengths). For the lengths of each "
        "clip's sources, pass one tensor. To keep this, give both entries an axis for the sources."
    )
    return lengths
