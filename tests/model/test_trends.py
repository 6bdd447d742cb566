"""A clear trend is fixed by least squares, and goes on beyond the data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression

from sknest import NestNetRegressor
from sknest._model.parts.trend import clear_trends
from tests.small import regressor

rng = np.random.default_rng(0)
EVEN = np.linspace(0, 400, 400)
BELL = 200 + 60 * rng.normal(size=400)
NOISE = rng.normal(0, 15, 400)
SKEWED = rng.exponential(60, 400)


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error"])
@pytest.mark.parametrize("t", [EVEN, BELL, SKEWED], ids=["even", "bell", "skewed"])
@pytest.mark.parametrize("as_dates", [False, True])
def test_a_line_keeps_its_slope_for_half_its_span_beyond_each_end(t, as_dates, loss):
    def table(t):
        return pd.DataFrame({"t": pd.to_datetime(t.round(), unit="D") if as_dates else t})

    model = NestNetRegressor(loss=loss, n_estimators=2, random_state=0).fit(
        table(t), 150 + t + NOISE
    )
    margin = np.ptp(t) / 2
    at = model.predict(table(np.array([t.min() - margin, t.min(), t.max(), t.max() + margin])))
    assert_allclose(np.diff(at)[::2] / margin, 1, atol=0.1)


@pytest.mark.parametrize("n_columns", [5, 50, 2000])
def test_the_trends_are_the_weighted_least_squares_of_the_columns_that_have_one(n_columns):
    rng = np.random.default_rng(n_columns)
    X, weight = rng.normal(size=(300, n_columns)), rng.uniform(0.5, 2, 300)
    y = 7 + 2 * X[:, 1] - X[:, 3] + rng.normal(0, 0.5, 300)
    expected = np.zeros(n_columns)
    expected[[1, 3]] = LinearRegression().fit(X[:, [1, 3]], y, weight).coef_
    assert_allclose(clear_trends(X, y, weight), expected, atol=1e-4)


def test_a_column_that_occurs_twice_keeps_its_trend():
    slopes = clear_trends(np.c_[EVEN, EVEN, 0 * EVEN], EVEN + NOISE, np.ones(400))
    assert slopes.sum() == pytest.approx(1, abs=0.02)


def test_a_curve_and_columns_that_stand_in_for_each_other_get_no_line():
    assert not clear_trends(EVEN[:, None], EVEN**2 / 400 + NOISE, np.ones(400)).any()
    pair = np.c_[EVEN, EVEN + BELL]
    assert not clear_trends(pair, pair.sum(axis=1) + NOISE, np.ones(400)).any()


@pytest.mark.parametrize("loss", ["squared_error", "quantile"])
def test_both_engines_train_around_a_trend_alike(loss):
    X, y = np.c_[EVEN, BELL], np.c_[EVEN + NOISE, NOISE - BELL]
    fast, eager = (
        regressor(loss=loss, engine=engine, max_iter=2).fit(X, y, X_val=X + 50, y_val=y)
        for engine in ("compiled", "torch")
    )
    assert fast.nets_[0].module_.trend.slopes.count_nonzero() == 2
    assert_allclose(fast.loss_curve_, eager.loss_curve_, rtol=0.02)
    assert_allclose(fast.validation_loss_curve_, eager.validation_loss_curve_, rtol=0.02)
