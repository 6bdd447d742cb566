"""No shape of y breaks its scaling."""

import numpy as np
import pytest

from sknest import NestNetRegressor

rng = np.random.default_rng(0)
X, X_NEW = rng.uniform(size=(2, 1500, 3))
LOSSES = [
    {"loss": "absolute_error"},
    {"loss": "quantile", "quantile": 0.1},
    {"loss": "quantile", "quantile": 0.9},
    {"loss": "squared_error"},
    {"loss": "poisson"},
]
# A low quantile of a rare large value has too faint a gradient to be found, at any scale.
CASES = [(s, p) for s in (0.04, 0.2, 0.85) for p in LOSSES if (s, p.get("quantile")) != (0.04, 0.1)]


def fitted(y, **params):
    return NestNetRegressor(n_estimators=1, random_state=0, **params).fit(X, y)


@pytest.mark.parametrize(("share", "params"), CASES, ids=str)
@pytest.mark.parametrize("tiny", [1e-2, 1e-9, 1e-300, 0])
def test_a_target_that_is_tiny_or_near_100_is_predicted_as_both(share, tiny, params):
    y = np.where(X[:, 0] < share, 90 + 20 * X[:, 1], tiny * X[:, 2])
    found = fitted(y, **params).predict(X_NEW)
    large, small = X_NEW[:, 0] < share / 2, X_NEW[:, 0] > share + 0.1
    assert np.median(np.abs(found - 90 - 20 * X_NEW[:, 1])[large]) < 10
    assert np.median(np.abs(found[small])) < 2


def test_each_target_reaches_its_own_far_values_on_either_side():
    def truth(X):
        return np.c_[np.where(X[:, 0] < 0.2, -100, 1e-6 * X[:, 2]), X[:, 1]]

    errors = fitted(truth(X), loss="absolute_error").predict(X_NEW) - truth(X_NEW)
    assert (np.abs(errors).mean(axis=0) < [2, 0.02]).all()


@pytest.mark.parametrize("size", [1e3, 1e9, 1e200])
@pytest.mark.parametrize("share", [0.01, 0.2])
def test_outliers_that_nothing_predicts_cost_the_bulk_no_precision(share, size):
    y = np.where(np.random.default_rng(1).random(len(X)) < share, size, np.sin(4 * X[:, 0]))
    found = fitted(y, loss="absolute_error").predict(X_NEW)
    assert np.abs(found - np.sin(4 * X_NEW[:, 0])).mean() < 0.05
