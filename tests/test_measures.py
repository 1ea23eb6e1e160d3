"""A user's own metrics and losses go wherever the package's do."""

import math
import sys
from pathlib import Path

import pytest
import torch
import torchmetrics
from torch.testing import assert_close
from torchmetrics.functional.audio import signal_noise_ratio

import torch_kudio as tk
from torch_kudio import losses
from torch_kudio.catalog import CATALOG
from torch_kudio.scoring.fingerprint import fingerprint

from .support.corpora import RATE, command, corpus_fixture, noisy, rows_of, sentence  # noqa: F401

LENGTHS = [16000, 9000, 9000]
MODULE = """
def gap(estimate, reference):
    if estimate.shape[-1] == 17001:
        raise ZeroDivisionError("no luck")
    return {"top": (estimate - reference).abs().amax(-1), "one": 0 * estimate[:, 0] + 1}
"""


@pytest.fixture
def pair():
    return tk.samples.noisy_pair(clips=3, seconds=1)


def worst_gap(estimate, reference):
    return (estimate - reference).abs().amax(-1)


def seconds(estimate, sample_rate, lengths):
    return {"long": lengths / sample_rate, "padded": 0 * lengths + estimate.shape[-1] / sample_rate}


def test_functions_get_what_they_name_and_no_padding(pair):
    e, r = pair
    expected = torch.stack([worst_gap(e[i, :n], r[i, :n]) for i, n in enumerate(LENGTHS)])
    snr = tk.snr(e, r, lengths=LENGTHS)
    e[1, 9000:] = math.nan
    scores = tk.score(e, r, RATE, [worst_gap, seconds, signal_noise_ratio], lengths=LENGTHS)
    assert list(scores) == ["worst_gap", "seconds_long", "seconds_padded", "signal_noise_ratio"]
    assert_close(list(scores.values()), [expected, torch.tensor(LENGTHS) / RATE, torch.ones(3), snr])
    clips = [clip[:n] for clip, n in zip(e, LENGTHS, strict=True)]
    assert_close(tk.score(clips, None, RATE, [seconds])["seconds_long"], scores["seconds_long"])
    wrapped = tk.callbacks.wrap(lambda x, y: float(abs(x - y).max()), workers=0)
    assert_close(tk.score(e, r, RATE, tk.measure(wrapped, "w"), lengths=LENGTHS)["w"], expected)


def test_a_function_of_sources_without_a_reference_gets_the_sources_and_not_the_channels():
    def share(estimate):
        power = estimate.square().sum(-1)
        return power / power.sum(-1, keepdim=True)

    sources = torch.ones(1, 2, 1, 100) * torch.tensor([1.0, 3.0])[:, None, None]
    scores = tk.score(sources, None, RATE, tk.measure(share, axes=1), source_axis=-3)
    assert_close(scores["share"], torch.tensor([[[0.1], [0.9]]]))


def test_in_joined_results_the_baseline_says_which_way_is_better(corpus):
    for system, maximize in {"good": True, "noisy": False}.items():
        tk.evaluate("clean", system, metrics=tk.measure(worst_gap, maximize=maximize)).to_csv(f"{system}.csv")
    report = tk.Report.load("good.csv", "noisy.csv", baseline="noisy")
    assert report.summary.loc["good", "worst_gap_improved"] == 1
    assert set(report.per_file["worst_gap_summary"]) == {"mean, higher is better", "mean, lower is better"}


def test_options_give_a_second_column(pair):
    pytest.importorskip("pesq")
    scores = tk.score(*pair, RATE, ["pesq", tk.measure("pesq", "narrow", mode="nb")], workers=0)
    assert_close(scores["narrow"], tk.pesq(*pair, RATE, mode="nb", workers=0))
    assert (scores["narrow"] != scores["pesq"]).all()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: [tk.measure(lambda e, r: 1 / 0, "broken")], "broken raised ZeroDivisionError"),
        (lambda: [tk.measure(lambda e, r: (e - r).mean(), "pooled")], "pooled must return one value per item"),
        (lambda: ["snr", tk.measure("snr", zero_mean=True)], "Two metrics fill the column 'snr'"),
        (lambda: [tk.measure("snr", zero_maen=True)], "no option 'zero_maen'"),
        (lambda: tk.measure(worst_gap, maximize={"gap": False}), "maximize is True or False"),
    ],
)
def test_errors_name_the_metric(pair, make, message):
    with pytest.raises(tk.InputError, match=message):
        tk.score(*pair, RATE, make())


def test_accumulators_in_a_collection_and_in_a_checkpoint(pair):
    e, r = pair
    collection = torchmetrics.MetricCollection({"gap": tk.metrics.Score(worst_gap), "snr": tk.metrics.SNR()})
    collection.update(preds=e[:2], target=r[:2]), collection.update(preds=e[2:], target=r[2:])
    assert_close(collection.compute(), {"gap": worst_gap(e, r).mean(), "snr": tk.snr(e, r).mean()})
    metric, restored = tk.metrics.Score(seconds, RATE), tk.metrics.Score(seconds, RATE)
    metric.persistent(True)
    metric.update(e, lengths=LENGTHS)
    restored.load_state_dict(metric.state_dict())
    assert restored.compute()["seconds_long"].item() == pytest.approx(sum(LENGTHS) / 3 / RATE)


