"""Segments, rates, channels, patterns and JSON lines, and a journal that cannot be kept."""

import errno
import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch

import torch_kudio as tk
from torch_kudio.evaluation.audio import decoding
from torch_kudio.evaluation.run import journal

from ..support.corpora import RATE, command, corpus_fixture, noisy, rows_of, sentence, write  # noqa: F401
from ..support.pages import cards

soundfile = pytest.importorskip("soundfile")
pytestmark = [pytest.mark.usefixtures("corpus"), pytest.mark.filterwarnings("ignore:.*could not be scored")]


@pytest.fixture
def talk():
    """talk.wav and out.wav, whose two seconds have SNRs of 23 and 7 dB, and the second of them alone."""
    seconds = [sentence(0)[:RATE], sentence(1)[:RATE]]
    write(Path("talk.wav"), np.concatenate(seconds))
    write(Path("out.wav"), np.concatenate([noisy(seconds[0], 23), noisy(seconds[1], 7)]))
    write(Path("cut.wav"), noisy(seconds[1], 7))


def scored(manifest, name="m.csv", **options):
    Path(name).write_text(manifest)
    return rows_of(tk.evaluate(name, metrics="snr", **options))


@pytest.mark.parametrize("options", [{}, {"align": True}, {"mono": True}, {"resume": "kept"}])
@pytest.mark.parametrize("separator", [",", ";"])
def test_offset_and_duration_select_a_segment(talk, separator, options):
    one = "1.0" if separator == "," else "1,0"
    lines = [["reference", "estimate", "offset", "duration"]]
    lines += [["talk.wav", "out.wav", "0", one], ["talk.wav", "out.wav", one, ""]]
    rows = scored("\n".join(separator.join(line) for line in lines), **options)
    assert rows["snr"].to_dict() == pytest.approx({"talk": 23, "talk@1": 7}, abs=1e-3)
    assert rows["seconds"].tolist() == [1, 1]


def test_segments_that_are_cut_already_or_bad(talk):
    rows = scored(
        "id,reference,estimate,offset,duration\n"
        "cut,talk.wav,cut.wav,1,1\n"
        "beyond,talk.wav,out.wav,1.5,1\n"
        "clock,talk.wav,out.wav,0:01,1\n"
        "negative,talk.wav,out.wav,-1,1\n"
    )
    assert rows.loc["cut", "snr"] == pytest.approx(7, abs=1e-3)
    assert rows["status"].tolist() == ["ok", "failed", "failed", "failed"]
    assert "the segment ends at 2.50 s" in rows.loc["beyond", "reason"]
    assert "line 4 has the offset '0:01'" in rows.loc["clock", "reason"]


def test_a_duration_alone_cuts_only_a_file_that_is_plainly_longer(talk):
    rows = scored("id,reference,estimate,duration\nrounded,talk.wav,out.wav,1.96\nfirst,talk.wav,out.wav,1\n")
    assert rows["seconds"].tolist() == [2, 1] and rows.loc["first", "snr"] == pytest.approx(23, abs=1e-3)
    assert rows["note"].tolist() == ["", "cut to the duration that the manifest gives"]
    assert scored("reference,estimate,duration\ntalk.wav,out.wav,long\n")["seconds"].tolist() == [2]


@pytest.mark.parametrize("kind", ["FLAC", "OGG", "MP3"])
def test_a_segment_is_that_part_of_the_whole_file(talk, kind):
    soundfile.write("coded", soundfile.read("talk.wav")[0], RATE, format=kind)
    part = decoding.read("coded", lambda frames, rate: slice(12345, 20000))
    np.testing.assert_array_equal(part.samples, decoding.read("coded").samples[:, 12345:20000])


def test_the_page_plays_the_segment(talk):
    Path("m.csv").write_text("reference,estimate,offset,duration\ntalk.wav,out.wav,1.25,0.5\n")
    tk.evaluate("m.csv", metrics="snr").to_csv("r.csv")
    tk.Report.load("r.csv").to_html("r.html")
    assert cards()[0].seconds == 0.5


def test_nemo_s_json_lines(talk, capsys):
    lines = [
        {"audio_filepath": "out.wav", "target_filepath": "talk.wav", "offset": offset, "duration": 1, "room": room}
        for offset, room in ((0, "café"), (1.0, None))
    ]
    rows = scored("\n".join(map(json.dumps, lines)) + "\n\n", "nemo.json")
    assert rows["snr"].tolist() == pytest.approx([23, 7], abs=1e-3)
    assert rows["room"].tolist() == ["café", ""]

    Path("asr.jsonl").write_text(json.dumps({"audio_filepath": "out.wav", "duration": 2.0, "text": "words"}))
    assert "give --no-reference" in command(capsys, "score asr.jsonl")[2]
    report = tk.evaluate(None, "asr.jsonl", metrics=lambda estimate: torch.full((len(estimate),), estimate.shape[-1]))
    assert report.per_file["lambda"].tolist() == [2 * RATE]
    Path("list.json").write_text(json.dumps(lines, indent=1))
    assert "one whole object on each line" in command(capsys, "score list.json")[2]


