"""Aligning, matching sources and the mixture give the same right number in `score`, the callback and the command."""

import sys
import warnings
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close
from torchmetrics.wrappers import BootStrapper

import torch_kudio as tk
from torch_kudio import scoring

from .support.corpora import RATE, corpus_fixture, rows_of, write  # noqa: F401


def test_what_an_estimate_lacks_still_counts_after_aligning(corpus):
    pytest.importorskip("pesq")
    r = tk.samples.noisy_pair(clips=1, seconds=4)[1][0]
    e = torch.nn.functional.pad(r[:38_000], (160, 0))
    expected = tk.pesq(r[:38_000], r, RATE).item()
    with pytest.warns(tk.KudioWarning, match="differ in time"):
        assert tk.score(e, r, RATE, "pesq,snr", align=True)["pesq"].item() == pytest.approx(expected, abs=1e-3)
    with pytest.raises(tk.InputError, match="more than half"):
        tk.score(r[:12_000], r, RATE, "snr", align=True)
    row = rows_of(
        tk.evaluate(write(Path("r.wav"), r.numpy()), write(Path("e.wav"), e.numpy()), align=True, metrics="pesq")
    ).iloc[0]
    assert expected < 3.5 and row["pesq"] == pytest.approx(expected, abs=1e-3) and "lengths differ" in row["note"]


def test_a_reference_is_found_inside_a_long_recording():
    e, r = (x[0] for x in tk.samples.noisy_pair(clips=1, seconds=2))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = tk.score(torch.nn.functional.pad(e, (50_000, 70_000)), r, RATE, "snr", align=True)
    assert_close(found["snr"], tk.snr(e, r))


def test_stems_are_permuted_and_not_their_channels():
    e, r = (x.reshape(2, 2, 2, -1) for x in tk.samples.noisy_pair(clips=8, seconds=1))
    expected, mixture = tk.si_sdr(e, r), r.sum(1)
    scores = tk.score(e.flip(1), r, RATE, "si_sdr", permute=True, source_axis=-3, mixture=mixture)
    assert_close(scores, {"si_sdr": expected, "si_sdr_i": expected - tk.si_sdr(mixture.unsqueeze(1), r)})
    assert_close(tk.metrics.SISDR(permute=True, source_axis=-3)(e.flip(1), r), expected.mean())
    assert_close(tk.losses.PITLoss(tk.losses.SISDRLoss(), source_axis=-3)(e.flip(1), r), -expected.mean())
    with pytest.warns(tk.KudioWarning, match="source_axis=-3"):
        tk.score(e.flip(1), r, RATE, "si_sdr", permute=True)
    with pytest.raises(tk.InputError, match=r"unsqueeze\(-3\) for \(..., sources, channels"):
        tk.score(e, r, RATE, "si_sdr", mixture=mixture)


def test_each_clip_may_have_its_own_rate():
    e, r = tk.samples.noisy_pair(clips=3, seconds=1.5)
    rates = [16_000, 8000, 16_000]
    expected = torch.stack([tk.estoi(e[i], r[i], rate) for i, rate in enumerate(rates)])
    assert_close(tk.score(e, r, torch.tensor(rates), "estoi")["estoi"], expected)
    assert_close(tk.estoi(e, r, torch.tensor([RATE] * 3)), tk.estoi(e, r, torch.tensor(RATE)))


def test_what_would_go_unseen_is_said(monkeypatch):
    e, r = tk.samples.noisy_pair(clips=4, seconds=1)
    with pytest.warns(tk.KudioWarning, match="STOILoss needs clips of at least"):
        tk.losses.STOILoss(RATE)(e[:, :6080], r[:, :6080])
    with pytest.raises(tk.InputError, match="in Hz"):
        tk.metrics.STOI(16)
    torch.manual_seed(0)
    resampled = BootStrapper(tk.metrics.SNR(), 4)
    resampled.update(e, r, ids=torch.arange(4))
    with pytest.warns(tk.KudioWarning, match="under BootStrapper"):
        resampled.compute()


def test_a_broken_pesq_leaves_the_default_with_a_warning(tmp_path, monkeypatch):
    (tmp_path / "pesq.py").write_text("raise ValueError('numpy.dtype size changed')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "pesq", raising=False)
    with pytest.warns(tk.KudioWarning, match="PESQ is left out.*dtype size changed"):
        assert "pesq" not in [measure.name for measure in scoring.select(None, RATE)]


def test_an_early_source_leaves_the_references_in_step():
    r = tk.samples.noisy_pair(clips=2, seconds=2)[1]
    e = r + 0.1 * r.flip(0) + 0.01 * torch.randn(r.shape, generator=torch.Generator().manual_seed(0))
    early = torch.stack([e[0].roll(-40), e[1]])
    found = tk.score(early.flip(0), r, RATE, "sir,snr", permute=True, align=True)
    assert_close(found["sir"], tk.bss_eval(e[:, 40:], r[:, 40:]).sir)
    assert_close(found["snr"][1], tk.snr(e[1], r[1]))
