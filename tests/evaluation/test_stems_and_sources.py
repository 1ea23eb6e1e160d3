"""Stems and sources under the names, and in the numbers, that corpora and models really have."""

from pathlib import Path

import numpy as np
import pytest

import torch_kudio as tk

from ..support.corpora import command, corpus_fixture, rows_of, sentence, write  # noqa: F401
from ..support.music import RATE, STEMS, stems

pytestmark = pytest.mark.usefixtures("corpus")

SIX = dict(zip((*STEMS, "guitar", "piano"), stems(3, count=6)[1].numpy(), strict=True))
FOUR = {stem: SIX[stem] for stem in STEMS} | {"other": SIX["other"] + SIX["guitar"] + SIX["piano"]}
REST = FOUR["drums"] + FOUR["bass"] + FOUR["other"]
MIX = FOUR["vocals"] + REST


def save(folder, signals, name="song/{}"):
    for stem, signal in signals.items():
        write(Path(folder, name.format(stem) + ".wav"), signal.T, RATE)


def at_20_db(signals):
    """Each stem, and any sum of them, is 20 dB above its error."""
    return {stem: signal * np.float32(0.9) for stem, signal in signals.items()}


def evaluate(systems="out", metrics="usdr", **options):
    return tk.evaluate("ref", systems, stems=True, metrics=metrics, **options)


def by_stem(report, column="usdr", system="out"):
    rows = report.per_file
    return rows[rows["system"] == system].set_index("source")[column].to_dict()


def all_at_20_db(*names):
    return pytest.approx(dict.fromkeys(names, 20), abs=1e-3)


@pytest.mark.parametrize(
    "references",
    [
        {"mix": MIX, "vocals": FOUR["vocals"], "instrumental": REST},
        {**FOUR, "mixture": MIX, "instrum": REST},
        {"vocals": FOUR["vocals"], "drums": FOUR["drums"], "bass": FOUR["bass"], "accompaniment": REST},
    ],
)
def test_a_supplied_accompaniment_is_used_and_mix_is_no_stem(references):
    save("ref", references)
    save("out", at_20_db({"vocals": FOUR["vocals"], "no_vocals": REST}))
    report = evaluate()
    assert by_stem(report) == all_at_20_db("vocals", "accompaniment")
    assert report.notes == []


def test_dnr_s_names():
    parts = dict(zip(("speech", "music", "sfx"), (FOUR["vocals"], FOUR["drums"], FOUR["bass"]), strict=True))
    save("ref", parts | {"mix": sum(parts.values())})
    save("out", at_20_db({"speech": parts["speech"], "no_speech": parts["music"] + parts["sfx"]}))
    report = evaluate(baseline="mixture")
    assert by_stem(report) == all_at_20_db("speech", "no_speech")
    assert report.failed == 0


def test_a_note_where_the_stems_do_not_add_up_to_the_mixture():
    save("ref", FOUR | {"mixture": MIX, "band": REST})
    save("out", at_20_db(FOUR))
    assert any("do not add up to its mixture" in note for note in evaluate().notes)


@pytest.mark.parametrize(
    ("references", "estimates", "flag", "scored"),
    [
        (FOUR, {"vocals": FOUR["vocals"], "other": REST}, "other=other+drums+bass", ("vocals", "other")),
        (SIX, FOUR, "other=other+guitar+piano", STEMS),
        (FOUR, SIX, "other+guitar+piano=other", STEMS),
        (FOUR, {"vocals": FOUR["vocals"], "bass": FOUR["drums"]}, "bass=drums", ("vocals", "drums")),
    ],
)
def test_the_hint_gives_the_flag_that_mends_the_score(references, estimates, flag, scored, capsys):
    save("ref", references | {"mixture": MIX})
    save("out", at_20_db(estimates))
    (hint,) = [note for note in evaluate().notes if "--stem" in note]
    assert hint.endswith(f"--stem {flag}")

    status, _, err = command(capsys, "score ref out --stems --metrics usdr --baseline mixture --csv r.csv --stem", flag)
    assert (status, err) == (0, "")
    assert by_stem(tk.Report.load("r.csv")) == all_at_20_db(*scored)


