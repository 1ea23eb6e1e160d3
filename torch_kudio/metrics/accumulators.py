"""Accumulators for the commonest metrics. Each only checks its options, and `Accumulator` does the rest."""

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
    """The mean of `torch_kudio.snr` over an epoch, in dB.

    Call `update(estimate, reference, lengths=None)` with each batch of `(..., time)` signals, `compute()` for the mean
    as a scalar, and `reset()` before the next epoch. An item whose reference is silent is left out.

    Args:
        zero_mean: Remove each signal's mean first.
        improvement: Subtract the score of the `mixture` that is given to `update`.
        permute: First match the sources of `(..., sources, time)` by SI-SDR.
        kwargs: `source_axis` (-3 if the sources have channels), and the options of `torchmetrics.Metric`.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=2, seconds=1, snr_db=10)
        >>> metric = tk.metrics.SNR()
        >>> metric.update(noisy, clean)
        >>> print(f"{metric.compute():.0f}")
        10
    """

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
    """The mean of `torch_kudio.si_sdr` over an epoch, in dB. With `improvement` it is SI-SDRi.

    Call `update(estimate, reference, lengths=None)` with each batch of `(..., time)` signals, `compute()` for the mean
    as a scalar, and `reset()` before the next epoch. An item whose reference is silent is left out.

    Args:
        zero_mean: Remove each signal's mean first.
        improvement: Subtract the score of the `mixture` that is given to `update`.
        permute: First match the sources of `(..., sources, time)` by SI-SDR.
        kwargs: `source_axis` (-3 if the sources have channels), and the options of `torchmetrics.Metric`.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=2, seconds=1, snr_db=10)
        >>> metric = tk.metrics.SISDR(improvement=True)
        >>> metric.update((noisy + clean) / 2, clean, mixture=noisy)
        >>> print(f"{metric.compute():.0f}")
        6
    """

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
    """The mean of `torch_kudio.sa_sdr` over an epoch, in dB.

    Call `update(estimate, reference, lengths=None)` with each batch of `(..., sources, time)` signals, `compute()` for
    the mean as a scalar, and `reset()` before the next epoch. An item is a whole mixture, and is left out if all its
    references are silent.

    Args:
        improvement: Subtract the score of the `mixture` that is given to `update`.
        permute: First match the sources of `(..., sources, time)` by SI-SDR.
        kwargs: `source_axis` (-3 if the sources have channels), and the options of `torchmetrics.Metric`.

    Example:
        >>> import torch_kudio as tk
        >>> _, sources = tk.samples.noisy_pair(clips=3, seconds=1)
        >>> separated = 1.1 * sources[[2, 0, 1]]
        >>> metric = tk.metrics.SASDR(permute=True)
        >>> metric.update(separated[None], sources[None])
        >>> print(f"{metric.compute():.0f}")
        20
    """

    _name = "sa_sdr"

    def __init__(self, *, improvement: bool = False, permute: bool = False, **kwargs: Unpack[MetricOptions]) -> None:
        super().__init__({}, improvement, permute, kwargs)


class SegmentalSNR(Accumulator):
    """The mean of `torch_kudio.segmental_snr` over an epoch, in dB.

    Call `update(estimate, reference, lengths=None)` with each batch of `(..., time)` signals, `compute()` for the mean
    as a scalar, and `reset()` before the next epoch. Every item weighs the same, however many frames it has. One is
    left out if it is shorter than a frame, or if its reference is silent.

    Args:
        frame_length: The samples in a frame.
        hop_length: The samples from one frame to the next.
        skip_silence: Leave out the frames in which the reference is all zeros.
        improvement: Subtract the score of the `mixture` that is given to `update`.
        permute: First match the sources of `(..., sources, time)` by SI-SDR.
        kwargs: `source_axis` (-3 if the sources have channels), and the options of `torchmetrics.Metric`.

    Example:
        >>> import torch_kudio as tk
        >>> _, clean = tk.samples.noisy_pair(clips=2, seconds=1)
        >>> metric = tk.metrics.SegmentalSNR()
        >>> metric.update(1.1 * clean, clean)
        >>> print(f"{metric.compute():.0f}")
        20
    """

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
    """The mean of `torch_kudio.sdi` over an epoch. Lower is better, so a gain shows as a negative `improvement`.

    Call `update(estimate, reference, lengths=None)` with each batch of `(..., time)` signals, `compute()` for the mean
    as a scalar, and `reset()` before the next epoch. An item whose reference is silent is left out.

    Args:
        improvement: Subtract the score of the `mixture` that is given to `update`.
        permute: First match the sources of `(..., sources, time)` by SI-SDR.
        kwargs: `source_axis` (-3 if the sources have channels), and the options of `torchmetrics.Metric`.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=2, seconds=1, snr_db=10)
        >>> metric = tk.metrics.SDI()
        >>> metric.update(noisy, clean)
        >>> print(f"{metric.compute():.2f}")
        0.10
    """

    _name = "sdi"
    higher_is_better = False

    def __init__(self, *, improvement: bool = False, permute: bool = False, **kwargs: Unpack[MetricOptions]) -> None:
        super().__init__({}, improvement, permute, kwargs)


