"""What intervals store: no single row's value or error, and no knots that rounding tells apart."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special

from sknest._intervals.fit_residual_model import N_CV_FOLDS, RowInfo, fit_residual_model
from sknest._rows import distinct_rows
from tests.small import regressor

HOLD_OUT = {"early_stopping": True, "n_estimators": 5, "max_iter": 5}


def fit_one(feature, residuals, n_copies=1, is_code=False):
    """Fit a residual model to one feature, with each row repeated ``n_copies`` times."""
    rows = np.arange(len(feature)).repeat(n_copies)
    info = RowInfo(
        weight=np.ones(len(rows)),
        cv_folds=rows % N_CV_FOLDS,
        is_first_copy=np.arange(len(rows)) % n_copies == 0,
        efficiency=1 / n_copies,
    )
    first_code = 2 if is_code else 3
    return fit_residual_model({2: feature[rows]}, first_code, residuals[rows], info)


@pytest.mark.parametrize("n_copies", [1, 4])
def test_no_knot_is_the_value_of_one_row(n_copies):
    rng = np.random.default_rng(0)
    feature = rng.normal(size=201)  # Each of the knots' levels falls on a row.
    (knots,) = fit_one(feature, np.exp(feature) * rng.normal(size=201), n_copies).knots
    means_of_three = np.sort(feature).reshape(-1, 3).mean(axis=1)
    assert_allclose(np.abs(knots[:, None] - means_of_three).min(axis=1), 0, atol=1e-12)


@pytest.mark.parametrize("n_copies", [1, 4])
def test_the_quantiles_do_not_tell_the_three_largest_errors_apart(n_copies):
    others = np.random.default_rng(0).normal(size=57)
    one, other = (
        fit_one(np.zeros(60), np.append(others, largest), n_copies)
        for largest in ([5, 6, 19], [9, 10, 11])
    )
    assert_allclose(one.quantiles, other.quantiles)


def test_the_quantiles_are_those_of_the_errors():
    model = fit_one(np.zeros(400), special.ndtri(np.arange(1, 401) / 401))
    for coverage in 0.5, 0.9, 0.98:
        expected = special.ndtri([(1 - coverage) / 2, (1 + coverage) / 2])
        assert_allclose(model.offsets(np.zeros(1), coverage)[0], expected, rtol=0.01)


def test_the_scale_is_level_beyond_the_outermost_knots():
    """Fitting has to read such rows as prediction does, or a far value would bend the heights."""
    rng = np.random.default_rng(0)
    feature = rng.choice([0.0, 1.0, 2.0], 600)
    residuals = np.exp(feature) * rng.normal(size=600)
    with_outlier = feature.copy()
    with_outlier[feature.argmax()] = 1e6
    assert_allclose(fit_one(with_outlier, residuals).heights, fit_one(feature, residuals).heights)


def test_a_level_of_two_rows_has_no_height_however_often_they_repeat():
    codes = np.repeat([1.0, 2.0, 3.0], [100, 100, 2])
    residuals = np.random.default_rng(0).normal(size=202) * 5**codes
    (heights,) = fit_one(codes, residuals, n_copies=4, is_code=True).heights
    assert heights[2] > heights[1]
    assert heights[3] == 0


def test_values_that_are_equal_up_to_rounding_share_a_knot():
    rng = np.random.default_rng(0)
    feature = np.abs(np.sin(np.pi / 2 * rng.integers(4, size=600)))  # 0, 1 and 1e-16.
    (knots,) = fit_one(feature, (1 + 4 * feature) * rng.normal(size=600)).knots
    assert_allclose(knots, [0, 1], atol=1e-12)


def test_copies_among_validation_rows_count_once():
    X = np.random.default_rng(0).normal(size=(140, 3))
    X_val = X[100:].repeat(5, axis=0)
    model = regressor(max_iter=2).fit(X[:100], X[:100, 0], X_val=X_val, y_val=X_val[:, 0])
    with pytest.warns(UserWarning, match="more than the 40 held-out rows"):
        model.predict_interval(X[:5], coverage=0.99)


def test_the_range_of_a_sparse_column_ends_at_the_means_of_three_different_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 3)) * (rng.random((100, 3)) < [1, 0.3, 0.2])
    X[:, 0] += 10
    rows = np.arange(100).repeat(3)
    model = regressor(**HOLD_OUT).fit(sparse.csr_array(X[rows]), rng.normal(size=100)[rows])
    ordered = np.sort(X, axis=0)
    expected = [ordered[:3].mean(axis=0), ordered[-3:].mean(axis=0)]
    assert_allclose(model._store.model.results.intervals.novelty.fallback_extents, expected)


def test_a_column_with_few_values_among_zeros_or_gaps_borrows_its_highest():
    X = sparse.csc_array([[1, 5, 9, 0], [2, 6, 0, 0], [3, np.nan, 0, -1], [7, np.nan, 0, -2]])
    assert_allclose(distinct_rows.highest(X), [4, 4, 4, 0])


def test_one_heavy_row_is_drawn_no_more_often_than_the_third_heaviest():
    drawn = distinct_rows.draw_with_capped_weights(np.array([1e-9, 1e9, 1, 1]), 24)
    assert np.bincount(drawn).tolist() == [0, 8, 8, 8]
