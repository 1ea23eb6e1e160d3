"""What a user's function is given, and what becomes of what it returns."""

import functools
import importlib
import math
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import torch_kudio as tk
from torch_kudio import losses
from torch_kudio.primitives.conversion import convert, small_ratio
from torch_kudio.scoring.fingerprint import fingerprint

from .support.corpora import RATE, command, corpus_fixture  # noqa: F401

pytestmark = pytest.mark.filterwarnings("error::torch_kudio.KudioWarning")


@pytest.fixture
def pair():
    return tk.samples.noisy_pair(clips=3, seconds=1)


def with_signature(parameters, body):
    return eval(f"lambda {parameters}: {body}")


@pytest.mark.parametrize(
    ("parameters", "estimate", "reference"),
    [
        ("a, b", "a", "b"),
        ("reference, estimate", "estimate", "reference"),
        ("ref, deg", "deg", "ref"),
        ("fs, ref, deg, mode='wb'", "deg", "ref"),
        ("clean, x, sr, lengths", "x", "clean"),
        ("target, preds, /", "preds", "target"),
        ("*, reference, estimate", "estimate", "reference"),
        ("x, sample_rate, y", "x", "y"),
        ("x, k=2, target=None", "x", "target"),
        ("y_true, y_pred", "y_pred", "y_true"),
        ("y, y_hat", "y_hat", "y"),
        ("reference_sources, estimated_sources", "estimated_sources", "reference_sources"),
        ("clean, clean_hat", "clean_hat", "clean"),
        ("target, reference", "target", "reference"),
        ("x, y, ref=1.0, target_db=-20", "x", "y"),
        ("sr, hr", "sr", "hr"),
        ("hr, sr", "sr", "hr"),
        ("original, reconstructed", "reconstructed", "original"),
        ("refWav, genWav", "genWav", "refWav"),
        ("gen_hr, orig", "gen_hr", "orig"),
        ("output, target, ref=None", "output", "target"),
        ("x, y, clean=None", "x", "y"),
        ("*signals", "signals[0]", "signals[1]"),
    ],
)
def test_signals_go_by_name_everywhere(parameters, estimate, reference):
    gain = with_signature(parameters, f"abs({estimate}).sum(-1) / abs({reference}).sum(-1)")
    r = torch.ones(1, 2, 100)
    assert tk.score(r / 2, r, RATE, gain)["lambda"].tolist() == [[0.5, 0.5]]
    assert tk.score(r / 2, r, RATE, tk.callbacks.wrap(gain, workers=0))["lambda"].tolist() == [[0.5, 0.5]]
    assert tk.metrics.Score(gain, RATE)(r / 2, r) == 0.5
    if not any(name in parameters for name in ("fs,", "sr, lengths", "sample_rate")):
        assert losses.PITLoss(gain)(r / 2, r) == 0.5
        assert tk.framewise(gain, r / 2, r, frame_length=100).tolist() == [[[0.5], [0.5]]]
        assert tk.pit(gain, r / 2, r, maximize=True).scores.tolist() == [[0.5, 0.5]]


@pytest.mark.parametrize("name", ["sample_rate", "sampling_rate", "sr", "fs", "rate"])
@pytest.mark.parametrize("default", ["", "=16000"])
def test_the_rate_goes_by_name_unless_an_option_sets_it(name, default):
    seconds = with_signature(f"wav, {name}{default}", f"0 * wav.sum(-1) + wav.shape[-1] / {name}")
    x = torch.ones(2, 48000)
    assert tk.score(x, x, [48000, 24000], seconds)["lambda"].tolist() == [1, 2]
    assert tk.score(x, None, 48000, tk.measure(seconds, **{name: 8000}))["lambda"].tolist() == [6, 6]
    assert losses.SumLoss(functools.partial(seconds, **{name: 8000}))(x, x) == 6
    wrapped = tk.callbacks.wrap(seconds, workers=0)
    assert tk.score(0 * x, None, [48000, 24000], wrapped)["lambda"].tolist() == [1, 2]  # Silence is scored too.
    if not default:
        for without_a_rate in (lambda: tk.metrics.Score(seconds), lambda: losses.SumLoss(seconds)(x, x)):
            with pytest.raises(tk.InputError, match="needs the sample rate"):
                without_a_rate()


