"""A cell finds its level however it is spelt, and a column that finds none says so."""

import unicodedata
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sknest
from tests.small import classifier, plane, regressor

X, y = plane(120)
TOWNS = ["Köln", "New York", "STRASSE"]


@pytest.mark.parametrize(
    ("levels", "respelt"),
    [
        (TOWNS, ["KÖLN", "new york", "Straße"]),
        (TOWNS, [" Köln", "New\u00a0York\t", "STRASSE "]),
        (TOWNS, [unicodedata.normalize("NFD", town) for town in TOWNS]),
        (["2", "30", "x"], ["2.0", "30.00", "X"]),
        (["2.0", "30.0", "x"], ["2", "30", "x"]),
        ([2, 30, 7], ["2.0", " 30", "7"]),
        (["a", "b", None], ["a", "b", " "]),
        ([0.1, 0.2, 0.3], np.float32([0.1, 0.2, 0.3])),
        (np.float32([0.1, 0.2, 0.3]), [0.1, 0.2, 0.3]),
        (pd.date_range("2024-01-01", periods=3), ["2024-01-01", "2024-01-02", "2024-01-03"]),
    ],
    ids=lambda cells: ascii(cells[0]),
)
def test_another_spelling_of_a_level_matches(levels, respelt, frame):
    table = pd.concat([pd.DataFrame({"c": levels})] * 40)
    model = regressor(max_iter=1, categorical_features=["c"]).fit(frame(table), y)
    expected = model.predict(frame({"c": levels}))
    assert len(set(expected)) == 3
    assert_array_equal(model.predict(frame({"c": respelt})), expected)


def test_spellings_in_training_are_one_level(frame):
    jobs = ["attorney", "attorney", "attorney ", "ATTORNEY", "cashier", " cashier"] * 20
    pay = np.tile([5, 5, 5, 5, 1, 1], 20) + 0.1 * X[:, 0]
    model = regressor().fit(frame({"job": jobs}), pay)
    assert model.categories_[0] == ["attorney", "cashier"]
    assert_allclose(model.predict(frame({"job": ["Attorney", "CASHIER"]})), [5, 1], atol=0.1)


@pytest.mark.parametrize("make", [regressor, classifier])
def test_cases_whose_targets_differ_stay_apart_and_a_third_takes_the_commonest(make, frame):
    model = make().fit(frame({"c": ["us", "us", "US", "de"] * 30}), [1, 1, 2, 3] * 30)
    assert_allclose(model.predict(frame({"c": ["us", "US", "Us", "US "]})), [1, 2, 1, 2], atol=0.1)


def test_a_column_that_differs_only_in_case_keeps_its_levels():
    table = pd.DataFrame({"genotype": ["aa", "Aa", "AA", "aa ", None] * 24})
    assert set(regressor(max_iter=1).fit(table, y).categories_[0]) == {"aa", "Aa", "AA", None}


def test_codes_in_which_case_matters_stay_apart_though_each_is_rare():
    rng = np.random.default_rng(0)
    codes = np.array([f"{letter}{i}" for i in range(150) for letter in "aA"])
    drawn = rng.integers(300, size=2400)
    target = rng.normal(size=300)[drawn] + rng.normal(0, 0.5, 2400)
    model = regressor(max_iter=1).fit(pd.DataFrame({"code": codes[drawn]}), target)
    assert len(model.categories_[0]) == (np.bincount(drawn) > 1).sum()


@pytest.mark.parametrize(
    ("levels", "unseen"),
    [
        (["3.1", "3.9", "x"], "3.10"),
        (["3.10", "3.9", "x"], "3.1"),
        (["007", "010", "x"], "7"),
        (["7", "10", "x"], "007"),
        (["2", "2.5", "x"], "2.0"),
        (["1000", "20", "x"], "1e3"),
    ],
)
def test_text_that_only_has_the_value_of_a_level_is_unknown(levels, unseen):
    model = regressor(max_iter=1, categorical_features=["c"])
    model.fit(pd.DataFrame({"c": levels * 40}), y)
    known, found, unknown = model.predict(pd.DataFrame({"c": [levels[0], unseen, "other"]}))
    assert known != found == unknown


