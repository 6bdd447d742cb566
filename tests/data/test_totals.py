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
            "year": rng.integers(2015, 2024, N_ROWS),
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


def rows_set_aside(X, y, weight=None):
    weight = np.ones(len(y)) if weight is None else np.asarray(weight)
    _, weight = without_totals(Table(X), np.asarray(y), weight, "y", "sample_weight")
    return np.flatnonzero(weight == 0).tolist()


@pytest.mark.filterwarnings("ignore:.* count as missing. 'Total'")
@pytest.mark.parametrize("label_in", [None, "id", "day", "shop", "year", "price"])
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


def test_a_separator_in_a_total_leaves_its_column_a_quantity():
    clean = sales()
    table = with_totals(clean, ["revenue"], "shop")
    table["units"] = [f"{units:,}" for units in [*clean["units"], clean["units"].sum()]]
    expected = regressor(max_iter=2).fit(*split(clean))
    with pytest.warns(UserWarning, match=SET_ASIDE):
        model = regressor(max_iter=2).fit(*split(table))
    X, _ = split(clean)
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
        X_val, y_val = split(table[110:])
        model = regressor(max_iter=2).fit(*split(clean[:110]), X_val=X_val, y_val=y_val)
        return model.validation_loss_curve_

    expected = validation_losses(clean)
    with pytest.warns(UserWarning, match=f"in which y_val is .* {SET_ASIDE}"):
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
    with pytest.warns(UserWarning, match=f"in which y is {total} {SET_ASIDE}"):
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


@pytest.mark.parametrize("container", [pd.DataFrame, np.asarray, lambda X: X.to_numpy().tolist()])
@pytest.mark.parametrize("label_in", [None, "shop"])
def test_totals_are_found_among_objects_after_a_split(container, label_in):
    table = with_totals(sales(), ["units", "price", "revenue"], label_in)
    X, y = split(table[["shop", "units", "price", "revenue"]][30:])
    with pytest.warns(UserWarning, match=SET_ASIDE):
        assert rows_set_aside(container(X), y) == [len(y) - 1]


@pytest.mark.parametrize("label", ["Total", "TOTAL:", "Grand Total", "Total général", "Summe"])
def test_a_label_is_enough_beside_formatted_numbers_and_a_long_tail(label):
    y = np.r_[np.ones(20), 10, 40]  # Ten rows went elsewhere.
    X = pd.DataFrame({"shop": ["a"] * 21 + [label], "cost": ["$5.00"] * 21 + ["$1,150.00"]})
    with pytest.warns(UserWarning, match=SET_ASIDE):
        assert rows_set_aside(X, y) == [21]


def test_a_total_in_one_output_is_enough():
    clean = sales()
    table = with_totals(clean, ["revenue"]).fillna({"price": clean["price"].mean()})
    with pytest.warns(UserWarning, match=SET_ASIDE):
        assert rows_set_aside(table[["units"]], table[["price", "revenue"]]) == [N_ROWS]


def test_a_total_of_the_exposure_is_found_beside_an_ordinary_rate():
    table = with_totals(sales(), ["units", "revenue"], "shop")
    rate = table["revenue"] / table["units"]
    with pytest.warns(UserWarning, match=f"in which sample_weight is .* {SET_ASIDE}"):
        assert rows_set_aside(table[["shop", "day"]], rate, table["units"]) == [N_ROWS]


def test_the_weight_that_balances_a_class_of_one_row_is_no_total():
    rng = np.random.default_rng(0)
    weight = rng.uniform(1, 2, 100)
    weight[0] = weight[1:].sum()
    assert rows_set_aside(rng.normal(size=(100, 3)), np.arange(100) == 0, weight) == []


@pytest.mark.parametrize(
    "cells",
    [
        pytest.param({"size": 1e6}, id="huge in X too"),
        pytest.param({"size": np.nan}, id="the only gap"),
        pytest.param({"cause": "Total loss"}, id="a word"),
        pytest.param({"cover": "All"}, id="an ordinary level"),
    ],
)
def test_one_huge_claim_is_kept(cells):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"size": rng.uniform(size=60), "cause": "Fire", "cover": ["All", "Part"] * 30})
    for name, cell in cells.items():
        X.loc[59, name] = cell
    assert rows_set_aside(X, np.r_[rng.uniform(size=59), 1e6]) == []


@pytest.mark.parametrize(
    "y",
    [
        pytest.param(2.0 ** np.arange(60), id="doubling"),
        pytest.param(np.r_[np.zeros(58), 1, 1], id="two positives"),
        pytest.param(np.r_[np.zeros(54), np.ones(5), 5], id="small counts"),
        pytest.param(np.r_[np.zeros(29), np.ones(30), 30], id="the code of a class"),
        pytest.param(np.r_[np.ones(58), 58, 58], id="given twice"),
        pytest.param(np.full(60, 1e308), id="overflowing sum"),
        pytest.param(np.zeros(60), id="zeros"),
    ],
)
def test_real_rows_are_kept(y):
    X = np.random.default_rng(0).uniform(size=(60, 3))
    X[::2, 0] = X[-1, 0] = np.nan
    assert rows_set_aside(X, y) == []


def with_subtotals(table, key, label, grand_total):
    parts = []
    for group, rows in table.groupby(key):
        parts += [
            rows,
            pd.DataFrame([{key: label.format(group), "revenue": rows["revenue"].sum()}]),
        ]
    if grand_total:
        parts.append(pd.DataFrame([{key: grand_total, "revenue": table["revenue"].sum()}]))
    return pd.read_csv(io.StringIO(pd.concat(parts).to_csv(index=False)))


@pytest.mark.filterwarnings(f"ignore:.*{SET_ASIDE}", "ignore:.* count as missing. '.*otal")
@pytest.mark.parametrize("key", ["shop", "year"])
@pytest.mark.parametrize("label", ["{} Total", "Total {}", "Subtotal", "Total"])
@pytest.mark.parametrize("grand_total", [None, "Grand Total"])
def test_a_regressor_is_the_same_as_without_the_subtotals(key, label, grand_total):
    clean = sales().sort_values(key, kind="stable")
    expected = regressor(max_iter=2).fit(*split(clean))
    with pytest.warns(UserWarning, match=f"Subtotals were set aside in {clean[key].nunique()} of"):
        model = regressor(max_iter=2).fit(*split(with_subtotals(clean, key, label, grand_total)))
    X, _ = split(clean)
    assert_array_equal(model.predict(X), expected.predict(X))


@pytest.mark.parametrize(
    "levels",
    [
        ["Fire", "Theft", "Total loss"],
        ["Bilirubin", "Albumin", "Bilirubin total"],
        ["Young", "Old", "Total"],
    ],
)
def test_an_ordinary_level_with_large_targets_is_kept(levels):
    X = pd.DataFrame({"kind": levels * 20, "size": np.arange(60.0)})
    assert rows_set_aside(X, [1.0, 2.0, 50.0] * 20) == []
