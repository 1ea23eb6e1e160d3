"""Moving the source axis, adding channels or reordering the estimates changes only what it should."""

import functools
import itertools
import warnings

import pytest
import torch
from torch.testing import assert_close

import torch_kudio as tk
from torch_kudio import losses
from torch_kudio.catalog import CATALOG

from .test_by_name import RATE, entry  # noqa: F401

same = functools.partial(assert_close, equal_nan=True, atol=2e-4, rtol=1e-4)
LENGTHS = [9000, 8200]


@functools.cache
def _signals():
    noisy, r = (0.5 * x.reshape(2, 2, 2, -1) for x in tk.samples.noisy_pair(clips=8, seconds=9000 / RATE, snr_db=15))
    r = r + 1e-3 * noisy.flip(-1)
    return r + (noisy - r) * torch.tensor([0.3, 1.0])[:, None, None] + 0.1 * r.flip(1), r


def signals():
    """`(batch, sources, channels, time)`, with all three axes of one size, so that no shape gives a mistake away."""
    return tuple(x.clone() for x in _signals())


@pytest.mark.filterwarnings("ignore::torch_kudio.errors.ItemWarning")  # A mixture is far from a quiet source.
def test_every_metric_by_name(entry):  # noqa: F811
    if entry.name == "dnsmos":
        pytest.skip("it takes no reference, and so has no sources to match")
    e, r = signals()
    mixture = r.sum(1)

    def scores(e, r, mixture, **options):
        return tk.score(e, r, RATE, entry, mixture=mixture, permute=True, workers=0, **options)

    expected = scores(e, r, mixture, source_axis=-3, lengths=LENGTHS)
    reordered = torch.stack([e[0], e[1].flip(0)])
    same(scores(reordered, r, mixture, source_axis=1, lengths=LENGTHS), expected)
    if entry.axes == 2:  # Stems have their one layout, and pool their channels, whose order is then all the same.
        same(scores(e.flip(2), r.flip(2), mixture.flip(1), lengths=LENGTHS), expected)
        return

    def part(select):
        return {name: select(value) for name, value in expected.items()}

    same(scores(reordered[:, :, 1], r[:, :, 1], mixture[:, 1], lengths=LENGTHS), part(lambda value: value[..., 1]))
    e, r = e[:, :, 1].transpose(0, 1), r[:, :, 1].transpose(0, 1)
    sources_first = scores(e, r, mixture[:, 1], source_axis=0, lengths=[LENGTHS])
    same(sources_first, part(lambda value: value[..., 1].t()))


def _none(loss, *arguments, **options):
    return lambda source_axis: loss(*arguments, source_axis=source_axis, reduction="none", **options)


def _function(function, pick=lambda result: result, **options):
    return lambda source_axis: (
        lambda e, r, lengths: pick(function(e, r, lengths=lengths, source_axis=source_axis, **options))
    )


def _pit(metric, **options):
    return _function(functools.partial(tk.pit, metric), lambda result: result.scores, **options)


# Each takes a source axis, and gives a function of the signals and their lengths.
IN_ORDER = {
    "sa_sdr": _function(tk.sa_sdr),
    "bss_eval": _function(tk.bss_eval, sum, filter_length=8),
    "SASDRLoss": _none(losses.SASDRLoss),
    "sum": lambda axis: losses.SumLoss(losses.SASDRLoss(source_axis=axis), losses.L1Loss(), reduction="none"),
}
MATCHING = {
    "pit": _pit(tk.si_sdr),
    "pit_unfused": _pit(tk.l1),
    "pit_pooled": _pit(tk.sa_sdr),
    "PITLoss": _none(losses.PITLoss, losses.SNRLoss()),
    "PITLoss_pooled": _none(losses.PITLoss, losses.SASDRLoss()),
    "PITLoss_sum": _none(losses.PITLoss, losses.SumLoss(losses.SASDRLoss(), losses.L1Loss())),
    "PITLoss_function": _none(losses.PITLoss, torch.nn.L1Loss()),
    "PITLoss_aligned": _none(losses.PITLoss, losses.AlignedLoss(losses.SNRLoss(), RATE, max_seconds=0.001)),
    "PITLoss_inner_axis": lambda axis: losses.PITLoss(losses.SASDRLoss(source_axis=axis), reduction="none"),
    "MixITLoss": _none(losses.MixITLoss, losses.SNRLoss()),
    "MixITLoss_pooled": _none(losses.MixITLoss, losses.SASDRLoss()),
    "MixITLoss_unfused": _none(losses.MixITLoss, losses.L1Loss()),
}
WITH_SOURCES = IN_ORDER | MATCHING


