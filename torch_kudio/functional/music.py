"""Music separation as its papers report it. Signals are `(..., stems, channels, time)`, and channels are pooled.

A frame in which any reference or estimate is silent is dropped for every stem, as in museval. Unlike there, a stem
whose reference is silent throughout is skipped, one whose estimate is muted throughout is scored, and neither takes
frames from the others.
"""

import math
import numbers
from typing import NamedTuple

import torch
from torch import Tensor

from ..convention import Batch, Lengths, Signal, as_batch, as_sample_rate, lengths_or_full, masked, positive_int, within
from ..errors import InputError, ItemWarning, warn
from ..formulas import metric, metric_with_outputs, shared
from ..primitives import images
from ..primitives.moments import energies
from ..primitives.numerics import decibels, share_in_decibels, widest
from ..scores import Scores, judge
from .bss import MAX_UNKNOWNS
from .frames import FrameEnergies, Grid, frame_energies

_MEANINGLESS = (
    "The references of {} leave BSS-eval's filters undetermined, as low-passed or panned float signals do. "
    "ISR, SIR and SAR then depend on rounding, by many dB; SDR does not."
)


class BSSEvalV4(NamedTuple):
    """Ratios of signal to distortion, image to spatial distortion, and signal to interference and artifacts, in dB."""

    sdr: Tensor
    isr: Tensor
    sir: Tensor
    sar: Tensor


