"""Every case under autograd's checks, `torch.func` and `torch.compile`."""

import pytest
import torch
import torch.utils.checkpoint
from torch.autograd import forward_ad

import torch_kudio as tk

from ..support.cases import CASES, LENGTHS, LOSS_CASES, assert_same, signals, with_gradients

every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
every_loss = pytest.mark.parametrize("case", LOSS_CASES, ids=lambda case: case.name)
pytestmark = pytest.mark.filterwarnings("ignore:There is a performance drop", "ignore:Torchinductor does not support")


def on_few_parameters(function, device):
    """The function of a few weights on random directions, which keeps exact zeros and full Jacobians affordable."""
    e, r = (x[:2] for x in signals(device, torch.float64))
    directions = torch.randn(2, 2, *e.shape, generator=torch.Generator().manual_seed(0), dtype=e.dtype).to(device)

    def of_weights(a, b):
        moved = [
            x + 1e-3 * (x != 0) * (w[:, None, None, None] * d).sum(0)
            for x, w, d in zip((e, r), (a, b), directions, strict=True)
        ]
        return 1e3 * function(*moved, lengths=LENGTHS[:2])

    return of_weights, tuple(torch.full((2,), 0.1, dtype=e.dtype, device=device, requires_grad=True) for _ in "er")


@every_case
def test_gradcheck_and_gradgradcheck(case, device):
    for function in [case.function, *([case.loss()] if case.name in ("eps", "si_sdr-capped") else [])]:
        function, weights = on_few_parameters(function, device)
        assert torch.autograd.gradcheck(function, weights, eps=1e-5, atol=2e-5, nondet_tol=1e-9)
        assert torch.autograd.gradgradcheck(function, weights, eps=1e-5, atol=2e-5, nondet_tol=1e-9, fast_mode=True)


@every_loss
def test_func_grad_and_jvp(case, device):
    e, r = signals(device, torch.float64)
    loss, tangent = case.loss(), torch.sin(torch.arange(e.numel(), device=device)).reshape(e.shape).double()
    value, *grads = with_gradients(loss, e, r, LENGTHS)
    assert_same((value, *torch.func.grad(loss, (0, 1))(e, r, LENGTHS)), (value, *grads), 0, 1e-7)
    expected = (grads[0] * tangent).sum()
    torch.testing.assert_close(torch.func.jvp(lambda x: loss(x, r, LENGTHS), (e,), (tangent,))[1], expected)
    with forward_ad.dual_level():
        torch.testing.assert_close(
            forward_ad.unpack_dual(loss(forward_ad.make_dual(e, tangent), r, LENGTHS))[1], expected
        )


@every_case
def test_vmap(case, device):
    e, r = signals(device)
    lengths = torch.tensor(LENGTHS, device=device)
    mapped = torch.func.vmap(lambda x, y, n: case.function(x, y, lengths=n))(e, r, lengths)
    torch.testing.assert_close(mapped, case.function(e, r, lengths=lengths), atol=case.tolerance, rtol=0)


# One of each family: the others differ from these only in options.
FAMILIES = (
    "si_sdr-capped",
    "sa_sdr",
    "segsnr-odd",
    "eps",
    "estoi",
    "sdr",
    "bss_eval",
    "stft_distance",
    "mel_distance",
    "lsd",
    "l1",
)
FAMILIES += ("complex_l1", "fitted_l1-unit", "phase", "nsim", "weighted", "compressed_mse-window")
FAMILIES += ("mse", "usdr", "sum", "framewise", "pit_ratio", "pit_pooled", "aligned")


@pytest.mark.slow
@pytest.mark.parametrize("case", [case for case in CASES if case.name in FAMILIES], ids=lambda case: case.name)
def test_compiles_as_one_graph(case, device):
    torch.compiler.reset()
    e, r = signals(device)
    lengths, function = torch.tensor(LENGTHS, device=device), case.loss() if case.loss else case.function
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    assert_same(with_gradients(compiled, e, r, lengths), with_gradients(function, e, r, lengths), case.tolerance)
    if case.loss and case.name != "compressed_mse-window":  # A function reads a window's values at each call.
        traced = torch.compile(case.function, fullgraph=True, backend="eager")(e, r, lengths=lengths)
        torch.testing.assert_close(traced, case.function(e, r, lengths=lengths), atol=case.tolerance, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["si_sdr", "segsnr", "stoi", "sdr", "mrstft", "pit_ratio", "aligned"])
def test_compiled_losses_take_batches_of_other_lengths(name):
    if name in ("stoi", "sdr", "aligned") and torch.__version__ < "2.7":
        pytest.skip("this torch cannot trace an FFT with dynamic shapes")
    torch.compiler.reset()
    e, r = signals()
    loss = next(case for case in CASES if case.name == name).loss()
    compiled = torch.compile(loss, fullgraph=True, backend="eager")
    for time in (12000, 11001, 10003):
        torch.testing.assert_close(compiled(e[..., :time], r[..., :time]), loss(e[..., :time], r[..., :time]))


@pytest.mark.slow
def test_inductor(device):
    torch.compiler.reset()
    e, r = signals(device)
    loss, lengths = tk.losses.SISDRLoss(), torch.tensor(LENGTHS, device=device)
    assert_same(
        with_gradients(torch.compile(loss, fullgraph=True), e, r, lengths), with_gradients(loss, e, r, lengths), 1e-5
    )


@every_loss
def test_batched_gradients_and_checkpointing(case):
    e, r = signals()
    loss, expected = case.loss(), with_gradients(case.loss(), e, r)[1]
    e.requires_grad_()
    torch.utils.checkpoint.checkpoint(loss, e, r, use_reentrant=False).backward()
    assert torch.equal(e.grad, expected)
    out = loss(e, r)
    (batched,) = torch.func.vmap(lambda g: torch.autograd.grad(out, e, g))(torch.tensor([1.0, -2.0]))
    assert_same((0, batched), (0, torch.stack([expected, -2 * expected])), case.tolerance)


def test_one_tensor_as_both_signals_under_create_graph():
    e = signals()[0].requires_grad_()
    first = torch.autograd.grad(tk.segmental_snr(e, e).sum() + tk.pes(e, e, frame_length=500, silence_db=0).sum(), e)
    again = torch.autograd.grad(tk.pes(e, e, frame_length=500, silence_db=0).sum(), e, create_graph=True)
    torch.testing.assert_close(first, again)


def test_a_table_built_in_inference_mode_serves_training(form):
    e, r = signals()
    with torch.inference_mode():
        tk.stoi(e, r, 11025)
    assert with_gradients(tk.losses.STOILoss(11025), e, r)[1].any()


@every_case
def test_lengths_may_change_in_place_before_the_backward_pass(case, device):
    e, r = signals(device=device)
    lengths = torch.tensor(LENGTHS, device=device).unsqueeze(-1).repeat(1, 2)

    def changing(e, r, lengths):
        value = case.function(e, r, lengths=lengths)
        lengths //= 2
        return value

    expected = with_gradients(case.function, e, r, lengths)
    assert_same(with_gradients(changing, e, r, lengths), expected, case.tolerance)
