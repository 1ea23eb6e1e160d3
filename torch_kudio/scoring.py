"""Many metrics in one call, with the work that they share done once."""

import contextlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .callbacks import rates
from .callbacks.dispatch import Pending
from .callbacks.perceptual import Band, begin_pesq, check_pesq_options, on_scale, pesq_band
from .catalog import CATALOG
from .convention import (
    Batch,
    PairLengths,
    Signal,
    TimeIsLast,
    WholePair,
    as_batch,
    as_sample_rate,
    as_whole_pair,
    is_length_pair,
    lengths_or_full,
)
from .errors import DependencyError, InputError, require
from .functional import composite as composite_measures
from .functional import delay
from .functional.intelligibility import stoi_and_estoi
from .kernels.threads import beside_pool
from .rule import Scores, detailed

_RATINGS = ("csig", "cbak", "covl")


def score(
    estimate: Signal,
    reference: Signal,
    sample_rate: int,
    metrics: str | Iterable[str] | None = None,
    *,
    lengths: PairLengths = None,
    mixture: Signal | None = None,
    align: bool = False,
    pesq_mode: str = "auto",
    pesq_scale: str = "lqo",
    workers: int | None = None,
) -> dict[str, Tensor]:
    """Several metrics of one batch, `(..., time) -> {name: (...)}`, each as its own function gives it.

    Args:
        metrics: Names, or one string of them with commas. The default is `snr si_sdr segsnr sdi pesq stoi estoi sdr`,
            less what is not installed. The others are `pes eps` (on 1 s frames) and `csig cbak covl ssnr`.
        lengths: Samples per item, or `(estimate_lengths, reference_lengths)`. PESQ then takes both signals whole, and
            the other metrics what they have in common.
        mixture: The unprocessed input, with the reference's lengths. Adds `<name>_i`, each value minus the mixture's.
        align: Remove each item's delay first, and the mixture's own. Unrelated signals are left unshifted.
        pesq_mode, pesq_scale, workers: As `mode`, `scale` and `workers` of `pesq`.

    Example:
        >>> from torch_kudio import samples
        >>> noisy, clean = samples.noisy_pair(clips=2, snr_db=10)
        >>> scores = score((noisy + clean) / 2, clean, 16000, "snr", mixture=noisy)
        >>> {name: round(value.mean().item(), 1) for name, value in scores.items()}
        {'snr': 16.0, 'snr_i': 6.0}
    """
    pending = begin(
        estimate,
        reference,
        sample_rate,
        metrics,
        lengths=lengths,
        mixture=mixture,
        align=align,
        pesq_mode=pesq_mode,
        pesq_scale=pesq_scale,
        workers=workers,
    )
    return {name: scores.value for name, scores in pending.result().items()}


def resolve(metrics: str | Iterable[str] | None = None, *, sample_rate: int | None = None) -> tuple[str, ...]:
    """The names to compute, in order and once each. One that is unknown or cannot run (at `sample_rate`) raises.

    >>> resolve("SI-SDR, stoi")
    ('si_sdr', 'stoi')
    """
    if metrics is None:
        usable = []
        for name in (entry.name for entry in CATALOG.values() if entry.default):
            with contextlib.suppress(DependencyError):
                _require(name, sample_rate)
                usable.append(name)
        return tuple(usable)

    known = [entry.name for entry in CATALOG.values() if not entry.pooled]
    given = [name for name in metrics.split(",") if name.strip()] if isinstance(metrics, str) else metrics
    if not isinstance(given, Iterable) or not (given := list(given)):
        raise InputError(f"metrics must name at least one of: {', '.join(known)}.")
    names = tuple(dict.fromkeys(str(name).strip().lower().replace("-", "_") for name in given))
    for name in names:
        if name not in known:
            raise InputError(f"{name!r} is not among the metrics that can be scored by name: {', '.join(known)}.")
        _require(name, sample_rate)
    return names


def begin(
    estimate: Signal,
    reference: Signal,
    sample_rate: int,
    metrics: str | Iterable[str] | None = None,
    *,
    lengths: PairLengths = None,
    mixture: Signal | None = None,
    align: bool = False,
    pesq_mode: str = "auto",
    pesq_scale: str = "lqo",
    workers: int | None = None,
) -> "PendingScores":
    """`score` without waiting for the pool. The signals may be reused as soon as it returns."""
    sample_rate = as_sample_rate(sample_rate)
    names = resolve(metrics, sample_rate=sample_rate)
    check_pesq_options(pesq_mode, pesq_scale)
    bands = {name: composite_measures.pesq_band(sample_rate) for name in names if name in _RATINGS}
    if "pesq" in names:
        bands["pesq"] = pesq_band(sample_rate, pesq_mode, pesq_scale)

    cut = names != ("pesq",)
    inputs = [_prepare(estimate, reference, sample_rate, lengths, align, cut)]
    if mixture is not None:
        if is_length_pair(lengths, inputs[0][0].shape):
            lengths = lengths[1]  # type: ignore[index]
        try:
            inputs.append(_prepare(mixture, reference, sample_rate, lengths, align, cut))
            np.broadcast_shapes(inputs[0][0].shape, inputs[1][0].shape)
        except ValueError as error:
            raise InputError(f"The mixture cannot stand in for the estimate. {error}") from error

    systems = [_System(names, bands, pesq_scale) for _ in inputs]
    pending = PendingScores(systems)
    try:
        for system, (pair, _) in zip(systems, inputs, strict=True):
            system.submit(pair, sample_rate, workers)
        with contextlib.nullcontext() if pending.done() else beside_pool(), TimeIsLast():
            for system, (_, batch) in zip(systems, inputs, strict=True):
                if batch is not None:
                    system.compute(batch, sample_rate)
    except BaseException:
        pending.cancel()
        raise
    return pending


