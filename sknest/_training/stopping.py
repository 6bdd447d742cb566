"""Early stopping."""

import numpy as np
import torch
from torch import nn


class StopTraining(Exception):
    """Ends a member's training early. skorch's own signal cannot be told from Ctrl-C."""


class BestEpoch:
    """Keeps the weights with the lowest validation loss."""

    def __init__(self, module: nn.Module, patience: int) -> None:
        self.tensors = [*module.parameters(), *module.buffers()]
        self.best = [tensor.detach().clone() for tensor in self.tensors]
        self.patience, self.loss, self.misses = patience, np.inf, 0

    @torch.no_grad()
    def observe(self, loss: float) -> None:
        self.misses += 1
        if loss < self.loss:
            self.loss, self.misses = loss, 0
            torch._foreach_copy_(self.best, self.tensors)

    @property
    def exhausted(self) -> bool:
        return self.misses >= self.patience

    @torch.no_grad()
    def restore(self) -> None:
        torch._foreach_copy_(self.tensors, self.best)
