"""Two real processes (gloo, loopback) give the one-process result. The ranks run this file as a script, once."""

import importlib.util
import os
import socket
import subprocess
import sys
import warnings

import pytest
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler

import torch_kudio as tk
from torch_kudio import metrics, samples

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not dist.is_available(), reason="needs torch.distributed"),
]

RATE = samples.SAMPLE_RATE
NAMES = ["si_sdr", "stoi"] + ["pesq"] * bool(importlib.util.find_spec("pesq"))
PESQ_NAMES = ("pesq", "pesq_pooled")
SCENARIOS = {  # Rank 0 gets the even clips; rank 1 gets the odd ones, and clip 0 again.
    "integer ids": {"name": int},
    "string ids": {"name": "clip {}".format},
    "nothing scorable on rank 1": {"name": int, "silent": [0, 1, 3, 5]},
}


def clips(name=None, silent=()):
    clean = torch.stack([sentence[:20000] for sentence in samples.speech()[:7]])
    clean[list(silent)] = 0
    noisy = (
        clean + torch.randn(clean.shape, generator=torch.Generator().manual_seed(0)) * torch.arange(1, 8)[:, None] / 200
    )
    return [
        {"estimate": noisy[i], "reference": clean[i], "lengths": 20000 - 300 * i} | ({"ids": name(i)} if name else {})
        for i in range(7)
    ]


def expected(function, *args, **scenario):
    items = clips(**scenario)
    return torch.stack([function(*(x[k][: x["lengths"]] for k in ("estimate", "reference")), *args) for x in items])


def accumulate(items, idle=False, **options):
    metric = metrics.SISDR(**options)
    with torch.inference_mode():
        for batch in [] if idle else DataLoader(items, 3, sampler=DistributedSampler(items, shuffle=False)):
            metric(**batch)
        return {"mean": metric.compute(), "counts": metric.counts(), "values": metric.values()}


def validate(items, idle=False, fit=False):
    import lightning.pytorch as L

    from torch_kudio.lightning import ScoreCallback

    class Model(L.LightningModule):
        def __init__(self):
            super().__init__()
            self.metric = metrics.SISDR()
            self.weight = torch.nn.Parameter(torch.zeros(1))

        def training_step(self, batch):
            return self.weight.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

        def validation_step(self, batch):
            self.metric.update(**batch)
            self.log("metric", self.metric)
            return None if idle else batch

    callback = ScoreCallback(RATE, NAMES, workers=1)
    stop = L.callbacks.EarlyStopping("val/si_sdr", mode="max", patience=1)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False, "max_epochs": 5}
    trainer = L.Trainer(accelerator="cpu", devices=2, strategy="ddp", callbacks=[stop, callback], **quiet)
    if fit:
        trainer.fit(Model(), DataLoader([0, 1]), DataLoader(items, 3))
        return {"best": stop.best_score, "stopped": stop.stopped_epoch, "logged": dict(trainer.callback_metrics)}
    (logged,) = trainer.validate(Model(), DataLoader(items, 3), verbose=False)
    return {"logged": logged, "values": callback.values("val/si_sdr")}


def pesq_at_a_rate_for_each_rank(rank):
    """What the accumulators of PESQ give, or why they refuse, if rank 0 has 8 kHz and rank 1 has 16 kHz."""
    rate, item = [8000, 16000][rank], clips()[0]
    results = []
    for metric in (metrics.PESQ(rate, workers=0), *(metrics.Score(name, rate, workers=0) for name in PESQ_NAMES)):
        metric.update(item["estimate"], item["reference"])
        try:
            results.append(metric.compute())
        except tk.InputError as error:
            results.append(str(error))
    return results