def test_an_option_with_the_name_of_a_role_keeps_its_default():
    level = with_signature("wav, ref=2.0, rate=0.5", "wav.mean(-1) * ref * rate")
    assert tk.score(torch.ones(1, 100), None, RATE, level)["lambda"] == 1


@pytest.mark.parametrize(
    "parameters",
    ["target", "clean, target", "student, teacher_pred", "clean_x, x", "x, mixture", "x, target_sr", "x, wav_lens"],
)
def test_names_with_two_readings_get_a_warning(parameters, pair):
    function = with_signature(parameters, f"{parameters.partition(',')[0]}.sum(-1)")
    with pytest.warns(tk.KudioWarning, match="use the names estimate and reference"):
        tk.score(*pair, RATE, function)


@pytest.mark.parametrize("number", [np.array(1.0), np.float32(1), 1.0, torch.tensor(1.0)])
def test_one_number_for_the_batch_is_named_as_the_cause(number, pair):
    with pytest.raises(tk.InputError, match=r"one number for the whole batch.*callbacks\.wrap"):
        tk.score(*pair, RATE, lambda estimate: number)


class Rater(nn.Module):
    def __init__(self):
        super().__init__()
        self.dropout, self.frozen, self.gain = nn.Dropout(), nn.Dropout().eval(), nn.Parameter(torch.ones(()))

    def forward(self, estimate):
        return self.gain * self.frozen(self.dropout(estimate)).abs().mean(-1)


def test_a_module_scores_in_eval_mode_and_is_left_as_it_was(pair):
    rater = Rater()
    as_option = tk.measure(lambda estimate, model: model(estimate), model=rater)
    by_name = {"rater": rater}
    decorated = torch.no_grad()(lambda estimate: torch.cat([by_name["rater"](clip[None]) for clip in estimate]))
    for metric in (rater, rater.forward, lambda estimate: rater(estimate), as_option, decorated):
        (values,) = tk.score(pair[0], None, RATE, metric).values()
        assert_close(values, pair[0].abs().mean(-1))
        assert [part.training for part in rater.modules()] == [True, True, False]


def test_two_threads_keep_one_module_in_eval_mode(pair):
    rater, first_is_in, second_is_in = Rater(), threading.Event(), threading.Event()

    def first(estimate):
        first_is_in.set()
        second_is_in.wait(60)
        return rater(estimate)

    def second(estimate):
        second_is_in.set()
        thread.join()
        return rater(estimate)

    thread = threading.Thread(target=tk.score, args=(pair[0], None, RATE, first))
    thread.start()
    first_is_in.wait(60)
    assert_close(tk.score(pair[0], None, RATE, second)["second"], pair[0].abs().mean(-1))
    assert rater.training


def test_a_metric_with_a_rate_of_its_own_warns_at_another(pair):
    with pytest.warns(tk.KudioWarning, match="resample_to=16000"):
        tk.score(*pair, 8000, losses.STOILoss(16000, reduction="none"))


def test_a_level_in_decibels_is_no_ratio(pair):
    level = tk.measure(lambda wav: 110 + 20 * wav.std(-1).log10(), "spl", unit="dB", maximize=True)
    assert tk.score(*pair, RATE, level, mixture=pair[0] / 2)["spl_i"].tolist() == pytest.approx([6.0206] * 3, abs=1e-3)


def test_a_module_follows_its_accumulator_but_stays_out_of_checkpoints():
    rater = Rater()
    parent = nn.ModuleList([tk.metrics.Score(rater)]).half().to("meta")
    assert rater.gain.is_meta and rater.gain.dtype == torch.float32
    assert not parent.state_dict() and not list(parent.parameters())


