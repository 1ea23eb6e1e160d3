"""A Lightning callback that scores what `validation_step` and `test_step` return."""

import functools
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import DistributedSampler

from .. import scoring
from ..callbacks.perceptual import Memory
from ..callbacks.pool import worker_count
from ..catalog import Metrics
from ..convention import as_sample_rate, positive_int, rates_of
from ..errors import DependencyError, InputError, require, warn
from ..evaluation.report.report import Report
from ..evaluation.rows import Row
from ..measures import Output
from ..metrics import epoch, ledger
from ..steps import Steps
from . import epoch_report as batch_rows
from .worst_clips import WorstClips

# Lightning's table cuts its own suffix off the names logged at an epoch's end, and so shows the last dataloader's
# means in every column. Loggers therefore get another suffix, and monitors may use either.
_LOADER, _LIGHTNING_LOADER = "/dataloader_", "/dataloader_idx_"


def _callback_base() -> type:
    """Lightning is published under two names, and each Trainer accepts only its own package's callbacks."""
    bases, problems = [], []
    for package in ("lightning.pytorch", "pytorch_lightning"):
        try:
            bases.append(require(package, "ScoreCallback", "'torch-kudio[lightning]'").Callback)
        except DependencyError as error:
            problems.append(error)
    if not bases:
        raise problems[0]
    return type("Callback", tuple(dict.fromkeys(bases)), {})


if TYPE_CHECKING:
    from lightning.pytorch import Callback, LightningModule, Trainer
else:
    Callback = _callback_base()


class _Waiting(NamedTuple):
    """A batch whose scores may still be in the pool."""

    scores: scoring.PendingScores
    ids: Any
    rates: list[int]
    loader: "_Loader"


@dataclass
class _Loader:
    """What one dataloader has given in this epoch."""

    worst: WorstClips
    chunks: dict[str, list[Tensor]] = field(default_factory=dict)
    outputs: dict[Output, None] = field(default_factory=dict)
    batches: list[batch_rows.Scored] = field(default_factory=list)


