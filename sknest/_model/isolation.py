"""Shield training and prediction from the modes that a caller may have put torch in."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch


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
