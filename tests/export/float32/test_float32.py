"""An export in float32 is right, or is refused with the cause."""

import numpy as np
import onnx
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sknest import NestNetRegressor, to_c, to_onnx
from tests.export.networks import TINY, X, shaken, y
from tests.export.sessions import feed
from tests.small import regressor
from tests.test_registry import ENTRIES

rng = np.random.default_rng(0)
NOISE = rng.normal(size=(2, 600))
STEP = np.arange(600)


def fit(column, targets=NOISE[0], **params):
    frame = pd.DataFrame({"other": NOISE[1], "odd": column})
    return shaken(regressor(**params).fit(frame, targets)), frame


def assert_refused(model, cause, folder):
    for write in to_c, to_onnx:
        with pytest.raises(ValueError, match=f'float32 .*{cause}.*dtype="float64"'):
            write(model, folder / "refused", dtype="float32")
    assert not (folder / "refused").exists()


@pytest.mark.parametrize(
    ("column", "params"),
    [
        (pd.Timestamp("2024-01-01") + pd.to_timedelta(STEP, "h"), {}),
        (1e6 + NOISE[0], {}),
        (2.0**30 + STEP % 2, {}),
        (1e60 * NOISE[0], {}),
        (1e-60 * NOISE[0], {}),
        (np.where(STEP % 4, NOISE[0], 1 + 1e-4 * NOISE[0]), {"feature_knots": 65}),
        (np.where(STEP == 7, 2 + 1e-8, STEP % 4) ** 1.3, {"value_embeddings": True}),
        (pd.Categorical(2**24 + 2 * (STEP % 3)), {}),
    ],
    ids=["times", "offset", "two values", "huge", "tiny", "close knots", "close values", "levels"],
)
def test_a_column_that_needs_more_digits_is_named(column, params, compile_c, tmp_path):
    model, frame = fit(column, **params)
    assert_refused(model, "column 'odd'", tmp_path)
    assert compile_c(model, "float64", "-O0").error(frame) < 1e-9


@pytest.mark.parametrize("targets", [1e6 + NOISE[0], 1e60 * NOISE[0], 1e-60 * NOISE[0]])
def test_predictions_that_need_more_digits_are_refused(targets, tmp_path):
    assert_refused(fit(STEP, targets)[0], "this model's predictions", tmp_path)


def test_a_kind_of_column_that_cannot_be_tried_is_refused(monkeypatch, tmp_path):
    monkeypatch.setitem(*ENTRIES["column"])
    model = NestNetRegressor(**TINY).fit(pd.DataFrame({"fee ($)": X[:, 0] ** 2}), y)
    assert_refused(model, "Amounts", tmp_path)


@pytest.mark.parametrize(
    "column",
    [20_240_000 // 100 + STEP % 50, 2000 + STEP / 30, -122 + NOISE[0], np.exp(3 * NOISE[0])],
    ids=["whole numbers", "years", "longitudes", "heavy tail"],
)
def test_ordinary_columns_are_taken(column, compile_c, export):
    model, frame = fit(column, feature_knots=33)
    assert compile_c(model, "float32", "-O0").error(frame) < 1e-3
    (found,) = export(model, dtype="float32").run(None, {"X": frame.to_numpy(np.float32)})
    assert_allclose(found, model.predict(frame), atol=1e-3 * NOISE[0].std())


def test_the_floats_around_an_edge_get_the_codes_that_predict_gives(compile_c, export):
    values = np.array([0, 100, 10_100, 10_100.5, 10_300, 900_000])
    model, _ = fit(values[STEP % 6], STEP % 2, value_embeddings=True, scaling="standard")
    edges = (values[:-1] + 0.4871 * np.diff(values)).astype(np.float32)
    near = (edges.view(np.int32)[:, None] + np.arange(-4, 5, dtype=np.int32)).view(np.float32)
    rows = np.column_stack([np.zeros_like(near.ravel()), near.ravel()])
    expected = model.predict(pd.DataFrame(rows.astype(float), columns=["other", "odd"]))
    assert (np.ptp(expected.reshape(near.shape), axis=1) > 1e-4).all()  # It jumps at each edge.
    assert_allclose(compile_c(model).call(rows)[:, 0], expected, atol=1e-5)
    assert_allclose(export(model, dtype="float32").run(None, {"X": rows})[0], expected, atol=1e-5)


def test_an_onnx_mixture_has_no_float64(mixture, export, tmp_path):
    model, frame = mixture
    session = export(model, dtype="float32")
    labels, probabilities = session.run(None, feed(session, frame))
    assert probabilities.dtype == np.float32
    assert_allclose(probabilities, model.predict_proba(frame), atol=1e-5)
    assert (labels == model.predict(frame)).all()

    graph = onnx.shape_inference.infer_shapes(onnx.load(tmp_path / "model.onnx")).graph
    (body,) = [node.attribute[0].g for node in graph.node if node.op_type == "Scan"]
    types = {info.type.tensor_type.elem_type for each in (graph, body) for info in each.value_info}
    types |= {tensor.data_type for each in (graph, body) for tensor in each.initializer}
    assert onnx.TensorProto.DOUBLE not in types


def test_onnx_refuses_another_dtype(mixture, tmp_path):
    with pytest.raises(ValueError, match=r"dtype must be .*; got None"):
        to_onnx(mixture[0], tmp_path / "model.onnx", dtype=None)
