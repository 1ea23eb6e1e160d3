"""Small corpora on disk, for the tests of `evaluate` and the command."""

import functools

import numpy as np
import pytest
from scipy.io import wavfile

from torch_kudio import cli, samples

RATE = 16_000


@functools.cache
def sentence(index):
    """Between 1.0 and 1.4 s of speech."""
    return samples.speech()[index % len(samples.paths())].numpy()[: RATE + 1001 * (index % 7)] * np.float32(0.5)


def noisy(clean, snr_db, seed=0):
    noise = np.random.default_rng(seed).standard_normal(clean.shape)
    noise *= np.linalg.norm(clean) / np.linalg.norm(noise) * 10 ** (-snr_db / 20)
    return (clean + noise).astype(np.float32)


def write(path, signal, rate=RATE):
    """A WAV file of `(time,)` or `(time, channels)` samples, exactly as they are."""
    path.parent.mkdir(parents=True, exist_ok=True)
    wavfile.write(path, rate, signal)
    return path


def make_corpus(folder, files=4):
    """clean/, and noisy/, good/ and best/, in which file `u<i>` has an SNR of i, 10 + 2i and 20 + 3i dB."""
    for index in range(files):
        write(folder / "clean" / f"u{index}.wav", sentence(index))
        for step, system in enumerate(("noisy", "good", "best")):
            write(folder / system / f"u{index}.wav", noisy(sentence(index), 10 * step + (step + 1) * index, index))
    return folder


@pytest.fixture(name="corpus")
def corpus_fixture(tmp_path, monkeypatch):
    """`make_corpus` in the working directory."""
    pytest.importorskip("soundfile")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return make_corpus(tmp_path)


def command(capsys, line, *more):
    """Run `torch-kudio` in this process: its status, standard output and standard error."""
    status = cli.main([*line.split(), *more])
    return status, *capsys.readouterr()


def rows_of(report, system=None):
    """`per_file` of one system, by id."""
    rows = report.per_file
    return rows[rows["system"] == (system or rows["system"].iloc[-1])].set_index("id")
