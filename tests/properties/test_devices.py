"""No host synchronisation, no device mix-ups, few launches, and CUDA graphs."""

import sys
from pathlib import Path

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import torch_kudio as tk
from torch_kudio import losses
from torch_kudio.convention import as_lengths

from ..support.cases import CASES, LENGTHS, LOSS_CASES, RATE, assert_same, signals, with_gradients

every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
FUSED_LOSSES = [losses.SISDRLoss(max_db=30), losses.SNRLoss(), losses.SASDRLoss(), losses.PITLoss(losses.SISDRLoss())]


class Operations(TorchDispatchMode):
    """Records each operation with the size of its result."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if not function.is_view:
            self.seen.append((function.__name__.split(".")[0], result.numel() if torch.is_tensor(result) else 0))
        return result


class HostCopies(TorchFunctionMode):
    """Records the functions that copy a tensor to the host in a way that the dispatcher never sees."""

    def __init__(self):
        super().__init__()
        self.callers = set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        caller = sys._getframe(1).f_code
        in_a_cpu_kernel = Path(caller.co_filename).parent.name == "cpu"  # Those never meet a GPU's tensors.
        if getattr(function, "__name__", "") in ("tolist", "numpy", "__array__", "cpu") and not in_a_cpu_kernel:
            self.callers.add(caller.co_name)
        return function(*args, **(kwargs or {}))


def host_reads(function):
    """What reads values on the host during a call and its backward pass: operations, and the package's functions."""
    with Operations() as operations, HostCopies() as copies:
        with_gradients(function, *signals(), torch.tensor(LENGTHS))
    assert operations.seen
    reading = {"_local_scalar_dense", "nonzero", "masked_select", "equal"}
    return {name for name, _ in operations.seen if name in reading} | copies.callers


def delays(e, r, lengths=None):
    bounded = tk.find_delay(e, r, RATE, max_seconds=0.05, lengths=lengths)
    return tk.find_delay(e, r, RATE, fractional=True, lengths=lengths).delay + bounded.delay + bounded.correlation


@every_case
def test_meta_tensors(case):
    e, r = signals("meta")
    value, e_grad, _ = with_gradients(case.function, e, r, torch.tensor(LENGTHS, device="meta"))
    assert value.is_meta and value.shape == case.function(*signals()).shape and e_grad.shape == e.shape


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="fake CUDA tensors need a CUDA build of torch")
@pytest.mark.skipif(torch.__version__ < "2.11", reason="fake CUDA tensors of an older torch ask for a driver")
@pytest.mark.parametrize(
    "function", [delays] + [case.function for case in CASES], ids=["delay"] + [c.name for c in CASES]
)
def test_fake_cuda_tensors_meet_no_host_tensor(function):
    with FakeTensorMode():
        e, lengths = torch.empty(3, 2, 12000, device="cuda"), torch.empty(3, dtype=torch.int64, device="cuda")
        assert function(e, e, lengths=lengths).device.type == "cuda"


@every_case
def test_no_value_is_read_on_the_host(case, form):
    only_on_the_cpu = {"as_lengths", "_project_on_all"}  # These two look at a tensor only if it is there already.
    assert host_reads(case.loss() if case.loss else case.function) <= only_on_the_cpu


@pytest.mark.parametrize("method", ["tolist", "numpy", "item"])
def test_a_read_on_the_host_is_noticed(method):
    def peeking(e, r, lengths):
        getattr(e.detach().sum(), method)()
        return (e - r).sum()

    assert host_reads(peeking)


@pytest.mark.parametrize("loss", FUSED_LOSSES, ids=lambda loss: type(loss).__name__)
def test_a_fused_loss_allocates_only_the_gradient(loss):
    e, r = signals()
    e.requires_grad_()
    with Operations() as operations:
        loss(e, r, LENGTHS).backward()
    assert [name for name, size in operations.seen if size >= e.shape[-1]] == ["empty"]


@pytest.mark.cuda
@pytest.mark.parametrize(
    "function",
    [delays]
    + [case.loss() if case.name == "lsd" else case.function for case in CASES],  # lsd() checks its fitted gain.
    ids=["delay"] + [c.name for c in CASES],
)
@pytest.mark.parametrize("lengths_on", ["list", "cuda"])
def test_nothing_synchronises(function, lengths_on):
    e, r = signals("cuda")
    lengths = LENGTHS if lengths_on == "list" else torch.tensor(LENGTHS, device="cuda")
    torch.cuda.set_sync_debug_mode("error")
    try:
        value = function(e, r, lengths) if function is delays else with_gradients(function, e, r, lengths)[0]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert value.isfinite().all()