def test_one_rule_serves_systems_of_four_and_of_six_stems():
    save("ref", SIX)
    save("four", at_20_db(FOUR))
    save("six", at_20_db(SIX))
    report = evaluate({"four": "four", "six": "six"}, stem={"other": ["other", "guitar", "piano"]})
    assert by_stem(report, system="four") == all_at_20_db(*STEMS)
    assert by_stem(report, system="six") == all_at_20_db(*STEMS)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--stems --stem other", "ESTIMATES=REFERENCES"),
        ("--stems --stem other=flute", "names no stem of the references"),
        ("--stems --stem bass=other --stem drums=other", "twice"),
        ("--stem other=other+bass", "give --stems"),
    ],
)
def test_bad_rules_are_refused(flags, message, capsys):
    save("ref", FOUR)
    status, _, err = command(capsys, f"score ref ref {flags}")
    assert status == 2 and message in err


def test_a_song_without_bass_has_an_accompaniment():
    without = {stem: FOUR[stem] for stem in ("vocals", "drums", "other")}
    save("ref", FOUR, "full/{}")
    save("ref", without, "thin/{}")
    save("out", at_20_db({"bass": FOUR["bass"], "accompaniment": REST}), "full/{}")
    save("out", at_20_db({"bass": FOUR["bass"], "accompaniment": FOUR["drums"] + FOUR["other"]}), "thin/{}")
    rows = evaluate().per_file.set_index(["id", "source"])
    assert rows["usdr"].dropna().tolist() == pytest.approx([20] * 3, abs=1e-3)
    assert "has no bass" in rows.loc[("thin", "accompaniment"), "note"]
    assert rows.loc[("thin", "bass"), "status"] == "skipped"


def test_a_system_s_gain_over_the_mixture_does_not_depend_on_the_others():
    references = {stem: signal.copy() for stem, signal in FOUR.items()}
    references["bass"][:, : 2 * RATE] = 0  # This drops frames from four stems, and none from two.
    references["vocals"][:, : 2 * RATE] *= 0.01
    rest = sum(references[stem] for stem in STEMS[1:])
    save("ref", references | {"mixture": references["vocals"] + rest})
    save("four", at_20_db(references))
    save("two", at_20_db({"vocals": references["vocals"], "accompaniment": rest}))

    def gains(report, system):
        return report.summary.xs(system, level="system")["csdr_diff"].dropna().drop("average", errors="ignore")

    together = evaluate({"two": "two", "four": "four"}, "csdr", baseline="mixture")
    together.to_csv("r.csv")
    for system in ("four", "two"):
        alone = gains(evaluate({system: system}, "csdr", baseline="mixture"), system)
        for report in (together, tk.Report.load("r.csv", baseline="mixture")):
            assert gains(report, system).to_dict() == pytest.approx(alone.to_dict())
    assert gains(together, "two")["vocals"] > gains(together, "four")["vocals"] + 20
    assert any(note.startswith("vocals is scored in") for note in together.notes)

    against_four = evaluate({"two": "two", "four": "four"}, "csdr,usdr", baseline="four")
    vocals = against_four.summary.loc[("vocals", "two")]
    assert np.isnan(vocals["csdr_diff"]) and vocals["usdr_diff"] == pytest.approx(0, abs=1e-3)
    assert any("has other stems beside this one" in note for note in against_four.notes)


def test_a_stem_named_average_is_not_the_average():
    references = {"vocals": FOUR["vocals"], "average": FOUR["drums"]}
    save("ref", references)
    save("out", {"vocals": 0.9 * references["vocals"], "average": 0.99 * references["average"]})
    summary = evaluate().summary["usdr"].droplevel("system")
    assert summary.to_dict() == pytest.approx({"vocals": 20, "average": 40, "average of all": 30}, abs=1e-2)


@pytest.mark.parametrize(
    ("name", "pattern"),
    [("1_song_({})", "*_{id}_({source})"), ("song_{}", "{id}_{source}"), ("{}/song", "{source}/{id}")],
)
@pytest.mark.parametrize("rest", ["Instrumental", "no_vocals"])
def test_stems_under_flat_names(name, pattern, rest):
    save("ref", FOUR)
    save("out", at_20_db({"Vocals": FOUR["vocals"], rest: REST}), name)
    assert by_stem(evaluate(pattern=pattern)) == all_at_20_db("vocals", "accompaniment")


