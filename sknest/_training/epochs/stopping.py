"""Early stopping."""

from collections.abc import Callable, Iterable

import numpy as np
from torch import Tensor

from sknest._model.settings import Settings

_BLUNTER = 0.75, 0.55, 0.4, 0.3, 0.2


class BestEpoch:
    """Keeps the weights with the lowest validation loss.

    A member that is best alone has stopped too soon for a mixture, which averages its noise away
    and calibrates its logits. So with some leniency, later epochs are favoured, and a classifier
    is not blamed for mere overconfidence.
    """

    def __init__(self, settings: Settings, classifies: bool) -> None:
        self.patience, self.leniency = settings.n_iter_no_change, settings.leniency
        self.sharpnesses = _BLUNTER if classifies and self.leniency else ()
        self.loss, self.misses, self.epoch = np.inf, 0, 0
        self.best: list[Tensor] = []
        self.outputs: np.ndarray | None = None  # For the validation rows, with those weights.

    def watch(self, tensors: Iterable[Tensor]) -> None:
        """If a callback has reshaped the module, earlier epochs do not count."""
        self.tensors = [tensor.detach() for tensor in tensors]
        if [(t.shape, t.dtype) for t in self.best] != [(t.shape, t.dtype) for t in self.tensors]:
            self.best, self.loss = [tensor.clone() for tensor in self.tensors], np.inf

    def observe(
        self, loss: float, loss_at: Callable[[float], float], progress: float, outputs: np.ndarray,
        epoch: int,
    ) -> None:  # fmt: skip
        for sharpness in self.sharpnesses:
            if not (blunted := loss_at(sharpness)) < loss:  # The loss is convex in the sharpness.
                break
            loss = blunted
        loss -= self.leniency * progress * abs(loss)
        self.misses += 1
        if loss < self.loss:
            self.loss, self.outputs, self.epoch, self.misses = loss, outputs, epoch, 0
            for best, tensor in zip(self.best, self.tensors, strict=True):
                best.copy_(tensor)

    @property
    def exhausted(self) -> bool:
        return self.misses >= self.patience

    def restore(self, tensors: Iterable[Tensor]) -> None:
        self.watch(tensors)
        for best, tensor in zip(self.best, self.tensors, strict=True):
            tensor.copy_(best)
