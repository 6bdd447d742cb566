"""The constructed NestNet of Theorem 2.1: its size, its speed, and its rate of convergence.

The target is a cone, which is 1-Lipschitz and no smoother. Times are process CPU times.
"""

import itertools
import math
import resource
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.interpolate import RegularGridInterpolator
from sklearn.datasets import load_diabetes, make_friedman1
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neighbors import KNeighborsRegressor

from benchmarks._shared.figures import HEIGHT_COLOURS, panels, save_figure, save_rows
from benchmarks._shared.report import command_line, print_table
from sknest import ConstructiveApproximator


class Measurement(NamedTuple):
    """The size and the errors of one network."""

    d: int
    height: int
    n: int
    cells: int
    parameters: int
    bits: int
    error: float
    error_bound: float
    theorem_error_bound: float


def cone(X: np.ndarray) -> np.ndarray:
    return np.linalg.norm(X - 0.37, axis=1)


def build(d: int, height: int, cells: float, **params: object) -> ConstructiveApproximator:
    """Fit the cone with the smallest n for which n**(height + 1) is at least `cells`."""
    n = math.ceil(cells ** (1 / (height + 1)) - 1e-9)
    model = ConstructiveApproximator(height=height, n=n, lipschitz=1, bounds=[(0, 1)] * d)
    return model.set_params(**params).fit_function(cone)


def cpu_seconds(call: Callable[..., object], *args: object, repeats: int = 3) -> float:
    def once() -> float:
        start = time.process_time()
        call(*args)
        return time.process_time() - start

    return min(once() for _ in range(repeats))


def worst_error(model: ConstructiveApproximator, n_points: int) -> float:
    X = np.random.default_rng(0).random((n_points, model.n_features_in_))
    return float(np.abs(model.predict(X) - cone(X)).max())


def report_speed(cells: int) -> None:
    rng = np.random.default_rng(0)
    rows = []
    for height in (1, 2, 3):
        fit_seconds = cpu_seconds(build, 2, height, cells, repeats=1)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        peak_mb = round(peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024))
        model = build(2, height, cells)
        K = model.grid_shape_[0]
        centres = (np.arange(K) + 0.5) / K
        table = cone(np.dstack(np.meshgrid(centres, centres)).reshape(-1, 2)).reshape(K, K)
        scipy = RegularGridInterpolator(
            [centres] * 2, table, method="nearest", bounds_error=False, fill_value=None
        )
        point_sets = rng.random((cells, 2)), rng.integers(K, size=(cells, 2)) / K
        times = [cpu_seconds(call, X) for X in point_sets for call in (model.predict, scipy)]
        exact = cpu_seconds(model.predict_exact, point_sets[0][:3], repeats=1) / 3
        rows.append([height, K * K, model.n_parameters_, fit_seconds, peak_mb, *times, exact])
    header = ["height", "cells", "parameters", "fit, s", "process peak, MB"]
    header += ["predict, s", "SciPy, s", "on edges: predict, s", "SciPy, s", "exact, s a point"]
    print_table(header, rows)


def longest_weight(model: ConstructiveApproximator) -> int:
    networks = (model.network_, *model.network_.subnetworks)
    neurons = (neuron for network in networks for layer in network.layers for neuron in layer)
    numbers = (w for neuron in neurons for w in (neuron.bias, *neuron.weights.values()))
    return max(w.numerator.bit_length() + w.denominator.bit_length() for w in numbers)


def report_sizes(small: int, large: int) -> None:
    rows = []
    cases = [("paper", small), ("compact", small), ("compact", large)]
    for (construction, cells), height in itertools.product(cases, (1, 2, 3)):
        model = build(2, height, cells, construction=construction)
        median = build(2, height, cells, construction=construction, everywhere=True)
        row = [construction, math.prod(model.grid_shape_), height, model.n_parameters_]
        row += [median.n_parameters_, model.parameter_bound_, model.n_bits_, longest_weight(model)]
        rows.append([*row, model.error_bound_, model.theorem_error_bound_])
    header = ["construction", "cells", "height", "parameters", "everywhere", "theorem's size"]
    print_table([*header, "bits", "longest weight", "error bound", "theorem's error"], rows)


def measure_rates(sizes: np.ndarray, n_points: int) -> list[Measurement]:
    runs = []
    for d, height, cells in itertools.product((1, 2, 3), (1, 2, 3), sizes):
        model = build(d, height, cells)
        run = Measurement(
            d=d,
            height=height,
            n=model.n_,
            cells=math.prod(model.grid_shape_),
            parameters=model.n_parameters_,
            bits=model.n_bits_,
            error=worst_error(model, n_points),
            error_bound=model.error_bound_,
            theorem_error_bound=model.theorem_error_bound_,
        )
        runs.append(run)
    return runs


