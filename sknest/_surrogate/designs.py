"""The unlike networks that solver="evidence" tries, and the curves that their activations follow.

Each is precise on some kind of function and poor on others. The votes find out which.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from sknest._utils.shapes import Grid

# Between knots an activation is straight, which limits the precision to a few parts in a million.
GRID, N_KNOTS = Grid(radius=8.0, most_spans=128), 4096

Curve = Callable[[np.ndarray], np.ndarray]
Family = Callable[[np.ndarray], list[np.ndarray]]
"""Makes groups of curves, a curve in each row. A group's coefficients share one prior."""


def line(z: np.ndarray) -> np.ndarray:
    return z


def bowl(z: np.ndarray) -> np.ndarray:
    return (z**2 - 1) / 2


def silu(z: np.ndarray) -> np.ndarray:
    return z * special.expit(z)


def growth(z: np.ndarray) -> np.ndarray:
    """An exponential that levels off. It turns a sum into a product."""
    return np.exp(3 * np.tanh(z / 3)) / 2


def _bumps(z: np.ndarray, gap: float, count: int) -> np.ndarray:
    centres = gap * (np.arange(count)[:, None] - count // 2)
    return np.exp(-(((z - centres) / (1.1 * gap)) ** 2) / 2)


def broad(z: np.ndarray, count: int = 7) -> list[np.ndarray]:
    return [_bumps(z, 1.4, count)]


def powers(z: np.ndarray) -> list[np.ndarray]:
    return [*broad(z), np.array([z, z**2 / 4])]


def fine(z: np.ndarray) -> list[np.ndarray]:
    return [*powers(z), _bumps(z, 0.6, 9) / 10]


def hermite(z: np.ndarray, count: int = 7) -> list[np.ndarray]:
    """Fading polynomials. With a prior for each degree, the evidence learns how smooth to be."""
    degrees = np.arange(1, count + 1)[:, None]
    norms = np.sqrt(2.0**degrees * special.factorial(degrees))
    return list((special.eval_hermitenorm(degrees, z) * np.exp(-(z**2) / 8) / norms)[:, None])


class Design(NamedTuple):
    widths: tuple[int, ...]  # Of the hidden layers, for 300 rows and one target.
    start: Curve  # What their activations start as,
    family: Family  # and what training may add to that.
    inputs: tuple[Curve, ...] = ()  # With these, a first layer learns functions of each input.
    input_family: Family = broad
    own_shapes: bool = False  # Whether the neurons of a layer differ in their activations.
    prunes: bool = False  # Whether each weight has a prior of its own, which can switch it off.
    spread: float = 0.5  # Of a neuron's weighted sum, at the start.


_narrow = partial(broad, count=5)
_low, _high = partial(hermite, count=4), partial(hermite, count=12)

# Each effort takes so many from the top.
DESIGNS = {
    "products": Design((6,), growth, broad, (line, bowl), _narrow, prunes=True),
    "layers": Design((8, 8), silu, broad),
    "pairs": Design((6,), silu, hermite, (line, bowl), hermite, prunes=True),
    "deep": Design((6, 6), silu, broad, (line,), powers),
    "squares": Design((8,), bowl, _low, (line, bowl), _high, own_shapes=True, prunes=True),
    "blobs": Design((8, 6), silu, hermite, (line, bowl), _low),
    "waves": Design((8, 6), silu, hermite, own_shapes=True, prunes=True, spread=1),
    "pruned": Design((8, 8), silu, broad, prunes=True),
    "details": Design((6,), silu, hermite, (line,), fine, prunes=True),
}


def places() -> np.ndarray:
    """Return where the coefficients of an activation's spline lie."""
    gap = GRID.spacing(N_KNOTS) * GRID.stride(N_KNOTS)
    return gap * (np.arange(GRID.count_values(N_KNOTS)) - 1) - GRID.radius
