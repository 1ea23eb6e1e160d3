"""From MUSDB's folders to its table, and speech separation with rows per source."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import torch_kudio as tk
from benchmarks import oracles

from ..support.corpora import command, corpus_fixture, noisy, sentence, write  # noqa: F401
from ..support.music import RATE, STEMS, needs_museval, write_songs

FIRST = "Band - Song 0"


@pytest.fixture(autouse=True)
def songs(corpus):
    return write_songs(corpus)


def with_mean(values):
    return [*values.tolist(), values.mean().item()]


def cells(report, metric, system="mine"):
    rows = report.per_file
    return rows[rows["system"] == system].set_index(["id", "source"])[metric]


def test_the_table_has_medians_means_and_their_average(songs, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    status, out, err = command(capsys, "score musdb mine --stems --baseline mixture --csv r.csv --json r.json")
    assert (status, "PESQ" in out, "failed" in err) == (0, False, False)
    assert out.split()[:7] == ["metric", "system", *STEMS, "average"]
    csdr, usdr = (
        torch.stack([f(*song) for song in songs.values()]) for f in (lambda e, r: tk.csdr(e, r, RATE), tk.usdr)
    )
    for path in ("r.csv", "r.json"):
        summary = tk.Report.load(path, baseline="mixture").summary.xs("mine", level="system")
        assert summary["csdr"].tolist() == pytest.approx(with_mean(csdr.median(0).values), abs=1e-4)
        assert summary["usdr"].tolist() == pytest.approx(with_mean(usdr.mean(0)), abs=1e-4)
        assert command(capsys, "show --baseline mixture", path)[1] == out
    assert json.loads(Path("r.json").read_text())["format_version"] == 2
    r = songs[FIRST][1]
    baseline = cells(tk.Report.load("r.csv"), "usdr", "mixture")[FIRST]
    assert baseline.tolist() == pytest.approx(tk.usdr(r.sum(0, keepdim=True), r).tolist(), abs=1e-4)


@needs_museval
def test_two_stems_as_demucs_writes_them_and_museval_s_files(songs, capsys):
    e, r = songs[FIRST]
    e = torch.stack([e[0], e[1:].sum(0)])
    e[0, :, :RATE] = 0
    for name, estimate in zip(("vocals", "no_vocals"), e, strict=True):
        write(Path("two", FIRST, f"{name}.wav"), estimate.T.numpy(), RATE)
    for name in list(songs)[1:]:
        shutil.rmtree(Path("musdb", name))
    status, out, _ = command(capsys, "score musdb two --stems --metrics csdr,sir,eps --museval-json out --csv r.csv")
    assert status == 0 and "SIR (v4, dB)" in out and "museval" not in Path("r.csv").read_text().split("\n")[0]
    expected = oracles.museval(e, torch.stack([r[0], r[1:].sum(0)]), RATE)
    report = tk.Report.load("r.csv")
    assert cells(report, "sir", "two").tolist() == pytest.approx(np.nanmedian(expected[2], -1), abs=1e-3)
    assert cells(report, "csdr_dropped", "two").tolist() == [1, 1]
    assert cells(report, "eps", "two").isna().tolist() == [False, True]
    document = json.loads(Path("out/test", f"{FIRST}.json").read_text())
    schema = json.loads(next(oracles.museval_folder().glob("*.json")).read_text())
    pytest.importorskip("jsonschema").validate(document, schema)
    assert [target["name"] for target in document["targets"]] == ["vocals", "accompaniment"]
    written = [
        [[f["metrics"][key] for f in t["frames"]] for t in document["targets"]] for key in ("SDR", "ISR", "SIR", "SAR")
    ]
    np.testing.assert_allclose(written, expected, atol=1e-3)


def test_a_bad_stem_costs_its_row_and_one_never_given_costs_nothing(songs, capsys):
    whole = cells(tk.evaluate("musdb", "mine", stems=True), "csdr")
    for name in songs:
        os.remove(Path("mine", name, "other.wav"))
    assert command(capsys, "score musdb mine --stems")[0] == 0
    os.remove(Path("mine", FIRST, "bass.wav"))
    Path("mine", FIRST, "drums.wav").write_text("no audio")
    status, _, err = command(capsys, "score musdb mine --stems --csv r.csv")
    assert status == 1 and f"{FIRST}/bass failed" in err
    left = cells(tk.Report.load("r.csv"), "csdr")
    assert left.isna().sum() == 2 and len(left) == 9
    assert left.dropna().tolist() == pytest.approx(whole[left.dropna().index].tolist())


def test_hints_and_refusals(capsys):
    assert "--stems" in command(capsys, "score musdb mine --metrics snr")[2]
    for line in ("clean good --metrics csdr", "clean good --museval-json out"):
        status, _, err = command(capsys, f"score {line}")
        assert status == 2 and "--stems" in err
    status, _, err = command(capsys, "score musdb mine --stems --worst 1 --worst-by csdr_dropped --csv early.csv")
    assert status == 2 and "cannot be chosen by" in err and not Path("early.csv").exists()


def test_arrays_and_resuming(songs):
    e, r = ({name: dict(zip(STEMS, song[side], strict=True)) for name, song in songs.items()} for side in (0, 1))
    expected = cells(tk.evaluate("musdb", "mine", stems=True, resume="kept"), "csdr")
    assert cells(tk.evaluate("musdb", "mine", stems=True, resume="kept"), "csdr").equals(expected)
    assert cells(tk.evaluate(r, {"mine": e}, stems=True, sample_rate=RATE), "csdr").tolist() == pytest.approx(
        expected.tolist()
    )


def test_librimix_s_metadata_with_a_row_for_each_source(capsys):
    lines, expected = ["mixture_ID,mixture_path,source_1_path,source_2_path,length"], []
    for index in range(3):
        r = np.stack([sentence(index + k)[:16000] for k in (0, 3)])
        e = noisy(r + 0.1 * r[::-1], 20, index)
        for folder, signal in {"mix": r.sum(0), "s1": r[0], "s2": r[1], "out/s1": e[1], "out/s2": e[0]}.items():
            write(Path(folder, f"m{index}.wav"), signal)
        lines.append(f"m{index},mix/m{index}.wav,s1/m{index}.wav,s2/m{index}.wav,16000")
        expected.append([*tk.bss_eval(e, r).sir.tolist(), tk.sa_sdr(e, r).item()])
    Path("meta.csv").write_text("\n".join(lines))
    assert command(capsys, "score meta.csv out --permute --per-source --metrics sir,sa_sdr --csv r.csv")[0] == 0
    report = tk.Report.load("r.csv")
    assert cells(report, "sir", "out").tolist() == pytest.approx(np.array(expected)[:, :2].ravel(), abs=1e-3)
    assert cells(report, "sa_sdr", "out").tolist()[::2] == pytest.approx(np.array(expected)[:, 2], abs=1e-3)
    assert set(report.per_file["system"]) == {"mixture", "out"}


def test_a_silent_source_is_noted_and_the_mean_is_named(capsys):
    for folder in ("clean", "good"):
        shutil.copytree(folder, f"both_{folder}/s1")
        for index in range(4):
            write(Path(f"both_{folder}/s2/u{index}.wav"), sentence(index)[::-1] * np.float32(index or folder == "good"))
    _, out, err = command(capsys, "score both_clean both_good --permute --metrics snr")
    assert "each the mean of its sources" in out.replace("\n", " ") and "silent source" in err
