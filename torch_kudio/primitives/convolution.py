"""A layer of DNSMOS's networks."""

import torch
from torch import Tensor

from .. import kernels
from ..kernels.internals import convolution_without_tf32


def rectified(x: Tensor, weight: Tensor, bias: Tensor, padding: int) -> Tensor:
    """The ReLU of a 3 x 3 convolution with fixed weights, after `padding` rows and one column of zeros on each side."""
    fits = x.dtype == torch.float32 and weight.shape[0] % 16 == weight.shape[1] % 16 == 0
    if not fits or (x.requires_grad and torch.is_grad_enabled()):
        return _rectified(x, weight, bias, padding)
    return kernels.run("convolution.rectified", _rectified, (x, weight, bias), padding)


def _rectified(x: Tensor, weight: Tensor, bias: Tensor, padding: int) -> Tensor:
    return convolution_without_tf32(x, weight, bias, stride=(1, 1), padding=(padding, 1)).relu_()
