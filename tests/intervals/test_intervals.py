"""Prediction intervals, against new rows of a known distribution."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

import sknest
from tests.small import regressor

HOLD_OUT = {"early_stopping": True, "n_estimators": 5, "max_iter": 5}  # Each row, once.


def houses(n_rows, seed):
    """The noise grows with ``risk`` and in the hills. Neither moves the mean."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(-1, 1, (n_rows, 2)), columns=["size", "risk"])
    X["district"] = rng.choice(["hills", "harbour", None], n_rows)
    scale = (np.exp(X["risk"]) * np.where(X["district"] == "hills", 3, 1)).to_numpy()
    return X, 100 + 10 * X["size"].to_numpy() + scale * rng.normal(size=n_rows), scale


X, y, _ = houses(2500, 0)
X_new, y_new, SCALE = houses(6000, 1)


@pytest.fixture(scope="module")
def model():
    return regressor(**HOLD_OUT).fit(X, y)


def covered(ends, y):
    return (ends[..., 0] <= y) & (y <= ends[..., 1])


@pytest.mark.parametrize("coverage", [0.5, 0.9, 0.98])
def test_quiet_and_noisy_rows_are_both_covered_as_often_as_asked(model, coverage):
    hits = covered(model.predict_interval(X_new, coverage), y_new)
    assert hits.mean() == pytest.approx(coverage, abs=0.03)
    for half in np.array_split(np.argsort(SCALE), 2):
        assert hits[half].mean() == pytest.approx(coverage, abs=0.045)


def test_the_width_follows_the_noise(model):
    width = np.ptp(model.predict_interval(X_new), axis=1)
    assert np.abs(np.log(width / (2 * 1.645 * SCALE))).mean() < 0.15


def test_intervals_nest_around_the_prediction(model):
    ends = np.array([model.predict_interval(X_new, coverage) for coverage in (0.01, 0.5, 0.9)])
    lows, highs = ends[..., 0], ends[..., 1]
    assert np.diff([*lows[::-1], model.predict(X_new), *highs], axis=0).min() > -1e-9


def test_a_row_has_the_same_interval_alone_and_after_storage(model, tmp_path):
    expected = model.predict_interval(X_new)
    assert_allclose(model.predict_interval(X_new[7:8]), expected[7:8])
    sknest.save(model, tmp_path / "model")
    for copy in sknest.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(copy.predict_interval(X_new), expected)


def test_the_default_fit_has_intervals():
    model = sknest.NestNetRegressor(max_iter=8, random_state=0).fit(X[:800], y[:800])
    assert covered(model.predict_interval(X_new), y_new).mean() == pytest.approx(0.9, abs=0.03)


def test_each_target_has_its_own():
    model = regressor(**HOLD_OUT).fit(X, np.c_[y, -1000 * y])
    ends = model.predict_interval(X_new)
    assert ends.shape == (len(X_new), 2, 2)
    assert_allclose(covered(ends, np.c_[y_new, -1000 * y_new]).mean(axis=0), 0.9, atol=0.025)


@pytest.mark.parametrize(
    "params", [{"loss": "tweedie"}, {"loss": "quantile", "quantile": [0.1, 0.5, 0.8]}], ids=str
)
def test_a_skewed_target_gets_a_skewed_interval(params):
    amounts, new_amounts = (
        np.random.default_rng(len(table)).exponential(np.exp(table["size"])) for table in (X, X_new)
    )
    ends = regressor(**HOLD_OUT, **params).fit(X, amounts).predict_interval(X_new)
    assert_allclose(
        [np.mean(new_amounts < ends[:, 0]), np.mean(new_amounts > ends[:, 1])], 0.05, atol=0.025
    )
    if params["loss"] == "tweedie":
        assert ends.min() >= 0


def test_coverage_is_that_of_the_weighted_rows():
    rng = np.random.default_rng(0)
    is_noisy = rng.random(2500) < 0.5
    target = rng.normal(0, np.where(is_noisy, 10, 1))
    weight = np.where(is_noisy, 1e-3, 1)
    ends = regressor(**HOLD_OUT).fit(X, target, weight).predict_interval(X_new)
    assert np.median(np.ptp(ends, axis=1)) == pytest.approx(2 * 1.645, rel=0.1)