@pytest.mark.cuda
@pytest.mark.parametrize("case", [None, *LOSS_CASES], ids=lambda case: case.name if case else "delay")
def test_cuda_graphs(case):
    e, r = signals("cuda")
    lengths = torch.tensor(LENGTHS, device="cuda")

    def step():
        return with_gradients(case.loss(), e, r, lengths) if case else (delays(e, r, lengths),)

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    with torch.cuda.graph(graph, stream=stream):
        captured = step()
    e.copy_(e.roll(3, -1) + 0.1 * r)
    lengths.copy_(lengths.flip(0))
    graph.replay()
    assert_same(captured, step(), 1e-6, 1e-6)


def test_a_cuda_graph_refuses_lengths_on_the_host(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    with pytest.raises(tk.InputError, match="tensor on the GPU"):
        as_lengths(LENGTHS, (3,), max(LENGTHS), torch.device("cuda"))


@pytest.mark.cuda
@pytest.mark.parametrize("loss", FUSED_LOSSES, ids=lambda loss: type(loss).__name__)
def test_at_most_six_launches(loss):
    e, r = signals("cuda")
    e.requires_grad_()
    lengths = torch.tensor(LENGTHS, device="cuda")
    one = torch.ones((), device="cuda")
    torch.autograd.grad(loss(e, r, lengths), e, one)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        torch.autograd.grad(loss(e, r, lengths), e, one)
        torch.cuda.synchronize()
    launches = [event.name for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    assert 3 <= len(launches) <= 6, launches


@pytest.mark.cuda
@every_case
def test_cuda_equals_cpu_and_repeats_exactly(case):
    got = with_gradients(case.function, *signals("cuda"), LENGTHS)
    assert_same([x.cpu() for x in got], with_gradients(case.function, *signals(), LENGTHS), case.tolerance)
    assert_same(with_gradients(case.function, *signals("cuda"), LENGTHS), got, 0, 0)


@pytest.mark.cuda
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@every_case
def test_a_second_gpu(case):
    got = with_gradients(case.function, *signals("cuda:1"), LENGTHS)
    assert all(x.device == torch.device("cuda:1") for x in got) and torch.cuda.current_device() == 0
    assert_same([x.cpu() for x in got], with_gradients(case.function, *signals(), LENGTHS), case.tolerance)


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("function", "backward"),
    [
        (tk.si_sdr, True),
        (tk.segmental_snr, True),
        (tk.sdr, False),
        (lambda e, r, **k: tk.stoi(e, r, 192000, **k), True),
    ],
    ids=["si_sdr", "segsnr", "sdr", "stoi"],
)
def test_batches_of_over_two_billion_samples(function, backward):
    if torch.cuda.mem_get_info()[0] < 45e9:
        pytest.skip("needs 45 GB of free GPU memory")
    e, r = (x.cuda().bfloat16() for x in tk.samples.noisy_pair(clips=2, seconds=64))
    copies = 2**30 // e.shape[-1] + 2

    def run(x, y):
        return with_gradients(function, x, y)[:2] if backward else (function(x, y),)

    last = [x[-2:].float() for x in run(e.repeat(copies, 1), r.repeat(copies, 1))]
    torch.cuda.empty_cache()
    assert_same(last, [x.float() for x in run(e, r)], 1e-5, 1e-2)


@pytest.mark.cuda
def test_one_item_of_over_two_billion_samples():
    if torch.cuda.mem_get_info()[0] < 20e9:
        pytest.skip("needs 20 GB of free GPU memory")
    r = torch.zeros(2**31 + 5000, device="cuda", dtype=torch.bfloat16)
    r[-1000:] = 1
    e = (0.5 * r).requires_grad_()
    value = tk.snr(e, r, lengths=len(r) - 500)
    value.backward()
    assert value.item() == pytest.approx(6.0206, abs=1e-4)
    assert e.grad[-1000:-500].min() > 0 and not e.grad[-500:].any()
    del e, r, value
    torch.cuda.empty_cache()
