"""Memory that kernels' outputs had before. Fresh pages cost more than a gradient takes to write.

Between two training steps the model frees enough that malloc gives its pages back to the system. So the latest blocks
are kept here. Each is an ordinary storage of torch's, and is lent again once nothing else refers to it.
"""

import sys
from collections import deque
from contextlib import suppress

import torch

from ..internals import is_unused

LEAST, MOST = 2**19, 2**25  # Bytes of a block.
HELD = 2**26  # Bytes of all blocks that are kept.

# Only single calls touch it, which need no lock. A thread takes a block out before it looks at it.
_blocks: deque[torch.UntypedStorage] = deque()


def lend(size: int) -> torch.UntypedStorage:
    """At least so many bytes, in a block that is at most twice as large."""
    unshared = object()  # A block that only this function holds has as many references, in any release of Python.
    with suppress(IndexError):  # Another thread has taken the last.
        for _ in range(len(_blocks)):
            block = _blocks.pop()
            if block.is_shared() or not block.resizable():  # Another process, or NumPy, has been given it.
                continue
            is_held = sys.getrefcount(block) > sys.getrefcount(unshared)  # A user may hold it without a tensor.
            if size <= block.nbytes() <= 2 * size and is_unused(block) and not is_held:
                _blocks.append(block)
                return block
            _blocks.appendleft(block)

    block = torch.UntypedStorage(size, device="cpu")
    _blocks.append(block)
    with suppress(IndexError):
        while sum(kept.nbytes() for kept in _blocks.copy()) > HELD:
            _blocks.popleft()
    return block


def release() -> None:
    """Free the blocks that no tensor uses."""
    _blocks.clear()
