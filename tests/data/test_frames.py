"""One table in the frames of several libraries."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from tests.small import classifier, plane, regressor

X, y = plane(60)
TABLE = pd.DataFrame(
    {
        "size": np.where(y > 1, np.nan, X[:, 0]),
        "count": pd.array([1, None, 7, 4] * 15, dtype="Int64"),
        "shop": pd.Categorical(["u", "v", None] * 20),
        "day": pd.date_range("2024-01-01", periods=60, tz="Asia/Tokyo"),
    }
)
ARROW = pa.Table.from_pandas(TABLE)


@pytest.mark.parametrize(
    "frame",
    [ARROW, pl.from_arrow(ARROW), ARROW.to_pandas(types_mapper=pd.ArrowDtype)],
    ids=["pyarrow", "polars", "pandas on arrow"],
)
def test_each_library_gives_the_model_of_pandas(frame):
    expected, model = (regressor(max_iter=1).fit(table, y) for table in (TABLE, frame))
    assert model.feature_names_in_.tolist() == list(TABLE)
    assert_array_equal(model.predict(frame), expected.predict(TABLE))


def test_a_dask_frame_is_loaded_whole():
    frame = dd.from_pandas(pd.DataFrame(X), npartitions=2)
    found, expected = (regressor(max_iter=1).fit(table, y).predict(table) for table in (frame, X))
    assert_array_equal(found, expected)


def test_reordered_columns_are_refused(frame):
    model = regressor(max_iter=1).fit(frame(TABLE), y)
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(frame(TABLE[["count", "size", "shop", "day"]]))


@pytest.mark.parametrize("labels", [[0, 1, 2], [2020, 2021, 2022], [2, 0, 1]], ids=str)
def test_labels_that_are_not_strings_are_compared_as_names_are(labels):
    table = pd.DataFrame(X, columns=labels)
    model = pickle.loads(pickle.dumps(regressor(max_iter=1).fit(table, y)))
    assert_array_equal(model.predict(table), model.predict(X))
    for other in table.iloc[:, [1, 2, 0]], table.set_axis([7, 8, 9], axis=1):
        with pytest.raises(ValueError, match="feature names should match"):
            model.predict(other)


def test_a_frame_without_labels_of_its_own_is_matched_by_position():
    model = regressor(max_iter=1).fit(pd.DataFrame(X, columns=[1, 2, 3]), y)
    assert_array_equal(model.predict(pd.DataFrame(X)), model.predict(X))


@pytest.mark.parametrize("name", ["y", "sample_weight", "y_val"])
def test_the_same_index_in_another_order_draws_a_warning(name):
    arguments = {"y": pd.Series(y), "sample_weight": pd.Series(y**2), "y_val": pd.Series(y)}
    with_unrelated_index = arguments | {name: arguments[name].set_axis(y)}
    regressor(max_iter=1).fit(TABLE, X_val=TABLE, **with_unrelated_index)
    with_reversed_index = arguments | {name: arguments[name][::-1]}
    with pytest.warns(UserWarning, match=f"^{name} has the index of its table in another order"):
        regressor(max_iter=1).fit(TABLE, X_val=TABLE, **with_reversed_index)


@pytest.mark.parametrize(("label", "message"), [("c", "has labels"), (None, "has missing")])
def test_a_fault_in_the_validation_labels_is_blamed_on_them(label, message):
    with pytest.raises(ValueError, match=f"^y_val {message}"):
        classifier().fit(X, ["a", "b"] * 30, X_val=X, y_val=["a", label] * 30)


def test_the_model_tells_how_it_read_each_column(frame):
    unused = {"key": list(map(hex, range(60))), "one": 1.0, "word": "a", "none": np.nan}
    model = pickle.loads(pickle.dumps(regressor(max_iter=1).fit(frame(TABLE.assign(**unused)), y)))
    assert [tuple(column.values()) for column in model.columns_] == [
        ("size", "number", None, "has gaps"),
        ("count", "number", None, "has gaps"),
        ("shop", "category", 3, ""),
        ("day", "date", None, "day of the week, in Asia/Tokyo"),
        ("key", "ignored", None, "its values do not repeat"),
        ("one", "ignored", None, "constant"),
        ("word", "ignored", None, "constant"),
        ("none", "ignored", None, "empty"),
    ]
