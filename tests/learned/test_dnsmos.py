"""DNSMOS against Microsoft's own package."""

import shutil
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch.testing import assert_close

import torch_kudio as tk
from torch_kudio.learned import dnsmos, weights

from ..support.corpora import command, corpus_fixture, sentence  # noqa: F401

speechmos = pytest.importorskip("speechmos")
pytest.importorskip("onnx")
pytestmark = pytest.mark.slow
RATE = 16_000


def speech(seconds):
    clean = torch.cat(list(tk.samples.speech()) * 9)[: int(seconds * RATE)]
    return 0.5 * clean + 0.01 * torch.randn(len(clean), generator=torch.Generator().manual_seed(0))


def agrees(clip, personalized=False, device="cpu"):
    oracle = pytest.importorskip("speechmos.dnsmos").run(clip.numpy(), RATE, "dnsmos" + "_personalized" * personalized)
    got = tk.dnsmos(clip.to(device), RATE, personalized=personalized)
    assert [x.item() for x in got] == pytest.approx([oracle[f"{key}_mos"] for key in got._fields], abs=1e-3)


@pytest.mark.parametrize(("seconds", "personalized"), [(0.6, False), (3, True), (11.3, False)])
def test_it_is_microsoft_s(seconds, personalized, device):
    agrees(speech(seconds), personalized, device)


def test_real_speech_and_digital_silence(voicebank):
    clip = torch.from_numpy(voicebank[1][1]).float()[:76_000]
    agrees(torch.nn.functional.pad(clip, (0, 76_000 - len(clip))) * (torch.arange(76_000) > 9000))


def test_it_drops_the_windows_that_microsoft_s_script_drops():
    kept = {place.start // RATE for place in dnsmos._windows(0, 135 * RATE, False)}
    assert set(range(126)) - kept == {*range(7, 24), *range(119, 123)}
    assert len(dnsmos._windows(0, 135 * RATE, True)) == 126


def test_batches_of_windows_as_on_a_gpu_and_other_rates(monkeypatch):
    clips = speech(11)[None].repeat(2, 1)
    lengths, expected = [11 * RATE, 75_001], tk.dnsmos(clips[1, :75_001], RATE)
    monkeypatch.setattr(dnsmos, "_at_once", lambda signal: (2, 4))
    assert_close([x[1] for x in tk.dnsmos(clips, RATE, lengths=lengths)], list(expected), atol=1e-5, rtol=0)
    soxr = pytest.importorskip("soxr")
    pytest.importorskip("torchaudio")
    high = soxr.resample(clips[1, :75_001].numpy(), RATE, 48_000)
    assert_close(tk.dnsmos(high, 48_000), tk.dnsmos(soxr.resample(high, 48_000, RATE), RATE), atol=0.05, rtol=0)


def test_the_loss_has_the_metric_s_gradient_and_no_state():
    loss, x = tk.losses.DNSMOSLoss(RATE), speech(1.2)[None].requires_grad_()
    assert not loss.state_dict() and not list(loss.parameters())
    (gradient,) = torch.autograd.grad(value := loss(x), x)
    assert value.item() == pytest.approx(-tk.dnsmos(x.detach(), RATE).ovrl.item())
    step = 1e-6 * gradient / gradient.std()
    with torch.no_grad():
        assert (loss(x + step) - loss(x - step)).item() == pytest.approx(2 * (step * gradient).sum().item(), rel=0.2)


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="this torch has one way to set TF32")
def test_every_convolution_refuses_tf32_however_that_was_allowed(monkeypatch, device):
    monkeypatch.setattr(torch.backends, "fp32_precision", "tf32")  # As transformers sets it.
    monkeypatch.setattr(torch, "_convolution", convolution := mock.Mock(wraps=torch._convolution))
    agrees(speech(0.6), device=device)
    assert {call.args[-1] for call in convolution.call_args_list} == {False}


def test_a_peak_over_1_is_scored_with_a_warning():
    with pytest.warns(tk.KudioWarning, match="peak of the clip is over 1"):
        assert tk.dnsmos(9 * speech(1.2), RATE).ovrl.isfinite()


def test_weights_are_found_recorded_and_labelled(tmp_path, monkeypatch):
    folder = shutil.copytree(Path(speechmos.__path__[0], "dnsmos_models"), tmp_path / "DNSMOS")
    assert weights.load(tmp_path, False).hashes == weights.load(None, False).hashes
    with pytest.raises(tk.InputError, match="personalised"):
        weights.load(folder, True)
    onnx = pytest.importorskip("onnx")
    model = onnx.load(folder / "model_v8.onnx")
    model.doc_string = "another release"
    onnx.save(model, folder / "model_v8.onnx")
    with pytest.warns(tk.KudioWarning, match="another release"):
        assert "(weights " in weights.load(folder, False).label
    shutil.copy(folder / "sig.onnx", folder / "sig_bak_ovr.onnx")
    with pytest.raises(tk.InputError, match="not DNSMOS's network"):
        weights.load(folder, False)
    monkeypatch.setattr(weights, "find_spec", lambda name: None)
    monkeypatch.delitem(sys.modules, "speechmos")
    with pytest.raises(tk.DependencyError, match=r"torch-kudio\[dnsmos\]"):
        tk.score(torch.zeros(99), None, RATE)


def test_the_command_without_references(corpus, capsys):
    for path in corpus.glob("*/u[023].wav"):
        path.unlink()
    status, out, _ = command(capsys, "score --no-reference good --baseline clean --json r.json")
    report = tk.Report.load("r.json")
    assert status == 0 and "DNSMOS OVRL" in out and "good vs clean" in out
    assert report.summary.loc["clean", "dnsmos_bak"] == pytest.approx(tk.dnsmos(sentence(1), RATE).bak.item(), abs=1e-5)
    assert "269fbebd" in report.settings["models"]["dnsmos"]
    status, _, err = command(capsys, "score --no-reference good --metrics dnsmos,stoi")
    assert status == 2 and "stoi cannot be scored without a reference" in err
