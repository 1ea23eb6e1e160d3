"""The accumulators as torchmetrics objects: collections, casts, checkpoints, pickles and plots."""

import copy
import io
import math
import pickle
from pathlib import Path

import pytest
import torch
import torchmetrics
from torch import nn
from torchmetrics.audio import ScaleInvariantSignalNoiseRatio

import torch_kudio as tk
from torch_kudio import metrics, samples

pytestmark = pytest.mark.filterwarnings("ignore:.* items (skipped|failed):torch_kudio.KudioWarning")


@pytest.fixture
def pair():
    noisy, clean = samples.noisy_pair(clips=3, seconds=1.5, snr_db=9.6)
    return noisy + 0.01, clean


def test_a_collection_keeps_metrics_apart_after_a_skipped_first_batch(pair):
    e, r = pair
    collection = torchmetrics.MetricCollection(
        {
            "si_sdr": metrics.SISDR(),
            "raw": metrics.SISDR(zero_mean=False),
            "gain": metrics.SISDR(improvement=True),
            "stoi": metrics.STOI(16000),
            "stoi_8k": metrics.STOI(8000),
            "estoi": metrics.ESTOI(16000),
        }
    )
    collection.update(e, 0 * r, mixture=e)
    collection.update(e, r, mixture=2 * e - r)
    expected = {
        "si_sdr": tk.si_sdr(e, r),
        "raw": tk.si_sdr(e, r, zero_mean=False),
        "gain": tk.si_sdr(e, r) - tk.si_sdr(2 * e - r, r),
        "stoi": tk.stoi(e, r, 16000),
        "stoi_8k": tk.stoi(e, r, 8000),
        "estoi": tk.estoi(e, r, 16000),
    }
    torch.testing.assert_close(collection.compute(), {name: value.mean() for name, value in expected.items()})


def test_a_collection_beside_torchmetrics_with_equal_metrics_sharing_their_state(pair):
    e, r = pair
    collection = torchmetrics.MetricCollection(
        {"a": metrics.SISDR(), "b": metrics.SISDR(), "theirs": ScaleInvariantSignalNoiseRatio()}
    ).clone(prefix="val/")
    for _ in range(2):
        collection.update(e[:1], r[:1], lengths=[24000], ids=["x"])
        collection(e[1:2], r[1:2])
        collection.update(e[2:], r[2:])
        result = collection.compute()
        assert result["val/a"] == result["val/b"] == pytest.approx(result["val/theirs"].item(), abs=1e-4)
        assert collection["a"].counts()["scored"] == collection["b"].counts()["scored"] == 3
        collection.reset()
    assert ["a", "b"] in collection.compute_groups.values()


@pytest.mark.parametrize(
    "cast",
    [
        lambda m: m.to(torch.bfloat16),
        lambda m: m.half(),
        lambda m: m.type(torch.bfloat16),
        lambda m: m[0].set_dtype(torch.half),
    ],
)
def test_casting_a_parent_changes_no_score(pair, cast):
    parent = nn.ModuleList([metrics.SNR()])
    parent[0].update(*pair, ids=[1000001, 1000002, 1000003])
    before = parent[0].compute()
    cast(parent)
    torch.testing.assert_close(parent[0].compute(), before, rtol=0, atol=0)
    for _ in range(400):
        parent[0].update(*pair)
    torch.testing.assert_close(parent[0].compute(), before, rtol=0, atol=0)
    assert parent[0].counts()["scored"] == 1203


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_input_autocast_and_default_dtype(pair, dtype, device):
    e, r = (x.to(device, dtype) for x in pair)
    torch.set_default_dtype(dtype)
    try:
        with torch.autocast(device.type, dtype):
            metric = metrics.SISDR().to(device)
            results = metric(e, r), metric.compute()
    finally:
        torch.set_default_dtype(torch.float32)
    for result in results:
        torch.testing.assert_close(result, tk.si_sdr(e.float(), r.float()).mean())


def test_float32_and_float64_batches_keep_their_own_precision(pair):
    e, r = pair
    metric = metrics.SNR()
    metric.update(-e, r)
    metric.update(e.double(), r.double())
    assert torch.equal(metric.values(), torch.cat([tk.snr(-e, r).double(), tk.snr(e.double(), r.double())]))


def test_forward_scores_once_through_update_and_keeps_no_graph(pair):
    class Counting(metrics.SISDR):
        calls = 0

        def update(self, batch):
            self.calls += 1
            super().update(*batch)

    e, r = pair
    r[0] = 0
    metric = Counting()
    mean = metric((e.requires_grad_(), r))
    assert metric.calls == metric.update_count == 1
    torch.testing.assert_close(torch.autograd.grad(mean, e), torch.autograd.grad(tk.si_sdr(e, r)[1:].mean(), e))
    assert not metric.compute().requires_grad
    assert copy.deepcopy(metric).compute() == metric.compute()  # deepcopy refuses tensors that have a graph.


