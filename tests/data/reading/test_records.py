"""Rows as a list of dicts, against the same rows as a frame."""

import json
from collections import defaultdict
from types import MappingProxyType

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import sknest
from tests.data.messy_rows import messy_model, training_table
from tests.small import classifier, goes_far, regressor

X = training_table()[["colour", "size", "day", "gaps", "count", "flag"]]
y = np.log(X["size"]) + X["count"]
ROWS = X.to_dict("records")


def shuffled_keys(rows):
    rng = np.random.default_rng(0)
    return [{key: row[key] for key in rng.permutation(list(row)).tolist()} for row in rows]


@pytest.fixture(scope="module")
def model():
    return regressor(max_iter=2, early_stopping=True).fit(X, y)


@pytest.mark.parametrize("n_rows", [1, 3, len(X)])
def test_dicts_in_any_order_give_what_their_frame_gives(n_rows):
    model = messy_model()
    frame = training_table()[:n_rows]
    rows = shuffled_keys(frame.to_dict("records"))
    for same_rows in rows, tuple(rows), list(map(MappingProxyType, rows)):
        assert_array_equal(model.predict(same_rows), model.predict(frame), strict=True)
    assert_array_equal(model.predict_interval(rows, 0.5), model.predict_interval(frame, 0.5))


@pytest.mark.parametrize("n_rows", [1, len(X)])
def test_a_classifier_takes_rows_from_json_and_from_a_form(n_rows):
    model = classifier(max_iter=2).fit(X, np.where(y > 2, "high", "low"))
    from_json = json.loads(json.dumps(ROWS[:n_rows]))
    as_text = (
        X[:n_rows]
        .astype(object)
        .map(lambda cell: "" if pd.isna(cell) else str(cell))
        .to_dict("records")
    )
    for method in model.predict, model.predict_proba, model.predict_log_proba:
        assert_array_equal(method(from_json), method(X[:n_rows]), strict=True)
        assert_array_equal(method(as_text), method(X[:n_rows]), strict=True)


@pytest.mark.parametrize("n_rows", [2, 50])
@pytest.mark.parametrize("kind", [dict, lambda row: defaultdict(float, row)])
def test_a_missing_key_is_refused_with_its_name_and_row(model, kind, n_rows):
    misspelt = {key.replace("size", "Size"): value for key, value in ROWS[0].items()}
    rows = list(map(kind, [*ROWS[: n_rows - 1], misspelt]))
    with pytest.raises(ValueError, match=rf"row {n_rows - 1} .* lacks 'size'\. It has 'Size'"):
        model.predict(rows)
    assert "size" not in rows[-1]


@pytest.mark.parametrize("n_rows", [1, 50])
def test_other_keys_are_not_read(model, n_rows):
    rows = [{"request": {"id": [1]}, 7: None} | row for row in ROWS[:n_rows]]
    assert_array_equal(model.predict(rows), model.predict(X[:n_rows]))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (ROWS[0], "If it is one row, put it in a list"),
        (X.to_dict("list"), "If it holds columns, make a data frame"),
        ([], "at least one row"),
        ([{}], "lacks 'colour', 'size'"),
        ([ROWS[0], list(ROWS[1].values())], r"row 1 \(counting from 0\) is \["),
        ([ROWS[0] | {"size": 10**400}], "'size' contains infinity"),
    ],
)
def test_what_is_no_list_of_rows_is_refused(model, table, message):
    with pytest.raises(ValueError, match=message):
        model.predict(table)


def test_a_model_without_names_refuses_dicts():
    model = regressor(max_iter=1).fit(X[["size", "count"]].to_numpy(), y)
    with pytest.raises(ValueError, match="fitted without column names"):
        model.predict([{"x0": 1.0, "x1": 2}])


def test_labels_that_are_numbers_match_keys_of_either_type():
    frame = X[["size", "count"]].set_axis([2025, 2024], axis=1)
    model = regressor(max_iter=1).fit(frame, y)
    rows = frame[[2024, 2025]].to_dict("records")
    assert_array_equal(model.predict(rows), model.predict(frame))
    assert_array_equal(model.predict(json.loads(json.dumps(rows))), model.predict(frame))


def test_fitting_on_dicts_gives_the_model_of_their_frame():
    def score_a_copy(estimator, X, y):
        return estimator.score(X[::-1], y[::-1])

    rows = [ROWS[0], *shuffled_keys(ROWS[1:])]
    models = [
        regressor(max_iter=2, early_stopping=True, scoring=score_a_copy).fit(table, y)
        for table in (rows, X)
    ]
    assert models[0].feature_names_in_.tolist() == list(X)
    assert_array_equal(models[0].validation_scores_, models[1].validation_scores_)
    assert_array_equal(models[0].predict(X), models[1].predict(X))


def test_fit_drops_no_key_that_only_some_rows_have():
    with pytest.raises(ValueError, match=r"row 0 .* lacks 'late'"):
        regressor().fit([*ROWS[:-1], ROWS[-1] | {"late": 1}], y)
    with pytest.raises(TypeError, match="all strings or none; got 7"):
        regressor().fit([row | {7: 1} for row in ROWS], y)


@goes_far
def test_a_pipeline_and_a_search_pass_dicts_on():
    parse = FunctionTransformer(lambda lines: list(map(json.loads, lines)))
    lines = list(map(json.dumps, ROWS))
    pipeline = make_pipeline(parse, regressor(max_iter=1)).fit(lines, y)
    search = GridSearchCV(regressor(), {"max_iter": [1]}, cv=2).fit(X, y)
    assert_array_equal(pipeline.predict(lines), search.predict(shuffled_keys(ROWS)))


@pytest.mark.parametrize("wrap", [lambda model: model, make_pipeline], ids=["alone", "pipeline"])
def test_dicts_are_explained_as_their_frame_is(model, wrap):
    expected = sknest.explain(wrap(model), X[:2], X[2:6])
    rows, background = shuffled_keys(ROWS[:2]), shuffled_keys(ROWS[2:6])
    for tables in (rows, background), (rows, X[2:6]), (X[:2], background):
        explanation = sknest.explain(wrap(model), *tables)
        assert explanation.feature_names == list(X)
        assert_allclose(explanation.values, expected.values, rtol=0, atol=1e-12)
        assert pd.DataFrame(explanation.data).equals(pd.DataFrame(expected.data))
    with pytest.raises(TypeError, match="background must be one too or a data frame"):
        sknest.explain(model, rows, X.to_numpy())
