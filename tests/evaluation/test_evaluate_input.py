"""Which files `evaluate` pairs, from folders, lists and manifests."""

import os
import shutil
from pathlib import Path

import pytest

import torch_kudio as tk

from ..support.corpora import command, corpus_fixture, noisy, rows_of, sentence, write  # noqa: F401

pytestmark = pytest.mark.usefixtures("corpus")
GOOD = pytest.approx([10, 12, 14, 16], abs=1e-3)
MANIFEST = "reference,estimate,noise,snr\n" + "".join(
    f"clean/u{i}.wav,good/u{i}.wav,{noise},{snr}\n"
    for i, (noise, snr) in enumerate([("café", 10), ("bus", -5), ("café", 2.5), ("bus", 10)])
)


def snrs(reference, estimates=None, **options):
    report = tk.evaluate(reference, estimates and {"x": estimates}, metrics="snr", **options)
    return rows_of(report)["snr"].tolist()


def manifest(text, encoding="utf-8"):
    Path("m.csv").write_bytes(text.encode(encoding))
    return "m.csv"


def test_folders_pair_whatever_the_extension_case_and_hidden_files():
    import soundfile

    soundfile.write("good/U0.FLAC", soundfile.read("good/u0.wav")[0], 16000, "PCM_24")
    soundfile.write("good/u1.sph", soundfile.read("good/u1.wav")[0], 16000, "PCM_24", format="NIST")
    os.remove("good/u0.wav")
    os.remove("good/u1.wav")
    for name in ("good/._u2.wav", "clean/.DS_Store", "clean/u2.txt"):
        Path(name).write_text("no audio")
    write(Path("clean/.cache/u9.wav"), sentence(0))
    os.symlink(".", "good/loop")
    assert snrs("clean", "good") == GOOD


def test_subfolders_and_accents_of_either_form():
    write(Path("a/one/caf\u00e9.wav"), sentence(0))
    write(Path("a/two/caf\u00e9.wav"), sentence(1))
    write(Path("b/ONE/cafe\u0301.wav"), noisy(sentence(0), 3))
    write(Path("b/two/cafe\u0301.wav"), noisy(sentence(1), 7))
    assert snrs("a", "b") == pytest.approx([3, 7], abs=1e-3)


def test_names_that_differ_by_a_prefix_or_suffix():
    for index in (1, 10):
        write(Path(f"a/clean_fileid_{index}.wav"), sentence(index))
        write(Path(f"b/book_{20 - index}_snr5_fileid_{index}.wav"), noisy(sentence(index), index))
        write(Path(f"c/fileid_{index}_enhanced.wav"), noisy(sentence(index), index))
    expected = pytest.approx([1, 10], abs=1e-3)
    assert snrs("a", "b", match=r"fileid_\d+") == expected
    assert snrs("a", "c", strip=["clean_", "_ENHANCED"]) == expected
    with pytest.raises(tk.InputError, match=r"book_10.*clean_fileid_1.*--match"):
        snrs("a", "b")
    with pytest.raises(tk.InputError, match="not a regular expression"):
        snrs("a", "b", match="(")


def test_two_files_of_one_name_are_refused():
    shutil.copy("good/u1.wav", "good/u1.flac")
    with pytest.raises(tk.InputError, match="both go by the name 'u1'"):
        snrs("clean", "good")


def test_single_files_lists_and_dicts():
    clean, good = sorted(Path("clean").iterdir()), sorted(Path("good").iterdir())
    assert snrs(clean, good[::-1]) == GOOD
    assert snrs({"a": clean[0], "b": clean[1]}, {"b": good[1], "a": good[0]}) == pytest.approx([10, 12], abs=1e-3)
    renamed = [path.rename(f"out{9 - index}.wav") for index, path in enumerate(good)]
    assert snrs(clean, renamed) == GOOD
    assert snrs(clean[2], renamed[2]) == pytest.approx([14], abs=1e-3)
    assert snrs([clean[0], clean[0]], [renamed[0], "best/u0.wav"]) == pytest.approx([10, 20], abs=1e-3)


def test_kaldi_lists():
    os.rename("good", "my good")
    Path("ref.scp").write_text("".join(f"spk-{i}.a clean/u{i}.wav\n" for i in range(4)))
    Path("est.scp").write_bytes(b"".join(b"spk-%d.a\tmy good/u%d.wav \r\n\r\n" % (i, i) for i in (3, 1, 2, 0)))
    assert snrs("ref.scp", "est.scp") == GOOD


