"""Accumulators and ScoreCallback inside a real Trainer."""

import math
import pickle
import warnings

import pytest
import torch
from torch.utils.data import DataLoader
from torchmetrics import MetricCollection
from torchmetrics.audio import SignalNoiseRatio

import torch_kudio as tk
from torch_kudio import metrics, samples, scoring

L = pytest.importorskip("lightning.pytorch")

from torch_kudio.lightning import ScoreCallback  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

RATE = samples.SAMPLE_RATE


def clips(count=5, silent=(1,)):
    """Padded clips of different lengths and SNRs, with noise in the padding."""
    clean = torch.stack([sentence[:24000] for sentence in samples.speech()[:count]])
    clean[list(silent)] = 0
    noise = torch.randn(clean.shape, generator=torch.Generator().manual_seed(0))
    noise *= 0.004 * torch.arange(1, count + 1)[:, None]
    return [
        {"estimate": r + n, "reference": r, "mixture": r + 3 * n, "lengths": 24000 - 900 * i, "ids": f"clip {i}"}
        for i, (r, n) in enumerate(zip(clean, noise, strict=True))
    ]


def alone(function, items, *args, side="estimate", dtype=torch.float32):
    """Each clip scored by itself, without its padding."""
    cut = [[item[key][: item["lengths"]].to(dtype).float() for key in (side, "reference")] for item in items]
    return torch.stack([function(e, r, *args) for e, r in cut])


def trainer(*callbacks, package=L, **options):
    quiet = {
        "logger": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "enable_checkpointing": False,
    }
    return package.Trainer(callbacks=list(callbacks), devices=1, **({"accelerator": "cpu"} | quiet | options))


class Steps:
    """A model that hands its batch on. Its estimates get worse from the third epoch."""

    def __init__(self, step=None):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))
        self.step = step

    def training_step(self, batch):
        return self.weight.float().sum()

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        if self.step:
            return self.step(self, batch)
        if self.trainer.state.fn == "fit":
            gain = [1.0, 0.1, 10.0, 10.0, 10.0][self.current_epoch]
            batch["estimate"] = batch["reference"] + gain * (batch["estimate"] - batch["reference"])
        return batch | {"loss": 1.0}

    test_step = validation_step

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


class Model(Steps, L.LightningModule):
    pass


def announcements(caught):
    return [str(w.message) for w in caught if w.category is tk.KudioWarning]


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "bf16-true", "16-mixed", "16-true"])
def test_every_way_of_logging_gives_the_true_mean_in_every_precision(precision, device):
    def step(model, batch):
        model.single.update(**batch)
        model.group.update(**batch)
        model.log("single", model.single)
        model.log_dict(model.group)
        return batch

    items, model = clips(), Model(step)
    model.single = metrics.SISDR()
    model.group = MetricCollection([metrics.SNR(improvement=True), metrics.STOI(RATE)], prefix="group/")
    run = trainer(ScoreCallback(RATE, "si_sdr,stoi"), precision=precision, max_epochs=2, accelerator=device.type)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        run.fit(model, DataLoader([0]), DataLoader(items, batch_size=2))
    dtype = {"bf16-true": torch.bfloat16, "16-true": torch.float16}.get(precision, torch.float32)
    si_sdr, stoi = alone(tk.si_sdr, items, dtype=dtype), alone(tk.stoi, items, RATE, dtype=dtype)
    gain = alone(tk.snr, items, dtype=dtype) - alone(tk.snr, items, side="mixture", dtype=dtype)
    expected = {"single": si_sdr, "val/si_sdr": si_sdr, "group/STOI": stoi, "val/stoi": stoi, "group/SNR": gain}
    for key, values in expected.items():
        assert run.callback_metrics[key].item() == pytest.approx(values.nanmean().item(), abs=1e-5)
    assert sum(text.startswith("SISDR: 1 of 5 items skipped") for text in announcements(caught)) == 2


def test_pcm_references_stay_exact_under_bf16_true():
    items = clips(silent=())
    pcm = [item | {"reference": (item["reference"] * 32768).short()} for item in items]
    callback = ScoreCallback(RATE, "snr")
    trainer(callback, precision="bf16-true").validate(Model(), DataLoader(pcm, batch_size=2), verbose=False)
    rounded = [item | {"estimate": item["estimate"].bfloat16()} for item in items]
    torch.testing.assert_close(callback.values("val/snr"), alone(tk.snr, rounded))


