"""What a metric's name and options choose is the same in `score`, the accumulator, `evaluate` and the command."""

import math
import shutil
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import torch_kudio as tk
from torch_kudio.learned import dnsmos
from torch_kudio.scoring.runnable import try_out

from ..support import music
from ..support.corpora import RATE, command, corpus_fixture, noisy, rows_of, sentence, write  # noqa: F401

pytestmark = pytest.mark.usefixtures("corpus")


def write_song(folder, stems):
    """One track, from its `(channels, time)` stems by their names."""
    for name, samples in stems.items():
        write(Path(folder, "song", f"{name}.wav"), samples.T.numpy(), music.RATE)


def accumulated(metrics, estimate, reference, rate, **options):
    accumulator = tk.metrics.Score(metrics, rate, **options)
    accumulator.update(estimate, reference)
    return accumulator


@pytest.mark.filterwarnings("error::torch_kudio.KudioWarning")
def test_pooled_pesq_is_one_mean_of_both_kinds(capsys):
    pytest.importorskip("pesq")
    rates = [8000, 16000, 16000]
    references = [torch.from_numpy(sentence(index)) for index in range(3)]
    estimates = [torch.from_numpy(noisy(sentence(index), 25)) for index in range(3)]
    expected = []
    for index, (e, r, rate) in enumerate(zip(estimates, references, rates, strict=True)):
        write(Path(f"r/{index}.wav"), r.numpy(), rate)
        write(Path(f"e/{index}.wav"), e.numpy(), rate)
        expected.append(tk.pesq(e, r, rate, mode="nb" if rate == 8000 else "wb", workers=0).item())

    scores = tk.score(estimates, references, rates, "pesq_pooled", pesq_scale="raw", workers=0)
    assert scores["pesq_pooled"].tolist() == pytest.approx(expected)
    report = tk.evaluate("r", "e", metrics="pesq_pooled", workers=0)
    assert report.summary.loc["e", "pesq_pooled"] == pytest.approx(sum(expected) / 3)
    status, out, _ = command(capsys, "score r e --metrics pesq_pooled --pesq-mode nb --workers 0")
    assert status == 0 and "PESQ (nb and wb pooled, LQO)" in out and f"{sum(expected) / 3:.2f}" in out


@pytest.fixture
def taking_turns():
    """A song whose two stems never sound together, and estimates with an SNR of 20 dB wherever their stem sounds."""
    _, r = music.stems(4, count=2)
    r[0, :, : 2 * music.RATE] = 0
    r[1, :, 2 * music.RATE :] = 0
    e = 0.9 * r
    write_song("r", {"bass": r[0], "vocals": r[1]})
    write_song("e", {"bass": e[0], "vocals": e[1]})
    return e[None], r[None]


def test_a_skipped_csdr_points_to_the_option(taking_turns):
    rows = tk.evaluate("r", "e", stems=True, metrics="csdr").per_file
    assert rows["csdr"].isna().all()
    assert set(rows["reason"]) == {"every frame is dropped (try drop_per_stem=True) for cSDR"}
    assert tk.measure("csdr(drop_per_stem=True)").skipped == "every frame is dropped"


def test_frames_are_dropped_per_stem_by_name(taking_turns, capsys):
    name = "csdr(drop_per_stem=True)"
    scores = tk.score(*taking_turns, music.RATE, name)
    assert_close(scores["csdr"], torch.full((1, 2), 20.0))
    assert scores["csdr_dropped"].tolist() == [[2, 2]]
    assert accumulated(name, *taking_turns, music.RATE).compute()["csdr"].item() == pytest.approx(20)

    status, out, _ = command(capsys, f"score r e --stems --csv out.csv --metrics {name},sar(drop_per_stem=True)")
    assert status == 0 and "cSDR (drop per stem, dB)" in out and "SAR (v4, drop per stem, dB)" in out
    assert tk.Report.load("out.csv").per_file["csdr"].tolist() == pytest.approx([20, 20])
    assert "cSDR (drop per stem, dB)" in command(capsys, "show out.csv")[1]


def test_a_reference_of_only_vocals_has_no_sir():
    e, r = music.stems(2, count=2)
    write_song("r", {"vocals": r[0], "mixture": r.sum(0)})
    write_song("e", {"vocals": e[0]})
    (row,) = tk.evaluate("r", "e", stems=True, metrics="csdr,sir(filter_length=8)").per_file.to_dict("records")
    assert math.isfinite(row["csdr"]) and math.isnan(row["sir"])
    assert row["status"] == "ok" and row["reason"].startswith("no other reference sounds")


def test_a_source_beside_a_silent_one_has_no_sir():
    write(Path("r/s1/u.wav"), sentence(0))
    write(Path("r/s2/u.wav"), 0 * sentence(0))
    write(Path("e/s1/u.wav"), noisy(sentence(0), 10))
    write(Path("e/s2/u.wav"), 0.01 * noisy(sentence(0), -10, seed=1))
    rows = tk.evaluate("r", "e", metrics="snr,sir(filter_length=8)", permute=True, per_source=True).per_file
    assert rows["sir"].isna().all() and rows["reason"].iloc[0] == "no other reference sounds for SIR"


