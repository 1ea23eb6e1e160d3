"""The accumulators' numbers: against the functions and outside oracles, under the rule for bad items, with ids."""

import inspect
import itertools
import math
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from torchmetrics.functional import audio as tm

import torch_kudio as tk
from torch_kudio import metrics, samples
from torch_kudio.catalog import CATALOG

pytestmark = pytest.mark.filterwarnings("ignore:.* items (skipped|failed):torch_kudio.KudioWarning")

RATE = samples.SAMPLE_RATE
FRAME = 1600
CASES = {
    "SNR": (tk.snr, {"zero_mean": True}),
    "SISDR": (tk.si_sdr, {"zero_mean": False}),
    "SASDR": (tk.sa_sdr, {}),
    "SegmentalSNR": (tk.segmental_snr, {"frame_length": 400, "hop_length": 100, "skip_silence": True}),
    "SDI": (tk.sdi, {}),
    "PES": (tk.pes, {"frame_length": FRAME, "hop_length": 800, "silence_db": -90, "partial_frame": True}),
    "EPS": (tk.eps, {"frame_length": FRAME, "include_silent_reference": False}),
    "SDR": (tk.sdr, {"filter_length": 32}),
    "STOI": (tk.stoi, {"sample_rate": RATE}),
    "ESTOI": (tk.estoi, {"sample_rate": RATE}),
    "PESQ": (tk.pesq, {"sample_rate": RATE, "mode": "nb", "workers": 1}),
}


class Case:
    def __init__(self, name):
        self.name, self.kind = name, getattr(metrics, name)
        self.function, self.options = CASES[name]

    def make(self, **extra):
        return self.kind(**self.options, **extra)

    def score(self, e, r, lengths=None):
        return self.function(e, r, lengths=lengths, **self.options).flatten()


@pytest.fixture(params=CASES)
def case(request):
    if request.param == "PESQ":
        pytest.importorskip("pesq")
    return Case(request.param)


@pytest.fixture
def pair():
    """Four clips `(4, 1, time)` that every metric can score: each side has a silent frame that the other lacks."""
    clean = torch.stack([sentence[: 15 * FRAME] for sentence in samples.speech()[:4]])[:, None]
    clean[..., 3 * FRAME : 4 * FRAME] = 0
    noise = torch.randn(clean.shape, generator=torch.Generator().manual_seed(0))
    noisy = clean + noise * torch.tensor([0.002, 0.005, 0.01, 0.02])[:, None, None]
    noisy[..., 6 * FRAME : 7 * FRAME] = 0
    return noisy, clean


def counts(scored, skipped=0, failed=0):
    return {"scored": scored, "skipped": skipped, "failed": failed}


def test_each_accumulator_has_its_function_s_options_and_direction():
    kinds = {getattr(metrics, name)._name: getattr(metrics, name) for name in CASES}
    assert set(CASES) == set(metrics.__all__) - {"Accumulator", "Score"}
    for name, kind in kinds.items():
        ours, theirs = inspect.signature(kind).parameters, inspect.signature(CATALOG[name].function).parameters
        expected = {key: p.default for key, p in theirs.items() if key not in ("estimate", "reference", "lengths")}
        expected.pop("pool_channels", None)  # Stems are for Score.
        expected.pop("source_axis", None)  # All take it among their kwargs.
        expected |= {"improvement": False, "permute": False}
        assert {key: p.default for key, p in ours.items() if key != "kwargs"} == expected
        assert kind.higher_is_better is CATALOG[name].outputs[0].maximize


def test_uneven_padded_batches_give_the_mean_of_the_items(case, pair, device):
    e, r = (x.to(device) for x in pair)
    lengths = [24000, 20000, 22111, 19000]
    alone = torch.cat([case.score(e[i, :, :n], r[i, :, :n]) for i, n in enumerate(lengths)])
    for i, n in enumerate(lengths):
        e[i, :, n:] = r[i, :, n:] = math.nan
    metric = case.make().to(device)
    metric.update(e[:3], r[:3], lengths[:3])
    assert metric(e[3:], r[3:], lengths[3:]).item() == pytest.approx(alone[3].item(), abs=1e-5)
    torch.testing.assert_close(metric.values(), alone)
    torch.testing.assert_close(metric.compute(), alone.mean())
    assert metric.counts() == counts(4)
    metric.reset()
    assert metric.counts() == counts(0) and metric.values().shape == (0,)


