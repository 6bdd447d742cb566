"""Shapley values against enumeration, and the importances of columns."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
import shap
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import sknest
from sknest import explain
from sknest._explain import explain as explanation
from sknest._explain import importances
from tests.small import classifier, regressor

rng = np.random.default_rng(0)
X = rng.normal(size=(600, 6))
y = X[:, 0] * X[:, 1] * X[:, 2] + np.sin(2 * X[:, 3])
TABLE = pd.DataFrame(
    {
        "name": [f"row {i}" for i in range(600)],
        "colour": rng.choice(["red", "blue", None], 600),
        "size": np.where(rng.random(600) < 0.1, np.nan, X[:, 0]),
        "day": pd.date_range("2020-01-01", periods=600),
        "rooms": rng.integers(1, 6, 600),
    }
)
PRICE = (3 * (TABLE["colour"] == "red") * TABLE["size"].fillna(2) + TABLE["rooms"] % 2).to_numpy()


def enumerated(predict, rows, background):
    """The definition: each column's gain, averaged over all sets of the others."""
    rows, background, n = pd.DataFrame(rows), pd.DataFrame(background), rows.shape[1]
    worth = {}
    for own in itertools.product([False, True], repeat=n):
        blend = pd.concat([background] * len(rows), ignore_index=True)
        for name in rows.columns[list(own)]:
            blend[name] = rows[name].repeat(len(background)).array
        found = predict(blend)
        worth[own] = found.reshape(len(rows), len(background), *found.shape[1:]).mean(axis=1)

    def value(j):
        gains = {s: worth[(*s[:j], True, *s[j + 1 :])] - worth[s] for s in worth if not s[j]}
        return sum(gain / n / math.comb(n - 1, sum(s)) for s, gain in gains.items())

    return np.stack(list(map(value, range(n))), axis=1)


def assert_explains(model, rows, background, tolerance=0.1):
    predict = getattr(model, "predict_proba", model.predict)
    found, exact = explain(model, rows, background), enumerated(predict, rows, background)
    assert_allclose(found.values.sum(axis=1) + found.base_values, predict(rows), atol=1e-9)
    assert np.all(np.abs(found.values - exact).sum(axis=1) <= tolerance * np.abs(exact).sum(axis=1))
    return found


@pytest.fixture(scope="module")
def model():
    return regressor(hidden_layer_sizes=(32, 32), max_iter=40).fit(X, y)


@pytest.mark.parametrize("n_background", [1, 7, 100])
def test_values_are_near_those_of_enumeration(model, n_background):
    found = assert_explains(model, X[:5], X[-n_background:])
    assert found.feature_names == [f"x{j}" for j in range(6)]
    assert_array_equal(found.data, X[:5])


@pytest.mark.parametrize("n_columns", [1, 2, 3])
def test_up_to_three_columns_are_exact(n_columns):
    few = X[:, :n_columns]
    assert_explains(regressor(max_iter=5).fit(few, y), few[:5], few[-20:], tolerance=1e-4)


@pytest.mark.parametrize(
    ("estimator", "target", "shape"),
    [
        (classifier(), y > 0, (2,)),
        (classifier(batch_norm=True, height=3), np.digitize(y, [-0.5, 0.5]), (3,)),
        (classifier(height=1), X[:, :2] > 0, (2,)),
        (regressor(loss="gamma", activation_init="grid"), np.exp(X[:, 0]), ()),
        (regressor(loss="quantile", quantile=[0.2, 0.5, 0.8]), X[:, :2], (2, 3)),
        (regressor(hidden_layer_sizes=(), activation_init="auto"), y, ()),
        (sknest.NestNetClassifier(n_estimators=10, random_state=0), y > 0, (2,)),
    ],
)
def test_the_fast_walk_is_that_through_predict(estimator, target, shape, monkeypatch):
    fast = assert_explains(estimator.set_params(max_iter=3).fit(X, target), X[:2], X[-10:])
    assert fast.values.shape == (2, 6, *shape)
    monkeypatch.setattr(explanation, "_folded_walk", lambda *_: None)
    assert_allclose(fast.values, explain(estimator, X[:2], X[-10:]).values, atol=1e-5)


def test_a_raw_frame_is_explained_in_its_own_columns(frame, monkeypatch):
    model = regressor(value_embeddings=True).fit(frame(TABLE), PRICE)
    found = explain(model, frame(TABLE[:4]), frame(TABLE[-10:]))
    assert found.feature_names == list(TABLE)
    assert found.data[:, 0].tolist() == TABLE["name"][:4].tolist()
    assert not found.values[:, 0].any()  # The identifier is ignored.
    assert_allclose(found.values, assert_explains(model, TABLE[:4], TABLE[-10:]).values)
    monkeypatch.setattr(explanation, "_folded_walk", lambda *_: None)
    slow = explain(model, frame(TABLE[:4]), frame(TABLE[-10:]))
    assert_allclose(found.values, slow.values, atol=1e-5)


def test_a_pipeline_is_explained_in_the_columns_that_it_takes():
    columns = make_column_transformer((OneHotEncoder(), ["colour"]), ("passthrough", ["size"]))
    pipeline = make_pipeline(columns, regressor()).fit(TABLE, PRICE)
    found = assert_explains(pipeline, TABLE[:3], TABLE[-10:])
    assert_allclose(found.values[:, [0, 3, 4]], 0, atol=1e-12)
    reordered = TABLE[-10:].iloc[:, ::-1].assign(spare=0)
    assert_allclose(explain(pipeline, TABLE[:3], reordered).values, found.values)
    with pytest.raises(ValueError, match=r"lacks \['rooms'\]"):
        explain(pipeline, TABLE[:3], reordered.drop(columns="rooms"))


