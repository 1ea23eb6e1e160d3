"""pystoi, mir_eval and users' scorers as callbacks, under the calling convention and the rule for bad items."""

import functools
import math
import sys
import threading
import warnings

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import torch_kudio as tk
from torch_kudio import callbacks, samples
from torch_kudio.formulas import scores_of

RATE = 16_000
MUTED = {"pesq": 1.0, "stoi": 0.0, "estoi": 0.0, "sdr": -120.0, "wrap": -7.0}
PACKAGES = {"pesq": "pesq", "stoi": "pystoi", "estoi": "pystoi", "sdr": "mir_eval"}


@pytest.fixture(params=list(MUTED))
def name(request):
    pytest.importorskip(PACKAGES.get(request.param, "joblib"))
    return request.param


@pytest.fixture
def measure(name):
    """Each callback as `(estimate, reference, **options) -> Scores`."""
    if name == "wrap":
        return functools.partial(scores_of, callbacks.wrap(lambda e, r: np.abs(e - r).mean(), muted=MUTED[name]))
    function = functools.partial(scores_of, getattr(callbacks, name))
    return function if name == "sdr" else functools.partial(function, sample_rate=RATE)


@pytest.fixture
def pair():
    return samples.noisy_pair(clips=4, seconds=1.5)


def test_a_padded_batch_equals_its_items_with_any_number_of_workers(measure, pair):
    e, r = pair
    lengths = [24000, 17001, 20000, 23000]
    alone = torch.stack([measure(e[i, :n], r[i, :n], workers=0).value for i, n in enumerate(lengths)])
    for i, n in enumerate(lengths):
        e[i, n:], r[i, n:] = math.nan, math.inf
    assert alone.isfinite().all()
    for workers in (1, 2):
        assert_close(measure(e, r, lengths=lengths, workers=workers).value, alone, rtol=0, atol=1e-6)


def test_the_rule_for_bad_items(name, measure, pair):
    e, r = (signal[:1].repeat(7, 1) for signal in pair)
    r[1], e[2], e[3, 5], r[4, 5], e[6], r[6] = 0, 0, math.nan, math.inf, 0, 0
    scores = measure(e, r, lengths=[24000] * 5 + [0, 24000])
    assert scores.skipped.tolist() == [False, True, False, False, False, True, True]
    assert scores.failed.tolist() == [False, False, False, True, True, False, False]
    assert scores.value[2] == MUTED[name]
    assert scores.value[0] == measure(e[0], r[0]).value


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_dtypes_and_devices(measure, pair, dtype, device):
    e, r = (signal[0].to(device, dtype).requires_grad_() for signal in pair)
    with torch.autocast(device.type, torch.bfloat16):
        value = measure(e, r).value
    assert (value.device.type, value.shape, value.requires_grad) == (device.type, (), False)
    assert value.dtype == torch.promote_types(dtype, torch.float32)
    assert value.item() == pytest.approx(measure(e.cpu().double(), r.cpu().double()).value.item(), abs=1e-5)


def test_leading_axes_broadcast_and_may_be_empty(measure, pair):
    e, r = pair
    value = measure(torch.stack([e[:2], r[:2] + 0.1 * e[:2]], 1), r[:2, None]).value
    assert value.shape == (2, 2)
    assert_close(value[:, 0], measure(e[:2].numpy(), r[:2].numpy()).value)
    assert measure(e[:0], r[:0]).value.shape == (0,)
    with pytest.raises(tk.InputError, match=r"\(4, 1, 24000\).*\(4, 24000\)"):
        measure(e[:, None], r)


@pytest.mark.parametrize("extended", [False, True])
def test_stoi_is_pystoi_and_leaves_numpy_s_random_state(pair, extended):
    pystoi = pytest.importorskip("pystoi")
    e, r = (signal[0].double() for signal in pair)
    function = callbacks.estoi if extended else callbacks.stoi
    assert function(e, r, RATE).item() == pytest.approx(pystoi.stoi(r.numpy(), e.numpy(), RATE, extended), abs=1e-12)
    e[4000:20000] = 0  # pystoi's ESTOI fills such a hole with random numbers.
    before = np.random.get_state()[1].copy()
    assert function(e, r, RATE, workers=0) == function(e, r, RATE)
    assert (np.random.get_state()[1] == before).all()


