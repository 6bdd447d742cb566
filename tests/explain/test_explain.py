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
from sknest._explain import explain as explain_module
from sknest._explain.deeplift import contributions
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
    rows = pd.DataFrame(rows)
    background = pd.DataFrame(background)
    n_rows, n_columns = rows.shape
    masks = list(itertools.product([False, True], repeat=n_columns))

    # One table holds every combination of a mask, a row and a background row.
    shape = len(masks), n_rows, len(background)
    mask_index, row_index, background_index = np.indices(shape).reshape(3, -1)
    stacked = pd.concat([rows, background], ignore_index=True)
    masked = {}
    for column, name in enumerate(rows.columns):
        is_present = np.array(masks)[mask_index, column]
        masked[name] = stacked[name].array[
            np.where(is_present, row_index, n_rows + background_index)
        ]
    predictions = predict(pd.DataFrame(masked))
    mean_predictions = predictions.reshape(*shape, *predictions.shape[1:]).mean(axis=2)
    worth = dict(zip(masks, mean_predictions, strict=True))

    values = np.zeros((n_rows, n_columns, *predictions.shape[1:]))
    for mask, column in itertools.product(masks, range(n_columns)):
        if not mask[column]:
            with_column = (*mask[:column], True, *mask[column + 1 :])
            weight = 1 / (n_columns * math.comb(n_columns - 1, sum(mask)))
            values[:, column] += weight * (worth[with_column] - worth[mask])
    return values


def assert_explains(model, rows, background, tolerance=0.1):
    predict = getattr(model, "predict_proba", model.predict)
    result = explain(model, rows, background)
    assert_allclose(result.values.sum(axis=1) + result.base_values, predict(rows), atol=1e-9)
    exact = enumerated(predict, rows, background)
    errors = np.abs(result.values - exact).sum(axis=1)
    assert np.all(errors <= tolerance * np.abs(exact).sum(axis=1))
    return result


@pytest.fixture(scope="module")
def model():
    return regressor(hidden_layer_sizes=(32, 32), max_iter=40).fit(X, y)


@pytest.mark.parametrize("n_background", [1, 7, 100])
def test_values_are_near_those_of_enumeration(model, n_background):
    result = assert_explains(model, X[:5], X[-n_background:])
    assert result.feature_names == [f"x{j}" for j in range(6)]
    assert_array_equal(result.data, X[:5])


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
def test_the_folded_predictor_agrees_with_predict(estimator, target, shape, monkeypatch):
    fast = assert_explains(estimator.set_params(max_iter=3).fit(X, target), X[:2], X[-10:])
    assert fast.values.shape == (2, 6, *shape)
    monkeypatch.setattr(explain_module, "_folded_predictor", lambda *_: None)
    assert_allclose(fast.values, explain(estimator, X[:2], X[-10:]).values, atol=1e-5)


def test_a_raw_frame_is_explained_in_its_own_columns(frame, monkeypatch):
    model = regressor(value_embeddings=True, max_iter=3).fit(frame(TABLE), PRICE)
    result = explain(model, frame(TABLE[:4]), frame(TABLE[-10:]))
    assert result.feature_names == list(TABLE)
    assert result.data[:, 0].tolist() == TABLE["name"][:4].tolist()
    assert not result.values[:, 0].any()  # The identifier is ignored.
    assert_allclose(result.values, assert_explains(model, TABLE[:4], TABLE[-10:]).values)
    monkeypatch.setattr(explain_module, "_folded_predictor", lambda *_: None)
    slow = explain(model, frame(TABLE[:4]), frame(TABLE[-10:]))
    assert_allclose(result.values, slow.values, atol=1e-5)


