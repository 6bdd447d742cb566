"""Crosses: which pairs of columns get them, and that every form of a model reads them alike."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline

import sknest
from sknest._training.interactions.crosses import _z_score
from sknest._training.interactions.residuals import as_bins
from tests.export.compiled import CompiledModel
from tests.export.sessions import export, feed  # noqa: F401
from tests.small import halves

QUICK = {"effort": "fast", "n_estimators": 3, "max_iter": 5, "device": "cpu", "random_state": 0}


def calls(n_rows=4000, seed=0):
    """Each day of each month has its own rate, and `amount` acts in opposite ways by `channel`."""
    rng = np.random.default_rng(seed)
    month = rng.integers(12, size=n_rows)
    X = pd.DataFrame(
        {
            "noise": rng.normal(size=n_rows),
            "month": [f"m{code}" for code in month],
            "amount": rng.lognormal(size=n_rows).round(3),
            "day": rng.integers(1, 11, n_rows),
            "channel": rng.choice(["phone", "mail", "shop"], n_rows),
        }
    )
    rates = np.random.default_rng(9).normal(0, 2, (12, 11))
    logits = rates[month, X["day"]] + np.log(X["amount"]) * np.where(X["channel"] == "mail", -2, 1)
    return X, (logits + rng.logistic(size=n_rows) > 0).to_numpy(int)


def fit(X, y, **params):
    return sknest.NestNetClassifier(**QUICK | params).fit(X, y)


def crosses_of(model):
    encoder = model._store.encoder
    sources = encoder.sources[encoder.width - len(encoder.derived.pairs) :]
    return {frozenset(model.columns_[j]["name"] for j in pair) for pair in sources}


@pytest.fixture(scope="module")
def crossed():
    X, y = calls()
    return fit(X, y), X


def test_the_pairs_that_act_together_are_crossed_and_no_others(crossed):
    model, _ = crossed
    assert crosses_of(model) == {frozenset({"month", "day"}), frozenset({"amount", "channel"})}


def test_they_lower_the_loss_on_new_rows(crossed):
    model, X = crossed
    without = fit(*calls(), target_statistics=False)
    assert not crosses_of(without)
    new, y = calls(seed=1)
    new["amount"] = new["amount"].clip(upper=X["amount"].max())
    assert log_loss(y, model.predict_proba(new)) < 0.95 * log_loss(y, without.predict_proba(new))


@pytest.mark.parametrize("share", [0.5, 0.03])
def test_chance_gives_none(share):
    rng = np.random.default_rng(0)
    X = rng.integers(8, size=(1500, 12))
    assert not crosses_of(fit(X, rng.random(1500) < share, max_iter=1))


def test_two_continuous_numbers_a_constrained_one_and_a_regression_get_none():
    assert not crosses_of(fit(*halves(2000), max_iter=1))
    X, y = calls()
    constrained = fit(X, y, max_iter=1, monotonic_cst={"amount": 1})
    assert crosses_of(constrained) == {frozenset({"month", "day"})}
    assert not crosses_of(sknest.NestNetRegressor(**QUICK | {"max_iter": 1}).fit(X, y))


def test_the_z_score_is_standard_by_chance_and_is_that_of_all_pairs_of_rows():
    rng = np.random.default_rng(0)
    cells = rng.integers(60, size=600)
    scores = [_z_score(cells, rng.normal(size=(1, 600))) for _ in range(300)]
    assert abs(np.mean(scores)) < 0.2
    assert 0.85 < np.std(scores) < 1.15

    cells = np.arange(40) % 4  # With cells of one size, their weights cancel.
    residuals = rng.normal(size=40)
    products = np.outer(residuals, residuals)[np.triu(cells[:, None] == cells, k=1)]
    assert _z_score(cells, residuals[None]) == pytest.approx(
        products.sum() / np.hypot.reduce(products)
    )


def test_a_value_that_fills_a_bin_has_it_to_itself():
    values = np.concatenate([np.arange(-20, 0), np.zeros(60), np.arange(1, 21)])
    bins = as_bins(values, 10)
    assert_array_equal(bins == bins[50], values == 0)


def test_one_row_a_file_and_the_explanations_agree(crossed, tmp_path):
    model, X = crossed
    expected = model.predict_proba(X)
    assert_allclose(model.predict_proba(X[:1].to_dict("records")), expected[:1], atol=1e-9)
    sknest.save(model, tmp_path / "model")
    assert_array_equal(sknest.load(tmp_path / "model").predict_proba(X), expected)
    fast = sknest.explain(model, X[:4], X[4:14]).values
    assert_allclose(fast, sknest.explain(make_pipeline(model), X[:4], X[4:14]).values, atol=1e-4)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-9), ("float32", 1e-3)])
def test_both_exports_agree(crossed, export, tmp_path, dtype, tolerance):  # noqa: F811
    model, X = crossed
    session = export(model, dtype=dtype)
    assert_allclose(session.run(None, feed(session, X))[1], model.predict_proba(X), atol=tolerance)
    assert CompiledModel(model, tmp_path, dtype).error(X) < tolerance


def test_further_training_takes_new_levels_in_a_crossed_column():
    X, y = calls()
    model = fit(X, y, warm_start=True)
    X["month"] = X["month"].replace("m3", "new")
    assert model.fit(X, y).score(X, y) > 0.75
