"""Exported graphs in the real onnxruntime, against the estimator's own predictions."""

import subprocess
import sys

import numpy as np
import onnx
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from scipy import sparse
from sklearn.exceptions import NotFittedError

from sknest import NestNetClassifier, NestNetRegressor, presets, to_c, to_onnx
from tests.export.networks import SHAPES, TINY, X, shaken, y
from tests.export.sessions import feed
from tests.small import goes_far

TOLERANCE = 1e-6  # The promise is 1e-4.


def assert_predicts_alike(session, inputs, model, rows, tolerance=TOLERANCE):
    (prediction,) = session.run(["prediction"], inputs)
    expected = model.predict(rows)
    assert prediction.shape == expected.shape
    assert np.all(np.abs(prediction - expected) <= tolerance * expected.std(axis=0))


@pytest.mark.parametrize("params", SHAPES, ids=lambda params: "-".join(map(str, params.values())))
@goes_far
def test_every_shape_of_network(params, export):
    model = shaken(NestNetRegressor(**TINY | params).fit(X, y))
    assert_predicts_alike(export(model), {"X": 3 * X}, model, 3 * X)
    rounded = {"X": (3 * X).astype(np.float32)}
    assert_predicts_alike(export(model, dtype="float32"), rounded, model, 3 * X, tolerance=1e-4)


@pytest.mark.parametrize("sharing", ["network", "layer", "neuron"])
@pytest.mark.parametrize("n_knots", [1, 7, 8, 101, 4096])
@goes_far
def test_a_grid_is_looked_up_within_and_beyond_its_knots(n_knots, sharing, export):
    grid = {"activation_layer_sizes": n_knots, "activation_sharing": sharing}
    model = shaken(NestNetRegressor(**presets.function_fitting(**TINY | grid)).fit(X, y))
    session = export(model)
    for rows in X, 30 * X, 1e30 * X:
        assert_predicts_alike(session, {"X": rows}, model, rows)
    for rows in X[:0], np.full((2, 3), np.inf):  # No index may leave the table.
        assert session.run(None, {"X": rows})[0].shape == (len(rows),)


@goes_far
def test_a_surrogate_exports_its_mean(export):
    model = NestNetRegressor(**presets.surrogate(n_estimators=2, max_iter=3)).fit(X, y)
    assert_predicts_alike(export(model), {"X": 5 * X}, model, 5 * X)


def test_the_work_for_a_row_does_not_grow_with_a_grids_knots(tmp_path):
    model = NestNetRegressor(**presets.function_fitting(max_iter=1)).fit(X, y)
    path = tmp_path / "model.onnx"
    to_onnx(model, path)
    graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
    (body,) = [node.attribute[0].g for node in graph.node if node.op_type == "Scan"]
    widths = [d.dim_value for info in body.value_info for d in info.type.tensor_type.shape.dim]
    assert max(widths) == max(model.hidden_layer_sizes)


@pytest.mark.parametrize("max_rows", [1, 7, 40, 119, 120])
def test_rows_keep_their_places_however_they_divide_into_blocks(
    max_rows, classifier, export, monkeypatch
):
    model, frame = classifier
    monkeypatch.setattr("sknest._export.onnx.row_blocks.rows_per_block", lambda ensemble: max_rows)
    session = export(model)
    labels, probabilities = session.run(None, feed(session, frame))
    assert_array_equal(labels, model.predict(frame))
    assert_allclose(probabilities, model.predict_proba(frame), atol=TOLERANCE, strict=True)


@pytest.mark.parametrize("column", ["size", "colour"])
def test_columns_of_different_lengths_are_an_error(column, classifier, export):
    model, frame = classifier
    session = export(model)
    inputs = feed(session, frame)
    with pytest.raises(InvalidArgument):
        session.run(None, inputs | {column: inputs[column][:-1]})


