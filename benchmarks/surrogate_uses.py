"""Measure a surrogate's updates, files, curves and failed runs."""

import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import qmc
from sklearn.decomposition import PCA
from threadpoolctl import threadpool_limits

import sknest
from benchmarks._shared.report import command_line, geometric_mean, print_table
from benchmarks._shared.simulators import FORRESTER, HELD_OUT, SIMULATORS
from benchmarks._shared.surrogate_methods import fit_process, scores, surrogate

N_TEST_POINTS = 2000
TIMES = np.linspace(0, 1, 300)
N_COMPONENTS = 15  # For the baseline on curves.


def oscillation(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    return (1 + a) * np.exp(-(1 + 3 * b) * TIMES) * np.cos((8 + 5 * c) * TIMES)


def pulse(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    return (1 + a) * np.exp(-(((TIMES - 0.35 - 0.3 * b) / (0.06 + 0.05 * c)) ** 2))


def intermediate(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """The middle species of two first-order reactions in a row."""
    first, second = 3 + 20 * a, 24 + 20 * b
    return (1 + c) * first / (second - first) * (np.exp(-first * TIMES) - np.exp(-second * TIMES))


CURVES = {"An oscillation": oscillation, "A pulse": pulse, "A reaction": intermediate}


def seconds_of(call: Callable[..., Any], *arguments: Any) -> float:
    start = time.process_time()
    call(*arguments)
    return time.process_time() - start


def print_updates(quick: bool) -> None:
    """Fit 100 points, and add one or twenty with a warm start for each."""
    rows = []
    for label, n_added in ("One more point", 1), ("Twenty, one at a time", 2 if quick else 20):
        shares, warm, fresh = [], [], []
        for simulator in list(HELD_OUT.values())[: 1 if quick else None]:
            X, y = simulator.design(100 + n_added, 0)
            X_test, truth = simulator.design(N_TEST_POINTS, 1)
            model = surrogate(quick, warm_start=True).fit(X[:100], y[:100])
            seconds = [seconds_of(model.fit, X[:n], y[:n]) for n in range(101, len(X) + 1)]
            afresh = surrogate(quick)
            shares.append(np.mean(seconds) / seconds_of(afresh.fit, X, y))
            warm.append(scores(model, X_test, truth, truth))
            fresh.append(scores(afresh, X_test, truth, truth))
        errors = (a["rmse"] / b["rmse"] for a, b in zip(warm, fresh, strict=True))
        row = [label, f"{np.mean(shares):.2f} ({max(shares):.2f})", f"{geometric_mean(errors):.2f}"]
        for name in "coverage", "log_density":
            means = (np.mean([each[name] for each in fits]) for fits in (warm, fresh))
            row.append("{:.2f} ({:.2f})".format(*means))
        rows.append(row)
    header = ["Time over afresh (most)", "RMSE over afresh", "Coverage (afresh)", "Log density"]
    print_table(["Warm start", *header], rows)


def print_files(quick: bool) -> None:
    rows = []
    for name in ("Branin",) if quick else ("Branin", "Friedman", "wing weight"):
        sizes = []
        for n_points in (10, 12, 14) if quick else (30, 300, 1000):
            model = surrogate(quick).fit(*SIMULATORS[name].design(n_points, 0))
            with tempfile.TemporaryDirectory() as folder:
                sknest.save(model, Path(folder, "model"))
                sizes.append(f"{Path(folder, 'model').stat().st_size:,}")
        rows.append([f"{len(SIMULATORS[name].bounds)} inputs", *sizes])
    print_table(["Bytes", "30 points", "300 points", "1,000 points"], rows)


def print_curves(quick: bool) -> None:
    """The baseline fits a Gaussian process to each of the leading principal components."""
    X, X_test = (qmc.LatinHypercube(3, seed=n).random(n) for n in (20 if quick else 60, 500))
    rows = []
    for name, curve in CURVES.items():
        y, truth = (curve(*points.T[:, :, None]) for points in (X, X_test))
        model = surrogate(quick)
        seconds = seconds_of(model.fit, X, y)
        for_one_output = seconds_of(surrogate(quick).fit, X, y[:, len(TIMES) // 3])
        ours = scores(model, X_test, truth, truth)

        pca = PCA(2 if quick else N_COMPONENTS, svd_solver="full").fit(y)
        predicted = [fit_process(X, values).predict(X_test) for values in pca.transform(y).T]
        errors = pca.inverse_transform(np.transpose(predicted)) - truth
        theirs = np.sqrt(np.mean(errors**2) / truth.var(axis=0).mean())
        row = [f"{ours['rmse']:.1e}", f"{theirs:.1e}", f"{ours['coverage']:.0%}", f"{seconds:.1f}"]
        rows.append([name, *row, f"{seconds / for_one_output:.1f}"])
    header = ["RMSE", "PCA and GP", "Coverage", "CPU seconds", "Over one output"]
    print_table(["300 outputs", *header], rows)


def print_failed_runs(quick: bool) -> None:
    """Spoil some of 60 values. Only the first steps are needed to see which rows are set aside."""
    kinds = {
        "One, off by 3 deviations": (1, lambda y: y + 3 * y.std()),
        "One, off by 10 deviations": (1, lambda y: y - 10 * y.std()),
        "Three, of -9999 deviations": (3, lambda y: np.full_like(y, -9999 * y.std())),
    }
    simulators = list(SIMULATORS.values())[: 1 if quick else None]
    rows = []
    for label, (n_failed, spoil) in kinds.items():
        n_found = n_wrong = 0
        for simulator in simulators:
            X, y = simulator.design(60, 20)
            y[:n_failed] = spoil(y)[:n_failed]
            with warnings.catch_warnings(record=True, action="always") as caught:
                surrogate(quick=True).fit(X, y)
            listed = [
                str(each.message).partition("[")[2].partition("]")[0] for each in caught or ()
            ]
            set_aside = [int(row) for text in listed if text for row in text.split(",")]
            n_found += sum(row < n_failed for row in set_aside)
            n_wrong += sum(row >= n_failed for row in set_aside)
        rows.append([label, f"{n_found} of {n_failed * len(simulators)}", n_wrong])
    print_table(["Failed runs", "Found", "Good runs set aside"], rows)


def main(argv: list[str] | None = None) -> None:
    quick = command_line(__doc__).parse_args(argv).quick
    surrogate(quick=True).fit(*FORRESTER.design(5, 0))  # Importing torch is not timed.
    with threadpool_limits(1):
        for print_part in print_updates, print_files, print_curves, print_failed_runs:
            print_part(quick)


if __name__ == "__main__":
    main()
