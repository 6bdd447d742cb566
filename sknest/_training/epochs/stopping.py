"""Early stopping."""

import math
from collections.abc import Callable, Iterable

import numpy as np
from torch import Tensor

from sknest._model.settings import Settings

_LOGIT_FACTORS = 0.75, 0.55, 0.4, 0.3, 0.2  # In the order in which they are tried.

Rank = tuple[float, ...]
"""How good an epoch is. The lowest is the best, and later entries only break ties."""


def rank_by_loss(
    loss: float,
    loss_at: Callable[[float], float],
    settings: Settings,
    classifies: bool,
    progress: float,
) -> Rank:
    """``loss_at(factor)`` is the validation loss with the outputs multiplied by that factor.

    A mixture averages away its members' noise and calibrates their logits, so it gains if they
    train past their own lowest loss. With a leniency, the loss of later epochs is discounted, and a
    classifier's loss is taken with its logits scaled down, if that lowers it.
    """
    if classifies and settings.leniency:
        for factor in _LOGIT_FACTORS:
            scaled_loss = loss_at(factor)
            if not scaled_loss < loss:  # The loss is convex in the factor.
                break
            loss = scaled_loss
    return (loss - settings.leniency * progress * abs(loss),)


def rank_by_score(score: float, loss: float) -> Rank:
    """The loss decides between equal scores, as accuracies often are, and undefined ones."""
    return math.inf if math.isnan(score) else -score, loss


class BestEpoch:
    """Keeps the weights of the epoch with the lowest rank."""

    def __init__(self, patience: int) -> None:
        self.patience = patience
        self.rank: Rank | None = None
        self.epoch = 0
        self.n_epochs_since = 0
        self.outputs: np.ndarray | None = None  # For the validation rows, with the best weights.
        self._best_tensors: list[Tensor] = []
        self._live_tensors: list[Tensor] = []

    def watch(self, tensors: Iterable[Tensor]) -> None:
        """Take the tensors that training changes. If they have new shapes, earlier epochs lapse."""
        self._live_tensors = [tensor.detach() for tensor in tensors]
        if _layout(self._best_tensors) != _layout(self._live_tensors):
            self._best_tensors = [tensor.clone() for tensor in self._live_tensors]
            self.rank = None

    def observe(self, rank: Rank, outputs: np.ndarray, epoch: int) -> None:
        if self.rank is not None and not rank < self.rank:
            self.n_epochs_since += 1
            return
        self.rank = rank
        self.outputs = outputs
        self.epoch = epoch
        self.n_epochs_since = 0
        for best, live in zip(self._best_tensors, self._live_tensors, strict=True):
            best.copy_(live)

    @property
    def is_out_of_patience(self) -> bool:
        return self.n_epochs_since >= self.patience

    def restore(self, tensors: Iterable[Tensor]) -> None:
        self.watch(tensors)
        for best, live in zip(self._best_tensors, self._live_tensors, strict=True):
            live.copy_(best)


def _layout(tensors: list[Tensor]) -> list[tuple[object, ...]]:
    return [(tensor.shape, tensor.dtype) for tensor in tensors]
