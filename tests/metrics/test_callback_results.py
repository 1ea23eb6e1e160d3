"""What the callback takes from a step beyond a pair, and what it gives beyond means."""

import pickle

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


RATES = [8000, 16000, 16000, 8000]


@pytest.fixture
def at_two_rates():
    """Four clips as one step, with the PESQ of each estimate and of each mixture."""
    pytest.importorskip("pesq")
    mixture, r = tk.samples.noisy_pair(clips=4, seconds=1, snr_db=15)
    e = r + (mixture - r) * torch.tensor([0.1, 0.9, 0.2, 0.3])[:, None]
    step = {"estimate": e, "reference": r, "mixture": mixture, "ids": torch.arange(4)}
    scores = [torch.stack([tk.pesq(x[i], r[i], RATES[i], workers=0) for i in range(4)]) for x in (e, mixture)]
    return step | {"sample_rate": torch.tensor(RATES)}, *scores


def steps_of(whole, groups):
    return [{key: value[group] for key, value in whole.items()} for group in groups]


@pytest.mark.parametrize("groups", [[[0, 3], [1, 2]], [[1, 2], [0, 3]], [[0, 1, 2, 3]], [[2, 3], [0], [1, 3]]], ids=str)
def test_each_kind_of_pesq_has_its_own_key(at_two_rates, groups):
    whole, pesq, of_mixture = at_two_rates
    callback = tk.lightning.ScoreCallback(RATE, "pesq,pesq_pooled", workers=0)
    with pytest.warns(tk.KudioWarning, match=r"PESQ \(wb, LQO\) as pesq and PESQ \(nb, LQO\) as pesq_nb_lqo") as caught:
        logged = validate(callback, steps_of(whole, groups))
    assert sum(warning.category is tk.KudioWarning for warning in caught) == 1

    expected = {}
    for key, clips in {"pesq": [1, 2], "pesq_nb_lqo": [0, 3], "pesq_pooled": [0, 1, 2, 3]}.items():
        expected[f"val/{key}"] = pesq[clips].mean().item()
        expected[f"val/{key}_i"] = (pesq - of_mixture)[clips].mean().item()
        assert callback.counts(f"val/{key}") == {"scored": len(clips), "skipped": 0, "failed": 0}
    assert logged == pytest.approx(expected)

    rows = callback.report().per_file
    labels = {8000: "PESQ (nb, LQO)", 16000: "PESQ (wb, LQO)"}
    assert rows["pesq_label"].tolist() == [labels[rate] for rate in rows["sample_rate"]]


@pytest.mark.filterwarnings("ignore::torch_kudio.KudioWarning")
def test_kinds_of_pesq_on_different_ranks_are_kept_apart(at_two_rates, monkeypatch):
    from torch_kudio.lightning.batches import RankShare

    whole, pesq, _ = at_two_rates
    narrowband, wideband = steps_of(whole, [[0, 3], [1, 2]])
    other_rank = tk.lightning.ScoreCallback(RATE, "pesq", workers=0)
    validate(other_rank, [wideband])
    sent = pickle.dumps(({None: RankShare.of(other_rank._last_epoch[0][0])}, {}))
    monkeypatch.setattr("torch_kudio.lightning.callback.from_all_ranks", lambda local: [local, pickle.loads(sent)])
    callback = tk.lightning.ScoreCallback(RATE, "pesq", workers=0)
    gather = callback._gather
    monkeypatch.setattr(callback, "_gather", lambda ranks: gather(2))
    validate(callback, [narrowband])
    assert_close(callback.values("val/pesq"), pesq[[1, 2]])
    assert_close(callback.values("val/pesq_nb_lqo"), pesq[[0, 3]])


@pytest.mark.filterwarnings("ignore::torch_kudio.KudioWarning")
def test_each_stem_keeps_the_kinds_of_pesq_apart(at_two_rates):
    whole, pesq, _ = at_two_rates
    step = whole | {"mixture": None} | {key: whole[key][:, None, None] for key in ("estimate", "reference")}
    logged = validate(tk.lightning.ScoreCallback(RATE, "pesq", stems=["voice"], workers=0), [step])
    wide, narrow = pesq[[1, 2]].mean().item(), pesq[[0, 3]].mean().item()
    expected = {"val/pesq": wide, "val/pesq/voice": wide, "val/pesq_nb_lqo": narrow, "val/pesq_nb_lqo/voice": narrow}
    assert logged == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore::torch_kudio.KudioWarning")
