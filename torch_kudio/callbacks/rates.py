"""Conversion to the two sample rates at which PESQ and the composite measures are defined."""

from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..convention import as_sample_rate
from ..errors import InputError
from ..primitives import conversion

MIN_SAMPLE_RATE = 4000


def telephone_rate(sample_rate: int) -> int:
    """The rate at which audio of this rate is measured: 16 kHz, or 8 kHz from below 16."""
    sample_rate = as_sample_rate(sample_rate)
    if sample_rate < MIN_SAMPLE_RATE:
        raise InputError(
            f"PESQ and Loizou's measures need a sample_rate of at least {MIN_SAMPLE_RATE} Hz, not {sample_rate}."
        )
    return 16_000 if sample_rate >= 16_000 else 8000


def require_converter(sample_rate: int) -> None:
    """Raise unless audio of this rate can be brought to its `telephone_rate`."""
    conversion.require_converter(sample_rate, telephone_rate(sample_rate))


def convert(signal: Tensor, sample_rate: int) -> Tensor:
    """A `(time,)` signal at its `telephone_rate`.

    It is converted alone and on the host, so that not even rounding depends on the batch or the device.
    """
    return conversion.convert(signal.cpu(), conversion.small_ratio(sample_rate, telephone_rate(sample_rate)))


def convert_rows(signal: Tensor, lengths: Tensor, sample_rate: int) -> tuple[Tensor, Tensor]:
    """An `(items, time)` signal and its lengths at their `telephone_rate`."""
    if telephone_rate(sample_rate) == sample_rate or len(signal) == 0:
        return signal, lengths
    rows = [convert(row[:count], sample_rate) for row, count in zip(signal.cpu(), lengths.tolist(), strict=True)]
    return pad_sequence(rows, batch_first=True).to(signal.device), lengths.new_tensor([len(row) for row in rows])