def report_rates(runs: list[Measurement], least_cells: int, quick: bool) -> None:
    rows = []
    figure, axes = panels(1, 3, (11, 3.8))
    for (d, height), group in itertools.groupby(runs, key=lambda run: (run.d, run.height)):
        curve = list(group)
        parameters = np.array([run.parameters for run in curve])
        error = np.array([run.error for run in curve])
        bound = np.array([run.error_bound for run in curve])
        large = np.array([run.cells >= least_cells for run in curve])
        theory = -(height + 1) / d
        slope = np.polyfit(np.log(parameters[large]), np.log(error[large]), 1)[0]
        rows.append([d, height, theory, float(slope), float(slope / theory), max(error / bound)])
        ax = axes[d - 1]
        colour = HEIGHT_COLOURS[height]
        label = f"height {height}: {slope:.2f} (theory {theory:.2f})"
        ax.loglog(parameters, bound, color=colour, linewidth=1)
        ax.loglog(parameters, error, "o", color=colour, markersize=4, label=label)
        ax.set(title=f"d = {d}", xlabel="parameters")
        ax.legend(title="slope", fontsize=8, title_fontsize=8, frameon=False, loc="upper right")
    for ax in axes:
        bottom, top = ax.get_ylim()
        ax.set_ylim(top=top * (top / bottom) ** 0.2)  # Room for the legend.
    axes[0].set_ylabel("measured error (dots), proved bound (lines)")
    print_table(["d", "height", "theory", "slope", "slope / theory", "largest error / bound"], rows)
    save_figure(figure, "theorem_rates.png", quick)
    save_rows(runs, "theorem.csv", quick)
    if any(run.error > run.error_bound for run in runs):
        sys.exit("An error exceeds its certified bound.")


def report_samples(n_samples: int) -> None:
    rng = np.random.default_rng(0)
    rows = []
    for count, noise in ((n_samples // 10, 0.0), (n_samples, 0.0), (n_samples, 0.05)):
        X = rng.random((count, 2))
        model = ConstructiveApproximator(lipschitz=1, noise=noise, bounds=[(0, 1)] * 2)
        model.fit(X, cone(X) + rng.uniform(-noise, noise, count))
        rows.append([count, noise, worst_error(model, 100 * n_samples), model.error_bound_])
    print_table(["samples", "noise", "error", "certificate"], rows)

    tables = {"diabetes": load_diabetes(return_X_y=True)}
    for d in (10, 30):
        tables[f"Friedman 1, d = {d}"] = make_friedman1(n_samples, d, noise=1, random_state=0)
    models = ConstructiveApproximator(), KNeighborsRegressor(), RidgeCV()
    folds = KFold(5, shuffle=True, random_state=0)
    rows = [
        [name, *(cross_val_score(model, X, y, cv=folds).mean() for model in models)]
        for name, (X, y) in tables.items()
    ]
    print_table(["R^2, 5 folds", "ConstructiveApproximator", "5 nearest", "ridge"], rows)


def draw_construction(quick: bool) -> None:
    """Draw the three steps of the compact form, from the outputs of a network of 36 cells."""
    K = 6  # The cells along each side.
    length = 9  # The steps that one parameter holds.
    model = build(2, 1, K * K)
    snake = np.array([(i, j if i % 2 == 0 else K - 1 - j) for i in range(K) for j in range(K)])
    heights = model.predict((snake + 0.5) / K)
    levels = np.rint(heights / np.abs(np.diff(heights)).max()).astype(int)
    digits = np.diff(levels, append=levels[-1]) + 1

    figure, (cells, walk, words) = panels(1, 3, (11, 3.4), width_ratios=(1, 1.5, 1.1))
    table = np.zeros((K, K))
    table[tuple(snake.T)] = levels
    cells.imshow(table.T, origin="lower", extent=(0, 1, 0, 1), cmap="Greys", vmax=2 * levels.max())
    cells.plot(*((snake + 0.5) / K).T, color="0.4", linewidth=1)
    walk.plot(levels, color="0.4", linewidth=1)
    for i, start in enumerate(range(0, K * K, length)):
        part = slice(start, start + length)
        style = {"color": f"C{i}"}
        cells.plot(*((snake[part] + 0.5) / K).T, "o-", **style)
        walk.plot(np.arange(K * K)[part], levels[part], "o-", **style)
        text = f"level {levels[start]}, 0.{''.join(map(str, digits[part]))}"
        words.text(0, 0.85 - 0.17 * i, text, family="monospace", fontsize=13, **style)
    words.text(0, 0.08, "0 is a step down, 1 is level, 2 is up.\nOne parameter holds each line.")
    cells.set_title("1. Visit the cells along a snake")
    walk.set(title="2. Round the values to a walk", xlabel="place on the snake", ylabel="level")
    walk.set_yticks(np.unique(levels))
    words.set_title("3. Pack the steps in base 4")
    words.set_axis_off()
    save_figure(figure, "construction.png", quick)


def main() -> None:
    quick = command_line(__doc__).parse_args().quick
    if quick:
        report_speed(cells=1000)
        report_sizes(small=16, large=100)
        runs = measure_rates(np.logspace(2, 3.5, 3), n_points=2000)
        report_rates(runs, least_cells=200, quick=True)
        report_samples(n_samples=200)
    else:
        report_speed(cells=10**6)  # First, so that the peak memory is its own.
        report_sizes(small=10**4, large=10**6)
        runs = measure_rates(np.logspace(2, 6, 9), n_points=200_000)
        report_rates(runs, least_cells=10**4, quick=False)
        report_samples(n_samples=2000)
    draw_construction(quick)


if __name__ == "__main__":
    main()
