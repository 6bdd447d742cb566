"""Error against size for every way that sknest can approximate a function, and for interpolation.

To add a target, add a line to TARGETS. To add a method, write a generator like those in METHODS.
"""

import itertools
import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander
from scipy.interpolate import RegularGridInterpolator
from scipy.stats import qmc

from benchmarks._figures import HEIGHT_COLOURS, panels, save_figure, save_rows
from benchmarks._report import command_line, print_table
from sknest import ConstructiveApproximator, NestNetRegressor, SmoothApproximator, exact, presets


class Target(NamedTuple):
    """A function on the unit interval, square or cube, with one argument for each coordinate."""

    name: str
    d: int
    formula: Callable[..., np.ndarray]

    def __call__(self, X: np.ndarray) -> np.ndarray:
        return self.formula(*X.T)


def weierstrass(x: np.ndarray) -> np.ndarray:
    """Hölder with exponent 1/2, and no smoother anywhere, down to a scale of 1e-9."""
    return sum(2 ** (-k / 2) * np.cos(2**k * np.pi * x) for k in range(30)) / 4


TARGETS = [
    Target("Lipschitz: abs(sin 7x)", 1, lambda x: np.abs(np.sin(7 * x))),
    Target("Hölder: Weierstrass", 1, weierstrass),
    Target("smooth: Runge", 1, lambda x: 1 / (1 + 25 * (2 * x - 1) ** 2)),
    Target("Lipschitz: cone, 2-D", 2, lambda x, y: np.hypot(x - 0.37, y - 0.37)),
    Target("Hölder: root of a ring, 2-D", 2, lambda x, y: np.abs(np.hypot(x, y) - 0.7) ** 0.5),
    Target("smooth: exp(sin πx + y²), 2-D", 2, lambda x, y: np.exp(np.sin(np.pi * x) + y**2)),
]


class Fit(NamedTuple):
    predict: Callable[[np.ndarray], np.ndarray]
    parameters: int
    bits: int


class Result(NamedTuple):
    target: str
    method: str
    parameters: int
    bits: int
    max_error: float
    rms_error: float
    cpu_seconds: float


def tensor_grid(axis: np.ndarray, d: int) -> np.ndarray:
    return np.array(np.meshgrid(*[axis] * d, indexing="ij")).reshape(d, -1).T


def constructed(target: Target, quick: bool, height: int) -> Iterator[Fit]:
    for cells in np.logspace(1, 3, 2) if quick else np.logspace(1, 6, 6):
        n = math.ceil(cells ** (1 / (height + 1)) - 1e-9)
        model = ConstructiveApproximator(height=height, n=n, bounds=[(0, 1)] * target.d)
        yield Fit(model.fit_function(target).predict, model.n_parameters_, model.n_bits_)


def degrees(target: Target, quick: bool) -> list[int]:
    return [2**k for k in range(1, 3 if quick else {1: 10, 2: 8, 3: 6}[target.d])]


def liang_srikant(target: Target, quick: bool) -> Iterator[Fit]:
    """At each degree, read just enough digits to keep up with the polynomial's own error."""
    for degree in degrees(target, quick):
        model = SmoothApproximator(degree=degree, tol=1e-12, bounds=[(0, 1)] * target.d)
        error = model.fit_function(target).error_bound_
        model.set_params(tol=max(error / 4, 1e-12)).fit_function(target)
        yield Fit(model.predict, model.n_parameters_, model.n_bits_)
        if error < 1e-11:
            return


def chebyshev_interpolation(target: Target, quick: bool) -> Iterator[Fit]:
    def predict(coefficients: np.ndarray, X: np.ndarray) -> np.ndarray:
        first, *others = (chebvander(2 * x - 1, len(coefficients) - 1) for x in X.T)
        values = np.tensordot(first, coefficients, 1)
        for basis in others:
            values = np.einsum("nk,nk...->n...", basis, values)
        return values

    for degree in degrees(target, quick):
        nodes = chebpts1(degree + 1)
        table = target(tensor_grid((nodes + 1) / 2, target.d)).reshape([degree + 1] * target.d)
        for _ in range(target.d):
            table = np.tensordot(table, np.linalg.inv(chebvander(nodes, degree)), (0, 1))
        in_blocks = partial(by_blocks, partial(predict, table))
        yield Fit(in_blocks, table.size, 64 * table.size)