def test_a_metric_logs_each_step_and_the_epoch_beside_torchmetrics():
    class Training(Model):
        def training_step(self, batch):
            self.group(batch["estimate"], batch["reference"], ids=batch["ids"])
            self.log_dict(self.group, on_step=True, on_epoch=True)
            return self.weight.sum()

    model = Training()
    model.group = MetricCollection({"ours": metrics.SNR(), "theirs": SignalNoiseRatio()})
    run = trainer(max_epochs=2, limit_val_batches=0)
    run.fit(model, DataLoader(clips(silent=()), batch_size=2))
    logged = {key: value.item() for key, value in run.callback_metrics.items()}
    assert logged["ours_step"] == pytest.approx(logged["theirs_step"], abs=1e-4)
    assert logged["ours_epoch"] == pytest.approx(logged["theirs_epoch"], abs=1e-4)
    assert abs(logged["ours_step"] - logged["ours_epoch"]) > 1


def test_a_persistent_metric_travels_in_a_lightning_checkpoint(tmp_path):
    def build():
        model = Model(lambda model, batch: model.metric.update(**batch))
        model.metric = metrics.SISDR()
        model.metric.persistent(True)
        return model

    items, run, resumed = clips(), trainer(), build()
    run.validate(build(), DataLoader(items[:3], batch_size=2), verbose=False)
    run.save_checkpoint(tmp_path / "half.ckpt")
    trainer().validate(resumed, DataLoader(items[2:], batch_size=2), ckpt_path=tmp_path / "half.ckpt", verbose=False)
    torch.testing.assert_close(resumed.metric.values(), alone(tk.si_sdr, items), equal_nan=True)


def test_the_callback_logs_pesq_and_improvements_in_the_test_loop():
    pesq = pytest.importorskip("pesq")
    items = clips()
    callback = pickle.loads(pickle.dumps(ScoreCallback(RATE, ["pesq", "si_sdr"], pesq_mode="nb", max_pending=1)))
    (logged,) = trainer(callback).test(Model(), DataLoader(items, batch_size=2), verbose=False)

    def oracle(e, r):
        return torch.tensor(pesq.pesq(RATE, r.numpy(), e.numpy(), "nb") if r.any() else math.nan)

    expected = {}
    for name, function in [("pesq", oracle), ("si_sdr", tk.si_sdr)]:
        expected[f"test/{name}"] = alone(function, items)
        expected[f"test/{name}_i"] = expected[f"test/{name}"] - alone(function, items, side="mixture")
    assert logged == pytest.approx({key: value.nanmean().item() for key, value in expected.items()}, abs=1e-5)
    for key, values in expected.items():
        torch.testing.assert_close(callback.values(key), values, equal_nan=True)
        assert callback.counts(key) == {"scored": 4, "skipped": 1, "failed": 0}
    with pytest.raises(tk.InputError, match=r"has logged .*test/pesq"):
        callback.counts("val/pesq")


@pytest.mark.parametrize("schedule", [{}, {"val_check_interval": 1}])
def test_checkpointing_and_early_stopping_see_the_same_epoch(tmp_path, schedule):
    items = clips()
    best = L.callbacks.ModelCheckpoint(tmp_path, monitor="val/snr", mode="max")
    stop = L.callbacks.EarlyStopping("val/snr", mode="max", patience=1)
    run = trainer(stop, best, ScoreCallback(RATE, "snr"), max_epochs=5, enable_checkpointing=True, **schedule)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        run.fit(Model(), DataLoader([0]), DataLoader(items, batch_size=2))
    assert "epoch=1" in best.best_model_path and stop.stopped_epoch == 2
    assert best.best_model_score.item() == pytest.approx(alone(tk.snr, items).nanmean().item() + 20, abs=1e-4)
    assert len(announcements(caught)) == 3  # One for each epoch, and none for the sanity check.
    assert announcements(caught)[0].startswith("val/snr, val/snr_i: 1 of 5 items skipped")


def test_the_sanity_check_reaches_neither_the_logger_nor_the_first_epoch(tmp_path):
    pandas = pytest.importorskip("pandas")
    items = [{key: item[key] for key in ("estimate", "reference", "lengths")} for item in clips()]
    callback, logger = ScoreCallback(RATE, "snr"), L.loggers.CSVLogger(tmp_path)
    trainer(callback, max_epochs=1, logger=logger).fit(Model(), DataLoader([0]), DataLoader(items, batch_size=2))
    logged = pandas.read_csv(f"{logger.log_dir}/metrics.csv")["val/snr"].tolist()
    assert logged == pytest.approx([alone(tk.snr, items).nanmean().item()], abs=1e-5)
    assert len(callback.values("val/snr")) == 5


