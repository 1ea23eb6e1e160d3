"""What `score` tells a formula beyond its signals and options. Only PESQ, the composite measures and WER need it."""

import math
from collections import OrderedDict
from typing import NamedTuple

from torch import Tensor

from ..convention import PairLengths


class PesqMemory(OrderedDict[bytes, float]):
    """PESQ of the clips that were scored last, by a digest of their samples. It takes about 25 MB at most."""

    LIMIT = 2**17

    def keep(self, digests: list[bytes], values: list[float | None]) -> None:
        """Remember the clips that have a score. One that has failed is tried again next time."""
        for digest, value in zip(digests, values, strict=True):
            if value is not None and not math.isnan(value):
                self[digest] = float(value)
                self.move_to_end(digest)
        while len(self) > self.LIMIT:
            self.popitem(last=False)


class Context(NamedTuple):
    """A formula that has a parameter `context` gets this from `score`. Its public function has no such parameter."""

    whole: tuple[Tensor, Tensor, PairLengths]  # The estimate, the reference and their lengths, as PESQ takes them.
    text: list[str] | None  # What is said in each item, in the order of the flattened leading axes.
    pesq_memory: PesqMemory | None  # Only for a signal that is likely to come again: the mixture of a validation set.
    transcripts: dict[bytes, str]  # What a recogniser has heard so far, by a digest of the samples and the model.
