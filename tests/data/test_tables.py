"""The containers, dtypes and column names that X may have."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from sknest._data.table import Table
from tests.small import plane, regressor

X, y = plane()
N = len(X)
COUNTS = np.random.default_rng(1).integers(0, 20, N)
GAPS = np.arange(N) % 7 == 0


def predictions(X, y=y, **params):
    return regressor(max_iter=2, **params).fit(X, y).predict(X)


def with_gaps(cells):
    return [None if gap else cell for cell, gap in zip(cells, GAPS, strict=True)]


@pytest.fixture(scope="module")
def array_predictions():
    return predictions(X)


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        lambda X: tuple(map(tuple, X)),
        lambda X: X.astype(object),
        lambda X: X.astype(">f8"),
        lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
        lambda X: pd.DataFrame(X, index=np.arange(N)[::-1]),
        lambda X: pl.DataFrame(X),
    ],
    ids=["list", "fortran", "tuples", "objects", "big-endian", "reversed", "pandas", "polars"],
)
def test_the_container_does_not_change_the_model(convert, array_predictions):
    assert_array_equal(predictions(convert(X)), array_predictions)


@pytest.mark.parametrize("n_rows", [1, N])
def test_predict_gathers_the_numbers_of_a_small_table_once(n_rows, monkeypatch):
    model = regressor(max_iter=1).fit(pd.DataFrame(X), y)
    columns_read = []
    numbers = Table.numbers

    def recording_numbers(table, j):
        columns_read.append(j)
        return numbers(table, j)

    monkeypatch.setattr(Table, "numbers", recording_numbers)
    model.predict(pd.DataFrame(X[:n_rows]))
    assert columns_read == [0, 1, 2]


def test_a_block_that_is_read_again_is_a_fresh_copy_with_the_latest_parsed_numbers():
    table = Table(pd.DataFrame({"c": ["1", "2"]}))
    columns = np.array([0])
    table.block(slice(None), columns)[:] = 0
    assert table.block(slice(1, 2), columns).tolist() == [[2]]
    table.set_parsed(0, np.array([10.0, 20.0]))
    assert table.block(slice(None), columns).tolist() == [[10], [20]]
    table.forget_parsed()
    assert table.block(slice(None), columns).tolist() == [[1], [2]]


def test_read_only_memory_maps_are_accepted(tmp_path, engine):
    def mapped(name, array):
        np.save(tmp_path / name, array)
        return np.load(tmp_path / name, mmap_mode="r")

    arrays = mapped("X.npy", X), mapped("y.npy", y), mapped("weight.npy", np.ones(N))
    model = regressor(max_iter=2, engine=engine).fit(*arrays)
    assert_array_equal(model.predict(arrays[0]), predictions(X, engine=engine))


@pytest.mark.parametrize("container", [np.array, pd.DataFrame, sparse.csr_array])
def test_the_callers_data_is_left_unchanged(container):
    holed = np.where(X > 1, np.nan, X)
    given = container(holed.copy())
    target = y.copy()
    weight = COUNTS.astype(float)
    regressor(max_iter=2).fit(given, target, weight).predict(given)
    assert_array_equal(given.toarray() if sparse.issparse(given) else given, holed)
    assert_array_equal(target, y)
    assert_array_equal(weight, COUNTS)


@pytest.mark.parametrize(
    ("frame", "dtype"),
    [(pd, dtype) for dtype in ("Int64", "UInt8", "Float32", "int64[pyarrow]", "Sparse[float]")]
    + [(pd, object), (pl, pl.Int8), (pl, pl.Int128), (pl, pl.Decimal(10, 0))],
    ids=str,
)
def test_nullable_numbers_equal_floats_with_nan(frame, dtype):
    column = frame.Series(with_gaps(COUNTS.tolist()), dtype=dtype)
    expected = predictions(np.c_[X[:, 0], np.where(GAPS, np.nan, COUNTS)])
    assert_array_equal(predictions(frame.DataFrame({"x": X[:, 0], "n": column})), expected)


@pytest.mark.parametrize(
    ("frame", "dtype"), [(pd, "boolean"), (pd, object), (pl, pl.Boolean)], ids=str
)
def test_booleans_equal_zeros_and_ones(frame, dtype):
    odd = COUNTS % 2 == 1
    high = COUNTS > 9
    table = frame.DataFrame(
        {"x": X[:, 0], "high": high, "odd": frame.Series(with_gaps(odd.tolist()), dtype=dtype)}
    )
    expected = predictions(np.c_[X[:, 0], high, np.where(GAPS, np.nan, odd)])
    assert_array_equal(predictions(table), expected)


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA, pd.NaT, decimal.Decimal("NaN")], ids=repr)
def test_every_mark_of_a_missing_cell_equals_nan(missing):
    cells = X.astype(object)
    floats = X.copy()
    cells[GAPS, 0], floats[GAPS, 0] = missing, np.nan
    assert_array_equal(predictions(cells), predictions(floats))


def test_masked_cells_are_missing():
    expected = predictions(np.where(X > 1, np.nan, X))
    assert_array_equal(predictions(np.ma.masked_greater(X, 1)), expected)


DAYS = [datetime.timedelta(days=count) for count in COUNTS.tolist()]


@pytest.mark.parametrize("frame", [pd, pl], ids=["pandas", "polars"])
def test_durations_are_read_as_seconds(frame):
    seconds = pd.DataFrame({"x": X[:, 0], "t": np.where(GAPS, np.nan, COUNTS * 86_400.0)})
    table = frame.DataFrame({"x": X[:, 0], "t": frame.Series(with_gaps(DAYS))})
    assert_array_equal(predictions(table), predictions(seconds))


@pytest.mark.parametrize("frame", [pd, pl], ids=["pandas", "polars"])
def test_times_of_day_count_from_midnight(frame):
    model = regressor(max_iter=2).fit(frame.DataFrame({"t": COUNTS * 3600}), y)
    clock = frame.DataFrame({"t": [datetime.time(1), datetime.time(10, 30)]})
    assert_array_equal(model.predict(clock), model.predict(frame.DataFrame({"t": [3600, 37_800]})))


@pytest.mark.parametrize("cell", [1j, [1, 2], {"a": 1}, pd.Interval(0, 1)], ids=repr)
def test_an_unusable_column_is_named(cell):
    with pytest.raises(TypeError, match="Column 'odd' cannot be used"):
        regressor().fit(pd.DataFrame({"x": X[:, 0], "odd": [cell] * N}), y)


def test_a_nested_polars_column_is_named():
    with pytest.raises(TypeError, match="Column 'odd' cannot be used"):
        regressor().fit(pl.DataFrame({"x": X[:, 0], "odd": [[1, 2]] * N}), y)


def test_a_lazy_frame_must_be_collected():
    with pytest.raises(TypeError, match=r"Call \.collect\(\)"):
        regressor().fit(pl.DataFrame(X).lazy(), y)


@pytest.mark.parametrize("container", [np.array, sparse.csr_array, np.ndarray.tolist])
def test_infinity_is_refused_by_column(container):
    infinite = X.copy()
    infinite[5, 2] = -np.inf
    with pytest.raises(ValueError, match="Column 2 contains infinity"):
        regressor().fit(container(infinite), y)
    with pytest.raises(ValueError, match="Column 2 contains infinity"):
        regressor(max_iter=1).fit(container(X), y).predict(container(infinite))


def test_a_string_in_a_numeric_column_is_named_at_predict():
    model = regressor(max_iter=1).fit(pd.DataFrame({"age": X[:, 0]}), y)
    with pytest.raises(ValueError, match=r"Column 'age' is numeric.*'n/a'"):
        model.predict(pd.DataFrame({"age": ["n/a"]}))


@pytest.mark.parametrize("frame", [pd, pl], ids=["pandas", "polars"])
@pytest.mark.parametrize("names", [["", "X", "weight"], ["a.b", "größe (m²)", "^.*$"]], ids=str)
def test_any_string_can_name_a_column(frame, names, array_predictions):
    table = frame.DataFrame(dict(zip(names, X.T, strict=True)))
    model = regressor(max_iter=2).fit(table, y)
    assert model.feature_names_in_.tolist() == names
    assert_array_equal(model.predict(table), array_predictions)


@pytest.mark.parametrize("names", [[5, 3, 1], pd.MultiIndex.from_product([["a"], [1, 2, 3]])])
def test_names_that_are_not_strings_are_not_recorded(names):
    model = regressor(max_iter=1).fit(pd.DataFrame(X, columns=names), y)
    assert not hasattr(model, "feature_names_in_")


@pytest.mark.parametrize("frame", [pd, pl], ids=["pandas", "polars"])
@pytest.mark.parametrize("names", ["bac", "ab", "abcd"], ids=["reordered", "missing", "extra"])
def test_other_columns_are_refused_at_predict(frame, names):
    model = regressor(max_iter=1).fit(frame.DataFrame(dict.fromkeys("abc", y)), y)
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(frame.DataFrame(dict.fromkeys(names, y)))


@pytest.mark.parametrize("table", [pd.DataFrame({"a": []}), pl.DataFrame(), np.zeros((0, 3))])
def test_an_empty_table_is_refused(table):
    with pytest.raises(ValueError, match=r"at least one row|0 sample"):
        regressor().fit(table, [])


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_the_sparse_format_does_not_change_the_model(kind):
    assert_array_equal(predictions(kind(X)), predictions(sparse.csr_array(X)))


def test_sparse_rows_train_as_dense_ones_do(engine):
    thin = np.where(X > 0, X, 0)
    params = {"scaling": None, "feature_channels": 0, "engine": engine}
    assert_allclose(
        predictions(sparse.csr_array(thin), **params), predictions(thin, **params), atol=1e-6
    )


def test_a_sparse_table_with_wild_scales_and_gaps_is_learned(engine):
    thin = np.where(X > 0, X, 0)
    target = thin[:, 0] - thin[:, 1] + 2 * GAPS
    thin[GAPS, 2] = np.nan
    table = sparse.csr_array(thin * [1e8, 1e-8, 1])
    model = regressor(engine=engine).fit(table, target)
    assert model.score(table, target) > 0.95
    assert_allclose(model.predict(table.toarray()), model.predict(table), rtol=0, atol=1e-12)
