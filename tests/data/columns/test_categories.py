"""Columns of strings and categories."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from sknest import NestNetRegressor
from tests.small import plane, regressor

X, y = plane()
N = len(X)
CODES = np.arange(N) % 4
COLOURS = [["red", "green", "blue", None][code] for code in CODES]
EFFECTS = np.array([3.0, -1.0, 1.0, -3.0])


@pytest.mark.parametrize(
    ("frame", "dtype"),
    [(pd, dtype) for dtype in (object, "str", "string", "string[pyarrow]", "category")]
    + [(pl, dtype) for dtype in (pl.String, pl.Categorical, pl.Enum(["blue", "green", "red"]))],
    ids=str,
)
def test_every_string_dtype_equals_a_list_of_rows(frame, dtype):
    table = frame.DataFrame({"x": X[:, 0], "colour": frame.Series(COLOURS, dtype=dtype)})
    rows = [list(row) for row in zip(X[:, 0].tolist(), COLOURS, strict=True)]
    model = regressor(max_iter=2).fit(table, y)
    assert list(model.categories_) == [1]
    assert set(model.categories_[1]) == {"red", "green", "blue", None}
    assert_array_equal(model.predict(table), regressor(max_iter=2).fit(rows, y).predict(rows))


def test_each_level_gets_its_own_effect_and_so_does_missing(engine):
    table = pd.DataFrame({"colour": COLOURS})
    model = regressor(engine=engine).fit(table, EFFECTS[CODES])
    assert_allclose(model.predict(table[:4]), EFFECTS, atol=0.1)


def test_hundreds_of_levels_are_learned(engine):
    codes = np.arange(1200) % 200
    target = np.random.default_rng(0).normal(size=200)[codes]
    table = pd.DataFrame({"town": pd.Categorical(codes)})
    assert regressor(engine=engine, batch_size=128).fit(table, target).score(table, target) > 0.95


def test_unseen_levels_and_unseen_gaps_share_one_moderate_prediction():
    table = pd.DataFrame({"letter": list("abcd") * 50})
    model = regressor().fit(table, EFFECTS[CODES])
    first, *others = model.predict(pd.DataFrame({"letter": ["e", "f", None]}))
    assert others == [first, first]
    assert EFFECTS.min() < first < EFFECTS.max()


def test_levels_are_matched_by_value_and_not_by_code():
    table = pd.DataFrame({"colour": pd.Categorical(COLOURS)})
    model = regressor(max_iter=2).fit(table, y)
    recoded = table.astype(pd.CategoricalDtype(["pink", "red", "green", "blue"]))
    assert_array_equal(model.predict(recoded), model.predict(table))


def test_digit_strings_and_integer_categories_are_not_numbers():
    table = pd.DataFrame({"zip": ["01234", "1234"] * 100, "code": pd.Categorical(CODES)})
    model = regressor(max_iter=1).fit(table, y)
    assert model.categories_ == {0: ["01234", "1234"], 1: [0, 1, 2, 3]}


def test_levels_are_found_when_a_csv_reader_guesses_another_type():
    strings = pd.read_csv(io.StringIO("grade\n" + "1\n02\nX\n3\n" * 50))
    numbers = pd.read_csv(io.StringIO("grade\n1\n02\n"))
    model = regressor(max_iter=2).fit(strings, y)
    assert_array_equal(model.predict(numbers), model.predict(strings[:2]))
    model = regressor(max_iter=2, categorical_features=[0]).fit(pd.DataFrame({"grade": CODES}), y)
    assert_array_equal(model.predict(strings[:1]), model.predict(numbers[:1]))


def test_levels_are_found_when_a_csv_reader_takes_them_for_booleans():
    strings = pd.read_csv(io.StringIO("insured\n" + "TRUE\nFALSE\nunsure\nTRUE\n" * 50))
    booleans = pd.read_csv(io.StringIO("insured\nTRUE\nFALSE\n"))
    model = regressor(max_iter=2).fit(strings, y)
    assert_array_equal(model.predict(booleans), model.predict(strings[:2]))


def test_times_as_levels_do_not_depend_on_their_unit():
    days = pd.DataFrame({"day": pd.to_datetime(CODES, unit="D")}, dtype="datetime64[ns]")
    model = regressor(max_iter=2, categorical_features=["day"]).fit(days, y)
    assert len(set(model.predict(days))) == 4
    for dtype in "datetime64[s]", object, "category":
        assert_array_equal(model.predict(days.astype(dtype)), model.predict(days))


def test_an_identifier_costs_nothing_and_changes_nothing():
    X, y = plane(5000)
    table = pd.DataFrame(X, columns=list("abc"))
    keyed = table.assign(key=[f"row {i}" for i in range(len(X))])
    plain, model = (regressor(max_iter=1).fit(frame, y) for frame in (table, keyed))
    assert model.n_parameters_ == plain.n_parameters_
    assert_array_equal(model.predict(keyed), plain.predict(table))


def test_very_many_levels_are_all_learned():
    rng = np.random.default_rng(0)
    codes = np.arange(40_000) % 10_000
    effects = rng.normal(size=10_000)
    table = pd.DataFrame({"postcode": [f"P{code}" for code in codes]})
    model = regressor(max_iter=6, batch_size=512)
    model.fit(table, effects[codes] + rng.normal(0, 0.3, 40_000))
    assert len(model.categories_[0]) == 10_000
    assert model.score(table[:10_000], effects) > 0.95


def test_more_levels_than_the_limit_are_refused(monkeypatch):
    monkeypatch.setattr("sknest._data.columns.categories.MAX_LEVELS", 50)
    table = pd.DataFrame({"user": [f"u{i % 60}" for i in range(120)]})
    with pytest.raises(ValueError, match="'user' has 60 levels, but a column may have 50"):
        regressor().fit(table, np.arange(120))


@pytest.mark.parametrize("dtype", [float, object, "str"])
def test_a_column_that_was_empty_in_training_may_hold_anything_later(dtype):
    table = pd.DataFrame({"x": X[:, 0], "remark": pd.Series([None] * N, dtype=dtype)})
    model = regressor(max_iter=2).fit(table, y)
    assert_array_equal(model.predict(table.assign(remark="late")), model.predict(table))


def test_a_table_with_nothing_to_learn_from_predicts_the_mean(engine):
    table = pd.DataFrame({"key": [f"row {i}" for i in range(N)], "empty": np.nan})
    assert_allclose(regressor(engine=engine).fit(table, y + 5).predict(table), y.mean() + 5, 0.02)


@pytest.mark.parametrize("chosen", [[1], ["code"], [False, True, False], np.array([1])], ids=repr)
def test_categorical_features_adds_to_the_strings(chosen):
    table = pd.DataFrame({"x": X[:, 0], "code": CODES, "colour": COLOURS})
    model = regressor(max_iter=1, categorical_features=chosen).fit(table, y)
    assert list(model.categories_) == [1, 2]


def test_none_makes_every_column_numeric():
    model = regressor(max_iter=1, categorical_features=None)
    assert model.fit(pd.DataFrame({"code": pd.Categorical(CODES)}), y).categories_ == {}
    with pytest.raises(ValueError, match="Column 'colour' is numeric"):
        model.fit(pd.DataFrame({"colour": COLOURS}), y)


@pytest.mark.parametrize(
    ("table", "chosen", "message"),
    [
        (X, [3], "lists 3, which is not a column"),
        (X, ["a"], "lists 'a', which is not a column"),
        (X, [True], "needs 3 entries"),
        (sparse.csr_array(X), [0], "sparse X cannot have categorical_features"),
    ],
)
def test_bad_categorical_features_are_refused(table, chosen, message):
    with pytest.raises(ValueError, match=message):
        regressor(categorical_features=chosen).fit(table, y)


def test_a_column_of_very_many_levels_gets_narrow_vectors_and_large_batches():
    codes = np.arange(400_000)[:, None] % 200_000
    model = NestNetRegressor(
        4, categorical_features=[0], n_estimators=1, max_iter=1, random_state=0
    )
    model.fit(codes, np.random.default_rng(0).normal(size=400_000))
    assert model.nets_[0].module_.embeddings[0].shape == (200_000, 2)
    assert model.estimator_params_[0]["batch_size"] == 781
