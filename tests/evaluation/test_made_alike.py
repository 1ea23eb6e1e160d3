"""Numbers are pooled or subtracted only if they were made alike."""

from pathlib import Path

import numpy as np
import pytest

import torch_kudio as tk

from ..support.corpora import RATE, command, corpus_fixture, noisy, rows_of, sentence, write  # noqa: F401

pd = pytest.importorskip("pandas")
pytestmark = pytest.mark.usefixtures("corpus")

DELAY = 120
INPUT_SNRS = (-8, -7, -6, -5.5, 0, 2)  # The gate at 0.5 is an SNR of -4.8 dB.
GAIN = 2.5  # So it passes two of the inputs, and most of the outputs.


def late(signal, samples=DELAY):
    return np.pad(signal, (samples, 0))


def weak_corpus():
    """dry/, and wet/ and out/, all of whose files are late. Returns the three lists of clips."""
    dry = [sentence(index) for index in range(6)]
    wet = [late(noisy(dry[index], snr, index)) for index, snr in enumerate(INPUT_SNRS)]
    out = [late(noisy(dry[index], snr + GAIN, index)) for index, snr in enumerate(INPUT_SNRS)]
    for folder, clips in {"dry": dry, "wet": wet, "out": out}.items():
        for index, clip in enumerate(clips):
            write(Path(folder, f"u{index}.wav"), clip)
    return dry, wet, out


def weak_report(**options):
    return tk.evaluate("dry", {"out": "out"}, baseline="wet", metrics="snr", **options)


@pytest.mark.parametrize(
    "options",
    [
        {"align": True},
        {"align": True, "resume": "kept"},
        {"align": True, "min_correlation": 0.2},
        {"delay": DELAY},
        {"align": True, "delay": {"wet": DELAY}},
    ],
)
def test_weak_files_with_the_usual_delay_are_shifted_too(options):
    weak_corpus()
    for _ in range(2):  # The second time, the rows may come from the journal.
        report = weak_report(**options)
        assert report.per_file["delay"].tolist() == [DELAY] * 12
        assert rows_of(report, "wet")["snr"].tolist() == pytest.approx(INPUT_SNRS, abs=1e-3)
        assert report.summary.loc["out", "snr_diff"] == pytest.approx(2.5, abs=1e-3)


def test_a_file_that_is_left_unshifted_has_no_difference_anywhere(capsys):
    weak_corpus()
    write(Path("wet/u3.wav"), late(noisy(sentence(3), -9), 900))
    line = "score dry out --baseline wet --align --metrics snr --worst 6 --csv r.csv --json r.json"
    status, out, err = command(capsys, line)
    assert status == 0 and "+2.50 ± 0.00" in out
    assert "only one of it and the baseline was shifted" in err and "(1 file: u3)" in err
    assert next(line for line in out.splitlines() if line.startswith("u3")).endswith("n/a")
    for path in ("r.csv", "r.json"):
        assert command(capsys, "show --baseline wet --worst 6", path)[1:] == (out, err)


def test_a_muted_file_keeps_its_difference():
    weak_corpus()
    write(Path("out/u5.wav"), 0 * sentence(5))
    assert weak_report(align=True).summary.loc["out", "snr_diff"] == pytest.approx((5 * 2.5 - 2) / 6, abs=1e-3)


@pytest.mark.filterwarnings("ignore:.*differ in time")
def test_score_shifts_a_weak_mixture_with_its_estimate():
    dry, wet, out = weak_corpus()
    wet[3] = late(noisy(sentence(3), -9), 900)
    with pytest.warns(tk.KudioWarning, match="improvements of item 3 are NaN"):
        gains = tk.score(out, dry, RATE, "snr", mixture=wet, align=True)["snr_i"]
    assert gains[[2, 4, 5]].tolist() == pytest.approx([2.5] * 3, abs=1e-3)
    assert gains[3].isnan()


def test_a_delay_for_each_system_and_a_hint_at_a_wrong_one(capsys):
    for index in range(4):
        write(Path(f"late/u{index}.wav"), late(noisy(sentence(index), 20)))
    line = "score clean late --baseline good --metrics snr --json r.json --delay"
    _, _, err = command(capsys, line, "late=120")
    assert tk.Report.load("r.json").summary.loc["late", "snr_diff"] == pytest.approx(7, abs=1e-3)
    assert "was given a delay" not in err
    assert "good was given a delay of 120 samples, but has one of 0" in command(capsys, line, "120")[2]
    assert "was given a delay" not in command(capsys, line, "120", "--delay", "good=0")[2]
    assert "the systems are good, late" in command(capsys, line, "lost=3")[2]
    status, _, err = command(capsys, line, "late=-15000")
    assert status == 1 and "are left at the given delay" in err


