"""One span beyond the training range, predictions level off, and a warning names the column."""

import copy
import warnings

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

import sknest
from tests.small import LBFGS, classifier, regressor

rng = np.random.default_rng(0)
HOUSES = pd.DataFrame({"built": np.linspace(1900, 2000, 300), "area": rng.normal(100, 20, 300)})
PRICE = 3 * HOUSES["built"] + HOUSES["area"] + rng.normal(0, 5, 300)


def built_in(*years):
    return pd.DataFrame({"built": np.array(years, dtype=float), "area": 100.0})


@pytest.mark.parametrize("scaling", ["robust", "standard"])
def test_every_form_of_the_model_levels_off_one_span_beyond_the_data(scaling, tmp_path):
    model = regressor(scaling=scaling).fit(HOUSES, PRICE)
    expected = model.predict(built_in(1800, 1800, 2100, 2100))
    far = built_in(1799, 0, 2101, 1e30)
    assert expected[2] - expected[0] == pytest.approx(900, rel=0.2)
    with pytest.warns(UserWarning, match="far outside"):
        assert_allclose(model.predict(far), expected)
    sknest.to_onnx(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert_allclose(session.run(None, {"X": far.to_numpy()})[0], expected)
    assert_allclose(model.module_(torch.tensor(far.to_numpy())).detach(), expected, rtol=1e-5)


@pytest.mark.parametrize("n_rows", [1, 300_000])
def test_a_single_far_value_draws_one_warning(n_rows):
    model = classifier(max_iter=1).fit(HOUSES, PRICE.gt(PRICE.median()))
    rows = built_in(*[1950] * (n_rows - 1), 0)
    message = f"Column 'built' is far .* 1900 to 2000, in 1 of {n_rows:,} rows. One holds 0,"
    with pytest.warns(UserWarning, match=message) as caught:
        model.predict_proba(rows)
    assert [each.filename for each in caught] == [__file__]


def test_a_wide_table_draws_no_flood_of_warnings():
    X = np.random.default_rng(0).normal(size=(300, 200))
    model = regressor(max_iter=1).fit(X, PRICE)
    with pytest.warns(UserWarning, match="far outside") as caught:
        model.predict(X[:1] + 100)
    assert len(caught) == 11
    assert "Column 10, Column 11" in str(caught[-1].message)


def test_a_far_date_is_shown_as_a_date():
    days = pd.DataFrame({"sold": pd.date_range("2024-01-01", periods=300)})
    model = regressor(max_iter=1).fit(days, PRICE)
    with pytest.warns(UserWarning, match="2024-01-01 to 2024-10-26, .* One holds 1900-01-01,"):
        model.predict(pd.DataFrame({"sold": ["1900-01-01"]}))


def test_a_fitted_function_goes_on_but_warns():
    model = regressor(**LBFGS, max_iter=3).fit(HOUSES, PRICE)
    with pytest.warns(UserWarning, match="can only guess"):
        near, far = model.predict(built_in(2200, 2300))
    assert near != far


def test_a_gap_and_an_ignored_column_draw_no_warning():
    model = regressor(max_iter=1).fit(HOUSES.assign(floors=2), PRICE)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.predict(built_in(np.nan).assign(floors=1e9))
    assert not caught


def test_further_training_widens_the_range():
    model = regressor().partial_fit(HOUSES[:10], PRICE[:10])
    state = copy.deepcopy(model.module_.state_dict())
    model.partial_fit(HOUSES[200:], PRICE[200:])  # Ten rows did not show the range.
    assert len(set(model.predict(built_in(1950, 2000, 2100)))) == 3
    with pytest.warns(UserWarning, match="1900 to 2000"):
        model.predict(built_in(2101))
    model.module_.load_state_dict(state)  # Earlier weights still suit the model.


def test_further_training_warns_of_a_placeholder_but_not_of_an_ordered_stream():
    model = regressor()
    for start in range(0, 300, 50):
        model.partial_fit(HOUSES[start : start + 50], PRICE[start : start + 50])
    with pytest.warns(UserWarning, match="'built' holds 0, .* 1900 to 2000") as caught:
        model.partial_fit(built_in(1950, 0), PRICE[:2])
    assert len(caught) == 1
