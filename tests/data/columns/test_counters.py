"""Columns that only number the rows."""

import io
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import sknest
from tests.small import classifier, halves, regressor

X, y = halves(200)
SORTED = pd.DataFrame(X[np.argsort(y)], columns=["a", "b", "c"])
y = np.sort(y)
IGNORED = ("ignored", "a row counter or an identifier")


def first_column(table, target=y, **params):
    column = regressor(max_iter=1, **params).fit(table, target).columns_[0]
    return column["kind"], column["detail"]


def with_first(name, values):
    return pd.concat([pd.DataFrame({name: values}), SORTED], axis=1)


def test_the_index_of_a_sorted_file_has_no_say_in_a_prediction(tmp_path):
    table = pd.read_csv(io.StringIO(SORTED.to_csv()))
    sknest.save(classifier(max_iter=2).fit(table, y), tmp_path / "model.safetensors")
    found = sknest.load(tmp_path / "model.safetensors").predict_proba(
        table.assign(**{"Unnamed: 0": 7})
    )
    without = table.drop(columns="Unnamed: 0")
    assert_array_equal(found, classifier(max_iter=2).fit(without, y).predict_proba(without))


@pytest.mark.parametrize(
    "name",
    [
        *("id", "ID", "index", "Unnamed: 0", "", "PassengerId", "customer_id", "Row No."),
        *("remainder__index", "remainder__Unnamed: 0", "__index_level_0__", "id_x", "id.1"),
    ],
)
def test_a_counter_is_known_by_its_name(name):
    assert first_column(with_first(name, np.arange(1, 201))) == IGNORED


@pytest.mark.parametrize(
    "values",
    [
        np.random.default_rng(0).permutation(1000)[:200],
        np.arange(200.0),
        np.arange(200).astype(str),
    ],
    ids=["split", "floats", "text"],
)
def test_a_counter_is_one_in_any_order_and_type(values):
    assert first_column(with_first("id", values)) == IGNORED


def test_a_counter_is_one_after_oversampling():
    rows = np.arange(200).repeat(3)
    assert first_column(with_first("id", np.arange(200)).iloc[rows], y[rows]) == IGNORED


def test_a_counter_is_one_beside_another_that_was_added_after_oversampling():
    rows = np.arange(200).repeat(2)
    table = with_first("id", np.arange(200)).iloc[rows].reset_index(drop=True).reset_index()
    columns = classifier(max_iter=1).fit(table, y[rows]).columns_
    assert [column["kind"] for column in columns] == ["ignored"] * 2 + ["number"] * 3


def test_a_counter_is_one_after_oversampling_with_gaps_text_and_rounding():
    rows = np.arange(200).repeat(3)
    shops = np.array(["north", "south", None])[np.arange(200) % 3]
    table = with_first("id", np.arange(200)).assign(shop=shops, b=SORTED["b"].where(y == 1))
    table = table.iloc[rows].reset_index(drop=True)
    table.loc[::2, "a"] = np.nextafter(table["a"][::2], np.inf)
    assert first_column(table, y[rows]) == IGNORED  # A join would draw a warning.


def test_a_counter_is_one_after_a_join_and_draws_a_warning():
    rows = np.arange(200).repeat(3)
    table = with_first("customer_id", np.arange(200)).iloc[rows].assign(item=np.arange(600) % 7)
    with pytest.warns(UserWarning, match="'customer_id' is ignored .* as after a join"):
        assert first_column(table, y[rows]) == IGNORED


def test_an_identifier_of_a_few_large_groups_stays_though_it_settles_the_target():
    group = np.arange(600) % 25
    table = pd.DataFrame({"category_id": group, "item": np.arange(600) % 7})
    assert first_column(table, group // 5) == ("number", "")


@pytest.mark.parametrize("n_stores", [300, 30_000])
def test_a_stream_learns_an_identifier_that_hardly_repeats_in_its_first_rows(n_stores):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"store_id": rng.integers(n_stores, size=3200), "z": rng.normal(size=3200)}
    )
    target = 3 * table["store_id"] / n_stores + 0.1 * table["z"]
    model = regressor()
    for start, stop in pairwise([0, 32, 64, 128, 512, 1600, 3200]):
        model.partial_fit(table[start:stop], target[start:stop])
    assert model.score(table, target) > 0.9


def test_a_warm_start_keeps_an_identifier_unless_the_targets_are_sorted_by_it():
    table = with_first("store_id", np.arange(200))
    assert first_column(table, X[:, 0], warm_start=True) == ("number", "")
    with pytest.warns(UserWarning, match="counts the rows of the first call"):
        assert first_column(table, y, warm_start=True) == IGNORED


def test_a_stream_ignores_a_counter():
    shuffled = with_first("id", np.random.default_rng(0).permutation(10_000)[:200])
    assert regressor().partial_fit(shuffled[:32], X[:32, 0]).columns_[0]["kind"] == "ignored"
    with pytest.warns(UserWarning, match="'order_id' is ignored .* rename it"):
        model = regressor().partial_fit(with_first("order_id", np.arange(200))[:32], X[:32, 0])
    assert model.columns_[0]["kind"] == "ignored"


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *((name, np.arange(200)) for name in ("day", "year", "paid", "price index")),
        ("index", np.linspace(90, 110, 200)),
        ("index", pd.to_timedelta(np.arange(200), "s")),
        ("store_id", np.arange(200) % 40),
    ],
)
def test_other_columns_stay_numbers(name, values):
    assert first_column(with_first(name, values)) == ("number", "")


def test_an_identifier_stays_if_the_target_varies_among_its_rows():
    store = np.arange(200) % 40
    table = pd.DataFrame({"store_id": store, "region": store // 10})
    assert first_column(table, X[:, 0]) == ("number", "")


def test_a_counter_stays_if_it_is_alone_or_constrained():
    table = with_first("id", np.arange(200))
    assert first_column(table[["id"]]) == ("number", "")
    assert first_column(table, monotonic_cst={"id": 1}, activation_init="auto") == ("number", "")


@pytest.mark.parametrize("name", ["customer_id", "customerID"])
@pytest.mark.parametrize("form", ["{}-US", "{:06}-AB", "{} US", "PEN-{}", "{}-"])
def test_an_identifier_with_letters_or_a_hyphen_has_no_say_in_a_sorted_table(name, form):
    y = np.sort(np.random.default_rng(0).normal(size=200))
    X = pd.DataFrame({name: [form.format(1000 + row) for row in range(200)], "x": np.cos(y * 99)})
    assert regressor(max_iter=1).fit(X, y).columns_[0]["kind"] == "ignored"
