"""How a member is trained, with every automatic choice already made."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

SCHEDULES = ("cosine", "step", "constant")
PLAIN = "plain"  # The recipe of all members, where they are no mixture.
_WARM_UP_SHARE = 0.05  # The cosine schedule rises from zero for this share of its steps.
_STEP_DECAY = 0.9  # The step schedule multiplies the rate by this,
_EPOCHS_PER_DECAY = 5  # once in this many epochs.


@dataclass(frozen=True)
class Settings:
    """A field with the name of an estimator's parameter has that parameter's meaning."""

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
    leniency: float = 0.0  # Early stopping discounts the last epoch's loss by this share.
    recipe: str = PLAIN  # Members of one recipe hold out different rows, and share one weight.
    # For a surrogate, the least and the most variance of the noise on each of the layers' outputs.
    noise_ranges: tuple[tuple[float, float], ...] = ()

    @classmethod
    def of(cls, params: dict[str, Any]) -> Self:
        names = [field.name for field in fields(cls) if field.name != "noise_ranges"]
        return cls(**{name: params[name] for name in names})

    def rate_factors(
        self, epoch: int, n_earlier_epochs: int, n_steps: int, affordable_epochs: float
    ) -> np.ndarray:
        """Return the multiple of the initial rate for each step of this call's ``epoch``.

        The cosine schedule ends early if there is time for fewer epochs than ``max_iter``.
        """
        if self.learning_rate == "constant":
            return np.ones(n_steps)
        if self.learning_rate == "step":
            n_decays = (n_earlier_epochs + epoch) // _EPOCHS_PER_DECAY
            return np.full(n_steps, _STEP_DECAY**n_decays)
        epochs_done = epoch + (np.arange(n_steps) + 0.5) / n_steps
        progress = epochs_done / min(self.max_iter, affordable_epochs)
        warm_up = np.minimum(progress / _WARM_UP_SHARE, 1)
        return warm_up * (1 + np.cos(np.pi * progress)) / 2


def fold_indices(members: Iterable[Settings]) -> list[int]:
    """Return each member's fold, which is its position among the members of its recipe.

    All recipes therefore hold out the same rows, on which they can be compared.
    """
    n_seen: Counter[str] = Counter()
    indices = []
    for settings in members:
        indices.append(n_seen[settings.recipe])
        n_seen[settings.recipe] += 1
    return indices