def by_blocks(predict: Callable[[np.ndarray], np.ndarray], X: np.ndarray) -> np.ndarray:
    return np.concatenate([predict(block) for block in np.array_split(X, len(X) // 5000 + 1)])


def linear_interpolation(target: Target, quick: bool) -> Iterator[Fit]:
    # On a finer grid, the test points would miss the few cells that hold a kink.
    for size in np.logspace(1, 2, 2) if quick else np.logspace(1, 4.5, 8):
        axis = np.linspace(0, 1, round(size ** (1 / target.d)))
        table = target(tensor_grid(axis, target.d)).reshape([len(axis)] * target.d)
        yield Fit(RegularGridInterpolator([axis] * target.d, table), table.size, 64 * table.size)


def shallow(target: Target, quick: bool) -> Iterator[Fit]:
    """The linear interpolant as a network with one hidden layer, which exists only for d = 1."""
    for size in (10, 100) if quick else (10, 100, 1000, 10_000):
        if target.d == 1:
            knots = np.linspace(0, 1, size)
            values = target.formula(knots)
            network = exact.paper.piecewise_linear(knots, values)
            yield Fit(
                RegularGridInterpolator([knots], values), network.n_parameters, network.n_bits
            )


def trained(target: Target, quick: bool, height: int) -> Iterator[Fit]:
    X = qmc.Sobol(target.d, seed=0).random(128 if quick else 2048)
    for width in (4,) if quick else (4, 8, 16):
        params = presets.function_fitting(height=height, hidden_layer_sizes=(width, width))
        params.update({"max_iter": 3} if quick else {}, random_state=0, device="cpu")
        model = NestNetRegressor(**params).fit(X, target(X))
        yield Fit(model.predict, model.n_parameters_, 64 * model.n_parameters_)


class Method(NamedTuple):
    fits: Callable[[Target, bool], Iterator[Fit]]
    colour: str
    style: str


METHODS = {
    **{
        f"constructed, height {height}": Method(partial(constructed, height=height), colour, "o-")
        for height, colour in HEIGHT_COLOURS.items()
    },
    "Liang-Srikant": Method(liang_srikant, "#009e73", "s-"),
    "shallow network": Method(shallow, "#cc79a7", "s-"),
    "trained NestNet": Method(partial(trained, height=2), "#d55e00", "D-"),
    "trained ReLU network": Method(partial(trained, height=1), "#e69f00", "D-"),
    "linear interpolation": Method(linear_interpolation, "0.55", ".--"),
    "Chebyshev interpolation": Method(chebyshev_interpolation, "0.1", ".:"),
}


def measure(target: Target, quick: bool) -> Iterator[Result]:
    X = np.random.default_rng(0).random((1000 if quick else 100_000, target.d))
    y = target(X)
    for name, method in METHODS.items():
        start = time.process_time()
        for fit in method.fits(target, quick):
            seconds, errors = time.process_time() - start, np.abs(fit.predict(X) - y)
            largest, rms = float(errors.max()), float(np.sqrt(np.mean(errors**2)))
            yield Result(target.name, name, fit.parameters, fit.bits, largest, rms, seconds)
            start = time.process_time()


def draw(results: list[Result], size: str, label: str, quick: bool) -> None:
    n_rows = math.ceil(len(TARGETS) / 3)
    figure, axes = panels(n_rows, 3, (11, 3.4 * n_rows + 0.6))
    for ax, target in zip(axes, TARGETS, strict=False):
        for name, method in METHODS.items():
            if curve := [r for r in results if r[:2] == (target.name, name)]:
                points = [getattr(r, size) for r in curve], [r.max_error for r in curve]
                ax.loglog(*points, method.style, color=method.colour, label=name, markersize=4)
        ax.set(title=target.name, xlabel=label, ylabel="largest error")
        ax.grid(color="0.92")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    save_figure(figure, f"approximation_{size}.png", quick)


def print_best(results: list[Result], size: str, budget: int) -> None:
    """Read each curve at one size. A curve that stops short of it gives its least error."""

    def best(target: Target, method: str) -> str:
        curve = [(getattr(r, size), r.max_error) for r in results if r[:2] == (target.name, method)]
        if not curve or min(curve)[0] > budget:
            return "-"
        sizes, errors = np.log(np.maximum(sorted(curve), 1e-16)).T
        return f"{np.exp(np.interp(np.log(budget), sizes, np.minimum.accumulate(errors))):.1e}"

    header = [f"error at {budget:,} {size}", *(target.name for target in TARGETS)]
    print_table(header, [[name, *(best(target, name) for target in TARGETS)] for name in METHODS])


class Square(NamedTuple):
    tol: float
    deep_units: int
    deep_layers: int
    least_at_any_depth: int
    shallow_units: int
    least_at_depth_1: int


def deep_against_shallow(quick: bool) -> None:
    rows = []
    for tol in (10.0**-k for k in range(1, 7 if quick else 13)):
        deep = exact.polynomial([0, 0, 1], tol=tol).network
        wide = exact.shallow(np.square, curvature=2, tol=tol).network
        anywhere, flat = (exact.size_lower_bound(2, tol=tol, depth=L) for L in (None, 1))
        units = deep.n_relu_units + deep.n_step_units
        rows.append(Square(tol, units, deep.depth, anywhere, wide.n_relu_units, flat))
    print_table([field.replace("_", " ") for field in Square._fields], rows)
    save_rows(rows, "approximation_square.csv", quick)

    tols, deep_units, _, anywhere, shallow_units, flat = zip(*rows, strict=True)
    figure, (ax,) = panels(1, 1, (6.5, 4.2))
    for units, bound, colour, name, depth in (
        (shallow_units, flat, METHODS["shallow network"].colour, "shallow network", "depth 1"),
        (deep_units, anywhere, METHODS["Liang-Srikant"].colour, "deep network", "any depth"),
    ):
        ax.loglog(tols, units, "s-", color=colour, label=name, markersize=4)
        ax.loglog(tols, bound, "--", color=colour, label=f"lower bound at {depth}")
    ax.set(title="x² on [0, 1]", xlabel="guaranteed error", ylabel="ReLU and step units")
    ax.invert_xaxis()
    ax.legend(frameon=False)
    save_figure(figure, "deep_against_shallow.png", quick)


def twelve_digits() -> None:
    """The estimator at its smallest tol, with derivative bounds and without."""
    cases = [
        (Target("x^2", 1, np.square), 2),
        (Target("exp(-x)", 1, lambda x: np.exp(-x)), 1),
        (Target("exp(-x - y)", 2, lambda x, y: np.exp(-x - y)), 1),
        (Target("exp(-x - y - z)", 3, lambda x, y, z: np.exp(-x - y - z)), 1),
    ]
    rows = []
    for (target, bound), stated in itertools.product(cases, (True, False)):
        model = SmoothApproximator(tol=1e-12, bounds=[(0, 1)] * target.d)
        model.set_params(derivative_bound=(lambda k, bound=bound: bound) if stated else None)
        start = time.process_time()
        network, seconds = model.fit_function(target).network_, time.process_time() - start
        X = np.random.default_rng(0).random((100_000, target.d))
        error = float(np.abs(model.predict(X) - target(X)).max())
        sizes = network.depth, network.n_step_units, network.n_relu_units
        rows.append([target.name, stated, *sizes, error, model.error_bound_, seconds])
    print_table(["target", "proved", "depth", "steps", "ReLUs", "error", "bound", "fit, s"], rows)


def main() -> None:
    quick = command_line(__doc__).parse_args().quick
    twelve_digits()
    deep_against_shallow(quick)
    results = [result for target in TARGETS for result in measure(target, quick)]
    print_best(results, "parameters", 3500)
    print_best(results, "bits", 100_000)
    save_rows(results, "approximation.csv", quick)
    draw(results, "parameters", "parameters", quick)
    draw(results, "bits", "stored bits", quick)


if __name__ == "__main__":
    main()
