"""Let a surrogate choose its own points: to find a minimum, and to learn a whole function.

The search by expected improvement meets the Gaussian process of benchmarks.surrogates, from the
same first points and the same kind of candidates. Finished runs are kept in results/.
"""

import time
import warnings
from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from threadpoolctl import threadpool_limits

from benchmarks._shared.cache import append_row, has_row
from benchmarks._shared.report import (
    RESULTS,
    command_line,
    destination,
    geometric_mean,
    print_table,
)
from benchmarks._shared.simulators import GOLDSTEIN_PRICE, HELD_OUT, SIMULATORS, Simulator
from benchmarks._shared.surrogate_methods import fit_process, mean_and_std, surrogate

PROBLEMS = {  # Each with its least value.
    "Branin": (SIMULATORS["Branin"], 0.397887357729738),
    "six-hump camel": (SIMULATORS["six-hump camel"], -1.031628453489877),
    "Goldstein-Price": (GOLDSTEIN_PRICE, 3.0),
    "Hartmann 3": (SIMULATORS["Hartmann 3"], -3.862779787332663),
    "Rosenbrock": (SIMULATORS["Rosenbrock"], 0.0),
    "Hartmann 6": (SIMULATORS["Hartmann 6"], -3.322368011415515),
}
N_SEEDS = 5
FIRST_POINTS_PER_INPUT = 5
N_CHOSEN = 30
LEAST_REGRET = 1e-8
N_CANDIDATES = 2000  # All over the box, and as many again around the best point so far.
N_FIRST_FOR_LEARNING = 30

Fit = Callable[[np.ndarray, np.ndarray], Any]


def draw_candidates(simulator: Simulator, best: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    low, high = np.transpose(simulator.bounds)
    shape = N_CANDIDATES, len(low)
    radii = 10 ** rng.uniform(-4, -0.5, (N_CANDIDATES, 1))
    nearby = best + radii * (high - low) * rng.normal(size=shape)
    return np.vstack([rng.uniform(low, high, shape), nearby.clip(low, high)])


def least_found(simulator: Simulator, fit: Fit, seed: int, n_chosen: int) -> float:
    rng = np.random.default_rng(seed)
    X, y = simulator.design(FIRST_POINTS_PER_INPUT * len(simulator.bounds), seed)
    for _ in range(n_chosen):
        candidates = draw_candidates(simulator, X[y.argmin()], rng)
        mean, std = mean_and_std(fit(X, y), candidates)
        z = (y.min() - mean) / std
        improvement = std * (z * stats.norm.cdf(z) + stats.norm.pdf(z))
        # Where none is expected anywhere, the likeliest is taken.
        chosen = improvement.argmax() if improvement.max() > 0 else z.argmax()
        X = np.vstack([X, candidates[chosen]])
        y = simulator(X)
    return float(y.min())


def search(method: str, problem: str, seed: int, quick: bool) -> dict[str, float]:
    simulator, least = PROBLEMS[problem]
    fit: Fit = fit_process
    if method == "NestNet":
        fit = surrogate(quick, noise=0, warm_start=True, random_state=seed).fit
    start = time.process_time()
    regret = least_found(simulator, fit, seed, 1 if quick else N_CHOSEN) - least
    seconds = time.process_time() - start
    return {"regret": float(f"{max(regret, LEAST_REGRET):.4g}"), "seconds": round(seconds, 1)}


def print_searches(quick: bool) -> None:
    cache = destination(RESULTS, "surrogate_search.csv", quick)
    problems = ["Branin"] if quick else list(PROBLEMS)
    for problem, seed, method in product(
        problems, range(1 if quick else N_SEEDS), ("NestNet", "GP")
    ):
        key = {"method": method, "problem": problem, "seed": seed}
        if not has_row(cache, key):
            append_row(cache, key | search(method, problem, seed, quick))

    table = pd.read_csv(cache).pivot(index=["problem", "seed"], columns="method")
    rows = [_search_row(problem, table.loc[problem]) for problem in problems]
    rows.append(_search_row("All", table))
    header = ["Regret", "NestNet", "GP", "Ratio", "Seeds won", "Seconds", "The GP's"]
    print_table(header, rows)


def _search_row(label: str, runs: pd.DataFrame) -> list[str]:
    ours, theirs = runs["regret", "NestNet"], runs["regret", "GP"]
    return [
        label,
        f"{geometric_mean(ours):.1e}",
        f"{geometric_mean(theirs):.1e}",
        f"{geometric_mean(ours / theirs):.2g}",
        f"{(ours < theirs).sum()} of {len(runs)}",
        *(f"{runs['seconds', method].mean():.0f}" for method in ("NestNet", "GP")),
    ]


def active_learning(simulator: Simulator, quick: bool) -> list[float]:
    """Return the RMSE and the largest error, over those from a Latin hypercube as large."""
    model = surrogate(quick, effort="fast", noise=0, warm_start=True)
    X, y = simulator.design(N_FIRST_FOR_LEARNING, 0)
    for step in range(1 if quick else N_CHOSEN):
        candidates, _ = simulator.design(N_CANDIDATES, 2 + step)
        _, std = mean_and_std(model.fit(X, y), candidates)
        X = np.vstack([X, candidates[std.argmax()]])
        y = simulator(X)
    X_test, truth = simulator.design(5000, 1)

    def errors(X: np.ndarray, y: np.ndarray) -> np.ndarray:
        residuals = surrogate(quick, effort="fast", noise=0).fit(X, y).predict(X_test) - truth
        return np.array([np.sqrt(np.mean(residuals**2)), abs(residuals).max()])

    return (errors(X, y) / errors(*simulator.design(len(X), 0))).tolist()


def print_active_learning(quick: bool) -> None:
    names = ["Currin"] if quick else list(HELD_OUT)
    gains = {name: active_learning(HELD_OUT[name], quick) for name in names}
    gains["geometric mean"] = list(map(geometric_mean, zip(*gains.values(), strict=True)))
    rows = [[name, *(f"{ratio:.2f}" for ratio in ratios)] for name, ratios in gains.items()]
    print_table(["Active design over a Latin hypercube", "RMSE", "Largest error"], rows)


def main(argv: list[str] | None = None) -> None:
    quick = command_line(__doc__).parse_args(argv).quick
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*look like failed runs")
        print_searches(quick)
        print_active_learning(quick)


if __name__ == "__main__":
    main()
