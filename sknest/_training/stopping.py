"""Early stopping."""

import numpy as np
from torch import Tensor, nn

from sknest._model.member import tensors


class BestEpoch:
    """Keeps the weights with the lowest validation loss."""

    def __init__(self, patience: int) -> None:
        self.patience, self.loss, self.misses = patience, np.inf, 0
        self.best: list[Tensor] = []

    def watch(self, module: nn.Module) -> None:
        """Find the tensors. If a callback has reshaped the module, earlier epochs do not count."""
        self.tensors = [tensor.detach() for tensor in tensors(module).values()]
        if [(t.shape, t.dtype) for t in self.best] != [(t.shape, t.dtype) for t in self.tensors]:
            self.best, self.loss = [tensor.clone() for tensor in self.tensors], np.inf

    def observe(self, loss: float) -> None:
        self.misses += 1
        if loss < self.loss:
            self.loss, self.misses = loss, 0
            for best, tensor in zip(self.best, self.tensors, strict=True):
                best.copy_(tensor)

    @property
    def exhausted(self) -> bool:
        return self.misses >= self.patience

    def restore(self, module: nn.Module) -> None:
        self.watch(module)
        for best, tensor in zip(self.best, self.tensors, strict=True):
            tensor.copy_(best)
