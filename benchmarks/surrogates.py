"""Fit standard test functions from 80 to 1,000 points, beside a Gaussian process.

presets.surrogate() meets scikit-learn's GaussianProcessRegressor with a length scale for each
input. Nothing is set per function. Finished fits are kept in results/, so the script can be stopped
and started again; delete a row to repeat it.
"""

import time
import warnings
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from benchmarks._shared.cache import append_row, has_row
from benchmarks._shared.report import (
    RESULTS,
    command_line,
    destination,
    geometric_mean,
    print_table,
)
from benchmarks._shared.simulators import HELD_OUT, SIMULATORS, TUNED_ON
from sknest import NestNetRegressor, presets

SETTINGS = (80, 0.0), (300, 0.0), (1000, 0.0), (300, 0.05)  # The points, and their noise.
N_TEST_POINTS = 5000
N_FIRST = 30  # The points that an active design starts from.
N_CHOSEN = 30  # The points that it adds.
GROUPS = {"all": SIMULATORS, "tuned on": TUNED_ON, "held out": HELD_OUT}


class Case(NamedTuple):
    function: str
    n_points: int
    noise: float  # Its deviation, as a share of the function's.


def fit_nestnet(X: np.ndarray, y: np.ndarray, quick: bool, effort: str = "normal") -> Any:
    small = {"n_estimators": 2, "max_iter": 5} if quick else {}
    return NestNetRegressor(**presets.surrogate(effort=effort, random_state=0, **small)).fit(X, y)


def fit_process(X: np.ndarray, y: np.ndarray, quick: bool) -> Any:
    """Keep the likelier of two starts: from one alone, it sometimes takes all of y for noise."""
    models = []
    for length, noise in (2.0, 1e-4), (1.0, 1e-2):
        signal = ConstantKernel(1, (1e-3, 1e7)) * RBF(np.full(X.shape[1], length), (1e-2, 1e4))
        kernel = signal + WhiteKernel(noise, (1e-12, 1))
        process = GaussianProcessRegressor(kernel, normalize_y=True)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            models.append(make_pipeline(StandardScaler(), process).fit(X, y))
    return max(models, key=lambda model: model[-1].log_marginal_likelihood_value_)


METHODS: dict[str, Callable[..., Any]] = {
    "NestNet": fit_nestnet,
    "NestNet, fast": partial(fit_nestnet, effort="fast"),
    "GP": fit_process,
}


def measure(method: str, case: Case, quick: bool) -> dict[str, float]:
    """The error is from the function itself. The band has to cover new values, noise included."""
    simulator = SIMULATORS[case.function]
    X, y = simulator.design(case.n_points, 0)
    X_test, truth = simulator.design(N_TEST_POINTS, 1)
    rng = np.random.default_rng(2)
    noise = case.noise * truth.std()
    y = y + rng.normal(0, noise, len(y))
    observed = truth + rng.normal(0, noise, len(truth))
    with threadpool_limits(1):
        start = time.process_time()
        model = METHODS[method](X, y, quick)
        seconds = time.process_time() - start
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Predicted variances smaller than 0")
            mean, std = model.predict(X_test, return_std=True)
    return {
        "rmse": float(f"{np.sqrt(np.mean((mean - truth) ** 2)) / truth.std():.4g}"),
        "coverage": np.mean(abs(mean - observed) <= 1.96 * std),
        "seconds": round(seconds, 2),
    }


def results(cache: Path, methods: list[str], cases: list[Case], quick: bool) -> pd.DataFrame:
    """Return the rows in the cache, after adding those that are missing."""
    for method, case in product(methods, cases):
        key = {"method": method} | case._asdict()
        if not has_row(cache, key):
            append_row(cache, key | measure(method, case, quick))
    return pd.read_csv(cache)


