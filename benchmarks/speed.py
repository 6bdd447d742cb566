"""The speed and memory of fitting, starting and serving, beside baselines in the same run.

Times are of whole calls, by the clock, on one thread unless stated, with the kernels cached. The
methods take turns, and each figure is the best of its rounds. Run it on an idle machine.
"""

import os
import pickle
import subprocess
import sys
import tempfile
import tracemalloc
import warnings
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

from benchmarks._shared.plain_nestnet import plain_nestnet
from benchmarks._shared.report import QUICK_PARAMS, command_line, print_table
from benchmarks._shared.timing import race
from sknest import NestNetClassifier, NestNetRegressor, presets, save
from sknest.datasets import make_spiral

WIDTHS = 20, 50, 256


def spiral(n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    X, y = make_spiral(n_rows, random_state=0)
    return ((X - X.mean(axis=0)) / X.std(axis=0)).astype(np.float32), y


def table(n_rows: int, n_columns: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, n_columns), dtype=np.float32)
    return X, X[:, 0] * X[:, 1] + np.sin(3 * X[:, 2]) + rng.normal(0, 0.5, n_rows) > 0


def nestnet(width: int, epochs: int, **params: Any) -> NestNetClassifier:
    params = {"hidden_layer_sizes": (width,) * 4, "max_iter": epochs, "device": "cpu"} | params
    return NestNetClassifier(**presets.paper(random_state=0, **params))


def mlp(width: int, epochs: int) -> MLPClassifier:
    shape = (width,) * 4
    return MLPClassifier(shape, batch_size=512, max_iter=epochs, n_iter_no_change=epochs)


def product_rate() -> float:
    """Return the FLOP/s of BLAS on a large float32 product."""
    a = np.ones((1536, 1536), dtype=np.float32)
    return 2 * len(a) ** 3 / race(10, partial(np.matmul, a, a.copy()))[0]