class ScoreCallback(Callback):
    """Log each metric's summary as `val/<name>` or `test/<name>` at the end of every validation or test epoch.

    The step returns a dict of `estimate` and `reference`, each `(..., time)`, and optionally `lengths`, `mixture`
    (which adds `<name>_i`, the improvement), `ids` (an id counts once, which makes the mean exact under DDP), `text`
    and `sample_rate` (one, or one for each clip). If no metric needs a `reference`, it may be left out.
    Other entries are ignored, and a step that returns None is not scored. Skipped items are left out of a mean and a
    failed item makes it NaN, with one warning an epoch.

    Args:
        sample_rate: of the signals, in Hz, unless the step says otherwise.
        metrics: names, functions and `Measure`s as for `torch_kudio.score`; None for its default set.
        permute: match the sources by SI-SDR before scoring.
        align: remove each estimate's delay before matching and scoring.
        source_axis: -2, the default, for `(..., sources, time)`; -3 for `(..., sources, channels, time)`.
        stems: the signals are `(..., stems, channels, time)`. Each stem is logged as `<name>/<stem>`, by the name
            given here or by its number, and `<name>` is their average.
        pesq_mode: PESQ's `mode`.
        pesq_scale: PESQ's `scale`.
        workers: processes that compute PESQ; None for this rank's share of the cores, 0 for none.
        max_pending: batches that may wait for PESQ before the loop waits for the oldest.
        prog_bar: show the means in the progress bar.
        log_worst: send so many clips, the worst by the first metric, to TensorBoard or Weights & Biases.
    """

    def __init__(
        self,
        sample_rate: int,
        metrics: Metrics = None,
        *,
        permute: bool = False,
        align: bool = False,
        source_axis: int | None = None,
        stems: epoch.Stems = False,
        pesq_mode: Literal["auto", "nb", "wb"] = "auto",
        pesq_scale: Literal["lqo", "raw"] = "lqo",
        workers: int | None = None,
        max_pending: int = 8,
        prog_bar: bool = False,
        log_worst: int = 0,
    ) -> None:
        self.sample_rate, self.stems = as_sample_rate(sample_rate), epoch.as_stems(stems)
        self.measures = scoring.resolve(metrics, self.sample_rate, pesq_mode, pesq_scale, stems=bool(self.stems))
        self.metrics = tuple(measure.name for measure in self.measures)
        # Options that cannot run should stop the program now, not at the end of the first epoch.
        worker_count(workers)
        self._models = scoring.try_out(self.measures, self.sample_rate)
        self.permute, self.align, self.source_axis = permute, align, source_axis
        self.pesq_mode, self.pesq_scale, self.workers = pesq_mode, pesq_scale, workers
        self.max_pending = positive_int(max_pending, "max_pending")
        self.prog_bar, self.log_worst = prog_bar, log_worst and positive_int(log_worst, "log_worst")
        if log_worst and self.measures[0].outputs[0].maximize is None:
            raise InputError(f"log_worst needs the direction of {self.metrics[0]}: tk.measure(metric, maximize=...).")
        self._memory = Memory()
        self._waiting: deque[_Waiting] = deque()
        self._loaders: dict[int | None, _Loader] = {}
        self._finished: dict[str, ledger.Tally] = {}
        self._rows: dict[int, tuple[list[Row], list[str]]] = {}

    def report(self, dataloader: int | None = None) -> Report:
        """The last epoch as `evaluate` would give it, with all ranks' rows: the `estimate` against the `mixture`."""
        if (index := next(iter(self._rows), 0) if dataloader is None else dataloader) not in self._rows:
            raise InputError(f"ScoreCallback has no finished epoch{f' of dataloader {index}' if self._rows else ''}.")
        if dataloader is None and len(self._rows) > 1:
            raise InputError(f"There are reports of the dataloaders {list(self._rows)}. Choose one: report(0).")
        options = {"metrics": list(self.metrics), "align": self.align, "permute": self.permute, "models": self._models}
        return batch_rows.report(*self._rows[index], options)

    def counts(self, key: str) -> dict[str, int]:
        """The `scored`, `skipped` and `failed` items behind the last value logged as `key`, such as "val/pesq"."""
        return self._tally(key).counts()

    def values(self, key: str) -> Tensor:
        """The score of each item behind the last value logged as `key`, on the CPU; NaN if skipped or failed."""
        return self._tally(key).scores.value.clone()

    @property
    def state_key(self) -> str:
        return self._generate_state_key(metrics=self.metrics)

    def setup(self, trainer: "Trainer", pl_module: "LightningModule", stage: str) -> None:
        for other in trainer.callbacks:  # type: ignore[attr-defined]
            if isinstance(other, ScoreCallback) and other is not self and (both := {*self.metrics} & {*other.metrics}):
                raise InputError(
                    f"Two ScoreCallbacks would log {', '.join(sorted(both))} under one name. Give each its own "
                    'metrics, or name a second variant of one: tk.measure(metric, "name", **options).'
                )

    def on_validation_start(self, trainer: "Trainer", pl_module: "LightningModule") -> None:
        self._clear()

    def on_test_start(self, trainer: "Trainer", pl_module: "LightningModule") -> None:
        self._clear()

    def on_validation_batch_end(
        self,
        trainer: "Trainer",
        pl_module: "LightningModule",
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int | None = None,
    ) -> None:
        self._submit(outputs, "validation_step", dataloader_idx)

    def on_test_batch_end(
        self,
        trainer: "Trainer",
        pl_module: "LightningModule",
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int | None = None,
    ) -> None:
        self._submit(outputs, "test_step", dataloader_idx)

    def on_validation_epoch_end(self, trainer: "Trainer", pl_module: "LightningModule") -> None:
        self._finish(trainer, pl_module, "val", trainer.val_dataloaders)

    def on_test_epoch_end(self, trainer: "Trainer", pl_module: "LightningModule") -> None:
        self._finish(trainer, pl_module, "test", trainer.test_dataloaders)

    def on_exception(self, trainer: "Trainer", pl_module: "LightningModule", exception: BaseException) -> None:
        self._clear()

    def _clear(self) -> None:
        while self._waiting:
            self._waiting.pop().scores.cancel()
        self._loaders = {}

    def _submit(self, outputs: Any, step: str, dataloader: int | None) -> None:
        if outputs is None:
            return
        measures = self.measures
        needed = ["estimate", *["reference"] * any(measure.against == "reference" for measure in measures)]
        if not isinstance(outputs, Mapping) or any(outputs.get(key) is None for key in needed):
            found = f"the keys {list(outputs)}" if isinstance(outputs, Mapping) else f"a {type(outputs).__name__}"
            raise InputError(
                f"ScoreCallback needs {step} to return a dict with {' and '.join(map(repr, needed))} (and optionally "
                f"'lengths', 'mixture' and 'ids'), or None to score nothing. It returned {found}."
                + " Without references, name metrics that need none, such as 'dnsmos'."
                * (len(needed) > 1)
            )
        rates = rates_of(self.sample_rate if outputs.get("sample_rate") is None else outputs["sample_rate"])
        steps = Steps(self.align, None, self.permute, self.source_axis, bool(self.stems))
        given: dict[str, Any] = {key: outputs.get(key) for key in ("lengths", "mixture")}
        given["text"] = outputs.get("text") if any(measure.against == "text" for measure in measures) else None
        with torch.no_grad():
            scores = scoring.begin(
                outputs["estimate"], outputs.get("reference"), rates, measures, steps,
                workers=self.workers, memory=self._memory, **given,
            )  # fmt: skip
        axes = 2 if scores.steps.stems else 0 if self.permute else max(measure.axes for measure in measures)
        if axes and len(shape := scores.systems[0][0].lineup.shape) <= axes:
            layout = "(batch, stems, channels, time)" if axes == 2 else "(batch, sources, time)"
            raise InputError(f"These metrics take {layout}, but the leading axes of the step's signals are {shape}.")
        loader = self._loaders.setdefault(dataloader, _Loader(WorstClips(self.log_worst)))
        batch = _Waiting(scores, ledger.own_copy(outputs.get("ids")), rates, loader)
        self._waiting.append(batch)
        if self.log_worst:
            loader.worst.add(scores, outputs, batch.ids, rates, self.stems)
        self._collect(leave=self.max_pending)

    def _collect(self, leave: int) -> None:
        """Take in the batches that are done, oldest first, and wait for more until at most `leave` remain."""
        while self._waiting and (len(self._waiting) > leave or self._waiting[0].scores.done()):
            pending, ids, rates, loader = self._waiting.popleft()
            systems, stems = pending.each_system(), self.stems if pending.steps.stems else None
            kept = epoch.entries(scoring.with_improvements(*systems), stems)
            loader.outputs.update(dict.fromkeys(kept))
            for name, rows in epoch.rows_of(kept, ids).items():
                loader.chunks[name] = ledger.appended(loader.chunks.get(name, []), rows)
            loader.batches.append(batch_rows.Scored(systems, ids, rates, stems))

    def _finish(self, trainer: "Trainer", module: "LightningModule", stage: str, loaders: Any) -> None:
        self._collect(leave=0)
        local = {
            index: (
                own.outputs,
                {name: ledger.joined(chunks) for name, chunks in own.chunks.items()},
                batch_rows.rows_of(own.batches, trainer.global_rank, trainer.world_size),
                own.worst,
            )
            for index, own in self._loaders.items()
        }
        self._clear()
        ranks = ledger.from_all_ranks(local) if trainer.world_size > 1 else [local]
        # All ranks hold the same summary, so their maximum is that summary with no rounding.
        log = functools.partial(module.log, sync_dist=True, reduce_fx="max", add_dataloader_idx=False)
        tallies: dict[str, ledger.Tally] = {}
        unnamed, self._rows = False, {}
        for index in dict.fromkeys(index for rank in ranks for index in rank):  # A rank may have scored nothing.
            described, chunks, clips, worst = zip(*(rank[index] for rank in ranks if index in rank), strict=True)
            outputs = _one_of_each([output for own in described for output in own], trainer.is_global_zero)
            names, suffix = (
                [o.name for o in outputs if o.summary != "average"],
                "" if index is None else f"{_LOADER}{index}",
            )
            rows = {name: ledger.interleaved([own[name] for own in chunks if name in own]) for name in names}
            own = {name: ledger.tally([part]) for name, part in rows.items()}
            for name, value in epoch.summaries(outputs, own).items():
                log(key := f"{stage}/{name}{suffix}", value.to(module.device), prog_bar=self.prog_bar)
                if suffix:
                    log(key.replace(_LOADER, _LIGHTNING_LOADER), value.to(module.device), logger=False)
            tallies |= {f"{stage}/{name}{suffix}": tally for name, tally in own.items()}
            unnamed |= any(bool((part[:, ledger.ID_KIND] == ledger.NO_ID).any()) for part in rows.values())
            self._rows[index or 0] = batch_rows.merged(clips)
            if self.log_worst and trainer.is_global_zero and not trainer.sanity_checking:
                WorstClips.joined(worst).send(trainer.loggers, f"{stage}{suffix}", trainer.global_step)
        self._finished.update(tallies)
        if trainer.sanity_checking or not trainer.is_global_zero:
            return
        if not tallies:
            warn(f"ScoreCallback logged no {stage}/ scores, as the step returned None. Return estimate and reference.")
        if unnamed and _repeats_clips(loaders):
            warn(
                "DistributedSampler repeats clips to give all ranks as many, and the scores count them twice. "
                "Return 'ids' from the step to count each clip once."
            )
        _announce(tallies, trainer.world_size)

    def _tally(self, key: str) -> ledger.Tally:
        key = key.replace(_LIGHTNING_LOADER, _LOADER)
        if key not in self._finished:
            raise InputError(f"ScoreCallback has not logged {key!r}. So far it has logged {list(self._finished)}.")
        return self._finished[key]


