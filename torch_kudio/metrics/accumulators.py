"""One accumulator per metric. Each only names its function and checks its options; `Accumulator` does the rest."""

from typing import Any, Literal

from typing_extensions import Unpack

from ..callbacks.pool import worker_count
from ..convention import as_sample_rate, positive_int
from ..functional.bss import MAX_UNKNOWNS
from ..functional.frames import grid_for
from ..functional.intelligibility import as_stoi_rate
from ..functional.silence import as_level
from ..scoring.runnable import try_out
from .base import Accumulator, MetricOptions


class SNR(Accumulator):
    """The mean of `torch_kudio.snr`, in dB."""

    _name = "snr"

    def __init__(
        self,
        *,
        zero_mean: bool = False,
        improvement: bool = False,
        permute: bool = False,
        **kwargs: Unpack[MetricOptions],
    ) -> None:
        super().__init__({"zero_mean": bool(zero_mean)}, improvement, permute, kwargs)


class SISDR(Accumulator):
    """The mean of `torch_kudio.si_sdr`, in dB. With `improvement` and `permute` it is separation's SI-SDRi."""

    _name = "si_sdr"

    def __init__(
        self,
        *,
        zero_mean: bool = True,
        improvement: bool = False,
        permute: bool = False,
        **kwargs: Unpack[MetricOptions],
    ) -> None:
        super().__init__({"zero_mean": bool(zero_mean)}, improvement, permute, kwargs)


class SASDR(Accumulator):
    """The mean of `torch_kudio.sa_sdr`, in dB. An item is all the sources of a `(..., sources, time)` clip."""

    _name = "sa_sdr"

    def __init__(self, *, improvement: bool = False, permute: bool = False, **kwargs: Unpack[MetricOptions]) -> None:
        super().__init__({}, improvement, permute, kwargs)


class SegmentalSNR(Accumulator):
    """The mean of `torch_kudio.segmental_snr`, in dB. Every item weighs the same, however many frames it has."""

    _name = "segsnr"

    def __init__(
        self,
        *,
        frame_length: int = 512,
        hop_length: int = 256,
        skip_silence: bool = False,
        improvement: bool = False,
        permute: bool = False,
        **kwargs: Unpack[MetricOptions],
    ) -> None:
        options = {
            "frame_length": positive_int(frame_length, "frame_length"),
            "hop_length": positive_int(hop_length, "hop_length"),
            "skip_silence": bool(skip_silence),
        }
        super().__init__(options, improvement, permute, kwargs)


class SDI(Accumulator):
    """The mean of `torch_kudio.sdi`. Lower is better, so a gain shows as a negative `improvement`."""

    _name = "sdi"
    higher_is_better = False

    def __init__(self, *, improvement: bool = False, permute: bool = False, **kwargs: Unpack[MetricOptions]) -> None:
        super().__init__({}, improvement, permute, kwargs)


class PES(Accumulator):
    """The mean of `torch_kudio.pes`, in dB, over the items whose reference has a silent frame. Lower is better."""

    _name = "pes"
    higher_is_better = False

    def __init__(
        self,
        frame_length: int,
        *,
        hop_length: int | None = None,
        silence_db: float | None = None,
        partial_frame: bool = False,
        improvement: bool = False,
        permute: bool = False,
        **kwargs: Unpack[MetricOptions],
    ) -> None:
        options = _framing(frame_length, hop_length, silence_db, partial_frame)
        super().__init__(options, improvement, permute, kwargs)


class EPS(Accumulator):
    """The mean of `torch_kudio.eps`, in dB, over the items whose estimate has a silent frame. Lower is better."""

    _name = "eps"
    higher_is_better = False

    def __init__(
        self,
        frame_length: int,
        *,
        hop_length: int | None = None,
        silence_db: float | None = None,
        partial_frame: bool = False,
        include_silent_reference: bool = True,
        improvement: bool = False,
        permute: bool = False,
        **kwargs: Unpack[MetricOptions],
    ) -> None:
        options = _framing(frame_length, hop_length, silence_db, partial_frame)
        options["include_silent_reference"] = bool(include_silent_reference)
        super().__init__(options, improvement, permute, kwargs)


class SDR(Accumulator):
    """The mean of `torch_kudio.sdr`, the SDR of BSS-eval, in dB."""

    _name = "sdr"

    def __init__(
        self,
        *,
        filter_length: int = 512,
        improvement: bool = False,
        permute: bool = False,
        **kwargs: Unpack[MetricOptions],
    ) -> None:
        options = {"filter_length": positive_int(filter_length, "filter_length", MAX_UNKNOWNS)}
        super().__init__(options, improvement, permute, kwargs)


class STOI(Accumulator):
    """The mean of `torch_kudio.stoi`."""

    _name = "stoi"

    def __init__(
        self, sample_rate: int, *, improvement: bool = False, permute: bool = False, **kwargs: Unpack[MetricOptions]
    ) -> None:
        super().__init__({"sample_rate": as_stoi_rate(sample_rate)}, improvement, permute, kwargs)


class ESTOI(Accumulator):
    """The mean of `torch_kudio.estoi`."""

    _name = "estoi"

    def __init__(
        self, sample_rate: int, *, improvement: bool = False, permute: bool = False, **kwargs: Unpack[MetricOptions]
    ) -> None:
        super().__init__({"sample_rate": as_stoi_rate(sample_rate)}, improvement, permute, kwargs)


class PESQ(Accumulator):
    """The mean of `torch_kudio.pesq`. `update` waits for the worker pool; `ScoreCallback` does not."""

    _name = "pesq"
    is_differentiable = False

    def __init__(
        self,
        sample_rate: int,
        *,
        mode: Literal["auto", "nb", "wb"] = "auto",
        scale: Literal["lqo", "raw"] = "lqo",
        workers: int | None = None,
        improvement: bool = False,
        permute: bool = False,
        **kwargs: Unpack[MetricOptions],
    ) -> None:
        sample_rate = as_sample_rate(sample_rate)
        worker_count(workers)  # This only checks the option.
        super().__init__({"sample_rate": sample_rate, "mode": mode, "scale": scale}, improvement, permute, kwargs)
        self._workers = workers
        try_out([self._measure], sample_rate)


def _framing(length: int, hop: int | None, silence_db: float | None, partial_frame: bool) -> dict[str, Any]:
    """The options that PES and EPS share, checked."""
    length, hop, _ = grid_for(length, hop)
    return {
        "frame_length": length,
        "hop_length": hop,
        "silence_db": None if silence_db is None else as_level(silence_db, "silence_db"),
        "partial_frame": bool(partial_frame),
    }
