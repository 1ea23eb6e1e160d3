"""The sizes of ViSQOL's frames, bands and patches."""

from typing import NamedTuple

from torch import Tensor

from ...convention import as_rate_at_least
from ...errors import InputError
from ...primitives.gammatone import Bank

RATES = {"speech": 16_000, "audio": 48_000}  # The sample rate that each mode is made for.
_LEAST_RATE = 4000


class Mode(NamedTuple):
    """The mode "speech" or "audio", at the sample rate of the signals that it scores."""

    name: str
    sample_rate: int

    @property
    def is_speech(self) -> bool:
        return self.name == "speech"

    @property
    def bank(self) -> Bank:
        if self.is_speech:
            return Bank(self.sample_rate, bands=21, low=50, high=min(8000, self.sample_rate / 2))
        return Bank(self.sample_rate, bands=32, low=50, high=self.sample_rate / 2)

    @property
    def frame_length(self) -> int:
        return round(0.08 * self.sample_rate)

    @property
    def hop(self) -> int:
        return self.frame_length // 4

    @property
    def patch_frames(self) -> int:
        return 20 if self.is_speech else 30

    def frame_counts(self, lengths: Tensor) -> Tensor:
        """The whole frames in signals of these lengths."""
        return ((lengths - self.frame_length) // self.hop + 1).clamp(min=0)


def as_mode(name: str, sample_rate: int, resample: bool = True) -> Mode:
    """A mode by its name, checked: at its own rate or, without `resample`, at that of the signals."""
    if not isinstance(name, str) or name not in RATES:
        raise InputError(f'mode must be "speech" or "audio", not {name!r}.')
    sample_rate = as_rate_at_least(sample_rate, _LEAST_RATE, "ViSQOL")
    return Mode(name, RATES[name] if resample else sample_rate)
