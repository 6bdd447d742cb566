"""The methods that `approximation_curves` compares. Each yields its fits, from small to large."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander
from scipy.interpolate import RegularGridInterpolator
from scipy.stats import qmc

from sknest import presets
from sknest._approximators.constructive.estimator import ConstructiveApproximator
from sknest._approximators.modulus import MARGIN
from sknest._approximators.smooth.estimator import SmoothApproximator
from sknest._certify.certify import certify
from sknest._estimators.regressor import NestNetRegressor
from sknest.exact import paper
from sknest.exact._domain import Target, sample
from sknest.exact._smooth.samples import sample_grid

_MOST_DEGREES = {1: 512, 2: 128, 3: 32}  # By the number of features.
_MOST_KNOTS, _MOST_TRAINED_ON = 10_000, 2048


class Problem(NamedTuple):
    f: Target
    box: np.ndarray
    lipschitz: float | None
    max_evaluations: int
    n_tests: int
    spread: float  # Of the values of f, and
    slack: float  # how far rounding may have moved one.

    def scaled(self, unit: np.ndarray) -> np.ndarray:
        """Map points of the unit cube into the box."""
        low, high = self.box.T
        return (low + unit * (high - low)).clip(low, high)

    def on_grid(self, unit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the places along each axis, and the values of f on their grid."""
        axes = self.scaled(unit[:, None]).T
        return axes, sample_grid(self.f, list(axes))[0]

    def contradiction(self, evidence: str) -> ValueError:
        """One refutation voids the proofs of all the methods."""
        return ValueError(
            f"f must change by at most lipschitz={self.lipschitz:g} times the distance, but "
            f"{evidence}. State a larger constant, or none."
        )


class Fit(NamedTuple):
    predict: Callable[[np.ndarray], np.ndarray]
    n_parameters: int
    n_bits: int
    bound: Callable[[], tuple[float, bool]] = lambda: (math.nan, False)  # And whether it is proved.


def _of_approximator(model: ConstructiveApproximator | SmoothApproximator) -> Fit:
    bound = model.error_bound_, model.certified_
    return Fit(model.predict, model.n_parameters_, model.n_bits_, lambda: bound)


def _ladder(most: float, per_decade: int = 1) -> list[float]:
    """Return sizes from 10 up, evenly spaced in their logarithms."""
    last = math.floor(per_decade * math.log10(most) + 1e-9)
    return [10 ** (k / per_decade) for k in range(per_decade, last + 1)]


def constructed(problem: Problem, height: int) -> Iterator[Fit]:
    d, before = len(problem.box), 1
    for cells in _ladder(problem.max_evaluations):
        n = math.ceil(cells ** (1 / (height + 1)) - 1e-9)
        n -= paper.cells_per_axis(d, n, height) ** d > problem.max_evaluations
        if (count := paper.cells_per_axis(d, n, height)) > before:
            options = {"bounds": problem.box.tolist(), "max_cells": problem.max_evaluations}
            model = ConstructiveApproximator(
                height=height, n=n, lipschitz=problem.lipschitz, **options
            )
            model.fit_function(problem.f)
            if problem.lipschitz and not model.certified_:
                raise problem.contradiction(f"its values on {count**d:,} cells change faster")
            yield _of_approximator(model)
            before = count


def _degrees(problem: Problem) -> list[int]:
    d = len(problem.box)
    powers = (2**k for k in range(1, _MOST_DEGREES.get(d, 8).bit_length()))
    return [degree for degree in powers if (degree + 1) ** d <= problem.max_evaluations]


def smooth(problem: Problem) -> Iterator[Fit]:
    """At each degree, read just enough digits to keep up with the polynomial's own error."""
    finest = 1e-12 * problem.spread
    for degree in _degrees(problem) if len(problem.box) in _MOST_DEGREES else ():
        model = SmoothApproximator(degree=degree, tol=finest, bounds=problem.box.tolist())
        error = model.fit_function(problem.f).error_bound_
        yield _of_approximator(model.set_params(tol=max(error / 4, finest)).fit_function(problem.f))
        if error < 10 * finest:
            return


