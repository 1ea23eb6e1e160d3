"""Each command in the manual's table of corpora runs on a miniature of that corpus, and gives the oracles' numbers."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.signal import resample_poly

import torch_kudio as tk
from benchmarks import oracles
from torch_kudio import cli, samples

from ..support import music
from ..support.corpora import RATE, noisy, sentence, write

soundfile = pytest.importorskip("soundfile")

MANUAL = Path(__file__).parents[2] / "docs" / "command.md"


def documented_commands():
    section = MANUAL.read_text(encoding="utf-8").split("## Published corpora")[1].split("\n## ")[0]
    return dict(re.findall(r"^\| ([^|]+) \| `torch-kudio (.+?)` \|", section, re.MULTILINE))


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(corpus, status=0, hint=None):
    """The report of a corpus's command. Every file must be paired, and only this hint may come."""
    assert cli.main([*shlex.split(documented_commands()[corpus]), "--json", "results.json"]) == status
    saved = json.loads(Path("results.json").read_text(encoding="utf-8"))
    assert not saved["unmatched"]
    assert [hint in text for text in saved["hints"]] == ([True] if hint else [])
    return tk.Report.load("results.json")


def column(report, system, name):
    rows = report.per_file
    return rows[rows["system"] == system][name].tolist()


def save_text(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding="utf-8")


def speech(index):
    """Long enough for STOI."""
    return samples.speech()[index].numpy()[: 2 * RATE] * np.float32(0.5)


def at_rate(signal, rate):
    return resample_poly(signal, rate, RATE).astype(np.float32)


def snr(estimate, reference):
    return 10 * np.log10(np.square(reference).sum() / np.square(estimate - reference).sum())


def si_sdr(estimate, reference):
    estimate, reference = estimate - estimate.mean(), reference - reference.mean()
    return snr(estimate, reference * (estimate @ reference) / (reference @ reference))


def test_the_table_has_these_corpora():
    expected = "VoiceBank-DEMAND, DNS 2020, URGENT, LibriMix, WHAMR, MUSDB18-HQ, MoisesDB, LibriTTS, VCTK 0.92"
    assert list(documented_commands()) == expected.split(", ")


def test_voicebank():
    pesq, pystoi, torchaudio = (pytest.importorskip(name) for name in ("pesq", "pystoi", "torchaudio"))
    pairs = []
    for index, name in enumerate(["p232_001", "p257_001"]):
        clean = at_rate(speech(index), 48000)
        enhanced = noisy(speech(index), 25)
        write(Path(f"clean_testset_wav/{name}.wav"), clean, 48000)
        write(Path(f"noisy_testset_wav/{name}.wav"), noisy(clean, 5), 48000)
        write(Path(f"enhanced/{name}.wav"), enhanced)
        pairs.append((torchaudio.functional.resample(torch.from_numpy(clean), 48000, RATE).numpy(), enhanced))

    report = run("VoiceBank-DEMAND")
    assert set(report.per_file["sample_rate"]) == {RATE}
    # The oracle's references went through another resampler.
    assert column(report, "enhanced", "pesq") == pytest.approx([pesq.pesq(RATE, *pair) for pair in pairs], abs=0.02)
    assert column(report, "enhanced", "stoi") == pytest.approx([pystoi.stoi(*pair, RATE) for pair in pairs], abs=1e-3)


