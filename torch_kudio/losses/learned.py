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
    """The negative of one score of `torch_kudio.dnsmos`, which needs no reference.

    A model that is trained on it alone learns to fool it, so add it to a loss that has a reference. The networks are no
    part of this module, so they never enter a `state_dict` or an optimiser.

    Call it as `loss(estimate, lengths=lengths)` on a `(..., time)` signal. It returns a scalar, or `(...)` if the
    reduction is "none". It also accepts a reference as its second argument, and ignores it, so that it fits in a
    `SumLoss`.

    Args:
        sample_rate: In Hz. Other rates than 16 kHz are converted.
        output: Which score to raise: "sig", "bak", "ovrl" or "p808".
        personalized: Use the P.835 model that counts a second talker as noise.
        all_windows: Keep the windows that Microsoft's script, and so every published table, loses to rounding.
        weights: A folder with the ONNX files. By default they are those of the `speechmos` package.
        reduction: "mean" or "sum" over the items that are not skipped, or "none" for the loss of each item.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, _ = tk.samples.noisy_pair(clips=1, seconds=2.5)
        >>> print(f"{tk.losses.DNSMOSLoss(16000)(noisy):.1f}")
        -2.0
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
        """Compute the loss.

        Args:
            estimate: The model's output, as `(..., time)`.
            reference: It is ignored. Pass `lengths` by keyword, so that they do not land here.
            lengths: For a padded batch, each item's length in samples, such as `(batch,)` integers.

        Returns:
            A scalar or, if the reduction is "none", the loss of each item as `(...)`.
        """
        if reference is not None and lengths is None and getattr(reference, "ndim", 0) < estimate.ndim:
            raise InputError("The second argument is the reference, which DNSMOSLoss does not use. Pass lengths=.")
        return super().forward(estimate, estimate, lengths)

    def scores(self, estimate: Signal, reference: Signal | None = None, lengths: Lengths = None) -> Scores:
        networks = load(self.weights, self.personalized)
        batch = as_batch(estimate, estimate, lengths)
        ratings = dnsmos.ratings(batch, self.sample_rate, networks, self.all_windows, wanted=[self.output])
        value, skipped = ratings[self.output]
        return Scores(-value, skipped)