def test_an_error_in_forward_loses_nothing(pair):
    e, r = pair
    metric = metrics.SISDR()
    metric(e, r)
    with pytest.raises(tk.InputError):
        metric(e[:, None], r)
    metric(e[:1], r[:1])
    torch.testing.assert_close(metric.values(), tk.si_sdr(e, r)[[0, 1, 2, 0]])


def test_updates_go_on_after_inference_mode(pair):
    with torch.inference_mode():
        metric = metrics.SISDR()
        metric.update(*pair)
        metric.reset()
        metric(*pair)
        metric.compute()
    metric.update(*pair)
    metric(*pair)
    assert metric.counts()["scored"] == 9


def test_a_long_epoch_keeps_its_order_in_few_tensors():
    reference = torch.ones(1000, 64)
    estimate = reference + torch.linspace(0.1, 1, 1000)[:, None]
    metric = metrics.SNR()
    for e, r in zip(estimate, reference, strict=True):
        metric.update(e, r)
    torch.testing.assert_close(metric.values(), tk.snr(estimate, reference))
    assert all(len(chunks) <= 10 for chunks in metric.metric_state.values())


@pytest.mark.slow
def test_a_compiled_step_does_not_compile_again_as_the_state_grows(pair):
    graphs = []
    metric = metrics.SISDR()

    @torch.compile(backend=lambda graph, inputs: graphs.append(graph) or graph)
    def step(e, r):
        metric.update(2 * e, r)
        return metric(3 * e, r)

    step(*pair)
    compiled = len(graphs)
    for _ in range(5):
        step(*pair)
    assert len(graphs) == compiled
    torch.testing.assert_close(metric.values(), tk.si_sdr(*pair).repeat(12))


def test_merge_state_counts_shared_ids_once_and_refuses_other_options(pair):
    e, r = pair
    first, second = metrics.SISDR(), metrics.SISDR()
    first.update(e[:2], r[:2], ids=[0, 1])
    second.update(e[1:], r[1:], ids=[1, 2])
    first.compute()
    first.merge_state(second)
    torch.testing.assert_close(first.compute(), tk.si_sdr(e, r).mean())
    with pytest.raises(tk.InputError, match="same options"):
        first.merge_state(metrics.SISDR(zero_mean=False))


def test_a_custom_gather_and_dist_sync_on_step(pair):
    e, r = pair
    other = metrics.SISDR()
    other.update(e[1:], r[1:])
    (theirs,) = other.metric_state.values()
    metric = metrics.SISDR(
        dist_sync_fn=lambda rows, group: [rows, *theirs], distributed_available_fn=lambda: True, dist_sync_on_step=True
    )
    torch.testing.assert_close(metric(e[:1], r[:1]), tk.si_sdr(e, r).mean())
    torch.testing.assert_close(metric.compute(), tk.si_sdr(e, r).mean())
    with metric.sync_context(dist_sync_fn=metric.dist_sync_fn):
        assert metric.counts()["scored"] == 3


def test_a_running_window_gives_the_mean_of_its_batches(pair):
    e, r = pair
    running = torchmetrics.wrappers.Running(metrics.SNR(), window=2)
    for gain in (1, 2, 3):
        running.update(gain * e, r)
    torch.testing.assert_close(running.compute(), (tk.snr(2 * e, r) + tk.snr(3 * e, r)).mean() / 2)


def test_a_tracker_knows_the_direction(pair):
    e, r = pair
    tracker = torchmetrics.wrappers.MetricTracker(metrics.SDI(), maximize=None)
    for gain in (3, 1, 2):
        tracker.increment()
        tracker.update(gain * e, r)
    assert tracker.best_metric(return_step=True)[1] == 1


@pytest.mark.cuda
def test_the_state_follows_the_input_and_the_module(pair):
    e, r = (x.cuda() for x in pair)
    metric, frugal = metrics.SISDR(), metrics.SISDR(compute_on_cpu=True).cuda()
    for each in (metric, frugal):
        each.update(*pair, ids=torch.arange(3))
        each.update(e, r, ids=torch.arange(2, 5))
    assert metric.compute().is_cuda and frugal.compute().is_cpu
    torch.testing.assert_close(metric.cpu().values(), tk.si_sdr(*pair)[[0, 1, 2, 1, 2]])


def test_plot(pair):
    pytest.importorskip("matplotlib").use("Agg")
    metric = metrics.SISDR()
    steps = [metric(*pair), metric(2 * pair[0] - pair[1], pair[1])]
    assert metric.plot()[1].lines[0].get_ydata()[0] == metric.compute().item()
    assert metric.plot(steps)[1].lines[0].get_ydata().tolist() == [step.item() for step in steps]