def test_the_rate_can_be_chosen(capsys):
    pytest.importorskip("torchaudio")
    time = np.arange(48000) / 48000
    low = (np.sin(2 * np.pi * 440 * time) * np.hanning(48000) / 4).astype(np.float32)
    high = (np.sin(2 * np.pi * 12000 * time) * np.hanning(48000) / 8).astype(np.float32)
    write(Path("wide/a.wav"), low + high, 48000)
    write(Path("narrow/a.wav"), 0.9 * low[::3])
    report = tk.evaluate("wide", "narrow", metrics="snr")
    assert report.summary["snr"].item() < 8 and any("--sample-rate 16000" in note for note in report.notes)

    command(capsys, "score wide narrow --metrics snr --sample-rate 16000 --csv r.csv")
    for report in (
        tk.Report.load("r.csv"),
        tk.evaluate("wide", "narrow", metrics="snr", sample_rate=16000),
        tk.evaluate([low + high], ["narrow/a.wav"], metrics="snr", sample_rate=48000, resample_to=16000),
    ):
        assert report.per_file[["snr", "sample_rate"]].iloc[0].tolist() == pytest.approx([20, 16000], abs=0.01)
    assert "The sample rate is in Hz" in command(capsys, "score wide narrow --sample-rate 16")[2]


def test_the_channel_can_be_chosen(capsys):
    microphones = np.stack([np.roll(sentence(0), 5 * channel) for channel in range(4)], 1)
    write(Path("array/a.wav"), microphones)
    write(Path("one/a.wav"), noisy(microphones[:, 2], 23))
    assert "--channel 0" in command(capsys, "score array one --metrics snr")[2]
    assert tk.evaluate("array", "one", metrics="snr", channel=2).summary["snr"].item() == pytest.approx(23, abs=1e-3)
    status, _, err = command(capsys, "score array one --metrics snr --channel 4")
    assert status == 1 and "has no channel 4, only 0 to 3" in err
    assert command(capsys, "score array one --channel 0 --mono")[0] == 2


def test_opus_without_timestamps_is_read_as_soundfile_reads_it():
    av = pytest.importorskip("av")
    with av.open("a.opus", "w") as file:
        stream = file.add_stream("libopus", RATE, layout="mono")
        frame = av.AudioFrame.from_ndarray(sentence(0)[None], "flt", "mono")
        frame.sample_rate = RATE
        file.mux([*stream.encode(frame), *stream.encode(None)])
    np.testing.assert_array_equal(decoding.read("a.opus").samples[0], soundfile.read("a.opus", dtype="float32")[0])


def test_eight_channels_through_pyav():
    av = pytest.importorskip("av")
    signal = np.stack([sentence(0)[:8000] * np.float32(0.1 * channel) for channel in range(1, 9)])
    with av.open("a.mka", "w") as file:
        stream = file.add_stream("pcm_f32le", RATE, layout="7.1")
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(signal.T).reshape(1, -1), "flt", "7.1")
        frame.sample_rate, frame.pts = RATE, 0
        file.mux([*stream.encode(frame), *stream.encode(None)])
    np.testing.assert_array_equal(decoding.read("a.mka").samples, signal)


def test_fields_become_labels_and_other_paths_are_read_as_before():
    for index in range(4):
        os.renames(f"good/u{index}.wav", f"named/cafe_snr{5 * (index // 2)}_u{index}.wav")
    report = tk.evaluate("clean", "named", baseline="noisy", pattern="{noise}_snr{SNR}_{id}", metrics="snr")
    assert report.by("snr")["snr"].xs("named", level="system").to_dict() == pytest.approx({"0": 11, "5": 15}, abs=1e-3)
    assert report.groups == ["noise", "manifest_snr"]

    Path("m.csv").write_text("reference,estimate\nclean/u2.wav,named/cafe_snr5_u2.wav\n")
    assert tk.evaluate("m.csv", pattern="{noise}_*", metrics="snr").per_file["noise"].tolist() == ["cafe"]


@pytest.mark.parametrize(
    ("pattern", "status", "message"),
    [
        ("{id", 2, "between braces"),
        ("{id}_{id}", 2, "twice"),
        ("plain", 2, "has no field"),
        ("{source}", 2, "needs {id} too"),
        ("{id}_x", 0, "reads no file"),
        ("{id}{number}", 2, "both go by the name"),
    ],
)
def test_bad_patterns(pattern, status, message, capsys):
    result = command(capsys, "score clean good --metrics snr --pattern", pattern)
    assert result[0] == status and message in result[2]


