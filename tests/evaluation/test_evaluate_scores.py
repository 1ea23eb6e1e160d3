"""The numbers of `evaluate`, on good files and bad ones."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.signal
import scipy.stats

import torch_kudio as tk

from ..support.corpora import RATE, command, corpus_fixture, noisy, rows_of, sentence, write  # noqa: F401

pd = pytest.importorskip("pandas")
soundfile = pytest.importorskip("soundfile")
pytestmark = [pytest.mark.usefixtures("corpus"), pytest.mark.filterwarnings("ignore:.*could not be scored")]


def good(metrics="snr", **options):
    return rows_of(tk.evaluate("clean", {"good": "good"}, metrics=metrics, **options))


def delayed(signal, delay):
    return np.pad(signal, (delay, 0)) if delay >= 0 else signal[-delay:]


def test_each_file_scores_what_the_reference_tools_give_it_alone():
    pesq, pystoi, kudio = (pytest.importorskip(name) for name in ("pesq", "pystoi", "kudio"))
    write(Path("good/u1.wav"), (noisy(sentence(1), 12)[:-900] * 32768).astype(np.int16))
    rows = good("si_sdr,stoi,pesq", workers=0)
    for name, row in rows.iterrows():
        e, r = soundfile.read(f"good/{name}.wav")[0], soundfile.read(f"clean/{name}.wav")[0]
        assert row["pesq"] == pytest.approx(pesq.pesq(RATE, r, e, "wb"), abs=1e-6)
        assert row["stoi"] == pytest.approx(pystoi.stoi(r[: len(e)], e, RATE), abs=1e-5)
        assert row["si_sdr"] == pytest.approx(kudio.si_sdr(r[: len(e)], e), abs=1e-4)
    assert rows["note"].tolist() == ["", "lengths differ, so the longer is cut", "", ""]


def test_published_voicebank_scores(recordings):
    pytest.importorskip("pesq")
    folder, names = recordings / "voicebank", ["pesq", "csig", "cbak", "covl", "ssnr"]
    rows = rows_of(tk.evaluate(folder / "clean", {"noisy": folder / "noisy"}, metrics=names))
    published = pd.read_csv(folder / "published_noisy.csv", index_col="id").rename(columns={"pesq_wb": "pesq"})
    published[names[1:4]] = published[names[1:4]].clip(1, 5)
    np.testing.assert_allclose(rows.loc[published.index, names], published[names], atol=0.002, rtol=0)


def test_intervals_are_students_and_differences_are_paired():
    report = tk.evaluate("clean", {"good": "good"}, baseline="noisy", metrics="si_sdr")
    ours, base = (rows_of(report, system)["si_sdr"] for system in ("good", "noisy"))
    row = report.summary.loc["good"]
    assert (row["si_sdr"], row["si_sdr_files"]) == pytest.approx((ours.mean(), 4))
    assert (row["si_sdr_low"], row["si_sdr_high"]) == pytest.approx(
        scipy.stats.ttest_1samp(ours, 0).confidence_interval()
    )
    assert (row["si_sdr_diff_low"], row["si_sdr_diff_high"]) == pytest.approx(
        scipy.stats.ttest_rel(ours, base).confidence_interval()
    )


def test_channels_are_averaged_or_mixed():
    clean = np.stack([sentence(0), sentence(7)], 1)
    estimate = np.stack([noisy(sentence(0), 5), noisy(sentence(7), 15, seed=1)], 1)
    write(Path("clean/u0.wav"), clean)
    write(Path("good/u0.wav"), estimate)
    write(Path("good/u1.wav"), np.stack([noisy(sentence(1), 4), noisy(sentence(1), 8)], 1))
    write(Path("clean/u2.wav"), np.stack([sentence(2), 0 * sentence(2)], 1))
    write(Path("clean/u3.wav"), np.stack([sentence(3)] * 2, 1))
    write(Path("good/u3.wav"), np.stack([sentence(3)] * 3, 1))
    rows = good()
    assert rows["snr"].tolist()[:3] == pytest.approx([10, 6, 14], abs=1e-3)
    assert "3 channels for a reference of 2" in rows.loc["u3", "reason"]
    mixed = 20 * np.log10(np.linalg.norm(clean.sum(1)) / np.linalg.norm((estimate - clean).sum(1)))
    assert good(mono=True).loc["u0", "snr"] == pytest.approx(mixed, abs=1e-3)


@pytest.mark.parametrize("rate", [44_100, 48_000])
def test_an_estimate_at_another_rate_is_converted(rate, monkeypatch):
    pytest.importorskip("torchaudio")
    clean = scipy.signal.sosfiltfilt(scipy.signal.butter(12, 0.7, output="sos"), sentence(0) * np.hanning(RATE))
    write(Path("clean/u0.wav"), clean)
    write(Path("good/u0.wav"), scipy.signal.resample(clean, rate), rate)
    write(Path("good/u1.wav"), sentence(1), 16_001)
    monkeypatch.setattr("torch_kudio.primitives.conversion._BLOCK", 5000)
    rows = good()
    assert rows.loc["u0", "snr"] > 70
    assert rows.loc["u0", "note"] == f"converted from {rate} Hz to 16000 Hz"
    assert "too odd a ratio" in rows.loc["u1", "reason"]


def test_references_at_several_rates_and_pesqs_label():
    pesq = pytest.importorskip("pesq")
    for folder, signal in (("clean", sentence(0)), ("good", noisy(sentence(0), 25))):
        write(Path(folder, "u0.wav"), signal, 8000)
    report = tk.evaluate("clean", {"good": "good"}, metrics="pesq", workers=0)
    assert rows_of(report).loc["u0", "pesq"] == pytest.approx(pesq.pesq(8000, sentence(0), signal, "nb"), abs=1e-6)
    assert "PESQ (wb, LQO) as pesq, PESQ (nb, LQO) as pesq_nb_lqo" in report.notes[-1]
    assert report.summary.loc["good", ["pesq_files", "pesq_nb_lqo_files"]].tolist() == [3, 1]
    assert "PESQ (nb, raw)" in tk.evaluate("clean", {"g": "good"}, metrics="pesq", pesq_scale="raw", workers=0).table()
    assert good("pesq", pesq_mode="wb", workers=0)["status"].tolist() == ["failed", "ok", "ok", "ok"]


def test_align_reports_delay_correlation_and_polarity():
    write(Path("good/u0.wav"), delayed(noisy(sentence(0), 20), 2 * RATE))
    write(Path("good/u1.wav"), delayed(noisy(sentence(1), 20), -40))
    write(Path("good/u2.wav"), -delayed(noisy(sentence(2), 20), 128))
    write(Path("good/u3.wav"), noisy(sentence(3), -40))
    rows = good("si_sdr", align=True)
    assert rows["delay"].tolist() == [2 * RATE, -40, 128, 0]
    assert rows["delay_ms"].tolist() == [2000, -2.5, 8, 0]
    assert rows["inverted"].tolist()[:3] == [False, False, True]
    assert rows["correlation"].tolist()[:3] == pytest.approx([0.995, 0.995, -0.995], abs=1e-3)
    assert rows["si_sdr"].tolist()[:3] == pytest.approx([20] * 3, abs=0.1)
    assert "no clear delay" in rows.loc["u3", "note"]
    assert good(align=True, max_delay=0.1)["status"].tolist() == ["failed", "ok", "ok", "ok"]


def test_only_a_delayed_system_gets_a_hint():
    for index in range(4):  # As late as an MP3 without a gapless tag.
        write(Path(f"good/u{index}.wav"), delayed(noisy(sentence(index), 20), 1105)[:-1105])
    (hint,) = tk.evaluate("clean", {"good": "good"}, baseline="noisy", metrics="snr").notes
    assert hint.startswith("good lags the reference by about 69.1 ms (1105 samples)")
    assert "--align" in hint


@pytest.mark.parametrize("delay", [0, 300])
def test_permute_scores_a_separation_layout(delay):
    a, b = sentence(0), sentence(7)
    for name, order in (("kept", "12"), ("swapped", "31")):
        write(Path(f"tt/s1/{name}.wav"), a)
        write(Path(f"tt/s2/{name}.wav"), b)
        write(Path(f"tt/mix/{name}.wav"), a + b)
        for source in "123":
            write(Path(f"sep/s{source}/{name}.wav"), noisy(a, -30))
        write(Path(f"sep/s{order[0]}/{name}.wav"), delayed(noisy(a, 10), delay))
        write(Path(f"sep/s{order[1]}/{name}.wav"), delayed(noisy(b, 20), delay))
    report = tk.evaluate("tt", {"sep": "sep"}, baseline="tt/mix", metrics="snr", permute=True, align=bool(delay))
    assert rows_of(report)["permutation"].tolist() == ["s1 s2", "s3 s1"]
    assert report.summary["snr"].to_dict() == pytest.approx({"mix": 0, "sep": 15}, abs=1e-3)
    with pytest.raises(tk.InputError, match="must hold folders s1 to s2"):
        tk.evaluate("tt", {"sep": "good"}, permute=True)


def three_hours(path):
    """Only the header and the file's size tell: at 1 Hz it is small."""
    write(path, np.ones(3 * 3600, np.int16), 1)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (os.remove, "missing:"),
        (lambda path: path.write_bytes(b""), "unreadable:"),
        (lambda path: path.write_text("<html>Not found</html>" * 9), "unreadable:"),
        (lambda path: (os.remove(path), os.mkfifo(path)), "unreadable:"),
        (lambda path: write(path, np.append(sentence(1), np.float32("nan"))), "non-finite:"),
        (lambda path: write(path, sentence(1)[:7000]), "too short:"),
        (lambda path: write(path, sentence(1)[:0]), "too short:"),
        (lambda path: write(path, np.tile(sentence(1), 3)), "too long:"),
        (three_hours, "over the limit:"),
    ],
)
def test_a_bad_estimate_gets_a_reason_and_the_rest_is_scored(spoil, reason, capsys):
    spoil(Path("good/u1.wav"))
    status, _, err = command(capsys, "score clean good --metrics snr --csv r.csv")
    rows = pd.read_csv("r.csv")
    assert status == 1
    assert f"good: u1 failed, {reason}" in err
    assert rows["status"].tolist() == ["ok", "failed", "ok", "ok"]
    assert rows["reason"][1].startswith(reason)
    assert rows["snr"].tolist() == pytest.approx([10, np.nan, 14, 16], abs=1e-3, nan_ok=True)


