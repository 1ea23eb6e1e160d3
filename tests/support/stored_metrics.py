"""The user's side of the samples in tests/frozen: their functions, and the batch that was scored.

The pickles name these functions, so they must stay in this module under these names.
"""

import torch

RATE = 100
IDS = ["a", "b", "c"]
TEXTS = ["one two", "one two three four five", "one"]


def levels(estimate):
    return {"peak": estimate.abs().amax(-1), "mean": estimate.mean(-1)}


def gap(estimate, reference, scale=1.0):
    return scale * (estimate - reference).abs().amax(-1)


def hears_one_two(clips, sample_rate):
    return ["one two"] * len(clips)


def batch():
    """Three constant clips of 2 s whose SNRs are 20, 40 and 0 dB."""
    reference = torch.ones(3, 2 * RATE, dtype=torch.float64)
    gains = torch.tensor([[1.1], [1.01], [2.0]], dtype=torch.float64)
    return gains * reference, reference