def test_means_match_outside_oracles(pair):
    pystoi, pesq = pytest.importorskip("pystoi"), pytest.importorskip("pesq")
    e, r = (x[:, 0].double() for x in pair)
    clips = list(zip(r.numpy(), e.numpy(), strict=True))
    for metric, expected in [
        (metrics.SNR(), tm.signal_noise_ratio(e, r).mean()),
        (metrics.SISDR(), tm.scale_invariant_signal_noise_ratio(e, r).mean()),
        (metrics.SDR(), tm.signal_distortion_ratio(e, r).mean()),
        (metrics.STOI(RATE), np.mean([pystoi.stoi(x, y, RATE) for x, y in clips])),
        (metrics.PESQ(RATE, workers=1), np.mean([pesq.pesq(RATE, x, y, "wb") for x, y in clips])),
    ]:
        metric.update(e[:1], r[:1])
        metric.update(e[1:], r[1:])
        assert metric.compute().dtype == torch.float64
        assert metric.compute().item() == pytest.approx(float(expected), abs=1e-5)


def test_an_unscorable_reference_is_skipped(case, pair):
    e, r = pair
    good = case.score(e, r)
    if case.name == "PES":
        r[1] = 0.1  # No frame of the reference is silent.
    else:
        r[1] = 0
    metric = case.make()
    batch_mean = metric(e, r, lengths=[24000, 24000, 0, 24000])
    assert metric.counts() == counts(2, skipped=2)
    assert metric.values().isnan().tolist() == [False, True, True, False]
    torch.testing.assert_close(metric.compute(), good[[0, 3]].mean())
    torch.testing.assert_close(batch_mean, good[[0, 3]].mean())


def test_the_mean_of_nothing_is_nan(case, pair):
    metric = case.make()
    assert metric(*pair, lengths=[0] * 4).isnan()
    assert metric.compute().isnan() and metric.counts() == counts(0, skipped=4)


def test_a_muted_estimate_is_counted(case, pair):
    e, r = pair
    e[3] = 0
    metric = case.make()
    metric.update(e, r)
    assert metric.counts() == counts(4)
    torch.testing.assert_close(metric.compute(), case.score(e, r).mean())
    muted = CATALOG[case.kind._name].muted
    assert muted is None or metric.values()[3].item() == pytest.approx(muted, abs=1e-5)


@pytest.mark.parametrize(("side", "poison"), [(0, math.nan), (0, math.inf), (1, math.nan)])
def test_a_non_finite_item_fails_and_makes_the_mean_nan(case, pair, side, poison):
    e, r = (x[:2] for x in pair)
    good = case.score(e, r)
    (e, r)[side][1, 0, 100] = poison
    metric = case.make()
    assert metric(e, r).isnan() and metric.compute().isnan()
    assert metric.counts() == counts(1, failed=1)
    torch.testing.assert_close(metric.values()[0], good[0])


def test_muting_the_hardest_clips_lowers_mean_pesq(pair):
    pytest.importorskip("pesq")
    e, r = pair
    honest = metrics.PESQ(RATE, workers=1)(e, r)
    e[2:] = 0
    assert metrics.PESQ(RATE, workers=1)(e, r) < honest


def test_trouble_is_announced_once_in_every_epoch_under_the_default_filter(pair):
    e, r = pair
    r[0], e[1, 0, 0] = 0, math.nan
    metric = metrics.SISDR()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        for _ in range(3):
            for _ in range(2):
                metric(e, r)
                metric.compute()
            metric.reset()
        metric.update(e[2:], r[2:])
        metric.compute()
    assert [w.category for w in caught] == [tk.KudioWarning] * 3
    assert all("SISDR: 1 of 4 items skipped" in str(w.message) for w in caught)
    assert all("1 of 4 items failed" in str(w.message) for w in caught)


def test_improvement_subtracts_the_mixture(case, pair):
    e, r = (x[:2] for x in pair)
    mixture = r + 3 * (e - r)
    mixture[..., 6 * FRAME : 7 * FRAME] = 0
    metric, plain = case.make(improvement=True), case.make()
    metric.update(e, r, mixture=mixture)
    plain.update(e, r, mixture=mixture)
    torch.testing.assert_close(metric.values(), case.score(e, r) - case.score(mixture, r))
    torch.testing.assert_close(plain.values(), case.score(e, r))


