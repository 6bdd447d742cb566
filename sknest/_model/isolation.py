"""Shield training and prediction from the state that a caller may have left torch in."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import TypeVar

import torch

_Result = TypeVar("_Result")
_PROCESS = os.getpid()


def even_after_a_fork(call: Callable[[], _Result]) -> _Result:
    """OpenMP would wait for ever on the helpers that a thread had before a fork. Take a new one."""
    if os.getpid() == _PROCESS:
        return call()
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(call).result()


@contextmanager
def ordinary_torch(grad: bool = True) -> Iterator[None]:
    """Leave inference mode, autocast and any default device, in this thread and for this block."""
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.set_grad_enabled(grad))
        for device in "cpu", "cuda", "mps":
            if torch.is_autocast_enabled(device):
                stack.enter_context(torch.autocast(device, enabled=False))
        # Asked first, as this mode slows every call. In torch 2.6, get_default_device would miss
        # a device set by a with statement.
        if not torch.empty(0).is_cpu:
            stack.enter_context(torch.device("cpu"))
        yield
