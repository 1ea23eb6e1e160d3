"""What the calling convention and the rule for bad items promise, for every case in the table."""

import importlib
import math

import numpy as np
import pytest
import torch

import torch_kudio as tk
from torch_kudio.catalog import CATALOG
from torch_kudio.catalog.selection import built_in_entries
from torch_kudio.catalog.signatures import has_formula
from torch_kudio.primitives import numerics

from ..support.cases import CASES, LENGTHS, LOSS_CASES, TIME, assert_same, signals, with_gradients

every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
every_loss = pytest.mark.parametrize("case", LOSS_CASES, ids=lambda case: case.name)


def test_every_metric_is_in_the_catalog():
    """That gives it the tests in test_by_name.py."""
    metrics = [name for name in tk.__all__ if has_formula(getattr(tk, name))]
    assert "stoi" in metrics and [name for name in metrics if not built_in_entries(getattr(tk, name))] == []


def test_every_metric_and_loss_has_a_case():
    without_gradient = {
        "pesq",
        "pesq_wb",
        "pesq_nb",
        "pesq_pooled",
        "csig",
        "cbak",
        "covl",
        "ssnr",
        "llr",
        "wss",
        "mcd",
        "csdr",
        "isr",
        "fw_segsnr",
        "cepstral_distance",
        "srmr",
        "visqol_speech",
        "visqol_lattice",
        "visqol_audio",
    }
    with_a_model = {"dnsmos", "nisqa", "distill_mos", "speaker_similarity", "wer", "cer"}
    tested = {case.entry.source for case in CASES if case.entry} | {CATALOG["sir"].source}  # The case "bss_eval".
    assert {name for name, entry in CATALOG.items() if entry.source not in tested} == without_gradient | with_a_model
    own_files = {"ConsistencyLoss", "DNSMOSLoss", "MixITLoss", "Loss"}  # They are not of pairs.
    assert set(tk.losses.__all__) - own_files == {type(case.loss()).__name__ for case in LOSS_CASES}


@pytest.fixture
def launches(device, monkeypatch):
    """The kernels that have run."""
    kernel, seen = importlib.import_module(f"torch_kudio.kernels.{device.type}.launch").Kernel, []
    launch = kernel.__call__
    monkeypatch.setattr(kernel, "__call__", lambda self, *given, **more: seen.append(launch(self, *given, **more)))
    return seen


@every_case
def test_a_padded_batch_equals_its_items(case, device, form):
    e, r = signals(device)
    for index, length in enumerate(LENGTHS):
        e[index, :, length:], r[index, :, length:] = math.nan, math.inf
    value, *grads = with_gradients(case.function, e, r, torch.tensor(LENGTHS, device=device))
    assert value.isfinite().all() and value.dtype == torch.float32 and value.device == e.device
    for index, length in enumerate(LENGTHS):
        alone = with_gradients(case.function, e[index, :, :length], r[index, :, :length])
        assert_same((value[index], *(grad[index, :, :length] for grad in grads)), alone, case.tolerance)
        assert not any(grad[index, :, length:].any() for grad in grads)


@pytest.mark.parametrize("case", [case for case in CASES if not case.has_kernel], ids=lambda case: case.name)
def test_a_case_without_a_kernel_launches_none(case, device, launches):
    with_gradients(case.function, *signals(device), LENGTHS)
    assert not launches


@pytest.mark.parametrize("case", [case for case in CASES if case.has_kernel], ids=lambda case: case.name)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_fused_equals_plain(case, device, dtype, launches, monkeypatch):
    e, r = signals(device, dtype)
    functions = [case.function, *([case.loss()] if case.loss else [])]
    fused = []
    for function in functions:
        launches.clear()
        fused.append(with_gradients(function, e, r, LENGTHS))
        assert len(launches) >= 2  # Forward and backward.
    launches.clear()
    monkeypatch.setenv("TORCH_KUDIO_KERNELS", "0")
    for function, got in zip(functions, fused, strict=True):
        tolerances = (case.tolerance,) if dtype == torch.float32 else (1e-9, 1e-7)
        assert got[0].dtype == dtype
        assert_same(got, with_gradients(function, e, r, LENGTHS), *tolerances)
    assert not launches


