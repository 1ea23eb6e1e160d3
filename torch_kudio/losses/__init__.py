"""The metrics as losses: lower is better.

Each is an `nn.Module` without state, called as `loss(estimate, reference, lengths=None)`. Items that cannot be scored
are skipped, and get zero gradient. An item that holds NaN or inf makes the loss NaN. `reduction` is "mean", "sum" or
"none", which gives 0 for a skipped item. `max_db` is a soft cap on a ratio, so that easy items stop dominating.

>>> import torch_kudio as tk
>>> noisy, clean = tk.samples.noisy_pair(clips=2, seconds=1, snr_db=10)
>>> tk.losses.SNRLoss()(noisy, clean).round()
tensor(-10.)
"""

from .base import Loss
from .learned import DNSMOSLoss
from .phase import ConsistencyLoss, PhaseLoss
from .source_weights import SourceWeightedLoss
from .spectral import ComplexL1Loss, CompressedMSELoss, GainFittedL1Loss, LSDLoss, MelLoss, MRSTFTLoss, STFTDistanceLoss
from .visqol import ViSQOLLoss
from .waveform import (
    EPSLoss,
    ESTOILoss,
    L1Loss,
    MSELoss,
    PESLoss,
    SASDRLoss,
    SDILoss,
    SDRLoss,
    SegmentalSNRLoss,
    SISDRLoss,
    SNRLoss,
    STOILoss,
)
from .wrappers import AlignedLoss, MixITLoss, PITLoss, SumLoss

__all__ = [
    "AlignedLoss", "ComplexL1Loss", "CompressedMSELoss", "ConsistencyLoss", "DNSMOSLoss", "EPSLoss", "ESTOILoss",
    "GainFittedL1Loss", "L1Loss", "LSDLoss", "Loss", "MRSTFTLoss", "MSELoss", "MelLoss", "MixITLoss", "PESLoss",
    "PITLoss", "PhaseLoss", "SASDRLoss", "SDILoss", "SDRLoss", "SISDRLoss", "SNRLoss", "STFTDistanceLoss", "STOILoss",
    "SegmentalSNRLoss", "SourceWeightedLoss", "SumLoss", "ViSQOLLoss",
]  # fmt: skip
