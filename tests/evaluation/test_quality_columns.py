"""ViSQOL, the measures of reverberation and the learned scores, wherever metrics are named."""

import json
import re
import sys

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import torch_kudio as tk
from torch_kudio.primitives import conversion

from ..support.corpora import RATE, command, corpus_fixture, noisy, rows_of, sentence, write  # noqa: F401
from ..support.networks import model_options, nisqa_weights, speaker_model, visqol_models

pytestmark = pytest.mark.filterwarnings("ignore:.*is not the published file")
NAMES = ["visqol_speech", "visqol_lattice", "visqol_audio", "srmr", "fw_segsnr", "cepstral_distance"]
NAMES += [pytest.param(name, marks=pytest.mark.slow) for name in ("nisqa", "distill_mos", "speaker_similarity")]


def as_text(name):
    options = ",".join(f"{key}={value!r}" for key, value in model_options(name).items())
    return f"{name}({options})"


def through_the_callback(batch, **options):
    lightning = pytest.importorskip("lightning")

    class Passing(lightning.LightningModule):
        def validation_step(self, batch, _):
            return batch

    callback = tk.lightning.ScoreCallback(RATE, **options)
    quiet = {"logger": False, "enable_progress_bar": False, "accelerator": "cpu"}
    (logged,) = lightning.Trainer(callbacks=[callback], **quiet).validate(Passing(), iter([batch]), verbose=False)
    return logged


@pytest.mark.parametrize("name", NAMES)
def test_score_the_accumulator_the_callback_the_command_and_the_page_agree(name, corpus, capsys):
    metric = as_text(name)
    references = [torch.from_numpy(sentence(index)) for index in range(4)]
    estimates = [torch.from_numpy(noisy(sentence(index), 10 + 2 * index, index)) for index in range(4)]
    try:
        alone = [tk.score(e, r, RATE, metric) for e, r in zip(estimates, references, strict=True)]
    except tk.DependencyError as error:
        pytest.skip(str(error))
    column = next(iter(alone[0]))
    expected = torch.stack([scores[column] for scores in alone])

    line = "score clean good --baseline noisy --json out.json --html out.html --metrics"
    assert command(capsys, line, metric)[0] == 0
    report = tk.Report.load("out.json")
    assert rows_of(report, "good")[column].tolist() == pytest.approx(expected.tolist(), abs=1e-4)
    page = (corpus / "out.html").read_text(encoding="utf-8")
    assert tk.measure(name).outputs[0].label in page
    if model_options(name) or name == "distill_mos":
        digest = re.search("weights ([0-9a-f]{16})", report.settings["models"][name])[1]
        assert digest in page

    e, r = (torch.nn.utils.rnn.pad_sequence(clips, True, padding_value=0.5) for clips in (estimates, references))
    lengths = torch.tensor([len(clip) for clip in references])
    accumulator = tk.metrics.Score([metric], RATE)
    accumulator.update(e, r, lengths=lengths)
    assert_close(accumulator.compute()[column].float(), expected.mean(), atol=1e-4, rtol=0)
    logged = through_the_callback({"estimate": e, "reference": r, "lengths": lengths}, metrics=metric)
    assert logged[f"val/{column}"] == pytest.approx(expected.mean().item(), abs=1e-4)


def test_the_headings_tell_the_kinds_apart(corpus, capsys):
    pytest.importorskip("ai_edge_litert")
    names = ["visqol_speech", as_text("visqol_lattice"), as_text("visqol_audio")]
    names += [f"visqol_audio(name='as_is',resample=False,model={visqol_models()!r})", "srmr(resample_to=8000)"]
    out = command(capsys, "score clean good --format markdown --metrics", ",".join(names))[1]
    assert [cell.strip(" ↑") for cell in out.splitlines()[0].split("|")[2:-1]] == [
        "ViSQOL (speech, exponential)",
        "ViSQOL (speech, lattice)",
        "ViSQOL (audio)",
        "ViSQOL (audio, at 16000 Hz)",
        "SRMR (at 8000 Hz)",
    ]


def stereo_sources():
    """`(2 clips, 2 sources, 2 channels, time)`, in which the estimate's channels are swapped, and their mixes."""
    e, r = (x.reshape(2, 2, 2, -1) for x in tk.samples.noisy_pair(clips=8, seconds=1, snr_db=25))
    return e.flip(-2), r, tk.visqol(e.mean(-2), r.mean(-2), RATE)


def test_visqol_scores_the_mix_of_a_files_channels(corpus):
    e, r, expected = stereo_sources()
    write(corpus / "stereo/a.wav", r[0, 0].T.numpy())
    write(corpus / "coded/a.wav", e[0, 0].T.numpy())
    report = tk.evaluate("stereo", "coded", metrics="visqol_speech,snr")
    assert report.per_file["visqol_speech"].item() == pytest.approx(expected[0, 0].item(), abs=1e-5)
    assert report.per_file["snr"].item() == pytest.approx(tk.snr(e[0, 0], r[0, 0]).mean().item(), abs=1e-4)


@pytest.mark.parametrize("options", [{}, {"permute": True}, {"permute": True, "align": True}, {"stems": True}], ids=str)
@pytest.mark.filterwarnings("ignore:align=True")
def test_the_mix_goes_with_the_other_options(options):
    e, r, expected = stereo_sources()
    if options.get("permute"):  # The match is by channel.
        e = e.flip(-2).flip(1)
    mixture = r.sum(1, keepdim=True)
    scores = tk.score(e, r, RATE, "visqol_speech", mixture=mixture, source_axis=-3, **options)
    assert_close(scores["visqol_speech"], expected[..., None].expand(2, 2, 2))
    improvement = expected - tk.visqol(mixture.mean(-2), r.mean(-2), RATE)
    assert_close(scores["visqol_speech_i"], improvement[..., None].expand(2, 2, 2))


