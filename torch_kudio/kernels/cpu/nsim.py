"""The NSIM of a patch at many offsets of an image, with the offsets in the lanes of a vector."""

from typing import Any

from torch import Tensor
from torch.nn.functional import pad

from ..interface import CORNER_WEIGHT, INTENSITY_GUARD, SIDE_WEIGHT, STRUCTURE_GUARD
from .elementary import root
from .launch import Kernel, empty, helper, threads_for
from .memory import at
from .simd import FLOAT64_LANES as LANES
from .simd import load, store, zeros_like
from .team import share


@helper
def _similarity(patch: Any, image: Any, stride: int, bands: int, frames: int, band: int, frame: int) -> Any:
    """`primitives.nsim.similarities` for one cell. The bands of the image lie `stride` apart."""
    a = patch[band * frames + frame]
    b = load(image, band * stride + frame)
    a_shift = a_square = 0.0
    b_shift = b_square = product = zeros_like(b)
    for band_step in range(-1, 2):
        for frame_step in range(-1, 2):
            if band_step == 0 and frame_step == 0:
                continue
            weight = SIDE_WEIGHT if band_step == 0 or frame_step == 0 else CORNER_WEIGHT
            row = min(max(band + band_step, 0), bands - 1)
            column = min(max(frame + frame_step, 0), frames - 1)
            a_step = patch[row * frames + column] - a
            b_step = load(image, row * stride + column) - b
            weighted = b_step * weight
            a_shift += weight * a_step
            a_square += weight * a_step * a_step
            b_shift += weighted
            b_square += weighted * b_step
            product += weighted * a_step

    a_mean, b_mean = a + a_shift, b + b_shift
    deviations = root((b_square - b_shift * b_shift) * (a_square - a_shift * a_shift))
    numerator = (b_mean * (2 * a_mean) + INTENSITY_GUARD) * (product - b_shift * a_shift + STRUCTURE_GUARD)
    return numerator / ((b_mean * b_mean + (a_mean * a_mean + INTENSITY_GUARD)) * (deviations + STRUCTURE_GUARD))


@Kernel
def _slide(work: Any) -> None:
    patches, images, stride, counts, out, items, bands, frames, vectors = work[0][2]
    for task in share(work, items * vectors):
        item, offset = task // vectors, task % vectors * LANES
        if offset >= counts[item]:
            continue
        patch, image = at(patches, item * bands * frames), at(images, item * bands * stride + offset)
        total = zeros_like(load(image, 0))
        for band in range(bands):
            for frame in range(frames):
                total += _similarity(patch, image, stride, bands, frames, band, frame)
        store(out, task * LANES, total / (bands * frames))


def at_offsets(patches: Tensor, image: Tensor, first: Tensor, counts: Tensor, width: int) -> Tensor:
    items, bands, frames = patches.shape
    vectors = -(-width // LANES)
    stride = vectors * LANES + frames
    stretches = empty(items, bands, stride, dtype=image.dtype)  # What each item's offsets reach of its image.
    for item, start in enumerate(first.tolist()):
        stretch = image[item, :, start : start + stride]
        stretches[item] = pad(stretch, (0, stride - stretch.shape[-1]))

    out = empty(items, vectors * LANES, dtype=image.dtype).zero_()
    threads = threads_for(items * vectors, patches.numel() * width)
    _slide(threads, patches.contiguous(), stretches, stride, counts.contiguous(), out, items, bands, frames, vectors)
    return out[:, :width]