def test_each_kind_of_pesq_has_its_own_worst_clips(at_two_rates, tmp_path):
    class Listener(lightning.pytorch.loggers.CSVLogger):
        def log_audio(self, key, audios, step=None, **kwargs):
            (captions[key],) = kwargs["caption"]

    captions = {}
    whole, pesq, _ = at_two_rates
    validate(tk.lightning.ScoreCallback(RATE, "pesq", log_worst=1, workers=0), [whole], Listener(tmp_path))
    assert len(captions) == 6
    assert captions["val/worst_1/estimate"] == f"1: PESQ (wb, LQO) {pesq[1]:.3f}"
    assert captions["val/worst_pesq_nb_lqo_1/estimate"] == f"3: PESQ (nb, LQO) {pesq[3]:.3f}"


@pytest.mark.filterwarnings("error::torch_kudio.KudioWarning")
def test_one_kind_of_pesq_keeps_its_name(at_two_rates):
    whole, pesq, _ = at_two_rates
    logged = validate(tk.lightning.ScoreCallback(RATE, "pesq", workers=0), steps_of(whole, [[0, 3]]))
    assert list(logged) == ["val/pesq", "val/pesq_i"]
    assert logged["val/pesq"] == pytest.approx(pesq[[0, 3]].mean().item())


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


@pytest.mark.parametrize("options", [{}, {"align": True}, {"permute": True}, {"stems": True}])
def test_the_report_records_its_options_as_evaluate_does(options):
    estimates, references = music.stems(2, count=2)
    if not options.get("stems"):
        estimates, references = estimates[:, 0], references[:, 0]
    names = ["drums", "vocals"]
    metric = "csdr" if options.get("stems") else "si_sdr(zero_mean=False)"

    def as_corpus(signals):
        return {"a": dict(zip(names, signals, strict=True)) if options.get("stems") else signals}

    callback_options = {"stems": names} if options.get("stems") else options
    callback = tk.lightning.ScoreCallback(music.RATE, metric, **callback_options)
    validate(callback, [{"estimate": estimates[None], "reference": references[None]}])
    systems = {"estimate": as_corpus(estimates)}
    evaluated = tk.evaluate(as_corpus(references), systems, metrics=metric, sample_rate=music.RATE, **options)

    recorded = [report.per_file.filter(regex="_scored_with|stem_group") for report in (callback.report(), evaluated)]
    assert not recorded[0].empty and recorded[0].equals(recorded[1])


@pytest.mark.filterwarnings("ignore:.*align=True has found")
@pytest.mark.parametrize("rates", [[RATE] * 3, [RATE, 8000, RATE]])
def test_a_clip_whose_mixture_is_unshifted_counts_in_the_means_but_has_no_gain(rates):
    generator = torch.Generator().manual_seed(0)
    reference, noise = torch.randn(2, 3, RATE, generator=generator)
    estimate = (reference + noise * torch.tensor([[0.1], [0.1], [0.9]])).roll(50, -1)
    mixture = (reference + noise * torch.tensor([[1.0], [1.0], [5.0]])).roll(50, -1)
    mixture[2] = mixture[2].roll(400)
    callback = tk.lightning.ScoreCallback(RATE, "snr", align=True)
    batch = {"estimate": estimate, "reference": reference, "mixture": mixture, "sample_rate": torch.tensor(rates)}
    logged = validate(callback, [batch])

    report = callback.report()
    assert report.summary.loc["estimate", ["snr", "snr_diff"]].tolist() == pytest.approx(
        [logged["val/snr"], logged["val/snr_i"]], abs=1e-4
    )
    assert logged["val/snr_i"] == pytest.approx(20, abs=1e-3)
    assert report.per_file["delay"].tolist() == [50, 50, 0, 50, 50, 50]  # The mixture comes first.
    assert any("only one of it and the baseline was shifted" in note for note in report.notes)