def report(table: pd.DataFrame, names: list[str]) -> None:
    wide = table.pivot(index=list(Case._fields), columns="method").dropna()
    ratios = wide["rmse"].div(wide["rmse", "GP"], axis=0)
    measured = {(n_points, noise) for _, n_points, noise in wide.index}
    settings = sorted(measured, key=lambda setting: (setting[1], setting[0]))
    labels = [f"{n:,} points, noisy" if noise else f"{n:,} points" for n, noise in settings]
    rows = []
    for name in names:
        cases = [(name, *setting) for setting in settings]
        cells = [f"{ratios['NestNet'][c]:.2g} ({wide['rmse', 'GP'][c]:.0e})" for c in cases]
        rows.append([name, len(SIMULATORS[name].bounds), *cells])
    print_table(["RMSE over the GP's (the GP's own)", "Inputs", *labels], rows)

    functions, sizes, noises = map(wide.index.get_level_values, Case._fields)
    columns = [(sizes == n) & (noises == noise) for n, noise in settings] + [noises == 0]
    rows = []
    for method, (label, group) in product(["NestNet", "NestNet, fast"], GROUPS.items()):
        in_group = functions.isin(list(group))
        means = (geometric_mean(ratios[method][in_group & column]) for column in columns)
        rows.append([f"{method}: RMSE over the GP's, {label}", *(f"{m:.2f}" for m in means)])
    for method in METHODS:
        covered = 100 * wide["coverage", method]
        seconds = wide["seconds", method]
        inside = covered.between(90, 99)
        summaries = {
            "coverage, %": [_mean_and_range(covered[c]) for c in columns],
            "cases from 90% to 99%": [f"{inside[c].sum()} of {c.sum()}" for c in columns],
            "CPU seconds": [_mean_and_range(seconds[c]) for c in columns],
        }
        rows += [[f"{method}: {label}", *cells] for label, cells in summaries.items()]
    print_table(["", *labels, "All without noise"], rows)


def _mean_and_range(values: pd.Series) -> str:
    return f"{values.mean():.1f} ({values.min():.1f} to {values.max():.1f})"


def active_learning(name: str, quick: bool) -> list[float]:
    """Return the RMSE and the largest error, over those from a Latin hypercube as large."""
    simulator = SIMULATORS[name]
    X, y = simulator.design(N_FIRST, 0)
    for step in range(1 if quick else N_CHOSEN):
        candidates = simulator.design(2000, 2 + step)[0]
        std = fit_nestnet(X, y, quick, "fast").predict(candidates, return_std=True)[1]
        X = np.vstack([X, candidates[std.argmax()]])
        y = simulator(X)
    X_test, truth = simulator.design(N_TEST_POINTS, 1)

    def errors(X: np.ndarray, y: np.ndarray) -> np.ndarray:
        residuals = fit_nestnet(X, y, quick, "fast").predict(X_test) - truth
        return np.array([np.sqrt(np.mean(residuals**2)), abs(residuals).max()])

    return (errors(X, y) / errors(*simulator.design(len(X), 0))).tolist()


def main(argv: list[str] | None = None) -> None:
    quick = command_line(__doc__).parse_args(argv).quick
    names = ["Franke", "Currin"] if quick else list(SIMULATORS)
    settings = [(20, 0.0)] if quick else SETTINGS
    cases = [Case(name, n_points, noise) for n_points, noise in settings for name in names]
    fit_nestnet(*SIMULATORS["Franke"].design(5, 0), quick=True)  # Importing torch is not timed.
    cache = destination(RESULTS, "surrogates.csv", quick)
    report(results(cache, list(METHODS), cases, quick), names)
    gains = {name: active_learning(name, quick) for name in names if name in HELD_OUT}
    gains["geometric mean"] = list(map(geometric_mean, zip(*gains.values(), strict=True)))
    rows = [[name, *(f"{ratio:.2f}" for ratio in ratios)] for name, ratios in gains.items()]
    print_table(["Active design over a Latin hypercube", "RMSE", "Largest error"], rows)


if __name__ == "__main__":
    main()
