"""A surrogate's waves and modes, in everything else that reads a model."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import sknest
from tests.export.compiled import CompiledModel
from tests.export.sessions import export  # noqa: F401
from tests.surrogate.small import NEW, X, f, rmse, tiny

TARGETS = {
    "one target": f(X),
    "a curve": np.sin(f(X)[:, None] * np.linspace(0.1, 2, 12)) + abs(X[:, :1] - 0.5),
}


@pytest.fixture(scope="module", params=TARGETS)
def model(request):
    model = tiny(noise=0).fit(X, TARGETS[request.param])
    assert model._store.ensemble.waves
    return model


def test_it_is_stored_whole(model, tmp_path):
    sknest.save(model, tmp_path / "model")
    for stored in sknest.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(stored.predict(NEW[:5], True), model.predict(NEW[:5], True))
        assert_array_equal(stored.sample_y(NEW[:5]), model.sample_y(NEW[:5]))


def test_one_row_is_predicted_as_among_many(model):
    assert_allclose(model.predict(NEW[:1]), model.predict(NEW)[:1], atol=1e-10)


def test_the_torch_module_and_the_gradient_include_the_waves(model):
    module = copy.deepcopy(model).module_
    rows = torch.tensor(NEW[:4], requires_grad=True)
    outputs = module(rows).reshape(4, -1)
    assert_allclose(outputs.detach(), model.predict(NEW[:4]).reshape(4, -1), atol=1e-10)
    (expected,) = torch.autograd.grad(outputs[:, -1].sum(), rows)
    assert_allclose(model.predict_gradient(NEW[:4]).reshape(4, -1, 3)[:, -1], expected, atol=1e-8)


def test_both_exports_include_the_waves(model, export, tmp_path):  # noqa: F811
    (served,) = export(model).run(None, {"X": NEW})
    assert_allclose(served.reshape(1000, -1), model.predict(NEW).reshape(1000, -1), atol=1e-9)
    assert CompiledModel(model, tmp_path, "float64").error(NEW[:50]) < 1e-9


def test_explanations_add_up_to_the_prediction(model):
    explanation = sknest.explain(model, NEW[:3], background=X[:10])
    total = explanation.values.sum(axis=1) + explanation.base_values
    assert_allclose(total, model.predict(NEW[:3]), atol=1e-9)


def test_the_importances_include_the_waves():
    model = tiny(max_iter=1).fit(X, np.sin(5 * X[:, 1]))
    assert model.feature_importances_[1] > 0.99


def test_levels_reach_the_waves_in_every_form(export):  # noqa: F811
    frame = pd.DataFrame({"x": X[:, 0], "kind": list("abc") * 20})
    y = np.sin(3 * X[:, 0] + np.arange(60) % 3)
    model = tiny(noise=0).fit(frame, y)
    assert model._store.ensemble.waves
    codes = np.column_stack([X[:, 0], np.arange(60) % 3 + 1])
    assert_allclose(model.module_(torch.tensor(codes)).detach(), y, atol=1e-7)
    inputs = {"x": X[:, :1], "kind": frame[["kind"]].to_numpy()}
    session = export(model)
    inputs = {i.name: inputs[i.name].reshape([-1, 1][: len(i.shape)]) for i in session.get_inputs()}
    assert_allclose(session.run(None, inputs)[0].ravel(), y, atol=1e-7)


def test_intervals_from_validation_rows_are_those_of_the_whole_prediction():
    model = tiny().fit(X, f(X), X_val=NEW[:300], y_val=f(NEW[:300]))
    assert model.estimator_weights_.sum() < 0.01
    low, high = model.predict_interval(NEW[300:]).T
    mean = model.predict(NEW[300:])
    assert ((low <= mean) & (mean <= high)).all()
    assert 0.8 < np.mean((low <= f(NEW[300:])) & (f(NEW[300:]) <= high)) < 0.99
    assert np.median(high - low) < 1e-3


@pytest.mark.parametrize("name", TARGETS)
def test_a_student_learns_the_waves_and_keeps_none(name):
    y = TARGETS[name]
    teacher = tiny(max_iter=2).fit(X, y)
    students = [
        sknest.distill(teacher, X, max_parameters=600, random_state=0),
        tiny(max_iter=2, max_parameters=600).fit(X, y),
    ]
    for student in students:
        assert student.n_parameters_ <= 600
        assert rmse((student.predict(NEW) - teacher.predict(NEW)).ravel()) < 0.06


def test_no_training_row_is_stored(model, tmp_path):
    ensemble = model._store.ensemble
    encoded = ensemble.encoder.dense(model._fitted_table(X), slice(None))
    stored = pickle.dumps(model)
    for rows in X, encoded:
        # The quantiles of a column are values that occurred, but they are sorted.
        assert not any(row.tobytes() in stored for row in rows)
        assert not any(column[:5].tobytes() in stored for column in rows.T)