@pytest.mark.parametrize(
    ("metric", "other_metric", "flags", "difference"),
    [
        ("lsd", "lsd(n_fft=256)", "", "n_fft=256"),
        ("snr", "snr", "--mono", "mono"),
        ("snr", "snr", "--channel 0", "channel 0"),
        ("snr", "snr", "--align", "aligned"),
        ("snr", "snr", "--sample-rate 16000", "16000 Hz"),
    ],
)
@pytest.mark.parametrize("form", ["csv", "json"])
def test_show_keeps_runs_with_other_options_apart(metric, other_metric, flags, difference, form, capsys):
    command(capsys, f"score clean good --metrics {metric} --{form} a.{form}")
    command(capsys, f"score clean best --metrics {other_metric} {flags} --{form} b.{form}")
    report = tk.Report.load(f"a.{form}", f"b.{form}", baseline="good")
    assert report.summary.filter(regex="_diff$").isna().all().all()
    assert any("different kinds" in note and f"with {difference}" in note for note in report.notes)


def test_an_option_at_its_default_is_no_other_kind():
    for name, metric in (("good", "sdr"), ("best", "sdr(filter_length=512)")):
        tk.evaluate("clean", name, metrics=metric).to_csv(f"{name}.csv")
    assert tk.Report.load("good.csv", "best.csv", baseline="good").summary.loc["best", "sdr_diff"] > 10


def test_results_without_recorded_options_compare_with_any():
    tk.evaluate("clean", "good", metrics="snr").per_file.drop(columns="snr_scored_with").to_csv("old.csv")
    tk.evaluate("clean", "best", metrics="snr", mono=True).to_csv("new.csv")
    report = tk.Report.load("old.csv", "new.csv", baseline="good")
    assert report.summary.loc["best", "snr_diff"] == pytest.approx(11.5, abs=1e-3)


def test_show_names_the_cause_when_runs_cover_other_files():
    def save(name, system, indices):
        files = [[f"{folder}/u{index}.wav" for index in indices] for folder in ("clean", system)]
        tk.evaluate(files[0], {system: files[1]}, metrics="snr").to_csv(f"{name}.csv")

    save("all", "good", range(4))
    save("first", "best", [0, 1])
    save("second", "best", [2, 3])
    save("third", "good", [2, 3])

    def notes(*names):
        return " ".join(tk.Report.load(*(f"{name}.csv" for name in names)).notes)

    assert "best pools 2 files of first and 2 files of second" in notes("first", "second")
    assert "best lacks results for 2 of the 4 files (u2, u3)" in notes("all", "first")
    assert "no file in common" in notes("first", "third")
    assert notes("all", "third") == ""


@pytest.mark.parametrize("narrowband", ["u0", "u3"])
def test_the_kinds_of_pesq_do_not_depend_on_the_order_and_each_has_its_worst(narrowband):
    pytest.importorskip("pesq")
    write(Path("clean", f"{narrowband}.wav"), sentence(0), 8000)
    write(Path("good", f"{narrowband}.wav"), noisy(sentence(0), 25), 8000)
    report = tk.evaluate("clean", {"good": "good"}, metrics="pesq", workers=0)
    wideband = rows_of(report)["pesq"].drop(narrowband)
    assert report.summary.loc["good", "pesq"] == pytest.approx(wideband.mean())
    wide, narrow = report.worst(9).split("\n\n")
    assert "PESQ (wb" in wide and narrowband not in wide
    assert "PESQ (nb" in narrow and narrowband in narrow


@pytest.mark.parametrize("label", ["snr_label", "snr_method", "snr_summary", "snr_scored_with", "text_summary"])
def test_a_label_never_describes_a_column_of_ours(label, capsys):
    lines = [f"clean/u{index}.wav,good/u{index}.wav,{index},words,{('low', 'high')[index // 2]}" for index in range(4)]
    Path("m.csv").write_text("\n".join([f"reference,estimate,snr,text,{label}", *lines]))
    status, out, _ = command(capsys, f"score m.csv --metrics snr --by {label} --csv r.csv --json r.json")
    assert status == 0 and out.split("\n")[0].split() == ["system", "SNR", "(dB)", "↑"]
    for path in ("r.csv", "r.json"):
        assert command(capsys, f"show --by {label}", path)[:2] == (0, out)


