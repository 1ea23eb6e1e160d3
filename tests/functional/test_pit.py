"""`pit`, `reorder` and `PITLoss` against brute force and SciPy's assignment solver."""

import functools
import itertools
import math

import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment

import torch_kudio as tk
from torch_kudio import losses, metrics


def blends(references, estimates=None, *, mixtures=3, time=400, device="cpu"):
    """Estimates that each hold some of every source, so that no greedy choice finds the best order."""
    generator, estimates = torch.Generator().manual_seed(references), estimates or references
    r = torch.randn(mixtures, references, time, generator=generator)
    r = r * (0.2 + torch.rand(mixtures, references, 1, generator=generator)) + 0.1
    e = torch.rand(mixtures, estimates, references, generator=generator) @ r / references**0.5
    return (e + 0.1 * torch.randn(e.shape, generator=generator)).to(device), r.to(device)


def shuffled(order, *, mixtures=2, time=400):
    """Good estimates, of which number `order[i]` belongs to reference i."""
    r, noise = torch.randn(2, mixtures, len(order), time, generator=torch.Generator().manual_seed(0))
    return (r + 0.1 * noise)[:, np.argsort(order)], r


def mean_error(e, r, lengths=None, power=1):
    if lengths is None:
        return (e - r).abs().pow(power).mean(-1)
    live = torch.arange(e.shape[-1], device=e.device) < lengths.unsqueeze(-1)
    return torch.where(live, e - r, 0).abs().pow(power).sum(-1) / lengths


def brute_force(metric, e, r, maximize):
    """The scores and the order of each mixture, by scoring every order."""
    orders = torch.tensor(list(itertools.permutations(range(e.shape[1]), r.shape[1])), device=e.device)
    scores = metric(e[:, orders], r.unsqueeze(1).expand(-1, len(orders), -1, -1))
    totals = scores.double().nansum(-1) if scores.ndim == 3 else scores
    best = (totals if maximize else -totals).argmax(-1)
    return scores[torch.arange(len(e)), best], orders[best]


CRITERIA = {
    "si_sdr": (tk.si_sdr, True),
    "si_sdr with mean": (functools.partial(tk.si_sdr, zero_mean=False), True),
    "snr": (tk.snr, True),
    "snr without mean": (functools.partial(tk.snr, zero_mean=True), True),
    "sdi": (tk.sdi, False),
    "sa_sdr": (tk.sa_sdr, True),
    "segmental_snr": (functools.partial(tk.segmental_snr, frame_length=100, hop_length=50), True),
    "sdr": (functools.partial(tk.sdr, filter_length=4), True),
    "SISDRLoss": (losses.SISDRLoss(reduction="none"), False),
    "capped SNRLoss": (losses.SNRLoss(max_db=2, reduction="none"), False),
    "SASDRLoss": (losses.SASDRLoss(reduction="none"), False),
    "SDRLoss": (losses.SDRLoss(filter_length=4, reduction="none"), False),
}


@pytest.mark.parametrize("name", CRITERIA)
def test_equals_brute_force_in_the_metrics_own_direction(device, form, name):
    metric, maximize = CRITERIA[name]
    for sizes in [(1, 1), (2, 2), (4, 4), (1, 3), (3, 5), (2, 8)]:
        e, r = blends(*sizes, device=device)
        torch.testing.assert_close(tuple(tk.pit(metric, e, r)), brute_force(metric, e, r, maximize))


@pytest.mark.parametrize("sizes", [(5, 5), (6, 6), (7, 7), (13, 20), (20, 20)], ids=str)
@pytest.mark.parametrize("name", ["si_sdr", "sdi", "sdr"])
def test_many_sources_equal_scipy(device, form, name, sizes):
    metric, maximize = CRITERIA[name]
    e, r = blends(*sizes, device=device)
    scores, permutation = tk.pit(metric, e, r)
    for mixture, matrix in enumerate(metric(e.unsqueeze(1), r.unsqueeze(2)).cpu()):
        rows, columns = linear_sum_assignment(matrix.numpy(), maximize)
        assert permutation[mixture].tolist() == columns.tolist()
        torch.testing.assert_close(scores[mixture].cpu(), matrix[rows, columns])