def trained(problem: Problem, height: int) -> Iterator[Fit]:
    count = 2 ** int(math.log2(min(problem.max_evaluations, _MOST_TRAINED_ON)))
    X = problem.scaled(qmc.Sobol(len(problem.box), seed=0).random(count))
    y = sample(problem.f, X)
    for width in 4, 8, 16:
        params = presets.function_fitting(height=height, hidden_layer_sizes=(width, width))
        model = NestNetRegressor(**params, random_state=0, device="cpu").fit(X, y)
        size = model.n_parameters_
        yield Fit(model.predict, size, 64 * size, partial(_certified, problem, model))


def _certified(problem: Problem, model: NestNetRegressor) -> tuple[float, bool]:
    if problem.lipschitz is None:
        return math.nan, False
    claim = {"bounds": problem.box.tolist(), "max_evaluations": problem.max_evaluations}
    return certify(model, problem.f, lipschitz=problem.lipschitz, **claim).error_bound, True


def _interpolant(problem: Problem, axes: np.ndarray, table: np.ndarray) -> Fit:
    """A point's weighted corners are at most half a cell's diagonal away, on average."""
    fit = Fit(RegularGridInterpolator(axes, table), table.size, 64 * table.size)
    if problem.lipschitz is None:
        return fit
    for axis, gaps in enumerate(np.diff(axes)):
        rises = abs(np.diff(np.moveaxis(table, axis, -1)))
        if (excess := (rises - problem.lipschitz * gaps * MARGIN).max()) > 2 * problem.slack:
            raise problem.contradiction(f"two samples differ by {excess:.3g} more")
    reach = math.hypot(*np.diff(axes).max(axis=1)) / 2
    bound = (problem.lipschitz * reach + problem.slack) * MARGIN
    return fit._replace(bound=lambda: (bound, True))


def linear_interpolation(problem: Problem) -> Iterator[Fit]:
    # On a finer grid, the test points would miss the few cells that hold a kink.
    d, sizes = len(problem.box), _ladder(max(problem.n_tests / 3, 10), per_decade=2)
    for count in sorted({round(size ** (1 / d)) for size in sizes}):
        if count > 1 and count**d <= problem.max_evaluations:
            yield _interpolant(problem, *problem.on_grid(np.linspace(0, 1, count)))


def shallow(problem: Problem) -> Iterator[Fit]:
    """The linear interpolant as a network with one hidden layer, which needs one feature."""
    for size in _ladder(min(problem.max_evaluations, _MOST_KNOTS)) if len(problem.box) == 1 else ():
        axes, values = problem.on_grid(np.linspace(0, 1, round(size)))
        network = paper.piecewise_linear(axes[0].tolist(), values.tolist())
        fit = _interpolant(problem, axes, values)
        yield fit._replace(n_parameters=network.n_parameters, n_bits=network.n_bits)


def chebyshev_interpolation(problem: Problem) -> Iterator[Fit]:
    for degree in _degrees(problem):
        _, table = problem.on_grid(((nodes := chebpts1(degree + 1)) + 1) / 2)
        for _ in problem.box:
            table = np.tensordot(table, np.linalg.inv(chebvander(nodes, degree)), (0, 1))
        yield Fit(partial(_series, problem.box, table), table.size, 64 * table.size)


def _series(box: np.ndarray, coefficients: np.ndarray, X: np.ndarray) -> np.ndarray:
    positions, parts = 2 * (X - box[:, 0]) / np.ptp(box, axis=1) - 1, []
    cells = len(X) * max(len(coefficients), coefficients[0].size)
    for block in np.array_split(positions, min(cells // 2**20 + 1, len(X))):
        first, *others = (chebvander(x, len(coefficients) - 1) for x in block.T)
        values = np.tensordot(first, coefficients, 1)
        for basis in others:
            values = np.einsum("nk,nk...->n...", basis, values)
        parts.append(values)
    return np.concatenate(parts)


METHODS: dict[str, Callable[[Problem], Iterator[Fit]]] = {
    **{f"constructed, height {h}": partial(constructed, height=h) for h in (1, 2, 3)},
    "Liang-Srikant": smooth,
    "shallow network": shallow,
    "trained NestNet": partial(trained, height=2),
    "trained ReLU network": partial(trained, height=1),
    "linear interpolation": linear_interpolation,
    "Chebyshev interpolation": chebyshev_interpolation,
}