def test_the_accumulator_and_the_callback_mix_the_channels_too():
    e, r, expected = stereo_sources()
    accumulator = tk.metrics.Score("visqol_speech", RATE, source_axis=-3)
    assert_close(accumulator(e, r).float(), expected.mean())
    logged = through_the_callback({"estimate": e, "reference": r}, metrics="visqol_speech", source_axis=-3)
    assert logged["val/visqol_speech"] == pytest.approx(expected.mean().item(), abs=1e-5)


def test_clips_at_several_rates():
    pytest.importorskip("torchaudio")
    e, r = tk.samples.noisy_pair(clips=2, seconds=2)
    expected = torch.stack([tk.visqol(e[0], r[0], 16_000), tk.visqol(e[1], r[1], 24_000)])
    with pytest.warns(tk.KudioWarning, match=r"mixes SRMR and SRMR \(at 24000 Hz\)"):
        scores = tk.score(e, r, [16_000, 24_000], "visqol_speech,srmr")
    assert_close(scores["visqol_speech"], expected)


def test_a_file_that_ends_early_is_noted_and_a_missing_one_fails(corpus):
    write(corpus / "clean/long.wav", np.concatenate([sentence(index) for index in range(3)]))
    write(corpus / "good/long.wav", np.concatenate([sentence(index) for index in range(2)]))
    (corpus / "good/u1.wav").unlink()
    with pytest.warns(tk.KudioWarning) as caught:
        rows = rows_of(tk.evaluate("clean", "good", metrics="visqol_speech"))
    assert any("long of good ends well before" in str(warning.message) for warning in caught)
    assert "ends well before" in rows.loc["long", "note"] and rows.loc["u1", "status"] == "failed"


@pytest.mark.parametrize("rate", [8000, 48_000, 96_000])
def test_the_resampler_is_needed_only_for_files_at_another_rate(corpus, capsys, monkeypatch, rate):
    monkeypatch.setitem(sys.modules, "torchaudio", None)
    for folder in ("music", "coded"):
        write(corpus / folder / "a.wav", np.tile(sentence(0), 4), rate)
    status, out, error = command(capsys, "score music coded --metrics", "snr," + as_text("visqol_audio"))
    if rate == 48_000:
        assert status == 0
    else:
        assert (status, out) == (2, "") and f"Converting {rate} Hz to 48000 Hz needs torchaudio" in error


def test_a_first_file_at_a_rate_that_a_metric_refuses_fails_alone(corpus):
    for folder in ("clean", "good"):
        write(corpus / folder / "0.wav", sentence(0), 20_000)
    with pytest.warns(tk.KudioWarning):
        assert rows_of(tk.evaluate("clean", "good", metrics="mcd"))["status"].tolist() == ["failed"] + ["ok"] * 4


def test_a_delay_gets_a_hint_only_if_a_metric_suffers(corpus, capsys):
    write(corpus / "late/u0.wav", np.concatenate([np.zeros(200, np.float32), sentence(0)]))
    write(corpus / "one/u0.wav", sentence(0))
    assert "--align" not in command(capsys, "score one late --metrics visqol_speech,srmr")[2]
    assert "--align" in command(capsys, "score one late --metrics visqol_speech,snr")[2]


def test_an_estimate_that_loses_its_upper_band_gets_a_hint(corpus, capsys):
    pytest.importorskip("torchaudio")
    write(corpus / "phone/u0.wav", sentence(0)[::2], 8000)
    assert "--no-reference" in command(capsys, "score phone good --metrics snr,srmr")[2]
    assert "--no-reference" not in command(capsys, "score phone good --metrics snr")[2]


def test_a_name_of_visqol_keeps_its_kind():
    with pytest.raises(tk.InputError, match="has its own mode"):
        tk.measure("visqol_speech(mode='audio')")
    assert tk.measure("visqol_audio(mode='audio')").options == tk.measure(tk.visqol, mode="audio").options


@pytest.mark.slow
def test_a_prompt_may_have_any_length_and_rate(corpus, capsys):
    prompt, estimate = np.tile(sentence(5), 4), noisy(sentence(0), 10)
    write(corpus / "prompts/u0.wav", prompt, 8000)
    metrics = f"speaker_similarity(model={speaker_model()!r}),srmr"
    assert command(capsys, "score prompts good --json out.json --metrics", metrics)[0] == 0
    prompt = conversion.convert(torch.from_numpy(prompt), conversion.small_ratio(8000, RATE))
    row = rows_of(tk.Report.load("out.json")).loc["u0"]
    for name, expected in tk.score(estimate, prompt, RATE, metrics).items():
        assert row[name] == pytest.approx(expected.item(), abs=1e-5)
    assert not isinstance(row.get("note"), str) or row["note"] == ""


@pytest.mark.slow
def test_the_weights_of_dnsmos_are_not_given_to_nisqa(corpus, capsys):
    folder = pytest.importorskip("speechmos").__path__[0]
    metrics = f"dnsmos_ovrl,nisqa_mos(weights={nisqa_weights()!r})"
    line = "score --no-reference good --json out.json --metrics"
    assert command(capsys, line, metrics, "--dnsmos-weights", folder)[0] == 0
    assert list(json.loads((corpus / "out.json").read_text())["settings"]["models"]) == ["dnsmos_ovrl", "nisqa_mos"]
