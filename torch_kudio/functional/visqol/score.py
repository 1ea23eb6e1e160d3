"""`tk.visqol`, and the way from a batch to its features."""

from __future__ import annotations

import os
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from ...convention import PairLengths, Signal, WholePair, as_sample_rate, as_whole_pair, warn_of_shared_lengths
from ...errors import ItemWarning, warn
from ...formulas import FormulaResult, metric, shared
from ...measures import MAIN
from ...primitives import conversion
from ...primitives.groups import groups_of_rows
from ...primitives.numerics import WITHOUT_FLOAT64
from ...scores import Scores, judge
from . import features, matching, waveforms
from .features import Features
from .mappings import load_mapping
from .modes import RATES, Mode, as_mode
from .spectrograms import spectrograms
from .waveforms import Waveforms

_CUT_SHORT = (
    "The estimate of {} ends well before its reference. ViSQOL leaves the rest of the reference out, so the "
    "score may not show what is missing."
)


class _Analysis(NamedTuple):
    """All that the mappings and the rule for bad items need, for each row of a batch."""

    features: Features  # They are 0 for a muted estimate, and for an item that is skipped or has failed.
    unscorable: Tensor
    witness: Tensor


@metric
def visqol(
    estimate: Signal,
    reference: Signal,
    sample_rate: int,
    *,
    lengths: PairLengths = None,
    mode: Literal["speech", "audio"] = "speech",
    mapping: Literal["exponential", "lattice"] = "exponential",
    resample: bool = True,
    model: str | os.PathLike[str] | None = None,
) -> FormulaResult:
    """ViSQOL v3 (Chinen et al. 2020), as Google's program computes it: a predicted opinion score from 1 to 5.

    It finds patches of the reference's gammatone spectrogram in the estimate's, and maps their similarity to a score.
    It takes both signals whole, and aligns them itself. There is no gradient: train with `ViSQOLLoss`.

    Args:
        estimate: The signal to score, as `(..., time)`. Each row is scored by itself, so mix any channels first.
        reference: The clean signal, as `(..., time)` in [-1, 1]. A quiet one raises the score, as what lies under
            -90 dB full scale does not count. The estimate's level does not matter.
        sample_rate: In Hz, from 4000 up.
        lengths: For a padded batch, each item's length in samples, such as `(batch,)` integers, or a pair
            `(estimate_lengths, reference_lengths)`.
        mode: "speech", or "audio" for music and other sounds.
        mapping: For speech, "exponential" as in Google's Python API, or "lattice" as in its command, which needs the
            extra `visqol`. They can differ by 1.5. Audio has one mapping, so leave this out.
        resample: Convert the signals to 16 kHz for speech, and to 48 kHz for audio. With False they are taken as they
            are, as Google's program takes them.
        model: The folder with Google's model files, which the lattice and the audio mode need. By default the file is
            downloaded once. The exponential mapping reads none.

    Returns:
        The score as `(...)`, which is 1 for an all-zero estimate. An item gets NaN if its reference is silent, or is
        shorter than 0.64 s for speech or 0.96 s for audio.

    Example:
        >>> import torch_kudio as tk
        >>> noisy, clean = tk.samples.noisy_pair(clips=1, seconds=2, snr_db=20)
        >>> print(f"{tk.visqol(noisy, clean, 16000).item():.1f}")
        4.0
    """
    sample_rate = as_sample_rate(sample_rate)
    chosen = as_mode(mode, sample_rate, resample)
    conversion.require_converter(sample_rate, chosen.sample_rate)
    to_opinion = load_mapping(chosen, mapping, model)
    pair = as_whole_pair(estimate, reference, lengths)
    warn_of_shared_lengths(estimate, reference, lengths)

    analysis = _analyse(pair, sample_rate, chosen.name, chosen.sample_rate)
    value, skipped = judge(to_opinion(analysis.features), analysis.unscorable, analysis.witness)
    device = pair.estimate.device
    scores = Scores(value.to(pair.dtype).to(device), skipped.to(device)).shaped(pair.shape, pair.dtype)

    kind = to_opinion.kind
    if chosen.sample_rate != RATES[mode]:
        kind += f", at {chosen.sample_rate} Hz"
    file = to_opinion.file
    if file is None:
        return FormulaResult({MAIN: scores}, f"{{}} ({kind})")
    return FormulaResult({MAIN: scores}, file.label_template.format(f"{{}} ({kind})"), f"weights {file.digest}")


@shared
def _analyse(pair: WholePair, sample_rate: int, mode_name: str, mode_rate: int) -> _Analysis:
    """The two mappings of speech share this work."""
    mode = Mode(mode_name, mode_rate)
    estimate_lengths, reference_lengths = pair.own_lengths()
    estimate = _as_waveforms(pair.estimate, estimate_lengths, sample_rate, mode)
    reference = _as_waveforms(pair.reference, reference_lengths, sample_rate, mode)

    estimate_norms, reference_norms = (signal.samples.norm(dim=-1) for signal in (estimate, reference))
    witness = estimate_norms + reference_norms
    is_too_short = matching.patch_counts(mode.frame_counts(reference.lengths), mode) == 0
    unscorable = is_too_short | (reference_norms == 0)
    to_compare = witness.isfinite() & ~unscorable & (estimate_norms > 0)

    table = witness.new_zeros(len(Features._fields), len(witness), mode.bank.bands)
    cut_short = torch.zeros_like(unscorable)
    for rows in groups_of_rows(to_compare, reference.lengths, reference.samples.shape[-1]):
        of_rows, cut_short[rows] = _features(estimate.rows(rows), reference.rows(rows), mode)
        table[:, rows] = torch.stack(list(of_rows))
    if cut_short.any():
        warn(ItemWarning(_CUT_SHORT, cut_short.nonzero().flatten().tolist(), pair.shape))
    return _Analysis(Features(*table), unscorable, witness)


def _features(estimate: Waveforms, reference: Waveforms, mode: Mode) -> tuple[Features, Tensor]:
    """The features of some items, and a mask of those that were scored on only some of their patches."""
    estimate = waveforms.at_level_of(waveforms.aligned(estimate, reference), reference)
    estimate_spectrogram, reference_spectrogram = spectrograms(estimate, reference, mode)
    all_patches = matching.choose_patches(reference, mode)
    patches = matching.within_reach(all_patches, estimate_spectrogram, mode)
    matches = matching.match(patches, estimate_spectrogram, reference_spectrogram, mode)
    pairs = features.compare_patches(patches, matches, estimate_spectrogram, reference_spectrogram, mode)
    features.realign(pairs, patches, matches, estimate, reference, mode)
    cut_short = (patches.counts > 0) & (patches.counts < all_patches.counts)
    return features.pool(pairs, patches.counts, mode), cut_short


def _as_waveforms(signal: Tensor, lengths: Tensor, sample_rate: int, mode: Mode) -> Waveforms:
    if signal.device.type in WITHOUT_FLOAT64:
        signal, lengths = signal.cpu(), lengths.cpu()
    return waveforms.at_rate(signal.detach(), lengths, sample_rate, mode.sample_rate)
