"""A user's loss gives its own value inside the wrappers, and its NaN is never dropped in silence."""

import copy
import itertools
import math
import pickle

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import torch_kudio as tk
from torch_kudio import losses

from .properties.test_devices import host_reads
from .support.cases import with_gradients

pytestmark = pytest.mark.filterwarnings("error::torch_kudio.KudioWarning")
WEIGHTS = torch.tensor([1.0, 0.1, 5.0])


def stems(*shape):
    generator = torch.Generator().manual_seed(1)
    r = torch.randn(*shape, 400, generator=generator)
    return r + torch.rand(*shape, 1, generator=generator) * torch.randn(*shape, 400, generator=generator), r


def weighted(estimate, reference):
    return ((estimate - reference).abs().flatten(2).mean(-1) * WEIGHTS).mean()


def weighted_by_clip(estimate, reference):
    return ((estimate - reference).abs().flatten(2).mean(-1) * WEIGHTS).mean(1)


def with_mixture_term(estimate, reference):
    axis = -3 if estimate.ndim == 4 else -2
    return (estimate - reference).abs().mean() + (estimate.sum(axis) - reference.sum(axis)).abs().mean()


def relative(estimate, reference):
    return ((estimate - reference).square().sum(-1) / reference.square().sum(-1)).log().sin().mean()


class Broken(losses.Loss):
    def each(self, estimate, reference):
        return (-estimate.square().sum(-1)).sqrt()


@pytest.mark.parametrize("wrap", [lambda loss: loss, losses.SumLoss, losses.PITLoss])
def test_a_nan_warns_unless_the_class_says_what_it_means(wrap):
    e, r = stems(2, 3)
    with pytest.warns(tk.KudioWarning, match="Broken is NaN.*not silent.*nan_means"):
        assert wrap(Broken())(e, r) == 0
    assert wrap(Broken())(e, 0 * r) == 0
    value, gradient, _ = with_gradients(wrap(type("Skips", (Broken,), {"nan_means": "skip"})()), e, r)
    assert value == 0 and not gradient.any()
    value, gradient, _ = with_gradients(wrap(type("Fails", (Broken,), {"nan_means": "fail"})()), e, r)
    assert value.isnan() and gradient.isnan().all()


def test_a_nan_from_a_function_warns_too():
    with pytest.warns(tk.KudioWarning, match="lambda is NaN"):
        assert losses.SumLoss(lambda e, r: math.nan * e.mean())(*stems(2, 3)) == 0


@pytest.mark.parametrize("meaning", ["skip", "fail"])
def test_a_loss_that_says_what_nan_means_reads_nothing_on_the_host(meaning):
    class Peak(losses.Loss):
        nan_means = meaning

        def each(self, estimate, reference, lengths):
            return (estimate - reference).abs().amax(-1)

    assert host_reads(Peak()) <= {"as_lengths"}


def test_an_empty_item_is_skipped_even_if_nan_fails():
    loss = type("Fails", (losses.Loss,), {"nan_means": "fail", "each": lambda self, e, r: (e - r).abs().mean(-1)})()
    e, r = stems(2)
    assert_close(loss(e, r, [0, 400]), tk.l1(e[1], r[1]))


@pytest.mark.parametrize("function", [weighted, weighted_by_clip, with_mixture_term])
@pytest.mark.parametrize("channels", [(), (2,)])
def test_a_function_of_the_whole_batch_gives_its_own_value(function, channels):
    e, r = stems(2, 3, *channels)
    axis = -2 - len(channels)
    expected = with_gradients(lambda x, y, lengths: function(x, y).mean(), e, r)
    assert_close(with_gradients(losses.SumLoss(function), e, r), expected)
    assert_close(losses.SumLoss(function, reduction="none")(e, r).mean(), expected[0])
    assert_close(losses.AlignedLoss(function, 16000, max_seconds=0.001, source_axis=axis)(e, r), expected[0])
    mixed_up = torch.stack([e[0, [2, 0, 1]], e[1, [1, 0, 2]]])
    assert_close(losses.PITLoss(function, source_axis=axis)(mixed_up, r), expected[0])

    padded = e.clone()
    padded[1, ..., 300:] = math.nan
    alone = (function(e[:1], r[:1]).mean() + function(e[1:, ..., :300], r[1:, ..., :300]).mean()) / 2
    assert_close(losses.SumLoss(function)(padded, r, [400, 300]), alone)
    assert_close(losses.PITLoss(function, source_axis=axis)(padded.flip(1), r, [400, 300]), alone)


