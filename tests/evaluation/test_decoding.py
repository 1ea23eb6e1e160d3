"""Audio as tools really write it is read whole, and a file that was cut off is refused."""

import os
import struct
import sys
from pathlib import Path

import numpy as np
import pytest

import torch_kudio as tk
from torch_kudio import compat
from torch_kudio.evaluation.audio import decoding

from ..support.corpora import RATE, corpus_fixture, noisy, rows_of, sentence, write  # noqa: F401

soundfile = pytest.importorskip("soundfile")
pytestmark = [pytest.mark.usefixtures("corpus"), pytest.mark.filterwarnings("ignore:.*could not be scored")]


def good(metrics="snr", **options):
    return rows_of(tk.evaluate("clean", {"good": "good"}, metrics=metrics, **options))


def encode(path, codec, signal, container=None, sample_format=None, tracks=1, **options):
    av = pytest.importorskip("av")
    with av.open(str(path), "w", container) as file:
        streams = [file.add_stream(codec, RATE, options, layout="mono") for _ in range(tracks)]
        for stream in streams if sample_format else ():
            stream.format = sample_format
        for stream in streams:
            frame = av.AudioFrame.from_ndarray(signal[None], "flt", "mono")
            frame.sample_rate, frame.pts = RATE, 0
            file.mux([*stream.encode(frame), *stream.encode(None)])


def with_data_size(path, change):
    content = bytearray(Path(path).read_bytes())
    place = content.index(b"data") + 4
    struct.pack_into("<I", content, place, change(struct.unpack_from("<I", content, place)[0]))
    Path(path).write_bytes(content)