@pytest.mark.filterwarnings("error::torch_kudio.KudioWarning")
@pytest.mark.parametrize("name", WITH_SOURCES)
def test_every_function_and_wrapper(name, device):
    with_axis = WITH_SOURCES[name]
    noise, r = torch.randn(2, 2, 2, 2, 9000, generator=torch.Generator().manual_seed(0)).to(device)
    e = r + 0.1 * r.flip(1) + noise * torch.linspace(0.1, 0.5, 8, device=device).reshape(2, 2, 2, 1)
    lengths = torch.tensor([[9000, 7000], [8000, 8500]])
    by_channel = [with_axis(None)(e[:, :, channel], r[:, :, channel], lengths) for channel in range(2)]
    expected = torch.stack(by_channel, -1)
    if name in MATCHING:
        e = torch.stack([e[0], e[1].flip(0)])
    for axis in (-3, 1):
        same(with_axis(axis)(e, r, lengths), expected)
    same(with_axis(0)(e[1], r[1], lengths[1]), expected[1])

    with pytest.warns(tk.KudioWarning, match="second-last is taken for the sources") as caught:
        unsure = with_axis(None)(e, r, lengths)
    assert len(caught) == 1
    same(unsure, with_axis(-2)(e, r, lengths))
    for wrong in (-1, 3, -5, "sources"):
        with pytest.raises(tk.InputError, match="no axis before time"):
            with_axis(wrong)(e, r, lengths)


def test_by_name_warns_of_four_axes_only_if_it_has_sources():
    e, r = signals()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        tk.score(e, r, RATE, "snr")
    for call in (lambda: tk.score(e, r, RATE, "sir(filter_length=8)"), lambda: tk.metrics.SASDR()(e, r)):
        with pytest.warns(tk.KudioWarning, match="source_axis=-3"):
            call()


def test_framewise_takes_the_axis_of_its_signals():
    e, r = signals()
    options = {"frame_length": 4400, "lengths": LENGTHS}
    by_channel = [tk.framewise(tk.sa_sdr, e[:, :, channel], r[:, :, channel], **options) for channel in range(2)]
    same(tk.framewise(tk.sa_sdr, e, r, source_axis=1, **options), torch.stack(by_channel, 1))


def test_the_channels_of_a_source_share_one_delay():
    _, r = signals()
    e = torch.stack([1.01 * r[:, :, 0], 1.1 * r[:, :, 1].roll(8, -1) + 0.02 * r[:, :, 0]], 2)
    expected = -tk.snr(e, r).mean()
    same(-tk.score(e, r, RATE, "snr", align=True, source_axis=-3)["snr"].mean(), expected)
    same(losses.AlignedLoss(losses.SNRLoss(), RATE, source_axis=1)(e, r), expected)
    same(losses.PITLoss(losses.AlignedLoss(losses.SNRLoss(), RATE), source_axis=-3)(e.flip(1), r), expected)
    for call in (lambda: tk.score(e, r, RATE, "snr", align=True), lambda: tk.align(e, r, RATE)):
        with pytest.warns(tk.KudioWarning, match="source_axis=-3"):
            call()


def test_aligning_before_matching_warns():
    with pytest.warns(tk.KudioWarning, match=r"Write PITLoss\(AlignedLoss"):
        losses.AlignedLoss(losses.PITLoss(losses.SNRLoss()), RATE)


def test_two_axes_for_one_loss_are_refused():
    with pytest.raises(tk.InputError, match="both -2 and -3"):
        losses.PITLoss(losses.SASDRLoss(source_axis=-3), source_axis=-2)(*signals())


@pytest.mark.parametrize(
    ("metric", "options"),
    [(tk.usdr, {}), (tk.csdr, {"sample_rate": 1000}), (tk.csdr, {"sample_rate": 1000, "source_axis": -3})],
)
def test_pit_of_stems_scores_each_stem(metric, options):
    r = torch.randn(2, 4, 2, 3000, generator=torch.Generator().manual_seed(0))
    e = r * (1 + torch.tensor([0.01, 0.1, 0.3, 0.9]))[:, None, None]
    scores, permutation = tk.pit(metric, e[:, [2, 0, 3, 1]], r, lengths=[3000, 2500], **options)
    assert scores.tolist() == [pytest.approx([40, 20, 10.458, 0.915], abs=1e-3)] * 2
    assert permutation.tolist() == [[1, 3, 0, 2]] * 2


@pytest.mark.parametrize("align", [False, True])
def test_a_silent_reference_gets_the_quietest_spare_output(align):
    speech = tk.samples.noisy_pair(clips=3, seconds=1)[1]
    r = torch.stack([speech[0], 0 * speech[0]])
    e = torch.stack([1.01 * speech[0], 1e-4 * speech[1], speech[2]])
    for order in itertools.permutations(range(3)):
        scores = tk.score(e[list(order)], r, RATE, "sa_sdr", permute=True, align=align)
        assert scores["sa_sdr"].item() == pytest.approx(40, abs=0.01)


def test_a_function_with_several_outputs_gives_them_all():
    e, r = signals()
    expected = tk.bss_eval(e, r, filter_length=8, source_axis=-3)
    for layout in ({"source_axis": -3}, {"stems": True}):
        scores = tk.score(e, r, RATE, tk.measure(tk.bss_eval, filter_length=8), **layout)
        same(scores, {f"bss_eval_{key}": value for key, value in expected._asdict().items()})
    assert [output.key for output in tk.measure(tk.bss_eval_v4).outputs] == list(tk.BSSEvalV4._fields)
    assert {output.key for output in tk.measure(tk.composite).outputs} == set(tk.Composite._fields)


def test_every_function_of_sources_is_above():
    assert {known.function.__name__ for known in CATALOG.values() if known.axes == 1} <= set(IN_ORDER)