@pytest.mark.parametrize("maximize", [False, True])
@pytest.mark.parametrize("metric", [tk.si_sdr, tk.sdi, losses.SNRLoss(reduction="none"), mean_error])
def test_maximize_sets_the_direction(form, metric, maximize):
    e, r = blends(3, 4)
    torch.testing.assert_close(tuple(tk.pit(metric, e, r, maximize=maximize)), brute_force(metric, e, r, maximize))


def test_a_pooled_ratio_refuses_the_wrong_direction():
    for metric, maximize in ((tk.sa_sdr, False), (losses.SASDRLoss(), True)):
        with pytest.raises(tk.InputError, match="leave maximize out"):
            tk.pit(metric, *blends(3), maximize=maximize)


def test_pes_is_minimised_and_stoi_maximised():
    r = tk.samples.noisy_pair(clips=2, seconds=1)[1]
    r[0, :2000], r[1, -2000:] = 0, 0
    for metric, options in ((tk.pes, {"frame_length": 1000}), (tk.stoi, {"sample_rate": 16000})):
        scores, permutation = tk.pit(metric, r.flip(0), r, **options)
        assert permutation.tolist() == [1, 0]
        torch.testing.assert_close(scores, metric(r, r, **options))


def test_eps_does_not_prefer_an_estimate_that_mutes_the_source():
    """An estimate without silent frames has no EPS, which is the best case however quiet the reference is."""
    r = 1e-3 * shuffled([0], mixtures=1)[1][0]
    e = torch.cat([r * (torch.arange(400) < 200), r])
    assert tk.pit(tk.eps, e, r, frame_length=100).permutation.tolist() == [1]


@pytest.mark.parametrize("sources", [3, 8])
@pytest.mark.parametrize("name", ["si_sdr", "sdi", "sdr"])
def test_a_silent_source_gets_the_estimate_left_over(device, form, name, sources):
    order = np.roll(np.arange(sources), 1).tolist()
    e, r = (x.to(device) for x in shuffled(order))
    r[0, 1] = 0
    scores, permutation = tk.pit(CRITERIA[name][0], e, r)
    assert permutation.tolist() == [order, order]
    assert scores.isnan().nonzero().tolist() == [[0, 1]]


def test_equal_scores_keep_the_given_order(form):
    for sources in (4, 9):
        _, r = blends(sources)
        assert tk.pit(tk.si_sdr, 0 * r, r).permutation.tolist() == [list(range(sources))] * 3


@pytest.mark.parametrize("sizes", [(3, 3), (2, 4), (7, 8)], ids=str)
@pytest.mark.parametrize("gradients", [False, True])
@pytest.mark.parametrize("metric", [tk.si_sdr, tk.sa_sdr, CRITERIA["sdr"][0], lambda e, r: -mean_error(e, r)])
def test_nan_fails_its_own_mixture_only(device, form, metric, gradients, sizes):
    e, r = blends(*sizes, device=device)
    expected = tk.pit(metric, e, r, maximize=True)
    e[1, -1, 17] = math.nan
    scores, permutation = tk.pit(metric, e.requires_grad_(gradients), r, maximize=True)
    assert scores[1].isnan().all() and permutation[1].tolist() == list(range(sizes[0]))
    torch.testing.assert_close((scores[::2], permutation[::2]), (expected.scores[::2], expected.permutation[::2]))


@pytest.mark.parametrize("gradients", [False, True])
@pytest.mark.parametrize("metric", [tk.si_sdr, tk.sa_sdr, CRITERIA["sdr"][0], mean_error])
def test_the_padding_does_not_choose_the_order(device, form, metric, gradients):
    e, r = (x.to(device) for x in shuffled([1, 2, 0]))
    e[0, :, 100:], e[1, :, 333:] = 10 * r[0, :, 100:], math.nan
    maximize = metric is not mean_error
    scores, permutation = tk.pit(metric, e.requires_grad_(gradients), r, lengths=[100, 333], maximize=maximize)
    assert permutation.tolist() == [[1, 2, 0]] * 2
    for item, length in enumerate([100, 333]):
        torch.testing.assert_close(scores[item], metric(e[item, [1, 2, 0], :length], r[item, :, :length]))


