"""PES, EPS and their frames against a loop over the definition, and descent on their losses."""

import itertools
import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import torch_kudio as tk
from torch_kudio import losses


def loop(e, r, frame_length, hop_length, silence_db, partial_frame, include_silent_reference):
    """PES and EPS of each frame, NaN where they do not apply."""
    starts = list(range(0, len(r) - frame_length + 1, hop_length))
    covered = {t for start in starts for t in range(start, start + frame_length)}
    following = len(starts) * hop_length
    if partial_frame and set(range(following, min(following + frame_length, len(r)))) - covered:
        starts.append(following)

    def silent(x):
        return not x.any() if silence_db is None else np.mean(x**2) < 10 ** (silence_db / 10)

    pes, eps = [], []
    for start in starts:
        a, b = e[start : start + frame_length], r[start : start + frame_length]
        pes.append(10 * np.log10(a @ a + 1e-12) if silent(b) else math.nan)
        counts = silent(a) and (include_silent_reference or not silent(b))
        eps.append(10 * np.log10(b @ b + 1e-12) if counts else math.nan)
    return np.array(pes), np.array(eps)


def patchy(seed, items, time, patch):
    """Float32 estimate and reference with stretches that are loud, faint and zero."""
    random = np.random.RandomState(seed)
    levels = random.choice([0, 0, 1e-4, 0.3], (2, items, time // patch + 1)).repeat(patch, -1)[..., :time]
    return (random.randn(2, items, time) * levels).astype(np.float32)


def assert_equals_the_loop(e, r, lengths, device, **options):
    pair = [torch.from_numpy(x).to(device) for x in (e, r)]
    frames = [x.cpu().numpy() for x in tk.silent_frames(*pair, lengths=lengths, **options)]
    for_pes = {name: value for name, value in options.items() if name != "include_silent_reference"}
    means = tk.pes(*pair, lengths=lengths, **for_pes), tk.eps(*pair, lengths=lengths, **options)
    count = len(loop(e[0], r[0], **options)[0])
    for item, length in enumerate(lengths):
        for field, values in enumerate(loop(*(x[item, :length].astype(float) for x in (e, r)), **options)):
            values = np.pad(values, (0, count - len(values)), constant_values=math.nan)
            applies = ~np.isnan(values)
            assert_allclose(frames[field][item], values, atol=1e-4, rtol=0)
            assert_array_equal(frames[field + 2][item], applies)
            mean = values[applies].mean() if applies.any() else math.nan
            assert_allclose(means[field][item].item(), mean, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "grid", [(100, 100), (100, 50), (130, 17), (40, 110), (1, 7), (1500, 90), (5000, 5000)], ids=str
)
def test_equals_a_loop_over_frames(device, form, grid):
    e, r = patchy(0, 4, 1003, 170)
    for silence_db, partial_frame, include in itertools.product([None, -60], [False, True], [False, True]):
        options = {"silence_db": silence_db, "partial_frame": partial_frame, "include_silent_reference": include}
        assert_equals_the_loop(e, r, [1003, 700, 99, 0], device, frame_length=grid[0], hop_length=grid[1], **options)


def test_random_grids_equal_the_loop(form):
    hypothesis = pytest.importorskip("hypothesis")
    st = hypothesis.strategies
    options = {
        "frame_length": st.integers(1, 40),
        "hop_length": st.integers(1, 40),
        "silence_db": st.sampled_from([None, -60]),
        "partial_frame": st.booleans(),
        "include_silent_reference": st.booleans(),
    }

    @hypothesis.settings(derandomize=True, deadline=None, max_examples=80, database=None)
    @hypothesis.given(st.integers(1, 90), st.integers(0, 90), st.fixed_dictionaries(options))
    def check(time, length, options):
        assert_equals_the_loop(*patchy(length, 2, time, 19), [time, min(length, time)], "cpu", **options)

    check()


@pytest.mark.parametrize(
    ("time", "frame_length", "hop_length", "whole", "with_partial"),
    [(18, 10, 4, 3, 3), (20, 10, 4, 3, 4), (20, 4, 10, 2, 2), (21, 4, 10, 2, 3), (9, 10, 4, 0, 1)],
)
def test_the_number_of_frames(time, frame_length, hop_length, whole, with_partial):
    grid = {"frame_length": frame_length, "hop_length": hop_length}
    for partial_frame, count in ((False, whole), (True, with_partial)):
        frames = tk.silent_frames(torch.ones(time), torch.zeros(time), partial_frame=partial_frame, **grid)
        assert frames.silent_reference.tolist() == [True] * count


def test_int16_does_not_overflow(form):
    constant, silence = np.full(1000, 256, np.int16), np.zeros(1000, np.int16)
    expected = pytest.approx(10 * math.log10(1000 * (256 / 32768) ** 2), abs=1e-5)
    assert tk.pes(constant, silence, frame_length=1000).item() == expected
    assert tk.eps(silence, constant, frame_length=1000).item() == expected


def test_frames_silent_on_both_sides():
    silence = torch.zeros(100)
    assert tk.pes(silence, silence, frame_length=50).item() == pytest.approx(-120)
    assert tk.eps(silence, silence, frame_length=50).item() == pytest.approx(-120)
    assert tk.eps(silence, silence, frame_length=50, include_silent_reference=False).isnan()


@pytest.mark.parametrize("sample", [1e-8, 1e-30])
def test_one_tiny_sample_is_not_silence(device, form, sample):
    """The tail of a filter or a soft mask decays to such values, whose squares float32 cannot hold."""
    r = torch.zeros(400, device=device)
    r[:100], r[250] = 1e4, sample
    frames = tk.silent_frames(r, r, frame_length=100, hop_length=50)
    assert frames.silent_reference.tolist() == [False, False, True, True, False, False, True]
    assert torch.equal(frames.silent_estimate, frames.silent_reference)


def test_no_frame_applies_in_an_item_that_holds_nan(form):
    e, r = torch.zeros(2, 2, 105)
    e[0, -1] = math.nan  # Past the last whole frame.
    frames = tk.silent_frames(e, r, frame_length=50)
    assert frames.silent_reference.tolist() == frames.silent_estimate.tolist() == [[False, False], [True, True]]
    assert frames.pes[0].isnan().all() and frames.eps[0].isnan().all()


def descended(loss, e, r, steps, rate):
    """The level of each of the estimate's frames in dB full scale, after descent on their gains."""
    gain = torch.zeros(len(e), 1, device=e.device, requires_grad=True)
    optimizer = torch.optim.Adam([gain], rate)
    for _ in range(steps):
        optimizer.zero_grad()
        loss((e * gain.exp()).flatten(), r.flatten()).backward()
        optimizer.step()
    return (10 * (e * gain.detach().exp()).square().mean(-1).log10()).tolist()


def frames_at(levels, device):
    frames = torch.randn(len(levels), 200, generator=torch.Generator().manual_seed(0))
    return (frames / frames.square().mean(-1, True).sqrt() * 10 ** (torch.tensor(levels)[:, None] / 20)).to(device)


def test_eps_loss_raises_wrongly_silent_frames_and_leaves_rightly_silent_ones(device, form):
    e, r = frames_at([-70, -100, -70, -70], device), frames_at([-20, -20, -math.inf, -80], device)
    options = {"frame_length": 200, "silence_db": -60, "include_silent_reference": False}
    assert tk.silent_frames(e.flatten(), r.flatten(), **options).silent_estimate.tolist() == [True, True, False, False]
    levels = descended(losses.EPSLoss(200), e, r, 50, 0.2)
    assert min(levels[:2]) > -55
    assert levels[2:] == pytest.approx([-70, -70], abs=1e-4)


def test_eps_loss_follows_its_formula_and_spares_audible_frames(device):
    e, r = frames_at([-90, -60, -20], device), frames_at([-20, -20, -20], device)
    expected = [40 / (1 + math.exp((level + 60) / 5)) for level in (-90, -60, -20)]
    assert losses.EPSLoss(200, reduction="none")(e, r).tolist() == pytest.approx(expected, abs=1e-3)


def test_pes_loss_lowers_only_what_leaks_into_silence(device, form):
    e, r = frames_at([-30, -30], device), frames_at([-math.inf, -20], device)
    leaked, wanted = descended(losses.PESLoss(200), e, r, 20, 0.2)
    assert leaked < -60 and wanted == pytest.approx(-30, abs=1e-4)


@pytest.mark.parametrize("function", [tk.pes, tk.eps, tk.silent_frames])
@pytest.mark.parametrize(
    ("name", "value"),
    [("frame_length", 0), ("frame_length", 0.5), ("hop_length", -1), ("silence_db", math.nan), ("silence_db", "-60")],
)
def test_bad_options_are_refused(function, name, value):
    with pytest.raises(tk.InputError, match=name):
        function(torch.ones(100), torch.ones(100), **{"frame_length": 10, name: value})