def test_silence_db(capsys):
    quiet = FOUR["vocals"].copy()
    quiet[:, :RATE] *= 1e-3
    save("ref", FOUR | {"vocals": quiet})
    save("out", FOUR)
    assert np.isnan(by_stem(evaluate(metrics="pes,usdr"), "pes")["vocals"])
    expected = tk.pes(FOUR["vocals"], quiet, frame_length=RATE, silence_db=-60, pool_channels=True).item()
    assert by_stem(evaluate(metrics="pes", silence_db=-60), "pes")["vocals"] == pytest.approx(expected, abs=1e-3)
    command(capsys, "score ref out --stems --silence-db -60 --csv r.csv")
    assert by_stem(tk.Report.load("r.csv"), "pes")["vocals"] == pytest.approx(expected, abs=1e-3)
    assert "None of the metrics takes" in command(capsys, "score clean good --metrics snr --silence-db -60")[2]


def test_layouts_that_need_more_are_refused_with_the_cure(capsys):
    save("ref", FOUR)
    save("moises", FOUR, "song/{}/take")
    Path("m.csv").write_text("reference,estimate\nref/song/bass.wav,ref/song/bass.wav\n")
    Path("packed").mkdir()
    Path("packed/song.stem.mp4").write_text("stems")
    for reference, cure in (("moises", "{id}/{source}/*"), ("packed", "musdbconvert"), ("m.csv", "--stems reads none")):
        status, _, err = command(capsys, f"score {reference} ref --stems")
        assert status == 2 and cure in err


def speakers(index, count=2):
    return np.stack([sentence(index + 3 * speaker)[:16000] for speaker in range(count)])


def write_sources(folder, name, counts=(2, 2), *, separated=False):
    """Mixtures `a_0`, `a_1`, ... Separated sources are in reverse order, and 20 dB above their errors."""
    for index, count in enumerate(counts):
        signals = speakers(index, count)
        write(Path("mix", f"a_{index}.wav"), signals.sum(0))
        for number, signal in enumerate(0.9 * signals[::-1] if separated else signals, 1):
            write(Path(folder, name.format(id=f"a_{index}", number=number) + ".wav"), signal)


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("s{number}/{id}", ()),
        ("{id}_s{number}", "{id}_{source}"),
        ("{id}/s{number}", "{id}/{source}"),
        ("{id}_est{number}", "{id}_est{source}.wav"),
    ],
)
@pytest.mark.parametrize("options", [{}, {"per_source": True}, {"align": True}, {"delay": 0}])
def test_two_and_three_speakers_in_any_layout(name, pattern, options):
    write_sources("tt", "s{number}/{id}", (2, 3))
    write_sources("out", name, (2, 3), separated=True)
    report = tk.evaluate("tt", "out", baseline="mix", permute=True, pattern=pattern, metrics="snr", **options)
    rows = rows_of(report, "out")
    assert rows["snr"].tolist() == pytest.approx([20] * (5 if "per_source" in options else 2), abs=1e-3)
    assert report.failed == 0 and "has 2 sources, where others have 3" in rows["note"].iloc[0]


def test_speakers_that_have_names():
    for index, names in enumerate([("ann", "bob"), ("cy", "ann")]):
        signals = speakers(index)
        write(Path(f"tt/m{index}/mixture.wav"), signals.sum(0))
        for number, (name, signal) in enumerate(zip(names, signals, strict=True), 1):
            write(Path(f"tt/m{index}/{name}.wav"), signal)
            write(Path(f"out/m{index}/s{number}.wav"), 0.9 * signal)
    report = tk.evaluate("tt", "out", permute=True, pattern="{id}/{source}", metrics="snr")
    assert rows_of(report)["snr"].tolist() == pytest.approx([20, 20], abs=1e-3)


