"""A spreadsheet's row of totals changes nothing, and no real row is taken for one."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from sknest._data.table import Table
from sknest._data.totals import without_totals
from tests.small import classifier, goes_far, regressor

N_ROWS = 120
SET_ASIDE = "looks like a row of totals"


def sales():
    rng = np.random.default_rng(0)
    units = rng.integers(1, 50, N_ROWS)
    price = rng.uniform(2, 9, N_ROWS).round(2)
    return pd.DataFrame(
        {
            "id": np.arange(N_ROWS),
            "day": pd.date_range("2024-01-01", periods=N_ROWS).strftime("%Y-%m-%d"),
            "shop": rng.choice(["north", "south", "east"], N_ROWS),
            "units": units,
            "price": price,
            "revenue": (units * price).round(2),
        }
    )


def with_totals(table, summed, label_in=None):
    """Return the table as it is read from a file that ends with the sums of some columns."""
    cells = dict.fromkeys(table, "") | {name: f"{table[name].sum():.2f}" for name in summed}
    if label_in is not None:
        cells[label_in] = "Total"
    return pd.read_csv(io.StringIO(table.to_csv(index=False) + ",".join(cells.values())))


def split(table, target="revenue"):
    return table.drop(columns=target), table[target]


def kinds(model):
    return [(column["kind"], column["n_levels"]) for column in model.columns_]


def rows_set_aside(X, y):
    _, weight = without_totals(Table(X), np.asarray(y), np.ones(len(y)), "y")
    return np.flatnonzero(weight == 0).tolist()


@pytest.mark.filterwarnings("ignore:.* count as missing. 'Total'")
@pytest.mark.parametrize("label_in", [None, "id", "day", "shop", "price"])
@pytest.mark.parametrize("summed", [["revenue"], ["units", "price", "revenue"]])
@pytest.mark.parametrize("kept", [slice(None), slice(30, None)], ids=["whole", "split"])
def test_a_regressor_is_the_same_as_without_the_totals(label_in, summed, kept):
    clean = sales()
    expected = regressor(max_iter=2).fit(*split(clean[kept]))
    with pytest.warns(UserWarning, match=SET_ASIDE):
        model = regressor(max_iter=2).fit(*split(with_totals(clean, summed, label_in)[kept]))
    X, _ = split(clean)
    assert kinds(model) == kinds(expected)
    assert_array_equal(model.predict(X), expected.predict(X))


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_a_count_of_positives_is_no_class(class_weight):
    clean = sales().assign(revenue=lambda table: (table["revenue"] > 150).astype(int))
    expected = classifier(max_iter=2, class_weight=class_weight).fit(*split(clean))
    model = classifier(max_iter=2, class_weight=class_weight)
    with pytest.warns(UserWarning, match=SET_ASIDE):
        model.fit(*split(with_totals(clean, ["units", "revenue"], "shop")))
    X, _ = split(clean)
    assert_array_equal(model.classes_, [0, 1])
    assert_array_equal(model.predict_proba(X), expected.predict_proba(X))


@goes_far
def test_totals_among_the_validation_rows_do_not_count():
    clean = sales()

    def validation_losses(table):
        X_val, y_val = split(table[90:])
        model = regressor(max_iter=2).fit(*split(clean[:90]), X_val=X_val, y_val=y_val)
        return model.validation_loss_curve_

    expected = validation_losses(clean)
    with pytest.warns(UserWarning, match=f"Row 30 .* {SET_ASIDE}.* its y_val"):
        losses = validation_losses(with_totals(clean, ["units", "revenue"], "shop"))
    assert_array_equal(losses, expected)


@goes_far
def test_partial_fit_sets_aside_the_totals_in_the_last_chunk():
    clean = sales()
    X, _ = split(clean)

    def predictions(table):
        model = regressor().partial_fit(*split(table[:90]))
        return model.partial_fit(*split(table[90:])).predict(X)

    expected = predictions(clean)
    with pytest.warns(UserWarning, match=SET_ASIDE):
        actual = predictions(with_totals(clean, ["units", "revenue"], "shop"))
    assert_array_equal(actual, expected)


def test_the_callers_arrays_are_left_alone():
    X, y = split(with_totals(sales(), ["revenue"]))
    y, weight = y.to_numpy(copy=True), np.ones(len(y))
    total = y[-1]
    with pytest.warns(UserWarning, match=f"Row {N_ROWS} .* its y, {total}, "):
        regressor(max_iter=1).fit(X, y, weight)
    assert y[-1] == total
    assert weight[-1] == 1


@pytest.mark.parametrize(
    "container",
    [np.asarray, sparse.csr_array, pl.DataFrame, lambda X: [{"a": a, "b": b} for a, b in X]],
)
@pytest.mark.parametrize("seed", range(6))
def test_totals_are_found_in_any_place_sign_and_scale(container, seed):
    rng = np.random.default_rng(seed)
    cells = rng.uniform(-0.2, 1, (200, 4)) * (-1) ** seed * 10.0 ** rng.integers(-200, 200)
    place = int(rng.integers(200))
    cells = np.insert(cells, place, cells.sum(axis=0), axis=0)
    y = cells[:, 2:] if seed % 3 else cells[:, 2]
    with pytest.warns(UserWarning, match=SET_ASIDE):
        assert rows_set_aside(container(cells[:, :2]), y) == [place]
    if container is not sparse.csr_array:
        part = np.delete(cells, np.setdiff1d(np.arange(0, 200, 4), place), axis=0)
        with pytest.warns(UserWarning, match=SET_ASIDE):
            assert rows_set_aside(container(part[:, :2]), part[:, 2]) == [
                np.abs(part[:, 2]).argmax()
            ]


@pytest.mark.parametrize(
    "y",
    [
        pytest.param(2.0 ** np.arange(60), id="doubling"),
        pytest.param(np.r_[np.zeros(58), 1, 1], id="two positives"),
        pytest.param(np.r_[np.zeros(54), np.ones(5), 5], id="small counts"),
        pytest.param(np.r_[np.ones(59), 1e6], id="one huge claim"),
        pytest.param(np.r_[np.ones(58), 58, 58], id="given twice"),
        pytest.param(np.full(60, 1e308), id="overflowing sum"),
        pytest.param(np.zeros(60), id="zeros"),
    ],
)
def test_real_rows_are_kept(y):
    X = np.random.default_rng(0).uniform(size=(60, 3))
    X[::2, 0] = X[-1, 0] = np.nan
    assert rows_set_aside(X, y) == []
