"""Levels that first appear in a later call are learned, and so are columns that start to vary."""

import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import r2_score

import sknest
from sknest import NestNetRegressor, presets
from tests.small import RaiseAt, plane, regressor

EFFECTS = np.random.default_rng(0).normal(size=80)


def shops(first, last, n_rows=800, seed=0):
    rng = np.random.default_rng(seed)
    shop, x = rng.integers(first, last, n_rows), rng.normal(size=n_rows)
    return pd.DataFrame({"shop": [f"s{i}" for i in shop], "x": x}), EFFECTS[shop] + 0.3 * x


OLD, NEW, ALL = shops(0, 40), shops(40, 80), shops(0, 80, 1600)


def test_partial_fit_learns_them(engine):
    model = regressor(engine=engine).partial_fit(*OLD)
    for _ in range(5):
        model.partial_fit(*ALL)
    assert len(model.categories_[0]) == model.columns_[0]["n_levels"] == 80
    assert model.score(*NEW) > 0.95


def test_partial_fit_learns_them_from_one_row_at_a_time():
    X, y = shops(0, 4, 150)
    model = regressor()
    for row in range(len(y)):
        model.partial_fit(X[row : row + 1], y[row : row + 1])
    assert model.score(X, y) > 0.8


@pytest.mark.parametrize("params", [{}, {"target_statistics": True}, {"early_stopping": True}])
def test_a_warm_start_learns_them(params, engine):
    model = regressor(**params, engine=engine, warm_start=True, max_iter=8).fit(*OLD).fit(*ALL)
    assert min(model.score(*OLD), model.score(*NEW)) > 0.9


def test_a_column_with_one_level_at_first_is_learned():
    model = regressor(warm_start=True, max_iter=8).fit(*shops(0, 1))
    assert model.fit(*ALL).score(*NEW) > 0.9


def test_the_evidence_solver_learns_them():
    model = NestNetRegressor(**presets.surrogate(n_estimators=1, warm_start=True, random_state=0))
    model.fit(*shops(0, 2, 30)).fit(*shops(0, 4, 60))
    assert model.score(*shops(2, 4, 100, seed=1)) > 0.9


def test_a_new_spelling_is_no_new_level():
    model = regressor().partial_fit(*OLD)
    model.partial_fit(OLD[0].assign(shop=OLD[0]["shop"].str.upper() + " "), OLD[1])
    assert len(model.categories_[0]) == 40


def test_an_identifier_does_not_grow_the_model():
    model, rng = regressor(), np.random.default_rng(0)
    for _ in range(5):
        model.partial_fit(
            OLD[0].assign(key=[f"k{i:x}" for i in rng.integers(2**60, size=800)]), OLD[1]
        )
    assert len(model.categories_[2]) <= 1


def test_new_levels_start_as_unknown_ones():
    model = regressor(max_iter=2).fit(*OLD)
    before = model.predict(ALL[0][:5]), model.predict(OLD[0])
    model.set_params(learning_rate_init=1e-12).partial_fit(*NEW)
    assert len(model.categories_[0]) == 80
    assert not set(ALL[0]["shop"][:5]) <= set(OLD[0]["shop"])
    assert_allclose(model.predict(ALL[0][:5]), before[0], atol=1e-6)
    assert_allclose(model.predict(OLD[0]), before[1], atol=1e-6)


def test_a_failed_call_adds_no_level(engine):
    model, twin = (regressor(engine=engine).partial_fit(*OLD) for _ in range(2))
    with pytest.raises(KeyboardInterrupt):
        model.set_params(skorch_callbacks=[RaiseAt(2, KeyboardInterrupt)]).partial_fit(*NEW)
    assert model.categories_ == twin.categories_
    model.set_params(skorch_callbacks=None)
    assert_array_equal(
        model.partial_fit(*ALL).predict(ALL[0]), twin.partial_fit(*ALL).predict(ALL[0])
    )


def test_a_grown_model_is_stored_and_exported_whole(tmp_path):
    model = regressor(target_statistics=True, warm_start=True, max_iter=3).fit(*OLD).fit(*ALL)
    X, expected = ALL[0], model.predict(ALL[0])
    sknest.save(model, tmp_path / "model.safetensors")
    for stored in sknest.load(tmp_path / "model.safetensors"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(stored.predict(X), expected)
        assert r2_score(ALL[1], stored.partial_fit(*ALL).predict(X)) > 0.8
    sknest.to_onnx(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    feed = {"shop": X["shop"].to_numpy(object), "x": X["x"].to_numpy()}
    assert_allclose(session.run(None, feed)[0], expected, atol=1e-6)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_a_number_that_was_constant_at_first_is_learned(container, engine):
    X, y = plane()
    X[:, 0] *= 1e4
    at_first = container(X * [0, 1, 1])
    model = regressor(engine=engine).fit(at_first, y)
    before = model.predict(container(X))
    model.set_params(learning_rate_init=1e-15).partial_fit(container(X), y)
    assert_allclose(model.predict(container(X)), before, atol=1e-6)
    model.set_params(learning_rate_init=0.02, warm_start=True).fit(container(X), y)
    assert model.columns_[0]["kind"] == "number"
    assert model.score(container(X), y) > 0.95


@pytest.mark.parametrize(("at_first", "why"), [(np.nan, "empty"), ("north", "constant")])
def test_a_column_that_cannot_be_learned_later_draws_a_warning(at_first, why):
    X, y = OLD
    model = regressor(max_iter=1).fit(X.assign(region=at_first), y)
    model.partial_fit(X.assign(region=at_first), y)
    with pytest.warns(UserWarning, match=f"Column 'region' could be learned .*{why}"):
        model.partial_fit(X.assign(region=["north", "south"] * 400), y)


def test_a_letter_case_whose_targets_differ_is_a_new_level():
    X = pd.DataFrame({"c": ["us", "US", "US", "de", "DE"] * 60})
    y = np.tile([0, 5, 5, 2, 2], 60) + np.random.default_rng(0).normal(0, 0.1, 300)
    first = X["c"].isin(["us", "de"])
    model = regressor(warm_start=True).fit(X[first], y[first]).fit(X, y)
    assert sorted(model.categories_[0]) == ["US", "de", "us"]
    assert model.score(X, y) > 0.95


def test_levels_that_did_not_repeat_at_first_are_learned_by_a_warm_start():
    once = ~ALL[0]["shop"].duplicated()
    model = regressor(warm_start=True, max_iter=8).fit(ALL[0][once], ALL[1][once])
    assert model.fit(*ALL).score(*NEW) > 0.9
    model = regressor(max_iter=1).fit(ALL[0][once], ALL[1][once])
    with pytest.warns(UserWarning, match="'shop' could be learned .* do not repeat"):
        model.partial_fit(*ALL)
