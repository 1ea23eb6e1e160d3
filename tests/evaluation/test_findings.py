"""Significance, tables for papers, the worst files, and results as people keep them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import torch_kudio as tk
from torch_kudio.evaluation.report.statistics import holm_limit

from ..support.corpora import command, corpus_fixture, noisy, rows_of, sentence, write  # noqa: F401
from .test_evaluate_scale import interrupt_batch

pd = pytest.importorskip("pandas")
pytestmark = pytest.mark.usefixtures("corpus")
FROZEN = Path(__file__).parents[1] / "frozen_reports"
LINE = "score clean good best --baseline noisy --metrics snr,sdi"


def report_of(**systems):
    rows = [
        {"system": s, "id": f"u{i}", "status": "ok", "pesq": x} for s, own in systems.items() for i, x in enumerate(own)
    ]
    return tk.Report(rows, metrics=["pesq"], baseline="base")


def test_p_values_are_scipy_s_and_stars_survive_holm():
    generator = np.random.default_rng(0)
    base, noise = 2 + generator.random(40), generator.standard_normal(40)
    noise = 0.1 * (noise - noise.mean()) / noise.std(ddof=1)
    systems = {"same": base + noise, "slight": base + noise + 0.035, "clear": base + noise + 0.2}
    report = report_of(base=base, **systems)
    for name, scores in systems.items():
        assert report.summary.loc[name, "pesq_p"] == pytest.approx(stats.ttest_rel(scores, base).pvalue)
        assert report.summary.loc[name, "pesq_improved"] == (scores > base).mean()
    assert 0.025 < report.summary.loc["slight", "pesq_p"] < 0.05
    assert [line.split()[0] for line in report.table().splitlines() if line.endswith("*")] == ["clear"]
    assert (holm_limit([0.01, 0.04, 0.03, 0.005]), holm_limit([0.03, 0.04])) == (0.01, -1)


def test_show_joins_results_and_orders_columns(capsys):
    command(capsys, "score clean good --baseline noisy --metrics snr,sdi --json a.json")
    command(capsys, "score clean best --baseline noisy --metrics snr,sdi --csv b.csv")
    expected = command(capsys, "score clean good best --baseline noisy --metrics sdi,snr")[1]
    assert command(capsys, "show a.json b.csv --metrics sdi,snr")[1] == expected
    assert "no metric 'pesq'" in command(capsys, "show a.json --metrics pesq")[2]


def test_kinds_of_pesq_are_never_subtracted(capsys):
    pytest.importorskip("pesq")
    command(capsys, "score clean noisy --metrics pesq --workers 0 --csv a.csv")
    command(capsys, "score clean good --metrics pesq --pesq-scale raw --workers 0 --csv b.csv")
    Path("both.csv").write_bytes(b"\xef\xbb\xbf".join([b"", Path("a.csv").read_bytes(), Path("b.csv").read_bytes()]))
    report = tk.Report.load("both.csv", baseline="noisy")
    assert report.summary.filter(regex="_diff$").isna().all(axis=None) and "different kinds" in report.notes[-1]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(capsys):
    table = command(capsys, LINE + " --format latex --worst 2", "[a_b] & 5%$^~#{x=clean")[1]
    Path("t.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{table}\end{{document}}"
    )
    assert subprocess.run(["pdflatex", "-halt-on-error", "t.tex"], capture_output=True).returncode == 0


def test_the_worst_files_and_the_largest_losses(capsys):
    write(Path("best/u3.wav"), noisy(sentence(3), 1))
    out = command(capsys, LINE + " --worst 2 --format markdown --csv r.csv")[1]
    assert "| u3 | best | 1.00 | -2.00 |\n| u0 | good | 10.00 | +10.00 |\n\n| largest losses" in out
    assert out.endswith("| :-- | :-- | --: | --: |\n| u3 | best | 1.00 | -2.00 |\n")
    assert rows_of(tk.Report.load("r.csv")).loc["u3", "estimate_path"] == os.path.abspath("best/u3.wav")
    assert (
        "| u3 | best | 0.794 |"
        in command(capsys, "show r.csv --baseline noisy --worst 1 --worst-by sdi --format markdown")[1]
    )
    assert command(capsys, LINE + " --worst 1 --worst-by pesq")[0] == 2


@pytest.mark.parametrize(
    "save",
    [
        lambda table: table.to_csv("again.csv"),
        lambda table: table.to_csv("again.csv", sep=";", decimal=",", index=False, encoding="utf-8-sig"),
        lambda table: table.to_csv("again.csv", sep="\t", index=False),
        lambda table: table[table.columns[::-1]].rename(columns=str.upper).to_csv("again.csv", index=False),
    ],
)
def test_results_that_pandas_or_a_spreadsheet_saved_again(save, capsys):
    command(capsys, LINE + " --csv r.csv")
    save(pd.read_csv("r.csv"))
    show = "show --baseline noisy --metrics snr,sdi"
    assert command(capsys, show, "again.csv") == command(capsys, show, "r.csv")


@pytest.mark.parametrize("name", ["v2.csv", "v2.json"])
def test_results_of_format_2_open(name):
    """These files are never written again: they stand for those that users hold."""
    report = tk.Report.load(FROZEN / name, baseline="mixture")
    assert report.metrics == ["csdr", "csdr_dropped", "usdr", "wer", "peak"]
    rows = report.per_file.query("system == 'mine' and source == 'bass'")
    assert len(rows) == 3 and "Peak (FS) ↓" in report.table(width=200) and "dWER (%)" in report.table(width=200)
    assert report.summary.loc[("bass", "mine"), ["csdr", "wer", "peak"]].tolist() == pytest.approx(
        [rows["csdr"].median(), rows["wer_errors"].sum() / rows["wer_words"].sum(), rows["peak"].mean()]
    )


def test_a_manifest_s_ids_never_pair_the_wrong_files(capsys):
    Path("out").mkdir()
    for index in range(3):
        shutil.copy(f"clean/u{index}.wav", f"{index}.wav"), shutil.copy(f"good/u{index}.wav", f"out/{index}.wav")
    Path("m.csv").write_text("id,reference\n0,2.wav\n1,0.wav\n2,1.wav\n")
    status, _, err = command(capsys, "score m.csv out --metrics snr")
    assert status == 2 and "ambiguous" in err


def test_backslashes_and_a_kaldi_list_named_txt():
    Path("m.csv").write_text("reference,estimate\nclean\\u0.wav,good\\u0.wav\n")
    Path("list.txt").write_text("u0 clean/u0.wav\nu1 clean/u1.wav\n")
    assert tk.evaluate("m.csv", metrics="snr").per_file["snr"].tolist() == pytest.approx([10], abs=1e-3)
    assert tk.evaluate("list.txt", "good", metrics="snr").per_file["snr"].tolist() == pytest.approx([10, 12], abs=1e-3)


def test_a_file_rewritten_with_its_size_and_time_is_scored_again():
    tk.evaluate("clean", "good", metrics="snr", resume="kept")
    before = os.stat("good/u0.wav")
    os.utime(write(Path("good/u0.wav"), noisy(sentence(0), 33)), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert tk.evaluate("clean", "good", metrics="snr", resume="kept").per_file["snr"][0] == pytest.approx(33, abs=1e-3)


def test_a_short_run_keeps_the_rows_of_an_interrupted_one(capsys, monkeypatch):
    monkeypatch.setattr("torch_kudio.evaluation.audio.batches.CPU_BUDGET", 60_000)
    with monkeypatch.context() as patch:
        interrupt_batch(patch, 3)
        assert command(capsys, LINE + " --csv r.csv")[0] == 130
    assert command(capsys, "score clean good --metrics si_sdr --csv r.csv")[0] == 0
    assert "Resumed: 6 of 12" in command(capsys, LINE + " --csv r.csv --resume")[2]


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_streams_and_refusals(capsys):
    show = [sys.executable, "-m", "torch_kudio", "show", FROZEN / "v1.json"]
    environment = os.environ | {"PYTHONPATH": str(Path(tk.__file__).parents[1])}
    Path("log.txt").write_text("before\n")
    with open("log.txt", "a") as log, open("/dev/full", "w") as full:
        subprocess.run([*show, "--csv", "/dev/stdout"], stdout=log, env=environment, check=True)
        failed = subprocess.run(show, stdout=full, stderr=subprocess.PIPE, env=environment)
    assert Path("log.txt").read_text(encoding="utf-8").startswith("before\nsystem,id")
    assert failed.returncode == 2 and b"Traceback" not in failed.stderr
    for line in ("--plot r.bmp", "--baseline good"):
        with pytest.raises(SystemExit, match="2"):
            command(capsys, f"{LINE} {line}")


def test_joined_results_of_other_files_are_kept_apart_or_noted(capsys):
    for name, line in {
        "a": "clean out=good --metrics snr",
        "b": "clean out=best --metrics sdi",
        "c": "noisy best --metrics snr",
    }.items():
        command(capsys, f"score {line} --json {name}.json")
    assert list(tk.Report.load("a.json", "b.json").summary.index) == ["a/out", "b/out"]
    assert "differ in their reference_path" in command(capsys, "show a.json c.json")[2]


def test_junk_under_an_audio_name_costs_its_row(capsys):
    for index, content in enumerate(("junk", "")):
        os.remove(f"good/u{index}.wav")
        Path(f"good/u{index}.flac").write_text(content)
    status, _, err = command(capsys, "score clean good --metrics snr")
    assert status == 1 and err.count("unreadable") == 2