def test_resample_to_converts_each_clip_alone(pair, device):
    pytest.importorskip("torchaudio")

    def facts(estimate, reference, sr):
        ones = torch.ones_like(estimate[:, 0])
        return {"snr": tk.snr(estimate, reference), "samples": estimate.shape[-1] * ones, "rate": sr * ones}

    rates, lengths = [44100, 8000, 16000], [16000, 9001, 12000]
    e, r = (x.to(device) for x in pair)
    e[1, 9001:] = math.nan
    metrics = [tk.measure(facts, resample_to=16000), "snr(resample_to=16000)"]
    scores = tk.score(e, r, rates, metrics, lengths=lengths)
    clips = zip(*pair, rates, lengths, strict=True)
    expected = [tk.snr(*(convert(x[:n], small_ratio(rate, 16000)) for x in both)).item() for *both, rate, n in clips]
    assert scores["facts_snr"].tolist() == scores["snr"].tolist() == pytest.approx(expected, abs=1e-4)
    assert scores["facts_samples"].tolist() == [5805, 18002, 12000] and scores["facts_rate"].tolist() == [16000] * 3
    with pytest.raises(tk.InputError, match="needs the sample rate"):
        tk.metrics.Score(metrics[0])


def test_whole_gives_both_signals_uncut(pair):
    def extra(estimate, reference):
        return 0 * estimate.sum(-1) + estimate.shape[-1] - reference.shape[-1]

    def from_lengths(estimate, reference, lengths):
        return lengths[0] - lengths[1]

    estimates, references = [pair[0][0], pair[0][1, :100]], [pair[1][0, :1000], pair[1][1]]
    for function in (extra, from_lengths, tk.callbacks.wrap(extra, workers=0)):
        metric = tk.measure(function, "extra", whole=True)
        assert tk.score(estimates, references, RATE, metric)["extra"].tolist() == [15000, -15900]
    longer = torch.cat([torch.zeros(3, 50), *pair], -1)
    with pytest.warns(tk.KudioWarning, match="differ in time by more than their delay"):
        assert (
            tk.score(longer, pair[1], RATE, tk.measure(extra, whole=True), align=True)["extra"].tolist() == [16000] * 3
        )
    with pytest.warns(tk.KudioWarning, match="both signals are cut to the same lengths"):
        tk.score(longer, pair[1], RATE, tk.measure(extra, whole=True), lengths=[16000] * 3)
    with pytest.raises(tk.InputError, match="whole is for a function of your own"):
        tk.measure("snr", whole=True)


def test_a_function_keeps_its_own_option_named_whole(pair):
    metric = tk.measure(lambda estimate, whole=0: 0 * estimate[:, 0] + whole, whole=3)
    assert tk.score(*pair, RATE, metric)["lambda"].tolist() == [3] * 3


def test_keys_and_names_like_those_of_results_are_ordinary_columns(corpus):
    def with_keys(*keys):
        return tk.measure(lambda estimate: {key: estimate.std(-1) for key in keys}, "f")

    metrics = [with_keys("score", "label", "a", "a_method"), tk.measure(lambda estimate: estimate.std(-1), "clap_text")]
    report = tk.evaluate("clean", {"good": "good", "best": "best"}, metrics=metrics)
    report.to_csv("r.csv")
    assert list(report.metrics) == ["f_score", "f_label", "f_a", "f_a_method", "clap_text"] and not report.notes
    assert tk.Report.load("r.csv").table("markdown") == report.table("markdown")
    with pytest.raises(tk.InputError, match=r"'f_a_label'.+Give that score another name"):
        tk.evaluate("clean", "good", metrics=with_keys("a", "a_label"))


