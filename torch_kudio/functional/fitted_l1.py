"""The L1 errors of the waveform and of its magnitudes after a gain is fitted (Lu et al. 2022), as ESPnet has them."""

from typing import Any

import torch

from ..convention import Batch, lengths_or_full, masked
from ..kernels.interface import Distance, least_samples
from ..primitives.moments import above_rounding, energies
from ..primitives.numerics import divide, root, widest
from ..primitives.spectra import distances
from ..scores import Scores, judge
from .distances import Resolutions, call_formula, rebuilt
from .gain import GAIN_GUARD
from .stft_options import Windows, several_stfts


def magnitude_error(
    resolutions: Resolutions, window: Windows, normalized: bool, weight: float, averaged: bool
) -> Distance:
    """The spectral term: `weight` times the mean over the resolutions of the magnitudes' absolute error."""
    spectra = tuple(several_stfts("magnitudes", resolutions, window, normalized))
    return Distance(spectra, (0.0, 0.0, 0.0, weight / len(spectra)), averaged=bool(averaged))


def fitted_l1(batch: Batch, distance: Distance, waveform_weight: float, normalize_variance: bool) -> Scores:
    """The loss of each item, in the caller's shape."""
    name = "functional.fitted_l1:_fitted_l1"
    return call_formula(_fitted_l1, name, batch, distance, waveform_weight, normalize_variance)


def _fitted_l1(batch: Batch, waveform_weight: float, normalize_variance: bool, *fields: Any) -> Scores:
    distance = rebuilt(*fields)
    e = masked(batch.estimate, batch.lengths).to(batch.dtype)
    r = masked(batch.reference, batch.lengths).to(batch.dtype)
    lengths = lengths_or_full(e, batch.lengths)
    samples = lengths.clamp(min=2)
    ee, rr, error = energies(e, r, batch.lengths)
    er = (ee + rr - error) / 2

    if normalize_variance:
        # The fit undoes any scaling of the estimate, and the errors grow as the reference does. So to divide both
        # signals by their deviations is to divide the loss by the reference's.
        gain = divide(er, ee)
        centred = above_rounding(rr - r.sum(-1, dtype=widest(r)).square() / samples, rr)
        deviation = root(centred / (samples - 1))
    else:
        gain = er / (ee + GAIN_GUARD)
        deviation = torch.ones_like(rr)
    # A silent reference would get a gain of 0, and so a loss of 0 whatever the estimate is.
    unscorable = (lengths < least_samples(distance)) | (rr == 0) | (deviation == 0)

    fitted = e * gain.to(e.dtype).unsqueeze(-1)
    value = waveform_weight * (fitted - r).abs().sum(-1).to(rr.dtype)
    if distance.averaged:
        value = value / samples
    if any(distance.weights):
        value = value + distances(fitted, r, lengths, rr != 0, distance)
    return judge(divide(value, deviation), unscorable, ee + rr)