def test_dns():
    pesq = pytest.importorskip("pesq")
    names = {14: "clnsp25_babble_188218_21_snr5_tl-25_fileid_14", 147: "clnsp3_car_7_1_snr12_tl-30_fileid_147"}
    expected = []
    for index, (number, name) in enumerate(names.items()):
        clean, enhanced = speech(index), noisy(speech(index), 25)
        write(Path(f"no_reverb/clean/clean_fileid_{number}.wav"), clean)
        write(Path(f"no_reverb/noisy/{name}.wav"), noisy(clean, 5))
        write(Path(f"enhanced/{name}.wav"), enhanced)
        expected.append(pesq.pesq(RATE, clean, enhanced, "nb"))

    report = run("DNS 2020")
    assert column(report, "enhanced", "pesq_nb") == pytest.approx(expected, abs=1e-4)
    assert column(report, "enhanced", "manifest_snr") == ["5", "12"]


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_urgent():
    pesq, mir_eval = (pytest.importorskip(name) for name in ("pesq", "mir_eval"))
    lists = {"validation/spk1.scp": "", "validation/wav.scp": "", "enhanced/inf.scp": ""}
    pesqs, sdrs = [], []
    for index, (rate, mode) in enumerate([(8000, "nb"), (16000, "wb")]):
        clean = at_rate(speech(index), rate)
        enhanced = noisy(clean, 25)
        signals = {"simulation/clean/0": clean, "simulation/noisy/0": noisy(clean, 5), "enhanced/wavs": enhanced}
        for scp, (folder, signal) in zip(lists, signals.items(), strict=True):
            path = write(Path(f"{folder}/fileid_{index}.wav"), signal, rate)
            lists[scp] += f"fileid_{index} {path}\n"
        pesqs.append(pesq.pesq(rate, clean, enhanced, mode))
        sdrs.append(mir_eval.separation.bss_eval_sources(clean[None], enhanced[None])[0][0])
    for scp, text in lists.items():
        save_text(scp, text)

    summary = run("URGENT").summary.iloc[-1]
    assert [summary["pesq_pooled"], summary["sdr"]] == pytest.approx([np.mean(pesqs), np.mean(sdrs)], abs=1e-3)


def write_mixtures(source_folder, mixture_folder, names):
    """Two speakers, whom the model gives in the other order. Returns the mean SI-SDR improvement."""
    improvements = []
    for index, name in enumerate(names):
        speakers = [at_rate(speech(index + offset), 8000) for offset in (0, 2)]
        mixture = speakers[0] + speakers[1]
        write(Path(mixture_folder, f"{name}.wav"), mixture, 8000)
        for number, speaker in enumerate(speakers, 1):
            estimate = noisy(speaker, 10 * number, index)
            write(Path(source_folder.format(number), f"{name}.wav"), speaker, 8000)
            write(Path(f"separated/s{3 - number}/{name}.wav"), estimate, 8000)
            improvements.append(si_sdr(estimate, speaker) - si_sdr(mixture, speaker))
    return np.mean(improvements)


def write_distractors(parent, folders, names):
    for folder in folders:
        for name in names:
            write(Path(parent, folder, f"{name}.wav"), noisy(sentence(5), 0), 8000)


def test_librimix():
    names = ["1089-134686-0000_121-127105-0031", "1089-134686-0003_1221-135767-0000"]
    expected = write_mixtures("wav8k/min/test/s{}", "wav8k/min/test/mix_clean", names)
    write_distractors("wav8k/min/test", ["mix_both", "mix_single", "noise"], names)
    assert run("LibriMix").summary.loc["separated", "si_sdr_diff"] == pytest.approx(expected, abs=1e-3)


def test_whamr():
    names = ["22ga010b_0.43_050o020a_-0.43", "22ga010f_1.25_423a0106_-1.25"]
    expected = write_mixtures("wav8k/min/tt/s{}_anechoic", "wav8k/min/tt/mix_both_reverb", names)
    others = ["s1_reverb", "s2_reverb", "noise", "mix_both_anechoic", "mix_clean_anechoic", "mix_single_anechoic"]
    write_distractors("wav8k/min/tt", [*others, "mix_clean_reverb", "mix_single_reverb"], names)
    for path in Path("wav8k").rglob("*.wav"):  # The corpus has two microphones, and models are given the left one.
        left, rate = soundfile.read(path, dtype="float32")
        write(path, np.stack([left, np.roll(left, 3)], 1), rate)
    assert run("WHAMR").summary.loc["separated", "si_sdr_diff"] == pytest.approx(expected, abs=1e-3)


@music.needs_museval
def test_musdb(tmp_path):
    songs = music.write_songs(tmp_path, tracks=2)
    Path("musdb").rename("test")
    Path("mine").rename("separated")
    expected = []
    for estimates, references in songs.values():
        frames = oracles.museval(estimates, references, music.RATE, music.RATE, 8)[0]
        expected += np.median(frames, 1).tolist()
    assert column(run("MUSDB18-HQ"), "separated", "csdr") == pytest.approx(expected, abs=1e-3)


