"""Prediction intervals for rows with a new level, a new gap, a far value or a later date."""

import pickle
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import sknest
from sknest._data.table import Table
from tests.small import regressor

HOLD_OUT = {"early_stopping": True, "n_estimators": 5, "max_iter": 12}
NORMAL_WIDTH = 2 * 1.645  # Of a 90% interval, in standard deviations.
SHOP_EFFECTS = np.random.default_rng(0).normal(0, 2, 3000)


def sales(n_rows, seed, first_shop=0, n_shops=20):
    """The deviations are 2 for the shop, 1.5 for the price and 0.5 for the noise."""
    rng = np.random.default_rng(seed)
    shop = first_shop + rng.integers(n_shops, size=n_rows)
    X = pd.DataFrame(rng.normal(size=(n_rows, 2)), columns=["price", "useless"])
    y = SHOP_EFFECTS[shop] + 1.5 * X["price"].to_numpy() + rng.normal(0, 0.5, n_rows)
    return X.assign(shop=[f"s{i}" for i in shop]), y


X, y = sales(1500, 1)
X_usual, y_usual = sales(2000, 2)
X_new_shops, y_new_shops = sales(2000, 3, first_shop=1000, n_shops=2000)


@pytest.fixture(scope="module")
def model():
    return regressor(**HOLD_OUT).fit(X, y)


def intervals(model, X, coverage=0.9):
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Of the novel cells.
        return model.predict_interval(X, coverage)


def covered(model, X, y, coverage=0.9):
    low, high = np.moveaxis(intervals(model, X, coverage), -1, 0)
    return np.mean((low <= y) & (y <= high), axis=0)


def width(model, X):
    return np.ptp(intervals(model, X), axis=-1).mean()


def unwidened(model, X):
    trained = model._store.model
    without_novelty = replace(trained.results.intervals, novelty=None)
    return without_novelty.predict(trained.ensemble, Table(X), 0.9)


def test_usual_rows_keep_their_intervals(model):
    is_inside = X_usual["price"].abs().lt(2) & X_usual["useless"].abs().lt(2)
    assert_array_equal(intervals(model, X_usual[is_inside]), unwidened(model, X_usual[is_inside]))
    assert width(model, X_usual) == pytest.approx(NORMAL_WIDTH * 0.5, rel=0.15)


@pytest.mark.parametrize("coverage", [0.5, 0.9])
def test_a_new_level_is_covered(model, coverage):
    assert covered(model, X_new_shops, y_new_shops, coverage) == pytest.approx(coverage, abs=0.09)


@pytest.mark.parametrize(
    ("columns", "deviation"),
    [
        (["useless"], 0.5),
        (["price"], np.hypot(0.5, 1.5)),
        (["shop"], np.hypot(0.5, SHOP_EFFECTS[:20].std())),
        (["price", "shop"], np.linalg.norm([0.5, 1.5, SHOP_EFFECTS[:20].std()])),
    ],
)
def test_a_new_gap_adds_the_variance_that_its_column_explained(model, columns, deviation):
    every_row = np.ones(len(X_usual), dtype=bool)
    with_gaps = X_usual.assign(**{name: X_usual[name].mask(every_row) for name in columns})
    assert width(model, with_gaps) == pytest.approx(NORMAL_WIDTH * deviation, rel=0.2)
    assert covered(model, with_gaps, y_usual) > 0.85


def test_a_gap_that_training_had_is_not_counted_twice():
    with_gaps = X.assign(price=X["price"].mask(X.index % 3 == 0))
    model = regressor(**HOLD_OUT).fit(with_gaps, y)
    expected = NORMAL_WIDTH * np.hypot(0.5, 1.5)
    assert width(model, X_usual.assign(price=np.nan)) == pytest.approx(expected, rel=0.15)


def test_a_new_level_is_not_counted_twice_if_whole_levels_were_held_out():
    model = regressor(**HOLD_OUT).fit(X, y, groups=X["shop"])
    assert width(model, X_new_shops) < 1.25 * NORMAL_WIDTH * np.hypot(0.5, 2)
    assert covered(model, X_new_shops, y_new_shops) > 0.8


def test_a_new_level_is_not_counted_twice_if_the_validation_rows_had_new_ones():
    X_val, y_val = sales(500, 4, first_shop=100, n_shops=500)
    with pytest.warns(UserWarning, match="values that training did not see"):
        model = regressor(**HOLD_OUT).fit(X, y, X_val=X_val, y_val=y_val)
    assert covered(model, X_new_shops, y_new_shops) == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("effect", [np.positive, np.tanh], ids=["goes on", "levels off"])
def test_a_far_value_is_covered(effect, container):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 2))
    X[1000:, 0] = rng.choice([-1, 1], 1000) * rng.uniform(5, 20, 1000)
    y = 3 * effect(X[:, 0] / 2) + X[:, 1] + rng.normal(0, 0.5, 2000)
    model = regressor(**HOLD_OUT).fit(container(X[:1000]), y[:1000])
    assert covered(model, container(X[1000:]), y[1000:]) > 0.8


