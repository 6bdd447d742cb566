"""A few rows that are encoded cell by cell, against the same rows read as a table."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from sknest._data.few_rows.encoder import CellEncoder
from sknest._data.few_rows.rows import MAX_ROWS
from sknest._data.table import Table
from tests.data.messy_rows import messy_model, outcome, rows_with_a_messy_cell, training_table
from tests.migrations.stored_models import MODEL_FILES, open_model, read_record
from tests.small import plane, regressor


def predict_as_table(model, X):
    ensemble = model._store.ensemble
    return ensemble.predict(model._fitted_table(X), ensemble.targets.decode)


def assert_same_outcome(model, X):
    assert outcome(model.predict, X) == outcome(partial(predict_as_table, model), X), X


def test_ordinary_rows_get_the_very_numbers_of_the_encoder():
    encoder = messy_model()._store.encoder
    X = training_table()
    encoded = CellEncoder.of(encoder).encode(X.to_numpy(object).tolist())
    assert_array_equal(encoded, encoder.dense(Table(X), slice(None)), strict=True)


@pytest.mark.parametrize("name", training_table().columns.drop(["count", "empty"]))
def test_a_messy_cell_gives_the_same_result_warnings_and_error_in_every_form(name):
    model = messy_model()
    for rows in rows_with_a_messy_cell(name):
        frame = pd.DataFrame(rows)
        expected = outcome(partial(predict_as_table, model), frame)
        assert outcome(model.predict, frame) == expected, rows[0][name]
        # pandas makes dates of a lone NaT, and complex numbers of those beside one.
        if type(rows[0][name]) not in (type(pd.NaT), complex):
            assert outcome(model.predict, rows) == expected, rows[0][name]


def test_ordinary_rows_need_no_table(frame, monkeypatch):
    X = training_table()[["colour", "size", "day", "gaps", "flag", "code"]]
    model = regressor(max_iter=1).fit(frame(X), X["size"])
    expected = predict_as_table(model, frame(X[:MAX_ROWS]))
    monkeypatch.delattr(Table, "__init__")
    assert_array_equal(model.predict(frame(X[:MAX_ROWS])), expected)
    assert_array_equal(model.predict(X[:MAX_ROWS].to_dict("records")), expected)


def test_the_warnings_of_twenty_rows_are_kept():
    rows = training_table()[: MAX_ROWS + 1].assign(size=None, colour="pink").to_dict("records")
    _, (first, second) = outcome(messy_model().predict, rows)
    assert "'size' had no gaps in training" in first
    assert "'colour' has values that training did not see" in second


@pytest.mark.parametrize("dtype", ["category", "Int64"])
def test_long_codes_beside_a_gap_stay_apart(dtype):
    codes = pd.Series([2**60, 2**60 + 1, None] * 20, dtype=object).astype("Int64").astype(dtype)
    X = pd.DataFrame({"code": codes, "other": 1.0})
    model = regressor(categorical_features=["code"]).fit(X, [0, 1, 2] * 20)
    rows = [{"code": code, "other": 1} for code in (2**60, 2**60 + 1, None)]
    for table in X[:3], rows, rows * 10:
        assert model.predict(table)[:3].round().tolist() == [0, 1, 2]


@pytest.mark.parametrize("scaling", ["robust", "standard", None])
def test_small_arrays_give_what_tables_do(scaling):
    X, y = plane()
    model = regressor(max_iter=1, scaling=scaling).fit(np.sinh(2 * X), y)
    for value in 0.5, 30, -1e4, 1e300, np.nan, np.inf:
        assert_same_outcome(model, np.array([[value, 0, 1]]))
    assert_same_outcome(model, X[:5].astype(np.float32))
    assert_same_outcome(model, X[:1, :2])


def test_old_models_read_a_few_rows_as_they_read_a_table():
    models = {path: open_model(path) for path in MODEL_FILES}
    trained = {path: model for path, model in models.items() if hasattr(model, "n_iter_")}
    assert trained
    for path, model in trained.items():
        X, _ = read_record(path)
        for row in range(min(len(X), 10)):
            assert_same_outcome(model, X[row : row + 1])
