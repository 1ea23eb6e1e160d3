"""`AudioEvaluate`, side by side with kudio 3.9.1."""

import math
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from torch_kudio import compat

from ..support.side_by_side import assert_equal, assert_same, both, kudio, outcome, speech_pair

pytest.importorskip("pesq")
pd = pytest.importorskip("pandas")
soundfile = pytest.importorskip("soundfile")

RATE = 16_000
ROUNDED = 1.01e-4  # Means are rounded to four decimals, so the last may differ by one.


def write(path, signal, rate=RATE, subtype="FLOAT"):
    soundfile.write(path, signal, rate, subtype)
    return path


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Three files of each kind; the first is the hardest."""
    folder = tmp_path_factory.mktemp("corpus")
    levels = {"clean": 0, "noisy": 0.5, "good": 0.05, "fair": 0.2}
    return {
        kind: [write(folder / f"{kind}{i}.wav", speech_pair(i, level / (i + 1))[1]) for i in range(3)]
        for kind, level in levels.items()
    }


def evaluators(clean, noisy, **options):
    return compat.AudioEvaluate(clean, noisy, **options), kudio.AudioEvaluate(clean, noisy, **options)


def call(pair, method, *args, **options):
    return tuple(outcome(getattr(evaluator, method), *args, **options) for evaluator in pair)


def assert_same_state(ours, theirs):
    state = {name: value for name, value in vars(theirs).items() if not name.startswith("_")}
    assert {name for name in vars(ours) if not name.startswith("_")} == set(state)
    for name, value in state.items():
        assert_equal(getattr(ours, name), value, ROUNDED if name == "score_dict" else 1e-5)
    pd.testing.assert_frame_equal(ours.get_df(), theirs.get_df(), rtol=0, atol=ROUNDED)
    pd.testing.assert_frame_equal(ours.per_file(), theirs.per_file(), rtol=0, atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"pesq_mode": "nb", "pesq_scale": "raw"}])
def test_state_and_tables_at_each_step(files, options):
    pair = evaluators(files["clean"], files["noisy"], **options)
    assert_same_state(*pair)
    for method in ("good", "fair"):
        assert_same(*call(pair, "eval", method, [str(path) for path in files[method]]))
        assert_same_state(*pair)
    assert list(pair[0].get_df()["Enh_method"]) == ["good", "fair", "Baseline"]


@pytest.mark.parametrize("method", ["sdr_score", "stoi_score", "pesq_score"])
def test_single_scores_of_an_assigned_list(files, method):
    pair = evaluators(files["clean"], files["noisy"])
    assert_same(*call(pair, method))
    for evaluator in pair:
        evaluator.enhanced_list = files["good"]
    ours, theirs = call(pair, method)
    assert_same(ours, theirs)
    assert ours.value[0] < ours.value[1]
    assert_same_state(*pair)


def test_eval_metrics_is_a_static_method():
    assert compat.AudioEvaluate([], []).eval_metrics is compat.eval_metrics


def test_empty_lists():
    pair = evaluators([], [])
    assert_same(*call(pair, "eval", "none", []))
    assert_same_state(*pair)


def test_a_deleted_column_is_not_scored_and_a_name_may_repeat(files):
    pair = evaluators(files["clean"][:1], files["noisy"][:1])
    for evaluator in pair:
        del evaluator.score_dict["PESQ"]
        evaluator.eval("same", files["good"][:1])
        evaluator.eval("same", files["fair"][:1])
    assert_same_state(*pair)


def test_a_list_longer_than_the_read_ahead_keeps_its_order(files, monkeypatch):
    monkeypatch.setattr("torch_kudio.compat._files._BATCH_SAMPLES", 1)
    pair = evaluators(files["clean"], files["noisy"])
    assert_same(*call(pair, "eval", "good", [files["good"][0], "missing.wav", files["good"][2]]))
    assert_same_state(*pair)


def test_formats_channels_and_rates(tmp_path):
    clean, noisy = (0.5 * signal for signal in speech_pair())
    references = [write(tmp_path / "a.nist", clean, subtype="PCM_16"), write(tmp_path / "b.wav", clean, 22_050)]
    stereo = write(tmp_path / "stereo.flac", np.stack([clean, noisy], axis=1), subtype="PCM_24")
    estimates = [stereo, write(tmp_path / "fast.wav", noisy, 22_050)]
    pair = evaluators(references, estimates)
    assert_same(*call(pair, "eval", "mixed", estimates))
    assert_same_state(*pair)
    assert [math.isnan(row["PESQ"]) for row in pair[0].rows] == [False, True]


@pytest.mark.parametrize("fault", ["missing", "text", "raw", "folder", "rate", "short", "empty", "nan"])
def test_a_bad_file_is_named_and_the_rest_is_scored(files, tmp_path, fault):
    bad, signal = tmp_path / ("bad.raw" if fault == "raw" else "bad.wav"), speech_pair()[1]
    if fault in ("text", "raw"):
        bad.write_text("not audio")
    elif fault == "folder":
        bad.mkdir()
    elif fault != "missing":
        signal = {"rate": signal, "short": signal[:5_000], "empty": signal[:0], "nan": signal * np.nan}[fault]
        write(bad, signal, 8_000 if fault == "rate" else RATE)
    pair = evaluators(files["clean"][:2], files["noisy"][:2])
    ours, theirs = call(pair, "eval", "good", [bad, files["good"][1]])
    assert_same(ours, theirs)
    assert [str(bad) in message for message in ours.warnings] == [True]
    assert_same_state(*pair)


def test_a_slightly_short_file_is_named_and_scored(files, tmp_path):
    short = write(tmp_path / "short.wav", speech_pair()[1][:23_000])
    pair = evaluators(files["clean"][:1], files["noisy"][:1])
    ours, theirs = call(pair, "eval", "short", [short])
    assert_same(ours, theirs)
    assert str(short) in ours.warnings[0]
    for column in ("STOI", "SDR"):
        assert_equal(pair[0].rows[0][column], pair[1].rows[0][column])


def test_refusals(files):
    clean, noisy = files["clean"], files["noisy"]
    pair = evaluators(clean, noisy)
    for ours, theirs in (
        both("AudioEvaluate", clean, noisy[:2]),
        both("AudioEvaluate", clean, noisy, pesq_mode="full"),
        both("AudioEvaluate", clean, noisy, pesq_mode="wb", pesq_scale="raw"),
        call(pair, "eval", "good", files["good"][:2]),
        call(pair, "pesq_score_exe"),
    ):
        assert isinstance(ours.error, ValueError)
        assert_same(ours, theirs)
    assert_same_state(*pair)


def test_progress_shows_on_a_terminal_only_and_names_stay_text(files, monkeypatch, capsys):
    evaluator = compat.AudioEvaluate(files["clean"][:1], files["noisy"][:1])
    for terminal in ("0", "1"):
        monkeypatch.setenv("TTY_COMPATIBLE", terminal)
        evaluator.eval("[/bold] net", files["good"][:1])
        out, err = capsys.readouterr()
        assert (out, "[/bold] net" in err) == ("", terminal == "1")


# Deliberate differences


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_muting_the_hardest_file_does_not_pay(files, tmp_path):
    muted = [write(tmp_path / "muted.wav", np.zeros(24_000)), *files["fair"][1:]]
    ours, theirs = evaluators(files["clean"], files["noisy"])
    for evaluator in (ours, theirs):
        evaluator.eval("fair", files["fair"])
    baseline = ours.base_pesq
    for evaluator in (ours, theirs):
        evaluator.eval("muted", muted)
    for column in ("PESQ", "STOI", "SDR"):
        assert ours.score_dict[column][1] < ours.score_dict[column][0] == pytest.approx(theirs.score_dict[column][0])
        assert theirs.score_dict[column][1] > theirs.score_dict[column][0]
    assert ours.base_pesq == baseline < theirs.base_pesq


@pytest.mark.filterwarnings("ignore:.*is not scored")
def test_means_cover_the_same_files_in_any_order(files):
    methods = {"good": files["good"], "partial": ["missing.wav", *files["good"][1:]], "absent": ["missing.wav"] * 3}
    tables = []
    for order in (list(methods), list(methods)[::-1]):
        evaluator = compat.AudioEvaluate(files["clean"], files["noisy"])
        for method in order:
            evaluator.eval(method, methods[method])
        tables.append(evaluator.get_df().set_index("Enh_method").sort_index())
    pd.testing.assert_frame_equal(*tables)
    theirs = kudio.AudioEvaluate(files["clean"][1:], files["noisy"][1:])
    theirs.eval("good", files["good"][1:])
    expected = theirs.get_df().set_index("Enh_method").loc[["good", "good", "Baseline"]]
    np.testing.assert_allclose(tables[0].loc[["good", "partial", "Baseline"]], expected, rtol=0, atol=ROUNDED)
    assert tables[0].loc["absent"].isna().all()


# The ITU's program, played by a script that prints the degraded file's text


@pytest.fixture
def itu(tmp_path, monkeypatch):
    """Makes both evaluators, given what the program prints for each noisy and each enhanced file."""
    if shutil.which("sh") is None:
        pytest.skip("needs a POSIX shell")
    program = tmp_path / "bin" / "pesq.exe"
    program.parent.mkdir()
    program.write_text('#!/bin/sh\nprintf "%s|" "$@" >> calls\necho >> calls\necho "Level = 9"\ncat "$3"\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(program.parent), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)

    def make(noisy, enhanced, prefix=""):
        lists = {
            kind: [Path(f"{prefix}{kind}{i}.wav") for i in range(len(noisy))] for kind in ("clean", "noisy", "out")
        }
        for path, text in zip(lists["noisy"] + lists["out"], noisy + enhanced, strict=True):
            path.write_bytes(text.encode("latin-1"))
        pair = evaluators(lists["clean"], lists["noisy"])
        for evaluator in pair:
            evaluator.enhanced_list = lists["out"]
        return pair

    return make


def version_1(*scores):
    return [f"\nPrediction : PESQ_MOS = {score:.3f}\r\n" for score in scores]


@pytest.mark.parametrize("options", [{}, {"rate": 8_000}, {"pesq_exe": "bin/pesq.exe"}])
def test_the_program_gets_the_same_arguments(itu, options):
    ours, theirs = call(itu(version_1(1, 2), version_1(3, -0.5), prefix="it's $HOME; a "), "pesq_score_exe", **options)
    assert_same(ours, theirs, tolerance=0)
    assert ours.value == (1.5, 1.25)
    calls = Path("calls").read_text().splitlines()
    assert calls[:4] == calls[4:]
    assert calls[0] == f"+{options.get('rate', RATE)}|it's $HOME; a clean0.wav|it's $HOME; a noisy0.wav|"


@pytest.mark.parametrize("failure", ["An error of type 2 occurred during processing.\n", "16000 Hz expected\n"])
def test_a_file_without_a_score_leaves_both_means(itu, failure):
    ours, theirs = call(itu(version_1(1, 2), [failure, *version_1(3)]), "pesq_score_exe")
    assert_same(ours, theirs)
    assert ours.value == (2, 3)
    assert_same(*call(itu(version_1(1), [failure]), "pesq_score_exe"))


def test_a_missing_program(itu):
    ours, theirs = call(itu(version_1(1), version_1(2)), "pesq_score_exe", "no-such-pesq")
    assert_same(ours, theirs)
    assert "no-such-pesq" in str(ours.error)


def test_the_program_is_not_run_on_lists_of_unequal_length(itu):
    ours, _ = itu(version_1(1, 2), version_1(3, 4))
    ours.enhanced_list.pop()
    with pytest.raises(ValueError, match="enhanced_list has 1"):
        ours.pesq_score_exe()
    assert not Path("calls").exists()


def test_version_2_prints_two_numbers(itu):
    line = "\nP.862 Prediction (Raw MOS, MOS-LQO):  = {}\t{}\n"
    ours, theirs = call(itu([line.format(2.0, 1.631)], [line.format(3.0, 2.822)]), "pesq_score_exe")
    assert ours.value == (2, 3)
    assert np.isnan(theirs.value).all()


def test_odd_names_and_output_that_is_not_utf8(itu):
    ours, _ = itu(["caf\xe9" + version_1(1)[0]], version_1(2), prefix="+5dB_")
    assert ours.pesq_score_exe() == (1, 2)
    assert Path("calls").read_text().startswith("+16000|./+5dB_clean0.wav|./+5dB_noisy0.wav|")
