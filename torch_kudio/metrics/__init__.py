"""Accumulators: `torchmetrics.Metric`s that keep every item's score and give the mean of an epoch.

>>> import torch
>>> import torch_kudio as tk
>>> reference = torch.ones(2, 8000)
>>> metric = tk.metrics.SNR()
>>> metric.update(1.1 * reference, reference, ids=["a", "b"])
>>> metric.update(torch.tensor([[1.1], [1.01]]) * reference, reference, ids=["b", "c"])
>>> metric.values().round()
tensor([20., 20., 40.])
>>> metric.counts()
{'scored': 3, 'skipped': 0, 'failed': 0}
>>> print(f"{metric.compute():.2f}")
26.67
"""

from .accumulators import EPS, ESTOI, PES, PESQ, SASDR, SDI, SDR, SISDR, SNR, STOI, SegmentalSNR
from .base import Accumulator
from .score import Score

__all__ = [
    "EPS", "ESTOI", "PES", "PESQ", "SASDR", "SDI", "SDR", "SISDR", "SNR", "STOI", "Accumulator", "Score",
    "SegmentalSNR",
]  # fmt: skip