class PES(Accumulator):
    """The mean of `torch_kudio.pes` over an epoch, in dB. Lower is better.

    Call `update(estimate, reference, lengths=None)` with each batch of `(..., time)` signals, `compute()` for the mean
    as a scalar, and `reset()` before the next epoch. An item is left out if its reference has no silent frame.

    Args:
        frame_length: The samples in a frame.
        hop_length: The samples from one frame to the next. The default is `frame_length`.
        silence_db: A frame is silent if its mean power is below this level, in dB full scale. By default only a frame
            of exact zeros is.
        partial_frame: Add a shorter last frame for the samples that are left over.
        improvement: Subtract the score of the `mixture` that is given to `update`.
        permute: First match the sources of `(..., sources, time)` by SI-SDR.
        kwargs: `source_axis` (-3 if the sources have channels), and the options of `torchmetrics.Metric`.

    Example:
        >>> import torch
        >>> import torch_kudio as tk
        >>> reference = torch.tensor([0.0, 0.0, 1.0, 3.0])
        >>> estimate = torch.tensor([0.1, 0.0, 0.0, 0.0])
        >>> metric = tk.metrics.PES(frame_length=2)
        >>> metric.update(estimate, reference)
        >>> print(f"{metric.compute():.0f}")
        -20
    """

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
    """The mean of `torch_kudio.eps` over an epoch, in dB. Lower is better.

    Call `update(estimate, reference, lengths=None)` with each batch of `(..., time)` signals, `compute()` for the mean
    as a scalar, and `reset()` before the next epoch. An item is left out if its estimate has no silent frame that
    counts.

    Args:
        frame_length: The samples in a frame.
        hop_length: The samples from one frame to the next. The default is `frame_length`.
        silence_db: A frame is silent if its mean power is below this level, in dB full scale. By default only a frame
            of exact zeros is.
        partial_frame: Add a shorter last frame for the samples that are left over.
        include_silent_reference: Count the frames that are silent in both signals in EPS. The paper does not.
        improvement: Subtract the score of the `mixture` that is given to `update`.
        permute: First match the sources of `(..., sources, time)` by SI-SDR.
        kwargs: `source_axis` (-3 if the sources have channels), and the options of `torchmetrics.Metric`.

    Example:
        >>> import torch
        >>> import torch_kudio as tk
        >>> reference = torch.tensor([0.0, 0.0, 1.0, 3.0])
        >>> estimate = torch.tensor([0.1, 0.0, 0.0, 0.0])
        >>> metric = tk.metrics.EPS(frame_length=2)
        >>> metric.update(estimate, reference)
        >>> print(f"{metric.compute():.0f}")
        10
    """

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
    """The mean of BSS-eval's SDR `torch_kudio.sdr` over an epoch, in dB.

    Call `update(estimate, reference, lengths=None)` with each batch of `(..., time)` signals, `compute()` for the mean
    as a scalar, and `reset()` before the next epoch. An item whose reference is silent is left out.

    Args:
        filter_length: The taps of the filter on the reference, at most 8192.
        improvement: Subtract the score of the `mixture` that is given to `update`.
        permute: First match the sources of `(..., sources, time)` by SI-SDR.
        kwargs: `source_axis` (-3 if the sources have channels), and the options of `torchmetrics.Metric`.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=2, seconds=1, snr_db=10)
        >>> metric = tk.metrics.SDR()
        >>> metric.update(noisy, clean)
        >>> print(f"{metric.compute():.0f}")
        10
    """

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
    """The mean of `torch_kudio.stoi` over an epoch.

    Call `update(estimate, reference, lengths=None)` with each batch of `(..., time)` signals, `compute()` for the mean
    as a scalar, and `reset()` before the next epoch. An item is left out if its reference has less than about 0.4 s of
    speech.

    Args:
        sample_rate: In Hz, from 1000 up. The signals are converted to 10 kHz.
        improvement: Subtract the score of the `mixture` that is given to `update`.
        permute: First match the sources of `(..., sources, time)` by SI-SDR.
        kwargs: `source_axis` (-3 if the sources have channels), and the options of `torchmetrics.Metric`.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=1, seconds=2, snr_db=10)
        >>> metric = tk.metrics.STOI(16000)
        >>> metric.update(noisy, clean)
        >>> print(f"{metric.compute():.2f}")
        0.96
    """

    _name = "stoi"

    def __init__(
        self, sample_rate: int, *, improvement: bool = False, permute: bool = False, **kwargs: Unpack[MetricOptions]
    ) -> None:
        super().__init__({"sample_rate": as_stoi_rate(sample_rate)}, improvement, permute, kwargs)


