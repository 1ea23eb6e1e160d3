"""What a loss and its gradient would cost on a GPU, counted without one.

The code for CUDA runs on meta tensors, which have shapes but no values. An operator or a Triton kernel counts as one
launch, which reads or writes each of its tensors once. This says nothing of time.
"""

import contextlib
import sys
import weakref
from collections.abc import Callable, Iterator
from importlib import import_module as load
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from torch_kudio import kernels, losses

from .harness import OURS, installed
from .races import RATE

SHAPE = (32, 4 * RATE)
PLAIN = f"{OURS} without Triton"
MOST = {"MR-STFT": (60, 4.5e9), "Mel": (50, 1.5e9)}  # The targets: launches, and bytes moved.
MOST_WITHOUT_TRITON = 1.3  # Times auraloss's launches and bytes.

Loss = Callable[[Tensor, Tensor], Tensor]


class Cost(NamedTuple):
    launches: int
    moved: int  # Bytes.
    memory: int  # The most bytes that are held at once, beyond the inputs.
    waits: int  # Values that the host reads.


class _Meter(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.launches = self.moved = self.peak = self.waits = 0
        self._known: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()  # All that an operator has seen.
        self._made: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()

    def launch(self, arguments: Any) -> None:
        self.launches += 1
        for tensor in _tensors_in(arguments):
            self.moved += min(tensor.nbytes, tensor.untyped_storage().nbytes())  # A view may repeat elements.

    def __torch_dispatch__(self, operator: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        name = operator.overloadpacket.__name__
        if name == "_local_scalar_dense":
            self.waits += 1
            return 0
        result = operator(*args, **(kwargs or {}))
        self._note_memory((args, kwargs), result)
        changes_only_shapes = operator.is_view or torch.Tag.inplace_view in operator.tags or name == "_unsafe_view"
        if _tensors_in(result) and not changes_only_shapes and "empty" not in name:
            reads_only_a_shape = name.startswith("new_") or name.endswith("_like")
            self.launch(result if reads_only_a_shape else (args, kwargs, result))
        return result

    def _note_memory(self, arguments: Any, result: Any) -> None:
        self._known.update(tensor.untyped_storage() for tensor in _tensors_in(arguments))
        for tensor in _tensors_in(result):
            if tensor.untyped_storage() not in self._known:
                self._made.add(tensor.untyped_storage())
        self.peak = max(self.peak, sum(storage.nbytes() for storage in self._made))


def cost_of(loss: Loss, *, with_triton: bool = True) -> Cost:
    """The cost of a step on `SHAPE`, once the loss has built its tables."""
    estimate = torch.empty(SHAPE, device="meta", requires_grad=True)
    reference = torch.empty(SHAPE, device="meta")
    for _ in range(2):
        meter = _Meter()
        with _as_on_a_gpu(meter, with_triton), meter:
            torch.autograd.grad(loss(estimate, reference), estimate)
    return Cost(meter.launches, meter.moved, meter.peak, meter.waits)


def of_losses() -> list[dict[str, Any]]:
    """A row for each loss and implementation."""
    ours = {
        "SI-SDR": losses.SISDRLoss(),
        "MR-STFT": losses.MRSTFTLoss(),
        "Mel": losses.MelLoss(RATE),
        "Complex L1": losses.ComplexL1Loss(),
    }
    peers = _of_auraloss() if installed("auraloss") else {}
    rows = []
    for work, loss in ours.items():
        costs = {OURS: cost_of(loss), PLAIN: cost_of(loss, with_triton=False)}
        if work in peers:
            costs["auraloss"] = cost_of(peers[work])
        rows += [{"work": work, "implementation": name, **cost._asdict()} for name, cost in costs.items()]
    return rows


def targets_of(rows: list[dict[str, Any]]) -> Iterator[tuple[str, float, float]]:
    """Each count that has a target: its name, its value, and the most that it may be."""
    by_name = {(row["work"], row["implementation"]): row for row in rows}
    for work, (most_launches, most_moved) in MOST.items():
        fused, plain, peer = (by_name.get((work, name), {}) for name in (OURS, PLAIN, "auraloss"))
        yield f"{work}: launches", fused["launches"], most_launches
        yield f"{work}: GB moved", fused["moved"] / 1e9, most_moved / 1e9
        yield f"{work}: waits", fused["waits"], 0
        if peer:
            yield f"{work}: memory over auraloss's", fused["memory"] / peer["memory"], 1
            for key in ("launches", "moved"):
                yield f"{work} without Triton: {key} over auraloss's", plain[key] / peer[key], MOST_WITHOUT_TRITON


def _of_auraloss() -> dict[str, Loss]:
    auraloss = load("auraloss")
    mrstft = auraloss.freq.MultiResolutionSTFTLoss()
    # The work of `MelLoss`: its two resolutions and their bands, with a logarithmic and a linear term.
    mels = [
        auraloss.freq.STFTLoss(size, size // 4, size, w_sc=0, w_lin_mag=1, sample_rate=RATE, scale="mel", n_bins=bands)
        for size, bands in ((2048, 150), (512, 80))
    ]
    return {
        "SI-SDR": auraloss.time.SISDRLoss(),
        "MR-STFT": lambda e, r: mrstft(e[:, None], r[:, None]),
        "Mel": lambda e, r: mels[0](e[:, None], r[:, None]) + mels[1](e[:, None], r[:, None]),
    }


@contextlib.contextmanager
def _as_on_a_gpu(meter: _Meter, with_triton: bool) -> Iterator[None]:
    """Make the package treat meta tensors as a GPU's. Its Triton kernels are counted, and not run."""
    with contextlib.ExitStack() as patches:
        if with_triton:
            kernel = load("torch_kudio.kernels.cuda.launch").Kernel
            patches.enter_context(mock.patch.dict(kernels.BACKENDS, meta="cuda"))
            patches.enter_context(mock.patch.object(kernel, "__call__", lambda _, *given, **__: meter.launch(given)))
        for name, module in list(sys.modules.items()):
            if name.startswith(f"{OURS}.") and "is_concrete" in vars(module):
                patches.enter_context(mock.patch.object(module, "is_concrete", lambda *tensors: True))
        yield


def _tensors_in(values: Any) -> list[Tensor]:
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]