@pytest.mark.parametrize(
    ("line", "message"),
    [("u0 touch ran |", "line 2 is a piped command"), ("u0 a.ark:17", "archive"), ("u0", "a name and a path")],
)
def test_kaldi_entries_that_are_not_paths(line, message):
    Path("est.scp").write_text(f"u1 good/u1.wav\n{line}\n")
    with pytest.raises(tk.InputError, match=message):
        snrs("clean", "est.scp")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "text",
    [
        MANIFEST,
        "\ufeff" + MANIFEST.replace(",", ";").replace("\n", "\r\n"),
        MANIFEST.replace(",", "\t").replace("\n", "\r"),
        MANIFEST.replace("\n", ",,\n,,,,,\n\n").replace(",", " , "),
        MANIFEST.replace("reference,estimate,noise", '"Clean","ENHANCED", Noise'),
        "sep=,\nTest set, clean and enhanced; 2024,,\n,,,\n" + MANIFEST,
    ],
)
def test_manifests_as_spreadsheets_save_them(text):
    report = tk.evaluate(manifest(text), metrics="snr")
    assert report.per_file["snr"].tolist() == GOOD
    assert report.by("noise")["snr"].droplevel("system").to_dict() == pytest.approx({"bus": 14, "café": 12}, abs=1e-3)
    assert report.by("SNR").index.get_level_values("snr").tolist() == ["-5", "2.5", "10"]


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        (MANIFEST, "utf-16", "not UTF-8"),
        (MANIFEST, "cp1252", "not UTF-8"),
        (MANIFEST.replace("reference", "truth"), "utf-8", "no header row"),
        (MANIFEST.replace("estimate", "ours"), "utf-8", "no column named estimate.*ours"),
        (MANIFEST.replace("snr", "Noise"), "utf-8", "more than one column is named noise"),
        (MANIFEST.replace("2.5", "2,5"), "utf-8", "line 4: 5 cells under 4"),
        (MANIFEST.replace(",bus,-5", ',"bus,-5'), "utf-8", "line 3.*quote"),
        (MANIFEST.replace("clean/u1.wav", ""), "utf-8", "line 3: the reference cell is empty"),
        (MANIFEST.replace("clean/", "lost/"), "utf-8", "None of the files"),
        (MANIFEST.replace("noise", "id"), "utf-8", "lines 2 and 4 have the same id"),
        ("reference,estimate\n", "utf-8", "no rows"),
    ],
)
def test_manifests_that_cannot_be_read_name_the_cause(text, encoding, message):
    with pytest.raises(tk.InputError, match=message):
        tk.evaluate(manifest(text, encoding), metrics="snr")


def test_a_manifest_with_several_systems_and_paths_from_its_own_folder():
    Path("lists").mkdir()
    Path("lists/m.csv").write_text(
        "clean,estimate_Good,estimate_Best,noisy\n"
        + "".join(f"../clean/u{i}.wav,../good/u{i}.wav,../best/u{i}.wav,../noisy/u{i}.wav\n" for i in range(4))
    )
    summary = tk.evaluate("lists/m.csv", metrics="snr").summary
    assert summary["snr"].to_dict() == pytest.approx({"noisy": 1.5, "Good": 13, "Best": 24.5}, abs=1e-3)
    assert summary.loc["Best", "snr_diff"] == pytest.approx(23, abs=1e-3)


def test_a_manifest_beside_folders_and_named_columns(capsys):
    manifest(MANIFEST.replace("estimate", "ours"))
    status, out, _ = command(capsys, "score m.csv Ours best/ --metrics snr --by noise,snr --format markdown")
    assert status == 0
    assert "| Ours | 13.00 ± 4.11 |\n| best | **24.50** ± 6.16 |" in out
    assert "| bus | -5 | Ours | 12.00 |\n|  |  | best | **23.00** |" in out


def test_one_reference_in_several_rows_of_a_manifest():
    report = tk.evaluate(manifest("ref,estimate\nclean/u0.wav,good/u0.wav\nclean/u0.wav,best/u0.wav"), metrics="snr")
    assert rows_of(report)["snr"].to_dict() == pytest.approx({"good/u0": 10, "best/u0": 20}, abs=1e-3)


def test_systems_with_the_same_folder_name_are_told_apart(capsys):
    shutil.copytree("good", "one/out")
    shutil.copytree("best", "two/out")
    command(capsys, "score clean one/out --metrics snr two/out/ Input=noisy --baseline Input --json r.json")
    report = tk.Report.load("r.json")
    assert (report.baseline, list(report.summary.index)) == ("Input", ["Input", "one/out", "two/out"])


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("clean runs/a runs/b --baseline b", {"b": 1.5, "a": 13}),
        ("clean runs/a runs/b --baseline runs/b/", {"b": 1.5, "a": 13}),
        ("clean runs/a runs/b --baseline In=runs/b", {"In": 1.5, "a": 13}),
        ("clean runs/a --baseline In=runs/b", {"In": 1.5, "a": 13}),
        ("clean runs/a runs/good --baseline good", {"{}/good": 13, "a": 13, "runs/good": 1.5}),
        ("clean --baseline In=noisy", {"In": 1.5}),
        ("m.csv --baseline In=noisy", {"In": 1.5, "estimate": 13}),
    ],
)
def test_ways_to_give_and_name_the_baseline(line, expected, capsys):
    for source, copy in (("good", "a"), ("noisy", "b"), ("noisy", "good")):
        shutil.copytree(source, Path("runs", copy))
    manifest(MANIFEST)
    assert command(capsys, f"score {line} --metrics snr --json r.json")[0] == 0
    report, expected = tk.Report.load("r.json"), {name.format(Path.cwd().name): snr for name, snr in expected.items()}
    assert report.baseline == next(iter(expected))
    assert report.summary["snr"].to_dict() == pytest.approx(expected, abs=1e-3)
