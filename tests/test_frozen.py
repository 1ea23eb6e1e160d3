"""What users have stored opens whole. Never write the samples again.

Commit 7e9a61f wrote the samples of release 0.2, and commit 0b7e198 wrote `score_of_several.pt`.
Commit 825ba9a wrote `spectral_losses.pt`.
"""

import pickle
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import torch_kudio as tk
from torch_kudio.metrics import Score

from .support.stored_metrics import IDS, RATE, TEXTS, batch, gap, hears_one_two, levels

FROZEN = Path(__file__).parent / "frozen"
STEMS = ["vocals", "drums", "bass"]


def new_accumulator(name):
    if name == "wer":
        return Score(tk.measure("wer", recognizer=hears_one_two), RATE)
    if name == "levels":
        return Score(levels)
    if name == "snr":
        return Score("snr", improvement=True)
    return Score("csdr", RATE, stems=STEMS)


@pytest.fixture(params=["state_dict", "pickle"])
def restored(request):
    """A function that gives one of the stored accumulators."""

    def from_state(name):
        accumulator = new_accumulator(name)
        accumulator.load_state_dict(torch.load(FROZEN / "score_states_0.2.pt", weights_only=True)[name])
        return accumulator

    def from_pickle(name):
        return torch.load(FROZEN / "score_pickles_0.2.pt", weights_only=False)[name]

    return from_state if request.param == "state_dict" else from_pickle


def floats(summaries):
    return {name: value.item() for name, value in summaries.items()}


def test_a_pooled_rate_goes_on_with_its_weights(restored):
    pytest.importorskip("jiwer")
    accumulator = restored("wer")
    assert accumulator.compute().item() == 4 / 8  # The mean of the clips' own rates would be 0.53.
    assert accumulator.values("wer_words").tolist() == [2, 5, 1]
    accumulator.update(batch()[0][:2], text=[TEXTS[0], "six seven"], ids=[IDS[0], "new"])
    assert accumulator.compute().item() == 6 / 10


def test_a_function_with_two_outputs_goes_on(restored):
    accumulator = restored("levels")
    assert floats(accumulator.compute()) == pytest.approx({"levels_peak": 1.37, "levels_mean": 1.37})
    accumulator.update(torch.tensor([[1.1, 1.1], [-3.89, 3.89]]), ids=[IDS[0], "new"])
    assert floats(accumulator.compute()) == pytest.approx({"levels_peak": 2, "levels_mean": 4.11 / 4})


def test_improvements_and_stems_keep_their_columns(restored):
    assert restored("snr").values("snr_i").tolist() == pytest.approx([20, 40, 0], abs=1e-3)
    expected = {"csdr": 20, "csdr/vocals": 20, "csdr/drums": 40, "csdr/bass": 0, "csdr_dropped": 0}
    expected |= {f"csdr_dropped/{stem}": 0 for stem in STEMS}
    assert floats(restored("csdr").compute()) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["wer", "levels", "snr", "csdr"])
def test_a_state_is_written_as_it_was(name):
    if name == "wer":
        pytest.importorskip("jiwer")
    estimate, reference = batch()
    accumulator = new_accumulator(name)
    accumulator.persistent(True)
    if name == "csdr":
        accumulator.update(estimate[None, :, None], reference[None, :, None], ids=["song"])
    else:
        accumulator.update(estimate, reference, mixture=2 * reference, text=TEXTS, ids=IDS)
    written = accumulator.state_dict()
    stored = torch.load(FROZEN / "score_states_0.2.pt", weights_only=True)[name]
    assert written.keys() == stored.keys()
    for key in ("format", "settings", "outputs"):
        assert written[key].tolist() == stored[key].tolist()
    assert_close(written["rows"][:, 1:], stored["rows"][:, 1:])
    assert_close(written["rows"][:, 0].view(torch.float64), stored["rows"][:, 0].view(torch.float64))


