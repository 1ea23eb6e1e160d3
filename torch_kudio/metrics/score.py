"""The accumulator for any measure."""

import dataclasses
import json
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities.distributed import gather_all_tensors
from typing_extensions import Unpack

from .. import catalog
from ..convention import as_sample_rate
from ..errors import InputError
from ..measures import Measure, Output, name_of, parameters_of
from ..scoring import try_out
from ..scoring.fingerprint import fingerprint
from . import epoch, ledger
from .base import Accumulator, MetricOptions


class Score(Accumulator):
    """The summary of any metric: a name, a function or a `Measure`, which holds its options.

    That is its mean or, where tables give those, its median or its pooled rate. For a metric with several columns
    `compute` gives a dict. `stems` says that the signals are `(..., stems, channels, time)`, and may name them: each
    then has its own `<name>/<stem>`, and `<name>` is their average.

    >>> def peak(estimate):
    ...     return estimate.abs().amax(-1)
    >>> metric = Score(peak)
    >>> metric.update(torch.tensor([[1.0, -3.0], [2.0, 9.0]]), lengths=[2, 1])
    >>> metric.compute()
    tensor(2.5000)
    """

    _name = "score"
    is_differentiable = None
    _columns: list[Tensor]  # A state, with the JSON of each output so far: a user's function tells them in its result.

    def __init__(
        self,
        metric: catalog.Entry,
        sample_rate: int | None = None,
        *,
        improvement: bool = False,
        permute: bool = False,
        stems: epoch.Stems = False,
        **kwargs: Unpack[MetricOptions],
    ) -> None:
        stems, rate = epoch.as_stems(stems), None if sample_rate is None else as_sample_rate(sample_rate)
        (measure,) = catalog.chosen([metric], stems=bool(stems))
        wanted = parameters_of(measure.function).get(measure.rate_as)
        if rate is None and wanted and wanted.default is wanted.empty and measure.rate_as not in measure.options:
            raise InputError(f"{measure.name} needs the sample rate: Score(metric, sample_rate).")
        options = {
            "metric": measure.name,
            "sample_rate": rate,
            **measure.options,
            **try_out([measure], rate),
            "stems": stems,
        }
        super().__init__(
            json.loads(json.dumps(options, default=name_of)), improvement, permute, kwargs, fingerprint(measure)
        )
        self._entry, self._stems = measure, stems
        self.__dict__["higher_is_better"] = measure.outputs[0].maximize  # torchmetrics allows no assignment.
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
        self._register([_decoded(entry) for entry in states["_columns"]])

    def state_dict(  # type: ignore[override]
        self, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        destination = super().state_dict(destination=destination, prefix=prefix, keep_vars=keep_vars)
        if destination.pop(prefix + "_columns", None) is not None:
            destination[prefix + "outputs"] = _encoded([dataclasses.asdict(_decoded(entry)) for entry in self._columns])
        return destination

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        outputs = state_dict.pop(prefix + "outputs", None)
        if outputs is None and len(state_dict.get(prefix + "rows", ())):
            raise InputError(f"The stored state has no {prefix}outputs. Load it into the class that wrote it.")
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
        if outputs is not None:
            self._register([_decoded(_encoded(entry)) for entry in json.loads(bytes(outputs.tolist()))])

    def _measure(self) -> Measure:
        return self._entry

    def _outputs(self) -> dict[Output, int]:
        outputs = [_decoded(entry) for entry in self._columns] or [
            o for o in self._entry.outputs if o.summary != "text"
        ]
        return {output: ledger.tag_of(output.name) for output in outputs}

    def _register(self, outputs: Sequence[Output]) -> list[int]:
        known = {output.name for output in self._outputs()} if self._columns else set()
        self._columns = [*self._columns, *(_encoded(dataclasses.asdict(o)) for o in outputs if o.name not in known)]
        return [ledger.tag_of(output.name) for output in outputs]

    def _sync_dist(self, dist_sync_fn: Callable[..., Any] = gather_all_tensors, process_group: Any = None) -> None:
        super()._sync_dist(dist_sync_fn, process_group)
        if torch.distributed.is_initialized():  # A rank may have scored nothing.
            own = [_decoded(entry) for entry in self._columns]
            for outputs in ledger.from_all_ranks(own, process_group or self.process_group):
                self._register(outputs)

    def _apply(self, fn: Callable[..., Any], exclude_state: Sequence[str] = "") -> Accumulator:
        return super()._apply(fn, [*exclude_state, "_columns"])


def _encoded(content: Any) -> Tensor:
    return torch.tensor(list(json.dumps(content).encode()), dtype=torch.uint8, device="cpu")


def _decoded(entry: Tensor) -> Output:
    fields = json.loads(bytes(entry.tolist()))
    return Output(**fields | {"parts": tuple(fields["parts"])})
