"""Keep threads from using MPS at once, which can kill the process: PyTorch's issue 197805.

Take this lock before a `MemberStore`'s own, and after an estimator's. It needs no torch.
"""

import threading
from contextlib import AbstractContextManager, nullcontext
from typing import Any

_SINGLE_THREADED = "mps"
_LOCK = threading.RLock()


def allows_threads(device: Any) -> bool:
    return str(device).partition(":")[0] != _SINGLE_THREADED


def exclusive_use(*devices: Any) -> AbstractContextManager[Any]:
    """Make all threads take turns, if one of these devices cannot bear two at once."""
    return nullcontext() if all(map(allows_threads, devices)) else _LOCK
