"""The function that a model is compared with: its samples, and the check of its constant."""

import math

import numpy as np

from sknest._certify.lipschitz import Lipschitz
from sknest.exact._domain import FLOAT64, Rounding, Target, sample_outputs
from sknest.exact._smooth.samples import rounding_at_nodes

_POOL_SIZE = 1000  # The samples among which all pairs are compared.


class FunctionValues:
    """Calls f and checks its result. `output_shape` is the shape of one prediction of the model."""

    def __init__(self, f: Target, output_shape: tuple[int, ...]) -> None:
        self.f = f
        self.n_outputs = math.prod(output_shape)
        self._output_shape = output_shape
        # The search ignores floating-point errors, but f runs under the caller's settings.
        self._error_settings = np.geterr()

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, Rounding]:
        """Return the values, of shape (n_points, n_outputs), and the rounding of their type."""
        with np.errstate(**self._error_settings):
            return sample_outputs(self._flat, points, self.n_outputs)

    def _flat(self, points: np.ndarray) -> np.ndarray:
        """Call f. If it returns the model's shape, put the targets and quantiles on one axis."""
        values = np.asarray(self.f(points))
        if self._output_shape and values.shape[1:] == self._output_shape:
            return values.reshape(len(values), -1)
        return values


class OneOutput(FunctionValues):
    """One column of a function's values."""

    def __init__(self, whole: FunctionValues, output: int) -> None:
        super().__init__(whole.f, output_shape=())
        self._whole = whole
        self._output = output

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, Rounding]:
        values, rounding = self._whole(points)
        return values[:, [self._output]], rounding


class SampledTarget:
    """Evaluates f, counts the evaluations, and tracks how far rounding may have moved them."""

    def __init__(self, f: FunctionValues, lipschitz: Lipschitz, box: np.ndarray) -> None:
        self.lipschitz = lipschitz
        self.box = box
        self.n_evaluations = 0
        self.rounding = FLOAT64  # The coarsest so far.
        self._f = f
        self._largest_value = 0.0
        self._allowance = lipschitz.allowance(box, self._largest_value, self.rounding)
        self._pool = np.empty((0, len(box) + f.n_outputs))

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """Return the values of f, of shape (n_points, n_outputs)."""
        values, rounding = self._f(points)
        self.n_evaluations += len(values)
        self.rounding = max(self.rounding, rounding_at_nodes(values, rounding))
        self._largest_value = max(self._largest_value, float(abs(values).max()))
        self._allowance = self.lipschitz.allowance(self.box, self._largest_value, self.rounding)
        return values

    @property
    def sample_error(self) -> float:
        """The most by which rounding can have changed a value of f."""
        return self.lipschitz.sample_error(self._allowance)

    def check_grids(self, axes: list[np.ndarray], points: np.ndarray, values: np.ndarray) -> None:
        """Raise ValueError if neighbours contradict the constant. See `neighbour_pairs`."""
        self.lipschitz.check_neighbours(axes, points, values, self._allowance)

    def check_pool(self, samples: list[np.ndarray]) -> None:
        """Add samples to a random pool, and check all its pairs. A row is a point and its values.

        That covers every direction, where a grid shows only the slopes along its axes.
        """
        shuffled = np.random.default_rng(0).permutation(np.vstack([self._pool, *samples]))
        self._pool = shuffled[:_POOL_SIZE]
        points, values = np.hsplit(self._pool, [len(self.box)])
        self.lipschitz.check_all_pairs(points, values, self._allowance)
