"""`framewise` against a loop over frames, and its grid against that of PES and EPS."""

import functools
import math

import pytest
import torch

import torch_kudio as tk
from torch_kudio.functional import frames as frames_module


def pair(*shape, device="cpu"):
    r, noise = torch.randn(2, *shape, generator=torch.Generator().manual_seed(0)).to(device)
    return r + torch.linspace(0.05, 1, shape[-1], device=device) * noise, r


def loop(metric, e, r, frame_length, hop_length, **options):
    cuts = [slice(start, start + frame_length) for start in range(0, r.shape[-1] - frame_length + 1, hop_length)]
    return torch.stack([metric(e[..., cut], r[..., cut], **options) for cut in cuts], -1)


def mean_error(e, r):
    return (e - r).abs().mean(-1)


@pytest.mark.parametrize("grid", [(500, 500), (500, 130), (200, 700), (2003, 1)], ids=str)
@pytest.mark.parametrize(
    ("metric", "options"),
    [(tk.si_sdr, {}), (tk.snr, {"zero_mean": True}), (tk.sdr, {"filter_length": 8}), (tk.sa_sdr, {}), (mean_error, {})],
    ids=["si_sdr", "snr", "sdr", "sa_sdr", "foreign"],
)
def test_equals_a_loop_over_frames(device, metric, options, grid):
    e, r = pair(3, 2, 2003, device=device)
    got = tk.framewise(metric, e, r, frame_length=grid[0], hop_length=grid[1], **options)
    torch.testing.assert_close(got, loop(metric, e, r, *grid, **options))


def test_stoi_takes_its_sample_rate():
    e, r = (x[0] for x in tk.samples.noisy_pair(clips=1))
    got = tk.framewise(tk.stoi, e, r, frame_length=16000, sample_rate=16000)
    assert got.isfinite().all()
    torch.testing.assert_close(got, loop(tk.stoi, e, r, 16000, 16000, sample_rate=16000))


@pytest.mark.parametrize("budget", [1, 2500, 2**24])
@pytest.mark.parametrize("metric", [tk.si_sdr, tk.sa_sdr, mean_error])
def test_frames_in_the_padding_are_nan_and_get_no_gradient(monkeypatch, metric, budget):
    monkeypatch.setattr(frames_module, "SAMPLE_BUDGET", budget)
    e, r = pair(3, 2, 1000)
    expected = loop(metric, e, r, 200, 100)
    e[1, :, 650:], r[2] = math.nan, math.inf
    expected[1, ..., 5:], expected[2] = math.nan, math.nan
    got = tk.framewise(metric, e.requires_grad_(), r, frame_length=200, hop_length=100, lengths=[1000, 650, 0])
    torch.testing.assert_close(got, expected, equal_nan=True)
    got.nansum().backward()
    assert e.grad[1, :, :600].all() and e.grad.isfinite().all() and not e.grad[1, :, 600:].any()


def test_a_named_tuple_gives_one_of_the_same_kind():
    e, r = pair(2, 1000)
    got = tk.framewise(tk.bss_eval, e, r, frame_length=300, filter_length=4)
    assert isinstance(got, tk.BSSEval)
    for field in range(3):
        expected = loop(lambda a, b, field=field: tk.bss_eval(a, b, filter_length=4)[field], e, r, 300, 300)
        torch.testing.assert_close(got[field], expected)


def test_a_plain_tuple_gives_a_plain_tuple():
    e, r = pair(2, 1000)
    got = tk.framewise(lambda a, b: (tk.snr(a, b), tk.sdi(a, b)), e, r, frame_length=300)
    torch.testing.assert_close(got, (loop(tk.snr, e, r, 300, 300), loop(tk.sdi, e, r, 300, 300)))


def test_pit_per_frame_follows_a_swap_of_sources():
    e, r = pair(1, 2, 900)
    e[..., 300:600] = e[..., 300:600].flip(1)
    got = tk.framewise(functools.partial(tk.pit, tk.si_sdr), e, r, frame_length=300, lengths=[700])
    assert got.permutation[0, :, :2].tolist() == [[0, 1], [1, 0]]
    assert got.scores[..., :2].min() > 0 and got.scores[..., 2].isnan().all()


