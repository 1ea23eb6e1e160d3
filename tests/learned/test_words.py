"""WER and CER: pooled everywhere, equal to jiwer's, and by real models where they can be downloaded."""

import sys
from pathlib import Path

import pytest
import torch

import torch_kudio as tk
from torch_kudio.learned import recognition

from ..support.corpora import RATE, command, corpus_fixture, rows_of, sentence  # noqa: F401

jiwer = pytest.importorskip("jiwer")
HEARD = ["The cat sat.", "a b c d e f g h", "ghost words here", "Café, au lait"]
SAID = ["the cat sat on the mat", "A b x d e f g h", "", "cafe\u0301 au lait!"]
PLAIN = (
    ["the cat sat on the mat", "a b x d e f g h", "", "café au lait"],
    ["the cat sat", *HEARD[1:3], "café au lait"],
)
LENGTHS = [len(sentence(index)) for index in range(4)]


def by_length(clips, sample_rate):
    by_length.calls += len(clips)
    return [HEARD[LENGTHS.index(len(clip))] for clip in clips]


by_length.calls = 0
WER, CER = (tk.measure(name, recognizer=by_length) for name in ("wer", "cer"))
CLIPS = [sentence(index) for index in range(4)]


def test_rates_are_pooled_in_accumulators_and_tables(corpus):
    expected = {"wer": 7 / 17, "cer": (11 + 1 + 16) / (22 + 15 + 12)}
    assert jiwer.wer(*PLAIN) == pytest.approx(expected["wer"]) and jiwer.cer(*PLAIN) == pytest.approx(expected["cer"])
    for entry in (WER, CER):
        metric = tk.metrics.Score(entry, RATE)
        metric.update(CLIPS[:1], text=SAID[:1], ids=[0])
        metric.update(CLIPS, text=SAID, ids=range(4))
        assert metric.compute().item() == pytest.approx(expected[entry.name])
    report = tk.evaluate(None, "good", metrics=[WER, CER], text={f"u{i}": text for i, text in enumerate(SAID)})
    assert report.summary.loc["good", ["wer", "cer"]].tolist() == pytest.approx([*expected.values()])
    assert rows_of(report)["wer_transcript"].tolist() == HEARD and rows_of(report)["wer_words"].tolist() == [6, 8, 0, 3]
    assert "WER (%)" in report.table() and f"{100 * expected['wer']:.1f} [" in report.table()
    report.to_csv("r.csv")
    assert tk.Report.load("r.csv").table() == report.table()


def test_texts_from_files_and_a_changed_one_is_scored_again(corpus):
    Path("text").write_text("\n".join(f"u{i} {text}" for i, text in enumerate(SAID)), encoding="utf-8-sig")
    Path("texts").mkdir()
    for index, text in enumerate(SAID):
        Path("texts", f"u{index}.txt").write_text(text, encoding="utf-8")
    rows = [f'clean/u{i}.wav,good/u{i}.wav,"{text}"' for i, text in enumerate(SAID)]
    Path("m.csv").write_text("\n".join(["reference,estimate,text", *rows]), encoding="utf-8")
    reports = [tk.evaluate("clean", "good", metrics=WER, text=text, resume="kept") for text in ("text", "texts")]
    errors = [rows_of(report)["wer_errors"].tolist() for report in (*reports, tk.evaluate("m.csv", metrics=WER))]
    assert errors == [[3, 1, 3, 0]] * 3
    Path("texts/u0.txt").write_text("the cat sat")
    Path("texts/u1.txt").unlink()
    with pytest.warns(tk.KudioWarning, match="could not be scored"):
        rows = rows_of(tk.evaluate("clean", "good", metrics=[WER, "snr"], text="texts", resume="kept"))
    assert rows.loc["u0", "wer"] == 0 and "no text" in rows.loc["u1", "reason"] and rows["snr"].notna().all()


def test_without_texts_each_reference_is_recognised_once(corpus, monkeypatch):
    monkeypatch.setattr("torch_kudio.evaluation.audio.batches.CPU_BUDGET", RATE)
    by_length.calls = 0
    report = tk.evaluate("clean", {"good": "good", "best": "best"}, metrics=[WER, CER])
    assert by_length.calls == 12 and "dWER (%)" in report.table() and not report.summary["wer"].any()


