"""The different networks that solver="evidence" tries, and the curves of their activations.

Each design is precise on some kind of function and poor on others. The votes find out which.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from sknest._utils.shapes import KnotGrid

GRID = KnotGrid(radius=8.0, most_spans=128)
N_KNOTS = 4096  # With more knots than spans, an activation is a cubic spline.

Curve = Callable[[np.ndarray], np.ndarray]
Basis = Callable[[np.ndarray], list[np.ndarray]]
"""Returns groups of curves, each of shape (n_curves, len(z)). A group shares one prior."""


def spline_positions() -> np.ndarray:
    """Return where the coefficients of an activation's spline lie."""
    spacing = GRID.spacing(N_KNOTS) * GRID.stride(N_KNOTS)
    return spacing * (np.arange(GRID.count_values(N_KNOTS)) - 1) - GRID.radius


def identity(z: np.ndarray) -> np.ndarray:
    return z


def parabola(z: np.ndarray) -> np.ndarray:
    return (z**2 - 1) / 2


def silu(z: np.ndarray) -> np.ndarray:
    return z * special.expit(z)


def bounded_exp(z: np.ndarray) -> np.ndarray:
    """An exponential that levels off. It turns a sum into a product."""
    return np.exp(3 * np.tanh(z / 3)) / 2


def _gaussians(z: np.ndarray, spacing: float, count: int) -> np.ndarray:
    centres = spacing * (np.arange(count)[:, None] - count // 2)
    return np.exp(-(((z - centres) / (1.1 * spacing)) ** 2) / 2)


def gaussian_basis(z: np.ndarray, count: int = 7) -> list[np.ndarray]:
    return [_gaussians(z, 1.4, count)]


def quadratic_basis(z: np.ndarray) -> list[np.ndarray]:
    """The Gaussians, with a line and a parabola."""
    return [*gaussian_basis(z), np.array([z, z**2 / 4])]


def fine_basis(z: np.ndarray) -> list[np.ndarray]:
    """The quadratic basis, with narrow Gaussians of a tenth of the height."""
    return [*quadratic_basis(z), _gaussians(z, 0.6, 9) / 10]


def hermite_basis(z: np.ndarray, count: int = 7) -> list[np.ndarray]:
    """Damped polynomials. With a prior for each degree, the evidence learns how smooth to be."""
    degrees = np.arange(1, count + 1)[:, None]
    norms = np.sqrt(2.0**degrees * special.factorial(degrees))
    curves = special.eval_hermitenorm(degrees, z) * np.exp(-(z**2) / 8) / norms
    return [curve[None] for curve in curves]


class Design(NamedTuple):
    """An activation is its initial curve, plus a learned combination of the curves in its basis."""

    widths: tuple[int, ...]  # Of the hidden layers, for 300 rows and one target.
    initial_curve: Curve
    basis: Basis
    # With these, an extra first layer has a neuron for each input and each initial curve.
    input_curves: tuple[Curve, ...] = ()
    input_basis: Basis = gaussian_basis
    activation_per_neuron: bool = False  # Otherwise the neurons of a layer share one.
    prior_per_weight: bool = False  # Each weight can then be switched off by itself.
    initial_deviation: float = 0.5  # Of a neuron's weighted sum.


# Each effort takes so many from the top. A name is stored as its member's recipe.
DESIGNS = {
    "products": Design(
        widths=(6,),
        initial_curve=bounded_exp,
        basis=gaussian_basis,
        input_curves=(identity, parabola),
        input_basis=partial(gaussian_basis, count=5),
        prior_per_weight=True,
    ),
    "layers": Design(widths=(8, 8), initial_curve=silu, basis=gaussian_basis),
    "pairs": Design(
        widths=(6,),
        initial_curve=silu,
        basis=hermite_basis,
        input_curves=(identity, parabola),
        input_basis=hermite_basis,
        prior_per_weight=True,
    ),
    "deep": Design(
        widths=(6, 6),
        initial_curve=silu,
        basis=gaussian_basis,
        input_curves=(identity,),
        input_basis=quadratic_basis,
    ),
    "squares": Design(
        widths=(8,),
        initial_curve=parabola,
        basis=partial(hermite_basis, count=4),
        input_curves=(identity, parabola),
        input_basis=partial(hermite_basis, count=12),
        activation_per_neuron=True,
        prior_per_weight=True,
    ),
    "blobs": Design(
        widths=(8, 6),
        initial_curve=silu,
        basis=hermite_basis,
        input_curves=(identity, parabola),
        input_basis=partial(hermite_basis, count=4),
    ),
    "waves": Design(
        widths=(8, 6),
        initial_curve=silu,
        basis=hermite_basis,
        activation_per_neuron=True,
        prior_per_weight=True,
        initial_deviation=1,
    ),
    "pruned": Design(
        widths=(8, 8), initial_curve=silu, basis=gaussian_basis, prior_per_weight=True
    ),
    "details": Design(
        widths=(6,),
        initial_curve=silu,
        basis=hermite_basis,
        input_curves=(identity,),
        input_basis=fine_basis,
        prior_per_weight=True,
    ),
}
