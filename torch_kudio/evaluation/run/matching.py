"""Lining an estimate up with its reference: which source is which, and how late it comes."""

import statistics
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ...functional.delay import find_delay
from ...functional.permutation import pit
from ...functional.ratios import si_sdr
from ..corpus.pairing import Item
from ..settings import Settings, fail, remark
from .audio import as_float
from .clips import Clip, Job, load

_HINT_FILES = 5
_HINT_SECONDS = 20


def line_up(clip: Clip, settings: Settings, device: torch.device) -> None:
    """Permute and shift a clip as the settings ask, and say in its row what was done."""
    if settings.permute:
        _permute(clip, settings, device)
    if settings.align:
        _align(clip, settings.max_delay, device)
    for e, r in zip(clip.estimates, clip.references, strict=True):
        if abs(e.shape[-1] - r.shape[-1]) > 1:  # Rate conversion rounds up.
            remark(clip.row, "note", "lengths differ, so the longer is cut")


def delay_hint(system: str, items: Sequence[Item], settings: Settings) -> str | None:
    """Advice if most of a few files, spread over those that were scored, plainly lag or lead their references."""
    sample = items[:: max(1, len(items) // _HINT_FILES)][:_HINT_FILES]
    delays = []
    for item in sample:
        (clip,) = load(Job(item, [system]), settings)
        if clip.references:
            e, r = (
                _stacked([source[:, : _HINT_SECONDS * clip.rate] for source in side], torch.device("cpu"))
                for side in (clip.estimates, clip.references[:1])
            )
            found = find_delay(e, r, clip.rate, max_seconds=2.0)
            best = int(found.strength.argmax())
            if found.confident().flatten()[best] and (delay := int(found.delay.flatten()[best])):
                delays.append((1000 * delay / clip.rate, delay))
    if 2 * len(delays) <= len(sample):
        return None
    milliseconds, delay = statistics.median_low(delays)
    return (
        f"{system} {'lags' if delay > 0 else 'leads'} the reference by about {abs(milliseconds):.1f} ms "
        f"({abs(delay)} samples) in {len(delays)} of {len(sample)} files tried, which lowers its scores. "
        "Use --align to remove the delay."
    )


def _permute(clip: Clip, settings: Settings, device: torch.device) -> None:
    e, r = _stacked(clip.estimates, device), _stacked(clip.references, device)
    time = min(e.shape[-1], r.shape[-1])

    def likeness(estimate: Tensor, reference: Tensor, lengths: Tensor | None = None) -> Tensor:
        return find_delay(estimate, reference, clip.rate, max_seconds=settings.max_delay).strength

    e, r = e[..., :time].flatten(1), r[..., :time].flatten(1)  # A source's channels, end to end.
    # SI-SDR cannot recognise a source that is still delayed.
    order = pit(likeness if settings.align else si_sdr, e, r, maximize=True).permutation.tolist()
    clip.estimates = [clip.estimates[index] for index in order]
    clip.row["permutation"] = " ".join(f"s{index + 1}" for index in order)


def _align(clip: Clip, max_delay: float | None, device: torch.device) -> None:
    """Shift each source by the delay of its clearest channel, which keeps the channels in step."""
    reports = []
    for index, (e, r) in enumerate(zip(clip.estimates, clip.references, strict=True)):
        found = find_delay(_stacked([e], device)[0], _stacked([r], device)[0], clip.rate, max_seconds=max_delay)
        best = int(found.strength.argmax())
        delay, correlation = int(found.delay[best]), float(found.correlation[best])
        if found.confident()[best] and 2 * int(found.overlap[best]) >= min(e.shape[-1], r.shape[-1]):
            e, r = e[:, max(delay, 0) :], r[:, max(-delay, 0) :]
            if correlation < 0:
                remark(clip.row, "note", "inverted polarity, left as it is")
        else:
            delay = 0
            if e.any() and r.any():
                remark(clip.row, "note", "no clear delay, so scored without a shift")
            if e.shape[-1] > 2 * r.shape[-1] > 0:
                fail(clip.row, "too long: over twice the length of its reference, which was not found in it")
        time = min(e.shape[-1], r.shape[-1])
        clip.estimates[index], clip.references[index] = e[:, :time], r[:, :time]
        reports.append((delay, correlation))
    delay, correlation = max(reports, key=lambda report: abs(report[0]))
    clip.row.update(delay=delay, delay_ms=1000 * delay / clip.rate, correlation=correlation, inverted=correlation < 0)


def _stacked(sources: list[np.ndarray], device: torch.device) -> Tensor:
    """`(sources, channels, time)`, padded with zeros."""
    stacked = np.zeros((len(sources), len(sources[0]), max(source.shape[-1] for source in sources)), np.float32)
    for row, source in zip(stacked, sources, strict=True):
        row[:, : source.shape[-1]] = as_float(source)
    return torch.from_numpy(stacked).to(device)