def test_a_pipeline_is_explained_in_the_columns_that_it_takes():
    columns = make_column_transformer((OneHotEncoder(), ["colour"]), ("passthrough", ["size"]))
    pipeline = make_pipeline(columns, regressor(max_iter=3)).fit(TABLE, PRICE)
    result = assert_explains(pipeline, TABLE[:2], TABLE[-10:])
    assert_allclose(result.values[:, [0, 3, 4]], 0, atol=1e-12)
    reordered = TABLE[-10:].iloc[:, ::-1].assign(spare=0)
    assert_allclose(explain(pipeline, TABLE[:2], reordered).values, result.values)
    with pytest.raises(ValueError, match=r"lacks \['rooms'\]"):
        explain(pipeline, TABLE[:2], reordered.drop(columns="rooms"))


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
    result = explain(search, X[:2], X[-5:])
    assert_allclose(
        result.values.sum(axis=1) + result.base_values, search.predict(X[:2]), atol=1e-5
    )


def test_a_linear_model_has_its_terms_as_values():
    line = LinearRegression().fit(X, y)
    weight = np.arange(30)
    expected = line.coef_ * (X[:3] - np.average(X[-30:], axis=0, weights=weight))
    assert_allclose(explain(line, X[:3], X[-30:], background_weight=weight).values, expected)


def test_a_row_has_the_same_values_alone_as_a_sparse_row_and_after_loading(model, tmp_path):
    expected = explain(model, X[:40], X[-20:]).values[[39]]
    sknest.save(model, tmp_path / "model")
    result = explain(sknest.load(tmp_path / "model"), sparse.csr_array(X[[39]]), X[-20:].tolist())
    assert_allclose(result.values, expected, atol=1e-6)


def test_shap_takes_the_result(model):
    result = explain(model, X[:3], X[-20:])
    assert_array_equal(shap.Explanation(**result)[1, "x3"].values, result.values[1, 3])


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
    monkeypatch.setattr(explain_module, "MAX_VALUES", 3000)
    with pytest.raises(ValueError, match="these rows need 3,600"):
        explain(model, X, X)


class TestImportances:
    def test_columns_that_act_only_together_are_seen(self, model):
        importance = model.feature_importances_
        assert importance.sum() == pytest.approx(1)
        assert importance[:4].min() > 2 * importance[4:].max()

    def test_they_follow_the_slopes_of_a_plane(self):
        model = regressor().fit(X * [1, 1e3, 1, 1, 1, 1], X[:, :3] @ [5, -3, 2])
        assert_allclose(model.feature_importances_, [0.5, 0.3, 0.2, 0, 0, 0], atol=0.04)

    def test_each_column_of_a_raw_frame_has_one(self, tmp_path):
        sknest.save(classifier(n_estimators=2).fit(TABLE, PRICE > 1), tmp_path / "model")
        importance = sknest.load(tmp_path / "model").feature_importances_
        assert set(TABLE.columns[np.argsort(-importance)[:2]]) == {"colour", "size"}
        assert importance[0] == 0

    def test_they_are_those_of_the_weighted_rows(self):
        is_first = X[:, 5] > 0
        target = np.where(is_first, X[:, 0], X[:, 1])
        model = regressor().fit(X, target, np.where(is_first, 1, 1e-3))
        assert model.feature_importances_[0] > 5 * model.feature_importances_[1]

    def test_the_contributions_sum_to_the_difference_between_two_rows(self):
        model = sknest.NestNetClassifier(max_iter=2, n_estimators=10, random_state=0)
        ensemble = model.fit(TABLE, PRICE > 1)._store.ensemble
        rows = ensemble.encoder.dense(model._fitted_table(TABLE), slice(20))
        outputs = ensemble.outputs(np, rows).T
        directions = rng.normal(size=(2, 20))
        expected = (directions * (outputs - np.roll(outputs, 1, axis=1))).sum(axis=0)
        assert_allclose(contributions(ensemble, rows, directions, 5).sum(axis=0), expected)

    def test_partial_fit_gathers_them_from_single_rows(self):
        model = regressor().partial_fit(X, 3 * X[:, 2])
        for row in X[:3, None]:
            model.partial_fit(row, 3 * row[:, 2])
        assert model.feature_importances_.argmax() == 2

    def test_selectors_find_the_columns_that_act(self):
        target = X[:, 1] * X[:, 4]
        for selector in SelectFromModel(regressor()), RFE(regressor(), n_features_to_select=2):
            assert selector.fit(X, target).get_support(indices=True).tolist() == [1, 4]
