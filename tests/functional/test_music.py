"""BSS-eval v4, cSDR and uSDR against museval, and MixIT against trying every way."""

import itertools
import math
import warnings

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import torch_kudio as tk
from benchmarks import oracles
from torch_kudio import losses

from ..properties.test_devices import Operations
from ..support.music import RATE, needs_museval, separated, stems


def same_as_museval(e, r, rate, window=1.0, hop=1.0, taps=32):
    expected = oracles.museval(e, r, int(window * rate), int(hop * rate), taps)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        got = tk.bss_eval_v4(e, r, rate, window_seconds=window, hop_seconds=hop, filter_length=taps)
    np.testing.assert_allclose(torch.stack(got).cpu(), expected, atol=1e-3)
    medians = tk.csdr(e, r, rate, window_seconds=window, hop_seconds=hop)
    np.testing.assert_allclose(medians.cpu(), np.nanmedian(expected[0], -1), atol=1e-3)
    return expected


@needs_museval
@pytest.mark.parametrize(
    ("seconds", "channels", "window", "hop"),
    [(4.5, 2, 1, 1), (5, 1, 1, 1), (0.6, 2, 1, 1), (4.1, 2, 2, 0.75), (4, 3, 0.5, 1)],
)
def test_it_is_museval_s(seconds, channels, window, hop, device):
    same_as_museval(*(x.to(device) for x in stems(seconds, count=3, channels=channels)), RATE, window, hop)


@needs_museval
def test_it_drops_the_frames_that_museval_drops():
    e, r = stems(6)
    r[0, :, :RATE], e[1, :, RATE : 2 * RATE] = 0, 0
    r[2, 1, 2 * RATE : 3 * RATE] = -r[2, 0, 2 * RATE : 3 * RATE]
    assert np.isnan(same_as_museval(e, r, RATE)).sum() == 4 * 4 * 3
    assert tk.score(e, r, RATE, "csdr")["csdr_dropped"].tolist() == [3] * 4


def same_as_museval_on_each_stem_alone(e, r, rate):
    """SDR and ISR do not depend on the other stems, so museval on one stem is their oracle."""
    frames = tk.bss_eval_v4(e, r, rate, filter_length=8, drop_per_stem=True)
    scores = tk.score(e, r, rate, "csdr(drop_per_stem=True)")
    for stem in range(len(r)):
        sdr, isr = oracles.museval(e[stem, None], r[stem, None], rate, taps=8)[:2, 0]
        np.testing.assert_allclose(frames.sdr[stem], sdr, atol=1e-3)
        np.testing.assert_allclose(frames.isr[stem], isr, atol=1e-3)
        assert scores["csdr"][stem].item() == pytest.approx(np.nanmedian(sdr), abs=1e-3)
        assert scores["csdr_dropped"][stem] == np.isnan(sdr).sum()


@needs_museval
def test_frames_can_be_dropped_for_each_stem_alone():
    e, r = stems(4)
    r[0, :, : 2 * RATE], r[1, :, 3 * RATE :], e[2, :, 2 * RATE : 3 * RATE] = 0, 0, 0
    assert tk.csdr(e, r, RATE).isnan().all()
    same_as_museval_on_each_stem_alone(e, r, RATE)


@needs_museval
def test_real_music_with_frames_dropped_for_each_stem_alone(song):
    e = separated(song)
    assert tk.csdr(e, song, 48_000).isnan().all()
    same_as_museval_on_each_stem_alone(e, song, 48_000)


def test_a_frame_that_museval_keeps_has_the_same_ratios_with_either_rule():
    e, r = stems(3)
    r[0, :, :RATE] = 0
    together, alone = (torch.stack(tk.bss_eval_v4(e, r, RATE, filter_length=8, drop_per_stem=x)) for x in (False, True))
    assert_close(alone[..., 1:], together[..., 1:])
    assert alone[:, 0, 0].isnan().all() and alone[:, 1:, 0].isfinite().all()