@pytest.mark.parametrize("name", ["si_sdr", "sa_sdr", "sdr"])
def test_each_reference_may_have_its_own_length(form, name):
    metric, lengths = CRITERIA[name][0], torch.tensor([[400, 90, 250], [50, 400, 0]])
    e, r = shuffled([2, 0, 1])
    scores, permutation = tk.pit(metric, e, r, lengths=lengths)
    assert permutation.tolist() == [[2, 0, 1]] * 2
    torch.testing.assert_close(scores, metric(e[:, [2, 0, 1]], r, lengths=lengths), equal_nan=True)


def test_a_foreign_callable_gets_options_and_needs_a_direction():
    e, r = blends(3)
    expected = brute_force(functools.partial(mean_error, power=2), e, r, False)
    torch.testing.assert_close(tuple(tk.pit(mean_error, e, r, maximize=False, power=2)), expected)
    with pytest.raises(tk.InputError, match="maximize="):
        tk.pit(mean_error, e, r)
    with pytest.raises(tk.InputError, match="one value per item"):
        tk.pit(torch.nn.functional.mse_loss, e, r, maximize=False)


def test_a_callable_that_cannot_score_a_muted_estimate_does_not_prefer_it():
    def cosine_in_db(e, r):
        return 20 * ((e * r).sum(-1).abs() / e.norm(dim=-1) / r.norm(dim=-1)).log10()

    e, r = shuffled([0])
    scores, permutation = tk.pit(cosine_in_db, torch.cat([0 * e, e], 1), r, maximize=True)
    assert permutation.tolist() == [[1], [1]] and scores.isfinite().all()


def test_an_infinite_score_does_not_hide_the_other_sources():
    def unguarded_snr(e, r):
        return 10 * (r.square().sum(-1) / (e - r).square().sum(-1)).log10()

    for order in ([0, 2, 1], [0, 6, 5, 4, 3, 2, 1]):
        e, r = shuffled(order)
        e[:, 0] = r[:, 0]
        assert tk.pit(unguarded_snr, e, r, maximize=True).permutation.tolist() == [order] * 2


def test_leading_axes_broadcast():
    e, r = blends(3, mixtures=4)
    got = tk.pit(tk.si_sdr, e.reshape(2, 2, 3, -1), r[None, :1])
    expected = tk.pit(tk.si_sdr, e, r[:1].repeat(4, 1, 1))
    torch.testing.assert_close(tuple(got), tuple(x.reshape(2, 2, 3) for x in expected))
    torch.testing.assert_close(tuple(tk.pit(tk.si_sdr, e[0].numpy(), r[0].numpy())), tuple(x[0] for x in expected))


@pytest.mark.parametrize("shapes", [[(400,), (400,)], [(2, 400), (3, 400)], [(21, 400), (21, 400)]], ids=str)
def test_bad_numbers_of_sources_are_refused(shapes):
    with pytest.raises(tk.InputError, match=r"sources, time.*at most 20"):
        tk.pit(tk.si_sdr, *map(torch.ones, shapes))


def test_misplaced_options_are_refused():
    with pytest.raises(TypeError, match="zero_means"):
        tk.pit(tk.si_sdr, *blends(2), zero_means=True)
    with pytest.raises(tk.InputError, match="zero_mean"):
        tk.pit(losses.SISDRLoss(), *blends(2), zero_mean=True)


@pytest.mark.parametrize("wrong", ["si_sdr", losses.SISDRLoss, torch.ones(2, 400), metrics.SISDR()])
@pytest.mark.parametrize("maximize", [None, True])
def test_what_is_not_a_metric_is_refused(wrong, maximize):
    with pytest.raises(tk.InputError, match="a function such as si_sdr or a loss"):
        tk.pit(wrong, *blends(2), maximize=maximize)


