"""What the callback takes from a step beyond a pair, and what it gives beyond means."""

import pytest
import torch
from torch.testing import assert_close

import torch_kudio as tk
from torch_kudio.callbacks import pool
from torch_kudio.callbacks.context import PesqMemory

from ..support import music

lightning = pytest.importorskip("lightning")
RATE = 16_000
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:lightning", "ignore::FutureWarning")


class Echo(lightning.LightningModule):
    def validation_step(self, batch, index):
        return batch


def validate(callback, batches, logger=False):
    quiet = {"enable_progress_bar": False, "enable_checkpointing": False, "accelerator": "cpu"}
    loader = torch.utils.data.DataLoader(batches, batch_size=None)
    return lightning.Trainer(callbacks=[callback], logger=logger, **quiet).validate(Echo(), loader, verbose=False)[0]


@pytest.fixture
def batches():
    mixture, r = tk.samples.noisy_pair(clips=6, seconds=1)
    e = r + (mixture - r) * torch.tensor([0.1, 0.9, 0.2, 0.3, 0.7, 0.4])[:, None]
    whole = {"estimate": e, "reference": r, "mixture": mixture, "ids": list("abcdef"), "lengths": [16000, 12000] * 3}
    return [{key: value[part] for key, value in whole.items()} for part in (slice(0, 4), slice(3, 6))]


def test_the_step_s_sample_rate_counts(batches):
    batch = batches[0] | {"sample_rate": torch.tensor([8000, 8000, 16000, 8000]), "lengths": None}
    expected = tk.score(batch["estimate"], batch["reference"], batch["sample_rate"], "estoi")["estoi"]
    assert_close(expected[0], tk.estoi(batch["estimate"][0], batch["reference"][0], 8000))
    callback = tk.lightning.ScoreCallback(RATE, "estoi")
    assert validate(callback, [batch])["val/estoi"] == pytest.approx(expected.mean().item())
    assert callback.report().per_file["sample_rate"].tolist()[:4] == [8000, 8000, 16000, 8000]


def test_the_report_has_the_logged_numbers(batches):
    callback = tk.lightning.ScoreCallback(RATE, "snr,stoi")
    with pytest.raises(tk.InputError, match="no finished epoch"):
        callback.report()
    logged, report = validate(callback, batches), callback.report()
    assert report.baseline == "mixture" and report.per_file["id"].tolist() == list("abcdef") * 2
    assert report.summary.loc["estimate", ["snr", "snr_diff"]].tolist() == pytest.approx(
        [logged["val/snr"], logged["val/snr_i"]]
    )


def test_wrong_ids_stop_the_epoch_at_their_batch(batches):
    steps = [batches[0], batches[1] | {"ids": ["one id for three clips"]}, "a step that is never reached"]
    with pytest.raises(tk.InputError, match="one id per clip"):
        validate(tk.lightning.ScoreCallback(RATE, "snr"), steps)


def test_no_reference_texts_and_stems(batches):
    pytest.importorskip("jiwer")
    wer = tk.measure("wer", recognizer=lambda clips, rate: ["one two"] * len(clips))
    steps = [{"estimate": batches[0]["estimate"][:2], "text": ["one", "one two three four five"]}]
    assert validate(tk.lightning.ScoreCallback(RATE, [wer]), steps) == pytest.approx({"val/wer": 4 / 6})

    songs = [{"estimate": e[None], "reference": r[None]} for e, r in (music.stems(seed=k) for k in range(3))]
    callback = tk.lightning.ScoreCallback(music.RATE, "csdr", stems=music.STEMS)
    medians = torch.cat([tk.csdr(*song.values(), music.RATE) for song in songs]).median(0).values.numpy()
    logged, summary = validate(callback, songs), callback.report().summary["csdr"]
    assert [logged["val/csdr/bass"], logged["val/csdr"]] == pytest.approx([medians[2], medians.mean()])
    assert summary.tolist() == pytest.approx([*medians, medians.mean()])


