"""Quick teachers and students, and a table with every kind of column."""

import numpy as np
import pandas as pd

from sknest import NestNetClassifier, NestNetRegressor

QUICK = {
    "effort": "fast",
    "n_estimators": 3,
    "max_iter": 15,
    "device": "cpu",
    "n_jobs": 1,
    "random_state": 0,
}


def regressor(max_parameters=600, **params):
    return NestNetRegressor(max_parameters=max_parameters, **QUICK | params)


def classifier(max_parameters=600, **params):
    return NestNetClassifier(max_parameters=max_parameters, **QUICK | params)


def curves(n_rows=400, seed=0, n_columns=3):
    """The target is a wave in the first column and a line in the second. The rest are noise."""
    X = np.random.default_rng(seed).uniform(-2, 2, (n_rows, n_columns))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] / 2


def shops(n_rows=800, seed=0):
    """Return a frame, and the mean of its target. The columns named `useless` have no effect."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "useless_number": rng.normal(size=n_rows),
            "size": np.where(rng.random(n_rows) < 0.1, np.nan, rng.uniform(0, 3, n_rows)),
            "useless_date": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(rng.integers(900, size=n_rows), unit="D"),
            "town": rng.choice(["Ely", "Rye", "Hay"], n_rows),
            "day": pd.Timestamp("2023-01-02", tz="Europe/Oslo")
            + pd.to_timedelta(rng.integers(140, size=n_rows), unit="D"),
            "useless_word": rng.choice(["a", "b"], n_rows),
            "staff": rng.integers(1, 6, n_rows),
            "is_open": rng.random(n_rows) < 0.5,
        }
    )
    mean = np.sin(2 * X["size"]).fillna(2) + X["town"].map({"Ely": 0, "Rye": 1, "Hay": -1})
    mean += (X["day"].dt.day_of_week >= 5) + 0.4 * X["staff"] - X["is_open"]
    return X, mean.to_numpy(float)


def r2(found, expected):
    return 1 - np.sum((found - expected) ** 2) / np.sum((expected - expected.mean(axis=0)) ** 2)


def used_columns(model):
    return [column["name"] for column in model.columns_ if column["kind"] != "ignored"]