def test_too_little_speech_is_skipped_not_given_pystoi_s_stand_in():
    pytest.importorskip("pystoi")
    r = torch.zeros(2, 2 * RATE)
    r[:, :3200] = samples.speech()[0][8000:11200]
    assert scores_of(callbacks.stoi, r, r, RATE, lengths=[2 * RATE, 100]).skipped.all()


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_sdr_is_mir_eval_up_to_the_ceiling(pair):
    separation = pytest.importorskip("mir_eval.separation")
    e, r = (signal[0].double() for signal in pair)
    assert callbacks.sdr(e, r).item() == pytest.approx(separation.bss_eval_sources(r.numpy(), e.numpy())[0][0])
    assert callbacks.sdr(0.5 * r, r) == 120


def test_a_missing_package_names_its_install_command(name, measure, pair, monkeypatch):
    for module in ("pesq", "pystoi", "mir_eval.separation"):
        monkeypatch.setitem(sys.modules, module, None)
    if name == "wrap":
        assert measure(*pair).value.isfinite().all()
    else:
        with pytest.raises(tk.DependencyError, match=f"pip install '?{PACKAGES[name]}"):
            measure(*pair)


def test_wrap_gives_float64_copies_estimate_first():
    def scorer(estimate, reference):
        assert estimate.dtype == reference.dtype == np.float64
        estimate -= 2 * reference
        return estimate.sum()

    e, r = torch.full((2, 40), 5.0, dtype=torch.float64), torch.ones(2, 40)
    assert callbacks.wrap(scorer, workers=0)(e, r, lengths=[40, 10]).tolist() == [120, 30]
    assert (e == 5).all()
    assert callbacks.wrap(scorer, workers=0)(0 * e, r).tolist() == [-80, -80]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_scorer_that_raises_or_returns_no_number_fails_its_item(workers):
    def fussy(estimate, reference):
        return {0: 0.5, 1: math.nan, 2: None}[estimate[0]]

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        scores = functools.partial(scores_of, callbacks.wrap(fussy))(
            torch.arange(4.0)[:, None].expand(4, 50), torch.ones(4, 50), workers=workers
        )
    assert scores.failed.tolist() == [False, True, True, True]
    messages = [str(warning.message) for warning in caught]
    assert "fussy is NaN for item 1" in messages[0]
    assert "item 3" in messages[2]
    assert "KeyError" in messages[2]


def test_wrap_refuses_what_it_cannot_run():
    lock = threading.Lock()
    locked = callbacks.wrap(lambda e, r: lock.locked())
    with pytest.raises(tk.InputError, match="workers=0"):
        locked(torch.ones(50), torch.ones(50))
    assert locked(torch.ones(50), torch.ones(50), workers=0) == 0
    for options in ({"timeout": 0}, {"workers": -1}, {"workers": 1.5}):
        with pytest.raises(tk.InputError, match=next(iter(options))):
            callbacks.wrap(max, **options)
    with pytest.raises(tk.InputError, match="function"):
        callbacks.wrap("stoi")


def test_a_wrapped_scorer_serves_pit_and_framewise(pair):
    error = callbacks.wrap(lambda e, r: np.abs(e - r).max(), workers=0)
    r = pair[1][:3]
    assert tk.pit(error, r[[2, 0, 1]], r, maximize=False).permutation.tolist() == [1, 2, 0]
    assert_close(tk.framewise(error, r + 0.25, r, frame_length=12000), torch.full((3, 2), 0.25))


@pytest.mark.parametrize("muted", ["worst", float("nan")])
def test_wrap_refuses_a_muted_score_that_is_no_number(muted):
    with pytest.raises(tk.InputError, match="muted"):
        tk.callbacks.wrap(min, muted=muted)
