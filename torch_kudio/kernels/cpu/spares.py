"""Memory that kernels' outputs had before. Fresh pages cost more than a gradient takes to write.

Between two training steps the model frees enough that malloc gives its pages back to the system. So a few blocks are
kept here. A tensor borrows a view of one, and the block returns when the last tensor on that view is gone.
"""

import weakref
from collections import deque
from contextlib import suppress

import numpy as np
import torch

LEAST, MOST = 2**19, 2**25  # Bytes of a block.
HELD = 2**26  # Bytes of all blocks that wait.

_free: deque[np.ndarray] = deque()  # Only single calls touch it, which need no lock: a block can return at any moment.


def lend(size: int) -> np.ndarray:
    """So many bytes, from a block that is at most twice as large."""
    block = None
    with suppress(IndexError):  # Another thread has taken the last.
        for _ in range(len(_free)):
            if size <= len(block := _free.pop()) <= 2 * size:
                break
            _free.appendleft(block)
            block = None
    if block is None:
        block = torch.empty(size, dtype=torch.uint8, device="cpu").numpy()
    view = block[:size]
    weakref.finalize(view, _give_back, block).atexit = False
    return view


def release() -> None:
    """Free the blocks that wait."""
    _free.clear()


def _give_back(block: np.ndarray) -> None:
    _free.append(block)
    with suppress(IndexError):
        while sum(map(len, _free.copy())) > HELD:
            _free.popleft()
