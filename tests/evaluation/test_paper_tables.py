"""Tables in a paper's shape: --wide, bins, and test sets that are kept apart."""

import json
import pickle
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import torch_kudio as tk

from ..support.corpora import command, corpus_fixture  # noqa: F401
from ..support.music import STEMS, write_songs

pytestmark = pytest.mark.usefixtures("corpus")
needs_pdflatex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")


def save(path, scores_by_system, baseline=None, **labels):
    """Results in which file `u<i>` has each system's i-th SNR, and each label's i-th value."""
    rows = []
    for system, scores in scores_by_system.items():
        for index, score in enumerate(scores):
            row = {"system": system, "id": f"u{index}", "status": "ok", "snr": float(score)}
            rows.append(row | {label: str(values[index]) for label, values in labels.items()})
    report = tk.Report(rows, metrics=["snr"], groups=list(labels), baseline=baseline)
    report.to_json(path)
    return report


def cells(markdown):
    """The rows of the first Markdown table, without the row of alignments and without markup."""
    lines = markdown.split("\n\n")[0].splitlines()
    del lines[1]
    return [[re.sub(r"\*\*|\\", "", cell).strip() for cell in line[1:-1].split(" | ")] for line in lines]


def write_manifest(**labels):
    lines = [",".join(["clean", "noisy", "good", *labels])]
    for index in range(4):
        paths = [f"{folder}/u{index}.wav" for folder in ("clean", "noisy", "good")]
        lines.append(",".join([*paths, *(str(values[index]) for values in labels.values())]))
    Path("m.csv").write_text("\n".join(lines))


def test_a_wide_table_has_a_row_for_each_system_and_its_counts_in_the_footnote(capsys):
    write_manifest(snr=[-3, 0, 2.5, 4.99])
    line = "score m.csv good --baseline noisy --metrics snr --by snr:0,5 --wide --no-intervals --format markdown"
    status, out, _ = command(capsys, line + " --json r.json")
    assert status == 0 and cells(out) == [
        ["", "SNR (dB) ↑ by snr", ""],
        ["system", "< 0", "[0, 5)"],
        ["noisy", "0.00", "2.00"],
        ["good", "10.00", "14.00*"],
    ]
    assert r"Files: 1 in \< 0; 3 in \[0, 5). \* Differs from noisy significantly" in out
    assert out.strip() == tk.Report.load("r.json").table("markdown", by="snr:0,5", wide=True, intervals=False)


def test_a_wide_table_of_stems_has_the_numbers_of_the_summary(corpus):
    write_songs(corpus)
    report = tk.evaluate("musdb", "mine", stems=True, baseline="mixture", metrics="csdr,usdr,pes")
    spans, header, *rows = cells(report.table("markdown", wide=True, intervals=False))
    sources = [*STEMS, "average"]
    assert [span for span in spans if span] == ["cSDR (dB) ↑", "uSDR (dB) ↑"] and header == ["system", *sources * 2]
    for system, *values in rows:
        expected = [report.summary.loc[(source, system), metric] for metric in ("csdr", "usdr") for source in sources]
        assert [float(value.rstrip("*")) for value in values] == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("width", [30, 60, 200])
def test_in_a_terminal_each_column_stands_under_its_heading(width):
    write_manifest(noise=["bus", "bus", "咖啡馆", "咖啡馆"])
    report = tk.evaluate("m.csv", "good", metrics="snr,stoi")
    *parts, footnote = report.table(by="noise", wide=True, intervals=False, width=width).split("\n\n")
    assert len(parts) == (1 if width > 30 else 2) and "2 in each column" in " ".join(footnote.split())
    spans, header, rule, row = parts[0].splitlines()
    assert header.split()[:3] == ["system", "bus", "咖啡馆"] and row.split()[:3] == ["good", "11.00", "15.00"]
    assert spans.index("SNR") > len("system") and len(spans) == len(rule) == len(row) <= width


def test_bins_agree_with_pandas():
    pandas = pytest.importorskip("pandas")
    generator = np.random.default_rng(0)
    scores, levels = generator.normal(size=300), generator.integers(-30, 30, 300) / 2
    summary = save("r.json", {"a": scores}, level=levels).by("level:-10,-2.5,0,10")
    expected = pandas.Series(scores).groupby(pandas.cut(levels, [-99, -10, -2.5, 0, 10, 99], right=False)).mean()
    assert [name for name, _ in summary.index] == ["< -10", "[-10, -2.5)", "[-2.5, 0)", "[0, 10)", "≥ 10"]
    assert summary["snr"].tolist() == pytest.approx(expected.tolist())


