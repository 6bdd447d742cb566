"""The default estimators on tables as they come: many levels, repeated rows and placeholders."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder

from benchmarks._shared.report import command_line, print_table
from benchmarks._shared.tables import MAIN
from sknest import NestNetClassifier, NestNetRegressor

N_TEST = 20_000


def postal_codes(n_codes: int, n_rows: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Each code has an effect of its own, and one number adds a little."""
    rng = np.random.default_rng(0)
    codes = rng.integers(n_codes, size=n_rows)
    x = rng.normal(size=n_rows)
    y = rng.normal(size=n_codes)[codes] + 0.3 * x + rng.normal(0, 0.3, n_rows)
    return pd.DataFrame({"code": [f"P{code}" for code in codes], "x": x}), y


def many_levels(n_codes: int, **params: Any) -> list[Any]:
    X, y = postal_codes(n_codes, 5 * n_codes + N_TEST)
    encoder = make_column_transformer((TargetEncoder(), ["code"]), remainder="passthrough")
    models = NestNetRegressor(**params), make_pipeline(encoder, Ridge())
    scores = [model.fit(X[N_TEST:], y[N_TEST:]).score(X[:N_TEST], y[:N_TEST]) for model in models]
    return [f"{n_codes:,}", *scores]


def later_levels(**params: Any) -> Iterator[list[Any]]:
    """The first call has half of 100 codes. The score is on new rows of the other half."""
    X, y = postal_codes(100, 30_000)
    is_late = X["code"].str[1:].astype(int).to_numpy() >= 50
    third = np.arange(len(y)) % 3
    first = (third == 0) & ~is_late
    second = third == 1
    test = (third == 2) & is_late

    warm = NestNetRegressor(**params, warm_start=True).fit(X[first], y[first])
    yield ["A warm start", warm.fit(X[second], y[second]).score(X[test], y[test])]
    stream = NestNetRegressor(random_state=0).partial_fit(X[first], y[first])
    for rows in np.array_split(np.flatnonzero(second), 20):
        stream.partial_fit(X.iloc[rows], y[rows])
    yield ["partial_fit, one pass in 20 calls", stream.score(X[test], y[test])]
    fresh = NestNetRegressor(**params).fit(X[second], y[second])
    yield ["A new fit on the later rows", fresh.score(X[test], y[test])]


def repeated_rows(**params: Any) -> Iterator[list[Any]]:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500 + N_TEST, 6))
    y = X[:, 0] + rng.normal(size=len(X))
    copied = np.repeat(np.arange(500), 3)
    cases = {
        "Each row once": (np.arange(500), None),
        "Three copies": (copied, None),
        "Three copies, held out as single rows": (copied, np.arange(1500)),
    }
    for name, (rows, groups) in cases.items():
        classifier = NestNetClassifier(**params).fit(X[rows], y[rows] > 0, groups=groups)
        regressor = NestNetRegressor(**params).fit(X[rows], y[rows], groups=groups)
        low, high = regressor.predict_interval(X[500:], coverage=0.9).T
        covered = np.mean((low <= y[500:]) & (y[500:] <= high))
        yield [name, log_loss(y[500:] > 0, classifier.predict_proba(X[500:])), covered]


def placeholder(**params: Any) -> Iterator[list[Any]]:
    X, X_test, y, y_test = MAIN["ames"].split(0)
    model = NestNetRegressor(**params).fit(X, y)
    for name, year in ("As it is", X_test["Year_Built"]), ("0", 0), ("nan", np.nan):
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            predicted = model.predict(X_test.assign(Year_Built=year))
        yield [name, root_mean_squared_error(y_test, predicted), predicted.min()]


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--million", action="store_true", help="add a million codes, one member")
    args = parser.parse_args()
    params = {"random_state": 0}
    if args.quick:
        params |= {"n_estimators": 1, "max_iter": 2}

    rows = [many_levels(100 if args.quick else 12_000, **params)]
    if args.million:
        rows.append(many_levels(1_000_000, **params | {"n_estimators": 1}))
    print_table(["Codes", "R²", "R² of TargetEncoder and Ridge"], rows)
    print_table(["Later levels", "R²"], later_levels(**params))
    print_table(["Repeated rows", "Log loss", "90% intervals cover"], repeated_rows(**params))
    print_table(["Year_Built", "RMSE", "Lowest prediction"], placeholder(**params))


if __name__ == "__main__":
    main()