def test_resuming_notices_what_a_function_uses(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "settings_far.py").write_text("GAINS = [1]\nclass Table:\n    SCALE = {'a': 1}\n")
    (tmp_path / "settings_late.py").write_text("GAIN = 1\n")
    (tmp_path / "uses_settings.py").write_text(
        "import threading, torch, settings_far\nLOCK, WEIGHTS = threading.Lock(), torch.ones(2)\n"
        "TABLE = {'a': 1, 'lock': LOCK}\n"
        "def f(e):\n    from settings_late import GAIN\n"
        "    return LOCK, TABLE, WEIGHTS, settings_far.GAINS, settings_far.Table.SCALE, GAIN\n"
    )
    module = importlib.import_module("uses_settings")
    changes = [
        lambda: module.TABLE.update(a=2),
        lambda: module.WEIGHTS.mul_(2),
        lambda: module.settings_far.GAINS.append(2),
        lambda: module.settings_far.Table.SCALE.update(a=2),
        lambda: (tmp_path / "settings_late.py").write_text("GAIN = 22\n"),
    ]
    for change in changes:
        before = fingerprint(tk.measure(module.f))
        assert fingerprint(tk.measure(module.f)) == before
        change()
        assert fingerprint(tk.measure(module.f)) != before
    for setting in ({"whole": True}, {"resample_to": 8000}):
        assert fingerprint(tk.measure(torch.dist, **setting)) != fingerprint(tk.measure(torch.dist))


def test_options_in_a_name(pair):
    names = "sdr(filter_length=32), SI-SDR, mrstft(resolutions=[(512, 50, 240)], name='a,b(')"
    expected = {
        "sdr": tk.sdr(*pair, filter_length=32),
        "si_sdr": tk.si_sdr(*pair),
        "a,b(": tk.mrstft(*pair, resolutions=[(512, 50, 240)]),
    }
    assert_close(tk.score(*pair, RATE, names), expected)
    assert_close(tk.metrics.Score(names)(*pair), {name: value.mean() for name, value in expected.items()})
    assert tk.measure("sdr(filter_length=32)", filter_length=8).options == {"filter_length": 8}


@pytest.mark.parametrize(
    "options",
    ["(32)", "(a=1", "(a=b)", "(a=print(1))", "(a=1)(b=2)", "(a=1) + 1", "(**{'a': 1})", "(a=1, a=2)", "(a={[]})"],
)
def test_options_that_are_no_literals_are_refused(options):
    with pytest.raises(tk.InputError, match="each value is a Python literal"):
        tk.measure(f"sdr{options}")


def test_a_truth_value_in_quotes_is_refused():
    with pytest.raises(tk.InputError, match="without quotes"):
        tk.measure("mcd(rescale='False')")


def test_the_command_takes_options_in_names(corpus, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("my_scale.py").write_text("def level(wav, k=1, tag=''):\n    return 0 * wav[:, 0] + k\n")
    names = "sdr(filter_length=32, label='a:b'),my_scale:level(k=3, tag='x,y')"
    assert command(capsys, "score clean good --json r.json --metrics", names)[0] == 0
    report = tk.Report.load("r.json")
    expected = tk.evaluate("clean", "good", metrics=tk.measure("sdr", filter_length=32)).per_file["sdr"]
    assert report.per_file["sdr"].tolist() == pytest.approx(expected.tolist())
    assert report.per_file["level"].tolist() == [3] * 4 and report.settings["options"]["sdr"] == {"filter_length": 32}


def test_submit_returns_before_the_workers_finish(pair, tmp_path):
    gate = tmp_path / "open"

    def when_open(estimate):
        while not gate.exists():
            threading.Event().wait(0.01)
        return abs(estimate).max()

    e, r = (x.clone() for x in pair)
    pending = tk.submit(e, r, RATE, ["snr", tk.callbacks.wrap(when_open, timeout=60)], workers=1)
    assert not pending.done()
    e.zero_()
    gate.touch()
    assert_close(pending.result(), {"snr": tk.snr(*pair), "when_open": pair[0].abs().amax(-1)})
    assert pending.done() and list(pending.result()) == ["snr", "when_open"]
