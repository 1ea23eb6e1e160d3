"""Batching, memory, devices, resuming and ranks."""

import os
import socket
import subprocess
import sys
import weakref
from pathlib import Path

import pytest
import torch
from scipy.io import wavfile

import torch_kudio as tk
from torch_kudio import kernels, scoring
from torch_kudio.evaluation.audio import batches, decoding
from torch_kudio.evaluation.corpus.pairing import pair
from torch_kudio.evaluation.run import batch_scorer

from ..support.corpora import RATE, command, corpus_fixture, make_corpus, rows_of, sentence, write  # noqa: F401

pd = pytest.importorskip("pandas")

LINE = "score clean good --baseline noisy --metrics snr,si_sdr --device cpu"


@pytest.fixture
def begun(monkeypatch):
    """The shape of each batch that is scored, under a budget of two files of two systems."""
    shapes, prepare = [], batch_scorer.prepare

    def recording(estimate, *arguments, **options):
        shapes.append(tuple(estimate.flatten(0, -2).shape))
        return prepare(estimate, *arguments, **options)

    monkeypatch.setattr(batch_scorer, "prepare", recording)
    monkeypatch.setattr(batches, "CPU_BUDGET", 90_000)
    return shapes


def interrupt_batch(patch, number):
    prepare, calls = batch_scorer.prepare, iter(range(1, number + 1))

    def interrupted(*arguments, **options):
        if next(calls) == number:
            raise KeyboardInterrupt
        return prepare(*arguments, **options)

    patch.setattr(batch_scorer, "prepare", interrupted)


def test_batches_are_bucketed_by_length_under_the_budget(corpus, begun):
    for folder in ("clean", "good", "noisy"):
        write(Path(folder, "long.wav"), sentence(0).repeat(4))
    report = tk.evaluate("clean", {"good": "good"}, baseline="noisy", metrics="snr", device="cpu")
    assert begun == [(1, 4 * RATE), (1, 4 * RATE), (4, len(sentence(3))), (4, len(sentence(1)))]
    assert rows_of(report)["snr"].tolist() == pytest.approx([120, 10, 12, 14, 16], abs=1e-3)


def test_audio_in_memory_does_not_grow_with_the_corpus(corpus, begun, monkeypatch):
    make_corpus(corpus, files=60)
    decoded, alive, read = [], [], decoding.read

    def watched(path):
        result = read(path)
        decoded.append(weakref.ref(result.samples))
        alive.append(sum(samples() is not None for samples in decoded))
        return result

    monkeypatch.setattr(decoding, "read", watched)
    tk.evaluate("clean", {"good": "good"}, baseline="noisy", metrics="snr", device="cpu")
    assert len(decoded) >= 180
    assert max(alive) <= 4 * 6  # Six files to a batch.


def test_batches_start_while_earlier_ones_are_in_the_pool_but_not_without_bound(corpus, begun, monkeypatch):
    make_corpus(corpus, files=16)
    waiting, result = [], scoring.Job.result

    def collected(self):
        waiting.append(len(begun) - len(waiting))
        return result(self)

    monkeypatch.setattr("torch_kudio.evaluation.run.batch_scorer._QUEUED_SAMPLES_PER_WORKER", 100_000)
    monkeypatch.setattr(scoring.Job, "done", lambda self: False)
    monkeypatch.setattr(scoring.Job, "result", collected)
    tk.evaluate("clean", {"good": "good"}, baseline="noisy", metrics="snr", device="cpu", workers=1)
    assert waiting == [3] * 6 + [2, 1]


def test_batches_come_from_pinned_memory_and_are_halved_until_they_fit(device, tmp_path, monkeypatch):
    def read(path):
        rate, samples = wavfile.read(path)
        return decoding.Audio(samples[None], rate)

    monkeypatch.setattr(decoding, "read", read)
    monkeypatch.setattr(decoding, "read_header", lambda path: decoding.Header(RATE, read(path).samples.size, 1))
    make_corpus(tmp_path, files=14)
    for folder in ("clean", "good"):
        write(tmp_path / folder / "long.wav", sentence(0).repeat(5))
    names = ["snr", "si_sdr", "stoi", "sdr"]
    arguments = (tmp_path / "clean", {"good": tmp_path / "good"})
    expected = rows_of(tk.evaluate(*arguments, metrics=names, device="cpu")).drop("long")[names]

    aligned = rows_of(tk.evaluate(*arguments, metrics="snr", align=True, device=device))
    assert set(aligned["delay"]) == {0}

    prepare, upload, scored, pinned = batch_scorer.prepare, batches.upload, [], []

    def cramped(estimate, *arguments, **options):
        if estimate.device.type == device.type and estimate.numel() > 4.5 * RATE:
            torch.empty(2**58, device=estimate.device)
        scored.append((estimate.device.type, len(estimate)))
        return prepare(estimate, *arguments, **options)

    def watched(batch, target, stream):
        if target.type == "cuda":
            pinned.append(batch.estimate.is_pinned() and stream != torch.cuda.current_stream())
        return upload(batch, target, stream)

    monkeypatch.setattr(batch_scorer, "prepare", cramped)
    monkeypatch.setattr(batches, "upload", watched)
    if device.type == "cuda":
        rows = rows_of(tk.evaluate(*arguments, metrics=names))
        assert (scored.pop(0), rows.loc["long", "snr"]) == (("cpu", 1), pytest.approx(120))
        assert pinned and all(pinned)
    else:
        with pytest.warns(tk.KudioWarning, match="1 file could not"):
            rows = rows_of(tk.evaluate(*arguments, metrics=names, device=device))
        assert rows.loc["long", "reason"].startswith("out of memory")
    assert {kind for kind, _ in scored} == {device.type}
    assert 1 < max(count for _, count in scored) <= 4
    pd.testing.assert_frame_equal(rows.drop("long")[names], expected, atol=1e-4, rtol=0)


