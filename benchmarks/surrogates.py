"""Fit standard test functions from 10 to 1,000 points, beside a Gaussian process.

presets.surrogate() meets scikit-learn's GaussianProcessRegressor with a length scale for each
input. Nothing is set per function. Finished fits are kept in results/, so the script can be stopped
and started again; delete a row to repeat it.
"""

import time
import warnings
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks._shared.cache import append_row, has_row
from benchmarks._shared.report import (
    RESULTS,
    command_line,
    destination,
    geometric_mean,
    print_table,
)
from benchmarks._shared.simulators import FORRESTER, HELD_OUT, SIMULATORS, TUNED_ON
from benchmarks._shared.surrogate_methods import fit_process, scores, surrogate

SETTINGS = (80, 0.0), (300, 0.0), (1000, 0.0), (300, 0.05)  # The points, and their noise.
N_TEST_POINTS = 5000
FUNCTIONS = SIMULATORS | {"Forrester": FORRESTER}
GROUPS = {"all": SIMULATORS, "tuned on": TUNED_ON, "held out": HELD_OUT}
METHODS: dict[str, Callable[[np.ndarray, np.ndarray, bool], Any]] = {
    "NestNet": lambda X, y, quick: surrogate(quick).fit(X, y),
    "NestNet, fast": lambda X, y, quick: surrogate(quick, effort="fast").fit(X, y),
    "GP": lambda X, y, quick: fit_process(X, y),
}


class Case(NamedTuple):
    function: str
    design: str  # "hypercube" or "grid".
    size: int  # The points of a Latin hypercube, or the levels of a grid.
    noise: float = 0.0  # Its deviation, as a share of the function's.
    seed: int = 0


def large_designs(quick: bool) -> dict[str, list[Case]]:
    names = ["Franke", "Currin"] if quick else list(SIMULATORS)
    designs = {}
    for n_points, noise in [(20, 0.0)] if quick else SETTINGS:
        label = f"{n_points:,} points, noisy" if noise else f"{n_points:,} points"
        designs[label] = [Case(name, "hypercube", n_points, noise) for name in names]
    return designs


def small_designs(quick: bool) -> dict[str, list[Case]]:
    """Their seeds are not those that the error bars were tuned with."""
    n_inputs = {name: len(simulator.bounds) for name, simulator in SIMULATORS.items()}
    designs = {
        f"{per_input} points for each input": [
            Case(name, "hypercube", per_input * count, seed=10 + per_input)
            for name, count in n_inputs.items()
        ]
        for per_input in (5, 10, 15)
    }
    designs["Six inputs, 12 to 30 points"] = [
        Case(name, "hypercube", n_points, seed=n_points)
        for name, count in n_inputs.items()
        for n_points in (12, 18, 24, 30)
        if count == 6
    ]
    designs["Forrester, 12 points"] = [
        Case("Forrester", "hypercube", 12, seed=seed) for seed in range(10, 18)
    ]
    designs["Grids of 4 to 6 levels"] = [
        Case(name, "grid", n_levels)
        for name, count in n_inputs.items()
        for n_levels in (4, 5, 6)
        if n_levels**count <= 256
    ]
    if quick:
        return {"Quick": [Case("Franke", "grid", 4), Case("Currin", "grid", 4)]}
    return designs


def measure(method: str, case: Case, quick: bool) -> dict[str, float]:
    simulator = FUNCTIONS[case.function]
    if case.design == "grid":
        X, y = simulator.grid(case.size)
    else:
        X, y = simulator.design(case.size, case.seed)
    X_test, truth = simulator.design(N_TEST_POINTS, 1)
    rng = np.random.default_rng(2)
    noise = case.noise * truth.std()
    y = y + rng.normal(0, noise, len(y))
    observed = truth + rng.normal(0, noise, len(truth))
    with threadpool_limits(1), warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", ".*look like failed runs")
        start = time.process_time()
        model = METHODS[method](X, y, quick)
        seconds = time.process_time() - start
    return scores(model, X_test, truth, observed) | {
        "seconds": round(seconds, 2),
        "false_alarms": sum("failed runs" in str(warning.message) for warning in caught),
    }


def results(cache: Path, methods: list[str], cases: list[Case], quick: bool) -> pd.DataFrame:
    """Return a row for each case, and columns by measure and method. Add what the cache lacks."""
    for method, case in product(methods, cases):
        key = {"method": method} | case._asdict()
        if not has_row(cache, key):
            append_row(cache, key | measure(method, case, quick))
    return pd.read_csv(cache).pivot(index=list(Case._fields), columns="method").loc[cases]


def print_summary(tables: dict[str, pd.DataFrame]) -> None:
    """Print a column for each kind of design."""
    columns = [_summary(table) for table in tables.values()]
    rows = [[label, *(column[label] for column in columns)] for label in columns[0]]
    print_table(["", *tables], rows)


def _summary(table: pd.DataFrame) -> dict[str, str]:
    summary = {"Cases": str(len(table))}
    functions = table.index.get_level_values("function")
    for method in METHODS:
        if method != "GP":
            ratios = table["rmse", method] / table["rmse", "GP"]
            summary[f"{method}: RMSE over the GP's"] = f"{geometric_mean(ratios):.2f}"
            for label, group in list(GROUPS.items())[1:]:
                chosen = ratios[functions.isin(list(group))]
                summary[f"{method}: {label}"] = (
                    f"{geometric_mean(chosen):.2f}" if len(chosen) else ""
                )
            summary[f"{method}: the worst"] = f"{ratios.max():.1f}"
            wins = table["log_density", method] > table["log_density", "GP"]
            summary[f"{method}: cases of a higher density"] = str(wins.sum())
            summary[f"{method}: false alarms"] = f"{table['false_alarms', method].sum():.0f}"
        covered = 100 * table["coverage", method]
        density = table["log_density", method]
        seconds = table["seconds", method]
        summary[f"{method}: coverage, %"] = f"{covered.mean():.0f} ({covered.min():.0f})"
        summary[f"{method}: log density"] = f"{density.mean():.3g} ({density.median():.2f})"
        summary[f"{method}: CPU seconds"] = f"{seconds.mean():.1f} ({seconds.max():.1f})"
    return summary


def print_functions(tables: dict[str, pd.DataFrame]) -> None:
    rows = []
    for index, (name, *_) in enumerate(next(iter(tables.values())).index):
        errors = [table["rmse"].iloc[index] for table in tables.values()]
        cells = [f"{error['NestNet'] / error['GP']:.2g} ({error['GP']:.0e})" for error in errors]
        rows.append([name, len(SIMULATORS[name].bounds), *cells])
    print_table(["RMSE over the GP's (the GP's own)", "Inputs", *tables], rows)


def main(argv: list[str] | None = None) -> None:
    quick = command_line(__doc__).parse_args(argv).quick
    surrogate(quick=True).fit(*FORRESTER.design(5, 0))  # Importing torch is not timed.
    cache = destination(RESULTS, "surrogates.csv", quick)
    large, small = (
        {label: results(cache, list(METHODS), cases, quick) for label, cases in designs.items()}
        for designs in (large_designs(quick), small_designs(quick))
    )
    print_functions(large)
    without_noise = pd.concat(table for label, table in large.items() if "noisy" not in label)
    print_summary(large | {"All without noise": without_noise})
    print_summary(small)


if __name__ == "__main__":
    main()