class Frames(NamedTuple):
    """The frames of `(tracks, stems)`, and which of them count."""

    batch: Batch
    grid: Grid
    energies: FrameEnergies  # As `(tracks, stems, ...)`.
    kept: Tensor  # (tracks, frames)

    def sdr(self) -> Tensor:
        """Each frame's SNR."""
        return self.shown(share_in_decibels(self.energies.reference, self.energies.error), self.energies.witness)

    def shown(self, values: Tensor, witness: Tensor) -> Tensor:
        """Values with NaN for the frames that are dropped, and for the stems that are skipped or have failed."""
        return torch.where(
            self.kept.unsqueeze(1) & self.energies.audible.unsqueeze(-1), values + 0 * witness.unsqueeze(-1), math.nan
        )

    def each(self, values: Tensor) -> Scores:
        """The frames' values in the caller's shape, `(..., stems, frames)`. A frame that does not count is skipped."""
        counts = self.kept.unsqueeze(1) & self.energies.audible.unsqueeze(-1)
        return Scores(values, ~counts).shaped((*self.batch.shape[:-1], self.kept.shape[-1]), self.batch.dtype)

    def median(self, values: Tensor) -> Scores:
        """Of each stem's frames that count: of two middle values, their mean."""
        count = self.kept.sum(-1).reshape(-1, 1, 1).expand(-1, values.shape[1], 1)
        middle = values.sort(-1).values.gather(-1, torch.cat([(count - 1).clamp(min=0), count], -1) // 2).mean(-1)
        return self._shaped(judge(middle, ~self.energies.audible | (count[..., 0] == 0), self.energies.witness))

    def dropped(self) -> Scores:
        """How many of each stem's frames do not count."""
        count = (self.energies.exists & ~self.kept.unsqueeze(1)).sum(-1)
        return self._shaped(judge(count.to(self.energies.witness.dtype), ~self.energies.audible, self.energies.witness))

    def _shaped(self, scores: Scores) -> Scores:
        return scores.shaped(self.batch.shape[:-1], self.batch.dtype)


@metric_with_outputs(BSSEvalV4, keys=("sdr_frames", "isr_frames", "sir_frames", "sar_frames"))
def bss_eval_v4(
    estimate: Signal,
    reference: Signal,
    sample_rate: int,
    *,
    lengths: Lengths = None,
    window_seconds: float = 1.0,
    hop_seconds: float = 1.0,
    filter_length: int = 512,
) -> dict[str, Scores]:
    """BSS-eval v4 (Stöter et al. 2018) as museval computes it: `(..., stems, frames)`, NaN for a dropped frame.

    Its filters are fitted once for each track. A last partial frame is left out, and a track shorter than a frame is
    one frame. The ratios stay within +-120 dB and have no gradient.
    """
    frames = framed(estimate, reference, sample_rate, lengths, window_seconds, hop_seconds)
    outputs = {}
    for name, values in ratios(frames, filter_length)._asdict().items():
        outputs[f"{name}_frames"] = frames.each(values)  # The function returns these.
        outputs[name] = frames.median(values)  # `score` and the command report these.
    return outputs


@metric
def csdr(
    estimate: Signal,
    reference: Signal,
    sample_rate: int,
    *,
    lengths: Lengths = None,
    window_seconds: float = 1.0,
    hop_seconds: float = 1.0,
) -> dict[str, Scores]:
    """museval's SDR in dB, the median over a track's frames, as `(..., stems)`. It needs no filters.

    >>> stems = torch.randn(4, 2, 24000)
    >>> csdr(1.1 * stems, stems, 8000).round()
    tensor([20., 20., 20., 20.])
    """
    frames = framed(estimate, reference, sample_rate, lengths, window_seconds, hop_seconds)
    return {"": frames.median(frames.sdr()), "dropped": frames.dropped()}


@metric
def usdr(estimate: Signal, reference: Signal, *, lengths: Lengths = None) -> Scores:
    """The SDR of the Music Demixing challenge in dB, the SNR of a whole stem, as `(..., stems)`. It has a gradient."""
    batch = as_stems(estimate, reference, lengths)
    ee, rr, error = (x.reshape(batch.shape).sum(-1) for x in energies(batch.estimate, batch.reference, batch.lengths))
    return judge(decibels((rr + 1e-7) / (error + 1e-7)), rr == 0, ee + rr).shaped(batch.shape[:-1], batch.dtype)


def as_stems(estimate: Signal, reference: Signal, lengths: Lengths) -> Batch:
    """A pair that has axes for stems and channels."""
    batch = as_batch(estimate, reference, lengths)
    if len(batch.shape) < 2 or not all(batch.shape[-2:]):
        given = (*batch.shape, batch.estimate.shape[-1])
        raise InputError(f"Stems are (..., stems, channels, time), not {given}. For mono, add an axis: unsqueeze(-2).")
    return batch


@shared
def framed(
    estimate: Signal, reference: Signal, sample_rate: int, lengths: Lengths, window: float, hop: float
) -> Frames:
    """The frames of `window` seconds, `hop` apart."""
    given, rate = as_stems(estimate, reference, lengths), as_sample_rate(sample_rate)
    if not all(
        isinstance(seconds, (int, float, numbers.Real)) and 1 <= seconds * rate < math.inf for seconds in (window, hop)
    ):
        raise InputError(f"window_seconds and hop_seconds must each hold a sample, not {window!r} and {hop!r}.")
    batch = Batch(given.estimate.detach(), given.reference.detach(), given.lengths, given.shape)
    grid, (stems, channels), time = (
        Grid(int(window * rate), int(hop * rate), False),
        batch.shape[-2:],
        batch.estimate.shape[-1],
    )
    shape, count = (math.prod(batch.shape[:-2]), stems), max(grid.frames_in(time), 1)
    longest = lengths_or_full(batch.estimate, batch.lengths).reshape(*shape, channels).amax((1, 2))
    exists = within(torch.maximum(grid.frames_in(longest), longest.sign()), count)

    def of(signals: Batch, pooled: int) -> FrameEnergies:
        whole = frame_energies(signals, Grid(grid.length, grid.hop, True)).pooled(pooled)
        fields = (torch.nn.functional.pad(x, (0, count - x.shape[-1])).reshape(*shape, count) for x in whole[:3])
        e, r, error = fields
        return FrameEnergies(e, r, error, exists.unsqueeze(1).expand_as(e), *(x.reshape(shape) for x in whole[4:]))

    own = mixed = of(batch, channels)
    if channels > 1:  # museval hears the sum of the channels, so it also drops a frame in which they cancel.
        e, r = (
            masked(x, batch.lengths).unflatten(0, (shape[0] * stems, channels)).sum(1)
            for x in (batch.estimate, batch.reference)
        )
        mixed = of(Batch(e, r, None, shape), 1)
    own = own._replace(audible=((own.reference != 0) & own.exists).any(-1))
    e_gaps, r_gaps = (
        (x == 0) & ((x != 0) & own.exists).any(-1, keepdim=True) for x in (mixed.estimate, mixed.reference)
    )
    silent = (e_gaps | r_gaps) & own.audible.unsqueeze(-1)
    return Frames(batch, grid, own, exists & ~silent.any(1))


@shared
def ratios(frames: Frames, filter_length: int) -> BSSEvalV4:
    """The four ratios of `(tracks, stems, frames)`."""
    batch, own, (tracks, count) = frames.batch, frames.energies, frames.kept.shape
    taps, (stems, channels), time = (
        positive_int(filter_length, "filter_length"),
        batch.shape[-2:],
        batch.estimate.shape[-1],
    )
    if stems * channels * taps > MAX_UNKNOWNS:
        raise InputError(
            f"stems x channels x filter_length is {stems} x {channels} x {taps}, and the limit is {MAX_UNKNOWNS}."
        )
    device = batch.estimate.device if widest(batch.estimate) == torch.float64 else torch.device("cpu")
    ee, rr, _ = (x.reshape(tracks, stems * channels) for x in energies(batch.estimate, batch.reference, batch.lengths))
    parts, unstable = torch.zeros(tracks, 5, stems, count, dtype=torch.float64, device=device), []
    for track in frames.kept.any(-1).nonzero().flatten().tolist():
        rows = slice(track * stems * channels, (track + 1) * stems * channels)
        lengths = lengths_or_full(batch.estimate, batch.lengths)[rows]
        # A row that has failed stands as silence here, and makes NaN of what depends on it below.
        e, r = (
            images.Rows(x[rows], lengths * power[track].isfinite(), device)
            for x, power in ((batch.estimate, ee), (batch.reference, rr))
        )
        filters = images.fit(e, r, stems, taps)
        unstable += [track] * (not filters.determined)
        kept = frames.kept[track].nonzero().flatten().tolist()
        parts[track][..., kept] = images.energies(
            e, r, filters, [frames.grid.hop * k for k in kept], min(frames.grid.length, time)
        )
    if unstable:
        warn(ItemWarning(_MEANINGLESS, unstable, batch.shape[:-2]))
    spatial, image, interference, explained, artifacts = parts.to(own.witness.dtype).to(own.witness.device).unbind(1)
    with_all_references = own.witness + rr.sum(-1, keepdim=True)
    return BSSEvalV4(
        frames.sdr(),
        frames.shown(share_in_decibels(own.reference, spatial), own.witness),
        frames.shown(share_in_decibels(image, interference), with_all_references),
        frames.shown(share_in_decibels(explained, artifacts), with_all_references),
    )
