"""The training rows as a design of experiments, and synthetic points that lie among them."""

from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from sknest._data.encoder import Encoder
from sknest._model.waves import wave_inputs
from sknest._surrogate.process.fit import ProcessInputs

_N_PROBES = 1000
_MAX_SOURCE_ROWS = 4000  # That the probes take their cells from.
_N_NEIGHBOURS = 10
_N_CLOSE_NEIGHBOURS = 3  # The row itself is the first.
_MIN_ROWS_PER_LEVEL = 3  # In a grid.


class Points:
    """Encoded rows, without copies. A process may fit ``max_rows`` of them."""

    def __init__(
        self, encoder: Encoder, X: np.ndarray, y: np.ndarray, weight: np.ndarray, max_rows: int
    ) -> None:
        self.encoder = encoder
        self._distinct_X, inverse = np.unique(X, axis=0, return_inverse=True)
        point_of_row = inverse.ravel()
        self.X = X
        self.y = y
        self.weight = weight / weight.mean()
        point_weights = np.bincount(point_of_row, self.weight)

        # Copies would seem to prove that y has no noise. But if y differs at some point, equal
        # rows are replicates that agree, as counts often do.
        _, firsts = np.unique(point_of_row, return_index=True)
        if (y == y[firsts][point_of_row]).all():
            self.X = self._distinct_X
            self.y = y[firsts]
            self.weight = point_weights / np.bincount(point_of_row)
        self.inputs = ProcessInputs.of(self.as_inputs(self.X), self.weight, max_rows)

        # A point of less than the usual weight counts in part.
        self.effective_count = float((point_weights / np.median(point_weights)).clip(max=1).sum())

    def as_inputs(self, X: np.ndarray) -> np.ndarray:
        return wave_inputs(np, X, self.encoder.n_numbers, self.encoder.n_levels)

    @property
    def sparsity(self) -> float:
        """How few the points are, for their number of inputs."""
        return self.X.shape[1] ** 0.5 / self.effective_count

    @property
    def box(self) -> np.ndarray:
        numbers = self.X[:, : self.encoder.n_numbers]
        return np.array([numbers.min(axis=0), numbers.max(axis=0)])

    @property
    def grid_levels(self) -> dict[int, np.ndarray]:
        """The values of each column of numbers that repeats a few of them."""
        numbers = self._distinct_X[:, : self.encoder.n_numbers]
        levels = {column: np.unique(values) for column, values in enumerate(numbers.T)}
        most = len(numbers) // _MIN_ROWS_PER_LEVEL
        return {column: values for column, values in levels.items() if 1 < len(values) <= most}

    @cached_property
    def probes(self) -> np.ndarray:
        """Encoded rows that stand for those which the model will be asked about.

        Each cell comes from a neighbour of some point. Numbers then move up to half way to the next
        value in their column, as members that agree on a grid may differ between its levels.
        """
        rng = np.random.default_rng(0)
        X = rng.permutation(self._distinct_X)[:_MAX_SOURCE_ROWS]
        n_neighbours = min(_N_NEIGHBOURS, len(X))
        distances, neighbours = KDTree(X).query(X, k=np.arange(1, n_neighbours + 1))
        # A search heaps its points around an optimum, and the probes must not all follow them.
        room = distances[:, :_N_CLOSE_NEIGHBOURS].max(axis=1) + np.finfo(float).tiny
        neighbours = neighbours[rng.choice(len(X), _N_PROBES, p=room / room.sum())]
        choices = rng.integers(n_neighbours, size=(_N_PROBES, X.shape[1]))
        probes = np.take_along_axis(X, np.take_along_axis(neighbours, choices, axis=1), axis=0)

        for column in range(self.encoder.n_numbers):
            values = np.unique(X[:, column])
            if len(values) > 2:  # Two values are most likely a flag.
                ranks = values.searchsorted(probes[:, column]) + rng.uniform(-0.5, 0.5, _N_PROBES)
                probes[:, column] = np.interp(ranks, np.arange(len(values)), values)
        return probes
