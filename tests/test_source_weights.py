"""A weight for each source, alone and with the other wrappers."""

import itertools

import pytest
import torch
from torch.testing import assert_close

import torch_kudio as tk
from torch_kudio import losses
from torch_kudio.losses import SourceWeightedLoss

WEIGHTS = [0.1, 1.0, 6.0]


def noise(*shape):
    return torch.randn(2, *shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


def side_error(e, r):
    """It needs `(batch, 2, time)`."""
    return ((e[:, 0] - e[:, 1]) - (r[:, 0] - r[:, 1])).abs().mean()


@pytest.mark.parametrize(
    "inner",
    [losses.SISDRLoss(), losses.SumLoss(losses.L1Loss(), losses.PhaseLoss()), torch.nn.MSELoss(), side_error],
    ids=["ratio", "sum", "torch's", "stereo"],
)
@pytest.mark.parametrize("lengths", [None, [900, 500]])
def test_it_is_the_weighted_mean_of_the_sources_losses(inner, lengths):
    e, r = noise(2, 3, 2, 900)
    alone = [losses.SumLoss(inner)(e[:, k], r[:, k], lengths) for k in range(3)]
    expected = sum(weight * loss for weight, loss in zip(WEIGHTS, alone, strict=True)) / sum(WEIGHTS)
    weighted = SourceWeightedLoss(inner, torch.tensor(WEIGHTS, dtype=torch.float64), source_axis=-3)
    assert_close(weighted(e, r, lengths), expected)
    assert_close(losses.SumLoss(weighted)(e, r, lengths), expected)


@pytest.mark.parametrize("around", [lambda loss: loss, losses.SumLoss, lambda loss: losses.AlignedLoss(loss, 8000)])
def test_the_weights_count_in_pits_search(around):
    e, r = noise(12, 3, 200)
    weighted = around(SourceWeightedLoss(losses.MSELoss(reduction="none"), WEIGHTS))
    by_order = [weighted(e[:, list(order)], r).mean(-1) for order in itertools.permutations(range(3))]
    best = losses.PITLoss(weighted)(e, r).mean(-1)
    assert_close(best, torch.stack(by_order).amin(0))
    weighted_afterwards = SourceWeightedLoss(losses.PITLoss(losses.MSELoss()), WEIGHTS, reduction="none")(e, r).mean(-1)
    assert (weighted_afterwards >= best - 1e-12).all() and (weighted_afterwards > best + 1e-3).any()


@pytest.mark.parametrize("who", ["outer", "inner"])
def test_one_wrapper_naming_the_axis_is_enough(who):
    e, r = noise(2, 3, 2, 200)
    outer, inner = (-3, None) if who == "outer" else (None, -3)
    expected = SourceWeightedLoss(losses.L1Loss(), WEIGHTS, source_axis=-3)(r + 0.1 * e, r)
    separated = (r + 0.1 * e).flip(1)
    inside = losses.PITLoss(SourceWeightedLoss(losses.L1Loss(), WEIGHTS, source_axis=inner), source_axis=outer)
    outside = SourceWeightedLoss(losses.PITLoss(losses.L1Loss(), source_axis=inner), WEIGHTS, source_axis=outer)
    assert_close([inside(separated, r), outside(separated, r)], [expected, expected])


@pytest.mark.parametrize("around", [lambda loss: loss, losses.SumLoss, losses.PITLoss])
def test_a_skipped_source_takes_its_weight_with_it(around):
    r = noise(1, 3, 200)[0]
    r[:, 2] = 0
    e = (r * torch.tensor([[1.1], [1.01], [1.0]], dtype=torch.float64)).requires_grad_()  # 20 and 40 dB.
    for last in (0, 1, 8):
        assert around(SourceWeightedLoss(losses.SNRLoss(), [3, 1, last]))(e, r).item() == pytest.approx(-25)
    nothing = around(SourceWeightedLoss(losses.SNRLoss(), [0, 0, 1]))(e, r)
    assert nothing == 0 and not torch.autograd.grad(nothing, e)[0].any()


def test_what_cannot_be_weighted_is_refused():
    e, r = noise(2, 3, 200)
    for weights in ([0, 0, 0], [1, -1, 1], [1, float("nan"), 1], 2, {"vocals": 1}):
        with pytest.raises(tk.InputError, match="weight"):
            SourceWeightedLoss(losses.L1Loss(), weights)
    for wrap in (losses.SumLoss, losses.PITLoss):
        with pytest.raises(tk.InputError, match="2 weights"):
            wrap(SourceWeightedLoss(losses.L1Loss(), [1, 2]))(e, r)
    with pytest.raises(tk.InputError, match="one value for all the sources"):
        SourceWeightedLoss(losses.SASDRLoss(), WEIGHTS)(e, r)
    with pytest.raises(tk.InputError, match="sources, time"):
        SourceWeightedLoss(losses.L1Loss(), WEIGHTS)(e[0, 0], r[0, 0])
    with pytest.warns(tk.KudioWarning, match="source_axis=-3"):
        SourceWeightedLoss(losses.L1Loss(), WEIGHTS)(e[None], r[None])
