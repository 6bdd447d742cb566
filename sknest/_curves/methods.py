"""The methods that `approximation_curves` compares.

Each is a function that yields its fits from small to large, and none if it does not suit the
problem. To add a method, write such a function and list it in `METHODS`.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebpts1
from scipy.interpolate import RegularGridInterpolator
from scipy.stats import qmc

from sknest import presets
from sknest._approximators.cells import unit_positions
from sknest._approximators.certified.estimator import CertifiedApproximator
from sknest._approximators.constructive.estimator import ConstructiveApproximator
from sknest._approximators.smooth.estimator import SmoothApproximator
from sknest._certify.contradictions import check_lipschitz, contradiction_message, neighbour_pairs
from sknest._certify.modulus import MARGIN
from sknest._curves.problem import ApproximationProblem
from sknest._estimators.certify import certify
from sknest._estimators.regressor import NestNetRegressor
from sknest._formula.graph import NotTraceableError
from sknest._formula.trace import formula_on_box
from sknest._utils.warn import already_warned
from sknest.exact import paper
from sknest.exact._chebyshev import ChebyshevSeries, basis
from sknest.exact._domain import sample
from sknest.exact._smooth.samples import grid_points, sample_grid

_MAX_DEGREES = {1: 512, 2: 128, 3: 32}  # By the number of features.
_MAX_DEGREE_BEYOND = 8  # With more features than that.
_MAX_KNOTS = 10_000  # Of the shallow network.
_MAX_TRAINING_POINTS = 2048
_MAX_INVERSE_TOL = 10_000  # The finest tol of a certified network is the range over this.
_CERTIFIED_SECONDS = 10  # For each fit.
_FLOAT_BITS = 64


def _no_bound() -> tuple[float, bool]:
    return math.nan, False


class MethodFit(NamedTuple):
    """One method at one size."""

    predict: Callable[[np.ndarray], np.ndarray]
    n_parameters: int
    n_bits: int
    # Returns the error bound, and whether it is proved. It is called after the fit has been timed.
    bound: Callable[[], tuple[float, bool]] = _no_bound


def constructed(problem: ApproximationProblem, height: int) -> Iterator[MethodFit]:
    """`ConstructiveApproximator`, on about 10, 100 and more cells."""
    modulus = problem.modulus

    def n_cells(n: int) -> int:
        return paper.cells_per_axis(problem.n_features, n, height) ** problem.n_features

    previous_n_cells = 1
    for size in _log_spaced_sizes(problem.max_evaluations):
        n = math.ceil(size ** (1 / (height + 1)) - 1e-9)
        if n_cells(n) > problem.max_evaluations:
            n -= 1
        if n_cells(n) <= previous_n_cells:
            continue
        model = ConstructiveApproximator(
            height=height,
            n=n,
            lipschitz=None if modulus is None else modulus.constant,
            bounds=problem.box.tolist(),
            max_cells=problem.max_evaluations,
        )
        model.fit_function(problem.f)
        if modulus is not None and not model.certified_:
            evidence = f"on a grid of {n_cells(n):,} cells they change faster"
            raise ValueError(contradiction_message(modulus, evidence))
        yield _approximator_fit(model)
        previous_n_cells = n_cells(n)


def smooth(problem: ApproximationProblem) -> Iterator[MethodFit]:
    """`SmoothApproximator`, with just enough digits to keep up with each polynomial's own error."""
    if problem.n_features > 3:
        return
    least_tol = 1e-12 * problem.spread
    for degree in _degrees(problem):
        model = SmoothApproximator(degree=degree, tol=least_tol, bounds=problem.box.tolist())
        error = model.fit_function(problem.f).error_bound_
        model.set_params(tol=max(error / 4, least_tol)).fit_function(problem.f)
        yield _approximator_fit(model)
        if error < 10 * least_tol:
            return


def trained(problem: ApproximationProblem, height: int) -> Iterator[MethodFit]:
    """`NestNetRegressor` at three widths, trained on Sobol points."""
    n_points = 2 ** int(math.log2(min(problem.max_evaluations, _MAX_TRAINING_POINTS)))
    X = problem.from_unit_cube(qmc.Sobol(problem.n_features, seed=0).random(n_points))
    y = sample(problem.f, X)
    for width in 4, 8, 16:
        params = presets.function_fitting(height=height, hidden_layer_sizes=(width, width))
        model = NestNetRegressor(**params, random_state=0, device="cpu").fit(X, y)
        size = model.n_parameters_
        bound = partial(_certified_bound, problem, model)
        yield MethodFit(model.predict, size, _FLOAT_BITS * size, bound)


def certified(problem: ApproximationProblem) -> Iterator[MethodFit]:
    """`CertifiedApproximator`, at a tenth of the range, a hundredth, and so on until it misses."""
    try:
        formula_on_box(problem.f, problem.box)
        lipschitz = None
    except NotTraceableError:
        if problem.modulus is None:
            return
        lipschitz = problem.modulus.constant
    largest = np.clip(problem.max_evaluations / 10, 10, _MAX_INVERSE_TOL)
    for inverse_share in _log_spaced_sizes(largest):
        tol = problem.spread / inverse_share
        model = CertifiedApproximator(
            tol=tol,
            bounds=problem.box.tolist(),
            lipschitz=lipschitz,
            max_time=_CERTIFIED_SECONDS,
            random_state=0,
        )
        with already_warned():  # The curves show how far it got.
            model.fit_function(problem.f)
        yield _certified_fit(model)
        if model.error_bound_ > tol:
            return