def test_a_manifest_s_baseline_that_is_not_scored_gets_a_hint():
    Path("m.csv").write_text("reference,noisy\nclean/u0.wav,noisy/u0.wav\n")
    assert any("--baseline noisy" in note for note in tk.evaluate("m.csv", "good", metrics="snr").notes)


@pytest.mark.parametrize("output", ["", "--csv r.csv"])
def test_a_full_disk_for_the_journal_costs_only_a_warning(output, capsys, monkeypatch):
    def full(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(journal, "open", full, raising=False)
    status, out, err = command(capsys, f"score clean good --metrics snr {output}")
    assert (status, "13.00" in out, err.count("No space left")) == (0, True, 1)
    assert command(capsys, f"score clean good --metrics snr --resume {output}")[0] == 2


def test_a_journal_that_cannot_be_read_or_cleared_costs_only_a_warning(capsys):
    Path("r.csv.partial.1").mkdir()  # Like another user's file, it can be neither read nor deleted.
    status, out, err = command(capsys, "score clean good --metrics snr --csv r.csv --resume")
    assert (status, "13.00" in out) == (0, True) and "cannot be cleared" in err


def test_segments_that_a_model_has_padded_or_that_run_to_the_end(talk):
    reference = soundfile.read("talk.wav", dtype="float32")[0]
    write(Path("padded.wav"), np.pad(noisy(reference[1600:17600], 13), (0, 2000)))
    rows = scored("id,reference,estimate,offset,duration\npadded,talk.wav,padded.wav,0.1,1\nend,talk.wav,cut.wav,1,\n")
    assert rows["snr"].tolist() == pytest.approx([13, 7], abs=1e-3)


def test_a_duration_that_is_the_estimate_s_length_does_not_cut_the_reference(talk):
    write(Path("short.wav"), sentence(0)[:8000])
    assert scored("reference,estimate,duration\ntalk.wav,short.wav,0.5\n")["reason"].item().startswith("too short")


def test_offsets_that_are_no_seconds_fail_and_missing_values_are_empty(talk):
    rows = scored("reference,estimate,offset,duration\ntalk.wav,out.wav,0:00,1\ntalk.wav,out.wav,0:01,1\n")
    assert [reason[:11] for reason in rows["reason"]] == ["bad segment"] * 2
    rows = scored("reference,estimate,offset,duration\ntalk.wav,out.wav,0,1\ntalk.wav,out.wav,1,NA\n")
    assert rows["snr"].tolist() == pytest.approx([23, 7], abs=1e-3)
    assert (
        "ends before the duration"
        in scored("reference,estimate,offset,duration\ntalk.wav,out.wav,0,1500")["note"].item()
    )


def test_segments_that_start_together(talk):
    rows = scored("reference,estimate,offset,duration\ntalk.wav,out.wav,1,1\ntalk.wav,out.wav,1,0.5\n")
    assert rows["seconds"].to_dict() == {"talk@1+1": 1, "talk@1+0.5": 0.5}


def test_segments_of_the_whole_files_in_a_folder(talk):
    os.renames("out.wav", "whole/talk.wav")
    rows = scored("reference,offset,duration\ntalk.wav,0,1\ntalk.wav,1,1\n", systems="whole")
    assert rows["snr"].tolist() == pytest.approx([23, 7], abs=1e-3)


def test_the_segment_of_a_late_file_ends_late_too(talk):
    write(Path("late.wav"), np.pad(soundfile.read("out.wav", dtype="float32")[0], (4000, 0)))
    rows = scored("reference,estimate,offset,duration\ntalk.wav,late.wav,0,1\ntalk.wav,late.wav,1,1\n", delay=4000)
    assert rows["snr"].tolist() == pytest.approx([23, 7], abs=1e-3)
    assert rows["note"].tolist() == ["", ""]


def test_the_page_plays_the_channel_and_the_duration_that_were_scored(talk):
    write(Path("array.wav"), np.stack([sentence(index)[:RATE] for index in range(4)], 1))
    Path("m.csv").write_text("reference,estimate,duration\narray.wav,out.wav,0.5\n")
    tk.evaluate("m.csv", metrics="snr", channel=2).to_html("r.html")
    np.testing.assert_allclose(cards()[0].sounds[0], sentence(2)[:8000], atol=1e-4)
    tk.evaluate("m.csv", metrics="snr", mono=True).to_html("r.html")
    mix = np.mean([sentence(index)[:8000] for index in range(4)], 0)
    np.testing.assert_allclose(cards()[0].sounds[0], mix, atol=1e-4)


def test_nemo_s_output_column_gets_a_hint(talk):
    line = {"audio_filepath": "out.wav", "target_filepath": "talk.wav", "processed_audio_filepath": "out.wav"}
    Path("m.jsonl").write_text(json.dumps(line))
    assert "processed_audio_filepath is not scored" in tk.evaluate("m.jsonl", metrics="snr").notes[0]
    assert tk.evaluate("m.jsonl", "processed_audio_filepath", metrics="snr").notes == []
