"""STOI's conversion to 10 kHz, with the filter that its reference code uses."""

import math
import operator

import torch
from torch import Tensor
from torch.nn.functional import pad

from .. import kernels
from ..convention import masked
from ..kernels.interface import Polyphase
from .numerics import constant, kaiser_sinc, widest

RATE = 10_000
LANES = 16  # Outputs that share a window of inputs.
WINDOW_BUDGET = 2**22  # Elements of input windows that the plain version gathers at once.
_TAPS_AT_ONCE = 2**18


def plan_for(sample_rate: int, lanes: int) -> Polyphase:
    """The polyphase form of the conversion from `sample_rate`."""
    sample_rate = operator.index(sample_rate)  # Makes torch.compile specialise on it.
    common = math.gcd(RATE, sample_rate)
    up, down = RATE // common, sample_rate // common
    return Polyphase(up, down, 0 if up == down else math.ceil(1040 * max(up, down) / 28.714), lanes)


def resample(signal: Tensor, lengths: Tensor | None, gain: Tensor, sample_rate: int, dtype: torch.dtype) -> Tensor:
    """`(items, time)` at 10 kHz, each row taken as zero past its length and multiplied by its gain.

    The result has at least the precision of `dtype`.
    """
    plan = plan_for(sample_rate, LANES)
    return kernels.fused("resampling.resample", _resample, (signal,), lengths, gain, plan, dtype, weights)


def weights(plan: Polyphase, like: Tensor, dtype: torch.dtype, *, adjoint: bool = False) -> Tensor:
    """The `(groups, window, lanes)` weights of a plan, or of the plan with up and down swapped that is its adjoint."""
    return constant(_weights, like, dtype, plan, plan.down if adjoint else plan.up, dtype)


def _weights(device: torch.device, plan: Polyphase, total: int, dtype: torch.dtype) -> Tensor:
    def taps(time: Tensor) -> Tensor:
        rate = max(plan.up, plan.down)
        return kaiser_sinc(time.double() / rate, max(plan.reach / rate, 0.5), 5.65326)

    # At a rate such as 383,999 Hz the filter has millions of taps, so it is worked out in parts.
    times = range(-plan.reach, plan.reach + 1, _TAPS_AT_ONCE)
    parts = (torch.arange(first, min(first + _TAPS_AT_ONCE, times.stop), device=device) for first in times)
    scale = total / sum(taps(part).sum() for part in parts)

    table = torch.empty(plan.groups, plan.window, plan.lanes, dtype=dtype, device=device)
    groups_at_once = max(_TAPS_AT_ONCE // (plan.window * plan.lanes), 1)
    for first in range(0, plan.groups, groups_at_once):
        group = torch.arange(first, min(first + groups_at_once, plan.groups), device=device).reshape(-1, 1, 1)
        output = group * plan.lanes + torch.arange(plan.lanes, device=device)
        source = plan.start(group) + torch.arange(plan.window, device=device).unsqueeze(-1)  # type: ignore[arg-type]
        table[first : first + groups_at_once] = scale * taps(output * plan.down - source * plan.up)
    return table


def _resample(
    signal: Tensor, lengths: Tensor | None, gain: Tensor, plan: Polyphase, dtype: torch.dtype, _: object
) -> Tensor:
    items, time = signal.shape
    wide, outputs = widest(signal), -(-time * plan.up // plan.down)
    periods, first = max(-(-outputs // plan.outputs), 1), plan.start(0)
    span = plan.start(plan.groups - 1) + plan.window - first
    signal = masked(signal, lengths).to(wide) * gain.to(wide).unsqueeze(-1)
    spans = pad(signal, (-first, (periods - 1) * plan.inputs + span + first - time)).unfold(-1, span, plan.inputs)

    group = torch.arange(plan.groups, device=signal.device).unsqueeze(-1)
    index = plan.start(group) - first + torch.arange(plan.window, device=signal.device)  # type: ignore[arg-type]
    table = weights(plan, signal, wide)
    step = periods if torch.compiler.is_compiling() else max(WINDOW_BUDGET // max(items * index.numel(), 1), 1)
    parts = [_product(part[..., index], table).flatten(-2)[..., : plan.outputs] for part in spans.split(step, 1)]
    return torch.cat(parts, 1).flatten(1)[:, :outputs]


def _product(windows: Tensor, table: Tensor) -> Tensor:
    if table.dtype == torch.float64:
        return torch.einsum("ipgw,gwl->ipgl", windows, table)
    with torch.autocast(table.device.type, enabled=False):
        return torch.einsum("ipgw,gwl->ipgl", windows, table)