def against_baselines(n_rows: int, epochs: int, rounds: int) -> None:
    X, y = spiral(n_rows)
    peak = product_rate()
    few_epochs = max(1, epochs // 10)  # For the slow methods.
    rows = []
    for width in WIDTHS:
        models = [
            nestnet(width, epochs),
            plain_nestnet(width, few_epochs),
            mlp(width, epochs),
            nestnet(width, few_epochs, engine="torch"),
        ]
        seconds = race(rounds, *(partial(model.fit, X, y) for model in models))
        ours, plain, sklearn, in_torch = 1e3 * seconds / (epochs, few_epochs, epochs, few_epochs)
        # Forward, the weights' gradient and the inputs' gradient: three products for each layer.
        flops = 6 * n_rows * sum(a * b for a, b in pairwise((2, *(width,) * 4, 2)))
        share = f"{flops / (ours / 1e3) / peak:.0%}"
        rows.append([width, ours, in_torch, plain, sklearn, plain / ours, sklearn / ours, share])
    print(f"Milliseconds per epoch. The core multiplies matrices at {peak / 1e9:.0f} GFLOP/s.")
    header = ["Width", "Compiled", "Torch engine", "Plain", "MLP", "Plain / compiled"]
    print_table([*header, "MLP / compiled", "Share of the product rate"], rows)


def heights(n_rows: int, epochs: int, rounds: int) -> None:
    X, y = spiral(n_rows)
    rows = []
    for width, length in zip(WIDTHS, (epochs, epochs, max(1, epochs // 5)), strict=True):
        fits = (partial(nestnet(width, length, height=h).fit, X, y) for h in (1, 2, 3))
        one, two, three = race(2 * rounds, *fits)
        rows.append([width, two / one, three / two])
    print_table(["Width", "Height 2 / height 1", "Height 3 / height 2"], rows)


def engines(params: dict[str, Any], n_rows: int, rounds: int) -> None:
    X, y = table(n_rows, 20)
    y = y.astype(int)
    rows = []
    for kind in NestNetClassifier, NestNetRegressor:
        models = [
            kind(engine=engine, device="cpu", random_state=0, **params)
            for engine in ("compiled", "torch")
        ]
        for model in models:
            clone(model).set_params(max_iter=1).fit(X, y)  # Loads the kernels, untimed.
        ours, in_torch = race(rounds, *(partial(model.fit, X, y) for model in models))
        rows.append([kind.__name__, ours, in_torch, in_torch / ours])
    print(f"Seconds for a default fit on {n_rows:,} rows.")
    print_table(["Estimator", "Compiled", "Torch engine", "Torch / compiled"], rows)


def cores(params: dict[str, Any], sizes: list[int], rounds: int) -> None:
    """No parameter asks for threads. They follow OpenMP's limit."""

    def fit(n_threads: int, X: np.ndarray, y: np.ndarray) -> None:
        with threadpool_limits(n_threads, "openmp"):
            NestNetClassifier(device="cpu", random_state=0, **params).fit(X, y)

    rows = []
    for n_rows in sizes:
        one, two = race(rounds, *(partial(fit, n, *table(n_rows, 20)) for n in (1, 2)))
        rows.append([n_rows, one, two, one / two])
    print("Seconds for a default fit.")
    print_table(["Rows", "One core", "Two cores", "One / two"], rows)


def sparse_rows(n_rows: int, widths: list[int], rounds: int) -> None:
    rng = np.random.default_rng(0)
    rows = []
    shape = {"hidden_layer_sizes": (64, 64), "max_iter": 2, "batch_size": 200, "random_state": 0}
    for width in widths:
        positions = np.arange(n_rows).repeat(50), rng.integers(width, size=50 * n_rows)
        X = sparse.csr_array((rng.random(50 * n_rows), np.int32(positions)), (n_rows, width))
        y = X @ rng.normal(size=width) > 0
        single = NestNetClassifier(**shape, n_estimators=1, early_stopping=False)
        models = single, MLPClassifier(**shape)
        fits = race(rounds, *(partial(model.fit, X, y) for model in models))
        predictions = race(5 * rounds, *(partial(model.predict, X) for model in models))
        ours, theirs = fits + predictions
        rows.append([width, *fits, *(1e6 * predictions / n_rows), ours / theirs])
    print(f"{n_rows:,} sparse rows with 50 entries each.")
    header = ["Columns", "Fit, s", "MLP's", "Predict, µs a row", "MLP's", "Both / MLP's"]
    print_table(header, rows)


def growth(n_rows: int, epochs: int, rounds: int) -> list[object]:
    fits = (partial(nestnet(20, epochs).fit, *spiral(n)) for n in (n_rows, 10 * n_rows))
    small, large = race(rounds, *fits)
    return ["Ten times the rows / the rows", large / small]


def memory(n_rows: int) -> list[object]:
    """NumPy holds all that grows with the rows, and reports its memory to tracemalloc."""
    X, y = table(n_rows, 50)
    tracemalloc.start()
    NestNetClassifier(max_iter=1, device="cpu").fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return [f"Peak memory with X / X, for {n_rows:,} x 50 float32", 1 + peak / X.nbytes]


def latency(rounds: int) -> list[list[object]]:
    X, y = table(2000, 20)
    models = [NestNetClassifier(n_estimators=count, max_iter=2) for count in (1, "auto")]
    models = [model.fit(X, y) for model in (*models, MLPClassifier(max_iter=2))]
    rows: list[list[object]] = []
    cases = [("to predict one row", X[:1], 50 * rounds), ("a row, of 2,000", X, rounds)]
    for label, batch, n_calls in cases:
        *ours, theirs = race(n_calls, *(partial(model.predict, batch) for model in models))
        for name, seconds in zip(("one member", "the defaults"), ours, strict=True):
            rows.append([f"Microseconds {label}, {name}", 1e6 * seconds / len(batch)])
            rows.append(["The same / MLP's", seconds / theirs])
    return rows


def _in_a_new_process(code: str, folder: str, **environment: str) -> Callable[[], Any]:
    command = [sys.executable, "-c", code]
    return partial(subprocess.run, command, cwd=folder, env=os.environ | environment, check=True)


def serving(params: dict[str, Any], rounds: int) -> None:
    X, y = table(2000, 20)
    predict = ".predict([[0.0] * 20])\nassert not {'torch', 'numba'} & set(sys.modules)"
    programs = {
        "HistGradientBoosting, pickled": "pickle.load(open('trees.pickle', 'rb'))",
        "NestNet, pickled": "pickle.load(open('net.pickle', 'rb'))",
        "NestNet, saved": "__import__('sknest').load('net.safetensors')",
    }
    with tempfile.TemporaryDirectory() as folder:
        net = NestNetClassifier(device="cpu", random_state=0, **params)
        for name, model in ("net", net), ("trees", HistGradientBoostingClassifier()):
            Path(folder, f"{name}.pickle").write_bytes(pickle.dumps(model.fit(X, y)))
        save(net, Path(folder, "net.safetensors"))
        codes = (f"import pickle, sys\n{load}{predict}" for load in programs.values())
        seconds = race(rounds, *(_in_a_new_process(code, folder) for code in codes))
    print("A new process loads a default model, and predicts a row.")
    rows = zip(programs, seconds, seconds / seconds[0], strict=True)
    print_table(["Model", "Seconds", "Over the first"], rows)


def compilation(rounds: int) -> None:
    """What a first process takes more than a second, which finds the kernels cached."""
    data = "X = numpy.random.default_rng(0).normal(size=(300, 5)); y = (X[:, 0] > 0) * 1"
    rows = []
    for kind in "NestNetClassifier", "NestNetRegressor":
        code = f"import numpy, sknest; {data}; sknest.{kind}().fit(X, y).predict(X)"
        by_round = []
        for _ in range(rounds):
            with tempfile.TemporaryDirectory() as folder:
                fit = _in_a_new_process(code, folder, NUMBA_CACHE_DIR=folder, OMP_NUM_THREADS="1")
                imports = _in_a_new_process("import torch, sklearn.ensemble", folder)
                by_round.append(race(1, fit, fit, imports))
        cold, warm, unit = np.min(by_round, axis=0)
        rows.append([kind, cold - warm, unit, (cold - warm) / unit])
    print("Seconds to compile for a first default fit and prediction.")
    print_table(["Estimator", "Compiling", "import torch, sklearn.ensemble", "Ratio"], rows)


def others(n_rows: int, epochs: int, rounds: int, latency_rounds: int) -> None:
    rows = [growth(n_rows, epochs, rounds), memory(10 * n_rows), *latency(latency_rounds)]
    print_table(["Figure", "Value"], rows)


FULL_RUN = {
    "baselines": partial(against_baselines, n_rows=51_200, epochs=20, rounds=3),
    "heights": partial(heights, n_rows=51_200, epochs=20, rounds=3),
    "engines": partial(engines, params={}, n_rows=1000, rounds=3),
    "cores": partial(cores, params={}, sizes=[300, 1000, 5000, 20_000], rounds=3),
    "sparse": partial(sparse_rows, n_rows=5000, widths=[100_000, 200_000], rounds=3),
    "serving": partial(serving, params={}, rounds=10),
    "compilation": partial(compilation, rounds=3),
    "others": partial(others, n_rows=51_200, epochs=20, rounds=3, latency_rounds=20),
}
# Compiling cannot be made quick, so it is left out.
QUICK_RUN = {
    "baselines": partial(against_baselines, n_rows=512, epochs=1, rounds=1),
    "heights": partial(heights, n_rows=512, epochs=1, rounds=1),
    "engines": partial(engines, params=QUICK_PARAMS, n_rows=10, rounds=1),
    "cores": partial(cores, params=QUICK_PARAMS, sizes=[60], rounds=1),
    "sparse": partial(sparse_rows, n_rows=100, widths=[2000], rounds=1),
    "serving": partial(serving, params=QUICK_PARAMS, rounds=1),
    "others": partial(others, n_rows=100, epochs=1, rounds=1, latency_rounds=1),
}


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--only", choices=FULL_RUN, nargs="+", default=list(FULL_RUN))
    arguments = parser.parse_args()
    parts = QUICK_RUN if arguments.quick else FULL_RUN
    warnings.simplefilter("ignore", ConvergenceWarning)
    with threadpool_limits(1):
        for engine in "compiled", "torch":
            nestnet(20, 1, engine=engine).fit(*spiral(512))  # Loads the kernels, untimed.
        for name, run in parts.items():
            if name in arguments.only:
                run()


if __name__ == "__main__":
    main()
