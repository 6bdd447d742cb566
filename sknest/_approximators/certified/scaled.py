"""A network in the user's own units, which is what is proved, stored and exported."""

from typing import NamedTuple, Self

import numpy as np

from sknest._approximators.certified.network import SplineNetwork
from sknest._utils.rules import require

_MIN_WIDTH = 1e-290  # Of a side. Its reciprocal must be finite.
_MAX_CENTRE_SHIFT = 1e-3  # As a share of a side, for a centre that is rounded to float32.


@np.errstate(over="ignore", under="ignore")
def as_float32(values: np.ndarray) -> np.ndarray:
    """Round to float32, and return float64. A value beyond its range becomes infinite."""
    return values.astype(np.float32).astype(np.float64)


class InputScaling(NamedTuple):
    """Takes some columns of X, and maps their sides of the box to about -1 to 1."""

    columns: np.ndarray
    centre: np.ndarray  # (n_columns, 1)
    scale: np.ndarray  # (n_columns, 1)

    @classmethod
    def of_box(cls, box: np.ndarray, is_used: np.ndarray) -> Self:
        """Leave out the sides of no width. Choose numbers that float32 holds, if any will do."""
        widths = np.ptp(box, axis=1)
        (columns,) = np.nonzero(is_used & (widths > _MIN_WIDTH))
        widths = widths[columns, None]
        middle = box[columns, :1] + widths / 2
        is_near = abs(as_float32(middle) - middle) <= _MAX_CENTRE_SHIFT * widths
        fraction, exponent = np.frexp(2 / widths)
        scale = np.ldexp(as_float32(fraction), exponent)
        return cls(columns.astype(np.int64), np.where(is_near, as_float32(middle), middle), scale)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        """Return the network's inputs, with a column for each row of X."""
        return (X.T[self.columns] - self.centre) * self.scale

    def points(self, inputs: np.ndarray, box: np.ndarray) -> np.ndarray:
        """Return the nearest rows of X in the box. Other columns take the middle of their sides."""
        low, high = box.T
        X = np.tile(low + (high - low) / 2, (inputs.shape[1], 1))
        with np.errstate(over="ignore"):
            X[:, self.columns] = (inputs / self.scale + self.centre).T
        return X.clip(low, high)


class ScaledNetwork(NamedTuple):
    """Its network's output is already in the units of the target."""

    scaling: InputScaling
    network: SplineNetwork

    def __call__(self, X: np.ndarray) -> np.ndarray:
        return self.network(self.scaling(X))

    def rounded_to_float32(self) -> "ScaledNetwork":
        parameters = as_float32(self.network.parameters())
        return self._replace(network=self.network.with_parameters(parameters))

    def constants(self) -> np.ndarray:
        scaling = self.scaling
        return np.hstack([scaling.centre[:, 0], scaling.scale[:, 0], self.network.parameters()])

    def check(self) -> None:
        lengths = {self.network.n_inputs, *map(len, self.scaling)}
        require(len(lengths) == 1, "a network does not have one input for each scaled column")