def linear_interpolation(problem: ApproximationProblem) -> Iterator[MethodFit]:
    """SciPy's multilinear interpolation on an even grid."""
    # On a finer grid, the test points would miss the few cells that hold a kink.
    sizes = _log_spaced_sizes(max(len(problem.X_test) / 3, 10), per_decade=2)
    for count in sorted({round(size ** (1 / problem.n_features)) for size in sizes}):
        if count > 1 and count**problem.n_features <= problem.max_evaluations:
            axes = problem.grid_axes(np.linspace(0, 1, count))
            table, _ = sample_grid(problem.f, axes)
            yield _table_fit(problem, axes, table)


def shallow(problem: ApproximationProblem) -> Iterator[MethodFit]:
    """The linear interpolant as a network with one hidden layer, which needs one feature."""
    if problem.n_features > 1:
        return
    for size in _log_spaced_sizes(min(problem.max_evaluations, _MAX_KNOTS)):
        axes = problem.grid_axes(np.linspace(0, 1, round(size)))
        table, _ = sample_grid(problem.f, axes)
        network = paper.piecewise_linear(axes[0].tolist(), table.tolist())
        fit = _table_fit(problem, axes, table)
        yield fit._replace(n_parameters=network.n_parameters, n_bits=network.n_bits)


def chebyshev_interpolation(problem: ApproximationProblem) -> Iterator[MethodFit]:
    """A Chebyshev series through the values on a tensor grid of its nodes."""
    for degree in _degrees(problem):
        nodes = (chebpts1(degree + 1) + 1) / 2
        to_coefficients = np.linalg.inv(basis(nodes, degree))
        table, _ = sample_grid(problem.f, problem.grid_axes(nodes))
        for _ in range(problem.n_features):  # Each product moves the finished axis to the end.
            table = np.tensordot(table, to_coefficients, (0, 1))
        predict = partial(_predict_series, ChebyshevSeries.from_dense(table), problem.box)
        yield MethodFit(predict, table.size, _FLOAT_BITS * table.size)


METHODS: dict[str, Callable[[ApproximationProblem], Iterator[MethodFit]]] = {
    "constructed, height 1": partial(constructed, height=1),
    "constructed, height 2": partial(constructed, height=2),
    "constructed, height 3": partial(constructed, height=3),
    "Liang-Srikant": smooth,
    "shallow network": shallow,
    "certified NestNet": certified,
    "trained NestNet": partial(trained, height=2),
    "trained ReLU network": partial(trained, height=1),
    "linear interpolation": linear_interpolation,
    "Chebyshev interpolation": chebyshev_interpolation,
}


def _log_spaced_sizes(largest: float, per_decade: int = 1) -> list[float]:
    """Return sizes from 10 up, evenly spaced in their logarithms."""
    last = math.floor(per_decade * math.log10(largest) + 1e-9)
    return [10 ** (k / per_decade) for k in range(per_decade, last + 1)]


def _degrees(problem: ApproximationProblem) -> Iterator[int]:
    """Yield 2, 4, 8 and so on, while the grid of nodes fits the budget."""
    max_degree = _MAX_DEGREES.get(problem.n_features, _MAX_DEGREE_BEYOND)
    degree = 2
    while degree <= max_degree and (degree + 1) ** problem.n_features <= problem.max_evaluations:
        yield degree
        degree *= 2


def _approximator_fit(model: ConstructiveApproximator | SmoothApproximator) -> MethodFit:
    bound = model.error_bound_, model.certified_
    return MethodFit(model.predict, model.n_parameters_, model.n_bits_, lambda: bound)


def _certified_fit(model: CertifiedApproximator) -> MethodFit:
    bound = model.error_bound_, model.certified_
    size = model.n_parameters_
    return MethodFit(model.predict, size, _FLOAT_BITS * size, lambda: bound)


def _certified_bound(problem: ApproximationProblem, model: NestNetRegressor) -> tuple[float, bool]:
    if problem.modulus is None:
        return _no_bound()
    with already_warned():  # The curves show how loose a bound is.
        certificate = certify(
            model,
            problem.f,
            lipschitz=problem.modulus.constant,
            bounds=problem.box.tolist(),
            max_evaluations=problem.max_evaluations,
        )
    return certificate.error_bound, True


def _table_fit(
    problem: ApproximationProblem, axes: list[np.ndarray], table: np.ndarray
) -> MethodFit:
    """Interpolate linearly in a table of f's values, with a proof if f has a constant."""
    fit = MethodFit(RegularGridInterpolator(axes, table), table.size, _FLOAT_BITS * table.size)
    if problem.modulus is None:
        return fit
    one_grid = [coordinates[None] for coordinates in axes]
    pairs = neighbour_pairs(one_grid, grid_points(axes)[None], table.reshape(1, -1, 1))
    check_lipschitz(problem.modulus, pairs, problem.allowance)
    # On average, a point's weighted corners are at most half a cell's diagonal away.
    half_diagonal = math.hypot(*np.diff(axes).max(axis=1)) / 2
    bound = (problem.modulus.constant * half_diagonal + problem.rounding_error) * MARGIN
    return fit._replace(bound=lambda: (bound, True))


def _predict_series(series: ChebyshevSeries, box: np.ndarray, X: np.ndarray) -> np.ndarray:
    return series(unit_positions(X, box))
