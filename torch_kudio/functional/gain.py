"""The gain that LSD and MCD fit to the estimate, as the URGENT challenge does, and the warning for when it fails."""

import threading

from torch import Tensor

from ..convention import Batch, can_read, masked
from ..errors import ItemWarning, warn
from ..primitives.moments import energies, totals

GAIN_GUARD = 1e-8  # It is added to the estimate's energy, as ESPnet and the URGENT challenge do.

# The fit takes more than 7 dB from an estimate if less than this share of its energy lies along the reference. That is
# so for a vocoder's output, and for speech in noise only below an SNR of -6 dB.
_LEAST_SHARE = 0.2

_search = threading.local()  # torch.compile can trace this, and not a ContextVar.


class TryingPairs:
    """A context for the search for a match. Most of its pairs are unlike, and are no cause for a warning."""

    def __enter__(self) -> None:
        self.before = getattr(_search, "is_on", False)
        _search.is_on = True

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        _search.is_on = self.before


def rescaled(e: Tensor, r: Tensor, lengths: Tensor | None) -> Tensor:
    """The multiple of each estimate that is nearest to its reference, at the widest precision."""
    ee, rr, error = energies(e, r, lengths)
    er = (ee + rr - error) / 2
    return masked(e, lengths) * (er / (ee + GAIN_GUARD)).unsqueeze(-1)


def warn_if_gain_collapses(batch: Batch, label: str) -> None:
    """Warn of the items whose waveforms are too unlike for `rescaled`. On a GPU this waits for the device."""
    if getattr(_search, "is_on", False) or not can_read(batch.estimate):
        return
    sums = totals(batch.estimate, batch.reference, batch.lengths)
    unlike = (sums.er.square() < _LEAST_SHARE * sums.ee * sums.rr).nonzero().flatten().tolist()
    if unlike:
        template = (
            f"{label} is too large for {{}}: the waveforms are too unlike for a gain to be fitted, as those of a "
            "vocoder, of TTS or of a delayed output are. For generated speech, pass rescale=False."
        )
        warn(ItemWarning(template, unlike, batch.shape))