def test_numbered_estimates_in_a_manifest_are_sources():
    write_sources("tt", "s{number}/{id}", (2, 3))
    write_sources("out", "s{number}/{id}", (2, 3), separated=True)
    Path("m.csv").write_text(
        "source_1_path,source_2_path,source_3_path,estimate_1,estimate_2,estimate_3\n"
        "tt/s1/a_0.wav,tt/s2/a_0.wav,,out/s1/a_0.wav,out/s2/a_0.wav,\n"
        "tt/s1/a_1.wav,tt/s2/a_1.wav,tt/s3/a_1.wav,out/s1/a_1.wav,out/s2/a_1.wav,out/s3/a_1.wav\n"
    )
    report = tk.evaluate("m.csv", permute=True, metrics="snr")
    assert report.summary["snr"].to_dict() == pytest.approx({"estimate": 20}, abs=1e-3)
    assert report.groups == []


def test_sources_without_permute_get_a_hint():
    write_sources("tt", "s{number}/{id}")
    write_sources("out", "s{number}/{id}", separated=True)
    assert any("--permute" in note for note in tk.evaluate("tt", "out", metrics="snr").notes)


def test_a_resumed_run_follows_a_new_rule():
    save("ref", SIX)
    save("out", at_20_db(FOUR))
    assert by_stem(evaluate(resume="kept"))["other"] < 10
    assert by_stem(evaluate(resume="kept", stem="other=other+guitar+piano")) == all_at_20_db(*STEMS)


@pytest.mark.parametrize(("rule", "gain"), [((), None), ("other=piano+other+guitar", 0)])
def test_show_compares_only_stems_that_are_the_same_sum(rule, gain):
    save("ref", SIX)
    save("out", at_20_db(FOUR))
    evaluate({"a": "out"}, stem="other=other+guitar+piano").to_csv("a.csv")
    evaluate({"b": "out"}, stem=rule).to_csv("b.csv")
    gains = tk.Report.load("a.csv", "b.csv", baseline="a").summary.loc[("other", "b")].filter(regex="_diff$")
    assert gains.dropna().tolist() == ([] if gain is None else [gain])


def test_a_quiet_reference_that_no_stem_is_scored_against_gets_a_hint():
    save("ref", FOUR | {"guitar": SIX["guitar"] / 100})
    save("out", at_20_db(FOUR))
    assert any("--stem other=other+guitar" in note for note in evaluate().notes)


def test_flat_names_of_any_two_stems():
    save("ref", FOUR)
    save("out", at_20_db({"drums": FOUR["drums"], "no_drums": MIX - FOUR["drums"]}), "song_{}")
    assert by_stem(evaluate(pattern="{id}_{source}")) == all_at_20_db("drums", "no_drums")


@pytest.mark.filterwarnings("ignore:.*not taken for a speaker")
@pytest.mark.parametrize("speakers", [("alice", "bob", "carol"), ("84", "1272", "174")])
def test_speakers_by_name_or_number_beside_noise(speakers):
    for mixture in range(2):
        write(Path(f"ref/u{mixture}_noise.wav"), sentence(5)[:9000])
        for place, speaker in enumerate(speakers[mixture : mixture + 2]):
            signal = sentence(mixture + place)[:9000]
            write(Path(f"ref/u{mixture}_{speaker}.wav"), signal)
            write(Path(f"out/u{mixture}_s{2 - place}.wav"), signal * np.float32(0.9))
    report = tk.evaluate("ref", "out", permute=True, pattern="{id}_{source}", metrics="snr")
    assert report.per_file["snr"].tolist() == pytest.approx([20, 20], abs=1e-3)
    assert any("--permute" in note for note in tk.evaluate("out", {"same": "out"}, metrics="snr").notes)


def test_a_level_of_silence_without_its_sign_is_refused(capsys):
    save("ref", FOUR)
    status, _, err = command(capsys, "score ref ref --stems --metrics pes --silence-db 60")
    assert status == 2 and "negative: -60" in err


def test_two_files_of_the_accompaniment_get_a_warning():
    save("ref", FOUR)
    save("out", at_20_db({"vocals": FOUR["vocals"], "instrumental": REST, "no_vocals": MIX}))
    with pytest.warns(tk.KudioWarning, match="only instrumental is used"):
        assert by_stem(evaluate()) == all_at_20_db("vocals", "accompaniment")
