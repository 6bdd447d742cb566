"""The modulus of continuity: how much a function can change over a given distance."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sknest.exact._domain import FLOAT64, Rounding

# Every float64 step towards a certificate is rounded up by this factor, which is thousands of times
# the step's own error.
MARGIN = 1 + 2.0**-40


class Modulus:
    """An upper bound on ``abs(f(x) - f(y))``, given the Euclidean distance of x and y."""

    description: str  # How the user stated it, for messages.

    def __call__(self, distances: ArrayLike) -> np.ndarray:
        """Return the bound for each distance, rounded up."""
        raise NotImplementedError


class HolderModulus(Modulus):
    """``constant * distance**exponent``. With an exponent of 1, that is a Lipschitz constant."""

    def __init__(self, constant: float, exponent: float = 1.0) -> None:
        self.constant = constant
        self.exponent = exponent
        self.description = f"lipschitz={constant:g}"

    def __call__(self, distances: ArrayLike) -> np.ndarray:
        with np.errstate(over="ignore"):
            bounds = np.array(distances, dtype=np.float64)
            bounds *= MARGIN
            if self.exponent != 1:
                bounds **= self.exponent
            bounds *= self.constant
            bounds *= MARGIN + FLOAT64.relative
        return bounds


class CallableModulus(Modulus):
    """The user's own function of the distance. It is tried out up to the box's diameter."""

    description = "modulus"

    def __init__(self, function: Callable[[np.ndarray], Any], diameter: float) -> None:
        self._function = function
        bounds = self((diameter or 1.0) * 2.0 ** np.arange(-30, 1))
        if (bounds[1:] * MARGIN < bounds[:-1]).any() or bounds[-1] == 0:
            raise ValueError(
                "modulus must be positive and must not decrease with distance, but at doubling "
                f"distances up to {diameter:g} it ends with {bounds[-4:].tolist()}."
            )

    def __call__(self, distances: ArrayLike) -> np.ndarray:
        distances = np.asarray(distances, dtype=np.float64)
        flat = distances.ravel() * MARGIN
        # A formula such as 1 / log(1 / t) gets its value at zero by way of a division by zero.
        with np.errstate(over="ignore", divide="ignore"):
            try:
                returned = np.asarray(self._function(flat))
                margin = MARGIN + Rounding.of(returned).relative
                bounds = np.asarray(returned, dtype=np.float64) * margin
            except (TypeError, ValueError) as error:
                raise ValueError(
                    f"modulus must accept an array of distances, but raised {error!r}. Write it "
                    "with NumPy functions, as in lambda t: np.minimum(np.sqrt(t), 1)."
                ) from error
        if bounds.shape != flat.shape or not bounds.min(initial=0) >= 0:
            raise ValueError(
                "modulus must map an array of distances to as many non-negative values, with no "
                f"NaN, but for shape {flat.shape} it returned shape {bounds.shape} with minimum "
                f"{bounds.min(initial=np.inf)}. An example is lambda t: 2 * np.sqrt(t)."
            )
        return bounds.reshape(distances.shape)
