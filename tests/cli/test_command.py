"""The command's arguments and outputs."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import torch_kudio as tk
from torch_kudio import cli, scoring
from torch_kudio.evaluation.audio import decoding

from ..support.corpora import command, corpus_fixture, sentence, write  # noqa: F401

pd = pytest.importorskip("pandas")
pytestmark = pytest.mark.usefixtures("corpus")
FROZEN = Path(__file__).parents[1] / "frozen_reports"
LINE = "score clean good best --baseline noisy --metrics snr"
# SNRs of i, 10 + 2i and 20 + 3i dB for i = 0..3: the interval is 2.054 times the slope.
MARKDOWN = """\
| system | SNR (dB) ↑ |
| :-- | --: |
| noisy | 1.50 ± 2.05 |
| good | 13.00 ± 4.11 |
| best | **24.50** ± 6.16 |
| good vs noisy | +11.50 ± 2.05\\* |
| best vs noisy | +23.00 ± 4.11\\* |
| files | 4 |

\\* Significant at 5% by a paired test, after Holm's correction for this table's 2 tests.
"""


def test_markdown(capsys):
    assert command(capsys, LINE + " --format markdown") == (0, MARKDOWN, "")


def test_latex(capsys):
    lines = command(capsys, LINE + " --format latex")[1].splitlines()
    assert lines[:5] == [
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"system & SNR (dB) $\uparrow$ \\",
        r"\midrule",
        r"noisy & $1.50 \pm 2.05$ \\",
    ]
    assert lines[6] == r"best & $\mathbf{24.50} \pm 6.16$ \\"
    assert lines[-5:-2] == [r"best vs noisy & $+23.00 \pm 4.11^{*}$ \\", r"files & 4 \\", r"\bottomrule"]
    assert "Holm" in lines[-2] and lines[-1] == r"\end{tabular}"


def test_a_narrow_terminal_keeps_every_cell_whole(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "50")
    status, out, _ = command(capsys, LINE + ",si_sdr,segsnr,sdi")
    assert status == 0
    assert max(map(len, out.splitlines()[:-1])) <= 50
    assert len(re.findall(r"\d ± \d+\.\d\d", out)) == 5 * 4


def test_the_progress_bar_shows_on_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    _, out, err = command(capsys, LINE + " --format markdown")
    assert out == MARKDOWN
    assert "12/12" in err


def test_names_stay_text(capsys):
    name, file = "[bold]a_b|c & 5%$x^$\x1b[2J", "=1+1"
    for folder in ("clean", "good"):
        os.rename(f"{folder}/u0.wav", f"{folder}/{file}.wav")
    os.rename("good", name)
    command(capsys, "score clean --metrics snr --csv r.csv --json r.json", "@SUM(1)=best", name)
    with open("r.csv", newline="", encoding="utf-8") as stream:
        rows = list(csv.DictReader(stream))
    assert (rows[0]["system"], rows[0]["id"]) == ("'@SUM(1)", "'=1+1")
    for path in ("r.csv", "r.json"):
        assert tk.Report.load(path).per_file.loc[[0, 4], ["system", "id"]].to_numpy().tolist() == [
            ["@SUM(1)", file],
            [name, file],
        ]
    assert r"[bold]a_b|c & 5%$x^$\x1b[2J " in command(capsys, "show r.json")[1]
    assert r"| \[bold\]a\_b\|c \& 5%\$x^\$\\x1b\[2J |" in command(capsys, "show r.json --format markdown")[1]
    latex = r"{[}bold{]}a\_b\textbar{}c \& 5\%\$x\textasciicircum{}\$\textbackslash{}x1b{[}2J & "
    assert latex in command(capsys, "show r.json --format latex")[1]
    pytest.importorskip("matplotlib")
    assert command(capsys, "show r.json --plot r.png")[0] == 0


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_file_name_that_is_not_utf8(capsys):
    for folder in (b"clean", b"good"):
        os.rename(folder + b"/u0.wav", folder + b"/caf\xe9.wav")
    assert command(capsys, "score clean good --metrics snr --csv r.csv --json r.json")[0] == 0
    assert pd.read_csv("r.csv")["id"][0] == r"caf\udce9"
    assert tk.Report.load("r.json").per_file["snr"][0] == pytest.approx(10, abs=1e-3)


def test_the_plot_shows_the_files_behind_each_mean(capsys):
    pytest.importorskip("matplotlib")
    os.remove("best/u3.wav")
    command(capsys, LINE + ",sdi --plot r.png --json r.json")
    assert Path("r.png").read_bytes().startswith(b"\x89PNG")
    panels = tk.Report.load("r.json").plot().axes
    assert [panel.get_title() for panel in panels] == ["SNR (dB)", "SDI"]
    assert panels[0].collections[0].get_offsets()[:, 0].tolist() == pytest.approx([0, 1, 2], abs=1e-3)


@pytest.mark.parametrize(
    ("name", "start"),
    [("r.PDF", b"%PDF"), ("r.svg", b"<?xml"), ("r.eps", b"%!PS"), ("r.jpg", b"\xff\xd8"), ("r.tif", b"II*")],
)
def test_the_plot_has_the_format_of_its_extension(name, start):
    pytest.importorskip("matplotlib")
    tk.Report.load(FROZEN / "v1.json").plot(name)
    assert Path(name).read_bytes().startswith(start)


def test_json_is_strict_and_records_the_run(capsys):
    write(Path("clean/u0.wav"), 0 * sentence(0))
    assert command(capsys, LINE + " --mono --device cpu --json r.json")[0] == 0
    document = json.loads(Path("r.json").read_text(), parse_constant=pytest.fail)
    assert (document["format_version"], document["baseline"]) == (1, "noisy")
    assert document["versions"]["torch_kudio"] == tk.__version__
    assert document["settings"].items() >= {"mono": True, "metrics": ["snr"], "device": "cpu"}.items()
    assert document["per_file"][0].items() >= {"id": "u0", "status": "skipped", "snr": None}.items()
    assert [entry["mean"] for entry in document["summary"]] == pytest.approx([2, 14, 26], abs=1e-3)
    assert tk.Report.load("r.json").summary["snr_files"].tolist() == [3] * 3


@pytest.mark.parametrize("name", ["v1.csv", "v1.json"])
def test_results_of_the_first_release_open(name):
    """These files are never written again: they stand for those that users hold."""
    report = tk.Report.load(FROZEN / name, baseline="noisy" if name.endswith("csv") else None)
    assert (report.metrics, report.groups) == (["snr", "pesq"], ["noise", "manifest_snr"])
    assert report.per_file["id"].tolist() == ["001", "=2", "003", "004"] * 2
    assert report.per_file["status"].tolist() == ["ok"] * 7 + ["failed"]
    assert report.per_file["delay"].tolist()[:7] == [0] * 4 + [16, 0, 0]
    assert report.summary["snr"].to_dict() == pytest.approx({"noisy": 1, "good": 12}, abs=1e-3)
    assert report.by("snr").loc[("-5", "good"), "snr_diff"] == pytest.approx(10.5, abs=1e-3)
    assert "PESQ (wb, LQO)" in report.table()


def test_what_is_written_today_holds_all_that_the_first_release_wrote(capsys):
    def holds(new, old):
        if isinstance(old, dict):
            return all(key in new and holds(new[key], value) for key, value in old.items())
        if isinstance(old, list):
            return len(new) == len(old) and all(map(holds, new, old))
        return new == pytest.approx(old)

    assert command(capsys, "show --by snr --csv r.csv --json r.json", str(FROZEN / "v1.json"))[0] == 0
    assert holds(json.loads(Path("r.json").read_text()), json.loads((FROZEN / "v1.json").read_text()))
    assert Path("r.csv").read_text() == (FROZEN / "v1.csv").read_text()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"format": "torch-kudio-report", "format_version": 3}', "format version 3"),
        ('{"format": "torch-kudio-report", "format_ver', "is not a result"),
        ('{"format": "torch-kudio-report", "format_version": "new"}', "'new' and not a number"),
        ("reference,estimate\na,b", "is not a result"),
        ("", "is not a result"),
    ],
)
def test_show_refuses_other_files(content, message, capsys):
    Path("r.json").write_text(content)
    status, _, err = command(capsys, "show r.json")
    assert status == 2
    assert message in err


RESULTS = """\
system,id,status,reason,snr,delay,inverted,note
a,u0,ok,,1.5,16,True,
a,u1,ok,,2.5,0,False,
"""


@pytest.mark.parametrize(
    "text",
    [
        RESULTS.replace("True", "TRUE").replace("False", "FALSE"),  # As spreadsheets save it.
        RESULTS.replace(",16,", ",16.0,"),  # As pandas does, if one delay is missing.
        "\ufeff" + RESULTS.replace("\n", ",\r\n \r\n"),
        RESULTS * 2,
        RESULTS.replace("u0,ok,,", "u0, OK ,NaN,").replace("False,", "False,NA"),  # As R writes empty cells.
    ],
)
def test_results_that_other_programs_saved_again(text):
    Path("r.csv").write_text(text, encoding="utf-8")
    report = tk.Report.load("r.csv")
    assert report.per_file[["snr", "delay", "inverted"]].to_numpy().tolist() == [[1.5, 16, True], [2.5, 0, False]]
    assert report.groups == []


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("r.csv", "2.5", "inf", "in line 3, snr is 'inf' and not a finite number"),
        ("r.csv", "2.5", "2,5", "line 3 has 9 cells under 8 headings"),
        ("r.csv", "True", "WAHR", "in line 2, inverted is 'WAHR'"),
        ("r.csv", "16", "16.5", "in line 2, delay is '16.5' and not a whole number"),
        ("r.csv", "u1", "u0", "line 2 and line 3 both score u0 of a"),
        ("r.csv", "u1,ok", "u1,fine", "line 3 needs a system, an id and a status"),
        ("r.csv", ",", ":", "separated by commas"),
        ("r.json", '"snr": 2.5', '"snr": Infinity', "in row 2, snr is inf"),
        ("r.json", '"u1"', '"u0"', "row 1 and row 2 both score u0 of a"),
        ("r.json", '\n  "snr"\n', "", "holds no scores"),
    ],
)
def test_damaged_results_are_refused_with_the_place(name, old, new, message, capsys):
    Path("r.csv").write_text(RESULTS)
    tk.Report.load("r.csv").to_json("r.json")
    Path(name).write_text(Path(name).read_text().replace(old, new))
    status, out, err = command(capsys, "show", name)
    assert (status, out) == (2, "")
    assert message in err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("clean good --csv lost/r.csv", "there is no folder"),
        ("clean good --json good", "it is a folder"),
        ("clean good --csv r --json ./r", "two outputs"),
        ("clean good --csv good/u1.wav", "one of the inputs"),
        ("m.csv --csv m.csv", "one of the inputs"),
        ("m.csv --by speaker", "further columns are noise"),
        ("clean good --by noise", "needs a manifest with such a column"),
        ("clean lost", "no file or folder 'lost'"),
        ("m.csv estimat", "no such column in m.csv, which has clean, estimate, noise"),
        ("m.csv --baseline estimate=noisy", "Two systems are named"),
        ("clean good --baseline good=noisy", "Two systems are named"),
        ("clean", "nothing to score"),
        ("clean good good/", "Two systems are named"),
        ("clean m.csv", "Give it first"),
        ("clean good --permute", "must hold folders s1"),
        ("clean good --metrics snr,pesk", "'pesk' is not among"),
        ("clean good --device gpu", "Cannot use the device gpu"),
        ("clean good --device cuda:99", "Cannot use the device cuda:99"),
    ],
)
def test_bad_arguments_fail_before_any_audio_is_read(line, message, capsys, monkeypatch):
    Path("m.csv").write_text("clean,estimate,noise\nclean/u0.wav,good/u0.wav,bus\n")
    monkeypatch.setattr(decoding, "_opened", pytest.fail)
    before = sorted(os.listdir())
    status, out, err = command(capsys, "score " + line)
    assert (status, out) == (2, "")
    assert message in err
    assert [name for name in sorted(os.listdir()) if name != "cache"] == before


def test_a_write_that_fails_keeps_the_old_file_and_the_scores(capsys, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    shutil.copy(FROZEN / "v1.csv", "r.csv")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        status, _, err = command(capsys, LINE + " --csv r.csv")
    assert (status, Path("r.csv").read_bytes()) == (2, (FROZEN / "v1.csv").read_bytes())
    assert "No space left" in err
    assert "12 of 12 rows" in command(capsys, LINE + " --csv r.csv --resume")[2]
    assert not list(Path().glob(".*.tmp"))


def test_help_names_real_metrics(capsys):
    pytest.importorskip("pesq")
    with pytest.raises(SystemExit, match="0"):
        cli.main(["score", "--help"])
    default = re.search(r"with commas \(default: (\S+)\)", " ".join(capsys.readouterr().out.split()))[1]
    assert scoring.select(default) == scoring.select(None)


def test_help_and_argument_errors_import_nothing_heavy():
    script = """
import sys
from torch_kudio.cli import main
statuses = []
for line in ("--help", "score --help", "score --nope", "score clean lost", "score clean good --csv lost/r.csv"):
    try:
        statuses.append(main(line.split()))
    except SystemExit as exit:
        statuses.append(exit.code)
print(statuses, sorted({"torch", "pandas", "numpy", "scipy", "rich"} & set(sys.modules)))
"""
    environment = os.environ | {"PYTHONPATH": str(Path(tk.__file__).parents[1])}
    finished = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert finished.stdout.endswith("[0, 0, 2, 2, 2] []\n")


def test_the_manuals_example_runs():
    page = (Path(__file__).parents[2] / "docs" / "command.md").read_text(encoding="utf-8")
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    assert names["gain"] == pytest.approx(23, abs=0.1)
    assert tk.Report.load("results.json").baseline == "noisy"