def test_the_width_grows_with_the_distance_and_the_effect(model):
    row = X_usual[:1]
    widths = [width(model, row.assign(price=value)) for value in (2.0, 6.0, 20.0, 1e4, 1e308)]
    assert np.isfinite(widths).all()
    assert (np.diff(widths) > 0).all()
    assert width(model, row.assign(useless=20.0)) < widths[2] / 5


def test_a_change_in_a_constant_column_widens_and_a_gap_in_it_does_not():
    model = regressor(**HOLD_OUT).fit(X.assign(year=2023), y)
    same, gap, changed = (width(model, X_usual.assign(year=v)) for v in (2023, np.nan, 2024))
    assert gap == same
    assert changed > 2 * same


TIME = np.arange(1100) / 1000


def next_tenth(signal, seed, days=None):
    """Return a model of 1,000 steps of a signal with unit noise, and the 100 steps after them.

    With ``days``, the time is a date, and the 1,000 steps take so many days.
    """
    y = signal + np.random.default_rng(seed).normal(size=len(TIME))
    time = TIME
    if days:
        time = pd.Timestamp("2021-01-01") + pd.to_timedelta((TIME * days * 24).round(), "h")
    X = pd.DataFrame({"time": time})
    return regressor(**HOLD_OUT).fit(X[:1000], y[:1000]), X[1000:], y[1000:]


@pytest.mark.parametrize("days", [None, 450, 1100], ids=["number", "15 months", "3 years"])
def test_the_next_tenth_of_a_random_walk_is_covered(days):
    walks = np.random.default_rng(0).normal(size=(12, len(TIME))).cumsum(axis=1)
    fits = [next_tenth(walk, seed, days) for seed, walk in enumerate(walks)]
    assert np.mean([covered(model, X, y) for model, X, y in fits]) > 0.8
    true_width = NORMAL_WIDTH * np.sqrt(np.arange(1, 101) + 1).mean()
    assert np.mean([width(model, X) for model, X, _ in fits]) < 2 * true_width


@pytest.mark.parametrize(
    "signal",
    [np.zeros_like(TIME), 30 * TIME, 8 * np.sin(6 * np.pi * TIME)],
    ids=["no change", "a straight trend", "a season"],
)
def test_later_dates_stay_narrow_where_the_past_shows_what_comes(signal):
    model, X_later, y_later = next_tenth(signal, 0, days=1096)
    assert width(model, X_later) < 1.4 * NORMAL_WIDTH
    assert covered(model, X_later, y_later) > 0.8


def test_a_log_link_widens_by_a_factor():
    model = regressor(**HOLD_OUT, loss="gamma").fit(X, np.exp(y / 3))
    is_cheap = (X_new_shops["price"] < 0).to_numpy()
    for rows in is_cheap, ~is_cheap:
        amounts = np.exp(y_new_shops[rows] / 3)
        assert covered(model, X_new_shops[rows], amounts) == pytest.approx(0.9, abs=0.09)
    assert np.isfinite(intervals(model, X_usual.assign(price=1e308))).all()


def test_each_target_widens_by_its_own_columns():
    model = regressor(**HOLD_OUT).fit(X, np.c_[y, y - 1.5 * X["price"]])
    usual = intervals(model, X_usual)
    with_gaps = intervals(model, X_usual.assign(price=np.nan))
    growth = np.ptp(with_gaps, axis=-1).mean(axis=0) / np.ptp(usual, axis=-1).mean(axis=0)
    assert_allclose(growth, [np.hypot(0.5, 1.5) / 0.5, 1], rtol=0.25)


def test_documents_with_rare_words_are_not_widened_as_the_held_out_ones_had_them_too():
    rng = np.random.default_rng(0)
    words = rng.zipf(1.3, (2000, 15)) % 5000
    X = sparse.csr_array((np.ones(words.size), (np.arange(2000).repeat(15), words.ravel())))
    y = X @ rng.normal(0, 0.3, X.shape[1]) + rng.normal(size=2000)
    model = regressor(**HOLD_OUT | {"feature_channels": 0}).fit(X[:1000], y[:1000])
    assert width(model, X[1000:]) < 1.05 * np.ptp(unwidened(model, X[1000:]), axis=1).mean()


def test_a_novel_row_has_the_same_interval_alone_and_after_storage(model, tmp_path):
    n_copies = model._store.ensemble.chunk_rows // len(X_usual) + 1  # To fill the first chunk.
    many = pd.concat([X_usual] * n_copies + [X_new_shops[:3].assign(price=[np.nan, 30, 0])])
    expected = intervals(model, many[-3:])
    assert_allclose(intervals(model, many)[-3:], expected)
    sknest.save(model, tmp_path / "model")
    for copy in sknest.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(intervals(copy, many[-3:]), expected)


def test_numbers_written_as_text_widen_as_numbers_do(model):
    def as_text(X):
        return X.assign(price=[f"{value:.4f}" for value in X["price"]])

    from_text = regressor(**HOLD_OUT).fit(as_text(X), y)
    far = X_usual.assign(price=10.0)
    assert width(from_text, as_text(far)) == pytest.approx(width(model, far), rel=0.1)