def test_each_dataloader_has_its_own_mean_and_its_own_ids():
    items = clips()
    loaders = [DataLoader(items[:3] + items[:1], batch_size=2), DataLoader(items[2:], batch_size=2)]
    run = trainer(ScoreCallback(RATE, "snr"))
    run.validate(Model(), loaders, verbose=False)
    snr = alone(tk.snr, items)
    assert "val/snr" not in run.callback_metrics
    torch.testing.assert_close(run.callback_metrics["val/snr/dataloader_idx_0"], snr[:3].nanmean())
    torch.testing.assert_close(run.callback_metrics["val/snr/dataloader_idx_1"], snr[2:].nanmean())


def test_the_printed_table_keeps_the_dataloaders_apart(capsys):
    items, callback = clips(silent=()), ScoreCallback(RATE, "snr")
    loaders = [DataLoader(items[:2]), DataLoader(items[2:])]
    results = trainer(callback).test(Model(), loaders)
    table = capsys.readouterr().out.splitlines()
    for index, snr in enumerate(alone(tk.snr, items).split([2, 3])):
        key = f"test/snr/dataloader_{index}"
        assert results[index][key] == pytest.approx(snr.mean().item(), abs=1e-5)
        assert any(key in row and str(results[index][key]) in row for row in table)
        torch.testing.assert_close(callback.values(key), snr)
        torch.testing.assert_close(callback.values(f"test/snr/dataloader_idx_{index}"), snr)
    assert not any("test/snr " in row for row in table)


@pytest.mark.parametrize(("done", "expected"), [(False, [0, 1, 2, 2, 2]), (True, [0] * 5)])
def test_validation_goes_on_while_batches_wait_and_the_queue_is_bounded(monkeypatch, done, expected):
    start, collect, waiting, seen = scoring.start, scoring.collect, [], []

    def started(*args, **kwargs):
        waiting.append(start(*args, **kwargs))
        return waiting[-1]

    def collected(jobs, measures=None):
        waiting.remove(jobs)
        return collect(jobs, measures)

    monkeypatch.setattr(scoring, "start", started)
    monkeypatch.setattr(scoring, "collect", collected)
    monkeypatch.setattr(scoring.Job, "done", lambda job: done)
    items, callback = clips(), ScoreCallback(RATE, "snr", max_pending=2)
    trainer(callback).validate(Model(lambda _, b: seen.append(len(waiting)) or b), DataLoader(items), verbose=False)
    assert seen == expected and not waiting
    torch.testing.assert_close(callback.values("val/snr"), alone(tk.snr, items), equal_nan=True)


def test_a_step_may_reuse_its_buffers_while_pesq_waits():
    pytest.importorskip("pesq")
    items, buffers = clips(4, silent=()), {}

    def step(model, batch):
        batch["ids"] = batch["lengths"]
        return {key: buffers.setdefault(key, value).copy_(value) for key, value in batch.items() if key != "mixture"}

    callback = ScoreCallback(RATE, "pesq")
    trainer(callback).validate(Model(step), DataLoader(items), verbose=False)
    torch.testing.assert_close(callback.values("val/pesq"), alone(tk.pesq, items, RATE))


def test_a_failed_item_makes_the_logged_mean_nan():
    items = clips()
    items[3]["estimate"][5] = math.inf
    with pytest.warns(tk.KudioWarning, match="1 of 5 items failed"):
        (logged,) = trainer(ScoreCallback(RATE, "snr")).validate(Model(), DataLoader(items), verbose=False)
    assert math.isnan(logged["val/snr"])


def test_permute_and_align():
    e, r = (torch.stack([item[key] for item in clips(4, silent=())]) for key in ("estimate", "reference"))
    sources = r.reshape(2, 2, -1)
    separated = {"estimate": e.reshape(2, 2, -1).flip(1), "reference": sources, "mixture": sources.sum(1)}
    callback = ScoreCallback(RATE, "snr", permute=True)
    trainer(callback).validate(Model(), DataLoader([separated], batch_size=None), verbose=False)
    baseline = tk.snr(sources.sum(1, keepdim=True), sources).flatten()
    torch.testing.assert_close(callback.values("val/snr_i"), tk.snr(e, r) - baseline)

    callback = ScoreCallback(RATE, "snr", align=True)
    late = {"estimate": e.roll(40, -1), "reference": r}
    trainer(callback).validate(Model(), DataLoader([late], batch_size=None), verbose=False)
    torch.testing.assert_close(callback.values("val/snr"), tk.snr(e[:, :-40], r[:, :-40]))


