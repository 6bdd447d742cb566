"""Whole pipelines, converted by skl2onnx and run in onnxruntime."""

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skl2onnx import to_onnx
from skl2onnx.common.data_types import FloatTensorType, StringTensorType
from sklearn.compose import make_column_transformer
from sklearn.ensemble import VotingRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from tests.small import classifier, plane, regressor

X, y = plane()
TABLE = pd.DataFrame({"size": X[:, 0], "colour": np.where(X[:, 1] > 0, "red", "blue")})
INPUTS = {"size": X[:, :1], "colour": TABLE[["colour"]].to_numpy(object)}


def run(graph, inputs):
    onnx.checker.check_model(graph, full_check=True)
    return onnxruntime.InferenceSession(graph.SerializeToString()).run(None, inputs)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float64, 1e-6)])
@pytest.mark.parametrize(
    "params", [{}, {"loss": "gamma"}, {"loss": "quantile", "quantile": [0.9, 0.1]}], ids=str
)
def test_a_scaler_and_a_regressor(dtype, tolerance, params):
    model = make_pipeline(StandardScaler(), regressor(max_iter=2, **params)).fit(X, np.exp(y))
    rows = X.astype(dtype)
    (prediction,) = run(to_onnx(model, rows), {"X": rows})
    assert prediction.dtype == dtype
    assert_allclose(
        prediction, model.predict(X).reshape(len(X), -1), rtol=tolerance, atol=tolerance
    )


@pytest.mark.parametrize("labels", [np.array(["no", "yes"]), np.array([3, 7])], ids=str)
@pytest.mark.parametrize("is_encoded", [True, False])
def test_a_frame_with_strings_and_a_classifier(labels, is_encoded):
    columns = make_column_transformer((OneHotEncoder(), ["colour"]), ("passthrough", ["size"]))
    model = make_pipeline(columns, classifier()) if is_encoded else make_pipeline(classifier())
    model.fit(TABLE, np.where(y > 0, labels[1], labels[0]))
    types = [("size", FloatTensorType([None, 1])), ("colour", StringTensorType([None, 1]))]
    graph = to_onnx(model, initial_types=types, options={"zipmap": False})
    label, probabilities = run(graph, INPUTS | {"size": np.float32(X[:, :1])})
    assert_array_equal(label, model.predict(TABLE))
    assert_allclose(probabilities, model.predict_proba(TABLE), atol=1e-5)


def voting_regressor(members):
    model = VotingRegressor(members).fit(X, y)
    model.estimators_[0].onnx_parser()  # skl2onnx does not ask the members of this class.
    return model


def test_two_models_in_one_graph_keep_their_own_weights():
    members = [(name, regressor(max_iter=2, random_state=seed)) for seed, name in enumerate("ab")]
    model = voting_regressor(members)
    rows = np.float32(X)
    assert_allclose(run(to_onnx(model, rows), {"X": rows})[0][:, 0], model.predict(X), atol=1e-5)


def test_two_models_in_one_graph_take_many_rows_in_blocks():
    members = [(f"width {n}", regressor(max_iter=1, hidden_layer_sizes=n)) for n in (64, 100)]
    model = voting_regressor(members)
    rows = np.float32(plane(10_007)[0])
    graph = to_onnx(model, rows)
    assert [node.op_type for node in graph.graph.node].count("Scan") == 2
    assert_allclose(run(graph, {"X": rows})[0][:, 0], model.predict(rows), atol=1e-5)


def test_numeric_categories_match_in_float32():
    rows = np.c_[X[:, 0], np.resize([0.1, 0.7, np.nan], len(X))]
    model = regressor(categorical_features=[1]).fit(rows, np.arange(len(X)) % 3)
    (prediction,) = run(to_onnx(model, np.float32(rows)), {"X": np.float32(rows)})
    assert_allclose(prediction[:, 0], model.predict(rows), atol=1e-5)


def test_inputs_that_do_not_suit_the_model_are_refused():
    model = regressor(max_iter=1).fit(TABLE, y)
    with pytest.raises(ValueError, match="'colour' holds strings in the model"):
        to_onnx(model, X[:, :2])
    with pytest.raises(ValueError, match="has 2 columns, but its ONNX inputs have 3"):
        to_onnx(model, X)
    with pytest.raises(ValueError, match=r"needs operator set 18 of ai\.onnx, but target_opset"):
        to_onnx(regressor(max_iter=1).fit(X, y), X, target_opset=15)


def test_inputs_that_bear_the_columns_names_are_matched_by_name():
    table = pd.DataFrame(X, columns=list("abc"))
    model = regressor(max_iter=2).fit(table, y)
    (prediction,) = run(
        to_onnx(model, table[list("cab")]), {k: table[[k]].to_numpy() for k in "abc"}
    )
    assert_allclose(prediction[:, 0], model.predict(table), atol=1e-9)