def test_reorder_takes_a_stored_permutation_and_refuses_the_scores():
    e, r = blends(3)
    match = tk.pit(tk.si_sdr, e, r)
    for stored in (match.permutation.tolist(), match.permutation.numpy(), match.permutation.byte()):
        assert torch.equal(tk.reorder(e, stored), tk.reorder(e, match.permutation))
    for wrong in (match, match.scores, match.permutation > 0):
        with pytest.raises(tk.InputError, match=r"\.permutation"):
            tk.reorder(e, wrong)


def test_reorder_gives_the_estimates_that_were_scored(device):
    e, r = blends(3, 5, device=device)
    scores, permutation = tk.pit(tk.si_sdr, e, r)
    ordered = tk.reorder(e.requires_grad_(), permutation)
    torch.testing.assert_close(tk.si_sdr(ordered, r), scores)
    ordered.sum().backward()
    assert torch.equal(e.grad[..., 0], torch.zeros(3, 5, device=device).scatter(1, permutation, 1))
    with pytest.raises(tk.InputError, match=r"\(2, 5, 400\).*\(3, 3\)"):
        tk.reorder(e[:2], permutation)


def test_reorder_takes_any_array_that_pit_takes():
    e = np.arange(12, dtype=">i2").reshape(3, 4)[:, ::-1]
    e.flags.writeable = False
    assert tk.reorder(e, torch.tensor([2, 0])).tolist() == e[[2, 0]].tolist()


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize(
    "loss",
    [losses.SISDRLoss, losses.SDILoss, losses.SASDRLoss, functools.partial(losses.SDRLoss, filter_length=4)],
    ids=["si_sdr", "sdi", "sa_sdr", "sdr"],
)
def test_pit_loss_is_the_loss_in_the_best_order(device, form, loss, reduction):
    e, r = blends(3, 4, device=device)
    r[1, 2] = 0
    permutation = brute_force(loss(reduction="none"), e, r, False)[1]
    e.requires_grad_()
    expected = loss(reduction=reduction)(tk.reorder(e, permutation), r)
    for wrapper in (losses.PITLoss(loss(reduction=reduction)), losses.PITLoss(loss(), reduction=reduction)):
        got = wrapper(e, r)
        torch.testing.assert_close(got, expected)
        torch.testing.assert_close(*(torch.autograd.grad(x.sum(), e, retain_graph=True) for x in (got, expected)))


@pytest.mark.parametrize("function", [mean_error, tk.sdi])
def test_pit_loss_minimises_and_reduces_a_plain_function(form, function):
    e, r = blends(3)
    e.requires_grad_()
    got, expected = losses.PITLoss(function)(e, r), brute_force(function, e, r, False)[0].mean()
    torch.testing.assert_close(got, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x, e) for x in (got, expected)))


def test_pit_loss_keeps_a_foreign_nan_out_of_the_gradient():
    def relative_error(e, r):
        return ((e - r).square().sum(-1) / r.square().sum(-1)).log() + r.square().sum(-1).log()

    e, r = shuffled([1, 2, 0])
    r[0, 1] = 0
    loss = losses.PITLoss(relative_error)(e.requires_grad_(), r)
    loss.backward()
    assert loss.isfinite() and e.grad.isfinite().all()
    assert (~e.grad.any(-1)).nonzero().tolist() == [[0, 2]]


def test_pit_loss_aligns_each_pair():
    e, r = shuffled([1, 2, 0], time=2000)
    e = torch.stack([e[:, index].roll(shift, -1) for index, shift in enumerate([5, -20, 0])], 1)
    loss = losses.PITLoss(losses.AlignedLoss(losses.SISDRLoss(), 16000, max_seconds=0.01))
    assert loss(e, r).item() == pytest.approx(-20, abs=0.3)


@pytest.mark.parametrize("wrong", [tk.si_sdr, functools.partial(tk.stoi, sample_rate=16000), losses.SISDRLoss])
def test_pit_loss_refuses_a_score_or_a_class(wrong):
    with pytest.raises(tk.InputError, match="wraps a loss"):
        losses.PITLoss(wrong)
