"""How a member is trained, with every automatic choice already made."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from itertools import count
from typing import Any, Self

import numpy as np

SCHEDULES = ("cosine", "step", "constant")
PLAIN = "plain"
_WARM_UP = 0.05


@dataclass(frozen=True)
class Settings:
    solver: str
    max_iter: int
    batch_size: int
    learning_rate_init: float
    learning_rate: str
    activation_lr_factor: float
    weight_decay: float
    dropout: float
    early_stopping: bool
    n_iter_no_change: int
    input_sparsity: float = 0.0
    leniency: float = 0.0  # Early stopping forgives the last epoch this share of its loss.
    recipe: str = PLAIN  # Members of one recipe hold out different rows, and share one weight.

    @classmethod
    def of(cls, chosen: dict[str, Any]) -> Self:
        return cls(**{field.name: chosen[field.name] for field in fields(cls)})

    def rate_factors(
        self, epoch: int, earlier_epochs: int, n_steps: int, most: float
    ) -> np.ndarray:
        """Return the multiple of the initial rate for each step of this call's ``epoch``.

        There is time for ``most`` epochs.
        """
        if self.learning_rate == "constant":
            return np.ones(n_steps)
        if self.learning_rate == "step":
            return np.full(n_steps, 0.9 ** ((earlier_epochs + epoch) // 5))
        progress = (epoch + (np.arange(n_steps) + 0.5) / n_steps) / min(self.max_iter, most)
        return np.minimum(progress / _WARM_UP, 1) * (1 + np.cos(np.pi * progress)) / 2


def fold_indices(members: Iterable[Settings]) -> list[int]:
    """Return each member's fold. Those of one recipe take turns, so unlike ones can be compared."""
    counters: dict[str, Iterator[int]] = defaultdict(count)
    return [next(counters[each.recipe]) for each in members]
