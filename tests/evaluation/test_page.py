"""What the HTML report holds and says. test_page_in_browsers.py tries its controls."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest

import torch_kudio as tk
from torch_kudio.evaluation.report.page import rendering

from ..support.corpora import RATE, command, corpus_fixture, noisy, sentence, write  # noqa: F401
from ..support.pages import cards, file_columns, source, visible_text

soundfile = pytest.importorskip("soundfile")
pytestmark = pytest.mark.usefixtures("corpus")
FROZEN = Path(__file__).parents[1] / "frozen_reports"


def long_speech():
    return np.concatenate([sentence(index) for index in range(30)])


def page_text():
    return visible_text(source())


def test_a_long_file_is_cut_where_it_is_worst_and_without_its_delay(capsys):
    r = long_speech()
    e = r.copy()
    e[25 * RATE : 27 * RATE] = noisy(e[25 * RATE : 27 * RATE], 0)
    write(Path("r.wav"), r), write(Path("e.wav"), np.pad(e, (333, 0)))
    assert command(capsys, "score r.wav e.wav --metrics snr --align --html r.html")[0] == 0
    [card] = cards()
    reference, estimate = card.sounds
    assert len(reference) == 10 * RATE and "where e differs most from the reference" in card.text
    assert reference == pytest.approx(r[round(card.start * RATE) :][: 10 * RATE], abs=1e-4)
    assert np.square(estimate - reference).sum() == pytest.approx(np.square(e - r).sum(), rel=1e-2)


def test_a_segment_is_timed_in_its_file(capsys):
    write(Path("r.wav"), long_speech()), write(Path("e.wav"), noisy(long_speech(), 5))
    Path("m.csv").write_text("clean,ours,offset,duration\nr.wav,e.wav,20,2\n")
    command(capsys, "score m.csv ours --metrics snr --html r.html")
    assert "20.00 to 22.00 s, the segment that was scored" in cards()[0].text


def test_without_a_reference_the_caption_says_what_chose_the_excerpt():
    write(Path("a/x.wav"), long_speech()), write(Path("b/x.wav"), noisy(long_speech(), 5))
    level = tk.measure(lambda estimate: estimate.std(-1), "level", maximize=False)
    tk.evaluate(None, "b", metrics=[level]).to_html("r.html")
    assert "where b is loudest" in page_text() and "differs" not in page_text()
    tk.evaluate(None, "b", baseline="a", metrics=[level]).to_html("r.html")
    assert "where b differs most from a" in page_text()


def test_a_prompt_is_not_compared_and_a_text_is_shown():
    write(Path("long.wav"), long_speech())
    row = {"system": "tts", "id": "x", "estimate_path": "long.wav", "reference_path": "clean/u0.wav"}
    row |= {"wer": 0.5, "wer_errors": 1, "wer_words": 2, "wer_text": "true <b>", "wer_transcript": "blue <b>"}
    tk.Report([row | {"speaker_similarity": 0.5}], metrics=["wer", "speaker_similarity"]).to_html("r.html")
    [card] = cards()
    assert "where tts is loudest" in card.text and "file: “true <b>”" in card.text and "“blue <b>”" in card.text


def test_the_sentence_about_losses_names_its_metric_and_what_it_leaves_out(capsys):
    os.remove("good/u1.wav")
    command(capsys, "score clean good --baseline noisy --metrics snr --html r.html")
    assert "No score in SNR (dB) is worse than the baseline's, in 3 comparisons." in page_text()
    assert "The ranking leaves out 1 row without a score in SNR (dB)." in page_text()

    write(Path("good/u1.wav"), noisy(sentence(1), -5))
    command(capsys, "score clean good --baseline noisy --metrics snr --html r.html")
    assert "is worse" not in page_text() and "largest losses: good -5.00 (-6.00 vs noisy)" in page_text()

    command(capsys, "score clean good --baseline clean --metrics snr --html r.html")
    assert "No score in SNR (dB) can be compared with the baseline's." in page_text()


def test_one_system_is_compared_with_nothing(capsys):
    command(capsys, "score clean good --metrics snr --json r.json")
    command(capsys, "show r.json --baseline good --html r.html")
    assert "baseline" not in page_text() and "'vs'" not in page_text() and "Δ SNR (dB)" not in file_columns()


def test_a_page_without_audio_says_why(capsys):
    command(capsys, "score clean good --metrics snr --html r.html --worst 0")
    assert "no audio, because --worst is 0" in page_text()
    tk.evaluate("clean", "good", metrics=[lambda e, r: (e - r).std(-1)]).to_html("r.html")
    assert "no audio, because no metric says whether higher is better" in page_text()
    for file in Path("good").iterdir():
        file.write_text("not audio")
    command(capsys, "score clean good --metrics snr --html r.html")
    assert "no audio, because no file has a score in SNR (dB)" in page_text() and "Distributions" not in page_text()


def test_moved_audio_and_old_results_keep_the_rest(capsys):
    command(capsys, "score clean good --baseline noisy --metrics snr --json r.json")
    os.rename("good", "elsewhere")
    assert command(capsys, "show r.json --html r.html --worst 2")[0] == 0
    assert [(len(card.sounds), card.text.count("There is no file at")) for card in cards()] == [(2, 1), (2, 1)]
    for path in FROZEN.iterdir():
        assert command(capsys, "show --html r.html", str(path))[0] == 0
        assert "data:audio" not in source() and "<svg" in source() and "Listen:" not in page_text()


def test_each_separated_source_has_its_own_score_and_delay(capsys):
    first, second = sentence(0), sentence(1)[:RATE]
    write(Path("tt/s1/x.wav"), first), write(Path("tt/s2/x.wav"), second)
    write(Path("out/s2/x.wav"), np.pad(noisy(first, 30), (100, 0)))
    write(Path("out/s1/x.wav"), np.pad(noisy(second, 4), (40, 60)))
    command(capsys, "score tt out --permute --align --metrics snr --html r.html --json r.json --csv r.csv")
    [card] = cards()
    assert (card.scores["out, source 1"], card.scores["out, source 2"]) == ("30.00", "4.00")
    for reference, estimate, snr in [(*card.sounds[:2], 30), (*card.sounds[2:], 4)]:
        assert 10 * np.log10(np.square(reference).sum() / np.square(estimate - reference).sum()) > snr - 0.1

    pickle.loads(pickle.dumps(tk.Report.load("r.json", "r.csv"))).to_html("again.html")
    assert cards("again.html")[0].text == card.text
    command(capsys, "show r.csv --html r.html")
    assert cards()[0].scores["out, source 1"] == "17.00 over all sources" and "Its delay is left in" in page_text()


def test_numbers_are_rounded_once_and_zero_has_no_sign():
    scores = {"a": [10.584993, -0.001], "b": [10.584992, 1]}
    rows = [{"system": name, "id": str(file), "snr": own[file]} for name, own in scores.items() for file in (0, 1)]
    tk.Report(rows, metrics=["snr"], baseline="a").to_html("r.html")
    assert file_columns()["SNR (dB)"] == ["10.58", "0.00", "10.58", "1.00"]
    assert file_columns()["Δ SNR (dB)"] == ["", "", "0.00", "1.00"] and "(0.00 vs a)" in page_text()


def test_channels_of_opposite_polarity_can_be_seen():
    r = np.stack([sentence(0), -sentence(0)], -1)
    write(Path("r.wav"), r), write(Path("e.wav"), r * np.float32([1, -1]))
    tk.evaluate("r.wav", "e.wav", metrics="snr").to_html("r.html")
    inverted, upright = cards()[0].pictures
    assert inverted.max() > 200 and np.array_equal(inverted, upright)


@pytest.mark.parametrize(
    ("reference_gain", "estimate_gain", "words"),
    [
        (1, 32768, "It is turned down by 90 dB, to bring it near the level of reference."),
        (1, 1 / 32768, "It is turned up by 90 dB, to bring it near the level of reference."),
        (32768, 32768, "All signals are turned down by"),
        (1e-4, 1e-4, "All signals are turned up by"),
    ],
)
def test_a_signal_on_another_scale_leaves_all_audible_and_visible(reference_gain, estimate_gain, words):
    write(Path("r.wav"), sentence(0) * np.float32(reference_gain))
    write(Path("e.wav"), noisy(sentence(0), 40) * np.float32(estimate_gain))
    tk.evaluate("r.wav", "e.wav", metrics="si_sdr").to_html("r.html")
    [card] = cards()
    assert words in card.text
    assert all(abs(sound).max() > 0.1 for sound in card.sounds) and all(image.max() > 200 for image in card.pictures)


def test_a_click_is_clipped_and_leaves_the_rest_audible():
    e = sentence(0).copy()
    e[5000] = 300
    write(Path("e.wav"), e)
    tk.evaluate("clean/u0.wav", "e.wav", metrics="snr").to_html("r.html")
    [card] = cards()
    assert "Its samples reach 300, and are clipped" in card.text and "All signals are turned down by 12 dB" in card.text
    assert card.sounds[1][:5000] == pytest.approx(e[:5000] / 4, abs=1e-4)


def test_the_audio_has_the_rate_and_the_length_that_were_scored(capsys):
    r = long_speech()
    e = r[: 22 * RATE].copy()
    e[3 * RATE : 4 * RATE] = noisy(e[3 * RATE : 4 * RATE], 10)
    write(Path("r.wav"), r), write(Path("e.wav"), e)
    command(capsys, "score r.wav e.wav --metrics snr --sample-rate 8000 --html r.html")
    [card] = cards()
    assert card.start < 3 and "It ends at 22.00 s." in card.text and "The pictures reach 4 kHz" in card.text
    assert [len(sound) for sound in card.sounds] == [80_000, 80_000]


def test_each_test_set_has_its_own_cards(capsys):
    for system in ("good", "best"):
        command(capsys, f"score clean ours={system} --metrics snr --json {system}.json")
    command(capsys, "show hard=good.json easy=best.json --html r.html --worst 1")
    assert [card.text.split(": ours")[0] for card in cards()] == [
        "hard: u0 worst files of hard",
        "easy: u0 worst files of easy",
    ]
    assert "To hear other files" in page_text()
    command(capsys, "show good.json --html r.html")
    assert "To hear other files" not in page_text()


def test_moderate_differences_in_level_are_kept_and_silence_is_named():
    write(Path("soft/u0.wav"), sentence(0) / 10), write(Path("mute/u0.wav"), sentence(0) * 0)
    tk.evaluate("clean/u0.wav", {"soft": "soft/u0.wav", "mute": "mute/u0.wav"}, metrics="snr").to_html("r.html")
    [card] = cards()
    assert card.sounds[1] == pytest.approx(card.sounds[0] / 10, abs=1e-4)
    assert "turned" not in card.text and card.text.count("It is silent here.") == 1


def test_signals_at_unusual_and_mixed_rates_get_one_usual_rate():
    write(Path("r.wav"), sentence(0), 20_000), write(Path("e.wav"), sentence(0)[::2], 10_000)
    row = {"system": "a", "id": "x", "snr": 1.0, "estimate_path": "e.wav", "reference_path": "r.wav"}
    tk.Report([row], metrics=["snr"]).to_html("r.html")
    assert [len(sound) for sound in cards()[0].sounds] == [round(0.8 * 22_050)] * 2


def music_of_many_systems(systems):
    """Results in which five files are the worst, and five others lose most. All have the same 12 s of stereo."""
    write(Path("song.wav"), np.random.default_rng(0).uniform(-0.5, 0.5, (12 * 44_100, 2)).astype(np.float32), 44_100)
    rows = []
    for system in range(systems):
        for file in range(10):
            score = file - (1 + file if system else 0) / 10
            rows.append({"system": f"s{system}", "id": str(file), "snr": score})
    paths = {"estimate_path": "song.wav", "reference_path": "song.wav"}
    return tk.Report([row | paths for row in rows], metrics=["snr"], baseline="s0")


@pytest.mark.slow
@pytest.mark.parametrize("systems", [2, 12])
def test_a_page_of_music_stays_under_20_mb(systems):
    music_of_many_systems(systems).to_html("r.html")
    assert 15e6 < os.path.getsize("r.html") < 20e6 and len(cards()) == 10
    for card in cards():
        assert len(card.sounds) == systems + 1 and card.seconds >= 3
    assert source().count("data:audio/mpeg") == page_text().count("compressed with MP3") * (systems + 1) > 0


def test_cards_for_which_there_is_no_room_say_so(monkeypatch):
    monkeypatch.setattr(rendering, "_PAGE_BYTES", 1_000_000)
    monkeypatch.setattr(rendering, "_LEAST_AUDIO_BYTES", 0)
    music_of_many_systems(2).to_html("r.html")
    first, *_, last = cards()
    assert len(first.sounds) == 3 and not last.sounds and "the page would be too large" in last.text
    assert os.path.getsize("r.html") < 1.05e6
