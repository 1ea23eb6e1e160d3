"""A Lightning callback that scores what `validation_step` and `test_step` return."""

import functools
from collections import deque
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DistributedSampler

from .. import scoring
from ..callbacks.context import PesqMemory
from ..callbacks.pool import worker_count
from ..catalog.selection import Metrics
from ..convention import as_sample_rate, positive_int, rates_of
from ..errors import DependencyError, InputError, require, warn
from ..evaluation import scored_with
from ..evaluation.report.report import Report
from ..evaluation.row_format import check_names
from ..evaluation.versions import package_versions
from ..learned.pretrained import release_recognizers
from ..measures import Measure
from ..metrics import ledger
from ..metrics.epoch import announce, from_all_ranks
from ..metrics.ledger import Tally
from ..metrics.stems import Stems, checked_stems
from ..scoring.job import Job
from ..scoring.runnable import try_out
from . import kinds
from .batches import RankShare, ScoredBatch, as_epoch, report_rows, several_kinds
from .keys import check_keys
from .worst_clips import WorstClips

# With several dataloaders, Lightning would log "val/pesq/dataloader_idx_1". Its printed table cuts that suffix off the
# names that are logged at an epoch's end, and so shows the last dataloader's means in every column. Loggers therefore
# get "val/pesq/dataloader_1". `ModelCheckpoint(monitor=...)` and its like may use either name.
_SUFFIX = "/dataloader_"
_LIGHTNINGS_SUFFIX = "/dataloader_idx_"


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


class _WaitingBatch(NamedTuple):
    """A batch whose PESQ may still be in the worker processes."""

    jobs: list[Job]
    ids: ledger.Ids
    sample_rates: list[int]
    dataloader: int | None  # Its index. Lightning passes none if there is only one.


