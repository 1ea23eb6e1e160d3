"""The whole-item ratios (SNR, SI-SDR, SDI), from the samples to the reduced loss, which kernels do in one go."""

import math

import torch
from torch import Tensor

from .. import kernels
from ..convention import result_dtype
from ..kernels.interface import GUARD, Match, Ratio
from ..scores import Scores, judge
from .moments import Moments, moments, pairwise_moments
from .numerics import decibels, divide, share_in_decibels, soft_cap


def ratio(e: Tensor, r: Tensor, lengths: Tensor | None, spec: Ratio, match: Match | None = None) -> Scores:
    """The formula on each row of `(items, time)` signals. With `spec.reduction`, the value is the reduced loss."""
    return Scores(*kernels.fused("moments.ratio", _ratio, (e, r), lengths, spec, match))


def pair_costs(
    e: Tensor, r: Tensor, lengths: Tensor | None, spec: Ratio, estimates: int, references: int
) -> tuple[Tensor, Tensor | None]:
    """The formula as `(mixtures, references, estimates)`, for rows that hold each mixture's sources one after another.

    With it come the kernel's sums, for a `Match`.
    """
    spec = Ratio(spec.kind, spec.zero_mean, 1, spec.sign, spec.max_db, "none")
    return kernels.run("moments.pair_costs", _pair_costs, (e, r), lengths, spec, estimates, references)


def formula(m: Moments, spec: Ratio) -> Scores:
    """The ratio that some moments give."""
    silent = m.rr == 0
    if spec.kind == "si_sdr":
        value = share_in_decibels(torch.where(m.ee == 0, 0, divide(m.er, m.rr) * m.er), m.error)
    elif spec.kind == "snr":
        value = -decibels(divide(m.error, m.rr) + GUARD)
    elif spec.kind == "sdi":
        value = divide(m.error, m.rr)
    else:
        value, silent = m.error, torch.zeros_like(silent)
    return judge(spec.sign * soft_cap(value, spec.max_db), silent, m.witness)


def _ratio(e: Tensor, r: Tensor, lengths: Tensor | None, spec: Ratio, match: Match | None) -> tuple[Tensor, Tensor]:
    if match is not None:
        mixtures, references = match.permutation.shape
        first = torch.arange(mixtures, device=e.device).unsqueeze(-1) * match.estimates
        e = e[(first + match.permutation).flatten()]
    m = moments(e, r, lengths, zero_mean=spec.zero_mean, project=spec.kind == "si_sdr")
    if match is not None:
        poison = torch.ones_like(m.ee).masked_fill(match.failed.repeat_interleave(references), math.nan)
        m = Moments(m.ee, m.rr, m.er, m.error, m.witness * poison)
    if spec.pool > 1:
        m = Moments(*[field.reshape(-1, spec.pool).sum(-1) for field in m])
    scores = formula(m, spec)
    value = scores.value if spec.reduction is None else scores.reduce(spec.reduction)
    return value.to(result_dtype(e, r)), scores.skipped


def _pair_costs(
    e: Tensor, r: Tensor, lengths: Tensor | None, spec: Ratio, estimates: int, references: int
) -> tuple[Tensor, Tensor | None]:
    mixtures, time = r.shape[0] // references, r.shape[1]
    m = pairwise_moments(
        e.reshape(mixtures, estimates, time),
        r.reshape(mixtures, references, time),
        None if lengths is None else lengths.reshape(mixtures, references),
        zero_mean=spec.zero_mean,
        project=spec.kind == "si_sdr",
    )
    return formula(m, spec).reduce("none"), None
