"""The metrics as losses: lower is better.

Each is an `nn.Module` without state, called as `loss(estimate, reference, lengths=None)`. Items that cannot be scored
are left out, with zero gradient; an item that holds NaN or inf makes the loss NaN. `reduction` is "mean", "sum" or
"none", which gives 0 for an item left out. `max_db` is a soft cap on a ratio, so that easy items stop dominating.

>>> from torch_kudio.samples import noisy_pair
>>> noisy, clean = noisy_pair(snr_db=10)
>>> SNRLoss()(noisy, clean).round(decimals=2)
tensor(-10.)
"""

from .base import Loss
from .learned import DNSMOSLoss
from .spectral import CompressedMSELoss, LSDLoss, MelLoss, MRSTFTLoss, STFTDistanceLoss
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
    "AlignedLoss", "CompressedMSELoss", "DNSMOSLoss", "EPSLoss", "ESTOILoss", "L1Loss", "LSDLoss", "Loss", "MRSTFTLoss",
    "MSELoss", "MelLoss", "MixITLoss", "PESLoss", "PITLoss", "SASDRLoss", "SDILoss", "SDRLoss", "SISDRLoss", "SNRLoss",
    "STFTDistanceLoss", "STOILoss", "SegmentalSNRLoss", "SumLoss",
]  # fmt: skip
