"""A student does all that another fitted model does."""

import pickle
import subprocess
import sys

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import sknest
from sknest import plot
from tests.distill.students import curves, r2, regressor, shops
from tests.export.compiled import CompiledModel


@pytest.fixture(scope="module")
def table():
    X, mean = shops()
    return X, mean + np.random.default_rng(0).normal(0, 0.2, len(mean))


@pytest.fixture(scope="module")
def student(table):
    return regressor(350, max_iter=30).fit(*table)


@pytest.fixture(scope="module")
def numeric_student():
    return regressor(200).fit(*curves(n_columns=2))


def test_it_is_stored_whole_and_is_served_without_torch(student, table, tmp_path):
    X, _ = table
    path = tmp_path / "student.safetensors"
    sknest.save(student, path)
    for copy in sknest.load(path), pickle.loads(pickle.dumps(student)):
        assert_array_equal(copy.predict_interval(X), student.predict_interval(X))
        assert copy.fidelity_ == student.fidelity_
        assert copy.columns_ == student.columns_

    row = X.astype({"day": str, "useless_date": str}).iloc[0].to_dict()
    program = (
        f"import sys, sknest; print(sknest.load({str(path)!r}).predict([{row!r}])[0]); "
        "assert not {'torch', 'numba'} & set(sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", program])
    assert float(printed) == pytest.approx(student.predict(X[:1])[0])


def test_one_row_a_few_and_many_get_the_same_predictions(student, table):
    X, _ = table
    expected = student.predict(X)
    assert_allclose(student.predict(X[:100]), expected[:100], atol=1e-12)
    assert_allclose(student.predict(X[:5].to_dict("records")), expected[:5], atol=1e-12)


def test_the_torch_module_agrees_with_predict(numeric_student):
    X, _ = curves(n_columns=2, seed=1)
    model = pickle.loads(pickle.dumps(numeric_student))
    assert_allclose(model.module_(torch.tensor(X)).detach(), model.predict(X), atol=1e-5)


def test_the_exports_agree_with_predict(student, numeric_student, table, tmp_path):
    assert CompiledModel(student, tmp_path, "float64").error(table[0]) < 1e-10
    X, _ = curves(n_columns=2, seed=1)
    assert CompiledModel(numeric_student, tmp_path).error(X) < 1e-4

    sknest.to_onnx(numeric_student, tmp_path / "student.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "student.onnx")
    (found,) = session.run(None, {session.get_inputs()[0].name: X})
    assert_allclose(found.ravel(), numeric_student.predict(X), atol=1e-9)


def test_explanations_sum_to_the_prediction_and_give_a_dropped_column_nothing(student, table):
    X, _ = table
    explanation = sknest.explain(student, X[:10], X[:30])
    totals = explanation.values.sum(axis=1) + explanation.base_values
    assert_allclose(totals, student.predict(X[:10]), atol=1e-6)
    dropped = [column["kind"] == "ignored" for column in student.columns_]
    assert any(dropped)
    assert_array_equal(explanation.values[:, dropped], 0)


def test_a_certificate_holds_also_if_a_column_was_dropped():
    X, y = curves()
    model = regressor(45).fit(X, y)
    assert model.columns_[2]["kind"] == "ignored"

    def target(X):
        return np.sin(2 * X[:, 0]) + X[:, 1] / 2

    bounds = [(-1, 1), (-1, 1), (-0.1, 0.1)]
    certificate = sknest.certify(model, target, bounds=bounds)
    points = np.random.default_rng(0).uniform(-1, 1, (20_000, 3)) * [1, 1, 0.1]
    error = np.abs(model.predict(points) - target(points)).max()
    assert error <= certificate.error_bound < error + 0.2


def test_the_displays_draw_it(student, table):
    import matplotlib.pyplot as plt

    X, _ = table
    display = plot.FeatureActivationDisplay.from_estimator(student, X, features=["size"])
    assert np.ptp(display.channels[0]) > 0.1
    plot.ActivationDisplay.from_estimator(student, X)
    plot.NestingDisplay.from_estimator(student)
    plot.LossCurveDisplay.from_estimator(student)
    plt.close("all")


def coverage(model, X, y):
    lower, upper = model.predict_interval(X).T
    return np.mean((lower <= y) & (y <= upper))


@pytest.mark.parametrize(
    ("budget", "noise", "uses_validation"),
    [(600, 0.5, False), (60, 0.02, False), (60, 0.02, True)],
    ids=["noise is the error", "the student is the error", "X_val"],
)
def test_intervals_cover_the_students_own_errors(budget, noise, uses_validation):
    X, y = curves(6000, n_columns=4)
    y = y + X[:, 2] * X[:, 3] / 3 + np.random.default_rng(1).normal(0, noise, len(y))
    validation = {"X_val": X[1500:3000], "y_val": y[1500:3000]} if uses_validation else {}
    model = regressor(budget, n_estimators=6, max_iter=20).fit(X[:1500], y[:1500], **validation)
    assert 0.86 < coverage(model, X[3000:], y[3000:]) < 0.94


def test_with_groups_intervals_cover_new_groups_and_every_known_group_is_learned():
    rng = np.random.default_rng(0)
    groups = np.arange(200).repeat(10)
    X = pd.DataFrame({"x": rng.normal(size=2000), "person": groups.astype(str)})
    X["person"] = "p" + X["person"]
    y = X["x"].to_numpy() + rng.normal(size=200)[groups] + rng.normal(0, 0.2, 2000)
    model = regressor(800, n_estimators=6).fit(X[:1000], y[:1000], groups=groups[:1000])
    mixture = regressor(None, n_estimators=6).fit(X[:1000], y[:1000], groups=groups[:1000])
    assert r2(model.predict(X[:1000]), mixture.predict(X[:1000])) > 0.999
    assert model.score(X[:1000], y[:1000]) > 0.6  # Without the persons, it would be 0.5.
    with pytest.warns(UserWarning, match="did not see"):
        assert 0.8 < coverage(model, X[1000:], y[1000:]) < 0.99