@pytest.mark.parametrize("shape", [(1000,), (3, 1000)], ids=str)
def test_many_short_frames_are_not_taken_for_channels(shape):
    e, r = pair(*shape)
    signal, noise = (x.unfold(-1, 4, 4).double().square().sum(-1) for x in (r, e - r))
    got = tk.framewise(tk.snr, e, r, frame_length=4)
    torch.testing.assert_close(got, 10 * (signal / noise).log10().float(), atol=1e-4, rtol=0)


def test_a_signal_shorter_than_a_frame_has_no_frames():
    e, r = pair(3, 2, 100)
    assert tk.framewise(tk.sdr, e, r, frame_length=101).shape == (3, 2, 0)
    assert tk.framewise(tk.sa_sdr, e, r, frame_length=101, lengths=[100, 5, 0]).shape == (3, 0)
    assert tk.framewise(tk.snr, e[0, 0], r[0, 0], frame_length=101).shape == (0,)


@pytest.mark.parametrize("metric", [lambda e, r: (e - r).mean(), lambda e, r: e - r, lambda e, r: 1.0])
def test_a_metric_must_return_one_value_per_item(metric):
    with pytest.raises(tk.InputError, match="one value per item"):
        tk.framewise(metric, *pair(2, 1000), frame_length=300)


def assert_every_frame_is_covered(e, r, **grid):
    sdr = tk.framewise(tk.sdr, e, r, **grid)
    silent = tk.silent_frames(e, r, include_silent_reference=False, **grid)
    scored = sdr > -119.99
    assert (scored.int() + silent.pes.isfinite() + silent.eps.isfinite() == 1).all()
    assert torch.equal(sdr.isnan(), silent.silent_reference)
    assert scored.any() and silent.silent_reference.any() and silent.silent_estimate.any()
    return silent


def test_sdr_pes_and_eps_share_out_the_frames(device):
    e, r = pair(2, 9000, device=device)
    r[:, 500:3500], e[0, 2000:6000] = 0, 0
    assert_every_frame_is_covered(e, r, frame_length=1000, hop_length=700)


def test_sdr_pes_and_eps_cover_every_frame_of_a_song(recordings):
    soundfile = pytest.importorskip("soundfile")
    voice, drums = (
        torch.from_numpy(soundfile.read(recordings / "music" / f"{name}.flac", dtype="float32")[0].T)
        for name in ("vox_lead", "breakbeat")
    )
    estimate = voice + 0.1 * drums
    estimate[:, 12 * 48000 : 14 * 48000] = 0
    silent = assert_every_frame_is_covered(estimate, voice, frame_length=48000)
    assert silent.pes.shape == (2, 20)
    assert silent.silent_reference[:, :5].all() and silent.silent_estimate[:, 12:14].all()


@pytest.mark.parametrize("metric", [tk.snr, tk.sa_sdr, lambda e, r: tk.si_sdr(2 * e, r)])
def test_short_frames_of_many_items_are_not_taken_for_channels(metric):
    e, r = pair(32, 40)
    got = tk.framewise(metric, e, r, frame_length=4)
    torch.testing.assert_close(got, loop(metric, *(x.repeat_interleave(5, -1) for x in (e, r)), 20, 20))
    with pytest.raises(tk.InputError, match="time must be last"):
        metric(e[:, :4], r[:, :4])


@pytest.mark.slow
def test_short_frames_of_many_items_compile():
    e, r = pair(32, 40)
    function = functools.partial(tk.framewise, tk.snr, frame_length=4)
    torch.testing.assert_close(torch.compile(function, fullgraph=True, backend="eager")(e, r), function(e, r))
    with pytest.raises(tk.InputError, match="time must be last"):
        tk.snr(e[:, :4], r[:, :4])


def test_a_name_is_not_a_metric():
    with pytest.raises(tk.InputError, match="needs a function"):
        tk.framewise("sdr", *pair(100), frame_length=50)