def test_a_code_that_a_csv_reader_made_a_number_still_matches():
    model = regressor(max_iter=1).fit(pd.DataFrame({"c": ["007", "010", "A12"] * 40}), y)
    assert_array_equal(
        model.predict(pd.DataFrame({"c": [7, 10]})),
        model.predict(pd.DataFrame({"c": ["007", "010"]})),
    )


def test_onnx_matches_the_spellings_of_training_as_predict_does(tmp_path):
    seen = ["attorney", "attorney ", "New  York", "us", "US", "Köln"]
    model = regressor().fit(pd.DataFrame({"c": seen * 20}), [1, 1, 2, 3, 4, 5] * 20)
    cases = [each for text in seen for each in (text, text.upper(), text.lower(), text.title())]
    cells = [pad.format(text.strip()) for text in cases for pad in ("{}", " {}", "{} ", " {} ")]
    cells += [*cases, "unknown"]
    sknest.to_onnx(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (served,) = session.run(None, {"c": np.array(cells, dtype=object)})
    assert_allclose(served, model.predict(pd.DataFrame({"c": cells})), atol=1e-9)
    assert len(set(served.round(6))) == 6


def test_a_code_does_not_match_its_neighbour_in_float32():
    model = regressor(max_iter=1, categorical_features=[0]).fit([[2**24], [5]] * 60, y)
    near, unknown = model.predict([[2**24 + 1], [77]])
    assert near == unknown


def test_long_codes_in_a_nullable_column_are_kept_apart(frame):
    codes = [10**18 + 1, 10**18 + 2, None]
    table = frame({"c": pd.array(codes * 40, dtype="Int64")})
    effects = [1.0, 2.0, 3.0]
    model = regressor(categorical_features=["c"]).fit(table, effects * 40)
    assert set(model.categories_[0]) == set(codes)
    assert_allclose(model.predict(table)[:3], effects, atol=0.1)


def test_long_codes_that_were_read_as_floats_draw_a_warning():
    with pytest.warns(UserWarning, match="Column 0 holds codes as floats"):
        regressor(max_iter=1, categorical_features=[0]).fit([[1e18], [2e18]] * 60, y)


def test_a_model_of_format_1_matches_levels_as_it_did():
    model = sknest.load(Path(__file__).parents[2] / "fixtures/format_1/regressor.safetensors")
    rows = pd.DataFrame({"size": 1.0, "colour": ["red", "RED", "mauve"], "gaps": 0.0, "code": 1})
    known, upper, unknown = model.predict(rows)
    assert known != upper == unknown


def test_a_column_of_mostly_unknown_values_draws_one_warning(frame):
    columns = {"town": TOWNS * 40, "shop": ["a", "b"] * 60, "key": list(map(hex, range(120)))}
    columns |= {"x": X[:, 0], "one": 1.0, "user": [f"u{i % 100}" for i in range(120)]}
    model = regressor(max_iter=1).fit(frame(columns), y)
    later = pd.DataFrame(columns).assign(town="Bonn", key="new", one=np.nan)
    with pytest.warns(UserWarning, match="Column 'town' .* 100% .* 'Bonn'") as caught:
        model.predict(frame(pd.concat([later] * 300)))
    assert len(caught) == 1
    model.predict(frame(later[:5]))
    model.predict(frame(later.assign(town=["Bonn", *TOWNS] * 30)))
    with pytest.warns(UserWarning, match="Column 'user' .* 100%"):
        model.predict(frame(columns | {"user": "new"}))
    with pytest.warns(UserWarning, match="Column 'x' had no gaps in training"):
        model.predict(frame(columns | {"x": np.nan}))


def test_validation_rows_are_reviewed_too():
    table = pd.DataFrame({"town": TOWNS * 40})
    with pytest.warns(UserWarning, match="Column 'town' .* 'Bonn'"):
        regressor(max_iter=1).fit(table, y, X_val=table.assign(town="Bonn"), y_val=y)