class ScoreCallback(Callback):
    """Log each metric as `val/<name>` or `test/<name>` at the end of every validation or test epoch.

    `validation_step` or `test_step` returns a dict with these keys. Others are ignored, with a warning if they are
    nearly one of these. A step that returns None is not scored.

    - `estimate` and `reference`, each `(..., time)`. The reference may be left out if no metric needs it.
    - `lengths` (optional): for a padded batch, each item's length in samples.
    - `mixture` (optional): the unprocessed signal. It adds `<name>_i`, the improvement over it.
    - `ids` (optional): an integer or string for each clip. An id counts once, which makes the mean exact under DDP.
    - `text` (optional): what is said in each clip, for WER and CER.
    - `sample_rate` (optional): one rate, or one for each clip.

    Skipped items are left out of a mean, and a failed item makes it NaN. Either gives one warning an epoch.

    If an epoch has both kinds of PESQ, `pesq` is the mean of the wideband clips and `pesq_nb_lqo` that of the others.

    Args:
        sample_rate: In Hz, unless the step returns its own.
        metrics: Names, functions and `Measure`s, as for `torch_kudio.score`. None is its default set.
        permute: Match the sources of `(batch, sources, time)` by SI-SDR before scoring.
        align: Remove each estimate's delay before matching and scoring.
        source_axis: The axis of the sources: -2, the default, or -3 for `(..., sources, channels, time)`.
        stems: True, or the stems' names, if the signals are `(batch, stems, channels, time)`. Each stem is logged as
            `<name>/<stem>`, by its name or number, and `<name>` is their average.
        pesq_mode: The `mode` of `pesq`.
        pesq_scale: The `scale` of `pesq`.
        workers: How many processes compute PESQ. The default is one for each core, divided among the ranks of a
            distributed run. With 0, the calling process does the work.
        max_pending: How many batches may wait for PESQ before the loop waits for the oldest.
        prog_bar: Show the means in the progress bar.
        log_worst: Send the audio of so many clips, the worst by the first metric, to TensorBoard or Weights & Biases.

    Example:
        >>> import lightning as L
        >>> import torch
        >>> from torch_kudio import samples
        >>> from torch_kudio.lightning import ScoreCallback
        >>> class Model(L.LightningModule):
        ...     def validation_step(self, batch):
        ...         noisy, clean = batch
        ...         return {"estimate": noisy, "reference": clean}
        >>> clips = torch.utils.data.TensorDataset(*samples.noisy_pair(clips=4, snr_db=10))
        >>> trainer = L.Trainer(callbacks=[ScoreCallback(16000, "snr")], logger=False, enable_progress_bar=False)
        >>> logged = trainer.validate(Model(), torch.utils.data.DataLoader(clips, batch_size=2), verbose=False)
        >>> round(logged[0]["val/snr"])
        10
    """

    def __init__(
        self,
        sample_rate: int,
        metrics: Metrics = None,
        *,
        permute: bool = False,
        align: bool = False,
        source_axis: int | None = None,
        stems: Stems = False,
        pesq_mode: Literal["auto", "nb", "wb"] = "auto",
        pesq_scale: Literal["lqo", "raw"] = "lqo",
        workers: int | None = None,
        max_pending: int = 8,
        prog_bar: bool = False,
        log_worst: int = 0,
    ) -> None:
        self.sample_rate = as_sample_rate(sample_rate)
        self.stems = checked_stems(stems)
        self.measures = scoring.select(metrics, self.sample_rate, pesq_mode, pesq_scale, stems=bool(self.stems))
        self.metrics = tuple(measure.name for measure in self.measures)
        self.permute = permute
        self.align = align
        self.source_axis = source_axis
        self.pesq_mode = pesq_mode
        self.pesq_scale = pesq_scale
        self.workers = workers
        self.max_pending = positive_int(max_pending, "max_pending")
        self.prog_bar = prog_bar
        self.log_worst = positive_int(log_worst, "log_worst") if log_worst else 0

        # Options that cannot run should stop the program now, and not at the end of the first epoch.
        worker_count(workers)
        self._models = try_out(self.measures, self.sample_rate)
        if log_worst and self.measures[0].outputs[0].maximize is None:
            raise InputError(f"log_worst needs the direction of {self.metrics[0]}: tk.measure(metric, maximize=...).")

        self._pesq_memory = PesqMemory()
        # The epoch under way, by dataloader.
        self._waiting: deque[_WaitingBatch] = deque()
        self._batches: dict[int | None, list[ScoredBatch]] = {}
        self._worst: dict[int | None, WorstClips] = {}
        # What has finished: each rank's batches of the last epoch by dataloader, and the items behind each logged key.
        self._last_epoch: dict[int, list[list[ScoredBatch]]] = {}
        self._logged: dict[str, Tally] = {}

    def report(self, dataloader: int | None = None) -> Report:
        """The last epoch as a `Report` of the system `estimate`, with any `mixture` as its baseline.

        It has the clips of all ranks, without their paths or durations. If there are several dataloaders, `dataloader`
        is the index of one.
        """
        if not self._last_epoch:
            raise InputError("ScoreCallback has no finished epoch.")
        if dataloader is None:
            if len(self._last_epoch) > 1:
                raise InputError(
                    f"There are reports of the dataloaders {list(self._last_epoch)}. Choose one: report(0)."
                )
            (dataloader,) = self._last_epoch
        if dataloader not in self._last_epoch:
            raise InputError(f"ScoreCallback has no finished epoch of dataloader {dataloader}.")

        batches_of_ranks = self._last_epoch[dataloader]
        rows = report_rows(batches_of_ranks)
        columns = [column for batches in batches_of_ranks for batch in batches for column in batch.estimate.values()]
        check_names({column.output.name for column in columns})
        scored_with.record(
            rows,
            self.measures,
            reading=[scored_with.PERMUTED] if self.permute else [],
            aligning=[scored_with.ALIGNED] if self.align else [],
            stems=any(row.source is not None for row in rows),
        )
        return Report(
            rows,
            metrics=list(dict.fromkeys(column.output.name for column in columns if column.output.summarised)),
            baseline="mixture" if any(row.system == "mixture" for row in rows) else None,
            settings={
                "metrics": list(self.metrics),
                "align": self.align,
                "permute": self.permute,
                "models": self._models,
            },
            versions=package_versions(),
        )

    def counts(self, key: str) -> dict[str, int]:
        """The `scored`, `skipped` and `failed` items behind the last value logged as `key`, such as "val/pesq"."""
        return self._tally(key).counts()

    def values(self, key: str) -> Tensor:
        """The score of each item behind the last value logged as `key`, on the CPU; NaN if skipped or failed."""
        return self._tally(key).scores.value.clone()

    @property
    def state_key(self) -> str:
        return self._generate_state_key(metrics=self.metrics)

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        """Unpickle. One from release 0.2 keeps its options and logged items, but not the report of its last epoch."""
        vars(self).update(attributes)
        if "_finished" in attributes:
            self._pesq_memory = vars(self).pop("_memory")
            self._logged = vars(self).pop("_finished")
            self._last_epoch = {}
            self._clear()

    def setup(self, trainer: "Trainer", pl_module: "LightningModule", stage: str) -> None:
        for other in trainer.callbacks:  # type: ignore[attr-defined]
            if other is self or not isinstance(other, ScoreCallback):
                continue
            both = _logged_names(self.measures) & _logged_names(other.measures)
            if both:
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
        """Forget the epoch under way."""
        while self._waiting:
            for job in self._waiting.pop().jobs:
                job.cancel()
        self._batches = {}
        self._worst = {}

    def _submit(self, returned: Any, step: str, dataloader: int | None) -> None:
        """Start to score what a step has returned."""
        if returned is None:
            return
        needs_reference = any(measure.against == "reference" for measure in self.measures)
        needs_text = any(measure.against == "text" for measure in self.measures)
        check_keys(returned, step, needs_reference=needs_reference, needs_text=needs_text)
        sample_rates = rates_of(self.sample_rate if returned.get("sample_rate") is None else returned["sample_rate"])
        with torch.no_grad():
            jobs = scoring.start(
                returned["estimate"],
                returned.get("reference"),
                sample_rates,
                self.measures,
                lengths=returned.get("lengths"),
                mixture=returned.get("mixture"),
                text=returned.get("text") if needs_text else None,
                align=self.align,
                permute=self.permute,
                source_axis=self.source_axis,
                stems=bool(self.stems),
                workers=self.workers,
                pesq_memory=self._pesq_memory,
            )
        self._check_batch_axis(jobs[0])

        ids = _copy_of(returned.get("ids"))  # The step may reuse its own while this batch waits.
        self._waiting.append(_WaitingBatch(jobs, ids, sample_rates, dataloader))
        if self.log_worst:
            worst = self._worst.setdefault(dataloader, WorstClips(self.log_worst, self.metrics[0]))
            worst.add(jobs, returned, ids, sample_rates, self.stems)
        self._collect(most_waiting=self.max_pending)

    def _check_batch_axis(self, job: Job) -> None:
        """A step's signals start with a batch axis. Without it, a metric would take the clips for sources or stems."""
        if job.stems:
            least_axes, layout = 3, "(batch, stems, channels, time)"
        elif not self.permute and any(measure.axes for measure in self.measures):
            least_axes, layout = 2, "(batch, sources, time)"
        else:
            return
        if len(job.shape) < least_axes:
            raise InputError(
                f"These metrics take {layout}, but the leading axes of the step's signals are {job.shape}."
            )

    def _collect(self, most_waiting: int) -> None:
        """Take in the batches that are done, oldest first. Wait for more, until at most so many are left."""
        while self._waiting:
            jobs, ids, sample_rates, dataloader = self._waiting[0]
            if len(self._waiting) <= most_waiting and not all(job.done() for job in jobs):
                return
            self._waiting.popleft()
            estimate, mixture, labels_by_rate = kinds.collect(jobs, sample_rates)
            stems = self.stems or jobs[0].stems  # A metric such as cSDR implies stems, which then go by their numbers.
            batch = ScoredBatch(estimate, mixture, ids, sample_rates, stems, labels_by_rate)
            batch.check()  # A mistake should stop the run now, and not at the epoch's end.
            self._batches.setdefault(dataloader, []).append(batch)

    def _finish(self, trainer: "Trainer", module: "LightningModule", stage: str, dataloaders: Any) -> None:
        """Gather the epoch from all ranks, log its summaries and warn of its problems."""
        self._collect(most_waiting=0)
        release_recognizers()
        shares_by_dataloader, worst_by_dataloader = self._gather(trainer.world_size)

        self._last_epoch = {}
        tallies: dict[str, Tally] = {}
        for dataloader, shares in shares_by_dataloader.items():
            self._last_epoch[dataloader or 0] = [share.batches for share in shares]
            if trainer.is_global_zero:
                _warn_of_several_kinds(shares)

            epoch = as_epoch(shares)
            suffix = "" if dataloader is None else f"{_SUFFIX}{dataloader}"
            for name, summary in epoch.summaries().items():
                self._log(module, f"{stage}/{name}", dataloader, summary)
            for name, tally in epoch.tallies.items():
                tallies[f"{stage}/{name}{suffix}"] = tally
            if self.log_worst and trainer.is_global_zero and not trainer.sanity_checking:
                worst_by_dataloader[dataloader].send(trainer.loggers, f"{stage}{suffix}", trainer.global_step)
        self._logged.update(tallies)

        if trainer.sanity_checking or not trainer.is_global_zero:
            return
        if not tallies:
            warn(f"ScoreCallback logged no {stage}/ scores, as the step returned None. Return estimate and reference.")
        if self._some_batch_lacks_ids() and _repeats_clips(dataloaders):
            warn(
                "DistributedSampler repeats clips to give all ranks as many, and the scores count them twice. "
                "Return 'ids' from the step to count each clip once."
            )
        _warn_of_items(tallies, trainer.world_size)

    def _gather(self, ranks: int) -> tuple[dict[int | None, list[RankShare]], dict[int | None, WorstClips]]:
        """End the epoch under way. Gives each dataloader's share from every rank, and its worst clips of all ranks."""
        local_shares = {dataloader: RankShare.of(batches) for dataloader, batches in self._batches.items()}
        local = (local_shares, self._worst)
        self._clear()
        gathered = from_all_ranks(local) if ranks > 1 else [local]

        shares_by_dataloader = {}
        worst_by_dataloader = {}
        nothing_scored = RankShare.of([])  # A rank's steps may all have returned None.
        for dataloader in dict.fromkeys(dataloader for shares, _ in gathered for dataloader in shares):
            shares_by_dataloader[dataloader] = [shares.get(dataloader, nothing_scored) for shares, _ in gathered]
            if self.log_worst:
                of_ranks = [worst[dataloader] for _, worst in gathered if dataloader in worst]
                worst_by_dataloader[dataloader] = WorstClips.joined(of_ranks)
        return shares_by_dataloader, worst_by_dataloader

    def _log(self, module: "LightningModule", key: str, dataloader: int | None, summary: Tensor) -> None:
        # All ranks hold the same summary, so their maximum is that summary with no rounding.
        log = functools.partial(module.log, sync_dist=True, reduce_fx="max", add_dataloader_idx=False)
        summary = summary.to(module.device)
        if dataloader is None:
            log(key, summary, prog_bar=self.prog_bar)
        else:
            log(f"{key}{_SUFFIX}{dataloader}", summary, prog_bar=self.prog_bar)
            log(f"{key}{_LIGHTNINGS_SUFFIX}{dataloader}", summary, logger=False)

    def _some_batch_lacks_ids(self) -> bool:
        for batches_of_ranks in self._last_epoch.values():
            if any(batch.ids is None for batches in batches_of_ranks for batch in batches):
                return True
        return False

    def _tally(self, key: str) -> Tally:
        key = key.replace(_LIGHTNINGS_SUFFIX, _SUFFIX)
        if key not in self._logged:
            raise InputError(f"ScoreCallback has not logged {key!r}. So far it has logged {list(self._logged)}.")
        return self._logged[key]