def run_rank(folder):
    rank, results = int(os.environ["RANK"]), {}
    dist.init_process_group("gloo", init_method=f"file://{folder}/rendezvous", rank=rank, world_size=2)
    for run in [accumulate] + [validate] * bool(importlib.util.find_spec("lightning")):
        jobs = {label: (clips(**scenario), {}) for label, scenario in SCENARIOS.items()}
        jobs["redrawn"] = ([item | {"estimate": item["estimate"] * (1 + rank)} for item in clips(int)], {})
        jobs["shared ids"] = (clips(lambda i: i // 2), {})
        jobs |= {"no ids": (clips(), {}), "rank 1 idle": (clips(int), {"idle": rank == 1})}
        if run is accumulate:
            jobs["unsynchronised"] = (clips(int), {"sync_on_compute": False})
        else:
            jobs["fit"] = (clips(int), {"fit": True})
        for label, (items, options) in jobs.items():
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                result = run(items, **options)
            results[run.__name__, label] = result | {
                "said": [str(w.message) for w in caught if w.category is tk.KudioWarning]
            }
    if "pesq" in NAMES:
        results["two rates"] = pesq_at_a_rate_for_each_rank(rank)
    torch.save(results, f"{folder}/{rank}.pt")
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ddp")
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    shared = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
    shared["PYTHONPATH"] = os.pathsep.join(sys.path)
    processes = []
    try:
        for rank in "01":
            with open(folder / f"{rank}.log", "w") as log:
                env = os.environ | shared | {"RANK": rank, "LOCAL_RANK": rank}
                processes.append(subprocess.Popen([sys.executable, __file__, folder], env=env, stdout=log, stderr=log))
        codes = [process.wait(timeout=600) for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert codes == [0, 0], "\n".join(log.read_text() for log in folder.glob("*.log"))
    return [torch.load(folder / f"{rank}.pt") for rank in "01"]


def assert_mean(found, values):
    assert float(found) == pytest.approx(values.double().nanmean().item(), abs=1e-6)


@pytest.mark.parametrize("label", SCENARIOS)
def test_seven_items_on_two_ranks_give_the_one_process_result(ranks, label):
    values = expected(tk.si_sdr, **SCENARIOS[label])
    skipped = len(SCENARIOS[label].get("silent", []))
    for rank, results in enumerate(ranks):
        result = results["accumulate", label]
        assert_mean(result["mean"], values)
        torch.testing.assert_close(result["values"], values, equal_nan=True)
        assert result["counts"] == {"scored": 7 - skipped, "skipped": skipped, "failed": 0}
        assert len(result["said"]) == (skipped and rank == 0)


def test_accumulators_pool_the_ranks_kinds_of_pesq_only_on_request(ranks):
    pytest.importorskip("pesq")
    item = clips()[0]
    both = torch.stack([tk.pesq(item["estimate"], item["reference"], rate, workers=0) for rate in (8000, 16000)])
    for results in ranks:
        *refusals, pooled = results["two rates"]
        assert all("PESQ (nb, LQO) and PESQ (wb, LQO), which do not compare" in text for text in refusals)
        assert_mean(pooled, both)


def test_a_rank_with_no_batch_joins_in(ranks):
    for results in ranks:
        assert_mean(results["accumulate", "rank 1 idle"]["mean"], expected(tk.si_sdr)[::2])


def test_without_ids_the_repeated_clip_counts_twice(ranks):
    assert_mean(ranks[0]["accumulate", "no ids"]["mean"], expected(tk.si_sdr)[[*range(7), 0]])


@pytest.mark.parametrize("run", ["accumulate", "validate"])
def test_shared_ids_are_announced_but_not_a_clip_that_the_sampler_drew_again(ranks, run):
    if run == "validate":
        pytest.importorskip("lightning")
    assert not ranks[0][run, "redrawn"]["said"] and not ranks[1][run, "shared ids"]["said"]
    said = ranks[0][run, "shared ids"]["said"]
    assert said and all("3 clips were dropped" in text for text in said)


def test_sync_on_compute_can_be_turned_off(ranks):
    result = ranks[1]["accumulate", "unsynchronised"]
    torch.testing.assert_close(result["values"], expected(tk.si_sdr)[[1, 3, 5, 0]])
    assert_mean(result["mean"], result["values"])


@pytest.mark.parametrize("label", SCENARIOS)
def test_a_trainer_logs_the_one_process_result_on_both_ranks(ranks, label):
    pytest.importorskip("lightning")
    values = {name: expected(getattr(tk, name), *[RATE][: name != "si_sdr"], **SCENARIOS[label]) for name in NAMES}
    for results in ranks:
        result = results["validate", label]
        assert_mean(result["logged"]["metric"], values["si_sdr"])
        torch.testing.assert_close(result["values"], values["si_sdr"], equal_nan=True)
        for name in NAMES:
            assert_mean(result["logged"][f"val/{name}"], values[name])
    assert not ranks[1]["validate", label]["said"]
    assert not any("DistributedSampler" in text for text in ranks[0]["validate", label]["said"])


def test_early_stopping_sees_the_exact_mean_on_both_ranks(ranks):
    pytest.importorskip("lightning")
    for results in ranks:
        result = results["validate", "fit"]
        assert_mean(result["best"], expected(tk.si_sdr))
        assert_mean(result["logged"]["metric"], expected(tk.si_sdr))
        assert result["stopped"] == 1


def test_the_callback_logs_on_a_rank_whose_steps_returned_nothing(ranks):
    pytest.importorskip("lightning")
    for results in ranks:
        assert_mean(results["validate", "rank 1 idle"]["logged"]["val/si_sdr"], expected(tk.si_sdr)[::2])


def test_the_callback_asks_for_ids_when_the_sampler_repeats_clips(ranks):
    pytest.importorskip("lightning")
    (said,) = ranks[0]["validate", "no ids"]["said"]
    assert "Return 'ids'" in said


if __name__ == "__main__":
    run_rank(sys.argv[1])