def test_bins_go_with_other_labels_and_keep_texts_apart(capsys):
    save("r.json", {"a": [1, 2, 3, 4]}, level=["7", "clean", "-1", "1e1"], noise="xxxy")
    for by, groups in [
        ("level:0,10,noise", [["< 0", "x"], ["[0, 10)", "x"], ["≥ 10", "y"], ["clean", "x"]]),
        ("noise,level:0,10", [["x", "< 0"], ["x", "[0, 10)"], ["x", "clean"], ["y", "≥ 10"]]),
    ]:
        status, _, err = command(capsys, f"show r.json --by {by} --json again.json")
        summary = json.loads(Path("again.json").read_text())["summary"]
        assert status == 0 and [list(entry["group"].values()) for entry in summary[1:]] == groups
        assert "not a number has a group of its own: 'clean'" in err


def test_groups_sort_by_value():
    report = save("r.json", {"a": range(5)}, rate=["10", "2e-3", "-5", "1e-1", "9"])
    assert [name for name, _ in report.by("rate").index] == ["-5", "2e-3", "1e-1", "9", "10"]


@pytest.mark.parametrize(
    ("by", "words"),
    [
        ("snr:5,0", "must rise"),
        ("snr:5,5", "must rise"),
        ("snr:", "must be numbers"),
        ("snr:low", "'low' is not one"),
        ("noise:0,5", "not numbers: 'bus'"),
        ("level:0,5", "Cannot group by 'level'"),
    ],
)
def test_bad_bins_are_refused_before_any_file_is_written(capsys, by, words):
    write_manifest(snr=[0, 1, 2, 3], noise=["bus"] * 4)
    status, out, err = command(capsys, f"score m.csv good --metrics snr --csv r.csv --by {by}")
    assert (status, out) == (2, "") and words in err and not list(Path().glob("r.csv*"))


def test_test_sets_with_the_same_names_of_files_stay_apart(capsys):
    save("a.json", {"noisy": [0, 2], "ours": [10, 12], "theirs": [5, 7]}, "noisy")
    save("b.json", {"noisy": [1, 2, 3], "ours": [20, 22, 24]}, "noisy")
    wide = " --wide --no-intervals --format markdown"
    status, out, err = command(capsys, "show vctk=a.json libri=b.json --json both.json --csv both.csv" + wide)
    assert status == 0 and [[cell.rstrip("*") for cell in row] for row in cells(out)] == [
        ["", "SNR (dB) ↑", ""],
        ["system", "vctk", "libri"],
        ["noisy", "1.00", "2.00"],
        ["ours", "11.00", "22.00"],
        ["theirs", "6.00", "n/a"],
    ]
    assert "Files: 2 in vctk; 3 in libri." in out and err == "The test set libri has no results of theirs.\n"
    Path("edited.csv").write_bytes(Path("both.csv").read_bytes().replace(b": ", ":\N{NO-BREAK SPACE}".encode()))
    for again in ("vctk=a.json libri=b.json --by test_set", "both.json", "both.csv", "edited.csv"):
        assert command(capsys, f"show {again} --baseline noisy" + wide)[1] == out

    report = pickle.loads(pickle.dumps(tk.Report.load({"vctk": "a.json", "libri": ["b.json"]})))
    assert report.summary.loc[("libri", "ours"), "snr_diff"] == 20
    assert [panel.get_title() for panel in report.plot().axes] == ["SNR (dB) vctk", "SNR (dB) libri"]
    assert command(capsys, "show both.json --by test_set")[1] == command(capsys, "show both.json")[1]


def test_one_name_joins_several_runs_and_other_labels_stay_within_their_set(capsys):
    save("a.json", {"ours": [10, 12]}, noise="xy")
    save("b.json", {"theirs": [5, 7]}, noise="xy")
    save("c.json", {"ours": [1, 3], "theirs": [2, 4]}, noise="xx")
    out = command(capsys, "show p=a.json q=c.json p=b.json --by noise --wide --no-intervals --format markdown")[1]
    assert cells(out)[1:] == [
        ["system", "p, x", "p, y", "q, x"],
        ["ours", "10.00", "12.00", "2.00"],
        ["theirs", "5.00", "7.00", "3.00"],
    ]


def test_a_label_named_test_set_is_an_ordinary_label():
    report = save("a.json", {"ours": [10, 12]}, test_set="xy")
    assert report.summary["snr"].to_dict() == {"ours": 11}
    tk.Report.load({"p": "a.json"}).to_json("b.json", by=["test_set"])
    assert json.loads(Path("b.json").read_text())["summary"][-1]["group"] == {"test_set": "p", "test_set'": "y"}
    assert tk.Report.load({"p": "a.json"}).by("test_set")["snr"].to_dict() == {
        ("p", "x", "ours"): 10,
        ("p", "y", "ours"): 12,
    }


def save_stems(path, scores_by_system):
    rows = []
    for system, scores in scores_by_system.items():
        for stem, score in scores.items():
            rows.append({"system": system, "id": "song", "source": stem} | ({"usdr": score} if score else {}))
    report = tk.Report(rows, metrics=["usdr"])
    report.to_json(path)
    return report