def test_the_search_follows_the_function_s_weights():
    e, r = stems(1, 3)[0], stems(2, 3)[1][1:]
    e = e * torch.tensor([0.1, 1, 3])[:, None]
    least = min(weighted(e[:, order], r) for order in itertools.permutations(range(3)))
    assert_close(losses.PITLoss(weighted)(e, r), least)

    outputs = stems(1, 4)[0]
    remixes = (nn.functional.one_hot(torch.tensor(way), 3).float().T for way in itertools.product(range(3), repeat=4))
    assert_close(losses.MixITLoss(weighted)(outputs, r), min(weighted(remix @ outputs, r) for remix in remixes))


def test_a_function_is_called_once_on_an_unpadded_batch():
    shapes = []

    def watched(estimate, reference):
        shapes.append(estimate.shape)
        return (estimate - reference).abs().mean()

    e, r = stems(2, 3, 2)
    losses.SumLoss(watched)(e, r)
    losses.SumLoss(watched)(e, r, [300, 300])
    assert shapes == [(2, 3, 2, 400), (2, 3, 2, 300)]


def test_a_loss_of_single_waveforms_keeps_a_value_for_each():
    e, r = stems(2, 3)
    lengths = torch.tensor([[400, 300, 200], [100, 400, 400]])
    assert_close(losses.PITLoss(nn.L1Loss(), reduction="none")(e.flip(1), r), tk.l1(e, r))
    assert_close(losses.PITLoss(nn.L1Loss())(e.flip(1), r, lengths), tk.l1(e, r, lengths=lengths).mean())
    many_e, many_r = stems(1, 7)
    assert_close(losses.PITLoss(nn.L1Loss())(many_e.flip(1), many_r), tk.l1(many_e, many_r).mean())
    with pytest.warns(tk.KudioWarning, match="more than 256 ways"):
        losses.PITLoss(with_mixture_term)(many_e, many_r)


def test_a_loss_that_adds_up_gives_its_sum():
    e, r = stems(4)
    total = nn.L1Loss(reduction="sum")
    for reduction in ("mean", "sum"):
        assert_close(losses.SumLoss(total, reduction=reduction)(e, r), total(e, r))
        padded = losses.SumLoss(total, reduction=reduction)(e, r, [400, 400, 400, 100])
        assert_close(padded, total(e[:3], r[:3]) + total(e[3, :100], r[3, :100]))


def test_a_silent_reference_costs_a_whole_batch_function_only_its_item():
    e, r = stems(3)
    r[1] = 0
    value, gradient, _ = with_gradients(losses.SumLoss(relative), e, r)
    assert_close(value, relative(e[::2], r[::2]))
    assert gradient.isfinite().all() and not gradient[1].any()


def test_a_function_with_two_meanings_warns():
    def distance(estimate, reference):
        return (estimate - reference).flatten(1).norm(dim=1)

    e, r = stems(2, 3)
    with pytest.warns(tk.KudioWarning, match="It gets them one by one"):
        assert_close(losses.PITLoss(distance)(e.flip(1), r), (e - r).norm(dim=-1).mean())


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("CUDA out of memory"), MemoryError()])
def test_out_of_memory_is_passed_on(error):
    def hungry(estimate, reference):
        raise error

    each = type("Hungry", (losses.Loss,), {"each": staticmethod(hungry)})()
    for call in (each, losses.SumLoss(hungry), losses.PITLoss(hungry), lambda e, r: tk.score(e, r, 16000, hungry)):
        with pytest.raises(type(error)):
            call(*stems(2, 3))


def test_a_function_that_counts_its_axes_from_the_front_warns():
    def cosine(estimate, reference):
        return -nn.functional.cosine_similarity(estimate, reference, dim=1).mean()

    e, r = stems(2, 3)
    for wrapper in (losses.PITLoss(cosine), losses.AlignedLoss(cosine, 16000)):
        with pytest.warns(tk.KudioWarning, match="its axis 1 is not time"):
            wrapper(e, r)


