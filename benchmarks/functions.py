"""Fit noise-free functions from 2,000 points, with at most 500 parameters.

presets.function_fitting() meets scikit-learn's L-BFGS MLP and pykan. Nothing is set per target.
The peers' results are kept in results/; delete a row to repeat it. pykan is an optional install.
"""

import contextlib
import importlib.util
import io
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy import cos, exp, hypot, pi, sin
from scipy.special import j0
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import root_mean_squared_error
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from benchmarks._shared.report import (
    RESULTS,
    command_line,
    destination,
    geometric_mean,
    print_table,
)
from sknest import NestNetRegressor, presets
from sknest._utils.shapes import count_weights

MAX_PARAMETERS = 500
MLP_DEPTH = 3
MLP_SCALE = 10  # SciPy's L-BFGS stops at a fixed fall in the loss. A larger y puts that off.

Predict = Callable[[np.ndarray], np.ndarray]
Fit = Callable[[np.ndarray, np.ndarray, bool], tuple[Predict, int]]


class TargetFunction(NamedTuple):
    kind: str
    function: Callable[..., np.ndarray]  # It takes one array for each input, in [-1, 1].

    @property
    def n_inputs(self) -> int:
        return self.function.__code__.co_argcount

    def sample(self, n_points: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        X = np.random.default_rng(seed).uniform(-1, 1, (n_points, self.n_inputs))
        return X, self.function(*X.T)


TUNED_ON = {
    "bessel": TargetFunction("oscillating", lambda x: j0(20 * x)),
    "exp-sine": TargetFunction("smooth", lambda x, y: exp(sin(pi * x) + y**2)),
    "ripple": TargetFunction("oscillating", lambda x, y: cos(3 * pi * hypot(x, y))),
    "crease": TargetFunction("kinked", lambda x, y: abs(y - sin(2 * x) / 2) + x * y),
    "ishigami": TargetFunction(
        "oscillating", lambda x, y, z: sin(pi * x) * (1 + (pi * z) ** 4 / 10) + 7 * sin(pi * y) ** 2
    ),
    "two rings": TargetFunction(
        "smooth", lambda w, x, y, z: exp((sin(pi * (w**2 + x**2)) + sin(pi * (y**2 + z**2))) / 2)
    ),
}
HELD_OUT = {
    "runge": TargetFunction("smooth", lambda x: 1 / (1 + 25 * x**2)),
    "arches": TargetFunction("kinked", lambda x: abs(sin(5 * x + 1))),
    "weave": TargetFunction("oscillating", lambda x, y: sin(2 * pi * x) * cos(3 * pi * y)),
    "ridges": TargetFunction("kinked", lambda x, y, z: np.maximum(x * y, sin(2 * z))),
    "peak": TargetFunction("smooth", lambda x, y, z: 1 / (1 + 4 * (x - y * z) ** 2 + z**2)),
    "tent": TargetFunction(
        "kinked", lambda w, x, y, z: exp(-(abs(w) + abs(x) + abs(y) + abs(z)) / 2)
    ),
}
TARGETS = TUNED_ON | HELD_OUT


def fit_nestnet(X: np.ndarray, y: np.ndarray, quick: bool) -> tuple[Predict, int]:
    model = NestNetRegressor(**presets.function_fitting(device="cpu", random_state=0))
    if quick:
        model.set_params(max_iter=3)
    return model.fit(X, y).predict, model.n_parameters_


def fit_mlp(X: np.ndarray, y: np.ndarray, quick: bool, activation: str) -> tuple[Predict, int]:
    """Take the widest layers that fit, with no penalty and no tolerance."""

    def count(width: int) -> int:
        return count_weights((X.shape[1], *[width] * MLP_DEPTH, 1))

    width = max(w for w in range(1, MAX_PARAMETERS) if count(w) <= MAX_PARAMETERS)
    network = MLPRegressor(
        hidden_layer_sizes=(width,) * MLP_DEPTH,
        activation=activation,
        solver="lbfgs",
        alpha=0,
        tol=0,
        max_iter=10 if quick else 3000,
        random_state=0,
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = make_pipeline(StandardScaler(), network).fit(X, MLP_SCALE * y)
    return lambda X: model.predict(X) / MLP_SCALE, count(width)


def fit_pykan(X: np.ndarray, y: np.ndarray, quick: bool) -> tuple[Predict, int]:
    """Five hidden nodes and cubic splines, on a grid that is refined as far as the size allows."""
    from kan import KAN

    n_edges = 5 * (X.shape[1] + 1)
    finest = MAX_PARAMETERS // n_edges - 5  # An edge also has 3 more coefficients and 2 scales.
    inputs, labels = torch.tensor(X), torch.tensor(y)[:, None]
    # It scores a test set after each step. Two rows keep that out of its time.
    data = {"train_input": inputs, "train_label": labels}
    data |= {"test_input": inputs[:2], "test_label": labels[:2]}
    with _pykan_context():
        model = KAN([X.shape[1], 5, 1], grid=3, k=3, seed=0, auto_save=False)
        for grid in 3, 10, finest:
            if grid > 3:
                model(inputs)  # It fits the finer splines on the rows that it last saw.
                model = model.refine(grid)
            model.auto_save = model.symbolic_enabled = False
            model.fit(data, opt="LBFGS", steps=1 if quick else 20)
    trained = sum(p.numel() for p in model.act_fun.parameters() if p.requires_grad)
    return lambda X: model(torch.tensor(X)).detach().numpy()[:, 0], trained


@contextlib.contextmanager
def _pykan_context() -> Iterator[None]:
    """Give it float64, and keep its files and progress bars to itself."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.chdir(folder),
            contextlib.redirect_stderr(io.StringIO()),
        ):
            yield
    finally:
        torch.set_default_dtype(before)


METHODS: dict[str, Fit] = {
    "NestNet": fit_nestnet,
    "MLP, ReLU": partial(fit_mlp, activation="relu"),
    "MLP, tanh": partial(fit_mlp, activation="tanh"),
    "pykan": fit_pykan,
}


def measure(method: str, name: str, quick: bool) -> dict[str, Any]:
    """Fit the standardised target, and return the error on new points in its own units."""
    X, y = TARGETS[name].sample(200 if quick else 2000, seed=0)
    X_test, y_test = TARGETS[name].sample(5 * len(y), seed=1)
    with threadpool_limits(1):
        start = time.process_time()
        predict, n_parameters = METHODS[method](X, (y - y.mean()) / y.std(), quick)
        seconds = time.process_time() - start
        rmse = root_mean_squared_error(y_test, predict(X_test) * y.std() + y.mean())
    row = {"method": method, "target": name, "parameters": n_parameters}
    return row | {"rmse": float(f"{rmse:.4g}"), "seconds": round(seconds, 3)}


def peer_results(cache: Path, names: list[str], quick: bool) -> list[dict[str, Any]]:
    """Return the peers' rows from the cache, after adding those that can be run and are missing."""
    rows = pd.read_csv(cache).to_dict("records") if cache.exists() else []
    done = {(row["method"], row["target"]) for row in rows}
    peers = [method for method in METHODS if method != "NestNet"]
    for method, name in product(peers, names):
        if (method, name) in done:
            continue
        if method == "pykan":
            if not importlib.util.find_spec("kan"):
                continue
            importlib.import_module("kan")  # So that the import is not timed with the fit.
        rows.append(measure(method, name, quick))
        pd.DataFrame(rows).to_csv(cache, index=False)
    return [row for row in rows if row["target"] in names]


def report(results: pd.DataFrame) -> None:
    table = results.pivot(index="target", columns="method").dropna(axis=1)
    methods = [method for method in METHODS if method in table["rmse"]]
    names = [name for name in TARGETS if name in table.index]
    rmse = table["rmse"][methods]
    rows = []
    for name in names:
        target = TARGETS[name]
        rows.append([name, target.n_inputs, target.kind, *(f"{e:.1e}" for e in rmse.loc[name])])
    print_table(["Test RMSE", "Inputs", "Kind", *methods], rows)

    rows = []
    for label, group in ("all", TARGETS), ("tuned on", TUNED_ON), ("held out", HELD_OUT):
        means = rmse[rmse.index.isin(list(group))].apply(geometric_mean)
        rows.append([f"RMSE, {label}", *(f"{mean:.1e}" for mean in means)])
        rows.append(["Ratio to NestNet", *(f"{mean / means['NestNet']:.1f}" for mean in means)])
    seconds, sizes = table["seconds"][methods], table["parameters"][methods]
    rows.append(["CPU seconds", *(f"{mean:.1f}" for mean in seconds.apply(geometric_mean))])
    rows.append(["Parameters", *(f"{sizes[m].min():.0f} to {sizes[m].max():.0f}" for m in methods)])
    print_table(["Geometric mean", *methods], rows)


def main(argv: list[str] | None = None) -> None:
    quick = command_line(__doc__).parse_args(argv).quick
    names = ["exp-sine", "arches"] if quick else list(TARGETS)
    ours = [measure("NestNet", name, quick) for name in names]
    peers = peer_results(destination(RESULTS, "functions_peers.csv", quick), names, quick)
    report(pd.DataFrame(ours + peers))


if __name__ == "__main__":
    main()