def test_each_test_set_averages_its_own_stems():
    two = {"vocals": 1.0, "accompaniment": 4.0}
    save_stems("two.json", {"ours": two})
    save_stems("four.json", {"ours": dict(zip([*STEMS, "accompaniment"], [1.0, 2.0, 3.0, 6.0, 99.0], strict=True))})
    averages = tk.Report.load({"four": "four.json", "two": "two.json"}).summary.xs("average", level="source")
    assert averages["usdr"].tolist() == [3, 2.5]

    beside_a_system_without_scores = save_stems("both.json", {"two": two, "four": dict.fromkeys(STEMS)})
    assert np.isnan(beside_a_system_without_scores.summary.loc[("average", "two"), "usdr"])


def test_a_test_set_without_the_baseline_gets_a_note():
    save("a.json", {"noisy": [0, 2], "ours": [10, 12]}, "noisy")
    save("b.json", {"mix": [0, 2], "ours": [10, 12]}, "mix")
    notes = " ".join(tk.Report.load({"libri": "a.json", "vctk": "b.json"}).notes)
    assert "Without the baseline noisy, nothing in vctk is compared" in notes


def test_a_bin_whose_files_have_all_failed_keeps_its_column():
    write_manifest(snr=[0, 0, 0, "inf"])
    Path("good/u3.wav").unlink()
    with pytest.warns(UserWarning, match="could not be scored"):
        report = tk.evaluate("m.csv", "good", metrics="snr")
    table = report.table("markdown", by="snr:5", wide=True, intervals=False)
    assert cells(table)[1:] == [["system", "< 5", "≥ 5"], ["good", "12.00", "n/a"]]


def test_unclear_test_sets_are_refused(capsys):
    save("a.json", {"ours": [10, 12]})
    command(capsys, "show p=a.json --json named.json")
    for line, words in [
        ("p=a.json a.json", "NAME=a.json"),
        ("named.json a.json", "not clear which a.json belongs to"),
        ("q=named.json", "named test sets already"),
        ("p=a.json --json a.json", "one of the inputs"),
        ("p=absent.json", "absent.json"),
    ]:
        status, _, err = command(capsys, f"show {line}")
        assert status == 2 and words in err
    with pytest.raises(tk.InputError, match="one dict"):
        tk.Report.load({"p": []})


def compiled(table):
    """pdflatex's log of a table in a paper of two columns. Its text is 165 mm wide, less than in most templates."""
    Path("t.tex").write_text(
        r"\documentclass[twocolumn]{article}\usepackage{booktabs}\setlength{\textwidth}{165mm}\begin{document}"
        rf"Text.\begin{{table*}}\centering {table}\end{{table*}}\end{{document}}",
        encoding="utf-8",
    )
    done = subprocess.run(["pdflatex", "-halt-on-error", "t.tex"], capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.mark.slow
@needs_pdflatex
def test_the_table_of_musdb_fits_a_paper(corpus, capsys):
    write_songs(corpus)
    command(capsys, "score musdb --stems --baseline mixture --json r.json", "Hybrid Transformer Demucs=mine")
    table = command(capsys, "show r.json --metrics csdr --format latex --wide")[1]
    assert r"\multicolumn{5}{c}{cSDR (dB) $\uparrow$}" in table and "Overfull" not in compiled(table)
    assert "Overfull" in compiled(command(capsys, "show r.json --metrics csdr --format latex")[1])


@pytest.mark.slow
@needs_pdflatex
def test_three_metrics_in_three_conditions_fit_a_paper():
    generator = np.random.default_rng(0)
    rows = []
    for system, gain in {"unprocessed": 0, "MetricGAN+ (ours)": 1}.items():
        for index in range(900):
            scores = {"si_sdr": -15 + 30 * gain, "pesq": 2 + gain, "stoi": 0.7 + 0.2 * gain}
            row = {name: score * generator.uniform(0.9, 1.1) for name, score in scores.items()}
            rows.append(row | {"system": system, "id": str(index), "level": str(index % 29 - 15)})
    report = tk.Report(rows, metrics=list(scores), groups=["level"], baseline="unprocessed")
    table = report.table("latex", by="level:-7.5,7.5", wide=True)
    assert table.count(r"\multicolumn{3}") == 3 and table.count("^{*}") == 9 and "Overfull" not in compiled(table)


@pytest.mark.slow
@needs_pdflatex
def test_users_text_stays_text_in_a_wide_table():
    text = "[a_b] & 5%$^~#{x\\|*<i> λΔ"
    save("r.json", {text: [1, 2, 3], "*": [3, 4, 6]}, text, **{"a_b": [text, text, "[-1"]})
    report = tk.Report.load({text: "r.json"})
    compiled(report.table("latex", by="a_b", wide=True))
    markdown = report.table("markdown", by="a_b", wide=True)
    assert "<i>" not in markdown and {len(re.findall(r"(?<!\\)\|", line)) for line in markdown.splitlines()[:5]} == {4}
