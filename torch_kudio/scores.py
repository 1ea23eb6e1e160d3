"""The scores of a batch, and the one rule for bad items.

An item that its reference makes unscorable is *skipped*: NaN from a function, left out of losses and means.
An item that holds NaN or inf has *failed*: NaN everywhere, its gradient too. A muted estimate is scored.
"""

import math
import sys
from typing import Literal, NamedTuple, TypeAlias

import torch
from torch import Tensor

Reduction: TypeAlias = Literal["mean", "sum", "none"]


class Scores(NamedTuple):
    """One value per item, NaN where it was skipped or has failed, and a mask that tells the two apart."""

    value: Tensor
    skipped: Tensor

    @property
    def failed(self) -> Tensor:
        """Where the value is NaN though the item was not skipped."""
        return self.value.isnan() & ~self.skipped

    def shaped(self, shape: tuple[int, ...], dtype: torch.dtype) -> "Scores":
        """Flat scores in the caller's shape and dtype."""
        value = self.value if self.value.dtype == dtype else self.value.to(dtype)
        if tuple(value.shape) == shape:
            return Scores(value, self.skipped)
        return Scores(value.reshape(shape), self.skipped.reshape(shape))

    def minus(self, baseline: "Scores") -> "Scores":
        """The improvement over a baseline: failed if either has, else skipped if either is."""
        skipped = (self.skipped | baseline.skipped) & ~(self.failed | baseline.failed)
        return Scores(self.value - baseline.value, skipped)

    def reduce(self, reduction: Reduction) -> Tensor:
        """The values as a loss: skipped items count for nothing, and failed ones make it NaN."""
        value = self.value.masked_fill(self.skipped, 0)
        if reduction == "none":
            return value
        return value.sum() if reduction == "sum" else value.sum() / (~self.skipped).sum().clamp(min=1)


def judge(value: Tensor, unscorable: Tensor, witness: Tensor) -> Scores:
    """Apply the rule to a formula's values.

    `unscorable` marks the items to skip. Their values and gradients must still be finite, which `divide` in
    `primitives/numerics.py` ensures for a quotient. `witness` is anything per item that is non-finite exactly when the
    item is, such as its energy.
    """
    # This is 0 for a sound item and NaN for a failed one. Multiplied by the witness, it makes that item's gradient NaN
    # too, past whatever masks the formula holds.
    poison = witness.detach() - witness.detach()
    skipped = unscorable & (poison == 0)
    return Scores((value + poison * witness).masked_fill(skipped, math.nan), skipped)


sys.modules["torch_kudio.rule"] = sys.modules[__name__]  # Its name in a `ScoreCallback` that release 0.2 has pickled.