def test_sir_by_name_leaves_out_the_frames_in_which_a_stem_sounds_alone():
    e, r = stems(5, count=2)
    r[1, :, : 3 * RATE] = 0
    frames = tk.bss_eval_v4(e, r, RATE, filter_length=8, drop_per_stem=True).sir
    by_name = tk.score(e, r, RATE, "sir(filter_length=8, drop_per_stem=True)")["sir"]
    assert frames[0].isfinite().all()
    assert_close(by_name, frames[:, 3:].mean(-1))


@needs_museval
def test_real_music_with_the_whole_filter(song):
    r = song[[1, 4], :, 15 * 48_000 : 18 * 48_000]
    assert np.isnan(same_as_museval(separated(r), r, 48_000, taps=512)).any()


def test_a_silent_or_muted_stem_takes_no_frames(device):
    e, r = (x.to(device) for x in stems())
    alone = tk.bss_eval_v4(e[1:], r[1:], RATE, filter_length=16)
    e[0, :, :RATE], r[0] = 0, 0
    for got, expected in zip(tk.bss_eval_v4(e, r, RATE, filter_length=16), alone, strict=True):
        assert got[0].isnan().all()
        assert_close(got[1:], expected)
    e[1] = 0
    muted = tk.bss_eval_v4(e, r, RATE, filter_length=16)
    assert [ratio[1].mean().item() for ratio in muted] == pytest.approx([0, 0, -120, -120], abs=1e-4)
    assert_close(muted.sar[2:], alone.sar[1:])
    assert tk.usdr(e, r).isnan().tolist() == tk.csdr(e, r, RATE).isnan().tolist() == [True, False, False, False]


def test_a_padded_batch_equals_its_tracks_and_a_nan_stays_in_its_own(device):
    e, r = (torch.stack([x] * 3).to(device) for x in stems())
    lengths = [36_000, 20_000, 5000]
    alone = [tk.bss_eval_v4(e[i, ..., :n], r[i, ..., :n], RATE, filter_length=16) for i, n in enumerate(lengths)]
    e[1, ..., 20_000:], e[0, 2, 0, 5] = math.nan, math.inf
    batch = torch.stack(tk.bss_eval_v4(e, r, RATE, lengths=lengths, filter_length=16), 1)
    for got, expected in zip(batch[1:], map(torch.stack, alone[1:]), strict=True):
        assert_close(got[..., : expected.shape[-1]], expected)
        assert got[..., expected.shape[-1] :].isnan().all()
    assert batch[0, :, 2].isnan().all()
    assert_close(batch[0, :, [0, 1, 3]], torch.stack(alone[0])[:, [0, 1, 3]])


@pytest.mark.parametrize("gain", [1, 0.3])
def test_panned_references_get_a_warning(gain):
    e, r = stems()
    r[0, 1] = gain * r[0, 0]
    with pytest.warns(tk.KudioWarning, match="undetermined"):
        assert torch.stack(tk.bss_eval_v4(e, r, RATE, filter_length=32)).isfinite().all()


def test_usdr_pools_the_channels():
    e, r = (x.double() for x in stems())
    assert_close(tk.usdr(e, r), 10 * ((r.square().sum((1, 2)) + 1e-7) / ((e - r).square().sum((1, 2)) + 1e-7)).log10())
    with pytest.raises(tk.InputError, match="stems, channels, time"):
        tk.usdr(e[0], r[0])


def test_by_name_and_in_an_accumulator():
    e, r = (torch.stack(side) for side in zip(stems(seed=1), stems(seed=2), stems(seed=3), strict=True))
    r[0, 0, :, :RATE] = 0
    scores = tk.score(e, r, RATE, ["csdr", tk.measure("sir", filter_length=16), "pes"])
    assert_close(scores["sir"], tk.bss_eval_v4(e, r, RATE, filter_length=16).sir.nanquantile(0.5, -1))
    assert scores["pes"][0, 0].item() == pytest.approx(10 * e[0, 0, :, :RATE].square().sum().log10().item(), abs=1e-4)
    metric = tk.metrics.Score("csdr", RATE, stems=["v", "d", "b", "o"])
    metric.update(e[:2], r[:2]), metric.update(e[2:], r[2:])
    result, medians = metric.compute(), scores["csdr"].median(0).values
    assert_close(
        [result["csdr/d"], result["csdr"], result["csdr_dropped/b"]], [medians[1], medians.mean(), torch.tensor(1.0)]
    )


