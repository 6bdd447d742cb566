"""One table in the frames of several libraries."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from tests.small import plane, regressor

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
