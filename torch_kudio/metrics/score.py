"""The accumulator for any metric."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities.distributed import gather_all_tensors
from typing_extensions import Unpack

from ..callbacks.pool import worker_count
from ..catalog.roles import roles_of
from ..catalog.selection import Metrics, as_list, as_measures
from ..catalog.signatures import parameters_of
from ..convention import as_sample_rate
from ..custom.modules import own_modules
from ..errors import InputError
from ..measures import Measure, Output
from ..scoring.fingerprint import fingerprint
from ..scoring.runnable import try_out
from . import ledger
from .base import Accumulator, MetricOptions
from .epoch import from_all_ranks
from .state import as_stored, json_from_tensor, json_to_tensor
from .stems import Stems, checked_stems


class Score(Accumulator):
    """Accumulate any metrics over an epoch: built-in ones by their names, or functions of your own.

    `update` takes `(..., time)` signals. `compute` gives the mean as a scalar or, where tables use those, the median
    (cSDR) or the pooled rate (WER). For a list of metrics, or a metric with several columns, it gives a dict.
    Metrics in one list share their work, so that PESQ runs once for PESQ, CSIG, CBAK and COVL.

    Args:
        metric: A name, a function or a `Measure`, or a list of those as for `torch_kudio.score`. An `nn.Module`
            follows the accumulator to its device.
        sample_rate: In Hz, if the metric needs it.
        improvement: Subtract the score of the `mixture` that is given to `update`.
        permute: First match the sources of `(..., sources, time)` by SI-SDR.
        stems: True, or the stems' names, if the signals are `(..., stems, channels, time)`. Each stem then has a
            column `<name>/<stem>`, and `<name>` is their average.
        workers: How many processes compute PESQ. With 0, the calling process does the work.
        kwargs: `source_axis`, and the options of `torchmetrics.Metric`.

    Example:
        >>> import torch
        >>> import torch_kudio as tk
        >>> def peak(estimate):
        ...     return estimate.abs().amax(-1)
        >>> metric = tk.metrics.Score(peak)
        >>> metric.update(torch.tensor([[1.0, -3.0], [2.0, 9.0]]), lengths=[2, 1])
        >>> metric.compute()
        tensor(2.5000)
    """

    _name = "score"
    is_differentiable = None
    # A second state, with the JSON of each output seen so far. A user's function reveals its outputs only when called.
    _columns: list[Tensor]

    def __init__(
        self,
        metric: Metrics,
        sample_rate: int | None = None,
        *,
        improvement: bool = False,
        permute: bool = False,
        stems: Stems = False,
        workers: int | None = None,
        **kwargs: Unpack[MetricOptions],
    ) -> None:
        stems = checked_stems(stems)
        if sample_rate is not None:
            sample_rate = as_sample_rate(sample_rate)
        worker_count(workers)  # This only checks the option.
        listed = as_list(metric)
        measures = as_measures(listed, stems=bool(stems))
        for measure in measures:
            if sample_rate is None and _needs_sample_rate(measure):
                raise InputError(f"{measure.name} needs the sample rate: Score(metric, sample_rate).")
        models = try_out(measures, sample_rate)

        settings: dict[str, Any] = {}
        for measure in measures:
            prefix = "" if len(measures) == 1 else f"{measure.name}."
            settings |= {prefix + name: value for name, value in measure.settings.items()}
        names = ",".join(measure.name for measure in measures)
        options = as_stored({"metric": names, "sample_rate": sample_rate, **settings, **models, "stems": stems})
        code = "".join(fingerprint(measure) for measure in measures)
        super().__init__(options, improvement, permute, kwargs, code, measure=measures)
        self._stems = stems
        self._workers = workers
        self._gives_dict = len(listed) > 1 or isinstance(metric, (list, tuple))
        directions = {measure.outputs[0].maximize for measure in measures}
        # torchmetrics allows no assignment.
        self.__dict__["higher_is_better"] = directions.pop() if len(directions) == 1 else None
        self.add_state("_columns", default=[], dist_reduce_fx=None)

    def extra_repr(self) -> str:
        return f"{self._options['metric']!r}, {super().extra_repr()}"

    def reset(self) -> None:
        """Forget all items."""
        self._columns = []
        super().reset()

    def merge_state(self, incoming_state: dict[str, Any] | Metric) -> None:
        """Add the items of another accumulator of the same measure and options, or of its `metric_state`."""
        super().merge_state(incoming_state)
        states = incoming_state.metric_state if isinstance(incoming_state, Metric) else incoming_state
        self._register(_decoded(list(states["_columns"])))

    def state_dict(  # type: ignore[override]
        self, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """Nothing, or after `persistent(True)` this rank's items and a description of their columns."""
        destination = super().state_dict(destination=destination, prefix=prefix, keep_vars=keep_vars)
        is_persistent = destination.pop(prefix + "_columns", None) is not None
        if is_persistent:
            destination[prefix + "outputs"] = json_to_tensor([vars(output) for output in _decoded(self._columns)])
        return destination

    def _outputs(self) -> list[Output]:
        if self._columns:
            return _decoded(self._columns)
        return [output for measure in self._measures for output in measure.outputs if output.summary != "text"]

    def _tag_of(self, output: Output) -> int:
        return ledger.tag_of(output.name)

    def _register(self, outputs: Sequence[Output]) -> None:
        known = {json_from_tensor(column)["name"] for column in self._columns}
        new = [json_to_tensor(vars(output)) for output in outputs if output.name not in known]
        self._columns = [*self._columns, *new]

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        outputs = state_dict.pop(prefix + "outputs", None)
        if outputs is None and len(state_dict.get(prefix + "rows", ())):
            raise InputError(f"The stored state has no {prefix}outputs. Load it into the class that wrote it.")
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
        if outputs is not None:
            self._register([Output.from_json(fields) for fields in json_from_tensor(outputs)])

    def _sync_dist(self, dist_sync_fn: Callable[..., Any] = gather_all_tensors, process_group: Any = None) -> None:
        super()._sync_dist(dist_sync_fn, process_group)
        if torch.distributed.is_initialized():  # A rank that has scored nothing learns the outputs from the others.
            for outputs in from_all_ranks(_decoded(self._columns), process_group or self.process_group):
                self._register(outputs)

    def _apply(self, fn: Callable[..., Any], exclude_state: Sequence[str] = "") -> Accumulator:
        """A user's module moves too. It is no submodule, so that no checkpoint, optimiser or cast ever meets it."""
        device = self.device
        super()._apply(fn, [*exclude_state, "_columns"])
        if self.device != device:
            for measure in self._measures:
                for module in own_modules(measure):
                    module.to(self.device)
        return self


def _needs_sample_rate(measure: Measure) -> bool:
    if measure.resample_to is not None:
        return True
    if not measure.built_in:
        return roles_of(measure.function, measure.options).needs_rate
    parameter = parameters_of(measure.function).get(measure.rate_as)
    if parameter is None or measure.rate_as in measure.options:
        return False
    return parameter.default is inspect.Parameter.empty


def _decoded(columns: Sequence[Tensor]) -> list[Output]:
    return [Output.from_json(json_from_tensor(column)) for column in columns]
