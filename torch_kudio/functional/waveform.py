"""Plain distances between waveforms, `(..., time) -> (...)`. Lower is better, and a silent reference is scored."""

from __future__ import annotations

from ..convention import Batch, Lengths, Signal, as_batch, lengths_or_full, masked
from ..formulas import metric
from ..kernels.opaque import opaque
from ..primitives.moments import energies
from ..scores import Scores, judge


@metric
def l1(estimate: Signal, reference: Signal, *, lengths: Lengths = None) -> Scores:
    """The mean absolute error of each item's samples. Lower is better.

    Args:
        estimate: The signal to score, as `(..., time)`.
        reference: The clean signal, as `(..., time)`.
        lengths: For a padded batch, each item's length in samples, such as `(batch,)` integers.

    Returns:
        The mean as `(...)`. A silent reference is scored, and an item without samples gets NaN.

    Example:
        >>> import torch
        >>> import torch_kudio as tk
        >>> tk.l1(torch.tensor([1.0, -3.0, 9.0]), torch.zeros(3), lengths=2)
        tensor(2.)
    """
    batch = as_batch(estimate, reference, lengths)
    count = lengths_or_full(batch.estimate, batch.lengths)
    error = masked(batch.estimate.to(batch.dtype) - batch.reference.to(batch.dtype), batch.lengths)
    total = error.abs().sum(-1)
    return judge(total / count.clamp(min=1), count == 0, total).shaped(batch.shape, batch.dtype)


@metric
def mse(estimate: Signal, reference: Signal, *, lengths: Lengths = None) -> Scores:
    """The mean squared error of each item's samples. Lower is better.

    Args:
        estimate: The signal to score, as `(..., time)`.
        reference: The clean signal, as `(..., time)`.
        lengths: For a padded batch, each item's length in samples, such as `(batch,)` integers.

    Returns:
        The mean as `(...)`. A silent reference is scored, and an item without samples gets NaN.

    Example:
        >>> import torch
        >>> import torch_kudio as tk
        >>> tk.mse(torch.tensor([1.0, -3.0, 9.0]), torch.zeros(3), lengths=2)
        tensor(5.)
    """
    batch = as_batch(estimate, reference, lengths)
    rows = batch.estimate.shape[0]
    return opaque(_mse, "functional.waveform:_mse", batch, light=rows).shaped(batch.shape, batch.dtype)


def _mse(batch: Batch) -> Scores:
    count = lengths_or_full(batch.estimate, batch.lengths)
    _, _, total = energies(batch.estimate, batch.reference, batch.lengths)
    return judge(total / count.clamp(min=1), count == 0, total)