@pytest.mark.parametrize(
    "loss",
    [losses.SNRLoss(max_db=30), losses.SISDRLoss(), losses.SDILoss(), losses.SASDRLoss(), losses.L1Loss()],
    ids=lambda loss: type(loss).__name__,
)
@pytest.mark.parametrize(("outputs", "mixtures"), [(4, 2), (3, 3)])
def test_mixit_finds_the_best_of_all_ways(loss, outputs, mixtures, device):
    generator = torch.Generator().manual_seed(0)
    e = (torch.randn(3, outputs, 500, generator=generator) + 0.2).to(device).requires_grad_()
    r = (torch.rand(3, mixtures, outputs, generator=generator) ** 4).to(device) @ e.detach()
    lengths, best = [500, 300, 411], []
    for own, target, length in zip(e, r, lengths, strict=True):
        ways = (
            torch.eye(mixtures, device=device)[:, way] for way in itertools.product(range(mixtures), repeat=outputs)
        )
        best.append(min(loss(way @ own[:, :length], target[:, :length]) for way in ways))
    r = r.clone()
    r[1, :, 300:] = math.nan
    got, expected = losses.MixITLoss(loss)(e, r, lengths), torch.stack(best).mean()
    assert_close(got, expected)
    assert_close(torch.autograd.grad(got, e), torch.autograd.grad(expected, e))


@pytest.mark.slow
def test_mixit_compiles_keeps_the_rule_and_states_its_limit():
    torch.compiler.reset()
    e, loss = torch.randn(2, 4, 400), losses.MixITLoss(losses.SNRLoss(max_db=30))
    r = torch.stack([e[:, 0] + e[:, 3], e[:, 1] + e[:, 2]], 1)
    assert torch.compile(loss, fullgraph=True, backend="eager")(e, r).item() == pytest.approx(-30, abs=1e-3)
    assert loss(e, r, [400, 0]).item() == pytest.approx(-30, abs=1e-3)
    e[0, 0, 0] = math.nan
    assert loss(e, r).isnan()
    with pytest.raises(tk.InputError, match="65536"):
        loss(torch.randn(17, 400), r[0])


def test_mixit_cannot_hide_outputs_in_a_silent_mixture():
    x, noise = torch.randn(2, 999)
    assert losses.MixITLoss(losses.SNRLoss())(torch.stack([x, 100 * noise]), torch.stack([x, 0 * x])) > 30


def test_a_stem_that_sounds_in_no_frame_is_skipped_alone():
    e, r = stems()
    r[0, :, : 4 * RATE] = 0
    assert tk.csdr(e, r, RATE).isnan().tolist() == [True, False, False, False]


def test_aligning_stems_forgives_the_delay_and_no_more():
    e, r = stems()
    e[0, :, 20_000:] = 0
    lengths = ([20_090, 36_090, 36_090, 36_090], 36_000)
    found = tk.score(torch.nn.functional.pad(e, (90, 0)), r, RATE, "usdr", lengths=lengths, align=True)
    assert_close(found["usdr"][1:], tk.usdr(e, r)[1:])
    assert found["usdr"][0] < tk.usdr(e, r)[0] + 1e-4


def test_bss_eval_v4_launches_no_more_for_more_frames():
    launches = []
    for seconds in (3, 30):
        stems = torch.randn(2, 2, seconds * 1000, generator=torch.Generator().manual_seed(0))
        with Operations() as operations:
            tk.bss_eval_v4(stems + 0.1 * stems.flip(0), stems, 1000, filter_length=8)
        launches.append(len(operations.seen))
    assert launches[1] <= launches[0] + 5