def test_tables_need_not_have_the_same_dtypes(frame):
    pipeline = make_pipeline(regressor(max_iter=2)).fit(frame(TABLE), PRICE)
    row = TABLE[TABLE["size"].notna()][:1].assign(size=1, rooms=2.5, colour="red")
    others = TABLE[TABLE["colour"] != "red"][-10:].astype({"colour": "category"})
    expected = explain(pipeline[-1], frame(row), frame(others)).values
    assert_allclose(explain(pipeline, frame(row), frame(others)).values, expected, atol=1e-5)


def test_pairs_of_levels_a_search_and_a_changed_member_are_explained():
    codes = np.c_[rng.integers(33, size=(600, 2)), X[:, 0]]
    paired = regressor(categorical_features=[0, 1], target_statistics=True, max_iter=2)
    assert paired.fit(codes, y)._store.ensemble.encoder.derived.pairs
    assert_explains(paired, codes[:2], codes[-5:], tolerance=1e-9)
    search = GridSearchCV(regressor(), {"max_iter": [1, 2]}, cv=2).fit(X, y)
    assert_explains(search, X[:2], X[-5:])
    search.best_estimator_.nets_[0].module_.network.dropout = torch.nn.Tanh()
    found = explain(search, X[:2], X[-5:])
    assert_allclose(found.values.sum(axis=1) + found.base_values, search.predict(X[:2]), atol=1e-5)


def test_a_linear_model_has_its_terms_as_values():
    line, weight = LinearRegression().fit(X, y), np.arange(30)
    expected = line.coef_ * (X[:3] - np.average(X[-30:], axis=0, weights=weight))
    assert_allclose(explain(line, X[:3], X[-30:], background_weight=weight).values, expected)


def test_a_row_has_the_same_values_alone_as_a_sparse_row_and_after_loading(model, tmp_path):
    expected = explain(model, X[:40], X[-20:]).values[[39]]
    sknest.save(model, tmp_path / "model")
    found = explain(sknest.load(tmp_path / "model"), sparse.csr_array(X[[39]]), X[-20:].tolist())
    assert_allclose(found.values, expected, atol=1e-6)


def test_shap_takes_the_result(model):
    found = explain(model, X[:3], X[-20:])
    assert_array_equal(shap.Explanation(**found)[1, "x3"].values, found.values[1, 3])


def test_bad_calls_are_refused(model, monkeypatch):
    with pytest.raises(NotFittedError):
        explain(regressor(), X, X)
    with pytest.raises(TypeError, match="takes a fitted model with predict"):
        explain(X, model, X)
    for rows, background in (X[:, :5], X), (X, X[:, :5]):
        with pytest.raises(ValueError, match="X has 5 features"):
            explain(model, rows, background)
    with pytest.raises(ValueError, match="got only zeros"):
        explain(model, X, X[:2], background_weight=[0, 0])
    with pytest.raises(ValueError, match="at most 2,000 columns"):
        explain(model, np.zeros((1, 2001)), X)
    monkeypatch.setattr(explanation, "MAX_VALUES", 3000)
    with pytest.raises(ValueError, match="these rows need 3,600"):
        explain(model, X, X)


class TestImportances:
    def test_columns_that_act_only_together_are_seen(self, model):
        found = model.feature_importances_
        assert found.sum() == pytest.approx(1)
        assert found[:4].min() > 2 * found[4:].max()

    def test_they_follow_the_slopes_of_a_plane(self):
        found = (
            regressor().fit(X * [1, 1e3, 1, 1, 1, 1], X[:, :3] @ [5, -3, 2]).feature_importances_
        )
        assert_allclose(found, [0.5, 0.3, 0.2, 0, 0, 0], atol=0.04)

    def test_each_column_of_a_raw_frame_has_one(self, tmp_path):
        sknest.save(classifier(n_estimators=2).fit(TABLE, PRICE > 1), tmp_path / "model")
        found = sknest.load(tmp_path / "model").feature_importances_
        assert set(TABLE.columns[np.argsort(-found)[:2]]) == {"colour", "size"}
        assert found[0] == 0

    def test_they_are_those_of_the_weighted_rows(self):
        is_first = X[:, 5] > 0
        model = regressor().fit(X, np.where(is_first, X[:, 0], X[:, 1]), 1e-3 + is_first)
        assert model.feature_importances_[0] > 5 * model.feature_importances_[1]

    def test_the_shares_sum_to_the_difference_between_two_rows(self):
        model = sknest.NestNetClassifier(max_iter=2, n_estimators=10, random_state=0)
        ensemble = model.fit(TABLE, PRICE > 1)._store.ensemble
        rows = ensemble.encoder.dense(model._fitted_table(TABLE), slice(20))
        outputs, probes = ensemble.outputs(np, rows).T, rng.normal(size=(2, 20))
        expected = (probes * (outputs - np.roll(outputs, 1, axis=1))).sum(axis=0)
        assert_allclose(importances.shares(ensemble, rows, probes, 5).sum(axis=0), expected)

    def test_partial_fit_gathers_them_from_single_rows(self):
        model = regressor().partial_fit(X, 3 * X[:, 2])
        for row in X[:3, None]:
            model.partial_fit(row, 3 * row[:, 2])
        assert model.feature_importances_.argmax() == 2

    def test_a_program_may_still_set_its_own(self):
        model = regressor(max_iter=1).fit(X, y)
        model.feature_importances_ = np.arange(6)
        assert SelectFromModel(model, prefit=True).get_support(indices=True).tolist() == [3, 4, 5]

    def test_selectors_find_the_columns_that_act(self):
        target = X[:, 1] * X[:, 4]
        for selector in SelectFromModel(regressor()), RFE(regressor(), n_features_to_select=2):
            assert selector.fit(X, target).get_support(indices=True).tolist() == [1, 4]
