"""Users' functions, wrapped so that they can be called like the package's own formulas and losses."""

import sys

from .batch_loss import BatchLoss
from .loss import CustomLoss, EachLoss
from .metric import CustomMetric, is_out_of_memory

__all__ = ["BatchLoss", "CustomLoss", "CustomMetric", "EachLoss", "is_out_of_memory"]

# Checkpoints of release 0.2 that hold a wrapped loss know `CustomLoss` as `torch_kudio.foreign.ForeignLoss`.
ForeignLoss = CustomLoss
sys.modules["torch_kudio.foreign"] = sys.modules[__name__]
