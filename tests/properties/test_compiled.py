"""What torch.compile and torch.export are shown, and where a table that outlives a call is made."""

import threading
from unittest import mock

import pytest
import torch

import torch_kudio as tk
from torch_kudio import kernels, losses
from torch_kudio.primitives import numerics

from ..support.cases import assert_same, signals, with_gradients


def is_hidden(loss):
    graphs = []
    torch.compiler.reset()
    compiled = torch.compile(loss, fullgraph=True, backend=lambda graph, _: graphs.append(graph.code) or graph)
    torch.testing.assert_close(compiled(*signals()), loss(*signals()))
    return "torch_kudio.formula" in graphs[0]


@pytest.mark.slow
def test_only_fused_code_is_hidden_from_the_compiler(monkeypatch):
    assert is_hidden(losses.MRSTFTLoss())
    assert not is_hidden(losses.STFTDistanceLoss(windows=[334]))  # The CPU kernel has no FFT of this size.
    monkeypatch.setattr(kernels, "BACKENDS", {})
    assert not is_hidden(losses.MRSTFTLoss())
    assert not is_hidden(losses.MelLoss(16000, windows=[64], bands=[8], window=torch.linspace(0.1, 1, 64), fmin=50))


@pytest.mark.slow
@pytest.mark.parametrize("strict", [True, False])
def test_an_exported_loss_never_calls_back(strict):
    loss = losses.SumLoss(losses.SISDRLoss(), losses.MRSTFTLoss(resolutions=[(64, 32, 64)]))
    program = torch.export.export(loss, signals(), strict=strict)
    assert "torch_kudio.formula" not in program.graph_module.code
    torch.testing.assert_close(program.module()(*signals()), loss(*signals()))


def test_a_gpus_table_is_made_by_another_thread(monkeypatch):
    """The calling thread may be allocating from the private pool of torch.compile's CUDA graphs."""
    monkeypatch.setattr(numerics, "_built", lambda *_: threading.get_ident())
    monkeypatch.setattr(torch, "cuda", cuda := mock.Mock())
    with pytest.raises(tk.InputError, match="while a CUDA graph is captured"):
        numerics._kept.__wrapped__(None, torch.device("cuda"), torch.float32, ())
    cuda.is_current_stream_capturing.return_value = False
    assert numerics._kept.__wrapped__(None, torch.device("cuda"), torch.float32, ()) != threading.get_ident()
    cuda.current_stream().wait_stream.assert_called_once_with(cuda.default_stream())


@pytest.mark.cuda
def test_compiled_cuda_graphs_with_tables_that_are_new():
    torch.compiler.reset()
    numerics._kept.cache_clear()
    loss = losses.SumLoss(
        losses.MelLoss(16000), losses.CompressedMSELoss(window=torch.rand(400)), losses.STOILoss(16000)
    )
    compiled = torch.compile(loss, mode="reduce-overhead", fullgraph=True)
    for _ in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        got = [x.clone() for x in with_gradients(compiled, *signals("cuda"))]
    assert_same(got, with_gradients(loss, *signals("cuda")), 1e-4)


def test_the_counts_for_a_gpu_meet_their_targets():
    for package in ("triton", "auraloss", "librosa"):
        pytest.importorskip(package)
    from benchmarks import counts

    targets = list(counts.targets_of(counts.of_losses()))
    assert len(targets) == 12 and [target for target in targets if target[1] > target[2]] == []


def test_dnsmos_keeps_only_one_groups_activations(monkeypatch):
    for package in ("speechmos", "onnx"):
        pytest.importorskip(package)
    from benchmarks import counts

    # These two do not take meta tensors on every release.
    monkeypatch.setattr(torch, "autocast", mock.MagicMock())
    monkeypatch.setattr(torch, "_convolution", lambda *arguments: torch.conv2d(*arguments[:5]))
    for output in ("ovrl", "p808"):
        loss = tk.losses.DNSMOSLoss(16000, output=output)
        assert 1e8 < counts.cost_of(lambda e, r, loss=loss: loss(e[:, :32_100]), with_triton=False).memory < 2e9
