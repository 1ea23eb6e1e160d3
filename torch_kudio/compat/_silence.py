"""The function with which PES and EPS were published."""

import numpy as np
from numpy.typing import ArrayLike

from ..convention import positive_int
from ..errors import InputError
from ..functional.silence import silent_frames
from ._signals import as_mono


def eval_silent_frames(
    true_source: ArrayLike,
    predicted_source: ArrayLike,
    window_size: int,
    hop_size: int,
    eval_incomplete_last_frame: bool = False,
    eps_for_silent_target: bool = True,
) -> tuple[np.ndarray, np.ndarray, list[int], list[int]]:
    """PES and EPS of each frame that they apply to (Schulze-Forster, Doire, Richard and Badeau, WASPAA 2019).

    A frame is silent if it is all zeros. PES is the prediction's energy where the true source is silent, and EPS is the
    true source's energy where the prediction is. A signal that holds NaN or inf is refused.

    Args:
        true_source: The clean signal, as `(time,)`.
        predicted_source: The signal to score, as `(time,)` of the same length.
        window_size: The samples in a frame.
        hop_size: The samples from one frame to the next.
        eval_incomplete_last_frame: Add a shorter frame for the samples after the last whole one.
        eps_for_silent_target: Count the frames that are silent in both signals in EPS. The paper does not.

    Returns:
        `(pes, eps, silent_target, silent_prediction)`: two arrays in dB with a value for each such frame, and two lists
        with the indices of those frames.

    Example:
        >>> import torch_kudio as tk
        >>> tk.compat.eval_silent_frames([0.0, 0.0, 1.0, 3.0], [0.1, 0.0, 0.0, 0.0], window_size=2, hop_size=2)
        (array([-20.]), array([10.]), [0], [1])
    """
    reference, estimate = as_mono(true_source, "true_source"), as_mono(predicted_source, "predicted_source")
    if len(reference) != len(estimate):
        raise InputError(
            f"true_source has {len(reference)} samples and predicted_source has {len(estimate)}. They must be equal."
        )
    if not (np.isfinite(reference).all() and np.isfinite(estimate).all()):  # Else it would pass for "no silence".
        raise InputError("true_source or predicted_source holds NaN or infinite samples.")
    frames = silent_frames(
        estimate,
        reference,
        frame_length=positive_int(window_size, "window_size"),
        hop_length=positive_int(hop_size, "hop_size"),
        partial_frame=eval_incomplete_last_frame,
        include_silent_reference=eps_for_silent_target,
    )
    silent_target = np.flatnonzero(frames.silent_reference.numpy())
    silent_prediction = np.flatnonzero(frames.silent_estimate.numpy())
    return (
        frames.pes.numpy()[silent_target],
        frames.eps.numpy()[silent_prediction],
        silent_target.tolist(),
        silent_prediction.tolist(),
    )
