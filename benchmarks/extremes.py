"""The default estimators on synthetic data of extreme shapes, beside two baselines.

The loss is the log loss, or the RMSE over the target's deviation, on fresh rows. Times are CPU
seconds on one thread. A case with few rows is the mean of ten draws.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.datasets import make_classification, make_friedman1, make_regression
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import log_loss, root_mean_squared_error
from threadpoolctl import threadpool_limits

from benchmarks._shared.report import command_line, print_table
from sknest import NestNetClassifier, NestNetRegressor

N_TEST = 10_000
CLASSIFIERS = NestNetClassifier, HistGradientBoostingClassifier, LogisticRegression
REGRESSORS = NestNetRegressor, HistGradientBoostingRegressor, RidgeCV

classes = partial(make_classification, n_informative=6)
CASES: dict[str, tuple[int, Callable[..., Any]]] = {
    "30 rows, Friedman 1": (30, partial(make_friedman1, noise=1)),
    "30 rows, two classes": (30, partial(classes, n_features=10)),
    "1% positives, 5,000 rows": (5000, partial(classes, weights=[0.99], flip_y=0)),
    "2,000 columns and rows, linear": (2000, partial(make_regression, n_features=2000, noise=20)),
    "2,000 columns and rows, two classes": (2000, partial(classes, n_features=2000)),
    "A million rows, 20 columns, two classes": (10**6, partial(classes, n_clusters_per_class=8)),
}


def measure(n_rows: int, make: Callable[..., Any], seed: int) -> list[tuple[float, float]]:
    """Return the loss and the seconds of the NestNet, of boosting and of the linear model."""
    X, y = make(n_rows + N_TEST, random_state=seed)
    classify = y.dtype.kind == "i"
    kinds = CLASSIFIERS if classify else REGRESSORS
    figures = []
    for kind in kinds:
        model = kind()
        if "random_state" in model.get_params():
            model.set_params(random_state=seed)
        if "Boosting" in kind.__name__:  # By default it overfits small tables.
            model.set_params(early_stopping=n_rows >= 100)
        start = time.process_time()
        model.fit(X[:n_rows], y[:n_rows])
        seconds = time.process_time() - start
        if classify:
            loss = log_loss(y[n_rows:], model.predict_proba(X[n_rows:]))
        else:
            loss = root_mean_squared_error(y[n_rows:], model.predict(X[n_rows:])) / y.std()
        figures.append((loss, seconds))
    return figures


def main() -> None:
    quick = command_line(__doc__).parse_args().quick
    names = list(CASES)[:2] if quick else list(CASES)
    rows = []
    with threadpool_limits(1):
        NestNetRegressor(max_iter=1).fit([[0], [1]], [0, 1])  # Loads the kernels, untimed.
        for name in names:
            n_rows, make = CASES[name]
            seeds = range(10 if n_rows < 100 and not quick else 1)
            losses, seconds = np.mean([measure(n_rows, make, seed) for seed in seeds], axis=0).T
            rows.append([name, *losses, *seconds[:2]])
    print_table(["Case", "NestNet", "Boosting", "Linear", "NestNet, s", "Boosting, s"], rows)


if __name__ == "__main__":
    main()
