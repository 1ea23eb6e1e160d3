"""The neurogram similarity index (NSIM; Hines and Harte 2012) of two spectrograms, as ViSQOL computes it."""

import torch
from torch import Tensor

from .. import kernels
from ..kernels.interface import CORNER_WEIGHT, INTENSITY_GUARD, SIDE_WEIGHT, STRUCTURE_GUARD
from .numerics import root


def similarities(a: Tensor, b: Tensor) -> Tensor:
    """The NSIM of each cell of two `(..., bands, frames)` images, whose leading axes broadcast.

    It compares the means, variances and covariance of the 3 x 3 cells around it, with the images' edges repeated. Those
    are computed from the neighbours' differences to the cell, so that a flat stretch has a variance of exactly 0.
    """
    bands, frames = a.shape[-2:]
    a_padded, b_padded = _with_edges_repeated(a), _with_edges_repeated(b)
    a_shift = b_shift = a_square = b_square = product = a.new_zeros(())
    for band in range(3):
        for frame in range(3):
            if band == frame == 1:
                continue
            weight = SIDE_WEIGHT if 1 in (band, frame) else CORNER_WEIGHT
            a_step = a_padded[..., band : band + bands, frame : frame + frames] - a
            b_step = b_padded[..., band : band + bands, frame : frame + frames] - b
            a_shift = torch.add(a_shift, a_step, alpha=weight)
            b_shift = torch.add(b_shift, b_step, alpha=weight)
            a_square = torch.addcmul(a_square, a_step, a_step, value=weight)
            b_square = torch.addcmul(b_square, b_step, b_step, value=weight)
            product = torch.addcmul(product, a_step, b_step, value=weight)

    a_mean, b_mean = a + a_shift, b + b_shift
    intensity = (2 * a_mean * b_mean + INTENSITY_GUARD) / (a_mean.square() + b_mean.square() + INTENSITY_GUARD)
    deviations = root((a_square - a_shift.square()) * (b_square - b_shift.square()))
    structure = (product - a_shift * b_shift + STRUCTURE_GUARD) / (deviations + STRUCTURE_GUARD)
    return intensity * structure


def at_offsets(patches: Tensor, image: Tensor, first: Tensor, counts: Tensor, width: int) -> Tensor:
    """The mean NSIM of each patch with the image's patches that start at consecutive frames. There is no gradient.

    Args:
        patches: `(items, bands, patch frames)` in float64.
        image: `(items, bands, frames)` in float64, which holds all the patches that are asked for.
        first: `(items,)`, the first offset of each item.
        counts: `(items,)`, how many offsets each item needs. The results beyond them mean nothing.
        width: The most offsets that an item may need.

    Returns:
        `(items, width)`.
    """
    return kernels.run("nsim.at_offsets", _at_offsets, (patches, image), first, counts, width)


def _at_offsets(patches: Tensor, image: Tensor, first: Tensor, counts: Tensor, width: int) -> Tensor:
    candidates = image.unfold(-1, patches.shape[-1], 1).transpose(1, 2)  # (items, offsets, bands, patch frames)
    offsets = (first.unsqueeze(-1) + torch.arange(width, device=first.device)).clamp(max=candidates.shape[1] - 1)
    items = torch.arange(len(image), device=image.device).unsqueeze(-1)
    means = []
    for some in offsets.split(32 if image.is_cpu else width, dim=1):  # On a CPU, so few stay in the cache.
        means.append(similarities(patches.unsqueeze(1), candidates[items, some]).mean((-2, -1)))
    return torch.cat(means, dim=1)


def _with_edges_repeated(image: Tensor) -> Tensor:
    image = torch.cat([image[..., :1], image, image[..., -1:]], dim=-1)
    return torch.cat([image[..., :1, :], image, image[..., -1:, :]], dim=-2)
