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
        self.sample_rate, self.output = as_sample_rate(sample_rate), output
        self.personalized, self.all_windows, self.weights = personalized, all_windows, weights
        load(weights, personalized)

    def forward(self, estimate: Signal, reference: Signal | None = None, lengths: Lengths = None) -> Tensor:
        if reference is not None and lengths is None and getattr(reference, "ndim", 0) < estimate.ndim:
            raise InputError("The second argument is the reference, which DNSMOSLoss does not use. Pass lengths=.")
        return super().forward(estimate, estimate, lengths)

    def scores(self, estimate: Signal, reference: Signal | None = None, lengths: Lengths = None) -> Scores:
        networks, batch = load(self.weights, self.personalized), as_batch(estimate, estimate, lengths)
        value, skipped = dnsmos.ratings(batch, self.sample_rate, networks, self.all_windows, [self.output])[self.output]
        return Scores(-value, skipped)