@every_case
def test_devices_without_float64(case, monkeypatch):
    if case.name in ("sdr", "bss_eval", "pit_other"):
        pytest.skip("BSS-eval moves to the CPU there")
    e, r = signals()
    expected = with_gradients(case.function, e, r, LENGTHS)
    monkeypatch.setenv("TORCH_KUDIO_KERNELS", "0")
    monkeypatch.setattr(numerics, "WITHOUT_FLOAT64", ("cpu",))
    assert_same(with_gradients(case.function, e, r, LENGTHS), expected, case.tolerance)


@every_case
@pytest.mark.parametrize("dtypes", [(torch.bfloat16, torch.float32), (torch.float16, torch.float16)], ids=str)
def test_half_precision_scores_the_samples_it_holds(case, device, dtypes):
    e, r = (x.to(dtype) for x, dtype in zip(signals(device), dtypes, strict=True))
    value, e_grad, _ = with_gradients(case.function, e, r, LENGTHS)
    expected = with_gradients(case.function, e.float(), r.float(), LENGTHS)
    assert e_grad.dtype == e.dtype
    assert_same((value, e_grad.float()), expected[:2], case.tolerance, 2e-2)


@every_case
def test_autocast_and_tf32_change_nothing(case, device, form):
    e, r = signals(device)
    expected = case.function(e, r, lengths=LENGTHS)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(device.type, torch.bfloat16):
            assert torch.equal(case.function(e, r, lengths=LENGTHS), expected)
    finally:
        torch.set_float32_matmul_precision("highest")


@every_case
def test_pcm_arrays_and_strided_views(case):
    e, r = ((x * 32768).round().short() for x in signals())
    expected = case.function(e / 32768, r / 32768)
    backwards = np.ascontiguousarray(e.numpy()[..., ::-1]).astype(">i2")[..., ::-1]
    backwards.flags.writeable = False
    assert torch.equal(case.function(backwards, r.int() << 16), expected)

    spread = torch.stack([e, r], -1) / 32768
    before = spread.clone()
    torch.testing.assert_close(case.function(spread[..., 0], spread[..., 1]), expected, atol=case.tolerance, rtol=0)
    assert torch.equal(spread, before)


@every_case
def test_an_axis_of_size_one_broadcasts(case, device):
    e, r = signals(device)
    expected = with_gradients(case.function, e, r[:1].repeat(3, 1, 1))
    assert_same(with_gradients(case.function, e, r[:1]), (*expected[:2], expected[2].sum(0, True)), case.tolerance)


@every_case
def test_the_level_of_a_recording_does_not_matter(case, device):
    if (
        case.distance
        or case.name.startswith(("segsnr", "pes", "eps", "lsd", "usdr", "phase", "nsim"))
        or case.name == "fitted_l1"
    ):
        pytest.skip("its value or its guard is absolute")
    e, r = signals(device)
    for gain in (2.0**-20, 2.0**13, *((2.0**-90, 2.0**90) if "stoi" in case.name else ())):
        torch.testing.assert_close(case.function(e * gain, r * gain), case.function(e, r), atol=case.tolerance, rtol=0)


@every_case
def test_empty_input(case, device):
    e, r = signals(device)
    shape = case.function(e, r).shape
    assert case.function(e[:0], r[:0]).shape == (0, *shape[1:])
    if case.name != "framewise":
        assert case.function(e[..., :0], r[..., :0]).isnan().all()
    if case.loss:
        for cut in (slice(0), (..., slice(0))):
            assert with_gradients(case.loss(), e[cut], r[cut])[0] == 0