def test_the_worst_clips_reach_tensorboard(batches, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    logger = lightning.pytorch.loggers.TensorBoardLogger(tmp_path)
    validate(tk.lightning.ScoreCallback(RATE, "snr", log_worst=2), batches, logger)
    written = events.EventAccumulator(logger.log_dir).Reload()
    assert len(written.Tags()["audio"]) == 6
    assert [written.Audio(f"val/worst_{place}/estimate")[0].length_frames for place in (1, 2)] == [12000, 16000]
    assert b"b: SNR" in written.Tensors("val/worst_1/text_summary")[0].tensor_proto.string_val[0]


def test_the_worst_clips_reach_a_logger_like_wandb_s(batches, tmp_path):
    class Listener(lightning.pytorch.loggers.CSVLogger):
        def log_audio(self, key, audios, step=None, **kwargs):
            heard[key] = audios, kwargs

    heard = {}
    validate(tk.lightning.ScoreCallback(RATE, "sdi", log_worst=1), batches, Listener(tmp_path))
    (samples,), options = heard["val/worst_1/mixture"]
    assert_close(torch.from_numpy(samples), batches[0]["mixture"][1, :12000])
    assert options["sample_rate"] == [RATE] and options["caption"][0].startswith("b: SDI")


def test_the_mixture_s_pesq_is_remembered_by_content(batches, monkeypatch):
    pytest.importorskip("pesq")
    tasks, submit = [], pool.submit
    monkeypatch.setattr(pool, "submit", lambda scorer, own, *rest: (tasks.extend(own), submit(scorer, own, *rest)))
    callback, batch = tk.lightning.ScoreCallback(RATE, "pesq", workers=0), batches[0]
    first = validate(callback, [batch])
    assert validate(callback, [batch]) == first and len(tasks) == 8 + 4
    batch["mixture"][0] = batch["reference"][0]
    monkeypatch.setattr(PesqMemory, "LIMIT", 2)
    assert validate(callback, [batch])["val/pesq_i"] < first["val/pesq_i"] - 0.3
    assert len(tasks) == 12 + 5 and len(callback._pesq_memory) == 2


def test_kinds_of_pesq_are_not_mixed_in_silence(batches):
    pytest.importorskip("pesq")
    callback = tk.lightning.ScoreCallback(RATE, "pesq", workers=0)
    with pytest.warns(tk.KudioWarning, match=r"mixes PESQ \(nb, LQO\) and PESQ \(wb"):
        validate(
            callback,
            [batch | {"sample_rate": rate, "mixture": None} for batch, rate in zip(batches, (RATE, 8000), strict=True)],
        )
    assert "different kinds" in callback.report().notes[-1]


@pytest.mark.parametrize(
    ("key", "meant"),
    [("length", "lengths"), ("lens", "lengths"), ("lenghts", "lengths"), ("mix", "mixture"), ("id", "ids")],
)
def test_a_key_that_is_nearly_a_known_one_gets_a_warning(batches, key, meant):
    batch = {key if name == meant else name: value for name, value in batches[0].items()}
    with pytest.warns(tk.KudioWarning, match=f"returns '{key}'.*means '{meant}'"):
        validate(tk.lightning.ScoreCallback(RATE, "snr"), [batch])


@pytest.mark.filterwarnings("error::torch_kudio.KudioWarning")
def test_other_keys_get_none(batches):
    batch = batches[0] | {"loss": torch.zeros(()), "length": 3, "texts": ["a"] * 4}
    assert list(validate(tk.lightning.ScoreCallback(RATE, "snr"), [batch])) == ["val/snr", "val/snr_i"]


def test_four_axes_get_the_warning_about_sources(batches):
    batch = {key: batches[0][key].reshape(1, 2, 2, -1) for key in ("estimate", "reference")}
    with pytest.warns(tk.KudioWarning, match="source_axis=-3"):
        validate(tk.lightning.ScoreCallback(RATE, "sir(filter_length=8)"), [batch])
