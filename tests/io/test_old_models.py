"""Models that earlier releases stored must open, and predict what they predicted then."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sknest
from sknest._io.state import PUBLIC_ESTIMATORS
from sknest._migrations import FORMAT_VERSION
from tests.fixtures.make_fixtures import models
from tests.small import goes_far

FIXTURES = Path(__file__).parents[1] / "fixtures"
# The present format is still open to change while the version is one of development.
RELEASED_FORMATS = range(1, FORMAT_VERSION + ("dev" not in sknest.__version__))
STORED = sorted([*FIXTURES.glob("*/*.safetensors"), *FIXTURES.glob("*/*.pickle")])


def opened(path):
    return pickle.loads(path.read_bytes()) if path.suffix == ".pickle" else sknest.load(path)


@pytest.mark.parametrize("version", RELEASED_FORMATS)
@pytest.mark.parametrize("ending", ["safetensors", "pickle"])
def test_every_format_has_a_fixture_of_every_estimator(version, ending):
    paths = FIXTURES.glob(f"format_{version}/*.{ending}")
    assert {type(opened(path)).__name__ for path in paths} == set(PUBLIC_ESTIMATORS)


@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_stored_model_predicts_as_it_did_and_can_go_on(path):
    model, record = opened(path), json.loads(path.with_suffix(".json").read_text())
    X = pd.DataFrame(record["X"]) if isinstance(record["X"], dict) else np.array(record["X"])
    assert model.n_parameters_ == record["n_parameters"]
    for method, expected in record["results"].items():
        if (found := getattr(model, method)(X)).dtype.kind == "f":
            assert_allclose(found, expected, rtol=1e-9, atol=1e-12)
        else:
            assert_array_equal(found, expected)

    y = model.predict(X)
    y = y[..., 0] if y.ndim == 3 else y  # One quantile of each target.
    if hasattr(model, "partial_fit") and model.early_stopping is not True:
        n_iter = model.n_iter_
        assert model.partial_fit(X, y).n_iter_ == n_iter + 1
    elif hasattr(model, "warm_start"):
        n_iter = model.n_iter_
        model.set_params(warm_start=True, max_iter=1).fit(X, y)
        assert model.n_iter_ == n_iter + 1
    elif hasattr(model, "predict_exact"):
        exact = np.array(model.predict_exact(X), dtype=float)
        assert_allclose(exact, record["results"]["predict"], atol=1e-12)


def test_a_model_of_the_first_release_says_what_it_lacks():
    model = opened(FIXTURES / "format_1/regressor.pickle")
    X = pd.DataFrame(json.loads((FIXTURES / "format_1/regressor.json").read_text())["X"])
    with pytest.raises(AttributeError, match=r"from sknest 0\.1"):
        model.feature_importances_  # noqa: B018
    with pytest.raises(ValueError, match=r"from sknest 0\.1"):
        model.predict_interval(X)
    found = sknest.explain(model, X[:2], X)
    assert_allclose(found.values.sum(axis=1) + found.base_values, model.predict(X[:2]))
    assert len(model.best_epochs_) == len(model.estimator_params_) == len(model.nets_)


@goes_far
def test_the_present_format_holds_every_stored_option(tmp_path):
    for name, model, rows in models():
        sknest.save(model, path := tmp_path / name)
        assert_array_equal(sknest.load(path).predict(rows), model.predict(rows))


@pytest.mark.parametrize("name", ["classifier", "regressor", "regressor_spline"])
def test_an_old_model_keeps_its_constants_when_the_present_ones_change(name, monkeypatch):
    monkeypatch.setattr("sknest._data.columns.numbers.LINEAR_RANGE", 1.0)
    monkeypatch.setattr("sknest._model.parts.inputs.EMBEDDING_WIDTH", 2)
    test_a_stored_model_predicts_as_it_did_and_can_go_on(FIXTURES / f"format_1/{name}.pickle")