def _one_of_each(outputs: list[Output], speaks: bool) -> list[Output]:
    """An output for each name, with a warning if the batches have given different kinds of it."""
    named = {output.name: output for output in outputs}
    for name in named if speaks else ():
        if len(kinds := sorted({output.label for output in outputs if output.name == name})) > 1:
            ledger.announce(f"The logged {name} mixes {' and '.join(kinds)}, which do not compare. Choose one kind.")
    return list(named.values())


def _announce(tallies: dict[str, ledger.Tally], ranks: int) -> None:
    """One warning for the epoch, with the metrics that have the same trouble on one line."""
    keys: dict[str, list[str]] = {}
    for key, tally in tallies.items():
        if trouble := tally.trouble():
            keys.setdefault(trouble, []).append(key)
        if reused := tally.reused_ids(ranks):
            keys.setdefault(f"{reused} (give each clip its own id)", []).append(key)
    if keys:
        ledger.announce("\n".join(f"{', '.join(names)}: {trouble}." for trouble, names in keys.items()))


def _repeats_clips(loaders: Any) -> bool:
    """Whether a dataloader, or any in a list or dict of them, pads its dataset to a multiple of the ranks."""
    if isinstance(loaders, (Mapping, list, tuple)):
        return any(map(_repeats_clips, loaders.values() if isinstance(loaders, Mapping) else loaders))
    sampler = getattr(loaders, "sampler", None)
    return isinstance(sampler, DistributedSampler) and sampler.total_size > len(sampler.dataset)  # type: ignore[arg-type]