@pytest.mark.parametrize("options", [{}, {"align": True}])
def test_bad_references(options):
    write(Path("clean/u0.wav"), 0 * sentence(0))
    write(Path("clean/u1.wav"), sentence(1)[:0])
    Path("clean/u2.wav").write_text("no audio")
    write(Path("clean/u3.wav"), sentence(3)[4000:7000])
    write(Path("good/u3.wav"), noisy(sentence(3)[4000:7000], 5))
    rows = good("snr,stoi", **options)
    assert rows["status"].tolist() == ["skipped", "skipped", "failed", "ok"]
    assert [reason[:20] for reason in rows["reason"]] == [
        *["the reference is sil"] * 2,
        "reference unreadable",
        "too little speech in",
    ]
    assert rows.loc["u3", "snr"] == pytest.approx(5, abs=1e-3)


def test_means_cover_the_same_files_in_any_order_of_systems():
    os.remove("good/u0.wav")
    os.remove("best/u3.wav")
    shutil.copy("best/u1.wav", "best/extra.wav")
    write(Path("broken/u0.wav"), sentence(0)[:10])
    for order in (("good", "best", "broken"), ("broken", "best", "good")):
        with pytest.warns(tk.KudioWarning, match="6 files could not be scored"):
            report = tk.evaluate("clean", {name: name for name in order}, baseline="noisy", metrics="snr")
        summary = report.summary.loc[["noisy", "good", "best", "broken"]]
        assert summary["snr"].tolist() == pytest.approx([1.5, 13, 24.5, np.nan], abs=1e-3, nan_ok=True)
        assert summary["snr_files"].tolist() == [2, 2, 2, 0]
        assert "best: no reference for 1 file (extra)" in report.notes


