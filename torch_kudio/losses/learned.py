"""The loss from a model of listeners' ratings."""

import os

from torch import Tensor

from ..convention import Lengths, Signal, as_batch, as_sample_rate
from ..errors import InputError
from ..learned import dnsmos
from ..learned.weights import load
from ..scores import Reduction, Scores
from .base import Loss


class DNSMOSLoss(Loss):
    """Minus one `output` of DNSMOS. A reference is not used. Alone it teaches a model to fool it: add it to others.

    The networks are no part of this module, so they never enter a `state_dict` or an optimiser.
    """

    def __init__(
        self,
        sample_rate: int,
        *,
        output: str = "ovrl",
        personalized: bool = False,
        all_windows: bool = False,
        weights: str | os.PathLike[str] | None = None,
        reduction: Reduction = "mean",
    ) -> None:
        super().__init__(reduction)
        if output not in dnsmos.DNSMOS._fields:
            raise InputError(f"output must be one of {', '.join(dnsmos.DNSMOS._fields)}, not {output!r}.")
        self.sample_rate = as_sample_rate(sample_rate)
        self.output = output
        self.personalized = personalized
        self.all_windows = all_windows
        self.weights = weights
        load(weights, personalized)  # Missing weights are reported now, and not in the first step.

    def forward(self, estimate: Signal, reference: Signal | None = None, lengths: Lengths = None) -> Tensor:
        if reference is not None and lengths is None and getattr(reference, "ndim", 0) < estimate.ndim:
            raise InputError("The second argument is the reference, which DNSMOSLoss does not use. Pass lengths=.")
        return super().forward(estimate, estimate, lengths)

    def scores(self, estimate: Signal, reference: Signal | None = None, lengths: Lengths = None) -> Scores:
        networks = load(self.weights, self.personalized)
        batch = as_batch(estimate, estimate, lengths)
        ratings = dnsmos.ratings(batch, self.sample_rate, networks, self.all_windows, wanted=[self.output])
        value, skipped = ratings[self.output]
        return Scores(-value, skipped)
