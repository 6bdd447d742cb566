"""A smooth function of three inputs, and surrogates that fit it quickly."""

import numpy as np

from sknest import NestNetRegressor, presets

_rng = np.random.default_rng(0)
X = _rng.random((60, 3))
NEW = _rng.random((1000, 3))


def f(X):
    return np.sin(3 * X[:, 0]) + X[:, 1] * X[:, 2]


def surrogate(**params):
    small = {"effort": "fast", "max_iter": 60, "random_state": 0}
    return NestNetRegressor(**presets.surrogate(**small | params))


def tiny(**params):
    return surrogate(**{"n_estimators": 2, "max_iter": 12} | params)


def rmse(errors):
    return np.sqrt(np.mean(errors**2, axis=0))


def coverage(model, X, y):
    """The share of y that lies in the 95% band."""
    mean, std = model.predict(X, return_std=True)
    return np.mean(abs(mean - y) <= 1.96 * std)