def test_items_that_get_the_value_of_their_clip_warn():
    e, r = stems(2, 3)
    loss = losses.PITLoss(with_mixture_term, reduction="none")
    loss(e[:, :1], r[:, :1])  # What is learnt of one source does not hold for three.
    with pytest.warns(tk.KudioWarning, match="value of its whole clip"):
        assert_close(loss(e, r)[1], with_mixture_term(e[1:], r[1:]).expand(3))


def test_a_loss_that_padding_changes_warns():
    loss = losses.SumLoss(lambda e, r: (e - r).square().sum() / r.square().sum())
    loss(*stems(2))
    with pytest.warns(tk.KudioWarning, match="the two do not compare"):
        loss(*stems(2), [400, 399])


def test_a_silent_stem_costs_only_itself_or_warns():
    e, r = stems(2, 3)
    r[:, 1] = 0
    assert_close(losses.SumLoss(relative)(e, r), relative(e[:, ::2], r[:, ::2]))
    with pytest.warns(tk.KudioWarning, match="NaN for items whose reference is not silent"):
        losses.PITLoss(lambda e, r: relative(e, r) + with_mixture_term(e, r))(e, r)


def test_a_function_that_leaves_out_silence_has_a_finite_gradient():
    e, r = stems(3)
    r[1] = 0
    loss = losses.SumLoss(lambda e, r: ((e * r).sum(-1) / r.square().sum(-1)).nanmean())
    assert with_gradients(loss, e, r)[1].isfinite().all()


def test_padding_within_a_clip_is_left_out_or_warned_of():
    ones, lengths = torch.ones(1, 3, 100), [[100, 50, 100]]
    assert losses.SumLoss(nn.L1Loss())(2 * ones, ones, lengths) == 1
    with pytest.warns(tk.KudioWarning, match="scores the padding of the shorter"):
        losses.SumLoss(weighted)(2 * ones, ones, lengths)


def test_a_subclass_of_a_wrapper_changes_its_terms():
    class Halved(losses.PITLoss):
        def parts(self, estimate, reference, lengths=None):
            return super().parts(estimate / 2, reference, lengths)

    class HalvedSum(losses.SumLoss):
        def whole_parts(self, estimate, reference, lengths):
            return super().whole_parts(estimate / 2, reference, lengths)

    class HalvedPooled(losses.SASDRLoss):
        def scores(self, estimate, reference, lengths=None):
            return super().scores(estimate / 2, reference, lengths)

    e, r = stems(2, 3)
    for loss in (Halved(losses.SASDRLoss()), HalvedSum(losses.SASDRLoss()), losses.PITLoss(HalvedPooled())):
        assert_close(loss(e, r), losses.SASDRLoss()(e / 2, r))


def test_a_plain_function_works_under_vmap_and_on_meta_tensors():
    e, r = stems(1, 2, 3)
    assert_close(torch.vmap(losses.PITLoss(with_mixture_term))(e.flip(2), r)[0], with_mixture_term(e[0], r[0]))
    assert losses.PITLoss(nn.L1Loss())(e[0].to("meta"), r[0].to("meta")).is_meta


def test_wrappers_can_be_copied_after_use():
    e, r = stems(2, 3)
    loss = losses.PITLoss(losses.SumLoss(weighted, losses.SNRLoss()))
    value = loss(e, r)
    assert copy.deepcopy(loss)(e, r) == pickle.loads(pickle.dumps(loss))(e, r) == value


def of_two_axes(estimate, reference):
    return torch.mm(estimate - reference, (estimate - reference).T).diagonal().mean()


class Peak(losses.Loss):
    def each(self, reference, estimate):
        return (estimate - 2 * reference).abs().amax(-1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "build",
    [
        Peak,
        lambda: losses.SumLoss(weighted, nn.L1Loss()),
        lambda: losses.PITLoss(with_mixture_term),
        lambda: losses.PITLoss(nn.L1Loss()),
        lambda: losses.PITLoss(of_two_axes),
        lambda: losses.PITLoss(losses.SASDRLoss()),
    ],
    ids=["each", "sum", "pit_of_clips", "pit_of_items", "two_axes", "built_in"],
)
def test_compiled_equals_eager(build):
    torch.compiler.reset()
    e, r = stems(2, 3)
    compiled = torch.compile(build(), fullgraph=True, backend="aot_eager", dynamic=True)
    for time in (400, 300):
        pair = (e[..., :time].flip(1), r[..., :time].clone())
        assert_close(with_gradients(compiled, *pair), with_gradients(build(), *pair))
