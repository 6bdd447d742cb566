"""The speed and memory of the compiled engine, beside its baselines in the same run.

Times are of whole calls, by the clock, on one thread unless stated, with the kernels cached. The
contenders take turns, and each figure is the best of its rounds. Run it on an idle machine.
"""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

from benchmarks._plain_nestnet import plain_nestnet
from benchmarks._report import command_line, print_table
from sknest import NestNetClassifier, presets
from sknest.datasets import make_spiral

WIDTHS = 20, 50, 256


def race(rounds: int, *calls: Callable[[], Any]) -> np.ndarray:
    """Return the least seconds of each call."""
    seconds = np.empty((rounds, len(calls)))
    for round_, index in np.ndindex(seconds.shape):
        start = time.perf_counter()
        calls[index]()
        seconds[round_, index] = time.perf_counter() - start
    return seconds.min(axis=0)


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
    peak, rows, few = product_rate(), [], max(1, epochs // 10)
    for width in WIDTHS:
        models = nestnet(width, epochs), plain_nestnet(width, few), mlp(width, epochs)
        models += (nestnet(width, few, engine="torch"),)
        seconds = race(rounds, *(partial(model.fit, X, y) for model in models))
        ours, plain, sklearn, twin = 1e3 * seconds / (epochs, few, epochs, few)
        # Forward, the weights' gradient and the inputs' gradient: three products for each layer.
        flops = 6 * n_rows * sum(a * b for a, b in pairwise((2, *(width,) * 4, 2)))
        share = f"{flops / (ours / 1e3) / peak:.0%}"
        rows.append([width, ours, twin, plain, sklearn, plain / ours, sklearn / ours, share])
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


def threads(n_rows: int, rounds: int) -> list[list[object]]:
    X, y, rows = *table(n_rows, 20), []
    for members in "auto", 5:
        models = [NestNetClassifier(n_estimators=members, n_jobs=n, random_state=0) for n in (1, 2)]
        one, two = race(rounds, *(partial(model.fit, X, y) for model in models))
        rows.append([f"One thread / two threads, {len(models[0].nets_)} members", one / two])
    return rows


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


def latency() -> list[list[object]]:
    X, y = table(2000, 20)
    models = [NestNetClassifier(n_estimators=count, max_iter=2) for count in (1, "auto")]
    models = [model.fit(X, y) for model in (*models, MLPClassifier(max_iter=2))]
    rows: list[list[object]] = []
    for label, some, rounds in ("to predict one row", X[:1], 1000), ("a row, of 2,000", X, 20):
        *ours, theirs = race(rounds, *(partial(model.predict, some) for model in models))
        for name, seconds in zip(("one member", "the defaults"), ours, strict=True):
            rows.append([f"Microseconds {label}, {name}", 1e6 * seconds / len(some)])
            rows.append(["The same / MLP's", seconds / theirs])
    return rows


def compilation() -> list[object]:
    code = "import sknest; sknest.NestNetRegressor().fit([[0], [1]], [0, 1]).predict([[2]])"
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache}
        start = partial(subprocess.run, [sys.executable, "-c", code], env=environment, check=True)
        cold, warm = race(1, start, start)
    return ["Seconds to compile fit and predict", cold - warm]


def main() -> None:
    quick = command_line(__doc__).parse_args().quick
    n_rows, epochs, rounds = (1024, 1, 1) if quick else (51_200, 20, 3)
    warnings.simplefilter("ignore", ConvergenceWarning)
    torch.set_num_threads(1)
    with threadpool_limits(1):
        for engine in "compiled", "torch":
            nestnet(20, 1, engine=engine).fit(*spiral(512))  # Loads the kernels, untimed.
        against_baselines(n_rows, epochs, rounds)
        heights(n_rows, epochs, rounds)
        rows = [*threads(n_rows // 10, rounds), growth(n_rows, epochs, rounds)]
        rows += [memory(10 * n_rows), *latency(), *([] if quick else [compilation()])]
        print_table(["Figure", "Value"], rows)


if __name__ == "__main__":
    main()
