"""No shape of y breaks its scaling."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sknest import NestNetRegressor
from sknest._model.quantile_scale import widen_spread
from tests.small import regressor

ENGINES = "compiled", "torch"
rng = np.random.default_rng(0)
X, X_NEW = rng.uniform(size=(2, 1500, 3))
LOSSES = [
    {"loss": "absolute_error"},
    {"loss": "quantile", "quantile": 0.1},
    {"loss": "quantile", "quantile": 0.9},
    {"loss": "squared_error"},
    {"loss": "poisson"},
]
SHARES = 0.04, 0.2, 0.85
TINY_SIZES = 1e-2, 1e-9, 1e-300, 0
# Each pair of a loss, a share and a size occurs at least once.
PAIRWISE_CASES = [
    (SHARES[(i + j) % len(SHARES)], tiny, params)
    for i, tiny in enumerate(TINY_SIZES)
    for j, params in enumerate(LOSSES)
]


def fitted(y, **params):
    return NestNetRegressor(n_estimators=1, random_state=0, **params).fit(X, y)


@pytest.mark.parametrize(("share", "tiny", "params"), PAIRWISE_CASES, ids=str)
def test_a_target_that_is_tiny_or_near_100_is_predicted_as_both(share, tiny, params):
    y = np.where(X[:, 0] < share, 90 + 20 * X[:, 1], tiny * X[:, 2])
    predicted = fitted(y, **params).predict(X_NEW)
    large = X_NEW[:, 0] < share / 2
    small = X_NEW[:, 0] > share + 0.1
    assert np.median(np.abs(predicted - 90 - 20 * X_NEW[:, 1])[large]) < 10
    assert np.median(np.abs(predicted[small])) < 2


def test_each_target_predicts_its_own_far_values_on_either_side():
    def truth(X):
        return np.c_[np.where(X[:, 0] < 0.2, -100, 1e-6 * X[:, 2]), X[:, 1]]

    errors = fitted(truth(X), loss="absolute_error").predict(X_NEW) - truth(X_NEW)
    assert (np.abs(errors).mean(axis=0) < [2, 0.02]).all()


@pytest.mark.parametrize("size", [1e3, 1e9, 1e200])
@pytest.mark.parametrize("share", [0.01, 0.2])
def test_outliers_that_nothing_predicts_cost_the_bulk_no_precision(share, size):
    y = np.where(np.random.default_rng(1).random(len(X)) < share, size, np.sin(4 * X[:, 0]))
    predicted = fitted(y, loss="absolute_error").predict(X_NEW)
    assert np.abs(predicted - np.sin(4 * X_NEW[:, 0])).mean() < 0.05


def test_both_engines_round_the_kink_alike_and_validate_without_it():
    y = np.where(X[:, 0] < 0.2, 90 + 20 * X[:, 1], 0)
    params = {"loss": "quantile", "quantile": 0.3, "max_iter": 4, "batch_size": 150}
    fast, eager = (
        regressor(**params, learning_rate_init=1e-12, engine=engine).fit(X, y, X_val=X, y_val=y)
        for engine in ENGINES
    )
    assert_allclose(fast.loss_curve_, eager.loss_curve_, rtol=1e-4)
    assert fast.loss_curve_[0] < fast.loss_curve_[1] < fast.loss_curve_[2]
    assert_allclose(fast.validation_loss_curve_, fast.loss_curve_[-1], rtol=1e-4)
    fast, eager = (
        regressor(**params, learning_rate_init=1e-3, engine=engine).fit(X, y) for engine in ENGINES
    )
    assert_allclose(fast.loss_curve_, eager.loss_curve_, rtol=1e-2)


def test_a_quantile_of_a_target_that_is_mostly_zero_is_calibrated():
    def draw(X):
        return (rng.random(len(X)) < 0.4) * rng.exponential(1 + 5 * X[:, 0])

    rng = np.random.default_rng(2)
    upper = fitted(draw(X), loss="quantile", quantile=0.9).predict(X_NEW)
    assert np.mean(draw(X_NEW) <= upper) == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize("n_columns", [12, 20])
@pytest.mark.parametrize("tiny", [1e-3, 1e-9])
def test_large_values_beyond_a_slanted_boundary_are_predicted(n_columns, tiny):
    X = np.random.default_rng(0).normal(size=(1000, n_columns))
    large = X.sum(axis=1) > n_columns**0.5
    model = NestNetRegressor(loss="absolute_error", n_estimators=1, random_state=0)
    model.fit(X, np.where(large, 100, tiny * np.abs(X[::-1, 0])))
    assert np.median(model.predict(X[large])) == pytest.approx(100, abs=10)


def is_widened(X, is_far, level=0.5, weight=None):
    """Apply the rule to a target with a spread of 1, whose far values are 10,000."""
    weight = np.ones(len(X)) if weight is None else weight
    return widen_spread(1.0, np.where(is_far, 1e4, 0), weight, level, lambda: X) > 1


def numbers_and_levels(seed=0):
    """Return eight normal columns, and a last one with the codes of 100 levels."""
    rng = np.random.default_rng(seed)
    return np.c_[rng.normal(size=(1000, 8)), rng.integers(100, size=1000)]


REGIONS = {
    "edge": lambda X: X[:, 0] > 2.2,
    "band": lambda X: np.abs(X[:, 0]) < 0.05,
    "both tails": lambda X: np.abs(X[:, 0]) > 2,
    "box": lambda X: np.abs(X[:, :3]).max(axis=1) < 0.55,
    "scattered levels": lambda X: X[:, 8] % 17 == 3,
    "slanted": lambda X: X[:, :8].sum(axis=1) > 4,
    "outside a ball": lambda X: np.linalg.norm(X[:, :8], axis=1) > 3.6,
}


@pytest.mark.parametrize("region", REGIONS)
def test_far_values_in_a_region_widen_the_scale_and_shuffled_ones_do_not(region):
    X = numbers_and_levels()
    is_far = REGIONS[region](X)
    assert is_widened(X, is_far)
    assert not is_widened(X, np.random.default_rng(1).permutation(is_far))


def test_far_values_count_only_if_the_quantile_of_their_region_is_among_them():
    X = numbers_and_levels()
    is_far = (X[:, 0] > 0.5) & (np.arange(len(X)) % 5 == 0)
    assert is_widened(X, is_far, level=0.9)
    assert not is_widened(X, is_far, level=0.3)
    assert is_widened(X, is_far, level=0.3, weight=np.where(is_far, 20, 1))


@pytest.mark.parametrize("value", [0, 1e300])
def test_constant_columns_predict_no_far_values(value):
    assert not is_widened(np.full((100, 2), float(value)), np.arange(100) < 10)