def saved(thing):
    buffer = io.BytesIO()
    torch.save(thing, buffer)
    return io.BytesIO(buffer.getvalue())


def test_a_model_checkpoint_holds_no_metric_state_by_default(pair):
    model = nn.ModuleDict({"metric": metrics.SISDR()})
    model.metric.update(*pair)
    assert not model.state_dict()
    model.load_state_dict({})
    assert model.metric.counts()["scored"] == 3


@pytest.mark.parametrize("route", ["state_dict", "pickle", "clone"])
def test_a_restored_metric_goes_on_where_it_was(pair, route):
    e, r = pair
    r[0] = 0
    metric = metrics.STOI(16e3)
    metric.update(e[:2], r[:2], ids=["a", "b"])
    if route == "state_dict":
        metric.persistent(True)
        model = nn.ModuleDict({"metric": metrics.STOI(16000)})
        model.metric(e, e)
        model.metric.compute()
        model.load_state_dict(torch.load(saved(nn.ModuleDict({"metric": metric}).state_dict()), weights_only=True))
        restored = model.metric
    else:
        restored = pickle.loads(pickle.dumps(metric)) if route == "pickle" else metric.clone()
    assert restored.compute() == metric.compute()
    restored.update(e[1:], r[1:], ids=["b", "c"])
    torch.testing.assert_close(restored.values(), tk.stoi(e, r, 16000), equal_nan=True)
    assert metric.counts() == {"scored": 1, "skipped": 1, "failed": 0}


# Users' checkpoints hold this. Never edit it: a new format gets a new copy beside it.
FORMAT_1 = {
    "format": torch.tensor(1),
    "settings": torch.tensor(
        list(b'{"improvement": false, "metric": "snr", "permute": false, "zero_mean": false}'), dtype=torch.uint8
    ),
    "rows": torch.tensor(
        [
            [0x41A00000, 32, 0, 1, 7, 0],  # 20 dB in float32, id 7, first channel
            [-0x3E600000, 32, 0, 1, 7, 1],  # -20 dB, second channel
            [0x7FC00000, 32, 1, 0, 0, 0],  # skipped, no id
            [0x4044000000000000, 64, 0, 2, 7446486793995326270, 0],  # 40 dB in float64, id "p232_001"
        ]
    ),
}


def check_holds_the_frozen_items(metric):
    assert metric.counts() == {"scored": 3, "skipped": 1, "failed": 0}
    assert metric.compute().item() == 40 / 3
    ones = torch.ones(2, 64)
    metric.update(ones, ones, ids=["p232_001", 7])
    metric.update(2 * ones[0], ones[0], ids="new")
    expected = torch.tensor([20, -20, math.nan, 40, 0], dtype=torch.float64)
    torch.testing.assert_close(metric.values(), expected, equal_nan=True)


def test_format_1_is_read_and_written():
    metric = metrics.SNR()
    metric.persistent(True)
    metric.load_state_dict(FORMAT_1)
    torch.testing.assert_close(dict(metric.state_dict()), FORMAT_1, rtol=0, atol=0)
    check_holds_the_frozen_items(metric)


def test_a_pickle_from_release_0_1_opens():
    check_holds_the_frozen_items(torch.load(Path(__file__).parents[1] / "frozen/snr_0.1.pt", weights_only=False))


@pytest.mark.parametrize(
    ("metric", "change", "message"),
    [
        (metrics.SNR(), {"format": torch.tensor(2)}, "Upgrade"),
        (metrics.SNR(), {"rows": FORMAT_1["rows"].half()}, "rows is missing, or was cast"),
        (metrics.SNR(), {"rows": FORMAT_1["rows"][:, :4]}, "damaged"),
        (metrics.SNR(), {"settings": FORMAT_1["settings"][:9]}, "not a JSON object"),
        (metrics.SNR(zero_mean=True), {}, "zero_mean=False, but this metric has zero_mean=True"),
        (metrics.SISDR(), {}, "metric='snr'"),
    ],
)
def test_a_state_that_does_not_fit_is_refused_and_nothing_is_lost(pair, metric, change, message):
    metric.update(*pair)
    with pytest.raises(tk.InputError, match=message):
        metric.load_state_dict(FORMAT_1 | change)
    assert metric.counts()["scored"] == 3


def test_an_empty_state_loads_into_any_metric(pair):
    old, new = metrics.SNR(), metrics.SISDR()
    old.persistent(True)
    new.update(*pair)
    new.load_state_dict(old.state_dict())
    assert new.counts()["scored"] == 0
