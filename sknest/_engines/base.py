"""What the epoch loop asks of an engine."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from sknest._rows.batches import Batches


class MultiMemberEngine(ABC):
    """Trains one or more members that take each step together.

    Every sequence that it takes or returns has one entry for each member, in the same order. Until
    `close`, it may hold the members' weights and their optimisers' state in a form of its own.
    """

    name: str
    """What the estimator reports as ``engine_``."""

    @property
    @abstractmethod
    def converged(self) -> bool:
        """Whether the solver can make no more progress, so that the fit should end."""

    @abstractmethod
    def tensors(self) -> list[dict[str, Tensor]]:
        """Return each member's parameters and buffers by name. They change as training goes on."""

    @abstractmethod
    def train(
        self, parts: Sequence[Batches], factors: np.ndarray, rngs: Sequence[np.random.Generator]
    ) -> list[float]:
        """Take a step for each batch, and return each member's mean loss.

        ``parts`` is a whole epoch or a part of one, with equally many batches for each member.
        ``factors`` multiplies the learning rates at each step, and ``rngs`` draws the dropout.
        """

    @abstractmethod
    def outputs(self, batches: Sequence[Batches]) -> list[np.ndarray]:
        """Return each member's outputs, of shape (n_rows, n_outputs), as it predicts.

        Callbacks that act on batches are told of these as validation batches.
        """

    @abstractmethod
    def unreported_outputs(self, batches: Sequence[Batches]) -> list[np.ndarray]:
        """Return `outputs` without telling the callbacks."""

    @abstractmethod
    def loss_has_changed(self) -> None:
        """Forget anything that was learned about the criterion in earlier epochs."""

    @abstractmethod
    def close(self) -> None:
        """Leave each member's module and optimiser up to date, with memory of their own."""