def test_small_counts_every_system_channel_and_source(corpus, monkeypatch):
    for folder in ("s1", "s2"):
        write(Path("stereo", folder, "u.wav"), sentence(0)[:, None].repeat(2, axis=1))
    stereo = pair("stereo", dict.fromkeys("abc", "stereo"), permute=True)
    for budget, small in ((3 * RATE, True), (3 * RATE - 1, False)):
        monkeypatch.setattr(batches, "CPU_BUDGET", budget)
        assert batches.is_small(stereo) == small


def test_only_the_command_on_a_small_corpus_goes_without_kernels(corpus, capsys, monkeypatch):
    def watched(name, *tensors):
        found.append(find(name, *tensors))
        return found[-1]

    def uses_kernels(function, *arguments, **options):
        found.clear()
        function(*arguments, **options)
        assert found
        return any(kernel is not None for kernel in found)

    found, find = [], kernels.find
    monkeypatch.setattr(kernels, "find", watched)
    monkeypatch.setenv("TORCH_KUDIO_KERNELS", "1")
    line = "score clean good --metrics snr,si_sdr,segsnr,sdi,stoi,estoi,sdr,ssnr --device cpu --csv"
    assert not uses_kernels(command, capsys, line, "plain.csv")
    assert uses_kernels(tk.evaluate, "clean", {"good": "good"}, metrics="snr", device="cpu")
    monkeypatch.setattr(batches, "CPU_BUDGET", RATE)
    assert uses_kernels(command, capsys, line, "fused.csv")
    pd.testing.assert_frame_equal(pd.read_csv("plain.csv"), pd.read_csv("fused.csv"), atol=1e-5, rtol=0)


@pytest.mark.slow
def test_the_command_loads_no_compiler_for_a_small_corpus(corpus):
    script = """
import sys
from torch_kudio.cli import main
line = "score clean good --metrics snr,segsnr,stoi,sdr,pes,ssnr --device cpu"
print(main(line.split()), main([*line.split(), "--align"]), "numba" in sys.modules)
"""
    environment = os.environ | {"PYTHONPATH": str(Path(tk.__file__).parents[1]), "TORCH_KUDIO_KERNELS": "1"}
    finished = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, encoding="utf-8")
    assert finished.stdout.endswith("0 0 False\n"), finished.stderr


@pytest.mark.parametrize("output", ["", "--csv r.csv"])
def test_resume_goes_on_after_an_interruption(corpus, begun, capsys, monkeypatch, output):
    _, whole, _ = command(capsys, LINE)
    with monkeypatch.context() as patch:
        interrupt_batch(patch, 2)
        status, out, err = command(capsys, f"{LINE} {output}")
    assert (status, out, Path("r.csv").exists()) == (130, "", False)
    assert "--resume" in err
    (journal,) = corpus.rglob("*.partial.0")
    with journal.open("a") as file:
        file.write('\n["torn by a kill", {"sys')
    begun.clear()
    assert command(capsys, f"{LINE} {output} --resume") == (0, whole, "Resumed: 4 of 8 rows were already scored.\n")
    assert begun == [(4, len(sentence(1)))]
    assert not journal.exists()


def test_resume_scores_again_what_has_changed(corpus, begun):
    def run(metrics):
        begun.clear()
        report = tk.evaluate("clean", {"good": "good"}, metrics=metrics, resume="rows", device="cpu")
        return sum(rows for rows, _ in begun), rows_of(report).loc["u2", "snr"]

    assert run("snr") == pytest.approx((4, 14), abs=1e-3)
    assert run("snr") == pytest.approx((0, 14), abs=1e-3)
    write(Path("good/u2.wav"), sentence(2))
    os.utime("good/u2.wav", (1, 1))
    assert run("snr") == pytest.approx((1, 120))
    assert run("snr,sdi") == pytest.approx((4, 120))


@pytest.mark.slow
def test_two_ranks_give_the_table_of_one(corpus, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    make_corpus(corpus, files=5)
    _, table, _ = command(capsys, LINE + " --csv one.csv")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port} -m torch_kudio"
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = {"GLOO_SOCKET_IFNAME": loopback, "PYTHONPATH": str(Path(tk.__file__).parents[1]), "COLUMNS": "200"}
    finished = subprocess.run(
        [sys.executable, *f"{launch} {LINE} --csv two.csv --json two.json".split()],
        env=os.environ | environment,
        capture_output=True,
        encoding="utf-8",
        timeout=300,
    )
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.count("good vs noisy") == 1
    assert finished.stdout.endswith(table)
    assert tk.Report.load("two.json").settings["ranks"] == 2
    pd.testing.assert_frame_equal(pd.read_csv("two.csv"), pd.read_csv("one.csv"), atol=1e-6, rtol=0)
    assert not list(corpus.glob("*.partial*"))