MEASURE_GROWTH = """
import re, sys, numpy, onnxruntime

def peak_bytes():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])

session, X = onnxruntime.InferenceSession(sys.argv[1]), numpy.ones((100_000, 3))
before = peak_bytes()
session.run(None, {"X": X})
print(peak_bytes() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="It reads the peak memory from /proc.")
def test_many_rows_need_less_memory_than_one_layers_values(tmp_path):
    model = NestNetRegressor(**TINY | {"hidden_layer_sizes": (128,)}).fit(X, y)
    path = tmp_path / "model.onnx"
    to_onnx(model, path)
    growth = int(subprocess.check_output([sys.executable, "-c", MEASURE_GROWTH, path]))
    assert growth < 100_000 * 128 * 8 / 2


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "poisson", "quantile"])
@pytest.mark.parametrize("shape", [(), (1,), (2,)], ids=str)
def test_every_loss_and_shape_of_y(loss, shape, export):
    targets = (X[:, :2] ** 2 * [1, 1e4])[:, : int(np.prod(shape))].reshape(-1, *shape)
    model = NestNetRegressor(**TINY | {"n_estimators": 2}, loss=loss).fit(X, targets)
    assert_predicts_alike(export(model), {"X": X}, model, X)


@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1), (0, 1e-60), (0, 1e60)])
def test_one_feature_and_a_target_on_extreme_scales(offset, scale, export):
    rows = offset + scale * X[:, :1]
    model = NestNetRegressor(**TINY, scaling="standard", height=1).fit(rows, offset + scale * y)
    assert_predicts_alike(export(model), {"X": rows}, model, rows)


@goes_far
def test_a_messy_table_with_values_never_seen(regressor, export):
    model, frame = regressor
    frame = frame.astype({"code": float})
    frame.loc[:9, ["colour", "code", "size", "constant"]] = "mauve", 99, 1e308, 100
    frame.loc[10:19, ["colour", "code", "size", "gaps"]] = None, np.nan, np.nan, -1e12
    session = export(model)
    assert [declared.name for declared in session.get_inputs()] == list(frame.columns)
    assert_predicts_alike(session, feed(session, frame), model, frame)


@pytest.mark.parametrize("n_rows", [0, 1, 120])
def test_a_classifier_takes_any_number_of_rows(n_rows, classifier, export):
    model, frame = classifier
    session = export(model)
    labels, probabilities = session.run(None, feed(session, frame[:n_rows]))
    assert_array_equal(labels, model.predict(frame)[:n_rows])
    assert_allclose(probabilities, model.predict_proba(frame)[:n_rows], atol=TOLERANCE, strict=True)


@pytest.mark.parametrize(
    "labels",
    [y > 0, np.where(y > 0, 7, -2).astype(np.int16), np.sign(y), (X > 0).astype(int), y * 0],
    ids=["bool", "int16", "float", "multilabel", "one class"],
)
def test_labels_keep_their_type(labels, export):
    model = shaken(NestNetClassifier(**TINY | {"n_estimators": 2}).fit(X, labels))
    predicted, probabilities = export(model).run(["label", "probabilities"], {"X": X})
    assert_array_equal(predicted, model.predict(X), strict=True)
    assert_allclose(probabilities, model.predict_proba(X), atol=TOLERANCE)
    session = export(model, dtype="float32")
    assert_array_equal(
        session.run(["label"], {"X": X.astype(np.float32)})[0], predicted, strict=True
    )


def test_dates_as_labels_come_out_as_strings(export):
    model = NestNetClassifier(**TINY).fit(X, np.datetime64("2020-01-01") + (y > 0).astype(int))
    assert_array_equal(export(model).run(["label"], {"X": X})[0], model.predict(X).astype(str))


@pytest.mark.parametrize("columns", [[0], [0, 1, 2]], ids=str)
def test_numeric_categories_stay_in_the_matrix(columns, export):
    rows = np.where(X > 1, np.nan, X.round())
    model = NestNetRegressor(**TINY, categorical_features=columns).fit(rows, y)
    assert_predicts_alike(export(model), {"X": 2 * rows}, model, 2 * rows)


def test_a_model_fitted_on_sparse_rows_takes_dense_ones(export):
    rows = np.maximum(X, 0)
    model = NestNetRegressor(**TINY).fit(sparse.csr_array(rows), y)
    assert_predicts_alike(export(model), {"X": rows}, model, rows)


def test_inputs_are_named_for_the_columns_in_use(export):
    frame = pd.DataFrame({"id": [f"row {i}" for i in range(60)], "label": X[:, 0], "b": X[:, 1]})
    named = NestNetRegressor(**TINY).fit(frame, y)
    unnamed = NestNetRegressor(**TINY).fit(frame.to_numpy(), y)
    assert [declared.name for declared in export(named).get_inputs()] == ["label_", "b"]
    assert_predicts_alike(
        export(unnamed), {"x1": X[:, 0], "x2": X[:, 1]}, unnamed, frame.to_numpy()
    )


def test_the_empty_string_can_be_a_category(export):
    frame = pd.DataFrame({"text": ["", "a", None] * 20})
    model = NestNetRegressor(**TINY).fit(frame, [1, 2, 3] * 20)
    with pytest.raises(ValueError, match="missing_string must not be a category"):
        export(model)
    session = export(model, missing_string="?")
    assert_predicts_alike(session, feed(session, frame, "?"), model, frame)


@pytest.mark.parametrize(
    ("cells", "message"), [([2**60, 2**60 + 1], "are the same"), (["a", "a"], "uses none")]
)
def test_columns_that_onnx_cannot_read_are_refused(cells, message, export, tmp_path):
    model = NestNetRegressor(**TINY).fit(pd.DataFrame({"c": pd.Categorical(cells * 30)}), y)
    with pytest.raises(ValueError, match=message):
        export(model)
    assert not any(tmp_path.iterdir())


def test_other_models_are_refused(constructive, export):
    with pytest.raises(TypeError, match=r"use sknest\.save"):
        export(constructive[0])
    with pytest.raises(NotFittedError):
        export(NestNetRegressor())


def test_a_model_over_the_limit_is_refused(regressor, export, monkeypatch):
    monkeypatch.setattr("sknest._export.onnx.trace._MAX_WEIGHTS", 10)
    with pytest.raises(ValueError, match="An ONNX file may hold"):
        export(regressor[0])


def test_the_missing_package_is_named(regressor, export, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match="pip install onnx"):
        export(regressor[0])


@pytest.mark.parametrize("export", [to_onnx, to_c])
def test_a_subclass_that_predicts_in_its_own_way_is_refused(export, tmp_path):
    class Doubled(NestNetRegressor):
        def predict(self, X):
            return 2 * super().predict(X)

    model = Doubled(4, n_estimators=1, max_iter=1).fit([[0], [1], [2]], [0, 1, 2])
    with pytest.raises(TypeError, match="cannot translate the predict that Doubled defines"):
        export(model, tmp_path / "model")
    assert not list(tmp_path.iterdir())