def test_late_sources_are_matched_after_their_delays_are_removed():
    sources = torch.randn(8, 2, 8000, generator=torch.Generator().manual_seed(0))
    leaky = sources + 0.1 * sources.flip(1)
    late = torch.stack([leaky[:, 1].roll(40, -1), leaky[:, 0].roll(90, -1)], 1)
    callback = ScoreCallback(RATE, "snr", permute=True, align=True)
    batch = {"estimate": late, "reference": sources, "lengths": torch.full((8,), 7000)}
    trainer(callback).validate(Model(), DataLoader([batch], batch_size=None), verbose=False)
    expected = tk.snr(leaky, sources, lengths=torch.tensor([[7000 - 90, 7000 - 40]] * 8))
    torch.testing.assert_close(callback.values("val/snr"), expected.flatten())


def test_two_callbacks_may_not_log_under_one_name():
    run = trainer(ScoreCallback(RATE, "snr,sdi"), ScoreCallback(RATE, "si_sdr,snr", align=True))
    with pytest.raises(tk.InputError, match="Two ScoreCallbacks would log snr under one name"):
        run.validate(Model(), DataLoader(clips()), verbose=False)


def test_the_callback_says_when_ids_are_not_unique():
    model = Model(lambda _, batch: batch | {"ids": torch.arange(len(batch["lengths"]))})
    with pytest.warns(tk.KudioWarning, match="val/snr: 3 clips were dropped"):
        trainer(ScoreCallback(RATE, "snr")).validate(model, DataLoader(clips(silent=()), 2), verbose=False)


def test_a_metric_restored_with_a_finished_epoch_says_that_it_drops_the_next(tmp_path):
    def step(model, batch):
        model.metric.update(**batch | {"estimate": batch["estimate"] * (1 + model.current_epoch)})
        model.log("snr", model.metric)

    def fit(epochs, **options):
        model = Model(step)
        model.metric = metrics.SNR()
        model.metric.persistent(True)
        saver = L.callbacks.ModelCheckpoint(tmp_path, save_on_train_epoch_end=False)  # Before Lightning's reset.
        run = trainer(saver, max_epochs=epochs, num_sanity_val_steps=0, enable_checkpointing=True)
        run.fit(model, DataLoader([0]), DataLoader(clips(silent=())), **options)
        return saver.best_model_path

    path = fit(1)
    with pytest.warns(tk.KudioWarning, match=r"SNR: 5 clips were dropped.*reset\(\)"):
        fit(2, ckpt_path=path)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda _, batch: batch["estimate"].mean(), "validation_step to return a dict.*returned a Tensor"),
        (lambda _, batch: {"preds": 1, "reference": 2}, r"the keys \['preds', 'reference'\]"),
        (lambda _, batch: batch | {"ids": [1, 2, 3]}, "one id per clip"),
    ],
)
def test_a_wrong_step_output_stops_the_sanity_check(step, message):
    run = trainer(ScoreCallback(RATE, "snr"), max_epochs=1)
    with pytest.raises(tk.InputError, match=message):
        run.fit(Model(step), DataLoader([0]), DataLoader(clips()))
    assert run.global_step == 0


def test_an_interrupted_epoch_leaves_nothing_behind():
    items, callback = clips(), ScoreCallback(RATE, "snr")
    with pytest.raises(ZeroDivisionError):
        trainer(callback).validate(Model(lambda _, b: b if b["ids"] != ["clip 3"] else 1 / 0), DataLoader(items))
    trainer(callback).validate(Model(), DataLoader(items[3:]), verbose=False)
    torch.testing.assert_close(callback.values("val/snr"), alone(tk.snr, items[3:]))


def test_a_step_that_never_returns_anything_gets_a_warning():
    with pytest.warns(tk.KudioWarning, match="logged no val/ scores"):
        trainer(ScoreCallback(RATE, "snr")).validate(Model(lambda *_: None), DataLoader(clips()), verbose=False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": "sisnr"}, "sisnr"),
        ({"max_pending": 0}, "max_pending"),
        ({"workers": -1}, "workers"),
        ({"sample_rate": ["snr"]}, "sample_rate"),
    ],
)
def test_bad_options_are_refused_when_the_callback_is_built(options, message):
    with pytest.raises(tk.InputError, match=message):
        ScoreCallback(**({"sample_rate": RATE} | options))


def test_two_callbacks_in_a_pytorch_lightning_trainer():
    pl = pytest.importorskip("pytorch_lightning")
    items, model = clips(), type("Model", (Steps, pl.LightningModule), {})()
    run = trainer(ScoreCallback(RATE, "snr"), ScoreCallback(RATE, "sdi"), package=pl)
    (logged,) = run.validate(model, DataLoader(items, batch_size=2), verbose=False)
    assert logged["val/snr"] == pytest.approx(alone(tk.snr, items).nanmean().item(), abs=1e-5)
    assert logged["val/sdi"] == pytest.approx(alone(tk.sdi, items).nanmean().item(), abs=1e-5)