@pytest.mark.parametrize("stored_as", ["state_dict", "pickle"])
def test_an_accumulator_of_several_metrics_goes_on(stored_as):
    stored = torch.load(FROZEN / "score_of_several.pt", weights_only=False)
    if stored_as == "pickle":
        accumulator = stored["pickle"]
    else:
        accumulator = Score(["snr(zero_mean=False)", tk.measure(gap, scale=2.0), levels], RATE)
        accumulator.load_state_dict(stored["state_dict"])

    estimate, reference = batch()
    accumulator.update(estimate[:2], reference[:2], ids=[IDS[0], "new"])
    expected = {"snr": 100 / 4, "gap": 2.24 / 4, "levels_peak": 5.12 / 4, "levels_mean": 5.12 / 4}
    assert floats(accumulator.compute()) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "packages", "build"),
    [
        ("built_in", [], lambda: tk.measure("snr", "centred", label="Centred SNR", zero_mean=False)),
        ("shared", [], lambda: tk.measure("estoi")),
        ("pooled", ["pesq"], lambda: tk.measure("pesq", "narrow", mode="nb")),
        ("rating", ["pesq"], lambda: tk.measure("csig")),
        ("several", [], lambda: tk.measure(tk.bss_eval, filter_length=4)),
        ("frames", [], lambda: tk.measure("csdr")),
        ("median", [], lambda: tk.measure("isr", filter_length=4)),
        ("model", ["speechmos", "onnx"], lambda: tk.measure("dnsmos")),
        ("twin", ["pystoi"], lambda: tk.measure(tk.callbacks.stoi)),
        ("words", ["jiwer"], lambda: tk.measure("wer", "heard", recognizer=hears_one_two)),
        ("function", [], lambda: tk.measure(gap, unit="FS", maximize=False, scale=2.0)),
    ],
)
def test_a_pickled_measure_scores_as_a_new_one(name, packages, build):
    for package in packages:
        pytest.importorskip(package)
    stored = pickle.loads((FROZEN / "measures_0.2.pickle").read_bytes())[name]
    estimate, reference = (signal[None] for signal in tk.samples.noisy_pair(clips=2, seconds=1))
    found = tk.score(estimate, reference, 16_000, stored, workers=0)
    expected = tk.score(estimate, reference, 16_000, build(), workers=0)
    expected.pop("bss_eval_sdr", None)  # Release 0.2 left this column out, and its measure stays as it was stored.
    assert stored.outputs == tuple(output for output in build().outputs if output.name != "bss_eval_sdr")
    assert all(value.isfinite().all() for value in found.values())
    assert_close(found, expected, rtol=0, atol=0)


def test_a_measure_takes_its_thirteen_arguments_in_their_places():
    outputs = tk.measure(gap).outputs
    arguments = ("gap", gap, outputs, {"scale": 2.0}, "reference", 0, False, None, False, "sample_rate", None, "why", 1)
    measure = tk.Measure(*arguments)
    assert (measure.rate_as, measure.skipped, measure.muted) == ("sample_rate", "why", 1)
    assert tk.score(*batch(), RATE, measure)["gap"].tolist() == pytest.approx([0.2, 0.02, 2])


def test_losses_that_a_checkpoint_holds_as_hyperparameters():
    stored = torch.load(FROZEN / "losses_0.2.pt", weights_only=False)
    values = {name: loss(*batch()).item() for name, loss in stored.items()}
    assert values == pytest.approx({"sum": -20 + 0.37 + 0.37 + 0.3367, "pit": 0.3367, "pit_of_metric": 0.3367})


def test_spectral_losses_from_before_they_had_a_window():
    stored = torch.load(FROZEN / "spectral_losses.pt", weights_only=False)
    values = {name: loss(*tk.samples.noisy_pair(clips=2, seconds=1)).item() for name, loss in stored.items()}
    expected = {"mrstft": 3.16031, "stft": 5.30858, "mel": 3.38492, "compressed": 0.15406, "lsd": 6.10143}
    assert values == pytest.approx(expected | {"clamped": 2.72825}, abs=2e-5)


def test_a_pickled_report_that_was_printed_before():
    report = pickle.loads((FROZEN / "report_0.2.pickle").read_bytes())
    for opened in (report, pickle.loads(pickle.dumps(report))):
        assert "| mine vs baseline | +20.00 ± 49.68 | -0.630 ± 1.360 |" in opened.table("markdown")
        assert opened.per_file["snr"].tolist() == pytest.approx([0, 0, 0, 20, 40, 0], abs=1e-3)


@pytest.mark.filterwarnings("ignore::UserWarning:lightning", "ignore::FutureWarning")
def test_a_pickled_callback_has_its_items_and_scores_on():
    lightning = pytest.importorskip("lightning")

    class Echo(lightning.LightningModule):
        def validation_step(self, step):
            return step

    callback = torch.load(FROZEN / "callback_0.2.pt", weights_only=False)
    assert callback.max_pending == 3
    assert callback.values("val/snr").tolist() == pytest.approx([20, 40, 0], abs=1e-3)
    estimate, reference = batch()
    steps = torch.utils.data.DataLoader([{"estimate": estimate[:2], "reference": reference[:2]}], batch_size=None)
    trainer = lightning.Trainer(callbacks=[callback], logger=False, enable_progress_bar=False, accelerator="cpu")
    assert trainer.validate(Echo(), steps, verbose=False) == [{"val/snr": pytest.approx(30)}]
    assert callback.report().per_file["id"].tolist() == ["0", "1"]
