"""Wild scales, outliers, constant columns and missing numbers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.small import LBFGS, classifier, goes_far, halves, plane, regressor

X, y = plane()
X_TEST, Y_TEST = plane(seed=1)


@pytest.mark.parametrize("scaling", ["robust", "standard"])
@pytest.mark.parametrize("seed", range(3))
def test_the_units_of_x_and_y_do_not_matter(scaling, seed):
    *units, unit = 2.0 ** np.random.default_rng(seed).integers(-600, 600, 4)
    expected = regressor(max_iter=3, scaling=scaling).fit(X, y).predict(X_TEST)
    model = regressor(max_iter=3, scaling=scaling).fit(X * units, y * unit)
    assert_allclose(model.predict(X_TEST * units) / unit, expected, atol=1e-5)


@pytest.mark.parametrize("scaling", ["robust", "standard"])
def test_unit_spread_near_a_billion_is_resolved(scaling, engine):
    model = regressor(scaling=scaling, engine=engine, max_iter=8).fit(X + 1e9, y + 1e9)
    assert model.score(X_TEST + 1e9, Y_TEST + 1e9) > 0.97


def test_robust_scaling_learns_despite_outliers():
    spoilt = X.copy()
    spoilt[:3, 0] = 1e12, -1e30, 1e300
    assert regressor(scaling="robust").fit(spoilt, y).score(X_TEST, Y_TEST) > 0.8


@pytest.mark.parametrize("scaling", ["robust", "standard", None])
def test_a_column_that_was_constant_is_ignored_at_predict(scaling):
    tenth = (np.arange(len(X)) + 1) * 0.1 / (np.arange(len(X)) + 1)
    assert np.ptp(tenth) > 0  # It differs by rounding alone.
    model = regressor(max_iter=2, scaling=scaling).fit(np.c_[X, tenth], y)
    assert_array_equal(model.predict(np.c_[X, 1000 * tenth]), model.predict(np.c_[X, tenth]))


def test_a_rare_flag_is_not_taken_for_a_constant():
    flag = np.arange(len(X)) % 20 == 0
    table = np.c_[X, 1e-6 * flag]
    target = y + 10 * flag
    assert regressor().fit(table, target).score(table, target) > 0.97


def test_the_model_sees_that_a_value_is_missing(engine):
    """Half of the values are 0, the median, so filling in the gaps alone would hide them."""
    column = np.tile([-1, 0, 0, 1, np.nan], 40)[:, None]
    missing = np.isnan(column[:, 0])
    assert classifier(engine=engine).fit(column, missing).score(column, missing) == 1


@goes_far
def test_a_first_gap_at_predict_takes_the_training_median():
    model = regressor(max_iter=2).fit(X[:101], y[:101])
    rows = [[np.nan, 1, 1], [np.median(X[:101, 0]), 1, 1], [50, 1, 1]]
    filled, median, _ = model.predict(rows)
    assert filled == pytest.approx(median, abs=1e-12)


@pytest.mark.parametrize("scaling", ["robust", "standard", None])
@goes_far
def test_huge_finite_input_gives_probabilities(scaling, engine):
    model = classifier(max_iter=2, scaling=scaling, engine=engine).fit(*halves())
    assert_allclose(model.predict_proba([[1e39, -1e39, 0]]).sum(), 1)
    assert np.isfinite(model.predict_log_proba([[1e39, -1e39, 0]])).all()


@goes_far
def test_a_prediction_that_overflows_raises():
    model = regressor(**LBFGS, max_iter=2, scaling="standard").fit(X * 1e-10, y)
    with pytest.raises(ValueError, match="prediction overflowed"):
        model.predict([[1e308, -1e308, 0]])


def test_unscaled_input_beyond_float32_is_refused():
    with pytest.raises(ValueError, match="too large for float32"):
        regressor(scaling=None).fit(X * 1e39, y)
