"""Inputs at the ends of what the kernels and their tables take."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import torch_kudio as tk

from .support.cases import with_gradients


class LargestResult(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if torch.is_tensor(result) and not function.is_view:
            self.size = max(self.size, result.numel() * result.element_size())
        return result


@pytest.mark.parametrize("power", [0.1, 0.3])
def test_compressed_mse_of_a_muted_estimate_beside_a_loud_reference(power, form, device):
    r = 32768 * tk.samples.noisy_pair(clips=1, seconds=1)[0].to(device)
    expected = tk.compressed_mse(0 * r.double(), r.double(), power=power).item()
    assert tk.compressed_mse(0 * r, r, power=power).item() == pytest.approx(expected, rel=1e-5)


def test_a_gradient_owns_its_memory():
    e, r = tk.samples.noisy_pair(clips=8, seconds=4)

    def gradient(scale):
        return with_gradients(tk.losses.SNRLoss(), scale * e, r)[1]

    expected = gradient(1).clone()
    view, array, storage = gradient(1)[2:], gradient(1).numpy(), gradient(1).untyped_storage()
    for _ in range(8):
        assert gradient(2).resize_(9, 64000).shape == (9, 64000)
    assert torch.equal(view, expected[2:]) and (array == expected.numpy()).all()
    assert torch.equal(torch.empty(0).set_(storage)[: expected.numel()], expected.flatten())


@pytest.mark.slow
def test_stoi_at_an_odd_rate_holds_only_its_filter():
    x = torch.randn(383_999, generator=torch.Generator().manual_seed(0))
    with LargestResult() as largest:
        assert tk.stoi(x, x, 383_999).item() == pytest.approx(1)
    assert largest.size < 140e6


def test_many_mel_bands_need_no_matrix(monkeypatch):
    monkeypatch.setenv("TORCH_KUDIO_KERNELS", "0")
    e, r = tk.samples.noisy_pair(clips=1, seconds=5)
    with LargestResult() as largest:
        assert tk.mel_distance(e, r, 48000, windows=[2**17], bands=[4096]).isfinite()
    assert largest.size < 10e6