def _logged_names(measures: Sequence[Measure]) -> set[str]:
    return {output.name for measure in measures for output in measure.outputs if output.is_score}


def _copy_of(ids: ledger.Ids) -> ledger.Ids:
    if ids is None:
        return None
    return ids.clone() if isinstance(ids, Tensor) else np.array(ids, dtype=object)


def _warn_of_several_kinds(shares: Sequence[RankShare]) -> None:
    """Say which key holds which kind, since a monitor of the usual key then sees only some of the clips."""
    for name, keys in several_kinds(shares).items():
        listed = " and ".join(f"{label} as {key}" for label, key in keys.items())
        warn(
            f"The clips have kinds of {name} that do not compare, so ScoreCallback logs {listed}. "
            "For one mean of all clips, use the metric pesq_nb or pesq_pooled."
        )


def _warn_of_items(tallies: Mapping[str, Tally], ranks: int) -> None:
    """Give one warning for the epoch, in which the metrics that have the same problem share a line."""
    keys_by_problem: dict[str, list[str]] = {}
    for key, tally in tallies.items():
        bad_items = tally.bad_items_message()
        if bad_items:
            keys_by_problem.setdefault(bad_items, []).append(key)
        reused_ids = tally.reused_ids_message(ranks)
        if reused_ids:
            keys_by_problem.setdefault(f"{reused_ids} (give each clip its own id)", []).append(key)
    if keys_by_problem:
        announce("\n".join(f"{', '.join(keys)}: {problem}." for problem, keys in keys_by_problem.items()))


def _repeats_clips(dataloaders: Any) -> bool:
    """Whether a dataloader, or any in a list or dict of them, pads its dataset to a multiple of the ranks."""
    if isinstance(dataloaders, Mapping):
        dataloaders = list(dataloaders.values())
    if isinstance(dataloaders, (list, tuple)):
        return any(_repeats_clips(dataloader) for dataloader in dataloaders)
    sampler = getattr(dataloaders, "sampler", None)
    return isinstance(sampler, DistributedSampler) and sampler.total_size > len(sampler.dataset)  # type: ignore[arg-type]