class PendingScores:
    """The scores of a batch whose PESQ may still be in the pool."""

    def __init__(self, systems: list["_System"]) -> None:
        self._systems = systems  # The estimate, then the mixture if there is one.

    def done(self) -> bool:
        """Whether `result` would return without waiting."""
        return all(pending.done() for system in self._systems for pending in system.pooled.values())

    def cancel(self) -> None:
        """Free the pool of this batch. What had not finished counts as failed."""
        for system in self._systems:
            for pending in system.pooled.values():
                pending.cancel()

    def result(self) -> dict[str, Scores]:
        """Wait, and give the scores in the order of their names, followed by any improvements."""
        try:
            scores, *baselines = (system.result() for system in self._systems)
        except BaseException:
            self.cancel()
            raise
        return scores | {f"{name}_i": scores[name].minus(baseline[name]) for baseline in baselines for name in scores}


class _System:
    """The scores of one signal against the reference. It keeps no audio."""

    def __init__(self, names: tuple[str, ...], bands: dict[str, Band], pesq_scale: str) -> None:
        self.names, self.bands, self.pesq_scale = names, bands, pesq_scale
        self.pooled: dict[Band, Pending] = {}
        self.native: dict[str, Scores] = {}
        self.distances: composite_measures.Distances | None = None

    def submit(self, pair: WholePair, sample_rate: int, workers: int | None) -> None:
        for band in dict.fromkeys(self.bands.values()):
            self.pooled[band] = begin_pesq(pair, sample_rate, band, workers)

    def compute(self, batch: Batch, sample_rate: int) -> None:
        e, r, lengths = batch.estimate, batch.reference, batch.lengths
        flat: dict[str, Scores] = {}
        if "stoi" in self.names and "estoi" in self.names:
            flat["stoi"], flat["estoi"] = stoi_and_estoi(e, r, sample_rate, lengths=lengths)
        if any(name in _RATINGS for name in self.names):
            self.distances = composite_measures.distances(batch, sample_rate)
            flat["ssnr"] = self.distances.ssnr
        elif "ssnr" in self.names:
            flat["ssnr"] = composite_measures.ssnr(batch, sample_rate)
        for name in self.names:
            entry = CATALOG[name]
            if entry.function is not None and name not in flat and name not in self.bands:
                options: dict[str, Any] = dict.fromkeys(entry.needs, sample_rate)  # A frame_length of 1 s, too.
                flat[name] = detailed(entry.function)(e, r, lengths=lengths, **options)
        self.native = {name: scores.shaped(batch.shape, batch.dtype) for name, scores in flat.items()}

    def result(self) -> dict[str, Scores]:
        scores = dict(self.native)
        if "pesq" in self.names:
            scores["pesq"] = on_scale(self.pooled[self.bands["pesq"]].result(), self.pesq_scale)
        if self.distances is not None:
            band = next(band for name, band in self.bands.items() if name in _RATINGS)
            scores |= composite_measures.ratings(self.distances, self.pooled[band].result(), band)
        return {name: scores[name] for name in self.names}


def _require(name: str, sample_rate: int | None) -> None:
    entry = CATALOG[name]
    if entry.package is not None:
        require(entry.package, entry.label)
    if sample_rate is not None and name in ("pesq", "ssnr", *_RATINGS):
        rates.require_converter(sample_rate)


def _prepare(
    estimate: Signal, reference: Signal, sample_rate: int, lengths: PairLengths, align: bool, cut: bool
) -> tuple[WholePair, Batch | None]:
    """The checked input: whole for PESQ and, if `cut`, on one time axis for the other metrics."""
    pair = as_whole_pair(estimate, reference, lengths)
    e, r, shape = pair.estimate, pair.reference, pair.shape
    e_lengths, r_lengths = pair.estimate_lengths, pair.reference_lengths
    if align:
        own = None if e_lengths is None and r_lengths is None else _own_lengths(pair)
        with TimeIsLast():
            e, r, shared = delay.align(e, r, sample_rate, lengths=own, on_mismatch="keep")
        return WholePair(e, r, shared, shared, shape), Batch(e, r, shared, shape) if cut else None
    if not cut:
        return pair, None
    if is_length_pair(lengths, shape):
        time = min(e.shape[-1], r.shape[-1])
        return pair, Batch(e[:, :time], r[:, :time], torch.minimum(*_own_lengths(pair)), shape)
    if e.shape[-1] != r.shape[-1]:
        batch = as_batch(e.reshape(*shape, e.shape[-1]), r.reshape(*shape, r.shape[-1]))
        e, r = batch.estimate, batch.reference
        e_lengths = None if e_lengths is None else lengths_or_full(e, e_lengths)
    return pair, Batch(e, r, e_lengths, shape)


def _own_lengths(pair: WholePair) -> tuple[Tensor, Tensor]:
    return lengths_or_full(pair.estimate, pair.estimate_lengths), lengths_or_full(
        pair.reference, pair.reference_lengths
    )