def test_the_command_takes_a_module_and_show_needs_none(corpus, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("my_gap.py").write_text(MODULE)
    status, out, err = command(capsys, "score clean good --metrics snr,my_gap:gap --csv r.csv --json r.json")
    rows = rows_of(tk.Report.load("r.csv"))
    assert status == 1 and "gap raised ZeroDivisionError: no luck" in err
    assert rows["gap_one"].isna().tolist() == [False, True, False, False] and rows["snr"].notna().all()
    Path("my_gap.py").unlink()
    del sys.modules["my_gap"]
    assert [command(capsys, "show", name)[1] for name in ("r.csv", "r.json")] == [out, out]
    assert "Cannot load the metric my_gap:gap" in command(capsys, "score clean good --metrics my_gap:gap")[2]


def test_resuming_notices_a_changed_function(corpus, capsys):
    def scaled(factor):
        def level(estimate):
            print("scored")
            return 0 * estimate[:, 0] + factor

        return level

    def run(factor):
        report = tk.evaluate(None, "good", metrics=scaled(factor), resume="kept")
        return report.summary.loc["good", "level"], capsys.readouterr().out.count("scored")

    assert [run(1), run(1), run(2), run(1)] == [(1, 4), (1, 0), (2, 4), (1, 0)]


def test_evaluate_takes_arrays_and_groups_by_rate(corpus):
    clean = [sentence(index) for index in range(3)]
    estimates = [torch.from_numpy(noisy(clip, 5 * index)) for index, clip in enumerate(clean)]
    by_name = [dict(zip("abc", side, strict=True)) for side in (clean, estimates)]
    for sides in ((clean, estimates), by_name):
        report = tk.evaluate(*sides, sample_rate=RATE, metrics="snr")
        assert report.per_file["snr"].tolist() == pytest.approx([0, 5, 10], abs=1e-3)
    assert report.by("sample_rate").loc[("16000", "estimate"), "snr"] == pytest.approx(5, abs=1e-3)
    assert report.by(["sample_rate"]).equals(report.by("sample_rate"))


def test_the_list_of_metrics_is_the_docs_table(capsys):
    out = command(capsys, "metrics --format markdown")[1]
    assert all(name.replace("_", r"\_") in out for name in CATALOG)
    assert out in (Path(__file__).parents[1] / "docs/metrics.md").read_text(encoding="utf-8")


class GapLoss(losses.Loss):
    def each(self, estimate, reference):
        return worst_gap(estimate, reference)


def test_any_loss_works_in_pit_and_after_aligning(pair):
    e, r = pair
    auraloss = pytest.importorskip("auraloss")

    def with_lengths(estimate, reference, lengths):
        return (estimate - reference).abs().sum(-1) / lengths

    theirs = auraloss.freq.MultiResolutionSTFTLoss()
    expected = {
        GapLoss(): worst_gap(e[:, :9000], r[:, :9000]).mean(),
        with_lengths: losses.L1Loss()(e, r, 9000),
        torch.nn.MSELoss(): losses.MSELoss()(e, r, 9000),
        theirs: theirs(e[None, :, :9000].contiguous(), r[None, :, :9000].contiguous()),
    }
    for loss, value in expected.items():
        assert_close(losses.PITLoss(loss)(e.flip(0)[None], r[None], [9000]), value)
    assert_close(losses.AlignedLoss(GapLoss(), RATE)(torch.nn.functional.pad(e, (9, 0)), r), worst_gap(e, r).mean())


def test_a_reference_goes_to_the_argument_named_for_it(pair):
    def late(estimate, sample_rate, reference):
        return worst_gap(estimate, reference)

    def optional(estimate, *, target=None):
        return worst_gap(estimate, target)

    assert_close(list(tk.score(*pair, RATE, [late, optional]).values()), [worst_gap(*pair)] * 2)


def test_pesq_s_kind_reaches_every_form_of_it(pair):
    pytest.importorskip("pesq")
    scores = tk.score(*pair, RATE, [tk.pesq, "pesq_nb", "pesq_wb"], pesq_scale="raw", workers=0)
    raw, wide = tk.pesq(*pair, RATE, scale="raw", workers=0), tk.pesq(*pair, RATE, workers=0)
    assert_close(list(scores.values()), [raw, raw, wide])


def test_columns_that_come_and_go_or_collide(pair):
    def by_rate(estimate, sample_rate):
        return {sample_rate: estimate[:, 0]}

    scores = tk.score(*pair, [16000, 8000, 16000], [by_rate])
    assert [value.isnan().tolist() for value in scores.values()] == [[False, True, False], [True, False, True]]
    metric = tk.metrics.Score(by_rate, RATE)
    metric.update(pair[0], lengths=0), metric.update(pair[0])
    assert_close(metric.compute(), pair[0][:, 0].mean())
    with pytest.raises(tk.InputError, match="improvement over the mixture"):
        tk.score(*pair, RATE, ["snr", tk.measure(worst_gap, "snr_i")], mixture=pair[0])
    with pytest.raises(tk.InputError, match="as many clips"):
        tk.score([pair[0][0]], list(pair[1]), RATE, "snr")


def test_a_fingerprint_follows_the_user_s_imports(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "far.py").write_text("class Net:\n    pass\n")
    (tmp_path / "near.py").write_text("from far import Net\nnet = Net()\n")
    (tmp_path / "uses.py").write_text("from near import net\ndef f(e):\n    return net(e)\n")
    measure = tk.measure(__import__("uses").f)
    before = fingerprint(measure)
    assert fingerprint(measure) == before
    (tmp_path / "far.py").write_text("class Net:\n    changed = True\n")
    assert fingerprint(measure) != before
