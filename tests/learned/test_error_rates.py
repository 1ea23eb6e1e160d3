"""How WER and CER normalise texts, and which single files they warn of."""

import json
import warnings
from pathlib import Path

import pytest

import torch_kudio as tk
from torch_kudio.errors import ItemWarning

from ..support.corpora import RATE, corpus_fixture, rows_of, sentence  # noqa: F401

jiwer = pytest.importorskip("jiwer")
CLIPS = [sentence(index) for index in range(4)]
LENGTHS = [len(clip) for clip in CLIPS]
TEXT = "please call stella and ask her to bring these things today"


def hearing(name, transcripts, **options):
    """A measure whose recogniser hears `transcripts[i]` in any clip that is as long as `CLIPS[i]`."""

    def recognize(clips, sample_rate):
        return [transcripts[LENGTHS.index(len(clip))] for clip in clips]

    return tk.measure(name, recognizer=recognize, **options)


def rate(name, transcript, text, **options):
    return tk.score(CLIPS[0], None, RATE, hearing(name, [transcript], **options), text=text)[name].item()


@pytest.mark.parametrize(
    ("transcript", "text", "expected"),
    [
        ("今天天气很好。", "今天 天气 很 好", 0),
        ("今日はコーヒーを飲む", "今日 は\u3000コーヒー を 飲む", 0),
        ("我用iPhone打电话", "我 用 iphone 打 电话", 0),
        ("今天 天气 不 好", "今天天气很好", 1 / 6),
        ("我爱newyork", "我 爱 new york", 1 / 10),
    ],
)
def test_spaces_do_not_count_in_chinese_and_japanese(transcript, text, expected):
    assert rate("cer", transcript, text) == pytest.approx(expected)


@pytest.mark.parametrize("text", ["the cat sat", "오늘 날씨가 좋다", "добрый день", "วันนี้ อากาศ ดี"])
def test_spaces_count_in_other_scripts(text):
    joined = text.replace(" ", "")
    assert rate("cer", joined, text) == pytest.approx(jiwer.cer(text, joined))


def test_wer_of_chinese_points_to_cer():
    with pytest.warns(ItemWarning, match="Use CER"):
        assert rate("wer", "今天天气", "今天 天气") == 1


def test_a_corpus_of_two_scripts_has_one_rate_and_results_that_counted_spaces_are_pointed_out(corpus):
    measure = hearing("cer", ["今天天气", "a b", "a b", "ab"])
    texts = {"u0": "今天 天气", "u1": "a b", "u2": "a b", "u3": "a b"}
    for system in ("noisy", "good"):
        report = tk.evaluate(None, system, metrics=measure, text=texts)
        report.to_json(f"{system}.json")
    assert report.summary.loc["good", "cer"] == pytest.approx(1 / 13)
    assert rows_of(report)["cer_method"].str.endswith(", normalised by basic").all()

    saved = json.dumps(json.loads(Path("noisy.json").read_text(encoding="utf-8")), ensure_ascii=False)
    spaced = saved.replace('"cer_text": "今天天气"', '"cer_text": "今天 天气"')
    Path("noisy.json").write_text(spaced, encoding="utf-8")
    assert "differ in their cer_text" in " ".join(tk.Report.load("noisy.json", "good.json").notes)


def test_whisper_basic_is_not_basic():
    pytest.importorskip("transformers")
    assert rate("wer", "Don't go [music]", "don t go", normalizer="whisper_basic") == 0
    assert rate("wer", "Don't go [music]", "dont go music", normalizer="basic") == 0
    with pytest.raises(tk.InputError, match="'whisper_basic'"):
        rate("wer", "a", "a", normalizer="whisper")


@pytest.mark.parametrize("name", ["wer", "cer"])
@pytest.mark.parametrize(
    ("transcript", "text", "message"),
    [
        ("a b", "", "has no words"),
        ("a b", " ... ", "has no words"),
        ("please " + "call, " * 148, TEXT, "repeats itself"),
        ("p" + "-p" * 200, TEXT, "repeats itself"),
        ("谢谢观看" * 50, TEXT, "repeats itself"),
        (f"{TEXT}. " * 5, TEXT, "repeats itself"),
        (" ".join(map(str, range(100))), TEXT, "three times as long"),
    ],
    ids=["empty", "punctuation", "word", "letter", "chinese", "sentence", "counting"],
)
def test_a_doubtful_item_is_named_alone_and_in_a_batch(name, transcript, text, message):
    with pytest.warns(ItemWarning, match=message):
        rate(name, transcript, text)
    with pytest.warns(ItemWarning, match=message) as caught:
        tk.score(CLIPS[:3], None, RATE, hearing(name, [TEXT, transcript, TEXT]), text=[TEXT, text, TEXT])
    assert [warning.message.items for warning in caught] == [[1]]


@pytest.mark.parametrize(
    ("transcript", "text"), [("no no no no no no", "no"), ("la " * 60, "la " * 58), ("", TEXT), (TEXT, "other words")]
)
def test_ordinary_errors_and_true_repeats_get_no_warning(transcript, text):
    with warnings.catch_warnings():
        warnings.simplefilter("error", ItemWarning)
        rate("wer", transcript, text)


@pytest.mark.parametrize(("heard", "message"), [("", "No words are heard"), ("go " * 90, "itself on the reference")])
def test_a_reference_that_the_recogniser_fails_on(heard, message):
    with pytest.warns(ItemWarning, match=message):
        tk.score(CLIPS[0] / 2, CLIPS[0], RATE, hearing("wer", [heard]))


@pytest.mark.filterwarnings("ignore::torch_kudio.errors.ItemWarning")
@pytest.mark.parametrize("budget", [RATE, 100 * RATE])
def test_the_rows_of_a_loop_and_of_a_blank_text_have_a_note(corpus, monkeypatch, budget):
    monkeypatch.setattr("torch_kudio.evaluation.audio.batches.CPU_BUDGET", budget)
    rows = [f"good/u{index}.wav,{text}" for index, text in enumerate([TEXT, TEXT, "", TEXT])]
    Path("m.csv").write_text("\n".join(["estimate,text", *rows]))
    transcripts = [TEXT, TEXT + " today" * 148, "a b", TEXT]
    report = tk.evaluate(None, "m.csv", metrics=[hearing("wer", transcripts), hearing("cer", transcripts)])
    assert rows_of(report)["wer_errors"].tolist() == [0, 148, 2, 0]
    assert report.summary["wer"].item() == pytest.approx(150 / 33)
    loop, blank = report.notes
    assert "repeats itself" in loop and loop.endswith("(1 file: u1)")
    assert "has no words" in blank and blank.endswith("(1 file: u2)")
