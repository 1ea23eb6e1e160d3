"""The differentiable part of ViSQOL: the mean NSIM of two signals' frames as they lie, with no search."""

from ...convention import Batch, lengths_or_full, masked
from ...scores import Scores, judge
from . import waveforms
from .modes import as_mode
from .spectrograms import similarities, spectrograms


def mean_similarity(batch: Batch, sample_rate: int, mode_name: str) -> Scores:
    """The mean over each row's bands and frames. It is skipped if its reference is silent or shorter than a frame."""
    if len(batch.estimate) == 0:  # An FFT takes no empty batch.
        nothing = masked(batch.estimate + batch.reference, batch.lengths).sum(-1)
        return judge(nothing, nothing == 0, nothing)

    mode = as_mode(mode_name, sample_rate)
    lengths = lengths_or_full(batch.estimate, batch.lengths)
    estimate = waveforms.at_rate(batch.estimate, lengths, sample_rate, mode.sample_rate)
    reference = waveforms.at_rate(batch.reference, lengths, sample_rate, mode.sample_rate)
    scaled = waveforms.at_level_of(estimate, reference)
    cells = similarities(*spectrograms(scaled, reference, mode, differentiable=True))

    frame_counts = mode.frame_counts(reference.lengths)
    mean = cells.mean(-2).sum(-1) / frame_counts.clamp(min=1)
    reference_energy = reference.samples.square().sum(-1)
    unscorable = (frame_counts == 0) | (reference_energy == 0)
    return judge(mean, unscorable, witness=estimate.samples.sum(-1) + reference_energy)