def test_moisesdb():
    folders_of_tracks = {
        "014f3712-293b": ["vocals", "vocals", "drums", "drums", "bass", "guitar", "piano", "other"],
        "0358fd1e-244a": ["vocals", "drums", "bass", "other_keys", "other_plucked", "wind", "percussion"],
        "07fb2df2-91d6": ["vocals", "drums", "bowed_strings"],
    }
    expected = {}
    for seed, (track, folders) in enumerate(folders_of_tracks.items()):
        save_text(f"moisesdb_v0.1/{track}/data.json", "{}")
        stems = dict.fromkeys(music.STEMS, 0)
        for number, instrument in enumerate(music.stems(2, seed, len(folders))[1].mT.numpy()):
            write(Path("moisesdb_v0.1", track, folders[number], f"a{seed}-{number}.wav"), instrument, music.RATE)
            stem = folders[number] if folders[number] in stems else "other"
            stems[stem] = stems[stem] + instrument
        for number, (stem, reference) in enumerate(stems.items()):
            is_in_track = np.ndim(reference) > 0
            estimate = noisy(reference, 10 + number) if is_in_track else instrument / 100
            write(Path("separated", track, f"{stem}.wav"), estimate, music.RATE)
            if is_in_track:
                expected[track, stem] = 10 + number

    rows = run("MoisesDB", hint="the sum of those that it has (3 tracks").per_file.set_index(["id", "source"])
    assert rows["usdr"].dropna().to_dict() == pytest.approx(expected, abs=1e-3)
    assert rows.loc[("07fb2df2-91d6", "bass"), "status"] == "skipped"


@pytest.fixture
def heard(monkeypatch):
    """Put a recogniser in place of Whisper that always hears the same words, and give those."""

    class Recognizer:
        about = "stand-in"

        def __init__(self, model, language):
            self.language = language
            self.spellings = {}

        def __call__(self, clips, sample_rate):
            return ["please call mister stella"] * len(clips)

    pytest.importorskip("transformers")
    monkeypatch.setattr("torch_kudio.learned.words.Recognizer", Recognizer)
    return "please call mister stella"


def test_libritts(heard):
    jiwer = pytest.importorskip("jiwer")
    texts = {
        "1089_134686_000001_000001": ("Please call Mr. Stella.", "Please call mister Stella."),
        "121_127105_000004_000002": ("Call 2 men, Stella!", "Call two men, Stella!"),
    }
    for index, (name, (original, normalized)) in enumerate(texts.items()):
        speaker, chapter, *_ = name.split("_")
        folder = Path("test-clean", speaker, chapter)
        write(folder / f"{name}.wav", at_rate(sentence(index), 24000), 24000)
        save_text(folder / f"{name}.original.txt", original)
        save_text(folder / f"{name}.normalized.txt", normalized)
        save_text(folder / f"{speaker}_{chapter}.trans.tsv", f"{name}\t{original}\t{normalized}\n")
        write(Path(f"synthesized/{name}.wav"), at_rate(noisy(sentence(index), 20), 24000), 24000)

    report = run("LibriTTS")
    expected = jiwer.wer(["please call mister stella", "call two men stella"], [heard] * 2)
    assert report.summary["wer"].item() == pytest.approx(expected)
    assert sorted(report.per_file["speaker"]) == ["1089", "121"]


def test_vctk(heard):
    jiwer = pytest.importorskip("jiwer")
    for index, speaker in enumerate(["p225", "p315"]):
        for microphone in (1, 2):
            name = f"{speaker}/{speaker}_001_mic{microphone}"
            Path("wav48_silence_trimmed", speaker).mkdir(parents=True, exist_ok=True)
            soundfile.write(f"wav48_silence_trimmed/{name}.flac", at_rate(sentence(index), 48000), 48000)
            write(Path(f"synthesized/{name}.wav"), at_rate(noisy(sentence(index), 20), 48000), 48000)
    save_text("wav48_silence_trimmed/log.txt", "p225_001 was trimmed")
    save_text("txt/p225/p225_001.txt", "Please call Stella.\n")

    report = run("VCTK 0.92", status=1)
    assert report.by("mic")["wer"].tolist() == pytest.approx([jiwer.wer("please call stella", heard)] * 2)
    assert column(report, "synthesized", "status") == ["ok", "ok", "failed", "failed"]
