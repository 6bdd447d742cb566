"""Values that are equal up to rounding are one value."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import sknest
from sknest._data.rounding import without_rounding
from tests.small import regressor

rng = np.random.default_rng(0)
STEP = rng.integers(0, 24 * 60, 1000)
Y = rng.normal(size=24)[STEP % 24] + rng.normal(0, 0.1, 1000)
FINE = {"feature_knots": 129, "value_embeddings": True, "max_iter": 10}
ROUNDED = {
    "sines of hours": np.sin(np.pi * (STEP % 24) / 12),
    "sines of a running count": np.sin(np.pi * STEP / 12),
    "sines of quarters": np.sin(np.pi / 2 * STEP),
    "sines in float32": np.sin(np.float32(np.pi / 12) * (STEP % 24).astype("f4")).astype(float),
    "differences": (STEP + 0.1 * (STEP % 12)) - STEP,
    "differences that are mostly zero": (STEP + 0.1 * (STEP % 24 - 19).clip(0) + 0.1) - STEP - 0.1,
    "two values": (STEP + 0.1 * (STEP % 2)) - STEP,
    "prices, half in float32": np.where(
        STEP < 700, 12345.67 + STEP % 12, (12345.67 + STEP % 12).astype("f4")
    ),
}
MEANT = {
    "normal": rng.normal(size=1000),
    "near a billion": 1e9 + rng.normal(size=100),
    "tiny, with a placeholder": np.append(1e-13 * rng.random(100), -999),
    "seconds, with a placeholder": np.append(1.7e9 + 0.01 * np.arange(100), 0),
    "long whole numbers": 1e15 + np.array([0, 1, 2, 1e9]),
    "a grid of rates": np.array([0, 1e-8, 1e-4, 1]),
    "p-values": 10.0 ** -np.arange(40),
}


@pytest.mark.parametrize("name", ROUNDED)
def test_as_many_values_remain_as_were_meant(name):
    values = ROUNDED[name]
    merged = without_rounding(values)
    assert len(set(merged)) == len(set(values.round(2))) < len(set(values))
    assert_allclose(merged, values, rtol=1e-6, atol=1e-5)


@pytest.mark.parametrize("name", MEANT)
def test_differences_that_are_meant_stay(name):
    values = np.append(MEANT[name], np.nan)
    assert_array_equal(without_rounding(values), values)


@pytest.mark.parametrize("name", ROUNDED)
def test_rounding_x_barely_moves_a_prediction(name):
    X = ROUNDED[name][:, None]
    model = regressor(**FINE).fit(X, Y)
    for rounded in X.round(12), X.astype(np.float32):
        assert_allclose(model.predict(rounded), model.predict(X), atol=5e-3)


def test_knots_too_close_for_float32_make_no_step():
    X = np.where(STEP % 3, rng.random(1000), 10.0 ** -rng.uniform(8, 17, 1000))[:, None]
    model = regressor(**FINE).fit(X, Y)
    assert_allclose(model.predict(X.round(12)), model.predict(X), atol=1e-3)


def test_a_column_that_varies_only_by_rounding_is_constant():
    model = regressor(max_iter=1).fit(np.c_[STEP, (STEP + 0.1) - STEP], Y)
    assert model.columns_[1]["detail"] == "constant"
    model.partial_fit(np.c_[STEP, (STEP + 0.1) - STEP], Y)
    assert model.columns_[1]["detail"] == "constant"


def hourly_times():
    return pd.DataFrame({"when": pd.Timestamp("2024-01-01") + pd.to_timedelta(STEP, "h")})


def test_times_on_whole_hours_predict_alike_in_every_form(tmp_path):
    X = hourly_times()
    model = regressor(**FINE).fit(X, Y)
    expected = model.predict(X)
    seconds = 1704067200.0 + 3600 * STEP[:, None]
    sknest.to_onnx(model, tmp_path / "model.onnx")
    (served,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"X": seconds})
    assert_allclose(served, expected, atol=1e-9)
    assert_allclose(model.module_(torch.tensor(seconds)).detach(), expected, atol=1e-3)
    assert_allclose(model.predict(X + pd.Timedelta("1ms")), expected, atol=1e-3)


@pytest.mark.parametrize("params", [{"feature_knots": 129}, {"value_embeddings": True}])
def test_a_model_that_tells_such_values_apart_is_not_exported(params, monkeypatch, tmp_path):
    for name in (
        "columns.dates.without_rounding",
        "columns.dates.without_narrow_ramps",
        "encoder.without_rounding",
    ):
        monkeypatch.setattr(f"sknest._data.{name}", lambda values: values)
    model = regressor(max_iter=1, **{"feature_knots": 2} | params).fit(hourly_times(), Y)
    with pytest.raises(ValueError, match=r"column 'when'.* Refit it"):
        sknest.to_onnx(model, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