def test_improvement_follows_the_rule_and_needs_a_fitting_mixture(pair):
    e, r = pair
    mixture = e.clone()
    r[0], mixture[1, 0, 5] = 0, math.nan
    metric = metrics.SISDR(improvement=True)
    metric.update(e, r, mixture=mixture.numpy())
    with pytest.raises(tk.InputError, match="pass mixture="):
        metric.update(e, r)
    with pytest.raises(tk.InputError, match=r"mixture \(4, 24000\) does not match the reference \(4, 1, 24000\)"):
        metric.update(e, r, mixture=mixture[:, 0])
    with pytest.raises(tk.InputError, match="does not match"):
        metric.update(e, r, mixture=mixture[:3])
    assert metric.counts() == counts(2, skipped=1, failed=1)


def test_permute_scores_the_matched_sources(case, pair):
    e, r = (x.reshape(2, 2, -1) for x in pair)
    shuffled = torch.stack([e[0].flip(0), e[1]])
    metric = case.make(permute=True)
    metric.update(shuffled, r, lengths=[24000, 21000])
    torch.testing.assert_close(metric.values(), case.score(e, r, [24000, 21000]))


def test_permuted_improvement_is_the_si_sdri_of_a_brute_force_search():
    generator = torch.Generator().manual_seed(1)
    r = torch.randn(5, 3, 2000, generator=generator, dtype=torch.float64)
    e = torch.rand(5, 3, 3, generator=generator, dtype=torch.float64) @ r
    oracle = tm.scale_invariant_signal_noise_ratio
    best = torch.stack([oracle(e[:, list(order)], r).mean(1) for order in itertools.permutations(range(3))]).amax(0)
    expected = best.mean() - oracle(r.sum(1, keepdim=True).expand_as(r), r).mean()
    for mixture in (r.sum(1), r.sum(1, keepdim=True)):
        metric = metrics.SISDR(permute=True, improvement=True)
        metric.update(e, r, mixture=mixture)
        assert metric.compute().item() == pytest.approx(expected.item(), abs=1e-6)
        assert metric.counts() == counts(15)


def test_permute_matches_by_si_sdr_even_where_the_metric_would_not():
    r = torch.randn(1, 2, 4000, generator=torch.Generator().manual_seed(2))
    e = -r.flip(1)  # A perfect match by SI-SDR, and the worst one by SNR.
    assert metrics.SNR(permute=True)(e, r).item() == pytest.approx(-20 * math.log10(2), abs=1e-4)


def test_permute_takes_spare_estimates_and_silent_sources_and_hides_no_nan():
    generator = torch.Generator().manual_seed(3)
    r = torch.randn(3, 2, 4000, generator=generator)
    e = torch.cat([torch.randn(3, 1, 4000, generator=generator), 1.1 * r.flip(1)], 1)
    r[1, 0], e[2, 0, 7] = 0, math.nan
    for metric in (metrics.SISDR(permute=True), metrics.SNR(permute=True)):
        metric.update(e, r)
        assert metric.counts() == counts(3, skipped=1, failed=2)
    torch.testing.assert_close(metric.values()[[0, 1, 3]], torch.full((3,), 20.0))


@pytest.mark.parametrize("kind", [metrics.SISDR, metrics.SNR])
def test_a_permuted_forward_has_the_gradient_of_the_matched_pairs(kind, pair):
    e, r = (x.reshape(2, 2, -1) for x in pair)
    e.requires_grad_()
    found, expected = kind(permute=True)(e.flip(1), r), kind()(e, r)
    torch.testing.assert_close(torch.autograd.grad(found, e), torch.autograd.grad(expected, e))
    each = [[9000, 20000], [8000, 7000]]
    torch.testing.assert_close(kind(permute=True)(e, r, each), kind()(e, r, each))


def test_pesq_takes_a_length_per_signal(pair):
    pesq = pytest.importorskip("pesq")
    e, r = (x[:1, 0] for x in pair)
    metric = metrics.PESQ(RATE, workers=1)
    metric.update(e, r, lengths=([20000], [23000]))
    assert metric.compute().item() == pytest.approx(
        pesq.pesq(RATE, r[0, :23000].numpy(), e[0, :20000].numpy()), abs=1e-6
    )


def at_db(*levels):
    """A pair whose SNRs are `levels`."""
    reference = torch.ones(len(levels), 64, dtype=torch.float64)
    return reference + 10 ** (-torch.tensor(levels, dtype=torch.float64)[:, None] / 20), reference