@pytest.mark.parametrize("kind", ["WAV", "AIFF", "AU", "W64", "RF64", "NIST", "CAF", "FLAC", "OGG", "OPUS", "MP3"])
def test_a_truncated_file_is_not_taken_for_short_audio(kind):
    signal = np.tile(noisy(sentence(0), 10), 8)
    formats = {"format": "OGG", "subtype": "OPUS"} if kind == "OPUS" else {"format": kind}
    if formats["format"] not in soundfile.available_formats():
        pytest.skip(f"this libsndfile lacks {kind}")
    soundfile.write("whole", np.stack([signal] * 2, 1), RATE, **formats)
    content = Path("whole").read_bytes()
    Path("cut").write_bytes(content[: len(content) * 4 // 5])
    assert decoding.read("whole").samples.shape == (2, len(signal))
    with pytest.raises(decoding.BadFile, match=r"^(truncated|unreadable):"):
        decoding.read("cut")


def test_an_mp3_is_truncated_only_against_a_length_that_it_states():
    if "MP3" not in soundfile.available_formats():
        pytest.skip("this libsndfile lacks MP3")
    soundfile.write("tagged.mp3", np.pad(np.tile(sentence(0), 4), (RATE, 0)), RATE)
    content = Path("tagged.mp3").read_bytes()
    Path("bare.mp3").write_bytes(content[content.index(content[:2], 40) :])
    Path("cut.mp3").write_bytes(b"ID3\3\0\0\0\0\1\2" + bytes(130) + content[:-3000])
    assert 5 * RATE <= decoding.read("bare.mp3").samples.size < soundfile.info("bare.mp3").frames
    with pytest.raises(decoding.BadFile, match="truncated"):
        decoding.read("cut.mp3")


@pytest.mark.parametrize("size", [0xFFFFFFFF, 0x7FFFF000])
def test_a_wav_that_was_written_to_a_pipe_is_whole(size):
    content = bytearray(Path("good/u0.wav").read_bytes())
    struct.pack_into("<I", content, content.index(b"data") + 4, size)
    Path("good/u0.wav").write_bytes(content)
    assert good().loc["u0", "snr"] == pytest.approx(10, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("u0.m4a", "aac", {}),
        ("u0.aac", "aac", {}),
        ("u0.webm", "libopus", {}),
        ("u0.wv", "wavpack", {"sample_format": "s32p"}),
        ("u0.oga", "flac", {"container": "ogg"}),
        ("u0.flac", "flac", {"sample_format": "s32", "strict": "-2", "bits_per_raw_sample": "32"}),
    ],
)
def test_what_soundfile_cannot_read_goes_to_pyav_or_names_the_extra(name, codec, options, monkeypatch):
    pytest.importorskip("torchaudio")
    os.remove("good/u0.wav")
    encode(Path("good", name), codec, noisy(sentence(0), 10), **options)
    row = good("si_sdr", align=True).loc["u0"]
    assert row["si_sdr"] == pytest.approx(10, abs=2 if codec in ("aac", "libopus") else 0.02)
    monkeypatch.setitem(sys.modules, "av", None)
    rows = good()
    assert rows["status"].tolist() == ["failed", "ok", "ok", "ok"]
    assert name in rows.loc["u0", "reason"] and "extra 'media'" in rows.loc["u0", "reason"]


@pytest.mark.parametrize(("name", "codec"), [("a.m4a", "aac"), ("a.mka", "flac"), ("a.wv", "wavpack")])
def test_pyav_refuses_a_file_that_was_cut(name, codec):
    encode(name, codec, np.tile(noisy(sentence(0), 10), 8))
    assert decoding.read(name).samples.shape == (1, 8 * RATE)
    os.truncate(name, os.path.getsize(name) * 4 // 5)
    with pytest.raises(decoding.BadFile, match=r"^truncated|cut off"):
        decoding.read(name)


def test_one_of_several_tracks_is_not_taken_for_the_file():
    encode("song.stem.mp4", "aac", sentence(0), tracks=3)
    with pytest.raises(decoding.BadFile, match="3 audio tracks"):
        decoding.read("song.stem.mp4")


def test_a_playlist_under_an_audio_name_is_not_followed():
    pytest.importorskip("av")
    Path("good/u0.wav").write_text("ffconcat version 1.0\nfile u1.wav\n")
    assert good().loc["u0", "reason"].startswith("unreadable")


@pytest.mark.parametrize(
    ("change", "note"),
    [(lambda size: size + 16, "a few bytes more"), (lambda size: 0, "never finished"), (lambda size: 40000, "never")],
)
def test_a_wav_with_a_wrong_size_is_scored_whole_with_a_note(change, note):
    pytest.importorskip("av")
    with_data_size("good/u0.wav", change)
    row = good().loc["u0"]
    assert row["snr"] == pytest.approx(10, abs=1e-3) and note in row["note"] and "lengths" not in row["note"]


def test_tags_neither_hide_a_cut_nor_pass_for_samples():
    content = Path("good/u0.wav").read_bytes()
    tags = b"".join(b"ICMT" + struct.pack("<I", 200) + b"x" * 200 for _ in range(30))
    chunk, place = b"LIST" + struct.pack("<I", len(tags) + 4) + b"INFO" + tags, content.index(b"data")
    Path("after.wav").write_bytes(content + chunk)
    Path("cut.wav").write_bytes(content[:place] + chunk + content[place:-9000])
    assert decoding.read("after.wav")[1:] == (RATE, "") and decoding.read("after.wav").samples.size == RATE
    with pytest.raises(decoding.BadFile, match=r"^truncated"):
        decoding.read("cut.wav")


@pytest.mark.parametrize(
    ("name", "samples", "least"),
    [
        ("no_length.flac", 114_958, 119.9),
        ("unfinished_header.wav", 114_958, 119.9),
        ("untagged_vbr.mp3", 116_352, 15),
        ("aac.m4a", 114_958, 15),
    ],
)
def test_awkward_recordings(recordings, name, samples, least):
    pytest.importorskip("av")
    clean, path = recordings / "voicebank/clean/p232_003.flac", recordings / "awkward" / name
    assert decoding.read(str(path)).samples.shape == (1, samples)
    assert tk.evaluate(clean, {"x": path}, metrics="snr", align=True).per_file["snr"][0] > least
    evaluation = compat.AudioEvaluate([clean], [clean])
    evaluation.enhanced_list = [path]
    assert np.isfinite(evaluation.stoi_score()).all()


@pytest.mark.skipif(sys.platform != "linux", reason="counts open files in /proc")
def test_files_that_fail_leave_no_descriptor_open():
    Path("bad.wav").write_text("not audio" * 50)
    before = len(os.listdir("/proc/self/fd"))
    for read in (decoding.read, decoding.read_header) * 10:
        with pytest.raises(decoding.BadFile):
            read("bad.wav")
    assert len(os.listdir("/proc/self/fd")) < before + 5