class ESTOI(Accumulator):
    """The mean of `torch_kudio.estoi` over an epoch.

    Call `update(estimate, reference, lengths=None)` with each batch of `(..., time)` signals, `compute()` for the mean
    as a scalar, and `reset()` before the next epoch. An item is left out if its reference has less than about 0.4 s of
    speech.

    Args:
        sample_rate: In Hz, from 1000 up. The signals are converted to 10 kHz.
        improvement: Subtract the score of the `mixture` that is given to `update`.
        permute: First match the sources of `(..., sources, time)` by SI-SDR.
        kwargs: `source_axis` (-3 if the sources have channels), and the options of `torchmetrics.Metric`.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=1, seconds=2, snr_db=10)
        >>> metric = tk.metrics.ESTOI(16000)
        >>> metric.update(noisy, clean)
        >>> print(f"{metric.compute():.2f}")
        0.85
    """

    _name = "estoi"

    def __init__(
        self, sample_rate: int, *, improvement: bool = False, permute: bool = False, **kwargs: Unpack[MetricOptions]
    ) -> None:
        super().__init__({"sample_rate": as_stoi_rate(sample_rate)}, improvement, permute, kwargs)


class PESQ(Accumulator):
    """The mean of `torch_kudio.pesq` over an epoch. It needs the `pesq` package.

    Call `update(estimate, reference, lengths=None)` with each batch of `(..., time)` signals, `compute()` for the mean
    as a scalar, and `reset()` before the next epoch. An item is left out if its reference is under 0.25 s or holds no
    speech. `update` waits for the worker processes, which `lightning.ScoreCallback` does not.

    Args:
        sample_rate: In Hz, from 4000 up. Rates above 16 kHz are converted to 16 kHz, and rates below it to 8 kHz.
        mode: "nb" (P.862), "wb" (P.862.2), or "auto", which is wideband from 16 kHz up unless the scale is "raw".
        scale: "lqo" for MOS-LQO, or "raw" for the narrowband score before the mapping of P.862.1.
        workers: How many processes to use. The default is one for each core, divided among the ranks of a
            distributed run. With 0, the calling process does the work.
        improvement: Subtract the score of the `mixture` that is given to `update`.
        permute: First match the sources of `(..., sources, time)` by SI-SDR.
        kwargs: `source_axis` (-3 if the sources have channels), and the options of `torchmetrics.Metric`.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=1, seconds=2, snr_db=20)
        >>> metric = tk.metrics.PESQ(16000, workers=0)
        >>> metric.update(noisy, clean)
        >>> print(f"{metric.compute():.1f}")
        1.6
    """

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
        try_out(self._measures, sample_rate)


def _framing(length: int, hop: int | None, silence_db: float | None, partial_frame: bool) -> dict[str, Any]:
    """The options that PES and EPS share, checked."""
    length, hop, _ = grid_for(length, hop)
    return {
        "frame_length": length,
        "hop_length": hop,
        "silence_db": None if silence_db is None else as_level(silence_db, "silence_db"),
        "partial_frame": bool(partial_frame),
    }