@every_case
@pytest.mark.parametrize("reason", ["silent", "length 0"])
def test_an_unscorable_item_is_skipped(case, device, form, reason):
    e, r = signals(device)
    lengths = [TIME, 0, TIME] if reason == "length 0" else None
    if reason == "silent" and case.distance:
        r[1] = 0
        value, e_grad, r_grad = with_gradients(case.function, e, r)
        assert all(x.isfinite().all() for x in (value, e_grad, r_grad)) and (e_grad[1] * e[1]).sum() > 0
        return
    if reason == "silent":
        if case.about_silence:  # No frame applies instead.
            e[1], r[1] = e[1] + 1, r[1] + 1
        else:
            r[1] = 0
    value, *grads = with_gradients(case.function, e, r, lengths)
    assert value[1].isnan().all() and not any(grad[1].any() for grad in grads)
    assert_same([x[::2] for x in (value, *grads)], with_gradients(case.function, e[::2], r[::2]), case.tolerance)

    if case.loss:
        if case.name == "eps":
            r[1] = 0
        loss, *grads = with_gradients(case.loss(), e, r, lengths)
        assert not any(grad[1].any() for grad in grads)
        assert_same((loss, *(x[::2] for x in grads)), with_gradients(case.loss(), e[::2], r[::2]), case.tolerance)
        assert not case.loss(reduction="none")(e, r, lengths)[1].any()
        assert not any(x.any() for x in with_gradients(case.loss(), e[1:2], r[1:2], lengths and [0]))


@every_case
def test_a_muted_estimate_is_scored(case, device, form):
    e, r = signals(device)
    e[1] = 0
    value, *grads = with_gradients(case.function, e, r)
    assert all(x.isfinite().all() for x in (value, *grads))
    if case.entry and case.entry.muted is not None:
        assert value[1].tolist() == pytest.approx([case.entry.muted] * 2, abs=1e-6)
    if case.loss:
        assert all(x.isfinite().all() for x in with_gradients(case.loss(), e, r))


@every_case
@pytest.mark.parametrize(("side", "bad", "place"), [(0, math.nan, -1), (1, math.inf, 1700), (1, math.nan, -1)])
def test_a_non_finite_item_fails_alone(case, device, form, side, bad, place):
    pair = signals(device)
    expected = with_gradients(case.function, *pair, LENGTHS)
    pair[side][1, :, 1700 if case.name == "framewise" else place % LENGTHS[1]] = bad
    got = with_gradients(case.function, *pair, LENGTHS)
    assert got[0][1].isnan().all()
    assert_same([x[::2] for x in got], [x[::2] for x in expected], case.tolerance)
    if case.loss:
        for silent in (False, True):  # Divergence shows even where the item would be skipped.
            if silent and side == 0:
                pair[1][1] = 0
            loss, e_grad, _ = with_gradients(case.loss(), *pair, LENGTHS)
            assert loss.isnan() and e_grad[1].isnan().any() and e_grad[::2].isfinite().all()
            assert not e_grad[1, :, LENGTHS[1] :].any()


@every_case
def test_a_nan_gradient_does_not_enter_a_skipped_item(case, device, form):
    e, r = signals(device)
    e.requires_grad_()
    value = case.function(e, r, lengths=[TIME, 0, TIME])
    value.square().nanmean().backward()
    assert e.grad.isfinite().all()


@every_loss
def test_reductions_agree_with_the_function(case, device):
    e, r = signals(device)
    each = case.loss(reduction="none")(e, r, LENGTHS)
    torch.testing.assert_close(case.loss(reduction="sum")(e, r, LENGTHS), each.sum())
    torch.testing.assert_close(case.loss()(e, r, LENGTHS), each.mean())
    assert not case.loss().state_dict()
    value = case.function(e, r, lengths=LENGTHS)
    if case.name == "si_sdr-capped":
        torch.testing.assert_close(each, 10 * torch.log10(10 ** (-value / 10) + 10**-1.23))
    elif case.name != "eps":
        torch.testing.assert_close(each, value if case.lower_is_better else int("stoi" in case.name) - value)


@every_case
def test_bad_shapes_are_refused(case):
    e, r = signals()
    with pytest.raises(tk.InputError, match=r"\(3, 2, 12000\).*\(3, 12000\)"):
        case.function(e, r[:, 0])
    with pytest.raises(tk.InputError, match="time, channels"):
        case.function(e.mT, r.mT)
    with pytest.raises(tk.InputError, match="whole numbers"):
        case.function(e, r, lengths=[1.0, 0.5, 0.9])
