"""The result of a fit: a network for each output, with the parts of its error bound."""

from typing import NamedTuple

import numpy as np

from sknest._approximators.certified.network import SplineLayer, SplineNetwork
from sknest._approximators.certified.scaled import InputScaling, ScaledNetwork
from sknest._utils import rules
from sknest._utils.progress import blocks
from sknest._utils.records import MATRIX, POSITIONS, VECTOR, Many, Record, array

_BLOCK_ROWS = 2048  # Keeps the neurons' values in cache.


class BoundedNetwork(NamedTuple):
    scaled: ScaledNetwork
    exact_error: float  # Of the network in exact arithmetic.
    float64_rounding: float
    float32_rounding: float | None  # None if the error bound does not cover float32.

    @property
    def rounding(self) -> float:
        return max(self.float64_rounding, self.float32_rounding or 0.0)

    @property
    def error_bound(self) -> float:
        return float(np.nextafter(self.exact_error + self.rounding, np.inf))


class NetworkDecoder(NamedTuple):
    box: np.ndarray
    outputs: tuple[BoundedNetwork, ...]

    def __call__(self, X: np.ndarray) -> np.ndarray:
        values = np.empty((len(X), len(self.outputs)))
        for rows in blocks(len(X), _BLOCK_ROWS):
            points = X[rows].clip(*self.box.T)
            for output, network in enumerate(self.outputs):
                values[rows, output] = network.scaled(points)
        return values


_COLUMN = array(float, None, 1)
_BOUND = rules.number("of at least 0", lambda value: value >= 0)  # It may be infinite.
_NETWORK = Record(
    SplineNetwork,
    layers=Many(Record(SplineLayer, weight=MATRIX, bias=_COLUMN, coefficients=VECTOR)),
    weight=array(float, 1, None),
    bias=array(float, 1, 1),
)
_SCALING = Record(InputScaling, columns=POSITIONS, centre=_COLUMN, scale=_COLUMN)
STORED_OUTPUTS = Many(
    Record(
        BoundedNetwork,
        scaled=Record(ScaledNetwork, scaling=_SCALING, network=_NETWORK),
        exact_error=_BOUND,
        float64_rounding=_BOUND,
        float32_rounding=_BOUND | rules.NONE,
    )
)
