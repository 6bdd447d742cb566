"""Shield training and prediction from the state that a caller may have left torch in."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from sknest._utils.loading import IMPORTING_PROCESS


def _has_lost_openmp_threads() -> bool:
    """Tell whether this is the main thread of a forked process.

    A fork copies only the thread that called it. OpenMP would wait there for ever on the threads
    that it had in the parent. A thread that the child starts gets new ones.
    """
    is_forked = os.getpid() != IMPORTING_PROCESS
    return is_forked and threading.current_thread() is threading.main_thread()


@contextmanager
def ordinary_torch(grad: bool = True) -> Iterator[None]:
    """Leave inference mode, autocast and any default device, in this thread and for this block.

    In a forked child, also keep torch from using threads that are gone.
    """
    with ExitStack() as stack:
        if _has_lost_openmp_threads() and torch.get_num_threads() > 1:
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.set_grad_enabled(grad))
        for device in "cpu", "cuda", "mps":
            if torch.is_autocast_enabled(device):
                stack.enter_context(torch.autocast(device, enabled=False))
        # A device context slows every call, so it is entered only if needed. In torch 2.6,
        # get_default_device would miss a device that a with statement has set.
        if not torch.empty(0).is_cpu:
            stack.enter_context(torch.device("cpu"))
        yield