@pytest.mark.parametrize(
    "name",
    [
        list,
        torch.tensor,
        lambda ids: np.array(ids, np.uint8),
        lambda ids: list(torch.tensor(ids)),
        lambda ids: [2**70 + i for i in ids],
        lambda ids: tuple(f"спикер {i}\udcff" for i in ids),
        lambda ids: np.array([f"p{i}" for i in ids]),
        lambda ids: [Path("clips") / f"{i}.wav" for i in ids],
    ],
)
def test_an_id_counts_once_as_first_seen(name):
    metric = metrics.SNR()
    metric.update(*at_db(1, 2, 3), ids=name([9, 4, 9]))
    metric.update(*at_db(4, 5), ids=name([0, 4]))
    assert metric.values().round().tolist() == [1, 2, 4]
    with pytest.warns(tk.KudioWarning, match="2 clips were dropped"):
        assert metric.compute().item() == pytest.approx(7 / 3)


def test_a_forgotten_reset_is_announced_once_and_a_plain_repeat_is_not():
    e, r = (x.reshape(2, 2, -1) for x in at_db(1, 2, 3, 4))
    r[0, 0] = 0
    metric = metrics.SNR()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        for _ in range(2):
            for gain in (1, 1, 2, 3):
                metric.update(gain * e, r, ids=["a", "b"])
                metric.compute()
            metric.reset()
    starts = [str(w.message)[:25] for w in caught]
    assert starts == ["SNR: 1 of 4 items skipped", "SNR: 2 clips were dropped"] * 2


def test_ids_of_different_kinds_and_items_without_ids_stay_apart():
    metric = metrics.SNR()
    for level, ids in enumerate([[0], ["0"], None, None, torch.tensor([0], dtype=torch.int32), [Path("0")]]):
        metric.update(*at_db(level), ids=ids)
    assert metric.values().round().tolist() == [0, 1, 2, 3]


def test_an_id_covers_all_the_sources_of_its_clip_and_may_name_a_single_clip():
    e, r = (x.reshape(2, 2, -1) for x in at_db(1, 2, 3, 4))
    metric = metrics.SNR()
    metric.update(e, r, ids=["a", "b"])
    metric.update(e[1], r[1], ids="a")
    metric.update(e[0, 0], r[0, 0], ids=["c"])
    metric.update(e, r, ids=torch.tensor([[1, 2], [2, 3]]))
    metric.update(e[:0], r[:0], ids=[])
    assert metric.values().round().tolist() == [1, 2, 3, 4, 1, 1, 2, 4]


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ([1], "one id per clip"),
        (torch.arange(3), "one id per clip"),
        ([0.5, 1.0], "not float"),
        (torch.tensor([0.0, 1.0]), "not torch.float32"),
        (list(torch.tensor([0.0, 1.0])), "integers or strings"),
        (["a", None], "not NoneType"),
        ([True, False], "not bool"),
        ([[1], [2, 3]], "not list"),
    ],
)
def test_bad_ids_are_refused_and_nothing_is_kept(ids, message):
    metric = metrics.SNR()
    with pytest.raises(tk.InputError, match=message):
        metric.update(*at_db(1, 2), ids=ids)
    assert metric.counts() == counts(0)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: metrics.STOI(0), "sample_rate"),
        (lambda: metrics.PES(frame_length=0.5), "frame_length"),
        (lambda: metrics.SegmentalSNR(hop_length=-1), "hop_length"),
        (lambda: metrics.PESQ(8000, mode="wb"), "(?i)wideband|wb"),
        (lambda: metrics.SISDR(zero_means=True), "zero_means"),
    ],
)
def test_bad_options_are_refused_when_the_metric_is_built(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize("name", [name for name in CASES if name != "PESQ"])
def test_update_and_forward_read_nothing_from_the_device(name):
    e = torch.empty(3, 2, 16000, device="meta")
    metric = Case(name).make(improvement=True, permute=True)
    lengths = torch.empty(3, dtype=torch.int64, device="meta")
    metric.update(e, e, lengths, e[:, :1], ids=lengths)
    assert metric(e, e, [1, 2, 3], e[:, 0], ids=["a", "b", "c"]).is_meta


@pytest.mark.cuda
@pytest.mark.parametrize("name", [name for name in CASES if name != "PESQ"])
def test_update_and_forward_do_not_synchronise_on_cuda(name, pair):
    e, r = (x.reshape(2, 2, -1).cuda() for x in pair)
    lengths, ids = torch.tensor([24000, 21000]).cuda(), torch.arange(2).cuda()
    metric = Case(name).make(improvement=True, permute=True).cuda()
    metric.update(e, r, lengths, e, ids)  # Compiles the kernels and builds the filters.
    torch.cuda.set_sync_debug_mode("error")
    try:
        metric.update(e, r, lengths, e, ids)
        metric(e, r, lengths, e, ["a", "b"])
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert metric.compute().is_cuda and len(metric.values()) == (4 if name == "SASDR" else 8)
