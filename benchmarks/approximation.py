"""Error against size for every way that sknest can approximate a function, and for interpolation.

To add a target, add a line to TARGETS.
"""

import itertools
import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks._shared.figures import panels, save_figure, save_rows
from benchmarks._shared.report import command_line, print_table
from sknest import SmoothApproximator, approximation_curves, exact
from sknest.plot import ApproximationCurvesDisplay


class Target(NamedTuple):
    """A function on the unit interval, square or cube, with one argument for each coordinate."""

    name: str
    d: int
    formula: Callable[..., np.ndarray]
    lipschitz: float | None = None

    def __call__(self, X: np.ndarray) -> np.ndarray:
        return self.formula(*X.T)


def weierstrass(x: np.ndarray) -> np.ndarray:
    """Hölder with exponent 1/2, and no smoother anywhere, down to a scale of 1e-9."""
    return sum(2 ** (-k / 2) * np.cos(2**k * np.pi * x) for k in range(30)) / 4


TARGETS = [
    Target("Lipschitz: abs(sin 7x)", 1, lambda x: np.abs(np.sin(7 * x)), 7),
    Target("Hölder: Weierstrass", 1, weierstrass),
    Target("smooth: Runge", 1, lambda x: 1 / (1 + 25 * (2 * x - 1) ** 2), 6.5),
    Target("Lipschitz: cone, 2-D", 2, lambda x, y: np.hypot(x - 0.37, y - 0.37), 1),
    Target("Hölder: root of a ring, 2-D", 2, lambda x, y: np.abs(np.hypot(x, y) - 0.7) ** 0.5),
    Target("smooth: exp(sin πx + y²), 2-D", 2, lambda x, y: np.exp(np.sin(np.pi * x) + y**2), 18),
]


class Result(NamedTuple):
    target: str
    method: str
    n_parameters: int
    n_bits: int
    max_error: float
    error_bound: float
    certified: bool
    fit_time: float


def measure(target: Target, quick: bool) -> dict[str, np.ndarray]:
    with threadpool_limits(1):
        return approximation_curves(
            target,
            [(0, 1)] * target.d,
            lipschitz=target.lipschitz,
            max_evaluations=16 if quick else 1_100_000,
        )


def draw(tables: dict[str, dict[str, np.ndarray]], size: str, quick: bool) -> None:
    n_rows = math.ceil(len(TARGETS) / 3)
    figure, axes = panels(n_rows, 3, (11, 3.4 * n_rows + 0.6))
    for ax, (name, table) in zip(axes, tables.items(), strict=False):
        ApproximationCurvesDisplay(table=table, size=size, show_bounds=False).plot(ax)
        ax.set_title(name)
        ax.get_legend().remove()
        ax.grid(color="0.92")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    save_figure(figure, f"approximation_{size.removeprefix('n_')}.png", quick)


def print_best(results: list[Result], size: str, budget: int) -> None:
    """Read each curve at one size. A curve that stops short of it gives its least error."""

    def best(target: Target, method: str) -> str:
        curve = [
            (getattr(result, size), result.max_error)
            for result in results
            if result.target == target.name and result.method == method
        ]
        if not curve or min(curve)[0] > budget:
            return "-"
        log_sizes, log_errors = np.log(np.maximum(sorted(curve), 1e-16)).T
        log_error = np.interp(np.log(budget), log_sizes, np.minimum.accumulate(log_errors))
        return f"{np.exp(log_error):.1e}"

    header = [
        f"error at {budget:,} {size.removeprefix('n_')}",
        *(target.name for target in TARGETS),
    ]
    methods = dict.fromkeys(result.method for result in results)
    print_table(header, [[name, *(best(target, name) for target in TARGETS)] for name in methods])


class SquareSizes(NamedTuple):
    """The sizes of networks for x² on [0, 1], and the lower bounds on them."""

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
        row = SquareSizes(
            tol=tol,
            deep_units=deep.n_relu_units + deep.n_step_units,
            deep_layers=deep.depth,
            least_at_any_depth=exact.size_lower_bound(2, tol=tol, depth=None),
            shallow_units=wide.n_relu_units,
            least_at_depth_1=exact.size_lower_bound(2, tol=tol, depth=1),
        )
        rows.append(row)
    print_table([field.replace("_", " ") for field in SquareSizes._fields], rows)
    save_rows(rows, "approximation_square.csv", quick)
    draw_square_sizes(pd.DataFrame(rows), quick)


def draw_square_sizes(sizes: pd.DataFrame, quick: bool) -> None:
    figure, (ax,) = panels(1, 1, (6.5, 4.2))

    def plot(units: pd.Series, bound: pd.Series, name: str, depth: str, colour: str) -> None:
        ax.loglog(sizes.tol, units, "s-", color=colour, label=name, markersize=4)
        ax.loglog(sizes.tol, bound, "--", color=colour, label=f"lower bound at {depth}")

    plot(sizes.shallow_units, sizes.least_at_depth_1, "shallow network", "depth 1", "#cc79a7")
    plot(sizes.deep_units, sizes.least_at_any_depth, "deep network", "any depth", "#009e73")
    ax.set(title="x² on [0, 1]", xlabel="guaranteed error", ylabel="ReLU and step units")
    ax.invert_xaxis()
    ax.legend(frameon=False)
    save_figure(figure, "deep_against_shallow.png", quick)


def twelve_digits(quick: bool) -> None:
    """The estimator at its smallest tol, with derivative bounds and without."""
    cases = [
        (Target("x^2", 1, np.square), 2),
        (Target("exp(-x)", 1, lambda x: np.exp(-x)), 1),
        (Target("exp(-x - y)", 2, lambda x, y: np.exp(-x - y)), 1),
        (Target("exp(-x - y - z)", 3, lambda x, y, z: np.exp(-x - y - z)), 1),
    ]
    if quick:
        cases = cases[:2]
    rows = []
    for (target, bound), stated in itertools.product(cases, (True, False)):
        model = SmoothApproximator(tol=1e-12, bounds=[(0, 1)] * target.d)
        if stated:
            model.set_params(derivative_bound=lambda k, bound=bound: bound)
        start = time.process_time()
        network = model.fit_function(target).network_
        seconds = time.process_time() - start
        X = np.random.default_rng(0).random((100_000, target.d))
        error = float(np.abs(model.predict(X) - target(X)).max())
        sizes = network.depth, network.n_step_units, network.n_relu_units
        rows.append([target.name, stated, *sizes, error, model.error_bound_, seconds])
    print_table(["target", "proved", "depth", "steps", "ReLUs", "error", "bound", "fit, s"], rows)


def main() -> None:
    quick = command_line(__doc__).parse_args().quick
    twelve_digits(quick)
    deep_against_shallow(quick)
    targets = TARGETS[:1] if quick else TARGETS
    tables = {target.name: measure(target, quick) for target in targets}
    results = []
    for name, table in tables.items():
        columns = [column.tolist() for column in table.values()]
        results += [Result(name, *row) for row in zip(*columns, strict=True)]
    print_best(results, "n_parameters", 3500)
    print_best(results, "n_bits", 100_000)
    save_rows(results, "approximation.csv", quick)
    for size in "n_parameters", "n_bits":
        draw(tables, size, quick)


if __name__ == "__main__":
    main()
