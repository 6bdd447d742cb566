"""What the server of `tests.processes` loads once, so that the processes it forks need not."""

import gc
import importlib
import warnings

from threadpoolctl import threadpool_limits

MODULES = [
    "matplotlib.figure",
    "pandas",
    "sklearn.datasets",
    "sklearn.ensemble",
    "sklearn.model_selection",
    "skorch",
    "torch",
]


def load_kernels():
    """Numba takes a second or more to start, however little it then has to do."""
    from sknest import NestNetClassifier, NestNetRegressor

    X = [[row, row % 7] for row in range(60)]
    y = [row % 2 for row in range(60)]
    # A fork would not copy OpenMP's threads, and the child would wait for them for ever.
    with threadpool_limits(1):
        for kind in NestNetClassifier, NestNetRegressor:
            kind(effort="fast", max_iter=1, device="cpu", random_state=0).fit(X, y).predict(X)


# The filters that the libraries add must not loosen those of the programs.
with warnings.catch_warnings():
    for name in MODULES:
        importlib.import_module(name)
    load_kernels()
gc.freeze()  # A collection would write to every object, and so make each child copy them all.