def test_validation_rows_calibrate_without_early_stopping():
    model = regressor(max_iter=5).fit(X[:1000], y[:1000], X_val=X[1000:], y_val=y[1000:])
    assert covered(model.predict_interval(X_new), y_new).mean() == pytest.approx(0.9, abs=0.03)


def test_a_constant_target_has_an_interval_of_no_width():
    ends = regressor(**HOLD_OUT).fit(X[:100], np.full(100, 7)).predict_interval(X_new[:5])
    assert_allclose(ends, 7, atol=1e-6)


def test_without_held_out_rows_there_are_none(model):
    with pytest.raises(NotFittedError):
        regressor().predict_interval(X)
    never_held_out = regressor(max_iter=1).fit(X[:100], y[:100])
    trained_further = pickle.loads(pickle.dumps(model)).set_params(early_stopping="auto")
    trained_further.partial_fit(X[:100], y[:100])
    for estimator in never_held_out, trained_further:
        with pytest.raises(ValueError, match="needs held-out rows"):
            estimator.predict_interval(X)


def test_too_many_targets_are_refused():
    model = regressor(max_iter=1, early_stopping=True).fit(X[:50], np.outer(y[:50], range(33)))
    with pytest.raises(ValueError, match="up to 32 targets; this model has 33"):
        model.predict_interval(X)


@pytest.mark.parametrize("coverage", [0, 1, 90, np.nan, "0.9", [0.5, 0.9]])
def test_coverage_is_a_fraction(model, coverage):
    with pytest.raises(ValueError, match="coverage must be a number strictly between 0 and 1"):
        model.predict_interval(X, coverage)


def test_a_coverage_beyond_the_evidence_warns(model):
    with pytest.warns(UserWarning, match="may cover less"):
        model.predict_interval(X, 0.9999)


@pytest.mark.parametrize(
    ("first", "later"),
    [
        ({"early_stopping": False}, slice(300)),
        ({"validation_fraction": 0.1}, slice(300)),
        ({}, slice(310)),
        ({}, slice(299, None, -1)),
    ],
)
def test_rows_that_an_earlier_call_trained_on_give_no_intervals(first, later):
    small = HOLD_OUT | {"n_estimators": 2, "max_iter": 2}
    model = regressor(**small | first, warm_start=True).fit(X[:300], y[:300])
    model.set_params(early_stopping=True, validation_fraction=0.2)
    for _ in range(2):
        with pytest.raises(ValueError, match="has never trained on"):
            model.fit(X[later], y[later]).predict_interval(X)
    model.fit(X[later], y[later], X_val=X[1000:], y_val=y[1000:])
    assert covered(model.predict_interval(X_new), y_new).mean() == pytest.approx(0.9, abs=0.03)


def test_a_warm_start_on_the_same_rows_keeps_them(model):
    again = pickle.loads(pickle.dumps(model)).set_params(warm_start=True).fit(X, y)
    assert covered(again.predict_interval(X_new), y_new).mean() == pytest.approx(0.9, abs=0.03)


def test_looking_at_the_members_keeps_the_intervals_and_changing_one_drops_them(model):
    again = pickle.loads(pickle.dumps(model))
    bias = again.nets_[0].module_.network.linears[-1].bias
    assert_array_equal(again.predict_interval(X), model.predict_interval(X))
    bias.detach().add_(1)
    assert not hasattr(again, "feature_importances_")
    with pytest.raises(ValueError, match="a change to a member"):
        again.predict_interval(X)


@pytest.mark.parametrize(
    "fit_params",
    [{"groups": np.arange(600) % 10}, {"sample_weight": np.repeat([1e9, 1], [10, 590])}],
)
def test_ten_groups_or_ten_heavy_rows_count_as_ten_rows(fit_params):
    model = regressor(**HOLD_OUT).fit(X[:600], y[:600], **fit_params)
    with pytest.warns(UserWarning, match="more than the 10 held-out rows"):
        model.predict_interval(X)


def test_a_narrow_interval_holds_the_median_of_quantiles_that_were_sorted():
    model = regressor(**HOLD_OUT, loss="quantile", quantile=[0.49, 0.5, 0.51]).fit(X, y)
    ends = np.add(model.predict_interval(X, coverage=0.01), [-1e-9, 1e-9])
    assert covered(ends, model.predict(X)[:, 1]).all()