@pytest.mark.parametrize(("spoilt", "files"), [(1, 3), (4, 4)])
def test_the_notes_say_that_files_are_left_out_only_if_they_are(spoilt, files):
    for index in range(spoilt):
        Path(f"best/u{index}.wav").write_text("not audio")
    with pytest.warns(tk.KudioWarning, match="could not be scored"):
        report = tk.evaluate("clean", {"good": "good", "best": "best"}, metrics="snr")
    assert report.summary.loc["good", "snr_files"] == files
    assert any("left out of every system's mean" in note for note in report.notes) == (files < 4)


def test_muting_the_hardest_files_lowers_the_mean_and_leaves_the_baseline():
    pytest.importorskip("pesq")
    names = ["si_sdr", "stoi", "pesq"]
    before = tk.evaluate("clean", {"best": "best"}, baseline="noisy", metrics=names, workers=0).summary[names]
    for index in (0, 1):
        write(Path(f"best/u{index}.wav"), 0 * sentence(index))
    report = tk.evaluate("clean", {"best": "best"}, baseline="noisy", metrics=names, workers=0)
    assert (report.summary.loc["best", names] < before.loc["best"]).all()
    assert report.summary.loc["noisy", names].tolist() == pytest.approx(before.loc["noisy"].tolist(), abs=1e-6)
    assert report.notes == ["best: the estimate is silent (2 files: u0, u1)"]


def test_a_warning_about_an_item_names_its_file():
    pytest.importorskip("pesq")
    bursts = np.tile(np.pad(sentence(0)[4000:6400], (0, 2400)), 52)
    for folder in ("a", "b"):
        write(Path(folder, "bursts.wav"), bursts, 8000)
    with pytest.warns(tk.KudioWarning, match="utterances on bursts of mine"):
        tk.evaluate("a", {"mine": "b"}, metrics="pesq", workers=0)


@pytest.mark.parametrize("align", [False, True])
def test_permute_with_empty_silent_and_missing_sources(align):
    a, b = sentence(0), sentence(7)
    for name, sources in (("empty", (a[:0], b[:0])), ("lost", (a, b)), ("solo", (0 * a, b))):
        for index, source in enumerate(sources):
            write(Path(f"tt/s{index + 1}/{name}.wav"), source)
            write(Path(f"sep/s{2 - index}/{name}.wav"), noisy(source, 10) if source.any() else source)
    os.remove("sep/s1/lost.wav")
    rows = rows_of(tk.evaluate("tt", {"sep": "sep"}, metrics="snr", permute=True, align=align))
    assert rows["status"].tolist() == ["skipped", "failed", "ok"]
    assert rows.loc["solo", "snr"] == pytest.approx(10, abs=1e-3)
