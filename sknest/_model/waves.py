"""A network with one hidden layer of sine waves, which is how a Gaussian process predicts."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sknest._model.folded import Affine, Lookup, Sine, Step
from sknest._utils.rules import require


@dataclass(frozen=True, eq=False)
class WaveNetwork:
    """Computes ``loadings @ weights @ sin(frequencies @ inputs + phases)``.

    Its inputs are the encoded numbers, and then an indicator for each level.
    """

    n_levels: tuple[int, ...]  # Of each column of codes.
    frequencies: np.ndarray  # (n_waves, n_inputs)
    phases: np.ndarray  # (n_waves,)
    weights: np.ndarray  # (n_modes, n_waves)
    loadings: np.ndarray  # (n_outputs, n_modes)

    @property
    def n_numbers(self) -> int:
        return self.frequencies.shape[1] - sum(self.n_levels)

    @cached_property
    def steps(self) -> list[Step]:
        steps: list[Step] = []
        if self.n_levels:
            columns = range(self.n_numbers, self.n_numbers + len(self.n_levels))
            steps.append(Lookup.of(columns, list(map(_indicator_table, self.n_levels))))
        steps += [Affine(self.frequencies, self.phases[:, None]), Sine()]
        for matrix in self.weights, self.loadings:
            steps.append(Affine(matrix, np.zeros((len(matrix), 1))))
        return steps

    def check(self) -> None:
        """Raise ValueError if the stored fields contradict each other."""
        has_waves = len(self.frequencies) == len(self.phases) == self.weights.shape[1] > 0
        has_modes = len(self.weights) == self.loadings.shape[1] > 0
        require(has_waves and has_modes, "the waves' matrices do not fit together")


def wave_inputs(xp: Any, X: Any, n_numbers: int, n_levels: Sequence[int]) -> Any:
    """Turn encoded rows into the inputs of a `WaveNetwork`, in NumPy or torch."""
    columns = [X[:, :n_numbers]]
    for column, count in enumerate(n_levels, start=n_numbers):
        codes = xp.arange(1, count + 1, device=X.device)
        columns.append(X[:, [column]] == codes)
    return xp.concatenate(columns, 1)


def _indicator_table(n_levels: int) -> np.ndarray:
    """Code 0 is an unknown level, and gives zeros."""
    return np.eye(n_levels + 1, n_levels, k=-1)