@pytest.mark.parametrize("stems", [False, True])
def test_sir_is_skipped_only_in_the_clip_whose_other_references_are_silent(stems):
    e, r = (torch.stack([x, x, x]) for x in music.stems(2, count=2, channels=1))
    r[1:, 1] = 0
    e[2, 0, 0, 5] = math.nan
    if stems:
        of_function = tk.bss_eval_v4(e, r, music.RATE, filter_length=8).sir.mean(-1)  # The median of two frames.
    else:
        e, r = e.squeeze(2), r.squeeze(2)
        of_function = tk.bss_eval(e, r, filter_length=8).sir
    assert of_function[1, 0] > 80

    by_name = tk.score(e, r, music.RATE, "sir(filter_length=8)", stems=stems)["sir"]
    assert_close(by_name[0], of_function[0])
    assert by_name[1:].isnan().all()
    accumulator = accumulated("sir(filter_length=8)", e, r, music.RATE, stems=stems)
    if stems:
        assert accumulator.counts("sir/0") == {"scored": 1, "skipped": 1, "failed": 1}
    else:
        assert accumulator.counts() == {"scored": 2, "skipped": 3, "failed": 1}


@pytest.fixture
def model_runs(monkeypatch):
    """Stands in for DNSMOS's networks, whose ratings are then 1 to 4. It has an entry for each run on some audio."""
    try:
        try_out([tk.measure("dnsmos")], RATE)
    except tk.DependencyError as error:
        pytest.skip(str(error))
    runs = []

    def rate_windows(signal, windows, networks, wanted):
        if windows:
            runs.append(networks)
        return {name: torch.full((len(windows),), float(place)) for place, name in enumerate(wanted, 1)}

    monkeypatch.setattr(dnsmos, "_rate_windows", rate_windows)
    return runs


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("dnsmos_ovrl", {"ovrl": 3}),
        ("DNSMOS-P808,dnsmos_sig", {"p808": 4, "sig": 1}),
        ("dnsmos,dnsmos_ovrl", {"sig": 1, "bak": 2, "ovrl": 3, "p808": 4}),
        ("dnsmos_ovrl,dnsmos", {"ovrl": 3, "sig": 1, "bak": 2, "p808": 4}),
    ],
)
def test_a_single_column_can_be_named(model_runs, names, expected):
    expected = [(f"dnsmos_{key}", value) for key, value in expected.items()]
    clip = torch.from_numpy(sentence(0))[None]
    scores = tk.score(clip, None, RATE, names, lengths=[RATE])
    assert [(name, value.item()) for name, value in scores.items()] == expected
    means = accumulated(names.split(","), clip, None, RATE).compute()
    assert [(name, value.item()) for name, value in means.items()] == expected
    report = tk.evaluate("clean/u0.wav", "good/u0.wav", metrics=names)
    assert [(name, report.summary[name].item()) for name in report.metrics] == expected
    assert len(model_runs) == 3


def test_a_single_column_takes_options_and_the_command_s_weights(model_runs, capsys):
    for file in dnsmos.load(None, personalized=True).files:
        Path("weights").mkdir(exist_ok=True)
        shutil.copy(file, "weights")
    names = "dnsmos_ovrl(personalized=True),dnsmos_bak(personalized=True)"
    status, out, _ = command(capsys, f"score clean/u0.wav good/u0.wav --dnsmos-weights weights --metrics {names}")
    assert status == 0 and "pDNSMOS OVRL" in out and "SIG" not in out
    assert [networks.files[0].parent.name for networks in model_runs] == ["weights"]


def test_columns_that_cannot_be_given_are_refused():
    clip = torch.ones(1, RATE)
    with pytest.raises(tk.InputError, match="Two metrics fill the column 'dnsmos_ovrl'"):
        tk.score(clip, None, RATE, "dnsmos,dnsmos_ovrl(personalized=True)")
    with pytest.raises(tk.InputError, match="Two metrics fill the column 'mos'"):
        tk.score(clip, None, RATE, "dnsmos_sig(name='mos'),dnsmos_bak(name='mos')")
    with pytest.raises(tk.InputError, match="Name 'wer'"):
        tk.measure("wer_errors")


@pytest.mark.parametrize("stems", [False, True])
def test_the_paper_s_eps_does_not_reward_muting_the_rests(stems, capsys):
    """The voice sounds for 4 s and rests for 2 s. A mutes its quietest second, and B mutes 3 s and the rests."""
    second = music.RATE
    _, (voice,) = music.stems(6, count=1, channels=1)
    voice[:, 4 * second :] = 0
    a, b = voice + 1e-3, voice + 1e-3
    a[:, :second] = 0
    b[:, second:] = 0
    for folder, samples in {"r": voice, "a": a, "b": b}.items():
        write_song(folder, {"vocals": samples})
    levels = 10 * voice.reshape(6, second).square().sum(-1).log10()
    expected = [levels[0].item(), levels[1:4].mean().item()]
    assert expected[0] < expected[1]

    def eps_of_a_and_b(name):
        line = f"score r a b --csv out.csv --metrics {name}" + (" --stems" if stems else "")
        assert command(capsys, line)[0] == 0
        report = tk.Report.load("out.csv")
        return [rows_of(report, system)["eps"].item() for system in "ab"]

    name = "eps(include_silent_reference=False)"
    assert eps_of_a_and_b(name) == pytest.approx(expected, abs=1e-3)
    scores = tk.score(torch.stack([a, b])[:, None], voice[None, None], second, name, stems=stems)
    assert scores["eps"].flatten().tolist() == pytest.approx(expected, abs=1e-3)
    by_default = eps_of_a_and_b("eps")
    assert by_default[1] < by_default[0]
