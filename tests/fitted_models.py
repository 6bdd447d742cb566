"""Fixtures of small fitted models, for the tests of storage and export."""

import numpy as np
import pandas as pd
import pytest

from sknest import (
    CertifiedApproximator,
    ConstructiveApproximator,
    NestNetClassifier,
    NestNetRegressor,
    SmoothApproximator,
)

SMALL = {"hidden_layer_sizes": (6, 5), "max_iter": 2, "n_estimators": 2, "random_state": 0}


@pytest.fixture(scope="session")
def table():
    """A frame with every kind of column, and a quantity that depends on it."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "size": rng.lognormal(sigma=2, size=120),
            "colour": rng.choice(np.array(["red", "grün", None]), 120),
            "far": 1e9 + rng.normal(size=120),
            "gaps": np.where(rng.random(120) < 0.2, np.nan, rng.normal(size=120)),
            "code": pd.Categorical(rng.integers(12, size=120)),
            "flag": rng.random(120) < 0.5,
            "constant": 0.1,
        }
    )
    return X, (X["far"] - 1e9 + (X["colour"] == "red") + X["flag"]).to_numpy()


@pytest.fixture(scope="session")
def classifier(table):
    X, y = table
    labels = np.array(["low", "mid", "high"])[np.digitize(y, [0, 1])]
    return NestNetClassifier(**SMALL, batch_norm=True).fit(X, labels), X


@pytest.fixture(scope="session")
def regressor(table):
    return NestNetRegressor(**SMALL).fit(*table), table[0]


@pytest.fixture(scope="session")
def constructive():
    model = ConstructiveApproximator(n=3, lipschitz=2, bounds=[(0, 1), (-1, 1)])
    return model.fit_function(lambda X: X.sum(axis=1)), np.random.default_rng(0).random((20, 2))


@pytest.fixture(scope="session")
def smooth():
    model = SmoothApproximator(tol=1e-3, bounds=[(0, 1)])
    return model.fit_function(lambda X: np.exp(X[:, 0])), np.random.default_rng(0).random((20, 1))


@pytest.fixture(scope="session")
def certified():
    model = CertifiedApproximator(tol=[0.05, 0.01], bounds=[(0, 1), (-1, 1)], random_state=0)
    model.fit_function(lambda X: np.column_stack([X[:, 0] * X[:, 1], np.exp(X[:, 1])]))
    return model, np.random.default_rng(0).random((20, 2))


@pytest.fixture(params=["classifier", "regressor", "constructive", "smooth", "certified"])
def fitted(request):
    """Each of the estimators, with rows that it can predict."""
    return request.getfixturevalue(request.param)