def test_numbers_that_are_spelt_differently_are_one_group():
    lines = [f"clean/u{index}.wav,good/u{index}.wav,{snr}" for index, snr in enumerate(["5", "5.0", "05", "10"])]
    Path("m.csv").write_text("\n".join(["reference,estimate,snr", *lines]))
    with pytest.warns(tk.KudioWarning, match="5 and 05 and 5.0 of"):
        groups = tk.evaluate("m.csv", metrics="snr").by("snr")
    assert groups["snr_files"].droplevel("system").to_dict() == {"5": 3, "10": 1}


@pytest.mark.filterwarnings("ignore:.*could not be scored")
@pytest.mark.parametrize("options", [{}, {"align": True}])
@pytest.mark.parametrize("metrics", [[], ["snr"]])
def test_metrics_that_take_files_whole_score_a_looping_or_a_cut_off_estimate(metrics, options):
    pytest.importorskip("jiwer")

    def one_word_a_second(clips, sample_rate):
        return [" ".join(["word"] * (len(clip) // sample_rate)) for clip in clips]

    noise = np.random.default_rng(0).standard_normal(3 * RATE + 9000).astype(np.float32) / 9
    write(Path("good/u0.wav"), noise)
    write(Path("good/u1.wav"), noise[:4000])
    wer = tk.measure("wer", recognizer=one_word_a_second)
    report = tk.evaluate("clean", {"good": "good"}, metrics=[wer, *metrics], **options)
    rows = rows_of(report)
    assert rows["wer_errors"].tolist() == [2, 1, 0, 0]
    assert report.summary.loc["good", "wer"] == 0.75
    assert rows["status"].tolist() == ["failed" if metrics else "ok"] * 2 + ["ok"] * 2
    if metrics:
        assert rows["snr"].isna().tolist() == [True, True, False, False]
        assert [reason[:8] for reason in rows["reason"][:2]] == ["too long", "too shor"]


def test_nan_is_an_empty_cell_but_a_name_in_a_label():
    Path("r.csv").write_text("system,id,status,reason,snr,note,place\na,NaN,ok,,NaN,,NA\na,u1,ok,,2,,EU\n")
    report = tk.Report.load("r.csv")
    assert report.per_file[["id", "place"]].to_numpy().tolist() == [["NaN", "NA"], ["u1", "EU"]]
    assert report.summary.loc["a", ["snr", "snr_files"]].tolist() == [2, 1]
    assert "a lacks results for 1 of the 2 files (NaN)" in report.notes[0]


def test_a_known_delay_is_not_compared_with_one_that_was_left_in():
    weak_corpus()
    report = weak_report(delay={"out": DELAY})
    assert np.isnan(report.summary.loc["out", "snr_diff"])
    assert any("only one of it and the baseline was shifted" in note for note in report.notes)
    assert rows_of(report, "wet")["snr"].tolist() == rows_of(weak_report(), "wet")["snr"].tolist()

    report.to_csv("known.csv")
    tk.evaluate("dry", {"found": "wet"}, metrics="snr", align=True).to_csv("found.csv")
    gains = tk.Report.load("known.csv", "found.csv", baseline="found").summary["snr_diff"]
    assert np.isnan(gains["wet"]) and gains["out"] == pytest.approx(GAIN, abs=1e-3)


@pytest.mark.filterwarnings("ignore:.*differ in time")
def test_score_names_the_clips_that_it_leaves_unshifted():
    dry, wet, _ = weak_corpus()
    with pytest.warns(tk.KudioWarning, match="no clear delay for item 0,"):
        tk.score(wet[::5], dry[::5], RATE, "snr", align=True)


@pytest.mark.parametrize(("segment", "is_compared"), [("0,0.5", True), ("0.5,0.5", False), ("0,0.75", False)])
def test_show_subtracts_only_scores_of_one_segment(segment, is_compared):
    for system, cells in (("good", "0,0.5"), ("best", segment)):
        Path("m.csv").write_text(f"id,ref,estimate_{system},offset,duration\nu,clean/u0.wav,{system}/u0.wav,{cells}")
        tk.evaluate("m.csv", metrics="snr").to_csv(f"{system}.csv")
    report = tk.Report.load("good.csv", "best.csv", baseline="good")
    assert report.summary["snr_diff"].dropna().tolist() == pytest.approx([10] * is_compared, abs=1e-3)
    assert any("on another segment" in note for note in report.notes) != is_compared


@pytest.mark.parametrize("values", [(Path("small.pt"), Path("large.pt")), (np.hanning(64), np.hamming(64))])
def test_paths_and_arrays_among_the_options_set_scores_apart(values):
    def level(estimate, model):
        return estimate.std(-1)

    for system, value in zip(("good", "best"), values, strict=True):
        tk.evaluate("clean", system, metrics=tk.measure(level, model=value)).to_csv(f"{system}.csv")
    assert tk.Report.load("good.csv", "best.csv", baseline="good").summary.filter(regex="_diff$").isna().all().all()


def test_a_note_where_a_mean_pools_several_rates():
    for folder in ("clean", "good"):
        write(Path(folder, "u0.wav"), noisy(sentence(0), 9, len(folder)), 8000)
    assert "pools files that were scored at 8000, 16000 Hz" in tk.evaluate("clean", "good", metrics="lsd").notes[0]


def test_sample_rate_beside_arrays_does_not_convert_files_in_silence():
    pytest.importorskip("torchaudio")
    arrays = {f"u{index}": sentence(index)[::2] for index in range(4)}
    with pytest.warns(tk.KudioWarning, match="the files of good are scored at 16000 Hz"):
        tk.evaluate("clean", {"good": "good", "arrays": arrays}, metrics="snr", sample_rate=8000)


def test_a_label_named_sample_rate_is_told_from_the_rate_of_scoring():
    Path("m.csv").write_text("reference,estimate,sample_rate\nclean/u0.wav,good/u0.wav,48000\n")
    with pytest.warns(tk.KudioWarning, match="your own label sample_rate"):
        tk.evaluate("m.csv", metrics="snr").by("sample_rate")


def test_an_older_label_stays_apart_from_a_newer_column_of_its_name():
    Path("old.csv").write_text("system,id,status,reason,snr,note,segment_start\nold,u0,ok,,2,,early\n")
    Path("m.csv").write_text("id,reference,estimate,offset\nu0,clean/u0.wav,good/u0.wav,0.5\n")
    tk.evaluate("m.csv", metrics="snr").to_csv("new.csv")
    tk.Report.load("old.csv", "new.csv").to_csv("joined.csv")
    rows = tk.Report.load("joined.csv").per_file
    assert (rows["manifest_segment_start"][0], rows["segment_start"][1]) == ("early", 0.5)


def test_an_empty_estimate_fails_even_if_pesq_can_score_it(capsys):
    pytest.importorskip("pesq")
    write(Path("good/u0.wav"), sentence(0)[:0])
    status, _, err = command(capsys, "score clean good best --metrics pesq --workers 0")
    assert status == 1 and "u0 failed, too short" in err and "except in the metrics that could still score it" in err


@pytest.mark.parametrize("name", ["made-alike.csv", "made-alike.json"])
def test_stored_records_of_how_scores_were_made_keep_their_meaning(name):
    """These files are never written again: they stand for those that users hold."""
    frozen = Path(__file__).parents[1] / "frozen_reports"
    report = tk.Report.load(frozen / name, baseline="wet")
    assert report.per_file["segment_start"].tolist() == [0.25] * 12
    assert report.per_file["unshifted"].fillna(False).sum() == 1
    assert report.summary.loc["out", "snr_diff"] == pytest.approx(GAIN, abs=1e-3)

    weak_corpus()
    lines = [f"u{index},dry/u{index}.wav,out/u{index}.wav,0.25,0.75" for index in range(6)]
    Path("m.csv").write_text("\n".join(["id,reference,estimate,offset,duration", *lines]))
    options = {"channel": 0, "sample_rate": RATE, "max_delay": 0.5, "min_correlation": 0.45}
    tk.evaluate("m.csv", metrics="snr", align=True, **options).to_csv("today.csv")
    joined = tk.Report.load(frozen / name, "today.csv", baseline="out")
    assert joined.summary.loc["estimate", "snr_diff"] == pytest.approx(0, abs=1e-3)


def test_stored_groups_of_stems_keep_their_meaning():
    report = tk.Report.load(Path(__file__).parents[1] / "frozen_reports" / "stem-groups.csv", baseline="three")
    assert set(report.per_file["csdr_scored_with"]) == {"other=guitar+other; stems together"}
    gains = report.summary.loc[("vocals", "two")]
    assert np.isnan(gains["csdr_diff"]) and gains["usdr_diff"] == pytest.approx(20 * np.log10(2), abs=1e-3)