def test_a_muted_estimate_is_all_deletions():
    scores = tk.score([0 * CLIPS[0], CLIPS[1]], None, RATE, WER, text=SAID[:2])
    assert (scores["wer"].tolist(), scores["wer_errors"].tolist()) == ([1, 1 / 8], [6, 1])


def test_bad_recognisers_and_options_are_named(corpus, capsys, monkeypatch):
    with pytest.raises(tk.InputError, match="must return a string for each"):
        tk.score(CLIPS, None, RATE, tk.measure("wer", recognizer=lambda clips, rate: "one"), text=SAID)
    with pytest.raises(tk.InputError, match="without a reference or a text"):
        tk.score(CLIPS, None, RATE, WER)
    for line, message in (
        ("--asr any", "None of the metrics takes"),
        ("--metrics wer --asr ./good", "Cannot load the recogniser"),
    ):
        status, _, err = command(capsys, f"score clean good {line}")
        assert status == 2 and message in err
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert "torch-kudio[asr]" in command(capsys, "score clean good --metrics wer --asr other")[2]


def test_long_clips_are_cut_in_pauses():
    clip = torch.ones(70 * RATE)
    clip[22 * RATE : 23 * RATE] = clip[50 * RATE : 51 * RATE] = 0
    lengths = [len(piece) / RATE for piece in recognition._pieces(clip, RATE)]
    assert lengths == pytest.approx([22.1, 28, 19.9])


@pytest.mark.slow
def test_whisper(voicebank):
    pytest.importorskip("transformers")
    hub = pytest.importorskip("huggingface_hub")
    try:  # Only a model that cannot be fetched is a reason to skip. One that does not load is a failure.
        hub.hf_hub_download("openai/whisper-tiny", "model.safetensors")
    except OSError as error:
        pytest.skip(f"whisper-tiny cannot be downloaded: {error}")
    recognize = recognition.Recognizer("openai/whisper-tiny", "en")
    clips = [torch.from_numpy(clean).float() for *_, clean in voicebank[:2]]
    long = torch.cat([clips[0], torch.zeros(31 * RATE), clips[1]])
    texts = recognize([*clips, long], RATE)
    assert texts[:1] == recognize(clips[:1], RATE)
    entry = tk.measure("wer", recognizer="openai/whisper-tiny", language="en")
    assert tk.score(long, None, RATE, entry, text=" ".join(texts[:2]))["wer"] < 0.2 and len(texts[0].split()) > 2
    with pytest.raises(tk.InputError, match="does not know the language"):
        recognition.Recognizer("openai/whisper-tiny", "klingon")


def test_hyphens_part_words_and_aligning_cuts_nothing():
    entry = tk.measure("wer", recognizer=lambda clips, rate: ["well-known" + " more" * (len(x) > RATE) for x in clips])
    longer = torch.cat([torch.from_numpy(CLIPS[0]), torch.ones(900)])
    with pytest.warns(tk.KudioWarning, match="differ in time"):
        assert tk.score(longer, CLIPS[0], RATE, entry, text="WELL KNOWN", align=True)["wer"] == 0.5


def test_the_texts_of_vctk_and_timit(corpus):
    Path("txt/p1").mkdir(parents=True)
    for index, text in enumerate(HEARD):
        Path(f"txt/p1/u{index}.TXT").write_text(f"0 46797 {text}", encoding="utf-8")
    assert tk.evaluate(None, "good", metrics=WER, text="txt").summary.loc["good", "wer"] == 0


def test_rates_of_two_normalisers_are_not_compared(corpus):
    for system, normalizer in {"noisy": "basic", "good": "none"}.items():
        entry = tk.measure(WER, normalizer=normalizer)
        tk.evaluate(None, system, metrics=entry, text={f"u{i}": x for i, x in enumerate(SAID)}).to_json(
            f"{system}.json"
        )
    report = tk.Report.load("noisy.json", "good.json", baseline="noisy")
    assert report.summary.filter(regex="_diff$").isna().all(axis=None) and len(report.settings["models"]) == 2
