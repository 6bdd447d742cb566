"""Models that earlier releases stored must open, and predict what they predicted then."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sknest
from sknest._io.state import PUBLIC_ESTIMATORS
from sknest._migrations import FORMAT_VERSION
from tests.fixtures.make_fixtures import models
from tests.migrations.stored_models import (
    FIXTURES,
    MODEL_FILES,
    PICKLES,
    open_model,
    read_record,
    short_name,
)
from tests.small import goes_far

# The present format is still open to change while the version is one of development.
LAST_RELEASED_FORMAT = FORMAT_VERSION - 1 if "dev" in sknest.__version__ else FORMAT_VERSION
FIRST_FORMAT = {"CertifiedApproximator": 3}  # Of the estimators that came later.


def assert_predicts_as_recorded(model, X, record):
    assert model.n_parameters_ == record["n_parameters"]
    for name, expected in record.get("attributes", {}).items():
        assert_array_equal(getattr(model, name), expected)
    for method, expected in record["results"].items():
        result = getattr(model, method)(X)
        if result.dtype.kind == "f":
            assert_allclose(result, expected, rtol=1e-9, atol=1e-12)
        else:
            assert_array_equal(result, expected)


def assert_trains_on(model, X):
    y = model.predict(X)
    if y.ndim == 3:
        y = y[..., 0]  # One quantile of each target.
    n_iter = model.n_iter_
    if model.max_parameters:
        model.set_params(max_parameters=None, n_estimators="auto")
    if hasattr(model, "partial_fit") and model.early_stopping is not True:
        model.partial_fit(X, y)
    else:
        model.set_params(warm_start=True, max_iter=1).fit(X, y)
    may_start_afresh = model.solver == "evidence"  # These rows are unlike a surrogate's own.
    assert model.n_iter_ == n_iter + 1 or (may_start_afresh and model.n_iter_ == 1)


@pytest.mark.parametrize("version", range(1, LAST_RELEASED_FORMAT + 1))
@pytest.mark.parametrize("ending", ["safetensors", "pickle"])
def test_every_format_has_a_fixture_of_every_estimator(version, ending):
    paths = FIXTURES.glob(f"format_{version}/*.{ending}")
    expected = {name for name in PUBLIC_ESTIMATORS if FIRST_FORMAT.get(name, 1) <= version}
    assert {type(open_model(path)).__name__ for path in paths} == expected


@goes_far
@pytest.mark.parametrize("path", MODEL_FILES + PICKLES, ids=short_name)
def test_a_stored_model_predicts_as_it_did_and_can_go_on(path):
    model = open_model(path)
    X, record = read_record(path)
    assert_predicts_as_recorded(model, X, record)
    assert_predicts_as_recorded(pickle.loads(pickle.dumps(model)), X, record)  # Stored anew.

    if hasattr(model, "predict_exact"):
        exact = np.array(model.predict_exact(X), dtype=float)
        assert_allclose(exact, record["results"]["predict"], atol=1e-12)
    elif hasattr(model, "n_iter_"):
        assert_trains_on(model, X)


def test_a_model_of_the_first_release_says_what_it_lacks():
    path = FIXTURES / "format_1/regressor.pickle"
    model = open_model(path)
    X, _ = read_record(path)
    with pytest.raises(AttributeError, match=r"from sknest 0\.1"):
        model.feature_importances_  # noqa: B018
    with pytest.raises(ValueError, match=r"from sknest 0\.1"):
        model.predict_interval(X)
    explanation = sknest.explain(model, X[:2], X)
    assert_allclose(explanation.values.sum(axis=1) + explanation.base_values, model.predict(X[:2]))
    assert len(model.best_epochs_) == len(model.estimator_params_) == len(model.nets_)


@pytest.mark.parametrize(
    ("name", "activation_init", "activation_lr_factor"),
    [
        ("classifier", "paper", 0.5),
        ("classifier_multilabel", "auto", "auto"),  # It has height 1.
        ("regressor_spline", "grid", "auto"),  # Its solver has no learning rate.
    ],
)
def test_a_default_of_the_first_release_becomes_auto_only_where_it_has_no_effect(
    name, activation_init, activation_lr_factor
):
    model = open_model(FIXTURES / f"format_1/{name}.pickle")
    assert model.activation_init == activation_init
    assert model.activation_lr_factor == activation_lr_factor


@goes_far
def test_the_present_format_holds_every_stored_option(tmp_path):
    for name, model, rows in models():
        sknest.save(model, tmp_path / name)
        assert_array_equal(sknest.load(tmp_path / name).predict(rows), model.predict(rows))


@pytest.mark.parametrize("name", ["classifier", "regressor", "regressor_spline"])
def test_an_old_model_keeps_its_constants_when_the_present_ones_change(name, monkeypatch):
    monkeypatch.setattr("sknest._data.columns.numbers.LINEAR_RANGE", 1.0)
    monkeypatch.setattr("sknest._model.parts.inputs.EMBEDDING_WIDTH", 2)
    path = FIXTURES / f"format_1/{name}.pickle"
    model = open_model(path)
    X, record = read_record(path)
    assert_predicts_as_recorded(model, X, record)
    assert_trains_on(model, X)
