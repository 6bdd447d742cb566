"""The units in which one output is trained."""

from typing import NamedTuple, Self

import numpy as np

from sknest._approximators.certified.network import SplineNetwork
from sknest._approximators.certified.scaled import InputScaling, ScaledNetwork
from sknest._approximators.certified.training import Examples


class TrainingUnits(NamedTuple):
    """The inputs run from -1 to 1, and the targets from about -2 to 2, or less if tol is wide."""

    scaling: InputScaling
    centre: float
    spread: float

    @classmethod
    def of(cls, scaling: InputScaling, y: np.ndarray, tol: float) -> Self:
        return cls(scaling, float(y.min() / 2 + y.max() / 2), max(float(np.ptp(y)) / 4, tol))

    def examples(self, X: np.ndarray, y: np.ndarray) -> Examples:
        return Examples(self.scaling(X), self.targets(y))

    def targets(self, y: np.ndarray) -> np.ndarray:
        return (y - self.centre) / self.spread

    def restore(self, network: SplineNetwork) -> ScaledNetwork:
        """Return the network in the user's units."""
        weight = network.weight * self.spread
        bias = network.bias * self.spread + self.centre
        return ScaledNetwork(self.scaling, SplineNetwork(network.layers, weight, bias))
